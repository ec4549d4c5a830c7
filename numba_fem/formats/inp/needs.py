"""Which of a deck's cards `read_mesh` needs, which it reads if it can, and which it skips."""

import re

from numba_fem.formats.inp import scope
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.elements import is_named_as_sheet, is_named_as_solid
from numba_fem.formats.inp.instances import BRACKETS
from numba_fem.runtime.errors import shown

SETS = {"NSET", "ELSET", "SURFACE"}

# The keywords that move or add nodes or elements.
MOVES_OR_ADDS = {
    *("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "IMPERFECTION", "ADJUST"),
    *("SYMMETRICMODELGENERATION", "PARAMETERSHAPEVARIATION", "REFINEMESH", "USEREFINEDMESH"),
}

_NEEDED = {*scope.PARAMETERS, *BRACKETS, *MOVES_OR_ADDS, "INCLUDE"}
_SHORTENED = {keyword[:length] for keyword in _NEEDED for length in range(4, len(keyword))} - {"PARAMETER"}
_STEP = re.compile(r"STEP(?:$|NLGEOM|PERT|\*|.*=)")  # also with a comma left out, or with a comment
_LETTERS = re.compile(r"[A-Z]*")


def cards_of_mesh(cards: list[Card]) -> list[Card]:
    """The cards that describe the mesh. Those in steps, and elements that need be no cells, are marked optional."""
    kept: list[Card] = []
    is_in_step = False
    for previous, card in zip([None, *cards], cards, strict=False):
        if _STEP.match(card.keyword):
            is_in_step = True
        elif card.keyword.startswith("ENDSTEP"):
            is_in_step = False
        elif not is_in_step:
            if card.keyword in _NEEDED or card.keyword == "USERELEMENT":
                kept.append(card)
            else:
                _refuse_if_meant_for_mesh(card)
        elif card.keyword == "INCLUDE":  # it is not at hand
            if previous and previous.keyword in scope.PARAMETERS:
                card.warn(f"{card.fault}; any data lines that it has for the {previous.title} above are left out")
        elif card.keyword in _NEEDED and card.keyword != "REFINEMESH":  # which makes a mesh for another job
            card.is_in_step = card.is_optional = True
            kept.append(card)
    model = [card for card in kept if not card.is_in_step]
    has_solids = any(card.keyword == "ELEMENT" and is_named_as_solid(card.value("TYPE")) for card in model)
    for card in model:
        _trim(card, has_solids)
    _spare_sets_of_lost_elements(kept)
    return kept


def _trim(card: Card, has_solids: bool) -> None:
    """Remove from a card outside the steps whatever does not concern the cells. Refuse the rest if it is broken."""
    if card.keyword == "ELEMENT" and not is_named_as_solid(card.value("TYPE")):
        card.is_optional = has_solids or not is_named_as_sheet(card.value("TYPE"))
        card.parameters = {name: card.parameters[name] for name in ("TYPE", "ELSET") if card.value(name)}
    elif card.keyword == "SURFACE":
        is_interior = any(line[-8:].upper() == "INTERIOR" for line in card.lines)
        card.is_optional = is_interior or any(card.unsupported_parameters(scope.PARAMETERS["SURFACE"]))
    elif card.keyword in SETS:
        for name, value in list(card.parameters.items()):
            if value and name not in scope.PARAMETERS[card.keyword]:
                card.warn(f"the parameter {shown(name)} of {card.title} is ignored, as in CalculiX")
                del card.parameters[name]
    if card.fault and (card.lines or not card.is_optional):
        raise card.error(card.fault)


def _spare_sets_of_lost_elements(cards: list[Card]) -> None:
    """Make the sets optional if a file of elements, such as beams, is missing, since their labels are unknown."""
    if any(card.keyword == "ELEMENT" and card.fault and not card.is_in_step for card in cards):
        for card in cards:
            card.is_optional |= card.keyword in SETS


def _refuse_if_meant_for_mesh(card: Card) -> None:
    """A card of the mesh whose keyword line is mistyped must not pass for one that the mesh does not need."""
    if card.title.startswith("* ") and not card.lines and not card.parameters:  # a comment with one star
        return
    letters = _LETTERS.findall(card.keyword)[0]
    if card.fault and (card.keyword.startswith(tuple(_NEEDED)) or (card.lines and not letters)):
        raise card.error(card.fault)
    if letters in _NEEDED or card.keyword in _SHORTENED or is_named_as_solid(card.value("TYPE")):
        raise card.error(f"{shown(card.title)} is no keyword, but looks like one of the mesh; write that in full")
