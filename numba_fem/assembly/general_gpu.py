"""The matrix-free product on any hex8 mesh, on a GPU."""

from functools import cache
from typing import Any

import numpy as np
from numpy import int32, uint32

from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.assembly.patches import build_patches, local_points
from numba_fem.elements.materials import Material
from numba_fem.elements.physics import Physics
from numba_fem.mesh.corners import at_corners
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime import cuda
from numba_fem.runtime.access import atomic_add, load, load_padded, padded_width, store_padded, tail
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.jit import Array, Vec, jitable
from numba_fem.runtime.kernel import Blocks, Late
from numba_fem.runtime.vec import filled

_PATCH_CELLS = 128  # at most: the 1,024 nodes of 128 loose cells fill 48 KB of shared memory
_RESIDENT_BLOCKS = {4: 4, 8: 2}  # by the size of a real: the most that leave a thread enough registers

_MODE = 0
BYTES_A_CELL = 300  # the mesh, the patches and their set-up


def launches(device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Material) -> list[Launch]:
    patches = mesh.kept(("patches", device), lambda: build_patches(device, mesh, _PATCH_CELLS))
    points = mesh.kept(("patch points", device, dtype), lambda: local_points(device, dtype, mesh, patches))
    moduli = upload_moduli(device, dtype, mesh, material, material.cell_scaling(mesh.length_unit), patches.order)
    components = material.physics.components
    vector = Late(mesh.node_count * components, dtype)
    node_bytes = (padded_width(3, dtype.itemsize) + padded_width(components, dtype.itemsize)) * dtype.itemsize
    product = device.bind(
        _patch_product(material.physics, dtype, _PATCH_CELLS, _RESIDENT_BLOCKS[dtype.itemsize], _MODE),
        patches.starts.size - 1,
        *(mesh.cell_count, patches.starts, patches.nodes, patches.corners, points, moduli, vector, vector),
        shared_bytes=_even(patches.most_nodes) * node_bytes,
    )
    return [device.zeroing(vector, vector), product]


@jitable
def _even(count: int) -> int:
    """Rounds up, to keep what follows `count` points in shared memory on a 16-byte boundary."""
    return count + (count & 1)


@cache
def _patch_product(physics: Physics, dtype: np.dtype[Any], threads: int, resident: int, mode: int) -> Blocks:
    components, action = physics.components, physics.on_cell
    point_width, value_width = padded_width(3, dtype.itemsize), padded_width(components, dtype.itemsize)

    @jitable
    def local_node(corner: int, source: tuple[Array, int]) -> Any:
        return load(source[0], source[1] + corner * threads, 1)[0]

    @jitable
    def point(corner: int, source: tuple[Array, Any]) -> Vec:
        return load_padded(source[0], source[1][corner], 3)

    @jitable
    def value(corner: int, source: tuple[Array, Any]) -> Vec:
        return load_padded(source[0], source[1][corner], components)

    local_nodes, corner_points, corner_values = at_corners(local_node), at_corners(point), at_corners(value)

    @jitable
    def three(local: int, count: int) -> tuple[int, int, int]:
        """A thread moves three nodes at once, so that their waits for memory overlap. Past the end it rereads one."""
        second, third = int32(local + threads), int32(local + 2 * threads)
        return local, second if second < count else local, third if third < count else local

    @jitable
    def fetch(local: int, nodes: Array, points: Array, x: Array) -> tuple[Vec, Vec]:
        return load_padded(points, local, 3), load(x, load(nodes, local, 1)[0], components)

    @jitable
    def add_to(out: Array, node: int, force: Vec) -> None:
        for component in range(components):
            atomic_add(out, node * components + component, force[component])

    @cuda.jit
    def patch_product(
        cell_count: int, starts: Array, nodes: Array, corners: Array, points: Array, moduli: Moduli, x: Array, out: Array
    ) -> None:
        """A block takes a patch and a thread a cell. Nodes pass through shared memory both ways, so each is read and
        added to once a patch, not once a cell.
        """
        thread, patch = int32(cuda.threadIdx.x), cuda.blockIdx.x
        start = load(starts, patch, 1)[0]
        count = int32(load(starts, patch + 1, 1)[0] - start)
        nodes, points = tail(nodes, start), tail(points, start * point_width)
        cell = min(int32(patch * threads + thread), int32(cell_count - 1))  # spare threads repeat the last cell
        first_corner = 7 * threads * patch + cell
        mine = local_nodes((corners, first_corner))
        modulus, ratio = moduli_of(moduli, cell)
        staged_points = cuda.shared.array(0, dtype)
        staged = tail(staged_points, _even(count) * point_width)

        local = thread
        while local < count:
            at = three(local, count)
            fetched = fetch(at[0], nodes, points, x), fetch(at[1], nodes, points, x), fetch(at[2], nodes, points, x)
            for which in range(3):
                store_padded(staged_points, at[which], fetched[which][0])
                store_padded(staged, at[which], fetched[which][1])
            local = int32(local + 3 * threads)
        cuda.syncthreads()

        forces = action(corner_points((staged_points, mine)), corner_values((staged, mine)), modulus, ratio, moduli.table)
        cuda.syncthreads()
        mine = local_nodes((corners, first_corner))  # cheaper than holding eight registers
        local = thread
        while local < count:
            store_padded(staged, local, filled(forces[0], 0))
            local = int32(local + threads)
        cuda.syncthreads()
        for corner in range(8):
            if cell == int32(patch * threads + thread):
                store_padded(staged, mine[corner], load_padded(staged, mine[corner], components) + forces[corner])
            cuda.syncthreads()

        local = thread
        if mode == 1:
            count = int32(count * components)
            while local < count:
                at = three(local, count)
                q = uint32(at[0]) // uint32(components), uint32(at[1]) // uint32(components), uint32(at[2]) // uint32(components)
                targets = load(nodes, q[0], 1)[0], load(nodes, q[1], 1)[0], load(nodes, q[2], 1)[0]
                for which in range(3):
                    if which == 0 or at[which] != local:
                        c = uint32(at[which] - int32(q[which]) * components)
                        atomic_add(out, targets[which] * components + int32(c), load(staged, int32(int32(q[which]) * value_width + int32(c)), 1)[0])
                local = int32(local + 3 * threads)
            return
        while local < count:
            at = three(local, count)
            targets = load(nodes, at[0], 1)[0], load(nodes, at[1], 1)[0], load(nodes, at[2], 1)[0]
            for which in range(3):
                if which == 0 or at[which] != local:
                    add_to(out, targets[which], load_padded(staged, at[which], components))
            local = int32(local + 3 * threads)

    return Blocks(patch_product, (threads, resident))
