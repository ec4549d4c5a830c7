"""Every type of cell in every format. Each format's node order is given by the edges' corners."""

from contextlib import nullcontext

import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import (
    ANY_CELL,
    EVERY_TYPE,
    FURTHER_SOLIDS,
    PLANE_CELLS,
    UNIT_CELLS,
    in_a_row,
    lines,
    listed,
    with_middles,
    words,
    written,
)

h5py = pytest.importorskip("h5py")
netCDF4 = pytest.importorskip("netCDF4")

TET, WEDGE, HEX, TET10 = (UNIT_CELLS[name] for name in ("tet4", "wedge6", "hex8", "tet10"))
UPRIGHTS_FIRST = with_middles(HEX, "12 23 34 41 15 26 37 48 56 67 78 85")
WEDGE_UPRIGHTS_FIRST = with_middles(WEDGE, "12 23 31 14 25 36 45 56 64")
ORDER = ["tet4", "hex20", "wedge6", "tet10", "tet4", "hex8", "hex20", "wedge15"]
WITH_SETS = [".vtu", ".msh", ".inp", ".med", ".exo"]


def row_of(names, **extras):
    return fem.Mesh(*in_a_row([ANY_CELL[name] for name in names]), **extras)


def assert_is_the_row(mesh, names):
    wanted = row_of(names)
    assert mesh.cell_types.tolist() == list(names)
    assert np.array_equal(mesh.points[mesh.cells], wanted.points[wanted.cells])


def sides(mesh, name):
    faces = mesh.faces(name)
    return sorted(zip(mesh.cell_ids[faces.cells].tolist(), faces.sides.tolist(), strict=True))


def labelled(names, cell_ids):
    plain = row_of(names)
    every = plain.faces()
    return row_of(
        names,
        node_sets={"pins": [1, 5]},
        face_sets={f"side {side}": every[every.sides == side] for side in set(every.sides.tolist())},
        cell_sets={"odd": range(1, len(names), 2)},
        node_ids=2**31 - 1 - np.arange(plain.node_count),
        cell_ids=cell_ids,
    )


def assert_same_sets(back, mesh):
    assert np.array_equal(back.node_ids, mesh.node_ids)
    assert listed(back.node_sets) == listed(mesh.node_sets)
    assert set(back.cell_ids[back.cell_sets["odd"]]) == set(mesh.cell_ids[1::2])
    assert {name: sides(back, name) for name in back.face_sets} == {name: sides(mesh, name) for name in mesh.face_sets}


@pytest.mark.parametrize(
    "names", [ORDER, *([name] * 2 for name in ("tet4", "wedge6", "tet10", "wedge15"))], ids="-".join
)
@pytest.mark.parametrize("suffix", [*WITH_SETS, ".vtk", ".xdmf"])
def test_a_round_trip_keeps_cells_order_sets_and_labels(tmp_path, suffix, names):
    mesh = labelled(names, 10 * np.arange(1, len(names) + 1))
    mesh.save(tmp_path / f"a{suffix}")
    back = fem.read_mesh(tmp_path / f"a{suffix}")
    assert_is_the_row(back, names)
    if suffix in WITH_SETS:
        assert np.array_equal(back.cell_ids, mesh.cell_ids)
        assert_same_sets(back, mesh)


LACKING = {".vtk": ["pyramid14"], ".xdmf": ["pyramid14"], ".med": ["pyramid14"], ".mesh": ["pyramid13", "quad8"]}


