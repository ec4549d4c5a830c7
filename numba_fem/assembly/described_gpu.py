"""The matrix-free product for any element, on a GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.described import Cells, Described, cell_reader
from numba_fem.assembly.patches import CELLS, adding_out, patches_of, row_bytes
from numba_fem.elements.isoparametric import Product
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_padded, padded_width, store, store_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, Placeholder
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, narrowed, part, tiled, unit

_AHEAD = 4  # loads that a thread has under way
_MOST_NODES_HELD = 10  # of a cell whose points, values and forces all fit in registers
_WORD = np.dtype(np.uint32)


class _Layout(NamedTuple):
    room: int  # nodes that shared memory holds
    size: int  # cells a patch
    order: Array
    starts: Array
    nodes: Array
    corners: Array
    points: Array


def launches(device: Device, cells: Described, vector: Placeholder) -> list[Launch]:
    """They add the product to their result."""
    dtype = vector.dtype
    mesh = cells.mesh
    for size in CELLS, CELLS // 2:  # quadratic cells that share few nodes overfill an old card's shared memory
        patches, points = patches_of(device, dtype, mesh, size)
        room = patches.most_nodes + -patches.most_nodes % 4  # each part starts on a 16-byte boundary
        shared_bytes = room * (_WORD.itemsize + row_bytes(3, points.dtype) + row_bytes(cells.components, dtype))
        if shared_bytes <= device.shared_bytes:
            break
    layout = _Layout(int32(room), int32(size), patches.order, patches.starts, patches.nodes, patches.corners, points)
    kernel = _product(cells.nodes, cells.components, cells.product, dtype, points.dtype)
    args = layout, cells.on(device, dtype), replace(vector, which=0), replace(vector, which=1)
    return [device.bind(kernel, patches.starts.size - 1, *args, shared_bytes=shared_bytes)]


@cache
def _gathering(nodes: int, width: int) -> Callable[[int, tuple[Array, Vec]], Vec]:
    @jitable
    def at_corner(corner: int, source: tuple[Array, Vec]) -> Vec:
        return load_padded(source[0], source[1][corner], width)

    return unrolled_map(at_corner, nodes)


@jitable
def _local_node(corner: int, corners: Array) -> Vec:
    return load(corners, corner * CELLS, 1)


@jitable
def _node(ahead: int, args: tuple[Array, int, int]) -> Vec:
    nodes, local, last = args
    return load(nodes, min(int32(local + ahead * CELLS), last), 1)


@jitable
def _point(ahead: int, args: tuple[Array, int, int]) -> Vec:
    points, local, last = args
    return load_padded(points, min(int32(local + ahead * CELLS), last), 3)


@cache
def _staging(components: int, dtype: np.dtype[Any], point_type: np.dtype[Any]) -> Callable[..., None]:
    """A function with which a block copies a patch's nodes, their points and their values to shared memory."""
    abreast = CELLS // components
    value_width = padded_width(components, dtype.itemsize)
    point_width = padded_width(3, point_type.itemsize)

    @jitable
    def value(ahead: int, args: tuple[Array, Array, int, int, int]) -> Vec:
        x, listed, local, last, component = args
        node = load(listed, min(int32(local + ahead * abreast), last), 1)[0]
        return load(x, node * components + component, 1)

    some_nodes = unrolled_map(_node, _AHEAD)
    some_points = unrolled_map(_point, _AHEAD)
    some_values = unrolled_map(value, 2 * _AHEAD)

    @jitable
    def stage(layout: _Layout, x: Array, span: Vec, shared: tuple[Array, Array, Array], thread: int) -> None:
        listed, points, values = shared
        last = int32(span[1] - span[0] - 1)
        local = thread
        while local <= last:
            nodes = some_nodes(0, (tail(layout.nodes, span[0]), local, last))
            places = some_points(0, (tail(layout.points, span[0] * point_width), local, last))
            for ahead in range(_AHEAD):
                if local <= last:
                    store(listed, local, part(nodes, ahead, 1))
                    store_padded(points, local, part(places, ahead, 3))
                local = int32(local + CELLS)
        cuda.syncthreads()
        local, component = divide(thread, components)  # neighbouring threads read neighbouring entries
        while local <= last and thread < abreast * components:
            entries = some_values(0, (x, listed, local, last, component))
            for ahead in range(2 * _AHEAD):
                if local <= last:
                    store(values, int32(local * value_width + component), part(entries, ahead, 1))
                local = int32(local + abreast)
        cuda.syncthreads()

    return stage


