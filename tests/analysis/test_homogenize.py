import pickle

import numpy as np
import pytest

import numba_fem as fem
from reference import periodic, solids
from samples import assert_close, distorted, many_small_levels

SOFT, STIFF = fem.Elastic(2, 0.35), fem.Elastic(200, 0.2)
TWO, LAWS = {1: SOFT, 2: STIFF}, np.array([np.zeros((6, 6)), solids.isotropic(2, 0.35), solids.isotropic(200, 0.2)])
SPACING = 0.5, 0.7, 0.6


@pytest.fixture(autouse=True)
def many_levels():
    with many_small_levels(60):
        yield


def image(shape, shares=(0, 0.6, 0.4), seed=0):
    return np.random.default_rng(seed).choice(3, shape, p=shares)


def laminate(laws, normal):
    """In equal layers, the strains within the plane are the same, and so are the stresses across it."""
    across = np.isin(np.arange(6), [[0, 3, 5], [1, 3, 4], [2, 4, 5]][normal])

    def exchanged(c):
        a, b, d = c[np.ix_(across, across)], c[np.ix_(across, ~across)], c[np.ix_(~across, across)]
        result, inverse = c.copy(), np.linalg.inv(a)
        result[np.ix_(across, across)], result[np.ix_(across, ~across)] = inverse, -inverse @ b
        result[np.ix_(~across, across)] = d @ inverse
        result[np.ix_(~across, ~across)] -= d @ inverse @ b
        return result

    return exchanged(np.mean([exchanged(law) for law in laws], axis=0))


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 4, 3)])
def test_a_uniform_block_is_its_material(device, shape):
    cell = fem.homogenize(fem.box(shape, (1, 2, 3), (1e3, 0, -7)), SOFT, device=device)
    assert_close(cell.stiffness, LAWS[1])
    assert_close([*cell.young, *cell.shear, cell.bulk], [2] * 3 + [2 / 2.7] * 3 + [2 / 0.9])
    assert_close(cell.poisson, 0.35 * (1 - np.eye(3)))
    assert (cell.iterations, cell.solid_fraction) == ([0] * 6, 1)


@pytest.mark.parametrize("normal", range(3))
def test_a_laminate_has_its_closed_form(device, normal):
    layers = np.moveaxis(np.broadcast_to([1, 2, 2, 1, 1, 1, 1], (3, 4, 7)), 2, normal)
    mesh = fem.voxels(layers, SPACING)
    assert_close(fem.homogenize(mesh, TWO, device=device).stiffness, laminate(LAWS[[1] * 5 + [2] * 2], normal), 1e-11)
    heat = fem.homogenize(mesh, {1: fem.Conductive(1), 2: fem.Conductive(8)}, device=device)
    assert_close(heat.conductivity, np.diag(np.where(np.arange(3) == normal, 7 / 5.25, 3)), 1e-11)


@pytest.mark.parametrize("contrast", [1 + 1e-11, 1e9, 1e12])
def test_the_soft_direction_is_right_at_any_contrast(device, contrast):
    layers = np.broadcast_to([1, 2, 2, 1], (3, 2, 4))
    cell = fem.homogenize(fem.voxels(layers), {1: fem.Conductive(1), 2: fem.Conductive(contrast)}, 1e-6, device=device)
    assert cell.conductivity.diagonal() == pytest.approx([(1 + contrast) / 2] * 2 + [2 / (1 + 1 / contrast)], rel=1e-8)


@pytest.mark.parametrize("shares", [(0, 0.6, 0.4), (0.4, 0.3, 0.3)], ids=["solid", "with voids"])
@pytest.mark.parametrize("shape", [(5, 4, 6), (9, 8, 1), (2, 1, 11)])
@pytest.mark.filterwarnings("ignore:the cell carries no")
def test_tensor_and_local_stress_agree_with_the_reference(device, shape, shares):
    labels, strain = image(shape, shares), np.array([1, -2, 3, 4, 0.5, -1])
    cell = fem.homogenize(fem.voxels(labels, SPACING), TWO, 1e-10, device=device)
    tensor, stress = periodic.homogenized(LAWS[labels], SPACING)
    assert_close(cell.stiffness, tensor, 1e-10)
    assert_close(
        cell.local(strain).gauss_stress.mean(axis=1), stress.mean(axis=1)[labels.ravel("F") > 0] @ strain, 1e-7
    )


def test_conduction_with_grey_values_agrees_with_the_reference(device):
    grey = np.random.default_rng(1).random((6, 5, 7))
    mesh = fem.voxels(grey, SPACING, threshold=0.3)
    cell = fem.homogenize(mesh, fem.Conductive(mesh.grey_values), device=device, dtype="float32")
    tensor, flux = periodic.homogenized(np.multiply.outer(grey * (grey > 0.3), np.eye(3)), SPACING)
    assert_close(cell.conductivity, tensor, 1e-10)
    assert_close(
        cell.local([0, 2, 0]).gauss_heat_flux.mean(axis=1), -2 * flux.mean(axis=1)[grey.ravel("F") > 0.3, :, 1], 1e-6
    )


def test_anisotropic_phases_agree_with_the_reference(device):
    labels, rng = image((4, 3, 5), (0.2, 0.4, 0.4)), np.random.default_rng(0)
    law = (lambda a: a @ a.T + np.eye(6))(rng.standard_normal((6, 6)))
    cell = fem.homogenize(fem.voxels(labels, SPACING), {1: SOFT, 2: fem.Anisotropic(law)}, device=device)
    assert_close(cell.stiffness, periodic.homogenized(np.array([*LAWS[:2], law])[labels], SPACING)[0], 1e-10)


