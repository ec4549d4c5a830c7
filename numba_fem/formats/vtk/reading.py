"""Reading VTK's XML grids: .vtu, .vti, .vtr and .vts, and the files that list pieces of them."""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import MIXED, Contents, FileBlock
from numba_fem.formats.counts import require_numberable
from numba_fem.formats.lattice import lattice_block, lattice_points
from numba_fem.formats.numbers import cut_short, parsed, whole
from numba_fem.formats.solids import CELL_NAMES, one_array
from numba_fem.formats.vtk import cells
from numba_fem.formats.vtk.arrays import VtkDocument
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.file_sets import part_of
from numba_fem.runtime.host.arrays import Floats, Ints

_GRIDS = ("UnstructuredGrid", "ImageData", "RectilinearGrid", "StructuredGrid")
_MARKS = (cells.NODE_ID, cells.CELL_ID, cells.GLOBAL_NODE, cells.GHOSTS)


def read_xml(source: Path) -> list[Contents]:
    """The pieces in the file, or in the files that it lists."""
    document = VtkDocument(source)
    listed = dict.fromkeys(
        entry.attrib["Source"].replace("\\", "/") for entry in document.root.findall("*/Piece[@Source]")
    )
    pieces = [] if listed else _pieces(document)
    for name in listed:
        if not part_of(source, name).is_file():
            raise InputError(f"its piece {name} is missing")
        pieces += _pieces(VtkDocument(part_of(source, name)))
    return pieces


def _pieces(document: VtkDocument) -> list[Contents]:
    kind = document.root.get("type", "")
    grid = document.root.find(kind) if kind in _GRIDS else None
    if grid is None:
        raise InputError(f"its type is {kind!r}, which is not a grid; save it as an UnstructuredGrid")
    field_data = {array.get("Name", ""): array for array in grid.findall("FieldData/DataArray")}
    version = field_data.get(cells.FORMAT_NAME)
    if version is not None and document.array(version, 1, cells.FORMAT_NAME)[0] > cells.FORMAT:
        raise InputError("it was written by a later numba-fem, whose sets this one cannot read")
    in_space = cells.PLANE_CELLS_IN_SPACE in field_data
    pieces = []
    for piece in grid.findall("Piece"):
        if piece.get("NumberOfPoints", "").strip() == "0" == piece.get("NumberOfCells", "").strip():
            continue
        is_listed = kind == "UnstructuredGrid"
        points, blocks = _unstructured(document, piece, in_space) if is_listed else _structured(document, grid, piece)
        arrays = _marks(document, piece.find("PointData"), len(points))
        contents = Contents(
            points=points,
            blocks=blocks,
            node_ids=cells.labels_in(arrays, cells.NODE_ID),
            node_sets=cells.masked_sets(arrays, cells.NODE_SET),
            global_nodes=cells.labels_in(arrays, cells.GLOBAL_NODE),
            are_plane_cells_in_space=in_space,
        )
        pieces.append(contents)
    if len(pieces) == 1:
        _add_lists(document, field_data, pieces[0])
    return pieces


def declared_counts(piece: Element) -> tuple[int, int]:
    """The numbers of nodes and cells. They are checked first, since compressed arrays can be as large as they claim."""
    node_count = int(piece.attrib["NumberOfPoints"])
    count = int(piece.attrib["NumberOfCells"])
    require_numberable(node_count, count)
    CPU.require(48 * node_count + 96 * count, f"a mesh of {node_count:,} nodes and {count:,} cells")
    return node_count, count


def _unstructured(document: VtkDocument, piece: Element, in_space: bool) -> tuple[Floats, list[FileBlock]]:
    listed = {array.get("Name", "").lower(): array for array in piece.findall("Cells/DataArray")}

    def integers(name: str, count: int) -> Ints:
        return whole(document.array(listed.get(name), count, name), name)

    node_count, count = declared_counts(piece)
    types = integers("types", count)
    offsets = np.append(0, integers("offsets", count))
    connectivity = integers("connectivity", int(offsets[-1]))
    marks = _marks(document, piece.find("CellData"), count)
    points = listed_points(document, piece, node_count)
    return points, cells.typed_blocks(points, types, offsets, connectivity, marks, in_space)


