"""A rank's local mesh: the cells around the nodes that it owns, and so ghosts of other ranks' nodes too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from numba_fem.elements.cell_types import CellType
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.host.arrays import Floats, Ints


class Outline(NamedTuple):
    """What every rank knows of the whole mesh."""

    node_count: int
    cell_count: int
    volume: float
    shortest_edge: float
    length_unit: float
    bounds: Floats
    image_shape: tuple[int, ...] | None
    types: tuple[CellType, ...]

    @classmethod
    def of(cls, mesh: Mesh) -> "Outline":
        sizes = mesh.node_count, mesh.cell_count, mesh.volume(), mesh.shortest_edge, mesh.length_unit
        return cls(*sizes, mesh.bounds, mesh.image_shape, mesh.types)


class Fragment(Mesh):
    """Any number of cells, even none, of a mesh that has been checked."""

    def __init__(self, points: Floats, cells: Ints, outline: Outline) -> None:
        self._points = np.ascontiguousarray(points)
        self._cells = np.ascontiguousarray(cells, np.int32)
        self._points.flags.writeable = self._cells.flags.writeable = False
        self._begin(outline)

    def _begin(self, outline: Outline) -> None:
        self.outline = outline
        self._shortest_edge = outline.shortest_edge
        self.types = outline.types
        self._volume = outline.volume
        self._node_sets = {}
        self._face_sets = {}
        self._kept = {}

    @property
    def grid(self) -> None:
        return None

    @property
    def length_unit(self) -> float:
        return self.outline.length_unit


class Piece(NamedTuple):
    """Some local cells as a mesh of their own."""

    mesh: Mesh
    nodes: Callable[[], Ints]  # the local node for each of its own
    cells: Callable[[], Ints]  # likewise


class Pieces(NamedTuple):
    """Each local cell is in one. Only those of the rim have ghosts; the interior has exactly the owned nodes."""

    interior: Piece | None
    rim: list[Piece]


class Local(Fragment):
    """Its first `owned` nodes are the rank's. Its cells are in the order of the whole mesh's."""

    owned: int

    @property
    def bounds(self) -> Floats:
        return self.outline.bounds

    def pieces(self) -> Pieces:
        raise NotImplementedError

    def take_sets(self, node_sets: dict[str, Ints], face_sets: dict[str, Ints]) -> None:
        """Keeps the owned nodes of the whole mesh's sets, and the faces that have one."""
        if not (node_sets or face_sets):
            return
        numbers = np.append(self.node_numbers(np.arange(self.node_count)), self.outline.node_count)
        order = np.argsort(numbers)

        def local(members: Ints) -> Ints:
            nodes = order[np.searchsorted(numbers, members, sorter=order)]
            return np.where(numbers[nodes] == members, nodes, self.node_count)

        for name, members in node_sets.items():
            nodes = local(members)
            self._node_sets[name] = nodes[nodes < self.owned]
        for name, members in face_sets.items():
            quads = local(members)
            quads = quads[quads.min(axis=1) < self.owned]
            # One that reaches beyond the ghosts is the side of no cell. Collapsed, it is still refused as such.
            self._face_sets[name] = np.where(quads < self.node_count, quads, quads.min(axis=1, keepdims=True))


class Numbering(NamedTuple):
    """From local nodes and cells to those of the whole mesh."""

    nodes: Ints
    cells: Ints
    image_cells: Ints


class Listed(Local):
    """The local mesh of any partition."""

    def __init__(self, points: Floats, cells: Ints, outline: Outline, owned: int, numbering: Numbering) -> None:
        super().__init__(points, cells, outline)
        self.owned = owned
        self._numbering = numbering

    @classmethod
    def moved(cls, local: Local, points: Floats, outline: Outline) -> "Listed":
        nodes = local.node_numbers(np.arange(local.node_count))
        cells = local.cell_numbers(np.arange(local.cell_count))
        result = cls(points, local.cells, outline, local.owned, Numbering(nodes, cells, cells))
        result._node_sets = local.node_sets
        result._face_sets = local.face_sets
        result.tags = local.tags
        return result

    def node_numbers(self, nodes: Ints) -> Ints:
        return self._numbering.nodes[nodes]

    def cell_numbers(self, cells: Ints) -> Ints:
        return self._numbering.cells[cells]

    def image_cells(self) -> Ints:
        return self._numbering.image_cells

    def pieces(self) -> Pieces:
        has_ghost = self.cells.max(axis=1) >= self.owned
        inner = np.flatnonzero(~has_ghost)
        outer = np.flatnonzero(has_ghost)
        owned = self.owned
        nodes = distinct(self.cells[outer])
        interior = Fragment(self.points[:owned], self.cells[inner] if len(outer) else self.cells, self.outline)
        rim = Fragment(self.points[nodes], np.searchsorted(nodes, self.cells[outer]), self.outline)
        return Pieces(
            Piece(interior, lambda: np.arange(owned), lambda: inner) if len(inner) else None,
            [Piece(rim, lambda: nodes, lambda: outer)] if len(outer) else [],
        )
