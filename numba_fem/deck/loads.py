"""The data lines of loads and supports, as values at places of the mesh."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from numba_fem.deck.bodies import Bodies
from numba_fem.deck.dialect import Dialect
from numba_fem.deck.equations import Equations
from numba_fem.deck.ledger import Values
from numba_fem.deck.step import TEMPERATURE_FREEDOMS, Kind
from numba_fem.formats.inp.cards import Card, UnsupportedError, key_of
from numba_fem.formats.inp.fields import BLANK, Table, integer
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.files.inp_geometry import InpGeometry
from numba_fem.runtime.errors import shown
from numba_fem.runtime.host.arrays import Floats, Ints

Found = Iterator[tuple[Kind, Values]]

NAMED_FREEDOMS = {"ENCASTRE": (1, 6), "PINNED": (1, 3), "XSYMM": (1, 1), "YSYMM": (2, 2), "ZSYMM": (3, 3)}


class Labels(NamedTuple):
    letter: str  # for faces: with a number on elements, and alone on a surface
    for_cells: tuple[str, ...] = ()

    @property
    def for_faces(self) -> set[str]:
        return {self.letter, *(f"{self.letter}{number}" for number in range(1, 7))}


LABELS = {
    "DLOAD": Labels(letter="P", for_cells=("GRAV", "CENTRIF")),
    "DSLOAD": Labels(letter="P"),
    "DFLUX": Labels(letter="S", for_cells=("BF",)),
    "DSFLUX": Labels(letter="S"),
    "FILM": Labels(letter="F"),
    "SFILM": Labels(letter="F"),
}


class LoadReader:
    def __init__(self, geometry: InpGeometry, equations: Equations, dialect: Dialect) -> None:
        self._geometry = geometry
        self._model = geometry.model
        used = geometry.mesh.used
        self._dialect = dialect
        self.bodies = Bodies(geometry, dialect)
        # The freedoms and the temperatures that take part: those of cells, and those in equations.
        self._moves = used.repeat(3)
        self._conducts = used.copy()
        self._moves[equations.freedoms] = True
        self._conducts[equations.heated] = True

    def boundary(self, card: Card) -> Found:
        table = Table(card, 4, labels=3)
        _refuse_value_as_freedom(table)
        fields = zip(table.texts(1), table.texts(2), strict=True)
        first, last = np.array([_freedoms(card, row, *texts) for row, texts in enumerate(fields)]).T
        values = table.reals(3)
        rows, nodes = self._nodes(table)
        self._refuse_lost_values(card, first, values, rows, nodes)
        entries, freedoms = np.nonzero((first[rows, None] <= range(4)) & (range(4) <= last[rows, None]))
        nodes = nodes[entries]
        values = values[rows[entries]]
        moves = freedoms > 0
        held = Values(3 * nodes + freedoms - 1, values).where(moves)
        yield Kind.DISPLACEMENT, held.where(self._moves[held.places])
        yield Kind.HELD_TEMPERATURE, Values(nodes, values).where(~moves & self._conducts[nodes])

    def forces(self, card: Card) -> Found:
        table = Table(card, 3, labels=2)
        freedoms = table.integers(1)
        values = table.reals(2)
        for row in np.flatnonzero((freedoms < 1) | (freedoms > 6))[:1]:
            raise card.error("the second field of *CLOAD is a degree of freedom from 1 to 3", row)
        for row in np.flatnonzero((freedoms > 3) & (values != 0))[:1]:
            raise card.error("the nodes of solids have no rotations, so they cannot carry a moment", row)
        rows, nodes = self._loaded(card, *self._nodes(table))
        rows, nodes = rows[freedoms[rows] <= 3], nodes[freedoms[rows] <= 3]
        places = 3 * nodes + freedoms[rows] - 1
        yield Kind.FORCE, self._carried(card, rows, nodes, Values(places, values[rows]), self._moves[places])

    def heat_flows(self, card: Card) -> Found:
        table = Table(card, 3, labels=2)
        for row in np.flatnonzero(~np.isin(table.integers(1), [BLANK, *TEMPERATURE_FREEDOMS]))[:1]:
            raise card.error("the second field of *CFLUX is the degree of freedom 11, or 0", row)
        rows, nodes = self._loaded(card, *self._nodes(table))
        yield (
            Kind.HEAT_FLOW,
            self._carried(card, rows, nodes, Values(nodes, table.reals(2)[rows]), self._conducts[nodes]),
        )

    def temperatures(self, card: Card) -> Found:
        table = Table(card, 2, labels=1)
        rows, nodes = self._nodes(table)
        yield Kind.TEMPERATURE, Values(nodes, table.reals(1)[rows]).where(self._conducts[nodes])

    def distributed_loads(self, card: Card) -> Found:
        on_faces, on_cells = _by_label(card)
        yield Kind.PRESSURE, self._on_faces(Table(on_faces, 3, labels=2), lambda table: table.reals(2))
        yield Kind.BODY, self.bodies.read(on_cells)

    def fluxes(self, card: Card) -> Found:
        on_faces, on_cells = _by_label(card)
        yield Kind.FLUX, self._on_faces(Table(on_faces, 3, labels=2), lambda table: table.reals(2))
        table = Table(on_cells, 3, labels=2)
        rows, cells = self._loaded(on_cells, *self._model.elements.listed(on_cells, table.texts(0)))
        yield Kind.SOURCE, Values(cells, table.reals(2)[rows])

    def films(self, card: Card) -> Found:
        table = Table(_by_label(card)[0], 4, labels=2)
        for row in np.flatnonzero(table.reals(3) < 0)[:1]:
            raise card.error("a film coefficient cannot be negative", row)
        yield Kind.FILM, self._on_faces(table, lambda table: np.column_stack([table.reals(2), table.reals(3)]))

    def _nodes(self, table: Table) -> tuple[Ints, Ints]:
        """The row for each node, and the node."""
        return self._model.nodes.listed(table.card, table.texts(0))

    def _loaded(self, card: Card, rows: Ints, places: Ints) -> tuple[Ints, Ints]:
        """A member that a line's set repeats is loaded once in Abaqus, and each time in CalculiX."""
        firsts = np.unique(rows * (places.max(initial=0) + 1) + places, return_index=True)[1]
        if len(firsts) == len(rows):
            return rows, places
        if self._dialect.is_abaqus:
            return rows[firsts], places[firsts]
        difference = "this set repeats members; each repeat is loaded again, as in CalculiX but not Abaqus"
        self._dialect.warn(card, difference, np.delete(rows, firsts)[0])
        return rows, places

    def _refuse_lost_values(self, card: Card, first: Ints, values: Floats, rows: Ints, nodes: Ints) -> None:
        """Of *BOUNDARY, whose lines hold the freedoms from `first` on."""
        is_joined = self._conducts[nodes] | self._moves.reshape(-1, 3)[nodes].any(axis=1)
        has_nodes = np.bincount(rows, minlength=len(values)) > 0
        reaches_model = np.bincount(rows[is_joined], minlength=len(values)) > 0
        for row in np.flatnonzero((values != 0) & (first > 3))[:1]:
            raise card.error(
                "the nodes of solids have no rotations, so this value would be lost; prescribe displacements, "
                "for example around the axis of a cylindrical *TRANSFORM",
                row,
            )
        for row in np.flatnonzero((values != 0) & has_nodes & ~reaches_model)[:1]:
            raise card.error(
                "this line's nodes are in no element and no equation, so its value would be lost; "
                "tie them to the model with *EQUATION, or remove the line",
                row,
            )

    def _carried(self, card: Card, rows: Ints, nodes: Ints, loads: Values, takes_part: Mask) -> Values:
        """Refuses a load that would be lost."""
        for entry in np.flatnonzero(~takes_part & (loads.values != 0))[:1]:
            label = self._geometry.mesh.node_labels(nodes[entry])
            cause = f"node {label} is in no element, and no equation has this degree of freedom"
            raise card.error(f"{cause}, so nothing can carry its load", rows[entry])
        return loads.where(takes_part)

    def _on_faces(self, table: Table, values_of: Callable[[Table], Floats]) -> Values:
        """A label with a number is for elements, and one without for a surface."""
        card = table.card
        names = table.texts(0)
        numbers = np.array([int(key_of(label)[1:] or 0) for label in table.texts(1)], np.int64)
        numbered = np.flatnonzero(numbers)
        its_rows, cells = self._model.elements.listed(card, [names[row] for row in numbered], numbered)
        all_rows = [its_rows]
        all_faces = [self._geometry.faces(card, its_rows, cells, numbers[its_rows])]
        for row in np.flatnonzero(numbers == 0).tolist():
            all_faces.append(self._geometry.faces_of(self._model.surface(card, names[row], row)))
            all_rows.append(np.full(len(all_faces[-1]), row))
            if not len(all_faces[-1]):
                raise card.error(f"the surface {shown(names[row])} has no faces", row)
        order = np.argsort(np.concatenate(all_rows), kind="stable")
        rows = np.concatenate(all_rows)[order]
        faces = np.concatenate(all_faces)[order]
        values = values_of(table)
        if values.ndim == 1 or self._dialect.is_abaqus:  # CalculiX does not add films
            rows, faces = self._loaded(card, rows, faces)
        return Values(faces, values[rows])


