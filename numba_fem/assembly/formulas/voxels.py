"""The element matrices of a uniform grid, in the modes of `elements/brick.py`. There they need no quadrature.

The gradient in a brick has a constant part, three parts linear in x, y and z, and three bilinear ones. These are
orthogonal, so each has a stress of its own. The formulations differ only in the Lamé constants of those stresses.
A rectangle is a brick in which nothing moves or varies along z, so it lacks the linear part in z and the bilinear ones.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.formulas.given import matrix_times
from numba_fem.assembly.formulas.pressure import bbar_pointwise, mixed_pointwise, mixed_pointwise_on_host
from numba_fem.elements.catalogue import BBAR, FULL, INCOMPATIBLE, MIXED
from numba_fem.elements.hex8 import Eight, Four
from numba_fem.materials.hooke import Lame, hooke
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import transposed
from numba_fem.runtime.lang.tensors import stacked, with_part
from numba_fem.runtime.lang.vec import filled, joined, part, reciprocal, vec

Three = tuple[Vec, Vec, Vec]  # the derivatives by x, y and z, or the tractions on those planes


class VoxelFormulas(Formulas):
    """A voxel's matrix is its modulus times K_0 + c_1 K_1 + c_2 K_2 + ..., with fixed matrices K_i."""

    components: int
    coefficients: Callable[[Vec], Vec]  # (parameters) -> (1, c_1, c_2, ...)
    # (modes, modulus, coefficients, constants) -> forces on the modes. The constants are 1 over each edge, or a matrix.
    action: Callable[..., Eight]
    dimension: int = 3  # in the plane, there are four modes


@jitable
def only_one(parameters: Vec) -> Vec:
    return filled(vec(parameters[0]), 1)


@jitable
def plane_stress(lam_over_mu: Real) -> Real:
    """lambda / mu within a plane that no stress acts on: 2 lambda / (lambda + 2 mu)."""
    return (lam_over_mu + lam_over_mu) * reciprocal((vec(lam_over_mu) + 2)[0])


def _stiffness(
    constant: Callable[..., Three], linear: Callable[..., Three], bilinear: Callable[..., Three]
) -> Callable[..., Eight]:
    """The action times 16 / volume, from a law for each part of the gradient: law(gradient, modulus, c, axis)."""

    @jitable
    def action(m: Eight, modulus: Real, c: Vec, constants: Array) -> Eight:
        per_edge = load(constants, 0, 3)
        dx = per_edge[0]
        dy = per_edge[1]
        dz = per_edge[2]
        none = filled(m[0], -0.0)  # adding -0.0 is exact, so the compiler drops it
        third = vec(modulus) * (1 / 3)  # the mean of x^2
        ninth = third * (1 / 3)
        of_1 = constant((m[1] * dx, m[2] * dy, m[4] * dz), modulus, c, 0)
        of_x = linear((none, m[3] * dy, m[5] * dz), third[0], c, 0)
        of_y = linear((m[3] * dx, none, m[6] * dz), third[0], c, 1)
        of_z = linear((m[5] * dx, m[6] * dy, none), third[0], c, 2)
        of_yz = bilinear((m[7] * dx, none, none), ninth[0], c, 0)
        of_xz = bilinear((none, m[7] * dy, none), ninth[0], c, 1)
        of_xy = bilinear((none, none, m[7] * dz), ninth[0], c, 2)
        return (
            none,
            of_1[0] * dx,
            of_1[1] * dy,
            of_y[0] * dx + of_x[1] * dy,
            of_1[2] * dz,
            of_z[0] * dx + of_x[2] * dz,
            of_z[1] * dy + of_y[2] * dz,
            of_yz[0] * dx + of_xz[1] * dy + of_xy[2] * dz,
        )

    return action


def _plane_stiffness(
    constant: Callable[..., Three], linear: Callable[..., Three], components: int
) -> Callable[..., Four]:
    """The action times 4 / area, from the same laws. They see a displacement with a third component, which is zero."""

    @jitable
    def with_z(derivative: Vec) -> Vec:
        return joined(derivative, filled(vec(derivative[0]), -0.0))

    @jitable
    def as_it_is(derivative: Vec) -> Vec:
        return derivative

    in_space = with_z if components == 2 else as_it_is

    @jitable
    def action(m: Four, modulus: Real, c: Vec, constants: Array) -> Four:
        per_edge = load(constants, 0, 2)
        dx = per_edge[0]
        dy = per_edge[1]
        none = filled(in_space(m[0]), -0.0)
        third = vec(modulus) * (1 / 3)
        of_1 = constant((in_space(m[1] * dx), in_space(m[2] * dy), none), modulus, c, 0)
        of_x = linear((none, in_space(m[3] * dy), none), third[0], c, 0)
        of_y = linear((in_space(m[3] * dx), none, none), third[0], c, 1)
        return (
            filled(m[0], -0.0),
            part(of_1[0] * dx, 0, components),
            part(of_1[1] * dy, 0, components),
            part(of_y[0] * dx + of_x[1] * dy, 0, components),
        )

    return action