@pytest.mark.parametrize("cells", [FURTHER_SOLIDS, PLANE_CELLS, ["pyramid14", "tet4"], ["quad4"] * 2], ids="-".join)
@pytest.mark.parametrize("suffix", [".vtu", ".msh", ".exo", *LACKING])
def test_a_format_keeps_the_types_that_it_has_and_refuses_the_others(tmp_path, suffix, cells):
    path = tmp_path / f"a{suffix}"
    for name in set(cells) & set(LACKING.get(suffix, [])):
        with pytest.raises(fem.InputError, match=rf"has no {name} cells; save as \.vtu"):
            row_of([name]).save(path)
    names = 2 * [name for name in cells if name not in LACKING.get(suffix, [])]
    names = sorted(names) if suffix == ".mesh" else names  # which lists cells by type
    mesh = labelled(names, 10 * np.arange(1, len(names) + 1))
    mesh.save(path)
    back = fem.read_mesh(path)
    assert_is_the_row(back, names)
    if suffix in WITH_SETS:
        assert np.array_equal(back.cell_ids, mesh.cell_ids)
        assert_same_sets(back, mesh)


@pytest.mark.parametrize("cells", [FURTHER_SOLIDS, PLANE_CELLS], ids="-".join)
def test_meshio_gets_every_type_and_its_faces(cells):
    mesh = labelled(list(cells), np.arange(10, 15))
    other = mesh.to_meshio(cell_data={"number": np.arange(5)})
    faces = ["line", "line3"] if mesh.dimension == 2 else ["triangle", "quad", "triangle6", "quad8", "quad9"]
    assert [block.type for block in other.cells[5:]] == faces
    back, _, cell_data = fem.from_meshio(other)
    assert_is_the_row(back, cells)
    assert cell_data["number"].tolist() == [0, 1, 2, 3, 4]
    assert {name: sides(back, name) for name in mesh.face_sets} == {name: sides(mesh, name) for name in mesh.face_sets}


def test_a_viewer_sees_a_pyramid14_as_a_pyramid13(tmp_path, monkeypatch):
    monkeypatch.setitem(meshio._mesh.topological_dimension, "pyramid13", 3)  # which meshio 5.3 lacks
    mesh = row_of(["pyramid14"] * 2)
    mesh.save_fields(tmp_path / "a.vtu", {"u": mesh.points}, {})
    other = meshio.read(tmp_path / "a.vtu")
    assert np.array_equal(other.cells_dict["pyramid13"], mesh.cells[:, :13])
    assert np.array_equal(other.point_data["u"], mesh.points)
    assert other.field_data["numba_fem_format"].tolist() == [2]
    assert_is_the_row(fem.read_mesh(tmp_path / "a.vtu"), ["pyramid14"] * 2)


@pytest.mark.parametrize(("suffix", "count"), [(".med", 2), (".exo", 51), (".mesh", 2)])
def test_a_format_that_lists_cells_by_type_warns_of_their_new_order(tmp_path, suffix, count):
    mesh = labelled(["tet4", "wedge6"] * count, np.arange(2 * count, 0, -1))
    with pytest.warns(UserWarning, match="in another order"):
        mesh.save(tmp_path / f"a{suffix}")
    back = fem.read_mesh(tmp_path / f"a{suffix}")
    assert np.array_equal(back.cells, np.vstack([mesh.cells[::2], mesh.cells[1::2]]))
    if suffix in WITH_SETS:
        assert_same_sets(back, mesh)


def test_medit_holds_all_but_wedge15_and_hex20(tmp_path):
    row_of(names := ["hex8", "tet10", "wedge6", "tet4"]).save(tmp_path / "a.mesh")
    assert_is_the_row(back := fem.read_mesh(tmp_path / "a.mesh"), names)
    assert back.cell_ids.tolist() == [1, 2, 3, 4]
    for name in "wedge15", "hex20":
        with pytest.raises(fem.InputError, match=f"has no {name}"):
            row_of(["tet4", name]).save(tmp_path / "a.mesh")


