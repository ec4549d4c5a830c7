import meshio
import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from sample_files import LEFT, PAIR, assert_is_the_pair, listed, written

IDS = 10 * np.arange(1, 13)


def small(name, *fields):
    rows = ["".join(f"{field:>8}" for field in fields[start : start + 8]) for start in range(0, len(fields), 8)]
    return f"{name:8}" + f"+{fields[0]}\n+{fields[0]:<7}".join(rows) + "\n"


def large(name, *fields):
    rows = ["".join(f"{field:>16}" for field in fields[start : start + 4]) for start in range(0, len(fields), 4)]
    return f"{name + '*':8}" + "\n$ a comment\n*       ".join(rows) + "\n"


def free(name, *fields):
    rows = [",".join(map(str, fields[start : start + 8])) for start in range(0, len(fields), 8)]
    return f"{name.lower()}," + ",+\n+,".join(rows) + "\n"


def one_line(name, *fields):
    return ", ".join(map(str, [name, *fields])) + " $ a comment\r\n"


def tabs(name, *fields):
    return name + "\n".join("".join(f"\t{field}" for field in fields[start : start + 8]) for start in (0, 8)) + "\n"


def bulk(card, system=""):
    spelled = {0: "", 1: "10.-1", 2: ".2+1"}
    nodes = [
        card("GRID", label, system, *map(spelled.get, point)) for label, point in zip(IDS, PAIR.points, strict=True)
    ]
    cells = [card("CHEXA", 7 + cell, 1 + cell, *IDS[PAIR.cells[cell]]) for cell in (0, 1)]
    return "".join([*cells, card("CQUAD4", 9, 5, *IDS[LEFT]), card("MAT1", 1, "2.1+11", "", ".3"), *nodes])


@pytest.mark.parametrize("start", ["", "SOL 101\nCEND\nSET 1 = 1,2\nGRIDS\nBEGIN BULK\n"])
@pytest.mark.parametrize("card", [small, large, free, one_line, tabs])
def test_every_field_format(tmp_path, card, start):
    mesh = fem.read_mesh(written(tmp_path / "a.bdf", start + bulk(card) + "ENDDATA\nCTETRA,1"))
    assert_is_the_pair(mesh)
    assert (mesh.node_ids.tolist(), mesh.cell_ids.tolist()) == (IDS.tolist(), [7, 8])
    assert listed(mesh.cell_sets) == {"property_1": [0], "property_2": [1]}
    assert listed(mesh.face_sets) == {"property_5": [LEFT]}


def test_included_files_and_coordinate_systems(tmp_path):
    written(tmp_path / "the mesh.blk", bulk(small))
    cards = [
        "INCLUDE 'the me\n  sh.blk'\n",
        free("GRDSET", "", 1),
        free("CORD2R", 1, 2, 0, 0, 5, 0, 0, 6, 1, 90, 5),  # its x is y, given in a cylindrical system
        free("CORD2C", 2, "", 10, 0, 0, 10, 0, 1, 11, 0, 0),
        free("CORD2S", 3, "", 0, 0, 0, 0, 0, 1, 1, 0, 0),
        free("GRID", 500, 3, 2, 60, 90),
        free("GRID", 501, 0, 1, 2, 3),
    ]
    mesh = fem.read_mesh(written(tmp_path / "a.bdf", "".join(cards) + "ENDDATA"))
    x, y, z = PAIR.points.T
    assert np.allclose(mesh.points, [*np.column_stack([10 - y, x, z + 5]), [0, 3**0.5, 1], [1, 2, 3]])


def test_an_included_file_is_found_in_any_letter_case(tmp_path):
    (tmp_path / "Parts").mkdir()
    written(tmp_path / "Parts/Mesh.bdf", bulk(small))
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.bdf", "INCLUDE 'PARTS\\MESH.BDF'\nENDDATA\n")))


def test_replicated_nodes_and_cells(tmp_path):
    cards = [
        "GRID,1,,0.,0.,0.\n=,*1,=,=,=,*.5\n=(3)\n",
        small("GRID", 11, "", "10.-1", "0.", "0.") + small("=", "*(1)", "", "=", "=", "*(5.-1)") + "=3\n",
        "GRID,21,,0.,2.,0.\n=(4),*1,,0.,=,*.5\n",
        "CPENTA,1,7,1,11,21,2,12,22\nCPENTA,*1,=,*1,*1,*1,*1,*1,*1\n=2\n",
        "FORCE,1,5,,1.,0.,0.,1.\n=,=,*10,==\n=1\nENDDATA",
    ]
    mesh = fem.read_mesh(written(tmp_path / "a.bdf", "".join(cards)))
    assert mesh.points.tolist() == [[x, y, z / 2] for x, y in [(0, 0), (1, 0), (0, 2)] for z in range(5)]
    assert (mesh.cell_ids.tolist(), mesh.volume()) == ([1, 2, 3, 4], pytest.approx(2))
    assert listed(mesh.cell_sets) == {"property_7": [0, 1, 2, 3]}


