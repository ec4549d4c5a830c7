"""The boundary of a mesh and a field on it, as the flat facets that `plot` draws."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.mesh.faces import Faces, mask_of
from numba_fem.mesh.facets import cut_up
from numba_fem.plot.rendering import Facets
from numba_fem.runtime.device.interop import borrowed, finite_on_host, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints


class Skin(NamedTuple):
    """The boundary faces as a surface mesh of their own."""

    nodes: Ints
    faces: NDArray[np.int32]  # their connectivity, as positions in `nodes`
    cells: Ints  # the cell of each face

    @classmethod
    def of(cls, boundary: Faces, node_count: int) -> "Skin":
        is_outside = mask_of(boundary.connectivity, node_count)
        places = np.cumsum(is_outside, dtype=np.int32) - 1
        return cls(nodes=np.flatnonzero(is_outside), faces=places[boundary.connectivity], cells=boundary.cells)

    def facets(
        self, points: Floats, field: NDArray[Any] | None, on: str | None, extremes: tuple[float, float] | None
    ) -> Facets:
        """`points` are those of `nodes`. `field` has a value for each node or cell of the whole mesh."""
        faces = self.faces
        if field is None:
            values = np.zeros(len(points))
        elif on == "nodes":
            values = field[self.nodes].astype(np.float64)
        else:  # each face gets points of its own
            values = field[self.cells.repeat(faces.shape[1])].astype(np.float64)

        if faces.shape[1] > 4:
            facets = cut_up(faces, points[faces], values.reshape(faces.shape) if on == "cells" else values[faces])
            lowest, highest = extremes or (0.0, 0.0)
            return facets._replace(values=facets.values.clip(lowest, highest))  # a parabola may overshoot them
        if on == "cells":
            points = points[faces.reshape(-1)]
            faces = np.arange(faces.size, dtype=np.int32).reshape(-1, 4)
        return Facets(points=points, values=values, quads=faces, cuts=1)


def as_numbers(values: ArrayLike) -> NDArray[Any]:
    array = to_host(borrowed(values, "values"))
    return finite_on_host(array.view(np.uint8) if array.dtype == np.bool_ else array, "values")


def allowed_counts(node_count: int, cell_count: int, on: str | None) -> dict[str, int]:
    """How many values there may be, by what they would lie on. The first that fits is taken."""
    if on not in (None, "nodes", "cells"):
        raise InputError(f'on must be "nodes" or "cells", not {on!r}')
    counts = {"nodes": node_count, "cells": cell_count}
    return {on: counts[on]} if on else counts


def location_of(values: NDArray[Any], counts: dict[str, int]) -> str:
    """Whether the values lie on "nodes" or on "cells"."""
    for kind, count in counts.items():
        if values.shape == (count,):
            return kind
    raise InputError(wrong_shape(counts, values))


def wrong_shape(counts: dict[str, int], values: NDArray[Any]) -> str:
    wanted = " or ".join(f"one number per {kind[:-1]}, shape ({count},)," for kind, count in counts.items())
    has_columns = values.ndim == 2 and len(values) in counts.values()
    return f"values must have {wanted} not shape {values.shape}" + ("; take a column or a norm" if has_columns else "")


def checked_displacement(displacement: ArrayLike, node_count: int) -> NDArray[Any]:
    array = finite_on_host(displacement, "displacement")
    if array.shape != (node_count, 3):
        raise InputError(f"displacement must have shape {(node_count, 3)}, one row per node, not {array.shape}")
    return array
