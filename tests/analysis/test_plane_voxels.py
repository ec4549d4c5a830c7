"""The voxel kernel, geometric multigrid and the analyses of images, in the plane."""

import json
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import numba_fem as fem
from numba_fem.assembly.formulation import weak_form
from numba_fem.cli import main
from numba_fem.cli.optimize import mbb_beam
from numba_fem.materials.fields import PLANE_DISPLACEMENT
from numba_fem.solvers.method import lattice_of
from reference import hex8, periodic, planes, solids, topology
from samples import (
    assert_close,
    assert_is_level,
    assert_matches,
    largest_body,
    linear_solver,
    many_small_levels,
    mass_operator,
    seeds,
)

SECTIONS = {"stress": fem.PlaneStress, "strain": fem.PlaneStrain}
SHEET = fem.PlaneStress(fem.Elastic(1, 0.3))


def random_model(mesh, section, formulation, seed, is_heat=False):
    """A material that varies from cell to cell, as images [x, y], and the reference's cells."""
    rng = np.random.default_rng(seed)
    modulus, thickness = 10 ** rng.uniform(-1, 1, (2, *mesh.image_shape))
    poisson = rng.uniform(-0.5, 0.49, mesh.image_shape)
    solid = mesh.solid_voxels()
    modulus[~solid.T] = thickness[~solid.T] = 0
    names = np.broadcast_to(formulation, mesh.cell_count)
    cells = []
    for nodes, name, k, nu, t in zip(
        mesh.cells, names, *(a.T[solid] for a in (modulus, poisson, thickness)), strict=True
    ):
        tensor = k * np.eye(3) if is_heat else solids.isotropic(k, nu)
        cells.append(planes.Cell(nodes, mesh.points[nodes], tensor, section, t, name.replace("auto", "incompatible")))
    material = fem.Conductive(modulus.ravel("F")[mesh.image_cells()]) if is_heat else fem.Elastic(modulus, poisson)
    return SECTIONS[section](material, thickness), cells


def stiffness_of(mesh, cells):
    return solids.summed(mesh.node_count, cells, planes.Cell.stiffness)


def in_plane(young, poisson, section):
    tensor, within = solids.isotropic(young, poisson), np.ix_([0, 1, 3], [0, 1, 3])
    return tensor[within] if section == "strain" else np.linalg.inv(np.linalg.inv(tensor)[within])


@pytest.mark.parametrize(
    ("section", "formulations", "is_heat"),
    [
        ("stress", ["full"], False),
        ("stress", ["auto"], False),
        ("strain", ["auto"], False),
        ("strain", ["bbar"], False),
        ("strain", ["full", "incompatible", "bbar"], False),
        ("stress", ["full"], True),
    ],
)
@pytest.mark.parametrize("shape", [(1, 1), (19, 3), (2, 35)])  # past the CPU's lanes, and over several of its strips
def test_the_operator(device, section, formulations, is_heat, shape):
    mesh = fem.rectangle(shape, (3, 7), (100, -5))
    formulation = np.resize(formulations, mesh.cell_count)
    material, cells = random_model(mesh, section, formulation, 0, is_heat)
    operator = fem.matrix_free(mesh, material, formulation=formulation, device=device)
    assert "voxel" in repr(operator)
    assert_matches(operator, stiffness_of(mesh, cells))


def test_the_mass(device):
    mesh = fem.rectangle((5, 3), (3, 7))
    material, cells = random_model(mesh, "strain", "incompatible", 0)
    operator = mass_operator(weak_form(mesh, material, "incompatible"), 3.0, device)
    assert operator.kind == "voxel"
    assert_matches(operator, 3 * solids.summed(mesh.node_count, cells, planes.Cell.mass))


@given(shape=st.tuples(st.integers(7, 16), st.integers(5, 11)), seed=seeds)
def test_geometric_levels_are_galerkin_products(device, shape, seed):
    rng = np.random.default_rng(seed)
    mesh = fem.rectangle(shape, shape * rng.choice([1, 1, 2.5], 2))
    (material, cells), is_held = random_model(mesh, "stress", "full", seed), rng.random((mesh.node_count, 2)) < 0.05
    is_held[mesh.nodes("xmin")] = True
    solver = linear_solver(mesh, material, is_held, "geometric", device, field=PLANE_DISPLACEMENT, dense_limit=30)
    levels, free = solver.hierarchy.levels, sparse.diags_array(~is_held.ravel() * 1.0)
    matrix, fine = free @ stiffness_of(mesh, cells) @ free, lattice_of(mesh.grid)
    stored = [level.matrix for level in levels[1:]] + [solver.hierarchy.coarsest.matrix]
    for level, below in zip(levels, stored, strict=True):
        up = sparse.eye_array(2)
        for ticks, kept in zip(fine.ticks, level.coarse_lattice.ticks, strict=True):
            up = sparse.kron(np.column_stack([np.interp(ticks, kept, hat) for hat in np.eye(len(kept))]), up, "csr")
        matrix, fine = up.T @ matrix @ up, level.coarse_lattice
        assert_is_level(below, matrix / solver.matrix.scale, 2e-6)


