"""Kernels from a solution to the stress or heat flux at a cell's Gauss points, and from stress to nodal forces."""

from functools import cache
from typing import NamedTuple

from numba_fem.assembly.described import Cells, cell_reader
from numba_fem.assembly.moduli import Moduli, moduli_of
from numba_fem.elements import hex8
from numba_fem.elements.gauss import corner_forces
from numba_fem.elements.isoparametric import Formulas, forces_of_flux
from numba_fem.elements.physics import Physics
from numba_fem.mesh.corners import corner_points, gathering, relative_corners
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import filled, unit, vec


class Geometry(NamedTuple):
    points: Array
    cells: Array
    per_unit: float


class Swelling(NamedTuple):
    """As in `Moduli`, a step of 0 makes an array a constant."""

    rise: Array
    rise_step: int
    expansion: Array
    expansion_step: int


@jitable
def corners_of(geometry: Geometry, cell: int) -> hex8.Eight:
    points, cells, per_unit = geometry
    return relative_corners((corner_points((points, cells, cell)), per_unit, points))


@jitable
def _thermal_strain(corner: int, source: tuple[Swelling, Vec, int]) -> Vec:
    swelling, nodes, cell = source
    expansion = load(swelling.expansion, cell * swelling.expansion_step, 1)
    return load(swelling.rise, nodes[corner] * swelling.rise_step, 1) * expansion


_thermal_strains = hex8.at_corners(_thermal_strain)


@cache
def hex8_values(physics: Physics) -> ForEach:
    components = physics.components
    at_points = physics.at_points
    assert at_points is not None

    @jitable
    def value(corner: int, source: tuple[Array, Vec]) -> Vec:
        return load(source[0], source[1][corner], components)

    corner_values = hex8.at_corners(value)

    def cell_values(
        cell: int, geometry: Geometry, moduli: Moduli, field: Array, swelling: Swelling, out: Array
    ) -> None:
        nodes = load(geometry.cells, cell, 8)
        modulus, ratio = moduli_of(moduli, cell)
        if modulus:  # or it has another formulation
            strains = _thermal_strains((swelling, nodes, cell))
            found = at_points(corners_of(geometry, cell), corner_values((field, nodes)), strains, modulus, ratio)
            for point in range(8):
                store(out, 8 * cell + point, found[point])

    return ForEach(cell_values)


@jitable
def _nine(s: Vec) -> Vec:
    return vec(s[0], s[3], s[5], s[3], s[1], s[4], s[5], s[4], s[2])


@jitable
def _tensor(point: int, source: tuple[Array, int]) -> Vec:
    return _nine(load(source[0], 8 * source[1] + point, 6))


_tensors = hex8.at_corners(_tensor)


@ForEach
def hex8_forces(cell: int, geometry: Geometry, stresses: Array, out: Array) -> None:
    forces = corner_forces(hex8.slopes(corners_of(geometry, cell)), _tensors((stresses, cell)))
    for corner in range(8):
        store(out, 8 * cell + corner, forces[corner])


@jitable
def _six(tensor: Vec) -> Vec:
    return vec(tensor[0], tensor[4], tensor[8], tensor[1], tensor[5], tensor[2])


@jitable
def _downhill(flux: Vec) -> Vec:
    return flux * -1


@cache
def described_values(nodes: int, components: int, formulas: Formulas) -> ForEach:
    _, condensed, flux_at = formulas
    shown = _six if components == 3 else _downhill
    read_cell = cell_reader(nodes)
    gather = gathering(nodes, components)
    gather_rises = gathering(nodes, 1)

    def point_values(index: int, source: Cells, field: Array, swelling: Swelling, out: Array) -> None:
        cell = read_cell(source, index)
        mine = tail(source.cells, index * nodes)
        count = source.rule.weights.size
        values = gather(field, mine)
        rises = gather_rises(swelling.rise, mine) if swelling.rise_step else unit(0.0, nodes, 0)
        strains = rises * swelling.expansion[index * swelling.expansion_step]
        bubbles = condensed(cell, values, strains, source.rule)
        for point in range(count):
            store(out, index * count + point, shown(flux_at(cell, values, strains, source.rule, bubbles, point)))

    return ForEach(point_values)


@cache
def described_forces(nodes: int) -> ForEach:
    read_cell = cell_reader(nodes)
    forces_at = forces_of_flux(nodes)

    def point_forces(index: int, source: Cells, stresses: Array, out: Array) -> None:
        places = read_cell(source, index)[0]
        count = source.rule.weights.size
        forces = filled(places, 0)
        for point in range(count):
            forces = forces + forces_at(places, source.rule, point, _nine(load(stresses, index * count + point, 6)))
        store(out, index, forces)

    return ForEach(point_forces)
