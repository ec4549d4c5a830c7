import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from itertools import count
from unittest.mock import patch

import numpy as np
import pytest
from mpi4py import MPI
from scipy.sparse.linalg import cg

import numba_fem as fem
from numba_fem.parallel import agreement, mpi
from numba_fem.runtime import get_device
from on_ranks import COMM, spread
from on_ranks.meshes import shared_folder
from on_ranks.solves import deep_levels
from samples import CLAMP, STEEL, TIP, assert_close

IS_LAST = COMM.rank == COMM.size - 1
SHAPE = 8, 3, 3


def refused(message):
    return pytest.raises(fem.InputError, match=message)


def check_a_bad_mesh_on_rank_zero():
    cube = fem.box((1, 1, 1))
    with refused("on rank 0: cell 0 is inverted"):
        fem.distribute(lambda: fem.Mesh(-cube.points, cube.cells), COMM)
    with refused("cannot read missing.msh"):
        fem.distribute("missing.msh", COMM)
    with refused("is of type NoneType"):
        fem.distribute(cube if COMM.rank else None, COMM)
    with refused("method must be one of"):
        spread(cube, "spectral")
    with refused("already a rank's part"):
        spread(spread(cube))
    with refused("inverted"):
        spread(cube).mapped(np.negative)
    with refused("comm must be"):
        fem.distribute(cube, "world")


def check_bad_input_on_one_rank():
    part = fem.box(SHAPE, comm=COMM)
    operator, x = fem.matrix_free(part, STEEL), part.points
    with refused(f"on rank {COMM.size - 1}: x.* is nan"):
        operator @ (x * np.nan if IS_LAST else x)
    with refused("out must have shape"):
        operator.apply(x, np.empty((1, 3) if IS_LAST else x.shape))
    with refused("material must be"):
        fem.assemble_matvec(part, "steel" if IS_LAST else STEEL, x)
    with pytest.raises(ZeroDivisionError):
        fem.solve(part, STEEL, [CLAMP, fem.Traction(part.faces(), lambda points: 1 / (not IS_LAST) * points)])
    with refused("gather takes one row per node"):
        part.gather(x[1:] if IS_LAST else x)
    assert_close(COMM.allreduce(np.vdot(operator @ x, x)), 3 * 210e9 / 0.4)


def check_faults_of_the_model_name_the_whole_meshs_nodes():
    part = fem.box(SHAPE, comm=COMM)
    with refused("the body is free to move along y, z"):
        fem.solve(part, STEEL, [fem.Fixed("xmin", x=0), TIP])
    with refused("x displacement of node 143 is prescribed as both"):
        fem.solve(part, STEEL, [fem.Fixed("xmax"), fem.Fixed(part.global_nodes == 143, x=1)])
    with refused("Force: empty selection"):
        fem.solve(part, STEEL, [CLAMP, fem.Force(part.global_nodes < 0, (1, 0, 0))])
    with pytest.raises(fem.ConvergenceError) as stopped:
        fem.solve(part, STEEL, [CLAMP, TIP], preconditioner="jacobi", max_iterations=3)
    assert len(stopped.value.history) == 3


def check_a_loose_part_is_found_wherever_the_cuts_fall():
    """A block that hangs on an edge of the held one, or lies apart from it."""
    for gap in 0, 1:
        labels = np.zeros((9, 4 + gap, 2), int)
        labels[:4, :2] = labels[4:, 2 + gap :] = 1
        for method in "rcb", "ranges", "metis":
            with refused("hangs on nodes" if gap == 0 else "touches no other"):
                fem.solve(spread(fem.voxels(labels), method), STEEL, [CLAMP, TIP])
    rods = np.zeros((4, 2 * COMM.size - 1, 1), int)
    rods[:, ::2] = 1
    part = spread(fem.voxels(rods).mapped(lambda points: points[:, [0, 2, 1]] * [1, -1, 1]), "ranges")
    with refused("touches no other"):
        fem.solve(part, STEEL, [fem.Fixed(part.faces(z=0)), TIP])


