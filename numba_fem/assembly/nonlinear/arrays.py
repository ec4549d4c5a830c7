"""What the kernels of a nonlinear solid are compiled for, and the arrays that they hand to each other."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from numba_fem.runtime.lang.access import load_spaced, store_spaced
from numba_fem.runtime.lang.jit import Array, Vec, int64, is_on_gpu, jitable
from numba_fem.runtime.lang.vec import filled, vec

MODES = 3  # incompatible modes, of three components each. A plane cell leaves some of them zero.
SURROUNDINGS = 6  # X, the temperature, its reference, and the thermal strain
DILATATIONS = 4  # v - theta, theta, s and the overshoot of p, as `dilatation.py` has them
TILE = 8  # points whose tangents a GPU interleaves, so that a warp stores whole lines of memory
INVERTED, NOT_FINITE = range(2)  # the entries of `faults`


class NonlinearElement(NamedTuple):
    """Its vectors at nodes have three components in a kernel, whatever they have in the mesh."""

    nodes: int
    components: int
    is_plane: bool
    is_ring: bool
    is_finite: bool  # whether strains and rotations are
    is_one_point: bool
    pressure_axes: tuple[int, ...] | None  # as in `Element`
    has_modes: bool
    has_transposed_modes: bool

    @property
    def functions(self) -> int:
        """Shape functions and modes."""
        return self.nodes + MODES * self.has_modes

    @property
    def pressures(self) -> int:
        """The functions phi, onto which the change of volume is projected."""
        if self.pressure_axes is None:
            return 0
        return 4 if self.pressure_axes else 1

    @property
    def hourglass_modes(self) -> int:
        return 1 if self.is_plane else 4

    @property
    def reals_per_cell(self) -> int:
        """Of `Batch.of_cells`."""
        if self.is_one_point:
            return self.hourglass_modes * self.nodes
        return 3 * self.nodes + 9 if self.has_transposed_modes else 0


class Batch(NamedTuple):
    """Work arrays, with a row for each point of each of some cells. A cell's `place` is its number among those."""

    cells: Array  # their indices in the block
    points: int  # per cell
    weights: Array  # w det J
    gradients: Array  # dN/dX, with a row for each shape function and mode. Around a ring, its third entry is N / r.
    H: Array  # as the law sees it
    surroundings: Array
    P: Array
    A: Array  # as `store_tangent` lays it out
    thinning_rates: Array  # dH_zz/dH, under plane stress
    of_cells: Array  # the hourglass vectors; or dN/dX and F at the centre, for transposed modes
    nodal_H: Array  # without the modes, and before the projection
    nodal_gradients: Array  # likewise
    dilatations: Array  # until the projection, the first is tr H_m
    projectors: Array  # phi, and w det J M^-1 phi, where M is the cell's Gram matrix of phi
    pressures: Array  # p + pi, and the pointwise bulk modulus
    mode_columns: Array  # K_u,alpha above K_alpha,alpha or its inverse


class PointHistory(NamedTuple):
    """Of all points of a block."""

    state: Array  # the law's, and under plane stress then H e_z
    relief: Array  # the change of volume that the pointwise pressure has given way to, and the limit of that pressure


class CellResults(NamedTuple):
    """Of all cells of a block."""

    forces: Array
    mode_forces: Array
    mode_steps: Array  # K_alpha,alpha^-1 r_alpha
    mode_responses: Array  # K_alpha,alpha^-1 K_alpha,u
    stresses: Array  # Cauchy's, at each point. It is empty unless they are wanted.
    strains: Array  # likewise (F F' - I) / 2, or sym(H) at small strain
    faults: Array  # one more than the index of a cell that has each


@jitable
def _tangent_place(point: int) -> tuple[int, int]:
    spacing = TILE if is_on_gpu() else 1
    in_tile = int64(point) & (spacing - 1)
    return 81 * (int64(point) - in_tile) + in_tile, spacing


@jitable
def store_tangent(batch: Batch, point: int, A: Vec) -> None:
    first, spacing = _tangent_place(point)
    store_spaced(batch.A, first, A, spacing)


@jitable
def tangent_at(batch: Batch, point: int) -> Vec:
    first, spacing = _tangent_place(point)
    return load_spaced(batch.A, first, 81, spacing)


@jitable
def _unchanged(tensor: Vec) -> Vec:
    return tensor


@jitable
def _plane_gradient(G: Vec) -> Vec:
    zero = filled(G, 0)[0]
    return vec(G[0], G[1], zero, G[3], G[4], zero, zero, zero, G[2])


@jitable
def _plane_flux(P: Vec) -> Vec:
    zero = filled(P, 0)[0]
    return vec(P[0], P[1], P[8], P[3], P[4], zero, zero, zero, zero)


@cache
def embedding(is_plane: bool) -> tuple[Callable[[Vec], Vec], Callable[[Vec], Vec]]:
    """From the sum of u_a (x) dN_a/dX to H, and the transpose of that map. In a ring, H_zz is the hoop strain."""
    return (_plane_gradient, _plane_flux) if is_plane else (_unchanged, _unchanged)
