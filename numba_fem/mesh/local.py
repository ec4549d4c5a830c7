"""A rank's local mesh: the cells around the nodes that it owns, and so ghosts of other ranks' nodes too."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CellType
from numba_fem.formats.export import checked_fields
from numba_fem.formats.vtk.cells import GLOBAL_NODE
from numba_fem.formats.vtk.pvtu import write_pvtu
from numba_fem.mesh.export import exported
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.tags import Tags
from numba_fem.runtime.device.communicator import Communicator
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.files.saving import require_place_for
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
        return cls(
            node_count=mesh.node_count,
            cell_count=mesh.cell_count,
            volume=mesh.volume(),
            shortest_edge=mesh.shortest_edge,
            length_unit=mesh.length_unit,
            bounds=mesh.bounds,
            image_shape=mesh.image_shape,
            types=mesh.types,
        )


class Fragment(Mesh):
    """Any number of cells, even none, of a mesh that has been checked."""

    def __init__(
        self, points: Floats, cells: Ints, outline: Outline, type_indices: NDArray[np.uint8] | None = None
    ) -> None:
        """`type_indices` has each cell's position in `outline.types`. It is needed if there are several."""
        self._points = read_only(np.ascontiguousarray(points))
        self._cells = read_only(np.ascontiguousarray(cells, np.int32))
        self._begin(outline)
        if len(outline.types) > 1:
            assert type_indices is not None
            self.type_indices = type_indices

    def _begin(self, outline: Outline) -> None:
        self.outline = outline
        self._shortest_edge = outline.shortest_edge
        self.types = outline.types
        self.dimension = outline.bounds.shape[1]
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
    cells: Callable[[], Ints]  # the local cell for each of its own


# A partition of the local cells: the interior, which has exactly the owned nodes, and the interface cells, with ghosts.
Pieces = tuple[Piece | None, list[Piece]]


class Local(Fragment):
    """A rank's cells, in the whole mesh's order. Its first `owned` nodes are the rank's, and the rest are ghosts."""

    owned: int

    @property
    def bounds(self) -> Floats:
        return self.outline.bounds

    def pieces(self) -> Pieces:
        raise NotImplementedError

    def fragment(self, nodes: Ints, cells: Ints) -> Fragment:
        """These cells as a mesh of their own. `nodes` are their nodes, in increasing order."""
        renumbered = np.searchsorted(nodes, self.cells[cells])
        return Fragment(self.coordinates(nodes), renumbered, self.outline, self.type_indices_of(cells))

    def save_piece(
        self, target: Path, communicator: Communicator, on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]
    ) -> None:
        """Write this rank's piece of a .pvtu file. A cell goes with the owner of its first node."""
        require_place_for(target)
        on_nodes = checked_fields(on_nodes, self.node_count)
        on_cells = checked_fields(on_cells, self.cell_count)
        cells = np.flatnonzero(self.cells[:, 0] < self.owned)
        nodes = distinct(self.cells[cells])

        piece = self.fragment(nodes, cells)
        piece.tags = Tags(node_ids=self.tags.node_ids, cell_ids=self.tags.cell_ids).taken(nodes, cells)
        at_nodes = {name: rows[nodes] for name, rows in on_nodes.items()}
        at_nodes[GLOBAL_NODE] = self.node_numbers(nodes)
        at_cells = {name: rows[cells] for name, rows in on_cells.items()}
        write_pvtu(target, exported(piece, at_nodes, at_cells, with_sets=False), communicator)

    def take_sets(self, node_sets: dict[str, Ints], face_sets: dict[str, Ints]) -> None:
        """Keep the owned nodes of the whole mesh's sets, and the faces that have such a node."""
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
    """The index in the whole mesh of each local node and cell, and each cell's index in the image."""

    nodes: Ints
    cells: Ints
    image_cells: Ints


class ListedLocal(Local):
    """A local mesh that lists its points and cells, as any partition needs."""

    def __init__(
        self,
        points: Floats,
        cells: Ints,
        outline: Outline,
        owned: int,
        numbering: Numbering,
        type_indices: NDArray[np.uint8] | None = None,
    ) -> None:
        super().__init__(points, cells, outline, type_indices)
        self.owned = owned
        self._numbering = numbering

    @classmethod
    def moved(cls, local: Local, points: Floats, outline: Outline) -> "ListedLocal":
        """The same local mesh with other points."""
        nodes = local.node_numbers(np.arange(local.node_count))
        cells = local.cell_numbers(np.arange(local.cell_count))
        numbering = Numbering(nodes=nodes, cells=cells, image_cells=cells)
        result = cls(points, local.cells, outline, local.owned, numbering, local.type_indices)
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
        owned = self.owned
        has_ghost = self.cells.max(axis=1) >= owned
        inner = np.flatnonzero(~has_ghost)
        outer = np.flatnonzero(has_ghost)

        interior = None
        if len(inner):
            cells = self.cells[inner] if len(outer) else self.cells
            mesh = Fragment(self.points[:owned], cells, self.outline, self.type_indices_of(inner))
            interior = Piece(mesh=mesh, nodes=lambda: np.arange(owned), cells=lambda: inner)

        interface = []
        if len(outer):
            nodes = distinct(self.cells[outer])
            interface.append(Piece(mesh=self.fragment(nodes, outer), nodes=lambda: nodes, cells=lambda: outer))
        return interior, interface
