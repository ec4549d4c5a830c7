"""The projected change of volume, with which cells lock neither in rubber nor in plastic flow.

The law sees Fbar = (theta / J)^(1/3) F, where theta is the projection of J = det F onto a few functions phi of the cell
(Simo, Taylor and Pister, 1985). The rest, J - theta, meets a pointwise pressure pi, whose bulk modulus k is that of the
linear cells in `formulas/pressure.py`. With the law's stress Pbar and tau = Pbar : Fbar, the stress that works on F is

    P = (theta / J)^(1/3) Pbar + m cof F,      m = p + pi - tau / (3 J),      p = projection of tau / (3 theta) - pi.

At small strain, J is 1 + tr H, cof F is I, and the law sees H + (theta - J) I / 3.

In a material that flows, pi yields too, at the cell's flow stress. Equilibrium allows no larger variation of the
pressure within a cell. So an elastic cell is the linear one, and a collapse load stays finite.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.nonlinear.arrays import DILATATIONS, SURROUNDINGS, Batch, NonlinearElement, tangent_at
from numba_fem.elements.basis import table_reader
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.functions import expm1, log1p
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import product, solved
from numba_fem.runtime.lang.tensors import cofactors_of, outer, plus_identity, stacked, trace
from numba_fem.runtime.lang.vec import cross, filled, joined, part, reciprocal, total, unit, vec


@jitable
def _finite_dilatation(H: Vec) -> Real:
    """J - 1, without the rounding of that difference."""
    cofactors = cofactors_of(H)
    return trace(H) + trace(cofactors) + total(part(H, 0, 3) * part(cofactors, 0, 3))


def dilatation_of(is_finite: bool) -> Callable[[Vec], Real]:
    return _finite_dilatation if is_finite else trace


@jitable
def _no_projection(place: int, table: Array, batch: Batch) -> None:
    pass


@cache
def projecting(element: NonlinearElement) -> Callable[[int, Array, Batch], None]:
    """A function that replaces a cell's H by the law's. Thermal expansion passes through, however it varies."""
    if element.pressure_axes is None:
        return _no_projection
    is_finite = element.is_finite
    count = element.pressures
    entries = count * count
    along_x, along_y, along_z = (float(axis in element.pressure_axes) for axis in range(3))
    dilatation = dilatation_of(is_finite)
    reader = table_reader(element.nodes)

    @jitable
    def phi_at(table: Array, q: int) -> Vec:
        return part(joined(vec(1.0), reader.xi(table, q) * vec(along_x, along_y, along_z)), 0, count)

    @jitable
    def thermal_dilatation(batch: Batch, point: int) -> Real:
        strain = load(batch.surroundings, point, SURROUNDINGS)[5]
        return strain * (3 + strain * (3 + strain)) if is_finite else 3 * strain

    @jitable
    def project(place: int, table: Array, batch: Batch) -> None:
        unused = unit(1 - along_x, entries, 5) + unit(1 - along_y, entries, 10) + unit(1 - along_z, entries, 15)
        gram = unused
        moments = unit(0.0, count, -1)
        for q in range(batch.points):
            point = place * batch.points + q
            weighted = phi_at(table, q) * batch.weights[point]
            gram = gram + outer(weighted, phi_at(table, q))
            moments = moments + weighted * (dilatation(load(batch.H, point, 9)) - thermal_dilatation(batch, point))

        for q in range(batch.points):
            point = place * batch.points + q
            phi = phi_at(table, q)
            dual = solved(gram, phi)
            H = load(batch.H, point, 9)
            own = dilatation(H)
            projected = total(dual * moments) + thermal_dilatation(batch, point)
            if is_finite:
                stretch = expm1((log1p(projected) - log1p(own)) / 3)
                H = H + plus_identity(H, 1.0) * stretch
            else:
                stretch = 0.0
                H = plus_identity(H, (projected - own) / 3)
            store(batch.H, point, H)
            store(batch.dilatations, point, vec(own, projected, 1 + stretch))
            store(batch.projectors, point, joined(phi, dual * batch.weights[point]))

    return project


class MixedPoint(NamedTuple):
    """At small strain, all but the stress and tau have their values at rest."""

    Fbar: Vec
    Pbar: Vec
    tau: Real
    J: Real
    theta: Real
    s: Real  # (theta / J)^(1/3)
    cofactors: Vec  # of F


class MixedFormulas(Formulas):
    point: Callable[[Batch, int], MixedPoint]
    volume_change: Callable[[MixedPoint, Vec], Vec]  # (point, dH) -> dJ, as a Vec of one
    stress: Callable[[MixedPoint, Real], Vec]  # (point, m) -> P
    with_pressure: Callable[[Vec, MixedPoint, Real], Vec]  # (P, point, p) -> P + p cof F
    # (batch, point's number, dH, dtheta) -> dP but for dp cof F, and the value whose projection dp is
    linearized: Callable[[Batch, int, Vec, Real], tuple[Vec, Real]]


@jitable
def _cofactor_change(F: Vec, dF: Vec) -> Vec:
    a, b, c = part(F, 0, 3), part(F, 1, 3), part(F, 2, 3)
    da, db, dc = part(dF, 0, 3), part(dF, 1, 3), part(dF, 2, 3)
    return stacked(cross(db, c) - cross(dc, b), cross(dc, a) - cross(da, c), cross(da, b) - cross(db, a))


@jitable
def _finite_point(batch: Batch, point: int) -> MixedPoint:
    Fbar = plus_identity(load(batch.H, point, 9), 1.0)
    Pbar = load(batch.P, point, 9)
    dilatations = load(batch.dilatations, point, DILATATIONS)
    s = dilatations[2]
    return MixedPoint(
        Fbar=Fbar,
        Pbar=Pbar,
        tau=total(Pbar * Fbar),
        J=1 + dilatations[0],
        theta=1 + dilatations[1],
        s=s,
        cofactors=cofactors_of(Fbar) * reciprocal(s * s),
    )


@jitable
def _finite_volume_change(at: MixedPoint, dH: Vec) -> Vec:
    return vec(total(dH * at.cofactors))


@jitable
def _finite_with_pressure(P: Vec, at: MixedPoint, p: Real) -> Vec:
    return P + outer(vec(p), at.cofactors)


@jitable
def _finite_stress(at: MixedPoint, m: Real) -> Vec:
    return at.Pbar * at.s + at.cofactors * m


@jitable
def _finite_linearized(batch: Batch, point: int, dH: Vec, dtheta: Real) -> tuple[Vec, Real]:
    at = _finite_point(batch, point)
    pressures = load(batch.pressures, point, 2)
    m = pressures[0]
    k = pressures[1]
    per_J = reciprocal(at.J)
    per_theta = reciprocal(at.theta)

    dJ = total(dH * at.cofactors)
    dlog_s = vec(dtheta * per_theta - dJ * per_J) * (1 / 3)
    dFbar = dH * at.s + outer(dlog_s, at.Fbar)
    dPbar = product(tangent_at(batch, point), dFbar, 9)
    dtau = total(dPbar * at.Fbar + dFbar * at.Pbar)
    dpi = (dJ - dtheta) * k
    dm = dpi - (dtau - dJ * (at.tau * per_J)) * (per_J / 3)

    dP = (dPbar + outer(dlog_s, at.Pbar)) * at.s + _cofactor_change(at.Fbar, dH) * (m * reciprocal(at.s))
    return _finite_with_pressure(dP, at, dm), (dtau - dtheta * (at.tau * per_theta)) * (per_theta / 3) - dpi


@jitable
def _small_point(batch: Batch, point: int) -> MixedPoint:
    stress = load(batch.P, point, 9)
    identity = plus_identity(filled(stress, 0), 1.0)
    return MixedPoint(Fbar=identity, Pbar=stress, tau=trace(stress), J=1.0, theta=1.0, s=1.0, cofactors=identity)


@jitable
def _small_volume_change(at: MixedPoint, dH: Vec) -> Vec:
    return vec(trace(dH))


@jitable
def _small_with_pressure(P: Vec, at: MixedPoint, p: Real) -> Vec:
    return plus_identity(P, p)


@jitable
def _small_stress(at: MixedPoint, m: Real) -> Vec:
    return plus_identity(at.Pbar, m)


@jitable
def _small_linearized(batch: Batch, point: int, dH: Vec, dtheta: Real) -> tuple[Vec, Real]:
    k = load(batch.pressures, point, 2)[1]
    rest = trace(dH) - dtheta
    dstress = product(tangent_at(batch, point), plus_identity(dH, rest * (-1 / 3)), 9)
    source = trace(dstress) * (1 / 3) - rest * k
    return plus_identity(dstress, -source), source


_FINITE = MixedFormulas(
    point=_finite_point,
    volume_change=_finite_volume_change,
    stress=_finite_stress,
    with_pressure=_finite_with_pressure,
    linearized=_finite_linearized,
)
_SMALL = MixedFormulas(
    point=_small_point,
    volume_change=_small_volume_change,
    stress=_small_stress,
    with_pressure=_small_with_pressure,
    linearized=_small_linearized,
)


def mixed_formulas(is_finite: bool) -> MixedFormulas:
    return _FINITE if is_finite else _SMALL