@pytest.mark.parametrize(
    "form",
    [
        "SOL 103\nINCLUDE 'alter.dmap'\nBEGIN $\nEND\nCEND\ninclude cases.dat\nBEGIN BULK\n{}ENDDATA\nINCLUDE 'old'",
        "BEGIN BULK\n{}END BULK",
        "BEGIN BULK\nINCLUDE 'parts\\ended.bdf'\nEND BULK\n",
        "CEND\nINCLUDE 'cases.dat'\nINCLUDE 'parts/begun.bdf'\nENDDATA",
        "CEND\nINCLUDE 'parts/ended.bdf'\nBEGIN BULK\nMAT1,2\nENDDATA",
        "{}PLOAD4,1,7,1.,,,,10,50,+A\n+A,,1.\n=,=,*1,==\n=,==\n=(5)\nENDDATA",
        "{}MAT1,2,,,,,,,,+A\n+B,1.\nMAT1,3,,,,,,,,+B\n+A,2.\nENDDATA",
    ],
    ids=["control", "END BULK", "backslash", "begun inside", "mesh in case control", "loads", "continuations"],
)
@pytest.mark.filterwarnings("error")
def test_what_a_mesh_does_not_need_is_skipped(tmp_path, form):
    (tmp_path / "parts").mkdir()
    written(tmp_path / "parts/begun.bdf", "BEGIN BULK\n" + bulk(small))
    written(tmp_path / "parts/ended.bdf", bulk(small) + "END BULK\n")
    assert_is_the_pair(fem.read_mesh(written(tmp_path / "a.bdf", form.format(bulk(free)))))


@pytest.mark.parametrize("rest", ["", "BEGIN BULK\nMAT1,1\n", bulk(free)], ids=["nothing", "no nodes", "not begun"])
def test_a_missing_file_that_may_hold_the_mesh(tmp_path, rest):
    with pytest.raises(fem.InputError, match=r"includes model\.bdf, which is missing"):
        fem.read_mesh(written(tmp_path / "a.bdf", f"CEND\nINCLUDE 'model.bdf'\n{rest}ENDDATA\n"))


def nodes_then_cells(card, points, cells):
    name = {4: "CTETRA", 8: "CHEXA", 15: "CPENTA"}[len(cells[0])]
    nodes = [card("GRID", node, "", *point) for node, point in enumerate(np.array(points, float).tolist(), 1)]
    return nodes, [card(name, cell, 1, *row) for cell, row in enumerate(np.add(cells, 1).tolist(), 1)]


BLOCK = fem.box((3, 3, 3), size=(3, 3, 3))
SIX_TETS = [[0, 1, 2, 6], [0, 2, 3, 6], [0, 3, 7, 6], [0, 7, 4, 6], [0, 4, 5, 6], [0, 5, 1, 6]]
TETS = np.roll(BLOCK.cells, 13, axis=0)[:, SIX_TETS].reshape(-1, 4)  # those in the middle come last


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize("card", [small, free])
@pytest.mark.parametrize("cells", [BLOCK.cells, TETS], ids=["hex8", "tet4"])
def test_whole_data_with_spare_nodes_and_no_end(tmp_path, cells, card, ending):
    spare = [[9, 9, 9], [1.5, 1.5, 1.5], [0.5, 0, 0], [3, 3, 3], [1.5, 1.5, 4]]  # the last is an RBE2's
    nodes, elements = nodes_then_cells(card, [*BLOCK.points, *spare], cells)
    text = "".join(["BEGIN BULK\n", *nodes, free("RBE2", 900, 69, 123, 64), *elements])
    with pytest.warns(UserWarning, match="no ENDDATA"):
        assert fem.read_mesh(written(tmp_path / "a.bdf", text[:-1] + ending)).volume() == pytest.approx(27)


@pytest.mark.parametrize(
    ("cells", "lost", "rest", "sign"),
    [
        (BLOCK.cells, 1, "", "no card uses GRID 64"),
        (BLOCK.cells, 9, "PSOLID,2,1\n", "no card uses GRID 49"),
        (BLOCK.cells, 9, "CHE", "last card"),
        (np.roll(BLOCK.cells, 4, axis=0), 1, "", "gap"),
        (TETS, 1, "", "gap"),
        (BLOCK.cells[:, SIX_TETS].reshape(-1, 4), 1, "", "gap"),
        (TETS, 6, "", "gap"),
        (TETS, 100, "", "no card uses"),
    ],
)
def test_data_that_was_cut_between_elements(tmp_path, cells, lost, rest, sign):
    nodes, elements = nodes_then_cells(free, BLOCK.points, cells)
    with pytest.raises(fem.InputError, match=f"seems cut short.*{sign}"):
        fem.read_mesh(written(tmp_path / "a.bdf", "".join(["BEGIN BULK\n", *nodes, *elements[:-lost], rest])))


