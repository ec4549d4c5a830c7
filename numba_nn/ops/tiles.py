"""The shapes of the tiles that blocks take of a product, and the choice among them."""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.lang.tensor_cores import FAST_TF32, TENSOR_CORES
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.warps import LANES, SPLIT, TENSOR, Warp, plain


class Tile(NamedTuple):
    warp: Warp
    height: int  # rows of a lane
    down: int  # warps
    across: int  # warps
    slices: int  # warps that share the sum over the inputs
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


# With each tile's speed on a large product, beside that of the first. Large ones read the least, and small ones keep
# all multiprocessors busy on a small result.
_TENSOR_TILES = {
    Tile(TENSOR, 8, 2, 2, 1, 8, 3, 3): 1.0,
    Tile(TENSOR, 4, 2, 2, 1, 8, 4, 3): 0.83,
    Tile(TENSOR, 4, 1, 1, 4, 16, 4, 2): 0.46,
}
_SPLIT_TILES = {
    Tile(SPLIT, 8, 1, 2, 2, 8, 4, 2): 1.0,
    Tile(SPLIT, 4, 1, 1, 8, 32, 4, 1): 0.6,
    Tile(SPLIT, 2, 1, 1, 8, 32, 4, 2): 0.55,
}
_SQUARE = Tile(plain(4), 8, 1, 1, 4, 16, 4, 2)
_THIN = Tile(plain(4), 4, 1, 1, 8, 32, 4, 2)
_PLAIN_TILES = {  # by the size of a real
    2: {Tile(plain(8), 2, 8, 1, 1, 4, 2, 2): 1.0},
    4: {Tile(plain(8), 8, 2, 1, 1, 4, 3, 4): 1.0, _SQUARE: 0.74, _THIN: 0.63},
    8: {_SQUARE: 1.0, _THIN: 0.77},
}
_BUSY_THREADS = 4 * LANES  # a multiprocessor with fewer leaves a scheduler idle


def choices(device: Device, dtype: np.dtype[Any], tf32: bool) -> dict[Tile, float]:
    """Those with room for two stages: one that is read, and one that is filled meanwhile."""
    speeds = _of_precision(device, dtype, tf32)
    return {tile: speed for tile, speed in speeds.items() if _stages_that_fit(device, tile) >= 2}


def _stages_that_fit(device: Device, tile: Tile) -> int:
    return min(tile.stages, device.shared_bytes // (tile.stage_chunks * CHUNK_BYTES))


def _of_precision(device: Device, dtype: np.dtype[Any], tf32: bool) -> dict[Tile, float]:
    if device.capability >= TENSOR_CORES and (dtype == np.float16 or (tf32 and dtype == np.float32)):
        return _TENSOR_TILES
    return _SPLIT_TILES if dtype == np.float32 and device.capability in FAST_TF32 else _PLAIN_TILES[dtype.itemsize]


def best(device: Device, dtype: np.dtype[Any], out: Matrix, tf32: bool) -> Tile:
    """The tile with which the busiest multiprocessor ends first, and as many of its stages as there is room for."""
    speeds = choices(device, dtype, tf32)

    def time(tile: Tile) -> float:
        blocks = max(-(-tile.blocks(out) // device.multiprocessors), _BUSY_THREADS // tile.threads)
        return blocks * tile.rows * tile.columns / speeds[tile]

    tile = min(speeds, key=time)
    return tile._replace(stages=_stages_that_fit(device, tile))
