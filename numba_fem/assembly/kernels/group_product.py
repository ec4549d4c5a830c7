"""The matrix-free product of a block of cells, on the CPU.

A thread takes a compact group of cells and, where the law is uniform, a SIMD lane takes a cell. Groups of one colour
share no node, so they run together with plain additions, and the result is the same for any number of threads.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.formulas.element import ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.assembly.kernels.locality import group_cells
from numba_fem.assembly.kernels.per_cell import Parameters, lane_parameter_reader
from numba_fem.linalg.columns import ColumnLayout, in_lanes, lane_rows
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach, Placeholder
from numba_fem.runtime.lang.lanes import gather, lane_count, load_run, scatter_add
from numba_fem.runtime.lang.vec import filled

# Larger groups miss the cache less often, but there must be enough of them for every thread in every colour.
_GROUP_SIZES = 32, 64, 128, 256, 512, 1024, 2048
LARGEST_GROUP = _GROUP_SIZES[-1]
_ENOUGH_GROUPS = 128
_LEAST_SIZE_FOR_LIGHT_CELLS = 256  # those with up to eight points. Less work than that does not pay for a launch.
_COLOURS = 62  # the bits of a node's mask; groups that find them all taken wait for another round
_BATCH = 16  # cells whose corners are stored side by side: the most lanes that a register has


class Groups(NamedTuple):
    size: int
    order: Ints
    corners: NDArray[np.uint32]  # indexed [batch, corner, cell of the batch]; the last cell fills the last group
    by_colour: list[Ints]


def bytes_per_cell(nodes: int, dtype: np.dtype[Any]) -> int:
    return (12 + 3 * dtype.itemsize) * nodes + 4


def cell_order(device: Device, block: CellBlock, dtype: np.dtype[Any]) -> Array:
    return groups_of(block.mesh).order


def launches(device: Device, block: CellBlock, arrays: BlockArrays, vector: Placeholder) -> list[Launch]:
    """They add the product to their result. The parameters must follow `cell_order`."""
    lanes = lane_count(vector.dtype) if block.formulas.is_uniform else 1
    kernel = _group_product(block.formulas, block.reader, lanes)
    return _by_colour(device, kernel, block.mesh, vector, arrays)


def column_launches(
    device: Device, block: CellBlock, arrays: BlockArrays, x: Placeholder, columns: ColumnLayout
) -> list[Launch] | None:
    """For an X in C order, a lane takes a column, so nothing is gathered or scattered."""
    lanes = lane_count(x.dtype)
    if columns.are_apart or not (block.formulas.is_uniform and columns.fill(lanes)):
        return None
    kernel = _group_of_columns(block.formulas, block.reader, lanes)
    return _by_colour(device, kernel, block.mesh, x, arrays, columns.width)


def _by_colour(device: Device, kernel: ForEach, mesh: Mesh, x: Placeholder, *arguments: Any) -> list[Launch]:
    groups = groups_of(mesh)
    points = mesh.kept(("corner points", x.dtype), lambda: _corner_points(mesh, x.dtype))
    layout = groups.size, groups.order, groups.corners, points
    return [device.bind(kernel, len(same), same, layout, *arguments, x, x) for same in groups.by_colour]


def groups_of(mesh: Mesh) -> Groups:
    return mesh.kept("groups", lambda: _build_groups(mesh))


def _build_groups(mesh: Mesh) -> Groups:
    kind = mesh.types[0]
    least = _LEAST_SIZE_FOR_LIGHT_CELLS if len(kind.rule.weights) <= 8 else _GROUP_SIZES[0]
    size = max([least, *(size for size in _GROUP_SIZES if size * _ENOUGH_GROUPS <= mesh.cell_count)])
    order = group_cells(CPU, mesh, size)
    padded = np.pad(order, (0, -len(order) % size), mode="edge")
    in_batches = mesh.cells.take(padded, axis=0).view(np.uint32).reshape(-1, _BATCH, kind.node_count)
    corners = in_batches.transpose(0, 2, 1).ravel()
    by_colour = []
    waiting = np.arange(len(padded) // size)
    while len(waiting):
        colours = np.empty(len(waiting), np.int64)
        masks = np.zeros(mesh.node_count, np.int64)
        CPU.run(_colour_groups, 1, size * kind.node_count, waiting, corners, masks, colours)
        by_colour += [waiting[colours == colour] for colour in np.unique(colours[colours < _COLOURS])]
        waiting = waiting[colours == _COLOURS]
    return Groups(size=size, order=order, corners=corners, by_colour=by_colour)


@CpuForEach
def _colour_groups(_: int, corners_per_group: int, groups: Array, corners: Array, masks: Array, colours: Array) -> None:
    """Greedily: a group takes the first colour that none of its nodes has."""
    for index in range(groups.size):
        start = corners_per_group * groups[index]
        taken = 0
        for place in range(start, start + corners_per_group):
            taken |= masks[corners[place]]
        colour = 0
        while colour < _COLOURS and taken >> colour & 1:
            colour += 1
        colours[index] = colour
        for place in range(start, start + corners_per_group):
            masks[corners[place]] |= 1 << colour


def _corner_points(mesh: Mesh, dtype: np.dtype[Any]) -> Array:
    """X for each of `Groups.corners`. Reading them in order is much faster than gathering them in every product."""
    corners = groups_of(mesh).corners
    per_batch = _BATCH * mesh.types[0].node_count
    local = CPU.empty(3 * corners.size, dtype)
    per_unit = np.float64(1 / mesh.length_unit)
    CPU.run(_localise_batch, corners.size // per_batch, per_batch, mesh.points_on(CPU), per_unit, corners, local)
    return local


@CpuForEach
def _localise_batch(batch: int, per_batch: int, points: Array, per_unit: float, corners: Array, local: Array) -> None:
    """Subtracting the cell's first node in float64 keeps float32 accurate, however far that is from the origin."""
    first = batch * per_batch
    for place in range(first, first + per_batch):
        origin = load(points, corners[first + place % _BATCH], 3)
        store(local, place, (load(points, corners[place], 3) - origin) * per_unit)


