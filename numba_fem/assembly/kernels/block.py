"""A block of cells that have one element and one law, and how a kernel reads one of them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.formulas.element import Cell, ElementFormulas, LawData
from numba_fem.assembly.formulas.stiffness import basis_for
from numba_fem.assembly.kernels.per_cell import (
    Parameters,
    PerCell,
    parameter_reader,
    upload_parameters,
    upload_per_cell,
    value_of,
    with_shares,
)
from numba_fem.elements.basis import Basis
from numba_fem.elements.catalogue import Element
from numba_fem.elements.plane_basis import TURN
from numba_fem.materials.law import Law
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.functions import where
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.small_matrices import transposed
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import filled, joined, narrowed, part, tiled


class LawArrays(NamedTuple):
    """What a law that is not uniform needs, beyond the cells' parameters."""

    rows: PerCell  # of the constants and the origins
    row_width: int
    origins: Array
    length_unit: Real


class BlockArrays(NamedTuple):
    """A `CellBlock` as a kernel's argument."""

    points: Array
    cells: Array
    per_unit: float  # 1 / length unit
    parameters: Parameters
    constants: Array
    table: Array
    law: Any  # LawArrays, or 0 for a uniform law


@dataclass(frozen=True, eq=False, kw_only=True)
class CellBlock:
    """Kernels measure X in the mesh's `length_unit`, so that no power of a length overflows float32."""

    mesh: Mesh  # it has only these cells, but all the nodes
    cells: Any  # an index that takes them from the term's
    element: Element
    formulas: ElementFormulas
    table: Floats
    parameters: tuple[Any, ...]
    factor: float  # that makes the formulas give the true matrix
    depths: tuple[Any, ...] = ()  # of plane cells, as `Depths.for_kernels` gives them
    is_ring: bool = False
    constants: Floats | None = None  # with a row for each material
    law: Law | None = None
    rows: Any = 0  # each cell's row of the constants and the origins
    origins: Floats | None = None
    shares: Array | None = None  # on the device: a further factor on each cell's modulus

    @property
    def reader(self) -> CellReader:
        formulas = self.formulas
        counts = formulas.nodes, formulas.components, len(self.parameters), len(self.depths)
        return cell_reader(*counts, self.is_ring, formulas.is_uniform)

    @property
    def basis(self) -> Basis:
        return basis_for(self.element, self.formulas.components, self.formulas.is_uniform, self.is_ring)

    @property
    def tabulated_basis(self) -> Basis:
        """It reads its points from the table, so it takes any rule."""
        return basis_for(self.element, self.formulas.components, may_unroll=False, is_ring=self.is_ring)

    @property
    def compact_basis(self) -> Basis:
        """For work that a GPU does once. Unrolled, a hex8 with internal variables compiles for a second longer."""
        may_unroll = self.formulas.is_uniform and not self.element.is_condensed
        return basis_for(self.element, self.formulas.components, may_unroll, self.is_ring)

    def on(self, device: Device, dtype: np.dtype[Any], order: Array | None = None) -> BlockArrays:
        """With an `order` of the cells, only the parameters follow it."""
        mesh = self.mesh
        table = mesh.kept(("table", id(self.table), device, dtype), lambda: device.upload(self.table.astype(dtype)))
        parameters = upload_parameters(device, dtype, self.parameters + self.depths, self.factor, order)
        return BlockArrays(
            points=mesh.points_on(device),
            cells=mesh.cells_on(device),
            per_unit=np.float64(1 / mesh.length_unit),
            parameters=with_shares(device, parameters, self.shares, order),
            constants=table if self.constants is None else device.upload(self.constants.astype(dtype)),
            table=table,
            law=0 if self.formulas.is_uniform else self._law_arrays(device, dtype),
        )

    def _law_arrays(self, device: Device, dtype: np.dtype[Any]) -> LawArrays:
        assert self.law is not None and self.constants is not None and self.origins is not None
        return LawArrays(
            rows=upload_per_cell(device, self.rows, np.int32),
            row_width=self.constants.shape[1],
            origins=device.upload(self.origins.copy()),
            length_unit=dtype.type(self.mesh.length_unit),
        )


