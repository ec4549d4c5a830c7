"""Each library behind the direct solver, on each kind of matrix."""

import threading
import weakref

import numpy as np
import psutil
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

import numba_fem as fem
from numba_fem.assembly.formulation import weak_form
from numba_fem.assembly.terms.mass import Mass
from numba_fem.linalg.direct import solver as direct
from numba_fem.linalg.direct.cudss import Cudss
from numba_fem.linalg.direct.factors import MatrixKind, Pivots
from numba_fem.linalg.direct.pardiso import Pardiso
from numba_fem.linalg.direct.superlu import SuperLu
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.runtime import get_device
from numba_fem.runtime.device import cudss, mkl
from numba_fem.runtime.device.cpu import CPU
from numba_fem.solvers import costs
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import SystemMatrix
from reference import hex8
from samples import BEAM, CLAMP, STEEL, TIP, assert_close, run_python

DEFINITE, INDEFINITE, UNSYMMETRIC = MatrixKind


class SystemOnTheCpu:
    """Takes the place of cuDSS, so that the CPU can try what is built around it."""

    def __init__(self, device, kind, starts, columns, values, b, x):
        self.kind, self.csr, self.b, self.x = kind, (values, columns, starts), b, x

    def factorise(self):
        matrix = sparse.csr_array(self.csr).toarray()
        if self.kind != cudss.GENERAL:
            assert not np.tril(matrix, -1).any()
            matrix += np.triu(matrix, 1).T
        self.inverse = np.zeros_like(matrix)
        try:
            self.inverse = np.linalg.inv(matrix)
            return self.kind != cudss.POSITIVE_DEFINITE or np.linalg.cholesky(matrix).any()
        except np.linalg.LinAlgError:
            return False

    def solve(self):
        self.x[:] = self.inverse @ self.b

    def entries(self):
        return len(self.csr[0])

    def perturbed_pivots(self):
        return 0

    def peak_bytes(self):
        return 8 * self.entries()


@pytest.fixture(params=[SuperLu, Pardiso, Cudss], ids=lambda library: library.NAME)
def library(request, device, monkeypatch):
    """Every direct solve takes this library, whatever its size."""
    library = request.param
    if library is Pardiso and not mkl.library():
        pytest.skip("MKL is not installed")
    if library is Cudss and device == "cpu":
        monkeypatch.setattr(cudss, "CudssSystem", SystemOnTheCpu)
    elif library is Cudss and not cudss.library():
        pytest.skip("cuDSS is not installed")
    monkeypatch.setattr(direct, "best_library", lambda *_: library)
    return library


@pytest.fixture
def analyses(library, monkeypatch):
    """A weak reference to each analysis that is made."""
    made, analyse = [], library.__init__

    def counting(self, *arguments):
        made.append(weakref.ref(self))
        analyse(self, *arguments)

    monkeypatch.setattr(library, "__init__", counting)
    return made


def random_matrix(kind, width, nodes=40, seed=0):
    """Node 3 has no blocks, and the last DoF has only zeros. Unless it is definite, some diagonal entries are zero."""
    is_coupled = np.random.default_rng(0).random((nodes, nodes)) < 0.1
    is_coupled |= is_coupled.T | np.eye(nodes, dtype=bool) | np.eye(nodes, k=1, dtype=bool) | (np.eye(nodes, k=-1) > 0)
    is_coupled[3] = is_coupled[:, 3] = False
    size = nodes * width
    is_stored = np.kron(is_coupled, np.ones((width, width)))
    dense = np.random.default_rng(seed).standard_normal((size, size)) * is_stored
    if kind is not UNSYMMETRIC:
        dense += dense.T
    diagonal = np.abs(dense).sum(axis=1)
    if kind is not DEFINITE:
        diagonal *= np.resize([1, -1, 1, 0, 1], size)
    np.fill_diagonal(dense, diagonal)
    dense[-1] = dense[:, -1] = 0
    return dense, is_coupled


def stored(dense, is_coupled, device):
    on, nodes = get_device(device), len(is_coupled)
    width = len(dense) // nodes
    rows, columns = np.nonzero(is_coupled)
    blocks = dense.reshape(nodes, width, nodes, width)[rows, :, columns]
    pattern = Pattern(on.upload(np.searchsorted(rows, np.arange(nodes + 1))), on.upload(columns.astype(np.uint32)))
    return BlockMatrix(on, pattern, on.upload(blocks), width, width, nodes)


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("kind", MatrixKind)
def test_it_solves_both_ways_with_new_values_and_one_analysis(device, analyses, kind, width):
    on = get_device(device)
    solver = direct.DirectSolver(on, 40 * width)
    for seed in 0, 1:
        dense, is_coupled = random_matrix(kind, width, seed=seed)
        solver.take(stored(dense, is_coupled, device), 4.0, kind)
        solver.factorise()
        b = np.random.default_rng(2).standard_normal(len(dense)) * dense.any(axis=1)
        for transpose in False, True, False:
            x = on.download(solver.solve(on.upload(b), 2.0, 0, 1, transpose=transpose)[0])
            assert_close(4 * (dense.T if transpose else dense) @ x, 2 * b, 1e-9)
            assert not x[~dense.any(axis=1)].any()
    assert len(analyses) == 1


