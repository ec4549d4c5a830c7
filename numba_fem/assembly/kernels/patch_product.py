"""The matrix-free product of a block of cells, on a GPU."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly.formulas.element import ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.assembly.kernels.patch_cells import corner_reader, from_shared, place_of, staged_forces
from numba_fem.assembly.kernels.patch_staging import PatchLayout, adding_out, layout_of, staging
from numba_fem.assembly.kernels.patches import CELLS, Patches, patches_of, row_bytes
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, load_padded, store, store_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, int32, int64, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, Placeholder
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import filled, part, vec

_REGISTERS = 65536  # of a multiprocessor
_MOST_REGISTERS = 256  # of a thread
_PREFETCHED = 3  # nodes per thread. A compact patch of hex8 cells has about 155 in all.
_RESERVED_BYTES = 1024  # of shared memory, that the driver takes for each block
_WORD = np.dtype(np.uint32)
_PAIR_BYTES = 2 * _WORD.itemsize


def bytes_per_cell(nodes: int, dtype: np.dtype[Any]) -> int:
    """The mesh, the patches and their set-up."""
    return 260 if nodes == 8 else 16 * nodes


def cell_order(device: Device, block: CellBlock, dtype: np.dtype[Any]) -> Array:
    patches, _ = _fitting_patches(device, block, dtype)
    return patches.order


def launches(device: Device, block: CellBlock, arrays: BlockArrays, vector: Placeholder) -> list[Launch]:
    """They add the product to their result. The parameters must follow `cell_order`."""
    patches, points = _fitting_patches(device, block, vector.dtype)
    shared_bytes = _shared_bytes(patches, points.dtype, block.formulas.components, vector.dtype)
    patch_count = patches.starts.size - 1
    layout = layout_of(patches, points, _room(patches))
    by_shared_memory = max(device.shared_bytes // (shared_bytes + _RESERVED_BYTES), 1)
    at_once = min(_resident_blocks(block.formulas, vector.dtype), by_shared_memory) * device.multiprocessors
    waves = -(-patch_count // (at_once * (CELLS - 2)))  # a block holds a span for each thread, and looks two ahead
    kernel = _patch_product(block.formulas, block.reader, vector.dtype, points.dtype)
    blocks = min(patch_count, waves * at_once)
    return [device.bind(kernel, blocks, layout, arrays, vector, vector, shared_bytes=shared_bytes)]


def _fitting_patches(device: Device, block: CellBlock, dtype: np.dtype[Any]) -> tuple[Patches, Array]:
    """Quadratic cells that share few nodes overfill an old card's shared memory. They get patches of half the size."""
    patches, points = patches_of(device, dtype, block.mesh, CELLS)
    if _shared_bytes(patches, points.dtype, block.formulas.components, dtype) <= device.shared_bytes:
        return patches, points
    return patches_of(device, dtype, block.mesh, CELLS // 2)


def _room(patches: Patches) -> int:
    """The nodes that shared memory holds. A multiple of 4 starts each part of it on a 16-byte boundary."""
    return max(patches.most_nodes + -patches.most_nodes % 4, _PREFETCHED * CELLS)


def _shared_bytes(patches: Patches, point_type: np.dtype[Any], components: int, dtype: np.dtype[Any]) -> int:
    node_bytes = _PAIR_BYTES + row_bytes(3, point_type) + row_bytes(components, dtype)
    return _PAIR_BYTES * CELLS + _room(patches) * node_bytes


def _resident_blocks(element: ElementFormulas, dtype: np.dtype[Any]) -> int:
    """The most that leave a thread enough registers."""
    return _REGISTERS // (CELLS * min(element.live_reals * dtype.itemsize // 4, _MOST_REGISTERS))


@jitable
def _barrier() -> None:
    cuda.syncthreads()


@cache
def _patch_product(
    element: ElementFormulas, reader: CellReader, dtype: np.dtype[Any], point_type: np.dtype[Any]
) -> Blocks:
    nodes = element.nodes
    components = element.components
    skips_voids = not element.is_unrolled
    stage = staging(components, dtype, _PREFETCHED)
    prefetched_nodes = _PREFETCHED * CELLS
    fetch_corners = corner_reader(nodes)
    cell_forces = staged_forces(element, reader, point_type != dtype, from_shared(nodes, components), _barrier)
    add_out = adding_out(components, dtype)
    point_bytes = row_bytes(3, point_type)
    point_size = point_type.itemsize
    value_size = dtype.itemsize

    @jitable
    def add_corner(corner: int, forces: Vec, args: tuple[Array, Vec, bool]) -> Vec:
        """No two cells of a patch have the same local node at one corner, so this needs no atomics."""
        sums, corners, has_cell = args
        if has_cell:
            node = corners[corner]
            store_padded(sums, node, load_padded(sums, node, components) + part(forces, corner, components))
        cuda.syncthreads()
        return forces

    add_corners = unrolled_fold(add_corner, nodes)

    @cuda.jit
    def patch_product(layout: PatchLayout, block: BlockArrays, x: Array, out: Array) -> None:
        """A block takes patch after patch, and a thread a cell of each. Nodes pass through shared memory both ways,
        so each is read and added to once per patch, not once per cell.

        Registers leave room for few warps, too few to hide the wait for memory. So while a block sums one patch's
        forces, it fetches the inputs of the next and the node list of the one after.
        """
        spans = cuda.shared.array(0, _WORD)  # the first local node and the node count of each of this block's patches
        lists = tail(spans, 2 * CELLS)  # the mesh's nodes in this patch and in the next
        taken = uint32((CELLS + layout.room) * _PAIR_BYTES)
        points = tail(cuda.shared.array(0, point_type), uint32(taken // point_size))
        taken = uint32(taken + layout.room * point_bytes)
        values = tail(cuda.shared.array(0, dtype), uint32(taken // value_size))  # x, and then the forces
        thread = int32(cuda.threadIdx.x)
        patch = int32(cuda.blockIdx.x)
        turn = int32(0)

        bounds = load(tail(layout.starts, min(patch + thread * cuda.gridDim.x, layout.patch_count - 1)), 0, 2)
        store(spans, thread, vec(bounds[0], bounds[1] - bounds[0]))
        cuda.syncthreads()
        stage.list_nodes(lists, stage.fetch_nodes(layout, load(spans, 0, 2), thread), thread)
        inputs = stage.fetch_inputs(layout, x, load(spans, 0, 2), lists, thread)
        next_corners = fetch_corners(layout, patch, thread)
        next_nodes = stage.fetch_nodes(layout, load(spans, 1, 2), thread)

        while patch < layout.patch_count:
            listed = tail(lists, int32((turn & 1) * layout.room))
            next_listed = tail(lists, int32((~turn & 1) * layout.room))
            count = int32(load(spans, turn, 2)[1])
            corners = next_corners
            place = place_of(layout, patch, thread)
            parameters = reader.parameters(block.parameters, place)
            stage.list_nodes(next_listed, next_nodes, thread)
            stage.share_inputs(inputs, points, values, thread)
            if count > prefetched_nodes:
                stage.share_other_points(layout, load(spans, turn, 2), listed, points, thread)
                cuda.syncthreads()
                stage.share_other_values(x, load(spans, turn, 2), listed, values, thread)
            cuda.syncthreads()

            has_cell = (thread < layout.size) & (int32(patch * layout.size + thread) < layout.cell_count)
            if skips_voids:
                has_cell = has_cell and parameters[0] != 0
            index = int64(load(layout.order, place, 1)[0])
            forces = cell_forces(block, index, parameters, (points, values), corners, has_cell)

            patch = int32(patch + cuda.gridDim.x)
            turn = int32(turn + 1)
            inputs = stage.fetch_inputs(layout, x, load(spans, turn, 2), next_listed, thread)
            next_corners = fetch_corners(layout, patch, thread)
            next_nodes = stage.fetch_nodes(layout, load(spans, int32(turn + 1), 2), thread)

            local = thread
            while local < count:
                store_padded(values, local, filled(part(forces, 0, components), 0))
                local = int32(local + CELLS)
            cuda.syncthreads()
            add_corners(0, forces, (values, corners, has_cell))
            add_out(out, listed, values, count, thread)
            cuda.syncthreads()

    return Blocks(patch_product, (CELLS, _resident_blocks(element, dtype)))