def test_an_image_with_voids_is_solved_on_its_grid(device):
    mesh = fem.voxels(largest_body(np.random.default_rng(0).random((13, 9)) < 0.8), (1, 1.2))
    material, cells = random_model(mesh, "strain", "auto", 0)
    forces, held = np.random.default_rng(1).standard_normal(mesh.points.shape), mesh.nodes("xmin")
    conditions = [fem.Fixed(held), fem.Force(mesh.nodes(), forces)]
    with many_small_levels(30):
        result = fem.solve(mesh, material, conditions, 1e-11, preconditioner="geometric", device=device)
    wanted = hex8.solved(stiffness_of(mesh, cells), forces, 2 * held[:, None] + np.arange(2), 0)
    assert_close(result.displacement.ravel(), wanted, 1e-7)


@pytest.mark.parametrize("cells", [27, 100])
def test_a_cantilever_takes_few_iterations_at_any_size(device, cells):
    mesh, sheet = fem.rectangle((5 * cells, cells), (5, 1)), fem.PlaneStress(fem.Elastic(1e9, 0.3), 1e-3)
    result = fem.solve(mesh, sheet, [fem.Fixed("xmin"), fem.Force("xmax", (0, -1))], device=device)
    assert "geometric" in result.solver and result.iterations <= 14
    assert result.displacement[-1, 1] == pytest.approx(-5.156e-4, rel=5e-3)  # Timoshenko's beam


@pytest.mark.parametrize(
    ("material", "formulation"),
    [
        (fem.Axisymmetric(fem.Elastic(1, 0.3)), "full"),
        (fem.PlaneStress(fem.Elastic(1, 0.3), nodal_thickness=np.arange(1.0, 10)), "full"),
        (fem.PlaneStrain(fem.Anisotropic(np.eye(6))), "full"),
        (SHEET, "reduced"),
    ],
)
def test_what_does_not_suit_grids(material, formulation):
    assert not weak_form(fem.rectangle((2, 2)), material, formulation).suits_grids


@pytest.mark.parametrize("section", SECTIONS)
def test_a_laminate_has_its_closed_form(device, section):
    labels, constants = np.tile([1, 1, 2, 1, 1, 2, 2, 1], (6, 1)), {1: (3, 0.35), 2: (70, 0.2)}
    materials = {label: SECTIONS[section](fem.Elastic(*pair), 0.01) for label, pair in constants.items()}
    with many_small_levels(30):
        cell = fem.homogenize(fem.voxels(labels, (2, 1.5)), materials, device=device)

    # The layers share the strain xx and the stresses yy and xy.
    c11, c12, c22, c33 = np.array([in_plane(*constants[k], section)[[0, 0, 1, 2], [0, 1, 1, 2]] for k in labels[0]]).T
    across, coupling = 1 / np.mean(1 / c22), np.mean(c12 / c22)
    along, shear = np.mean(c11 - c12**2 / c22) + coupling**2 * across, 1 / np.mean(1 / c33)
    wanted = np.array([[along, coupling * across, 0], [coupling * across, across, 0], [0, 0, shear]])
    assert_close(cell.stiffness, wanted, 1e-10)
    compliance = np.linalg.inv(wanted)
    assert_close([*cell.young, *cell.shear, cell.bulk], 1 / np.append(compliance.diagonal(), compliance[:2, :2].sum()))
    assert_close(cell.poisson, [[0, coupling], [-compliance[0, 1] / compliance[1, 1], 0]], 1e-10)
    assert_close(cell.local([0, 0, 0.01]).stress[:, 3], np.full(63, 0.01 * shear), 1e-6)
    assert "Young's moduli x, y:" in repr(cell)


def test_a_thickness_per_pixel_conducts_as_a_modulus_does(device):
    sheet = fem.PlaneStress(fem.Conductive(5), thickness=[[1.0], [3.0]])
    cell = fem.homogenize(fem.rectangle((2, 1)), sheet, device=device)
    assert_close(cell.conductivity, np.diag([5 * 1.5 / 2, 5]), 1e-10)


def test_a_porous_cell_agrees_with_a_layer_of_voxels(device):
    """With no Poisson's ratio, nothing strains the layer along z."""
    image, material = largest_body(np.random.default_rng(0).random((9, 7)) < 0.85), fem.Elastic(7, 0)
    with many_small_levels(30):
        cell = fem.homogenize(fem.voxels(image, (1, 1.3)), fem.PlaneStrain(material), device=device)
    layer, _ = periodic.homogenized(image[:, :, None, None, None] * solids.isotropic(7, 0), (1, 1.3, 1))
    assert_close(cell.stiffness, layer[np.ix_([0, 1, 3], [0, 1, 3])], 1e-9)


