"""Writing a mesh and its fields in the format that the suffix names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from numba_fem.formats.exodus.writing import write_exodus
from numba_fem.formats.export import Export
from numba_fem.formats.failures import naming_what_is_lacking
from numba_fem.formats.gmsh.writing import write_gmsh
from numba_fem.formats.inp.writing import write_inp
from numba_fem.formats.med.writing import write_med
from numba_fem.formats.medit import write_medit
from numba_fem.formats.vtk.legacy_writing import write_legacy_vtk
from numba_fem.formats.vtk.writing import write_vtu
from numba_fem.formats.xdmf.writing import save_xdmf
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.files.saving import FileName, WriteError, checked_target, replacing

_Writer = Callable[[Path, Export], None]


def _replacing_with(write_file: _Writer) -> _Writer:
    def save(target: Path, export: Export) -> None:
        with replacing(target) as staged:
            write_file(staged, export)

    return save


_WITH_FIELDS = {
    ".vtu": _replacing_with(write_vtu),
    ".vtk": _replacing_with(write_legacy_vtk),
    **dict.fromkeys((".xdmf", ".xmf"), save_xdmf),
}
_EXODUS = ".exo", ".e", ".g"
_ALL = {
    **_WITH_FIELDS,
    ".msh": _replacing_with(write_gmsh),
    ".inp": _replacing_with(write_inp),
    ".mesh": _replacing_with(write_medit),
    ".med": _replacing_with(write_med),
    **dict.fromkeys(_EXODUS, _replacing_with(write_exodus)),
}


def require_field_path(path: FileName, also: tuple[str, ...] = ()) -> Path:
    """Raise, before the work is done, the errors that writing fields to this path would raise."""
    return checked_target(path, [*_WITH_FIELDS, *also])


def checked_path(path: FileName, has_fields: bool) -> Path:
    """The path, if a mesh can be written there. Only some formats hold fields."""
    return checked_target(path, _WITH_FIELDS if has_fields else _ALL)


def holds_sets(target: Path) -> bool:
    return target.suffix.lower() not in (".vtk", ".xdmf", ".xmf", ".mesh")


def needs_side_sets(target: Path) -> bool:
    """Whether the format lists a face as a cell and one of its sides, rather than by its nodes."""
    return target.suffix.lower() in (".inp", *_EXODUS)


@contextmanager
def naming_the_target(target: Path) -> Iterator[None]:
    """A context whose errors name the file that is being written."""
    with naming_what_is_lacking("write", target):
        try:
            yield
        except WriteError:
            raise
        except InputError as error:
            raise InputError(f"cannot write {target}: {error}") from error


def write(target: Path, export: Export) -> None:
    """Write to a `checked_path`. A failure leaves an old file whole."""
    suffix = target.suffix.lower()
    if export.has_plane_cells and export.cell_dimension == 3 and suffix not in (".vtu", ".inp"):
        problem = "this format does not tell plane cells beside solids from faces"
        if suffix not in _WITH_FIELDS:
            raise InputError(f"{problem}; save as .vtu")
        warn(f"{problem}, so a viewer shows them, but read_mesh leaves them out; .vtu keeps them")
    _ALL[suffix](target, export.for_viewers() if suffix in (*_WITH_FIELDS, ".msh") else export)
