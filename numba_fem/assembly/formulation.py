"""Giving each cell its formulation."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.assignment import Materials, one_material, owners_by_set
from numba_fem.assembly.moduli import flat_moduli, flat_values
from numba_fem.elements.catalogue import APPLIED, AUTO, BBAR, FORMULATIONS, FULL, INCOMPATIBLE, MIXED, REDUCED
from numba_fem.elements.cell_types import CELL_TYPES, HEX8, TET4, WEDGE6
from numba_fem.elements.derived import Derived
from numba_fem.elements.pressure import MOST_COMPRESSIBLE_RATIO
from numba_fem.materials.anisotropic import Composite
from numba_fem.materials.material import ElementMatrix, Material
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.validity import warn_of_mixed_orders
from numba_fem.runtime.errors import InputError

_ALWAYS_LOCKING = [CELL_TYPES.index(TET4), CELL_TYPES.index(WEDGE6)]


class Numbered(NamedTuple):
    """A formulation as one place in `FORMULATIONS`, or as one for each cell."""

    numbers: Any


Formulation = str | Mapping[Any, str] | Sequence[str] | NDArray[np.str_] | Numbered


def identity(material: Materials, formulation: Formulation) -> Hashable:
    """Equal only for arguments that give the same operator."""
    if isinstance(material, Material) and type(formulation) is str:
        return material.identity, formulation
    if not isinstance(formulation, str | Mapping):
        return object()
    materials = material.items() if isinstance(material, Mapping) else [(None, material)]
    return tuple((name, one.identity) for name, one in materials), repr(formulation)


def derived(mesh: Mesh, material: Materials, formulation: Formulation = "full") -> Derived:
    """For an operator, whose unknowns are those of the mesh as it is."""
    if isinstance(material, Derived):
        return material
    single = one_material(mesh, material)
    numbers = checked_numbers(mesh, single, numbered(mesh, formulation, FULL))
    if needs_raising(mesh, single, numbers):
        raise InputError(
            f"formulation 'auto' adds nodes to this mesh of {mesh.type_names} cells: for that matrix, make a Solver "
            "and take its operator"
        )
    return bilinear_form(mesh, mesh, single, numbers)


def numbered(mesh: Mesh, formulation: Formulation, default: int) -> Numbered:
    """Cells that a dict leaves out get the `default`."""
    if isinstance(formulation, Numbered):
        return formulation
    if isinstance(formulation, Mapping):
        numbers = [_number(name) for name in formulation.values()]
        return Numbered(np.array([*numbers, default], np.uint8)[owners_by_set(mesh, formulation, "formulation")])
    if not isinstance(formulation, list | tuple | np.ndarray):
        return Numbered(_number(formulation))
    names = np.asarray(flat_values(mesh, "formulation", np.asarray(formulation, str)))
    matches = [names == name for name in FORMULATIONS]
    for unknown in names[~np.any(matches, axis=0)][:1]:
        _number(str(unknown))
    return Numbered(np.argmax(matches, axis=0).astype(np.uint8))


def _number(name: object) -> int:
    if not (isinstance(name, str) and name in FORMULATIONS):
        known = ", ".join(map(repr, FORMULATIONS))
        raise InputError(f"formulation must be one of {known}, or a dict of them by cell set, not {name!r}")
    return FORMULATIONS.index(name)


def checked_numbers(mesh: Mesh, material: Material, formulation: Numbered) -> Any:
    """A formulation passes over cells of other types, but the mesh must have some that it is for."""
    numbers = formulation.numbers
    named = [number for number in (INCOMPATIBLE, BBAR, REDUCED) if np.any(numbers == number)]
    if isinstance(material, ElementMatrix):
        if named:
            raise InputError("an ElementMatrix is used as it is given, so it takes no formulation")
        if mesh.types != (HEX8,):
            raise InputError(f"an ElementMatrix is for hex8 cells, and this mesh has {mesh.type_names}")
        return FULL
    for number in named:
        (kind,) = (CELL_TYPES[found] for found in np.flatnonzero(APPLIED[:, number]))
        if kind not in mesh.types:
            raise InputError(
                f"formulation {FORMULATIONS[number]!r} is for {kind.name} cells, and this mesh has {mesh.type_names}"
            )
    is_anisotropic_solid = isinstance(material, Composite) and material.physics.components == 3 and material.law > 0
    if BBAR in named and np.any((APPLIED[mesh.type_numbers, numbers] == BBAR) & is_anisotropic_solid):
        raise InputError("formulation 'bbar' is for isotropic materials; where cells lock, use 'incompatible'")
    return numbers


def needs_raising(mesh: Mesh, material: Material, numbers: Any) -> bool:
    """Whether the linear "auto" cells become quadratic: because some would lock, or to conform to those that are."""
    if mesh.grid or mesh.filling or all(kind.is_quadratic for kind in mesh.types):
        return False
    whole = mesh.whole if isinstance(mesh, Part) else mesh
    has_collapsed_hex8 = any(mesh.communicator.allgather(bool(whole and whole.has_collapsed_hex8)))
    if mesh.has_mixed_orders:
        asks = ~mesh.is_quadratic
    else:
        asks = (np.isin(mesh.type_numbers, _ALWAYS_LOCKING) | has_collapsed_hex8) & (material.physics.components == 3)
    return any(mesh.communicator.allgather(bool(np.any(asks & (numbers == AUTO)))))


def bilinear_form(given: Mesh, solved: Mesh, material: Material, numbers: Any) -> Derived:
    """`solved` is `given` itself, or has the same cells raised."""
    if solved is given and given.has_mixed_orders and given.cell_count:
        warn_of_mixed_orders(given.typed_cells, given.cell_labels)
    modulus, ratio = flat_moduli(given, material)
    if material.physics.components != 3:
        numbers = np.where(numbers == REDUCED, REDUCED, FULL)
    elif np.any(numbers == AUTO):
        plain = np.where(solved.type_numbers == CELL_TYPES.index(HEX8), INCOMPATIBLE, FULL).astype(np.uint8)
        is_mixed = ratio > MOST_COMPRESSIBLE_RATIO * (1 + 1e-12)
        numbers = np.where(numbers == AUTO, np.where(is_mixed, MIXED, plain), numbers)
    return Derived(material, modulus, ratio, numbers, material.law if isinstance(material, Composite) else 0)
