"""Linear laws that no public material has: unsymmetric, and varying in space."""

import numpy as np

from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE
from numba_fem.materials.law import Law
from numba_fem.materials.material import Material
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import jitable
from numba_fem.runtime.lang.small_matrices import product


class Custom(Material):
    def __init__(self, law, modulus, constants=None):
        self._keep(modulus=np.asarray(modulus, float))
        self.__dict__.update(law=law, constants=constants, identity=object())

    def parameters(self, properties):
        return (properties["modulus"],)


def residual(term, u, device):
    device = get_device(device)
    out = device.zeros(u.size, np.float64)
    term.residual(device, device.upload(u), out)
    return device.download(out)


@jitable
def _modulus(values, row):
    return values[0]


@jitable
def _graded_tangent(dg, k, point):
    return dg * (k * point.X[0])


GRADED = Law(field=TEMPERATURE, parameters=_modulus, stress=_graded_tangent, tangent=_graded_tangent)


@jitable
def _with_row(values, row):
    return values[0], row


@jitable
def _general_tangent(dH, material, point):
    """P_ij = C_ijkl H_kl, for any 9 x 9 matrix C."""
    modulus, row = material
    return product(load(row, 0, 81), dH, 9) * modulus


UNSYMMETRIC = Law(
    field=DISPLACEMENT,
    parameters=_with_row,
    stress=_general_tangent,
    tangent=_general_tangent,
    is_symmetric=False,
)
