"""Plane cells in each section, against the NumPy reference and against exact fields."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

import numba_fem as fem
from element_meshes import EDGES, box_of, rows_of
from reference import planes, solids
from samples import assert_close, assert_matches, seeds

SOFT, HOOKE = fem.Elastic(7, 0.3, density=2, expansion=0.01), solids.isotropic(7, 0.3)
_ROOT = np.random.default_rng(0).standard_normal((6, 6))
TRICLINIC = _ROOT @ _ROOT.T + 3 * np.eye(6)

# Each cell, each formulation and each section, in few of their combinations, since each compiles its own kernels.
ELEMENTS = [
    ("tri3", "full", "strain"),
    ("tri6", "full", "ring"),
    ("quad4", "full", "strain"),
    ("quad4", "incompatible", "stress"),
    ("quad4", "incompatible", "ring"),
    ("quad4", "reduced", "ring"),
    ("quad8", "full", "stress"),
    ("quad8", "reduced", "stress"),
    ("quad9", "full", "strain"),
]
every_element = pytest.mark.parametrize(("kind", "formulation", "section"), ELEMENTS)


def in_section(section, material, thickness=1.0):
    if section == "ring":
        return fem.Axisymmetric(material)
    return {"stress": fem.PlaneStress, "strain": fem.PlaneStrain}[section](material, thickness)


def reference_cells(mesh, tensor, section, thickness=1.0, formulation="full"):
    at_nodes = np.broadcast_to(thickness, mesh.node_count)
    return [planes.Cell(row, mesh.points[row], tensor, section, at_nodes[row], formulation) for row in rows_of(mesh)]


def reference_matrix(mesh, *arguments):
    return solids.summed(mesh.node_count, reference_cells(mesh, *arguments), planes.Cell.stiffness)


def held_at(nodes, values):
    return fem.Fixed(nodes, x=values[nodes, 0], y=values[nodes, 1])


@every_element
@settings(max_examples=4)
@given(st.tuples(*[st.integers(1, 4)] * 2), seeds, st.floats(-0.5, 0.49), st.sampled_from([1e-4, 1, 1e5]))
def test_matrices_match_the_reference(device, kind, formulation, section, shape, seed, poisson, unit):
    rng = np.random.default_rng(seed)
    skew = np.eye(2) + rng.uniform(-0.2, 0.2, (2, 2))
    mesh = box_of(kind, shape, shape, 0.1, 0.02, seed).mapped(lambda p: (p @ skew + 1) * unit)
    moduli, thickness = 10 ** rng.uniform(-1, 1, (2, mesh.cell_count))
    cells = reference_cells(mesh, solids.isotropic(1, poisson), section, 1.0, formulation)
    factors = dict(zip(cells, moduli if section == "ring" else moduli * thickness, strict=True))
    reference = solids.summed(mesh.node_count, cells, lambda cell: factors[cell] * cell.stiffness())
    material = in_section(section, fem.Elastic(moduli, poisson), thickness)
    for make in fem.assemble, fem.matrix_free:
        assert_matches(make(mesh, material, formulation=formulation, device=device), reference)


@pytest.mark.parametrize(
    ("kind", "formulation", "section", "material", "tensor"),
    [
        ("quad4", "bbar", "strain", SOFT, HOOKE),
        ("quad4", "incompatible", "stress", fem.Anisotropic(TRICLINIC), TRICLINIC),
        ("tri3", "full", "stress", fem.Conductive(TRICLINIC[:3, :3]), TRICLINIC[:3, :3]),
        ("tri6", "full", "ring", fem.Conductive(2), 2 * np.eye(3)),
    ],
)
def test_other_laws_match_the_reference(device, kind, formulation, section, material, tensor):
    mesh = box_of(kind, (3, 2), (1, 2), 0.15, 0.02)
    operator = fem.matrix_free(mesh, in_section(section, material, 0.3), formulation=formulation, device=device)
    x = np.random.default_rng(0).standard_normal(operator.shape[0])
    assert_close(operator @ x, reference_matrix(mesh, tensor, section, 0.3, formulation) @ x)


def test_a_law_in_plane_stress_can_be_pickled():
    law = fem.PlaneStress(fem.Anisotropic(TRICLINIC)).law
    assert pickle.loads(pickle.dumps(law)) is law


def test_float32_in_a_thin_ring_far_from_the_axis(device):
    mesh = box_of("tri6", (3, 2), shift=0.1).mapped(lambda p: p + [1e5, 0])
    operator = fem.matrix_free(mesh, fem.Axisymmetric(SOFT), device=device, dtype="float32")
    x = np.random.default_rng(0).standard_normal(operator.shape[0])
    assert_close(operator @ x, reference_matrix(mesh, HOOKE, "ring") @ x, 2e-5)


@every_element
def test_the_patch_test(device, kind, formulation, section):
    """With the field prescribed on the boundary, and then with its tractions. A ring has no uniform shear."""
    mesh = box_of(kind, (3, 3), (1, 2), shift=0.15)
    gradient = np.array([[1, 0], [0, 4]] if section == "ring" else [[1, 2], [-3, 4]]) * 1e-3
    strain = np.array(
        [*gradient.diagonal(), gradient[0, 0] * (section == "ring"), gradient[0, 1] + gradient[1, 0], 0, 0]
    )
    stress = reference_cells(mesh, HOOKE, section)[0].d @ strain
    exact, tensor = mesh.points @ gradient.T, stress[[[0, 3], [3, 1]]]
    pulls = [fem.Traction(mesh.faces(x=1), tensor[0]), fem.Traction(mesh.faces(y=2), tensor[1])]
    pulls.append(fem.Traction(mesh.faces(x=0), -tensor[0]))
    for held, loads in (mesh.faces().nodes, []), (mesh.nodes(y=0), pulls):
        conditions = [held_at(held, exact), *loads]
        result = fem.solve(
            mesh, in_section(section, SOFT, 0.3), conditions, 1e-12, formulation=formulation, device=device
        )
        assert_close(result.displacement, exact, 1e-9)
        for found in result.stress, result.gauss_stress, result.corner_stress:
            assert_close(found, np.broadcast_to(stress, found.shape), 1e-9)


@every_element
def test_the_order_of_convergence(kind, formulation, section):
    """On the gradient of a harmonic function, which has no divergence and needs no load."""
    errors = []
    for count in 8, 16:
        mesh = box_of(kind, (count, count)).mapped(lambda p: 1 + p + 0.05 * np.sin(3 * p[:, ::-1] + p))
        x, y = mesh.points.T
        if section == "ring":  # of 1 / R
            R = np.hypot(x, y)
            exact = mesh.points / R[:, None] ** 3
            strains = [R**-3 - 3 * x * x / R**5, R**-3 - 3 * y * y / R**5, R**-3, -3 * x * y / R**5]
        else:  # of exp(x) cos(y)
            exact = np.column_stack([np.cos(y), -np.sin(y)]) * np.exp(x)[:, None]
            strains = [exact[:, 0], -exact[:, 0], 0 * x, exact[:, 1]]
        skin = mesh.faces().nodes
        result = fem.solve(mesh, in_section(section, SOFT), held_at(skin, exact), 1e-12, formulation=formulation)
        differences = (
            np.delete(result.displacement - exact, skin, 0),
            result.stress[:, :4] - 7 / 1.3 * np.transpose(strains),
        )
        errors.append([np.sqrt(np.mean(difference**2)) for difference in differences])
    degree = 2 if kind in EDGES else 1
    assert (np.log2(np.divide(*errors)) > [degree + 0.7, degree - 0.2]).all(), np.log2(np.divide(*errors))


@pytest.mark.parametrize(("kind", "formulation", "section"), [ELEMENTS[1], ELEMENTS[3], ELEMENTS[5]])
def test_modes_match_the_reference(device, kind, formulation, section):
    mesh = box_of(kind, (5, 3), (3, 1), shift=0.1).mapped(lambda p: p + [1, 0])
    cells, free = reference_cells(mesh, HOOKE, section, 0.3, formulation), np.repeat(mesh.points[:, 0] > 1, 2)
    mass, stiffness = (
        solids.summed(mesh.node_count, cells, of).toarray()[free][:, free]
        for of in (planes.Cell.mass, planes.Cell.stiffness)
    )
    exact = linalg.eigvalsh(2 * mass, stiffness)[:-5:-1] ** -0.5 / (2 * np.pi)
    material = in_section(section, SOFT, 0.3)
    found = fem.modes(mesh, material, fem.Fixed(mesh.faces(x=1)), 4, formulation=formulation, device=device)
    assert_close(found.frequencies, exact, 1e-8)
    assert found.shapes.shape == (4, mesh.node_count, 2)


@pytest.mark.parametrize(("kind", "section", "rigid"), [("quad4", "stress", 3), ("tri6", "ring", 1)])
def test_a_free_body_has_its_rigid_modes(kind, section, rigid):
    frequencies = fem.modes(box_of(kind, (6, 3), (3, 1), shift=0.1), in_section(section, SOFT), count=4).frequencies
    assert (frequencies < 1e-4 * frequencies[-1]).sum() == rigid


@pytest.mark.parametrize("kind", ["tri3", "quad4", "mixed"])
def test_the_default_cells_do_not_lock_in_bending(device, kind):
    """A cantilever one cell deep, under a moment. The textbook cells give less than half of the deflection."""
    mesh = box_of(kind, (6, 1), (12, 1))
    moment = fem.Traction(mesh.faces(x=12), lambda p: np.outer(0.5 - p[:, 1], [12, 0]))
    conditions = [fem.Fixed(mesh.faces(x=0), x=0), fem.Fixed([0], y=0), moment]
    result = fem.solve(mesh, fem.PlaneStress(SOFT, 0.1), conditions, device=device)
    assert_close(result.displacement[mesh.nodes(x=12), 1], np.full(2, 12 * 12**2 / 2 / 7), 1e-7)


@pytest.mark.parametrize(
    ("kind", "section"), [("tri3", "ring"), ("quad4", "ring"), ("quad4", "strain"), ("quad8", "strain")]
)
def test_the_default_cells_do_not_lock_in_rubber(device, kind, section):
    """Lamé's thick cylinder, or in a ring his sphere, as a quarter of an annulus."""
    flat = box_of(kind, (12, 12), shift=0.15)
    mesh = flat.mapped(lambda p: (1 + p[:, :1]) * np.sin(np.pi / 2 * np.column_stack([1 - p[:, 1], p[:, 1]])))
    conditions = [fem.Fixed(flat.faces(y=0), y=0), fem.Fixed(flat.faces(y=1), x=0), fem.Pressure(flat.faces(x=0), 1)]
    result = fem.solve(mesh, in_section(section, fem.Elastic(3, 0.49999)), conditions, device=device)
    radii = np.linalg.norm(mesh.points, axis=1, keepdims=True)
    exact, mean_stress = (2 / 7 / radii**3, 1 / 7) if section == "ring" else (2 / 3 / radii**2, 1 / 3)
    assert_close(result.displacement, exact * mesh.points, 0.025)
    assert np.median(np.abs(result.stress[:, :3].mean(axis=1) - mean_stress)) < 0.02


@pytest.mark.parametrize(("kind", "formulation", "section"), [ELEMENTS[1], ELEMENTS[3]])
def test_multigrid_takes_few_iterations(device, kind, formulation, section):
    mesh = box_of(kind, (120, 12), (10, 1), shift=0.1).mapped(lambda p: p + [1, 0])
    conditions = [fem.Fixed(mesh.faces(x=1)), fem.Traction(mesh.faces(x=11), (0, 1))]
    result, direct = (
        fem.solve(mesh, in_section(section, SOFT, 1e-3), conditions, preconditioner=method, device=device)
        for method in ("multigrid", "direct")
    )
    assert result.iterations < 30
    assert_close(result.displacement, direct.displacement, 1e-7)
