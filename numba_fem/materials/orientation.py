"""How an anisotropic law is given its tensor, its expansion and its axes: as a row of constants, and values per cell.

A cell's values are its modulus and its first two axes. So a frame per cell costs six numbers, and the cells share one
row. If each cell has a tensor too, its upper triangle follows, until `rows_with_tensors` moves it into a row.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.anisotropy import in_global_axes, split, transversely_isotropic
from numba_fem.materials.axes import Axes, Cylindrical, frame_of
from numba_fem.materials.law import Law
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.functions import sqrt
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.tensors import stacked
from numba_fem.runtime.lang.vec import cross, filled, joined, part, reciprocal, tiled, total, vec

# Where each part starts. The row begins with the 6 x 6 stiffness or the 3 x 3 conductivity, over the modulus.
EXPANSION = 36
_AXIS = 45  # of cylindrical axes; zero for any others
_RADIAL = 48  # stands in for the radial direction on that axis itself
_WIDTH = 51

GLOBAL_AXES = 1.0, 0.0, 0.0, 0.0, 1.0, 0.0
VALUE_COUNT = 1 + len(GLOBAL_AXES)  # that a kernel reads
_CELLS_IN_CACHE = 4096


def batches(count: int) -> Iterator[slice]:
    """Runs of cells whose tensors stay in the cache, which also bounds the memory of temporaries."""
    return (slice(start, start + _CELLS_IN_CACHE) for start in range(0, count, _CELLS_IN_CACHE))


def modulus_of(tensor: Floats) -> Any:
    """The size of a stiffness, which is about its shear modulus, or the mean of a conductivity."""
    return np.einsum("...ii", tensor) / (12 if tensor.shape[-1] == 6 else 3)


def constants_of(tensor: Floats, expansion: Floats, axes: Axes) -> Floats:
    """The row for one stiffness or conductivity. Fixed axes are applied here, once."""
    modulus = modulus_of(tensor)
    if axes is not None and not isinstance(axes, Cylindrical):
        frame = frame_of(axes)
        if np.shape(axes) == (3,):
            tensor = transversely_isotropic(tensor, name_of(tensor))
            expansion = transversely_isotropic(expansion, "expansion")
        tensor = in_global_axes(tensor, frame)
        expansion = in_global_axes(expansion, frame)
    return row_of(tensor / modulus, expansion, axes)


def name_of(tensor: Floats) -> str:
    return "stiffness" if tensor.shape[-1] == 6 else "conductivity"


def row_of(over_modulus: Floats, expansion: Floats, axes: Axes) -> Floats:
    """Of the axes, the row has only `Cylindrical` ones."""
    row = np.zeros(_WIDTH)
    row[: over_modulus.size] = over_modulus.ravel()
    row[EXPANSION:_AXIS] = expansion.ravel()
    if isinstance(axes, Cylindrical):
        axis = np.array(axes.axis)
        radial = np.eye(3)[np.abs(axis).argmin()]
        radial = radial - axis * (radial @ axis)
        row[_AXIS:_RADIAL] = axis
        row[_RADIAL:] = radial / np.linalg.norm(radial)
    return row


def rows_with_tensors(constants: Floats, rows: Ints, triangles: Sequence[Any], size: int) -> Floats:
    """A row for each cell: its material's, plus its own tensor. One of the two tensors is zero."""
    i, j = np.triu_indices(size)
    places = np.empty((size, size), int)
    places[i, j] = places[j, i] = np.arange(len(i))
    table = constants[rows]
    if len(triangles) >= len(i):
        columns = [np.broadcast_to(values, len(rows)) for values in triangles[: len(i)]]
        for cells in batches(len(rows)):
            table[cells, : size * size] += np.array([values[cells] for values in columns])[places.ravel()].T
    return table


def anisotropy_of(table: Floats, axes: Floats, size: int) -> tuple[Floats, Floats, Floats, Floats]:
    """From each cell's row and two axes: the `split` of the row's tensor in x, y and z, and its expansion's rest."""
    first, second = np.hsplit(axes, 2)
    Q = np.stack([first, second, np.cross(first, second)], axis=1)
    shear, bulk, rest = split(in_global_axes(table[:, : size * size].reshape(-1, size, size), Q))
    *_, of_expansion = split(in_global_axes(table[:, EXPANSION:_AXIS].reshape(-1, 3, 3), Q))
    return shear, bulk, rest, of_expansion


class Oriented(NamedTuple):
    """The parameters of an anisotropic law, inside a kernel."""

    modulus: Real
    first_axis: Vec
    second_axis: Vec
    row: Array


@jitable
def oriented(values: Vec, row: Array) -> Oriented:
    """A modulus alone stands for `GLOBAL_AXES`. As constants, they take no registers."""
    padded = joined(values, tiled(filled(part(values, 0, 1), 1), 6) * vec(1.0, 0.0, 0.0, 0.0, 1.0, 0.0))
    first = vec(padded[1], padded[2], padded[3])
    second = vec(padded[4], padded[5], padded[6])
    return Oriented(modulus=values[0], first_axis=first, second_axis=second, row=row)


def is_oriented(law: Law) -> bool:
    """Whether it is one of the anisotropic laws, in a solid or in any section."""
    return law.parameters is oriented


@jitable
def expansion_of(material: Oriented) -> Vec:
    return load(tail(material.row, EXPANSION), 0, 9)


@jitable
def frame_at(material: Oriented, X: Vec) -> Vec:
    """The matrix whose rows are the material's axes at X: radial, circumferential and axial, or the cell's."""
    axis = load(tail(material.row, _AXIS), 0, 3) + filled(X, -0.0)  # of the type of X, which may have a complex step
    if not total(axis * axis).real:
        return stacked(material.first_axis, material.second_axis, cross(material.first_axis, material.second_axis))
    size = abs(X[0].real) + abs(X[1].real) + abs(X[2].real)
    direction = X * reciprocal(size) if size else X  # whose square is in range, in any units
    around = cross(axis, direction)
    if total(around * around).real <= total(direction * direction * 1e-12).real:
        around = cross(axis, load(tail(material.row, _RADIAL), 0, 3))
    around = around * reciprocal(sqrt(total(around * around)))
    return stacked(cross(around, axis), around, axis)
