"""Springs, against closed forms."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from numba_fem.analysis.conditions.discrete import SpringElements
from numba_fem.mesh.bare import BareNodes

BAR = fem.box((4, 2, 2), size=(2, 1, 1))
SOFT = fem.Elastic(100, 0)
STIFF = fem.Elastic(1e9, 0, density=3)
UNUSED = fem.Elastic(1, 0, density=0)  # the material of a mesh with no cells
LINEAR = {"nlgeom": False}


def with_nodes(mesh, points):
    """With further nodes, in no cell."""
    return fem.Mesh(np.concatenate([mesh.points, points]), mesh.cells)


@pytest.mark.parametrize(
    ("stiffness", "options"),
    [(50, {}), ((50, 7, 9), {}), (100, {"per_area": True}), ((100, 1, 1), {"per_area": True})],
)
@pytest.mark.parametrize("kind", ["hex8", "tet4"])
def test_a_foundation_gives_way_evenly_and_carries_the_load(device, kind, stiffness, options):
    bar = box_of(kind, (2, 2, 2), (2, 1, 0.5))
    conditions = [fem.Spring(bar.faces(x=0), stiffness, **options), fem.Force(bar.faces(x=2), (5, 0, 0))]
    result = fem.solve(bar, SOFT, conditions, device=device, **LINEAR)
    np.testing.assert_allclose(result.displacement[:, 0], 5 / 50 + 0.1 * bar.points[:, 0], rtol=1e-7)
    np.testing.assert_allclose(result.reaction.sum(axis=0), [-5, 0, 0], atol=1e-7)
    assert not result.reaction[bar.points[:, 0] > 0].any()


@pytest.mark.parametrize("kind", ["hex8", "tet4"])
def test_nodes_share_a_total_equally(device, kind):
    """So a rigid block rocks as it would on springs at just those nodes, also where its cells are raised."""
    block = box_of(kind, (2, 2, 1), (2, 2, 1))
    foot = block.nodes(z=0)
    loads = fem.Force(block.nodes(x=2, y=1, z=1), (0, 0, -9))
    result = fem.solve(block, STIFF, [fem.Spring(foot, 900), loads], device=device)
    sinking = 9 / 900 + 9 * (block.points[foot, 0] - 1) / (6 * 100)
    np.testing.assert_allclose(-result.displacement[foot, 2], sinking, atol=1e-7)
    np.testing.assert_allclose(np.cross(block.points, result.reaction).sum(axis=0), [9, -18, 0], atol=1e-5)


def test_a_ring_in_a_bed_along_its_normal(device):
    """A thin ring: p = (E t / r^2 + k) u."""
    ring = fem.rectangle((1, 1), size=(0.001, 0.1), origin=(1, 0))
    bed = fem.Spring("xmax", 0.3, direction="normal", per_area=True)
    conditions = [bed, fem.Fixed("ymin", y=0), fem.Pressure("xmin", 0.004)]
    result = fem.solve(ring, fem.Axisymmetric(SOFT), conditions, device=device)
    np.testing.assert_allclose(result.displacement[:, 0], 0.004 / (0.1 + 0.3), rtol=2e-3)


@pytest.mark.parametrize("preconditioner", ["geometric", "algebraic", "jacobi"])
def test_iterations_agree_with_a_direct_solve(device, preconditioner):
    mesh = fem.box((12, 6, 6), size=(2, 1, 1))
    conditions = [
        fem.Spring("xmin", (300, 20, 40)),
        fem.Spring([90], 5, direction=(0, 1, 1)),
        fem.Force("xmax", (0.1, 0.02, 0)),
    ]
    exact, found = (
        fem.solve(mesh, SOFT, conditions, preconditioner=one, device=device) for one in ("direct", preconditioner)
    )
    np.testing.assert_allclose(found.displacement, exact.displacement, atol=1e-8)
    np.testing.assert_allclose(found.reaction.sum(axis=0), [-0.1, -0.02, 0], atol=1e-7)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
def test_a_spring_to_a_node_in_no_cell_acts_along_its_line(device, unit):
    mesh = with_nodes(fem.box((1, 1, 1), size=(unit,) * 3), [[-3 * unit, -4 * unit, 0]])
    guides = fem.Fixed(np.arange(8), y=0, z=0)
    conditions = [fem.Spring([0], 50 * unit, to=[8]), fem.Fixed([8]), guides, fem.Force([0], (0.18 * unit**2, 0, 0))]
    result = fem.solve(mesh, SOFT, conditions, device=device)
    np.testing.assert_allclose(result.displacement[:8, 0], 0.18 / (50 * 0.36) * unit, rtol=1e-7)
    np.testing.assert_allclose(result.reaction[8] / unit**2, [-0.18, -0.24, 0], atol=1e-8)


def test_springs_join_bodies_that_touch(device):
    mesh = fem.join(fem.box((1, 1, 1)), fem.box((1, 1, 1), origin=(1, 0, 0)))
    first, second = mesh.nodes(x=1).reshape(2, 4)
    ends = [fem.Fixed(mesh.nodes(x=0)), fem.Force(mesh.faces(x=2), (1, 0, 0))]
    result = fem.solve(mesh, SOFT, [fem.Spring(first, (25, 25, 25), to=second), *ends], device=device)
    np.testing.assert_allclose(result.displacement[mesh.nodes(x=2), 0], 2 / 100 + 1 / (4 * 25), rtol=1e-7)
    with pytest.raises(fem.InputError, match="between node 1 and node 8 has no length"):
        fem.solve(mesh, SOFT, [fem.Spring(first, 25, to=second), *ends], device=device)


@pytest.mark.parametrize(("force", "elongation"), [(0.5, 0.05), (3, 0.15), (9, 0.3), (-1, -0.5)])
def test_a_table_makes_the_solve_nonlinear(device, force, elongation):
    spring = fem.Spring("xmin", [(-1, -2), (0, 0), (0.1, 1), (0.2, 5)], direction=(1, 0, 0))
    conditions = [spring, fem.Fixed("xmin", y=0, z=0), fem.Force("xmax", (force, 0, 0))]
    result = fem.solve(BAR, SOFT, conditions, device=device, **LINEAR)
    np.testing.assert_allclose(result.displacement[:, 0], elongation + force / 100 * BAR.points[:, 0], rtol=1e-6)
    assert result.reaction[:, 0].sum() == pytest.approx(-force)


def test_a_footing_lifts_off_a_soil_that_takes_no_tension(device):
    """With the load a from its edge, it bears on 3 a, where the pressure rises to 2 P / (3 a)."""
    footing = fem.rectangle((12, 1), size=(6, 1))
    soil = fem.Spring("ymin", [(-1, -1000), (0, 0), (1, 0)], direction="normal", per_area=True)
    conditions = [soil, fem.Fixed([0], x=0), fem.Force(footing.nodes(x=1, y=1), (0, -3))]
    result = fem.solve(footing, fem.PlaneStrain(STIFF), conditions, device=device)
    np.testing.assert_allclose(result.displacement[:, 1], -0.002 * (1 - footing.points[:, 0] / 3), atol=1e-6)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("sag", [0.003, 0.75])
def test_a_straight_cable_sags_under_nlgeom(device, unit, sag):
    nodes = BareNodes(unit * np.array([[0.0, 0, 0], [1, 0, 0], [2, 0, 0]]))
    length = np.hypot(1, sag)
    load = 2 * 1e5 * (length - 1) * sag / length * unit**2
    conditions = [fem.Spring([0, 1], 1e5 * unit, to=[1, 2]), fem.Fixed([0, 2]), fem.Force([1], (0, -load, 0))]
    result = fem.solve(nodes, UNUSED, conditions, nlgeom=True, device=device)
    np.testing.assert_allclose(result.displacement[1] / unit, [0, -sag, 0], atol=1e-6 * sag)
    assert result.reaction[:, 1].sum() == pytest.approx(load, rel=1e-5)
    assert not result.stress.any()
    with pytest.raises(fem.InputError, match=r"y displacement of node 1 is free.*solve with nlgeom"):
        fem.solve(nodes, UNUSED, conditions, device=device)


def test_a_strut_on_a_side_spring_buckles_at_k_times_its_length(device):
    nodes = BareNodes([[0, 0, 0], [2, 0, 0]])
    supports = [fem.Spring([0], 1e4, to=[1]), fem.Spring([1], (0, 3, 5)), fem.Fixed([0])]
    push = fem.Force([1], (-1, 0, 0))
    np.testing.assert_allclose(fem.buckling(nodes, UNUSED, [*supports, push], 2, device=device).factors, [6, 10])
    for options in {}, {"increments": 1}, {"nlgeom": True}:
        start = fem.solve(nodes, UNUSED, [*supports, fem.Force([1], (-2, 0, 0))], device=device, **options)
        length = 2 - 2e-4 * ("nlgeom" in options)
        factors = fem.buckling(nodes, UNUSED, [*supports, push], 1, start=start, device=device).factors
        np.testing.assert_allclose(factors, 3 * length - 2, rtol=1e-6)


def test_elements_may_have_a_direction_at_each_end_and_a_table_that_levels_off(device):
    nodes = BareNodes([[0, 0, 0], [1, 0, 0]])
    lever = SpringElements([[0, 1]], stiffness=10, directions=[[1, 0, 0], [0, -1, 0]])
    fuse = SpringElements([[1]], table=[(0, 0), (0.1, 2)], directions=[[0, 1, 0]])
    result = fem.solve(nodes, UNUSED, [lever, fuse, fem.Fixed([0], x=1)], device=device)
    np.testing.assert_allclose(result.displacement, [[1, 0, 0], [0, 0.8, 0]], atol=1e-8)
    np.testing.assert_allclose(result.reaction, [[2, 0, 0], [0, 0, 0]], atol=1e-7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.Spring("xmin", -1), "zero or positive"),
        (lambda: fem.Spring("xmin", (1, 2)), r"2 components: write \(x, y, z\)"),
        (lambda: fem.Spring("xmin", (1, 2, 3), direction=(1, 0, 0)), "not one for each axis"),
        (lambda: fem.Spring("xmin", [(0, 0), (1, 1)]), "needs a direction"),
        (lambda: fem.Spring("xmin", [(1, 0), (0, 1)], direction="normal"), "must rise"),
        (lambda: fem.Spring("xmin", 1, direction="x"), 'a vector or "normal"'),
        (lambda: fem.Spring("xmin", 1, direction="normal"), "free to move along y, z|free to (move|rotate)"),
        (lambda: fem.Spring([0, 1], 1, per_area=True), "acts on faces, not nodes"),
        (lambda: fem.Spring([0, 1], 1, to=[2, 3, 4]), "where has 2 nodes and to has 3"),
        (lambda: fem.Spring([0, 1], 1, to=[1]), "the same node"),
        (lambda: fem.Spring("xmin", 1, to="xmax"), "'xmin' names faces"),
        (lambda: fem.Spring([0], 1, to=[1], per_area=True), "rest on the ground"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fem.InputError, match=message):
        fem.solve(BAR, SOFT, [make()])


def sag_of_a_truss(device, rise, load, unit=1, side_spring=0, **options):
    """Two springs of stiffness 1 over a span of 2, with the load on their joint."""
    nodes = BareNodes(unit * np.array([[0.0, 0, 0], [1, rise, 0], [2, 0, 0]]))
    supports = [fem.Spring([0, 1], unit, to=[1, 2]), fem.Fixed([0, 2]), fem.Spring([1], (0, side_spring * unit, unit))]
    result = fem.solve(nodes, UNUSED, [*supports, fem.Force([1], (0, -load * unit**2, 0))], device=device, **options)
    return -result.displacement[1, 1] / unit


@pytest.mark.filterwarnings("error:the load is too large")
@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_a_shallow_truss_warns_where_its_sag_is_off_by_a_tenth(device, unit):
    rise = 0.05
    stiffness = 2 * rise**2 / (1 + rise**2)
    assert sag_of_a_truss(device, rise, 0.002 * stiffness, unit) == pytest.approx(0.002)
    assert sag_of_a_truss(device, rise, 0.002 * stiffness, unit, nlgeom=True) < 1.1 * 0.002
    assert sag_of_a_truss(device, rise, 0.004 * stiffness, unit, nlgeom=True) > 1.1 * 0.004
    with pytest.warns(Warning, match=r"turns springs by 0.004 rad, which changes their lengths.*nlgeom=True"):
        sag_of_a_truss(device, rise, 0.004 * stiffness, unit)
    assert sag_of_a_truss(device, rise, 0.004 * stiffness, unit, nlgeom=False) == pytest.approx(0.004)


@pytest.mark.filterwarnings("error:the load is too large")
def test_springs_warn_that_turn_without_a_force(device):
    assert sag_of_a_truss(device, 0, 0.05, side_spring=1) == pytest.approx(0.05)
    with pytest.warns(Warning, match=r"turns springs by 0.05 rad, which"):
        sag_of_a_truss(device, 0, 0.05e-3, side_spring=1e-3)
    with pytest.warns(Warning, match=r"turns springs by 0.2 rad, so"):
        sag_of_a_truss(device, 0, 0.2, side_spring=1)


def test_a_solver_takes_springs():
    solver = fem.Solver(BAR, SOFT, [fem.Spring("xmin", 50)])
    solver.update(fem.Elastic(200, 0))
    assert solver.solve([fem.Force("xmax", (1, 0, 0))]).displacement.max() == pytest.approx(1 / 50 + 2 / 200)
    supports = [fem.Fixed("xmin"), fem.Spring("xmax", [(0, 0), (0.001, 1), (1, 2)], direction="normal")]
    pull = fem.Force("xmax", (3, 0, 0))
    expected = fem.solve(BAR, SOFT, [*supports, pull], nlgeom=False).displacement
    assert fem.Solver(BAR, SOFT, supports, nlgeom=False).solve([pull]).displacement == pytest.approx(expected)


def test_multigrid_solves_a_lattice_with_no_cells(device):
    grid = fem.box((8, 4, 4))
    pairs = np.unique(np.sort(grid.cells[:, np.transpose(np.triu_indices(8, 1))].reshape(-1, 2)), axis=0)
    conditions = [SpringElements(pairs, 1e3), fem.Fixed(grid.nodes(x=0)), fem.Force(grid.nodes(x=1), (0, 0, 1))]
    exact, found = (
        fem.solve(BareNodes(grid.points), UNUSED, conditions, preconditioner=one, device=device)
        for one in ("direct", "multigrid")
    )
    np.testing.assert_allclose(found.displacement, exact.displacement, atol=1e-10)
