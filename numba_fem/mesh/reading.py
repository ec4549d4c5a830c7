"""Reading mesh files through meshio, with guards for what it would lose without a word."""

import io
import os
import re
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.mesh.formats import MED_CORNERS, as_path, naming_the_extra
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError


def read_mesh(path: str | os.PathLike[str]) -> Mesh:
    """The hex8 mesh in a file that meshio reads, with its node sets and its named Gmsh surfaces.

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
            if name in _UNSAFE:
                _refuse_unsafe(source, *_UNSAFE[name])
            with redirect_stderr(io.StringIO()) as remarks:
                contents = reader_map[name](str(source))
        except (InputError, ImportError):
            raise
        except (Exception, SystemExit) as error:  # a damaged file can fail anywhere inside a reader
            failures.append(f"as {name} ({type(error).__name__}: {error})")
            continue
        remark = " ".join(remarks.getvalue().split())
        if re.search("cannot handle|not closed", remark):
            raise InputError(f"meshio would leave out part of it ({remark})")
        return name, contents
    raise InputError("it could not be parsed " + " or ".join(failures))


# Cards that place or generate nodes and cells, which meshio skips.
_UNSAFE = {
    "abaqus": (
        rb"^[ \t]*\*instance\b[^\n]*\n(?:\s*\*\*[^\n]*\n)*\s*[-+.\d]"
        rb"|^[ \t]*\*(?:system|ngen|nfill|ncopy|nmap|elgen|elcopy)\b"
        rb"|^[ \t]*\*node[ \t]*,[^\n]*(?:system[ \t]*=[ \t]*[cs]|input[ \t]*=)",
        (rb"^[ \t]*\*instance\b", rb"^[ \t]*\*node[ \t]*(?:,|\r?$)"),
    ),
    "nastran": (rb"^(?:cord[12][rcs]|include)\b", ()),
}


def _refuse_unsafe(source: Path, never: bytes, at_most_once: tuple[bytes, ...]) -> None:
    text = source.read_bytes()
    for pattern, allowed in [(never, 0), *((pattern, 1) for pattern in at_most_once)]:
        for found in list(re.finditer(pattern, text, re.IGNORECASE | re.MULTILINE))[allowed:]:
            line = text.count(b"\n", 0, found.start()) + 1
            card = text[found.start() : found.start() + 80].splitlines()[0].decode(errors="replace").strip()
            raise InputError(
                f"line {line} ({card}) moves or adds nodes in a way that is not supported; "
                "export the mesh as one part in global coordinates"
            )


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
