"""The matrix-free product of a block of cells with several vectors, on a GPU.

A block takes a patch of cells and a panel of eight columns, and a thread one cell and one column at a time. Shared
memory holds the panel's rows at the patch's DoFs. A cell's eight threads read its geometry in the same accesses.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.element import FACTORS, ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.assembly.kernels.patch_cells import corner_reader, place_of, staged_cell, staged_forces
from numba_fem.assembly.kernels.patch_staging import PatchLayout, layout_of
from numba_fem.assembly.kernels.patches import patches_of, row_bytes
from numba_fem.linalg.columns import ColumnLayout
from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import (
    atomic_add,
    load,
    load_padded,
    load_spaced,
    store,
    store_padded,
    store_spaced,
    tail,
)
from numba_fem.runtime.lang.jit import Array, Vec, divide, int32, int64, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks, Placeholder
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import part

_PANEL = 8  # columns
_IN_FLIGHT = 10  # loads of X that a thread has under way
_WORD = np.dtype(np.uint32)


class PanelTiling(NamedTuple):
    cells: int  # of a patch
    threads: int
    resident_blocks: int
    abreast: int  # columns that neighbouring threads move between X and shared memory


def tiling_for(element: ElementFormulas, dtype: np.dtype[Any], columns: ColumnLayout) -> PanelTiling:
    abreast = 4 if columns.are_apart else _PANEL
    if element.shared_geometry:
        return PanelTiling(cells=32, threads=128, resident_blocks=3 if dtype.itemsize == 8 else 5, abreast=abreast)
    return PanelTiling(cells=16, threads=128, resident_blocks=2, abreast=abreast)


def launches(
    device: Device, block: CellBlock, arrays: BlockArrays, x: Placeholder, columns: ColumnLayout
) -> list[Launch] | None:
    """They add the product to their result. The parameters must follow the `cell_order` of `patch_product.py`."""
    element = block.formulas
    if not columns.fill(_PANEL):
        return None
    tiling = tiling_for(element, x.dtype, columns)
    patches, points = patches_of(device, x.dtype, block.mesh, tiling.cells)
    room = patches.most_nodes + -patches.most_nodes % 4  # each part of shared memory starts on a 16-byte boundary
    copies = 1 if tiling.cells * _PANEL == tiling.threads else 2
    row_bytes_of_dof = _WORD.itemsize + copies * _PANEL * x.dtype.itemsize
    shared_bytes = room * (row_bytes(3, points.dtype) + element.components * row_bytes_of_dof)
    shared_bytes += tiling.cells * _factor_room(element) * x.dtype.itemsize
    if shared_bytes > device.shared_bytes:
        return None
    kernel = _panel_product(element, block.reader, x.dtype, points.dtype, tiling)
    blocks = (patches.starts.size - 1) * -(-columns.width // _PANEL)
    layout = layout_of(patches, points, room)
    return [device.bind(kernel, blocks, layout, arrays, columns, x, x, shared_bytes=shared_bytes)]


def _factor_room(element: ElementFormulas) -> int:
    """The reals for each cell. Two spare ones put the same factor of neighbouring cells in different banks."""
    return element.shared_geometry.points * FACTORS + 2 if element.shared_geometry else 0


class _PanelRows(Formulas):
    """How a block moves the rows of a panel, at the `count` DoFs that are listed."""

    fetch: Callable[..., None]  # (x, columns, first column, dofs, count, values, thread)
    clear: Callable[..., None]  # (sums, count, thread)
    add_out: Callable[..., None]  # (out, columns, first column, dofs, count, sums, thread)


@cache
def _panel_rows(threads: int, abreast: int, dtype: np.dtype[Any]) -> _PanelRows:
    real = dtype.type
    rows_at_once = threads // _PANEL

    @jitable
    def place(thread: int) -> tuple[int, int]:
        """The first row that it moves, and its column."""
        rest, column = divide(thread, abreast)
        group, row = divide(rest, rows_at_once)
        return int32(row), int32(group * abreast + column)

    @jitable
    def entry(n: int, args: tuple[Array, int, Array, int, int]) -> Vec:
        x, step, dofs, row, last = args
        return load(x, int64(load(dofs, min(int32(row + n * rows_at_once), last), 1)[0]) * int64(step), 1)

    some_entries = unrolled_map(entry, _IN_FLIGHT)

    @jitable
    def fetch(x: Array, columns: ColumnLayout, first: int, dofs: Array, count: int, values: Array, thread: int) -> None:
        """Past the last column, it repeats that one."""
        row, column = place(thread)
        x = tail(x, min(first + column, columns.width - 1) * columns.column_step)
        while row < count:
            entries = some_entries(0, (x, uint32(columns.row_step), dofs, row, int32(count - 1)))
            for n in range(_IN_FLIGHT):
                if row < count:
                    store(values, int32(row * _PANEL + column), part(entries, n, 1))
                row = int32(row + rows_at_once)

    @jitable
    def clear(sums: Array, count: int, thread: int) -> None:
        index = thread
        while index < int32(count * _PANEL):
            sums[uint32(index)] = real(0)
            index = int32(index + threads)

    @jitable
    def add_out(
        out: Array, columns: ColumnLayout, first: int, dofs: Array, count: int, sums: Array, thread: int
    ) -> None:
        row, column = place(thread)
        if first + column < columns.width:
            out = tail(out, (first + column) * columns.column_step)
            while row < count:
                index = int64(load(dofs, row, 1)[0]) * int64(uint32(columns.row_step))
                atomic_add(out, index, load(sums, int32(row * _PANEL + column), 1)[0])
                row = int32(row + rows_at_once)

    return _PanelRows(fetch=fetch, clear=clear, add_out=add_out)


@cache
def _corner_values(nodes: int, components: int) -> Callable[[int, tuple[Array, Vec]], Vec]:
    @jitable
    def at_corner(corner: int, args: tuple[Array, Vec]) -> Vec:
        column, corners = args
        return load_spaced(column, int32(corners[corner] * (components * _PANEL)), components, _PANEL)

    return unrolled_map(at_corner, nodes)


@jitable
def _barrier() -> None:
    cuda.syncthreads()


class _CellWork(Formulas):
    """`shared` is the patch's points, one column of its values, and its factors."""

    prepare: Callable[..., None]  # (layout, block, patch, cell, shared), once for each cell
    forces: Callable[..., Vec]  # (layout, block, place, cell, shared, corners, has_cell), which ends with a barrier