@jitable
def _fourier(gradient: Three, conductivity: Real, c: Vec, axis: int) -> Three:
    return gradient[0] * conductivity, gradient[1] * conductivity, gradient[2] * conductivity


# By dimension.
CONDUCTION = {
    2: VoxelFormulas(components=1, coefficients=only_one, action=_plane_stiffness(_fourier, _fourier, 1), dimension=2),
    3: VoxelFormulas(components=1, coefficients=only_one, action=_stiffness(_fourier, _fourier, _fourier)),
}


@jitable
def _hooke(gradient: Three, mu: Real, lam_over_mu: Real) -> Three:
    H = transposed(stacked(gradient[0], gradient[1], gradient[2]), 3)
    stress = hooke(H, Lame(mu=mu, lam=mu * lam_over_mu))
    return part(stress, 0, 3), part(stress, 1, 3), part(stress, 2, 3)


@cache
def _hooke_with(coefficient: int) -> Callable[..., Three]:
    """With lambda / mu = c[coefficient]."""

    @jitable
    def law(gradient: Three, mu: Real, c: Vec, axis: int) -> Three:
        return _hooke(gradient, mu, c[coefficient])

    return law


@jitable
def _deviatoric(gradient: Three, mu: Real, c: Vec, axis: int) -> Three:
    return _hooke(gradient, mu, bbar_pointwise(mu))


@jitable
def _relieved_by_mode(gradient: Three, mu: Real, c: Vec, axis: int) -> Three:
    """The incompatible mode along the axis leaves plane stress across it."""
    x, y, z = _hooke(gradient, mu, c[2])
    none = filled(vec(mu), -0.0)
    return with_part(x, axis, none), with_part(y, axis, none), with_part(z, axis, none)


@jitable
def _perhaps_relieved(gradient: Three, mu: Real, c: Vec, axis: int) -> Three:
    """c[4] is 0 in a cell with incompatible modes, and 1 in any other."""
    x, y, z = _hooke(gradient, mu, c[2])
    factors = with_part(filled(x, 1), axis, vec(c[4]))
    return x * factors, y * factors, z * factors


@jitable
def _as_given(parameters: Vec) -> Vec:
    return with_part(parameters, 0, only_one(parameters))


@jitable
def _with_plane_stress(parameters: Vec) -> Vec:
    return joined(_as_given(parameters), vec(plane_stress(parameters[1])))


@jitable
def _with_pointwise_part(parameters: Vec) -> Vec:
    return joined(_with_plane_stress(parameters), vec(mixed_pointwise(parameters[1])))


def _elastic(
    coefficients: Callable[..., Vec], linear: Callable[..., Three], bilinear: Callable[..., Three]
) -> VoxelFormulas:
    action = _stiffness(_hooke_with(1), linear, bilinear)
    return VoxelFormulas(components=3, coefficients=coefficients, action=action)


@cache
def _plane_elastic(coefficients: Callable[..., Vec], linear: Callable[..., Three]) -> VoxelFormulas:
    action = _plane_stiffness(_hooke_with(1), linear, 2)
    return VoxelFormulas(components=2, coefficients=coefficients, action=action, dimension=2)


# By dimension and formulation. The parameters are mu and lambda / mu.
ELASTICITY = {
    (2, FULL): _plane_elastic(_as_given, _hooke_with(1)),
    (2, BBAR): _plane_elastic(_as_given, _deviatoric),
    (2, INCOMPATIBLE): _plane_elastic(_with_plane_stress, _relieved_by_mode),
    (2, MIXED): _plane_elastic(_with_plane_stress, _relieved_by_mode),
    (3, FULL): _elastic(_as_given, _hooke_with(1), _hooke_with(1)),
    (3, BBAR): _elastic(_as_given, _deviatoric, _deviatoric),
    (3, INCOMPATIBLE): _elastic(_with_plane_stress, _relieved_by_mode, _hooke_with(1)),
    (3, MIXED): _elastic(_with_pointwise_part, _relieved_by_mode, _hooke_with(3)),
}
# For a grid whose cells differ in their formulation, in one pass. `formulation_parameters` follow the other two.
ANY_ELASTICITY = {
    2: _plane_elastic(_as_given, _perhaps_relieved),
    3: _elastic(_as_given, _perhaps_relieved, _hooke_with(3)),
}


