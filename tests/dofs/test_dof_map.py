import numpy as np
import pytest

import numba_fem as fem
from numba_fem.dofs.dof_map import DofMap
from numba_fem.materials.fields import DISPLACEMENT, PLANE_DISPLACEMENT, ROTATION, TEMPERATURE


def test_the_components_of_a_node_are_together():
    dofs = DofMap(5, DISPLACEMENT)
    assert (dofs.size, dofs.fields) == (15, (DISPLACEMENT,))
    assert dofs.index([4, 1]).tolist() == [[12, 13, 14], [3, 4, 5]]
    assert dofs.index(np.array([2**30], np.int32), DISPLACEMENT, 2).tolist() == [3 * 2**30 + 2]


def test_rotations_are_blocks_after_the_nodes():
    dofs = DofMap(5, DISPLACEMENT, rotating_nodes=[3, 1])
    assert (dofs.size, dofs.block_size, dofs.fields) == (21, 3, (DISPLACEMENT, ROTATION))
    assert dofs.index([3], DISPLACEMENT).tolist() == [[9, 10, 11]]
    assert dofs.index([3, 1], ROTATION, [2, 0]).tolist() == [20, 15]
    assert np.array_equal(dofs.locate(np.array([20, 15, 10])), [[3, 1, 3], [2, 0, 1]])


def test_a_dof_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="no rotation"):
        DofMap(5, DISPLACEMENT, rotating_nodes=[3]).index([2], ROTATION)
    with pytest.raises(ValueError, match="has no temperature"):
        DofMap(5, DISPLACEMENT).index([2], TEMPERATURE)
    with pytest.raises(ValueError, match="only nodes with a displacement"):
        DofMap(5, TEMPERATURE, rotating_nodes=[3])


def test_the_near_nullspace_follows_the_field_and_not_its_size():
    pair = fem.ElementMatrix(np.eye(16)).field
    fields = TEMPERATURE, pair, PLANE_DISPLACEMENT, DISPLACEMENT
    assert [DofMap(5, field).near_nullspace().size for field in fields] == [1, 2, 3, 6]


def test_each_material_has_its_field():
    solids = fem.Elastic(1, 0.3), fem.Anisotropic(np.eye(6)), fem.ElementMatrix(np.eye(24))
    conductors = fem.Conductive(1), fem.Conductive(np.eye(3)), fem.ElementMatrix(np.eye(8))
    assert {material.field for material in solids} == {DISPLACEMENT}
    assert {material.field for material in conductors} == {TEMPERATURE}


def test_a_condition_for_another_field_of_the_same_size_is_refused():
    class Moment(fem.Force):
        field = ROTATION

    with pytest.raises(fem.InputError, match="Moment acts on the rotation"):
        fem.solve(fem.box((1, 1, 1)), fem.Elastic(1, 0.3), [fem.Fixed("xmin"), Moment("xmax", (1, 0, 0))])
