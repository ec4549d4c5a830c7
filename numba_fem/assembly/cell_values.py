"""Values and selections that users give for cells, as arrays with one entry for each cell of a mesh."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.tags import listed_cells
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError

_ZERO_ONLY_IN_VOIDS = "young", "conductivity", "thickness"  # in an array indexed [x, y, z] or [x, y]


def flat_values(mesh: Mesh, name: str, value: Any) -> Any:
    """A number as it is, and an array with one value for each of this mesh's cells."""
    if np.shape(value) in ((), (mesh.cell_count,)):
        return value
    if isinstance(mesh, Part) and value.shape == (mesh.total_cells,):
        return value[mesh.global_cells]
    if value.shape == mesh.image_shape:
        cells = mesh.image_cells()
        flat = (
            value[np.unravel_index(cells, value.shape, order="F")]
            if isinstance(mesh, Part)
            else value.ravel(order="F")[cells]
        )
        if name in _ZERO_ONLY_IN_VOIDS and not flat.all():
            where = np.unravel_index(np.arange(value.size)[cells][flat.argmin()], value.shape, order="F")
            raise InputError(
                f"{name} must be positive, but is 0 in cell {np.array(where).tolist()}; "
                "to leave a cell out, give it the label 0 in voxels"
            )
        return flat
    shapes = dict.fromkeys([(mesh.cell_count,), (mesh.total_cells,), mesh.image_shape])
    listed = " or ".join(str(shape) for shape in shapes if shape)
    raise InputError(f"{name} must be a number or one value per cell, shape {listed}, not {value.shape}")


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
        raise InputError(
            f"label 0 is void, so it takes no {what}: to make it a phase, use voxels(labels.astype(int) + 1)"
        )
    for wrapped in 1 << 8, 1 << 16:
        if labels is not None and wrapped in names and mesh.filling and labels.max(initial=0) < wrapped:
            raise InputError(
                f"no cell has the label {wrapped}, and the image has voids: if you added 1 to its labels, "
                f"{wrapped - 1} became 0. Use labels.astype(int) + 1"
            )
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


def at_cells(values: Any, cells: Any) -> Any:
    return values[cells] if np.ndim(values) else values


def one_if_equal(numbers: Any) -> Any:
    """Whole numbers per cell, or an int if they are all the same."""
    if np.size(numbers) and np.min(numbers) != np.max(numbers):
        return numbers
    return int(np.max(numbers, initial=0))
