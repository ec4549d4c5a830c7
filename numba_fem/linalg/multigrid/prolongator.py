"""The smoothed prolongator (Vanek, Mandel and Brezina, 1996).

An aggregate's unknowns are its rigid motion about its root: three translations and three rotations, or a constant for
each component of any other field. So every level reproduces those motions exactly, and no QR factorisation is needed.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.multigrid.aggregation import Aggregates
from numba_fem.linalg.multigrid.smoother import Smoother
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import Layout
from numba_fem.runtime.device.ordering import find
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import unit, vec

RIGID_MOTIONS = 6

# Nodes in a row cannot tell a rotation about it, so a diagonal block may be singular. It is stiffened by this share.
_STIFFENING = 1e-5


def modes_of(width: int) -> int:
    """The unknowns of an aggregate of nodes that have `width`."""
    return RIGID_MOTIONS if width == 3 else width


def jacobi_for(matrix: BlockMatrix, dtype: np.dtype[Any]) -> Jacobi:
    """By blocks where they mix translations and rotations, since the roots lie anywhere in their aggregates."""
    device = matrix.device
    if matrix.width != RIGID_MOTIONS:
        return Jacobi.from_diagonal(device, matrix.diagonal(), dtype)
    inverse = device.empty(matrix.rows * RIGID_MOTIONS**2, dtype)
    device.run(_invert_block, matrix.rows, matrix.pattern, matrix.values, inverse)
    return Jacobi(device, inverse, RIGID_MOTIONS)


@ForEach
def _invert_block(row: int, pattern: Pattern, values: Array, inverse: Array) -> None:
    """Gauss-Jordan elimination in place."""
    first = 36 * find(pattern.columns, pattern.starts[row], pattern.starts[row + 1], row)
    a = scratch(36, values)
    for entry in range(36):
        a[entry] = values[first + entry]
    floor = 1e-6 * (a[0] + a[7] + a[14])
    for k in range(6):
        a[7 * k] += _STIFFENING * (a[7 * k] + floor)
    for k in range(6):
        factor = 1 / a[7 * k] if a[7 * k] > 0 else 0.0
        a[7 * k] = 1
        for j in range(6):
            a[6 * k + j] *= factor
        for i in range(6):
            if i != k:
                factor = a[6 * i + k]
                a[6 * i + k] = 0
                for j in range(6):
                    a[6 * i + j] -= factor * a[6 * k + j]
    for entry in range(36):
        inverse[36 * row + entry] = (a[entry] + a[entry % 6 * 6 + entry // 6]) / 2


def prolongator(
    matrix: BlockMatrix, points: Array, smoother: Smoother, aggregates: Aggregates, layout: Layout
) -> BlockMatrix:
    """The rigid motions of the aggregates after one damped Jacobi step, in the blocks that `layout` allows."""
    device = matrix.device
    width = matrix.width
    modes = modes_of(matrix.width)
    jacobi = smoother.jacobi
    values = device.empty(layout.rows.size * width * modes, np.float64)
    step = jacobi.inverse, np.float64(4 / 3 / smoother.largest_eigenvalue)
    nodes = points, aggregates.of_node.columns, aggregates.points
    device.run(_smoothed_block(width), layout.rows.size, matrix.pattern, matrix.values, nodes, step, layout, values)
    return BlockMatrix(device, layout.pattern, values, width, modes, aggregates.size)


# From an aggregate's unknowns to those of a node at `arm` from its root, for each number of unknowns a node.
# fmt: off
@jitable
def _to_scalar(arm: Vec) -> Vec:
    return vec(1.0)


@jitable
def _to_pair(arm: Vec) -> Vec:
    return vec(1.0, 0.0, 0.0, 1.0)


@jitable
def _to_displacement(arm: Vec) -> Vec:
    x = arm[0]
    y = arm[1]
    z = arm[2]
    return vec(1.0, 0.0, 0.0, 0.0,   z,  -y,
               0.0, 1.0, 0.0,  -z, 0.0,   x,
               0.0, 0.0, 1.0,   y,  -x, 0.0)


@jitable
def _to_rigid_motion(arm: Vec) -> Vec:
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


_EXTENSIONS: dict[int, Callable[[Vec], Vec]] = {1: _to_scalar, 2: _to_pair, 3: _to_displacement, 6: _to_rigid_motion}


@cache
def _smoothed_block(width: int) -> ForEach:
    extension = _EXTENSIONS[width]
    square = width * width
    modes = modes_of(width)
    entries = width * modes

    @jitable
    def by_blocks(inverse: Array, row: int, tentative: Vec, forces: Vec, out: Array, block: int) -> None:
        store(out, block, tentative - product(load(inverse, row, square), forces, width))

    @jitable
    def by_points(inverse: Array, row: int, tentative: Vec, forces: Vec, out: Array, block: int) -> None:
        for entry in range(entries):
            factor = inverse[row * width + entry // modes]
            out[block * entries + entry] = tentative[entry] - factor * forces[entry] if factor else 0.0

    relax = by_blocks if width == RIGID_MOTIONS else by_points

    def smoothed_block(
        block: int, pattern: Pattern, values: Array, nodes: Any, step: tuple[Array, float], layout: Layout, out: Array
    ) -> None:
        """A neighbour whose aggregate has no block in this row moves with the row's own, so no motion is lost."""
        points, aggregate_of, roots = nodes
        starts, columns = layout.pattern
        row = int64(layout.rows[block])
        column = columns[block]
        root = load(roots, column, 3)
        is_own = aggregate_of[row] == column
        forces = unit(0.0, entries, 0)
        for link in range(pattern.starts[row], pattern.starts[row + 1]):
            other = load(pattern.columns, link, 1)[0]
            theirs = load(aggregate_of, other, 1)[0]
            if theirs == column or (is_own and find(columns, starts[row], starts[row + 1], theirs) < 0):
                forces = forces + product(load(values, link, square), extension(load(points, other, 3) - root), width)
        tentative = extension(load(points, row, 3) - root) * (1.0 if is_own else 0.0)
        relax(step[0], row, tentative, forces * step[1], out, block)

    return ForEach(smoothed_block)
