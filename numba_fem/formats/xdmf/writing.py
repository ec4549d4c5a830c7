"""Writing XDMF 3 with its arrays in an HDF5 file beside it, and with no sets or labels."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np
from numpy.typing import NDArray

from numba_fem.elements.cell_types import CELL_TYPES, HEX8, HEX20, NODE_COUNTS, TET4, TET10, WEDGE6, WEDGE15
from numba_fem.formats.export import Export
from numba_fem.formats.hdf5 import writing_hdf5
from numba_fem.formats.xdmf.reading import CODES
from numba_fem.runtime.files.authorship import signature, xml_signature
from numba_fem.runtime.files.file_sets import name_for_part, replace_set

_NAMES = {
    TET4: "Tetrahedron",
    WEDGE6: "Wedge",
    HEX8: "Hexahedron",
    TET10: "Tetrahedron_10",
    WEDGE15: "Wedge_15",
    HEX20: "Hexahedron_20",
}
_MIXED_CODES = np.array([CODES[_NAMES[kind].lower()] for kind in CELL_TYPES])
# By components; the rest are matrices. A Tensor6 is xx xy xz yy yz zz, so a viewer would take our stress for another.
_KINDS = {1: "Scalar", 3: "Vector", 9: "Tensor"}


def save_xdmf(target: Path, export: Export) -> None:
    """It replaces both files itself."""
    data_name = name_for_part(target, ".h5")
    root = Element("Xdmf", Version="3.0")
    grid = SubElement(SubElement(root, "Domain"), "Grid", Name="Grid")
    arrays: dict[Element, NDArray[Any]] = {}

    def add(tag: str, values: NDArray[Any], **settings: str) -> None:
        item = SubElement(SubElement(grid, tag, settings), "DataItem", Format="HDF", Precision=str(values.itemsize))
        item.set("DataType", "Float" if values.dtype.kind == "f" else "Int")
        item.set("Dimensions", " ".join(map(str, values.shape)) + " 1" * (settings.get("AttributeType") == "Matrix"))
        arrays[item] = values

    add("Geometry", export.mesh.points, GeometryType="XYZ")
    cells, settings = _topology(export)
    add("Topology", cells, NumberOfElements=str(export.mesh.cell_count), **settings)
    for center, fields in ("Node", export.on_nodes), ("Cell", export.on_cells):
        for name, rows in fields.items():
            kind = _KINDS.get(rows[0].size, "Matrix")
            add("Attribute", rows, Name=name, AttributeType=kind, Center=center)
    indent(root)

    def listing(prefix: str) -> bytes:
        for number, item in enumerate(arrays):
            item.text = f"{prefix}{data_name}:/data{number}"
        return tostring(root, "utf-8", xml_declaration=True) + xml_signature().encode()

    def write_data(path: Path) -> None:
        with writing_hdf5(path) as file:
            if signature():
                file.attrs["comment"] = np.bytes_(signature())
            for number, values in enumerate(arrays.values()):  # reals shrink little, and slowly
                file.create_dataset(f"data{number}", data=values, compression=None if values.dtype.kind == "f" else 1)

    replace_set(target, listing, {data_name: write_data})


def _topology(export: Export) -> tuple[NDArray[Any], dict[str, str]]:
    mesh = export.mesh
    numbers = export.solids.numbers
    if len(mesh.types) == 1:
        (kind,) = mesh.types
        return mesh.cells[:, : kind.node_count], {"TopologyType": _NAMES[kind], "NodesPerElement": str(kind.node_count)}
    records = np.column_stack([_MIXED_CODES[numbers], mesh.cells])
    return records[np.arange(1 + mesh.width) <= NODE_COUNTS[numbers, None]], {"TopologyType": "Mixed"}
