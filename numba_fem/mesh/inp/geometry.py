"""The mesh that a file's cards describe, with what it takes to find in it the places that other cards name."""

import re
from functools import cached_property

import numpy as np

from numba_fem.elements.cell_types import HEX8
from numba_fem.elements.hex8 import SIDES
from numba_fem.mesh.faces import Mask, boundary_within, matching, sides_within
from numba_fem.mesh.grid import Ints
from numba_fem.mesh.inp.cards import Card
from numba_fem.mesh.inp.elements import HEXAHEDRON, QUADRILATERAL, Shape
from numba_fem.mesh.inp.instances import read_scopes
from numba_fem.mesh.inp.members import NONE, Members
from numba_fem.mesh.inp.scope import FREE, Surface
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.orientation import oriented
from numba_fem.runtime.errors import InputError

_MOVES_OR_ADDS = {"NGEN", "NFILL", "NCOPY", "NMAP", "ELGEN", "ELCOPY", "IMPORT", "IMPERFECTION", "ADJUST"}
_MOVES_OR_ADDS |= {"SYMMETRICMODELGENERATION", "REFINEMESH"}
_MIRRORED_SIDES = np.array([list(map(set, SIDES)).index({HEX8.mirror[corner] for corner in side}) for side in SIDES])


class Geometry:
    """A face is 6 * cell + side. Elements count those without volume too, and cells do not."""

    def __init__(self, cards: list[Card]) -> None:
        for card in cards:
            if card.keyword in _MOVES_OR_ADDS or (card.keyword == "SYSTEM" and card.lines):
                raise card.error(f"{card.title} is not supported, and the mesh would be wrong without it")
        self.scopes = read_scopes(cards)
        self.model = self.scopes[-1]
        self._cell_of, listed, self._places = self._of_shape(HEXAHEDRON)
        self._quad_of, self._quads, _ = self._of_shape(QUADRILATERAL)
        if not len(listed):
            raise cards[-1].error("the file ends with this card, and has no 8-node hexahedra")
        points = np.concatenate([scope.points for scope in self.scopes])
        cell_ids = _ids([scope.elements for scope in self.scopes])[self._cell_of >= 0]
        self._files, self._node_count, path = cards[0].files, len(points), cards[0].files.paths[0]
        try:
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

    def faces(self, cells: Ints, numbers: Ints) -> Ints:
        """From the numbers in labels such as S1 and P1, which mean the faces of the cells as the file lists them."""
        sides = np.array(HEXAHEDRON.sides)[numbers - 1]
        return 6 * cells + np.where(self._is_mirrored[cells], _MIRRORED_SIDES[sides], sides)

    def faces_of(self, surface: Surface) -> Ints:
        cells = self._cell_of[surface.elements]
        numbered, free = (cells >= 0) & (surface.faces > 0), cells[(cells >= 0) & (surface.faces == FREE)]
        exposed = self._boundary[np.isin(self._boundary // 6, free)] if len(free) else NONE
        sheets = self._sides_under(surface.elements[cells < 0])
        return np.concatenate([self.faces(cells[numbered], surface.faces[numbered]), exposed, sheets])

    @cached_property
    def _boundary(self) -> Ints:
        faces = boundary_within(self._cells, np.ones(self._node_count, np.bool_))
        return 6 * faces.cells + faces.sides

    def _sides_under(self, elements: Ints) -> Ints:
        """Nothing, unless each of the elements lies on the side of a cell."""
        if not len(elements) or self._quad_of[elements].min() < 0:
            return NONE
        quads = self._quads[self._quad_of[elements]]
        selected: Mask = np.zeros(self._node_count, np.bool_)
        selected[quads] = True
        faces, strays = matching(sides_within(self._cells, selected), quads)
        return NONE if len(strays) else 6 * faces.cells + faces.sides

    def _of_shape(self, shape: Shape) -> tuple[Ints, Ints, Ints]:
        """Each element's number among those of a shape, or -1; and their nodes, and the places of their lines."""
        every = [block for scope in self.scopes for block in scope.blocks]
        blocks = [block for block in every if block.shape is shape]
        is_one = np.repeat([block.shape is shape for block in every], np.array([len(b.nodes) for b in every], np.int64))
        nodes = np.concatenate([NONE.reshape(0, shape.node_count), *(block.nodes for block in blocks)])
        return np.where(is_one, np.cumsum(is_one) - 1, -1), nodes, np.concatenate([NONE, *(b.places for b in blocks)])

    def _sets(self) -> dict[str, dict[str, Ints]]:
        nodes, cells, faces = {}, {}, {}
        for scope in self.scopes:
            prefix = f"{scope.name}." if scope.name else ""
            for name, members in [*scope.node_surfaces.items(), *scope.nodes.sets()]:
                nodes[prefix + name] = _without_repeats(members)
            for name, members in scope.elements.sets():
                found = self._cell_of[members]
                cells[prefix + name] = found[found >= 0]
                faces[prefix + name] = self._sides_under(members)
            for surface in scope.surfaces.values():
                faces[prefix + surface.name] = self.faces_of(surface)
        corners = {name: self._corners(_without_repeats(members)) for name, members in faces.items() if len(members)}
        sets = {"node_sets": nodes, "cell_sets": cells, "face_sets": corners}
        return {kind: {name: members for name, members in of.items() if len(members)} for kind, of in sets.items()}

    def _corners(self, faces: Ints) -> Ints:
        return self._cells[faces[:, None] // 6, SIDES[faces % 6]]


def _ids(scopes: list[Members]) -> Ints:
    """The labels of each further scope are offset by the highest so far."""
    ids, highest = [NONE], 0
    for labels in (members.labels for members in scopes if len(members.labels)):
        ids.append(labels + highest + (len(ids) > 1 and labels.min() == 0))
        highest = ids[-1].max()
    return np.concatenate(ids)


def _without_repeats(members: Ints) -> Ints:
    is_rising = (members[1:] > members[:-1]).all()
    return members if is_rising else members[np.sort(np.unique(members, return_index=True)[1])]
