"""Reading a `meshio.Mesh`: its cells, sets and fields."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import Contents, FileBlock, highest_dimension, rows_by_value, united
from numba_fem.formats.gmsh.reading import unnamed_group
from numba_fem.formats.orders import EXODUS, GMSH, MED, MEDIT, OLD_LAGRANGE, VTK, in_fitting_order
from numba_fem.formats.solids import CELL_NODE_COUNTS, unsupported
from numba_fem.formats.vtk.cells import NODE_ID, NODE_SET, kind_of, labels_in, marked_block, masked_sets
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints, in_space

_LAGRANGE = {"CURVE": 68, "TRIANGLE": 69, "QUADRILATERAL": 70, "TETRAHEDRON": 71, "HEXAHEDRON": 72, "WEDGE": 73}
_ORDERS = VTK, GMSH, EXODUS, MED, MEDIT, OLD_LAGRANGE  # meshio leaves some types in the order of their file
_PHYSICAL = "gmsh:physical"
_FAMILIES = "cell_tags"
_NO_REGIONS = _PHYSICAL, "gmsh:geometrical", "vtkGhostType"


def read_meshio(other: Any) -> tuple[Contents, dict[str, NDArray[Any]], dict[str, NDArray[Any]]]:
    """The contents, the point data, and the cell data, which have a row for each cell of the highest dimension."""
    points = np.asarray(other.points)
    if points.ndim != 2 or points.shape[1] not in (2, 3) or points.dtype.kind not in "iuf":
        raise InputError(f"points must be numbers of shape (nodes, 3) or (nodes, 2), not {points.dtype} {points.shape}")
    points = in_space(points.astype(np.float64))
    point_data = {name: np.array(values) for name, values in other.point_data.items()}
    for name, values in point_data.items():
        if values.shape[:1] != (len(points),):
            raise InputError(f"point data {name!r} has the shape {values.shape}, for {len(points):,} points")

    blocks = {number: _block(other, number, points) for number, cells in enumerate(other.cells) if len(cells.data)}
    dimension = highest_dimension(blocks.values())
    with_cells = [number for number, block in blocks.items() if block.dimension == dimension]
    cell_data = {name: _joined(other, name, with_cells) for name in other.cell_data if with_cells}

    contents = Contents(
        points=points,
        blocks=list(blocks.values()),
        node_ids=labels_in(_integer_columns(point_data), NODE_ID),
        node_sets=united(_node_sets(other, point_data)),
        has_copies=_PHYSICAL in other.cell_data,  # MSH 2 lists a cell once for each of its groups
    )
    return contents, point_data, cell_data


def _fits(other: Any, name: str, number: int) -> bool:
    """Whether the cell data of this name have a row for each cell of a block."""
    parts = other.cell_data[name]
    return len(parts) == len(other.cells) and np.shape(parts[number])[:1] == (len(other.cells[number].data),)


def _joined(other: Any, name: str, numbers: list[int]) -> NDArray[Any]:
    if not all(_fits(other, name, number) for number in numbers):
        raise InputError(f"cell data {name!r} must have an array for each block, with a row for each cell")
    parts = [np.asarray(other.cell_data[name][number]) for number in numbers]
    if len({part.shape[1:] for part in parts}) > 1:
        raise InputError(f"cell data {name!r} has rows of different shapes in different blocks; remove it first")
    return np.concatenate(parts)


def _block(other: Any, number: int, points: Floats) -> FileBlock:
    kind, nodes = _kind_and_nodes(other.cells[number])
    nodes = in_fitting_order(kind, nodes, points, _ORDERS)
    arrays = {name: np.asarray(parts[number]) for name, parts in other.cell_data.items() if _fits(other, name, number)}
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
    code = _LAGRANGE.get(kind.removeprefix("VTK_LAGRANGE_"))
    if code:
        kind = kind_of(code, nodes.shape[1], 0)
    if nodes.shape[1] != CELL_NODE_COUNTS.get(kind, nodes.shape[1]):
        raise InputError(f"its {kind} cells have {nodes.shape[1]} nodes each, not {CELL_NODE_COUNTS[kind]}")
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
    """The rows of each physical group. The field data give the tag and the dimension for each name."""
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