def test_a_medit_file_that_was_cut_before_a_type_is_refused(tmp_path):
    row_of(["hex8", "tet4"]).save(path := tmp_path / "a.mesh")
    text = path.read_text()
    assert fem.read_mesh(written(path, text.partition("End")[0])).cell_count == 2
    with pytest.raises(fem.InputError, match=r"seems cut short.*vertex 9"):
        fem.read_mesh(written(path, text.partition("Tetrahedra")[0]))


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf"])
def test_another_program_finds_each_cell_with_its_value(tmp_path, monkeypatch, suffix):
    monkeypatch.setitem(meshio._mesh.topological_dimension, "wedge15", 3)  # which meshio 5.3 lacks
    names = ["tet4", "wedge6", "tet4", "hex8"] if suffix == ".xdmf" else ORDER  # meshio reads only linear mixes there
    mesh = row_of(names)
    mesh.save_fields(tmp_path / f"a{suffix}", {}, {"number": np.arange(len(names))})
    other = meshio.read(tmp_path / f"a{suffix}")
    for block, numbers in zip(other.cells, other.cell_data["number"], strict=True):
        assert np.array_equal(block.data, mesh.cells[numbers, : len(UNIT_CELLS[names[numbers[0]]])])
    assert sum(map(len, other.cells)) == len(names)


@pytest.mark.parametrize("suffix", [".msh", ".med"])
def test_a_triangle_may_repeat_any_corner(tmp_path, suffix):
    row_of(["tet4"], face_sets={"a": [[0, 1, 3, 3], [1, 1, 2, 3], [2, 0, 0, 3]]}).save(tmp_path / f"a{suffix}")
    assert fem.read_mesh(tmp_path / f"a{suffix}").face_sets["a"][:, 3].tolist() == [3, 1, 0]


def test_pieces_may_hold_different_types(tmp_path):
    points, cells = in_a_row([UNIT_CELLS[name] for name in ORDER])
    for name, some in ("a", cells[:1]), ("b", cells[1:]):
        fem.Mesh(points, some).save_fields(tmp_path / f"{name}.vtu", {"global_node": np.arange(len(points))}, {})
    index = '<VTKFile><PUnstructuredGrid><Piece Source="a.vtu"/><Piece Source="b.vtu"/></PUnstructuredGrid></VTKFile>'
    assert_is_the_row(fem.read_mesh(written(tmp_path / "all.pvtu", index)), ORDER)


def test_gmsh_orders_and_named_surfaces(tmp_path):
    tet10 = with_middles(TET, "12 23 13 14 34 24")
    hex20 = with_middles(HEX, "12 14 15 23 26 34 37 48 56 58 67 78")
    wedge15 = with_middles(WEDGE, "12 13 14 23 25 36 45 46 56")
    points, cells = in_a_row([TET, hex20, WEDGE, tet10, TET, HEX, hex20, wedge15])
    solids = [(code, 7, nodes) for code, nodes in zip([4, 17, 6, 11, 4, 5, 17, 18], cells, strict=True)]
    sheets = [(2, 1, cells[2][:3]), (9, 1, cells[3][[0, 1, 2, 4, 5, 6]]), (16, 1, cells[1][[0, 1, 2, 3, 8, 11, 13, 9]])]
    elements = [*solids, *sheets, (4, 8, cells[0][[1, 2, 0, 3]])]
    text = f"$MeshFormat\n2.2 0 8\n$EndMeshFormat\n$Nodes\n{len(points)}\n{lines(range(1, len(points) + 1), points)}"
    text += f"$EndNodes\n$Elements\n{len(elements)}\n"
    text += "".join(f"{n} {code} 1 {group} {words(nodes + 1)}\n" for n, (code, group, nodes) in enumerate(elements, 1))
    mesh = fem.read_mesh(written(tmp_path / "a.msh", text + "$EndElements\n"))
    assert_is_the_row(mesh, ORDER)
    assert listed(mesh.cell_sets) == {"volume_7": list(range(8)), "volume_8": [0]}
    assert sides(mesh, "surface_1") == [(2, 4), (3, 3), (4, 3)]
    assert mesh.points[mesh.nodes("surface_1"), 2].tolist() == [0] * (3 + 6 + 8)


