"""The element types that a deck may use, and the formulation that each runs as."""

import numpy as np
from numpy.typing import NDArray

from numba_fem.deck.dialect import Dialect
from numba_fem.formats.inp.cards import Card, UnsupportedError
from numba_fem.formats.inp.elements import type_of, unsupported_type
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.files.inp_geometry import InpGeometry

FORMULATIONS = {
    **dict.fromkeys(["C3D4", "C3D6", "C3D8", "C3D10", "C3D20"], "full"),
    **dict.fromkeys(["C3D8I", "C3D8R"], "incompatible"),
    "C3D20R": "reduced",
}
_DIFFERENCES = {
    "C3D8R": "runs as C3D8I, which has no hourglass modes",
    "C3D6": "is integrated at 6 points, and at 2 in CalculiX and Abaqus",
}


def has_unsupported_type(card: Card) -> bool:
    name = card.value("TYPE")
    return bool(name) and name.removeprefix("D") not in FORMULATIONS


def element_type_error(card: Card) -> UnsupportedError:
    return unsupported_type(card, f"the types are {', '.join(FORMULATIONS)}, each also with a D in front")


def warn_of_other_elements(cards: list[Card]) -> None:
    """Warns once per element type that is integrated differently in CalculiX and Abaqus."""
    firsts = {_solid_type(card): card for card in reversed(cards) if card.keyword == "ELEMENT"}
    for name, difference in _DIFFERENCES.items():
        if name in firsts:
            firsts[name].warn(f"{type_of(firsts[name])} {difference}, so the results differ on a coarse mesh")


def formulation_of(geometry: InpGeometry, dialect: Dialect, is_anisotropic: Mask) -> str | NDArray[np.str_]:
    """The formulation of the whole mesh, or one per cell.

    Abaqus's C3D8 takes the mean volumetric strain (B-bar), which needs an isotropic material.
    """
    declared = [pair for scope in geometry.scopes for pair in scope.declared]
    formulations = FORMULATIONS | {"C3D8": "bbar"} if dialect.is_abaqus else FORMULATIONS
    names = [formulations[_solid_type(card)] for card, _ in declared]

    anisotropic = [card for card, cells in declared if _solid_type(card) == "C3D8" and is_anisotropic[cells].any()]
    runs_in_full = dialect.is_abaqus and bool(anisotropic)
    if len(set(names)) == 1 and not runs_in_full:
        return names[0]

    by_cell = np.repeat(names, [cells.stop - cells.start for _, cells in declared])
    if runs_in_full:
        anisotropic[0].warn("C3D8 of a material with directions is integrated fully, so it is stiffer than in Abaqus")
        by_cell[(by_cell == "bbar") & is_anisotropic] = "full"
    return by_cell


def _solid_type(card: Card) -> str:
    """To CalculiX a heat element, such as DC3D8, is the solid of that name."""
    return type_of(card).removeprefix("D")
