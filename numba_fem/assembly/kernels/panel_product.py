"""The matrix-free product of a block of cells with several vectors in C order, on a GPU.

A block takes a patch of cells and a panel of eight columns, and a thread one column of a run of four cells. A cell's
eight threads read and add to whole sectors of memory, so the vectors need not pass through shared memory. The atomic
additions then set the pace. So the forces on a face that the next hex8 of a run shares wait for that cell's own.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.element import FACTORS, ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.assembly.kernels.patch_cells import MOST_NODES_HELD, corner_reader, place_of, staged_cell, staged_forces
from numba_fem.assembly.kernels.patch_staging import PatchLayout, layout_of
from numba_fem.assembly.kernels.patches import CELLS, patches_of
from numba_fem.elements import hex8
from numba_fem.elements.cell_types import HEX8
from numba_fem.linalg.columns import ColumnLayout
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import atomic_add, load, load_spaced, padded_width, store, store_spaced, tail
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, Placeholder
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import filled, part, unit

_PANEL = 8  # columns
_THREADS = 2 * CELLS
_RUNS = _THREADS // _PANEL  # of a patch
_RUN = CELLS // _RUNS  # cells
_SAMPLE = 1024  # cells that show along which axis a mesh is numbered
_WORD = np.dtype(np.uint32)


class _ColumnAtCell(NamedTuple):
    """One column of X or of the result, at a cell."""

    column: Array
    width: int  # of the matrix
    nodes: Array


def launches(
    device: Device, block: CellBlock, arrays: BlockArrays, x: Placeholder, columns: ColumnLayout
) -> list[Launch] | None:
    """They add the product to their result. The parameters must follow the `cell_order` of `patch_product.py`."""
    element = block.formulas
    if columns.are_apart or not columns.fill(_PANEL) or element.nodes > MOST_NODES_HELD:
        return None
    axis = _axis_of_runs(block.mesh) if block.element.kind is HEX8 else None
    waiting = 0 if axis is None else _THREADS * 4 * element.components
    shared_bytes = (CELLS * _factor_room(element) + waiting) * x.dtype.itemsize + CELLS * element.nodes * _WORD.itemsize
    if shared_bytes > device.shared_bytes:
        return None
    patches, points = patches_of(device, x.dtype, block.mesh)
    kernel = _panel_product(element, block.reader, x.dtype, points.dtype, axis)
    blocks = (patches.starts.size - 1) * -(-columns.width // _PANEL)
    layout = layout_of(patches, points, room=0)
    return [device.bind(kernel, blocks, layout, arrays, int32(columns.width), x, x, shared_bytes=shared_bytes)]


def _resident_blocks(element: ElementFormulas, dtype: np.dtype[Any]) -> int:
    if dtype == np.float32:
        return 5 if element.shared_geometry else 3
    return 3 if element.shared_geometry else 2


def _factor_room(element: ElementFormulas) -> int:
    """The reals for each cell. Two spare ones put the same factor of neighbouring cells in different banks."""
    return element.shared_geometry.points * FACTORS + 2 if element.shared_geometry else 0


def _opposite_faces(axis: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A hex8's corners at the near end of an axis, and the corners that lie across from those."""
    by_place = np.lexsort((*np.delete(hex8.CORNERS, axis, axis=1).T, hex8.CORNERS[:, axis])).tolist()
    return tuple(by_place[:4]), tuple(by_place[4:])


def _axis_of_runs(mesh: Mesh) -> int:
    """That along which most cells are followed by their neighbour."""
    cells = mesh.corner_nodes(np.arange(min(mesh.cell_count, _SAMPLE)))
    links = [(cells[:-1, far] == cells[1:, near]).all(axis=1).sum() for near, far in map(_opposite_faces, range(3))]
    return int(np.argmax(links))


@jitable
def _barrier() -> None:
    cuda.syncthreads()


@jitable
def _mesh_node(corner: int, args: tuple[Array, Vec]) -> Vec:
    patch_nodes, corners = args
    return load(patch_nodes, corners[corner], 1)


@jitable
def _first_entry(rows: _ColumnAtCell, corner: int, components: int) -> int:
    return int64(load(rows.nodes, corner, 1)[0]) * int64(uint32(components * rows.width))


