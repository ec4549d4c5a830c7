"""Piecewise linear tables in a law's row."""

from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.vec import vec
from numba_fem.runtime.recording.listing import Routine, Row
from numba_fem.runtime.recording.scalars import Value, minimum, where


@jitable
def _bisection(arguments: Vec, row: Array) -> Vec:
    start = int64(arguments[0])
    low = 0
    high = int64(arguments[1]) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        if row[start + middle] <= arguments[2]:
            low = middle
        else:
            high = middle
    return vec(1.0 * low)


def segment(row: Row, start: Value, count: Value, x: Value) -> Value:
    """The k with row[start + k] <= x < row[start + k + 1] among `count` ascending numbers, or else the nearest."""
    return Routine({1: _bisection})(start, count, x)[0]


def interpolated(row: Row, start: Value, count: Value, x: Value) -> Value:
    """y(x), from `count` ascending values of x and then those of y. It is constant beyond both ends."""
    left = start + segment(row, start, count, x)
    right = minimum(left + 1, start + count - 1)
    slope = (row[right + count] - row[left + count]) / (row[right] - row[left])
    between = row[left + count] + slope * (x - row[left])
    return where(x < row[left], row[left + count], where(x >= row[right], row[right + count], between))
