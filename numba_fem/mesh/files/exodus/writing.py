"""Writing blocks, sets and number maps."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.files.exodus.reading import SIDE_OF
from numba_fem.mesh.files.export import Export, require_names_fit

_NAME_BYTES = 255
_VERSION = np.float32(8.03)


class _Array(NamedTuple):
    name: str
    values: NDArray[Any]
    dimensions: tuple[str, ...]
    attributes: dict[str, str]


def write_exodus(path: Path, export: Export) -> None:
    """Cell sets are the blocks if they divide the cells into runs. Otherwise they are element sets of one block."""
    require_names_fit(export.set_names, _NAME_BYTES)
    mesh, (node_ids, cell_ids) = export.mesh, export.labels()
    blocks, element_sets = dict(sorted(export.cell_sets.items(), key=lambda item: item[1][0])), {}
    if not (blocks and np.array_equal(np.concatenate(list(blocks.values())), np.arange(mesh.cell_count))):
        blocks, element_sets = {"": np.arange(mesh.cell_count)}, export.cell_sets
    arrays: list[_Array] = []

    def add(name: str, values: NDArray[Any], /, *dimensions: str, **attributes: str) -> None:
        arrays.append(_Array(name, values, dimensions, attributes))

    def add_family(prefix: str, dimension: str, names: Collection[str]) -> None:
        if names:
            text = np.array([name.encode() for name in names], f"S{_NAME_BYTES + 1}")
            add(f"{prefix}_status", np.ones(len(names), np.int32), dimension)
            add(f"{prefix}_prop1", np.arange(1, len(names) + 1), dimension, name="ID")
            add(f"{prefix}_names", text.view("S1").reshape(len(names), -1), dimension, "len_name")

    for axis, coordinates in zip("xyz", mesh.points.T, strict=True):
        add(f"coord{axis}", coordinates, "num_nodes")
    add("coor_names", np.array(list("xyz"), f"S{_NAME_BYTES + 1}").view("S1").reshape(3, -1), "num_dim", "len_name")
    add("node_num_map", node_ids, "num_nodes")
    add("elem_num_map", cell_ids, "num_elem")
    add_family("eb", "num_el_blk", blocks)
    add_family("els", "num_elem_sets", element_sets)
    add_family("ns", "num_node_sets", export.node_sets)
    add_family("ss", "num_side_sets", export.face_sets)
    for number, cells in enumerate(blocks.values(), 1):
        dimensions = f"num_el_in_blk{number}", f"num_nod_per_el{number}"
        add(f"connect{number}", mesh.cells[cells] + 1, *dimensions, elem_type="HEX8")
    for number, cells in enumerate(element_sets.values(), 1):
        add(f"elem_els{number}", cells + 1, f"num_ele_els{number}")
    for number, nodes in enumerate(export.node_sets.values(), 1):
        add(f"node_ns{number}", nodes + 1, f"num_nod_ns{number}")
    for number, faces in enumerate(map(export.sides, export.face_sets), 1):
        add(f"elem_ss{number}", faces.cells + 1, f"num_side_ss{number}")
        add(f"side_ss{number}", np.argsort(SIDE_OF)[faces.sides] + 1, f"num_side_ss{number}")
    _write(path, arrays, max([32, *(len(name.encode()) for name in export.set_names)]))


def _write(path: Path, arrays: list[_Array], longest_name: int) -> None:
    import netCDF4

    lengths = {"len_string": 33, "len_line": 81, "four": 4, "num_dim": 3, "time_step": None}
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
