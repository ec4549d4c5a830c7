import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from reference import hex8
from samples import assert_close, distorted

HOLED = np.ones((4, 2, 3), int)
HOLED[1, 0, 1] = HOLED[3, 1, 2] = 0
MESHES = {
    "grid": lambda: fem.box((3, 2, 2), (1, 2, 0.5)),
    "image": lambda: fem.voxels(HOLED, (0.25, 0.3, 0.4)),
    "hex8": lambda: distorted((3, 2, 2)),
    "wedge6": lambda: box_of("wedge6", (2, 1, 2)),
    "tet10": lambda: box_of("tet10", (2, 1, 1)),
}


def ends(mesh):
    return (mesh.faces(x=x) for x in mesh.bounds[:, 0])


def solution(result):
    return result.displacement if hasattr(result, "displacement") else result.temperature


def assert_matches_differences(mesh, material_of, supports, loads, moduli=None, **options):
    """For compliance, and for a nonlinear function of the solution. A few cells alone, and all at once."""
    rng = np.random.default_rng(0)
    moduli = rng.uniform(5, 50, mesh.cell_count) if moduli is None else moduli
    solver = fem.Solver(mesh, material_of(moduli), supports, **options)
    result = solver.solve(loads, 1e-12)
    weights = rng.standard_normal(solution(result).shape)
    gradients = np.array([solver.gradient(result, d, 1e-12) for d in (None, 3 * weights * solution(result) ** 2)])

    def values(change):
        solver.update(material_of(moduli + change))
        result = solver.solve(loads, 1e-12)
        return np.array([result.compliance, (weights * solution(result) ** 3).sum()])

    directions = np.vstack([np.eye(mesh.cell_count)[[0, -1]], rng.standard_normal(mesh.cell_count)])
    differences = np.array([(values(1e-4 * d) - values(-1e-4 * d)) / 2e-4 for d in directions])
    for gradient, wanted in zip(gradients, differences.T, strict=True):
        assert_close(directions @ gradient, wanted, 1e-6)


@pytest.mark.parametrize("kind", MESHES)
def test_elasticity_on_any_mesh(device, kind):
    mesh = MESHES[kind]()
    (near, far), poisson = ends(mesh), np.linspace(0.1, 0.4, mesh.cell_count)
    loads = [fem.Traction(far, (1, 2, -3))]
    assert_matches_differences(mesh, lambda young: fem.Elastic(young, poisson), [fem.Fixed(near)], loads, device=device)


@pytest.mark.parametrize("kind", ["image", "wedge6"])
def test_with_prescribed_motion_and_thermal_strain(device, kind):
    mesh = MESHES[kind]()
    near, far = ends(mesh)
    loads = [fem.Force(far, (0, 1, 2)), fem.ThermalStrain(lambda points: 9 * points[:, 1])]
    for supports in [fem.Fixed(near)], [fem.Fixed(near), fem.Fixed(far, x=0.3)]:
        assert_matches_differences(
            mesh, lambda young: fem.Elastic(young, 0.3, expansion=0.05), supports, loads, device=device
        )


def test_with_multigrid_on_an_image_and_mixed_formulations(device):
    mesh = MESHES["image"]()
    options = {"formulation": np.resize(["full", "incompatible"], mesh.cell_count), "preconditioner": "geometric"}
    model = mesh, lambda young: fem.Elastic(young, 0.3), [fem.Fixed("xmin")], [fem.Force("xmax", (0, 1, 2))]
    assert_matches_differences(*model, device=device, **options)


def test_with_an_equation_and_a_node_in_no_cell(device):
    block = distorted((3, 2, 2))
    mesh, (a, b) = fem.Mesh(np.vstack([block.points, [9, 9, 9]]), block.cells), block.nodes(x=1)[:2]
    supports = [fem.Fixed(mesh.faces(x=0)), fem.Equation([(a, "z", 1), (b, "y", -2)], 0.1)]
    assert_matches_differences(
        mesh, lambda young: fem.Elastic(young, 0.3), supports, [fem.Force([a], (1, 2, 3))], device=device
    )


@pytest.mark.parametrize("kind", ["grid", "hex8"])
def test_conduction_with_a_film(device, kind):
    mesh = MESHES[kind]()
    near, far = ends(mesh)
    assert_matches_differences(
        mesh, fem.Conductive, [fem.Temperature(near, 3), fem.Film(far, 20, 1)], [fem.Source(50)], device=device
    )


def test_an_element_matrix_whose_scale_is_zero_in_a_cell(device):
    mesh = MESHES["grid"]()
    matrix, scale = hex8.conduction(hex8.NATURAL, np.arange(8)[None], 2).toarray(), np.arange(12.0)[::-1] + 1
    scale[4] = 0
    model = (
        mesh,
        lambda scale: fem.ElementMatrix(matrix, scale),
        [fem.Temperature("xmin", 0)],
        [fem.HeatFlow("xmax", 4)],
    )
    assert_matches_differences(*model, scale, device=device)


def test_an_anisotropic_cell_has_a_factor_for_its_modulus(device):
    mesh, law = fem.voxels([[[1]], [[2]]]), np.eye(6) + np.diag([0.3] * 5, 1) + np.diag([0.3] * 5, -1)
    model = mesh, lambda m: {1: fem.Elastic(m[0], 0.3), 2: fem.Anisotropic(m[1] * law)}, [fem.Fixed("xmin")]
    assert_matches_differences(*model, [fem.Force("xmax", (1, 2, 3))], np.array([7.0, 1]), device=device)


def test_refusals():
    mesh, material, load = fem.box((2, 1, 1)), fem.Elastic(1, 0.3), fem.Force("xmax", (1, 0, 0))
    solver = fem.Solver(mesh, material, [fem.Fixed("xmin")])
    result = solver.solve(load)
    with pytest.raises(fem.InputError, match=r"\(12, 3\) or \(36,\), not \(12,\)"):
        solver.gradient(result, np.ones(12))
    with pytest.raises(fem.InputError, match=r"derivative.* is nan"):
        solver.gradient(result, np.full(36, np.nan))
    assert not solver.gradient(result, np.zeros(36)).any()
    derivative = np.arange(36.0)
    before = solver.gradient(result), solver.gradient(result, derivative)
    solver.update(fem.Elastic([2, 9], 0.1))
    assert_close(solver.gradient(result), before[0])
    assert_close(solver.gradient(result, derivative), before[1], 1e-9)
    for stranger in fem.solve(mesh, material, [fem.Fixed("xmin"), load]), None:
        with pytest.raises(fem.InputError, match="that this Solver has given"):
            solver.gradient(stranger)
