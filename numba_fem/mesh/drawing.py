"""Drawing a mesh: checking what was asked for, and finding its deformed, coloured surface."""

from __future__ import annotations

import math
import re
from importlib import import_module
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.mesh.facets import cut_up
from numba_fem.plot.rendering import Scene, screen_axes_for
from numba_fem.runtime.device.interop import borrowed, finite_numbers, finite_on_host, to_host
from numba_fem.runtime.errors import InputError, first_line, how_to_install
from numba_fem.runtime.files.saving import FileName, as_path, require_place_for
from numba_fem.runtime.host.arrays import Floats, Ints

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.colors import Colormap
    from matplotlib.figure import Figure

    from numba_fem.mesh.mesh import Mesh
    from numba_fem.mesh.part import Part

_SUFFIXES = ".png", ".pdf", ".svg", ".jpg", ".jpeg"


class Style(NamedTuple):
    """The arguments of `Mesh.plot` that have no row a node or a cell."""

    path: FileName | None
    label: str
    title: str
    scale: float | None
    view: str | ArrayLike
    edges: bool | None
    cmap: str | Colormap | None
    limits: tuple[float, float] | None
    ax: Axes | None


class Surface(NamedTuple):
    nodes: Ints
    faces: NDArray[np.int32]  # their connectivity, as places in `nodes`
    cells: Ints


def require_image_path(path: FileName) -> Path:
    """Raises now what writing a picture there would raise after the work."""
    target = as_path(path)
    if target.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write {target}: the suffix must be one of {', '.join(_SUFFIXES)}")
    require_place_for(target)
    _require_matplotlib()
    return target


def draw(mesh: Mesh, values: ArrayLike | None, on: str | None, displacement: ArrayLike | None, style: Style) -> Figure:
    """`Mesh.plot`, of a whole mesh."""
    path, label, title, scale, view, edges, cmap, limits, ax = style
    label = _printable(label)
    title = _printable(title)
    if isinstance(values, str | PurePath):
        raise InputError(f"values must be an array; to save the bare mesh, write plot(path={str(values)!r})")
    target = None if path is None else require_image_path(path)
    _require_matplotlib()
    from numba_fem.plot import colour_bar, figure

    screen_axes = screen_axes_for(view)
    colours = colour_bar.colour_map(cmap)
    limits = _checked_limits(limits)
    if edges not in (None, True, False):
        raise InputError(f"edges must be True, False or None, not {edges!r}")
    if ax is not None:
        figure.require_axes(ax)
    field, on = (None, None) if values is None else _checked_values(mesh, values, on)
    motion = None if displacement is None else _checked_displacement(mesh, displacement)
    scale = _checked_scale(scale)

    surface: Surface = mesh.kept("surface", lambda: _surface_of(mesh))
    points = mesh.coordinates(surface.nodes)
    faces = surface.faces
    points, note = points - points[0], ""  # far from the origin, adding a small motion would lose its digits
    if motion is not None:
        motion = motion[surface.nodes].astype(np.float64)
        scale = _visible_scale(points, motion) if scale is None else scale
        points += scale * motion
        note = f"Displacement \N{MULTIPLICATION SIGN} {colour_bar.number_text(scale, 6)}"
    shown = np.zeros(len(points))
    colouring = None
    extremes = 0.0, 0.0
    if field is not None:
        in_cells = field[mesh.used] if on == "nodes" else field
        extremes = float(in_cells.min()), float(in_cells.max())
        colouring = colour_bar.Colouring(colours, *extremes, limits, label)
        shown = field[surface.nodes if on == "nodes" else surface.cells.repeat(faces.shape[1])].astype(np.float64)
    cuts = 1
    if faces.shape[1] > 4:
        at_nodes = np.dstack([points[faces], shown.reshape(faces.shape) if on == "cells" else shown[faces]])
        rows, faces, cuts = cut_up(faces, at_nodes)
        points, shown = rows[:, :3], rows[:, 3].clip(*extremes)  # a parabola may overshoot what the bar states
    elif on == "cells":  # each face gets corners of its own
        points = points[faces.reshape(-1)]
        faces = np.arange(faces.size, dtype=np.int32).reshape(-1, 4)

    contents = Scene(points, faces, cuts, shown, screen_axes, edges), colouring, title, note
    drawn = figure.new_figure(*contents) if ax is None else figure.on_axes(ax, *contents)
    if target:
        figure.save(drawn, target)
    return drawn