@pytest.mark.parametrize(("section", "modulus"), [("stress", 100), ("strain", 100 / (1 - 0.3**2))])
@pytest.mark.parametrize("axis", "xy")
def test_two_columns_are_compressed(device, section, modulus, axis):
    columns = np.repeat([[1], [0], [0], [1], [1]], 4, axis=1)
    mesh = fem.voxels(columns if axis == "y" else columns.T, 2)
    test = fem.compress(mesh, SECTIONS[section](fem.Elastic(100, 0.3), thickness=0.5), axis, device=device)
    assert (test.area, test.height, test.modulus) == pytest.approx((5, 8, 0.6 * modulus))


def test_the_mbb_beam_takes_the_steps_of_the_textbook(device):
    (mesh, _, conditions), sheet = mbb_beam((21, 7)), fem.PlaneStress(fem.Elastic(5, 0.3), thickness=0.1)
    element = planes.Cell(range(4), mesh.points[mesh.cells[0]], solids.isotropic(5, 0.3), "stress", 0.1).stiffness()
    held, loads = [*2 * mesh.nodes("xmin"), 2 * 21 + 1], np.zeros((2 * mesh.node_count, 1))
    loads[2 * mesh.nodes(x=0, y=7) + 1] = -1
    reference = topology.designs(mesh.points, mesh.cells, element[None], held, loads, 0.5, 1.5)
    densities, history = zip(*islice(reference, 8), strict=True)
    with many_small_levels(30):
        design = fem.optimize(mesh, sheet, conditions, 0.5, radius=1.5, steps=8, rtol=1e-11, device=device)
    assert_close(design.history, history, 1e-7)
    assert_close(design.image, densities[-1].reshape(7, 21).T, 1e-6)
    assert design.to_mesh().cell_count == np.count_nonzero(densities[-1] >= 0.5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mesh: fem.compress(mesh, SHEET), 'axis must be "x" or "y" for a plane mesh'),
        (lambda mesh: fem.compress(mesh, fem.Axisymmetric(SHEET.material), "y"), "PlaneStress or PlaneStrain"),
        (lambda mesh: fem.homogenize(mesh, fem.Axisymmetric(SHEET.material)), "PlaneStress or PlaneStrain"),
        (lambda mesh: fem.homogenize(mesh, SHEET.material), "needs a section"),
        (lambda mesh: fem.homogenize(mesh, fem.PlaneStress(SHEET.material, np.eye(4, 2))), r"0 in cell \[1, 0\]"),
        (
            lambda mesh: fem.optimize(
                mesh, SHEET, [fem.Fixed("xmin"), fem.Force("xmax", (0, 1))], 0.3, void=lambda c: c[:, 0] // 0.25 == 1
            ),
            r"cuts the load at \(1, 0\) off",
        ),
    ],
)
def test_refusals(call, message):
    with pytest.raises(fem.InputError, match=message):
        call(fem.rectangle((4, 2)))


def test_the_commands_take_plane_images(tmp_path, monkeypatch, capsys):
    def figures(command):
        assert main([*command.split(), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    monkeypatch.chdir(tmp_path)
    np.save("layers.npy", [[1, 2], [1, 2]])
    found = figures("homogenize layers.npy --plane stress --material 1=1,0 --material 2=3,0 --mean 0 1 0 -o a.vtu")
    assert_close(found["stiffness"], np.diag([2, 1.5, 0.75]), 1e-10)
    found = figures("compress layers.npy --plane strain --axis y --threshold 0 --young 91 --spacing 2 1")
    assert (found["modulus"], found["area"]) == pytest.approx((100, 4))
    for command in "compress layers.npy --plane stress", "optimize --plane strain", "optimize --mbb 4 2 --cells 2 2 2":
        assert main(command.split()) == 1


def test_a_plane_design_goes_on_from_its_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["optimize", "--mbb", "12", "4", "--volume", "0.5", "--steps", "3"]) == 0
    assert main(["optimize", "--start", "design.npz", "--steps", "2", "-o", "more.npz"]) == 0
    whole = fem.optimize(*mbb_beam((12, 4)), 0.5, steps=5)
    with np.load("more.npz") as saved:
        assert saved["numba_fem_design"] == 2
        assert_close(saved["density"], whole.image, 1e-4)
    again = fem.optimize(*mbb_beam((12, 4)), 0.5, steps=1, start="design.vtu")
    assert again.compliance == pytest.approx(whole.history[2], rel=1e-5)
    assert (tmp_path / "design.png").exists()