@cache
def _node_access(width: int, lanes: int) -> tuple[Callable[..., Vec], Callable[..., None]]:
    """Functions that read and add to an array's rows at the nodes that `corners` lists from `place` on."""

    @jitable
    def read_one(array: Array, corners: Array, place: int) -> Vec:
        return load(array, load(corners, place, 1)[0], width)

    @jitable
    def add_one(array: Array, corners: Array, place: int, row: Vec) -> None:
        store(array, load(corners, place, 1)[0], read_one(array, corners, place) + row)

    @jitable
    def read_lanes(array: Array, corners: Array, place: int) -> Vec:
        return gather(array, corners, place, width, lanes)

    return (read_one, add_one) if lanes == 1 else (read_lanes, scatter_add)


@cache
def _points_reader(lanes: int) -> Callable[[Array, int], Vec]:
    @jitable
    def read_one(points: Array, place: int) -> Vec:
        return load(points, place, 3)

    @jitable
    def read_lanes(points: Array, place: int) -> Vec:
        return load_run(points, place, lanes, 3, lanes)

    return read_one if lanes == 1 else read_lanes


@cache
def _group_product(element: ElementFormulas, reader: CellReader, lanes: int) -> ForEach:
    nodes = element.nodes
    components = element.components
    dof_count = nodes * components
    coordinate_count = 3 * nodes
    read, add = _node_access(components, lanes)
    read_points = _points_reader(lanes)

    @jitable
    def parameters_of_one(parameters: Parameters, place: int, cells_left: int) -> Vec:
        return reader.parameters(parameters, place)

    @jitable
    def unless_void(cell: Any, u: Vec) -> Vec:
        return element.action(cell, u) if cell.parameters[0] else filled(u, 0)

    read_parameters = parameters_of_one if lanes == 1 else lane_parameter_reader(reader.parameter_count, lanes)
    action = unless_void if lanes == 1 else element.action

    def group_product(
        item: int, groups: Array, layout: tuple[Any, ...], block: BlockArrays, x: Array, out: Array
    ) -> None:
        """The corners go through the stack, in loops. Unrolled, those would spill their addresses."""
        size, order, corners, points = layout
        first = groups[item] * size
        for place in range(first, min(first + size, order.size), lanes):
            first_corner = nodes * place - (nodes - 1) * (place % _BATCH)
            parameters = read_parameters(block.parameters, place, order.size - place)
            X = scratch(coordinate_count, parameters[0])
            rows = scratch(dof_count, parameters[0])
            for corner in range(nodes):
                store(X, corner, read_points(points, first_corner + corner * _BATCH))
                store(rows, corner, read(x, corners, first_corner + corner * _BATCH))

            cell = reader.with_inputs(block, np.int64(order[place]), load(X, 0, coordinate_count), parameters)
            store(rows, 0, action(cell, load(rows, 0, dof_count)))
            for corner in range(nodes):
                add(out, corners, first_corner + corner * _BATCH, load(rows, corner, components))

    return CpuForEach(group_product)


@cache
def _group_of_columns(element: ElementFormulas, reader: CellReader, lanes: int) -> ForEach:
    nodes = element.nodes
    components = element.components
    dof_count = nodes * components
    coordinate_count = 3 * nodes
    at_node = lane_rows(components, lanes)
    spread_point = in_lanes(3)
    spread_parameters = in_lanes(reader.parameter_count)

    def group_of_columns(
        item: int, groups: Array, layout: tuple[Any, ...], block: BlockArrays, width: int, x: Array, out: Array
    ) -> None:
        size, order, corners, points = layout
        like = load_run(x, 0, 0, 1, lanes)[0]
        X = scratch(coordinate_count, like)
        rows = scratch(dof_count, like)
        for place in range(groups[item] * size, min((groups[item] + 1) * size, order.size)):
            first_corner = nodes * place - (nodes - 1) * (place % _BATCH)
            parameters = spread_parameters(reader.parameters(block.parameters, place), like)
            for corner in range(nodes):
                store(X, corner, spread_point(load(points, first_corner + corner * _BATCH, 3), like))
            for first in range(0, width, lanes):
                for corner in range(nodes):
                    node = np.int64(load(corners, first_corner + corner * _BATCH, 1)[0])
                    store(rows, corner, at_node.read(x, node, width, first))
                cell = reader.with_inputs(block, np.int64(order[place]), load(X, 0, coordinate_count), parameters)
                store(rows, 0, element.action(cell, load(rows, 0, dof_count)))
                for corner in range(nodes):
                    node = np.int64(load(corners, first_corner + corner * _BATCH, 1)[0])
                    at_node.add(out, node, width, first, load(rows, corner, components))

    return CpuForEach(group_of_columns)
