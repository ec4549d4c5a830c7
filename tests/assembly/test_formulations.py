"""B-bar and incompatible modes, and materials by set, against the reference."""

import numpy as np
import pytest
from hypothesis import given

import numba_fem as fem
from reference import elements, hex8
from samples import assert_close, assert_matches, fan, grids, meshes, scrambled, seeds

FORMULATIONS = ["full", "incompatible", "bbar"]


def check(make, mesh, formulation, device, seed=0, dtype="float64"):
    rng = np.random.default_rng(seed)
    young, poisson = 10 ** rng.uniform(-1, 1, mesh.cell_count), rng.uniform(-0.5, 0.49, mesh.cell_count)
    operator = make(mesh, fem.Elastic(young, poisson), formulation=formulation, device=device, dtype=dtype)
    assert_matches(operator, elements.Solid(mesh.points, mesh.cells, young, poisson, formulation).stiffness())


@pytest.mark.parametrize("formulation", FORMULATIONS[1:])
@given(mesh=meshes | grids, seed=seeds)
def test_products_and_stored_matrices(device, formulation, mesh, seed):
    check(fem.matrix_free, mesh, formulation, device, seed)
    check(fem.assemble, mesh, formulation, device, seed)


@pytest.mark.parametrize("mesh", [fem.box((5, 3, 2), (1, 2, 3)), scrambled((5, 3, 2))], ids=["grid", "general"])
def test_incompatible_modes_in_float32(device, mesh):
    check(fem.matrix_free, mesh, "incompatible", device, dtype="float32")


@pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])
@pytest.mark.parametrize(
    "mesh",
    [fem.box((5, 3, 2), (1, 2, 3)), scrambled((5, 3, 2)), fan(7, wedges=True)],
    ids=["grid", "general", "wedges"],
)
def test_each_cell_may_have_its_own(device, make, mesh):
    check(make, mesh, np.resize(FORMULATIONS, mesh.cell_count), device)


def with_sets(**sets):
    mesh = scrambled((4, 1, 1))
    return fem.Mesh(mesh.points, mesh.cells, cell_sets=sets, cell_ids=[10, 20, 30, 40])


def test_materials_and_formulations_by_set():
    mesh, x = with_sets(steel=[0, 3], rubber=[1, 2], seal=[2]), np.random.default_rng(0).standard_normal(60)
    materials = {"steel": fem.Elastic(200, 0.3), "rubber": fem.Elastic([9, 1, 2, 9], 0.49)}
    for seal in "bbar", "incompatible":  # the second must not find the first one's product
        names = ["full", "full", seal, "full"]
        wanted = elements.Solid(mesh.points, mesh.cells, [200, 1, 2, 200], np.array([0.3, 0.49, 0.49, 0.3]), names)
        assert_close(fem.assemble_matvec(mesh, materials, x, formulation={"seal": seal}), wanted.stiffness() @ x)


@pytest.mark.parametrize("void", [0, 1])
def test_an_images_labels_choose_its_materials(void):
    labels = np.array([[[7, 1]], [[void, 7]], [[1, 300]]])
    mesh, conductivities = fem.voxels(labels), {1: 2.0, 7: 30.0, 300: 5.0, 4: 1.0}
    by_cell = np.array([conductivities[label] for label in labels.T.ravel() if label])
    operator = fem.matrix_free(mesh, {label: fem.Conductive(value) for label, value in conductivities.items()})
    assert_matches(operator, hex8.conduction(mesh.points, mesh.cells, by_cell))
    assert {label: len(cells) for label, cells in mesh.cell_sets.items()} == {1: 2 + void, 7: 2, 300: 1}


STEEL, SOFT = fem.Elastic(200, 0.3), fem.Elastic(1, 0.3)


@pytest.mark.parametrize(
    ("material", "formulation", "message"),
    [
        ({"left": STEEL}, "full", "cell 30 has no material, like 1 more: one is given only for 'left'"),
        (
            {"left": STEEL, "right": SOFT},
            "full",
            "cell 20 is in both 'left' and 'right', which have a different material",
        ),
        ({"lft": STEEL}, "full", "no cell set named 'lft'; its cell sets: 'left', 'right'"),
        ({1: STEEL}, "full", "no cell set named 1"),
        ({"left": STEEL, "right": fem.Conductive(1)}, "full", "not Conductive and Elastic"),
        ({}, "full", "dict of materials is empty"),
        (STEEL, "mixed", "formulation must be one of 'full', 'incompatible', 'bbar'.* not 'mixed'"),
        (STEEL, None, "not None"),
        (STEEL, ["full", "bbar", "full", "B-bar"], "not 'B-bar'"),
        (STEEL, ["full"], r"one value per cell, shape \(4,\)"),
        (STEEL, {"left": "bbar", "right": "full"}, "cell 20 is in both .* different formulation"),
        (fem.ElementMatrix(np.eye(24)), "bbar", "takes no formulation"),
    ],
)
def test_refusals(material, formulation, message):
    with pytest.raises(fem.InputError, match=message):
        fem.matrix_free(with_sets(left=[0, 1], right=[1, 2, 3]), material, formulation=formulation)


def test_overlapping_sets_may_agree():
    mesh = with_sets(left=[0, 1], right=[1, 2, 3])
    operator = fem.matrix_free(mesh, {"left": STEEL, "right": fem.Elastic(200, 0.3)})
    assert_matches(operator, hex8.elasticity(mesh.points, mesh.cells, 200, 0.3))
