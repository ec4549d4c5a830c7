"""What the cards show of whether bulk data was cut short, or only lacks ENDDATA."""

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.nastran.bulk import Bulk
from numba_fem.formats.nastran.cards import Cards
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Ints

_FIELDS_READ = {"GRID": 5, "CORD2R": 11, "CORD2C": 11, "CORD2S": 11}
_SOLIDS = "CTETRA", "CPYRAM", "CPYRA", "CPENTA", "CHEXA"


def sign_in_the_last_card(bulk: Bulk, cards: Cards) -> str | None:
    """A phrase for the error message if the last card may be incomplete, and otherwise None."""
    name = text_of(cards.names[-1])
    fields = cards.last_fields()
    given = max((place + 1 for place, field in enumerate(fields) if field), default=0)
    is_unfinished = bulk.stops_within_a_line and _stops_within_a_field(bulk.lines[-1])
    if name in _FIELDS_READ:
        needed = _FIELDS_READ[name]
        is_cut = len(fields) < needed or (bulk.stops_within_a_line and given < needed + is_unfinished)
    elif name in _SOLIDS:
        sizes = np.count_nonzero(cards.fields(name, 0, 22)[-2:], axis=1)
        labels = cards.fields("GRID", 0, 1)[:, 0]
        could_go_on = (
            bool(given) and np.strings.startswith(labels[labels != fields[given - 1]], fields[given - 1]).any()
        )
        is_cut = given < 6 or sizes[-1] < sizes[0] or (is_unfinished and bool(could_go_on))
    else:
        is_cut = bulk.stops_within_a_line and not given
    return f"its last card, {name}, may be incomplete" if is_cut else None


def _stops_within_a_field(line: bytes) -> bool:
    if line.endswith((b",", b" ")):
        return False
    width = 16 if b"*" in line[:8] else 8
    return b"," in line or (len(line) - 8) % width > 0


def are_used_by_other_elements(cards: Cards, node_ids: Ints) -> NDArray[np.bool_]:
    """Whether each label stands on the card of an element that is not a solid."""
    texts = node_ids.astype("S")
    is_used = np.zeros(len(node_ids), np.bool_)
    for name in map(text_of, set(cards.names.tolist())):
        if name.startswith(("C", "R", "MPC", "PLOTEL")) and name not in (*_SOLIDS, *_FIELDS_READ):
            is_used |= np.isin(texts, cards.every_field(name))
    return is_used


def may_stop_within_the_mesh(bulk: Bulk, cards: Cards) -> bool:
    """False if the file goes on to whole cards of another kind, and every solid property has elements."""
    if bulk.stops_within_a_line or cards.names[-1].startswith((b"C", b"GRID", b"RB", b"PSHELL")):
        return True
    used = np.concatenate([cards.fields(name, 1, 1) for name in _SOLIDS])
    return not np.isin(cards.fields("PSOLID", 0, 1), used).all()
