"""The matrix-free product on a uniform grid."""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np

from numba_fem.assembly.formulas.voxels import VoxelFormulas
from numba_fem.assembly.kernels.per_cell import Parameters, lane_parameter_reader, parameter_reader, voxel_reader
from numba_fem.elements.brick import add_faces, face_forces, face_modes, join_faces, split_faces
from numba_fem.elements.hex8 import Four
from numba_fem.linalg.columns import in_lanes, lane_rows
from numba_fem.linalg.multigrid.lattice import Triple, along_xyz
from numba_fem.mesh.grid import Grid
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import (
    load,
    load_padded,
    load_spaced,
    padded_width,
    store,
    store_padded,
    store_spaced,
    tail,
)
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, wide_divide
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, ForEach, Placeholder
from numba_fem.runtime.lang.lanes import add_run, lane_count, load_run
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import filled, unit


def launches(
    device: Device,
    grid: Grid,
    formulas: VoxelFormulas,
    parameters: Parameters,
    constants: Array,
    vector: Placeholder,
    adding: bool,
) -> list[Launch]:
    on_gpu = _by_nodes if grid.dimension == 2 else _by_columns
    return device.pick(cpu=_on_cpu, gpu=on_gpu)(device, grid, formulas, parameters, constants, vector, adding)


def column_launches(
    device: Device,
    grid: Grid,
    formulas: VoxelFormulas,
    parameters: Parameters,
    constants: Array,
    x: Placeholder,
    adding: bool,
    vectors: int,
) -> list[Launch] | None:
    """For several `vectors` in C order. They have no geometry to share, so this only spares reordering them."""
    if grid.dimension == 2:
        return None
    on_device = device.pick(cpu=_on_cpu, gpu=_by_columns)
    return on_device(device, grid, formulas, parameters, constants, x, adding, vectors)


@cache
def face_reader(components: int) -> Callable[[Array, int, int], Four]:
    """A function of (field, first node, nodes in a row) that gives the corners of a face of constant z, x fastest."""

    @jitable
    def read_face(x: Array, node: int, row: int) -> Four:
        x = tail(x, node * components)
        return load(x, 0, components), load(x, 1, components), load(x, row, components), load(x, row + 1, components)

    return read_face


_STRIP_ROWS = 16


