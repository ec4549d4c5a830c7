"""Plane cells, pyramids, wedge18 and hex27 in .inp files."""

import numpy as np
import pytest

import numba_fem as fem
from decks import BAR, PLATE, line_of, written
from numba_fem.elements.cell_types import CELL_TYPES, PYRAMID13, PYRAMID14, WEDGE18


@pytest.fixture
def read(tmp_path):
    return lambda text: fem.read_mesh(written(tmp_path, text))


def labels(mesh, name):
    return [set(row) for row in mesh.node_ids[mesh.faces(name).connectivity].tolist()]


def one_element(name, points, face_count):
    nodes = "".join(f"{n}, {str(point)[1:-1]}\n" for n, point in enumerate(points, 1))
    record = ",\n".join(map(str, [1, *range(1, len(points) + 1)]))
    surfaces = "".join(f"*SURFACE, NAME=S{n}\n1, S{n}\n" for n in range(1, face_count + 1))
    return f"*NODE\n{nodes}*ELEMENT, TYPE={name}\n{record}\n{surfaces}"


def test_plane_elements_give_a_plane_mesh(read):
    mesh = read(PLATE)
    assert mesh.points.tolist() == [[1, 0], [1, 1], [2, 0], [2, 1], [3, 0], [3, 1]]
    assert (mesh.cell_types.tolist(), mesh.volume()) == (["quad4"] * 2, pytest.approx(2))
    assert (labels(mesh, "Tip"), mesh.cell_sets["Second"].tolist()) == ([{5, 6}], [1])


@pytest.mark.parametrize("name", ["CPE4RH", "DCAX4", "DC2D4", "CAX4P", "S4R", "R3D4"])
def test_without_solids_any_flat_quadrilateral_is_a_cell(read, name):
    assert read(PLATE.replace("CPS4", name)).points.shape == (6, 2)


def test_z_is_kept_only_for_several_planes(read):
    raised = one_element("CPS3", [[0, 0, 5], [1, 0, 5], [0, 1, 5 + 1e-9]], 0)
    assert read(raised).dimension == 2
    assert read(f"{raised}*NODE\n4, 0, 0\n5, 1, 0\n6, 0, 1\n*ELEMENT, TYPE=CPS3\n2, 4, 5, 6\n").dimension == 3


@pytest.mark.parametrize("flip", [1, -1])
def test_edges_are_numbered_as_the_file_lists_the_corners(read, flip):
    points = np.array([[0, 0], [2, 0], [2, 2], [0, 2], [1, 0], [2, 1], [1, 2], [0, 1]]) * [flip, 1]
    mesh = read(one_element("CPS8", points.tolist(), 4))
    assert [labels(mesh, f"S{n}") for n in range(1, 5)] == [[{1, 2, 5}], [{2, 3, 6}], [{3, 4, 7}], [{4, 1, 8}]]


def test_trusses_and_free_edges_become_face_sets(read):
    lines = "*ELEMENT, TYPE=T3D2, ELSET=Foot\n7, 1, 3\n8, 5, 3\n*ELEMENT, TYPE=T3D2, ELSET=Brace\n9, 1, 4\n"
    mesh = read(f"{PLATE}{lines}*SURFACE, NAME=Rim\nFirst\n")
    assert list(mesh.face_sets) == ["Foot", "Tip", "Rim"]
    assert (labels(mesh, "Foot"), len(mesh.faces("Rim"))) == ([{1, 3}, {3, 5}], 3)


@pytest.mark.parametrize(
    ("added", "marker", "message"),
    [
        ("*ELEMENT, TYPE=CPS3\n3, 5, 6, 77", "77", "no node 77"),
        ("*NODE\n7, 4, 0, 1\n*ELEMENT, TYPE=S3\n3, 5, 7, 6", "3, 5, 7", "there are no shells"),
        ("*SURFACE, NAME=A\n1, S5", "S5", "quad4, which has faces 1 to 4 and no 5"),
    ],
)
def test_a_fault_in_a_plane_mesh_is_refused(read, added, marker, message):
    with pytest.raises(fem.InputError, match=f"{line_of(PLATE + added, marker)}.*{message}"):
        read(PLATE + added)


def test_beside_solids_plane_elements_are_cells_unless_some_mark_faces(read):
    fin = "*NODE\n13, 3, 0, 0\n*ELEMENT, TYPE=CPS3\n3, 9, 13, 10\n"
    assert read(BAR + fin).cell_types.tolist() == ["hex8", "hex8", "tri3"]
    marked = read(f"{BAR}{fin}*ELEMENT, TYPE=CPS4, ELSET=Floor\n4, 1, 5, 6, 2\n")
    assert (marked.cell_count, labels(marked, "Floor")) == (2, [{1, 2, 5, 6}])


def test_the_faces_of_c3d5(read):
    mesh = read(one_element("C3D5", [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 3]], 5))
    assert mesh.volume() == pytest.approx(1)
    faces = [{1, 2, 3, 4}, {1, 5, 2}, {2, 5, 3}, {3, 5, 4}, {4, 5, 1}]
    assert [labels(mesh, f"S{n}")[0] for n in range(1, 6)] == faces


def test_c3d27_has_its_centre_and_then_those_of_its_faces(read):
    corners = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (1, 1), (0, 1))])
    spans = "12 23 34 41 56 67 78 85 15 26 37 48 17 13 57 16 27 38 45"
    middles = [corners[[int(end) - 1 for end in span]].mean(axis=0).tolist() for span in spans.split()]
    mesh = read(one_element("C3D27", corners.tolist() + middles, 6))
    assert mesh.volume() == pytest.approx(1)
    assert [mesh.node_ids[mesh.faces(f"S{n}").connectivity[0, 8]] for n in range(1, 7)] == [22, 23, 24, 25, 26, 27]


def test_gmsh_writes_wedge18_as_c3d6_in_its_own_order(read):
    corners = np.array([[x, y, z] for z in (0, 1) for x, y in ((0, 0), (1, 0), (0, 1))])
    spans = "1 2 3 4 5 6 12 13 14 23 25 36 45 46 56 15 16 26"
    points = [corners[[int(end) - 1 for end in span]].mean(axis=0).tolist() for span in spans.split()]
    nodes = one_element("C3D6", points, 0).partition("*ELEMENT")[0]
    mesh = read(f"{nodes}*ELEMENT, type=C3D6\n1, {str([*range(1, 16)])[1:-1]},\n16, 17, 18\n")
    assert mesh.points[mesh.cells[0]].tolist() == WEDGE18.shape.nodes.tolist()


@pytest.mark.parametrize("kind", CELL_TYPES, ids=str)
def test_a_saved_cell_is_read_again_with_its_sides(tmp_path, kind):
    sides = {f"side{n}": kind.sides[[n], : 2 if kind.dimension == 2 else 4] for n in range(kind.side_count)}
    mesh = fem.Mesh(kind.shape.nodes, {kind.name: [range(kind.node_count)]}, face_sets=sides)
    if kind in (PYRAMID13, PYRAMID14):
        with pytest.raises(fem.InputError, match=f"has no {kind} cells; save as .vtu"):
            mesh.save(tmp_path / "a.inp")
        return
    mesh.save(tmp_path / "a.inp")
    again = fem.read_mesh(tmp_path / "a.inp")
    assert again.cell_types.tolist() == [kind.name]
    assert (again.points.tolist(), again.cells.tolist()) == (mesh.points.tolist(), mesh.cells.tolist())
    assert [again.faces(name).sides.tolist() for name in sides] == [[n] for n in range(kind.side_count)]