def test_it_lies_between_the_bounds_of_reuss_and_voigt(device):
    labels = image((8, 7, 6))
    stiffness, laws = fem.homogenize(fem.voxels(labels), TWO, device=device).stiffness, LAWS[labels.ravel()]
    assert np.linalg.eigvalsh(laws.mean(axis=0) - stiffness).min() > 1
    assert np.linalg.eigvalsh(stiffness - np.linalg.inv(np.linalg.inv(laws).mean(axis=0))).min() > 1


def test_shifting_tiling_and_units_change_nothing(device):
    labels = image((5, 6, 4), (0.3, 0.4, 0.3))
    wanted = fem.homogenize(fem.voxels(labels, SPACING), TWO, device=device).stiffness
    for other, unit in (np.roll(labels, (2, 5, 1), (0, 1, 2)), 1e-9), (np.tile(labels, (2, 1, 3)), 1e6):
        assert_close(
            fem.homogenize(fem.voxels(other, np.multiply(SPACING, unit)), TWO, device=device).stiffness, wanted, 1e-10
        )


def test_the_thickness_of_a_single_layer_does_not_matter(device):
    labels = image((16, 12, 1))
    thick, thin = (fem.homogenize(fem.voxels(labels, (1, 1, depth)), TWO, device=device) for depth in (50, 1e-3))
    assert_close(thin.stiffness, thick.stiffness, 1e-10)


def test_a_gyroid_has_cubic_symmetry(device):
    x, y, z = (np.indices((16, 16, 16)) + 0.5) * np.pi / 8
    sheet = abs(np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x)) < 0.6
    cell = fem.homogenize(fem.voxels(sheet), SOFT, device=device)
    c11, c12, c44 = cell.stiffness[[0, 0, 3], [0, 1, 3]]
    cubic = np.diag([c11 - c12] * 3 + [c44] * 3) + np.pad(np.full((3, 3), c12), (0, 3))
    assert_close(cell.stiffness, cubic, 1e-10)
    assert abs(2 * c44 / (c11 - c12) - 1) > 0.05
    assert max(cell.iterations) < 30


def test_local_displacement_is_the_strain_plus_a_periodic_part(device):
    mesh = fem.voxels(image((4, 3, 5)), SPACING)
    local = fem.homogenize(mesh, TWO, device=device).local([0.1, 0, 0, 0.4, 0, 0])
    jump = local.displacement[mesh.nodes("xmax")] - local.displacement[mesh.nodes("xmin")]
    assert_close(jump, np.broadcast_to([0.2, 0.4, 0], jump.shape))


def test_separate_fibres_carry_load_only_along_themselves(device):
    labels = np.zeros((8, 7, 6), int)
    labels[1:3, 1:3], labels[5:7, 3:6], labels[4, 0, 2] = 1, 1, 2
    with pytest.warns(UserWarning, match="carries no stress xx, yy, xy, yz, xz"):
        cell = fem.homogenize(fem.voxels(labels), TWO, device=device)
    assert_close([*cell.young, *cell.shear, cell.bulk], [0, 0, 2 * 10 / 56, 0, 0, 0, 0], 1e-10)
    assert np.isnan(cell.poisson[2, :2]).all()


def test_dropping_what_joins_the_next_cell_is_refused():
    labels = np.ones((4, 4, 4), int)
    labels[1, :2, :2] = labels[0, 1, :2] = labels[0, 0, 1] = 0
    with pytest.raises(fem.InputError, match=r"drop_loose has left out 1 island.*joins the next cell along x"):
        fem.homogenize(fem.voxels(labels, drop_loose=True), fem.Conductive(1))


def test_dropping_a_true_island_changes_nothing():
    labels = np.ones((6, 6, 6), int)
    labels[1:4, 1:4, 1:4] = 0
    labels[2, 2, 2] = 1
    kept, dropped = (fem.homogenize(fem.voxels(labels, drop_loose=drop), fem.Conductive(1)) for drop in (False, True))
    assert dropped.conductivity == pytest.approx(kept.conductivity, abs=1e-9)


def test_the_result_prints_pickles_and_names_what_it_lacks():
    cell = pickle.loads(pickle.dumps(fem.homogenize(fem.box((2, 1, 1)), SOFT)))
    assert "Young's moduli x, y, z: 2, 2, 2" in repr(cell)
    with pytest.raises(AttributeError, match="has a stiffness, and no conductivity"):
        _ = cell.conductivity
    with pytest.raises(fem.InputError, match="xx, yy, zz, xy, yz, xz, not of shape"):
        cell.local(np.eye(3))


def test_refusals():
    labels = image((4, 4, 4), (0.2, 0.4, 0.4))
    with pytest.raises(fem.InputError, match="needs a uniform grid"):
        fem.homogenize(distorted((2, 2, 2)), SOFT)
    with pytest.raises(fem.InputError, match="ElementMatrix"):
        fem.homogenize(fem.box((2, 2, 2)), fem.ElementMatrix(np.eye(24)))
    with pytest.raises(fem.InputError, match=r"label 0 is void.*labels.astype\(int\) \+ 1"):
        fem.homogenize(fem.voxels(labels), {0: SOFT, **TWO})
    with pytest.raises(fem.ConvergenceError, match="max_iterations"):
        fem.homogenize(fem.voxels(labels), TWO, max_iterations=2)
