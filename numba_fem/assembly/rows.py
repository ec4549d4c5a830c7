"""Entries of the matrix, a row at a time.

A row sums its node's cells in a fixed order with no atomics, so every run gives the same bits.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly import described_rows, hex8_rows
from numba_fem.assembly.groups import Group
from numba_fem.linalg.sparse import Pattern
from numba_fem.materials.material import Material
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, Vec, divide
from numba_fem.runtime.lang.kernel import ForEach


def block_values(device: Device, dtype: np.dtype[Any], group: Group, term: Material, pattern: Pattern) -> Array:
    return (hex8_rows if group.is_tuned else described_rows).block_values(device, dtype, group, term, pattern)


def diagonal(device: Device, dtype: np.dtype[Any], group: Group, term: Material) -> Array:
    mesh = group.mesh
    components = term.physics.components
    rows, model = (hex8_rows if group.is_tuned else described_rows).element_rows(device, dtype, group, term)
    result = device.empty(mesh.node_count * components, dtype)
    kernel = _diagonal_entry(group.element.kind.node_count, components, *rows, result.dtype.type)
    device.run(kernel, result.size, mesh.cells_on(device), mesh.adjacency_on(device), model, result)
    return result


@cache
def _diagonal_entry(
    width: int, components: int, element_row: Callable[..., Any], by_node: Callable[..., Vec], real: Any
) -> ForEach:
    """element_row(use, component, model) gives a row of a cell's matrix, and by_node(row, corner) a part of it."""

    def diagonal_entry(index: int, cells: Array, adjacency: Adjacency, model: Any, out: Array) -> None:
        node = index // components
        component = index % components
        use_starts, uses = adjacency
        entry = real(0)
        for place in range(use_starts[node], use_starts[node + 1]):
            use = int(uses[place])
            row = element_row(use, component, model)
            nodes = load(cells, divide(use, width)[0], width)
            for corner in range(width):  # a degenerate cell has the node at more than one
                entry += by_node(row, corner)[component] if nodes[corner] == node else real(0)
        out[index] = entry

    return ForEach(diagonal_entry)
