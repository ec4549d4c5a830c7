"""Properties that any right stiffness matrix has, and agreement with scikit-fem."""

import numpy as np
import pytest
import skfem
from hypothesis import given
from skfem.models.elasticity import lame_parameters, linear_elasticity
from skfem.models.poisson import laplace

import numba_fem as fem
from samples import assert_close, distorted, meshes, model, scrambled

both_operators = pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])
small_meshes = pytest.mark.parametrize(
    "mesh", [fem.box((2, 2, 1), (1, 2, 3)), scrambled((2, 2, 1))], ids=["grid", "general"]
)


def dense(operator):
    return np.column_stack([operator @ column for column in np.eye(operator.shape[0])])


@both_operators
@small_meshes
@pytest.mark.parametrize(("physics", "free_modes"), [("elastic", 6), ("conductive", 1)])
def test_symmetric_and_positive_but_for_the_rigid_modes(device, make, mesh, physics, free_modes):
    matrix = dense(make(mesh, model(mesh, physics)[0], device=device))
    assert_close(matrix, matrix.T, 1e-14)
    values = np.linalg.eigvalsh(matrix) / np.abs(matrix).max()
    assert np.abs(values[:free_modes]).max() < 1e-13
    assert values[free_modes] > 1e-4


@both_operators
@given(mesh=meshes)
def test_the_six_rigid_motions_cause_no_force(device, make, mesh):
    operator = make(mesh, model(mesh, "elastic")[0], device=device)
    for axis in np.eye(3):
        for motion in np.tile(axis, (mesh.node_count, 1)), np.cross(axis, mesh.points):
            assert np.abs(operator @ motion).max() < 1e-13 * operator.diagonal().max() * np.abs(motion).max()


@both_operators
def test_a_uniform_strain_has_the_exact_energy(device, make):
    mesh, gradient = scrambled((4, 4, 3)), np.random.default_rng(0).standard_normal((3, 3))
    strain, (lame, shear) = (gradient + gradient.T) / 2, lame_parameters(7.0, 0.3)
    u = mesh.points @ gradient
    energy = np.sum(u * (make(mesh, fem.Elastic(7.0, 0.3), device=device) @ u))
    assert energy == pytest.approx(
        mesh.volume() * (lame * np.trace(strain) ** 2 + 2 * shear * np.sum(strain**2)), rel=1e-12
    )


@pytest.mark.parametrize("build", [fem.box, distorted])
@pytest.mark.parametrize("physics", ["elastic", "conductive"])
def test_agrees_with_scikit_fem(device, build, physics):
    mesh = build((4, 3, 3), (2.0, 1.0, 0.5))
    theirs = skfem.MeshHex(mesh.points.T.copy(), mesh.cells[:, [6, 5, 7, 2, 4, 1, 3, 0]].T.copy())
    if physics == "elastic":
        element, form = skfem.ElementVector(skfem.ElementHex1()), linear_elasticity(*lame_parameters(1000, 0.3))
        material = fem.Elastic(1000, 0.3)
    else:
        element, form, material = skfem.ElementHex1(), laplace, fem.Conductive(1)
    want = form.assemble(skfem.Basis(theirs, element, intorder=3)).toarray()
    assert_close(fem.assemble(mesh, material, device=device).to_scipy().toarray(), want)
    assert_close(dense(fem.matrix_free(mesh, material, device=device)), want)
