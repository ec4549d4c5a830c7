"""*EQUATION: linear constraints between displacements, or between temperatures."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_fem.deck.ledger import Values
from numba_fem.deck.step import TEMPERATURE_FREEDOMS
from numba_fem.deck.transforms import Transforms
from numba_fem.dofs.constraints import ConstraintRows
from numba_fem.formats.inp.cards import Card, joined
from numba_fem.formats.inp.fields import integer, numbers
from numba_fem.formats.inp.members import NONE, Members
from numba_fem.mesh.files.inp_geometry import InpGeometry
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import shown
from numba_fem.runtime.host.arrays import Floats, Ints


class _Terms(NamedTuple):
    places: Ints  # of the line that starts the term's equation
    is_first: Ints  # 1 where an equation starts
    nodes: Ints
    freedoms: Ints  # from 1 to 3, or 0 for the temperature
    coefficients: Floats


class Equations:
    """`elastic` and `thermal` are in global axes. `freedoms` and `heated` are what they name, in the nodes' own."""

    def __init__(self, geometry: InpGeometry, transforms: Transforms) -> None:
        parts = [_Terms(NONE, NONE, NONE, NONE, np.empty(0))]
        for scope in geometry.scopes:
            if cards := [card for card in scope.cards if card.keyword == "EQUATION" and card.lines]:
                parts.append(_read(cards, scope.nodes, geometry.mesh.node_ids))
        terms = _Terms(*map(np.concatenate, zip(*parts, strict=True)))
        where = geometry.model.cards[0].files.where
        moved, heated = (_Terms(*(field[(terms.freedoms > 0) == moves] for field in terms)) for moves in (True, False))
        self.freedoms = 3 * moved.nodes + moved.freedoms - 1
        self.heated = heated.nodes
        self.elastic = _rows(moved, *transforms.terms(self.freedoms, moved.coefficients), where)
        self.thermal = _rows(heated, np.arange(len(heated.nodes)), Values(heated.nodes, heated.coefficients), where)
        # A node in no element has only the freedoms that equations name. In its own axes, the rest must be held.
        loose = distinct(moved.nodes[~geometry.mesh.used[moved.nodes] & transforms.has(self.freedoms)])
        self.idle: Ints = np.setdiff1d(3 * loose[:, None] + np.arange(3), self.freedoms)

    def require_met(self, temperatures: Floats, step: Card) -> None:
        """Of those that strain a solid. They are NaN where a heat step gives them, and so meets the equations."""
        if not self.thermal:
            return
        row = self.thermal.row
        terms = self.thermal.coefficients * temperatures[self.thermal.unknowns]
        is_met = np.abs(np.bincount(row, terms)) <= 1e-6 * np.bincount(row, np.abs(terms))
        for broken in np.flatnonzero(~is_met & (np.bincount(row, ~np.isnan(terms)) > 0))[:1]:
            raise step.error(
                f"the temperatures given for this step may break {self.thermal.describe(broken)}, and CalculiX would "
                "change them to meet it; give all its nodes values that do"
            )


def _rows(terms: _Terms, entries: Ints, found: Values, where: Callable[[int], str]) -> ConstraintRows | None:
    if not len(entries):
        return None
    row = np.cumsum(terms.is_first)[entries] - 1
    places = terms.places[terms.is_first > 0]
    return ConstraintRows(row, *found, np.zeros(len(places)), lambda row: f"the *EQUATION at {where(places[row])}")


