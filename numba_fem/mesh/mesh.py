"""The mesh as users see it: immutable, and checked when it is made."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.elements.cell_types import CELL_TYPES
from numba_fem.mesh import drawing, selection, validity, writing
from numba_fem.mesh.core import MeshCore
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.foreign import refuse_meshio, refusing_meshio
from numba_fem.mesh.orientation import surveyed
from numba_fem.mesh.sets import checked_face_sets, checked_node_sets
from numba_fem.mesh.tags import SetName, checked_tags
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

    from numba_fem.mesh.loose import LooseParts


class Mesh(MeshCore):
    """`points` is (nodes, 3). `cells` has a row of node indices from 0 for each cell, in VTK order. Both are copied.

    The length of a row tells the type: tet4, wedge6, hex8, tet10, wedge15 or hex20. For several types, give a list of
    arrays or of rows; in `mesh.cells`, a smaller cell then repeats its first node to fill its row.

    `node_sets` and `cell_sets` name arrays of indices, and `face_sets` arrays with a row of corner nodes a face.
    `node_ids` and `cell_ids` are a file's labels, which messages and saved files then use.

    A mesh from `voxels` may have `grey_values` (cells,) and the report `dropped`. In any other they are None.

    >>> square = [[0, 0], [2, 0], [2, 1], [0, 1]]
    >>> mesh = Mesh([[x, y, z] for z in (0, 1) for x, y in square], [range(8)])
    >>> round(mesh.volume(), 12)
    2.0
    """

    __all__: tuple[str, ...] = (
        *("points", "cells", "cell_types", "node_count", "cell_count", "node_ids", "cell_ids", "grey_values"),
        *("node_sets", "face_sets", "cell_sets", "dropped", "volume", "nodes", "faces", "mapped", "save", "plot"),
        "to_meshio",
    )

    grey_values: Floats | None = None
    dropped: LooseParts | None = None

    @refusing_meshio
    def __init__(
        self,
        points: ArrayLike,
        cells: ArrayLike,
        *,
        node_sets: Mapping[str, ArrayLike] | None = None,
        face_sets: Mapping[str, ArrayLike] | None = None,
        cell_sets: Mapping[str, ArrayLike] | None = None,
        node_ids: ArrayLike | None = None,
        cell_ids: ArrayLike | None = None,
    ) -> None:
        self._points = validity.checked_points(points)
        self._cells, survey = surveyed(self._points, validity.checked_cells(cells, len(self._points)))
        states, self._volume, self._shortest_edge, self.types = survey
        self.tags = checked_tags(node_ids, cell_ids, cell_sets, len(self._points), len(self._cells))
        validity.require_listed_once(self._cells, self.tags.cell_ids)
        validity.require_sound(self._points, self._cells, states, self.tags.cell_ids)
        self.has_collapsed_hex8 = validity.has_collapsed_hex8(self._cells, states)
        self._node_sets = checked_node_sets(node_sets, len(self._points))
        self._face_sets = checked_face_sets(face_sets, len(self._points), self._cells)
        self._kept = {}

    @property
    def cell_types(self) -> NDArray[np.str_]:
        """(cells,): the name of each one's type, such as "tet10"."""
        return np.broadcast_to(np.array([kind.name for kind in CELL_TYPES])[self.type_numbers], self.cell_count)

    @property
    def node_sets(self) -> dict[str, Ints]:
        """Node indices, by name."""
        return dict(self._node_sets)

    @property
    def face_sets(self) -> dict[str, Ints]:
        """A row of nodes for each face, as in `Faces.connectivity`, by name."""
        return dict(self._face_sets)

    @property
    def cell_sets(self) -> dict[SetName, Ints]:
        """Cell indices, by name or, for an image, by label."""
        return self.tags.all_sets()

    @property
    def node_ids(self) -> Ints:
        """(nodes,): the file's label of each node. Where there are none, its index."""
        return self.node_labels(np.arange(self.node_count))

    @property
    def cell_ids(self) -> Ints:
        """(cells,): the file's label of each cell. Where there are none, its index."""
        return self.cell_labels(np.arange(self.cell_count))

    def volume(self) -> float:
        """Of all cells, in the unit of the points cubed."""
        return self._volume

    def nodes(
        self,
        where: selection.Where = None,
        *,
        x: float | None = None,
        y: float | None = None,
        z: float | None = None,
        tolerance: float | None = None,
    ) -> Ints:
        """The indices, in increasing order, of the nodes that meet every condition given.

        `where` is the name of a set, or a function from all points (nodes, 3) to a boolean a node. `x`, `y` and `z`
        are planes; `tolerance` is the distance allowed from them. Nodes in no cell are never selected.

        >>> from numba_fem import box
        >>> box((1, 1, 1)).nodes(x=0, z=1).tolist()
        [4, 6]
        """
        return selection.select_nodes(self, where, (x, y, z), tolerance)

    def faces(
        self,
        where: selection.Where = None,
        *,
        x: float | None = None,
        y: float | None = None,
        z: float | None = None,
        tolerance: float | None = None,
    ) -> Faces:
        """The boundary faces whose corners meet every condition given. The arguments are those of `nodes`.

        >>> from numba_fem import box
        >>> box((4, 2, 2)).faces(x=0)
        <Faces: 4 faces on 9 nodes>
        """
        return selection.select_faces(self, where, (x, y, z), tolerance)

    def mapped(self, mapping: Callable[[Floats], ArrayLike]) -> Mesh:
        """A mesh with the same cells and sets, whose points are `mapping(points)`: (nodes, 3) in and out.

        >>> from numba_fem import box
        >>> def bend(p):  # x becomes the radius and y the angle
        ...     return np.column_stack([p[:, 0] * np.cos(p[:, 1]), p[:, 0] * np.sin(p[:, 1]), p[:, 2]])
        >>> quarter_ring = box((4, 64, 1), size=(1, np.pi / 2, 1), origin=(1, 0, 0)).mapped(bend)
        >>> round(quarter_ring.volume() / np.pi, 3)
        0.75
        """
        if not callable(mapping):
            raise InputError("mapped takes a function of the points; to give the points, use Mesh(points, mesh.cells)")
        moved = validity.checked_points(mapping(self.points.copy()))
        if len(moved) != self.node_count:
            raise InputError(f"the mapping gave {len(moved):,} points for {self.node_count:,} nodes")
        ids: dict[str, Any] = {"node_ids": self.tags.node_ids, "cell_ids": self.tags.cell_ids}
        mesh = Mesh(moved, self.cells, node_sets=self.node_sets, face_sets=self.face_sets, **ids)
        mesh.tags = self.tags
        return mesh

    def save(self, path: FileName) -> None:
        """Writes the points and cells in the format that the suffix names. A failure leaves an old file whole."""
        self.save_fields(path, {}, {})

    def to_meshio(
        self, point_data: Mapping[str, ArrayLike] | None = None, cell_data: Mapping[str, ArrayLike] | None = None
    ) -> Any:
        """A `meshio.Mesh` with copies of the points, cells, sets and labels, and of fields with a row a node or a cell.

        The faces of sets become surface cells, after the solids. On a part, each rank gives its own rows; rank 0 gets
        the whole mesh, and the others None.

        >>> from numba_fem import box
        >>> [(block.type, len(block)) for block in box((2, 1, 1)).to_meshio().cells]
        [('hexahedron', 2), ('quad', 10)]
        """
        return writing.as_meshio(self, point_data, cell_data)

    def plot(
        self,
        values: ArrayLike | None = None,
        path: FileName | None = None,
        *,
        on: str | None = None,
        label: str = "",
        title: str = "",
        displacement: ArrayLike | None = None,
        scale: float | None = None,
        view: str | ArrayLike = (1.0, -1.6, 1.0),
        edges: bool | None = None,
        cmap: str | Colormap | None = None,
        limits: tuple[float, float] | None = None,
        ax: Axes | None = None,
    ) -> Figure | None:
        """A matplotlib figure of the surface, coloured by `values` (nodes,) or (cells,), and saved to any `path`.

        If both counts fit, the values are the nodes' unless `on` is "cells". The surface moves by `scale` times
        `displacement` (nodes, 3). `view` points to the eye, `limits` are the ends of the colour bar, and `label` is
        its text. On a part, each rank gives its own rows; rank 0 draws the whole mesh, and the others get None.

            mesh.plot(mesh.points[:, 2], "height.png", label="Height (m)")
        """
        style = drawing.Style(path, label, title, scale, view, edges, cmap, limits, ax)
        return self._draw(values, on, displacement, style)

    def __repr__(self) -> str:
        return f"<Mesh: {self.node_count:,} nodes, {self.cell_count:,} {self.type_names} cells>"

    # A part does these in its own way.

    def _draw(self, values: Any, on: str | None, displacement: Any, style: drawing.Style) -> Figure | None:
        return drawing.draw(self, values, on, displacement, style)

    def find_nodes(self, where: selection.Where, planes: selection.Planes, tolerance: float | None) -> Ints:
        return selection.find_nodes(self, where, planes, tolerance)

    def find_faces(self, where: selection.Where, planes: selection.Planes, tolerance: float | None) -> Faces:
        return selection.find_faces(self, where, planes, tolerance)

    def save_fields(self, path: FileName, on_nodes: Mapping[str, Floats], on_cells: Mapping[str, Floats]) -> None:
        writing.write(path, self, on_nodes, on_cells)


def require_mesh(mesh: object) -> None:
    if not isinstance(mesh, Mesh):
        refuse_meshio(mesh)
        raise InputError(f"mesh must come from Mesh, box, voxels or read_mesh, but is of type {type(mesh).__name__}")
