"""Entries of the matrix, a row at a time.

A row sums its node's cells in a fixed order with no atomics, so every run gives the same bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.described import Cells, Described, cell_reader
from numba_fem.assembly.groups import Group
from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.elements.hex8 import Eight, at_corners
from numba_fem.elements.materials import Material
from numba_fem.elements.physics import Physics
from numba_fem.linalg.sparse import Pattern
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.corners import corner_points, relative_corners
from numba_fem.runtime import cuda
from numba_fem.runtime.access import load, scratch, store, tail
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, Vec, divide, int64, jitable
from numba_fem.runtime.kernel import Blocks, ForEach
from numba_fem.runtime.ordering import find
from numba_fem.runtime.vec import filled, part, unit


class Model(NamedTuple):
    points: Array
    cells: Array
    per_unit: float  # 1 / length unit
    adjacency: Adjacency
    moduli: Moduli


class _Described(NamedTuple):
    source: Cells
    cells: Array
    adjacency: Adjacency


class _Rows(NamedTuple):
    """What the kernels are specialised on."""

    nodes: int
    components: int
    element_row: Callable[..., Any]  # (use, component, model)
    by_node: Callable[..., Vec]  # (such a row, a corner)
    add_row: Callable[..., None]


def _prepared(device: Device, dtype: np.dtype[Any], group: Group, term: Material) -> tuple[_Rows, Any]:
    mesh = group.mesh
    if not group.is_tuned:
        cells = Described(group, term)
        model = _Described(cells.on(device, dtype), mesh.cells_on(device), mesh.adjacency_on(device))
        return _described_rows(cells.nodes, cells.components, cells.action), model
    moduli = upload_moduli(device, dtype, mesh, term, term.cell_scaling(mesh.length_unit, transposed=True))
    geometry = mesh.points_on(device), mesh.cells_on(device), np.float64(1 / mesh.length_unit)
    return _hex8_rows(term.physics), Model(*geometry, mesh.adjacency_on(device), moduli)


def block_values(device: Device, dtype: np.dtype[Any], group: Group, term: Material, pattern: Pattern) -> Array:
    rows, model = _prepared(device, dtype, group, term)
    values = device.empty(pattern.columns.size * rows.components**2, dtype)
    device.pick(cpu=_fill_on_cpu, gpu=_fill_on_gpu)(device, rows, model, pattern, values)
    return values


def diagonal(device: Device, dtype: np.dtype[Any], group: Group, term: Material) -> Array:
    rows, model = _prepared(device, dtype, group, term)
    result = device.empty(group.mesh.node_count * rows.components, dtype)
    device.run(_diagonal_entry(rows, result.dtype.type), result.size, result, model)
    return result


@cache
def _diagonal_entry(rows: _Rows, real: Any) -> ForEach:
    width, components, element_row, by_node, _ = rows

    def diagonal_entry(index: int, out: Array, model: Model) -> None:
        node, component = index // components, index % components
        cells, (use_starts, uses) = model.cells, model.adjacency
        entry = real(0)
        for place in range(use_starts[node], use_starts[node + 1]):
            use = int(uses[place])
            row, nodes = element_row(use, component, model), load(cells, divide(use, width)[0], width)
            for corner in range(width):  # a degenerate cell has the node at more than one
                entry += by_node(row, corner)[component] if nodes[corner] == node else real(0)
        out[index] = entry

    return ForEach(diagonal_entry)


@cache
def _described_rows(nodes: int, components: int, action: Callable[..., Vec]) -> _Rows:
    read_cell, size = cell_reader(nodes), nodes * components

    @jitable
    def element_row(use: int, component: int, model: _Described) -> Vec:
        """The product with a unit vector, so that the physics is not written a second time."""
        index, corner = divide(use, nodes)
        cell = read_cell(model.source, int64(index))
        one = unit(filled(cell[1], 1)[0], size, corner * components + component)
        return action(cell, one, model.source.rule) if cell[2][0] else filled(one, 0)

    @jitable
    def add_row(
        node: int, component: int, starts: Array, columns: Array, model: _Described, window: tuple[Any, ...]
    ) -> None:
        (values, low, high), (use_starts, uses), row = window, model.adjacency, scratch(size, window[0])
        for place in range(use_starts[node], use_starts[node + 1]):
            use = int64(uses[place])
            store(row, 0, element_row(use, component, model))
            others = tail(model.cells, use - divide(use, nodes)[1])
            for corner in range(nodes):
                block = find(columns, starts[node], starts[node + 1], load(others, corner, 1)[0])
                if low <= block < high:
                    slot = (block - low) * components + component
                    store(values, slot, load(values, slot, components) + load(row, corner, components))

    @jitable
    def by_node(row: Vec, corner: int) -> Vec:
        return part(row, corner, components)

    return _Rows(nodes, components, element_row, by_node, add_row)


@jitable
def _of_eight(row: Eight, corner: int) -> Vec:
    return row[corner]


@cache
def _hex8_rows(physics: Physics) -> _Rows:
    components, column = physics.components, physics.column  # of the transpose: `_prepared` asks for that

    @jitable
    def element_row(use: int, component: int, model: Model) -> Eight:
        points, cells, per_unit, _, moduli = model
        corners = relative_corners((corner_points((points, cells, use >> 3)), per_unit, moduli.modulus))
        modulus, ratio = moduli_of(moduli, use >> 3)
        return column(corners, (use & 7, component), modulus, ratio, moduli.table)

    @jitable
    def step(corner: int, search: tuple[Any, ...]) -> int:
        columns, places, half, nodes = search
        return places[corner] + (half if load(columns, places[corner] + half, 1)[0] <= nodes[corner] else 0)

    bisect_all = at_corners(step)

    @jitable
    def add_row(
        node: int, component: int, starts: Array, columns: Array, model: Model, window: tuple[Any, ...]
    ) -> None:
        """Adds one scalar row to `values`, which holds the blocks from `low` up to `high`."""
        values, low, high = window
        cells, (use_starts, uses) = model.cells, model.adjacency
        start = starts[node]
        for place in range(use_starts[node], use_starts[node + 1]):
            use = int(uses[place])
            row, nodes = element_row(use, component, model), load(cells, use >> 3, 8)
            blocks, length = (start, start, start, start, start, start, start, start), starts[node + 1] - start
            while length > 1:  # eight searches in step, so that their loads overlap
                blocks = bisect_all((columns, blocks, length >> 1, nodes))
                length -= length >> 1
            for corner in range(8):
                if low <= blocks[corner] < high:
                    slot = (blocks[corner] - low) * components + component
                    store(values, slot, load(values, slot, components) + row[corner])

    return _Rows(8, components, element_row, _of_eight, add_row)


def _fill_on_cpu(device: Device, rows: _Rows, model: Model, pattern: Pattern, values: Array) -> None:
    device.run(_fill_node(rows), pattern.starts.size - 1, *pattern, values, model)


@cache
def _fill_node(rows: _Rows) -> ForEach:
    components, add_row = rows.components, rows.add_row

    def fill_node(node: int, starts: Array, columns: Array, values: Array, model: Model) -> None:
        for index in range(starts[node] * components**2, starts[node + 1] * components**2):
            values[index] = 0
        for component in range(components):
            add_row(node, component, starts, columns, model, (values, 0, columns.size))

    return ForEach(fill_node)


_THREADS = 64
_BLOCKS_A_ROW = 32  # room in shared memory, on average; longer rows take further passes


def _fill_on_gpu(device: Device, rows: _Rows, model: Model, pattern: Pattern, values: Array) -> None:
    blocks = -(-(pattern.starts.size - 1) // (_THREADS // rows.components))
    device.run(_fill_nodes(rows, values.dtype.type), blocks, *pattern, values, model)


@cache
def _fill_nodes(rows: _Rows, real: Any) -> Blocks:
    components, add_row = rows.components, rows.add_row
    entries, nodes = components**2, _THREADS // components
    capacity = min(nodes * _BLOCKS_A_ROW, 48 * 1024 // (entries * 8))
    room = capacity * entries

    @cuda.jit
    def fill_nodes(starts: Array, columns: Array, values: Array, model: Model) -> None:
        """A thread sums one scalar row in shared memory. The block then writes its rows out in one piece."""
        staged = cuda.shared.array(room, real)
        thread, first = cuda.threadIdx.x, cuda.blockIdx.x * nodes
        node, last = first + thread // components, min(first + nodes, starts.size - 1)
        for low in range(starts[first], starts[last], capacity):
            high = min(low + capacity, starts[last])
            for index in range(thread, (high - low) * entries, _THREADS):
                staged[np.uint64(index)] = 0
            cuda.syncthreads()
            if node < last and starts[node] < high and starts[node + 1] > low:
                add_row(node, thread % components, starts, columns, model, (staged, low, high))
            cuda.syncthreads()
            for index in range(thread, (high - low) * entries, _THREADS):
                store(values, low * entries + index, load(staged, index, 1))

    return Blocks(fill_nodes, (_THREADS,))
