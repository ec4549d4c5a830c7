"""Reading the mesh of an .inp file."""

from pathlib import Path

from numba_fem.formats.inp import scope
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.lexer import read_cards
from numba_fem.formats.inp.needs import SETS, cards_of_mesh
from numba_fem.mesh.files.inp_geometry import InpGeometry
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError, warn


def read_inp(path: Path) -> Mesh:
    """The cells with their labels, sets and surfaces. Materials, steps, beams and the like are skipped."""
    cards = cards_of_mesh(read_cards(path, with_input={*scope.PARAMETERS, "INSTANCE"}))
    model = [card for card in cards if card.keyword in SETS or not card.is_in_step]
    if len(model) == len(cards):
        return InpGeometry(path, cards).mesh
    try:
        return _with_nodes_and_elements_of_steps(path, cards)
    except InputError as error:
        if not any(card.keyword == "ELEMENT" for card in model):
            raise
        mesh = InpGeometry(path, model).mesh
        warn(f"{error}; what steps say of nodes and elements is left out")
        return mesh


def _with_nodes_and_elements_of_steps(path: Path, cards: list[Card]) -> Mesh:
    """Read the steps' nodes and elements too. They depend on each other, so all are read or none."""
    for card in cards:
        if card.is_in_step and card.keyword not in SETS and card.fault:
            raise card.error(card.fault)
    return InpGeometry(path, cards).mesh