def _read(cards: list[Card], members: Members, labels: Ints) -> _Terms:
    whole = joined(cards)
    fields, rows, heads, lengths = _split(whole, [len(card.lines) for card in cards])
    card = whole.only(rows)  # with a line for each term
    freedoms = numbers(card, fields[1::3], np.int64)[0]
    coefficients = numbers(card, fields[2::3], np.float64)[0]
    freedoms[np.isin(freedoms, TEMPERATURE_FREEDOMS)] = 0
    for term in np.flatnonzero((freedoms < 0) | (freedoms > 3))[:1]:
        raise card.error("a term's degree of freedom is 1 to 3, or 11 or 0; solids have no rotations", term)
    firsts = np.cumsum(lengths) - lengths
    for term in np.flatnonzero((freedoms == 0) != (freedoms[firsts] == 0).repeat(lengths))[:1]:
        raise card.unsupported("an equation between temperatures and displacements is not supported", term)
    names = list(map(str.strip, fields[::3]))
    nodes, sizes = _nodes(card, names, firsts, lengths, members, labels)
    # Each equation as written stands for one for each node of its first term.
    written = np.arange(len(heads)).repeat(sizes[firsts])
    equation = np.arange(len(written)).repeat(lengths[written])
    position = _counting(lengths[written])
    copy = _counting(sizes[firsts])[equation]
    term = firsts[written[equation]] + position
    nodes = nodes[(np.cumsum(sizes) - sizes)[term] + copy * (sizes[term] > 1)]
    places = np.array(whole.places, np.int64)[heads][written[equation]]
    return _Terms(places, (position == 0).astype(np.int64), nodes, freedoms[term], np.nan_to_num(coefficients[term]))


def _split(whole: Card, line_counts: list[int]) -> tuple[list[str], list[int], Ints, Ints]:
    """The terms' fields and each term's row; the row that starts each equation, and its number of terms."""
    fields: list[str] = []
    rows: list[int] = []
    lengths: list[int] = []
    heads = []
    missing = 0
    ends = set(np.cumsum(line_counts).tolist())
    for row, line in enumerate(whole.lines):
        found = line.split(",")
        if missing:
            if len(found) % 3 or len(found) > 3 * missing:
                raise whole.error(
                    f"the equation has {missing:,} of its {lengths[-1]:,} terms left, each a node, a degree of freedom "
                    f"and a coefficient, but this line has {len(found)} field{'s' * (len(found) > 1)}",
                    row,
                )
            fields += found
            rows += [row] * (len(found) // 3)
            missing -= len(found) // 3
        else:
            if len(found) > 1 or not (missing := integer(whole, line.strip(), row)):
                raise whole.error("an equation starts with a line that has only its number of terms, from 1 on", row)
            heads.append(row)
            lengths.append(missing)
        if missing and row + 1 in ends:
            raise whole.error(f"this equation has {lengths[-1] - missing:,} of its {lengths[-1]:,} terms", heads[-1])
    return fields, rows, np.array(heads), np.array(lengths)


def _nodes(
    card: Card, names: list[str], firsts: Ints, lengths: Ints, members: Members, labels: Ints
) -> tuple[Ints, Ints]:
    """Those of all terms, and how many each has. As in Abaqus, a set is in the order of its labels unless UNSORTED."""
    terms, nodes = members.listed(card, names)
    sizes = np.bincount(terms, minlength=len(names))
    starts = np.cumsum(sizes) - sizes
    is_kept = np.ones(len(nodes), np.bool_)
    is_reordered = np.zeros(len(names), np.bool_)
    for term in np.flatnonzero(sizes > 1).tolist():
        if not members.is_unsorted(names[term]):
            span = slice(starts[term], starts[term] + sizes[term])
            order = np.argsort(labels[nodes[span]], kind="stable")
            nodes[span] = nodes[span][order]
            is_reordered[term] = (np.diff(order) < 0).any()
            is_kept[span] = np.diff(nodes[span], prepend=-1) != 0
    sizes = np.bincount(terms[is_kept], minlength=len(names))
    wanted = sizes[firsts].repeat(lengths)
    for term in np.flatnonzero((sizes == 0) | ((sizes != 1) & (sizes != wanted)))[:1]:
        rule = f"; a term has one, or as many as the first, which has {wanted[term]:,}" if sizes[term] else ""
        raise card.error(f"the set {shown(names[term])} has {sizes[term]:,} nodes{rule}", term)
    pairs_sets = (np.add.reduceat(sizes > 1, firsts, dtype=np.int64) > 1).repeat(lengths)
    for term in np.flatnonzero(is_reordered & pairs_sets & (sizes > 1))[:1]:
        card.warn(f"{shown(names[term])} is not UNSORTED, so its nodes pair up by rising label and not as listed", term)
    return nodes[is_kept], sizes


def _counting(lengths: Ints) -> Ints:
    """From 0 up to each length, one run after the other."""
    return np.asarray(np.arange(lengths.sum()) - (np.cumsum(lengths) - lengths).repeat(lengths))
