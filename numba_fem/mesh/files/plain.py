"""The formats that meshio writes for us, with no sets or labels."""

from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

from numba_fem.mesh.files.export import Export


def write_legacy_vtk(path: Path, export: Export) -> None:
    _write(path, export, "vtk", lambda name: quote(name, safe=":"))  # VTK decodes %20


def write_xdmf(path: Path, export: Export) -> None:
    _write(path, export, "xdmf", str)
    # A Tensor6 is xx xy xz yy yz zz, so a viewer would take our stress components for others.
    path.write_bytes(path.read_bytes().replace(b'AttributeType="Tensor6"', b'AttributeType="Matrix"'))


def write_medit(path: Path, export: Export) -> None:
    _write(path, export, "medit", str)


def _write(path: Path, export: Export, form: str, escaped: Callable[[str], str]) -> None:
    import meshio

    on_nodes = {escaped(name): rows for name, rows in export.on_nodes.items()}
    on_cells = {escaped(name): [rows] for name, rows in export.on_cells.items()}
    meshio.write(path, meshio.Mesh(export.mesh.points, [("hexahedron", export.mesh.cells)], on_nodes, on_cells), form)
