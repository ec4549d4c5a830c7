"""The mesh that a file's cards describe, with what it takes to find in it the places that other cards name."""

import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

import numpy as np

from numba_fem.elements.cell_types import CELL_TYPES, filled_out, side_nodes, type_numbers
from numba_fem.formats.inp.blocks import Block
from numba_fem.formats.inp.cards import Card, left_out_if
from numba_fem.formats.inp.elements import LABELLED_SIDES, SOLID_NAMES, Shape
from numba_fem.formats.inp.instances import read_scopes
from numba_fem.formats.inp.members import NONE, Members
from numba_fem.formats.inp.scope import FREE, Surface
from numba_fem.formats.solids import MIRRORED_SIDES, one_array, require_types_kept
from numba_fem.mesh.faces import Faces, boundary_within
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented
from numba_fem.mesh.side_lookup import SideLookup, places_among
from numba_fem.runtime.device.ordering import without_repeats
from numba_fem.runtime.errors import InputError, shown
from numba_fem.runtime.host.arrays import Ints

MOVES_OR_ADDS = {
    *("NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "IMPERFECTION", "ADJUST"),
    *("SYMMETRICMODELGENERATION", "PARAMETERSHAPEVARIATION", "REFINEMESH", "USEREFINEDMESH"),
}


class Geometry:
    """A face is 6 * cell + side. Elements count those without volume too, and cells do not."""

    def __init__(self, path: Path, cards: list[Card]) -> None:
        for card in cards:
            if card.keyword in MOVES_OR_ADDS:
                raise card.error(f"{card.title} is not supported, and the mesh would be wrong without it")
        self.scopes = read_scopes(cards)
        self.model = self.scopes[-1]
        self._cell_of, solids = self._chosen(lambda shape: shape.is_solid)
        self._sheet_of, sheets = self._chosen(lambda shape: shape.sheet_corners > 0)
        if not solids:
            raise InputError(f"{path} has no solid elements ({SOLID_NAMES})")
        listed = one_array([b.nodes for b in solids])
        self._places = np.concatenate([b.places for b in solids])
        corners = (filled_out(block.nodes[:, : block.shape.sheet_corners], 4) for block in sheets)
        self._sheet_corners = np.concatenate([NONE.reshape(0, 4), *corners])
        points = np.concatenate([scope.points for scope in self.scopes])
        cell_ids = _ids([scope.elements for scope in self.scopes])[self._cell_of >= 0]
        self._files = cards[0].files
        self._node_count = len(points)
        try:
            node_counts = np.repeat([b.shape.node_count for b in solids], [len(b.nodes) for b in solids])
            require_types_kept(points, listed, node_counts, cell_ids)
            self._cells = oriented(points, listed, cell_ids, str(path))
        except InputError as error:
            label = re.match(r"cell (\d+)", str(error))
            where = self.where(cell_ids.tolist().index(int(label[1]))) if label else path
            raise InputError(f"{where}: {error}") from error
        self._is_mirrored = (self._cells != listed).any(axis=1)
        node_ids = _ids([scope.nodes for scope in self.scopes])
        self.mesh = Mesh(points, self._cells, node_ids=node_ids, cell_ids=cell_ids, **self._sets())

    def where(self, cell: int) -> str:
        return self._files.where(self._places[cell])

    def faces(self, card: Card, rows: Ints, cells: Ints, numbers: Ints) -> Ints:
        """From the numbers in labels such as S1 and P1, each on one of the card's data lines `rows`."""
        return self._labelled(cells, numbers, np.array(card.places, np.int64)[rows])

    def faces_of(self, surface: Surface) -> Ints:
        cells = self._cell_of[surface.elements]
        numbered = (cells >= 0) & (surface.faces > 0)
        free = cells[(cells >= 0) & (surface.faces == FREE)]
        exposed = self._exposed_faces(free) if len(free) else NONE
        sheets = self._sides_under(surface.elements[cells < 0])
        labelled = self._labelled(cells[numbered], surface.faces[numbered], surface.places[numbered])
        return np.concatenate([labelled, exposed, sheets])

    def _labelled(self, cells: Ints, numbers: Ints, places: Ints) -> Ints:
        """The numbers mean the faces of the cells as the file lists them."""
        types = type_numbers(self._cells[cells])
        sides = LABELLED_SIDES[types, numbers - 1]
        for entry in np.flatnonzero(sides < 0)[:1]:
            kind = CELL_TYPES[types[entry]]
            where = self._files.where(places[entry])
            label = np.concatenate([scope.elements.labels for scope in self.scopes])[self._cell_of == cells[entry]][0]
            raise InputError(
                f"{where}: element {label} is a {kind}, which has faces 1 to {kind.side_count} and no {numbers[entry]}"
            )
        return 6 * cells + np.where(self._is_mirrored[cells], MIRRORED_SIDES[types, sides], sides)

    def _exposed_faces(self, cells: Ints) -> Ints:
        faces = self._boundary[places_among(self._boundary.cells, cells)]
        return 6 * faces.cells + faces.sides

    @cached_property
    def _boundary(self) -> Faces:
        return boundary_within(self._cells, np.ones(self._node_count, np.bool_))

    @cached_property
    def _sheet_sides(self) -> SideLookup:
        return SideLookup(self._cells, self._node_count, self._sheet_corners)

    def _sides_under(self, elements: Ints) -> Ints:
        """Nothing, unless each of the elements lies on the side of a cell."""
        if not len(elements) or self._sheet_of[elements].min() < 0:
            return NONE
        faces, strays = self._sheet_sides.matching(self._sheet_corners[self._sheet_of[elements]])
        return NONE if len(strays) else 6 * faces.cells + faces.sides

    def _chosen(self, is_wanted: Callable[[Shape], bool]) -> tuple[Ints, list[Block]]:
        """Each element's number among those of the wanted shapes, or -1; and their blocks."""
        every = [block for scope in self.scopes for block in scope.blocks if len(block.nodes)]
        is_one = np.repeat([is_wanted(b.shape) for b in every], np.array([len(b.nodes) for b in every], np.int64))
        return np.where(is_one, np.cumsum(is_one) - 1, -1), [block for block in every if is_wanted(block.shape)]

    def _sets(self) -> dict[str, dict[str, Ints]]:
        nodes = {}
        cells = {}
        faces = {}
        for scope in self.scopes:
            prefix = f"{scope.name}." if scope.name else ""
            for name, members in [*scope.node_surfaces.items(), *scope.nodes.sets()]:
                nodes[prefix + name] = without_repeats(members)
            for name, members in scope.elements.sets():
                found = self._cell_of[members]
                cells[prefix + name] = without_repeats(found[found >= 0])
                faces[prefix + name] = self._sides_under(members)
            for surface in scope.surfaces.values():
                with left_out_if(surface.is_optional, f"the surface {shown(surface.name)}"):
                    faces[prefix + surface.name] = self.faces_of(surface)
        corners = {name: self._corners(without_repeats(members)) for name, members in faces.items() if len(members)}
        sets = {"node_sets": nodes, "cell_sets": cells, "face_sets": corners}
        return {kind: {name: members for name, members in of.items() if len(members)} for kind, of in sets.items()}

    def _corners(self, faces: Ints) -> Ints:
        return side_nodes(self._cells[faces // 6], faces % 6)


def _ids(scopes: list[Members]) -> Ints:
    """The labels of each further scope are offset by the highest so far."""
    ids = [NONE]
    highest = 0
    for labels in (members.labels for members in scopes if len(members.labels)):
        ids.append(labels + highest + (len(ids) > 1 and labels.min() == 0))
        highest = ids[-1].max()
    return np.concatenate(ids)
