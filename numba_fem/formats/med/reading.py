"""Reading an unstructured mesh and its groups from MED 2, 3 or 4."""

from pathlib import Path
from typing import Any

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock, highest_dimension, interleaved, rows_by_value, united
from numba_fem.formats.hdf5 import loaded
from numba_fem.formats.numbers import whole
from numba_fem.formats.orders import MED
from numba_fem.formats.references import first_repeat
from numba_fem.formats.solids import CELL_NAMES, SUPPORTED
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Ints, in_space

NAME_BYTES = 80
TYPES = {
    "PO1": ("vertex", 1),
    **{"SE2": ("line", 2), "SE3": ("line3", 3), "SE4": ("line4", 4)},
    **{"TR3": ("triangle", 3), "TR6": ("triangle6", 6), "TR7": ("triangle7", 7)},
    **{"QU4": ("quad", 4), "QU8": ("quad8", 8), "QU9": ("quad9", 9)},
    **{"TE4": ("tetra", 4), "T10": ("tetra10", 10), "PY5": ("pyramid", 5), "P13": ("pyramid13", 13)},
    **{"PE6": ("wedge", 6), "P15": ("wedge15", 15), "P18": ("wedge18", 18)},
    **{"HE8": ("hexahedron", 8), "H20": ("hexahedron20", 20), "H27": ("hexahedron27", 27)},
}
_SURFACES = ("TR", "QU", "POG", "PO2")
_LINES_AND_POINTS = ("SE", "PO1")


def read_med(source: Path, wanted: str | None = None) -> Contents:
    """Read the mesh that is named `wanted`, or else the only one of the highest dimension."""
    import h5py

    with h5py.File(source, "r") as file:
        if "ENS_MAA" not in file:
            raise InputError("it is not a MED file, or holds no mesh")
        name = _chosen(file["ENS_MAA"], wanted)
        mesh = file["ENS_MAA"][name]
        if mesh.attrs.get("TYP", 0) or mesh.attrs.get("REP", 0):
            raise InputError("its mesh is a structured grid or not Cartesian; save it as an unstructured Cartesian one")
        dimension = mesh.attrs.get("ESP", mesh.attrs["DIM"])
        if dimension not in (2, 3):
            raise InputError(f"it has no solid or plane cells: its nodes have {dimension} coordinates")
        step = _first_step(mesh)
        families = _families(mesh["FAS"] if "FAS" in mesh else file.get("FAS", {}).get(name, {}))
        points = in_space(_table(step["NOE/COO"], int(dimension)))
        if _may_lack_pyramids(mesh):
            warn(
                f"{source}: Gmsh leaves pyramids of 14 nodes out of a MED file, so this mesh may have holes where "
                "tetrahedra meet quadrilaterals; save it as .msh"
            )
        blocks = _blocks(step.get("MAI", {}), families)
        node_sets = {name: rows + 1 for name, rows in _groups(step["NOE"], families, len(points)).items()}
        return Contents(
            points=points,
            blocks=blocks,
            node_ids=_labels(step["NOE"], len(points), 1),
            first_node=1,
            node_sets=node_sets,
            is_mirrored=True,
        )


def places_of(labels: list[Ints]) -> list[Ints]:
    """Keys that put the cells of several types in one order, since MED keeps the types apart.

    Cells go by their labels if those increase within each type. Otherwise the smallest type comes first.
    """
    if all((ids[1:] > ids[:-1]).all() for ids in labels) and first_repeat(np.concatenate(labels)) is None:
        return labels
    return [np.full(len(ids), number) for number, ids in enumerate(labels)]


def _first_step(mesh: Any) -> Any:
    return mesh if "NOE" in mesh else mesh[min(mesh)]


def _may_lack_pyramids(mesh: Any) -> bool:
    codes = set(_first_step(mesh).get("MAI", {}))
    return "Gmsh" in str(mesh.attrs.get("DES")) and "T10" in codes and bool(codes & {"H27", "QU9"})


def _chosen(meshes: Any, wanted: str | None) -> str | bytes:
    """The key of the mesh to read. Old files pad names with blanks, and h5py gives one that is not UTF-8 as bytes."""

    def cell_dimension(mesh: Any) -> int:
        codes = [code for code in _first_step(mesh).get("MAI", {}) if not code.startswith(_LINES_AND_POINTS)]
        return max((2 if code.startswith(_SURFACES) else 3 for code in codes), default=0)

    keys: dict[str, str | bytes] = {(key if isinstance(key, str) else text_of(key)).strip(): key for key in meshes}
    if wanted is not None:
        if wanted.strip() not in keys:
            raise InputError(f"it has no mesh named {wanted!r}; its meshes: {', '.join(map(repr, keys))}")
        return keys[wanted.strip()]
    dimensions = {name: cell_dimension(meshes[key]) for name, key in keys.items()}
    names = [name for name in keys if dimensions[name] == max(dimensions.values())]
    if len(names) > 1 and dimensions[names[0]]:
        raise InputError(
            f"it holds several meshes ({', '.join(names)}); choose one, as in read_mesh(path, name={names[0]!r})"
        )
    return keys[names[0]]


def _families(root: Any) -> dict[int, list[str]]:
    """The groups of each family. Each node and cell is in one family, and each family in any number of groups."""
    families = {}
    for family in (family for side in ("ELEME", "NOEUD") for family in root.get(side, {}).values()):
        text = loaded(family["GRO/NOM"]).tobytes() if "GRO" in family else b""
        names = (text[start : start + NAME_BYTES].partition(b"\0")[0] for start in range(0, len(text), NAME_BYTES))
        families[int(family.attrs["NUM"])] = [text_of(name).strip() for name in names if name.strip()]
    return families


def _blocks(by_code: Any, families: dict[int, list[str]]) -> list[FileBlock]:
    for code, cells in by_code.items():
        if code not in TYPES or "NOD" not in cells:
            raise InputError(f"it has cells of MED type {code}, or given by their faces; {SUPPORTED}")
    listed = {}
    for code in sorted(by_code, key=lambda code: TYPES[code][1]):
        kind, width = TYPES[code]
        nodes = MED.to_ours(kind, whole(_table(by_code[code]["NOD"], width), code))
        listed[code] = FileBlock(kind=kind, nodes=nodes, groups=_groups(by_code[code], families, len(nodes)))
    dimension = highest_dimension(listed.values())
    cells = []
    others = []
    labels: list[Ints] = []
    for code, block in listed.items():
        is_cell = block.kind in CELL_NAMES and block.dimension == dimension
        block.ids = _labels(by_code[code], len(block.nodes), 1 + sum(map(len, labels)) if is_cell else 1)
        if is_cell:
            cells.append(block)
            labels.append(block.ids)
        else:
            others.append(block)
    if len(cells) > 1:
        cells = interleaved(list(zip(cells, places_of(labels), strict=True)))
    return others + cells


def _table(dataset: Any, width: int) -> Any:
    """MED stores one column after another."""
    return loaded(dataset).reshape(width, int(dataset.attrs["NBR"])).T


def _labels(items: Any, count: int, first: int) -> Ints:
    return whole(loaded(items["NUM"]), "NUM").reshape(count) if "NUM" in items else first + np.arange(count)


def _groups(items: Any, families: dict[int, list[str]], count: int) -> dict[str, Ints]:
    by_family = rows_by_value(loaded(items["FAM"]).reshape(count)) if "FAM" in items else {}
    return united(
        (name, rows)
        for family, rows in by_family.items()
        if family
        for name in families.get(family) or [f"family_{family}"]
    )
