"""A continuous pressure in mixed cells that have triangular faces, and in tri6.

The pressure that they solve with is constant over a tetrahedron or a triangle, and in a confined part it alternates
from cell to cell. Its means at the corners do not, so results show the linear field through those.
"""

import numpy as np

from numba_fem.assembly.formulas.pressure import projected_share
from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.recovery.interfaces import are_between_materials
from numba_fem.elements.cell_types import (
    PYRAMID5,
    PYRAMID13,
    PYRAMID14,
    TET4,
    TET10,
    TRI3,
    TRI6,
    WEDGE6,
    WEDGE15,
    WEDGE18,
)
from numba_fem.runtime.host.arrays import Floats

# Each with the type whose shape functions give its continuous pressure.
STEPPED = {TRI6: TRI3, TET10: TET4, PYRAMID13: PYRAMID5, PYRAMID14: PYRAMID5, WEDGE15: WEDGE6, WEDGE18: WEDGE6}


def has_stepped_pressure(block: CellBlock) -> bool:
    return block.element.pressure_axes is not None and block.element.kind in STEPPED


def corner_means(blocks: list[CellBlock], nodal_stresses: list[Floats], traits: Floats | None, count: int) -> Floats:
    """The mean normal stress at each of `count` nodes, from each block's own. NaN where their materials differ."""
    sums = np.zeros(count)
    uses = np.zeros(count)
    corners = [block.mesh.cells[:, : block.element.kind.corner_count] for block in blocks]
    for nodes, stress in zip(corners, nodal_stresses, strict=True):
        own_uses = np.bincount(nodes.ravel(), minlength=count)
        sums += own_uses * stress[:, :3].mean(axis=1)
        uses += own_uses
    means = sums / np.maximum(uses, 1)
    if traits is not None and blocks:
        by_use = [traits[block.cells].repeat(block.element.kind.corner_count, axis=0) for block in blocks]
        means[are_between_materials(np.concatenate(corners, axis=None), np.concatenate(by_use), count)] = np.nan
    return means


def with_continuous_pressure(block: CellBlock, stress: Floats, means: Floats) -> Floats:
    """`stress` is (cells, points, 6). Where `means` is NaN, a cell keeps its own value at that corner."""
    element = block.element
    linear = STEPPED[element.kind]
    own = stress[:, :, :3].mean(axis=2)
    at_corners = means[block.mesh.cells[:, : linear.node_count]]
    at_corners = np.where(np.isnan(at_corners), own @ element.extrapolation[: linear.node_count].T, at_corners)
    continuous = at_corners @ linear.shape.values(element.rule.points).T
    share = np.reshape(projected_share(block.parameters[1]), (-1, 1))
    return stress + (share * (continuous - own))[:, :, None] * [1, 1, 1, 0, 0, 0]
