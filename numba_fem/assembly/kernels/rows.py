"""The stored matrix of a block of cells, and its diagonal, a row at a time.

A row sums its node's cells in a fixed order, so every run gives the same bits. The formulas give columns of K_e, so the
block for a stored matrix must be that of the transposed term.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.element import FACTORS, Cell, ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.elements.basis import table_reader
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import atomic_add, load, scratch, store, tail
from numba_fem.runtime.lang.fetching import prefetch, prefetch_range
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import add_run, load_run
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, unit, vec

_THREADS = 64
_ROW_LANES = 4
_IDENTITY_ROOM = _ROW_LANES**2
_BLOCKS_PER_ROW = 32  # room in shared memory, on average; longer rows take further passes


class _RowInputs(NamedTuple):
    block: BlockArrays
    adjacency: Adjacency
    factors: Any  # an array of geometric factors, or 0


def add_block(matrix: BlockMatrix, block: CellBlock, is_first: bool) -> None:
    """The first block finds the matrix's values uninitialised."""
    device = matrix.device
    inputs, element_row = _row_source(device, matrix.values.dtype, block, may_store_factors=True)
    device.pick(cpu=_add_on_cpu, gpu=_add_on_gpu)(matrix, block, element_row, inputs, is_first)


def _add_on_cpu(
    matrix: BlockMatrix, block: CellBlock, element_row: Callable[..., Vec], inputs: _RowInputs, is_first: bool
) -> None:
    element = block.formulas
    if element.column_from_factors and element.is_uniform and element.components > 1:
        add_rows = _adding_rows_in_lanes(element, block.reader)
    else:
        add_rows = _adding_rows(block.reader, element_row, element.components, is_atomic=False)
    kernel = _sum_rows_of_node(add_rows, element.components)
    matrix.device.run(kernel, matrix.rows, matrix.pattern, inputs, int(is_first), matrix.values)


