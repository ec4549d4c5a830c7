"""How a GPU's thread finds its cell in a patch, and computes its forces from the inputs in shared memory."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.formulas.element import Cell, ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellReader
from numba_fem.assembly.kernels.patch_staging import PatchLayout
from numba_fem.assembly.kernels.patches import CELLS
from numba_fem.elements.basis import table_reader
from numba_fem.runtime.lang.access import load, load_padded, tail
from numba_fem.runtime.lang.jit import Array, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import narrowed, unit

MOST_NODES_HELD = 10  # of a cell whose points, values and forces all fit in registers


@jitable
def place_of(layout: PatchLayout, patch: int, thread: int) -> int:
    """In the order of the cells. Threads past the patch's last cell repeat it."""
    cell = min(thread, int32(layout.size - 1))
    return uint32(min(int32(patch * layout.size + cell), int32(layout.cell_count - 1)))


@jitable
def _local_node(corner: int, corners: Array) -> Vec:
    return load(corners, corner * CELLS, 1)


@cache
def corner_reader(nodes: int) -> Callable[[PatchLayout, int, int], Vec]:
    """A function that gives the local nodes of a patch's cell."""
    local_nodes = unrolled_map(_local_node, nodes)

    @jitable
    def fetch_corners(layout: PatchLayout, patch: int, thread: int) -> Vec:
        patch = min(patch, int32(layout.patch_count - 1))
        cell = int32(place_of(layout, patch, thread) - patch * layout.size)
        return local_nodes(0, tail(layout.corners, uint32(patch) * (nodes * CELLS) + cell))

    return fetch_corners


@cache
def from_shared(nodes: int, width: int) -> Callable[[int, tuple[Array, Vec]], Vec]:
    @jitable
    def at_corner(corner: int, args: tuple[Array, Vec]) -> Vec:
        rows, corners = args
        return load_padded(rows, corners[corner], width)

    return unrolled_map(at_corner, nodes)


@cache
def staged_cell(element: ElementFormulas, reader: CellReader, is_narrowed: bool) -> Callable[..., Cell]:
    """A function that gives a cell from its patch's points in shared memory."""
    corner_points = from_shared(element.nodes, 3)

    @jitable
    def from_first_node(X: Vec, like: Array) -> Vec:
        return narrowed(reader.relative(X), like)

    @jitable
    def from_patch_origin(X: Vec, like: Array) -> Vec:
        return X

    measured = from_patch_origin if element.is_unrolled and not is_narrowed else from_first_node

    @jitable
    def cell(block: BlockArrays, index: int, parameters: Vec, points: Array, corners: Vec) -> Cell:
        X = measured(corner_points(0, (points, corners)), block.table)
        return reader.with_inputs(block, index, X, parameters)

    return cell


@cache
def staged_forces(
    element: ElementFormulas,
    reader: CellReader,
    is_narrowed: bool,
    corner_values: Callable[..., Vec],
    barrier: Callable[[], None],
) -> Callable[..., Vec]:
    """A function that gives a cell's forces from the inputs in shared memory. The whole block must call it.

    The `barrier` is from the kernel's own module, since only there the simulator has one.
    """
    read_cell = staged_cell(element, reader, is_narrowed)
    size = element.nodes * element.components

    @jitable
    def inputs(block: BlockArrays, index: int, parameters: Vec, shared: tuple[Array, Array], corners: Vec) -> Any:
        points, values = shared
        return read_cell(block, index, parameters, points, corners), corner_values(0, (values, corners))

    @jitable
    def without_branch(
        block: BlockArrays, index: int, parameters: Vec, shared: Any, corners: Vec, has_cell: bool
    ) -> Vec:
        cell, u = inputs(block, index, parameters, shared, corners)
        forces = element.action(cell, u)
        barrier()
        return forces

    @jitable
    def at_once(block: BlockArrays, index: int, parameters: Vec, shared: Any, corners: Vec, has_cell: bool) -> Vec:
        cell, u = inputs(block, index, parameters, shared, corners)
        forces = element.action(cell, u) if has_cell else u
        barrier()
        return forces

    if element.is_unrolled and element.passes:
        passes = element.passes

        @jitable
        def in_two_passes(
            block: BlockArrays, index: int, parameters: Vec, shared: Any, corners: Vec, has_cell: bool
        ) -> Vec:
            """The barrier makes the compiler read the inputs again."""
            cell, u = inputs(block, index, parameters, shared, corners)
            internal = passes.condense(cell, u)
            barrier()
            cell, u = inputs(block, index, parameters, shared, corners)
            forces = passes.forces(cell, u, internal)
            barrier()
            return forces

        return in_two_passes
    if element.is_unrolled:
        return without_branch
    if element.action_at_point is None or element.nodes <= MOST_NODES_HELD:
        return at_once
    action_at_point = element.action_at_point
    table = table_reader(element.nodes)

    @jitable
    def by_points(block: BlockArrays, index: int, parameters: Vec, shared: Any, corners: Vec, has_cell: bool) -> Vec:
        """Registers hold only the forces. The barrier keeps the compiler from reading the inputs once for all."""
        forces = unit(parameters[0], size, -1)
        for q in range(table.point_count(block.table)):
            if has_cell:
                cell, u = inputs(block, index, parameters, shared, corners)
                forces = forces + action_at_point(cell, u, q)
            barrier()
        return forces

    return by_points
