"""A mesh from a file, in the format that its suffix names, or from meshio."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import Contents
from numba_fem.formats.exodus.reading import read_exodus
from numba_fem.formats.failures import naming_the_damage, naming_what_is_lacking
from numba_fem.formats.geometry_files import how_to_mesh
from numba_fem.formats.gmsh.reading import read_gmsh
from numba_fem.formats.med.reading import read_med
from numba_fem.formats.medit import read_binary_medit, read_medit
from numba_fem.formats.meshio.objects import is_from_meshio, refuse_meshio
from numba_fem.formats.meshio.reading import read_meshio
from numba_fem.formats.vtk.legacy import read_legacy
from numba_fem.formats.vtk.reading import read_xml
from numba_fem.formats.xdmf.reading import read_xdmf
from numba_fem.mesh.files.building import built
from numba_fem.mesh.files.inp_reading import read_inp
from numba_fem.mesh.files.nastran import read_nastran
from numba_fem.mesh.files.pieces import joined
from numba_fem.mesh.files.solids import without_copies
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, as_path, why_not_a_file

_READERS: dict[str, Callable[[Path], Contents | list[Contents]]] = {
    **dict.fromkeys((".msh", ".msh2", ".msh4"), read_gmsh),
    **dict.fromkeys((".exo", ".e", ".g", ".ex2", ".exii", ".gen"), read_exodus),
    **dict.fromkeys((".med", ".rmed", ".mmed"), read_med),
    **dict.fromkeys((".bdf", ".nas", ".fem", ".dat", ".blk"), read_nastran),
    ".vtk": read_legacy,
    **dict.fromkeys((".vtu", ".vti", ".vtr", ".vts", ".pvtu", ".pvti", ".pvtr", ".pvts"), read_xml),
    ".mesh": read_medit,
    ".meshb": read_binary_medit,
    **dict.fromkeys((".xdmf", ".xmf"), read_xdmf),
}


def is_only_a_mesh(path: Path) -> bool:
    """Whether the suffix is that of a mesh format, and so not of a deck. CalculiX and Nastran share .dat."""
    return path.suffix.lower() in _READERS.keys() - {".dat"}


def read_mesh(path: FileName, *, name: str | None = None) -> Mesh:
    """The mesh in a Gmsh, Abaqus, Exodus, MED, Nastran, VTK, Medit or XDMF file, with its sets and labels.

    Nodes and cells keep the file's order. A file that cannot be read whole is refused, not thinned out. One with no
    solids, whose surface cells lie in a plane z = const, gives a plane mesh. `name` chooses among a MED file's meshes.

    >>> import tempfile
    >>> from numba_fem import box
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     box((3, 2, 1)).save(f"{folder}/block.msh")
    ...     read_mesh(f"{folder}/block.msh").faces("xmin")
    <Faces: 2 faces on 6 nodes>
    """
    refuse_meshio(path)
    source = as_path(path)
    problem = why_not_a_file(source)
    if problem:
        raise InputError(f"cannot read {source}: {problem}")
    if not source.stat().st_size:
        raise InputError(f"cannot read {source}: it is empty")
    if name is not None and not (isinstance(name, str) and _READERS.get(source.suffix.lower()) is read_med):
        raise InputError(f"cannot read {source} with name={name!r}: that is the name of a mesh in a MED file")
    with naming_what_is_lacking("read", source):
        if source.suffix.lower() == ".inp":
            return read_inp(source)
        try:
            return built(_contents(source, name), str(source))
        except InputError as error:
            raise InputError(f"cannot read {source}: {error}") from error


def _contents(source: Path, name: str | None) -> Contents:
    advice = how_to_mesh(source)
    if advice:
        raise InputError(advice)
    reader = _READERS.get(source.suffix.lower())
    if reader is None:
        known = ", ".join([".inp", *_READERS])
        suffix = source.suffix or "a name with no suffix"
        way_out = "If meshio reads it, use from_meshio(meshio.read(path))"
        raise InputError(f"{suffix!r} is not a known mesh format; those are {known}. {way_out}")
    with naming_the_damage(), np.errstate(all="ignore"):  # NaN and infinity are refused later, by node
        found = reader(source) if name is None else read_med(source, name)
        pieces = found if isinstance(found, list) else [found]
        contents = joined([without_copies(piece)[0] for piece in pieces], str(source))
        contents.points = contents.points.astype(np.float64, copy=False)
        return contents


class Converted(NamedTuple):
    """The `mesh`, and copies of the fields by name: `point_data` has a row per node, and `cell_data` one per cell."""

    mesh: Mesh
    point_data: dict[str, NDArray[Any]]
    cell_data: dict[str, NDArray[Any]]

    def __repr__(self) -> str:
        return f"<Converted: {self.mesh}, point data {list(self.point_data)}, cell data {list(self.cell_data)}>"


def from_meshio(other: Any) -> Converted:
    """`(mesh, point_data, cell_data)` from a `meshio.Mesh`, with its sets and Gmsh's physical groups.

    Nodes and cells keep their order. Cells of fewer dimensions than the highest give only sets, as in `read_mesh`.

    >>> from numba_fem import box
    >>> from_meshio(box((3, 2, 1)).to_meshio()).mesh.faces("xmin")
    <Faces: 2 faces on 6 nodes>
    """
    if not (is_from_meshio(other) and hasattr(other, "cell_sets")):
        raise InputError(f"from_meshio takes a meshio.Mesh, not a {type(other).__name__}; for a file, use read_mesh")
    try:
        contents, point_data, cell_data = read_meshio(other)
        contents, kept = without_copies(contents)
        mesh = built(contents, "meshio.Mesh")
    except InputError as error:
        raise InputError(f"cannot convert this meshio.Mesh: {error}") from error
    return Converted(mesh=mesh, point_data=point_data, cell_data={name: rows[kept] for name, rows in cell_data.items()})
