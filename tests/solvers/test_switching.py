"""When "auto" leaves multigrid for a factorisation, and when it does not."""

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.linalg.direct import solver as direct
from numba_fem.linalg.direct.factors import Pivots
from numba_fem.linalg.direct.superlu import SuperLu
from numba_fem.linalg.krylov import BROKE_DOWN, KrylovSolver
from numba_fem.linalg.multigrid.options import multigrid_options
from numba_fem.linalg.refinement import IterativeRefinement
from numba_fem.solvers import costs, method, switching
from samples import CLAMP, STEEL, TIP, assert_close

BAR = fem.box((16, 4, 4), size=(4, 1, 1))
RUBBER = fem.Elastic(1, 0.499999, density=1)


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """A small model begins with multigrid and is judged early, and the costs do not depend on what is installed."""
    monkeypatch.setattr(switching, "_FIRST_JUDGED", 20)
    monkeypatch.setattr(switching, "_TOO_MANY", 60)
    monkeypatch.setattr(method, "_MOST_FOR_DIRECT", 0)
    monkeypatch.setattr(direct, "best_library", lambda *_: SuperLu)
    monkeypatch.setattr(costs, "likely_library", lambda _: SuperLu)
    monkeypatch.setattr(SuperLu, "RATES", SuperLu.RATES._replace(start=0, least_solve=0))
    with multigrid_options(dense_limit=60):
        yield


@pytest.fixture
def analyses(monkeypatch):
    made, analyse = [], SuperLu.__init__
    monkeypatch.setattr(SuperLu, "__init__", lambda *arguments: made.append(analyse(*arguments)))
    return made


@pytest.fixture
def cg_breaks_down(monkeypatch):
    correct = IterativeRefinement._correct

    def break_down(self, *arguments):
        return BROKE_DOWN if isinstance(self.inner, KrylovSolver) else correct(self, *arguments)

    monkeypatch.setattr(IterativeRefinement, "_correct", break_down)


def squeezed(preconditioner="auto", **options):
    """Rubber between walls, over which multigrid is very slow."""
    walls = [fem.Fixed(side) for side in ("xmin", "ymin", "ymax", "zmin")]
    load = fem.Force("xmax", (-1, 0, 0))
    return fem.solve(BAR, RUBBER, [*walls, load], preconditioner=preconditioner, **options)


def test_an_ordinary_solve_analyses_nothing(device, monkeypatch):
    monkeypatch.setattr(costs, "likely_library", None)
    monkeypatch.setattr(direct, "best_library", None)
    assert "multigrid" in fem.solve(BAR, STEEL, [CLAMP, TIP], device=device).solver


def test_a_slow_solve_ends_with_factors(device, analyses):
    result = squeezed(device=device)
    assert result.solver.endswith("which took over from geometric multigrid")
    assert "direct" in result.solver and 20 <= result.iterations < 200 and len(analyses) == 1
    assert_close(result.displacement, squeezed("direct", device=device).displacement, 1e-6)


def test_multigrid_by_name_never_factorises(analyses):
    assert squeezed("multigrid", device="cpu").iterations > 100 and not analyses


@pytest.mark.parametrize(("seconds", "name"), [(5, "direct"), (5000, "multigrid")])
def test_many_iterations_justify_dear_factors_but_not_at_any_price(monkeypatch, seconds, name):
    monkeypatch.setattr(SuperLu, "RATES", SuperLu.RATES._replace(start=seconds))
    result = squeezed(device="cpu")
    assert name in result.solver and result.iterations > 60


def test_max_iterations_is_kept(analyses):
    with pytest.raises(fem.ConvergenceError, match=r"after 10 iterations.*max_iterations"):
        squeezed(max_iterations=10, device="cpu")
    assert not analyses


def test_with_no_room_for_factors_multigrid_goes_on(analyses, monkeypatch):
    forecast = SuperLu.forecast
    monkeypatch.setattr(SuperLu, "forecast", lambda self: forecast(self)._replace(bytes=1e15))
    histories = []
    for preconditioner in "auto", "multigrid":
        with pytest.raises(fem.ConvergenceError) as caught:
            squeezed(preconditioner, max_iterations=170, device="cpu")
        histories.append(caught.value.history)
    assert histories[0] == histories[1] and len(analyses) == 1


@pytest.mark.parametrize("fault", [MemoryError, Pivots.FAILED])
def test_multigrid_takes_over_again_from_a_failed_factorisation(monkeypatch, fault):
    attempts = []

    def factorise(self):
        attempts.append(fault)
        if fault is MemoryError:
            raise fault
        return fault

    monkeypatch.setattr(SuperLu, "factorise", factorise)
    solver = fem.Solver(BAR, STEEL, [CLAMP], device="cpu")
    assert all("multigrid" in solver.solve([TIP]).solver for _ in range(40))
    assert len(attempts) == 1


