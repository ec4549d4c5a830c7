"""Parts, the assembly and its instances: which cards belong to each instance, and where it is placed."""

import math
from functools import partial

import numpy as np

from numba_fem.formats.inp.cards import Card, Parameters, key_of
from numba_fem.formats.inp.elements import user_node_counts
from numba_fem.formats.inp.fields import real_rows
from numba_fem.formats.inp.scope import Scope
from numba_fem.formats.inp.systems import node_systems
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import shown
from numba_fem.runtime.host.arrays import Floats

MAX_COPIED_LINES = 500_000_000
BRACKETS: dict[str, Parameters] = {
    "PART": {"NAME": None},
    "ASSEMBLY": {"NAME": None},
    "INSTANCE": {"NAME": None, "PART": None},
    **{f"END{keyword}": {} for keyword in ("PART", "ASSEMBLY", "INSTANCE")},
}

_BYTES_PER_LINE = 64
_MAY_BE_INSIDE = {"PART": (None,), "ASSEMBLY": (None,), "INSTANCE": (None, "ASSEMBLY")}


def read_scopes(cards: list[Card]) -> list[Scope]:
    """One scope for each instance, and last that of the model outside them."""
    outside, parts, instances = _sorted_out(cards)
    new_scope = partial(Scope, systems=node_systems(cards), user_node_counts=user_node_counts(cards))
    if not instances and len(parts) > 1:
        second_part = list(parts.values())[1][0]
        raise second_part.error("there are several parts, and no *INSTANCE places them")
    if not instances:
        inside = [card for part in parts.values() for card in part[1:]]
        return [new_scope(name="", cards=inside + outside, previous=None, instances={})]

    _check_instances([cards[0] for cards in instances.values()], parts)
    scopes: dict[str, Scope] = {}
    scope = None
    for key, (card, *own) in instances.items():
        inherited = parts[key_of(card.parameters["PART"])][1:]
        scope = new_scope(name=card.parameters["NAME"], cards=inherited + own, previous=scope, instances={})
        scope.points = placed(scope.points, card)
        scope.placing = card
        scopes[key] = scope
    return [*scopes.values(), new_scope(name="", cards=outside, previous=scope, instances=scopes)]


def _check_instances(instances: list[Card], parts: dict[str, list[Card]]) -> None:
    """Check the total size first: each instance copies its part, so a short file can ask for a mesh of any size."""
    sizes = {key: sum(1 + len(card.lines) for card in cards) for key, cards in parts.items()}
    total = 0
    for card in instances:
        if key_of(card.required("PART")) not in parts:
            raise card.error(f"there is no part {shown(card.parameters['PART'])}")
        total += sizes[key_of(card.parameters["PART"])]
        if total > MAX_COPIED_LINES:
            raise card.error(f"the instances up to this one copy more than {MAX_COPIED_LINES:,} lines of parts")
    CPU.require(_BYTES_PER_LINE * total, f"copying {total:,} lines of parts to the instances of {card.files.paths[0]}")


def _sorted_out(cards: list[Card]) -> tuple[list[Card], dict[str, list[Card]], dict[str, list[Card]]]:
    """The cards of the model, and those of each part and each instance, starting with the one that opens it."""
    outside: list[Card] = []
    named: dict[str, dict[str, list[Card]]] = {"PART": {}, "INSTANCE": {}}
    opened: list[Card] = []
    current = outside
    for card in cards:
        inside = opened[-1].keyword if opened else None
        if card.keyword in _MAY_BE_INSIDE:
            if inside not in _MAY_BE_INSIDE[card.keyword]:
                raise card.error(f"{card.title} is inside the *{inside} of {opened[-1].where()}")
            opened.append(card)
            card.allow(BRACKETS[card.keyword])
            if card.keyword != "INSTANCE":
                card.require_no_data()
            if card.keyword != "ASSEMBLY":
                current = named[card.keyword].setdefault(key_of(card.required("NAME")), [card])
                if current[0] is not card:
                    raise card.error(f"this name was already used at {current[0].where()}")
        elif card.keyword.removeprefix("END") in _MAY_BE_INSIDE:
            if card.keyword != f"END{inside}":
                raise card.error(f"{card.title} has nothing to end")
            card.require_no_data()
            opened.pop()
            current = outside
        else:
            current.append(card)
    if opened:
        raise opened[-1].error(f"{opened[-1].title} has no *END {opened[-1].keyword}; is the file cut short?")
    return outside, named["PART"], named["INSTANCE"]


def placed(points: Floats, card: Card | None) -> Floats:
    """The points as an *INSTANCE card places them.

    They are moved by the first line's vector, and then turned about the second line's axis, which runs from one point
    to another, by its angle in degrees. The rotation is Rodrigues' formula.
    """
    if card is None:
        return points
    turns = [line.count(",") >= 6 for line in card.lines]
    if turns not in ([], [False], [True], [False, True]):
        raise card.error(
            "*INSTANCE takes a line with a translation, then a line with two points and an angle", len(turns) - 1
        )
    for row, is_turn in enumerate(turns):
        values = np.nan_to_num(real_rows(card.only([row]), 7 if is_turn else 3)[0])
        if not is_turn:
            points = points + values
        elif values[6]:
            start = values[:3]
            axis = values[3:6] - values[:3]
            angle = np.radians(values[6])
            if not axis.any():
                raise card.error("the two points of the axis are the same", row)
            axis = axis / math.hypot(*axis)
            arms = points - start
            along = np.outer(arms @ axis, axis)
            points = start + along + (arms - along) * np.cos(angle) + np.cross(axis, arms) * np.sin(angle)
    return points
