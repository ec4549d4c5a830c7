"""Stress or heat flux from a solution: at Gauss points, in cells and at nodes. Also the forces of thermal strain."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly import gauss_kernels as kernels
from numba_fem.assembly.described import Described, adding_uses
from numba_fem.assembly.groups import Group, groups_of
from numba_fem.assembly.interfaces import worst_side
from numba_fem.assembly.moduli import upload_moduli
from numba_fem.assembly.pressure_recovery import corner_means, has_stepped_pressure, with_continuous_pressure
from numba_fem.elements import hex8
from numba_fem.elements.cell_types import filled_out
from numba_fem.elements.derived import Derived
from numba_fem.materials.material import Scaling
from numba_fem.mesh.adjacency import Adjacency, build_adjacency
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, divide, int64
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import unit

_DOUBLE = np.dtype(np.float64)


class Heating(NamedTuple):
    rise: Floats  # of the temperature, at each node
    expansion: Any  # a number, or one a cell


class GaussValues:
    """On the device: six stresses or three fluxes, at each Gauss point of each cell.

    Where cells differ in their count of points or of nodes, a short row repeats its first entry.
    """

    def __init__(self, device: Device, mesh: Mesh, material: Derived, field: Array, heating: Heating | None) -> None:
        self._mesh = mesh
        self._width = 6 if material.physics.components == 3 else 3
        groups = groups_of(mesh, material)
        needed = sum(
            8 * (self._width + 1) * len(group.element.rule.weights) * group.mesh.cell_count for group in groups
        )
        name = "stress" if self._width == 6 else "heat flux"
        device.require(needed + (8 * self._width + 56) * mesh.node_count, f"the {name} in {mesh.cell_count:,} cells")
        self._device = device
        self._parts = [_InGroup(device, group, self._width, field, heating) for group in groups]

    def at_points(self) -> Floats:
        return self._by_cell(_InGroup.at_points)

    def at_cell_nodes(self) -> Floats:
        return self._by_cell(_InGroup.at_cell_nodes)

    def in_cells(self) -> Floats:
        """The mean over each cell's points."""
        return self._by_cell(lambda part: part.in_cells()[:, None])[:, 0]

    def at_nodes(self, traits: Floats | None = None) -> Floats:
        """Extrapolated to each cell's nodes, and averaged over the cells at a node whose `traits` are alike."""
        if len(self._parts) == 1:
            return self._parts[0].at_nodes(traits)
        if not self._parts:
            return np.zeros((self._mesh.node_count, self._width))
        # Cells of several kinds are taken as their uses of nodes, each like a cell with one node and one point.
        device = self._device
        groups = [part.group for part in self._parts]
        nodes = np.concatenate([group.mesh.cells.ravel() for group in groups])
        adjacency = build_adjacency(device, device.upload(nodes), self._mesh.node_count)
        values = device.upload(np.concatenate([part.at_cell_nodes().ravel() for part in self._parts]))
        if traits is not None:
            traits = np.concatenate([traits[group.cells].repeat(group.mesh.width, axis=0) for group in groups])
        return _mean(device, adjacency, np.ones((1, 1)), values, self._width, traits)

    def corner_pressures(self, traits: Floats | None) -> Floats:
        """The `pressure_recovery.corner_means` of the cells that need them."""
        parts = [part for part in self._parts if has_stepped_pressure(part.group)]
        stresses = [part.at_nodes(None) for part in parts]
        return corner_means([part.group for part in parts], stresses, traits, self._mesh.node_count)

    def recover_pressure(self, corner_pressures: Floats) -> None:
        for part in self._parts:
            if has_stepped_pressure(part.group):
                part.recover_pressure(corner_pressures)

    def nodal_forces(self) -> Floats:
        """Those that balance the stresses."""
        return sum((part.nodal_forces() for part in self._parts), np.zeros((self._mesh.node_count, 3)))

    def work_on(self, field: Floats) -> Floats:
        """Of each cell's share of `nodal_forces`."""
        work = np.empty(self._mesh.cell_count)
        for part in self._parts:
            work[part.group.cells] = part.work_on(field)
        return work

    def _by_cell(self, rows_of: Callable[["_InGroup"], Floats]) -> Floats:
        found = [rows_of(part) for part in self._parts]
        if len(found) == 1:
            return found[0]
        whole = np.empty((self._mesh.cell_count, max((rows.shape[1] for rows in found), default=1), self._width))
        for part, rows in zip(self._parts, found, strict=True):
            whole[part.group.cells] = filled_out(rows, whole.shape[1])
        return whole


