"""Medit's files: reading .mesh and .meshb, and writing .mesh."""

import re
from pathlib import Path

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock, highest_dimension, numbered_groups, rows_by_value
from numba_fem.formats.export import Export, warn_if_reordered
from numba_fem.formats.numbers import Cursor, cut_short, plain_text, whole
from numba_fem.formats.orders import GMSH, MEDIT, in_fitting_order
from numba_fem.formats.solids import SUPPORTED
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import bytes_in
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints, in_space

# By keyword: the type, its number of nodes, and the keyword's code in a binary file.
_CELLS = {
    "edges": ("line", 2, 5),
    "triangles": ("triangle", 3, 6),
    "quadrilaterals": ("quad", 4, 7),
    "tetrahedra": ("tetra", 4, 8),
    "prisms": ("wedge", 6, 9),
    "pentahedra": ("wedge", 6, 9),
    "hexahedra": ("hexahedron", 8, 10),
    "trianglesp2": ("triangle6", 6, 24),
    "edgesp2": ("line3", 3, 25),
    "quadrilateralsq2": ("quad9", 9, 27),
    "tetrahedrap2": ("tetra10", 10, 30),
    "hexahedraq2": ("hexahedron27", 27, 33),
    "pyramids": ("pyramid", 5, 49),
    "prismsp2": ("wedge18", 18, 86),
    "pyramidsp2": ("pyramid14", 14, 87),
}
# Gmsh lists quadratic cells under the keywords of linear ones. By the linear type and the number of nodes:
_OF_GMSH = {("quad", 8): "quad8", ("quad", 9): "quad9"}
_OF_GMSH |= {("hexahedron", 20): "hexahedron20", ("hexahedron", 27): "hexahedron27"}
_BY_CODE = {code: (kind, width) for kind, width, code in _CELLS.values()}
_DIMENSION = 3
_VERTICES = 4
_END = 54
_WRITTEN = {"tetra": "Tetrahedra", "wedge": "Prisms", "hexahedron": "Hexahedra", "tetra10": "TetrahedraP2"}
_WRITTEN |= {"pyramid": "Pyramids", "pyramid14": "PyramidsP2", "wedge18": "PrismsP2", "hexahedron27": "HexahedraQ2"}
_WRITTEN |= {"triangle": "Triangles", "quad": "Quadrilaterals", "triangle6": "TrianglesP2", "quad9": "QuadrilateralsQ2"}
# Other solids, and tables that add nodes to cells or change their order: by keyword, and by code.
_REFUSED = re.compile(
    r"(tetrahedra|hexahedra|prisms|pyramids)[pq]\d|polyhedra|(trianglesp2|quadrilateralsq2)ord|extraverticesat(tet|pri|hex)"
)
_REFUSED_CODES = {37, 38, 39, 46, *range(96, 104), 129, 131, 133, 135, 137, 139}
_NEXT_KEYWORD = re.compile(rb"\s[A-Za-z]|\Z")
_FIRST_LINE = re.compile(rb"\s*.{0,400}")


def read_medit(source: Path) -> Contents:
    without_comments = re.sub(rb"#.*", b"", plain_text(bytes_in(source)))
    cursor = Cursor(without_comments)
    if cursor.peek().lower() == b"mfem":
        raise InputError("it is an MFEM mesh, not a Medit one; save it as VTK")
    if cursor.peek().lower() != b"meshversionformatted":
        raise InputError("it is not a Medit file: it does not start with MeshVersionFormatted")

    blocks = []
    dimension = 3
    vertices = np.empty((0, 4))
    while (keyword := text_of(cursor.word())).lower() not in ("", "end"):
        name = keyword.lower().replace("aedra", "ahedra").replace("quadrangles", "quadrilaterals")
        if name == "dimension":
            dimension = _checked_dimension(cursor.integer(keyword))
        elif name == "vertices":
            if len(vertices):
                raise InputError("it has Vertices twice")
            vertices = cursor.text((dimension + 1) * cursor.integer(keyword), float, keyword).reshape(-1, dimension + 1)
        elif name in _CELLS:
            kind, width, _ = _CELLS[name]
            blocks.append(_block_of_text(cursor, keyword, kind, width))
        elif _REFUSED.match(name):
            raise InputError(f"it has {keyword}, which cannot be read; {SUPPORTED}")
        elif not keyword[0].isalpha():
            raise InputError(f"{keyword[:30]!r} is where a keyword should be, so a count is wrong")
        else:
            cursor.position = _next_keyword(cursor)
    if not keyword:
        _require_no_sign_of_a_cut(len(vertices), blocks)
    return _contents(vertices[:, :-1], whole(vertices[:, -1], "Vertices"), blocks)


def _next_keyword(cursor: Cursor) -> int:
    following = _NEXT_KEYWORD.search(cursor.data, cursor.position)
    assert following  # the pattern also matches the end
    return following.start()


