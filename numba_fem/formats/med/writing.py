"""Writing MED 4.0, with sets as groups."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import rows_by_value
from numba_fem.formats.export import Export, families, require_names_fit, warn_if_reordered
from numba_fem.formats.hdf5 import writing_hdf5
from numba_fem.formats.med.reading import NAME_BYTES, TYPES, places_of
from numba_fem.formats.orders import MED

_CODES = {kind: code for code, (kind, _) in TYPES.items()}
_NO_STEP = "-0000000000000000001-0000000000000000001"
_NO_PROFILE = "MED_NO_PROFILE_INTERNAL"


def write_med(path: Path, export: Export) -> None:
    export.require_kinds(_CODES)
    require_names_fit(export.set_names, NAME_BYTES)
    node_ids, cell_ids = export.labels()
    sheets, face_sets = export.sheets()
    if len(export.solids.types) > 1:
        by_type = list(rows_by_value(export.solids.type_indices).values())
        places = np.concatenate(places_of([cell_ids[rows] for rows in by_type]))
        warn_if_reordered(np.concatenate(by_type)[np.argsort(places, kind="stable")])
    with writing_hdf5(path) as file:
        _group(file, "INFOS_GENERALES", MAJ=4, MIN=0, REL=0)
        root = _group(
            file, "ENS_MAA/mesh", DIM=export.cell_dimension, ESP=export.dimension, REP=0, SRT=0, TYP=0, NXI=-1, NXT=-1
        )
        _describe(root, DES="", NOM="", UNI="", UNT="")
        step = _group(root, _NO_STEP, CGT=1, NDT=-1, NOR=-1, NXI=-1, NXT=-1, PDT=-1.0, PVI=-1, PVT=-1)
        _group(file, "FAS/mesh/FAMILLE_ZERO", NUM=0)

        numbers, groups = families(export.node_sets, export.node_count)
        _columns(_group(step, "NOE", CGS=1, CGT=1, PFL=_NO_PROFILE), COO=export.points, NUM=node_ids, FAM=numbers)
        _families(file, "NOEUD", dict(enumerate(groups[1:], 1)))

        parent = _group(step, "MAI", CGT=1)
        of_cells: dict[int, list[str]] = {}  # their numbers are negative
        for dimension, elements, ids, sets in (
            (export.cell_dimension, export.solids, cell_ids, export.cell_sets),
            (export.cell_dimension - 1, sheets, cell_ids.max() + 1 + np.arange(len(sheets.nodes)), face_sets),
        ):
            numbers, groups = families(sets, len(ids))
            numbers = np.where(numbers, -numbers - len(of_cells), 0)
            for rows in rows_by_value(elements.type_indices).values():
                kind, nodes = elements.of_one_type(rows)
                nodes = MED.from_ours(kind, nodes[:, export.mirrors[kind]]) if dimension == 3 else nodes
                cells = _group(
                    parent, _CODES[kind], CGS=1, CGT=1, GEO=100 * dimension + nodes.shape[1], PFL=_NO_PROFILE
                )
                _columns(cells, NOD=nodes + 1, NUM=ids[rows], FAM=numbers[rows])
            of_cells |= {-number: names for number, names in enumerate(groups[1:], len(of_cells) + 1)}
        _families(file, "ELEME", of_cells)


def _describe(item: Any, **attributes: float | str) -> None:
    for name, value in attributes.items():
        if isinstance(value, str):
            item.attrs[name] = np.bytes_(value)
        else:
            item.attrs[name] = np.int32(value) if isinstance(value, int) else np.float64(value)


def _group(parent: Any, name: str, **attributes: float | str) -> Any:
    group = parent.create_group(name, track_order=True)  # the MED library lists families in order of creation
    _describe(group, **attributes)
    return group


def _columns(group: Any, **tables: NDArray[Any]) -> None:
    for name, table in tables.items():
        values = table.T.reshape(-1).astype(np.float64 if name == "COO" else np.int32)
        _describe(group.create_dataset(name, data=values), CGT=1, NBR=len(table))


def _families(file: Any, side: str, by_number: dict[int, list[str]]) -> None:
    parent = _group(file, f"FAS/mesh/{side}") if by_number else None
    for number, names in by_number.items():
        groups = _group(_group(parent, f"FAM_{number}", NUM=number), "GRO", NBR=len(names))
        text = np.array([name.encode() for name in names], f"S{NAME_BYTES}").view(np.int8).reshape(len(names), -1)
        groups.create_dataset("NOM", (len(names),), dtype=f"({NAME_BYTES},)i1")[...] = text
