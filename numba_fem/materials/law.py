"""What a linear law is: the stress at one point, from the gradient there.

H[i, j] = du_i/dX_j has a row for each component of the field, and the stress has its shape. So for heat H is the
temperature gradient, and the "stress" is minus the heat flux.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.fields import Field
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, total, unit, vec


class MaterialPoint(NamedTuple):
    X: Vec  # the position, from the material's origin
    thermal_strain: Real  # the expansion coefficient times the temperature change


class Law(Formulas):
    """Three `@jitable` functions, in the user's units:

        parameters(values, row) -> material
        stress(H, material, point) -> stress
        tangent(dH, material, point) -> dstress, which leaves out the thermal strain

    `values` has the cell's numbers, of which the first is a positive modulus. The stress must be proportional to that,
    since kernels fold det J and the units into it. `row` is the material's row of constants.
    """

    field: Field
    parameters: Callable[..., Any]
    stress: Callable[..., Vec]
    tangent: Callable[..., Vec]
    is_symmetric: bool = True
    # It reads neither `row` nor `point.X`, nor branches. The CPU then takes a cell in each SIMD lane.
    is_uniform: bool = False

    @property
    def components(self) -> int:
        return self.field.components


@cache
def transposed_law(law: Law) -> Law:
    """The law whose tangent is the transpose: (C^T dH)_k = dH . (C e_k)."""
    if law.is_symmetric:
        return law
    entries = 3 * law.components

    @jitable
    def entry(k: int, args: tuple[Vec, Any, MaterialPoint]) -> Vec:
        dH, material, point = args
        e_k = unit(filled(dH, 1)[0], entries, k)
        return vec(total(dH * law.tangent(e_k, material, point)))

    all_entries = unrolled_map(entry, entries)

    @jitable
    def tangent(dH: Vec, material: Any, point: MaterialPoint) -> Vec:
        return all_entries(0, (dH, material, point))

    return replace(law, tangent=tangent)


def require_as_declared(law: Law, values: Floats, row: Floats) -> None:
    """Tries a linear law on the host. Kernels rely on what it declares, and would otherwise be wrong in silence."""
    a, b = np.random.default_rng(0).standard_normal((2, 3 * law.components))
    point = MaterialPoint(X=vec(0.3, 0.5, 0.7), thermal_strain=0.0)

    def tangent(dH: Floats, factor: float = 1.0) -> Vec:
        material = law.parameters(vec(factor * values[0], *values[1:]), row)
        return law.tangent(vec(*dH), material, point)

    Ca = tangent(a)
    tolerance = 1e-5 * np.abs(Ca).sum()
    if np.abs(tangent(a, factor=2.0) - 2 * Ca).max() > tolerance:
        raise InputError("a linear law must be proportional to its first value: give the others as ratios to it")
    if law.is_symmetric and abs(b @ Ca - a @ tangent(b)) > tolerance:
        raise InputError("the tangent of this law is not symmetric: give it is_symmetric=False")