def _block_of_text(cursor: Cursor, keyword: str, kind: str, width: int) -> FileBlock:
    count = cursor.integer(keyword)
    first_line = _FIRST_LINE.match(cursor.data, cursor.position)
    listed = len(first_line[0].split()) - 1 if first_line else 0
    if (kind, listed) in _OF_GMSH and len(cursor.data[cursor.position : _next_keyword(cursor)].split()) == count * (
        listed + 1
    ):
        kind, width = _OF_GMSH[kind, listed], listed
    return _block(kind, cursor.text((width + 1) * count, int, keyword).reshape(-1, width + 1))


def read_binary_medit(source: Path) -> Contents:
    cursor = Cursor(bytes_in(source))
    order = "<" if cursor.data[0] else ">"
    one, version = cursor.binary(2, f"{order}i4", "its header").tolist()
    if one != 1 or version not in (1, 2, 3, 4):
        raise InputError("it is not a binary Medit file")
    real = order + ("f4" if version == 1 else "f8")
    offset = order + ("i8" if version >= 3 else "i4")
    integer = order + ("i8" if version >= 4 else "i4")

    def one_of(dtype: str) -> int:
        return int(cursor.binary(1, dtype, "a keyword")[0])

    blocks = []
    vertex = np.dtype([("point", real, (3,)), ("ref", integer)])
    vertices = np.empty(0, vertex)
    while (code := one_of(f"{order}i4")) != _END:
        following = one_of(offset)
        if code == _DIMENSION:
            vertex = np.dtype([("point", real, (_checked_dimension(one_of(f"{order}i4")),)), ("ref", integer)])
        elif code == _VERTICES:
            vertices = cursor.binary(one_of(integer), vertex, "Vertices")
        elif code in _BY_CODE:
            kind, width = _BY_CODE[code]
            rows = cursor.binary((width + 1) * one_of(integer), integer, kind)
            blocks.append(_block(kind, rows.reshape(-1, width + 1)))
        elif code in _REFUSED_CODES:
            raise InputError(f"it has the keyword with code {code}, which cannot be read; {SUPPORTED}")
        if following == 0:
            break
        if following < cursor.position:
            raise cut_short("a keyword")
        cursor.position = following
    return _contents(vertices["point"], vertices["ref"], blocks)


def write_medit(path: Path, export: Export) -> None:
    """Write the points and cells, without sets or labels: every reference is 0."""
    export.require_kinds(_WRITTEN)
    by_type = sorted(rows_by_value(export.solids.type_indices).values(), key=lambda rows: rows[0])
    warn_if_reordered(np.concatenate(by_type))
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write(f"MeshVersionFormatted 2\nDimension {export.dimension}\n\nVertices\n{export.node_count}\n")
        np.savetxt(file, export.points, "%.16e " * export.dimension + "0")
        for kind, nodes in map(export.solids.of_one_type, by_type):
            file.write(f"\n{_WRITTEN[kind]}\n{len(nodes)}\n")
            np.savetxt(file, MEDIT.from_ours(kind, nodes) + 1, "%d " * nodes.shape[1] + "0")
        file.write("\nEnd\n")


def _require_no_sign_of_a_cut(vertex_count: int, blocks: list[FileBlock]) -> None:
    """Check a file without End, as some programs write. One cut before a type of cell leaves vertices unused."""
    dimension = highest_dimension(blocks)
    if dimension < 2:
        return
    cells = [block.nodes.reshape(-1) for block in blocks if block.dimension == dimension]
    unused = np.setdiff1d(1 + np.arange(vertex_count), np.concatenate(cells))
    if len(unused):
        raise InputError(
            f"it seems cut short: it has no End, and no cell uses vertex {unused[0]}. If it is whole, add that line"
        )


def _checked_dimension(dimension: int) -> int:
    if dimension not in (2, 3):
        raise InputError(f"it has no solid or plane cells: its Dimension is {dimension}")
    return dimension


def _block(kind: str, rows: Ints) -> FileBlock:
    prefix = "edge_ref" if kind.startswith("line") else "ref"  # references of edges and of vertices both give node sets
    return FileBlock(
        kind=kind, nodes=rows[:, :-1], ids=np.arange(1, len(rows) + 1), groups=numbered_groups(prefix, rows[:, -1])
    )


def _contents(points: Floats, references: Ints, blocks: list[FileBlock]) -> Contents:
    first = 1
    dimension = highest_dimension(blocks)
    for block in blocks:
        block.nodes = in_fitting_order(block.kind, block.nodes - 1, points, [MEDIT, GMSH]) + 1
        if block.dimension == dimension:  # the file numbers each type from 1, but labels must be distinct
            block.ids = first + np.arange(len(block.nodes))
            first += len(block.nodes)
    return Contents(
        points=in_space(points),
        blocks=blocks,
        node_ids=np.arange(1, len(points) + 1),
        first_node=1,
        node_sets={name: rows + 1 for name, rows in numbered_groups("vertex_ref", references).items()},
    )
