"""A text file reads the same however it was saved."""

import pytest

import numba_fem as fem
from sample_files import PAIR, assert_is_the_pair, lines, written
from sample_markup import CELLS, IMAGE, XYZ, array, grid, item, piece, unstructured, xdmf

NODES = range(1, 13)
CORNERS = PAIR.cells + 1
GRIDS = "".join(f"GRID    {n:8}        {x:8}{y:8}{z:8}\n" for n, (x, y, z) in enumerate(PAIR.points.tolist(), 1))
HEXAS = "".join(
    "CHEXA   {:8}       1{:8}{:8}{:8}{:8}{:8}{:8}+Ä\n+Ä      {:8}{:8}\n".format(n, *row)
    for n, row in enumerate(CORNERS, 1)
)
# The text, and the cell sets.
TEXTS = {
    "a.msh": (
        '$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$PhysicalNames\n1\n3 1 "Güte €"\n$EndPhysicalNames\n'
        f"$Nodes\n12\n{lines(NODES, PAIR.points)}$EndNodes\n"
        f"$Elements\n2\n{lines([1, 2], [[5, 1, 1]] * 2, CORNERS)}$EndElements\n",
        ["Güte €"],
    ),
    "a.vtk": (IMAGE + "SCALARS Güte int\nLOOKUP_TABLE default\n1 1\n", ["Güte_1"]),
    "a.mesh": (
        f"# Güte\nMeshVersionFormatted 2\nVertices 12\n{lines(PAIR.points, [0] * 12)}"
        f"Hexahedra 2\n{lines(CORNERS, [1, 1])}End",
        ["ref_1"],
    ),
    "a.bdf": (f"BEGIN BULK\n$ Güte\nINCLUDE 'Knöten.blk'\n{HEXAS}ENDDATA", ["property_1"]),
}
SAVED = {
    "UTF-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "Windows-1252 and Ctrl-Z": lambda text: text.replace("\n", "\r\n").encode("cp1252") + b"\x1a",
    "CR": lambda text: text.replace("\n", "\r").encode(),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("name", TEXTS)
@pytest.mark.filterwarnings("error")
def test_encodings_and_line_ends(tmp_path, name, saved):
    text, sets = TEXTS[name]
    written(tmp_path / "Knöten.blk", SAVED[saved](GRIDS))
    mesh = fem.read_mesh(written(tmp_path / name, SAVED[saved](text)))
    assert_is_the_pair(mesh)
    assert list(mesh.cell_sets) == sets


MARKUP = {
    "a.vtu": unstructured(piece(PAIR.points, PAIR.cells, f"<CellData>{array('Güte', [1, 1])}</CellData>")),
    "a.xmf": xdmf(grid(CELLS, XYZ, f'<Attribute Name="Güte" Center="Cell">{item([1, 1])}</Attribute>')),
}


@pytest.mark.parametrize("name", MARKUP)
def test_xml_is_in_the_encoding_that_it_declares(tmp_path, name):
    for codec, declared in ("utf-8-sig", "UTF-8"), ("utf-16", "UTF-16"), ("cp1252", "windows-1252"):
        content = f'<?xml version="1.0" encoding="{declared}"?>{MARKUP[name]}'.encode(codec)
        assert list(fem.read_mesh(written(tmp_path / name, content)).cell_sets) == ["Güte_1"]
    with pytest.raises(fem.InputError, match="not XML in the encoding that it declares"):
        fem.read_mesh(written(tmp_path / name, MARKUP[name].encode("cp1252")))
