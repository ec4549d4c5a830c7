"""The bilinear side of a hex8, with 2 x 2 Gauss points."""

import numpy as np
from numpy.typing import NDArray

_SIGNS = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
_FACTORS = 1 + _SIGNS[:, None] * _SIGNS[None] / np.sqrt(3)  # (point, corner, direction)

SHAPE = _FACTORS.prod(axis=2) / 4  # (point, corner)
_SLOPES = _SIGNS * _FACTORS[:, :, ::-1] / 4


def point_normals(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    """The outward normal at each Gauss point, as long as the area that it stands for: (faces, 4, 3) in and out."""
    relative = corners - corners[:, :1]
    return np.asarray(np.cross(_SLOPES[:, :, 0] @ relative, _SLOPES[:, :, 1] @ relative))


def point_areas(corners: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.asarray(np.linalg.norm(point_normals(corners), axis=2))
