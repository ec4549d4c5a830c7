"""Writing binary MSH 4.1, with sets as physical groups."""

import struct
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numba_fem.formats.export import ElementTable, Export, families, require_names_fit, runs
from numba_fem.formats.gmsh.sections import CODES
from numba_fem.formats.orders import GMSH
from numba_fem.runtime.host.arrays import Floats, Ints


class _Entities(NamedTuple):
    """All elements of one dimension. Those that are in the same groups make one entity."""

    dimension: int
    elements: ElementTable
    ids: Ints
    entity_of: Ints  # per element, from 0
    groups: list[list[str]]  # per entity


def write_gmsh(path: Path, export: Export) -> None:
    require_names_fit(export.set_names, 127, '"$\\')
    node_ids, cell_ids = export.labels()
    sheets, face_sets = export.sheets()
    vertices = np.unique(np.concatenate([np.empty(0, np.int64), *export.node_sets.values()]))
    node_sets = {name: np.searchsorted(vertices, nodes) for name, nodes in export.node_sets.items()}
    spare_ids = cell_ids.max() + 1 + np.arange(len(sheets.nodes) + len(vertices))

    point_elements = ElementTable(
        nodes=vertices[:, None], type_indices=np.zeros(len(vertices), np.int64), types=[("vertex", 1)]
    )
    points = _entities(0, point_elements, spare_ids[len(sheets.nodes) :], node_sets)
    faces = _entities(export.cell_dimension - 1, sheets, spare_ids[: len(sheets.nodes)], face_sets)
    cells = _entities(export.cell_dimension, export.solids, cell_ids, export.cell_sets)
    parts = points, faces, cells
    blocks = [block for part in parts for block in _blocks(part, node_ids)]
    last_id = int(cell_ids.max()) + len(spare_ids)

    all_sets: list[Mapping[str, Ints]] = [node_sets, face_sets, export.cell_sets]
    groups = [(part.dimension, name) for part, sets in zip(parts, all_sets, strict=True) for name in sets]
    tags = {group: tag for tag, group in enumerate(groups, 1)}

    with path.open("wb") as file:
        file.write(b"$MeshFormat\n4.1 1 8\n" + struct.pack("<i", 1) + b"\n$EndMeshFormat\n")
        if tags:
            names = "".join(f'{dimension} {tag} "{name}"\n' for (dimension, name), tag in tags.items())
            file.write(f"$PhysicalNames\n{len(tags)}\n{names}$EndPhysicalNames\n".encode())

        file.write(b"$Entities\n")
        counts = {part.dimension: len(part.groups) for part in parts}
        file.write(struct.pack("<4Q", *(counts.get(dimension, 0) for dimension in range(4))))
        bounds = _bounding_box(export)
        for part in parts:
            file.writelines(_entity_records(part, tags, export.points, bounds))

        file.write(b"\n$EndEntities\n$Nodes\n")
        file.write(struct.pack("<4Q", 1, len(node_ids), node_ids.min(), node_ids.max()))
        file.write(struct.pack("<3iQ", cells.dimension, 1, 0, len(node_ids)))
        file.writelines([node_ids.astype("<u8").tobytes(), export.points.astype("<f8").tobytes()])

        file.write(b"\n$EndNodes\n$Elements\n")
        file.write(struct.pack("<4Q", len(blocks), len(cell_ids) + len(spare_ids), cell_ids.min(), last_id))
        file.writelines([*blocks, b"\n$EndElements\n"])


def _entities(dimension: int, elements: ElementTable, ids: Ints, sets: Mapping[str, Ints]) -> _Entities:
    numbers, groups = families(sets, len(ids))
    first = int(numbers.min(initial=1))  # 0 if some are in no set
    return _Entities(dimension=dimension, elements=elements, ids=ids, entity_of=numbers - first, groups=groups[first:])


def _bounding_box(export: Export) -> list[float]:
    """The lowest and then the highest coordinates of the nodes that are in a cell."""
    is_used = np.zeros(export.node_count, np.bool_)
    is_used[export.solids.nodes] = True
    axes = [coordinates[is_used] for coordinates in export.points.T]
    return [axis.min() for axis in axes] + [axis.max() for axis in axes]


def _entity_records(
    part: _Entities, tags: Mapping[tuple[int, str], int], points: Floats, bounds: list[float]
) -> Iterator[bytes]:
    for entity, groups in enumerate(part.groups):
        physical = [tags[part.dimension, name] for name in groups]
        if tags and not physical:  # 0 is no group. meshio needs it if other entities have a group
            physical = [0]
        if part.dimension == 0:
            node = part.elements.nodes[part.entity_of == entity][0, 0]
            place = points[node].tolist()
        else:
            place = bounds
        yield struct.pack(f"<i{len(place)}dQ{len(physical)}i", entity + 1, *place, len(physical), *physical)
        if part.dimension:
            yield struct.pack("<Q", 0)  # the number of bounding entities


def _blocks(part: _Entities, node_ids: Ints) -> Iterator[bytes]:
    """One block per run of elements that have the same type and entity, so that their order is kept."""
    for run in runs(part.entity_of, part.elements.type_indices):
        kind, nodes = part.elements.of_one_type(run)
        nodes = GMSH.from_ours(kind, nodes)
        header = struct.pack("<3iQ", part.dimension, part.entity_of[run.start] + 1, CODES[kind], len(nodes))
        yield header + np.column_stack([part.ids[run], node_ids[nodes]]).astype("<i8").tobytes()
