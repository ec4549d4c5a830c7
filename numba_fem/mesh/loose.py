"""The parts of an image that are not joined to its main body by a face."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numba_fem.mesh.faces import Mask
from numba_fem.mesh.grid import SIDE_NAMES, read_only
from numba_fem.runtime.errors import InputError, counted
from numba_fem.runtime.host.arrays import Ints


@dataclass(frozen=True, eq=False, repr=False)
class LooseParts:
    """`on_edges`, `on_corners` and `islands` have the size of each part, in voxels. `mask` [x, y, z] marks them all.

    A part hangs on an edge or a corner if that is the weakest joint on its best path to what is kept. In a plane image
    an edge is a whole face, so parts hang only on corners.
    `kept_voxels` counts that, and `len` the loose parts.
    """

    on_edges: Ints
    on_corners: Ints
    islands: Ints
    mask: Mask
    kept_voxels: int

    def __len__(self) -> int:
        return len(self.on_edges) + len(self.on_corners) + len(self.islands)

    def __repr__(self) -> str:
        if not len(self):
            return "no loose parts"
        kinds = [
            f"{counted(len(sizes), name)}{where} ({counted(int(sizes.sum()), 'voxel')})"
            for sizes, name, where in (
                (self.islands, "island", ""),
                (self.on_edges, "part", " on an edge"),
                (self.on_corners, "part", " on a corner"),
            )
            if len(sizes)
        ]
        loose = int(self.mask.sum())
        return f"{', '.join(kinds)}: {100 * loose / (loose + self.kept_voxels):.3g}% of the solid"


def find_loose(solid: Mask, anchors: Sequence[str]) -> LooseParts:
    """Find the parts of `solid` [z, y, x] other than the bodies that reach all `anchors` or, with none, the largest."""
    from scipy import ndimage

    bodies, count = ndimage.label(solid)
    sizes = np.bincount(bodies[solid], minlength=count + 1)
    is_kept = _anchored(bodies, count, anchors) if len(anchors) else np.arange(count + 1) == sizes.argmax()
    is_left = ~is_kept & (sizes > 0)
    found = [sizes[:0]]
    mask = is_left[bodies]
    for reach in range(2, solid.ndim + 1):  # to neighbours by an edge, and by a corner too
        hangs = np.zeros_like(is_left)
        if is_left.any():
            groups, total = ndimage.label(solid, ndimage.generate_binary_structure(solid.ndim, reach))
            group_of = np.zeros(count + 1, groups.dtype)
            holds = np.zeros(total + 1, np.bool_)
            group_of[bodies[solid]] = groups[solid]
            holds[group_of[is_kept]] = True
            hangs = is_left & holds[group_of]
        found.append(sizes[hangs])
        is_left &= ~hangs
    return LooseParts(
        on_edges=found[-2],
        on_corners=found[-1],
        islands=sizes[is_left],
        mask=read_only(mask.T),
        kept_voxels=int(sizes[is_kept].sum()),
    )


def _anchored(bodies: Ints, count: int, anchors: Sequence[str]) -> Mask:
    """Whether each body reaches all of these sides."""
    is_kept = np.arange(count + 1) > 0
    for name in anchors:
        axis, end = divmod(SIDE_NAMES.index(name), 2)
        is_kept &= np.bincount(bodies.take(-end, axis=-1 - axis).ravel(), minlength=count + 1) > 0
    if not is_kept.any():
        raise InputError(
            f"no part of the image that is joined face to face reaches {' and '.join(anchors)}: "
            "crop away an empty margin, or check the threshold"
        )
    return is_kept


def checked_anchors(anchors: str | Sequence[str], dimension: int) -> list[str]:
    sides = SIDE_NAMES[: 2 * dimension]
    names = list(anchors) if isinstance(anchors, list | tuple) else [anchors]
    for name in names:
        if not (isinstance(name, str) and name in sides):
            raise InputError(f"anchors must be among the image's sides, {', '.join(sides)}, not {name!r}")
    return [str(name) for name in names]
