"""The STL file of a design. `Solid` asserts that each is watertight."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import CUTS, box_of, side_by_side
from numba_fem.analysis.design.surface.saving import save_stl
from numba_fem.assembly.depths import SOLID, Depths
from numba_fem.cli import main, optimize
from round_meshes import PLANE, tube
from stl_files import Solid

RING = Depths(is_ring=1, thickness=(1.0,))


def sheet(thickness):
    return Depths(thickness=(thickness,))


@pytest.fixture
def saved(tmp_path):
    def save(mesh, density, threshold=0.5, **options):
        options.setdefault("depths", sheet(1.0) if mesh.dimension == 2 else SOLID)
        save_stl(tmp_path / "part.stl", mesh, np.broadcast_to(density, mesh.cell_count) * 1.0, threshold, **options)
        return Solid(tmp_path / "part.stl")

    return save


def ragged(mesh, seed=0):
    """Each density is 0, the threshold or 1."""
    return np.random.default_rng(seed).choice([0, 0, 0.5, 1], mesh.cell_count)


@pytest.mark.parametrize("kind", [*CUTS, "mixed"])
def test_each_type_of_cell(saved, kind):
    mesh = box_of(kind, (8, 6) if kind in PLANE else (5, 4, 3), shift=0.1, curve=0.02)
    whole = saved(mesh, 0.5)
    assert whole.volume == pytest.approx(1, rel=1e-6) and whole.areas.sum() == pytest.approx(6, rel=1e-6)
    is_solid = mesh.cell_centers[:, :2] @ [1, 0.6] < 0.75
    cut = saved(mesh, is_solid)
    assert cut.volume == pytest.approx(mesh.cell_volumes[is_solid].sum(), rel=0.02)
    assert cut.area_at(0, 0) == pytest.approx(1, rel=0.02) and cut.euler_number == 2
    saved(mesh, ragged(mesh))


def test_bodies_of_several_types_and_collapsed_cells(saved):
    bodies = side_by_side([box_of(kind, (2, 2, 2)) for kind in ("tet10", "hex8", "pyramid13", "wedge6")])
    assert saved(bodies, 1).shells == 4
    saved(bodies, ragged(bodies))
    wedges = box_of("wedge6", (4, 4, 4))
    with pytest.warns(UserWarning, match="det J"):
        collapsed = fem.Mesh(wedges.points, wedges.cells[:, [0, 1, 2, 2, 3, 4, 5, 5]])
    assert saved(collapsed, 1).volume == pytest.approx(1)
    saved(collapsed, ragged(collapsed))


@pytest.mark.parametrize(("kind", "is_grey", "degrees"), [("hex8", True, 2.5), ("hex8", False, 5), ("tet4", False, 6)])
def test_a_ball_is_round(saved, kind, is_grey, degrees):
    """The staircase of its cells is out by 55 degrees."""
    mesh = box_of(kind, (20, 20, 20), size=20, shift=0.2 * (kind == "tet4"))
    depth = 7.3 - np.linalg.norm(mesh.cell_centers - 10.2, axis=1)
    ball = saved(mesh, (0.5 + depth / 4).clip(0, 1) if is_grey else depth > 0)
    assert ball.misalignment(slice(None), ball.centres - 10.2) < degrees
    assert np.abs(np.linalg.norm(ball.points - 10.2, axis=1) - 7.3).max() < 0.5 - 0.25 * is_grey
    assert ball.volume == pytest.approx(mesh.cell_volumes[depth > 0].sum(), rel=0.005)


def test_a_shallow_slope_has_no_terraces_at_any_threshold(saved):
    mesh = fem.box((30, 12, 12), size=(30, 12, 12))
    normal = np.array([0.2, 0.1, 1])
    is_solid = mesh.cell_centers @ normal < 9.63
    ramp = saved(mesh, is_solid)
    assert ramp.misalignment(np.abs(ramp.normals).max(axis=1) < 1, normal) < 5
    assert ramp.area_at(2, 0) == pytest.approx(360)
    for threshold in 0.01, 1:
        assert saved(mesh, is_solid, threshold).volume == pytest.approx(ramp.volume, rel=1e-4)


@pytest.mark.parametrize("section", [(1, 1), (1, 2), (2, 2), (1, 9), (2, 9)])
def test_a_thin_member_between_two_blocks_keeps_its_thickness(saved, section):
    image = np.zeros((9, 9, 20))
    image[4 : 4 + section[0], 4 * (section[1] < 9) :][:, : section[1]] = 1
    mesh = fem.box(image.shape, size=image.shape)
    assert saved(mesh, image.ravel("F")).volume == pytest.approx(image.sum(), rel=0.07)
    image[:, :, :3] = image[:, :, -3:] = 1
    assert saved(mesh, image.ravel("F")).shells == 1


def test_a_gap_of_one_cell_stays_open(saved):
    mesh = fem.box((9, 5, 5), size=(9, 5, 5))
    halves = saved(mesh, np.abs(mesh.cell_centers[:, 0] - 4.5) > 0.1)
    assert halves.shells == 2 and halves.volume == pytest.approx(200, rel=0.01)


@pytest.mark.parametrize("direction", [(1, 1), (1, 1, 0), (1, 1, 1)])
def test_cells_that_share_only_an_edge_or_a_corner_stay_one_member(saved, direction):
    image = np.zeros((10,) * len(direction))
    image[tuple(np.outer(direction, range(8)) + 1)] = 1
    member = saved(fem.voxels(np.ones(image.shape, int)), image.ravel("F"))
    assert member.shells == 1 and member.euler_number == 2 and member.volume > 0.9 * image.sum()


def test_a_chain_of_tetrahedra_stays_in_one_piece(saved):
    mesh = box_of("tet4", (8, 5, 5), size=(8, 5, 5), shift=0.15)
    in_cube = np.arange(mesh.cell_count) % 6
    is_chain = (np.abs(mesh.cell_centers[:, 1:] - 2.5).max(axis=1) < 0.5) & np.isin(in_cube, [0, 1, 2])
    chain = saved(mesh, is_chain)
    assert chain.shells == 1 and chain.bounds[:, 0].tolist() == [0, 8]


@pytest.mark.parametrize("shape", [(7, 7, 7), (14, 14)])
def test_voxels_that_touch_along_edges_and_at_corners(saved, shape):
    mesh = fem.voxels(np.random.default_rng(0).random(shape) < 0.55)
    assert saved(mesh, 1).volume == pytest.approx(mesh.cell_count, rel=2e-3)
    saved(mesh, ragged(mesh))


@pytest.mark.parametrize("thickness", [1e-3, 1e3])
def test_cells_that_touch_at_corners_keep_their_volume_at_any_thickness(saved, thickness):
    mesh = fem.voxels(np.random.default_rng(0).random((12, 12)) < 0.6)
    assert saved(mesh, 1, depths=sheet(thickness)).volume == pytest.approx(thickness * mesh.cell_count, rel=2e-3)


@pytest.mark.parametrize(("other", "is_void"), [((1, 1, 0), False), ((1, 1, 1), False), ((1, 1, 1), True)])
def test_touching_sheets_are_moved_apart_and_not_through_each_other(saved, other, is_void):
    image = np.full((4, 4, 4), is_void)
    image[1, 1, 1] = image[tuple(np.add(other, 1))] = not is_void
    parted = saved(fem.voxels(image), 1)
    assert parted.shells == 2 + is_void
    assert 0 < (parted.volume - image.sum()) * (1 if is_void else -1) < 0.005


def test_bodies_with_nodes_of_their_own_that_touch(saved):
    pair = saved(fem.join(fem.box((3, 3, 3)), fem.box((3, 3, 3), origin=(1, 0, 0))), 1)
    assert pair.shells == 2 and pair.volume == pytest.approx(2, rel=1e-3)


@pytest.mark.parametrize("kind", ["tet10", "hex20", "tri6"])
def test_a_hole_of_quadratic_cells_is_round(saved, kind):
    """The chords between the eight cells' corners would take 8% off its radius."""
    part = saved(tube(kind, around=8, length=10), 1, depths=sheet(10.0) if kind in PLANE else SOLID)
    radii = np.hypot(*part.centres[:, :2].T)
    in_bore = (radii < 1.5) & (np.abs(part.normals[:, 2]) < 0.5)
    assert np.abs(radii[in_bore] - 1).max() < 0.003
    assert part.volume == pytest.approx(30 * np.pi, rel=0.003)


