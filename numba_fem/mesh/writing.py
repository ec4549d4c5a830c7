"""Writing meshes and fields through meshio."""

import os
from collections.abc import Mapping
from typing import Any

from numpy.typing import NDArray

from numba_fem.mesh.formats import MED_CORNERS, naming_the_extra
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files import as_path, replacing, require_place_for

# Formats that give back every bit of a hex8 mesh. meshio knows more, but some drop volume cells or digits.
_WITH_FIELDS = {".vtu": "vtu", ".vtk": "vtk", ".xdmf": "xdmf", ".xmf": "xdmf"}
_ALL = {
    **_WITH_FIELDS,
    ".msh": "gmsh",
    ".inp": "abaqus",
    ".mesh": "medit",
    ".med": "med",
    ".exo": "exodus",
    ".e": "exodus",
}


def write(
    path: str | os.PathLike[str], points: NDArray[Any], cells: NDArray[Any], fields: Mapping[str, Any] | None = None
) -> None:
    """`fields` have a row a node."""
    import meshio

    target = as_path(path)
    formats = _WITH_FIELDS if fields else _ALL
    name = formats.get(target.suffix.lower())
    if name is None:
        raise InputError(f"cannot write {target}: the suffix must be one of {', '.join(formats)}")
    require_place_for(target)
    contents = meshio.Mesh(
        points, [("hexahedron", cells[:, MED_CORNERS] if name == "med" else cells)], dict(fields or {})
    )
    with naming_the_extra(target), replacing(target) as staged:
        meshio.write(staged, contents, name)
        if name == "abaqus":  # meshio calls every hexahedron C3D8RH, a hybrid element with reduced integration
            staged.write_bytes(staged.read_bytes().replace(b"TYPE=C3D8RH", b"TYPE=C3D8", 1))
