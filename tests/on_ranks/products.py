from unittest.mock import patch

import numpy as np
import pytest
from mpi4py import MPI

import numba_fem as fem
from element_meshes import box_of
from numba_fem.parallel import mpi
from numba_fem.runtime import HostBuffer, get_device
from numba_fem.runtime.device.cpu import Cpu
from on_ranks import COMM, small_pairs, spread
from samples import TOLERANCE, assert_close, model, scrambled


def assert_rows(part, got, whole, tolerance=1e-12):
    assert got.shape == whole[part.global_nodes].shape
    assert np.abs(got - whole[part.global_nodes]).max(initial=0) <= tolerance * np.abs(whole).max()


def check_every_operator_gives_its_rows_of_the_reference():
    for mesh, part in small_pairs():
        for physics, dtype in (
            ("elastic", "float64"),
            ("elastic", "float32"),
            ("conductive", "float64"),
            ("given", "float64"),
        ):
            material, reference = model(mesh, physics)
            x = np.random.default_rng(0).standard_normal(reference.shape[0]).reshape(mesh.node_count, -1).astype(dtype)
            wanted, mine, tolerance = (reference @ x.ravel()).reshape(x.shape), x[part.global_nodes], TOLERANCE[dtype]
            assert_rows(part, fem.assemble_matvec(part, material, mine), wanted, tolerance)
            for make in fem.matrix_free, fem.assemble:
                operator = make(part, material, dtype=dtype)
                assert_rows(part, operator.apply(mine, np.full_like(mine, np.nan)), wanted, tolerance)
                assert_rows(part, (operator @ (2 * mine).ravel()).reshape(mine.shape), 2 * wanted, tolerance)
                assert_rows(
                    part, operator.diagonal().reshape(mine.shape), reference.diagonal().reshape(x.shape), tolerance
                )
            assert_rows(part, (operator.to_scipy() @ x.ravel()).reshape(mine.shape), wanted, tolerance)


def check_transposes_sums_columns_and_masses():
    for mesh, part in small_pairs():
        material, reference = model(mesh, "given")
        density = 1.0 + np.arange(mesh.cell_count)
        X = np.random.default_rng(0).standard_normal((mesh.node_count, 3, 2))
        mine = X[part.global_nodes].reshape(-1, 2)
        for options in {}, {"matrix_free": True}, {"lumped": True}:
            M = fem.mass_matrix(part, material, density=density, **options)
            whole = fem.mass_matrix(mesh, material, density=density, **options)
            operator = fem.matrix_free(part, material).T - 2 * M
            wanted = (reference.T - 2 * whole) @ X.reshape(-1, 2)
            assert_rows(part, (operator @ mine).reshape(-1, 6), wanted.reshape(-1, 6))
        if COMM.size > 1:
            with pytest.raises(fem.InputError, match="other ranks"):
                operator.rmatvec(mine[:, 0])
        matrices = fem.element_matrices(mesh, material)[part.global_cells]
        assert np.array_equal(fem.element_matrices(part, material), matrices)


def check_an_array_of_loads():
    steel = fem.Elastic(210, 0.3)
    for mesh in box_of("hex8", (4, 2, 2), shift=0.1), box_of("tet4", (4, 2, 2)):
        wanted = fem.solve(mesh, steel, [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=1), (1, 0, 0))])
        part = spread(mesh)
        solver, pull = fem.Solver(part, steel, [fem.Fixed(part.faces(x=0))]), fem.Traction(part.faces(x=1), (1, 0, 0))
        for f in fem.load_vector(part, steel, pull), solver.load_vector(pull):
            assert_rows(part, solver.solve(f).displacement, wanted.displacement, 1e-7)


