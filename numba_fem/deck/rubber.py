"""*HYPERELASTIC and *HYPERFOAM."""

from itertools import dropwhile
from typing import NamedTuple

import numpy as np

from numba_fem.deck.constants import Constants, read_constants
from numba_fem.deck.dialect import Dialect
from numba_fem.formats.inp.cards import Card, Parameters
from numba_fem.formats.inp.fields import real
from numba_fem.materials.material import Material
from numba_fem.materials.rubber import ArrudaBoyce, Hyperfoam, Polynomial, PolynomialOgden
from numba_fem.runtime.host.arrays import Floats

HYPERELASTIC = "HYPERELASTIC"
HYPERFOAM = "HYPERFOAM"

_ARRUDA_BOYCE = "ARRUDA-BOYCE"
_OGDEN = "OGDEN"
_POLYNOMIAL = "POLYNOMIAL"
_REDUCED = "REDUCEDPOLYNOMIAL"
# Each form's family, and its order unless N gives that.
_FORMS = {
    _ARRUDA_BOYCE: (_ARRUDA_BOYCE, 1),
    "MOONEY-RIVLIN": (_POLYNOMIAL, 1),
    "NEOHOOKE": (_REDUCED, 1),
    "YEOH": (_REDUCED, 3),
    **{family: (family, None) for family in (_OGDEN, _POLYNOMIAL, _REDUCED)},
}
# MODULI tells two sets of moduli apart only in a viscoelastic material.
_SHARED: Parameters = {"N": {"1", "2", "3"}, "MODULI": {"LONGTERM", "INSTANTANEOUS"}}
PARAMETERS: dict[str, Parameters] = {
    HYPERELASTIC: {**_SHARED, **{form: {""} for form in _FORMS}, "POISSON": None},
    HYPERFOAM: _SHARED,
}

_ZERO_IN_CALCULIX = 1e-10  # a smaller D counts as none
_BULK_OVER_SHEAR = 1e4  # of a rubber that Abaqus takes as incompressible


class _Form(NamedTuple):
    """A record has the constants of the isochoric energy, and then `order` of the volumetric one."""

    family: str
    order: int

    @property
    def powers(self) -> list[tuple[int, int]]:
        """The i and j of each term C_ij (I1 - 3)^i (I2 - 3)^j of a polynomial."""
        degrees = range(1, self.order + 1)
        return [(degree - j, j) for degree in degrees for j in range(degree + 1 if self.family == _POLYNOMIAL else 1)]

    @property
    def isochoric_count(self) -> int:
        return len(self.powers) if self.family in (_POLYNOMIAL, _REDUCED) else 2 * self.order

    def shear_modulus(self, constants: Floats) -> float:
        """At rest. For Arruda-Boyce it is the first term of a series."""
        if self.family in (_POLYNOMIAL, _REDUCED):
            return float(2 * constants[: 2 if self.family == _POLYNOMIAL else 1].sum())
        return float(constants[: self.isochoric_count : 2].sum())


def constants_of(card: Card, dialect: Dialect) -> Constants:
    """The constants, with a value in the place of each D that stands for an incompressible rubber."""
    form = _form_of(card)
    _require_form_before_order(card, form, dialect)
    first = form.isochoric_count
    constants = read_constants(card, first + form.order, least=first)
    if card.keyword == HYPERFOAM:
        return constants

    rows = constants.rows.copy()
    shear = np.array([form.shear_modulus(row) for row in rows])
    if shear.min() <= 0:
        raise card.error(f"this rubber has no stiffness at rest, since its shear modulus is {shear.min():g}", 0)
    D = rows[:, first:]
    if "POISSON" in card.parameters:
        D[:, 0] = 2 / (_bulk_over_shear(card, D) * shear)
    elif dialect.is_abaqus:
        D[:, 0] = np.where(D[:, 0] == 0, 2 / (_BULK_OVER_SHEAR * shear), D[:, 0])
    else:
        _replace_as_calculix(card, D, shear, dialect)
    return constants._replace(rows=rows)


