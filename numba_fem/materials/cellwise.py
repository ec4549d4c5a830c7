"""An anisotropic material whose tensor or axes differ from cell to cell, once the cells are known."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.anisotropy import about_first_axis, departs_from, transversely_isotropic
from numba_fem.materials.axes import Cylindrical, first_two_axes, frame_of
from numba_fem.materials.elastic import Anisotropic, expansion_tensor
from numba_fem.materials.fourier import ANISOTROPIC_FOURIER
from numba_fem.materials.material import Material, positive_definite, symmetric
from numba_fem.materials.orientation import GLOBAL_AXES, batches, modulus_of, name_of, row_of
from numba_fem.runtime.host.arrays import Floats, Ints


class CellArray(NamedTuple):
    """A user's array with a matrix for each cell or voxel, of which some count."""

    matrices: Floats  # [entry, row, column]
    shape: tuple[int, ...]  # of the entries, as the user indexes them
    entries: Ints  # of the material's cells

    def batch(self, cells: slice) -> tuple[Floats, Callable[[int], str]]:
        """The matrices of some of those cells, and a function that names one of them as the user would."""
        entries = self.entries[cells]

        def place(number: int) -> str:
            where = np.array(np.unravel_index(entries[number], self.shape)).tolist()
            return f" in cell {where[0] if len(where) == 1 else where}"

        return self.matrices[entries], place


class Cellwise(Material):
    """Stands in for `given` in the cells of a mesh that are marked `is_own`. Its values in the others are zero.

    `vectors` has the axes of each cell, if they are not the same in all.
    """

    def __init__(self, given: Material, tensors: Floats | CellArray, vectors: CellArray | None, is_own: Any) -> None:
        is_solid = isinstance(given, Anisotropic)
        expansion = expansion_tensor(getattr(given, "expansion", None))
        shared_axes: Any = given.axes
        is_bare = vectors.matrices.shape[1:] == (1, 3) if vectors else np.shape(shared_axes) == (3,)
        if is_bare:
            expansion = transversely_isotropic(expansion, "expansion")

        axes: Any = GLOBAL_AXES
        if vectors:
            axes = _by_batches(vectors, len(GLOBAL_AXES), is_own, first_two_axes)
        elif given.axes is not None and not isinstance(given.axes, Cylindrical):
            axes = frame_of(given.axes)[:2].ravel()

        triangle: list[Floats] = []
        if isinstance(tensors, CellArray):
            width = 1 + len(np.triu_indices(tensors.matrices.shape[1])[0])
            modulus, *triangle = _by_batches(tensors, width, is_own, partial(_values_of, is_bare=is_bare))
            shared = np.zeros(0)
        else:
            tensor = symmetric(tensors, len(tensors), name_of(tensors))
            modulus = modulus_of(tensor)
            shared = (transversely_isotropic(tensor, name_of(tensor)) if is_bare else tensor) / modulus

        self.__dict__.update(
            law=given.law if is_solid else ANISOTROPIC_FOURIER,
            constants=row_of(shared, expansion, given.axes),
            axes=given.axes,
            identity=given.identity,
            _properties=given.cell_properties() if is_solid else {},
            _values=(modulus, *axes, *triangle),
            _text=repr(given),
        )

    def parameters(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        return tuple(self.__dict__["_values"])

    def __repr__(self) -> str:
        return str(self.__dict__["_text"])


def _by_batches(array: CellArray, width: int, is_own: Any, values_of: Callable[..., Floats]) -> Floats:
    """`width` values for each cell of the mesh, as [value, cell]."""
    values = np.zeros((width, len(is_own)))
    own = np.flatnonzero(is_own)
    for cells in batches(len(own)):
        values[:, cells if len(own) == len(is_own) else own[cells]] = values_of(*array.batch(cells)).reshape(width, -1)
    return values


def _values_of(given: Floats, place: Callable[[int], str], is_bare: bool) -> Floats:
    """The modulus of each tensor, and its upper triangle over that. Doubtful tensors get the checks of a single one."""
    size = given.shape[1]
    name = name_of(given)
    i, j = np.triu_indices(size)
    entries = np.ascontiguousarray(given.transpose(1, 2, 0))
    for number in np.flatnonzero(_are_doubtful(entries)).tolist():
        positive_definite(given[number], size, name + place(number))
    triangle = entries[i, j] / 2 + entries[j, i] / 2
    if is_bare:
        mean = about_first_axis(given)
        for number in np.flatnonzero(departs_from(given, mean).any(axis=(1, 2))).tolist():
            transversely_isotropic(given[number], name + place(number))
        triangle = mean[:, i, j].T
    modulus = modulus_of(given)
    return np.vstack([modulus, triangle / modulus])


def _are_doubtful(entries: Floats) -> Any:
    """Of tensors [row, column, cell]: whether each may be unsymmetric, or Gaussian elimination meets a small pivot."""
    largest = np.abs(entries).max(axis=(0, 1))
    is_sound = np.abs(entries - entries.swapaxes(0, 1)).max(axis=(0, 1)) <= 1e-6 * largest
    with np.errstate(all="ignore"):
        rest = entries / largest
        while len(rest):
            pivot = rest[0, 0]
            is_sound &= pivot > 1e-10
            rest = rest[1:, 1:] - rest[1:, :1] * (rest[:1, 1:] / pivot)
    return ~is_sound
