"""A mesh and its fields from a `meshio.Mesh`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.building import built
from numba_fem.formats.contents import (
    Block,
    Contents,
    rows_by_value,
    stacked,
    united,
    without_copies,
)
from numba_fem.formats.gmsh.reading import unnamed_group
from numba_fem.formats.solids import SOLIDS, unsupported
from numba_fem.formats.vtk.cells import NODE_ID, NODE_SET, kind_of, labels_in, marked_block, masked_sets
from numba_fem.mesh.foreign import is_from_meshio
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints

_LAGRANGE = {"CURVE": 68, "TRIANGLE": 69, "QUADRILATERAL": 70, "TETRAHEDRON": 71, "HEXAHEDRON": 72, "WEDGE": 73}
_PHYSICAL = "gmsh:physical"
_FAMILIES = "cell_tags"
_NO_REGIONS = _PHYSICAL, "gmsh:geometrical", "vtkGhostType"


class Converted(NamedTuple):
    """The `mesh`, and copies of the fields by name: `point_data` has a row a node, and `cell_data` a row a cell."""

    mesh: Mesh
    point_data: dict[str, NDArray[Any]]
    cell_data: dict[str, NDArray[Any]]

    def __repr__(self) -> str:
        return f"<Converted: {self.mesh}, point data {list(self.point_data)}, cell data {list(self.cell_data)}>"


def from_meshio(other: Any) -> Converted:
    """`(mesh, point_data, cell_data)` from a `meshio.Mesh`, with its sets and Gmsh's physical groups.

    Nodes and solid cells keep their order. Surface and line cells give only sets, as in `read_mesh`.

    >>> from numba_fem import box
    >>> from_meshio(box((3, 2, 1)).to_meshio()).mesh.faces("xmin")
    <Faces: 2 faces on 6 nodes>
    """
    if not (is_from_meshio(other) and hasattr(other, "cell_sets")):
        raise InputError(f"from_meshio takes a meshio.Mesh, not a {type(other).__name__}; for a file, use read_mesh")
    try:
        return _converted(other)
    except InputError as error:
        raise InputError(f"cannot convert this meshio.Mesh: {error}") from error


def _converted(other: Any) -> Converted:
    points = np.asarray(other.points)
    if points.ndim != 2 or points.shape[1] != 3 or points.dtype.kind not in "iuf":
        raise InputError(f"a solid's points are numbers of shape (nodes, 3), not {points.dtype} of {points.shape}")
    point_data = {name: np.array(values) for name, values in other.point_data.items()}
    for name, values in point_data.items():
        if values.shape[:1] != (len(points),):
            raise InputError(f"point data {name!r} has the shape {values.shape}, for {len(points):,} points")
    by_number = {number: _block(other, number) for number, cells in enumerate(other.cells) if len(cells.data)}
    solids = {number: block for number, block in by_number.items() if block.is_supported_solid}
    blocks = [block for block in by_number.values() if not block.is_supported_solid]
    cell_data = {}
    if solids:
        volume, kept = _volume(list(solids.values()), may_repeat=_PHYSICAL in other.cell_data)
        blocks.append(volume)
        for name, parts in other.cell_data.items():
            cell_data[name] = _joined(name, [np.asarray(parts[number]) for number in solids])[kept]
    contents = Contents(
        points=points.astype(np.float64),
        blocks=blocks,
        node_ids=labels_in(_integer_columns(point_data), NODE_ID),
        node_sets=united(_node_sets(other, point_data)),
    )
    return Converted(mesh=built(contents, "meshio.Mesh"), point_data=point_data, cell_data=cell_data)


def _volume(solids: list[Block], may_repeat: bool) -> tuple[Block, Ints]:
    """And which of their rows it has. MSH 2 lists a cell once for each of its groups."""
    volume = stacked(solids)
    rows = np.arange(len(volume.nodes))
    if not may_repeat:
        return volume, rows
    labels = volume.ids
    volume.ids = rows
    volume = without_copies(volume)
    assert volume.ids is not None
    kept = volume.ids
    volume.ids = None if labels is None else labels[volume.ids]
    return volume, kept


def _joined(name: str, parts: list[NDArray[Any]]) -> NDArray[Any]:
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError(f"cell data {name!r} has rows of different shapes in different blocks; remove it first")
    return np.concatenate(parts)


def _block(other: Any, number: int) -> Block:
    kind, nodes = _kind_and_nodes(other.cells[number])
    arrays = {}
    for name, parts in other.cell_data.items():
        if len(parts) != len(other.cells) or np.shape(parts[number])[:1] != (len(nodes),):
            if kind in SOLIDS:
                raise InputError(f"cell data {name!r} must have an array for each block, with a row for each cell")
            continue
        arrays[name] = np.asarray(parts[number])
    integers = _integer_columns(arrays)
    families = integers.pop(_FAMILIES, None) if hasattr(other, _FAMILIES) else None
    block = marked_block(kind, nodes, {name: values for name, values in integers.items() if name not in _NO_REGIONS})
    groups = [*block.groups.items(), *_listed_sets(other, number, len(nodes))]
    if _PHYSICAL in integers:
        groups += _physical_groups(other, block.dimension, integers[_PHYSICAL])
    if families is not None:
        groups += _med_groups(other.cell_tags, families)
    block.groups = {name: np.unique(rows) for name, rows in united(groups).items()}
    return block


def _kind_and_nodes(cells: Any) -> tuple[str, Ints]:
    if cells.type.startswith("polyhedron"):
        raise unsupported([cells.type])
    kind = cells.type
    nodes = np.asarray(cells.data)
    if nodes.ndim != 2 or nodes.dtype.kind not in "iu":
        raise InputError(f"its {kind} cells must be rows of integers, not {nodes.dtype} of shape {nodes.shape}")
    if code := _LAGRANGE.get(kind.removeprefix("VTK_LAGRANGE_")):
        kind = kind_of(code, nodes.shape[1], 0)
    if kind in SOLIDS and nodes.shape[1] != SOLIDS[kind].node_count:
        raise InputError(f"its {kind} cells have {nodes.shape[1]} nodes each, not {SOLIDS[kind].node_count}")
    return kind, nodes.astype(np.int64)


def _integer_columns(arrays: dict[str, NDArray[Any]]) -> dict[str, Ints]:
    return {
        name: values.reshape(-1)
        for name, values in arrays.items()
        if values.dtype.kind in "iu" and values.size == len(values)
    }


def _listed_sets(other: Any, number: int, count: int) -> Iterator[tuple[str, Ints]]:
    for name, parts in other.cell_sets.items():
        if name != "gmsh:bounding_entities" and number < len(parts) and parts[number] is not None:
            yield name, _indices(parts[number], count, f"cell set {name!r}, in block {number},")


def _indices(members: Any, count: int, what: str) -> Ints:
    indices = np.asarray(members)
    if indices.size and (
        indices.ndim != 1 or indices.dtype.kind not in "iu" or indices.min() < 0 or indices.max() >= count
    ):
        raise InputError(f"{what} must be a flat array of indices from 0 to {count - 1}")
    return indices.astype(np.int64).reshape(-1)


def _physical_groups(other: Any, dimension: int, tags: Ints) -> Iterator[tuple[str, Ints]]:
    """The field data give the tag and the dimension for each name."""
    names = {
        int(pair[0]): name for name, pair in other.field_data.items() if np.shape(pair) == (2,) and pair[1] == dimension
    }
    for tag, rows in rows_by_value(tags).items():
        if tag:
            yield names.get(abs(tag)) or unnamed_group(dimension, tag), rows


def _med_groups(names: dict[int, list[str]], families: Ints) -> Iterator[tuple[str, Ints]]:
    for family, rows in rows_by_value(families).items():
        if family:
            yield from ((name, rows) for name in names.get(family) or [f"family_{family}"])


def _node_sets(other: Any, point_data: dict[str, NDArray[Any]]) -> Iterator[tuple[str, Ints]]:
    integers = _integer_columns(point_data)
    yield from masked_sets(integers, NODE_SET).items()
    for name, members in other.point_sets.items():
        yield name, _indices(members, len(other.points), f"point set {name!r}")
    if "point_tags" in integers and hasattr(other, "point_tags"):
        yield from _med_groups(other.point_tags, integers["point_tags"])
