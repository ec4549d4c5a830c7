"""Writing a mesh and its fields in the format that the suffix names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.abaqus import write_inp
from numba_fem.formats.exodus.writing import write_exodus
from numba_fem.formats.export import Export, require_text
from numba_fem.formats.failures import naming_what_is_lacking
from numba_fem.formats.gmsh.writing import write_gmsh
from numba_fem.formats.med.writing import write_med
from numba_fem.formats.medit import write_medit
from numba_fem.formats.vtk.legacy_writing import write_legacy_vtk
from numba_fem.formats.vtk.writing import write_vtu
from numba_fem.formats.xdmf.writing import save_xdmf
from numba_fem.mesh.meshio_export import exported
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, WriteError, as_path, replacing, require_place_for

if TYPE_CHECKING:
    from numba_fem.mesh.mesh import Mesh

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
_ALL = {
    **_WITH_FIELDS,
    ".msh": _replacing_with(write_gmsh),
    ".inp": _replacing_with(write_inp),
    ".mesh": _replacing_with(write_medit),
    ".med": _replacing_with(write_med),
    **dict.fromkeys((".exo", ".e", ".g"), _replacing_with(write_exodus)),
}


def require_field_path(path: FileName, also: tuple[str, ...] = ()) -> Path:
    """Raises now what writing fields there would raise after the work."""
    return _checked_target(path, [*_WITH_FIELDS, *also])


def _checked_target(path: FileName, suffixes: Collection[str]) -> Path:
    target = as_path(path)
    if target.suffix.lower() not in suffixes:
        raise InputError(f"cannot write {target}: the suffix must be one of {', '.join(suffixes)}")
    require_place_for(target)
    return target


def write(path: FileName, mesh: Mesh, on_nodes: Mapping[str, Any], on_cells: Mapping[str, Any]) -> None:
    """The fields have a row a node, and a row a cell."""
    target = _checked_target(path, _WITH_FIELDS if on_nodes or on_cells else _ALL)
    with naming_what_is_lacking("write", target):
        try:
            fields = checked_fields(on_nodes, mesh.node_count), checked_fields(on_cells, mesh.cell_count)
            _ALL[target.suffix.lower()](target, Export(mesh, *fields))
        except WriteError:
            raise
        except InputError as error:
            raise InputError(f"cannot write {target}: {error}") from error


def as_meshio(mesh: Mesh, on_nodes: Mapping[str, Any] | None, on_cells: Mapping[str, Any] | None) -> Any:
    return exported(Export(mesh, checked_fields(on_nodes, mesh.node_count), checked_fields(on_cells, mesh.cell_count)))


def checked_fields(fields: Mapping[str, Any] | None, count: int) -> dict[str, NDArray[Any]]:
    """In types that every format has."""
    if not isinstance(fields, Mapping | None):
        raise InputError(f"fields must be a dict from names to arrays, not a {type(fields).__name__}")
    checked = {}
    for name, given in (fields or {}).items():
        require_text(name, "field")
        rows = to_host(given)
        if rows.ndim not in (1, 2) or len(rows) != count or 0 in rows.shape[1:] or rows.dtype.kind not in "biuf":
            raise InputError(f"field {name!r} must be {count:,} rows of real numbers, not {rows.dtype} {rows.shape}")
        is_single = rows.dtype.kind == "f" and rows.dtype.itemsize <= 4
        dtype = np.float32 if is_single else np.float64 if rows.dtype.kind == "f" else np.int64
        checked[name] = rows.astype(dtype, copy=False)
    return checked
