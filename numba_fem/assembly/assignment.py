"""Giving each cell its material."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.moduli import flat_moduli, flat_values
from numba_fem.materials.anisotropic import Anisotropic, Composite
from numba_fem.materials.material import Conductive, Elastic, Material
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.tags import listed_cells
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError

Materials = Material | Mapping[Any, Material]


def require_materials(material: object) -> None:
    listed = list(material.values()) if isinstance(material, Mapping) else [material]
    if not listed:
        raise InputError("the dict of materials is empty; for a mesh with no cell sets, give one material")
    for one in listed:
        if not isinstance(one, Material):
            raise InputError(
                "material must be an Elastic, Orthotropic, Anisotropic, Conductive or ElementMatrix, or a dict of "
                f"them by cell set, but is of type {type(one).__name__}"
            )
    families = Elastic | Anisotropic, Conductive
    if isinstance(material, Mapping) and not any(all(isinstance(one, f) for one in listed) for f in families):
        kinds = " and ".join(sorted({type(one).__name__ for one in listed}))
        raise InputError(f"the materials in a dict must all be Elastic, or all Conductive, not {kinds}")


def one_material(mesh: Mesh, material: Materials) -> Material:
    """A dict as a material with a value a cell. A property that only some have is NaN in the others' cells."""
    if isinstance(material, Material):
        return Composite([material], _lowered(mesh, material), 0) if material.directions else material
    owners = owners_by_set(mesh, material, "material")
    listed = list(material.values())
    if (owners < 0).any():
        bare = np.flatnonzero(owners < 0)
        label = "" if mesh.tags.image_labels is None else f" (label {mesh.tags.image_labels[bare[0]]})"
        raise InputError(
            f"cell {mesh.cell_labels(bare[:1])[0]}{label} has no material"
            f"{f', like {len(bare) - 1:,} more' if len(bare) > 1 else ''}: "
            f"one is given only for {', '.join(map(repr, material))}"
        )
    if any(one.directions for one in listed):
        return Composite(listed, _merged(mesh, [_lowered(mesh, one) for one in listed], owners), owners)
    return listed[0].like(_merged(mesh, [one.properties() for one in listed], owners), owners)


def _lowered(mesh: Mesh, material: Material) -> dict[str, Any]:
    """The properties that all kinds of material share."""
    kept = {name: value for name, value in material.cell_properties().items() if name in ("density", "expansion")}
    return kept | dict(zip(("modulus", "ratio"), flat_moduli(mesh, material), strict=True))


def _merged(mesh: Mesh, listed: list[dict[str, Any]], owners: NDArray[np.int32]) -> dict[str, Any]:
    properties = {}
    for name in dict.fromkeys(name for one in listed for name in one):
        values = [one.get(name, np.nan) for one in listed]
        constants = np.array([np.nan if np.ndim(value) else value for value in values])
        properties[name] = constants[0] if (constants == constants[0]).all() else constants[owners]
        for number in np.flatnonzero([np.ndim(value) for value in values]):
            np.copyto(properties[name], flat_values(mesh, name, values[number]), where=owners == number)
    return properties


def cell_mask(mesh: Mesh, where: Any, user: str) -> Mask:
    """From a set's name, an image's label, indices, or booleans in the forms of a material's property."""
    mask = np.zeros(mesh.cell_count, np.bool_)
    if isinstance(where, str | int | np.integer):
        mask[mesh.tags.cells_of(where if isinstance(where, str) else int(where))] = True
    elif (given := to_host(where)).dtype == np.bool_:
        mask = flat_values(mesh, user, np.atleast_1d(given))
    elif isinstance(mesh, Part) and mesh.communicator.size > 1:
        raise InputError(f"{user}: on a part, give cells by a set or as booleans, not by their indices")
    else:
        mask[listed_cells(given, mesh.cell_count, user)] = True
    return mask


def owners_by_set(mesh: Mesh, by_set: Mapping[Any, Any], what: str) -> NDArray[np.int32]:
    """For each cell, the first place in the dict that has its set's value, or -1."""
    names = list(by_set)
    labels = mesh.tags.image_labels
    if labels is not None and 0 in names and mesh.filling:
        raise InputError(f"label 0 is void, so it takes no {what}: to make it a phase, use voxels(labels + 1)")
    firsts: dict[Any, int] = {}
    keys = (getattr(value, "identity", value) for value in by_set.values())
    alike = np.array([firsts.setdefault(key, place) for place, key in enumerate(keys)], np.int32)
    if labels is not None and labels.itemsize <= 2 and all(isinstance(name, int | np.integer) for name in names):
        by_label = np.full((1 << 16) + 1, -1, np.int32)  # one pass, however many grains there are
        by_label[[min(int(name), 1 << 16) if name >= 0 else -1 for name in names]] = alike
        return by_label[labels]
    owners = np.full(mesh.cell_count, -1, np.int32)
    for number, name in enumerate(names):
        if not isinstance(name, str | int | np.integer):
            raise InputError(f"a {what} is given by a cell set's name or an image's label, not by {name!r}")
        cells = mesh.tags.cells_of(name if isinstance(name, str) else int(name))
        clashes = cells[(owners[cells] >= 0) & (alike[owners[cells]] != alike[number])]
        if len(clashes):
            raise InputError(
                f"cell {mesh.cell_labels(clashes[:1])[0]} is in both {names[owners[clashes[0]]]!r} and {name!r}, "
                f"which have a different {what}"
            )
        owners[cells] = number
    return np.append(alike, np.int32(-1))[owners]
