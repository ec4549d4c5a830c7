"""Products of Vecs that are read as small matrices, row by row. Sizes must be constants."""

import itertools
import math
from typing import Any

import numpy as np
from numba import types

from numba_fem.runtime.lang.jit import Vec, emitted
from numba_fem.runtime.lang.vec import LanesType, VecType, common_item, emit_reciprocal, entries_of, pack, unpack


def _product(left: Any, right: Any, inner: Any) -> Any:
    if not isinstance(inner, types.IntegerLiteral):
        return None
    depth = inner.literal_value
    items = left.item, right.item
    has_lanes = any(isinstance(kind, LanesType) for kind in items)
    item = common_item(items) if has_lanes else max(items)
    height = left.width // depth
    width = right.width // depth

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        a, b = (
            entries_of(context, builder, value, kind, item, kind.width)
            for value, kind in zip(values, (left, right), strict=False)
        )

        def entry(row: int, column: int) -> Any:
            terms = [builder.fmul(a[row * depth + k], b[k * width + column], flags=["contract"]) for k in range(depth)]
            for term in terms[1:]:
                terms[0] = builder.fadd(terms[0], term, flags=["contract"])
            return terms[0]

        return pack(builder, [entry(row, column) for row in range(height) for column in range(width)])

    return VecType(item, height * width), emit


@emitted(_product)
def product(left: Vec, right: Vec, inner: int) -> Vec:
    """`left` has `inner` columns and `right` as many rows. The result has the higher of their precisions."""
    return (left.reshape(-1, inner) @ right.reshape(inner, -1)).reshape(-1)


def _add_dots(sums: Any, left: Any, right: Any) -> Any:
    depth = math.isqrt(left.width * right.width // sums.width)
    width = right.width // depth

    def emit(context: Any, builder: Any, *values: Any) -> Any:
        totals, a, b = (unpack(builder, value) for value in values)
        for column, k, row in itertools.product(range(width), range(depth), range(left.width // depth)):
            term = builder.fmul(a[row * depth + k], b[column * depth + k], flags=["contract"])
            totals[row * width + column] = builder.fadd(totals[row * width + column], term, flags=["contract"])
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
        def less(value: Any, a: Any, b: Any) -> Any:
            return builder.fsub(value, builder.fmul(a, b, flags=["contract"]), flags=["contract"])

        upper = unpack(builder, packed)
        x = unpack(builder, packed_right)
        for k in range(size):
            inverse = emit_reciprocal(context, builder, upper[k * size + k], right.item)
            factors = {i: builder.fmul(upper[k * size + i], inverse) for i in range(k + 1, size)}
            for i, factor in factors.items():
                x[i] = less(x[i], factor, x[k])
                for j in range(i, size):
                    upper[i * size + j] = less(upper[i * size + j], factor, upper[k * size + j])
            upper[k * size + k + 1 : (k + 1) * size], x[k] = factors.values(), builder.fmul(x[k], inverse)
        for k, i in itertools.combinations(range(size - 1, -1, -1), 2):
            x[i] = less(x[i], upper[i * size + k], x[k])
        return pack(builder, x)

    return right, emit


@emitted(_solved)
def solved(matrix: Vec, right: Vec) -> Vec:
    """The solution for a symmetric positive definite matrix, of which only the upper triangle is read."""
    upper = np.triu(matrix.reshape(len(right), -1))
    return np.linalg.solve(upper + np.triu(upper, 1).T, right)
