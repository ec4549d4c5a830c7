"""The GEMM on a Hopper card, for halves: out = activation(x W^T + b). x, W and out must be aligned.

Each block stays for many tiles. One thread has the copy engine fill a ring of stages in shared memory, and warpgroups
multiply them. Their results leave through the copy engine too, while the next tile's stages arrive.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.tensor_maps import BoxedMatrix, tensor_maps
from numba_fem.runtime.lang.access import store
from numba_fem.runtime.lang.box_copies import BOX_ALIGNMENT, LINE_BYTES, await_stores, load_box, store_box
from numba_fem.runtime.lang.bulk_copies import arrive_expecting, await_phase, show_to_copy_engine, start_barrier
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, to_reals, to_words
from numba_fem.runtime.lang.clusters import arrive_at, arrive_in_cluster, await_cluster
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.reductions import leading
from numba_fem.runtime.lang.unrolling import each, unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import part, unit, vec
from numba_fem.runtime.lang.warpgroups import GROUP_ROWS, await_earlier_products, finished_sums, start_products
from numba_nn.ops.activations import activation_of
from numba_nn.ops.hopper_tiles import WARP_ROWS, HopperTile
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.warps import LANES

_X, _WEIGHT, _OUT = range(3)  # the tensor maps
_WORD = np.dtype(np.uint32)
_ZERO = np.float32(0)
_FULL_MASK = 0xFFFFFFFF
_DEPTH = LINE_BYTES // 2  # halves of each row in a stage
_SQUARE = 8  # a warp's sums come in squares of so many rows and columns, and a lane has a pair of each
_BANDS = 8  # of rows, that the clusters sweep together, so that the cache holds what they share


def launch(
    device: Device, tile: HopperTile, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str
) -> Launch:
    maps = tensor_maps(
        device,
        _boxed(x, x.columns, tile.rows),
        _boxed(weight, weight.columns, tile.columns // tile.cluster),
        _boxed(out, out.stride, WARP_ROWS),
    )
    kernel = _kernel(tile, out.values.dtype, activation, out.stride > out.columns)
    stacks = tile.stacks(out.rows, out.columns)
    blocks = min(stacks, tile.clusters(device)) * tile.cluster
    return device.bind(kernel, blocks, maps, stacks, x, weight, bias, out, shared_bytes=tile.shared_bytes)


def _boxed(matrix: Matrix, columns: int, height: int) -> BoxedMatrix:
    return BoxedMatrix(values=matrix.values, rows=matrix.rows, columns=columns, stride=matrix.stride, height=height)


@cache
def _kernel(tile: HopperTile, out_type: np.dtype[Any], activation: str, is_padded: bool) -> Blocks:
    _, columns, cluster, stages, _ = tile
    rows = tile.rows
    warps = rows // WARP_ROWS
    stage_lines = tile.stage_lines
    own_weights = columns // cluster
    sum_count = WARP_ROWS * columns // LANES
    full = tile.first_barrier  # a stage's phase ends here when its lines have come,
    empty = full + stages  # and here when all the cluster's warps have used them
    read_biases = unrolled_map(_bias_pair, -(-columns // (2 * LANES)))
    epilogue = _make_epilogue(tile, out_type, activation, is_padded)

    @jitable
    def origin_of(stack: int, rank: int, out: Matrix) -> tuple[int, int]:
        """Returns the first row and column of a block's tile."""
        bands = divide(out.rows + rows * cluster - 1, rows * cluster)[0]
        sweep, place = divide(stack, _BANDS * divide(out.columns + columns - 1, columns)[0])
        across, down = divide(place, min(bands - sweep * _BANDS, _BANDS))
        return int32(((sweep * _BANDS + down) * cluster + rank) * rows), int32(across * columns)

    @jitable
    def fill_stages(shared: Array, stacks: int, x: Matrix, out: Matrix) -> None:
        """Each block copies its own rows of x, and its share of W for the whole cluster."""
        stack, rank = divide(cuda.blockIdx.x, cluster)
        turn = int32(0)
        while stack < stacks:
            row, column = origin_of(stack, rank, out)
            done = int32(0)
            while done < x.columns:
                lap, stage = divide(turn, stages)
                await_phase(shared, empty + stage, ~lap & 1)
                arrive_expecting(shared, full + stage, stage_lines * LINE_BYTES)
                load_box(shared, stage * stage_lines, _X, (row, done), full + stage, 1)
                share = column + rank * own_weights, done
                load_box(shared, stage * stage_lines + rows + rank * own_weights, _WEIGHT, share, full + stage, cluster)
                done = int32(done + _DEPTH)
                turn = int32(turn + 1)
            stack = int32(stack + cuda.gridDim.x // cluster)

    @jitable
    def release(shared: Array, turn: int, lane: int) -> None:
        if lane < cluster:
            arrive_at(shared, empty + divide(turn, stages)[1], lane)

    @jitable
    def multiply_stages(shared: Array, warp: int, stacks: int, x: Matrix, bias: Matrix, out: Matrix) -> None:
        lane = int32(cuda.threadIdx.x & 31)
        group_row = int32(warp * WARP_ROWS & -GROUP_ROWS)
        stack, rank = divide(cuda.blockIdx.x, cluster)
        turn = int32(0)
        while stack < stacks:
            sums = unit(_ZERO, sum_count, -1)
            done = int32(0)
            while True:
                lap, stage = divide(turn, stages)
                await_phase(shared, full + stage, lap & 1)
                line = int32(stage * stage_lines)
                sums = start_products(sums, shared, uint32(line + group_row), uint32(line + rows), x.values)
                await_earlier_products()
                if done:
                    release(shared, turn - 1, lane)
                done = int32(done + _DEPTH)
                turn = int32(turn + 1)
                if done >= x.columns:
                    break
            row, column = origin_of(stack, rank, out)
            biases = read_biases(0, (bias, int32(column + 2 * lane)))
            sums = finished_sums(sums)
            release(shared, turn - 1, lane)
            epilogue(0, sums, (shared, warp, biases, bias.values, out, int32(row + warp * WARP_ROWS), column))
            stack = int32(stack + cuda.gridDim.x // cluster)
        await_stores(0)

    @cuda.jit
    def hopper_gemm(maps: Any, stacks: int, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix) -> None:
        shared = cuda.shared.array(0, _WORD, BOX_ALIGNMENT)
        thread = int32(cuda.threadIdx.x & 1023)
        warp = cuda.shfl_sync(_FULL_MASK, int32(thread >> 5), 0)  # the compiler then knows that the lanes agree
        if thread < stages:
            start_barrier(shared, full + thread, 1)
            start_barrier(shared, empty + thread, warps * cluster)
            show_to_copy_engine()
        arrive_in_cluster(cluster)
        await_cluster()
        await_earlier()
        if warp < warps:
            multiply_stages(shared, warp, int32(stacks), x, bias, out)
        elif thread == warps * LANES:
            fill_stages(shared, int32(stacks), x, out)
        arrive_in_cluster(cluster)
        await_cluster()

    return Blocks(hopper_gemm, (tile.threads, 1))


@jitable
def _bias_pair(index: int, args: tuple[Matrix, int]) -> Vec:
    """A warp holds a tile's biases once, with a pair of every 64 in each lane."""
    bias, first = args
    column = int32(first + index * 2 * LANES)
    even = load_real(bias.values, column) if column < bias.columns else _ZERO
    odd = load_real(bias.values, column + 1) if column + 1 < bias.columns else _ZERO
    return to_words(vec(even, odd), bias.values)


def _make_epilogue(tile: HopperTile, dtype: np.dtype[Any], activation: str, is_padded: bool) -> Callable[..., Vec]:
    """Builds the epilogue, in which a warp adds the biases to its sums, activates them, and stores them box by box."""
    width = LINE_BYTES // dtype.itemsize
    squares = width // _SQUARE
    chunk_pairs = CHUNK_BYTES // dtype.itemsize // 2
    line_pairs = width // 2
    boxes = tile.boxes
    pending = boxes - 1
    first_line = tile.stages * tile.stage_lines
    activated = each(activation_of(activation, np.dtype(np.float32)).value, 2)

    @jitable
    def keep_pair(shared: Array, place: int, sums: Vec, columns_left: int, like: Array) -> None:
        results = leading(activated(sums), columns_left, 0) if is_padded else activated(sums)
        store(shared, uint32(place), to_words(results, like))

    @jitable
    def keep_squares(square: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        """Puts an upper and a lower square in the box, in the swizzled order."""
        shared, line, biases, like, out, column = args
        row, pair = divide(cuda.threadIdx.x & 31, _SQUARE // 2)
        holder = square % _SQUARE * (_SQUARE // 2) + pair
        word = cuda.shfl_sync(_FULL_MASK, int32(biases[square // _SQUARE]), holder)
        bias = to_reals(vec(uint32(word)), like)
        pair += square % squares * (_SQUARE // 2)
        place = int32((line + row) * line_pairs + (pair ^ row * chunk_pairs))
        columns_left = int32(out.columns - column - 2 * pair)
        keep_pair(shared, place, part(sums, 2 * square, 2) + bias, columns_left, out.values)
        keep_pair(shared, place + _SQUARE * line_pairs, part(sums, 2 * square + 1, 2) + bias, columns_left, out.values)
        return sums

    keep_box = unrolled_fold(keep_squares, squares)

    @jitable
    def store_results(box: int, sums: Vec, args: tuple[Any, ...]) -> Vec:
        shared, warp, biases, like, out, row, first = args
        line = int32(first_line + (warp * boxes + box % boxes) * WARP_ROWS)
        column = int32(first + box * width)
        await_stores(pending)
        cuda.syncwarp()
        keep_box(box * squares, sums, (shared, line, biases, like, out, column))
        show_to_copy_engine()
        cuda.syncwarp()
        if cuda.threadIdx.x & 31 == 0:
            store_box(shared, line, _OUT, (row, column))
        return sums

    return unrolled_fold(store_results, tile.columns // width)
