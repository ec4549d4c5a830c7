"""Reading an anisotropic material's arrays against a mesh: which indices count the cells, and which the vectors."""

import math
from typing import Any

import numpy as np

from numba_fem.assembly.cell_values import flat_values
from numba_fem.materials.cellwise import CellArray, Cellwise
from numba_fem.materials.conductive import Conductive, in_three_axes
from numba_fem.materials.elastic import Anisotropic
from numba_fem.materials.fourier import FOURIER
from numba_fem.materials.material import Material, in_range
from numba_fem.materials.sections import PlaneSection, without_section
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

_FORMS_OF_AXES = (3,), (2,), (2, 3), (3, 3)


def on_cells(mesh: Mesh, material: Material, phases: Any, number: int) -> Material:
    """The material itself, unless it has a tensor or axes for each cell. Its cells have this `number` in `phases`."""
    if isinstance(material, PlaneSection):
        return material.around(on_cells(mesh, material.material, phases, number))
    tensors = _tensors_of(mesh, material)
    if tensors is None:
        return material
    axes: Any = material.axes
    if np.shape(axes)[-1:] == (2,) and np.any((phases == number) & ~mesh.is_plane):
        raise InputError("a direction with two components is for plane cells: in a solid, give axes all three")
    if isinstance(material, Conductive) and np.shape(material.conductivity) == (2, 2) and mesh.dimension == 3:
        raise InputError("a 2 x 2 conductivity is for a plane mesh: with three coordinates, give it 3 x 3")
    if material.constants is not None:
        return material
    is_own = np.broadcast_to(phases == number, mesh.cell_count)
    name = "stiffness" if isinstance(material, Anisotropic) else "conductivity"
    return Cellwise(
        given=material,
        tensors=tensors if tensors.ndim == 2 else _by_cell(mesh, name, tensors, (tensors.shape[-2:],), is_own),
        vectors=_by_cell(mesh, "axes", axes, _FORMS_OF_AXES, is_own) if isinstance(axes, np.ndarray) else None,
        is_own=is_own,
    )


def has_tensors_per_cell(material: Material) -> bool:
    """Or axes, which turn its one tensor."""
    material = without_section(material)
    return isinstance(material, Anisotropic | Conductive) and material.law != FOURIER and material.constants is None


def _tensors_of(mesh: Mesh, material: Material) -> Floats | None:
    """None for an isotropic material. A conductivity that has the image's shape is a number for each voxel."""
    if isinstance(material, Anisotropic):
        return material.stiffness
    if not isinstance(material, Conductive):
        return None
    given = np.asarray(material.conductivity)
    if material.law == FOURIER and given.shape[-2:] != (3, 3):
        return None
    if given.ndim == 2 and given.shape == mesh.image_shape and given.min() > 0 and material.axes is None:
        raise InputError(
            f"a conductivity of shape {given.shape} may be one tensor, or a number for each pixel: for the numbers, "
            'give values.ravel(order="F"), and for the tensor, add axes=(1, 0)'
        )
    if material.law == FOURIER and given.shape == mesh.image_shape:
        in_range(given, "conductivity", 0)
        return None
    return in_three_axes(given)


def _by_cell(mesh: Mesh, name: str, given: Floats, forms: tuple[tuple[int, ...], ...], is_own: Any) -> CellArray:
    """`forms` has the shapes that one cell's entry may have."""
    counts = [shape for shape in dict.fromkeys([(mesh.cell_count,), (mesh.total_cells,), mesh.image_shape]) if shape]
    readings = [(shape, form) for shape in counts for form in forms if given.shape == shape + form]
    if not readings:
        raise InputError(
            f"{name} must have the shape {' or '.join(map(str, counts))} for the cells, followed by "
            f"{' or '.join(map(str, forms))}, not {given.shape}"
            + (". For the same axes in all cells of a plane, give only the first" if given.shape == (2, 2) else "")
        )
    if len(readings) > 1:
        raise InputError(
            f"axes of shape {given.shape} may be a frame for each cell, or a direction for each pixel: give two "
            f"vectors for each pixel, as an array of shape {(*counts[-1], 2, 3)}"
        )
    ((shape, form),) = readings
    entries = flat_values(mesh, f"an entry of {name}", np.arange(math.prod(shape)).reshape(shape))
    return CellArray(matrices=given.reshape(-1, *(1, *form)[-2:]), shape=shape, entries=entries[is_own])
