"""*PLASTIC, *CYCLIC HARDENING, *CREEP and *DEFORMATION PLASTICITY."""

from collections.abc import Iterator

import numpy as np

from numba_fem.deck.constants import Constants, Curves, read_constants
from numba_fem.deck.dialect import Dialect
from numba_fem.formats.inp.cards import Card, Parameters, UnsupportedError
from numba_fem.materials.calculix import as_in_calculix
from numba_fem.materials.elastic import Anisotropic, Elastic
from numba_fem.materials.material import Material
from numba_fem.materials.plastic import Creep, Plastic, RambergOsgood
from numba_fem.runtime.host.arrays import Floats

Solid = Elastic | Anisotropic

PLASTIC = "PLASTIC"
CYCLIC = "CYCLICHARDENING"
CREEP = "CREEP"
DEFORMATION = "DEFORMATIONPLASTICITY"
CURVES = PLASTIC, CYCLIC
WITH_HISTORY = PLASTIC, CREEP

PARAMETERS: dict[str, Parameters] = {
    PLASTIC: {"HARDENING": {"ISOTROPIC", "KINEMATIC", "COMBINED"}, "EXTRAPOLATION": {"CONSTANT"}},
    CYCLIC: {},
    CREEP: {"LAW": {"NORTON", "TIME", "STRAIN"}, "TIME": {"TOTAL"}},
    DEFORMATION: {},
}


def constants_of(card: Card, dialect: Dialect) -> Constants:
    """*CREEP has A, n and m of the rate A q^n t^m. Abaqus's default law is the same only where m is zero."""
    if card.keyword == DEFORMATION:
        return read_constants(card, 5)
    constants = read_constants(card, 3)
    if constants.rows[:, 2].any():
        if card.value("LAW", "STRAIN" if dialect.is_abaqus else "NORTON") == "STRAIN":
            raise card.unsupported("*CREEP with strain hardening is not supported", 0, hint="LAW=TIME is")
        if "LAW" not in card.parameters:
            dialect.warn(card, "the creep hardens with time, as in CalculiX; Abaqus's hardens with strain", 0)
    return constants


def unsupported_hardening(card: Card, dialect: Dialect) -> Iterator[UnsupportedError]:
    if dialect.is_abaqus and card.value("HARDENING") == "COMBINED":
        yield card.unsupported("Abaqus's HARDENING=COMBINED, whose back stress saturates, is not supported")


def check_cards(cards: dict[str, Card], dialect: Dialect) -> None:
    """Refuses the cards of one material that do not go together."""
    for card in (cards[keyword] for keyword in WITH_HISTORY if keyword in cards):
        if "ELASTIC" not in cards:
            raise card.unsupported(f"{card.title} is supported only with *ELASTIC")
    is_kinematic = PLASTIC in cards and cards[PLASTIC].value("HARDENING", "ISOTROPIC") != "ISOTROPIC"
    if CYCLIC in cards and not is_kinematic:
        raise cards[CYCLIC].error("*CYCLIC HARDENING is the isotropic part of a *PLASTIC, HARDENING=COMBINED")
    error = next(unsupported_hardening(cards[PLASTIC], dialect), None) if PLASTIC in cards else None
    if error:
        raise error


def warn_of_shorter_curves(card: Card, curves: Curves) -> None:
    temperatures = curves.stresses.temperatures
    between = (temperatures[1:] + temperatures[:-1]) / 2
    if any((curves.at(one, True) != curves.at(one, False)).any() for one in between):
        card.warn(
            "between two temperatures, hardening ends where the shorter of their curves does, as in CalculiX; "
            "let all curves end at one strain"
        )


def creep_as_calculix(card: Card, constants: Constants, temperatures: Floats) -> Constants:
    """It keeps the constants of *CREEP only at the `temperatures` of *ELASTIC."""
    kept = Constants(temperatures=temperatures, rows=np.array([constants.at(one) for one in temperatures]))
    if not np.allclose([kept.at(one) for one in constants.temperatures], constants.rows, rtol=1e-6, atol=0):
        card.warn("*CREEP counts only at the temperatures of *ELASTIC, as in CalculiX; give both cards the same ones")
    return kept


def plastic(elastic: Solid, cards: dict[str, Card], curves: dict[str, Floats], dialect: Dialect) -> Solid | Plastic:
    """`curves` have rows of a plastic strain and a stress. To CalculiX, one of zeros beside *CREEP is no plasticity."""
    curve = curves[PLASTIC]
    if CREEP in cards and not any(one[:, 1].any() for one in curves.values()):
        return elastic
    if cards[PLASTIC].value("HARDENING", "ISOTROPIC") == "ISOTROPIC":
        return Plastic(elastic, yield_stress=curve[0, 1], hardening=curve)
    if CYCLIC in curves:
        yield_stress = curves[CYCLIC][0, 1]
        shifted = curve - [0, curve[0, 1]] + [0, yield_stress]
        return Plastic(elastic, yield_stress=yield_stress, hardening=curves[CYCLIC], kinematic=shifted)
    if dialect.is_abaqus and len(curve) > 1:  # its hardening is linear, also beyond the last point
        strain, rise = curve[-1] - curve[0]
        return Plastic(elastic, yield_stress=curve[0, 1], kinematic=rise / strain)
    return Plastic(elastic, yield_stress=curve[0, 1], kinematic=curve)


def creeping(material: Solid | Plastic, constants: Floats) -> Creep:
    coefficient, exponent, time_exponent = constants.tolist()
    return Creep(material, coefficient=coefficient, exponent=exponent, time_exponent=time_exponent)


def deforming(constants: Floats, density: float, expansion: float) -> Material:
    young, poisson, yield_stress, exponent, offset = constants.tolist()
    return RambergOsgood(young, poisson, yield_stress, exponent, offset, density=density, expansion=expansion)


def by_rules_of(dialect: Dialect, material: Material) -> Material:
    """CalculiX has a finite strain of its own, and its own way to combine creep with plasticity."""
    return as_in_calculix(material) if isinstance(material, Plastic | Creep) and not dialect.is_abaqus else material
