"""Writing binary MSH 4.1, with sets as physical groups."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numba_fem.formats.export import Export, Rows, families, require_names_fit, runs
from numba_fem.formats.gmsh.sections import CODES, ORDERS
from numba_fem.runtime.host.arrays import Ints


class _Elements(NamedTuple):
    """All of one dimension. Those in the same groups make an entity."""

    dimension: int
    rows: Rows
    ids: Ints
    entities: Ints  # of each, from 0
    groups: list[list[str]]  # of each entity


def write_gmsh(path: Path, export: Export) -> None:
    require_names_fit(export.set_names, 127, '"$\\')
    mesh = export.mesh
    node_ids, cell_ids = export.labels()
    sheets, face_sets = export.sheets()
    vertices = np.unique(np.concatenate([np.empty(0, np.int64), *export.node_sets.values()]))
    node_sets = {name: np.searchsorted(vertices, nodes) for name, nodes in export.node_sets.items()}
    spare_ids = cell_ids.max() + 1 + np.arange(len(sheets.nodes) + len(vertices))
    points = Rows(vertices[:, None], np.zeros(len(vertices), np.int64), [("vertex", 1)])
    parts = [
        _elements(0, points, spare_ids[len(sheets.nodes) :], node_sets),
        _elements(2, sheets, spare_ids[: len(sheets.nodes)], face_sets),
        _elements(3, export.solids, cell_ids, export.cell_sets),
    ]
    named = [(0, name) for name in node_sets] + [(2, name) for name in face_sets]
    tags = {key: tag for tag, key in enumerate(named + [(3, name) for name in export.cell_sets], 1)}
    blocks = [block for part in parts for block in _blocks(part, node_ids)]
    last_id = int(cell_ids.max()) + len(spare_ids)
    with path.open("wb") as file:
        file.write(b"$MeshFormat\n4.1 1 8\n" + struct.pack("<i", 1) + b"\n$EndMeshFormat\n")
        if tags:
            names = "".join(f'{dimension} {tag} "{name}"\n' for (dimension, name), tag in tags.items())
            file.write(f"$PhysicalNames\n{len(tags)}\n{names}$EndPhysicalNames\n".encode())
        file.write(b"$Entities\n" + struct.pack("<4Q", len(parts[0].groups), 0, *(len(p.groups) for p in parts[1:])))
        for part in parts:
            for entity, groups in enumerate(part.groups, 1):
                # Group 0 is no group. Without it, meshio cannot read a file in which other entities have one.
                physical = [tags[part.dimension, name] for name in groups] or [0] * bool(tags)
                box = (
                    mesh.bounds.reshape(-1) if part.dimension else mesh.points[vertices[part.entities == entity - 1][0]]
                )
                file.write(struct.pack(f"<i{len(box)}dQ{len(physical)}i", entity, *box, len(physical), *physical))
                file.write(struct.pack("<Q", 0) if part.dimension else b"")
        file.write(b"\n$EndEntities\n$Nodes\n")
        file.write(struct.pack("<4Q3iQ", 1, len(node_ids), node_ids.min(), node_ids.max(), 3, 1, 0, len(node_ids)))
        file.writelines([node_ids.astype("<u8").tobytes(), mesh.points.astype("<f8").tobytes()])
        file.write(b"\n$EndNodes\n$Elements\n")
        file.write(struct.pack("<4Q", len(blocks), len(cell_ids) + len(spare_ids), cell_ids.min(), last_id))
        file.writelines([*blocks, b"\n$EndElements\n"])


def _elements(dimension: int, rows: Rows, ids: Ints, sets: Mapping[str, Ints]) -> _Elements:
    numbers, groups = families(sets, len(ids))
    first = int(numbers.min(initial=1))  # 0 if some are in no set
    return _Elements(dimension, rows, ids, numbers - first, groups[first:])


def _blocks(part: _Elements, node_ids: Ints) -> Iterator[bytes]:
    """One for each run of elements of one type in the same entity, so that their order is kept."""
    for run in runs(part.entities, part.rows.numbers):
        kind, nodes = part.rows.of_one_type(run)
        nodes = nodes[:, np.argsort(ORDERS[kind])] if kind in ORDERS else nodes
        header = struct.pack("<3iQ", part.dimension, part.entities[run.start] + 1, CODES[kind], len(nodes))
        yield header + np.column_stack([part.ids[run], node_ids[nodes]]).astype("<i8").tobytes()
