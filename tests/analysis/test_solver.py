import pickle
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.linalg.multigrid import cycle, smoother
from numba_fem.runtime import progress
from numba_fem.solvers import method as methods
from samples import CLAMP, STEEL, TIP, assert_close, both_multigrids

BLOCK = fem.box((17, 9, 8), (2, 1, 1))
each_kind = pytest.mark.parametrize("method", ["geometric", "algebraic", "jacobi", "direct"])


def graded(seed, contrast=10):
    return fem.Elastic(contrast ** np.random.default_rng(seed).random(BLOCK.cell_count), 0.3)


def exact(material, *conditions):
    return fem.solve(BLOCK, material, conditions, preconditioner="direct", device="cpu").displacement


@each_kind
def test_load_cases_do_not_see_each_other(device, method):
    solver = fem.Solver(BLOCK, STEEL, [CLAMP], preconditioner=method, device=device)
    shear, moved = fem.Traction("zmax", (1e3, 0, 0)), fem.Fixed("xmin", x=0, y=1e-7, z=0)
    first, second, third, again = (solver.solve(loads) for loads in (TIP, [shear], [TIP, moved], [TIP]))
    for result, conditions in (first, [CLAMP, TIP]), (second, [CLAMP, shear]), (third, [moved, TIP]):
        assert_close(result.displacement, exact(STEEL, *conditions), 1e-6)
    assert_close(again.displacement, first.displacement, 1e-8)
    assert first.setup_seconds > 0 == again.setup_seconds


@each_kind
def test_an_update_gives_what_a_new_solver_gives(device, method):
    solver = fem.Solver(BLOCK, graded(0), [CLAMP], preconditioner=method, device=device)
    for material in graded(1), STEEL, graded(2, 1e5), fem.Elastic(1, 0.1):
        solver.update(material)
        result = solver.solve(TIP)
        assert_close(result.displacement, exact(material, CLAMP, TIP), 1e-6)
        fresh = fem.solve(BLOCK, material, [CLAMP, TIP], preconditioner=method, device=device)
        assert result.iterations <= 1.2 * fresh.iterations + 1


def test_an_update_that_is_interrupted_while_it_refills_leaves_the_old_material(device, monkeypatch):
    old = graded(0)
    solver = fem.Solver(BLOCK, old, CLAMP, preconditioner="geometric", device=device)
    with monkeypatch.context() as patch:
        patch.setattr(smoother.Smoother, "refit", lambda *_: signal.default_int_handler(signal.SIGINT, None))
        with pytest.raises(KeyboardInterrupt):
            solver.update(graded(1))
    assert solver.material is old
    assert_close(solver.solve(TIP).displacement, exact(old, CLAMP, TIP), 1e-6)


def test_an_update_leaves_earlier_results_alone(device):
    first, second = (fem.Elastic(graded(seed).young, 0.4 * graded(seed).young / 10) for seed in (0, 1))
    solver = fem.Solver(BLOCK, first, CLAMP, formulation="full", preconditioner="geometric", device=device)
    result = solver.solve(TIP)
    solver.update(second)
    solver.solve(TIP)
    assert_close(result.stress, fem.solve(BLOCK, first, [CLAMP, TIP], formulation="full").stress, 1e-6)


@both_multigrids
def test_the_repr_shows_the_levels(device, method):
    lines = repr(fem.Solver(BLOCK, STEEL, CLAMP, preconditioner=method, device=device)).splitlines()
    assert lines[0].startswith("Solver: 4,860 unknowns, 270 held")
    assert f"{method} multigrid ({len(lines) - 2} levels" in lines[1]
    assert "level 0: 4,860 unknowns" in lines[2]
    assert lines[-1].endswith("dense inverse")