def _add_on_gpu(
    matrix: BlockMatrix, block: CellBlock, element_row: Callable[..., Vec], inputs: _RowInputs, is_first: bool
) -> None:
    """The short rows of hex8 cells are summed in shared memory. All others are summed where they lie."""
    device = matrix.device
    if block.formulas.is_unrolled:
        staged = _sum_rows_in_shared_memory(block.reader, element_row, matrix.values.dtype.type)
        count = -(-matrix.rows // (_THREADS // matrix.height))
        device.run(staged, count, matrix.pattern, inputs, int(is_first), matrix.values)
        return
    if is_first:
        device.clear(matrix.values)
    kernel = _sum_row(block.reader, element_row)
    device.run(kernel, matrix.shape[0], matrix.pattern, inputs, matrix.values)


def diagonal(device: Device, dtype: np.dtype[Any], block: CellBlock) -> Array:
    inputs, element_row = _row_source(device, dtype, block, may_store_factors=False)
    result = device.empty(block.mesh.node_count * block.formulas.components, dtype)
    device.run(_diagonal_entry(block.reader, element_row), result.size, inputs, result)
    return result


def _row_source(
    device: Device, dtype: np.dtype[Any], block: CellBlock, may_store_factors: bool
) -> tuple[_RowInputs, Callable[..., Vec]]:
    """The inputs, and a function of (inputs, cell, index, corner, component) that gives a row of that cell's matrix."""
    element = block.formulas
    inputs = _RowInputs(block=block.on(device, dtype), adjacency=block.mesh.adjacency_on(device), factors=0)
    if element.factors_at_point and may_store_factors:
        factors = device.empty(block.mesh.cell_count * len(block.element.rule.weights) * FACTORS, dtype)
        device.run(_store_factors(element, block.reader), block.mesh.cell_count, inputs.block, factors)
        return inputs._replace(factors=factors), _row_from_factors(element)
    return inputs, _row_from_action(element)


@cache
def _row_from_action(element: ElementFormulas) -> Callable[..., Vec]:
    components = element.components
    size = element.nodes * components

    @jitable
    def by_unit_vector(inputs: _RowInputs, cell: Cell, index: int, corner: int, component: int) -> Vec:
        return element.action(cell, unit(filled(cell.parameters, 1)[0], size, corner * components + component))

    if element.column is None:
        return by_unit_vector
    column = element.column

    @jitable
    def as_given(inputs: _RowInputs, cell: Cell, index: int, corner: int, component: int) -> Vec:
        return column(cell, corner, component)

    return as_given


@cache
def _store_factors(element: ElementFormulas, reader: CellReader) -> ForEach:
    table = table_reader(element.nodes)
    factors_at_point = element.factors_at_point
    assert factors_at_point

    def store_factors(index: int, block: BlockArrays, factors: Array) -> None:
        cell = reader.cell(block, index)
        count = table.point_count(block.table)
        for q in range(count):
            store(factors, index * count + q, factors_at_point(cell, q))

    return ForEach(store_factors)


@cache
def _row_from_factors(element: ElementFormulas) -> Callable[..., Vec]:
    table = table_reader(element.nodes)
    column = element.column_from_factors
    assert column
    components = element.components

    @jitable
    def from_factors(inputs: _RowInputs, cell: Cell, index: int, corner: int, component: int) -> Vec:
        factors = tail(inputs.factors, index * table.point_count(inputs.block.table) * FACTORS)
        return column(cell, factors, corner, unit(filled(cell.parameters, 1)[0], components, component))

    return from_factors


@jitable
def _bisect(corner: int, search: tuple[Array, Vec, int, Vec]) -> Vec:
    columns, offsets, half, cell_nodes = search
    further = int32(offsets[corner] + half)
    return vec(further if load(columns, further, 1)[0] <= cell_nodes[corner] else offsets[corner])


@cache
def _finding(nodes: int) -> Callable[[Array, int, Vec], Vec]:
    bisect_all = unrolled_map(_bisect, nodes)

    @jitable
    def find_all(columns: Array, length: int, cell_nodes: Vec) -> Vec:
        """Where a row has each of a cell's nodes. The searches go in step, so that their loads overlap."""
        offsets = unit(int32(0), nodes, -1)
        while length > 1:
            half = int32(length >> 1)
            offsets = bisect_all(0, (columns, offsets, half, cell_nodes))
            length = int32(length - half)
        return offsets

    return find_all


@cache
def _adding_rows(
    reader: CellReader, element_row: Callable[..., Vec], row_count: int, is_atomic: bool
) -> Callable[..., None]:
    """A row has one thread to itself. On a GPU, that adds atomically only so as not to wait for global memory."""
    nodes = reader.nodes
    components = reader.components
    find_all = _finding(nodes)

    @jitable
    def add_entries(corner: int, row: Vec, args: tuple[Array, Vec, int, int, int]) -> Vec:
        values, offsets, start, count, component = args
        block = start + offsets[corner]
        slot = block * components + component
        entries = part(row, corner, components)
        if is_atomic:
            for column in range(components):
                atomic_add(values, slot * components + column, entries[column])
        elif 0 <= block < count:
            store(values, slot, load(values, slot, components) + entries)
        return row

    add_all_entries = unrolled_fold(add_entries, nodes)

    @jitable
    def add_row(inputs: _RowInputs, cell: Cell, use: tuple[int, int], component: int, target: tuple[Any, ...]) -> None:
        index, corner = use
        values, columns, length, start, count = target
        row = element_row(inputs, cell, int64(index), corner, component)
        offsets = find_all(columns, length, load(inputs.block.cells, index, nodes))
        add_all_entries(0, row, (values, offsets, start, count, component))

    @jitable
    def add_rows(node: int, first: int, pattern: Pattern, inputs: _RowInputs, window: tuple[Array, int, int]) -> None:
        """Adds `row_count` of a node's scalar rows to `values`, which holds the blocks from `low` up to `high`."""
        values, low, high = window
        start = pattern.starts[node]
        target = values, tail(pattern.columns, start), int32(pattern.starts[node + 1] - start), start - low, high - low
        for place in range(inputs.adjacency.starts[node], inputs.adjacency.starts[node + 1]):
            use = divide(inputs.adjacency.uses[place], nodes)
            cell = reader.cell(inputs.block, int64(use[0]))
            if row_count == 1:
                add_row(inputs, cell, use, first, target)
            else:  # the compiler takes the cell's geometry out of this loop, for which a GPU has no registers
                for component in range(first, first + row_count):
                    add_row(inputs, cell, use, component, target)

    return add_rows


@cache
def _adding_rows_in_lanes(element: ElementFormulas, reader: CellReader) -> Callable[..., None]:
    """As `_adding_rows`, for the CPU and all of a node's rows: each SIMD lane takes one."""
    nodes = element.nodes
    components = element.components
    size = nodes * components
    table = table_reader(nodes)
    find_all = _finding(nodes)
    column = element.column_from_factors
    assert column

    @jitable
    def add_rows(node: int, first: int, pattern: Pattern, inputs: _RowInputs, window: tuple[Array, int, int]) -> None:
        values = window[0]
        identity = scratch(_IDENTITY_ROOM, values)
        for component in range(components):
            store(identity, component, unit(values.dtype.type(1), components, component))
        directions = load_run(identity, 0, components, components, _ROW_LANES)
        rows = scratch(size, directions[0])
        offsets = scratch(nodes, int32(0))

        start = pattern.starts[node]
        length = int32(pattern.starts[node + 1] - start)
        per_cell = table.point_count(inputs.block.table) * FACTORS
        for place in range(inputs.adjacency.starts[node], inputs.adjacency.starts[node + 1]):
            index = int64(divide(inputs.adjacency.uses[place], nodes)[0])
            prefetch(inputs.block.cells, index * nodes)
            prefetch_range(inputs.factors, index * per_cell, (index + 1) * per_cell)
        for place in range(inputs.adjacency.starts[node], inputs.adjacency.starts[node + 1]):
            index, corner = divide(inputs.adjacency.uses[place], nodes)
            factors = tail(inputs.factors, index * per_cell)
            store(rows, 0, column(reader.cell(inputs.block, int64(index)), factors, corner, directions))
            store(offsets, 0, find_all(tail(pattern.columns, start), length, load(inputs.block.cells, index, nodes)))
            for other in range(nodes):
                add_run(values, (start + offsets[other]) * components, components, load(rows, other, components))

    return add_rows


@cache
def _sum_rows_of_node(add_rows: Callable[..., None], components: int) -> ForEach:
    entries = components**2

    def sum_rows_of_node(node: int, pattern: Pattern, inputs: _RowInputs, is_first: int, values: Array) -> None:
        if is_first:
            for index in range(pattern.starts[node] * entries, pattern.starts[node + 1] * entries):
                values[np.uint64(index)] = 0
        add_rows(node, 0, pattern, inputs, (values, 0, pattern.columns.size))

    return CpuForEach(sum_rows_of_node)


@cache
def _sum_row(reader: CellReader, element_row: Callable[..., Vec]) -> ForEach:
    components = reader.components
    add_rows = _adding_rows(reader, element_row, 1, is_atomic=True)

    def sum_row(item: int, pattern: Pattern, inputs: _RowInputs, values: Array) -> None:
        node, component = wide_divide(item, components)
        add_rows(node, component, pattern, inputs, (values, 0, pattern.columns.size))

    return ForEach(sum_row)


@cache
def _sum_rows_in_shared_memory(reader: CellReader, element_row: Callable[..., Vec], real: Any) -> Blocks:
    components = reader.components
    add_rows = _adding_rows(reader, element_row, 1, is_atomic=False)
    entries = components**2
    rows = _THREADS // components
    capacity = min(rows * _BLOCKS_PER_ROW, 48 * 1024 // (entries * 8))
    room = capacity * entries

    @cuda.jit
    def sum_rows(pattern: Pattern, inputs: _RowInputs, is_first: int, values: Array) -> None:
        """A thread sums one scalar row. The block then writes its rows out in one piece."""
        staged = cuda.shared.array(room, real)
        starts = pattern.starts
        thread = cuda.threadIdx.x
        first = cuda.blockIdx.x * rows
        last = min(first + rows, starts.size - 1)
        node = first + thread // components
        for low in range(starts[first], starts[last], capacity):
            high = min(low + capacity, starts[last])
            for index in range(thread, (high - low) * entries, _THREADS):
                staged[np.uint64(index)] = 0 if is_first else load(values, low * entries + index, 1)[0]
            cuda.syncthreads()
            if node < last and starts[node] < high and starts[node + 1] > low:
                add_rows(node, thread % components, pattern, inputs, (staged, low, high))
            cuda.syncthreads()
            for index in range(thread, (high - low) * entries, _THREADS):
                store(values, low * entries + index, load(staged, index, 1))

    return Blocks(sum_rows, (_THREADS,))


@cache
def _diagonal_entry(reader: CellReader, element_row: Callable[..., Vec]) -> ForEach:
    nodes = reader.nodes
    components = reader.components

    @jitable
    def add_if_own(corner: int, sums: Vec, args: tuple[Vec, Vec, int]) -> Vec:
        """A degenerate cell has the node at more than one corner."""
        row, cell_nodes, node = args
        return sums + part(row, corner, components) if cell_nodes[corner] == node else sums

    add_own = unrolled_fold(add_if_own, nodes)

    def diagonal_entry(item: int, inputs: _RowInputs, out: Array) -> None:
        node, component = wide_divide(item, components)
        sums = unit(inputs.block.table[0], components, -1)
        for place in range(inputs.adjacency.starts[node], inputs.adjacency.starts[node + 1]):
            index, corner = divide(inputs.adjacency.uses[place], nodes)
            row = element_row(inputs, reader.cell(inputs.block, int64(index)), int64(index), corner, component)
            sums = add_own(0, sums, (row, load(inputs.block.cells, index, nodes), node))
        out[item] = sums[component]

    return ForEach(diagonal_entry)