def check_an_image_that_is_misread_is_refused_on_every_rank():
    labels = np.ones(SHAPE, int)
    labels[:, 0] = 0
    grey = 200 * labels + np.random.default_rng(0).integers(5, 30, SHAPE)
    with refused("looks like a grey scan"):
        fem.solve(spread(fem.voxels(grey)), STEEL, [CLAMP, TIP])
    with refused("where the label is 0"):
        fem.matrix_free(spread(fem.voxels(labels)), fem.Elastic(50 + 50 * labels, 0))


def check_ranks_that_disagree_are_refused():
    part = fem.box(SHAPE, comm=COMM)
    with refused("the box must be the same on every rank"):
        fem.box((2, 2, 2 + IS_LAST), comm=COMM)
    with refused("different materials to cells that they share"):
        fem.matrix_free(part, fem.Elastic(np.random.default_rng(COMM.rank).uniform(1, 2, part.cell_count), 0.3))
    with refused("different materials to cells that they share"):
        fem.matrix_free(part, fem.Elastic(1, 0.3 + 0.01 * IS_LAST))
    with refused("the kind of material must be the same"):
        fem.matrix_free(part, fem.ElementMatrix(np.eye(8) + IS_LAST))
    with refused("the list of conditions must be the same"):
        fem.solve(part, STEEL, [CLAMP, TIP][: 1 + IS_LAST])
    with refused("rtol.* must be the same"):
        fem.solve(part, STEEL, [CLAMP, TIP], 1e-3 if IS_LAST else 1e-8)
    with refused("a selection must be the same"):
        part.nodes(x=float(IS_LAST))
    with refused("different answers on different ranks"):
        part.nodes(lambda points: points[:, 0] == points[:, 0].max())
    with refused("the ranks are in different calls"):
        part.faces() if IS_LAST else part.gather(part.points)
    operators, solvers = (
        [make(part, STEEL, *more) for _ in range(2)] for make, *more in ([fem.matrix_free], [fem.Solver, CLAMP])
    )
    with refused("different calls.*operator #"):
        operators[IS_LAST] @ part.points
    with refused("different calls.*Solver #"):
        solvers[IS_LAST].solve(TIP)
    with ThreadPoolExecutor(1) as pool, refused("from another thread"):
        pool.submit(solvers[0].solve, TIP).result()


def check_conditions_that_are_only_right_on_a_whole_mesh_are_refused():
    part = fem.box(SHAPE, comm=COMM)
    top, whole = part.faces("zmax"), fem.box(SHAPE)
    for condition, message in [
        (fem.Traction(top, (0, 0, 1 + IS_LAST)), "value of Traction must be the same"),
        (fem.Traction(top, np.full((len(top), 3), COMM.rank)), "different values to faces"),
        (fem.Traction(top, lambda points: points / points[:, 0].max()), "different values to faces"),
        (fem.Fixed(top, z=lambda points: points[:, 0] - points[:, 0].min()), "different values to nodes"),
        (fem.Fixed(top, **{"xy"[IS_LAST]: 0}), "components of Fixed must be the same"),
        *(
            (fem.Force(nodes, (1, 0, 0)), "an index counts")
            for nodes in ([0, 1], np.int64(12), whole.nodes(x=0, z=0)[:2])
        ),
    ]:
        with refused(message):
            fem.solve(part, STEEL, [CLAMP, condition])


def check_the_same_local_nodes_on_every_rank_can_be_right():
    mesh = fem.box((2, 2, 4 * COMM.size - 1), (1, 1, 4))
    part, wanted = (
        spread(mesh),
        fem.solve(mesh, STEEL, [CLAMP, fem.Force(mesh.nodes(x=1, y=0), (0, 1, 0))]).displacement,
    )
    conditions = [
        fem.Fixed(np.flatnonzero(part.points[:, 0] == 0)),
        fem.Force(part.nodes(x=1, y=0).tolist(), (0, 1, 0)),
    ]
    assert_close(COMM.bcast(part.gather(fem.solve(part, STEEL, conditions).displacement)), wanted, 1e-9)


