"""What each cell is made of, and which element it is."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.materials import Conductive, Elastic
from numba_fem.mesh.grid import Floats, Ints
from numba_fem.mesh.inp.cards import Card, key_of, shown
from numba_fem.mesh.inp.elements import type_of
from numba_fem.mesh.inp.fields import real, real_rows
from numba_fem.mesh.inp.geometry import Geometry
from numba_fem.runtime.errors import InputError

FORMULATIONS = {"C3D8": "full", "DC3D8": "full", "C3D8I": "incompatible", "C3D8R": "incompatible"}

_WIDTHS = {"ELASTIC": 2, "DENSITY": 1, "EXPANSION": 1, "CONDUCTIVITY": 1}  # a temperature may follow


def screen_elements(cards: list[Card]) -> None:
    firsts = {type_of(card): card for card in reversed(cards) if card.keyword == "ELEMENT"}
    for name, card in firsts.items():
        if name not in FORMULATIONS:
            raise card.error(f"elements of type {name} are not supported; the types are {', '.join(FORMULATIONS)}")
    if "C3D8R" in firsts:
        firsts["C3D8R"].warn(
            "C3D8R runs as C3D8I, which has no hourglass modes, so the results differ on a coarse mesh"
        )


def _formulation_of(geometry: Geometry) -> str | NDArray[np.str_]:
    declared = [(FORMULATIONS[type_of(card)], cells) for scope in geometry.scopes for card, cells in scope.declared]
    names = [name for name, _ in declared]
    return names[0] if len(set(names)) == 1 else np.repeat(names, [cells.stop - cells.start for _, cells in declared])


class _Material:
    def __init__(self, card: Card) -> None:
        card.require_no_data()
        self.card, self.name = card, shown(card.required("NAME"))
        self.cards: dict[str, Card] = {}
        self.values: dict[str, Floats] = {}

    def add(self, card: Card) -> None:
        card.choice("TYPE", "ISO", {"ISO", "ISOTROPIC"})
        real(card, card.parameters.get("ZERO", "0"), None)  # it cancels while the coefficient is constant
        if self.cards.setdefault(card.keyword, card) is not card:
            raise card.error(f"the material {self.name} already has {card.title}")
        rows = np.nan_to_num(real_rows(card, _WIDTHS[card.keyword] + 1))[:, :-1]
        if not len(rows):
            raise card.error(f"{card.title} needs a data line")
        for row in np.flatnonzero((rows != rows[0]).any(axis=1))[:1]:
            raise card.error(f"{card.title} that depends on temperature is not supported", row)
        if card.keyword == "DENSITY" and rows[0, 0] < 0:
            raise card.error("a density cannot be negative", 0)
        self.values[card.keyword] = rows[0]

    def check(self, keyword: str, make: Any, step: Card) -> None:
        """`make` is given the card's values, and refuses those that are out of range."""
        if keyword not in self.cards:
            raise self.card.error(f"the material {self.name} has no *{keyword}, which {step.where()} needs")
        try:
            make(*self.values[keyword])
        except InputError as error:
            raise self.cards[keyword].error(str(error), 0) from error


class Sections:
    """Of two sections for one element the later counts, as in CalculiX."""

    def __init__(self, geometry: Geometry) -> None:
        self.formulation = _formulation_of(geometry)
        materials = _read_materials(geometry.model.cards)
        numbers, chosen = {key: number for number, key in enumerate(materials)}, np.full(geometry.mesh.cell_count, -1)
        for scope in geometry.scopes:
            for card in (card for card in scope.cards if card.keyword == "SOLIDSECTION"):
                if key_of(card.required("MATERIAL")) not in numbers:
                    raise card.error(f"there is no material {shown(card.parameters['MATERIAL'])}")
                if len(real_rows(card, 1)) > 1:  # one may give a thickness, which a solid has no use for
                    raise card.error("*SOLID SECTION takes at most one data line", 1)
                cells = scope.elements.named(card, card.required("ELSET"), None)
                chosen[cells] = numbers[key_of(card.parameters["MATERIAL"])]
        bare = np.flatnonzero(chosen < 0)
        if len(bare):
            others = f", nor have {len(bare) - 1:,} others" if len(bare) > 1 else ""
            raise InputError(f"{geometry.where(bare[0])}: this element has no *SOLID SECTION{others}")
        is_used = np.bincount(chosen, minlength=len(materials)) > 0
        self._materials = [material for material, used in zip(materials.values(), is_used, strict=True) if used]
        self._of_cell: Ints = (np.cumsum(is_used) - 1)[chosen]

    def __len__(self) -> int:
        return len(self._materials)

    def require(self, keyword: str, step: Card) -> None:
        for material in self._materials:
            material.check(keyword, Elastic if keyword == "ELASTIC" else Conductive, step)

    def require_mass(self, cells: Ints | slice, card: Card) -> None:
        """Like CalculiX, it takes a material without a density as massless, but only beside one that has mass."""
        materials = [self._materials[number] for number in np.flatnonzero(np.bincount(self._of_cell[cells]))]
        lacking = [material for material in materials if "DENSITY" not in material.cards]
        if len(lacking) == len(materials):
            lacking[0].check("DENSITY", None, card)
        for material in lacking:
            material.card.warn(f"the material {material.name} has no *DENSITY, so it has no mass at {card.where()}")

    @property
    def expands(self) -> bool:
        return bool(np.any(self._property("EXPANSION")))

    @cached_property
    def elastic(self) -> Elastic:
        young, poisson = self._property("ELASTIC", 0), self._property("ELASTIC", 1)
        return Elastic(young, poisson, self._property("DENSITY"), self._property("EXPANSION"))

    @cached_property
    def conductive(self) -> Conductive:
        return Conductive(self._property("CONDUCTIVITY"))

    def _property(self, keyword: str, column: int = 0) -> Floats:
        """One number if all materials agree, or else one a cell. It is zero where the card is missing."""
        values = np.array([material.values.get(keyword, [0.0])[column] for material in self._materials])
        return values[0] if (values == values[0]).all() else values[self._of_cell]


def _read_materials(cards: list[Card]) -> dict[str, _Material]:
    materials: dict[str, _Material] = {}
    latest = None
    for card in cards:
        if card.keyword == "MATERIAL":
            latest = materials.setdefault(key_of(card.required("NAME")), _Material(card))
            if latest.card is not card:
                raise card.error(f"the material {latest.name} was already defined at {latest.card.where()}")
        elif card.keyword in _WIDTHS:
            if latest is None:
                raise card.error(f"{card.title} must follow a *MATERIAL")
            latest.add(card)
    return materials
