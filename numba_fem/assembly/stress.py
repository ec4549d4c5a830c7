"""Stress or heat flux from a solution: at Gauss points, in cells and at nodes. Also the forces of thermal strain."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.elements import hex8
from numba_fem.elements.derived import Derived
from numba_fem.elements.gauss import corner_forces
from numba_fem.elements.materials import Scaling
from numba_fem.elements.physics import Physics
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.corners import corner_points, relative_corners
from numba_fem.mesh.grid import Floats
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.access import load, store
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array, Vec, int64, jitable
from numba_fem.runtime.kernel import ForEach
from numba_fem.runtime.vec import unit, vec

_DOUBLE = np.dtype(np.float64)


class Heating(NamedTuple):
    rise: Floats  # of the temperature, at each node
    expansion: Any  # a number, or one a cell


class _Geometry(NamedTuple):
    points: Array
    cells: Array
    per_unit: float


class _Swelling(NamedTuple):
    """As in `Moduli`, a step of 0 makes an array a constant."""

    rise: Array
    rise_step: int
    expansion: Array
    expansion_step: int


class GaussValues:
    """On the device: six stresses or three fluxes, at each Gauss point of each cell."""

    def __init__(self, device: Device, mesh: Mesh, material: Derived, field: Floats, heating: Heating | None) -> None:
        self._device, self._mesh, self.width = device, mesh, 6 if material.physics.components == 3 else 3
        needed = (64 * self.width + 64) * mesh.cell_count + (8 * self.width + 56) * mesh.node_count
        device.require(needed, f"the {'stress' if self.width == 6 else 'heat flux'} in {mesh.cell_count:,} cells")
        self._geometry = _Geometry(mesh.points_on(device), mesh.cells_on(device), np.float64(1 / mesh.length_unit))
        self.values = device.zeros(8 * self.width * mesh.cell_count, _DOUBLE)
        rise, expansion = heating or (np.zeros(1), 0.0)
        by_cell = device.upload(np.ravel(expansion * mesh.length_unit)), np.ndim(expansion)
        swelling, field = _Swelling(device.upload(rise), int(heating is not None), *by_cell), device.upload(field)
        for term in material.terms():
            moduli = upload_moduli(device, _DOUBLE, mesh, term, Scaling(1 / mesh.length_unit, np.zeros(1)))
            kernel = _cell_values(term.physics)
            device.run(kernel, mesh.cell_count, self._geometry, moduli, field, swelling, self.values)

    def at_points(self) -> Floats:
        return self._device.download(self.values).reshape(-1, 8, self.width)

    def at_nodes(self) -> Floats:
        """Extrapolated to each cell's corners, and averaged over the cells at a node."""
        adjacency = self._mesh.adjacency_on(self._device)
        return self._combined(adjacency, hex8.EXTRAPOLATION, True, self.values, self.width)

    def in_cells(self) -> Floats:
        """The mean over each cell's points."""
        starts = np.arange(self._mesh.cell_count + 1)
        adjacency = Adjacency(self._device.upload(starts), self._device.upload((8 * starts[:-1]).astype(np.uint32)))
        return self._combined(adjacency, np.full((8, 8), 1 / 8), True, self.values, self.width)

    def nodal_forces(self) -> Floats:
        """Those that balance the stresses."""
        device, mesh = self._device, self._mesh
        forces, factor = device.empty(24 * mesh.cell_count, _DOUBLE), hex8.SLOPE**3 * mesh.length_unit**2
        device.run(_cell_forces, mesh.cell_count, self._geometry, self.values, forces)
        return self._combined(mesh.adjacency_on(device), factor * np.eye(8), False, forces, 3)

    def _combined(self, adjacency: Adjacency, table: Floats, is_mean: bool, values: Array, width: int) -> Floats:
        device, count = self._device, adjacency.starts.size - 1
        out = device.empty(count * width, _DOUBLE)
        device.run(_sum_of_uses(width), count, adjacency, device.upload(table), int(is_mean), values, out)
        return device.download(out).reshape(-1, width)


@jitable
def _corners(geometry: _Geometry, cell: int) -> hex8.Eight:
    points, cells, per_unit = geometry
    return relative_corners((corner_points((points, cells, cell)), per_unit, points))


@jitable
def _thermal_strain(corner: int, source: tuple[_Swelling, Vec, int]) -> Vec:
    swelling, nodes, cell = source
    expansion = load(swelling.expansion, cell * swelling.expansion_step, 1)
    return load(swelling.rise, nodes[corner] * swelling.rise_step, 1) * expansion


_thermal_strains = hex8.at_corners(_thermal_strain)


@cache
def _cell_values(physics: Physics) -> ForEach:
    components, at_points = physics.components, physics.at_points
    assert at_points is not None

    @jitable
    def value(corner: int, source: tuple[Array, Vec]) -> Vec:
        return load(source[0], source[1][corner], components)

    corner_values = hex8.at_corners(value)

    def cell_values(
        cell: int, geometry: _Geometry, moduli: Moduli, field: Array, swelling: _Swelling, out: Array
    ) -> None:
        nodes, (modulus, ratio) = load(geometry.cells, cell, 8), moduli_of(moduli, cell)
        if modulus:  # or it has another formulation
            strains = _thermal_strains((swelling, nodes, cell))
            found = at_points(_corners(geometry, cell), corner_values((field, nodes)), strains, modulus, ratio)
            for point in range(8):
                store(out, 8 * cell + point, found[point])

    return ForEach(cell_values)


@jitable
def _tensor(point: int, source: tuple[Array, int]) -> Vec:
    s = load(source[0], 8 * source[1] + point, 6)
    return vec(s[0], s[3], s[5], s[3], s[1], s[4], s[5], s[4], s[2])


_tensors = hex8.at_corners(_tensor)


@ForEach
def _cell_forces(cell: int, geometry: _Geometry, stresses: Array, out: Array) -> None:
    forces = corner_forces(hex8.slopes(_corners(geometry, cell)), _tensors((stresses, cell)))
    for corner in range(8):
        store(out, 8 * cell + corner, forces[corner])


@cache
def _sum_of_uses(width: int) -> ForEach:
    def sum_of_uses(node: int, adjacency: Adjacency, table: Array, is_mean: int, values: Array, out: Array) -> None:
        """Each use's corner chooses the row of `table` that combines its cell's eight values."""
        first, stop, sums = adjacency.starts[node], adjacency.starts[node + 1], unit(0.0, width, 0)
        for place in range(first, stop):
            use = int64(adjacency.uses[place])
            for point in range(8):
                sums = sums + load(values, (use & ~7) + point, width) * load(table, (use & 7) * 8 + point, 1)[0]
        store(out, node, sums * (1 / max(stop - first, 1) if is_mean else 1.0))

    return ForEach(sum_of_uses)
