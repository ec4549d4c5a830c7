"""Sorting a mesh's cells into groups that one kernel can take."""

from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from numba_fem.elements.catalogue import APPLIED, ELEMENTS, FULL, Element
from numba_fem.elements.cell_types import CELL_TYPES, HEX8, CellType
from numba_fem.elements.derived import Derived
from numba_fem.mesh.local import Fragment, Outline
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Ints


class Group(NamedTuple):
    """Some cells of one type, as a mesh that has all the nodes."""

    mesh: Mesh
    cells: Any  # an index that takes them from the whole mesh's
    material: Derived
    element: Element
    is_tuned: bool  # isotropic hex8 cells have kernels of their own, which take any mix of formulations


def is_tuned(mesh: Mesh, material: Derived) -> bool:
    return mesh.types == (HEX8,) and not np.any(material.law)


def groups_of(mesh: Mesh, material: Derived) -> list[Group]:
    if is_tuned(mesh, material):
        return [Group(mesh, slice(None), material, ELEMENTS[HEX8, FULL], True)]
    types = mesh.type_numbers
    is_directed = np.asarray(material.law) > 0
    formulations = APPLIED[types, material.formulation]
    has_kernels = (types == CELL_TYPES.index(HEX8)) & ~is_directed
    shape = len(CELL_TYPES), APPLIED.shape[1], 2
    keys = np.ravel_multi_index((types, formulations * ~has_kernels, is_directed), shape)
    found = np.flatnonzero(np.bincount(keys))
    groups = list[Group]()
    material = material.changed(formulation=formulations)
    for key in found.tolist():
        number, formulation, directed = map(int, np.unravel_index(key, shape))
        kind = CELL_TYPES[number]
        cells = np.flatnonzero(keys == key)
        element = ELEMENTS[kind, formulation]
        tuned = kind is HEX8 and not directed
        if len(found) == 1 and mesh.types == (kind,):
            return [Group(mesh, slice(None), material, element, tuned)]
        its_material = material.with_cells(lambda values, cells=cells: values[cells])  # type: ignore[misc]
        groups.append(Group(_subset(mesh, kind, cells), cells, its_material, element, tuned))
    return groups


def _subset(mesh: Mesh, kind: CellType, cells: Ints) -> Mesh:
    def build() -> Mesh:
        outline = mesh.outline if isinstance(mesh, Fragment) else Outline.of(mesh)
        return Fragment(mesh.points, mesh.corner_nodes(cells)[:, : kind.node_count], outline._replace(types=(kind,)))

    return mesh.kept(("subset", sha256(cells.tobytes()).digest()), build)
