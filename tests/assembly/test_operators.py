"""The three operators against the NumPy references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import numba_fem as fem
from samples import (
    PHYSICS,
    TOLERANCE,
    assert_close,
    assert_matches,
    fan,
    far_apart,
    grids,
    loose_cells,
    meshes,
    model,
    scrambled,
    seeds,
)

both_operators = pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])
both_precisions = pytest.mark.parametrize("dtype", TOLERANCE)


@both_operators
@both_precisions
@pytest.mark.parametrize("physics", PHYSICS)
@given(mesh=meshes, seed=seeds, per_cell=st.booleans())
def test_any_mesh(device, make, dtype, physics, mesh, seed, per_cell):
    material, reference = model(mesh, physics, seed, per_cell)
    assert_matches(make(mesh, material, device=device, dtype=dtype), reference, seed)


@both_precisions
@pytest.mark.parametrize("physics", PHYSICS)
@given(mesh=grids, seed=seeds, per_cell=st.booleans())
def test_any_grid(device, dtype, physics, mesh, seed, per_cell):
    material, reference = model(mesh, physics, seed, per_cell)
    operator = fem.matrix_free(mesh, material, device=device, dtype=dtype)
    assert operator.on_device.kind == "voxel"
    assert_matches(operator, reference, seed)


@both_operators
@pytest.mark.parametrize("mesh", [fem.box((5, 3, 4)), scrambled((6, 5, 5))], ids=["grid", "general"])
def test_two_unknowns_a_node(device, make, mesh):
    material, reference = model(mesh, "given 2")
    assert_matches(make(mesh, material, device=device), reference)


@both_operators
@pytest.mark.parametrize(
    "build",
    [lambda: fan(300), lambda: fan(9, wedges=True), lambda: loose_cells((7, 7, 6))],
    ids=["long rows", "repeated nodes", "loose cells"],
)
def test_awkward_connectivity(device, make, build):
    mesh = build()
    material, reference = model(mesh, "elastic")
    assert_matches(make(mesh, material, device=device), reference)


@both_operators
@pytest.mark.parametrize("physics", ["elastic", "conductive"])
def test_float32_holds_for_small_bodies_far_apart(device, make, physics):
    mesh = far_apart((5, 5, 5))
    material, reference = model(mesh, physics)
    assert_matches(make(mesh, material, device=device, dtype="float32"), reference)


def test_more_groups_around_a_node_than_there_are_colours(device):
    mesh = fan(20_000)
    material, reference = model(mesh, "given")
    assert_matches(fem.matrix_free(mesh, material, device=device), reference)


@both_precisions
def test_the_operators_agree_on_a_mesh_that_fills_a_card(device, dtype):
    box = fem.box((83, 45, 37), (2, 1, 1))
    rng = np.random.default_rng(0)
    young, order = rng.uniform(1, 9, box.cell_count), rng.permutation(box.node_count)
    x = rng.standard_normal((box.node_count, 3)).astype(dtype)
    shuffled = fem.Mesh(box.points[order], np.argsort(order)[box.cells])
    material = fem.Elastic(young, 0.3)
    stored = fem.assemble(box, material, device=device, dtype=dtype) @ x
    assert_close(fem.assemble_matvec(box, material, x, device=device), stored, TOLERANCE[dtype])
    assert_close(fem.assemble_matvec(shuffled, material, x[order], device=device), stored[order], TOLERANCE[dtype])


@both_operators
@pytest.mark.parametrize(("length", "young", "offset"), [(1e-9, 2e11, 0), (1e6, 1e-6, 0), (1, 1, 1e7)])
def test_float32_holds_in_any_units_and_far_from_the_origin(device, make, length, young, offset):
    base = scrambled((4, 3, 3))
    mesh = fem.Mesh(base.points * length + offset, base.cells)
    x = np.random.default_rng(0).standard_normal((mesh.node_count, 3))
    want = young * length * (make(base, fem.Elastic(1, 0.3), device=device) @ x)
    assert_close(make(mesh, fem.Elastic(young, 0.3), device=device, dtype="float32") @ x, want, 2e-5)


@both_operators
@pytest.mark.parametrize("mesh", [fem.box((4, 3, 2)), scrambled((4, 3, 2))], ids=["grid", "general"])
def test_a_matrix_of_tenths_sums_each_component_over_the_cells_of_a_node(device, make, mesh):
    x = np.random.default_rng(0).standard_normal((mesh.node_count, 3))
    want = np.zeros_like(x)
    for node in range(mesh.node_count):
        for cell in mesh.cells[(mesh.cells == node).any(axis=1)]:
            want[node] += 0.1 * x[cell].sum(axis=0)
    tenths = fem.ElementMatrix(0.1 * np.kron(np.ones((8, 8)), np.eye(3)))
    assert_close(make(mesh, tenths, device=device) @ x, want)


def test_assembly_repeats_bit_for_bit(device):
    first, second = (
        fem.assemble(scrambled((20, 20, 20)), fem.Elastic(1, 0.3), device=device).to_scipy() for _ in range(2)
    )
    assert first.has_canonical_format
    for part in ("indptr", "indices", "data"):
        assert getattr(first, part).tobytes() == getattr(second, part).tobytes()


def test_a_grid_takes_moduli_indexed_x_y_z(device):
    mesh, young = fem.box((4, 3, 2)), np.random.default_rng(0).uniform(1, 9, (4, 3, 2))
    x_cell, y_cell, z_cell = (mesh.points[mesh.cells].mean(axis=1) * (4, 3, 2)).astype(int).T
    shaped, flat = (fem.Elastic(values, 0.3) for values in (young, young[x_cell, y_cell, z_cell]))
    assert_close(*(fem.matrix_free(mesh, material, device=device).diagonal() for material in (shaped, flat)))


def test_a_grid_given_as_arrays_gets_the_voxel_kernel_and_a_near_miss_does_not(device):
    box = fem.box((7, 5, 3), (0.7, 1, 3), origin=(1, -2, 0))
    nudged, turned = box.points.copy(), box.cells.copy()
    nudged[77, 1] += 1e-10
    turned[50] = turned[50, [1, 2, 3, 0, 5, 6, 7, 4]]
    kinds = []
    for mesh in fem.Mesh(box.points, box.cells), fem.Mesh(nudged, box.cells), fem.Mesh(box.points, turned):
        material, reference = model(mesh, "elastic")
        operator = fem.matrix_free(mesh, material, device=device)
        assert_matches(operator, reference)
        kinds.append(operator.on_device.kind)
    assert kinds == ["voxel", "matrix-free", "matrix-free"]


def test_offsets_pass_2_to_the_31(gpu):
    if fem.runtime.get_device(gpu).memory()[0] < 16e9:
        pytest.skip("needs 16 GB free on the card")
    box, material = fem.box((209, 209, 209)), fem.Elastic(1, 0.3)
    x = np.random.default_rng(0).standard_normal((box.node_count, 3), np.float32)
    stored, voxel = (make(box, material, device=gpu, dtype="float32") for make in (fem.assemble, fem.matrix_free))
    assert stored.on_device.matrix.values.size > 2**31
    want = voxel @ x
    assert_close(stored @ x, want, 2e-5)
    assert_close(stored.diagonal(), voxel.diagonal(), 2e-5)
    flipped = fem.Mesh(box.points, box.cells[::-1])  # enough patches for several waves of blocks
    assert_close(fem.assemble_matvec(flipped, material, x, device=gpu), want, 2e-5)


def test_a_mesh_large_enough_for_larger_groups_of_cells(device):
    grid, material = fem.box((53, 51, 50)), fem.Elastic(1, 0.3)
    listed, x = fem.Mesh(grid.points, grid.cells[::-1]), np.random.default_rng(0).standard_normal(grid.points.shape)
    assert_close(*(fem.assemble_matvec(mesh, material, x, device=device) for mesh in (listed, grid)))
