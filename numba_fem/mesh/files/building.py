"""A mesh from the contents of a file."""

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock, stacked, united
from numba_fem.formats.references import first_repeat, resolved
from numba_fem.formats.solids import unsupported
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.faces import mask_of, side_corner_counts
from numba_fem.mesh.files.regions import regions_of
from numba_fem.mesh.files.solids import cells_of_block
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented, reoriented_sides, turned
from numba_fem.mesh.tags import checked_tags
from numba_fem.mesh.validity import named
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats, Ints

_FLATNESS = 1e-6  # the range of z that a plane mesh may have, relative to its size


def built(contents: Contents, source: str) -> Mesh:
    """Check what a reader found, and make a mesh of it. Warnings name the `source`."""
    _require_supported_cells(contents)
    contents = resolved(contents)
    points = contents.points
    blocks, lower = contents.cells_and_others()
    volume = stacked(blocks)
    node_ids = _usable(contents.node_ids, "node", source)
    cell_ids = _usable(volume.ids, "cell", source)
    if not np.isfinite(points).all():
        first, others = named(np.flatnonzero(~np.isfinite(points).all(axis=1)), node_ids)
        raise InputError(f"node {first} has a coordinate that is NaN or infinite{others}")

    listed = cells_of_block(volume)
    if volume.dimension == 2 and not contents.are_plane_cells_in_space:
        points = _in_the_plane(points, volume.nodes, node_ids, source)
    elif volume.dimension == 3 and not points[:, 2].any():
        raise InputError("it has solid cells, but its nodes have only 2 coordinates, or z = 0 throughout")
    elif contents.is_mirrored:
        listed = turned(listed, np.arange(len(listed)))
    survey = oriented(points, listed, cell_ids, source)
    cells = survey.cells

    node_sets, face_sets = _lower_sets(contents, lower, side_corner_counts(cells.types))
    side_sets = {name: _corners_of_sides(listed, cells, pairs) for name, pairs in volume.sides.items()}
    tagged_nodes, tagged_faces, tagged_cells = regions_of(volume, lower, cells, len(points), source)
    cell_sets = {name: distinct(rows) for name, rows in (tagged_cells | united(volume.groups.items())).items()}
    return Mesh.from_survey(
        survey,
        tags=checked_tags(node_ids, cell_ids, cell_sets, len(points), len(cells)),
        node_sets=tagged_nodes | node_sets,
        face_sets=tagged_faces | united([*face_sets.items(), *side_sets.items()]),
    )


def _require_supported_cells(contents: Contents) -> None:
    blocks, lower = contents.cells_and_others()
    others = sorted({block.kind for block in blocks if not block.is_supported})
    if others:
        raise unsupported(others)
    if not blocks:
        kinds = sorted({block.kind for block in lower})
        advice = ". Gmsh saves volumes and surfaces only if they are in a physical group too" if kinds else ""
        raise InputError(f"it has no solid or plane cells (cell types: {', '.join(kinds) or 'none'}){advice}")


def _in_the_plane(points: Floats, cells: Ints, node_ids: Ints | None, source: str) -> Floats:
    """x and y, if the surface cells of a file with no solids lie in one plane z = const."""
    used = points[mask_of(cells, len(points))]
    spans = np.ptp(used, axis=0)
    tolerance = _FLATNESS * spans.max()
    if spans[2] > tolerance:
        centred = used - used.mean(axis=0)
        normal = np.linalg.eigh(centred.T @ centred).eigenvectors[:, 0]
        if np.ptp(centred @ normal) <= 10 * tolerance:
            raise InputError(
                "it has no solid cells, and its surface cells are flat, but not in a plane z = const. Draw a plane or "
                "axisymmetric model in x and y. For a solid, save its volume cells too: in Gmsh, by a physical group"
            )
        raise InputError(
            "it has no solid cells, and its surface cells are not in one plane; shells are not supported. Mesh the "
            "volume, and save its cells too: in Gmsh, by a physical group"
        )
    strays = np.flatnonzero(np.abs(points[:, 2] - used[0, 2]) > tolerance)
    if len(strays):
        first, others = named(strays, node_ids)
        warn(
            f"{source}: it is read as a plane mesh, but node {first} is off that plane{others}. If the model is a "
            "solid, its volume cells are missing"
        )
    return points[:, :2]


def _usable(labels: Ints | None, what: str, source: str) -> Ints | None:
    """The labels if they are distinct. Otherwise None, with a warning."""
    repeat = None if labels is None else first_repeat(labels)
    if repeat is not None:
        warn(f"{source}: {what} label {repeat} is used twice, so {what}s are numbered from 0")
        return None
    return labels


def _lower_sets(
    contents: Contents, lower: list[FileBlock], side_corners: set[int]
) -> tuple[dict[str, Ints], dict[str, Ints]]:
    """Groups of surfaces or lines that are shaped like the cells' sides give face sets. Others give node sets."""
    groups = [(name, block, rows) for block in lower for name, rows in block.groups.items() if len(rows)]
    side_dimension = 1 if side_corners == {2} else 2
    not_all_sides = {
        name
        for name, block, rows in groups
        if block.dimension == side_dimension and not np.isin(block.corner_counts(rows), list(side_corners)).all()
    }
    with_lines = {name for name, block, _ in groups if 0 < block.dimension < side_dimension}
    on_nodes = list(contents.node_sets.items())
    on_faces = list(contents.face_sets.items())
    for name, block, rows in groups:
        is_faces = block.dimension == side_dimension and name not in not_all_sides
        if is_faces:
            on_faces.append((name, block.corners(rows)))
        if not is_faces or name in with_lines:
            on_nodes.append((name, block.nodes[rows].reshape(-1)))
    return {name: distinct(nodes) for name, nodes in united(on_nodes).items()}, united(on_faces)


def _corners_of_sides(listed: TypedCells, cells: TypedCells, pairs: Ints) -> Ints:
    """From pairs of a cell and its side as the file lists them, the corners of that side on the reoriented cell."""
    rows, sides = pairs.T
    owners = cells[rows]
    was_mirrored = (listed.nodes[rows] != owners.nodes).any(axis=1)
    return owners.side_nodes(reoriented_sides(owners, sides, was_mirrored))[:, :4]