class _InGroup:
    def __init__(self, device: Device, group: Group, width: int, field: Array, heating: Heating | None) -> None:
        self._device = device
        self.group = group
        self._width = width
        mesh = group.mesh
        self._count = len(group.element.rule.weights)
        per_unit = 1 / mesh.length_unit
        self._values = device.zeros(self._count * width * mesh.cell_count, _DOUBLE)
        rise, expansion = heating or (np.zeros(1), 0.0)
        scaled = (np.asarray(expansion)[group.cells] if np.ndim(expansion) else expansion) * mesh.length_unit
        by_cell = device.upload(np.ravel(scaled)), np.ndim(expansion)
        inputs = field, kernels.Swelling(device.upload(rise), int(heating is not None), *by_cell), self._values
        self._cells: Any
        if group.is_tuned:
            self._cells = kernels.Geometry(mesh.points_on(device), mesh.cells_on(device), np.float64(per_unit))
            for term in group.material.terms():
                moduli = upload_moduli(device, _DOUBLE, mesh, term, Scaling(per_unit, np.zeros(1)))
                device.run(kernels.hex8_values(term.physics), mesh.cell_count, self._cells, moduli, *inputs)
        else:
            cells = Described(group, group.material)
            self._cells = cells.on(device, _DOUBLE, per_unit)
            kernel = kernels.described_values(cells.nodes, cells.components, cells.formulas)
            device.run(kernel, mesh.cell_count, self._cells, *inputs)

    def at_points(self) -> Floats:
        return self._device.download(self._values).reshape(-1, self._count, self._width)

    def recover_pressure(self, corner_pressures: Floats) -> None:
        stress = with_continuous_pressure(self.group, self.at_points(), corner_pressures)
        self._values = self._device.upload(stress.reshape(-1))

    def at_cell_nodes(self) -> Floats:
        return self.group.element.fit @ self.at_points()

    def at_nodes(self, traits: Floats | None) -> Floats:
        adjacency = self.group.mesh.adjacency_on(self._device)
        return _mean(self._device, adjacency, self.group.element.fit, self._values, self._width, traits)

    def in_cells(self) -> Floats:
        starts = np.arange(self.group.mesh.cell_count + 1)
        weights = self.group.element.rule.weights
        adjacency = Adjacency(self._device.upload(starts), self._device.upload(starts[:-1].astype(np.uint32)))
        return _mean(self._device, adjacency, weights[None] / weights.sum(), self._values, self._width)

    def nodal_forces(self) -> Floats:
        device = self._device
        mesh = self.group.mesh
        forces, factor = self._cell_forces()
        out = device.zeros(3 * mesh.node_count, _DOUBLE)
        device.run(adding_uses(3), mesh.node_count, mesh.adjacency_on(device), forces, out)
        return device.download(out).reshape(-1, 3) * factor

    def work_on(self, field: Floats) -> Floats:
        forces, factor = self._cell_forces()
        values = field[self.group.mesh.cells]
        return np.einsum("cni,cni->c", self._device.download(forces).reshape(values.shape), values) * factor

    def _cell_forces(self) -> tuple[Array, float]:
        """At each node of each cell, and the factor that they lack."""
        device = self._device
        mesh = self.group.mesh
        forces = device.empty(3 * mesh.width * mesh.cell_count, _DOUBLE)
        kernel = kernels.hex8_forces if self.group.is_tuned else kernels.described_forces(mesh.width)
        device.run(kernel, mesh.cell_count, self._cells, self._values, forces)
        return forces, mesh.length_unit**2 * (hex8.SLOPE**3 if self.group.is_tuned else 1)


def _mean(
    device: Device, adjacency: Adjacency, table: Floats, values: Array, width: int, traits: Floats | None = None
) -> Floats:
    count = adjacency.starts.size - 1
    uses = adjacency, device.upload(table), table.shape, values
    out = device.empty(count * width, _DOUBLE)
    device.run(_mean_of_uses(width), count, *uses, out)
    if traits is not None:
        device.run(worst_side(width), count, *uses, device.upload(traits), out)
    return device.download(out).reshape(-1, width)


@cache
def _mean_of_uses(width: int) -> ForEach:
    def mean_of_uses(
        node: int, adjacency: Adjacency, table: Array, shape: tuple[int, int], values: Array, out: Array
    ) -> None:
        """Each use's corner chooses the row of `table` that combines the values at its cell's points."""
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

    return ForEach(mean_of_uses)
