"""The matrix-free product on any hex8 mesh, on a GPU."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.assembly.patches import build_patches, local_points
from numba_fem.elements.materials import Material
from numba_fem.elements.physics import Physics
from numba_fem.mesh.corners import at_corners
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime import cuda
from numba_fem.runtime.access import atomic_add, load, load_padded, padded_width, store, store_padded, tail
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.kernel import Blocks, Late
from numba_fem.runtime.vec import filled, vec

_PATCH_CELLS = 128
_RESIDENT_BLOCKS = {4: 4, 8: 2}  # by the size of a real: the most that leave a thread enough registers
_MODE = 0

BYTES_A_CELL = 300  # the mesh, the patches and their set-up

_WORD = np.dtype(uint32)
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
    patches = mesh.kept(("patches", device), lambda: build_patches(device, mesh, _PATCH_CELLS))
    points = mesh.kept(("patch points", device, dtype), lambda: local_points(device, dtype, mesh, patches))
    moduli = upload_moduli(device, dtype, mesh, material, material.cell_scaling(mesh.length_unit), patches.order)
    components, resident = material.physics.components, _RESIDENT_BLOCKS[dtype.itemsize]
    count = patches.starts.size - 1
    room = max(-(-patches.most_nodes // 4) * 4, 3 * _PATCH_CELLS)  # each part starts on a 16-byte boundary
    sizes = int32(mesh.cell_count), int32(count), int32(room)
    layout = _Layout(*sizes, patches.starts, patches.nodes, patches.corners, points)
    node_bytes = 8 + (padded_width(3, dtype.itemsize) + padded_width(components, dtype.itemsize)) * dtype.itemsize
    vector = Late(mesh.node_count * components, dtype)
    kernel = _patch_product(material.physics, dtype, _PATCH_CELLS, resident, _MODE)
    at_once = resident * device.multiprocessors
    waves = -(-count // (at_once * (_PATCH_CELLS - 2)))  # a block has a span a thread, and looks two ahead
    blocks = min(count, waves * at_once)
    product = device.bind(
        kernel, blocks, layout, moduli, vector, vector, shared_bytes=8 * _PATCH_CELLS + room * node_bytes
    )
    return [device.zeroing(vector, vector), product]


@cache
def _patch_product(physics: Physics, dtype: np.dtype[Any], threads: int, resident: int, mode: int) -> Blocks:
    components, action = physics.components, physics.on_cell
    point_width, value_width = padded_width(3, dtype.itemsize), padded_width(components, dtype.itemsize)
    words = 8 // dtype.itemsize  # reals in two words

    @jitable
    def local_node(corner: int, corners: Array) -> Any:
        return load(corners, corner * threads, 1)[0]

    @jitable
    def point(corner: int, source: tuple[Array, Any]) -> Vec:
        return load_padded(source[0], source[1][corner], 3)

    @jitable
    def value(corner: int, source: tuple[Array, Any]) -> Vec:
        return load_padded(source[0], source[1][corner], components)

    local_nodes, corner_points, corner_values = at_corners(local_node), at_corners(point), at_corners(value)

    @jitable
    def share(span: Vec, thread: int) -> Three:
        """The three local nodes that a thread fetches. Past the end of the patch it fetches the last again."""
        start, last = span[0], int32(span[1] - 1)
        return (
            uint32(start + min(thread, last)),
            uint32(start + min(int32(thread + threads), last)),
            uint32(start + min(int32(thread + 2 * threads), last)),
        )

    @jitable
    def fetch_nodes(layout: _Layout, span: Vec, thread: int) -> Three:
        a, b, c = share(span, thread)
        return load(layout.nodes, a, 1), load(layout.nodes, b, 1), load(layout.nodes, c, 1)

    @jitable
    def keep_nodes(listed: Array, nodes: Three, thread: int) -> None:
        for which in range(3):
            store(listed, int32(thread + which * threads), nodes[which])

    @jitable
    def fetch_inputs(layout: _Layout, x: Array, span: Vec, listed: Array, thread: int) -> tuple[Three, Three]:
        a, b, c = share(span, thread)
        mine = tail(listed, thread)
        i, j, k = load(mine, 0, 1)[0], load(mine, threads, 1)[0], load(mine, 2 * threads, 1)[0]
        points = load_padded(layout.points, a, 3), load_padded(layout.points, b, 3), load_padded(layout.points, c, 3)
        return points, (load(x, i, components), load(x, j, components), load(x, k, components))

    @jitable
    def fetch_cell(layout: _Layout, moduli: Moduli, patch: int, thread: int) -> tuple[Any, Any]:
        cell = uint32(
            min(int32(patch * threads + thread), int32(layout.cell_count - 1))
        )  # spare threads repeat the last
        return local_nodes(tail(layout.corners, uint32(cell + cell // threads * 7 * threads))), moduli_of(moduli, cell)

    @cuda.jit
    def patch_product(layout: _Layout, moduli: Moduli, x: Array, out: Array) -> None:
        """A block takes patch after patch, and a thread a cell of each. Nodes pass through shared memory both ways,
        so each is read and added to once a patch, not once a cell.

        Registers leave room for few warps, too few to hide the wait for memory. So while a block sums one patch's
        forces, it fetches the inputs of the next and the node list of the one after.
        """
        spans = cuda.shared.array(0, _WORD)  # the first local node and the node count of each of this block's patches
        lists = tail(spans, 2 * threads)  # the mesh's nodes in this patch and in the next
        points = tail(cuda.shared.array(0, dtype), int32((threads + layout.room) * words))
        values = tail(points, int32(layout.room * point_width))
        thread, stride = int32(cuda.threadIdx.x), cuda.gridDim.x
        bounds = load(tail(layout.starts, min(cuda.blockIdx.x + thread * stride, layout.patch_count - 1)), 0, 2)
        store(spans, thread, vec(bounds[0], bounds[1] - bounds[0]))
        cuda.syncthreads()
        patch, turn = int32(cuda.blockIdx.x), int32(0)
        keep_nodes(lists, fetch_nodes(layout, load(spans, 0, 2), thread), thread)
        inputs, next_cell = (
            fetch_inputs(layout, x, load(spans, 0, 2), lists, thread),
            fetch_cell(layout, moduli, patch, thread),
        )
        next_nodes = fetch_nodes(layout, load(spans, 1, 2), thread)

        while patch < layout.patch_count:
            listed, next_listed = (
                tail(lists, int32((turn & 1) * layout.room)),
                tail(lists, int32((~turn & 1) * layout.room)),
            )
            count, (mine, (modulus, ratio)) = int32(load(spans, turn, 2)[1]), next_cell
            if mode & 2:
                modulus, ratio = fetch_cell(layout, moduli, patch, thread)[1]
            keep_nodes(next_listed, next_nodes, thread)
            for which in range(3):
                store_padded(points, int32(thread + which * threads), inputs[0][which])
                store_padded(values, int32(thread + which * threads), inputs[1][which])
            local = int32(thread + 3 * threads)
            while local < count:  # a scattered patch has more nodes than were fetched
                at = uint32(load(spans, turn, 2)[0] + local)
                node = load(layout.nodes, at, 1)
                store(listed, local, node)
                store_padded(points, local, load_padded(layout.points, at, 3))
                store_padded(values, local, load(x, node[0], components))
                local = int32(local + threads)
            cuda.syncthreads()

            geometry, field = corner_points((points, mine)), corner_values((values, mine))
            if mode & 1:
                cuda.syncthreads()
                local = thread
                while local < count:
                    store_padded(values, local, filled(field[0], 0))
                    local = int32(local + threads)
            forces = action(geometry, field, modulus, ratio, moduli.table)
            is_cell = int32(patch * threads + thread) < layout.cell_count
            cuda.syncthreads()

            patch, turn = int32(patch + stride), int32(turn + 1)
            inputs = fetch_inputs(layout, x, load(spans, turn, 2), next_listed, thread)
            next_cell = fetch_cell(layout, moduli, patch, thread)
            next_nodes = fetch_nodes(layout, load(spans, int32(turn + 1), 2), thread)

            if not mode & 1:
                local = thread
                while local < count:
                    store_padded(values, local, filled(forces[0], 0))
                    local = int32(local + threads)
                cuda.syncthreads()
            for corner in range(8):
                if is_cell:
                    store_padded(values, mine[corner], load_padded(values, mine[corner], components) + forces[corner])
                cuda.syncthreads()

            # A thread a component, so that neighbouring threads add to neighbouring entries.
            local = int32(uint32(thread) // uint32(components))
            component = int32(thread - local * components)
            while local < count and thread < threads // components * components:
                force = load(values, int32(local * value_width + component), 1)[0]
                atomic_add(tail(out, load(listed, local, 1)[0] * components), component, force)
                local = int32(local + threads // components)
            cuda.syncthreads()

    return Blocks(patch_product, (threads, resident))
