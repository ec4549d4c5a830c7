"""Terms other than the stiffness: on faces and between nodes, with every solver."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from laws import residual
from local_terms import COUPLED, TILT, Bedding, Linked, Sliding, springs
from numba_fem.assembly.formulation import weak_form
from numba_fem.assembly.terms.mass import Mass
from numba_fem.runtime import get_device
from samples import assert_close, many_small_levels, scrambled

DOUBLE = np.dtype(np.float64)
STEEL = fem.Elastic(200, 0, density=3)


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
    assert_close(sum(residual(term, x, on) for term in with_spring.terms), wanted @ x)
    assert form.assemble(on, DOUBLE).to_scipy().nnz == plain.nnz


@pytest.mark.parametrize("method", ["direct", "jacobi", "geometric", "algebraic"])
def test_a_surface_term_alone_holds_a_body(device, method):
    """A bar under a uniform pull stretches uniformly, and its bedded end moves by traction / k."""
    bar = fem.box((8, 4, 4), (2, 1, 1))
    conditions = [Bedding("xmin", np.diag([50.0, 20, 30])), fem.Traction("xmax", (10, 0, 0))]
    with many_small_levels(30):
        result = fem.solve(bar, STEEL, conditions, 1e-11, preconditioner=method, device=device)
    assert_close(result.displacement, np.outer(10 / 50 + 10 / 200 * bar.points[:, 0], [1, 0, 0]), 1e-8)


def tilted(kind):
    cube = box_of(kind, (2, 2, 2))
    sides = {"xmin": cube.faces(x=0), "ymin": cube.faces(y=0), "zmin": cube.faces(z=0), "zmax": cube.faces(z=1)}
    return fem.Mesh(cube.points @ TILT.T, {kind: cube.cells}, face_sets=sides)


@pytest.mark.parametrize("kind", ["hex8", "tet4", "wedge15"])
def test_a_term_holds_only_the_directions_that_it_resists(kind):
    """On an inclined face, the normal has every component. The block still slides, until three faces hold it."""
    block = tilted(kind)
    walls = [Sliding(name) for name in ("zmin", "xmin", "ymin")]
    for count, rigid_modes in (1, 3), (2, 1):
        with pytest.raises(fem.InputError, match="the body is free to"):
            fem.solve(block, STEEL, [*walls[:count], fem.Pressure("zmax", 5)])
        frequencies = fem.modes(block, STEEL, walls[:count], 5).frequencies
        assert np.count_nonzero(frequencies < 1e-4 * frequencies[-1]) == rigid_modes

    result = fem.solve(block, STEEL, [*walls, fem.Pressure("zmax", 5)])
    heights = block.points @ TILT[:, 2]
    assert_close(result.displacement, np.outer(-5 / 50 - 5 / 200 * heights, TILT[:, 2]), 1e-7)


def test_springs_hold_a_body_only_through_one_that_is_held():
    first = fem.box((1, 1, 1))
    mesh = fem.Mesh(np.vstack([first.points, first.points + [2, 0, 0]]), np.vstack([first.cells, first.cells + 8]))
    pairs = np.column_stack([mesh.nodes(x=1), mesh.nodes(x=2)])
    clamp, pull = fem.Fixed(mesh.nodes(x=0)), fem.Traction(mesh.faces(x=3), (1, 0, 0))
    for loose in [Linked(pairs)], [clamp, Linked(pairs[:2])]:
        with pytest.raises(fem.InputError, match="is free to"):
            fem.solve(mesh, STEEL, [*loose, pull])
    assert_close(fem.solve(mesh, STEEL, [clamp, Linked(pairs), pull]).reaction.sum(axis=0), np.array([-1, 0, 0]), 1e-7)


def test_coefficients_must_be_finite():
    with pytest.raises(fem.InputError, match="must be finite"):
        fem.solve(fem.box((1, 1, 1)), STEEL, [Bedding("xmin", np.full((3, 3), np.nan))])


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