@cache
def _cell_work(element: ElementFormulas, reader: CellReader, is_narrowed: bool) -> _CellWork:
    corner_values = _corner_values(element.nodes, element.components)
    geometry = element.shared_geometry
    if geometry is None:
        from_points = staged_forces(element, reader, is_narrowed, corner_values, _barrier)

        @jitable
        def nothing(layout: PatchLayout, block: BlockArrays, patch: int, cell: int, shared: Any) -> None:
            pass

        @jitable
        def alone(
            layout: PatchLayout, block: BlockArrays, place: int, cell: int, shared: Any, corners: Vec, has_cell: bool
        ) -> Vec:
            index = int64(load(layout.order, place, 1)[0])
            parameters = reader.parameters(block.parameters, place)
            return from_points(block, index, parameters, (shared[0], shared[1]), corners, has_cell)

        return _CellWork(prepare=nothing, forces=alone)

    read_corners = corner_reader(element.nodes)
    read_cell = staged_cell(element, reader, is_narrowed)
    room = _factor_room(element)

    @jitable
    def store_factors(layout: PatchLayout, block: BlockArrays, patch: int, cell: int, shared: Any) -> None:
        points, _, factors = shared
        parameters = reader.parameters(block.parameters, place_of(layout, patch, cell))
        shape = read_cell(block, 0, parameters, points, read_corners(layout, patch, cell))
        geometry.store(shape, tail(factors, int32(cell * room)))

    @jitable
    def from_factors(
        layout: PatchLayout, block: BlockArrays, place: int, cell: int, shared: Any, corners: Vec, has_cell: bool
    ) -> Vec:
        points, values, factors = shared
        material = read_cell(block, 0, reader.parameters(block.parameters, place), points, corners)
        forces = geometry.action(material, tail(factors, int32(cell * room)), corner_values(0, (values, corners)))
        cuda.syncthreads()
        return forces

    return _CellWork(prepare=store_factors, forces=from_factors)