@pytest.mark.parametrize("kind", ["tet4", "pyramid5", "wedge6"])
def test_a_face_stays_whole_under_a_skin_of_its_own_cells(saved, kind):
    mesh = box_of(kind, (6, 6, 6), shift=0.2)
    is_skin = np.isin(np.arange(mesh.cell_count), mesh.faces(x=1).cells)
    assert saved(mesh, is_skin | (mesh.cell_centers[:, 0] < 0.5)).area_at(0, 1) == pytest.approx(1)


def test_a_kept_pad_keeps_its_corners(saved):
    mesh = fem.box((12, 12, 6), size=(12, 12, 6))
    is_pad = (np.abs(mesh.cell_centers[:, :2] - 6) < 3).all(axis=1)
    points = saved(mesh, is_pad, kept=is_pad).points.tolist()
    assert all([x, y, 6] in points for x in (3, 9) for y in (3, 9))


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e5), (1e-3, -3e5)])
def test_units_and_distance_from_the_origin(saved, unit, offset):
    near = box_of("tet4", (6, 6, 6), size=6, shift=0.1)
    mesh = near.mapped(lambda points: (points + offset) * unit)
    is_solid = near.cell_centers.sum(axis=1) < 11
    part = saved(mesh, is_solid)
    assert part.volume / unit**3 == pytest.approx(saved(near, is_solid).volume, rel=0.02)
    np.testing.assert_allclose(part.bounds, mesh.bounds, rtol=1e-7)
    saved(mesh, ragged(mesh))


