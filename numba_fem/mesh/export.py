"""A mesh and its fields as the plain arrays that a writer takes, and from there as a file or a meshio object."""

from collections.abc import Mapping
from typing import Any, Protocol

from numba_fem.formats import writing
from numba_fem.formats.export import ElementTable, Export, checked_fields, checked_sets
from numba_fem.formats.meshio.writing import has_cell_data, write_meshio
from numba_fem.formats.solids import CELL_NAMES
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import Faces, cells_of_faces, side_corner_counts
from numba_fem.mesh.selection import Planes, Where
from numba_fem.mesh.tags import SetName, Tags
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats, Ints

NamedFields = Mapping[str, Any] | None

_FILE_NAMES = {name: kind for kind, name in CELL_NAMES.items()}  # from our names to those of `formats`


class Savable(Protocol):
    """What this file needs of a `Mesh`, which imports it."""

    tags: Tags

    @property
    def points(self) -> Floats: ...
    @property
    def typed_cells(self) -> TypedCells: ...
    @property
    def node_sets(self) -> dict[str, Ints]: ...
    @property
    def face_sets(self) -> dict[str, Ints]: ...
    @property
    def cell_sets(self) -> dict[SetName, Ints]: ...
    def find_faces(self, where: Where, planes: Planes, tolerance: float | None) -> Faces: ...


def exported(mesh: Savable, on_nodes: NamedFields, on_cells: NamedFields, with_sets: bool) -> Export:
    """The fields have one row per node, and one row per cell."""
    cells = mesh.typed_cells
    export = Export(
        on_nodes=checked_fields(on_nodes, len(mesh.points)),
        on_cells=checked_fields(on_cells, len(cells)),
        points=mesh.points,
        dimension=mesh.points.shape[1],
        solids=ElementTable(
            nodes=cells.nodes,
            type_indices=cells.type_indices,
            types=[(_FILE_NAMES[kind.name], kind.node_count) for kind in cells.types],
        ),
        mirrors={_FILE_NAMES[kind.name]: kind.mirror for kind in cells.types},
        has_triangles=3 in side_corner_counts(cells.types),
        node_ids=mesh.tags.node_ids,
        cell_ids=mesh.tags.cell_ids,
    )
    if with_sets:
        cell_sets = {f"label_{name}" if isinstance(name, int) else name: rows for name, rows in mesh.cell_sets.items()}
        export.node_sets = {name: distinct(nodes) for name, nodes in checked_sets(mesh.node_sets).items()}
        export.face_sets = checked_sets(mesh.face_sets)
        export.cell_sets = checked_sets(cell_sets)
    return export


def save(mesh: Savable, path: FileName, on_nodes: NamedFields, on_cells: NamedFields) -> None:
    target = writing.checked_path(path, has_fields=bool(on_nodes or on_cells))
    with writing.naming_the_target(target):
        export = exported(mesh, on_nodes, on_cells, with_sets=writing.holds_sets(target))
        if writing.needs_side_sets(target):
            for name in export.face_sets:
                faces = mesh.find_faces(name, (None, None, None), None)
                export.side_sets[name] = faces.cells, faces.sides
        writing.write(target, export)


def as_meshio(mesh: Savable, on_nodes: NamedFields, on_cells: NamedFields) -> Any:
    export = exported(mesh, on_nodes, on_cells, with_sets=True)
    owners = None
    if has_cell_data(export) and export.face_sets:
        faces, _ = export.distinct_faces
        owners = cells_of_faces(mesh.typed_cells, export.node_count, faces[:, :4])
    return write_meshio(export, owners)
