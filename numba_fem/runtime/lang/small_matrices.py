"""Products of Vecs that are read as small matrices, row by row. Sizes must be constants."""

import itertools
import math
from typing import Any

import numpy as np
from numba import types

from numba_fem.runtime.lang.arithmetic import arithmetic_for
from numba_fem.runtime.lang.jit import Vec, emitted
from numba_fem.runtime.lang.vec import VecType, as_vec, common_item, entries_of, pack, unpack


def _product(left: Any, right: Any, inner: Any) -> Any:
    if not isinstance(inner, types.IntegerLiteral):
        return None
    depth = inner.literal_value
    items = left.item, right.item
    are_scalars = all(isinstance(kind, types.Integer | types.Float) for kind in items)
    item = max(items) if are_scalars else common_item([left, right])
    height = left.width // depth
    width = right.width // depth

    def emit(context: Any, builder: Any, packed_left: Any, packed_right: Any, _: Any) -> Any:
        arithmetic = arithmetic_for(item, context, builder)
        a = entries_of(context, builder, packed_left, left, item, left.width)
        b = entries_of(context, builder, packed_right, right, item, right.width)

        def entry(row: int, column: int) -> Any:
            terms = [arithmetic.multiply(a[row * depth + k], b[k * width + column]) for k in range(depth)]
            return arithmetic.sum(terms)

        return pack(builder, [entry(row, column) for row in range(height) for column in range(width)])

    return VecType(item, height * width), emit


@emitted(_product)
def product(left: Vec, right: Vec, inner: int) -> Vec:
    """The matrix product. `left` has `inner` columns and `right` as many rows. The higher precision wins."""
    return (left.reshape(-1, inner) @ right.reshape(inner, -1)).reshape(-1)


def _add_dots(sums: Any, left: Any, right: Any) -> Any:
    depth = math.isqrt(left.width * right.width // sums.width)
    width = right.width // depth

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        arithmetic = arithmetic_for(sums.item, context, builder)
        totals, a, b = (unpack(builder, value) for value in values)
        for column, k, row in itertools.product(range(width), range(depth), range(left.width // depth)):
            term = arithmetic.multiply(a[row * depth + k], b[column * depth + k])
            totals[row * width + column] = arithmetic.add(totals[row * width + column], term)
        return pack(builder, totals)

    return sums, emit


@emitted(_add_dots)
def add_dots(sums: Vec, left: Vec, right: Vec) -> Vec:
    """`sums` plus the dot product of each row of `left` with each row of `right`. The sizes tell the rows' length."""
    depth = math.isqrt(left.size * right.size // sums.size)
    return sums + np.inner(left.reshape(-1, depth), right.reshape(-1, depth)).reshape(-1)


def _transposed(matrix: Any, columns: Any) -> Any:
    if not isinstance(columns, types.IntegerLiteral):
        return None
    width = columns.literal_value

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        entries = unpack(builder, packed)
        return pack(builder, [entry for column in range(width) for entry in entries[column::width]])

    return matrix, emit


@emitted(_transposed)
def transposed(matrix: Vec, columns: int) -> Vec:
    return matrix.reshape(-1, columns).T.reshape(-1)


def _solved(matrix: Any, right: Any) -> Any:
    size = right.width

    def emit(context: Any, builder: Any, packed: Any, packed_right: Any) -> Any:
        arithmetic = arithmetic_for(right.item, context, builder)
        upper = unpack(builder, packed)
        x = unpack(builder, packed_right)

        def minus_product(value: Any, a: Any, b: Any) -> Any:
            return arithmetic.subtract(value, arithmetic.multiply(a, b))

        # Factor A = U' D U, with ones on the diagonal of U. Meanwhile x becomes (U' D)^-1 b.
        for k in range(size):
            inverse_pivot = arithmetic.reciprocal(upper[k * size + k])
            later = range(k + 1, size)
            factors = {i: arithmetic.multiply(upper[k * size + i], inverse_pivot, may_fuse=False) for i in later}
            for i in later:
                x[i] = minus_product(x[i], factors[i], x[k])
                for j in range(i, size):
                    upper[i * size + j] = minus_product(upper[i * size + j], factors[i], upper[k * size + j])
            for i in later:
                upper[k * size + i] = factors[i]
            x[k] = arithmetic.multiply(x[k], inverse_pivot, may_fuse=False)

        # Back substitution with U.
        for k in reversed(range(size)):
            for i in reversed(range(k)):
                x[i] = minus_product(x[i], upper[i * size + k], x[k])
        return pack(builder, x)

    return right, emit


@emitted(_solved)
def solved(matrix: Vec, right: Vec) -> Vec:
    """Solves A x = b for a symmetric positive definite A, of which only the upper triangle is read."""
    upper = np.triu(matrix.reshape(len(right), -1))
    return as_vec(np.linalg.solve(upper + np.triu(upper, 1).T, right))
