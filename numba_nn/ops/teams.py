"""The threads that share a long row: one block, or a cluster of blocks. And their reductions."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.bulk_copies import BARRIER_BYTES, arrive_expecting, await_phase, start_barrier
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.lang.clusters import arrive_in_cluster, await_cluster, send
from numba_fem.runtime.lang.jit import Array, Real, divide, int32, jitable, uint32
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout
from numba_nn.ops.reductions import Combine, group_reduce, warp_reduce
from numba_nn.ops.warps import LANES

_DATA_CENTRE_GENERATIONS = 9, 10  # that have clusters
_MOST_BLOCKS = 8
_SLOTS = 2
_REAL_BYTES = 8  # at most
_BANK_BYTES = 128


def most_blocks(device: Device) -> int:
    """Returns the size of the largest team. A small card may be unable to run a cluster of large blocks."""
    return _MOST_BLOCKS if device.capability[0] in _DATA_CENTRE_GENERATIONS else 1


class Team(NamedTuple):
    layout: FragmentLayout  # of each block
    blocks: int

    @property
    def warps(self) -> int:
        return self.blocks * self.layout.threads // LANES

    @property
    def first_free(self) -> int:
        """The first chunk of shared memory that the reductions leave alone."""
        nbytes = _SLOTS * (BARRIER_BYTES + max(self.warps, LANES) * _REAL_BYTES)
        return (nbytes + -nbytes % _BANK_BYTES) // CHUNK_BYTES

    @property
    def bounds(self) -> tuple[int, int]:
        """The launch bounds: threads per block, and blocks per multiprocessor."""
        return self.layout.threads, MAX_THREADS // self.layout.threads


@cache
def make_gathering(blocks: int) -> Callable[[Array], None]:
    """Builds gather(shared), which each thread calls once, before the first reduction."""

    @jitable
    def gather(shared: Array) -> None:
        if cuda.threadIdx.x < _SLOTS:
            start_barrier(shared, cuda.threadIdx.x, 1)
        arrive_in_cluster(blocks)
        await_cluster()

    return gather if blocks > 1 else _alone


@jitable
def _alone(shared: Array) -> None:
    """One block needs no mbarriers."""


@cache
def team_reduce(team: Team, combine: Combine, real: np.dtype[Any]) -> Callable[[Real, Real, Array, int], Real]:
    """Builds reduce(value, identity, shared, turn), an all-reduce. `turn` counts the kernel's reductions, from 0.

    Two slots take turns, so a fast warp cannot overwrite what a slow one still reads.
    """
    blocks = team.blocks
    warps = team.warps
    in_block = group_reduce(combine, team.layout.threads)
    in_warp = warp_reduce(combine, LANES)
    block_warps = warps // blocks
    slot_bytes = warps * real.itemsize
    first = _SLOTS * BARRIER_BYTES // real.itemsize

    @jitable
    def reduce_block(value: Real, identity: Real, shared: Array, turn: int) -> Real:
        return in_block(value, identity, shared, turn & 1)

    @jitable
    def reduce_cluster(value: Real, identity: Real, shared: Array, turn: int) -> Real:
        """Each warp sends its result to every block."""
        warp, lane = divide(cuda.threadIdx.x, LANES)
        phase, slot = divide(turn, _SLOTS)
        start = int32(first + slot * warps)
        value = in_warp(value)
        if cuda.threadIdx.x == 0:
            arrive_expecting(shared, slot, slot_bytes)
        if lane < blocks:
            rank = divide(cuda.blockIdx.x, blocks)[1]
            send(shared, uint32(start + rank * block_warps + warp), value, slot, lane)
        await_phase(shared, slot, phase & 1)
        value = identity
        for index in range(-(-warps // LANES)):
            if index * LANES + lane < warps:
                value = combine(value, load(shared, uint32(start + index * LANES + lane), 1)[0])
        return in_warp(value)

    return reduce_cluster if blocks > 1 else reduce_block
