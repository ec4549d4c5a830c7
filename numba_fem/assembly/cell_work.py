"""Each cell's share of v'K u: the work that its forces for a field u do on a field v."""

from functools import cache

import numpy as np

from numba_fem.assembly.described import Cells, Described, cell_reader
from numba_fem.assembly.gauss_kernels import Geometry, corners_of
from numba_fem.assembly.groups import Group, groups_of
from numba_fem.assembly.moduli import Moduli, moduli_of, upload_moduli
from numba_fem.assembly.unstored import Voxel
from numba_fem.elements.brick import face_modes, join_faces
from numba_fem.elements.derived import Derived
from numba_fem.elements.hex8 import Eight, Four, at_corners
from numba_fem.elements.isoparametric import Formulas
from numba_fem.elements.physics import Physics
from numba_fem.linalg.multigrid.lattice import Triple, position
from numba_fem.mesh.corners import gathering
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, Real, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import total

_DOUBLE = np.dtype(np.float64)


def cell_work(device: Device, mesh: Mesh, material: Derived, u: Array, v: Array) -> Floats:
    """On any mesh. Films belong to no cell, and are left out."""
    work = np.zeros(mesh.cell_count)
    for group in groups_of(mesh, material.changed(films=None)):
        out = device.zeros(group.mesh.cell_count, _DOUBLE)
        if group.is_tuned and group.mesh.grid:
            add_brick_work(Voxel(device, _DOUBLE, group.mesh, group.material), u, v, out)
        else:
            _add_work(device, group, u, v, out)
        work[group.cells] = device.download(out)
    return work


def add_brick_work(operator: Voxel, u: Array, v: Array, out: Array) -> None:
    for term in operator.bricks:
        operator.device.run(_brick_work(term.physics), out.size, operator.grid.shape, term.moduli, u, v, out)


def _add_work(device: Device, group: Group, u: Array, v: Array, out: Array) -> None:
    mesh = group.mesh
    if not group.is_tuned:
        cells = Described(group, group.material)
        kernel = _described_work(cells.nodes, cells.components, cells.formulas)
        device.run(kernel, out.size, cells.on(device, _DOUBLE), u, v, out)
        return
    geometry = Geometry(mesh.points_on(device), mesh.cells_on(device), np.float64(1 / mesh.length_unit))
    for term in group.material.terms():
        moduli = upload_moduli(device, _DOUBLE, mesh, term, term.cell_scaling(mesh.length_unit))
        device.run(_hex8_work(term.physics), out.size, geometry, moduli, u, v, out)


@jitable
def _dot(a: Eight, b: Eight) -> Real:
    low = a[0] * b[0] + a[1] * b[1] + (a[2] * b[2] + a[3] * b[3])
    return total(low + (a[4] * b[4] + a[5] * b[5] + (a[6] * b[6] + a[7] * b[7])))


@cache
def _brick_work(physics: Physics) -> ForEach:
    width = physics.components
    action = physics.on_brick

    @jitable
    def face(field: Array, node: int, row: int) -> Four:
        near = load(field, node, width), load(field, node + 1, width)
        return face_modes(near + (load(field, node + row, width), load(field, node + row + 1, width)))

    def brick_work(cell: int, shape: Triple, moduli: Moduli, u: Array, v: Array, out: Array) -> None:
        i, j, k = position(cell, shape[0], shape[1])
        modulus, ratio = moduli_of(moduli, cell)
        row = shape[0] + 1
        layer = (shape[0] + 1) * (shape[1] + 1)
        node = int64(i) + j * row + k * layer
        forces = action(join_faces(face(u, node, row), face(u, node + layer, row)), modulus, ratio, moduli.table)
        out[np.uint64(cell)] += _dot(forces, join_faces(face(v, node, row), face(v, node + layer, row)))

    return ForEach(brick_work)


@cache
def _hex8_work(physics: Physics) -> ForEach:
    width = physics.components
    action = physics.on_cell

    @jitable
    def value(corner: int, source: tuple[Array, Vec]) -> Vec:
        return load(source[0], source[1][corner], width)

    values = at_corners(value)

    def hex8_work(cell: int, geometry: Geometry, moduli: Moduli, u: Array, v: Array, out: Array) -> None:
        nodes = load(geometry.cells, cell, 8)
        modulus, ratio = moduli_of(moduli, cell)
        if modulus:  # or it has another formulation
            forces = action(corners_of(geometry, cell), values((u, nodes)), modulus, ratio, moduli.table)
            out[cell] += _dot(forces, values((v, nodes)))

    return ForEach(hex8_work)


@cache
def _described_work(nodes: int, components: int, formulas: Formulas) -> ForEach:
    read_cell = cell_reader(nodes)
    gather = gathering(nodes, components)
    action = formulas.product.action

    def described_work(index: int, source: Cells, u: Array, v: Array, out: Array) -> None:
        mine = tail(source.cells, index * nodes)
        out[index] += total(action(read_cell(source, index), gather(u, mine), source.rule) * gather(v, mine))

    return ForEach(described_work)
