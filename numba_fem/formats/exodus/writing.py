"""Writing blocks, sets and number maps."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import rows_by_value
from numba_fem.formats.exodus.reading import SIDES
from numba_fem.formats.export import Export, require_names_fit, runs, warn_if_reordered
from numba_fem.formats.orders import EXODUS
from numba_fem.runtime.host.arrays import Ints

_NAME_BYTES = 255
_VERSION = np.float32(8.03)
_MOST_RUNS = 100  # of one type each. With more, a block for each would be slow to write and of no use in a viewer
_TYPES = {
    "tetra": "TETRA4",
    "wedge": "WEDGE6",
    "hexahedron": "HEX8",
    "tetra10": "TETRA10",
    "wedge15": "WEDGE15",
    "hexahedron20": "HEX20",
    "pyramid": "PYRAMID5",
    "pyramid13": "PYRAMID13",
    "pyramid14": "PYRAMID14",
    "wedge18": "WEDGE18",
    "hexahedron27": "HEX27",
    "triangle": "TRI3",
    "triangle6": "TRI6",
    "quad": "QUAD4",
    "quad8": "QUAD8",
    "quad9": "QUAD9",
}
# Exodus's number for each of our sides. The rows are repeated up to one length, so that they make one table.
_SIDE_NUMBERS = {kind: np.resize(1 + np.argsort(sides), 6) for kind, sides in SIDES.items()}


class _NetcdfArray(NamedTuple):
    name: str
    values: NDArray[Any]
    dimensions: tuple[str, ...]
    attributes: dict[str, str]


def write_exodus(path: Path, export: Export) -> None:
    require_names_fit(export.set_names, _NAME_BYTES)
    node_ids, cell_ids = export.labels()
    blocks, element_sets = _blocks_and_sets(export)
    order = np.concatenate([cells for _, cells in blocks])
    warn_if_reordered(order)
    elements = 1 + np.argsort(order, kind="stable")  # the file's number for each cell
    arrays: list[_NetcdfArray] = []

    def add(name: str, values: NDArray[Any], /, *dimensions: str, **attributes: str) -> None:
        arrays.append(_NetcdfArray(name=name, values=values, dimensions=dimensions, attributes=attributes))

    def add_family(prefix: str, dimension: str, names: Collection[str]) -> None:
        if names:
            text = np.array([name.encode() for name in names], f"S{_NAME_BYTES + 1}")
            add(f"{prefix}_status", np.ones(len(names), np.int32), dimension)
            add(f"{prefix}_prop1", np.arange(1, len(names) + 1), dimension, name="ID")
            add(f"{prefix}_names", text.view("S1").reshape(len(names), -1), dimension, "len_name")

    axes = list("xyz"[: export.cell_dimension])
    for axis, coordinates in zip(axes, export.points.T, strict=False):
        add(f"coord{axis}", coordinates, "num_nodes")
    add("coor_names", np.array(axes, f"S{_NAME_BYTES + 1}").view("S1").reshape(len(axes), -1), "num_dim", "len_name")
    add("node_num_map", node_ids, "num_nodes")
    add("elem_num_map", cell_ids[order], "num_elem")
    add_family("eb", "num_el_blk", [name for name, _ in blocks])
    add_family("els", "num_elem_sets", element_sets)
    add_family("ns", "num_node_sets", export.node_sets)
    add_family("ss", "num_side_sets", export.face_sets)
    for number, (_, cells) in enumerate(blocks, 1):
        dimensions = f"num_el_in_blk{number}", f"num_nod_per_el{number}"
        kind, nodes = export.solids.of_one_type(cells)
        nodes = EXODUS.from_ours(kind, nodes)
        add(f"connect{number}", nodes + 1, *dimensions, elem_type=_TYPES[kind])
    for number, cells in enumerate(element_sets.values(), 1):
        add(f"elem_els{number}", elements[cells], f"num_ele_els{number}")
    for number, nodes in enumerate(export.node_sets.values(), 1):
        add(f"node_ns{number}", nodes + 1, f"num_nod_ns{number}")
    for number, (cells, sides) in enumerate(export.side_sets.values(), 1):
        side_numbers = export.solids.per_element(_SIDE_NUMBERS, cells)[np.arange(len(cells)), sides]
        add(f"elem_ss{number}", elements[cells], f"num_side_ss{number}")
        add(f"side_ss{number}", side_numbers, f"num_side_ss{number}")
    _write(path, arrays, max([32, *(len(name.encode()) for name in export.set_names)]))


def _blocks_and_sets(export: Export) -> tuple[list[tuple[str, Ints]], dict[str, Ints]]:
    """Cell sets are the blocks if they divide the cells into runs of one type. Otherwise they are element sets."""
    sets = sorted(export.cell_sets.items(), key=lambda item: item[1][0])
    types = export.solids.type_indices
    every = np.arange(len(types))
    of_one_type = runs(types)
    is_divided = sets and np.array_equal(np.concatenate([cells for _, cells in sets]), every)
    if is_divided and {run.start for run in of_one_type} <= {cells[0] for _, cells in sets}:
        return sets, {}
    blocks = [every[run] for run in of_one_type] if len(of_one_type) <= _MOST_RUNS else rows_by_value(types).values()
    return [("", cells) for cells in blocks], export.cell_sets


def _write(path: Path, arrays: list[_NetcdfArray], longest_name: int) -> None:
    import netCDF4

    lengths = {"len_string": 33, "len_line": 81, "four": 4, "time_step": None}
    for array in arrays:
        lengths.update(zip(array.dimensions, array.values.shape, strict=True))
    sizes = {"floating_point_word_size": 8, "file_size": 1, "maximum_name_length": longest_name, "int64_status": 0}
    dataset = netCDF4.Dataset(path.name, "w", format="NETCDF3_64BIT_OFFSET", memory=1)
    dataset.setncatts({"title": "numba_fem", "version": _VERSION, "api_version": _VERSION})
    dataset.setncatts({name: np.int32(size) for name, size in sizes.items()})
    for dimension, length in lengths.items():
        dataset.createDimension(dimension, length)
    dataset.createVariable("time_whole", "f8", ("time_step",))
    # Each new array moves all the earlier ones, so the file is built in memory and the large ones come last.
    for name, values, dimensions, attributes in sorted(arrays, key=lambda array: array.values.size):
        variable = dataset.createVariable(name, "i4" if values.dtype.kind == "i" else values.dtype, dimensions)
        variable.setncatts(attributes)
        variable[:] = values
    path.write_bytes(dataset.close())
