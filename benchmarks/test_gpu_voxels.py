"""Homogenisation, topology optimisation and a compression test."""

import math

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.cli.optimize import cantilever, mbb_beam
from numba_fem.runtime import get_device
from problems import MATERIAL
from reference import solids
from samples import assert_close, blobs

pytestmark = pytest.mark.usefixtures("gpu")


def spheres(cells, radius=16, share=0.3):
    """Overlapping, at random, and periodic."""
    rng, image, filled = np.random.default_rng(0), np.zeros((cells,) * 3, bool), 0
    ball = np.argwhere(np.linalg.norm(np.indices((2 * radius + 1,) * 3) - radius, axis=0) <= radius)
    while filled < share * image.size:
        places = tuple(((ball + rng.integers(cells, size=3)) % cells).T)
        filled += np.count_nonzero(~image[places])
        image[places] = True
    return image


def gyroid(cells):
    x, y, z = np.ix_(*[(np.arange(cells) + 0.5) * 2 * np.pi / cells] * 3)
    return abs(np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)) < 0.46


def measure_run(measure, name, run, cells, rounds, **options):
    """Gives the figure and the last result."""
    pool, last = get_device("cuda").pool, []

    def prepare():
        last.clear()
        pool.take_peak()
        return ()

    figure = measure(name, lambda: last.append(run()), setup=prepare, rounds=rounds, **options)
    figure |= {"unknowns": len(cells) * math.prod(count + 1 for count in cells), "peak_bytes": pool.take_peak()}
    return figure, last[0]


def measure_cell(measure, name, labels, material, rounds):
    def run(labels=labels):
        return fem.homogenize(fem.voxels(labels), material, 1e-6, device="cuda")

    run(labels[::4, ::4, ::4])
    figure, cell = measure_run(measure, name, run, labels.shape, rounds, warmup=0)
    figure["iterations"] = round(np.mean(cell.iterations))
    assert cell.residual <= 1e-6
    return cell


@pytest.mark.unrehearsed
def test_spheres(measure):
    stiff, materials = spheres(256), {1: MATERIAL, 2: fem.Elastic(100 * MATERIAL.young, MATERIAL.poisson)}
    cell = measure_cell(measure, "homogenize 256^3 spheres", 1 + stiff.astype(np.uint8), materials, 3)
    gains = np.linalg.eigvals(np.linalg.solve(solids.isotropic(MATERIAL.young, MATERIAL.poisson), cell.stiffness)).real
    assert 1 / (1 - 0.99 * stiff.mean()) < gains.min() < gains.max() < 1 + 99 * stiff.mean()


@pytest.mark.unrehearsed
def test_gyroid(measure):
    cell = measure_cell(measure, "homogenize 256^3 gyroid", gyroid(256), MATERIAL, 1)
    assert_close([cell.young, cell.shear], [[cell.young[0]] * 3, [cell.shear[0]] * 3], 1e-8)


@pytest.mark.unrehearsed
def test_foam(measure):
    labels = blobs(256, 0.3, width=4)

    def run(labels=labels):
        mesh = fem.voxels(labels, drop_loose=True, anchors=("zmin", "zmax"))
        return fem.compress(mesh, MATERIAL, rtol=1e-6, device="cuda")

    run(labels[::2, ::2, ::2])
    figure, test = measure_run(measure, "compress 256^3 foam", run, labels.shape, 1, warmup=0)
    figure |= {"unknowns": test.result.displacement.size, "iterations": test.result.iterations}
    top = test.result.mesh.nodes(z=256)
    assert -test.result.reaction[top, 2].sum() == pytest.approx(test.force, rel=1e-4)
    assert 0 < test.modulus < 0.3 * MATERIAL.young


def design_run(cells, steps=100):
    return lambda: fem.optimize(*cantilever(cells), volume=0.3, steps=steps, tolerance=0, device="cuda")


def check_design(design):
    assert (len(design.steps), design.density.mean()) == (100, pytest.approx(0.3))
    assert design.compliance < 0.1 * design.history[0]


def mean_iterations(steps):
    return round(float(np.mean([step.iterations for step in steps])), 1)


def test_hundred_steps(measure):
    cells = 128, 64, 64
    figure, design = measure_run(measure, "100 steps on 128 x 64 x 64", design_run(cells), cells, 3)
    figure["iterations"] = mean_iterations(design.steps)
    check_design(design)
    mesh, _, conditions = cantilever(cells)
    solved = fem.solve(
        mesh,
        fem.Elastic(1e-9 + (1 - 1e-9) * design.density**3, 0.3),
        conditions,
        1e-6,
        formulation="full",
        device="cuda",
    )
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-7)


def test_mbb_beam(measure):
    cells = 1200, 400

    def run():
        return fem.optimize(*mbb_beam(cells), volume=0.5, steps=100, tolerance=0, device="cuda")

    figure, design = measure_run(measure, "100 steps on the 1200 x 400 MBB beam", run, cells, 3)
    figure["iterations"] = mean_iterations(design.steps)
    assert (len(design.steps), design.density.mean()) == (100, pytest.approx(0.5))
    assert design.compliance < 0.2 * design.history[0]


@pytest.mark.unrehearsed
def test_large_steps(measure, figures):
    name, cells = "a step on 512 x 256 x 256", (512, 256, 256)
    design_run((128, 64, 64), 2)()
    figure, design = measure_run(measure, f"{name}, mean of 100", design_run(cells), cells, 1, warmup=0, each=100)
    figure["iterations"], late = mean_iterations(design.steps), design.steps[-20:]
    seconds = round(float(np.mean([step.seconds for step in late])), 4)
    figures[f"{name}, mean of the last 20"] = {
        "seconds": seconds,
        "unknowns": figure["unknowns"],
        "iterations": mean_iterations(late),
    }
    check_design(design)