class CellReader(Formulas):
    nodes: int
    components: int
    parameter_count: int  # with the depths
    parameters: Callable[..., Vec]  # (block.parameters, place)
    relative: Callable[..., Vec]  # (X) -> X from the cell's first node
    with_inputs: Callable[..., Cell]  # (block, index, X, parameters), for a kernel that has fetched those itself
    cell: Callable[..., Cell]  # (block, index)
    field: Callable[..., Vec]  # (block, index, vector) -> the vector's values at the cell's nodes


@cache
def gathering(nodes: int, width: int) -> Callable[[BlockArrays, int, Array], Vec]:
    """A function that gives an array's rows at the nodes of a cell."""

    @jitable
    def row(corner: int, args: tuple[Array, Array]) -> Vec:
        values, cell_nodes = args
        return load(values, load(cell_nodes, corner, 1)[0], width)

    rows = unrolled_map(row, nodes)

    @jitable
    def gather(block: BlockArrays, index: int, values: Array) -> Vec:
        return rows(0, (values, tail(block.cells, index * nodes)))

    return gather


@jitable
def _uniform_cell(block: BlockArrays, index: int, X: Vec, parameters: Vec) -> Cell:
    return Cell(X=X, parameters=parameters, constants=block.constants, table=block.table, law_data=0)


@cache
def _with_depths(
    with_inputs: Callable[..., Cell], nodes: int, parameter_count: int, depth_count: int, is_ring: bool
) -> Callable[..., Cell]:
    """For plane cells. Their depths leave the parameters, and take the place of each node's z."""
    in_plane_entries = 2 * nodes
    copies = nodes // depth_count

    @jitable
    def entry(k: int, values: Vec) -> Vec:
        return part(values, k, 1)

    last_entries = unrolled_map(entry, depth_count)

    @jitable
    def plane_cell(block: BlockArrays, index: int, X: Vec, values: Vec) -> Cell:
        xy = part(transposed(X, 3), 0, in_plane_entries)
        depths = tiled(last_entries(parameter_count, values), copies)
        if is_ring:
            depths = (depths + part(xy, 0, nodes)) * TURN
        depths = where(values[0] == 0, filled(depths, 1), depths)  # a lane past the last cell has only zeros
        return with_inputs(block, index, transposed(joined(xy, depths), nodes), part(values, 0, parameter_count))

    return plane_cell


@cache
def cell_reader(
    nodes: int, components: int, parameter_count: int, depth_count: int, is_ring: bool, is_uniform: bool
) -> CellReader:
    gather_points = gathering(nodes, 3)
    read_parameters = parameter_reader(parameter_count + depth_count)

    @jitable
    def relative(X: Vec) -> Vec:
        """Subtracting in float64 keeps float32 accurate, however far the mesh is from the origin."""
        return X - tiled(part(X, 0, 3), nodes)

    @jitable
    def any_cell(block: BlockArrays, index: int, X: Vec, parameters: Vec) -> Cell:
        law = block.law
        row = value_of(law.rows, index)[0]
        first_node = load(block.points, load(block.cells, index * nodes, 1)[0], 3)
        law_data = LawData(
            origin=narrowed((first_node - load(law.origins, row, 3)) * block.per_unit, block.table),
            length_unit=law.length_unit,
        )
        constants = tail(block.constants, row * law.row_width)
        return Cell(X=X, parameters=parameters, constants=constants, table=block.table, law_data=law_data)

    with_inputs = _uniform_cell if is_uniform else any_cell
    if depth_count:
        with_inputs = _with_depths(with_inputs, nodes, parameter_count, depth_count, is_ring)

    @jitable
    def cell(block: BlockArrays, index: int) -> Cell:
        X = narrowed(relative(gather_points(block, index, block.points)) * block.per_unit, block.table)
        return with_inputs(block, int64(index), X, read_parameters(block.parameters, index))

    return CellReader(
        nodes=nodes,
        components=components,
        parameter_count=parameter_count + depth_count,
        parameters=read_parameters,
        relative=relative,
        with_inputs=with_inputs,
        cell=cell,
        field=gathering(nodes, components),
    )