def test_a_part_too_far_away_for_float32_is_moved(saved):
    mesh = fem.box((4, 4, 4), origin=(5e6, 2, 0))
    with pytest.warns(UserWarning, match=r"moved by \(-5000000, 0, 0\)"):
        assert saved(mesh, 1).bounds.tolist() == [[0, 2, 0], [1, 3, 1]]


def test_a_sheet_has_the_thickness_of_its_cells(saved):
    mesh = fem.rectangle((8, 4), size=(8, 4))
    x = mesh.cell_centers[:, 0]
    stepped = saved(mesh, 1, depths=sheet(np.where(x < 2, 3.0, 1.0)))
    assert stepped.volume == pytest.approx(48) and stepped.area_at(2, 1.5) == stepped.area_at(2, -1.5) == 8
    wedge = saved(mesh, 1, depths=Depths(thickness=tuple(mesh.points[mesh.cells, 0].T)))
    assert wedge.volume == pytest.approx(128, rel=1e-3)
    smooth = 1 + mesh.cell_centers @ [0.1, 0.013]
    assert saved(mesh, 1, depths=sheet(smooth)).volume == pytest.approx(smooth.sum(), rel=1e-6)
    saved(mesh, ragged(mesh), depths=sheet(1 + ragged(mesh, seed=1)))


def test_an_axisymmetric_design_turns_about_y(saved):
    mesh = fem.rectangle((20, 40), size=(1, 2))
    x, y = mesh.cell_centers.T
    ball = saved(mesh, np.hypot(x, y - 1) < 0.8, depths=RING)
    assert ball.volume == pytest.approx(4 / 3 * np.pi * 0.8**3, rel=0.02) and ball.euler_number == 2
    torus = saved(mesh, np.hypot(x - 0.6, y - 1) < 0.3, depths=RING)
    assert torus.volume == pytest.approx(2 * np.pi**2 * 0.6 * 0.3**2, rel=0.02) and torus.euler_number == 0
    saved(mesh, ragged(mesh), depths=RING)


def test_what_is_refused_leaves_the_old_file(saved, tmp_path):
    mesh = fem.rectangle((2, 1))
    saved(mesh, 1)
    with pytest.raises(fem.InputError, match=r"part\.stl: some cells are axisymmetric"):
        saved(mesh, 1, depths=Depths(is_ring=np.array([0, 1]), thickness=(1.0,)))
    with pytest.raises(fem.InputError, match="use other units"):
        saved(fem.box((1, 1, 1), size=1e40), 1)
    assert Solid(tmp_path / "part.stl").volume == 1


def test_a_design_saves_with_its_thickness_and_its_threshold(tmp_path):
    mesh, _, conditions = optimize.mbb_beam((30, 10))
    pad = mesh.cell_centers[:, 0] < 2
    design = fem.optimize(mesh, fem.PlaneStress(fem.Elastic(1, 0.3), 2.5), conditions, 0.5, solid=pad, steps=15)
    for threshold in None, 0.3:
        design.save(tmp_path / "beam.stl", threshold=threshold)
        beam = Solid(tmp_path / "beam.stl")
        assert beam.volume == pytest.approx(2.5 * design.to_mesh(threshold or 0.5).volume(), rel=0.02)
        assert beam.bounds.tolist() == [[0, 0, -1.25], [30, 10, 1.25]] and beam.area_at(0, 0) == pytest.approx(25)
    with pytest.raises(fem.InputError, match=r"beam\.stl: threshold must be above 0"):
        design.save(tmp_path / "beam.stl", threshold=1.5)
    with pytest.raises(fem.InputError, match=r"threshold is for an \.stl"):
        design.save(tmp_path / "beam.vtu", threshold=0.5)


def test_the_command_writes_an_stl_after_the_file_to_go_on_from(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["optimize", "--cells", "8", "2", "4", "--steps", "1", "-o", "part.stl"]) == 1
    assert "part.stl: threshold must be above 0 and at most the largest density, 0.3" in capsys.readouterr().err
    assert main(["optimize", "--start", "part.npz", "--steps", "9", "-o", "part.stl", "--threshold", "0.3"]) == 0
    with np.load("part.npz") as arrays:
        assert Solid("part.stl").volume == pytest.approx(np.mean(arrays["density"] >= 0.3), rel=0.03)
    assert b"Written by the command numba-fem optimize." in (tmp_path / "part.stl").read_bytes()[:80]
