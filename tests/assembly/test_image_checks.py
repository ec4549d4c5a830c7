"""Images whose mesh would not be the body that was meant are refused, and their look-alikes are not."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter, median_filter
from scipy.spatial import KDTree

import numba_fem as fem

SOLID = fem.Elastic(100, 0)
HELD = [fem.Fixed("zmin")]
CALLS = {
    "solve": lambda mesh, material: fem.solve(mesh, material, HELD),
    "Solver": lambda mesh, material: fem.Solver(mesh, material, HELD),
    "update": lambda mesh, material: fem.Solver(mesh, dict.fromkeys(mesh.cell_sets, SOLID), HELD).update(material),
    "modes": lambda mesh, material: fem.modes(mesh, material, HELD, 1),
    "compress": fem.compress,
    "homogenize": fem.homogenize,
    "optimize": lambda mesh, material: fem.optimize(mesh, material, [*HELD, fem.Pressure("zmax", 1)], 0.5),
    "assemble": fem.assemble,
    "matrix_free": fem.matrix_free,
    "assemble_matvec": lambda mesh, material: fem.assemble_matvec(mesh, material, mesh.points),
}


def scan(edge=8, noise=5.0, blur=0, scale=1):
    """A pillar on a quarter of the area."""
    pillar = np.zeros((edge,) * 3)
    pillar[: edge // 2, : edge // 2] = 1
    grey = np.random.default_rng(0).normal(30 + 170 * gaussian_filter(pillar, blur), noise)
    return (scale * grey.clip(0, 255)).round().astype(np.uint16)


def grains(edge, count):
    """Periodic, so that a grain may be in up to eight pieces."""
    seeds = KDTree(np.random.default_rng(0).random((count, 3)) * edge, boxsize=edge)
    return 1 + seeds.query(np.moveaxis(np.indices((edge,) * 3), 0, -1))[1]


def enlarged(image):
    return np.kron(image, np.ones((2, 2, 2), int))


def half_void():
    labels = np.zeros((4, 4, 4), int)
    labels[:2] = 1
    return labels


@pytest.mark.parametrize("call", CALLS)
def test_every_analysis_refuses(call):
    with pytest.raises(fem.InputError, match=r"looks like a grey scan.*threshold="):
        CALLS[call](fem.voxels(scan()), SOLID)
    with pytest.raises(
        fem.InputError, match=r"young is 50 at \[2, 0, 0\], where the label is 0.*labels.astype\(int\) \+ 1"
    ):
        CALLS[call](fem.voxels(half_void()), fem.Elastic(50 + 50 * half_void(), 0))


@pytest.mark.parametrize(
    "grey",
    [
        scan(noise=0),
        scan(noise=0.6),
        scan(noise=0, blur=1),
        scan(noise=30),
        scan(scale=200),
        scan().astype(float),
        scan()[:, :, :1],
        np.pad(scan(), 30),
        enlarged(scan(16)),
        median_filter(scan(16), 5),
        np.where(scan() > 120, 255, scan() % 4),
        np.where(scan() > 120, 201, 1) + scan() % 2,
    ],
)
def test_kinds_of_grey_scan(grey):
    with pytest.raises(fem.InputError, match="grey scan"):
        fem.matrix_free(fem.voxels(grey), fem.Conductive(1))


def test_neither_mapping_nor_a_uniform_array_hides_a_scan():
    with pytest.raises(fem.InputError, match="grey scan"):
        fem.matrix_free(fem.voxels(scan()), fem.Elastic(np.full((8, 8, 8), 100), 0))
    with pytest.raises(fem.InputError, match="grey scan"):
        fem.matrix_free(fem.voxels(scan()).mapped(lambda points: 2 * points), SOLID)


def test_the_ways_out_for_a_scan():
    grey = scan()
    assert fem.compress(fem.voxels(grey, threshold=120), SOLID).modulus == pytest.approx(25)
    assert fem.compress(fem.voxels(grey, threshold=0), SOLID).modulus == pytest.approx(100)
    columns = grey[:, :, :1].repeat(2, axis=2)
    assert fem.compress(fem.voxels(columns), fem.Elastic(columns, 0)).modulus == pytest.approx(columns.mean())


@pytest.mark.parametrize(
    "labels",
    [
        grains(12, 30),
        grains(20, 1000),
        grains(24, 1000)[:12, :12, :12],
        np.tile(grains(10, 40), (2, 2, 2)),
        np.random.default_rng(0).permutation(60_000)[grains(12, 100)] + 1,
        np.arange(1, 513).reshape(8, 8, 8),
        enlarged(np.arange(1, 217).reshape(6, 6, 6)),
        enlarged(np.random.default_rng(0).integers(1, 50, (6, 6, 6))),
        np.random.default_rng(0).integers(1, 9, (6, 6, 6)),
        np.random.default_rng(0).integers(1, 41, (8, 8, 8)),
        np.array([1, 2, 200])[grains(8, 20) % 3],
        255 * half_void(),
    ],
)
def test_labels_may_share_one_material(labels):
    assert fem.compress(fem.voxels(labels), SOLID).modulus == pytest.approx(100 * np.mean(labels > 0))


NOISE = np.random.default_rng(0).uniform(0.9, 1.1, (4, 4, 1)).repeat(4, axis=2)


@pytest.mark.parametrize("at_voids", [0.01, 300, 50 * NOISE])
def test_a_conductivity_of_the_voids_own_is_refused(at_voids):
    with pytest.raises(fem.InputError, match=r"conductivity is .* where the label is 0"):
        fem.homogenize(fem.voxels(half_void()), fem.Conductive(np.where(half_void(), 100 * NOISE, at_voids)))


@pytest.mark.parametrize("noise", [1, NOISE])
@pytest.mark.parametrize("table", [[50, 100, 50], [75, 100, 50]])
def test_a_table_by_label_is_refused_whatever_label_zero_resembles(table, noise):
    labels = half_void()
    labels[1] = 2
    with pytest.raises(fem.InputError, match="where the label is 0"):
        fem.compress(fem.voxels(labels), fem.Elastic(np.array(table)[labels] * noise, 0))


@pytest.mark.parametrize(
    "young", [100 * half_void(), np.where(half_void(), 100, 1e-9), np.full((4, 4, 4), 100), 100 * NOISE]
)
def test_an_array_that_says_nothing_of_the_voids(young):
    modulus = fem.compress(fem.voxels(half_void()), fem.Elastic(young, 0)).modulus
    assert modulus == pytest.approx(young[:2].mean() / 2)


def test_moduli_from_a_scan_are_not_meant_below_its_threshold():
    grey = scan()[:, :, :1].repeat(2, axis=2)
    for mesh in fem.voxels(grey, threshold=120), fem.voxels(grey > 120):
        assert fem.compress(mesh, fem.Elastic(grey, 0)).modulus == pytest.approx(grey[:4, :4].mean() / 4)


def test_a_part_that_was_dropped_is_no_void():
    labels = half_void()
    labels[3, 1:3, 1] = 2
    mesh = fem.voxels(labels, drop_loose=True)
    assert fem.compress(mesh, fem.Elastic(100 * labels, 0)).modulus == pytest.approx(50)