def formulation_parameters(formulation: NDArray[Any], lam_over_mu: Any) -> tuple[Floats, Floats, Floats]:
    """lambda / mu for the linear and the bilinear parts of the gradient, and whether the cell has no modes."""
    has_modes = (formulation == INCOMPATIBLE) | (formulation == MIXED)
    linear = np.select([has_modes, formulation == BBAR], [2 * lam_over_mu / (lam_over_mu + 2), -2 / 3], lam_over_mu)
    pointwise = mixed_pointwise_on_host(lam_over_mu)
    bilinear = np.select([formulation == MIXED, formulation == BBAR], [pointwise, -2 / 3], lam_over_mu)
    return linear, bilinear, 1.0 - has_modes


@jitable
def _plane_mass(m: Four, density: Real, c: Vec, constants: Array) -> Four:
    """Times 16 / area. The mean of x^2 is 1 / 3."""
    third = vec(density) * (1 / 3)
    return m[0] * density, m[1] * third[0], m[2] * third[0], m[3] * (third * (1 / 3))[0]


@jitable
def _mass(m: Eight, density: Real, c: Vec, constants: Array) -> Eight:
    """Times 64 / volume."""
    third = vec(density) * (1 / 3)
    linear = third[0]
    bilinear = (third * (1 / 3))[0]
    trilinear = (third * (1 / 9))[0]
    low = _plane_mass(m, density, c, constants)
    return low + (m[4] * linear, m[5] * bilinear, m[6] * bilinear, m[7] * trilinear)


@cache
def voxel_mass(dimension: int, components: int) -> VoxelFormulas:
    action = _plane_mass if dimension == 2 else _mass
    return VoxelFormulas(components=components, coefficients=only_one, action=action, dimension=dimension)


@jitable
def _mean_motion(mode: Vec, axis: int, other: int, per_edge: Vec, c: Vec, is_transposed: bool) -> Vec:
    """What the bilinear mode of two axes adds to the mean motion, through the incompatible mode along the first."""
    factor = c[2] * ((per_edge * (1 / 3))[other] * reciprocal(per_edge[axis]))
    along = mode[other] * factor if is_transposed else mode[other] * factor * c[1]
    across = mode[axis] * factor * c[1] if is_transposed else mode[axis] * factor
    return with_part(with_part(filled(mode, 0), axis, vec(along)), other, vec(across))


@jitable
def _through_both_modes(mode: Vec, i: int, j: int, per_edge: Vec, c: Vec, is_transposed: bool) -> Vec:
    return _mean_motion(mode, i, j, per_edge, c, is_transposed) + _mean_motion(mode, j, i, per_edge, c, is_transposed)


@jitable
def _mass_with_modes(m: Eight, density: Real, c: Vec, constants: Array) -> Eight:
    per_edge = load(constants, 0, 3)
    mean = (
        m[0]
        + _through_both_modes(m[3], 0, 1, per_edge, c, False)
        + _through_both_modes(m[5], 0, 2, per_edge, c, False)
        + _through_both_modes(m[6], 1, 2, per_edge, c, False)
    )
    f = _mass((mean, m[1], m[2], m[3], m[4], m[5], m[6], m[7]), density, c, constants)
    xy = f[3] + _through_both_modes(f[0], 0, 1, per_edge, c, True)
    xz = f[5] + _through_both_modes(f[0], 0, 2, per_edge, c, True)
    yz = f[6] + _through_both_modes(f[0], 1, 2, per_edge, c, True)
    return f[0], f[1], f[2], xy, f[4], xz, yz, f[7]


@jitable
def _mode_coefficients(parameters: Vec) -> Vec:
    return stacked(only_one(parameters), vec(plane_stress(parameters[1])) * 0.5, vec(parameters[2]))


# `mass.mass_with_incompatible_modes`, whose parameters are followed by 1 if the cell has modes, and 0 if not.
# It is not linear in its coefficients, so it serves only for products.
MASS_WITH_MODES = VoxelFormulas(components=3, coefficients=_mode_coefficients, action=_mass_with_modes)


@cache
def given_voxel_matrix(components: int) -> VoxelFormulas:
    times = matrix_times(components)

    @jitable
    def action(m: Eight, factor: Real, c: Vec, matrix: Array) -> Eight:
        u = stacked(stacked(m[0], m[1], m[2]), stacked(m[3], m[4], m[5]), joined(m[6], m[7]))
        f = times(0, (matrix, u)) * factor
        low = part(f, 0, components), part(f, 1, components), part(f, 2, components), part(f, 3, components)
        return low + (part(f, 4, components), part(f, 5, components), part(f, 6, components), part(f, 7, components))

    return VoxelFormulas(components=components, coefficients=only_one, action=action)
