"""Reading mesh files through meshio."""

import io
import os
import re
import threading
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.formats import MED_CORNERS, naming_the_extra
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.screening import screen
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files import as_path

_one_reader_at_a_time = threading.Lock()  # meshio reports dropped cells on stderr, which all threads share


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """The hex8 mesh in a file that meshio reads, with its named Gmsh surfaces and Exodus node sets.

    Nodes and hexahedra keep the file's order. A file with other volume cells is refused, not thinned out.

    >>> import tempfile
    >>> from numba_fem import box
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     box((3, 2, 1)).save(f"{folder}/block.msh")
    ...     read_mesh(f"{folder}/block.msh")
    <Mesh: 24 nodes, 6 hex8 cells>
    """
    source = as_path(path)
    if not source.is_file():
        raise InputError(f"cannot read {source}: {'it is a folder' if source.is_dir() else 'there is no such file'}")
    if not source.stat().st_size:
        raise InputError(f"cannot read {source}: it is empty")
    with naming_the_extra(source):
        try:
            name, contents = _parse(source)
            cells = _hexahedra(contents)
            node_sets = {label: nodes for label, nodes in contents.point_sets.items() if len(nodes)}
            cells = cells[:, MED_CORNERS] if name == "med" else cells
            return Mesh(contents.points, cells, node_sets=node_sets, face_sets=_gmsh_surfaces(contents))
        except InputError as error:
            raise InputError(f"cannot read {source}: {error}") from error


def _parse(source: Path) -> tuple[str, Any]:
    """Calls meshio's readers directly, because `meshio.read` ends the process when one fails."""
    import meshio
    from meshio._helpers import reader_map

    suffixes = meshio.extension_to_filetypes
    names = [name for suffix in suffixes if source.name.lower().endswith(suffix) for name in suffixes[suffix]]
    names = sorted((name for name in names if name in reader_map), key=lambda name: name != "gmsh")
    if not names:
        raise InputError(f"{source.suffix or 'a name with no suffix'!r} is not a known mesh format")
    failures = []
    for name in names:
        try:
            screened = screen(name, source)
            with _one_reader_at_a_time, redirect_stderr(io.StringIO()) as remarks:
                contents = reader_map[name](screened)
        except (InputError, ImportError):
            raise
        except (Exception, SystemExit) as error:  # a damaged file can fail anywhere inside a reader
            failures.append(f"as {name} ({str(error) or 'it is damaged, or in another format'})")
            continue
        remark = " ".join(remarks.getvalue().split())
        if re.search("cannot handle|not closed", remark):
            raise InputError(f"meshio would leave out part of it ({remark})")
        return name, contents
    raise InputError("it could not be parsed " + " or ".join(failures))


def _hexahedra(contents: Any) -> NDArray[Any]:
    kinds = sorted({block.type for block in contents.cells if len(block)})
    others = sorted({block.type for block in contents.cells if len(block) and block.dim == 3} - {"hexahedron"})
    if others:
        raise InputError(f"it has cells of type {', '.join(others)}; only 8-node hexahedra are supported")
    if "hexahedron" not in kinds:
        raise InputError(f"it has no 8-node hexahedra (cell types: {', '.join(kinds) or 'none'})")
    cells = np.concatenate([block.data for block in contents.cells if block.type == "hexahedron" and len(block)])
    if "gmsh:physical" in contents.cell_data:  # Gmsh 2.2 lists a cell again for each further group that it is in
        cells = cells[np.sort(np.unique(cells, axis=0, return_index=True)[1])]
    return cells


def _gmsh_surfaces(contents: Any) -> dict[str, NDArray[Any]]:
    surfaces = {}
    tags = contents.cell_data.get("gmsh:physical")
    for name, (tag, dimension) in contents.field_data.items() if tags else ():
        # Gmsh 4 files come with sets, which may overlap. Older ones have only a tag a cell.
        members = contents.cell_sets.get(name) or [block_tags == tag for block_tags in tags]
        quads = [block.data[rows] for block, rows in zip(contents.cells, members, strict=True) if block.type == "quad"]
        if dimension == 2 and sum(map(len, quads)):
            surfaces[name] = np.concatenate(quads)
    return surfaces
