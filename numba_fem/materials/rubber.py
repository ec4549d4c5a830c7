"""Rubber and foam. Each material is its strain energy per volume at rest, W(F, constants).

I1 and I2 are the invariants of J^(-2/3) F^T F, which a change of volume leaves as they are. Their stress and tangent
are found by differentiating W.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.at_rest import AT_ORIGIN, rest_of
from numba_fem.materials.differentiation import RecordedStress, energy_listing, law_inputs, law_of, stress_of_energy
from numba_fem.materials.material import checked_density, in_range
from numba_fem.materials.nonlinear import Constitutive, Elasticity, NonlinearLaw, NonlinearMaterial
from numba_fem.materials.tensor import ddot, det, log
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import Value, apply, where
from numba_fem.runtime.recording.spectral import isotropic_trace

Energy = Callable[[Any, Any], Value]
Constant = float | Floats


def invariants(F: Any) -> tuple[Value, Value, Value]:
    """I1, I2 and J."""
    J = det(F)
    C = F.T @ F
    isochoric = J ** (-2 / 3)
    trace_C = ddot(F, F)
    return isochoric * trace_C, isochoric**2 * (trace_C**2 - ddot(C, C)) / 2, J


def _stretch_powers(F: Any, alpha: Value) -> Value:
    """The sum of the principal stretches, each to the power alpha."""
    return isotropic_trace(lambda square: square ** (alpha / 2), F.T @ F)


def _neo_hookean(F: Any, constants: Any) -> Value:
    young, poisson = constants
    mu = young / (2 * (1 + poisson))
    bulk = young / (3 * (1 - 2 * poisson))
    I1, _, J = invariants(F)
    return mu / 2 * (I1 - 3) + bulk / 2 * (J - 1) ** 2


def _mooney_rivlin(F: Any, constants: Any) -> Value:
    c10, c01, bulk = constants
    I1, I2, J = invariants(F)
    return c10 * (I1 - 3) + c01 * (I2 - 3) + bulk / 2 * (J - 1) ** 2


def _yeoh(F: Any, constants: Any) -> Value:
    c10, c20, c30, bulk = constants
    I1, _, J = invariants(F)
    return c10 * (I1 - 3) + c20 * (I1 - 3) ** 2 + c30 * (I1 - 3) ** 3 + bulk / 2 * (J - 1) ** 2


def _isochoric_ogden(F: Any, mus: Any, alphas: Any) -> Value:
    terms = zip(mus, alphas, strict=True)
    return sum(2 * mu / alpha**2 * (det(F) ** (-alpha / 3) * _stretch_powers(F, alpha) - 3) for mu, alpha in terms)


def _ogden(F: Any, constants: Any) -> Value:
    mus, alphas = np.split(constants[:-1], 2)
    return _isochoric_ogden(F, mus, alphas) + constants[-1] / 2 * (det(F) - 1) ** 2


def _volumetric_series(J: Value, compliances: Any) -> Value:
    """The sum of (J - 1)^(2 k) / D_k, without the terms whose D is 0."""
    return sum(where(D == 0, 0.0, 1 / D) * (J - 1) ** (2 * k) for k, D in enumerate(compliances, start=1))


def _polynomial(powers: tuple[tuple[int, int], ...], F: Any, constants: Any) -> Value:
    coefficients, compliances = np.split(constants, [len(powers)])
    I1, I2, J = invariants(F)
    isochoric = sum(c * (I1 - 3) ** i * (I2 - 3) ** j for c, (i, j) in zip(coefficients, powers, strict=True))
    return isochoric + _volumetric_series(J, compliances)


def _polynomial_ogden(terms: int, F: Any, constants: Any) -> Value:
    mus, alphas, compliances = np.split(constants, [terms, 2 * terms])
    return _isochoric_ogden(F, mus, alphas) + _volumetric_series(det(F), compliances)


def _arruda_boyce(F: Any, constants: Any) -> Value:
    mu, stretch, D = constants
    I1, _, J = invariants(F)
    series = enumerate([1 / 2, 1 / 20, 11 / 1050, 19 / 7000, 519 / 673750], start=1)
    return mu * sum(c * (I1**k - 3**k) / stretch ** (2 * k - 2) for k, c in series) + ((J**2 - 1) / 2 - log(J)) / D


def _hyperfoam(F: Any, constants: Any) -> Value:
    log_J = log(det(F))
    W = 0.0
    for mu, alpha, poisson in zip(*np.split(constants, 3), strict=True):
        beta = poisson / (1 - 2 * poisson)
        volumetric = where(beta == 0, -alpha * log_J, apply("expm1", -alpha * beta * log_J) / beta)
        W += 2 * mu / alpha**2 * (_stretch_powers(F, alpha) - 3 + volumetric)
    return W


@cache
def _with_form(energy: Callable[..., Value], form: Any) -> Energy:
    return partial(energy, form)


@cache
def _listing(energy: Energy, count: int) -> Listing:
    return energy_listing(energy, law_inputs(count), is_stress_free=True)


@cache
def _law(energy: Energy, count: int) -> NonlinearLaw:
    return law_of(_listing(energy, count))


def require_nlgeom(material: NonlinearMaterial, nlgeom: bool) -> None:
    if not nlgeom:
        raise InputError(
            f"{type(material).__name__} is a material for large deformation, and has no meaning with nlgeom=False: "
            "leave that out or, for a linear solve, use an Elastic"
        )


def checked_loads(density: ArrayLike | None, expansion: ArrayLike | None) -> dict[str, Any]:
    given = None if expansion is None else finite_numbers(expansion, "expansion")
    return {"density": checked_density(density), "expansion": given}


class Rubber(NonlinearMaterial):
    """A material whose `energy` is built in. Its law's values are its constants, in the order of `constant_names`.

    `density` and `expansion` are as for `Elastic`.
    """

    __all__: tuple[str, ...] = "density", "expansion"

    energy: Energy
    constant_names: tuple[str, ...]
    density: Constant | None
    expansion: Constant | None

    def _define(self, energy: Energy, constants: dict[str, Floats], density: Any, expansion: Any) -> None:
        loads = checked_loads(density, expansion)
        self._keep(**constants, **loads)
        values = list(constants.values())
        rest = rest_of(_listing(energy, len(values)), values, np.zeros(1), f"this {type(self).__name__}", **loads)
        identity = self.identity, tuple(constants)
        self.__dict__.update(energy=energy, constant_names=tuple(constants), at_rest=rest.material, identity=identity)

    def numbers(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(properties[name] for name in self.constant_names)

    def constitutive(self, properties: dict[str, Any], elasticity: Elasticity, nlgeom: bool) -> Constitutive:
        require_nlgeom(self, nlgeom)
        values = self.numbers(properties)
        return Constitutive(law=_law(self.energy, len(values)), values=values, row=np.zeros(1))

    def recorded_stress(self, nlgeom: bool) -> RecordedStress:
        count = len(self.constant_names)
        P = stress_of_energy(self.energy, law_inputs(count))
        return RecordedStress(law=_law(self.energy, count), P=P, row=np.zeros(1), rest_point=AT_ORIGIN)


def _finite(**constants: ArrayLike) -> dict[str, Floats]:
    return {name: finite_numbers(value, name) for name, value in constants.items()}


def _bulk(bulk: ArrayLike) -> dict[str, Floats]:
    return {"bulk": in_range(bulk, "bulk (the bulk modulus)", 0)}


def _terms(**series: Any) -> dict[str, Floats]:
    """From lists with an entry for each term, the constants mu1, mu2, ..., alpha1, alpha2, ..."""
    listed = {name: list(terms) if np.iterable(terms) else [terms] for name, terms in series.items()}
    counts = [len(terms) for terms in listed.values()]
    if len(set(counts)) > 1 or not counts[0]:
        raise InputError(
            f"{' and '.join(series)} need an entry for each term, but have {' and '.join(map(str, counts))}"
        )
    constants = _finite(**{f"{name}{k + 1}": term for name, terms in listed.items() for k, term in enumerate(terms)})
    for name, value in constants.items():
        if name.startswith("alpha") and not value.all():
            raise InputError(f"{name} must not be zero")
    return constants


def _compliances(d: Sequence[ArrayLike]) -> dict[str, Floats]:
    others = {name: in_range(D, name, -5e-324, rule="zero or positive") for name, D in _terms(d=d).items()}
    return others | {"d1": in_range(others["d1"], "d1", 0)}


class NeoHookean(Rubber):
    """Rubber with the energy mu/2 (I1 - 3) + bulk/2 (J - 1)^2, where I1 is the first isochoric invariant.

    At small strain it is the `Elastic` with the same `young`, `poisson`, `density` and `expansion`.

    >>> NeoHookean(young=3e6, poisson=0.499)
    NeoHookean(young=3000000.0, poisson=0.499)
    """

    __all__ = "poisson", "young"

    young: Constant
    poisson: Constant

    def __init__(
        self, young: ArrayLike, poisson: ArrayLike, density: ArrayLike | None = None, expansion: ArrayLike | None = None
    ) -> None:
        constants = {
            "young": in_range(young, "young (Young's modulus)", 0),
            "poisson": in_range(poisson, "poisson (Poisson's ratio)", -1, 0.5, "above -1 and below 0.5"),
        }
        self._define(_neo_hookean, constants, density, expansion)


class MooneyRivlin(Rubber):
    """Rubber with the energy c10 (I1 - 3) + c01 (I2 - 3) + bulk/2 (J - 1)^2, of the isochoric invariants.

    Its shear modulus at rest is 2 (c10 + c01). A deck's D1 is 2 / bulk. `c10`, `c01`, `bulk`, `density` and
    `expansion` are numbers, or have a value per cell.
    """

    __all__ = "bulk", "c01", "c10"

    c10: Constant
    c01: Constant
    bulk: Constant

    def __init__(
        self,
        c10: ArrayLike,
        c01: ArrayLike,
        bulk: ArrayLike,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
    ) -> None:
        self._define(_mooney_rivlin, _finite(c10=c10, c01=c01) | _bulk(bulk), density, expansion)


class Yeoh(Rubber):
    """Rubber with the energy c10 (I1 - 3) + c20 (I1 - 3)^2 + c30 (I1 - 3)^3 + bulk/2 (J - 1)^2.

    I1 is the first isochoric invariant. The shear modulus at rest is 2 c10. `c10`, `c20`, `c30`, `bulk`, `density`
    and `expansion` are numbers, or have a value per cell.
    """

    __all__ = "bulk", "c10", "c20", "c30"

    c10: Constant
    c20: Constant
    c30: Constant
    bulk: Constant

    def __init__(
        self,
        c10: ArrayLike,
        c20: ArrayLike,
        c30: ArrayLike,
        bulk: ArrayLike,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
    ) -> None:
        self._define(_yeoh, _finite(c10=c10, c20=c20, c30=c30) | _bulk(bulk), density, expansion)


class Ogden(Rubber):
    """Rubber with the energy sum(2 mu / alpha^2 (l1^alpha + l2^alpha + l3^alpha - 3)) + bulk/2 (J - 1)^2.

    l1, l2 and l3 are the isochoric principal stretches. `mu` and `alpha` have an entry for each term, which may have a
    value per cell. As in decks, the shear modulus at rest is sum(mu): Ogden's own mu is 2 mu / alpha. `bulk` is the
    bulk modulus, and `density` and `expansion` are as for `Elastic`.

    >>> Ogden(mu=[0.4, 0.01], alpha=[1.3, -2], bulk=1000)
    Ogden(mu=(0.4, 0.01), alpha=(1.3, -2.0), bulk=1000.0)
    """

    __all__ = "alpha", "bulk", "mu"

    mu: tuple[Constant, ...]
    alpha: tuple[Constant, ...]
    bulk: Constant

    def __init__(
        self,
        mu: Sequence[ArrayLike] | float,
        alpha: Sequence[ArrayLike] | float,
        bulk: ArrayLike,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
    ) -> None:
        self._define(_ogden, _terms(mu=mu, alpha=alpha) | _bulk(bulk), density, expansion)
        terms = self.numbers(self.properties())[:-1]
        self.__dict__.update(mu=terms[: len(terms) // 2], alpha=terms[len(terms) // 2 :])

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("mu", "alpha", "bulk", "density", "expansion")}


class Polynomial(Rubber):
    """A deck's sum of c[i, j] (I1 - 3)^i (I2 - 3)^j, plus that of (J - 1)^(2 k) / D_k. `d` lists the D."""

    def __init__(
        self, c: Mapping[tuple[int, int], Any], d: Sequence[Any], density: Any = None, expansion: Any = None
    ) -> None:
        coefficients = _finite(**{f"c{i}{j}": value for (i, j), value in c.items()})
        self._define(_with_form(_polynomial, tuple(c)), coefficients | _compliances(d), density, expansion)


