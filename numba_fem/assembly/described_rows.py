"""The rows of the matrix of any element."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly.described import Cells, Described, cell_reader
from numba_fem.assembly.groups import Group
from numba_fem.elements.isoparametric import FRAME, framing
from numba_fem.linalg.sparse import Pattern
from numba_fem.materials.material import Material
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.ordering import find
from numba_fem.runtime.lang.access import atomic_add, load, scratch, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, divide, int64, is_on_gpu, jitable, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import filled, part, unit


def element_rows(device: Device, dtype: np.dtype[Any], group: Group, term: Material) -> tuple[Any, Cells]:
    cells = Described(group, term)
    return _from_action(cells.nodes, cells.components, cells.product.action), cells.on(device, dtype)


def block_values(device: Device, dtype: np.dtype[Any], group: Group, term: Material, pattern: Pattern) -> Array:
    cells = Described(group, term)
    mesh = group.mesh
    nodes = cells.nodes
    components = cells.components
    source = cells.on(device, dtype)
    model: Any = source
    element_row = _from_action(nodes, components, cells.product.action)[0]
    if cells.row:
        frames = device.empty(mesh.cell_count * source.rule.weights.size * FRAME, dtype)
        device.run(_frame_cell(nodes), mesh.cell_count, source, frames)
        element_row = _from_frames(nodes, cells.row)
        model = source, frames
    values = device.zeros(pattern.columns.size * components**2, dtype)
    kernel = _sum_row(nodes, components, element_row)
    device.run(kernel, mesh.node_count * components, source.cells, mesh.adjacency_on(device), model, pattern, values)
    return values


@cache
def _from_action(nodes: int, components: int, action: Callable[..., Vec]) -> tuple[Callable[..., Vec], ...]:
    read_cell = cell_reader(nodes)
    size = nodes * components

    @jitable
    def element_row(use: int, component: int, source: Cells) -> Vec:
        index, corner = divide(use, nodes)
        cell = read_cell(source, int64(index))
        one = unit(filled(cell[1], 1)[0], size, corner * components + component)
        return action(cell, one, source.rule) if cell[2][0] else filled(one, 0)

    @jitable
    def by_node(row: Vec, corner: int) -> Vec:
        return part(row, corner, components)

    return element_row, by_node


@cache
def _frame_cell(nodes: int) -> ForEach:
    read_cell = cell_reader(nodes)
    frame_at = framing(nodes)

    def frame_cell(index: int, source: Cells, frames: Array) -> None:
        cell = read_cell(source, index)
        count = source.rule.weights.size
        for point in range(count):
            frame = frame_at(cell, source.rule, point)
            store(frames, index * count + point, frame if cell[2][0] else filled(frame, 0))

    return ForEach(frame_cell)


@cache
def _from_frames(nodes: int, row: Callable[..., Vec]) -> Callable[..., Vec]:
    read_cell = cell_reader(nodes)

    @jitable
    def framed_row(use: int, component: int, model: tuple[Cells, Array]) -> Vec:
        source, frames = model
        index, corner = divide(use, nodes)
        mine = tail(frames, index * source.rule.weights.size * FRAME)
        return row(mine, read_cell(source, int64(index))[2], corner, component, source.rule)

    return framed_row


@cache
def _sum_row(nodes: int, components: int, element_row: Callable[..., Vec]) -> ForEach:
    size = nodes * components

    def sum_row(item: int, cells: Array, adjacency: Adjacency, model: Any, pattern: Pattern, values: Array) -> None:
        """An item has a scalar row to itself. A GPU's thread adds atomically only so as not to wait for memory."""
        node, component = wide_divide(item, components)
        starts, columns = pattern
        row = scratch(size, values)
        start = starts[node]
        stop = starts[node + 1]
        for place in range(adjacency.starts[node], adjacency.starts[node + 1]):
            use = int64(adjacency.uses[place])
            store(row, 0, element_row(use, component, model))
            others = tail(cells, use - divide(use, nodes)[1])
            for corner in range(nodes):
                slot = find(columns, start, stop, load(others, corner, 1)[0]) * components + component
                if is_on_gpu():
                    for column in range(components):
                        atomic_add(values, slot * components + column, load(row, corner * components + column, 1)[0])
                else:
                    store(values, slot, load(values, slot, components) + load(row, corner, components))

    return ForEach(sum_row)
