"""The rows of the matrix of isotropic hex8 cells."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.groups import Group
from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.elements.hex8 import Eight, at_corners
from numba_fem.elements.physics import Physics
from numba_fem.linalg.sparse import Pattern
from numba_fem.materials.material import Material
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.corners import corner_points, relative_corners
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import Blocks, ForEach


class Model(NamedTuple):
    points: Array
    cells: Array
    per_unit: float  # 1 / length unit
    adjacency: Adjacency
    moduli: Moduli


def element_rows(device: Device, dtype: np.dtype[Any], group: Group, term: Material) -> tuple[Any, Model]:
    mesh = group.mesh
    moduli = upload_moduli(device, dtype, mesh, term, term.cell_scaling(mesh.length_unit, transposed=True))
    geometry = mesh.points_on(device), mesh.cells_on(device), np.float64(1 / mesh.length_unit)
    return (_element_row(term.physics), _of_eight), Model(*geometry, mesh.adjacency_on(device), moduli)


def block_values(device: Device, dtype: np.dtype[Any], group: Group, term: Material, pattern: Pattern) -> Array:
    _, model = element_rows(device, dtype, group, term)
    values = device.empty(pattern.columns.size * term.physics.components**2, dtype)
    device.pick(cpu=_fill_on_cpu, gpu=_fill_on_gpu)(device, term.physics, model, pattern, values)
    return values


@jitable
def _of_eight(row: Eight, corner: int) -> Vec:
    return row[corner]


@cache
def _element_row(physics: Physics) -> Callable[[int, int, Model], Eight]:
    column = physics.column  # of the transpose: `element_rows` asks for that

    @jitable
    def element_row(use: int, component: int, model: Model) -> Eight:
        points, cells, per_unit, _, moduli = model
        corners = relative_corners((corner_points((points, cells, use >> 3)), per_unit, moduli.modulus))
        modulus, ratio = moduli_of(moduli, use >> 3)
        return column(corners, (use & 7, component), modulus, ratio, moduli.table)

    return element_row


@cache
def _adding_row(physics: Physics) -> Callable[..., None]:
    components = physics.components
    element_row = _element_row(physics)

    @jitable
    def step(corner: int, search: tuple[Any, ...]) -> int:
        columns, places, half, nodes = search
        return places[corner] + (half if load(columns, places[corner] + half, 1)[0] <= nodes[corner] else 0)

    bisect_all = at_corners(step)

    @jitable
    def add_row(
        node: int, component: int, starts: Array, columns: Array, model: Model, window: tuple[Any, ...]
    ) -> None:
        """Adds one scalar row to `values`, which holds the blocks from `low` up to `high`."""
        values, low, high = window
        cells = model.cells
        use_starts, uses = model.adjacency
        start = starts[node]
        for place in range(use_starts[node], use_starts[node + 1]):
            use = int(uses[place])
            row = element_row(use, component, model)
            nodes = load(cells, use >> 3, 8)
            blocks = start, start, start, start, start, start, start, start
            length = starts[node + 1] - start
            while length > 1:  # eight searches in step, so that their loads overlap
                blocks = bisect_all((columns, blocks, length >> 1, nodes))
                length -= length >> 1
            for corner in range(8):
                if low <= blocks[corner] < high:
                    slot = (blocks[corner] - low) * components + component
                    store(values, slot, load(values, slot, components) + row[corner])

    return add_row


def _fill_on_cpu(device: Device, physics: Physics, model: Model, pattern: Pattern, values: Array) -> None:
    device.run(_fill_node(physics), pattern.starts.size - 1, *pattern, values, model)


@cache
def _fill_node(physics: Physics) -> ForEach:
    components = physics.components
    add_row = _adding_row(physics)

    def fill_node(node: int, starts: Array, columns: Array, values: Array, model: Model) -> None:
        for index in range(starts[node] * components**2, starts[node + 1] * components**2):
            values[index] = 0
        for component in range(components):
            add_row(node, component, starts, columns, model, (values, 0, columns.size))

    return ForEach(fill_node)


_THREADS = 64
_BLOCKS_A_ROW = 32  # room in shared memory, on average; longer rows take further passes


def _fill_on_gpu(device: Device, physics: Physics, model: Model, pattern: Pattern, values: Array) -> None:
    blocks = -(-(pattern.starts.size - 1) // (_THREADS // physics.components))
    device.run(_fill_nodes(physics, values.dtype.type), blocks, *pattern, values, model)


@cache
def _fill_nodes(physics: Physics, real: Any) -> Blocks:
    components = physics.components
    add_row = _adding_row(physics)
    entries = components**2
    nodes = _THREADS // components
    capacity = min(nodes * _BLOCKS_A_ROW, 48 * 1024 // (entries * 8))
    room = capacity * entries

    @cuda.jit
    def fill_nodes(starts: Array, columns: Array, values: Array, model: Model) -> None:
        """A thread sums one scalar row in shared memory. The block then writes its rows out in one piece."""
        staged = cuda.shared.array(room, real)
        thread = cuda.threadIdx.x
        first = cuda.blockIdx.x * nodes
        node = first + thread // components
        last = min(first + nodes, starts.size - 1)
        for low in range(starts[first], starts[last], capacity):
            high = min(low + capacity, starts[last])
            for index in range(thread, (high - low) * entries, _THREADS):
                staged[np.uint64(index)] = 0
            cuda.syncthreads()
            if node < last and starts[node] < high and starts[node + 1] > low:
                add_row(node, thread % components, starts, columns, model, (staged, low, high))
            cuda.syncthreads()
            for index in range(thread, (high - low) * entries, _THREADS):
                store(values, low * entries + index, load(staged, index, 1))

    return Blocks(fill_nodes, (_THREADS,))