def _freedoms(card: Card, row: int, first: str, last: str) -> tuple[int, int]:
    """The range that a line of *BOUNDARY holds, with 0 for the temperature."""
    if first.upper() in NAMED_FREEDOMS and not last:
        return NAMED_FREEDOMS[first.upper()]
    low = integer(card, first, row)
    high = integer(card, last or first, row)
    if low == high == 11:
        return 0, 0
    if not low <= high <= 6:
        raise card.error(f"degrees of freedom run from 1 to 6, or are 11 or 0, and not from {low} to {high}", row)
    return low, high


def _refuse_value_as_freedom(table: Table) -> None:
    """`TIP, 1, 2.` would hold two freedoms at zero."""
    for row, (first, last, value) in enumerate(zip(*map(table.texts, (1, 2, 3)), strict=True)):
        if "." in last and "." not in first and not value:
            raise table.card.error(
                f"the third field of *BOUNDARY is the last degree of freedom, but {shown(last)} may be meant as a "
                f"value; write {shown(f'{first}, {first}, {last}')} for that, or leave out the decimal point",
                row,
            )


def labels_of(card: Card) -> list[str]:
    return [key_of((line + ",").split(",", 2)[1]) for line in card.lines]


def unsupported_labels(card: Card, labels: list[str]) -> Iterator[tuple[str, UnsupportedError]]:
    """Each with its label."""
    letter, for_cells = known = LABELS[card.keyword]
    allowed = known.for_faces.union(for_cells)
    hint = "the labels are " + ", ".join([f"{letter}1 to {letter}6", f"{letter} on a surface", *for_cells])
    for row, label in enumerate(labels):
        if label not in allowed:
            yield label, card.unsupported(f"the label {shown(label)} of {card.title} is not supported", row, hint)


def _by_label(card: Card) -> tuple[Card, Card]:
    """The lines that are for faces, and those for whole cells."""
    labels = labels_of(card)
    for_faces = LABELS[card.keyword].for_faces
    for _, error in unsupported_labels(card, labels):
        raise error
    is_face = np.array([label in for_faces for label in labels], np.bool_)
    return card.only(np.flatnonzero(is_face).tolist()), card.only(np.flatnonzero(~is_face).tolist())
