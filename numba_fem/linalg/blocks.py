"""Blocks of float64 vectors, stored one after another: their dot products and their linear combinations."""

import numpy as np

from numba_fem.linalg.vectors import VectorSpace
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.vec import unit, vec


class BlockSpace:
    def __init__(self, space: VectorSpace) -> None:
        self.space = space
        self.device = space.device
        self.size = space.size

    def empty(self, count: int) -> Array:
        return self.device.empty(count * self.size, np.float64)

    def rows(self, block: Array, first: int, count: int = 1) -> Array:
        return block[first * self.size : (first + count) * self.size]

    def gram(self, left: Array, height: int, right: Array, width: int) -> Floats:
        """The Gram matrix of the first `height` vectors of `left` and `width` of `right`, summed over all ranks."""
        device = self.device
        across = -(-width // 4)
        tiles = -(-height // 4) * across
        abreast, steps = device.pick(cpu=(1, 1024), gpu=(32, 256))
        parts = -(-self.size // (abreast * steps))
        partial = device.empty(parts * abreast * tiles * 16, np.float64)
        sums = device.empty(16 * tiles, np.float64)
        layout = self.size, abreast, steps, tiles, across
        device.run(_tile_of_dots, parts * tiles * abreast, layout, left, height, right, width, partial)
        lanes = device.empty(abreast * tiles * 16, np.float64)
        device.run(_sum_of_rows, lanes.size, partial, lanes)
        device.run(_sum_of_rows, sums.size, lanes, sums)
        tiled = np.sum(self.space.communicator.allgather(device.download(sums)), axis=0).reshape(-1, across, 4, 4)
        return tiled.transpose(0, 2, 1, 3).reshape(-1, 4 * across)[:height, :width]

    def combine(self, block: Array, coefficients: Floats, out: Array) -> None:
        """Vector j of `out` becomes the sum of coefficients[i, j] times vector i of `block`."""
        height, width = coefficients.shape
        eights = np.pad(coefficients, ((0, 0), (0, -width % 8))).reshape(height, -1, 8).transpose(1, 0, 2)
        items = -(-self.size // _RUN) * len(eights) * _RUN
        self.device.run(_eight_combinations, items, self.size, block, self.device.upload(eights), height, width, out)


_RUN = 256  # rows that all groups of eight take before the next ones, so that they come from memory once


@jitable
def _four(block: Array, starts: tuple[int, int, int, int], row: int) -> Vec:
    a = load(block, starts[0] + row, 1)
    b = load(block, starts[1] + row, 1)
    return vec(a[0], b[0], load(block, starts[2] + row, 1)[0], load(block, starts[3] + row, 1)[0])


@jitable
def _starts(first: int, count: int, size: int) -> tuple[int, int, int, int]:
    """Where four vectors start. Past the last vector, it repeats that one."""
    last = count - 1
    return first * size, min(first + 1, last) * size, min(first + 2, last) * size, min(first + 3, last) * size


@ForEach
def _tile_of_dots(
    item: int, layout: tuple[int, ...], left: Array, height: int, right: Array, width: int, out: Array
) -> None:
    """A 4 x 4 tile of dot products over some rows. Neighbouring items take the same rows, which stay in the cache."""
    size, abreast, steps, tiles, across = layout
    rest, lane = wide_divide(item, abreast)
    part, tile = wide_divide(rest, tiles)
    i, j = wide_divide(tile, across)
    ours = _starts(4 * i, height, size)
    theirs = _starts(4 * j, width, size)
    sums = unit(0.0, 16, 0)
    row = part * abreast * steps + lane
    stop = min((part + 1) * abreast * steps, size)
    while row < stop:
        sums = add_dots(sums, _four(left, ours, row), _four(right, theirs, row))
        row += abreast
    store(out, (part * abreast + lane) * tiles + tile, sums)


@ForEach
def _sum_of_rows(column: int, rows: Array, out: Array) -> None:
    total = 0.0
    for index in range(column, rows.size, out.size):
        total += rows[np.uint64(index)]
    out[column] = total


@ForEach
def _eight_combinations(item: int, size: int, block: Array, eights: Array, height: int, width: int, out: Array) -> None:
    run, group = wide_divide(item // _RUN, (width + 7) // 8)
    row = run * _RUN + item % _RUN
    sums = unit(0.0, 8, 0)
    if row < size:
        for vector in range(height):
            sums = sums + load(eights, group * height + vector, 8) * load(block, vector * size + row, 1)[0]
        for column in range(8):
            if 8 * group + column < width:
                out[np.uint64((8 * group + column) * size + row)] = sums[column]
