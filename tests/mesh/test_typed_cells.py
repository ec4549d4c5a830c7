import pickle

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from numba_fem.elements.cell_types import TET4, CellType
from numba_fem.elements.shapes import complete
from numba_fem.mesh.cells import TypedCells
from numba_fem.mesh.local import ListedLocal, Numbering, Outline
from numba_fem.mesh.raising import raised_mesh

CUBE = fem.box((1, 1, 1))
POINTS = np.vstack([CUBE.points, np.eye(4, 3, -1) + [3, 0, 0]])
HEXES = CUBE.cells.tolist()
TETS = [[8, 9, 10, 11]]


@pytest.mark.parametrize("names", [("tet4", "hex8"), ("hex8", "tet4")])
def test_named_blocks_keep_their_order_and_mean_what_a_list_does(names):
    blocks = {name: {"tet4": TETS, "hex8": HEXES}[name] for name in names}
    mesh = fem.Mesh(POINTS, blocks, cell_sets={"first": [0]})
    assert mesh.cell_types.tolist() == list(names)
    assert mesh.volume() == pytest.approx(7 / 6)
    assert len(mesh.faces("first")) == {"tet4": 4, "hex8": 6}[names[0]]
    assert np.array_equal(mesh.cells, fem.Mesh(POINTS, list(blocks.values())).cells)
    assert fem.Mesh(POINTS, mesh.cells).cell_types.tolist() == list(names)


@pytest.mark.parametrize("name", ["tet4", "wedge6", "hex8", "tet10", "wedge15", "hex20"])
def test_each_type_by_name_beside_empty_blocks(name):
    listed = box_of(name, (2, 1, 1))
    mesh = fem.Mesh(listed.points, {"tet4": [], "hex20": np.empty((0, 20), int)} | {name: listed.cells})
    assert np.array_equal(mesh.cells, listed.cells)
    assert set(mesh.cell_types) == {name}


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({}, "at least one cell"),
        ({"tet4": []}, "at least one cell"),
        ({"tetra": TETS}, "no cell type 'tetra'; the types are tet4, wedge6, hex8"),
        ({"hex8": TETS}, r"hex8 cells must have shape \(cells, 8\), not \(1, 4\)"),
        ({"tet4": TETS + HEXES}, r"tet4 cells must have shape \(cells, 4\), not \(1, 8\)"),
        ({"tet4": TETS[0]}, r"tet4 cells must have shape \(cells, 4\), not \(4,\)"),
        ({"tet4": [[8.0, 9, 10, 11]]}, "tet4 cells must hold integer"),
        ({"hex8": HEXES, "tet4": [[8, 9, 10, 12]]}, "cell 1 refers to node 12"),
        ({"hex8": [[8, 9, 10, 11, 8, 8, 8, 8]]}, "cell 0 is collapsed: it is a hex8"),
    ],
)
def test_bad_blocks(blocks, message):
    with pytest.raises(fem.InputError, match=message):
        fem.Mesh(POINTS, blocks)


def test_types_outlive_raising_and_the_pieces_of_a_part():
    mesh = fem.Mesh(POINTS, {"hex8": HEXES, "tet4": TETS})
    assert raised_mesh(mesh, np.array([False, True])).cell_types.tolist() == ["hex8", "tet10"]

    numbering = Numbering(nodes=np.arange(12), cells=np.arange(2), image_cells=np.arange(2))
    local = ListedLocal(mesh.points, mesh.cells, Outline.of(mesh), 10, numbering, mesh.type_indices)
    pieces = local.pieces()
    assert pieces.interior.mesh.cell_types.tolist() == ["hex8"]
    assert pieces.interface[0].mesh.cell_types.tolist() == ["tet4"]


class LeftHanded(CellType):
    """A tetrahedron whose nodes 1 and 2 have changed places. Taken for a tet4, it would be inverted."""

    def __init__(self):
        swap = np.array([0, 2, 1, 3])
        super().__init__(
            "left4",
            corners=TET4.shape.nodes[swap],
            edges=TET4.edges,
            sides=swap[TET4.sides[:4, :3]].tolist(),
            powers=complete(3, 1),
            rule=TET4.rule,
            mass_rule=TET4.mass_rule,
        )


LEFT4 = LeftHanded()


def test_two_types_with_four_nodes_do_not_collide():
    corners = np.eye(4, 3, -1)
    with pytest.raises(fem.InputError, match="inverted"):
        fem.Mesh(corners, [[0, 2, 1, 3]])
    left = fem.Mesh(corners + [3, 0, 0], TypedCells.of_type(LEFT4, np.array([[0, 2, 1, 3]])))
    both = fem.join(fem.Mesh(corners, {"tet4": [[0, 1, 2, 3]]}), left)

    for mesh in both, both.mapped(lambda points: points + 1), pickle.loads(pickle.dumps(both)):
        assert mesh.cells.shape == (2, 4)
        assert mesh.cell_types.tolist() == ["tet4", "left4"]
        assert mesh.volume() == pytest.approx(2 / 6)
        faces = mesh.faces()
        a, b, c = mesh.points[faces.corners[:, :3].T]
        outwards = a - mesh.points[mesh.cells[faces.cells]].mean(axis=1)
        assert len(faces) == 8
        assert (np.vecdot(np.cross(b - a, c - a), outwards) > 0).all()
