"""Writing meshes and fields through meshio."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from numba_fem.mesh.formats import MED_CORNERS, naming_the_extra
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files import FileName, as_path, replacing, require_place_for

if TYPE_CHECKING:
    from numba_fem.mesh.mesh import Mesh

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


def write(path: FileName, mesh: Mesh, on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]) -> None:
    """The fields have a row a node, and a row a cell."""
    import meshio

    target = as_path(path)
    formats = _WITH_FIELDS if on_nodes or on_cells else _ALL
    name = formats.get(target.suffix.lower())
    if name is None:
        raise InputError(f"cannot write {target}: the suffix must be one of {', '.join(formats)}")
    require_place_for(target)
    cells = mesh.cells[:, MED_CORNERS] if name == "med" else mesh.cells
    contents = meshio.Mesh(
        mesh.points, [("hexahedron", cells)], dict(on_nodes), {key: [rows] for key, rows in on_cells.items()}
    )
    with naming_the_extra(target), replacing(target) as staged:
        meshio.write(staged, contents, name)
        if name == "abaqus":  # meshio calls every hexahedron C3D8RH, a hybrid element with reduced integration
            staged.write_bytes(staged.read_bytes().replace(b"TYPE=C3D8RH", b"TYPE=C3D8", 1))
