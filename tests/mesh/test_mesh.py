import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given

import numba_fem as fem
from reference import hex8
from samples import assert_close, meshes

BLOCK = fem.box((3, 2, 2))


def changed(array, where, value):
    array = array.astype(np.result_type(array, np.asarray(value)))
    array[where] = value
    return array


def test_a_box_is_numbered_x_fastest_in_vtk_order():
    mesh = fem.box((2, 1, 1), size=(4, 1, 3), origin=(10, 0, 0))
    assert mesh.points.tolist() == [[x, y, z] for z in (0, 3) for y in (0, 1) for x in (10, 12, 14)]
    assert mesh.cells.tolist() == [[0, 1, 4, 3, 6, 7, 10, 9], [1, 2, 5, 4, 7, 8, 11, 10]]
    assert mesh.volume() == 12


def test_a_large_box_lists_no_points_to_be_selected_on_or_multiplied_with():
    fem.matrix_free(BLOCK, fem.Elastic(1, 0.3), device="cpu")  # compiles
    tracemalloc.start()
    mesh = fem.box((400, 400, 400))
    found = len(mesh.faces(x=0)), len(mesh.nodes(y=1, z=0.5)), mesh.volume(), repr(mesh)
    fem.matrix_free(mesh, fem.Elastic(1, 0.3), device="cpu")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == (160_000, 401, 1, "<Mesh: 64,481,201 nodes, 64,000,000 hex8 cells>")
    assert peak < mesh.node_count * 8  # less than one coordinate of each


@given(mesh=meshes)
def test_volume(mesh):
    want = sum(volumes.sum() for *_, volumes in hex8.gauss_points(mesh.points, mesh.cells, order=3))
    assert mesh.volume() == pytest.approx(want, rel=1e-13)


def test_lists_strides_and_any_integer_type_are_accepted_and_copied():
    points = np.asfortranarray(BLOCK.points)
    for cells in BLOCK.cells.tolist(), BLOCK.cells.astype(np.uint8), np.repeat(BLOCK.cells.astype(">i8"), 2, 1)[:, ::2]:
        mesh = fem.Mesh(points, cells)
        assert np.array_equal(mesh.cells, BLOCK.cells)
    points[:] = 0
    assert np.array_equal(mesh.points, BLOCK.points)


@pytest.mark.parametrize("mesh", [BLOCK, fem.Mesh(BLOCK.points, BLOCK.cells[::-1])])
def test_a_mesh_is_immutable_also_after_pickling(device, mesh):
    fem.assemble_matvec(mesh, fem.Conductive(1), mesh.points[:, 0], device=device)
    for version in mesh, pickle.loads(pickle.dumps(mesh)):
        assert np.array_equal(version.points, BLOCK.points)
        for name in ("points", "cells"):
            with pytest.raises(ValueError, match="read-only"):
                getattr(version, name)[0] = 0
            with pytest.raises(AttributeError):
                setattr(version, name, None)


@pytest.mark.parametrize(
    ("points", "cells", "message"),
    [
        (BLOCK.points[:, :1], BLOCK.cells, r"points must have shape \(nodes, 3\)"),
        (BLOCK.points, BLOCK.cells[:, :7], r"cells must have shape \(cells, nodes of each\)"),
        (BLOCK.points, BLOCK.cells[:0], "at least one cell"),
        (BLOCK.points, BLOCK.cells + 0.0, "integer"),
        (BLOCK.points, changed(BLOCK.cells, (7, 2), 36), "cell 7 refers to node 36"),
        (BLOCK.points, changed(BLOCK.cells, (3, 0), -1), "cell 3 refers to node -1"),
        (BLOCK.points, changed(BLOCK.cells, (3, 0), 2**32 + 4), "cell 3 refers to node 4294967300"),
        (changed(BLOCK.points, (9, 2), np.nan), BLOCK.cells, r"points\[9, 2\] is nan"),
        (changed(BLOCK.points, (9, 2), np.inf), BLOCK.cells, r"points\[9, 2\] is inf"),
        (BLOCK.points, changed(BLOCK.cells, 4, np.roll(BLOCK.cells[4], 4)), "cell 4 is inverted: .* mirror"),
        (
            BLOCK.points,
            changed(BLOCK.cells, 5, BLOCK.cells[5, [0, 1, 3, 2, 4, 5, 7, 6]]),
            "cell 5 is inverted or collapsed",
        ),
        (BLOCK.points, changed(BLOCK.cells, 6, np.tile(BLOCK.cells[6, :4], 2)), "cell 6 is inverted or collapsed"),
        (
            BLOCK.points @ [[0.1, 0.2, 0.3], [0.7, 0.1, 0.8], [0.8, 0.3, 1.1]],
            BLOCK.cells,
            r"cell 0 .*collapsed.*11 more",
        ),
    ],
)
def test_bad_meshes(points, cells, message):
    with pytest.raises(fem.InputError, match=message):
        fem.Mesh(points, cells)


@pytest.mark.parametrize("corner", range(8))
def test_a_bad_corner_alone_only_warns(corner):
    cube = fem.box((1, 1, 1))
    dented = changed(cube.points, corner, 0.5 + 0.2 * (cube.points[corner] - 0.5))
    with pytest.warns(UserWarning, match="cell 0 has det J <= 0 at a corner"):
        fem.Mesh(dented, cube.cells)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((2, 2),), "three positive integers"),
        (((2, 0, 2),), "three positive integers"),
        (((2.5, 2, 2),), "three positive integers"),
        (((2, 2, 2), (1, -1, 1)), "size must be positive"),
        (((2, 2, 2), (1, 1)), "one number or three"),
        (((2, 2, 2), 1e-3, 1e15), "range of float64"),
        (((2, 2, 2), 1e-120), "range of float64"),
        (((2, 2, 2), 1, (0, np.nan, 0)), "origin"),
    ],
)
def test_bad_boxes(arguments, message):
    with pytest.raises(fem.InputError, match=message):
        fem.box(*arguments)


def test_a_mapping_moves_the_points_and_keeps_the_sets():
    def stretch(points):
        points[:, 0] *= 3  # in place, as people write it
        return points

    mesh = BLOCK.mapped(stretch)
    assert_close(mesh.points, BLOCK.points * [3, 1, 1])
    assert np.array_equal(mesh.faces("xmax").corners, mesh.faces(x=3).corners)
    with pytest.raises(fem.InputError, match="inverted"):
        BLOCK.mapped(lambda points: -points)
    with pytest.raises(fem.InputError, match="35 points for 36 nodes"):
        BLOCK.mapped(lambda points: points[1:])
