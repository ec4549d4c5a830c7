"""The projected change of volume, with which cells lock neither in rubber nor in plastic flow.

The law sees Fbar = s F, with s = (theta / det F)^(1/3), where theta is the projection of the volume ratio v onto a few
functions phi of the cell (Simo, Taylor and Pister, 1985). The rest, v - theta, meets a pointwise pressure pi, whose
bulk modulus k is that of the linear cells in `formulas/pressure.py`. If the law's stress Pbar has the mean pbar,

    virtual work = s (Pbar - pbar cof Fbar) : dF + (p + pi) dv,        p = the projection of pbar - pi.

v is the determinant of the F that the nodes give, plus tr H_m of any incompatible modes. That has no mean, so the
modes take no volume from the mesh. At small strain v is 1 + tr H, and the law sees H + (theta - v) I / 3.

In a material that flows, pi yields too, at the cell's flow stress. Equilibrium allows no larger variation of the
pressure within a cell. So an elastic cell is the linear one, and a collapse load stays finite.

A step du of Newton's method keeps the volume only to first order. In rubber the rest, F : cof dH, gives a pressure that
the next step takes away again, but that would make its tangent indefinite. So the tangent leaves out that overshoot,
as it would if p were an unknown of its own.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.assembly.nonlinear.arrays import (
    DILATATIONS,
    SURROUNDINGS,
    Batch,
    NonlinearElement,
    embedding,
    tangent_at,
)
from numba_fem.elements.basis import table_reader
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.functions import expm1, log1p
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import product, solved, transposed
from numba_fem.runtime.lang.tensors import cofactors_of, outer, plus_identity, stacked, trace
from numba_fem.runtime.lang.vec import cross, filled, joined, part, reciprocal, total, unit, vec


@jitable
def _finite_dilatation(H: Vec) -> Real:
    """det F - 1, without the rounding of that difference."""
    cofactors = cofactors_of(H)
    return trace(H) + trace(cofactors) + total(part(H, 0, 3) * part(cofactors, 0, 3))


def dilatation_of(is_finite: bool) -> Callable[[Vec], Real]:
    return _finite_dilatation if is_finite else trace


@jitable
def _no_projection(place: int, table: Array, batch: Batch, du: Vec, modulus: Real) -> None:
    pass


@cache
def projecting(element: NonlinearElement) -> Callable[[int, Array, Batch, Vec, Real], None]:
    """A function that replaces a cell's H by the law's. Thermal expansion passes through, however it varies."""
    if element.pressure_axes is None:
        return _no_projection
    is_finite = element.is_finite
    has_transposed_modes = element.has_transposed_modes
    count = element.pressures
    entries = count * count
    nodes = element.nodes
    nodal_entries = 3 * nodes
    gradient_entries = 3 * element.functions
    as_gradient, _ = embedding(element.is_plane)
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
    def volume_change(batch: Batch, point: int) -> Real:
        """v - 1."""
        if has_transposed_modes:
            return dilatation(load(batch.nodal_H, point, 9)) + batch.dilatations[DILATATIONS * point]
        return dilatation(load(batch.H, point, 9))

    @jitable
    def second_order(batch: Batch, point: int, du: Vec) -> Real:
        dNdX = load(tail(batch.nodal_gradients, point * gradient_entries), 0, nodal_entries)
        F = plus_identity(load(batch.nodal_H if has_transposed_modes else batch.H, point, 9), 1.0)
        return total(F * cofactors_of(as_gradient(product(transposed(du, 3), dNdX, nodes))))

    @jitable
    def project(place: int, table: Array, batch: Batch, du: Vec, modulus: Real) -> None:
        """`du` is the step that has led here. The `modulus` turns its change of volume into a pressure."""
        gram = unit(1 - along_x, entries, 5) + unit(1 - along_y, entries, 10) + unit(1 - along_z, entries, 15)
        moments = overshoot = unit(0.0, count, -1)
        for q in range(batch.points):
            point = place * batch.points + q
            weighted = phi_at(table, q) * batch.weights[point]
            gram = gram + outer(weighted, phi_at(table, q))
            moments = moments + weighted * (volume_change(batch, point) - thermal_dilatation(batch, point))
            if is_finite:
                overshoot = overshoot + weighted * (modulus * second_order(batch, point, du))

        for q in range(batch.points):
            point = place * batch.points + q
            phi = phi_at(table, q)
            dual = solved(gram, phi)
            H = load(batch.H, point, 9)
            projected = total(dual * moments) + thermal_dilatation(batch, point)
            rest = volume_change(batch, point) - projected
            stretch = 0.0
            if is_finite:
                if not has_transposed_modes:
                    store(batch.nodal_H, point, H)
                stretch = expm1((log1p(projected) - log1p(dilatation(H))) / 3)
                store(batch.H, point, H + plus_identity(H, 1.0) * stretch)
            else:
                store(batch.H, point, plus_identity(H, -rest / 3))
            store(batch.dilatations, point, vec(rest, 1 + projected, 1 + stretch, total(dual * overshoot)))
            store(batch.projectors, point, joined(phi, dual * batch.weights[point]))

    return project


class MixedPoint(NamedTuple):
    """At small strain, all but the stress and its mean have their values at rest."""

    Fbar: Vec
    cofactors: Vec  # of that
    Pbar: Vec
    pbar: Real
    theta: Real
    s: Real


class MixedFormulas(Formulas):
    point: Callable[[Batch, int], MixedPoint]
    shape_stress: Callable[[MixedPoint], Vec]  # s (Pbar - pbar cof Fbar)
    linearized: Callable[[Batch, int, Vec, Real], tuple[Vec, Real]]  # (batch, point, dH, dtheta) -> its change, dpbar
    volume_rate: Callable[[Batch, int, Vec], Vec]  # (batch, point, dH by the nodes) -> dv, as a Vec of one
    # (batch, point, dH by the nodes, m, dm) -> the change of the stress m cof F that works on that dH
    volume_stress: Callable[[Batch, int, Vec, Real, Real], Vec]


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
    theta = dilatations[1]
    pbar = total(Pbar * Fbar) * reciprocal(3 * theta)
    return MixedPoint(Fbar=Fbar, cofactors=cofactors_of(Fbar), Pbar=Pbar, pbar=pbar, theta=theta, s=dilatations[2])


@jitable
def _finite_shape_stress(at: MixedPoint) -> Vec:
    return (at.Pbar - at.cofactors * at.pbar) * at.s


@jitable
def _finite_linearized(batch: Batch, point: int, dH: Vec, dtheta: Real) -> tuple[Vec, Real]:
    at = _finite_point(batch, point)
    third_per_theta = reciprocal(3 * at.theta)
    dlog_s = vec(dtheta - total(dH * at.cofactors) * at.s) * third_per_theta
    dFbar = dH * at.s + outer(dlog_s, at.Fbar)
    dPbar = product(tangent_at(batch, point), dFbar, 9)
    dpbar = (total(dPbar * at.Fbar + dFbar * at.Pbar) - dtheta * (3 * at.pbar)) * third_per_theta
    dP = (dPbar - outer(vec(dpbar), at.cofactors) - _cofactor_change(at.Fbar, dFbar) * at.pbar) * at.s
    return dP + outer(dlog_s, _finite_shape_stress(at)), dpbar


@jitable
def _finite_volume_rate(batch: Batch, point: int, dH: Vec) -> Vec:
    return vec(total(dH * cofactors_of(plus_identity(load(batch.nodal_H, point, 9), 1.0))))


@jitable
def _finite_volume_stress(batch: Batch, point: int, dH: Vec, m: Real, dm: Real) -> Vec:
    F = plus_identity(load(batch.nodal_H, point, 9), 1.0)
    return outer(vec(dm), cofactors_of(F)) + _cofactor_change(F, dH) * m


@jitable
def _small_point(batch: Batch, point: int) -> MixedPoint:
    stress = load(batch.P, point, 9)
    identity = plus_identity(filled(stress, 0), 1.0)
    return MixedPoint(Fbar=identity, cofactors=identity, Pbar=stress, pbar=trace(stress) / 3, theta=1.0, s=1.0)


@jitable
def _small_shape_stress(at: MixedPoint) -> Vec:
    return plus_identity(at.Pbar, -at.pbar)


@jitable
def _small_linearized(batch: Batch, point: int, dH: Vec, dtheta: Real) -> tuple[Vec, Real]:
    dstress = product(tangent_at(batch, point), plus_identity(dH, (dtheta - trace(dH)) * (1 / 3)), 9)
    dpbar = trace(dstress) * (1 / 3)
    return plus_identity(dstress, -dpbar), dpbar


@jitable
def _small_volume_rate(batch: Batch, point: int, dH: Vec) -> Vec:
    return vec(trace(dH))


@jitable
def _small_volume_stress(batch: Batch, point: int, dH: Vec, m: Real, dm: Real) -> Vec:
    return plus_identity(filled(dH, 0), dm)


_FINITE = MixedFormulas(
    point=_finite_point,
    shape_stress=_finite_shape_stress,
    linearized=_finite_linearized,
    volume_rate=_finite_volume_rate,
    volume_stress=_finite_volume_stress,
)
_SMALL = MixedFormulas(
    point=_small_point,
    shape_stress=_small_shape_stress,
    linearized=_small_linearized,
    volume_rate=_small_volume_rate,
    volume_stress=_small_volume_stress,
)


def mixed_formulas(is_finite: bool) -> MixedFormulas:
    return _FINITE if is_finite else _SMALL


@cache
def adding_pressure(element: NonlinearElement) -> Callable[[Vec, Batch, int, Vec, Real, Real], Vec]:
    """A function of (forces, batch, point, dH by the nodes, m, dm) that adds the change of the forces of m dv."""
    entries = 3 * element.functions
    nodal_entries = 3 * element.nodes
    mixed = mixed_formulas(element.is_finite)
    _, as_flux = embedding(element.is_plane)

    @jitable
    def at_nodes(batch: Batch, point: int, dH: Vec, m: Real, dm: Real) -> Vec:
        flux = as_flux(mixed.volume_stress(batch, point, dH, m, dm) * batch.weights[point])
        return product(load(tail(batch.nodal_gradients, point * entries), 0, nodal_entries), transposed(flux, 3), 3)

    @jitable
    def add_pressure(forces: Vec, batch: Batch, point: int, dH: Vec, m: Real, dm: Real) -> Vec:
        return forces + at_nodes(batch, point, dH, m, dm)

    @jitable
    def with_modes(forces: Vec, batch: Batch, point: int, dH: Vec, m: Real, dm: Real) -> Vec:
        dMdX = load(tail(batch.gradients, point * entries + nodal_entries), 0, 9)
        return forces + joined(at_nodes(batch, point, dH, m, dm), outer(vec(dm * batch.weights[point]), dMdX))

    return with_modes if element.has_modes else add_pressure
