"""Refusing the models in which an image's mesh is not the body that the user has in mind."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.assembly.cell_tensors import has_tensors_per_cell
from numba_fem.materials.material import Material
from numba_fem.mesh.image_kinds import ImageKind
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.errors import InputError

_MODULI = "young", "conductivity", "scale", "thickness"
_PLACEHOLDER = 1e-6  # of the softest cell: an entry up to this stands for zero


def require_fit_for_image(mesh: Any, material: object) -> None:
    """On a part, rank 0 checks the whole mesh. A dict is for labels, and each of its materials for its own cells."""
    whole = mesh.whole if isinstance(mesh, Part) else mesh
    if whole is None or whole.tags.image_kind in (None, ImageKind.THRESHOLDED):
        return
    if not isinstance(material, Material):
        return
    arrays = {name: value for name, value in material.cell_properties().items() if name in _MODULI and np.ndim(value)}
    is_graded = any(np.ptp(value) for value in arrays.values() if value.size) or has_tensors_per_cell(material)
    if whole.tags.image_kind is ImageKind.GREY and not is_graded:
        labels = np.asarray(whole.tags.image_labels)
        raise InputError(
            f"the image looks like a grey scan, with values from {labels.min()} to {labels.max()}, and one material "
            "would make all of them solid: say what is solid by voxels(..., threshold=). "
            "If they are labels, and all one solid, give threshold=0"
        )
    for name, value in arrays.items():
        if whole.filling and value.shape == whole.image_shape:
            _require_nothing_at_voids(whole, name, value)


def _require_nothing_at_voids(mesh: Mesh, name: str, value: NDArray[Any]) -> None:
    solid = mesh.solid_voxels().T
    voids = ~solid if mesh.dropped is None else ~solid & ~mesh.dropped.mask
    at_cells = value.T[solid.T]  # in the cells' order
    at_voids = value[voids]
    at_voids = at_voids[np.abs(at_voids) > _PLACEHOLDER * np.abs(at_cells).min()]
    if not at_voids.size:
        return
    is_mask = mesh.tags.image_kind is ImageKind.MASK
    if _is_a_phase(at_voids, at_cells, is_mask) or _follows_labels(at_cells, np.asarray(mesh.tags.image_labels)):
        where = np.argwhere(voids & (value == at_voids[0]))[0].tolist()
        raise InputError(
            f"{name} is {at_voids[0]:g} at {where}, where the label is 0, which is void: to make that a phase, "
            f"use voxels(labels.astype(int) + 1); to keep it void, give np.where(labels > 0, {name}, 0)"
        )


def _is_a_phase(at_voids: NDArray[Any], at_cells: NDArray[Any], is_mask: bool) -> bool:
    """Whether the voids have values of their own. A fill, or a field that takes no notice of them, does not."""
    if at_voids.min() == at_voids.max() and at_voids.size > 1:
        return not (at_cells == at_voids[0]).any()
    if is_mask and at_voids.size > 1 and at_voids.max() <= at_cells.min() < at_cells.max():
        return False  # the mask is a threshold of the scan that gave the moduli
    scatter = at_cells.std() * (1 + 3 / np.sqrt(at_voids.size))
    return bool(abs(at_voids.mean() - at_cells.mean()) > scatter and not np.isin(at_voids, at_cells).all())


def _follows_labels(at_cells: NDArray[Any], labels: NDArray[Any]) -> bool:
    """Whether the labels explain most of the variance. Such an array is a table by label, with an entry for 0."""
    if labels.min() == labels.max() or at_cells.min() == at_cells.max():
        return False
    _, phases, counts = np.unique(labels, return_inverse=True, return_counts=True)
    means = np.bincount(phases, weights=at_cells) / counts
    return bool(means[phases].var() > at_cells.var() / 2)


def require_harmless_when_repeated(mesh: Mesh) -> None:
    """For the parts that `drop_loose` left out of a periodic cell: none may have a face on solid in the next cell."""
    if not mesh.dropped:
        return
    dropped = mesh.dropped.mask
    solid = mesh.solid_voxels().T | dropped
    for axis, name in enumerate("xyz"[: solid.ndim]):
        if any((dropped.take(end, axis) & solid.take(-1 - end, axis)).any() for end in (0, -1)):
            raise InputError(
                f"drop_loose has left out {mesh.dropped}. Some of that joins the next cell along {name}, and may carry "
                "load: make the mesh without drop_loose, which a periodic cell does not need"
            )