@cache
def _acting(nodes: int, components: int, product: Product) -> Callable[..., Vec]:
    """A function that gives a cell's forces from shared memory. The whole block must call it."""
    corner_points = _gathering(nodes, 3)
    corner_values = _gathering(nodes, components)
    action, at_point = product
    size = nodes * components

    @jitable
    def inputs(points: Array, values: Array, corners: Vec, rest: Any) -> Any:
        places = corner_points(0, (points, corners))
        places = narrowed(places - tiled(part(places, 0, 3), nodes), values)
        return (places, rest[0], rest[1]), corner_values(0, (values, corners))

    @jitable
    def at_once(points: Array, values: Array, corners: Vec, rest: Any, rule: Any, has_cell: bool) -> Vec:
        cell, field = inputs(points, values, corners, rest)
        forces = action(cell, field, rule) if has_cell else field
        cuda.syncthreads()
        return forces

    if at_point is None or nodes <= _MOST_NODES_HELD:
        return at_once

    @jitable
    def by_points(points: Array, values: Array, corners: Vec, rest: Any, rule: Any, has_cell: bool) -> Vec:
        """Registers hold only the forces. The barrier keeps the compiler from reading the inputs once for all."""
        forces = unit(rest[1][0], size, -1)
        for point in range(rule.weights.size):
            if has_cell:
                cell, field = inputs(points, values, corners, rest)
                forces = forces + at_point(cell, field, rule, point)
            cuda.syncthreads()
        return forces

    return by_points


@cache
def _product(nodes: int, components: int, product: Product, dtype: np.dtype[Any], point_type: np.dtype[Any]) -> Blocks:
    read_cell = cell_reader(nodes)
    local_nodes = unrolled_map(_local_node, nodes)
    add_out = adding_out(components, dtype)
    stage = _staging(components, dtype, point_type)
    act = _acting(nodes, components, product)
    points_at, values_at = _WORD.itemsize, _WORD.itemsize + row_bytes(3, point_type)  # in bytes a node
    point_size = point_type.itemsize
    value_size = dtype.itemsize

    @jitable
    def add_corner(corner: int, forces: Vec, args: tuple[Array, Vec, bool]) -> Vec:
        sums, corners, has_cell = args
        if has_cell:
            node = corners[corner]
            store_padded(sums, node, load_padded(sums, node, components) + part(forces, corner, components))
        cuda.syncthreads()
        return forces

    add_corners = unrolled_fold(add_corner, nodes)

    @cuda.jit
    def patch_of_cells(layout: _Layout, source: Cells, x: Array, out: Array) -> None:
        """A block takes a patch, and a thread a cell. Nodes pass through shared memory both ways."""
        listed = cuda.shared.array(0, _WORD)
        thread = int32(cuda.threadIdx.x)
        patch = cuda.blockIdx.x
        points = tail(cuda.shared.array(0, point_type), uint32(layout.room * points_at // point_size))
        values = tail(cuda.shared.array(0, dtype), uint32(layout.room * values_at // value_size))  # x, then the forces
        span = load(tail(layout.starts, patch), 0, 2)
        place = patch * layout.size + thread
        corners = local_nodes(0, tail(layout.corners, patch * CELLS * nodes + thread))
        _, start, matter = read_cell(source, int64(load(layout.order, min(place, layout.order.size - 1), 1)[0]))
        stage(layout, x, span, (listed, points, values), thread)
        has_cell = thread < layout.size and place < layout.order.size and matter[0] != 0
        forces = act(points, values, corners, (start, matter), source.rule, has_cell)

        local = thread
        count = int32(span[1] - span[0])
        while local < count:
            store_padded(values, local, filled(part(forces, 0, components), 0))
            local = int32(local + CELLS)
        cuda.syncthreads()
        add_corners(0, forces, (values, corners, has_cell))
        add_out(out, listed, values, count, thread)

    return Blocks(patch_of_cells, (CELLS, 1))  # with no least count of blocks, ptxas may keep all in memory