@cache
def _panel_product(
    element: ElementFormulas, reader: CellReader, dtype: np.dtype[Any], point_type: np.dtype[Any], tiling: PanelTiling
) -> Blocks:
    components = element.components
    cells = tiling.cells
    threads = tiling.threads
    cells_at_once = threads // _PANEL
    is_one_step = cells == cells_at_once  # then the forces take the place of X
    rows = _panel_rows(threads, tiling.abreast, dtype)
    work = _cell_work(element, reader, point_type != dtype)
    read_corners = corner_reader(element.nodes)
    point_bytes = row_bytes(3, point_type)
    value_size = dtype.itemsize
    factor_count = cells * _factor_room(element)
    node_values = components * _PANEL
    shares_of_geometry = threads // max(cells, 32)

    @jitable
    def add_corner(corner: int, forces: Vec, args: tuple[Array, Vec, bool]) -> Vec:
        """No two cells of a patch have the same local node at one corner, so this needs no atomics."""
        column, corners, has_cell = args
        if has_cell:
            first = int32(corners[corner] * node_values)
            before = load_spaced(column, first, components, _PANEL)
            store_spaced(column, first, before + part(forces, corner, components), _PANEL)
        cuda.syncthreads()
        return forces

    add_corners = unrolled_fold(add_corner, element.nodes)

    @cuda.jit
    def panel_product(layout: PatchLayout, block: BlockArrays, columns: ColumnLayout, x: Array, out: Array) -> None:
        points = cuda.shared.array(0, point_type)
        dofs = tail(cuda.shared.array(0, _WORD), uint32(layout.room * point_bytes // 4))
        taken = uint32(layout.room * (point_bytes + 4 * components))
        factors = tail(cuda.shared.array(0, dtype), uint32(taken // value_size))
        values = tail(factors, factor_count)
        sums = tail(values, 0 if is_one_step else int32(layout.room * node_values))
        thread = int32(cuda.threadIdx.x)
        patch, panel = divide(cuda.blockIdx.x, (columns.width + _PANEL - 1) // _PANEL)
        patch = int32(patch)
        span = load(tail(layout.starts, patch), 0, 2)
        node_count = int32(span[1] - span[0])
        count = int32(node_count * components)

        local = thread
        while local < node_count:
            node = load(layout.nodes, span[0] + local, 1)[0]
            store_padded(points, local, load_padded(layout.points, span[0] + local, 3))
            for component in range(components):
                dofs[uint32(local * components + component)] = node * components + component
            local = int32(local + threads)
        if not is_one_step:
            rows.clear(sums, count, thread)
        cuda.syncthreads()

        cell, column = divide(thread, _PANEL)
        shared = points, tail(values, column), factors
        rows.fetch(x, columns, panel * _PANEL, dofs, count, values, thread)
        # The blocks give this to different warps, so that no scheduler gets it all.
        mine = uint32(thread - divide(patch, shares_of_geometry)[1] * (threads // shares_of_geometry))
        if mine < cells:
            work.prepare(layout, block, patch, int32(mine), shared)
        cuda.syncthreads()

        cell = int32(cell)
        while cell < cells:
            has_cell = int32(patch * cells + cell) < layout.cell_count
            corners = read_corners(layout, patch, cell)
            forces = work.forces(layout, block, place_of(layout, patch, cell), cell, shared, corners, has_cell)
            if is_one_step:
                rows.clear(sums, count, thread)
                cuda.syncthreads()
            add_corners(0, forces, (tail(sums, column), corners, has_cell))
            cell = int32(cell + cells_at_once)
        rows.add_out(out, columns, panel * _PANEL, dofs, count, sums, thread)

    return Blocks(panel_product, (threads, tiling.resident_blocks))
