"""Writing binary MSH 4.1, with sets as physical groups."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numba_fem.mesh.files.export import Export, families, require_names_fit, shared_faces
from numba_fem.mesh.files.gmsh.sections import HEXAHEDRON, QUAD, VERTEX
from numba_fem.mesh.grid import Ints


class _Elements(NamedTuple):
    """All of one dimension. Those in the same groups make an entity."""

    dimension: int
    code: int
    rows: Ints  # a label, and those of the nodes
    entities: Ints  # of each, from 0
    groups: list[list[str]]  # of each entity


def write_gmsh(path: Path, export: Export) -> None:
    require_names_fit(export.set_names, 127, '"$\\')
    mesh, (node_ids, cell_ids) = export.mesh, export.labels()
    quads, face_sets = shared_faces(export.face_sets)
    vertices = np.unique(np.concatenate([np.empty(0, np.int64), *export.node_sets.values()]))
    node_sets = {name: np.searchsorted(vertices, nodes) for name, nodes in export.node_sets.items()}
    spare_ids = cell_ids.max() + 1 + np.arange(len(quads) + len(vertices))
    parts = [
        _elements(0, VERTEX, spare_ids[len(quads) :], node_ids[vertices], node_sets),
        _elements(2, QUAD, spare_ids[: len(quads)], node_ids[quads], face_sets),
        _elements(3, HEXAHEDRON, cell_ids, node_ids[mesh.cells], export.cell_sets),
    ]
    named = [(0, name) for name in node_sets] + [(2, name) for name in face_sets]
    tags = {key: tag for tag, key in enumerate(named + [(3, name) for name in export.cell_sets], 1)}
    blocks = [block for part in parts for block in _blocks(part)]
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


def _elements(dimension: int, code: int, ids: Ints, nodes: Ints, sets: Mapping[str, Ints]) -> _Elements:
    numbers, groups = families(sets, len(ids))
    first = int(numbers.min(initial=1))  # 0 if some are in no set
    return _Elements(dimension, code, np.column_stack([ids, nodes]).astype("<i8"), numbers - first, groups[first:])


def _blocks(part: _Elements) -> Iterator[bytes]:
    """One for each run of elements in the same entity, so that their order is kept."""
    starts = np.flatnonzero(np.diff(part.entities, prepend=-1)).tolist()
    for start, stop in zip(starts, [*starts[1:], len(part.rows)], strict=False):
        header = struct.pack("<3iQ", part.dimension, part.entities[start] + 1, part.code, stop - start)
        yield header + part.rows[start:stop].tobytes()
