import meshio
import numpy as np
import pytest

import numba_fem as fem
from sample_files import EVERY_TYPE, LEFT, MIDDLE, PAIR, UNIT_CELLS, assert_is_the_pair, listed

STEEL = fem.Elastic(100, 0, density=1)


def test_a_round_trip_of_every_type_with_sets_labels_and_fields():
    faces = EVERY_TYPE.faces()
    mesh = fem.Mesh(
        EVERY_TYPE.points,
        EVERY_TYPE.cells,
        node_sets={"pins": [3, 40]},
        face_sets={"skin": faces, "some": faces[::5]},
        cell_sets={"some": [1, 5], "none": []},
        node_ids=100 + np.arange(EVERY_TYPE.node_count),
        cell_ids=[9, 8, 7, 6, 5, 4],
    )
    other = mesh.to_meshio({"height": mesh.points[:, 2]}, {"place": np.arange(6.0)})
    kinds = ["hexahedron20", "tetra", "wedge", "tetra10", "hexahedron", "wedge15"]
    assert [block.type for block in other.cells] == [*kinds, "triangle", "quad", "triangle6", "quad8"]
    for block, places in zip(other.cells, other.cell_data["place"], strict=True):  # each cell starts at x = 2 place
        assert np.array_equal(other.points[block.data, 0].min(axis=1) // 2, places)
    for block in other.cells[-2:]:
        corners, middles = np.split(other.points[block.data], 2, axis=1)
        assert np.allclose(middles, (corners + np.roll(corners, -1, axis=1)) / 2)

    back, point_data, cell_data = fem.from_meshio(other)
    assert np.array_equal(back.points, mesh.points)
    assert np.array_equal(back.cells, mesh.cells)
    assert (back.node_ids.tolist(), back.cell_ids.tolist()) == (mesh.node_ids.tolist(), [9, 8, 7, 6, 5, 4])
    assert (listed(back.node_sets), listed(back.cell_sets)) == ({"pins": [3, 40]}, {"some": [1, 5]})
    assert back.face_sets.keys() == {"skin", "some"}
    for name in back.face_sets:
        assert sorted(back.faces(name).connectivity.tolist()) == sorted(mesh.faces(name).connectivity.tolist())
    assert np.array_equal(point_data["height"], mesh.points[:, 2])
    assert cell_data["place"].tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("kind", UNIT_CELLS)
def test_meshio_writes_each_type_in_the_order_that_gmsh_files_have(tmp_path, kind):
    points = UNIT_CELLS[kind]
    meshio.write(tmp_path / "a.msh", fem.Mesh(points, [range(len(points))]).to_meshio(), "gmsh22", binary=False)
    back = fem.read_mesh(tmp_path / "a.msh")
    assert np.array_equal(back.points[back.cells[0]], points)


@pytest.mark.parametrize("suffix", [".msh", ".vtu", ".med"])
@pytest.mark.filterwarnings("ignore:.*mirror image")  # meshio leaves MED's order as it is
def test_sets_in_the_forms_that_meshio_reads(tmp_path, suffix):
    sets = {"cell_sets": {"all": [0, 1], "second": [1]}, "face_sets": {"left": [LEFT]}}
    fem.Mesh(PAIR.points, PAIR.cells, node_sets={"pin": [4]}, **sets).save(tmp_path / f"a{suffix}")
    mesh = fem.from_meshio(meshio.read(tmp_path / f"a{suffix}", "gmsh" if suffix == ".msh" else None)).mesh
    assert_is_the_pair(mesh)
    assert (listed(mesh.cell_sets), listed(mesh.node_sets)) == (sets["cell_sets"], {"pin": [4]})
    assert listed(mesh.face_sets) == ({} if suffix == ".vtu" else sets["face_sets"])


def test_physical_tags_of_msh_2_and_other_integers():
    blocks = [("quad", [LEFT, MIDDLE]), ("hexahedron", PAIR.cells[[0, 0, 1]]), ("line", np.empty((0, 2), int))]
    cell_data = {
        "gmsh:physical": [[1, 0], [1, 4, 4], []],
        "gmsh:geometrical": [[1, 2], [1, 1, 2], []],
        "grade": [[3, 3], [5, 5, 6], []],
    }
    other = meshio.Mesh(PAIR.points, blocks, cell_data=cell_data, field_data={"left": [1, 2], "steel": [1, 3]})
    mesh, _, fields = fem.from_meshio(other)
    assert_is_the_pair(mesh)
    assert listed(mesh.cell_sets) == {"steel": [0], "volume_4": [0, 1], "grade_5": [0], "grade_6": [1]}
    assert listed(mesh.face_sets) == {"left": [LEFT], "grade_surface_3": [LEFT, MIDDLE]}
    assert fields["grade"].tolist() == [5, 6]


def test_results_and_modes():
    result = fem.solve(PAIR, STEEL, [fem.Fixed("xmin"), fem.Traction("xmax", (5, 0, 0))], device="cpu")
    other = result.to_meshio()
    assert other.point_data["displacement"] == pytest.approx(PAIR.points * [0.05, 0, 0])
    assert np.concatenate(other.cell_data["cell_von_mises"]) == pytest.approx(5)
    other.points += other.point_data["displacement"]  # they are copies
    assert list(result.to_meshio(["reaction"]).point_data) == ["reaction"]

    modes = fem.modes(PAIR, STEEL, [fem.Fixed("xmin")], 2, device="cpu")
    assert np.array_equal(list(modes.to_meshio().point_data.values()), modes.shapes)


def test_calls_that_take_our_mesh_say_how_to_convert():
    other = PAIR.to_meshio()
    for call in fem.Mesh, fem.read_mesh, lambda m: fem.Mesh(m.points, m.cells), lambda m: fem.solve(m, STEEL, []):
        with pytest.raises(fem.InputError, match=r"from_meshio\(m\)\.mesh"):
            call(other)


def pair(**options):
    return meshio.Mesh(PAIR.points, [("hexahedron", PAIR.cells)], **options)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ("a.msh", "use read_mesh"),
        (meshio.Mesh(PAIR.points[:, :2], [("hexahedron", PAIR.cells)]), "only 2 coordinates"),
        (meshio.Mesh(PAIR.points, [("quad", [LEFT])]), "no solid cells"),
        (meshio.Mesh(PAIR.points, [("hexahedron", PAIR.cells), ("tetra20", [[0] * 20])]), "type tetra20"),
        (meshio.Mesh(PAIR.points, [("tetra", PAIR.cells)]), "8 nodes each, not 4"),
        (meshio.Mesh(PAIR.points, [("hexahedron", PAIR.cells + 1)]), "refers to node 12"),
        (pair(cell_sets={"a": [[2]]}), "cell set 'a', in block 0, must be .* 0 to 1"),
        (pair(point_sets={"a": [-1]}), "point set 'a'"),
    ],
    ids=range(8),
)
def test_refusals(other, message):
    with pytest.raises(fem.InputError, match=message):
        fem.from_meshio(other)
