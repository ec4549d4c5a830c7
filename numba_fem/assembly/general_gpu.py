"""The matrix-free product on any hex8 mesh, on a GPU."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.assembly.patches import CELLS, adding_out, patches_of, row_bytes
from numba_fem.elements.hex8 import Eight, at_corners
from numba_fem.elements.physics import Physics
from numba_fem.materials.material import Material
from numba_fem.mesh.corners import relative_corners
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_padded, store, store_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, Placeholder
from numba_fem.runtime.lang.vec import filled, vec

BYTES_A_CELL = 260  # the mesh, the patches and their set-up

_THREADS = CELLS
_FETCHED = 3 * _THREADS  # nodes of a patch that are fetched ahead; a compact one has about 155
_REGISTERS, _MOST_A_THREAD = 65536, 256  # of a multiprocessor
_WORD = np.dtype(np.uint32)
_PAIR_BYTES = 2 * _WORD.itemsize

Three = tuple[Any, Any, Any]


class _Layout(NamedTuple):
    cell_count: int
    patch_count: int
    room: int  # nodes that shared memory holds
    starts: Array
    nodes: Array
    corners: Array
    points: Array


def launches(device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Material) -> list[Launch]:
    """They add the product to their result."""
    patches, points = patches_of(device, dtype, mesh)
    moduli = upload_moduli(device, dtype, mesh, material, material.cell_scaling(mesh.length_unit), patches.order)
    count = patches.starts.size - 1
    components = material.physics.components
    room = max(patches.most_nodes + -patches.most_nodes % 4, _FETCHED)  # each part starts on a 16-byte boundary
    sizes = int32(mesh.cell_count), int32(count), int32(room)
    layout = _Layout(*sizes, patches.starts, patches.nodes, patches.corners, points)
    node_bytes = row_bytes(3, points.dtype) + row_bytes(components, dtype)
    shared_bytes = _PAIR_BYTES * (_THREADS + room) + room * node_bytes
    at_once = _resident_blocks(material.physics, dtype) * device.multiprocessors
    waves = -(-count // (at_once * (_THREADS - 2)))  # a block holds a span for each thread, and looks two ahead
    kernel = _patch_product(material.physics, dtype, points.dtype)
    vector = Placeholder(mesh.node_count * components, dtype)
    blocks = min(count, waves * at_once)
    return [device.bind(kernel, blocks, layout, moduli, vector, vector, shared_bytes=shared_bytes)]


def _resident_blocks(physics: Physics, dtype: np.dtype[Any]) -> int:
    """The most that leave a thread enough registers."""
    return _REGISTERS // (_THREADS * min(physics.live_reals * dtype.itemsize // 4, _MOST_A_THREAD))


@jitable
def _share(span: Vec, thread: int) -> Three:
    """The three local nodes that a thread fetches. Past the end of the patch it fetches the last again."""
    start = span[0]
    last = int32(span[1] - 1)
    return (
        uint32(start + min(thread, last)),
        uint32(start + min(int32(thread + _THREADS), last)),
        uint32(start + min(int32(thread + 2 * _THREADS), last)),
    )


@jitable
def _fetch_nodes(layout: _Layout, span: Vec, thread: int) -> Three:
    a, b, c = _share(span, thread)
    return load(layout.nodes, a, 1), load(layout.nodes, b, 1), load(layout.nodes, c, 1)


@jitable
def _list_nodes(listed: Array, nodes: Three, thread: int) -> None:
    for which in range(3):
        store(listed, int32(thread + which * _THREADS), nodes[which])


@jitable
def _cell_of(layout: _Layout, patch: int, thread: int) -> int:
    """Threads with no cell repeat the last one."""
    return uint32(min(int32(patch * _THREADS + thread), int32(layout.cell_count - 1)))


@jitable
def _local_node(corner: int, corners: Array) -> int:
    return load(corners, corner * _THREADS, 1)[0]


_local_nodes = at_corners(_local_node)


@jitable
def _fetch_corners(layout: _Layout, cell: int) -> Eight:
    return _local_nodes(tail(layout.corners, uint32(cell + cell // _THREADS * 7 * _THREADS)))


@jitable
def _point(corner: int, source: tuple[Array, Eight]) -> Vec:
    return load_padded(source[0], source[1][corner], 3)


_corner_points = at_corners(_point)


@jitable
def _narrowed_points(source: tuple[Array, Eight], like: Array) -> Eight:
    return relative_corners((_corner_points(source), 1.0, like))


@jitable
def _points_as_they_are(source: tuple[Array, Eight], like: Array) -> Eight:
    return _corner_points(source)


@cache
def _patch_product(physics: Physics, dtype: np.dtype[Any], point_type: np.dtype[Any]) -> Blocks:
    components = physics.components
    action = physics.on_cell
    add_out = adding_out(components, dtype)
    point_bytes = row_bytes(3, point_type)
    value_size = dtype.itemsize
    point_size = point_type.itemsize
    corner_points = _points_as_they_are if point_type == dtype else _narrowed_points

    @jitable
    def value(corner: int, source: tuple[Array, Eight]) -> Vec:
        return load_padded(source[0], source[1][corner], components)

    corner_values = at_corners(value)

    @jitable
    def fetch_inputs(layout: _Layout, x: Array, span: Vec, listed: Array, thread: int) -> tuple[Three, Three]:
        a, b, c = _share(span, thread)
        mine = tail(listed, thread)
        i = load(mine, 0, 1)[0]
        j = load(mine, _THREADS, 1)[0]
        k = load(mine, 2 * _THREADS, 1)[0]
        points = load_padded(layout.points, a, 3), load_padded(layout.points, b, 3), load_padded(layout.points, c, 3)
        return points, (load(x, i, components), load(x, j, components), load(x, k, components))

    @jitable
    def stage(layout: _Layout, x: Array, span: Vec, inputs: tuple[Three, Three], shared: Three, thread: int) -> None:
        listed, points, values = shared
        for which in range(3):
            store_padded(points, int32(thread + which * _THREADS), inputs[0][which])
            store_padded(values, int32(thread + which * _THREADS), inputs[1][which])
        local = int32(thread + _FETCHED)
        while local < int32(span[1]):  # a scattered patch has more nodes than were fetched
            node = load(layout.nodes, uint32(span[0] + local), 1)
            store(listed, local, node)
            store_padded(points, local, load_padded(layout.points, uint32(span[0] + local), 3))
            store_padded(values, local, load(x, node[0], components))
            local = int32(local + _THREADS)

    @cuda.jit
    def patch_product(layout: _Layout, moduli: Moduli, x: Array, out: Array) -> None:
        """A block takes patch after patch, and a thread a cell of each. Nodes pass through shared memory both ways,
        so each is read and added to once a patch, not once a cell.

        Registers leave room for few warps, too few to hide the wait for memory. So while a block sums one patch's
        forces, it fetches the inputs of the next and the node list of the one after.
        """
        spans = cuda.shared.array(0, _WORD)  # the first local node and the node count of each of this block's patches
        lists = tail(spans, 2 * _THREADS)  # the mesh's nodes in this patch and in the next
        taken = uint32((_THREADS + layout.room) * _PAIR_BYTES)
        points = tail(cuda.shared.array(0, point_type), uint32(taken // point_size))
        taken = uint32(taken + layout.room * point_bytes)
        values = tail(cuda.shared.array(0, dtype), uint32(taken // value_size))  # x, and then the forces
        thread = int32(cuda.threadIdx.x)
        patch = int32(cuda.blockIdx.x)
        turn = int32(0)
        bounds = load(tail(layout.starts, min(patch + thread * cuda.gridDim.x, layout.patch_count - 1)), 0, 2)
        store(spans, thread, vec(bounds[0], bounds[1] - bounds[0]))
        cuda.syncthreads()
        _list_nodes(lists, _fetch_nodes(layout, load(spans, 0, 2), thread), thread)
        inputs = fetch_inputs(layout, x, load(spans, 0, 2), lists, thread)
        next_corners = _fetch_corners(layout, _cell_of(layout, patch, thread))
        next_nodes = _fetch_nodes(layout, load(spans, 1, 2), thread)

        while patch < layout.patch_count:
            listed = tail(lists, int32((turn & 1) * layout.room))
            next_listed = tail(lists, int32((~turn & 1) * layout.room))
            count = int32(load(spans, turn, 2)[1])
            corners = next_corners
            modulus, ratio = moduli_of(moduli, _cell_of(layout, patch, thread))
            _list_nodes(next_listed, next_nodes, thread)
            stage(layout, x, load(spans, turn, 2), inputs, (listed, points, values), thread)
            cuda.syncthreads()

            geometry = corner_points((points, corners), x)
            field = corner_values((values, corners))
            forces = action(geometry, field, modulus, ratio, moduli.table)
            has_cell = int32(patch * _THREADS + thread) < layout.cell_count
            cuda.syncthreads()

            patch = int32(patch + cuda.gridDim.x)
            turn = int32(turn + 1)
            inputs = fetch_inputs(layout, x, load(spans, turn, 2), next_listed, thread)
            next_corners = _fetch_corners(layout, _cell_of(layout, patch, thread))
            next_nodes = _fetch_nodes(layout, load(spans, int32(turn + 1), 2), thread)

            local = thread
            while local < count:
                store_padded(values, local, filled(forces[0], 0))
                local = int32(local + _THREADS)
            cuda.syncthreads()
            for corner in range(8):
                if has_cell:
                    node = corners[corner]
                    store_padded(values, node, load_padded(values, node, components) + forces[corner])
                cuda.syncthreads()
            add_out(out, listed, values, count, thread)
            cuda.syncthreads()

    return Blocks(patch_product, (_THREADS, _resident_blocks(physics, dtype)))