@pytest.mark.parametrize("threads", [1, 2])
def test_cholesky_fails_on_its_last_pivots_and_then_serves_again(device, library, threads, monkeypatch):
    """A body that is free to move, with a little mass added or taken away."""
    monkeypatch.setattr(type(CPU), "thread_count", lambda cpu: threads)
    on = get_device(device)
    form = weak_form(fem.box((8, 8, 8) if library is Pardiso else (2, 2, 2)), fem.Elastic(1, 0.3))
    solver = direct.DirectSolver(on, 3 * form.mesh.node_count)
    for shift, pivots in (-1, Pivots.FAILED), (1, Pivots.SOUND):
        solver.take((form + Mass.of(form.bulk, 1.0).scaled(shift)).assemble(on, np.dtype("f8")), 1.0, DEFINITE)
        solver.factorise()
        assert solver.pivots is pivots


def test_another_pattern_or_kind_is_analysed_again_and_the_old_one_freed(device, analyses):
    on = get_device(device)
    solver = direct.DirectSolver(on, 120)
    dense, is_coupled = random_matrix(DEFINITE, 3)
    backwards = dense[::-1, ::-1], is_coupled[::-1, ::-1]  # with as many entries
    for (matrix, pattern), kind in ((dense, is_coupled), DEFINITE), (backwards, DEFINITE), (backwards, INDEFINITE):
        solver.take(stored(matrix, pattern, device), 1.0, kind)
        solver.factorise()
        b = matrix.sum(axis=1)
        assert_close(matrix @ on.download(solver.solve(on.upload(b), 1.0, 0, 1)[0]), b, 1e-9)
    assert [analysis() is None for analysis in analyses] == [True, True, False]
    del solver
    assert analyses[-1]() is None


def test_a_negative_pivot_fails_and_the_next_values_do_not(device, library):
    solver = direct.DirectSolver(get_device(device), 120)
    dense, is_coupled = random_matrix(DEFINITE, 3)
    for sign, pivots in (1, Pivots.SOUND), (-1, Pivots.FAILED), (1, Pivots.SOUND):
        changed = dense.copy()
        changed[50, 50] *= sign
        solver.take(stored(changed, is_coupled, device), 1.0, DEFINITE)
        solver.factorise()
        assert solver.pivots is pivots


def heat_solver(element, is_held, device, **options):
    form = weak_form(BEAM, fem.ElementMatrix(element))
    matrix = SystemMatrix(form, fem.Conductive(1).field, np.flatnonzero(is_held), get_device(device))
    return LinearSolver(matrix, "direct", **options)


LAPLACIAN = 8 * np.eye(8) - 1


def test_an_indefinite_matrix_is_solved_only_if_it_is_declared_so(device, library):
    on, element, is_held = get_device(device), LAPLACIAN - 3.1 * np.eye(8), BEAM.points[:, 0] == 0
    f = np.random.default_rng(0).standard_normal(BEAM.node_count)
    u = on.zeros(len(f), np.float64)
    with pytest.raises(fem.ConvergenceError, match="not positive definite"):
        heat_solver(element, is_held, device).solve(on.upload(f), u, 1e-10)
    heat_solver(element, is_held, device, is_definite=False).solve(on.upload(f), u, 1e-10)
    forces = hex8.given(BEAM.points, BEAM.cells, element, 1) @ on.download(u)
    assert_close(forces[~is_held], f[~is_held], 1e-9)


@pytest.mark.parametrize("is_definite", [True, False])
@pytest.mark.parametrize("element", [LAPLACIAN, LAPLACIAN + np.eye(8, k=1) - np.diag([1] * 7 + [0]), 0 * LAPLACIAN])
def test_a_singular_matrix_gives_no_answer(device, library, element, is_definite):
    on = get_device(device)
    solver = heat_solver(element, np.zeros(BEAM.node_count), device, is_definite=is_definite)
    with pytest.raises(fem.ConvergenceError, match=r"singular|badly conditioned"):
        solver.solve(on.upload(np.ones(BEAM.node_count)), on.zeros(BEAM.node_count, np.float64), 1e-8)


def test_tiny_pivots_of_soft_cells_are_kept(device, library):
    young = np.where(BEAM.points[BEAM.cells].mean(axis=1)[:, 0] < 2, 1, 1e-18)
    mesh, pull = BEAM, fem.Traction("xmax", (1e-18, 0, 0))
    result = fem.solve(mesh, fem.Elastic(young, 0), [CLAMP, pull], preconditioner="direct", device=device)
    assert result.displacement[:, 0].max() == pytest.approx(2, rel=1e-8)