def material_of(card: Card, constants: Floats, density: float, expansion: float) -> Material:
    form = _form_of(card)
    isochoric, volumetric = (part.tolist() for part in np.split(constants, [form.isochoric_count]))
    if form.family in (_POLYNOMIAL, _REDUCED):
        terms = dict(zip(form.powers, isochoric, strict=True))
        return Polynomial(terms, volumetric, density=density, expansion=expansion)
    if form.family == _ARRUDA_BOYCE:
        return ArrudaBoyce(isochoric[0], isochoric[1], volumetric[0], density=density, expansion=expansion)
    by_stretches = PolynomialOgden if form.family == _OGDEN else Hyperfoam
    return by_stretches(isochoric[::2], isochoric[1::2], volumetric, density=density, expansion=expansion)


def poisson_of(card: Card, constants: Floats) -> float:
    """nu = (3 K - 2 mu) / (6 K + 2 mu) at rest, with K = 2 / D1."""
    form = _form_of(card)
    mu_over_K = form.shear_modulus(constants) * float(constants[form.isochoric_count]) / 2
    return (3 - 2 * mu_over_K) / (6 + 2 * mu_over_K)


def _form_of(card: Card) -> _Form:
    asked = int(card.value("N", "1"))
    if card.keyword == HYPERFOAM:
        return _Form(family=HYPERFOAM, order=asked)
    name, *others = [name for name in card.parameters if name in _FORMS] or [_POLYNOMIAL]
    if others:
        raise card.error(f"*HYPERELASTIC takes one form, and not both {name} and {others[0]}")
    family, order = _FORMS[name]
    if order and asked not in (1, order):
        raise card.error(f"*HYPERELASTIC with {name} takes no N={asked}")
    return _Form(family=family, order=order or asked)


def _require_form_before_order(card: Card, form: _Form, dialect: Dialect) -> None:
    later = list(dropwhile(lambda name: name != "N", card.parameters))
    name = next((name for name in later if name in _FORMS and _FORMS[name][1] is None), None)
    if name and form.order > 1 and not dialect.is_abaqus:
        raise card.unsupported(
            "an N before the form of *HYPERELASTIC is not supported, since CalculiX then takes N=1 and reads other "
            "constants than are meant",
            hint=f'write N={form.order} last, or pass dialect="abaqus" (--dialect)',
        )


def _bulk_over_shear(card: Card, D: Floats) -> float:
    poisson = real(card, card.required("POISSON"), None)
    if D.any() or not -1 < poisson <= 0.5:
        raise card.error("POISSON stands in the place of the constants D, and must be above -1 and at most 0.5")
    return 2 * (1 + poisson) / (3 * (1 - 2 * poisson)) if poisson < 0.5 else _BULK_OVER_SHEAR


def _replace_as_calculix(card: Card, D: Floats, shear: Floats, dialect: Dialect) -> None:
    """D_i = (0.1 / mu)^i wherever it is zero, in place. For D1 that is a Poisson's ratio of 0.475."""
    is_missing = np.abs(D) < _ZERO_IN_CALCULIX
    if D[is_missing[:, 0], 0].any():
        card.warn(f"a D1 below {_ZERO_IN_CALCULIX:g} counts as zero, as in CalculiX, so Poisson's ratio is 0.475", 0)
    elif is_missing[:, 0].any():
        dialect.warn(card, "D1 = 0 gives Poisson's ratio 0.475, as in CalculiX; Abaqus's rubber is incompressible", 0)
    elif is_missing.any():
        dialect.warn(card, "a D2 or D3 of zero gets a value, as in CalculiX; Abaqus leaves its term out", 0)
    D[is_missing] = ((0.1 / shear[:, None]) ** np.arange(1, D.shape[1] + 1))[is_missing]