class _CellWork(Formulas):
    """`where` is (layout, block, patch, cell of the patch, the patch's points)."""

    prepare: Callable[..., None]  # (where, factors), once for each cell
    forces: Callable[..., Vec]  # (where, factors, rows of X, has_cell), which the whole block must call


@cache
def _cell_work(element: ElementFormulas, reader: CellReader, is_narrowed: bool) -> _CellWork:
    components = element.components
    read_corners = corner_reader(element.nodes)

    @jitable
    def value(corner: int, args: tuple[_ColumnAtCell, Any]) -> Vec:
        rows, _ = args
        return load_spaced(rows.column, _first_entry(rows, corner, components), components, int64(rows.width))

    corner_values = unrolled_map(value, element.nodes)
    geometry = element.shared_geometry
    if geometry is None:
        from_points = staged_forces(element, reader, is_narrowed, corner_values, _barrier)

        @jitable
        def nothing(where: Any, factors: Array) -> None:
            pass

        @jitable
        def alone(where: Any, factors: Array, rows: _ColumnAtCell, has_cell: bool) -> Vec:
            layout, block, patch, cell, points = where
            place = place_of(layout, patch, cell)
            index = int64(load(layout.order, place, 1)[0])
            parameters = reader.parameters(block.parameters, place)
            return from_points(block, index, parameters, (points, rows), read_corners(layout, patch, cell), has_cell)

        return _CellWork(prepare=nothing, forces=alone)

    from_patch = staged_cell(element, reader, is_narrowed)

    @jitable
    def read_cell(where: Any) -> Any:
        layout, block, patch, cell, points = where
        parameters = reader.parameters(block.parameters, place_of(layout, patch, cell))
        return from_patch(block, 0, parameters, points, read_corners(layout, patch, cell))

    @jitable
    def store_factors(where: Any, factors: Array) -> None:
        geometry.store(read_cell(where), factors)

    @jitable
    def from_factors(where: Any, factors: Array, rows: _ColumnAtCell, has_cell: bool) -> Vec:
        return geometry.action(read_cell(where), factors, corner_values(0, (rows, 0)))

    return _CellWork(prepare=store_factors, forces=from_factors)


@cache
def _adding_forces(nodes: int, components: int, axis: int | None) -> Callable[..., None]:
    """A function of (forces, rows of the result, the next cell's nodes, whether there is one, the waiting forces)."""

    @jitable
    def add_at(rows: _ColumnAtCell, corner: int, force: Vec) -> None:
        first = tail(rows.column, _first_entry(rows, corner, components))
        for component in range(components):
            atomic_add(first, component * int64(rows.width), force[component])

    @jitable
    def add_corner(corner: int, forces: Vec, rows: _ColumnAtCell) -> Vec:
        add_at(rows, corner, part(forces, corner, components))
        return forces

    add_corners = unrolled_fold(add_corner, nodes)

    @jitable
    def at_once(forces: Vec, rows: _ColumnAtCell, next_nodes: Array, has_next: bool, waiting: Array) -> None:
        add_corners(0, forces, rows)

    if axis is None:
        return at_once
    near, far = _opposite_faces(axis)
    corner_room = components * _THREADS

    @jitable
    def is_shared(k: int, so_far: bool, args: tuple[Vec, Vec]) -> bool:
        own, following = args
        return so_far & (own[far[k]] == following[near[k]])

    @jitable
    def add_near(k: int, forces: Vec, args: tuple[_ColumnAtCell, Array]) -> Vec:
        rows, waiting = args
        earlier = load_spaced(waiting, k * corner_room, components, _THREADS)
        add_at(rows, near[k], part(forces, near[k], components) + earlier)
        return forces

    @jitable
    def add_far(k: int, forces: Vec, rows: _ColumnAtCell) -> Vec:
        return add_corner(far[k], forces, rows)

    @jitable
    def keep_far(k: int, forces: Vec, waiting: Array) -> Vec:
        store_spaced(waiting, k * corner_room, part(forces, far[k], components), _THREADS)
        return forces

    is_face_shared = unrolled_fold(is_shared, 4)
    add_near_face = unrolled_fold(add_near, 4)
    add_far_face = unrolled_fold(add_far, 4)
    keep_far_face = unrolled_fold(keep_far, 4)

    @jitable
    def face_by_face(forces: Vec, rows: _ColumnAtCell, next_nodes: Array, has_next: bool, waiting: Array) -> None:
        add_near_face(0, forces, (rows, waiting))
        if not is_face_shared(0, has_next, (load(rows.nodes, 0, 8), load(next_nodes, 0, 8))):
            add_far_face(0, forces, rows)
            forces = filled(forces, 0)
        keep_far_face(0, forces, waiting)

    return face_by_face