class PolynomialOgden(Rubber):
    """A deck's Ogden rubber, whose volumetric energy is that of a `Polynomial`."""

    def __init__(
        self, mu: Sequence[Any], alpha: Sequence[Any], d: Sequence[Any], density: Any = None, expansion: Any = None
    ) -> None:
        constants = _terms(mu=mu, alpha=alpha) | _compliances(d)
        self._define(_with_form(_polynomial_ogden, len(mu)), constants, density, expansion)


class ArrudaBoyce(Rubber):
    """Five terms of the series for eight chains, which lock at `stretch` (Arruda and Boyce, 1993)."""

    def __init__(self, mu: Any, stretch: Any, d: Any, density: Any = None, expansion: Any = None) -> None:
        constants = {name: in_range(value, name, 0) for name, value in [("mu", mu), ("stretch", stretch), ("d", d)]}
        self._define(_arruda_boyce, constants, density, expansion)


class Hyperfoam(Rubber):
    """Ogden's energy in the whole stretches, for foam that is highly compressible (Storakers, 1986)."""

    def __init__(
        self,
        mu: Sequence[Any],
        alpha: Sequence[Any],
        poisson: Sequence[Any],
        density: Any = None,
        expansion: Any = None,
    ) -> None:
        constants = _terms(mu=mu, alpha=alpha, poisson=poisson)
        for name, value in constants.items():
            if name.startswith("poisson"):
                in_range(value, name, -1, 0.5, "above -1 and below 0.5")
        self._define(_hyperfoam, constants, density, expansion)
