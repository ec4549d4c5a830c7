import numpy as np
import pytest

import numba_fem as fem
from numba_fem.elements.cell_types import HEX8
from numba_fem.mesh.orientation import oriented
from sample_files import lines, listed, written

BAR = fem.box((3, 1, 1), size=(3, 1, 1))
IDS = np.array([30, 10, 20])


@pytest.mark.filterwarnings("error")
def test_sound_cells_are_left_alone():
    assert np.array_equal(oriented(BAR.points, BAR.cells, IDS, "a.msh").cells.nodes, BAR.cells)


@pytest.mark.parametrize(("mirrored", "message"), [([1], "cell 10 .* reoriented$"), ([0, 1, 2], "cell 30 .*: 10, 20")])
def test_mirrored_cells_are_turned_with_a_warning_by_label(mirrored, message):
    cells = BAR.cells.copy()
    cells[mirrored] = cells[mirrored][:, HEX8.mirror]
    with pytest.warns(UserWarning, match=f"a.msh: {message}"):
        assert np.array_equal(oriented(BAR.points, cells, IDS, "a.msh").cells.nodes, BAR.cells)


def test_a_cell_pushed_through_its_neighbour_is_not_taken_for_a_mirrored_one():
    points = BAR.points.copy()
    points[points[:, 0] == 3, 0] = 1.5
    with pytest.raises(fem.InputError, match=r"cell 20 .* folded over its neighbour; its centre is at"):
        oriented(points, BAR.cells, IDS, "a.msh")


def test_a_tangled_cell_is_refused_by_label_even_among_mirrored_ones():
    cells = BAR.cells[:, HEX8.mirror]
    cells[1, :2] = cells[1, 1::-1]
    with pytest.raises(fem.InputError, match="cell 10 is inverted or collapsed"):
        oriented(BAR.points, cells, IDS, "a.msh")


def test_cell_sets_take_indices_or_booleans_and_outlive_a_mapping():
    mesh = fem.Mesh(BAR.points, BAR.cells, cell_sets={"a": [2, 0, 2], "b": [False, True, False]}, cell_ids=IDS)
    moved = mesh.mapped(lambda points: 2 * points)
    assert listed(moved.cell_sets) == {"a": [0, 2], "b": [1]}
    assert (moved.cell_ids.tolist(), moved.node_ids.tolist()) == ([30, 10, 20], list(range(16)))


def test_tags_of_some_cells():
    tags = fem.Mesh(BAR.points, BAR.cells, cell_sets={"a": [0, 2], "b": [0]}, cell_ids=IDS).tags
    taken = tags.taken(np.arange(4), np.array([1, 2]))
    assert (taken.cell_ids.tolist(), listed(taken.cell_sets)) == ([10, 20], {"a": [1], "b": []})


@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"cell_sets": [0]}, "must be a dict"),
        ({"cell_sets": {"a": [3]}}, "set 'a': there is no cell 3"),
        ({"cell_sets": {"a": [-1]}}, "no cell -1"),
        ({"cell_sets": {"a": [0.5]}}, "flat array of indices"),
        ({"cell_sets": {"a": [True, False]}}, "3 booleans"),
        ({"node_ids": range(15)}, "node_ids must be 16 integers"),
        ({"cell_ids": [1.0, 2.0, 3.0]}, "cell_ids must be 3 integers"),
        ({"cell_ids": [5, 1, 5]}, "5 is there twice"),
    ],
)
def test_bad_sets_and_labels(extras, message):
    with pytest.raises(fem.InputError, match=message):
        fem.Mesh(BAR.points, BAR.cells, **extras)


FAR_TET = np.eye(4, 3, -1) * 4 + [1e6, 20, -1]
FAR_CENTRE = r"\(1000001, 21, 0\)"


@pytest.mark.parametrize("suffix", [".bdf", ".inp"])
def test_a_flat_cell_in_a_file_comes_with_its_position(tmp_path, suffix):
    flat = [[0, 0, 7], [4, 0, 7], [0, 2, 7], [2, 4, 7]]
    if suffix == ".bdf":
        text = lines(["GRID"] * 4, range(1, 5), [0] * 4, flat, separator=",") + "CTETRA,9,1,1,2,3,4\nENDDATA\n"
    else:
        text = f"*NODE\n{lines(range(1, 5), flat, separator=',')}*ELEMENT, TYPE=C3D4\n9, 1, 2, 3, 4\n"
    with pytest.raises(fem.InputError, match=r"cell 9 is inverted or collapsed.*centre is at \(1.5, 1.5, 7\)"):
        fem.read_mesh(written(tmp_path / f"a{suffix}", text))


def test_a_position_has_the_digits_that_tell_a_cell_from_its_neighbours():
    with pytest.raises(fem.InputError, match=f"cell 0 is inverted.*centre is at {FAR_CENTRE}"):
        fem.Mesh(FAR_TET, [[0, 2, 1, 3]])
    with pytest.warns(UserWarning, match=f"mirror image, at {FAR_CENTRE}"):
        oriented(FAR_TET, [[0, 2, 1, 3]], None, "a.msh")
    with pytest.raises(fem.InputError, match=r"centre is at \(1e-09, 1e-09, 1e-09\)"):
        fem.Mesh(np.eye(4, 3, -1) * 4e-9, [[0, 2, 1, 3]])
