"""What the core promises to a linear law: the true position, and any tangent."""

from dataclasses import replace

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from laws import GRADED, UNSYMMETRIC, Custom, residual
from numba_fem.assembly.formulation import weak_form
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.materials.law import Law
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.jit import jitable
from reference import solids
from samples import assert_close, scrambled

DOUBLE = np.dtype(np.float64)
GRADIENT = np.array([1.0, -2.0, 0.5])


def test_a_law_sees_the_true_position(device):
    mesh = fem.box((3, 2, 2), (30, 1, 1), origin=(100, 0, 0))
    u = mesh.points @ GRADIENT
    energy = u @ (fem.matrix_free(mesh, Custom(GRADED, 2.0), device=device) @ u)
    assert energy == pytest.approx(2 * 115 * (GRADIENT @ GRADIENT) * mesh.volume(), rel=1e-10)


def unsymmetric_tangent():
    """Hooke's law, and a part that is neither symmetric in H nor as a matrix."""
    places = np.array([[solids.PAIRS.index((min(i, j), max(i, j))) for j in range(3)] for i in range(3)]).ravel()
    return solids.isotropic(1, 0.3)[np.ix_(places, places)] + 0.05 * np.random.default_rng(0).standard_normal((9, 9))


@pytest.mark.parametrize("kind", ["hex8", "tet10"])
def test_an_unsymmetric_tangent_is_not_transposed(device, kind):
    """H[i, j] is du_i/dX_j, and K is dR/du."""
    mesh, on, C = box_of(kind, (2, 1, 1), (1, 2, 3), shift=0.1), get_device(device), unsymmetric_tangent()
    form = weak_form(mesh, Custom(UNSYMMETRIC, 2.0, C.ravel()))
    H, G = np.random.default_rng(1).standard_normal((2, 3, 3))
    u, v = (mesh.points @ H.T).ravel(), (mesh.points @ G.T).ravel()
    wanted = 2 * mesh.volume() * G.ravel() @ C @ H.ravel()
    K = form.assemble(on, DOUBLE).to_scipy()

    assert v @ K @ u == pytest.approx(wanted, rel=1e-11)
    assert u @ K @ v != pytest.approx(wanted, rel=1e-3)
    x = np.random.default_rng(2).standard_normal(len(u))
    assert_close(form.matrix_free(on, DOUBLE) @ x, K @ x)
    assert_close(form.transposed().matrix_free(on, DOUBLE) @ x, K.T @ x)
    assert_close(residual(form.bulk, x, on), K @ x)


@pytest.mark.parametrize("method", ["direct", "multigrid"])
def test_a_model_with_an_unsymmetric_law_is_solved(device, method):
    mesh, material = box_of("hex8", (4, 3, 3), shift=0.1), Custom(UNSYMMETRIC, 2.0, unsymmetric_tangent().ravel())
    held, loaded = mesh.nodes(x=0), mesh.nodes(x=1)[:1]
    conditions = [fem.Fixed(held), fem.Force(loaded, (1, 2, 3))]
    result = fem.solve(mesh, material, conditions, 1e-10, preconditioner=method, device=device)
    forces = fem.assemble(mesh, material, device=device) @ result.displacement
    forces[held] = 0
    forces[loaded] -= [1, 2, 3]
    assert abs(forces).max() < 1e-8


def test_a_law_that_is_not_as_it_declares_is_refused():
    mesh, C = fem.box((1, 1, 1)), unsymmetric_tangent().ravel()
    with pytest.raises(fem.InputError, match="not symmetric"):
        fem.matrix_free(mesh, Custom(replace(UNSYMMETRIC, is_symmetric=True), 2.0, C))
    with pytest.raises(fem.InputError, match="proportional to its first value"):
        fem.matrix_free(mesh, Custom(replace(GRADED, parameters=jitable(lambda values, row: values[0] + 1)), 2.0))


def test_an_edited_law_takes_effect(device):
    mesh = box_of("tet4", (1, 1, 1))
    u = mesh.points[:, 0].copy()
    for factor in 1, 2:
        names = {"jitable": jitable, "__name__": "my_laws"}
        exec(f"@jitable\ndef tangent(dg, k, point):\n    return dg * k * {factor}", names)
        law = Law(
            field=TEMPERATURE,
            parameters=GRADED.parameters,
            stress=GRADED.stress,
            tangent=names["tangent"],
        )
        assert u @ (fem.matrix_free(mesh, Custom(law, 1.0), device=device) @ u) == pytest.approx(factor)


def test_a_formulation_costs_only_its_own_cells():
    formulation = ["incompatible"] + ["full"] * 9 + ["bbar"] * 2
    term = weak_form(scrambled((3, 2, 2)), fem.Elastic(1, 0.3), formulation).bulk
    assert sorted(block.mesh.cell_count for block in term.blocks()) == [1, 2, 9]

    on_grid = weak_form(fem.box((3, 2, 2)), fem.Elastic(1, 0.3), formulation).matrix_free(get_device("cpu"), DOUBLE)
    assert (on_grid.kind, len(on_grid.parts)) == ("voxel", 1)
