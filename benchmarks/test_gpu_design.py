"""Topology optimisation of the tet10 bracket, with default settings. Each run starts from a mesh with no set-up."""

import numpy as np
import pytest

import bracket
import numba_fem as fem
from numba_fem.runtime import get_device

pytestmark = [pytest.mark.usefixtures("gpu"), pytest.mark.unrehearsed]

VOLUME, DENSITY, GRAVITY = 0.3, 7.85e-9, (0, 0, -9810)


def conditions(mesh):
    return [fem.Fixed("bolts"), fem.Force(mesh.nodes("top"), (bracket.FORCE, 0, 0))]


def measure_design(measure, name, more=(), **options):
    def run(mesh, steps=100):
        steel = fem.Elastic(bracket.YOUNG, bracket.POISSON, density=DENSITY)
        model = mesh, steel, [*conditions(mesh), *more]
        designs.append(fem.optimize(*model, steps=steps, tolerance=0, device="cuda", **options))

    def prepare():
        pool.take_peak()
        return (bracket.unused_copy(mesh),)

    mesh, designs, pool = bracket.bracket("2M"), [], get_device("cuda").pool
    run(bracket.unused_copy(mesh), steps=2)
    figure = measure(name, run, setup=prepare, rounds=1, warmup=0)
    design = designs[-1]
    iterations = round(float(np.mean([step.iterations for step in design.steps])), 1)
    figure |= {"unknowns": 3 * mesh.node_count, "iterations": iterations, "peak_bytes": pool.take_peak()}
    assert len(design.steps) > 90  # a stress limit may give up the last few
    return design


def assert_stiff_and_crisp(design):
    volumes = design.mesh.cell_volumes
    assert np.average(design.density, weights=volumes) == pytest.approx(VOLUME, rel=1e-3)
    assert np.average(4 * design.density * (1 - design.density), weights=volumes) < 0.3
    assert design.compliance < 0.1 * design.history[0]


def test_compliance(measure):
    design = measure_design(measure, "100 steps on the tet10 bracket", volume=VOLUME)
    assert_stiff_and_crisp(design)
    as_designed = fem.Elastic(bracket.YOUNG * (1e-9 + (1 - 1e-9) * design.density**3), bracket.POISSON)
    solved = fem.solve(design.mesh, as_designed, conditions(design.mesh), 1e-6, formulation="full", device="cuda")
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-6)


def test_weight(measure):
    assert_stiff_and_crisp(measure_design(measure, "the same with its weight", [fem.Gravity(GRAVITY)], volume=VOLUME))


def test_stress_limit(measure):
    design = measure_design(measure, "the least volume under 400 MPa", stress_limit=400)
    assert 380 < design.peak_stress <= 400
    assert design.volume < 0.5
