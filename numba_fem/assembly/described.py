"""Cells of any element on a device, and the product with their matrices. Kernels work from the element's tables."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.groups import Group
from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.elements.catalogue import Points
from numba_fem.elements.isoparametric import Cell, Formulas, Product, mass_product, stiffness_formulas, stiffness_row
from numba_fem.elements.laws import LAWS, ROW
from numba_fem.materials.anisotropic import Composite
from numba_fem.materials.material import Inertia, Material, Scaling
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.corners import gathering
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder
from numba_fem.runtime.lang.vec import filled, narrowed, tiled


class Cells(NamedTuple):
    """As in `Moduli`, a step of 0 makes an array a constant. The moduli's table has the laws."""

    points: Array
    cells: Array
    per_unit: float  # 1 / length unit
    moduli: Moduli
    law: Array
    law_step: int
    origins: Array
    rule: Points


class Described:
    """One of a group's terms: its stiffness, or a mass."""

    def __init__(self, group: Group, term: Material) -> None:
        self._group = group
        self._term = term
        self.mesh = group.mesh
        self.nodes = group.element.kind.node_count
        self.components = term.physics.components
        self._is_mass = isinstance(getattr(term, "original", term), Inertia)
        self._law = LAWS[self.components, bool(np.any(group.material.law))]
        self._has_bubbles = group.element.has_bubbles and self.components == 3
        self._is_mixed = group.element.pressure_axes is not None

    @property
    def formulas(self) -> Formulas:
        return stiffness_formulas(self.nodes, self._law, self._has_bubbles, self._is_mixed)

    @property
    def row(self) -> Callable[..., Vec] | None:
        """The `stiffness_row`, where there is one."""
        if self._is_mass or self._has_bubbles or self._is_mixed:
            return None
        return stiffness_row(self.nodes, self.components, self._law)

    @property
    def product(self) -> Product:
        return mass_product(self.nodes) if self._is_mass else self.formulas.product

    def on(self, device: Device, dtype: np.dtype[Any], factor: float | None = None) -> Cells:
        """The default `factor` on the modulus gives the true matrix."""
        mesh, _, material, element, _ = self._group
        source = material.original
        unit = mesh.length_unit
        laws, origins = (source.laws, source.origins) if isinstance(source, Composite) else (np.zeros(ROW), np.zeros(3))
        scaling = Scaling(factor or (unit**3 if self._is_mass else unit), laws)
        moduli = upload_moduli(device, dtype, mesh, self._term, scaling)
        rule = element.for_stiffness
        law = device.upload(np.asarray(material.law, np.int32).reshape(-1)), np.ndim(material.law)
        tables = Points(*(device.upload(t.astype(dtype)) for t in (element.for_mass if self._is_mass else rule)))
        geometry = mesh.points_on(device), mesh.cells_on(device), np.float64(1 / unit)
        return Cells(*geometry, moduli, *law, device.upload(origins), tables)


def launches_on_cpu(device: Device, cells: Described, vector: Placeholder) -> list[Launch]:
    """They add the product to their result. The cells' forces pass through an array, so calls must take turns."""
    mesh = cells.mesh
    kernel = _cell_product(cells.nodes, cells.components, cells.product.action)
    forces = device.empty(mesh.cell_count * cells.nodes * cells.components, vector.dtype)
    adding = adding_uses(cells.components), mesh.node_count, mesh.adjacency_on(device), forces
    return [
        device.bind(kernel, mesh.cell_count, cells.on(device, vector.dtype), forces, replace(vector, which=0)),
        device.bind(*adding, replace(vector, which=1)),
    ]


@cache
def cell_reader(nodes: int) -> Callable[[Cells, int], Cell]:
    gather = gathering(nodes, 3)

    @jitable
    def read_cell(source: Cells, cell: int) -> Cell:
        """Subtracting in float64 keeps float32 accurate however far the mesh is from the origin."""
        mine = tail(source.cells, cell * nodes)
        table = source.moduli.table
        first = load(source.points, load(mine, 0, 1)[0], 3)
        law = load(source.law, cell * source.law_step, 1)[0]
        places = narrowed((gather(source.points, mine) - tiled(first, nodes)) * source.per_unit, table)
        start = narrowed((first - load(source.origins, law, 3)) * source.per_unit, table)
        modulus, ratio = moduli_of(source.moduli, cell)
        return places, start, (modulus, ratio, tail(table, law * ROW))

    return read_cell


@cache
def _cell_product(nodes: int, components: int, action: Callable[..., Vec]) -> ForEach:
    read_cell = cell_reader(nodes)
    gather = gathering(nodes, components)

    def cell_product(index: int, source: Cells, forces: Array, x: Array) -> None:
        cell = read_cell(source, index)
        values = gather(x, tail(source.cells, index * nodes))
        store(forces, index, action(cell, values, source.rule) if cell[2][0] else filled(values, 0))

    return ForEach(cell_product)


@cache
def adding_uses(width: int) -> ForEach:
    def add_uses(node: int, adjacency: Adjacency, rows: Array, out: Array) -> None:
        """`rows` has one for each node of each cell."""
        sums = load(out, node, width)
        for place in range(adjacency.starts[node], adjacency.starts[node + 1]):
            sums = sums + load(rows, load(adjacency.uses, place, 1)[0], width)
        store(out, node, sums)

    return ForEach(add_uses)
