"""How a GPU's block moves a patch's nodes into shared memory, and their forces out again.

A `span` is the place of the patch's first local node, and its count of nodes.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.kernels.patches import CELLS, Patches
from numba_fem.runtime.lang.access import atomic_add, load, load_padded, padded_width, store, store_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part

_IN_FLIGHT = 4  # loads that a thread has under way, for nodes that it did not prefetch


class PatchLayout(NamedTuple):
    """`Patches` as a kernel's argument."""

    cell_count: int
    patch_count: int
    size: int  # cells per patch
    room: int  # nodes that shared memory holds
    order: Array
    starts: Array
    nodes: Array
    corners: Array
    points: Array


def layout_of(patches: Patches, points: Array, room: int) -> PatchLayout:
    return PatchLayout(
        cell_count=int32(patches.order.size),
        patch_count=int32(patches.starts.size - 1),
        size=int32(patches.size),
        room=int32(room),
        order=patches.order,
        starts=patches.starts,
        nodes=patches.nodes,
        corners=patches.corners,
        points=points,
    )


class PatchStaging(Formulas):
    """A thread prefetches the local nodes thread, thread + 64, ... into its registers."""

    fetch_nodes: Callable[..., Vec]  # (layout, span, thread) -> the mesh's numbers of those nodes
    list_nodes: Callable[..., None]  # (listed, nodes, thread)
    fetch_inputs: Callable[..., tuple[Vec, Vec]]  # (layout, x, span, listed, thread) -> their points and values
    share_inputs: Callable[..., None]  # (inputs, points, values, thread)
    # For the further nodes that quadratic cells and scattered patches have. A barrier must come between the two.
    share_other_points: Callable[..., None]  # (layout, span, listed, points, thread)
    share_other_values: Callable[..., None]  # (x, span, listed, values, thread)


@jitable
def _nth_node(n: int, span: Vec, local: int) -> int:
    """The place of a thread's nth local node from `local` on. Past the end of the patch, it is the last again."""
    return uint32(span[0] + min(int32(local + n * CELLS), int32(span[1] - 1)))


@jitable
def _node(n: int, args: tuple[Array, Vec, int]) -> Vec:
    nodes, span, local = args
    return load(nodes, _nth_node(n, span, local), 1)


@jitable
def _point(n: int, args: tuple[Array, Vec, int]) -> Vec:
    points, span, local = args
    return load_padded(points, _nth_node(n, span, local), 3)


@cache
def staging(components: int, dtype: np.dtype[Any], prefetched: int) -> PatchStaging:
    @jitable
    def value(n: int, args: tuple[Array, Array]) -> Vec:
        x, listed = args
        return load(x, load(listed, n * CELLS, 1)[0], components)

    some_nodes = unrolled_map(_node, prefetched)
    some_points = unrolled_map(_point, prefetched)
    some_values = unrolled_map(value, prefetched)

    @jitable
    def fetch_nodes(layout: PatchLayout, span: Vec, thread: int) -> Vec:
        return some_nodes(0, (layout.nodes, span, thread))

    @jitable
    def list_nodes(listed: Array, nodes: Vec, thread: int) -> None:
        for n in range(prefetched):
            store(listed, int32(thread + n * CELLS), part(nodes, n, 1))

    @jitable
    def fetch_inputs(layout: PatchLayout, x: Array, span: Vec, listed: Array, thread: int) -> tuple[Vec, Vec]:
        return some_points(0, (layout.points, span, thread)), some_values(0, (x, tail(listed, thread)))

    @jitable
    def share_inputs(inputs: tuple[Vec, Vec], points: Array, values: Array, thread: int) -> None:
        for n in range(prefetched):
            store_padded(points, int32(thread + n * CELLS), part(inputs[0], n, 3))
            store_padded(values, int32(thread + n * CELLS), part(inputs[1], n, components))

    return PatchStaging(
        fetch_nodes=fetch_nodes,
        list_nodes=list_nodes,
        fetch_inputs=fetch_inputs,
        share_inputs=share_inputs,
        share_other_points=_sharing_points(prefetched * CELLS),
        share_other_values=_sharing_values(components, dtype, prefetched * CELLS),
    )


@cache
def _sharing_points(first: int) -> Callable[..., None]:
    some_nodes = unrolled_map(_node, _IN_FLIGHT)
    some_points = unrolled_map(_point, _IN_FLIGHT)

    @jitable
    def share_points(layout: PatchLayout, span: Vec, listed: Array, points: Array, thread: int) -> None:
        count = int32(span[1])
        local = int32(first + thread)
        while local < count:
            nodes = some_nodes(0, (layout.nodes, span, local))
            positions = some_points(0, (layout.points, span, local))
            for n in range(_IN_FLIGHT):
                if local < count:
                    store(listed, local, part(nodes, n, 1))
                    store_padded(points, local, part(positions, n, 3))
                local = int32(local + CELLS)

    return share_points


@cache
def _sharing_values(components: int, dtype: np.dtype[Any], first: int) -> Callable[..., None]:
    abreast = CELLS // components
    width = padded_width(components, dtype.itemsize)

    @jitable
    def entry(n: int, args: tuple[Array, Array, int, int, int]) -> Vec:
        x, listed, local, last, component = args
        node = load(listed, min(int32(local + n * abreast), last), 1)[0]
        return load(x, node * components + component, 1)

    some_entries = unrolled_map(entry, 2 * _IN_FLIGHT)

    @jitable
    def share_values(x: Array, span: Vec, listed: Array, values: Array, thread: int) -> None:
        """A thread takes one component, so that neighbouring threads read neighbouring entries."""
        last = int32(span[1] - 1)
        local, component = divide(thread, components)
        local = int32(first + local)
        while local <= last and thread < abreast * components:
            entries = some_entries(0, (x, listed, local, last, component))
            for n in range(2 * _IN_FLIGHT):
                if local <= last:
                    store(values, int32(local * width + component), part(entries, n, 1))
                local = int32(local + abreast)

    return share_values


@cache
def adding_out(components: int, dtype: np.dtype[Any]) -> Callable[[Array, Array, Array, int, int], None]:
    """A function with which a block adds the padded sums at `count` local nodes to the mesh's nodes that are listed."""
    width = padded_width(components, dtype.itemsize)
    abreast = CELLS // components

    @jitable
    def add_out(out: Array, listed: Array, sums: Array, count: int, thread: int) -> None:
        """A thread takes one component, so that neighbouring threads add to neighbouring entries."""
        local, component = divide(thread, components)
        while local < count and thread < abreast * components:
            force = load(sums, int32(local * width + component), 1)[0]
            atomic_add(tail(out, load(listed, local, 1)[0] * components), component, force)
            local = int32(local + abreast)

    return add_out