@cache
def _panel_product(
    element: ElementFormulas, reader: CellReader, dtype: np.dtype[Any], point_type: np.dtype[Any], axis: int | None
) -> Blocks:
    nodes = element.nodes
    components = element.components
    work = _cell_work(element, reader, point_type != dtype)
    add_forces = _adding_forces(nodes, components, axis)
    read_corners = corner_reader(nodes)
    mesh_nodes = unrolled_map(_mesh_node, nodes)
    point_width = padded_width(3, point_type.itemsize)
    room = _factor_room(element)
    words_before_nodes = CELLS * room * dtype.itemsize // _WORD.itemsize
    reals_before_waiting = CELLS * room + CELLS * nodes * _WORD.itemsize // dtype.itemsize
    has_runs = axis is not None
    prefetches = dtype == np.float64  # in float32 that costs more than it hides
    face_size = 4 * components
    real = dtype.type

    @cuda.jit
    def panel_product(layout: PatchLayout, block: BlockArrays, width: int, x: Array, out: Array) -> None:
        """Shared memory has a seat for each cell, with its factors and its nodes. A step's seats lie side by side."""
        thread = int32(cuda.threadIdx.x)
        factors = cuda.shared.array(0, dtype)
        listed = tail(cuda.shared.array(0, _WORD), words_before_nodes)
        waiting = tail(factors, reals_before_waiting + thread)
        patch, panel = divide(cuda.blockIdx.x, (width + _PANEL - 1) // _PANEL)
        patch = int32(patch)
        span = load(tail(layout.starts, patch), 0, 2)
        points = tail(layout.points, span[0] * point_width)
        patch_nodes = tail(layout.nodes, span[0])

        seat = int32(thread ^ (patch & 1) * CELLS)  # the halves of a block take turns, and so do the schedulers
        if seat < CELLS:
            step, run = divide(seat, _RUNS)
            cell = int32(run * _RUN + step)
            store(listed, seat, mesh_nodes(0, (patch_nodes, read_corners(layout, patch, cell))))
            work.prepare((layout, block, patch, cell, points), tail(factors, int32(seat * room)))
        elif prefetches:
            local = int32(seat - CELLS)
            while local < span[1] - span[0]:
                first = int64(load(patch_nodes, local, 1)[0]) * components * width + panel * _PANEL
                for component in range(components):
                    prefetch(x, first + component * width)
                local = int32(local + CELLS)
        if has_runs:
            store_spaced(waiting, 0, unit(real(0), face_size, -1), _THREADS)
        cuda.syncthreads()

        run, lane = divide(thread, _PANEL)
        column = int32(panel * _PANEL + lane)
        x = tail(x, min(column, width - 1))  # a thread past the last column repeats it, and adds nothing
        out = tail(out, min(column, width - 1))
        turn = int32(0)
        while turn < _RUN:
            cell = int32(run * _RUN + turn)
            seat = int32(turn * _RUNS + run)
            cells_left = int32(layout.cell_count - patch * CELLS - cell)
            cell_nodes = tail(listed, int32(seat * nodes))
            values = _ColumnAtCell(column=x, width=width, nodes=cell_nodes)
            where = layout, block, patch, cell, points
            forces = work.forces(where, tail(factors, int32(seat * room)), values, cells_left > 0)
            if (cells_left > 0) & (column < width):
                next_nodes = tail(listed, int32(((seat + _RUNS) & (CELLS - 1)) * nodes))
                has_next = (cells_left > 1) & (turn < _RUN - 1)
                add_forces(
                    forces, _ColumnAtCell(column=out, width=width, nodes=cell_nodes), next_nodes, has_next, waiting
                )
            turn = int32(turn + 1)

    return Blocks(panel_product, (_THREADS, _resident_blocks(element, dtype)))