def test_an_update_keeps_the_analysis(device, analyses):
    solver = fem.Solver(BEAM, STEEL, [CLAMP], device=device)
    first = solver.solve([TIP]).displacement
    solver.update(fem.Elastic(np.full(BEAM.cell_count, 105e9), 0.3))
    assert_close(solver.solve([TIP]).displacement, 2 * first, 1e-8)
    assert len(analyses) == 1


def test_factors_that_do_not_fit_are_refused_before_they_are_made(device, library, monkeypatch):
    forecast = library.forecast
    monkeypatch.setattr(direct, "SMALL", 0)
    monkeypatch.setattr(library, "forecast", lambda self: forecast(self)._replace(bytes=1e15))
    monkeypatch.setattr(library, "factorise", None)
    with pytest.raises(fem.InputError, match=f"not enough memory.*direct solve for 468 unknowns by {library.NAME}"):
        fem.solve(BEAM, STEEL, [CLAMP, TIP], device=device)


def test_a_hopeless_model_is_refused_before_it_is_assembled(monkeypatch):
    monkeypatch.setattr(type(get_device("cpu")), "memory", lambda _: (4 * 10**9, 4 * 10**9))
    monkeypatch.setattr(SystemMatrix, "assembled", None)
    with pytest.raises(fem.InputError, match=r"not enough memory.*a direct solve"):
        fem.solve(fem.box((64, 64, 64)), STEEL, [CLAMP, TIP], preconditioner="direct", device="cpu")


@pytest.mark.parametrize("shape", [(9, 9, 9), (60, 3, 3), (20, 20, 1)])
def test_the_first_estimate_is_low_and_the_forecast_is_exact(shape):
    mesh, cpu = fem.box(shape), get_device("cpu")
    factors = SuperLu(weak_form(mesh, STEEL).assemble(cpu, np.dtype(float)), DEFINITE)
    least, forecast = costs.CostModel(mesh, 3, cpu).least_forecast, factors.forecast()
    assert forecast.entries / 5 < least.entries < forecast.entries and least.operations < forecast.operations

    order = (3 * factors._node_order[:, None] + np.arange(3)).ravel()
    dominant = factors._matrix.tocsr()[order][:, order].tocsc()
    dominant.data[:] = -1
    dominant.setdiag(100)
    assert splu(dominant, "NATURAL", diag_pivot_thresh=0, relax=1).L.nnz == forecast.entries


@pytest.mark.parametrize("host_library", [SuperLu, Pardiso])
def test_factors_are_freed_by_another_thread_than_made_them(host_library):
    if host_library is Pardiso and not mkl.library():
        pytest.skip("MKL is not installed")
    matrix = weak_form(fem.box((8, 8, 8)), STEEL).assemble(get_device("cpu"), np.dtype(float))
    matrix.eliminate(np.arange(243))
    sizes = []
    for _ in range(16):
        factors = host_library(matrix, DEFINITE)
        thread = threading.Thread(target=factors.factorise)
        thread.start()
        thread.join()
        sizes.append(psutil.Process().memory_info().rss)
    assert sizes[-1] - sizes[5] < 5 * 8 * factors.entries  # ten were made meanwhile


def test_a_library_that_does_not_load_gives_a_warning_and_way_to_the_next(monkeypatch, tmp_path):
    for module in mkl, cudss:
        monkeypatch.setattr(module, "location", lambda: tmp_path / "missing.so")
        with pytest.warns(UserWarning, match="did not load"):
            assert module.library.__wrapped__() is None
    monkeypatch.setattr(mkl, "library", lambda: None)
    assert direct.best_library(get_device("cpu"), 10**6) is SuperLu


def test_mkl_is_not_loaded_where_it_would_end_the_process(monkeypatch):
    monkeypatch.setattr(type(get_device("cpu")), "memory", lambda _: (100 << 20, 1 << 30))
    assert mkl.library.__wrapped__() is None


@pytest.mark.slow
def test_a_forked_child_can_factorise():
    done = run_python(
        "-c",
        "import multiprocessing, numba_fem as fem\n"
        "def bend(_):\n"
        "    held = [fem.Fixed('xmin'), fem.Force('xmax', (0, 0, 1))]\n"
        "    return fem.solve(fem.box((8, 8, 8)), fem.Elastic(1, 0.3), held, device='cpu').compliance\n"
        "first = bend(0)\n"
        "with multiprocessing.get_context('fork').Pool(1) as pool:\n"
        "    print(abs(pool.map_async(bend, [0]).get(100)[0] / first - 1) < 1e-9)",
    )
    assert done.stdout.split() == ["True"], done.stderr