def _on_cpu(
    device: Device,
    grid: Grid,
    formulas: VoxelFormulas,
    parameters: Parameters,
    constants: Array,
    vector: Placeholder,
    adding: bool,
    vectors: int = 1,
) -> list[Launch]:
    """A thread takes a strip of rows in one layer of cells. Strips of the same parity in y and z share no node."""
    kernel = (_strip_product if vectors == 1 else _strip_of_vectors)(
        formulas, len(parameters), lane_count(vector.dtype)
    )
    arguments = (parameters, constants) if vectors == 1 else (parameters, constants, vectors)
    shape = along_xyz(grid.shape)
    strips = -(-shape[1] // _STRIP_ROWS)
    result = [] if adding else [device.zeroing(vector, vector)]
    for odd_y, odd_z in np.ndindex(2, grid.dimension - 1):
        across = (strips + 1 - odd_y) // 2
        layers = (shape[2] + 1 - odd_z) // 2
        colour = odd_y, odd_z, across
        result.append(device.bind(kernel, across * layers, colour, shape, *arguments, vector, vector))
    return result


@jitable
def _strip_rows(item: int, colour: Triple, ny: int) -> Triple:
    """A strip's first row of cells, the row after its last, and its layer."""
    odd_y, odd_z, across = colour
    first = (item % across * 2 + odd_y) * _STRIP_ROWS
    return first, min(first + _STRIP_ROWS, ny), item // across * 2 + odd_z


@cache
def _strip_product(formulas: VoxelFormulas, parameter_count: int, lanes: int) -> ForEach:
    components = formulas.components
    read_parameters = lane_parameter_reader(parameter_count, lanes)

    @jitable
    def read_face(x: Array, node: int, row: int, count: int) -> Four:
        near = load_run(x, node, count, components, lanes), load_run(x, node + 1, count, components, lanes)
        far = load_run(x, node + row, count, components, lanes), load_run(x, node + row + 1, count, components, lanes)
        return face_modes(near + far)

    @jitable
    def add_rectangles(x: Array, out: Array, run: tuple[int, ...], values: Vec, constants: Array) -> None:
        node, row, _, count = run
        modes = read_face(x, node, row, count)
        forces = face_forces(formulas.action(modes, values[0], formulas.coefficients(values), constants))
        for side in range(2):
            add_run(out, node + side, count, forces[side])
            add_run(out, node + side + row, count, forces[side + 2])

    @jitable
    def add_bricks(x: Array, out: Array, run: tuple[int, ...], values: Vec, constants: Array) -> None:
        node, row, layer, count = run
        modes = join_faces(read_face(x, node, row, count), read_face(x, node + layer, row, count))
        on_low, on_high = split_faces(formulas.action(modes, values[0], formulas.coefficients(values), constants))
        low = face_forces(on_low)
        high = face_forces(on_high)
        for side in range(2):  # overlapping runs far apart in time, so that a load need not wait for a store
            add_run(out, node + side, count, low[side])
            add_run(out, node + side + row, count, low[side + 2])
            add_run(out, node + side + layer, count, high[side])
            add_run(out, node + side + layer + row, count, high[side + 2])

    add_cells = add_rectangles if formulas.dimension == 2 else add_bricks

    def strip_product(
        item: int, colour: Triple, shape: Triple, parameters: Parameters, constants: Array, x: Array, out: Array
    ) -> None:
        nx, ny, _ = shape
        first_row, end_row, k = _strip_rows(item, colour, ny)
        row = nx + 1
        layer = (nx + 1) * (ny + 1)
        for j in range(first_row, end_row):
            for i in range(0, nx, lanes):
                node = i + j * row + k * layer
                count = nx - i
                values = read_parameters(parameters, i + nx * (j + ny * k), count)
                add_cells(x, out, (node, row, layer, count), values, constants)

    return CpuForEach(strip_product)


@cache
def _strip_of_vectors(formulas: VoxelFormulas, parameter_count: int, lanes: int) -> ForEach:
    at_node = lane_rows(formulas.components, lanes)
    read_parameters = parameter_reader(parameter_count)
    spread = in_lanes(parameter_count)

    @jitable
    def read_side(x: Array, nodes: Four, i: int, width: int, first: int) -> Four:
        near = at_node.read(x, nodes[0] + i, width, first), at_node.read(x, nodes[1] + i, width, first)
        return near + (at_node.read(x, nodes[2] + i, width, first), at_node.read(x, nodes[3] + i, width, first))

    @jitable
    def add_side(out: Array, nodes: Four, i: int, width: int, first: int, forces: Four) -> None:
        for corner in range(4):
            at_node.add(out, nodes[corner] + i, width, first, forces[corner])

    def strip_of_vectors(
        item: int,
        colour: Triple,
        shape: Triple,
        parameters: Parameters,
        constants: Array,
        width: int,
        x: Array,
        out: Array,
    ) -> None:
        """A lane takes a vector. The forces on a cell's far side wait for those of the next cell in its row."""
        nx, ny, _ = shape
        first_row, end_row, k = _strip_rows(item, colour, ny)
        row = nx + 1
        layer = (nx + 1) * (ny + 1)
        for j in range(first_row, end_row):
            node = j * row + k * layer
            nodes = node, node + row, node + layer, node + layer + row
            for first in range(0, width, lanes):
                a = read_side(x, nodes, 0, width, first)
                zero = filled(a[0], 0)
                waiting = zero, zero, zero, zero
                for i in range(nx):
                    b = read_side(x, nodes, i + 1, width, first)
                    values = spread(read_parameters(parameters, i + nx * (j + ny * k)), zero[0])
                    modes = join_faces(face_modes((a[0], b[0], a[1], b[1])), face_modes((a[2], b[2], a[3], b[3])))
                    on_modes = formulas.action(modes, values[0], formulas.coefficients(values), constants)
                    on_low, on_high = split_faces(on_modes)
                    low = face_forces(on_low)
                    high = face_forces(on_high)
                    add_side(out, nodes, i, width, first, add_faces(waiting, (low[0], low[2], high[0], high[2])))
                    waiting = low[1], low[3], high[1], high[3]
                    a = b
                add_side(out, nodes, nx, width, first, waiting)

    return CpuForEach(strip_of_vectors)


def _by_nodes(
    device: Device,
    grid: Grid,
    formulas: VoxelFormulas,
    parameters: Parameters,
    constants: Array,
    vector: Placeholder,
    adding: bool,
) -> list[Launch]:
    kernel = _node_product(formulas, len(parameters), vector.dtype, adding)
    return [device.bind(kernel, math.prod(grid.node_shape), grid.shape, parameters, constants, vector, vector)]


@cache
def _node_product(formulas: VoxelFormulas, parameter_count: int, dtype: np.dtype[Any], adding: bool) -> ForEach:
    components = formulas.components
    real = dtype.type
    read_voxel = voxel_reader(formulas.coefficients, parameter_count)
    read_face = face_reader(components)

    @jitable
    def add_cell(corner: int, force: Vec, args: tuple[Any, ...]) -> Vec:
        """The cell that has the node for this corner. One that is off the grid is a real one with the modulus 0."""
        (i, j), (nx, ny), parameters, constants, x = args
        i = i - (corner & 1)
        j = j - (corner >> 1)
        is_cell = (i >= 0) & (i < nx) & (j >= 0) & (j < ny)
        i = min(max(i, 0), nx - 1)
        j = min(max(j, 0), ny - 1)
        cell = i + nx * j
        modulus, coefficients = read_voxel(parameters, cell)
        modes = face_modes(read_face(x, cell + j, nx + 1))
        on_modes = formulas.action(modes, modulus if is_cell else real(0), coefficients, constants)
        return force + face_forces(on_modes)[corner]

    add_cells = unrolled_fold(add_cell, 4)

    def node_product(
        node: int, shape: tuple[int, int], parameters: Parameters, constants: Array, x: Array, out: Array
    ) -> None:
        """In the plane, a thread computes all four cells around its node, so no atomics are needed."""
        j, i = wide_divide(node, shape[0] + 1)
        before = load(out, node, components) if adding else unit(real(0), components, 0)
        store(out, node, add_cells(0, before, ((i, j), shape, parameters, constants, x)))

    return ForEach(node_product)


_THREADS = 256
_RESIDENT_BLOCKS = {4: 3, 8: 2}  # by the size of a real


def _by_columns(
    device: Device,
    grid: Grid,
    formulas: VoxelFormulas,
    parameters: Parameters,
    constants: Array,
    vector: Placeholder,
    adding: bool,
    vectors: int = 1,
) -> list[Launch]:
    dtype = vector.dtype
    abreast = 1 if vectors == 1 else _abreast(vectors)
    groups = -(-vectors // abreast)
    blocks_at_once = -(-_RESIDENT_BLOCKS[dtype.itemsize] * device.multiprocessors // groups)
    tile, counts = _tiling(grid.node_shape, blocks_at_once, _THREADS // abreast)
    shared_bytes = 6 * _THREADS * padded_width(formulas.components, dtype.itemsize) * dtype.itemsize
    kernel = _column_product(formulas, len(parameters), dtype, adding, abreast)
    sizes = [tuple(map(int32, triple)) for triple in (grid.shape, tile, counts)]
    arguments = *sizes, parameters, constants, int32(vectors), vector, vector
    return [device.bind(kernel, math.prod(counts) * groups, *arguments, shared_bytes=shared_bytes)]


def _abreast(vectors: int) -> int:
    """The vectors that a block takes. More use more of each access to memory, but leave it a smaller tile."""
    return 4 if vectors % 4 in (0, 3) else 2


@lru_cache  # a solve asks once for each operator
def _tiling(node_shape: tuple[int, ...], blocks_at_once: int, places: int) -> tuple[Triple, Triple]:
    """The nodes that a block owns along each axis, and the blocks along each, for the least repeated work."""
    nx, ny, nz = node_shape

    def tiles(width: int) -> tuple[int, int]:
        return -(-nx // width), -(-ny // (places // (width + 1) - 1))

    def duration(depth: int) -> int:
        return -(-across * along * -(-nz // depth) // blocks_at_once) * (depth + 2)

    widths = range(places // 3 - 1, min(nx, math.isqrt(places) - 1) - 1, -1)
    width = min(widths, key=lambda width: math.prod(tiles(width)))
    across, along = tiles(width)
    depth = min(range(1, min(nz, 64) + 1), key=duration)
    return (width, places // (width + 1) - 1, depth), (across, along, -(-nz // depth))


@cache
def _spaced_face_reader(components: int) -> Callable[[Array, int, int, int], Four]:
    """As `face_reader`, for a field whose entries lie `step` apart."""

    @jitable
    def read_face(x: Array, node: int, row: int, step: int) -> Four:
        along = components * step
        near = tail(x, node * along)
        far = tail(near, row * along)
        return (
            load_spaced(near, 0, components, step),
            load_spaced(near, along, components, step),
            load_spaced(far, 0, components, step),
            load_spaced(far, along, components, step),
        )

    return read_face


@cache
def _column_product(
    formulas: VoxelFormulas, parameter_count: int, dtype: np.dtype[Any], adding: bool, abreast: int
) -> Blocks:
    """If `abreast` is not 1, x has several vectors in C order, and so many neighbouring threads take one each."""
    components = formulas.components
    real = dtype.type
    read_voxel = voxel_reader(formulas.coefficients, parameter_count)
    read_face = _spaced_face_reader(components)
    is_one = abreast == 1
    padded = padded_width(components, dtype.itemsize)

    @cuda.jit
    def column_product(
        shape: Triple,
        tile: Triple,
        counts: Triple,
        parameters: Parameters,
        constants: Array,
        vectors: int,
        x: Array,
        out: Array,
    ) -> None:
        """A thread climbs a column of cells and writes the nodes on its far edge, so no atomics are needed.

        The face between two cells stays in registers. Forces from the three columns beside it come through shared
        memory; a tile has one more row and column of threads than of nodes to supply them.
        """
        shared = cuda.shared.array(0, dtype)
        nx, ny, nz = shape
        width, height, depth = tile
        thread = cuda.threadIdx.x
        step = int64(1 if is_one else vectors)
        place, lane = divide(thread, abreast)
        ty, tx = divide(place, width + 1)
        rest, group = divide(cuda.blockIdx.x, (step + abreast - 1) // abreast)
        vector = int32(group * abreast + lane)
        x = tail(x, min(vector, step - 1))
        out = tail(out, min(vector, step - 1))
        rest, tile_x = divide(rest, counts[0])
        tile_z, tile_y = divide(rest, counts[1])
        i = int32(tile_x * width + tx - 1)
        j = int32(tile_y * height + ty - 1)
        bottom = int32(tile_z * depth)
        is_cell = 0 <= i < nx and 0 <= j < ny
        writes = tx < width and ty < height and i < nx and j < ny and vector < step
        k = max(int32(bottom - 1), int32(0))
        top = min(int32(bottom + depth), int32(nz + 1))
        row = nx + 1
        layer = (nx + 1) * (ny + 1)
        owned = i + 1 + (j + 1) * row + k * layer
        i = min(max(i, 0), nx - 1)  # a thread that is off the grid reads a real cell, and gives it the modulus 0
        j = min(max(j, 0), ny - 1)
        node = i + j * row + k * layer
        cell = i + nx * (j + ny * k)

        low = face_modes(read_face(x, node, row, step))
        node += layer
        ahead = read_face(x, node, row, step)
        zero = filled(low[0], 0)
        from_below = zero, zero, zero, zero
        while k < top:
            modulus, coefficients = read_voxel(parameters, cell)
            modulus = modulus if is_cell and k < nz else real(0)
            high = face_modes(ahead)
            if k < int32(nz - 1):
                node = node + layer
                cell = cell + nx * ny
            ahead = read_face(x, node, row, step)  # a step early, so that the arithmetic hides the wait
            on_modes = formulas.action(join_faces(low, high), modulus, coefficients, constants)
            on_low, on_high = split_faces(on_modes)
            forces = face_forces(add_faces(on_low, from_below))
            low = high
            from_below = on_high

            mine = tail(shared, int32((thread + (k & 1) * 3 * _THREADS) * padded))  # two buffers in turn save a barrier
            store_padded(mine, 0, forces[0])
            store_padded(mine, _THREADS, forces[1])
            store_padded(mine, 2 * _THREADS, forces[2])
            cuda.syncthreads()
            if writes and k >= bottom:
                beside = load_padded(mine, 2 * _THREADS + abreast, components)
                behind = load_padded(mine, _THREADS + (width + 1) * abreast, components)
                force = forces[3] + beside + (behind + load_padded(mine, (width + 2) * abreast, components))
                first = owned * components * step
                store_spaced(out, first, load_spaced(out, first, components, step) + force if adding else force, step)
            owned = owned + layer
            k = int32(k + 1)

    return Blocks(column_product, (_THREADS, _RESIDENT_BLOCKS[dtype.itemsize]))
