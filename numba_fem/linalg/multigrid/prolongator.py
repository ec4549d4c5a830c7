"""The smoothed prolongator P = (I - omega D^-1 A) T, omega = 4 / (3 rho(D^-1 A)) (Vanek, Mandel and Brezina, 1996).

An aggregate's unknowns are the amplitudes of the near-nullspace's motions about its root node, and the tentative
prolongator T evaluates them at its nodes. So every level reproduces those motions exactly, with no QR factorisation.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.aggregation import Aggregates
from numba_fem.linalg.multigrid.nullspace import NearNullspace
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import BlockLayout
from numba_fem.runtime.device.sorting import find
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import unit, vec

# Nodes on a line do not resist a rotation about it, so a diagonal block may be singular. It is stiffened by this share.
_STIFFENING = 1e-5


def jacobi_for(matrix: BlockMatrix, nullspace: NearNullspace, dtype: np.dtype[Any]) -> Jacobi:
    """Block Jacobi where nodes have rotations, since a root may lie anywhere in its aggregate. Else point Jacobi."""
    device = matrix.device
    if not nullspace.has_nodal_rotations:
        return Jacobi.from_diagonal(device, matrix.diagonal(), dtype)
    inverse = device.empty(matrix.rows * matrix.width**2, dtype)
    device.run(_invert_block(matrix.width, nullspace.components), matrix.rows, matrix.pattern, matrix.values, inverse)
    return Jacobi(device, inverse, matrix.width)


@cache
def _invert_block(n: int, translations: int) -> ForEach:
    entries = n * n

    def invert_block(row: int, pattern: Pattern, values: Array, inverse: Array) -> None:
        """Gauss-Jordan elimination in place, of the row's n x n diagonal block."""
        first = entries * find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], row)
        a = scratch(entries, values)
        for entry in range(entries):
            a[entry] = values[first + entry]

        trace = 0.0
        for k in range(translations):
            trace += a[n * k + k]
        for k in range(n):
            a[n * k + k] += _STIFFENING * (a[n * k + k] + 1e-6 * trace)

        for k in range(n):
            factor = 1 / a[n * k + k] if a[n * k + k] > 0 else 0.0
            a[n * k + k] = 1
            for j in range(n):
                a[n * k + j] *= factor
            for i in range(n):
                if i != k:
                    factor = a[n * i + k]
                    a[n * i + k] = 0
                    for j in range(n):
                        a[n * i + j] -= factor * a[n * k + j]

        for entry in range(entries):
            inverse[entries * row + entry] = (a[entry] + a[entry % n * n + entry // n]) / 2

    return ForEach(invert_block)


def smoothed_prolongator(
    matrix: BlockMatrix,
    points: Array,
    nullspace: NearNullspace,
    smoother: Smoother,
    aggregates: Aggregates,
    layout: BlockLayout,
) -> BlockMatrix:
    """P, restricted to the blocks of `layout`."""
    device = matrix.device
    width = matrix.width
    modes = nullspace.size
    values = device.empty(layout.rows.size * width * modes, np.float64)
    step = smoother.jacobi.inverse, np.float64(4 / 3 / smoother.largest_eigenvalue)
    nodes = points, aggregates.of_node.columns, aggregates.points
    kernel = _smoothed_block(width, modes, nullspace.rotations)
    device.run(kernel, layout.rows.size, matrix.pattern, matrix.values, nodes, step, layout, values)
    return BlockMatrix(
        device=device, pattern=layout.pattern, values=values, height=width, width=modes, columns=aggregates.size
    )


# The blocks of T, for a node at `arm` from its root: u = translation + rotation x arm.
# fmt: off
@jitable
def _one_constant(arm: Vec) -> Vec:
    return vec(1.0)


@jitable
def _two_constants(arm: Vec) -> Vec:
    return vec(1.0, 0.0,
               0.0, 1.0)


@jitable
def _plane_displacement(arm: Vec) -> Vec:
    return vec(1.0, 0.0, -arm[1],
               0.0, 1.0,  arm[0])


@jitable
def _plane_rigid_motion(arm: Vec) -> Vec:
    return vec(1.0, 0.0, -arm[1],
               0.0, 1.0,  arm[0],
               0.0, 0.0,     1.0)


@jitable
def _displacement(arm: Vec) -> Vec:
    x = arm[0]
    y = arm[1]
    z = arm[2]
    return vec(1.0, 0.0, 0.0, 0.0,   z,  -y,
               0.0, 1.0, 0.0,  -z, 0.0,   x,
               0.0, 0.0, 1.0,   y,  -x, 0.0)


@jitable
def _rigid_motion(arm: Vec) -> Vec:
    x = arm[0]
    y = arm[1]
    z = arm[2]
    return vec(1.0, 0.0, 0.0, 0.0,   z,  -y,
               0.0, 1.0, 0.0,  -z, 0.0,   x,
               0.0, 0.0, 1.0,   y,  -x, 0.0,
               0.0, 0.0, 0.0, 1.0, 0.0, 0.0,
               0.0, 0.0, 0.0, 0.0, 1.0, 0.0,
               0.0, 0.0, 0.0, 0.0, 0.0, 1.0)
# fmt: on


# By the unknowns per node, and the number of rotations in the near-nullspace.
_TENTATIVE_BLOCKS: dict[tuple[int, int], Callable[[Vec], Vec]] = {
    (1, 0): _one_constant,
    (2, 0): _two_constants,
    (2, 1): _plane_displacement,
    (3, 1): _plane_rigid_motion,
    (3, 3): _displacement,
    (6, 3): _rigid_motion,
}


@cache
def _smoothed_block(width: int, modes: int, rotations: int) -> ForEach:
    tentative_block = _TENTATIVE_BLOCKS[width, rotations]
    square = width * width
    entries = width * modes

    @jitable
    def block_jacobi(inverse: Array, row: int, tentative: Vec, forces: Vec, out: Array, block: int) -> None:
        store(out, block, tentative - product(load(inverse, row, square), forces, width))

    @jitable
    def point_jacobi(inverse: Array, row: int, tentative: Vec, forces: Vec, out: Array, block: int) -> None:
        for entry in range(entries):
            factor = inverse[row * width + entry // modes]
            out[block * entries + entry] = tentative[entry] - factor * forces[entry] if factor else 0.0

    relax = block_jacobi if rotations and width == modes else point_jacobi

    def smoothed_block(
        block: int,
        pattern: Pattern,
        values: Array,
        nodes: Any,
        step: tuple[Array, float],
        layout: BlockLayout,
        out: Array,
    ) -> None:
        """A neighbour whose aggregate has no block in this row moves with the row's own, so no motion is lost."""
        points, aggregate_of, roots = nodes
        inverse_diagonal, omega = step
        starts, columns = layout.pattern
        row = int64(layout.rows[block])
        column = columns[block]
        root = load(roots, column, 3)
        is_own = aggregate_of[row] == column

        forces = unit(0.0, entries, 0)  # this block of A T
        for link in range(pattern.starts[row], pattern.starts[row + 1]):
            other = load(pattern.columns, link, 1)[0]
            theirs = load(aggregate_of, other, 1)[0]
            if theirs == column or (is_own and find(columns, starts[row], starts[row + 1], theirs) < 0):
                motion = tentative_block(load(points, other, 3) - root)
                forces = forces + product(load(values, link, square), motion, width)
        tentative = tentative_block(load(points, row, 3) - root) * (1.0 if is_own else 0.0)
        relax(inverse_diagonal, row, tentative, forces * omega, out, block)

    return ForEach(smoothed_block)
