import pickle

import numpy as np
import pytest
from hypothesis import given

import numba_fem as fem
from numba_fem.runtime import get_device
from samples import assert_close, assert_matches, model, seeds

SPACING = np.array([0.5, 1, 2])


def random_image(seed):
    labels = np.random.default_rng(seed).integers(3, size=(4, 3, 5))
    labels[0, 0, 0] = 1
    labels[1, 0, 0] = 0
    return labels


@given(seed=seeds)
def test_cells_and_nodes_run_x_fastest_and_skip_voids(seed):
    labels = random_image(seed)
    mesh = fem.voxels(labels, SPACING)
    whole = fem.box(labels.shape, labels.shape * SPACING)
    nodes, cells = np.unique(whole.cells[labels.ravel("F") > 0], return_inverse=True)
    for copy in mesh, pickle.loads(pickle.dumps(mesh)):
        assert np.array_equal(copy.points, whole.points[nodes])
        assert np.array_equal(copy.cells, cells.reshape(-1, 8))
    assert mesh.volume() == pytest.approx(np.count_nonzero(labels))


@given(seed=seeds)
def test_selections_are_those_of_the_listed_mesh(seed):
    mesh = fem.voxels(random_image(seed), SPACING)
    listed = fem.Mesh(mesh.points, mesh.cells)
    assert np.array_equal(mesh.bounds, listed.bounds)
    for where in {}, {"x": 0.5}, {"z": 0}, {"where": lambda points: points[:, 1] < 2}:
        assert np.array_equal(mesh.nodes(**where), listed.nodes(**where))
        assert np.array_equal(mesh.faces(**where).corners, listed.faces(**where).corners)
    assert np.array_equal(mesh.faces("xmin").corners, listed.faces(x=0).corners)


def test_operators_and_moduli_shaped_like_the_image(device):
    labels = random_image(0)
    mesh = fem.voxels(labels, SPACING)
    material, reference = model(mesh, "elastic")
    assert_matches(fem.matrix_free(mesh, material, device=device), reference)
    flat = labels.ravel("F")[labels.ravel("F") > 0]
    x = np.random.default_rng(0).random(mesh.points.shape)
    products = (fem.assemble_matvec(mesh, fem.Elastic(young, 0.3), x, device=device) for young in (labels, flat))
    assert_close(*products)


def test_a_zero_modulus_is_allowed_only_in_a_void():
    for mesh in fem.box((1, 1, 3)), fem.voxels([[[0, 1, 1]]]):
        with pytest.raises(fem.InputError, match=r"young must be positive, but is 0 in cell \[0, 0, 2\]"):
            fem.matrix_free(mesh, fem.Elastic([[[1, 1, 0]]], 0.3))


def test_a_side_that_no_cell_reaches_is_no_set():
    with pytest.raises(fem.InputError, match="no set named 'zmin'"):
        fem.voxels([[[0, 1]]]).faces("zmin")


def test_grey_values_above_the_threshold_are_cells_in_the_same_order():
    grey = np.random.default_rng(0).normal(0, 500, (4, 3, 5)).astype(np.int16)
    mesh = fem.voxels(grey, SPACING, threshold=-100)
    flat = grey.ravel("F")
    assert np.array_equal(mesh.cells, fem.voxels(grey > -100, SPACING).cells)
    assert np.array_equal(mesh.grey_values, flat[flat > -100])
    with pytest.raises(fem.InputError, match=r"grey value \[0, 0, 1\] is nan"):
        fem.voxels([[[1, np.nan]]], threshold=0)
    with pytest.raises(fem.InputError, match="largest grey value is 1, and the threshold 1"):
        fem.voxels([[[1, 0]]], threshold=1)


def test_loose_parts_are_told_apart_by_their_weakest_joint():
    labels = np.zeros((9, 7, 6), int)
    labels[:3, :3, :3] = 1
    labels[3, 3, :2] = labels[4, 4, 0] = 2  # on an edge, and on an edge of that
    labels[3, 3, 3] = labels[4:7, 4, 3] = 3  # on a corner, and on an edge of that
    labels[8, 0, :] = 4
    found = fem.loose_parts(labels)
    mesh = fem.voxels(labels, drop_loose=True)
    assert [sorted(sizes) for sizes in (found.on_edges, found.on_corners, found.islands)] == [[1, 2], [1, 3], [6]]
    assert np.array_equal(found.mask, labels > 1)
    assert (mesh.cell_count, list(mesh.cell_sets), repr(mesh.dropped)) == (27, [1], repr(found))
    assert fem.voxels(labels, drop_loose=True, anchors=("zmin", "zmax")).cell_count == 6


@given(seed=seeds)
def test_what_is_left_after_dropping_is_one_body(seed):
    labels = np.random.default_rng(seed).random((6, 5, 4)) < 0.35
    mesh = fem.voxels(labels, drop_loose=True)
    assert fem.Mesh(mesh.points, mesh.cells).bodies(get_device("cpu")) is None
    assert mesh.cell_count + mesh.dropped.mask.sum() == labels.sum()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([np.ones(2)], r"indexed \[x, y, z\]"),
        ([np.ones((2, 0, 2))], "shape"),
        ([np.zeros((2, 2, 2))], "every label is 0"),
        ([[[[1, -1]]]], r"labels\[0, 0, 1\] is -1"),
        ([[[[0.5]]]], "whole number"),
        ([[[[np.nan]]]], "is nan"),
        ([[[["a"]]]], "integers or booleans"),
        ([[[[1]]], 0], "spacing must be positive"),
        ([[[[1]]], (1, 2)], "spacing must be one number or three"),
    ],
)
def test_bad_images(arguments, message):
    with pytest.raises(fem.InputError, match=message):
        fem.voxels(*arguments)
