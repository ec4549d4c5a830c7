"""The tile shapes of Hopper's GEMM, and the choice among them."""

from typing import NamedTuple

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.tensor_maps import MOST_ROWS
from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.box_copies import LINE_BYTES
from numba_fem.runtime.lang.bulk_copies import BARRIER_BYTES
from numba_fem.runtime.lang.warpgroups import GROUP_ROWS, GROUP_THREADS, WARPGROUPS
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.warps import LANES

WARP_ROWS = GROUP_ROWS * LANES // GROUP_THREADS


class HopperTile(NamedTuple):
    """The part of the result that a block computes at a time, and the layout of its shared memory, in lines.

    A stage has a line of each row of x, then of W. After the stages come the warps' boxes of results, and the barriers.
    """

    groups: int  # warpgroups, along M
    columns: int
    cluster: int  # blocks along M, which share their reads of W
    stages: int
    boxes: int  # of results, that a warp may have under way: a divisor of their number in a tile

    @property
    def rows(self) -> int:
        return self.groups * GROUP_ROWS

    @property
    def threads(self) -> int:
        """The warpgroups, and a warp that copies."""
        return self.groups * GROUP_THREADS + LANES

    @property
    def stage_lines(self) -> int:
        return self.rows + self.columns

    @property
    def first_barrier(self) -> int:
        return (self.stages * self.stage_lines + self.boxes * self.rows) * LINE_BYTES // BARRIER_BYTES

    @property
    def shared_bytes(self) -> int:
        return (self.first_barrier + 2 * self.stages) * BARRIER_BYTES

    def stacks(self, rows: int, columns: int) -> int:
        """How many times a cluster computes its stack of tiles, for a result of this shape."""
        return -(-rows // (self.rows * self.cluster)) * -(-columns // self.columns)

    def clusters(self, device: Device) -> int:
        """How many run at once."""
        return device.multiprocessors // self.cluster


# Each tile has its measured speed, relative to the first. Small ones keep all multiprocessors busy on a small result.
_TILES = {
    HopperTile(groups=2, columns=256, cluster=2, stages=4, boxes=2): 1.0,
    HopperTile(groups=2, columns=192, cluster=2, stages=4, boxes=3): 0.9,
    HopperTile(groups=2, columns=128, cluster=2, stages=6, boxes=2): 0.9,
    HopperTile(groups=1, columns=128, cluster=1, stages=8, boxes=2): 0.5,
}
# Up to these sizes of a result, the other GEMM's smaller tiles are faster.
_FEW_COLUMNS = 64
_FEW_ENTRIES = 2048  # per multiprocessor


def choices(device: Device) -> dict[HopperTile, float]:
    """Returns the speeds of the tiles that this card can run."""
    return {
        tile: speed
        for tile, speed in _TILES.items()
        if device.capability == WARPGROUPS and tile.shared_bytes <= device.shared_bytes and tile.clusters(device)
    }


def is_worthwhile(device: Device, rows: int, columns: int) -> bool:
    return columns > _FEW_COLUMNS and rows * columns > _FEW_ENTRIES * device.multiprocessors


def best(device: Device, x: Matrix, out: Matrix, rows: int) -> HopperTile | None:
    """Returns the tile with which so many rows end first, or None if the other GEMM is to do the work."""
    fits = is_half(x.values.dtype) and x.aligned and out.aligned and max(x.rows, x.columns, out.columns) <= MOST_ROWS
    speeds = choices(device) if fits and is_worthwhile(device, rows, out.columns) else {}

    def time(tile: HopperTile) -> float:
        turns = -(-tile.stacks(rows, out.columns) // tile.clusters(device))
        return turns * tile.rows * tile.columns / speeds[tile]

    return min(speeds, key=time, default=None)
