"""From the stress or the heat flux at the Gauss points to the nodes, in PyTorch's own operations."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_fem.analysis.model import Model
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.torch.sparse_map import SparseMap


class _Extrapolation(NamedTuple):
    """Of the cells that have one element."""

    cells: Ints | slice
    matrix: Floats  # [node, point], for those of the cell's nodes that the user's mesh may have
    to_nodes: SparseMap  # from [cell, node], with the weights of the mean


class StressMaps:
    """Its arguments are flat, as a state's `gauss_stress` is."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._shape = model.mesh.cell_count, -1, 6 if model.field.is_displacement else 3

    def filled_out(self, at_points: Tensor) -> Tensor:
        """(cells, points, components). A cell that has fewer points than another repeats its first."""
        rows = at_points.reshape(self._shape)
        if self._point_counts.min() == rows.shape[1]:
            return rows
        is_own = np.arange(rows.shape[1]) < self._point_counts[:, None]
        return torch.where(torch.as_tensor(is_own[:, :, None], device=rows.device), rows, rows[:, :1])

    def at_nodes(self, at_points: Tensor) -> Tensor:
        """At the user's nodes."""
        rows = at_points.reshape(self._shape)
        parts = []
        for cells, matrix, to_nodes in self._extrapolations:
            at_cell_nodes = torch.tensor(matrix, device=rows.device) @ rows[cells, : matrix.shape[1]]
            parts.append(to_nodes(at_cell_nodes.flatten(end_dim=1)))
        return sum(parts[1:], parts[0])[: self._model.given.node_count]

    @cached_property
    def _point_counts(self) -> Ints:
        counts = np.empty(self._model.mesh.cell_count, np.int64)
        for block in self._model.stiffness.blocks():
            counts[block.cells] = len(block.element.rule.weights)
        return counts

    @cached_property
    def _extrapolations(self) -> list[_Extrapolation]:
        blocks = self._model.stiffness.blocks()
        size = self._model.mesh.node_count
        uses = sum(np.bincount(block.mesh.cells.ravel(), minlength=size) for block in blocks)
        found = []
        for block in blocks:
            nodes = block.mesh.cells.ravel()
            mean = SparseMap(size, rows=nodes, columns=np.arange(len(nodes)), weights=1 / np.take(uses, nodes))
            found.append(_Extrapolation(cells=block.cells, matrix=block.element.extrapolation, to_nodes=mean))
        return found


def von_mises(stress: Tensor) -> Tensor:
    """As a norm, whose gradient at zero is zero: a square root's would be NaN."""
    normal = stress[..., :3]
    parts = (normal - normal.roll(1, dims=-1)) * 0.5**0.5, stress[..., 3:] * 3**0.5
    return torch.linalg.vector_norm(torch.cat(parts, dim=-1), dim=-1)