def test_a_body_of_which_only_the_faces_are_left_is_told_from_a_shell(tmp_path):
    nodes, cells = nodes_then_cells(free, PAIR.points, PAIR.cells)
    faces = [free("CQUAD4", 100 + row, 1, *corners + 1) for row, corners in enumerate(PAIR.faces().corners)]
    with pytest.raises(fem.InputError, match=r"seems cut short.*enclose a body that has no cells"):
        fem.read_mesh(written(tmp_path / "a.bdf", "".join([*nodes, *faces, cells[0]])))
    lid = np.flatnonzero((PAIR.points[PAIR.faces().corners, 0] == PAIR.points[:, 0].max()).all(axis=1))
    del faces[lid.item()]
    with pytest.warns(UserWarning, match="no ENDDATA"):
        assert fem.read_mesh(written(tmp_path / "a.bdf", "".join([*nodes, *faces, cells[0]]))).cell_count == 1


@pytest.mark.parametrize("kind", ["tet10", "hex20"])
def test_quadratic_cells_as_meshio_writes_them(tmp_path, kind):
    mesh = box_of(kind, (2, 1, 1))
    meshio.write(tmp_path / "a.bdf", meshio.Mesh(mesh.points, mesh.to_meshio().cells[:1]))
    assert np.array_equal(fem.read_mesh(tmp_path / "a.bdf").cells, mesh.cells)


@pytest.mark.parametrize("card", [small, large, free])
@pytest.mark.parametrize("order", [1, -1], ids=["cells last", "nodes last"])
@pytest.mark.filterwarnings("ignore:.*no ENDDATA")
def test_data_that_was_cut_within_its_last_cards(tmp_path, card, order):
    points = PAIR.points + 0.125
    first, last = nodes_then_cells(card, points, PAIR.cells)[::order]
    text = "".join(first + last)
    for length in range(len(text) - len(last[-1]) - 9, len(text) + 1):
        try:
            mesh = fem.read_mesh(written(tmp_path / "a.bdf", text[:length]))
        except fem.InputError:
            assert length < len(text)
        else:
            assert np.array_equal(mesh.points[mesh.cells], points[PAIR.cells])


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        (free("CHEXA", 20, 1, *[10] * 27), "CHEXA 20 has more than 20 nodes"),
        (free("CPYRAM", 20, 1, *[10] * 9), "CPYRAM 20 has 4 of its 8 midside nodes"),
        (free("CHEXA", 20, 1, *[10] * 19), "CHEXA 20 has 11 of its 12 midside nodes"),
        (free("CHEXA", 20, 1, *IDS[:6]), "CHEXA 20 has fewer than 8 nodes"),
        (free("CHEXA", 20, 1, *IDS[:7], 5), "hexahedron 20 refers to node 5"),
        (free("CIHEX1", 20), "CIHEX1"),
        ("CHEXA 20 1 10 20\n", "out of line"),
        ("GRID    500             1. 2. 3.\n", "out of line"),
        (free("GRID", 500, "", "one"), "'ONE' in a GRID card is not a number"),
        (free("GRID", 500, 4), "coordinate system 4, which no"),
        (free("GRID", 500, 4) + free("CORD2R", 4, 4), "in terms of itself"),
        (small("CHEXA", 20, 1, *IDS[:8]).replace("\n+20", "\n+21"), r"continuation \+21"),
        (free("CHEXA", 20, 1, *IDS[:8]) + "=,*1,==\n", "must replicate a CHEXA card of one line"),
        ("GRID,500\n=(3)\n", "must replicate a GRID"),
        ("GRID,500\n=,*X\n", "cannot add 'X' to '500'"),
        ("GRID,500\n=,*1\n=(999999999999)\n", "not enough memory"),
        ("BEGIN SUPER=1\n", "separate part"),
        ("INCLUDE 'more.bdf'\n", "more.bdf, which is missing"),
        ("INCLUDE 'a.bdf'\n", "includes itself"),
    ],
)
def test_refusals(tmp_path, extra, message):
    with pytest.raises(fem.InputError, match=f"a.bdf: .*{message}"):
        fem.read_mesh(written(tmp_path / "a.bdf", bulk(small) + extra + "ENDDATA\n"))
