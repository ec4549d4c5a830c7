"""Terms other than the stiffness: on faces and between nodes, with every solver."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from laws import residual
from numba_fem.analysis.conditions.on_faces import FaceCondition
from numba_fem.assembly.formulation import weak_form
from numba_fem.assembly.terms.local import DiscreteTerm, SurfaceTerm
from numba_fem.assembly.terms.mass import Mass
from numba_fem.runtime import get_device
from samples import assert_close, many_small_levels, scrambled

DOUBLE = np.dtype(np.float64)
STEEL = fem.Elastic(200, 0, density=3)
COUPLED = np.array([[5.0, 1, 0], [1, 4, 2], [0, 2, 6]])


class Bedding(FaceCondition):
    """The traction is -k u, for a 3 x 3 matrix k."""

    def __init__(self, where, k):
        super().__init__(where)
        self.k = k

    def terms(self, model):
        faces, points = self._quadrature(model)
        return [SurfaceTerm.of(model.mesh, faces, points, np.broadcast_to(self.k, (len(faces), points.count, 3, 3)))]


def springs(mesh, ends, k):
    matrix = np.einsum("ab,ij->aibj", [[1, -1], [-1, 1]], k)
    return DiscreteTerm(mesh=mesh, node_sets=np.array(ends), matrices=np.array([matrix] * len(ends)))


@pytest.mark.parametrize("mesh", [fem.box((4, 2, 2)), box_of("hex8", (4, 2, 2), shift=0.1)], ids=["grid", "general"])
def test_a_spring_between_distant_nodes_gets_its_own_entries(device, mesh):
    on, ends = get_device(device), [mesh.nodes(x=0)[0], mesh.nodes(x=1)[0]]
    form = weak_form(mesh, STEEL)
    plain = form.assemble(on, DOUBLE).to_scipy()
    wanted = plain.toarray()
    dofs = (3 * np.array(ends)[:, None] + np.arange(3)).ravel()
    wanted[np.ix_(dofs, dofs)] += np.kron([[1, -1], [-1, 1]], COUPLED)

    with_spring = form + springs(mesh, [ends], COUPLED)
    x = np.random.default_rng(0).standard_normal(len(wanted))
    operator = with_spring.matrix_free(on, DOUBLE)
    assert_close(with_spring.assemble(on, DOUBLE).to_scipy().toarray(), wanted)
    assert_close(operator @ x, wanted @ x)
    assert_close(operator.diagonal(), wanted.diagonal())
    assert_close(residual(with_spring, x, on), wanted @ x)
    assert form.assemble(on, DOUBLE).to_scipy().nnz == plain.nnz
    assert not len(with_spring.anchors())


@pytest.mark.parametrize("method", ["direct", "jacobi", "geometric", "algebraic"])
def test_a_surface_term_alone_holds_a_body(device, method):
    """A bar under a uniform pull stretches uniformly, and its bedded end moves by traction / k."""
    bar = fem.box((8, 4, 4), (2, 1, 1))
    conditions = [Bedding("xmin", np.diag([50.0, 20, 30])), fem.Traction("xmax", (10, 0, 0))]
    with many_small_levels(30):
        result = fem.solve(bar, STEEL, conditions, 1e-11, preconditioner=method, device=device)
    assert_close(result.displacement, np.outer(10 / 50 + 10 / 200 * bar.points[:, 0], [1, 0, 0]), 1e-8)


def test_geometric_levels_know_a_term_that_couples_components(device):
    """The bedding is far stiffer than the cells. Levels without it would take hundreds of iterations."""
    labels = np.ones((12, 8, 8), int)
    labels[5:, :2, :2] = 0
    mesh = fem.voxels(labels)
    conditions = [Bedding(mesh.faces(x=0), 1e4 * COUPLED), fem.Traction(mesh.faces(x=12), (1, 2, 3))]
    exact = fem.solve(mesh, STEEL, conditions, preconditioner="direct", device=device)
    with many_small_levels(30):
        result = fem.solve(mesh, STEEL, conditions, 1e-10, preconditioner="geometric", device=device)
    assert_close(result.displacement, exact.displacement, 1e-8)
    assert result.iterations < 30


def test_a_surface_term_counts_in_modes(device):
    """A stiff block on soft springs bounces at sqrt(k A / m)."""
    block, rigid = box_of("tet4", (2, 2, 2), (1, 1, 0.5)), fem.Elastic(1e7, 0.3, density=3)
    bedding = Bedding(block.faces(z=0), np.diag([500.0, 500, 6]))
    frequencies = fem.modes(block, rigid, [bedding], 3, device=device).frequencies
    assert frequencies[2] == pytest.approx(np.sqrt(6 / 1.5) / (2 * np.pi), rel=1e-5)


@pytest.mark.parametrize("mesh", [fem.box((3, 2, 2)), scrambled((3, 2, 2))], ids=["grid", "general"])
def test_an_operator_is_refilled_in_place_unless_its_structure_changes(device, mesh):
    def form_of(young, poisson, formulation="full"):
        form = weak_form(mesh, fem.Elastic(young, poisson), formulation)
        return form + Mass.of(form.bulk, np.mean(young)) + springs(mesh, [[0, 7]], np.mean(young) * COUPLED)

    on, rng = get_device(device), np.random.default_rng(0)
    first, second = (form_of(1 + rng.random(12), 0.4 * rng.random(12)) for _ in range(2))
    x = rng.standard_normal(3 * mesh.node_count)
    before, after = (form.assemble(on, DOUBLE).to_scipy() for form in (first, second))
    operator = first.matrix_free(on, DOUBLE)

    assert operator.refill(second)
    assert not operator.refill(form_of(2.0, 0.3))
    assert not operator.refill(form_of(1 + rng.random(12), 0.4 * rng.random(12), "bbar"))
    assert_close(operator @ x, after @ x)
    assert_close(operator.diagonal(), after.diagonal())
    assert_close(first.matrix_free(on, DOUBLE) @ x, before @ x)
