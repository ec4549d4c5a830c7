from unittest.mock import patch

import numpy as np

import numba_fem as fem
from numba_fem.linalg.multigrid.options import multigrid_options
from numba_fem.solvers import method
from on_ranks import COMM, spread
from samples import CLAMP, STEEL, TIP, assert_close, distorted


def shuffled(shape, size=(1, 1, 1)):
    mesh, rng = distorted(shape, size), np.random.default_rng(0)
    order = rng.permutation(mesh.node_count)
    return fem.Mesh(mesh.points[order], np.argsort(order)[mesh.cells[rng.permutation(mesh.cell_count)]])


def deep_levels():
    """So that a small mesh has several levels that are distributed."""
    return multigrid_options(dense_limit=30, replication_limit=0, slab_nodes=100)


def elastic(mesh):
    supports = [fem.Fixed(mesh.faces(x=0)), fem.Fixed(mesh.nodes(y=0), y=lambda points: 0.01 * points[:, 0])]
    loads = [fem.Traction(mesh.faces(z=0), lambda points: points), fem.Force(mesh.faces(y=0), (1, 2, 3))]
    return fem.Elastic(100 + np.random.default_rng(0).uniform(0, 900, mesh.total_cells), 0.3), supports + loads


def heat(mesh):
    return fem.Conductive(3), [fem.Temperature(mesh.faces(x=0), 20), fem.Flux(mesh.faces(z=0), 50)]


def compare(mesh, part, case=elastic, **options):
    """Returns the iterations on the ranks, and those of rank 0's serial solve."""
    result = fem.solve(part, *case(part), 1e-10, **options)
    whole, name = result.gather(), "temperature" if case is heat else "displacement"
    assert len(getattr(result, name)) == len(result.reaction) == part.node_count
    alone = None
    with part.together():
        if COMM.rank == 0:
            serial = fem.solve(mesh, *case(mesh), 1e-10, **options)
            assert_close(getattr(whole, name), getattr(serial, name), 1e-7)
            assert_close(whole.reaction, serial.reaction, 1e-7)
            assert np.array_equal(whole.mesh.points, mesh.points)
            alone = serial.solver, serial.iterations
        else:
            assert whole is None
    solver, iterations = COMM.bcast(alone)
    assert result.solver.partition("(")[0] == solver.partition("(")[0]
    return result.iterations, iterations


def check_gradients():
    def gradients(mesh):
        material, (*supports, traction, force) = elastic(mesh)
        solver = fem.Solver(mesh, material, supports)
        result = solver.solve([traction, force], 1e-10)
        return result.compliance, solver.gradient(result), solver.gradient(result, result.displacement**2)

    mesh = shuffled((5, 4, 3))
    part = spread(mesh, "rcb")
    (compliance, *wanted), (found, *shares) = gradients(mesh), gradients(part)
    assert_close(found, compliance, 1e-9)
    for share, whole in zip(shares, wanted, strict=True):
        assert_close(share, whole[part.global_cells], 1e-7)


def check_every_method_on_every_partition():
    mesh = shuffled((8, 6, 5))
    for cut in "rcb", "metis", "ranges":
        for preconditioner in "multigrid", "jacobi", "direct":
            compare(mesh, spread(mesh, cut), preconditioner=preconditioner)
    compare(mesh, spread(mesh), heat, preconditioner="multigrid")
    compare(mesh, spread(mesh), preconditioner="multigrid", dtype="float32")


def check_algebraic_iterations_do_not_grow():
    for shape, size, cut in (
        ((14, 13, 12), (1, 1, 1), "rcb"),
        ((60, 4, 4), (15, 1, 1), "rcb"),
        ((9, 9, 9), (1, 1, 1), "ranges"),
    ):
        mesh = shuffled(shape, size)
        for case in elastic, heat:
            with deep_levels():
                on_ranks, alone = compare(mesh, spread(mesh, cut), case, preconditioner="multigrid")
            assert on_ranks <= 1.3 * alone, (shape, on_ranks, alone)


def check_geometric_iterations_stay_the_same():
    """Odd and even counts, flat cells, and a plate whose coarse levels are algebraic."""
    for shape, size in (
        ((13, 11, 10), (1, 1, 1)),
        ((33, 3, 2), (11, 1, 2)),
        ((21, 20, 2), (1, 1, 0.03)),
        ((2, 2, 1), (1, 1, 1)),
    ):
        mesh, part = fem.box(shape, size), fem.box(shape, size, comm=COMM)
        for case in elastic, heat:
            with deep_levels():
                on_ranks, alone = compare(mesh, part, case, preconditioner="multigrid")
            assert on_ranks <= 1.15 * alone + 1, (shape, on_ranks, alone)
        compare(mesh, part, preconditioner="multigrid")


def check_empty_ranks_and_separate_bodies():
    one = fem.box((1, 1, 1))
    apart = fem.Mesh(
        np.vstack([one.points, [[9, 9, 9]], one.points + np.array([0, 5, 0])]), [one.cells[0], one.cells[0] + 9]
    )
    for preconditioner in "auto", "multigrid", "jacobi":
        for mesh, cut in (one, None), (one, "ranges"), (one, "rcb"), (apart, "rcb"):
            compare(mesh, spread(mesh, cut), heat, preconditioner=preconditioner)
        compare(one, spread(one), preconditioner=preconditioner)


def check_a_solver_takes_new_loads_and_moduli():
    mesh = fem.box((10, 4, 4))
    young = np.linspace(1, 5, mesh.cell_count)
    for part in spread(mesh), spread(mesh, "rcb"):
        solver = fem.Solver(part, STEEL, [CLAMP], preconditioner="multigrid")
        solver.solve([TIP])
        solver.update(fem.Elastic(young[part.global_cells], 0.2))
        loads = [fem.Fixed("xmin", x=0.5), fem.Force(np.isin(part.global_nodes, [10, 274]), (0, 1, 0))]
        wanted = fem.solve(
            mesh, fem.Elastic(young, 0.2), [fem.Fixed("xmin", x=0.5, y=0, z=0), fem.Force([10, 274], (0, 1, 0))]
        )
        assert_close(COMM.bcast(part.gather(solver.solve(loads).displacement)), wanted.displacement, 1e-7)


def check_all_ranks_switch_to_algebraic_together():
    with patch.object(method.Pace, "is_slow", return_value=True):
        result = fem.solve(fem.box((8, 4, 4), comm=COMM), STEEL, [CLAMP, TIP], preconditioner="multigrid")
    assert "algebraic" in result.solver
    assert_close(COMM.allreduce(result.reaction.sum(axis=0)), [0, 0, 1000], 1e-7)