def test_misuse_is_named_and_leaves_the_solver_whole():
    with pytest.raises(fem.InputError, match="Force is a load, not a support"):
        fem.Solver(BLOCK, STEEL, [CLAMP, TIP])
    solver = fem.Solver(BLOCK, STEEL, CLAMP)
    for misuse, message in [
        (lambda: solver.solve(fem.Fixed("xmax")), "node 17 is not held"),
        (lambda: solver.solve(fem.Flux("xmax", 1)), "Flux is for 1 unknown"),
        (lambda: solver.solve(TIP, rtol=2), "rtol"),
        (lambda: solver.update(fem.Conductive(1)), "cannot change to"),
        (lambda: solver.update(fem.Elastic([1, 2], 0.3)), "one value per cell"),
        (lambda: solver.update(fem.Elastic(1e305, 0.3)), "out of the range"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            misuse()
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(solver)
    assert_close(solver.solve(TIP).displacement, exact(STEEL, CLAMP, TIP), 1e-8)


@both_multigrids
def test_threads_can_share_a_solver_or_a_mesh(device, method):
    options = {"preconditioner": method, "device": device}
    solver = fem.Solver(BLOCK, STEEL, CLAMP, **options)

    def bend(factor):
        load = fem.Force("xmax", (0, 0, -1000 * factor))
        return solver.solve(load) if factor % 2 else fem.solve(BLOCK, STEEL, [CLAMP, load], **options)

    with ThreadPoolExecutor(4) as pool:
        fields = [result.displacement / factor for factor, result in enumerate(pool.map(bend, range(1, 9)), 1)]
    assert_close(fields, [exact(STEEL, CLAMP, TIP)] * 8, 1e-6)


@both_multigrids
@pytest.mark.parametrize("place", ["between iterations", "in an iteration", "in the set-up"])
def test_ctrl_c_leaves_the_device_and_the_solver_usable(device, method, place, monkeypatch):
    """On a GPU, an iteration is interrupted while its graph is being recorded."""
    solver = fem.Solver(BLOCK, STEEL, CLAMP, preconditioner=method, device=device)

    def interrupt(*_):
        signal.default_int_handler(signal.SIGINT, None)

    def show(_, text):
        if "iteration" in text:
            interrupt()

    with monkeypatch.context() as patch:
        if place == "between iterations":
            patch.setattr(progress.Progress, "text", property(lambda _: "", show), raising=False)
        elif place == "in an iteration":
            patch.setattr(smoother.Smoother, "postsmooth", interrupt)
        else:
            patch.setattr(cycle.Cycle, "__init__", interrupt)
        with pytest.raises(KeyboardInterrupt):
            solver.update(fem.Elastic(np.full(BLOCK.cell_count, 210e9), 0.3))
            solver.solve(TIP)
    for result in solver.solve(TIP), fem.solve(BLOCK, STEEL, [CLAMP, TIP], preconditioner=method, device=device):
        assert_close(result.displacement, exact(STEEL, CLAMP, TIP), 1e-6)


@pytest.mark.parametrize(
    ("wanted", "viewer", "shows"),
    [
        (None, None, False),
        (None, "terminal", True),
        (None, "jupyter", True),
        (False, "terminal", False),
        (True, None, True),
    ],
)
def test_progress_shows_where_someone_looks_and_is_erased(monkeypatch, wanted, viewer, shows):
    written = []
    members = {
        "write": lambda _, text: written.append(text),
        "flush": lambda _: None,
        "isatty": lambda _: viewer == "terminal",
    }
    stream = type("Stream", (), members | {"__module__": "ipykernel.iostream" if viewer == "jupyter" else "io"})
    monkeypatch.setattr("sys.stderr", stream())
    monkeypatch.setattr(progress, "DELAY", 0)
    monkeypatch.setattr(progress, "INTERVAL", 0.001)

    def wait_for_a_line(_, iterations, residual):
        for _ in range(5000 if shows and iterations == 3 else 1):
            if any("iteration 3, residual" in text for text in written):
                break
            time.sleep(0.002)

    monkeypatch.setattr(methods.Pace, "is_slow", wait_for_a_line)
    fem.solve(BLOCK, STEEL, [CLAMP, TIP], preconditioner="multigrid", progress=wanted)
    text = "".join(written)
    assert "iteration 3, residual" in text and text.endswith(" \r") if shows else not text