def test_nastran_orders(tmp_path):
    points, cells = in_a_row([TET, UPRIGHTS_FIRST, WEDGE, TET10, TET, HEX, UPRIGHTS_FIRST, WEDGE_UPRIGHTS_FIRST])
    names = "CTETRA", "CHEXA", "CPENTA", "CTETRA", "CTETRA", "CHEXA", "CHEXA", "CPENTA", "CTRIA6"
    text = "".join(f"GRID,{n},,{words(point, ',')}\n" for n, point in enumerate(points, 1))
    for n, (name, nodes) in enumerate(zip(names, [*cells, cells[3][[0, 1, 2, 4, 5, 6]]], strict=True)):
        fields = [90 - n, 1 + n % 2, *(nodes + 1)]
        text += name + "".join(f",{words(fields[start : start + 8], ',')}\n" for start in range(0, len(fields), 8))
    mesh = fem.read_mesh(written(tmp_path / "a.bdf", text + "ENDDATA\n"))
    assert_is_the_row(mesh, ORDER)
    assert (mesh.cell_ids.tolist(), mesh.cell_sets["property_2"].tolist()) == (list(range(90, 82, -1)), [1, 3, 5, 7])
    assert sides(mesh, "property_1") == [(87, 3)]


def test_nastran_pyramids(tmp_path):
    points, cells = in_a_row([ANY_CELL["pyramid13"], ANY_CELL["pyramid5"]])
    text = "".join(f"GRID,{90 - n},,{words(point, ',')}\n" for n, point in enumerate(points))
    for n, nodes in enumerate(cells, 1):
        fields = [n, 1, *(90 - nodes)]
        text += "CPYRAM" + "".join(f",{words(fields[start : start + 8], ',')}\n" for start in range(0, len(fields), 8))
    assert_is_the_row(fem.read_mesh(written(tmp_path / "a.bdf", text + "ENDDATA\n")), ["pyramid13", "pyramid5"])


def test_medit_lists_the_centres_of_the_bottom_and_top_first(tmp_path):
    row_of(["hex27"]).save(tmp_path / "a.mesh")
    nodes = np.array((tmp_path / "a.mesh").read_text().partition("HexahedraQ2")[2].split()[1:28], int) - 1
    wanted = with_middles(HEX, "12 23 34 41 56 67 78 85 15 26 37 48 13 57 16 27 38 45 17")
    assert np.array_equal(ANY_CELL["hex27"][nodes], wanted)


@pytest.mark.parametrize("uprights", ["37 48", "48 37"])
def test_a_lagrange_hexahedron_in_the_old_order_or_the_new(tmp_path, uprights):
    points = with_middles(HEX, f"12 23 34 41 56 67 78 85 15 26 {uprights} 18 27 16 38 13 57 17")
    text = f"# vtk DataFile\n\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 27 double\n{words(points)}\nCELLS 1 28\n"
    text += f"27 {words(range(27))}\nCELL_TYPES 1\n72\n"
    assert_is_the_row(fem.read_mesh(written(tmp_path / "a.vtk", text)), ["hex27"])


