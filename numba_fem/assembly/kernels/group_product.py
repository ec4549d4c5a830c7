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
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.access import load, scratch, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach, Placeholder
from numba_fem.runtime.lang.lanes import gather, lane_count, scatter_add
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, narrowed

# Larger groups miss the cache less often, but there must be enough of them for every thread in every colour.
_GROUP_SIZES = 32, 64, 128, 256, 512, 1024, 2048
_ENOUGH_GROUPS = 128
_LEAST_SIZE_FOR_LIGHT_CELLS = 256  # those with up to eight points. Less work than that does not pay for a launch.
_COLOURS = 62  # the bits of a node's mask; groups that find them all taken wait for another round


class Groups(NamedTuple):
    size: int
    order: Ints
    corners: NDArray[np.uint32]  # indexed [group, corner, cell of the group]; the last cell fills the last group
    by_colour: list[Ints]


def bytes_per_cell(nodes: int) -> int:
    return 12 * nodes + 4


def cell_order(device: Device, block: CellBlock, dtype: np.dtype[Any]) -> Array:
    return _groups_of(block.mesh).order


def launches(device: Device, block: CellBlock, arrays: BlockArrays, vector: Placeholder) -> list[Launch]:
    """They add the product to their result. The parameters must follow `cell_order`."""
    groups = _groups_of(block.mesh)
    lanes = lane_count(vector.dtype) if block.formulas.is_uniform else 1
    kernel = _group_product(block.formulas, block.reader, lanes)
    layout = groups.size, groups.order, groups.corners
    return [device.bind(kernel, len(same), same, layout, arrays, vector, vector) for same in groups.by_colour]


def _groups_of(mesh: Mesh) -> Groups:
    return mesh.kept("groups", lambda: _build_groups(mesh))


def _build_groups(mesh: Mesh) -> Groups:
    kind = mesh.types[0]
    least = _LEAST_SIZE_FOR_LIGHT_CELLS if len(kind.rule.weights) <= 8 else _GROUP_SIZES[0]
    size = max([least, *(size for size in _GROUP_SIZES if size * _ENOUGH_GROUPS <= mesh.cell_count)])
    order = group_cells(CPU, mesh, size)
    padded = np.pad(order, (0, -len(order) % size), mode="edge")
    corners = (
        mesh.cells.take(padded, axis=0).view(np.uint32).reshape(-1, size, kind.node_count).transpose(0, 2, 1).ravel()
    )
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
def _all_corners(width: int, lanes: int, nodes: int) -> Callable[..., Vec]:
    read, _ = _node_access(width, lanes)

    @jitable
    def at_corner(corner: int, args: tuple[Array, Array, int, int]) -> Vec:
        array, corners, place, group_size = args
        return read(array, corners, place + corner * group_size)

    return unrolled_map(at_corner, nodes)


@cache
def _group_product(element: ElementFormulas, reader: CellReader, lanes: int) -> ForEach:
    nodes = element.nodes
    components = element.components
    dof_count = nodes * components
    _, add = _node_access(components, lanes)
    gather_points = _all_corners(3, lanes, nodes)
    gather_values = _all_corners(components, lanes, nodes)

    @jitable
    def parameters_of_one(parameters: Parameters, place: int, cells_left: int) -> Vec:
        return reader.parameters(parameters, place)

    @jitable
    def unless_void(cell: Any, u: Vec) -> Vec:
        return element.action(cell, u) if cell.parameters[0] else filled(u, 0)

    read_parameters = parameters_of_one if lanes == 1 else lane_parameter_reader(reader.parameter_count, lanes)
    action = unless_void if lanes == 1 else element.action

    @jitable
    def scatter(forces: Vec, out: Array, corners: Array, place: int, group_size: int) -> None:
        """In a loop, through the stack. Unrolled, it would make the kernel a quarter longer and that much slower."""
        rows = scratch(dof_count, forces[0])
        store(rows, 0, forces)
        for corner in range(nodes):
            add(out, corners, place + corner * group_size, load(rows, corner, components))

    def group_product(
        item: int, groups: Array, layout: tuple[int, Array, Array], block: BlockArrays, x: Array, out: Array
    ) -> None:
        size, order, corners = layout
        first = groups[item] * size
        for place in range(first, min(first + size, order.size), lanes):
            first_corner = (nodes - 1) * first + place
            X = narrowed(
                reader.relative(gather_points(0, (block.points, corners, first_corner, size))) * block.per_unit, x
            )
            parameters = read_parameters(block.parameters, place, order.size - place)
            cell = reader.with_inputs(block, np.int64(order[place]), X, parameters)
            forces = action(cell, gather_values(0, (x, corners, first_corner, size)))
            scatter(forces, out, corners, first_corner, size)

    return CpuForEach(group_product)
