"""Writing a binary STL file: 80 bytes of text, a count, and each triangle's normal and corners in float32."""

from pathlib import Path

import numpy as np

from numba_fem.runtime.files.authorship import signature
from numba_fem.runtime.files.saving import replacing, write_through
from numba_fem.runtime.host.arrays import Floats, Ints

_HEADER_BYTES = 80
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])
_BATCH = 1 << 16  # triangles


def write_stl(target: Path, points: Floats, triangles: Ints) -> None:
    """The triangles run anticlockwise as seen from outside, and each has an area."""
    header = f"Binary STL from numba_fem. {signature()}"  # readers take a file that starts with "solid" for text
    with replacing(target) as staged, staged.open("wb") as file:
        file.write(header.encode().ljust(_HEADER_BYTES)[:_HEADER_BYTES])
        file.write(len(triangles).to_bytes(4, "little"))
        for start in range(0, len(triangles), _BATCH):
            corners = points.take(triangles[start : start + _BATCH], axis=0)
            normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
            facets = np.zeros(len(corners), _FACET)
            facets["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
            facets["corners"] = corners
            write_through(file, facets.tobytes())