@pytest.mark.parametrize("flip", [1, -1])
def test_exodus_orders_and_side_numbers(tmp_path, flip):
    hex27 = with_middles(HEX, "12 23 34 41 15 26 37 48 56 67 78 85 17 13 57 18 27 16 38")
    wedge18 = with_middles(WEDGE, "12 23 31 14 25 36 45 56 64 15 26 34")
    shapes = [TET10, WEDGE, UPRIGHTS_FIRST, WEDGE_UPRIGHTS_FIRST, hex27, wedge18, ANY_CELL["pyramid14"]]
    points, cells = in_a_row(shapes)
    numbered = ["124 234 143 132", "1254 2365 1463 132 456", "1265 2376 3487 1584 1432 5678"]
    numbered += [numbered[1], numbered[2], numbered[1], "125 235 345 415 1432"]
    faces = [(cell, side, face) for cell, its in enumerate(numbered) for side, face in enumerate(its.split(), 1)]
    arrays = {"coord": (points * [flip, 1, 1]).T} | {f"connect{n}": [nodes + 1] for n, nodes in enumerate(cells, 1)}
    for n, (cell, side, _) in enumerate(faces, 1):
        arrays |= {f"elem_ss{n}": [cell + 1], f"side_ss{n}": [side]}
    with netCDF4.Dataset(tmp_path / "a.exo", "w", format="NETCDF3_CLASSIC") as dataset:
        dataset.createDimension("num_elem", 7)
        for name, values in arrays.items():
            dimensions = [dataset.createDimension(f"{name}_{axis}", n) for axis, n in enumerate(np.shape(values))]
            dataset.createVariable(name, "f8" if name == "coord" else "i4", dimensions)[:] = values
        for number, kind in enumerate(["TETRA10", "WEDGE", "HEX20", "WEDGE15", "HEX27", "WEDGE18", "PYRAMID14"], 1):
            dataset[f"connect{number}"].elem_type = kind
    with pytest.warns(UserWarning, match="mirror image") if flip < 0 else nullcontext():
        mesh = fem.read_mesh(tmp_path / "a.exo")
    if flip > 0:
        assert_is_the_row(mesh, ["tet10", "wedge6", "hex20", "wedge15", "hex27", "wedge18", "pyramid14"])
    for n, (cell, _, face) in enumerate(faces, 1):
        assert set(mesh.faces(f"sideset_{n}").corners[0]) == {cells[cell][int(corner) - 1] for corner in face}


def test_med_turns_the_other_way_and_numbers_unlabelled_cells_through(tmp_path):
    EVERY_TYPE.save(tmp_path / "a.med")
    wanted = {
        "T10": with_middles(TET[[0, 2, 1, 3]], "12 23 31 14 24 34"),
        "PE6": WEDGE[[0, 2, 1, 3, 5, 4]],
        "P15": with_middles(WEDGE[[0, 2, 1, 3, 5, 4]], "12 23 31 45 56 64 14 25 36"),
        "H20": with_middles(HEX[[0, 3, 2, 1, 4, 7, 6, 5]], "12 23 34 41 56 67 78 85 15 26 37 48"),
    }
    with h5py.File(tmp_path / "a.med", "r+") as file:
        (step,) = file["ENS_MAA/mesh"].values()
        for code, shape in wanted.items():
            points = EVERY_TYPE.points[step[f"MAI/{code}/NOD"][:] - 1]
            assert np.array_equal(points - points[0], shape)
        for cells in step["MAI"].values():
            del cells["NUM"]
    back = fem.read_mesh(tmp_path / "a.med")
    assert back.cell_types.tolist() == ["tet4", "wedge6", "hex8", "tet10", "wedge15", "hex20"]
    assert back.cell_ids.tolist() == [1, 2, 3, 4, 5, 6]


def test_lagrange_cells_and_wedges_that_turn_either_way(tmp_path):
    for code, wedge in (13, WEDGE), (13, WEDGE[[0, 2, 1, 3, 5, 4]]), (73, WEDGE):
        points, cells = in_a_row([TET10, wedge, TET, TET10])
        text = f"# vtk DataFile\n\nASCII\nDATASET UNSTRUCTURED_GRID\nPOINTS 30 double\n{words(points)}\nCELLS 4 34\n"
        text += f"{lines(map(len, cells), cells)}CELL_TYPES 4\n71 {code} 71 24\n"
        assert_is_the_row(fem.read_mesh(written(tmp_path / "a.vtk", text)), ["tet10", "wedge6", "tet4", "tet10"])


def test_quadratic_wedges_that_all_turn_the_other_way():
    turned = with_middles(WEDGE[[0, 2, 1, 3, 5, 4]], "12 23 31 45 56 64 14 25 36")
    assert_is_the_row(fem.Mesh(*in_a_row([turned, WEDGE, turned])), ["wedge15", "wedge6", "wedge15"])
    with pytest.raises(fem.InputError, match="cell 1 is inverted"):
        fem.Mesh(*in_a_row([UNIT_CELLS["wedge15"], turned]))
