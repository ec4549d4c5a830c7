"""A small-strain law with the tangent that it has for a small motion about its stressed state."""

from dataclasses import replace
from functools import cache

from numba_fem.materials.nonlinear import IntegrationPoint, NonlinearLaw
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import plus_identity
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import unit


@jitable
def _column(k: int, args: tuple[Vec, Vec, Vec]) -> Vec:
    F, stress, C = args
    dH = unit(1.0, 9, k)
    dS = product(C, product(transposed(F, 3), dH, 3), 9)
    return product(F, dS, 3) + product(dH, stress, 3)


_columns = unrolled_map(_column, 9)


@cache
def with_stress_stiffness(law: NonlinearLaw, has_initial_displacement: bool) -> NonlinearLaw:
    """dP = F C : (F' dH) + dH sigma, where F is I + H if it `has_initial_displacement`, and otherwise I."""
    share = float(has_initial_displacement)

    @jitable
    def update(H: Vec, state: Vec, values: Vec, row: Array, point: IntegrationPoint) -> tuple[Vec, Vec, Vec]:
        stress, C, new_state = law.update(H, state, values, row, point)
        F = plus_identity(H * share, 1.0)
        return product(F, stress, 3), transposed(_columns(0, (F, stress, C)), 9), new_state

    return replace(law, update=update)
