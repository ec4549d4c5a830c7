"""The product of a block CSR matrix with a vector, or with several. Every sum has a fixed order."""

from functools import cache
from typing import Any

from numba_fem.linalg.columns import ColumnLayout, in_lanes, lane_rows
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_spaced, store, store_spaced, tail
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, uint32, wide_divide
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Kernel, Placeholder
from numba_fem.runtime.lang.lanes import lane_count, lanes_total, load_run
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, total, unit, vec

_THREADS = 256
_WIDE = 6  # the least side of a block for which a CPU's lanes pay
_TERMS = 4 * _THREADS  # that shared memory holds


def block_product(
    device: Device, starts: Array, columns: Array, values: Array, block: tuple[int, int], across: int, adding: bool
) -> Launch:
    """A launch of (x, out). A `block` is so high and so wide, and the matrix has room for so many `across`."""
    height, width = block
    rows = starts.size - 1
    on_cpu = _by_lanes if min(block) >= _WIDE else _by_scalars
    on_gpu = _by_runs if height < width else _by_rows  # a prolongator's rows have only about four blocks
    kernel, rows_per_item = device.pick(cpu=on_cpu, gpu=on_gpu)(height, width, values.dtype.type)
    vectors = Placeholder(across * width, values.dtype), Placeholder(rows * height, values.dtype)
    return device.bind(kernel, -(-rows // rows_per_item), starts, columns, values, int(adding), *vectors)


def product_with_columns(
    device: Device, starts: Array, columns: Array, values: Array, side: int, layout: ColumnLayout, adding: bool
) -> Launch | None:
    """A launch of (X, out) for a square matrix, whose blocks are read once. The CPU needs X in C order for that."""
    rows = starts.size - 1
    x = Placeholder(rows * side * layout.width, values.dtype)
    arguments = starts, columns, values, layout, int(adding), x, x
    if device.pick(cpu="lanes", gpu="threads") == "threads":
        return device.bind(_entry_of_columns(side, values.dtype.type), rows * layout.width, *arguments)
    return None if layout.are_apart else device.bind(_columns_in_lanes(side, lane_count(x.dtype)), rows, *arguments)


@cache
def _entry_of_columns(side: int, real: Any) -> Kernel:
    entries = side * side

    def columns_product(
        item: int, starts: Array, columns: Array, values: Array, layout: ColumnLayout, adding: int, x: Array, out: Array
    ) -> None:
        """Neighbouring threads take the same row for neighbouring columns of X, so one load serves them all."""
        row, column = wide_divide(item, layout.width)
        step = layout.row_step
        x = tail(x, column * layout.column_step)
        out = tail(out, column * layout.column_step + row * side * step)
        sums = load_spaced(out, 0, side, step) if adding else unit(real(0), side, 0)
        for block in range(load(starts, row, 1)[0], load(starts, row + 1, 1)[0]):
            factors = load_spaced(x, int64(load(columns, block, 1)[0]) * side * step, side, step)
            sums = sums + product(load(values, block, entries), factors, side)
        store_spaced(out, 0, sums, step)

    return ForEach(columns_product)


@cache
def _columns_in_lanes(side: int, lanes: int) -> Kernel:
    rows_in_lanes = lane_rows(side, lanes)
    spread = in_lanes(side)

    @jitable
    def row_times(i: int, args: tuple[Array, Vec]) -> Vec:
        block, factors = args
        return vec(total(spread(load(block, i, side), factors[0]) * factors))

    block_times = unrolled_map(row_times, side)

    def lanes_of_columns(
        row: int, starts: Array, columns: Array, values: Array, layout: ColumnLayout, adding: int, x: Array, out: Array
    ) -> None:
        for first in range(0, layout.width, lanes):
            sums = rows_in_lanes.read(out, row, layout.width, first)
            sums = sums if adding else filled(sums, 0)
            for block in range(starts[row], starts[row + 1]):
                factors = rows_in_lanes.read(x, int64(load(columns, block, 1)[0]), layout.width, first)
                sums = sums + block_times(0, (tail(values, block * side * side), factors))
            rows_in_lanes.write(out, row, layout.width, first, sums)

    return CpuForEach(lanes_of_columns)


@cache
def _by_scalars(height: int, width: int, real: Any) -> tuple[Kernel, int]:
    entries = height * width

    def row_product(row: int, starts: Array, columns: Array, values: Array, adding: int, x: Array, out: Array) -> None:
        sums = load(out, row, height) if adding else unit(real(0), height, 0)
        for block in range(starts[row], starts[row + 1]):
            sums = sums + product(load(values, block, entries), load(x, load(columns, block, 1)[0], width), width)
        store(out, row, sums)

    return CpuForEach(row_product), 1


@cache
def _by_lanes(height: int, width: int, real: Any) -> tuple[Kernel, int]:
    lanes = 1 << (width - 1).bit_length()

    @jitable
    def row_of_block(i: int, block: Array) -> Vec:
        return load_run(block, i * width, width, 1, lanes)

    @jitable
    def total_of_row(i: int, sums: Vec) -> Vec:
        return vec(lanes_total(sums[i]))

    rows_of_block = unrolled_map(row_of_block, height)
    totals = unrolled_map(total_of_row, height)

    def lanes_product(
        row: int, starts: Array, columns: Array, values: Array, adding: int, x: Array, out: Array
    ) -> None:
        """A lane takes a column of the blocks."""
        sums = unit(load_run(x, 0, 0, 1, lanes)[0], height, 0)
        for block in range(starts[row], starts[row + 1]):
            factors = load_run(x, int64(load(columns, block, 1)[0]) * width, width, 1, lanes)[0]
            sums = sums + rows_of_block(0, tail(values, block * height * width)) * factors
        result = totals(0, sums)
        store(out, row, result + load(out, row, height) if adding else result)

    return CpuForEach(lanes_product), 1


@cache
def _by_rows(height: int, width: int, real: Any) -> tuple[Kernel, int]:
    entries = height * width
    abreast = max(9 // entries, 1)  # blocks of a row that its threads read side by side
    in_flight = min(27 // abreast, 9)  # loads that a thread starts before it needs one; a usual row has 27 blocks
    if height > width:  # a restriction's rows are few, and have a hundred blocks or more
        abreast = _THREADS // entries
    threads_per_row = abreast * entries
    rows = _THREADS // threads_per_row

    @cuda.jit
    def rows_product(starts: Array, columns: Array, values: Array, adding: int, x: Array, out: Array) -> None:
        """A thread takes the same entry of each of its blocks in a row, so neighbours read neighbouring values."""
        partial = cuda.shared.array(_THREADS, real)
        thread = cuda.threadIdx.x & 1023  # the mask tells the compiler its range
        first_row = cuda.blockIdx.x * rows
        row = first_row + thread // threads_per_row
        entry = thread % entries
        result = real(0)
        if thread < rows * threads_per_row and row < starts.size - 1:
            start = load(starts, row, 1)[0]
            last = int32(load(starts, row + 1, 1)[0] - start - 1)
            columns = tail(columns, start)
            values = tail(values, start * entries + entry)
            x = tail(x, entry % width)
            wanted = int32(thread % threads_per_row // entries)
            while wanted <= last:
                for _ in range(in_flight):
                    block = uint32(min(wanted, last))  # a branch here would make each load wait for the last
                    factor = load(x, load(columns, block, 1)[0] * width, 1)[0]
                    result += load(values, block * entries, 1)[0] * (factor if wanted <= last else real(0))
                    wanted = int32(wanted + abreast)
        partial[thread] = result
        cuda.syncthreads()
        if thread < rows * height and first_row * height + thread < out.size:
            mine = tail(partial, thread // height * threads_per_row + thread % height * width)
            result = out[first_row * height + thread] if adding else real(0)
            for block in range(abreast):
                result += total(load(mine, block * height, width))
            out[first_row * height + thread] = result

    return Blocks(rows_product, (_THREADS,)), rows


@cache
def _by_runs(height: int, width: int, real: Any) -> tuple[Kernel, int]:
    run = _TERMS // height  # blocks
    rows = min(run // 5, _THREADS // height)

    @cuda.jit
    def run_product(starts: Array, columns: Array, values: Array, adding: int, x: Array, out: Array) -> None:
        """Some rows' blocks are read as one run, a thread to each row of a block (Greathouse and Daga, 2014)."""
        terms = cuda.shared.array(_TERMS, real)
        thread = cuda.threadIdx.x & 1023
        first_row = cuda.blockIdx.x * rows
        stop_row = min(first_row + rows, starts.size - 1)
        row = first_row + thread // height
        start = load(starts, first_row, 1)[0]
        stop = load(starts, stop_row, 1)[0]
        own_start = load(starts, min(row, stop_row), 1)[0]
        own_stop = load(starts, min(row + 1, stop_row), 1)[0]
        result = load(out, first_row * height + thread, 1)[0] if adding and row < stop_row else real(0)
        while start < stop:
            count = int32(min(stop - start, run) * height)
            term = int32(thread)
            while term < count:
                factors = load(x, load(tail(columns, start), divide(term, height)[0], 1)[0], width)
                terms[uint32(term)] = total(load(tail(values, start * height * width), term, width) * factors)
                term = int32(term + _THREADS)
            cuda.syncthreads()
            block = int32(min(max(own_start - start, 0), run))
            while block < min(own_stop - start, run):
                result += terms[uint32(block * height + thread % height)]
                block = int32(block + 1)
            cuda.syncthreads()
            start += run
        if row < stop_row:
            out[first_row * height + thread] = result

    return Blocks(run_product, (_THREADS, 6)), rows
