"""GRAV and CENTRIF. CalculiX knows such a load by its set's name and its direction, and not cell by cell."""

import numpy as np

from numba_fem.deck.dialect import Dialect
from numba_fem.deck.ledger import Values
from numba_fem.deck.step import Body, Vector
from numba_fem.formats.inp.cards import Card, key_of
from numba_fem.formats.inp.fields import Table
from numba_fem.formats.inp.members import NONE
from numba_fem.formats.inp.surplus import check_surplus
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.files.inp_geometry import InpGeometry
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Floats, Ints


class Bodies:
    def __init__(self, geometry: InpGeometry, dialect: Dialect) -> None:
        self._dialect = dialect
        self._elements = geometry.model.elements
        self._cell_count = geometry.mesh.cell_count
        self._numbers: dict[tuple[str, Vector, Vector | None], int] = {}
        self._known: list[Body] = []

    def read(self, card: Card) -> Values:
        table = Table(card, 9, labels=2)
        numbers = []
        magnitudes = table.reals(2)
        vectors = np.column_stack([table.reals(column) for column in range(3, 9)])
        is_gravity = np.array([key_of(label) == "GRAV" for label in table.texts(1)], np.bool_)
        is_long = np.array([line.count(",") >= 6 for line in card.lines], np.bool_)
        check_surplus(card, np.flatnonzero(is_gravity & is_long).tolist(), 6, labels=2)
        for row, name in enumerate(table.texts(0)):
            direction = _unit(card, row, vectors[row, :3] if is_gravity[row] else vectors[row, 3:])
            origin = None if is_gravity[row] else vectors[row, :3] - direction * (vectors[row, :3] @ direction)
            if origin is not None and magnitudes[row] < 0:
                raise card.error("CENTRIF takes the square of the angular speed, which cannot be negative", row)
            key = key_of(name), _rounded(direction), None if origin is None else _rounded(origin)
            numbers.append(self._numbers.setdefault(key, len(self._known)))
            if numbers[-1] == len(self._known):
                cells = self._elements.listed(card, [name], [row])[1] if name else np.arange(self._cell_count)
                point = None if origin is None else tuple(origin)
                self._known.append(Body(tuple(direction), point, distinct(cells), card.only([row])))
        return Values(np.array(numbers, np.int64), magnitudes)

    def acting(self, loads: Values, new: Ints) -> list[tuple[Body, float]]:
        """With loads that differ only in their cells made one. `new` has the numbers of those that this step gave."""
        bodies = [self._known[number] for number in loads.places]
        is_new = np.isin(loads.places, new)
        if self._dialect.is_abaqus:
            self._check_added("CENTRIF", bodies, is_new)
        else:
            self._require_one_spin(bodies)
        self._check_added("GRAV", bodies, is_new)
        groups: dict[tuple[Vector, Vector | None, float], list[Body]] = {}
        for body, magnitude in zip(bodies, loads.values.tolist(), strict=True):
            groups.setdefault((body.direction, body.origin, magnitude), []).append(body)
        merged = []
        for (*_, magnitude), group in groups.items():
            cells, counts = np.unique(np.concatenate([body.cells for body in group]), return_counts=True)
            merged += [(group[0]._replace(cells=cells[counts == n]), n * magnitude) for n in distinct(counts).tolist()]
        return merged

    def _require_one_spin(self, bodies: list[Body]) -> None:
        spun = np.zeros(self._cell_count, np.bool_)
        for body in (body for body in bodies if body.origin is not None):
            if spun[body.cells].any():
                raise body.card.error("another CENTRIF acts on these elements, and CalculiX would apply only one", 0)
            spun[body.cells] = True

    def _check_added(self, label: str, bodies: list[Body], is_new: Mask) -> None:
        """Of a GRAV or a CENTRIF on cells that keep another from an earlier step."""
        pairs = zip(bodies, is_new, strict=True)
        alike = [(body, fresh) for body, fresh in pairs if (body.origin is None) == (label == "GRAV")]
        is_loaded = np.zeros(self._cell_count, np.bool_)
        is_loaded[np.concatenate([NONE, *(body.cells for body, fresh in alike if not fresh)])] = True
        for body in [body for body, fresh in alike if fresh and is_loaded[body.cells].any()][:1]:
            if self._dialect.is_abaqus:
                raise body.card.error(
                    f"an earlier step's {label} acts on these elements through another set, and this one may be meant "
                    "to replace it or to add to it; use *DLOAD, OP=NEW and list the loads that act",
                    0,
                )
            self._dialect.warn(body.card, "this GRAV adds to an earlier step's, whose set or direction differs", 0)


def _unit(card: Card, row: int, vector: Floats) -> Floats:
    if not vector.any():
        raise card.error("the direction of this load is missing, or zero", row)
    scaled = vector / np.abs(vector).max()
    return scaled / np.linalg.norm(scaled)


def _rounded(vector: Floats) -> Vector:
    return tuple(round(value, 9) for value in vector.tolist())
