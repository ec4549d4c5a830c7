import pickle

import numpy as np
import pytest

import numba_fem as fem


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: fem.Elastic(0, 0.3), "young .* positive, but is 0"),
        (lambda: fem.Elastic([1, 2, -3], 0.3), "is -3 in cell 2"),
        (lambda: fem.Elastic([[[1, -1]]], 0.3), r"in cell \[0, 0, 1\]"),
        (lambda: fem.Elastic([1, np.nan], 0.3), r"young.*\[1\] is nan"),
        (lambda: fem.Elastic(np.inf, 0.3), "finite"),
        (lambda: fem.Elastic("210e9", 0.3), "real numbers"),
        (lambda: fem.Elastic(None, 0.3), "real numbers"),
        (lambda: fem.Elastic(1, 0.5), "poisson .* below 0.5"),
        (lambda: fem.Elastic(1, [0.3, -1]), "is -1 in cell 1"),
        (lambda: fem.Elastic(1, 0.3, density=-1), "density"),
        (lambda: fem.Conductive(0), "conductivity must be positive"),
        (lambda: fem.ElementMatrix(np.eye(12)), r"not \(12, 12\)"),
        (lambda: fem.ElementMatrix(np.eye(8) * 1j), "real numbers"),
        (lambda: fem.ElementMatrix(np.eye(8), [1, np.inf]), r"scale\[1\]"),
    ],
)
def test_bad_values(build, message):
    with pytest.raises(fem.InputError, match=message):
        build()


def test_a_material_cannot_change_under_a_kept_operator():
    young = np.ones(4)
    material = fem.Elastic(young, 0.3, density=0)
    young[:] = 2
    assert material.young.tolist() == [1, 1, 1, 1]
    with pytest.raises(AttributeError, match="immutable"):
        material.poisson = 0.2
    with pytest.raises(ValueError, match="read-only"):
        material.young[0] = 2


def test_materials_survive_pickling():
    young = pickle.loads(pickle.dumps(fem.Elastic([1, 2], 0.3))).young
    assert (young.tolist(), young.flags.writeable) == ([1, 2], False)
    assert pickle.loads(pickle.dumps(fem.ElementMatrix(np.eye(8)))).field.components == 1
