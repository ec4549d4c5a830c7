"""The tile shapes of the GEMM (M x K times K x N), and the choice among them."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.lang.tensor_cores import FAST_TF32, TENSOR_CORES
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.warps import LANES, SPLIT, TENSOR, WarpTile, plain


class GemmTile(NamedTuple):
    """The part of the result that one block computes, and how its warps and its pipeline are arranged."""

    warp: WarpTile
    height: int  # rows per lane
    down: int  # warps along M
    across: int  # warps along N
    slices: int  # warps along K
    depth: int  # chunks of each row in a stage
    stages: int
    resident: int  # blocks that a multiprocessor must have registers for

    @property
    def rows(self) -> int:
        return self.down * self.warp.down * self.height

    @property
    def columns(self) -> int:
        return self.across * self.warp.columns

    @property
    def threads(self) -> int:
        return LANES * self.down * self.across * self.slices

    @property
    def stage_chunks(self) -> int:
        return (self.rows + self.columns) * self.depth

    @property
    def shared_bytes(self) -> int:
        return self.stages * self.stage_chunks * CHUNK_BYTES

    def blocks(self, out: Matrix) -> int:
        return -(-out.rows // self.rows) * -(-out.columns // self.columns)


# Each tile has its measured speed on a large GEMM, relative to the first. Large tiles read the least, and small ones
# keep all multiprocessors busy on a small result.
_TENSOR_TILES = {
    GemmTile(warp=TENSOR, height=8, down=2, across=2, slices=1, depth=8, stages=3, resident=3): 1.0,
    GemmTile(warp=TENSOR, height=4, down=2, across=2, slices=1, depth=8, stages=4, resident=3): 0.83,
    GemmTile(warp=TENSOR, height=4, down=1, across=1, slices=4, depth=16, stages=4, resident=2): 0.46,
}
_SPLIT_TILES = {
    GemmTile(warp=SPLIT, height=8, down=1, across=2, slices=2, depth=8, stages=4, resident=2): 1.0,
    GemmTile(warp=SPLIT, height=4, down=1, across=1, slices=8, depth=32, stages=4, resident=1): 0.6,
    GemmTile(warp=SPLIT, height=2, down=1, across=1, slices=8, depth=32, stages=4, resident=2): 0.55,
}
_SQUARE = GemmTile(warp=plain(4), height=8, down=1, across=1, slices=4, depth=16, stages=4, resident=2)
_THIN = GemmTile(warp=plain(4), height=4, down=1, across=1, slices=8, depth=32, stages=4, resident=2)
_PLAIN_TILES = {  # by the bytes per entry
    2: {GemmTile(warp=plain(8), height=2, down=8, across=1, slices=1, depth=4, stages=2, resident=2): 1.0},
    4: {
        GemmTile(warp=plain(8), height=8, down=2, across=1, slices=1, depth=4, stages=3, resident=4): 1.0,
        _SQUARE: 0.74,
        _THIN: 0.63,
    },
    8: {_SQUARE: 1.0, _THIN: 0.77},
}
_BUSY_THREADS = 4 * LANES  # a multiprocessor with fewer leaves a scheduler idle


def choices(device: Device, dtype: np.dtype[Any], tf32: bool) -> dict[GemmTile, float]:
    """Returns the speeds of the tiles that have room for two stages: one that is read, and one that is being filled."""
    speeds = _of_precision(device, dtype, tf32)
    return {tile: speed for tile, speed in speeds.items() if _stages_that_fit(device, tile) >= 2}


def _stages_that_fit(device: Device, tile: GemmTile) -> int:
    return min(tile.stages, device.shared_bytes // (tile.stage_chunks * CHUNK_BYTES))


def _of_precision(device: Device, dtype: np.dtype[Any], tf32: bool) -> dict[GemmTile, float]:
    if device.capability >= TENSOR_CORES and (is_half(dtype) or (tf32 and dtype == np.float32)):
        return _TENSOR_TILES
    return _SPLIT_TILES if dtype == np.float32 and device.capability in FAST_TF32 else _PLAIN_TILES[dtype.itemsize]


def best(device: Device, dtype: np.dtype[Any], out: Matrix, tf32: bool) -> GemmTile:
    """Returns the tile with which the busiest multiprocessor finishes first, with as many stages as fit."""
    speeds = choices(device, dtype, tf32)

    def time(tile: GemmTile) -> float:
        blocks = max(-(-tile.blocks(out) // device.multiprocessors), _BUSY_THREADS // tile.threads)
        return blocks * tile.rows * tile.columns / speeds[tile]

    tile = min(speeds, key=time)
    return tile._replace(stages=_stages_that_fit(device, tile))
