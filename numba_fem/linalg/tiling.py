"""Boxes of a lattice's nodes, one for each rank."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.communicator import Numbers


@dataclass(frozen=True)
class Tile:
    """The nodes or cells from `low` up to, but without, `high` along x, y and z. They are numbered x fastest."""

    low: tuple[int, ...]
    high: tuple[int, ...]

    @classmethod
    def of(cls, low: Any, high: Any) -> "Tile":
        low, high = np.broadcast_arrays(low, high)
        return cls(tuple(low.tolist()), tuple(np.maximum(low, high).tolist()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(high - low for low, high in zip(self.low, self.high, strict=True))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __and__(self, other: "Tile") -> "Tile":
        return Tile.of(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def grown(self, below: int, above: int) -> "Tile":
        return Tile.of(np.subtract(self.low, below), np.add(self.high, above))

    def along(self, axis: int, low: int, high: int) -> "Tile":
        """The same tile with another range along one axis."""
        is_axis = np.arange(3) == axis
        return Tile.of(np.where(is_axis, low, self.low), np.where(is_axis, high, self.high))

    def among(self, kept_planes: Sequence[Numbers]) -> "Tile":
        """Its nodes that a coarser lattice keeps, in that lattice."""
        ranges = [np.searchsorted(kept, ends) for kept, *ends in zip(kept_planes, self.low, self.high, strict=True)]
        return Tile.of(*np.transpose(ranges))

    def covered_by(self, kept_planes: Sequence[Numbers]) -> "Tile":
        """The smallest tile of a coarser lattice that encloses it."""
        low = [np.searchsorted(kept, low, side="right") - 1 for kept, low in zip(kept_planes, self.low, strict=True)]
        return Tile.of(
            low, [np.searchsorted(kept, high - 1) + 1 for kept, high in zip(kept_planes, self.high, strict=True)]
        )

    def places_in(self, outer: "Tile") -> Numbers:
        """The index of each of its entries in `outer`, which must contain it."""
        x, y, z = (
            np.arange(low - first, high - first)
            for low, high, first in zip(self.low, self.high, outer.low, strict=True)
        )
        return (x + outer.shape[0] * (y[:, None] + outer.shape[1] * z[:, None, None])).reshape(-1)

    def positions(self, places: NDArray[Any]) -> list[Numbers]:
        rest, x = np.divmod(places.astype(np.int64), self.shape[0])
        z, y = np.divmod(rest, self.shape[1])
        return [along + low for along, low in zip((x, y, z), self.low, strict=True)]

    def places(self, positions: Sequence[Numbers]) -> Numbers:
        """The inverse of `positions`, with -1 outside."""
        x, y, z = (along - low for along, low in zip(positions, self.low, strict=True))
        nx, ny, nz = self.shape
        return np.where((x >= 0) & (x < nx) & (y >= 0) & (y < ny) & (z >= 0) & (z < nz), x + nx * (y + ny * z), -1)


def global_numbers(window: Tile, tiles: Sequence[Tile]) -> Numbers:
    """The global number of each node of `window`, when the tiles are numbered one after another."""
    numbers = np.empty(window.size, np.int64)
    first = 0
    for tile in tiles:
        shared = tile & window
        numbers[shared.places_in(window)] = first + shared.places_in(tile)
        first += tile.size
    return numbers


def bisected(cells: Sequence[int], count: int) -> list[Tile]:
    """The nodes of a grid in `count` tiles of about equal size. Each is empty, or has the first corner of a cell."""

    def pieces(tile: Tile, count: int) -> list[Tile]:
        spans = (tile & Tile.of(0, cells)).shape
        # Rows along x fill SIMD lanes, so they stay long. Of equals, z is cut.
        axis = max(range(3), key=lambda axis: (spans[axis] > 1, spans[axis] / (1 if axis else 1.5), axis))
        if count == 1 or spans[axis] < 2:
            return [tile] + [Tile.of(0, (0, 0, 0))] * (count - 1)
        half = count // 2
        low = tile.low[axis]
        high = tile.high[axis]
        cut = low + min(max(round((high - low) * half / count), 1), spans[axis] - 1)
        return pieces(tile.along(axis, low, cut), half) + pieces(tile.along(axis, cut, high), count - half)

    return pieces(Tile.of(0, np.add(cells, 1)), count)
