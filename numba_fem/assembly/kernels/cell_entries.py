"""Each cell's own matrix, and its lumped mass."""

from functools import cache

import numpy as np

from numba_fem.assembly.formulas.element import ElementFormulas
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock, CellReader
from numba_fem.assembly.kernels.internal_forces import adding_to_nodes
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import store
from numba_fem.runtime.lang.jit import Array, int64, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import filled, total, unit

_DOUBLE = np.dtype(np.float64)


def transposed_matrices(device: Device, dtype: np.dtype[np.floating], block: CellBlock) -> Floats:
    """[cell, column, row], on the host."""
    size = block.formulas.nodes * block.formulas.components
    count = block.mesh.cell_count
    out = device.empty(count * size * size, dtype)
    device.run(_column_of_cell(block.formulas, block.reader), count * size, block.on(device, dtype), out)
    return device.download(out).reshape(count, size, size)


def add_lumped_masses(device: Device, block: CellBlock, at_nodes: Array) -> None:
    """For a block of a `Mass` with one component."""
    mesh = block.mesh
    masses = device.empty(mesh.cell_count * block.formulas.nodes, _DOUBLE)
    kernel = _lumping(block.formulas, block.reader, block.element.kind.is_quadratic)
    device.run(kernel, mesh.cell_count, block.on(device, _DOUBLE), masses)
    device.run(adding_to_nodes(1), mesh.node_count, mesh.adjacency_on(device), masses, at_nodes)


@cache
def _column_of_cell(element: ElementFormulas, reader: CellReader) -> ForEach:
    size = element.nodes * element.components

    def store_column(item: int, block: BlockArrays, out: Array) -> None:
        index, column = wide_divide(item, size)
        cell = reader.cell(block, int64(index))
        store(out, item, element.action(cell, unit(filled(cell.parameters, 1)[0], size, column)))

    return ForEach(store_column)


@cache
def _lumping(mass: ElementFormulas, reader: CellReader, is_quadratic: bool) -> ForEach:
    nodes = mass.nodes

    def lump_cell(index: int, block: BlockArrays, out: Array) -> None:
        """m_a = sum_b M_ab. At a quadratic cell's corners that may be negative or zero, so there the diagonal is scaled
        to the cell's mass (Hinton, Rock and Zienkiewicz, 1976).
        """
        cell = reader.cell(block, index)
        diagonal = unit(0.0, nodes, -1)
        row_sums = mass.action(cell, filled(diagonal, 1))
        if is_quadratic and total(row_sums) != 0:
            for node in range(nodes):
                at_node = unit(1.0, nodes, node)
                diagonal = diagonal + mass.action(cell, at_node) * at_node
            store(out, index, diagonal * (total(row_sums) / total(diagonal)))
        else:
            store(out, index, row_sums)

    return ForEach(lump_cell)