def check_a_material_may_list_the_local_cells_or_be_an_image():
    rng = np.random.default_rng(0)
    young, labels = rng.uniform(1, 2, (5, 4, 3)), rng.random((5, 4, 3)) < 0.8
    for mesh in fem.box(young.shape), fem.voxels(labels):
        part, x = spread(mesh), rng.standard_normal((mesh.node_count, 3))
        wanted, flat = fem.assemble_matvec(mesh, fem.Elastic(young, 0.3), x), young.ravel("F")[mesh.image_cells()]
        for values in young, flat, flat[part.global_cells]:
            assert_rows(part, fem.assemble_matvec(part, fem.Elastic(values, 0.3), x[part.global_nodes]), wanted)


def check_a_box_keeps_the_voxel_kernel_and_lists_no_points():
    for part in fem.box((8, 8, 8), comm=COMM), spread(fem.box((8, 8, 8))):
        assert fem.matrix_free(part, fem.Conductive(1)).on_device.kind == "distributed voxel"
        fem.solve(
            part,
            fem.Elastic(1, 0.3),
            [fem.Fixed(part.faces(x=0)), fem.Force("xmax", (1, 0, 0))],
            preconditioner="multigrid",
        )
        assert not vars(part.local).keys() & {"_points", "_cells"}


def check_a_copy_engine_would_send_what_the_kernel_does():
    used = []

    def by_spans(device, kernel, spans):
        def copy(arrays):
            source, target = (array.view(np.uint8) for array in arrays)
            target[:] = np.concatenate([source[:0], *(source[start:][:length] for start, length in spans)])

        used.append(spans)
        return copy

    mesh, material = fem.box((3, 3, 11)), fem.Elastic(1, 0.3)
    x = np.random.default_rng(0).standard_normal((mesh.node_count, 3))
    with patch.object(Cpu, "copying_spans", by_spans):
        part = spread(mesh)
        product = fem.assemble_matvec(part, material, x[part.global_nodes], device="cpu")
    assert used
    for got in product, fem.assemble_matvec(part, material, x[part.global_nodes]):
        assert_rows(part, got, fem.assemble_matvec(mesh, material, x))


def check_our_messages_pass_the_users_by():
    mesh, theirs = scrambled((4, 4, 4)), np.zeros(1)
    waiting = COMM.Irecv(theirs, MPI.ANY_SOURCE, MPI.ANY_TAG)
    part = spread(mesh)
    product = fem.assemble_matvec(part, fem.Conductive(1), part.points[:, 0])
    assert_rows(part, product, fem.assemble_matvec(mesh, fem.Conductive(1), mesh.points[:, 0]))
    assert not waiting.Test()
    COMM.Barrier()
    COMM.Send(np.array([7.0]), (COMM.rank + 1) % COMM.size, 0)
    waiting.Wait()
    assert theirs == 7


def check_halves_of_the_ranks_work_apart():
    half = COMM.Split(COMM.rank % 2)
    part = fem.box((3, 3, 3 + COMM.rank % 2), comm=half)
    forces = fem.assemble_matvec(part, fem.Conductive(2), part.points[:, 0])
    assert_close(half.allreduce(forces @ part.points[:, 0]), 2.0)


def check_device_arrays_and_device_pointers():
    """A plain MPI can read the device pointers of registered memory, so those stand in for a CUDA-aware one's."""
    device, mesh = get_device(), scrambled((5, 5, 5))
    part, x = spread(mesh), np.random.default_rng(0).standard_normal((mesh.node_count, 3))
    material, reference = model(mesh, "elastic")
    for is_aware in False, True:
        with (
            patch.object(mpi, "is_cuda_aware", return_value=is_aware),
            patch.object(device, "shareable", lambda size, dtype: HostBuffer(size, dtype).device_array),
        ):
            operator = fem.matrix_free(part, material)
        source, out = device.upload(x[part.global_nodes]), device.empty(3 * part.node_count, np.float64)
        for _ in range(12):  # past the point where the pieces replay graphs
            operator.apply(source, out)
        assert_rows(part, device.download(out).reshape(-1, 3), (reference @ x.ravel()).reshape(-1, 3))
