"""Stress or heat flux from a solution: at Gauss points, in cells and at nodes."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly.kernels.block import CellBlock
from numba_fem.assembly.kernels.internal_forces import point_stresses
from numba_fem.assembly.recovery.continuous_pressure import corner_means, has_stepped_pressure, with_continuous_pressure
from numba_fem.assembly.recovery.interfaces import worst_side
from numba_fem.assembly.recovery.strain import point_strains
from numba_fem.assembly.recovery.volumes import PLACE, point_places
from numba_fem.assembly.terms.cell_term import ALL_CELLS, subset
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.elements.cell_types import filled_out
from numba_fem.mesh.adjacency import Adjacency, build_adjacency
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, divide, int64
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import unit

_DOUBLE = np.dtype(np.float64)


class GaussValues:
    """On the device: six stresses or three fluxes, at each Gauss point of each cell, for a solution u there.

    Where cells differ in their count of points or of nodes, a short row repeats its first entry.
    """

    def __init__(self, device: Device, term: Continuum, u: Array | None) -> None:
        self.device = device
        self.term = term
        self._mesh = mesh = term.mesh
        is_stress = term.field.is_displacement
        self.width = 6 if is_stress else 3
        blocks = term.blocks()
        point_count = sum(len(block.element.rule.weights) * block.mesh.cell_count for block in blocks)
        needed = 8 * (self.width + 1) * point_count + (8 * self.width + 56) * mesh.node_count
        device.require(needed, f"the {'stress' if is_stress else 'heat flux'} in {mesh.cell_count:,} cells")
        alike: dict[Any, list[CellBlock]] = {}
        for block in blocks:
            key = block.element.kind, len(block.element.rule.weights), has_stepped_pressure(block)
            alike.setdefault(key, []).append(block)
        self._parts = [_SamePoints(device, term, group, self.width, u) for group in alike.values()]

    @classmethod
    def of(cls, device: Device, term: Continuum, at_points: Floats) -> "GaussValues":
        """From values that are known, as `at_points` gives them."""
        values = cls(device, term, None)
        for part in values._parts:
            part.take(at_points)
        return values

    def at_points(self) -> Floats:
        return self._by_cell(_SamePoints.at_points)

    def at_cell_nodes(self) -> Floats:
        return self._by_cell(_SamePoints.at_cell_nodes)

    def blocks(self) -> list[tuple[CellBlock, Array, Ints]]:
        """Each with the array that has its values, and its cells' rows in that, or none if they are in order."""
        return [(block, part._values, rows) for part in self._parts for block, rows in part._blocks]

    def strains(self, is_mechanical: bool = False) -> "GaussValues":
        """Those that give these stresses by the linear laws. A mechanical strain leaves out the thermal one."""
        strains = copy(self)
        strains._parts = [part.strains(is_mechanical) for part in self._parts]
        return strains

    def integrals(self, density: Floats) -> Floats:
        """Over each cell, of a `density` (cells, points)."""
        integrals = np.empty(self._mesh.cell_count)
        for part in self._parts:
            volumes = self.device.download(part.places()).reshape(part.mesh.cell_count, -1, PLACE)[:, :, 3]
            integrals[part.cells] = np.einsum("cp,cp->c", volumes, density[part.cells, : volumes.shape[1]])
        return integrals * self._mesh.length_unit**3

    def in_cells(self) -> Floats:
        """The mean over each cell's points."""
        return self._by_cell(lambda part: part.in_cells()[:, None])[:, 0]

    def at_nodes(self, traits: Floats | None = None) -> Floats:
        """Extrapolated to each cell's nodes, and averaged over the cells at a node whose `traits` are alike."""
        parts = self._parts
        if len(parts) == 1:
            return parts[0].at_nodes(traits)
        if not parts:
            return np.zeros((self._mesh.node_count, self.width))
        # With cells of several kinds, each node of each cell is taken as a cell that has one node and one point.
        device = self.device
        nodes = np.concatenate([part.mesh.cells.ravel() for part in parts])
        adjacency = build_adjacency(device, device.upload(nodes), self._mesh.node_count)
        values = device.upload(np.concatenate([part.at_cell_nodes().ravel() for part in parts]))
        if traits is not None:
            traits = np.concatenate([traits[part.cells].repeat(part.mesh.width, axis=0) for part in parts])
        return _mean(device, adjacency, np.ones((1, 1)), values, self.width, traits)

    def corner_pressures(self, traits: Floats | None) -> Floats:
        """The `continuous_pressure.corner_means` of the cells that need them."""
        parts = [part for part in self._parts if has_stepped_pressure(part.first_block)]
        stresses = [part.at_nodes(None) for part in parts]
        return corner_means([part.first_block for part in parts], stresses, traits, self._mesh.node_count)

    def recover_pressure(self, corner_pressures: Floats) -> None:
        for part in self._parts:
            if has_stepped_pressure(part.first_block):
                part.recover_pressure(corner_pressures)

    def _by_cell(self, rows_of: Callable[["_SamePoints"], Floats]) -> Floats:
        found = [rows_of(part) for part in self._parts]
        if len(found) == 1:
            return found[0]
        whole = np.empty((self._mesh.cell_count, max((rows.shape[1] for rows in found), default=1), self.width))
        for part, rows in zip(self._parts, found, strict=True):
            whole[part.cells] = filled_out(rows, whole.shape[1])
        return whole


