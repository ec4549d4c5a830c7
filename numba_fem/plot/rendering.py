"""A mesh's surface as an image: a parallel projection, light and lines. It needs no matplotlib."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.plot.raster import SAMPLES, Layers, Quads, rasterise
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

_MARGIN = 3  # pixels, for the outline
_LIGHT = np.array([-0.35, 0.6, 0.72])  # from above the viewer's left shoulder
_DARKEST = 0.76  # of a colour's brightness, so that it can still be found on the bar
_INK = np.float32(0.08)


class Facets(NamedTuple):
    """A surface made of quadrilaterals. A triangle is one that ends where it starts."""

    points: Floats
    values: Floats  # one per point
    quads: Quads  # anticlockwise as seen from outside
    cuts: int  # each run of cuts * cuts quads is one face of a cell


class Scene(NamedTuple):
    """A surface, and how it is seen."""

    facets: Facets
    screen_axes: Floats  # rows: to the right, upwards, towards the eye
    edges: bool | None  # whether the cells' edges are drawn; None for wherever the cells are large enough
    plane_origin: Floats | None = None  # of a flat plot: the x and y from which the facets' points count


class Rendered(NamedTuple):
    """An image, and where it lies along the screen's first two axes, in the unit of the facets' points."""

    image: NDArray[np.uint8]  # RGBA, with the bottom row first
    lower_left: Floats
    pixel_size: float


def screen_axes_for(view: str | ArrayLike) -> Floats:
    """The screen's axes as rows. `view` points at the eye. z is up, or y for an eye on the z axis."""
    named = {sign + axis: np.eye(3)[i] * int(sign + "1") for i, axis in enumerate("xyz") for sign in ("", "+", "-")}
    eye = named.get(view, np.zeros(3)) if isinstance(view, str) else finite_numbers(view, "view")
    if eye.shape != (3,) or not eye.any():
        raise InputError(f'view must be the direction of the eye, such as (1, -2, 1), "x" or "-y", not {view!r}')
    eye = _unit(eye / np.abs(eye).max())
    right = _unit(np.cross([0, 0, 1] if np.hypot(eye[0], eye[1]) > 1e-9 else [0, 1, 0], eye))
    return np.array([right, np.cross(eye, right), eye])


def render(scene: Scene, room: tuple[int, int], palette: Floats, limits: tuple[float, float]) -> Rendered:
    """An image as large as fits in `room`, which is (columns, rows)."""
    facets = scene.facets
    seen = np.einsum("ij,nj->in", scene.screen_axes, facets.points - facets.points[0], order="C")
    lowest = seen.min(axis=1)
    seen -= lowest[:, None]
    spans = seen[:2].max(axis=1)
    per_pixel = (spans / (np.array(room) - 2 * _MARGIN)).max() or 1.0
    seen /= per_pixel
    columns, rows = np.rint(spans / per_pixel).astype(int) + 2 * _MARGIN

    levels = (facets.values - limits[0]) / (limits[1] - limits[0])
    corners = np.column_stack([*(SAMPLES * (seen + _MARGIN) - 0.5), levels])
    looks_of = partial(_looks, seen, scene.edges, facets.cuts)
    layers = rasterise((int(rows), int(columns)), corners, facets.quads, facets.cuts**2, looks_of, palette)
    lower_left = (scene.screen_axes @ facets.points[0] + lowest)[:2] - _MARGIN * per_pixel
    return Rendered(image=_inked(layers), lower_left=lower_left, pixel_size=float(per_pixel))


def _looks(seen: Floats, edges: bool | None, cuts: int, quads: Quads) -> Floats:
    """Each face's normal, its brightness and the weight of its edges. `seen` is (3, points), in pixels."""
    a, b, c, d = (seen.take(corner, axis=1) for corner in quads.T)
    along = (b + c - a - d) / 2
    across = (c + d - a - b) / 2
    normals = np.cross(along, across, axis=0)
    areas = np.maximum(np.linalg.norm(normals, axis=0), 1e-30)
    normals /= areas
    lit = np.einsum("i,in->n", _LIGHT, normals)
    brightness = np.interp(lit, [0.1, 0.72], [_DARKEST, 1])
    widths = areas / np.maximum(np.linalg.norm(along, axis=0), np.linalg.norm(across, axis=0)).clip(1e-15)
    weights = np.interp(cuts * widths, [5, 10], [0, 1]) if edges is None else np.full(len(quads), float(edges))
    return np.column_stack([*normals, brightness, weights])


def _inked(layers: Layers) -> NDArray[np.uint8]:
    """Draw the lines over the colours. They fade where they would hide the colours, as on a porous image."""
    crowding = (layers.creases.sum() + layers.outlines.sum()) / max(layers.covered.sum(), 1)
    crease = float(np.interp(crowding, [0.05, 0.25], [0.75, 0]))
    outline = float(np.interp(crowding, [0.05, 0.25], [0.9, 0.55]))
    ink = np.maximum(0.35 * layers.cell_edges, np.minimum(crease * layers.creases + outline * layers.outlines, outline))
    alpha = ink + (1 - ink) * layers.covered
    colour = (_INK * ink[..., None] + (1 - ink[..., None]) * layers.colour) / np.maximum(alpha, 1e-6)[..., None]
    return np.rint(255 * np.dstack([colour, alpha])).astype(np.uint8)


def _unit(vector: Floats) -> Floats:
    return vector / np.linalg.norm(vector)