def draw_gathered(
    part: Part, values: ArrayLike | None, on: str | None, displacement: ArrayLike | None, style: Style
) -> Figure | None:
    """`draw` on rank 0, from every rank's rows."""
    part.communicator.require_same(
        "whether there are (values, displacement)", (values is not None, displacement is not None)
    )
    part.communicator.require_same("on", on)
    if values is not None:
        mine = _as_numbers(values)
        counts = _counts(part, on)
        fits = part.communicator.allgather({kind for kind, count in counts.items() if mine.shape == (count,)})
        on = next((kind for kind in counts if all(kind in kinds for kinds in fits)), None)
        if on is None:
            raise InputError(f"on every rank, {_wrong_shape(counts, mine)}")
        values = part.gather(mine) if on == "nodes" else part.gather_cells(mine)
    if displacement is not None:
        displacement = part.gather(_checked_displacement(part, displacement))
    return draw(part.whole, values, on, displacement, style) if part.whole else None


def _printable(text: object) -> str:
    """No font has a tab or another control character, and most of them would spoil an SVG."""
    return re.sub(r"[\x00-\x09\x0b-\x1f]", " ", "" if text is None else str(text))


def _require_matplotlib() -> None:
    try:
        import_module("matplotlib.figure")
    except ImportError as error:
        raise InputError(f"plots need matplotlib ({first_line(error)}); {how_to_install('plot')}") from error


def _as_numbers(values: ArrayLike) -> NDArray[Any]:
    array = to_host(borrowed(values, "values"))
    return finite_on_host(array.view(np.uint8) if array.dtype == np.bool_ else array, "values")


def _counts(mesh: Mesh, on: str | None) -> dict[str, int]:
    """The first that fits is taken."""
    if on not in (None, "nodes", "cells"):
        raise InputError(f'on must be "nodes" or "cells", not {on!r}')
    counts = {"nodes": mesh.node_count, "cells": mesh.cell_count}
    return {on: counts[on]} if on else counts


def _wrong_shape(counts: dict[str, int], array: NDArray[Any]) -> str:
    wanted = " or ".join(f"one number a {kind[:-1]}, shape ({count},)," for kind, count in counts.items())
    is_rows = array.ndim == 2 and len(array) in counts.values()
    return f"values must have {wanted} not shape {array.shape}" + ("; take a column or a norm" if is_rows else "")


def _checked_values(mesh: Mesh, values: ArrayLike, on: str | None) -> tuple[NDArray[Any], str]:
    array = _as_numbers(values)
    counts = _counts(mesh, on)
    if array.ndim == 3 and on != "nodes" and array.shape == mesh.image_shape:
        return array.ravel(order="F")[mesh.image_cells()], "cells"
    for kind, count in counts.items():
        if array.shape == (count,):
            return array, kind
    raise InputError(_wrong_shape(counts, array))


def _checked_displacement(mesh: Mesh, displacement: ArrayLike) -> NDArray[Any]:
    array = finite_on_host(displacement, "displacement")
    if array.shape != (mesh.node_count, 3):
        raise InputError(f"displacement must have shape {(mesh.node_count, 3)}, a row a node, not {array.shape}")
    return array


def _checked_scale(scale: float | None) -> float | None:
    if scale is not None and finite_numbers(scale, "scale").ndim:
        raise InputError(f"scale must be one number, not {scale!r}")
    return None if scale is None else float(scale)


def _checked_limits(limits: tuple[float, float] | None) -> tuple[float, float] | None:
    if limits is None:
        return None
    ends = finite_numbers(limits, "limits")
    if ends.shape != (2,) or ends[1] - ends[0] <= 1e-12 * np.abs(ends).max():
        raise InputError(f"limits must be two numbers, the lower one first, not {limits!r}")
    return float(ends[0]), float(ends[1])


def _surface_of(mesh: Mesh) -> Surface:
    faces = mesh.faces()
    is_outside = np.zeros(mesh.node_count, np.bool_)
    is_outside[faces.connectivity] = True
    places = np.cumsum(is_outside, dtype=np.int32) - 1
    return Surface(np.flatnonzero(is_outside), places[faces.connectivity], faces.cells)


def _visible_scale(points: Floats, motion: Floats) -> float:
    """1, 2 or 5 times a power of ten, for a motion of up to 6% of the diagonal. 1 if it is plain to see as it is."""
    share = float(np.linalg.norm(motion / np.linalg.norm(np.ptp(points, axis=0)), axis=1).max())
    if share == 0 or 0.06 < share < 0.3:
        return 1.0
    exponent, rest = divmod(math.log10(0.06 / share) + 1e-9, 1)
    return max(digit for digit in (1, 2, 5) if digit <= 10**rest) * 10.0**exponent
