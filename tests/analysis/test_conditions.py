import numpy as np
import pytest

import numba_fem as fem
from samples import assert_close

CUBE = fem.box((1, 1, 1))


def load_vector(mesh, *loads):
    """With every node held, the reactions are minus the loads."""
    return -fem.solve(mesh, fem.Elastic(1, 0.3), [fem.Fixed(mesh.nodes()), *loads], device="cpu").reaction


def test_a_traction_on_a_trapezoid_gives_the_consistent_nodal_forces():
    mesh = CUBE.mapped(lambda p: np.column_stack([p[:, 0] * (2 - p[:, 1]), p[:, 1:]]))  # 2 wide at y = 0, 1 at y = 1
    assert_close(load_vector(mesh, fem.Traction("zmax", (0, 0, 12)))[:, 2], [0, 0, 0, 0, 5, 5, 4, 4])


def test_a_traction_that_varies_is_integrated():
    ramp = fem.Traction("zmax", lambda p: p[:, [0]] * [0, 12, 0])
    assert_close(load_vector(CUBE, ramp)[4:, 1], [1, 2, 1, 2])
    pair = fem.box((2, 1, 1), size=(2, 1, 1))
    assert_close(load_vector(pair, fem.Traction("zmin", [[4, 0, 0], [8, 0, 0]]))[:3, 0], [1, 3, 2])


@pytest.mark.parametrize("where", ["xmax", CUBE.faces(x=1), [1, 3, 5, 7, 7], CUBE.points[:, 0] == 1])
def test_a_total_force_is_shared_equally(where):
    assert_close(load_vector(CUBE, fem.Force(where, (8, 0, -4))), CUBE.points[:, [0]] * [2, 0, -1])


def test_forces_by_node_keep_their_order_and_loads_add_up():
    loads = load_vector(CUBE, fem.Force([5, 2, 5], np.diag([1, 2, 3])), fem.Force(2, (0, 1, 0)))
    assert_close(loads[[5, 2]], [[1, 0, 3], [0, 3, 0]])


def test_values_follow_the_order_of_a_named_set():
    pair = fem.box((2, 1, 1), size=(2, 1, 1))
    mesh = fem.Mesh(pair.points, pair.cells, node_sets={"floor": [2, 0]}, face_sets={"floor": pair.faces("zmin")[::-1]})
    assert_close(load_vector(mesh, fem.Force("floor", [[7, 0, 0], [1, 0, 0]]))[:3, 0], [1, 0, 7])
    assert_close(load_vector(mesh, fem.Traction("floor", [[4, 0, 0], [8, 0, 0]]))[:3, 0], [2, 3, 1])


def test_faces_of_a_box_serve_its_mapped_mesh():
    wide = CUBE.mapped(lambda p: p * [1, 3, 1])
    assert_close(load_vector(wide, fem.Traction(CUBE.faces(x=1), (1, 0, 0))).sum(axis=0), [3, 0, 0])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fem.Fixed([]), "empty selection"),
        (lambda: fem.Fixed(np.zeros(9, bool)), "empty selection"),
        (lambda: fem.Fixed(np.ones(5, bool)), "9 booleans"),
        (lambda: fem.Fixed(np.arange(9) % 2), "must have dtype bool"),
        (lambda: fem.Fixed([CUBE.faces(x=0), CUBE.faces(x=1)]), "a condition for each"),
        (lambda: fem.Fixed(lambda p: p[:, 0] == 0), "one selection"),
        (lambda: fem.Fixed([0, 9]), "node 9, which is out of range"),
        (lambda: fem.Fixed([-1]), "node -1"),
        (lambda: fem.Fixed([0.5]), "integer"),
        (lambda: fem.Fixed([0], x=True), "not a switch"),
        (lambda: fem.Fixed([0], x=np.nan), "x is nan"),
        (lambda: fem.Fixed([0, 1], x=[0, 0, 0]), r"shape \(2,\) for one per node"),
        (lambda: fem.Force([0], (1, 2)), "takes 3 numbers"),
        (lambda: fem.Force([0], 5), "takes 3 numbers"),
        (lambda: fem.Force([8], (1, 0, 0)), "node 8 is in no cell"),
        (lambda: fem.Traction([0, 1, 2, 3], (1, 0, 0)), "acts on faces"),
        (lambda: fem.Traction(CUBE.faces(x=0), (np.inf, 0, 0)), "finite"),
        (lambda: fem.Traction(CUBE.faces(x=0), lambda p: p * np.nan), "function's result"),
        (lambda: fem.Traction(fem.box((3, 3, 3)).faces(x=1), (1, 0, 0)), "other cells"),
        (lambda: fem.Fixed(fem.box((1, 2, 1)).faces(y=0)), "other cells"),
    ],
)
def test_bad_conditions(build, message):
    with pytest.raises(fem.InputError, match=message):
        load_vector(fem.Mesh(np.vstack([CUBE.points, [5, 5, 5]]), CUBE.cells), build())


def test_indices_of_nodes_and_of_cells_are_not_taken_for_each_other():
    image = fem.voxels(np.arange(1, 65).reshape(4, 4, 4) % 2 + 1)
    low = image.nodes(z=0)
    mesh = fem.Mesh(image.points, image.cells, node_sets={"low": low}, cell_sets={"odd": image.cell_sets[1]})
    for nodes in low, low[::2], mesh.node_sets["low"], image.faces("zmin").nodes:
        with pytest.raises(fem.InputError, match="Source: these are indices of nodes"):
            fem.Source(1, nodes)
        with pytest.raises(fem.InputError, match="set 'a': these are indices of nodes"):
            fem.Mesh(mesh.points, mesh.cells, cell_sets={"a": nodes})
    for cells in image.cell_sets[2], mesh.cell_sets["odd"]:
        with pytest.raises(fem.InputError, match="Fixed: these are indices of cells"):
            fem.Fixed(cells)
        with pytest.raises(fem.InputError, match="Equation: these are indices of cells"):
            fem.Equation([(cells, "x", 1)])
        with pytest.raises(fem.InputError, match="set 'a': these are indices of cells"):
            fem.Mesh(mesh.points, mesh.cells, node_sets={"a": cells})
    same_numbers = np.arange(len(low))
    assert np.array_equal(fem.Mesh(mesh.points, mesh.cells, cell_sets={"a": same_numbers}).cell_sets["a"], low)


def test_a_mask_of_zeros_and_ones_is_not_taken_for_indices():
    mesh, steel = fem.box((4, 1, 1)), fem.Elastic(1, 0.3, density=1)
    for misuse in (
        lambda: fem.solve(mesh, steel, [fem.Fixed("xmin"), fem.Gravity((0, 0, 1), [0, 0, 1, 1])], device="cpu"),
        lambda: fem.Mesh(mesh.points, mesh.cells, cell_sets={"far": [0, 0, 1, 1]}),
        lambda: fem.Mesh(mesh.points, mesh.cells, node_sets={"odd": np.arange(20) % 2}),
    ):
        with pytest.raises(fem.InputError, match="must have dtype bool"):
            misuse()
