"""The matrix-free product on any hex8 mesh, on the CPU.

A SIMD lane takes a cell and a thread a compact group of cells. Groups of one colour share no node, so they run
together with plain additions, and the result is the same for any number of threads.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.locality import group_cells
from numba_fem.assembly.moduli import Moduli, lane_moduli, upload_moduli
from numba_fem.elements.hex8 import at_corners
from numba_fem.elements.physics import Physics
from numba_fem.materials.material import Material
from numba_fem.mesh.corners import relative_corners
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder
from numba_fem.runtime.lang.lanes import gather, lane_count, scatter_add

# Larger groups miss the cache less often, but there must be enough of them for every thread in every colour.
_GROUP_CELLS = 256, 512, 1024, 2048
_ENOUGH_GROUPS = 128

BYTES_A_CELL = 100


class _Groups(NamedTuple):
    size: int
    order: Ints
    corners: NDArray[np.uint32]  # indexed [group, corner, cell of the group]; the last cell fills the last group
    by_colour: list[Ints]


def launches(device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Material) -> list[Launch]:
    """They add the product to their result."""
    groups = mesh.kept("groups", lambda: _build_groups(mesh))
    moduli = upload_moduli(device, dtype, mesh, material, material.cell_scaling(mesh.length_unit), groups.order)
    vector = Placeholder(mesh.node_count * material.physics.components, dtype)
    kernel = _group_product(material.physics, lane_count(dtype))
    sizes = groups.size, mesh.cell_count
    shared = sizes, groups.corners, mesh.points_on(device), np.float64(1 / mesh.length_unit), moduli
    return [device.bind(kernel, len(same), same, *shared, vector, vector) for same in groups.by_colour]


def _build_groups(mesh: Mesh) -> _Groups:
    size = max((size for size in _GROUP_CELLS if size * _ENOUGH_GROUPS <= mesh.cell_count), default=_GROUP_CELLS[0])
    order = group_cells(CPU, mesh, size)
    padded = np.pad(order, (0, -len(order) % size), mode="edge")
    corners = mesh.cells[padded].view(np.uint32).reshape(-1, size, 8).transpose(0, 2, 1).ravel()
    by_colour = []
    waiting = np.arange(len(padded) // size)
    while len(waiting):
        colours = np.empty(len(waiting), np.int64)
        CPU.run(_colour_groups, 1, size, waiting, corners, np.zeros(mesh.node_count, np.int64), colours)
        by_colour += [waiting[colours == colour] for colour in np.unique(colours[colours < _COLOURS])]
        waiting = waiting[colours == _COLOURS]
    return _Groups(size, order, corners, by_colour)


_COLOURS = 62  # the bits of a node's mask; groups that find them all taken wait for another round


@ForEach
def _colour_groups(_: int, size: int, groups: Array, corners: Array, masks: Array, colours: Array) -> None:
    for index in range(groups.size):
        start = 8 * size * groups[index]
        taken = colour = 0
        for use in range(start, start + 8 * size):
            taken |= masks[corners[use]]
        while colour < _COLOURS and taken >> colour & 1:
            colour += 1
        colours[index] = colour
        for use in range(start, start + 8 * size):
            masks[corners[use]] |= 1 << colour


@cache
def _group_product(physics: Physics, lanes: int) -> ForEach:
    components = physics.components
    action = physics.on_cell
    moduli_of = lane_moduli(lanes)

    @jitable
    def point(corner: int, source: tuple[Array, Array, int, int]) -> Vec:
        return gather(source[0], source[1], source[2] + corner * source[3], 3, lanes)

    @jitable
    def value(corner: int, source: tuple[Array, Array, int, int]) -> Vec:
        return gather(source[0], source[1], source[2] + corner * source[3], components, lanes)

    corner_points = at_corners(point)
    corner_values = at_corners(value)

    def group_product(
        item: int,
        groups: Array,
        sizes: tuple[int, int],
        corners: Array,
        points: Array,
        per_unit: float,
        moduli: Moduli,
        x: Array,
        out: Array,
    ) -> None:
        size, cell_count = sizes
        first = groups[item] * size
        for cell in range(first, min(first + size, cell_count), lanes):
            start = 7 * first + cell
            modulus, ratio = moduli_of(moduli, cell, cell_count - cell)
            geometry = relative_corners((corner_points((points, corners, start, size)), per_unit, x))
            forces = action(geometry, corner_values((x, corners, start, size)), modulus, ratio, moduli.table)
            for corner in range(8):
                scatter_add(out, corners, start + corner * size, forces[corner])

    return ForEach(group_product)