def test_a_model_that_neither_method_can_solve_is_given_up_soon(monkeypatch):
    monkeypatch.setattr(SuperLu, "factorise", lambda _: Pivots.FAILED)
    foil = fem.box((16, 16, 1), size=(1, 1, 2e-4))
    with pytest.raises(fem.ConvergenceError, match=r"by a factorisation, nor in \d{2,3} iterations.*singular"):
        fem.solve(foil, STEEL, [CLAMP, TIP], device="cpu")


def test_a_breakdown_is_rescued(device, cg_breaks_down):
    solver = fem.Solver(BAR, STEEL, [CLAMP], device=device)
    result = solver.solve([TIP])
    assert "direct" in result.solver and result.residual < 1e-8
    with pytest.raises(fem.ConvergenceError, match="not positive definite"):
        fem.solve(BAR, STEEL, [CLAMP, TIP], preconditioner="multigrid", device=device)


def test_an_image_with_voids_changes_its_vectors_too(device, request):
    image = np.ones((16, 4, 4), bool)
    image[6:10, 2:] = False
    mesh = fem.voxels(image)
    wanted = fem.solve(mesh, STEEL, [CLAMP, TIP], preconditioner="geometric", device=device)
    request.getfixturevalue("cg_breaks_down")
    result = fem.solve(mesh, STEEL, [CLAMP, TIP], device=device)
    assert_close(result.displacement, wanted.displacement, 1e-7)
    assert_close(result.reaction, wanted.reaction, 1e-6)


def test_many_load_cases_earn_factors_and_many_updates_lose_them(analyses):
    solver = fem.Solver(BAR, STEEL, [CLAMP], device="cpu")
    results = [solver.solve([TIP]) for _ in range(40)]
    is_direct = ["direct" in result.solver for result in results]
    assert not is_direct[2] and is_direct[-1] and is_direct == sorted(is_direct)
    assert_close(results[-1].displacement, results[0].displacement, 1e-7)

    analyses.clear()
    for factor, name in (2, "direct"), (4, "multigrid"):
        solver.update(fem.Elastic(factor * 210e9, 0.3))
        result = solver.solve([TIP])
        assert name in result.solver
        assert_close(factor * result.displacement, results[0].displacement, 1e-7)
    assert not analyses


def test_slow_modes_end_with_factors(device):
    walls = [fem.Fixed(side) for side in ("xmin", "ymin", "ymax", "zmin")]
    found, wanted = (fem.modes(BAR, RUBBER, walls, 2, preconditioner=p, device=device) for p in ("auto", "direct"))
    assert "factorisation" in found.solver and len(found.history) < 100
    assert_close(found.frequencies, wanted.frequencies, 1e-8)


def test_modes_refuse_a_failed_factorisation(monkeypatch):
    monkeypatch.setattr(SuperLu, "factorise", lambda _: Pivots.FAILED)
    with pytest.raises(fem.ConvergenceError, match="not positive definite"):
        fem.modes(BAR, RUBBER, [CLAMP], 2, preconditioner="direct")


@pytest.mark.parametrize("interrupted", ["__init__", "factorise"])
def test_ctrl_c_during_a_switch_leaves_the_solver_usable(cg_breaks_down, monkeypatch, interrupted):
    def interrupt(*_):
        raise KeyboardInterrupt

    solver = fem.Solver(BAR, STEEL, [CLAMP], device="cpu")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SuperLu, interrupted, interrupt)
        solver.solve([TIP])
    solver.update(fem.Elastic(1, 0.3))
    wanted = fem.solve(BAR, fem.Elastic(1, 0.3), [CLAMP, TIP], preconditioner="direct", device="cpu")
    assert_close(solver.solve([TIP]).displacement, wanted.displacement, 1e-8)


@pytest.mark.slow
def test_a_rubber_ring_with_the_usual_settings(monkeypatch):
    """Multigrid alone takes more than a thousand iterations. The displacement of its bore is Lame's."""
    monkeypatch.undo()
    radii, angles = np.meshgrid(np.linspace(1, 2, 41), np.linspace(0, np.pi / 2, 81), indexing="ij")
    nodes = np.arange(radii.size).reshape(radii.shape)
    halves = [(0, 0), (2, 0), (2, 2), (1, 0), (2, 1), (1, 1)], [(0, 0), (2, 2), (0, 2), (1, 1), (1, 2), (0, 1)]
    cells = [np.stack([nodes[i : i + 40 : 2, j : j + 80 : 2].ravel() for i, j in half], axis=1) for half in halves]
    points = np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2).reshape(-1, 2)
    ring = fem.Mesh(points, {"tri6": np.concatenate(cells)})
    bore = ring.faces(lambda p: np.hypot(*p.T) < 1.001)
    conditions = [fem.Fixed(nodes[:, 0], y=0), fem.Fixed(nodes[:, -1], x=0), fem.Pressure(bore, 1)]
    result = fem.solve(ring, fem.PlaneStrain(fem.Elastic(1, 0.49999)), conditions, device="cpu")
    assert "direct" in result.solver and result.iterations < 400
    assert result.displacement[0, 0] == pytest.approx(2, rel=2e-3)
