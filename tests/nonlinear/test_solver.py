"""A Solver with a nonlinear model gives what `solve` does, for each load case and after each update."""

import pytest

import numba_fem as fem
from samples import assert_close

BAR = fem.box((3, 1, 1), (3, 1, 1))
CLAMP = fem.Fixed("xmin")
RUBBER = fem.NeoHookean(10, 0.3)
PULL = fem.Traction("xmax", (2, 0, 0.1))


def assert_as_solve(solver, supports, loads, **options):
    expected = fem.solve(BAR, solver.material, [*supports, *loads], formulation="full", **options)
    found = solver.solve(loads)
    assert_close(found.displacement, expected.displacement, 1e-7)
    assert_close(found.stress, expected.stress, 1e-7)


def test_each_case_goes_from_rest_with_the_last_material(device):
    solver = fem.Solver(BAR, RUBBER, [CLAMP], formulation="full", device=device)
    assert_as_solve(solver, [CLAMP], [PULL], device=device)
    solver.update(fem.NeoHookean([10, 20, 30], 0.2))
    assert_as_solve(solver, [CLAMP], [fem.Pressure("zmax", 0.05)], device=device)
    assert_as_solve(solver, [CLAMP], [fem.RemoteLoad("xmax", (4, 0, 0), force=(0, 0, 0.2))], device=device)
    assert_as_solve(solver, [], [fem.Fixed("xmin", x=0.5, y=0, z=0), PULL], device=device)
    assert "nonlinear" in repr(solver)


def test_a_case_leaves_no_history():
    solver = fem.Solver(BAR, fem.Plastic(1000, 0.3, 1, hardening=100), [CLAMP], formulation="full", nlgeom=False)
    assert solver.solve([PULL]).equivalent_plastic_strain.max() > 0.005
    assert not solver.solve([fem.Traction("xmax", (0.1, 0, 0))]).equivalent_plastic_strain.any()


def test_bolts_are_tightened_first():
    supports = [CLAMP, fem.Fixed("xmax", x=0), fem.Preload([0, 1, 2], 1.0, axis=(1, 0, 0))]
    solver = fem.Solver(BAR, RUBBER, supports, formulation="full")
    assert_as_solve(solver, supports, [fem.Force("xmax", (0, 0, 0.2))])


def test_what_is_only_linear_is_refused():
    solver = fem.Solver(BAR, RUBBER, [CLAMP], formulation="full")
    for call, message in [
        (lambda: solver.gradient(solver.solve([PULL])), "Solver.gradient is for a linear model"),
        (lambda: solver.operator, "Solver.operator is for a linear model"),
        (lambda: solver.update(fem.Elastic(10, 0.3)), "cannot change to Elastic"),
        (lambda: fem.Solver(BAR, fem.Elastic(10, 0.3), [CLAMP]).update(RUBBER), "cannot change to NeoHookean"),
        (lambda: fem.Solver(BAR, fem.Conductive(1), [fem.Temperature("xmin", 1)], nlgeom=True), "are for solids"),
        (lambda: solver.solve([fem.Spring("xmax", 1)]), "belongs with the supports"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call()