def check_the_users_own_code_can_fail_together():
    part = fem.box(SHAPE, comm=COMM)
    with refused(f"on rank {COMM.size - 1}: Force"), part.together():
        fem.solve(part, STEEL, [CLAMP, fem.Force("xmax", (0, 0, np.nan if IS_LAST else 1))])


def check_communicators_are_freed():
    sizes = []
    for _ in range(40):
        own = COMM.Dup()
        sizes.append(own.allreduce(fem.box(SHAPE, comm=own).node_count))
        own.Free()
    assert set(sizes) == {144}
    assert len(agreement._open) + len(agreement._leaving) < 10


def check_communicators_are_freed_together_and_in_one_order():
    """The ranks drop their parts at different times. A barrier stands for an MPI whose MPI_Comm_free waits for all."""
    freed = []

    class Waiting(MPI.Intracomm):
        def Free(self):
            freed.append(self.Get_name())
            mpi.wait([self.Ibarrier()])
            super().Free()

    def new_part(name=None):
        own = COMM.Dup()
        part = fem.box(SHAPE, comm=own)
        own.Free()
        if name:
            part.communicator.comm.Set_name(name)
            part.communicator._agreement._comm = Waiting(part.communicator.comm)
        return part

    parts = [new_part(name) for name in "abcd"]
    for turn in range(len(parts)):
        parts[turn if IS_LAST else -1 - turn] = None
        gc.collect()
        new_part()
        assert COMM.allgather(freed) == [freed] * COMM.size
    assert sorted(freed) == list("abcd")


def check_scipys_solvers_are_refused():
    operator = fem.matrix_free(fem.box(SHAPE, comm=COMM), STEEL)
    with refused("would leave out the other ranks.*fem.solve"):
        cg(operator, np.ones(operator.shape[0]), maxiter=2)
    alone = fem.matrix_free(fem.box(SHAPE, comm=MPI.COMM_SELF), STEEL)
    x = np.arange(alone.shape[0], dtype=float)
    assert_close(alone.matvec(x), fem.assemble_matvec(fem.box(SHAPE), STEEL, x))


def check_a_piece_replaces_only_a_piece():
    part = fem.box(SHAPE, comm=COMM)
    with shared_folder() as folder:
        last = folder / f"beam_{COMM.size - 1}.vtu"
        if IS_LAST:
            fem.box((1, 1, 1)).save(last)
        with refused(f"{last.name}, which is some other file"):
            part.save(folder / "beam.pvtu")
        assert fem.read_mesh(last).cell_count == 1
        part.save(folder / "other.pvtu")
        if COMM.rank == 0:
            (folder / "other.pvtu").unlink()
        part.save(folder / "other.pvtu")


def check_a_failed_save_leaves_every_old_file():
    part = fem.box(SHAPE, comm=COMM)
    with shared_folder() as folder:
        part.save(folder / "beam.pvtu")
        before = {file.name: file.read_bytes() for file in folder.iterdir()}
        result = fem.solve(part, STEEL, [CLAMP, TIP])
        full_disk = patch("zlib.compress", side_effect=OSError("disk full")) if IS_LAST else nullcontext()
        with full_disk, pytest.raises(OSError, match="disk full"):
            result.save(folder / "beam.pvtu")
        COMM.Barrier()
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == before


def check_no_memory_at_any_allocation():
    device = get_device()
    allocate = device.empty

    def solve(part, failing):
        calls = count()

        def empty(size, dtype):
            if next(calls) == failing and IS_LAST:
                raise MemoryError("no memory")
            return allocate(size, dtype)

        with deep_levels(), patch.object(device, "empty", empty):
            result = fem.solve(part, STEEL, [CLAMP, TIP], preconditioner="multigrid")
        return result, COMM.bcast(next(calls), COMM.size - 1)

    for part in fem.box(SHAPE, comm=COMM), spread(fem.box(SHAPE), "rcb"):
        solve(part, None)
        first, allocations = solve(part, None)
        for failing in {*range(0, allocations, 17), allocations - 1}:
            with pytest.raises(MemoryError, match="no memory"):
                solve(part, failing)
        assert_close(solve(part, None)[0].displacement, first.displacement, 1e-6)
