"""The parts of a model beside K, for the user's own methods: its mass, its loads and its cells' matrices."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.model import Model
from numba_fem.assembly.assignment import Materials, assign
from numba_fem.assembly.cell_values import flat_values
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import Formulation, weak_form
from numba_fem.assembly.kernels.cell_entries import add_lumped_masses, transposed_matrices
from numba_fem.assembly.operators import checked_model, matrix_free_for_users, stored_for_users
from numba_fem.assembly.terms.mass import Mass
from numba_fem.linalg.block_csr import BlockCsr
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers, float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

if TYPE_CHECKING:
    from numba_fem.linalg.scipy_operator import Operator


def mass_matrix(
    mesh: Mesh,
    material: Materials,
    *,
    lumped: bool = False,
    matrix_free: bool = False,
    density: ArrayLike | None = None,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Operator:
    """M, the integral of density N'N, on the unknowns of `assemble`. It is stored, unless it is `matrix_free`.

    A `density`, as a number or one per cell, replaces the material's. For heat, give the capacity per volume.

    A `lumped` one is diagonal and positive, and keeps each cell's mass. A linear cell's rows are summed, and a
    quadratic cell's diagonal is scaled.

    >>> from numba_fem import Elastic, box
    >>> mass_matrix(box((1, 1, 1)), Elastic(1000, 0.3, density=8), lumped=True).diagonal()[:3].round(9).tolist()
    [1.0, 1.0, 1.0]
    """
    with checked_model(mesh, material, "mass_matrix", may_be_nonlinear=True):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        materials = assign(mesh, material)
        mass = Mass.of(weak_form(mesh, materials).bulk, _density(mesh, materials.properties.get("density"), density))
        if lumped:
            return _lumped(mass, on, real)
        return (matrix_free_for_users if matrix_free else stored_for_users)(WeakForm(mass), on, real)


def _density(mesh: Mesh, of_materials: Any, given: ArrayLike | None) -> Any:
    if given is None:
        if of_materials is None or np.isnan(of_materials).any():
            raise InputError("mass_matrix needs a density in every cell: give it, or each elastic material, density=")
        return of_materials
    density = flat_values(mesh, "density", finite_numbers(given, "density"))
    if np.any(density < 0):
        raise InputError(f"density must not be negative, but is {density.min()}")
    return density[()]


def _lumped(mass: Mass, device: Device, dtype: np.dtype[Any]) -> Operator:
    """A rank has all the cells at its own nodes, so it needs no message."""
    from numba_fem.linalg.scipy_operator import Operator, StoredOperator

    mesh = mass.mesh
    local = mesh.local if isinstance(mesh, Part) else mesh
    at_nodes = device.zeros(local.node_count, np.float64)
    for block in replace(mass, mesh=local, component_count=1).blocks():
        add_lumped_masses(device, block, at_nodes)
    masses = device.download(at_nodes)[: mesh.node_count].repeat(mass.components)

    largest = masses.max(initial=0)
    if largest and not np.finfo(dtype).tiny * 1e6 < largest < np.finfo(dtype).max / 1e6:
        raise InputError(f"the mass of a node is about {largest:.0e}, out of the range of {dtype}: use other units")
    size = len(masses)
    pattern = Pattern(
        starts=device.upload(np.arange(size + 1)), columns=device.upload(np.arange(size, dtype=np.uint32))
    )
    values = device.upload(masses.astype(dtype))
    matrix = BlockMatrix(device=device, pattern=pattern, values=values, height=1, width=1, columns=size)
    diagonal = BlockCsr(matrix, mass.components)
    diagonal.communicator = mesh.communicator
    return Operator(diagonal) if isinstance(mesh, Part) else StoredOperator(diagonal)


def load_vector(
    mesh: Mesh,
    material: Materials,
    conditions: problem.Conditions,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
) -> Floats:
    """The nodal loads f that go with the K of `assemble`: (nodes, components), or (nodes,) for heat.

    `Fixed` and `Temperature` add nothing. For conditions that change K or the mesh, use `Solver.load_vector`.

    >>> from numba_fem import Elastic, Pressure, box
    >>> load_vector(box((1, 1, 1)), Elastic(1000, 0.3), [Pressure("zmax", 8)])[-1].round(9).tolist()
    [0.0, 0.0, -2.0]
    """
    with checked_model(mesh, material, "load_vector", may_be_nonlinear=True):
        model = Model.of(mesh, material, formulation, mesh.communicator.device(device))
        if model.midsides:
            raise InputError(
                f"formulation 'auto' adds nodes to this mesh of {mesh.type_names} cells: for the loads on those, make "
                "a Solver and call its load_vector"
            )
        supports, with_terms, loads = problem.split(model.materials, conditions)
        if misplaced := [*with_terms, *(support for support in supports if isinstance(support, Constraint))]:
            raise InputError(
                f"{misplaced[0].name} changes the matrix: give it to a Solver, and use its load_vector or system"
            )
        return problem.loads_by_node(model, loads)


def element_matrices(
    mesh: Mesh,
    material: Materials,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> NDArray[Any]:
    """Each cell's part of K, as a NumPy array (cells, n, n). Its internal variables are condensed.

    The n rows follow the cell's row of `mesh.cells`, with a node's components together. On a mixed mesh, a smaller
    cell's matrix is filled up with zeros.

    >>> from numba_fem import Elastic, box
    >>> element_matrices(box((2, 1, 1)), Elastic(1000, 0.3)).shape
    (2, 24, 24)
    """
    with checked_model(mesh, material, "element_matrices"):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        form = weak_form(mesh, material, formulation).on(mesh.local if isinstance(mesh, Part) else mesh)
        size = mesh.width * form.components
        nbytes = mesh.cell_count * size * size * real.itemsize
        purpose = f"the matrices of {mesh.cell_count:,} cells"
        CPU.require(2 * nbytes, purpose)
        on.require(nbytes, purpose)

        matrices = np.zeros((mesh.cell_count, size, size), real)
        for block in form.bulk.blocks() if mesh.cell_count else ():
            own = transposed_matrices(on, real, block).mT
            matrices[block.cells, : own.shape[1], : own.shape[2]] = own
        return matrices