class _SamePoints:
    """The values in blocks that have the same type and Gauss points, in one array. A stepped pressure has one block."""

    def __init__(self, device: Device, term: Continuum, blocks: list[CellBlock], width: int, u: Array | None) -> None:
        self._device = device
        self._width = width
        self.first_block = blocks[0]
        self._element = blocks[0].element
        self.mesh = blocks[0].mesh
        self.cells = blocks[0].cells
        places = [np.empty(0, np.int64)]
        if (
            len(blocks) > 1
            and sum(block.mesh.cell_count for block in blocks) == term.mesh.cell_count
            and len(term.mesh.types) == 1
        ):
            self.mesh = term.mesh
            self.cells = ALL_CELLS
            places = [block.cells for block in blocks]
        elif len(blocks) > 1:
            self.cells = np.sort(np.concatenate([block.cells for block in blocks]))
            self.mesh = subset(term.mesh, self._element.kind, self.cells)
            places = [np.searchsorted(self.cells, block.cells) for block in blocks]

        self._term = term
        self._blocks = list(zip(blocks, places, strict=True))

        if u is None:
            return
        points = len(self._element.rule.weights)
        self._values = device.empty(points * width * self.mesh.cell_count, _DOUBLE)
        for block, its_places in self._blocks:
            assert block.law is not None
            basis = device.pick(cpu=block.basis, gpu=block.compact_basis)
            kernel = point_stresses(block.element, block.law, basis, block.reader)
            arrays = term.true_arrays(device, block)
            thermal = term.thermal_arrays(device, block)
            rows = device.upload(its_places)
            device.run(kernel, block.mesh.cell_count, arrays, u, thermal, rows, points, self._values)

    def at_points(self) -> Floats:
        return self._device.download(self._values).reshape(-1, len(self._element.rule.weights), self._width)

    def strains(self, is_mechanical: bool) -> "_SamePoints":
        device = self._device
        term = replace(self._term, heating=None) if is_mechanical else self._term
        strains = copy(self)
        strains._values = device.empty(self._values.size, _DOUBLE)
        for block, places in self._blocks:
            assert block.law is not None
            kernel = point_strains(block.law, block.tabulated_basis, block.reader)
            inputs = term.true_arrays(device, block), self._values, term.thermal_arrays(device, block)
            device.run(kernel, block.mesh.cell_count, *inputs, device.upload(places), strains._values)
        return strains

    def places(self) -> Array:
        """A `PLACE` for each point."""
        device = self._device
        out = device.empty(PLACE * len(self._element.rule.weights) * self.mesh.cell_count, _DOUBLE)
        for block, places in self._blocks:
            kernel = point_places(block.tabulated_basis, block.reader)
            device.run(kernel, block.mesh.cell_count, self._term.true_arrays(device, block), device.upload(places), out)
        return out

    def take(self, at_points: Floats) -> None:
        own = at_points[self.cells, : len(self._element.rule.weights)]
        self._values = self._device.upload(np.ascontiguousarray(own))

    def recover_pressure(self, corner_pressures: Floats) -> None:
        stress = with_continuous_pressure(self.first_block, self.at_points(), corner_pressures)
        self._values = self._device.upload(stress.reshape(-1))

    def at_cell_nodes(self) -> Floats:
        return self._element.extrapolation @ self.at_points()

    def at_nodes(self, traits: Floats | None) -> Floats:
        adjacency = self.mesh.adjacency_on(self._device)
        return _mean(self._device, adjacency, self._element.extrapolation, self._values, self._width, traits)

    def in_cells(self) -> Floats:
        """Each cell is taken as a node that only it has."""
        device = self._device
        starts = np.arange(self.mesh.cell_count + 1)
        adjacency = Adjacency(starts=device.upload(starts), uses=device.upload(starts[:-1].astype(np.uint32)))
        weights = self._element.rule.weights
        return _mean(device, adjacency, weights[None] / weights.sum(), self._values, self._width)


def _mean(
    device: Device, adjacency: Adjacency, table: Floats, values: Array, width: int, traits: Floats | None = None
) -> Floats:
    count = adjacency.starts.size - 1
    uses = adjacency, device.upload(table), table.shape, values
    out = device.empty(count * width, _DOUBLE)
    device.run(_mean_at_node(width), count, *uses, out)
    if traits is not None:
        device.run(worst_side(width), count, *uses, device.upload(traits), traits.shape[1], out)
    return device.download(out).reshape(-1, width)


@cache
def _mean_at_node(width: int) -> ForEach:
    def mean_at_node(
        node: int, adjacency: Adjacency, table: Array, shape: tuple[int, int], values: Array, out: Array
    ) -> None:
        """In each cell at the node, the node's row of `table` combines the values at the Gauss points."""
        first = adjacency.starts[node]
        stop = adjacency.starts[node + 1]
        sums = unit(0.0, width, 0)
        nodes, count = shape
        for place in range(first, stop):
            cell, corner = divide(adjacency.uses[place], nodes)
            for point in range(count):
                share = load(table, corner * count + point, 1)[0]
                sums = sums + load(values, int64(cell) * count + point, width) * share
        store(out, node, sums * (1 / max(stop - first, 1)))

    return ForEach(mean_at_node)
