import base64
import lzma
import re
import zlib

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import PAIR, assert_is_the_pair, lines, words, written
from sample_markup import EXTENT, HEAD, IMAGE, array, document, half, piece, unstructured

AS_VOXEL = [0, 1, 3, 2, 4, 5, 7, 6]
POINTS = f"POINTS 12 float\n{lines(PAIR.points)}"
METADATA = "METADATA\nINFORMATION 1\nNAME L2_NORM_RANGE LOCATION vtkDataArray\nDATA 2 0 1\n\n"
MIXED = (
    f"{HEAD}UNSTRUCTURED_GRID\nFIELD FieldData 2\nTIME 1 1 double\n1.5\nnote 1 1 string\na%20b\n{POINTS}{METADATA}"
    f"CELLS 3 21\n8 {words(PAIR.cells[0, AS_VOXEL])}\n2 0 1\n8 {words(PAIR.cells[1])}\nCELL_TYPES 3\n11 3 72\n"
)
TICKS = "X_COORDINATES 3 int\n0 1 2\nY_COORDINATES 2 float\n0 1\nZ_COORDINATES 2 float\n0 1"


AXES = "".join(array("", ticks) for ticks in ([0, 1, 2], [0, 1], [0, 1]))
FILES = {
    "mixed.vtk": MIXED,
    "image.vtk": IMAGE,
    "rectilinear.vtk": f"{HEAD}RECTILINEAR_GRID\nDIMENSIONS 3 2 2\n{TICKS}",
    "structured.vtk": f"{HEAD}STRUCTURED_GRID\nDIMENSIONS 3 2 2\n{POINTS}".replace("\n", "\r\n"),
    "voxels.vtu": unstructured(piece(PAIR.points, PAIR.cells[:, AS_VOXEL], code=11)),
    "lagrange.vtu": unstructured(piece(PAIR.points, PAIR.cells, code=72)),
    "image.vti": document("ImageData", f"{EXTENT}</Piece>", 'Origin="-1 0 0" Spacing="1 1 1"'),
    "rectilinear.vtr": document("RectilinearGrid", f"{EXTENT}<Coordinates>{AXES}</Coordinates></Piece>"),
    "structured.vts": document(
        "StructuredGrid", f"{EXTENT}<Points>{array('', PAIR.points, 'Float64', 3)}</Points></Piece>"
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_every_kind_of_grid(tmp_path, name):
    assert_is_the_pair(fem.read_mesh(written(tmp_path / name, FILES[name])))


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("form", ["vtk42", "vtk51", "vtu"])
def test_files_from_meshio(tmp_path, form, binary):
    path = tmp_path / f"a.{form[:3]}"
    cells = [("line", [[0, 1]]), ("hexahedron", PAIR.cells)]
    options = {"fmt_version": f"{form[3]}.{form[4]}"} if form[3:] else {}
    getattr(meshio, form[:3]).write(path, meshio.Mesh(PAIR.points, cells), binary=binary, **options)
    assert_is_the_pair(fem.read_mesh(path))


@pytest.mark.parametrize("encoding", ["raw", "base64"])
@pytest.mark.parametrize(("compressor", "compress"), [("", None), ("ZLib", zlib.compress), ("LZMA", lzma.compress)])
def test_appended_big_endian_data(tmp_path, encoding, compressor, compress):
    data = PAIR.points.astype(">f4").tobytes()
    blocks = [compress(data[:100]), compress(data[100:])] if compress else [data]
    parts = np.array([2, 100, 44, *map(len, blocks)] if compress else [144], ">u8").tobytes(), b"".join(blocks)
    settings = 'byte_order="BigEndian" header_type="UInt64"' + f' compressor="vtk{compressor}DataCompressor"' * bool(
        compress
    )
    text = (
        f'<VTKFile type="StructuredGrid" {settings}><StructuredGrid>{EXTENT}<Points>'
        '<DataArray type="Float32" NumberOfComponents="3" format="appended" offset="4"/>'
        f'</Points></Piece></StructuredGrid><AppendedData encoding="{encoding}">\n _skip'
    )
    payload = b"".join(parts if encoding == "raw" else map(base64.b64encode, parts))
    assert_is_the_pair(
        fem.read_mesh(written(tmp_path / "a.vts", text.encode() + payload + b"</AppendedData></VTKFile>"))
    )


def test_a_turned_image(tmp_path):
    text = document("ImageData", f"{EXTENT}</Piece>", 'Origin="0 0 5" Spacing="2 3 4" Direction="0 -1 0 1 0 0 0 0 1"')
    assert fem.read_mesh(written(tmp_path / "a.vti", text)).bounds.tolist() == [[-3, 2, 5], [0, 6, 9]]


def test_ghost_and_blanked_cells_are_left_out(tmp_path):
    ghosts = unstructured(piece(PAIR.points, PAIR.cells, f"<CellData>{array('vtkGhostType', [1, 0])}</CellData>"))
    blanked = IMAGE + "FIELD FieldData 1\nvtkGhostType 1 2 unsigned_char\n32 0\n"
    for name, text in ("a.vtu", ghosts), ("a.vtk", blanked):
        assert np.array_equal(fem.read_mesh(written(tmp_path / name, text)).cells, PAIR.cells[1:])


def test_pieces_are_joined_where_their_nodes_coincide(tmp_path):
    with pytest.warns(UserWarning, match="2 pieces were joined at 4 nodes"):
        mesh = fem.read_mesh(written(tmp_path / "a.vtu", unstructured(half(0), half(1))))
    assert (mesh.node_count, len(mesh.faces())) == (12, 10)
    assert np.array_equal(mesh.points[mesh.cells], PAIR.points[PAIR.cells])


def test_pieces_are_joined_where_their_nodes_differ_by_rounding(tmp_path):
    nodes, cell = np.unique(PAIR.cells[1], return_inverse=True)
    rounded = piece(PAIR.points[nodes] * (1 + 3e-7), cell.reshape(1, 8))
    with pytest.warns(UserWarning, match="2 pieces were joined at 4 nodes"):
        mesh = fem.read_mesh(written(tmp_path / "a.vtu", unstructured(half(0), rounded)))
    assert (mesh.node_count, len(mesh.faces())) == (12, 10)


def test_listed_pieces_are_joined_by_their_global_numbers(tmp_path):
    for cell in 0, 1:
        numbers = f'<PointData GlobalIds="n">{array("n", PAIR.cells[cell])}</PointData>'
        written(tmp_path / f"{cell}.vtu", unstructured(half(cell, numbers)))
    index = document("PUnstructuredGrid", '<Piece Source="0.vtu"/><Piece Source="1.vtu"/>')
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.pvtu", index)))


def test_face_sets_do_not_outlive_the_cells_that_they_were_saved_with(tmp_path):
    PAIR.save(tmp_path / "a.vtu")
    before, _, rest = (tmp_path / "a.vtu").read_text().partition("<Piece")
    for cells, count in (PAIR.cells, 6), (PAIR.cells[1:], 0):
        text = before + piece(PAIR.points, cells) + rest.partition("</Piece>")[2]
        assert len(fem.read_mesh(written(tmp_path / "b.vtu", text)).face_sets) == count


def test_a_cell_listed_twice_is_refused(tmp_path):
    with pytest.raises(fem.InputError, match="cell 2 has the same corners as cell 0"):
        fem.read_mesh(written(tmp_path / "a.vtu", unstructured(piece(PAIR.points, PAIR.cells[[0, 1, 0]]))))


def test_labels_that_repeat_are_dropped_with_a_warning(tmp_path):
    text = unstructured(piece(PAIR.points, PAIR.cells, f"<CellData>{array('cell_id', [7, 7])}</CellData>"))
    with pytest.warns(UserWarning, match="label 7 is used twice"):
        assert fem.read_mesh(written(tmp_path / "a.vtu", text)).cell_ids.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.vtk", MIXED.replace("11 3 72", "11 3 42"), "type polyhedron"),
        ("a.vtk", MIXED.replace("11 3 72", "11 12 12"), "cell 1 is a hexahedron, but has 2 nodes"),
        ("a.vtk", MIXED.replace("POINTS 12", "POINTS 11"), "a count is wrong"),
        ("a.vtk", MIXED.partition("CELL_TYPES")[0], "no CELL_TYPES"),
        ("a.vtk", IMAGE.replace("3 2 2", "300 2 2"), "DIMENSIONS .* do not agree"),
        ("a.vtk", HEAD + "STRUCTURED_POINTS\nDIMENSIONS 3 1 1\n", "no solid or plane cells"),
        ("a.vtk", HEAD + "POLYDATA\n", "DATASET is POLYDATA"),
        ("a.vti", FILES["image.vti"].replace("1 3 0 1 0 1", "0 99999 0 99999 0 99999"), "too many"),
        ("a.vtu", unstructured(piece(PAIR.points, [[0] * 64], code=72)), "type hexahedron64"),
        ("a.vtu", unstructured(piece(PAIR.points, [[0] * 20], code=72)), "VTK type 72"),
        ("a.vtu", unstructured(piece(PAIR.points, [range(10)], code=78)), "VTK type 78"),
        ("a.vtu", unstructured(piece(PAIR.points, PAIR.cells + 1)), "refers to node 12"),
        ("a.vtu", FILES["lagrange.vtu"].replace('Cells="2"', 'Cells="1"'), "2 values where 1 are declared"),
        ("a.vtu", unstructured(half(0), piece(np.tile(PAIR.points, (2, 1)), PAIR.cells[1:])), "cannot be joined"),
        ("a.pvtu", document("PUnstructuredGrid", '<Piece Source="0.vtu"/>'), "piece 0.vtu is missing"),
    ],
    ids=lambda value: value[:30] if "<" not in value and "#" not in value else "",
)
def test_refusals(tmp_path, name, text, message):
    with pytest.raises(fem.InputError, match=f"{name}: .*{message}"):
        fem.read_mesh(written(tmp_path / name, text))


def test_a_later_layout_of_sets_is_refused(tmp_path):
    fem.box((1, 1, 1)).save(tmp_path / "a.vtu")
    text = (tmp_path / "a.vtu").read_text(encoding="utf-8")
    written(tmp_path / "later.vtu", re.sub(r'(Name="numba_fem_format"[^>]*)"binary">[^<]*', r'\1"ascii">3', text))
    with pytest.raises(fem.InputError, match="written by a later numba-fem"):
        fem.read_mesh(tmp_path / "later.vtu")
