"""The elements of one scope, in runs of one family."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np

from numba_fem.formats.inp.cards import Card, joined
from numba_fem.formats.inp.elements import (
    ONLY_LABELS,
    ElementFamily,
    element_records,
    family_of,
    label_records,
    type_of,
)
from numba_fem.formats.inp.members import Members
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Ints


class ElementRun(NamedTuple):
    """Elements of one family that follow each other."""

    family: ElementFamily
    cards: list[Card]
    rows: Ints  # that each element starts on, among the data lines of all the cards
    places: Ints  # of those lines
    labels: Ints
    nodes: Ints  # (elements, nodes of each)
    known_nodes: Members

    def nodes_of(self, entries: Ints) -> Ints:
        """The nodes of these elements. Where only labels were read, a node may be an instance's, or blank or 0."""
        if self.family.node_count:
            return self.nodes[entries].reshape(-1)
        whole = joined(self.cards)
        ends = [*self.rows[1:], len(whole.lines)]
        texts = []
        rows = []
        for entry in entries.tolist():
            fields = ",".join(whole.lines[self.rows[entry] : ends[entry]]).split(",")
            named = [field.strip() for field in fields[1:] if field.strip().strip("0")]
            texts += named
            rows += [self.rows[entry]] * len(named)
        return self.known_nodes.listed(whole, texts, rows)[1]

    def truss_ends(self) -> Ints | None:
        """(elements, 2), if they are sound trusses. Gmsh writes the edges of a plane mesh as such."""
        truss = re.fullmatch("T[23]D([23])", self.cards[0].value("TYPE"))
        if truss and len(self.labels):
            whole = joined(self.cards)
            with suppress(InputError):
                rows, records = element_records(whole, ElementFamily(pattern=truss[0], node_count=int(truss[1])))
                if len(rows) == len(self.labels):
                    return self.known_nodes.find(whole, records[:, [1, -1]], rows)
        return None


def read_blocks(cards: list[Card], nodes: Members, user_node_counts: Mapping[str, int]) -> Iterator[ElementRun]:
    for (family, _), run in groupby(cards, _layout):
        yield from _salvaged(list(run), family, nodes, user_node_counts)


def _layout(card: Card) -> tuple[ElementFamily, str]:
    """A key that is equal for cards that can be parsed as one."""
    family = family_of(card)
    return family, "" if family.node_count else type_of(card)


def _salvaged(
    cards: list[Card], family: ElementFamily, nodes: Members, user_node_counts: Mapping[str, int]
) -> list[ElementRun]:
    """Read the cards. Optional elements with a fault keep their labels if they can, so that sets may name them."""
    try:
        return [_block(cards, family, nodes, user_node_counts)]
    except InputError as error:
        if family.is_solid or not cards[0].is_optional:
            raise
        if len(cards) > 1:
            return [block for card in cards for block in _salvaged([card], family, nodes, user_node_counts)]
        warn(f"{error}; the elements of this card have no volume, and are left out")
        kept = cards[0] if family.node_count else cards[0].only([])
        return _salvaged([kept], ONLY_LABELS, nodes, user_node_counts)


def _block(cards: list[Card], family: ElementFamily, nodes: Members, user_node_counts: Mapping[str, int]) -> ElementRun:
    whole = joined(cards)
    rows, records = element_records(whole, family) if family.node_count else label_records(whole, user_node_counts)
    if family.cell and family.cell.order:
        records[:, 1:] = records[:, 1:][:, family.cell.order]
    return ElementRun(
        family=family,
        cards=cards,
        rows=rows,
        places=np.array(whole.places, np.int64)[rows],
        labels=records[:, 0].copy(),
        nodes=nodes.find(whole, records[:, 1:], rows),
        known_nodes=nodes,
    )