def _structured(document: VtkDocument, grid: Element, piece: Element) -> tuple[Floats, list[FileBlock]]:
    def reals(name: str, default: str) -> Floats:
        return parsed(grid.get(name, default).encode(), float, name)

    first, last = parsed(piece.attrib["Extent"].encode(), int, "Extent").reshape(3, 2).T
    shape = (last - first + 1).tolist()
    lattice = lattice_block(shape)
    if grid.tag == "StructuredGrid":
        points = listed_points(document, piece, int(np.prod(shape)))
    elif grid.tag == "RectilinearGrid":
        axes = zip(piece.findall("Coordinates/DataArray"), shape, strict=True)
        points = lattice_points([document.array(array, length, "Coordinates") for array, length in axes])
    else:
        axes_of_image = zip(first, shape, reals("Spacing", "1 1 1"), strict=True)
        points = lattice_points([step * (start + np.arange(length)) for start, length, step in axes_of_image])
        points = reals("Origin", "0 0 0").reshape(3) + points @ reals("Direction", "1 0 0 0 1 0 0 0 1").reshape(3, 3).T
    marks = _marks(document, piece.find("CellData"), len(lattice.nodes))
    return points, [cells.marked_block(lattice.kind, lattice.nodes, marks)]


def listed_points(document: VtkDocument, piece: Element, count: int) -> Floats:
    array = piece.find("Points/DataArray")
    if array is not None and int(array.get("NumberOfComponents", "3")) != 3:
        raise InputError("its points do not have three coordinates, as VTK's must even in a plane")
    return document.array(array, 3 * count, "Points").reshape(count, 3)


def _marks(document: VtkDocument, data: Element | None, count: int) -> dict[str, NDArray[Any]]:
    """The arrays that say something of the mesh. Other fields are not even unpacked."""
    if data is None:
        return {}
    marks = {}
    for array in data.findall("DataArray"):
        name = array.get("Name", "")
        name = cells.GLOBAL_NODE if data.tag == "PointData" and name == data.get("GlobalIds") else name
        if array.get("NumberOfComponents", "1").strip() != "1":
            continue
        if name in _MARKS or name.startswith((cells.NODE_SET, cells.CELL_SET)):
            marks[name] = document.array(array, count, name)
        elif data.tag == "CellData" and _may_hold_regions(array, data):
            marks[name] = document.array(array, count, name, text_as=float)  # some programs print 1.0
    return marks


def _may_hold_regions(array: Element, data: Element) -> bool:
    is_numbering = array.get("Name", "") in (data.get("GlobalIds"), data.get("PedigreeIds"))
    return "Int" in array.get("type", "") and not is_numbering and cells.IS_FIELD not in array.attrib


def _add_lists(document: VtkDocument, arrays: dict[str, Element], contents: Contents) -> None:
    """ParaView passes field data through filters that renumber, so indices count only with the cells they are for."""

    def indices(name: str) -> Ints:
        count = int(arrays[name].attrib["NumberOfTuples"]) * int(arrays[name].get("NumberOfComponents", "1"))
        return whole(document.array(arrays[name], count, name), name)

    if cells.CHECKSUM not in arrays or [block.is_supported for block in contents.blocks] != [True]:
        return
    block = contents.blocks[0]
    if document.array(arrays[cells.CHECKSUM], 1, cells.CHECKSUM)[0] != cells.checksum(block.nodes):
        return
    if cells.BASE_CENTRES in arrays:
        _add_base_centres(block, *indices(cells.BASE_CENTRES).reshape(-1, 2).T)
    kinds = {cells.NODE_SET: contents.node_sets, cells.FACE_SET: contents.face_sets, cells.CELL_SET: block.groups}
    for name in arrays:
        for prefix, sets in kinds.items():
            if name.startswith(prefix):
                shape = (-1, 4) if prefix == cells.FACE_SET else (-1,)
                sets[name.removeprefix(prefix)] = indices(name).reshape(shape)


def _add_base_centres(block: FileBlock, pyramids: Ints, centres: Ints) -> None:
    """Make a pyramid14 of each of these pyramid13 cells."""
    kinds = block.kind_numbers
    if (kinds[pyramids] != list(CELL_NAMES).index("pyramid13")).any():
        raise cut_short(cells.BASE_CENTRES)
    kinds[pyramids] = list(CELL_NAMES).index("pyramid14")
    block.kind = MIXED
    block.mixed_kinds = kinds
    block.nodes = one_array([block.nodes], max(block.nodes.shape[1], 14))
    block.nodes[pyramids, 13] = centres
