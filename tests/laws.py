"""Laws that no public material has: nonlinear, unsymmetric, varying in space, and with a history."""

import numpy as np

from numba_fem.materials.fields import DISPLACEMENT, TEMPERATURE
from numba_fem.materials.law import Law
from numba_fem.materials.material import Material
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import jitable
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import total, vec


class Custom(Material):
    def __init__(self, law, modulus, constants=None):
        self._keep(modulus=np.asarray(modulus, float))
        self.__dict__.update(law=law, constants=constants, identity=object())

    def parameters(self, properties):
        return (properties["modulus"],)


def residual(term, u, device, t=0.0):
    device = get_device(device)
    out = device.zeros(u.size, np.float64)
    term.residual(device, device.upload(u), t, out)
    return device.download(out)


@jitable
def _modulus(values, row):
    return values[0]


@jitable
def _cubic_update(g, state, k, point):
    """k |g|^2 g."""
    return g * (k * total(g * g)), state, g


@jitable
def _cubic_tangent(dg, g, k, point):
    return (dg * total(g * g) + g * total(g * dg * 2)) * k


CUBIC = Law(field=TEMPERATURE, parameters=_modulus, update=_cubic_update, tangent=_cubic_tangent, saved_size=3)


@jitable
def _relaxing_update(g, state, k, point):
    """A Maxwell element with a relaxation time of 1, by backward Euler. The state is the viscous part of g."""
    elastic_share = vec(point.dt) * 0 + 1 / (1 + point.dt)
    elastic = (g - state) * elastic_share[0]
    return elastic * k, g - elastic, elastic_share


@jitable
def _relaxing_tangent(dg, saved, k, point):
    return dg * (k * saved[0])


RELAXING = Law(
    field=TEMPERATURE,
    parameters=_modulus,
    update=_relaxing_update,
    tangent=_relaxing_tangent,
    state_size=3,
    saved_size=1,
)


@jitable
def _graded_tangent(dg, saved, k, point):
    return dg * (k * point.X[0])


@jitable
def _graded_update(g, state, k, point):
    return _graded_tangent(g, state, k, point), state, state


GRADED = Law(field=TEMPERATURE, parameters=_modulus, update=_graded_update, tangent=_graded_tangent, is_linear=True)


@jitable
def _with_row(values, row):
    return values[0], row


@jitable
def _general_tangent(dH, saved, material, point):
    """P_ij = C_ijkl H_kl, for any 9 x 9 matrix C."""
    modulus, row = material
    return product(load(row, 0, 81), dH, 9) * modulus


@jitable
def _general_update(H, state, material, point):
    return _general_tangent(H, state, material, point), state, state


UNSYMMETRIC = Law(
    field=DISPLACEMENT,
    parameters=_with_row,
    update=_general_update,
    tangent=_general_tangent,
    is_linear=True,
    is_symmetric=False,
)
