"""Buckling, modes about a preloaded state, and the warning of a linear solve, against the serial ones."""

import warnings

import numpy as np
import pytest

import numba_fem as fem
from on_ranks import COMM, spread
from samples import CLAMP, assert_close

STEEL = fem.Elastic(210e9, 0.3, density=7850)


def bars():
    """(whole mesh, part): a grid, a curved bar, and one with empty ranks."""
    bar = fem.box((18, 3, 2), (1, 0.06, 0.03))
    for mesh in bar, bar.mapped(lambda p: p + 0.05 * np.roll(p, 1, axis=1) ** 2), fem.box((1, 1, 1), (1, 0.06, 0.03)):
        yield mesh, spread(mesh)


def check_buckling_and_preloaded_modes():
    conditions = [CLAMP, fem.Force("xmax", (-1e4, 0, 0)), fem.Pressure("zmax", 1e3), fem.Spin(3, axis=(1, 0, 0))]
    for mesh, part in bars():
        serial = fem.buckling(mesh, STEEL, conditions, 2)
        start = fem.solve(mesh, STEEL, conditions)
        frequencies = fem.modes(mesh, STEEL, conditions, 2, start=start).frequencies
        for preconditioner in "direct", "multigrid":
            found = fem.buckling(part, STEEL, conditions, 2, preconditioner=preconditioner)
            assert_close(found.factors, serial.factors, 1e-7)
            if whole := found.gather():
                assert_close(np.abs(whole.shapes), np.abs(serial.shapes), 1e-4)
            options = {"start": fem.solve(part, STEEL, conditions), "preconditioner": preconditioner}
            assert_close(fem.modes(part, STEEL, conditions, 2, **options).frequencies, frequencies, 1e-7)
            if mesh.grid:
                assert_close(fem.buckling(part, STEEL, conditions, 1, **options).factors, serial.factors[:1] - 1, 1e-3)


def check_tension_and_an_unstable_state():
    mesh, part = next(bars())
    pulled = [CLAMP, fem.Force("xmax", (-1e4, 0, 0)), fem.Gravity((1e4, 0, 0))]
    found = fem.buckling(part, STEEL, pulled, 2, preconditioner="multigrid")
    assert_close(found.factors, fem.buckling(mesh, STEEL, pulled, 2).factors, 1e-7)
    start = fem.solve(part, STEEL, [CLAMP, fem.Force("xmax", (-1e5, 0, 0))])
    for preconditioner in "direct", "multigrid":
        with pytest.raises(fem.InputError, match="not stable"):
            fem.modes(part, STEEL, [CLAMP], 2, start=start, preconditioner=preconditioner)


def check_all_ranks_know_of_a_large_rotation():
    for _, part in bars():
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = fem.solve(part, STEEL, [CLAMP, fem.Force("xmax", (0, 0, 3e4))])
        assert sum("nlgeom=True" in str(warning.message) for warning in caught) == (COMM.rank == 0)
        assert "rotations of" in repr(result)


def check_all_ranks_know_of_a_membrane():
    strip = spread(fem.box((30, 2, 1), (1, 0.1, 0.005)))
    for pressure, is_large in (250, False), (5e3, True):
        with warnings.catch_warnings(action="ignore"):
            result = fem.solve(strip, STEEL, [CLAMP, fem.Fixed("xmax"), fem.Pressure("zmax", pressure)])
        assert ("between its supports" in repr(result)) == is_large


def check_about_a_nonlinear_state():
    mesh, part = next(bars())
    conditions = [CLAMP, fem.Force("xmax", (-1e4, 0, 3e3)), fem.Pressure("zmax", 1e3)]
    found = []
    for model in mesh, part:
        options = {"start": fem.solve(model, STEEL, conditions, nlgeom=True), "preconditioner": "multigrid"}
        factors = fem.buckling(model, STEEL, [CLAMP, fem.Force("xmax", (-1e4, 0, 0))], 2, **options).factors
        found.append([*factors, *fem.modes(model, STEEL, conditions, 2, **options).frequencies])
    assert found[1] == pytest.approx(found[0], rel=1e-6)
