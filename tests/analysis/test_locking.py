"""The default cells lock neither in bending nor as Poisson's ratio nears 0.5."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import QUADRATIC, box_of
from samples import CLAMP, assert_close, both_multigrids

STRIP = fem.box((10, 1, 1), size=(10, 1, 0.1))
END_LOAD = fem.Traction("xmax", (0, 0, -1))
every_type = pytest.mark.parametrize("kind", ["tet4", "wedge6", "hex8", "mixed", *QUADRATIC])


def tip(mesh, poisson, **options):
    """Of a cantilever 10 long with E = 1000, under a unit traction. Beam theory gives 4 for a unit square section."""
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=10), (0, 0, 1))]
    return fem.solve(mesh, fem.Elastic(1000, poisson), conditions, **options).displacement[mesh.nodes(x=10), 2].mean()


def test_one_layer_of_hex8_cells_bends_as_a_beam_does(device):
    assert tip(STRIP, 0, device=device) == pytest.approx(400, rel=0.003)
    for formulation in "full", "bbar":
        assert tip(STRIP, 0, formulation=formulation, device=device) < 12


@every_type
def test_a_coarse_beam_bends(device, kind):
    mesh = box_of(kind, (10, 2, 2), (10, 1, 1))
    assert tip(mesh, 0.3, device=device) == pytest.approx(4, rel=0.02)
    assert tip(mesh, 0.4999, device=device) == pytest.approx(3.95, rel=0.07 if kind == "hex8" else 0.04)


@pytest.mark.parametrize("kind", ["pyramid5", "pyramid14", "wedge18", "hex27"])
def test_further_cells_bend_in_rubber(gpu, kind):
    """Only on a GPU, since the CPU's tests have no time to compile these."""
    mesh = box_of(kind, (10, 2, 2), (10, 1, 1))
    for device in gpu, "cpu":
        assert tip(mesh, 0.4999, device=device) == pytest.approx(3.95, rel=0.04)


def test_wedges_that_are_written_as_hexahedra_bend(device):
    """As incompatible hex8 cells they would give 2.9 and 2.2."""
    wedges = box_of("wedge6", (10, 2, 2), (10, 1, 1))
    with pytest.warns(UserWarning, match="det J <= 0 at a corner"):
        mesh = fem.Mesh(wedges.points, wedges.cells[:, [0, 1, 2, 2, 3, 4, 5, 5]])
    assert tip(mesh, 0.3, device=device) == pytest.approx(4, rel=0.06)
    assert tip(mesh, 0.4999, device=device) == pytest.approx(3.95, rel=0.1)


@every_type
def test_a_plate_curls_freely_under_a_gradient(device, kind):
    mesh = box_of(kind, (4, 2, 1), (100, 20, 5))
    corners = [mesh.nodes(x=x, y=y, z=0) for x, y in ((0, 0), (100, 0), (0, 20))]
    pins = [fem.Fixed(corners[0]), fem.Fixed(corners[1], y=0, z=0), fem.Fixed(corners[2], z=0)]
    for poisson in 0.3, 0.49:
        material = fem.Elastic(210e3, poisson, expansion=12e-6)
        result = fem.solve(mesh, material, [*pins, fem.ThermalStrain(20 * mesh.points[:, 2])], device=device)
        assert result.displacement[mesh.nodes(x=50, y=0, z=0), 2].item() == pytest.approx(0.3, rel=1e-6)
        assert result.von_mises.max() < 1e-3


def pipe(kind, poisson):
    def bend(p):
        return np.column_stack([(1 + p[:, 0]) * np.cos(p[:, 1]), (1 + p[:, 0]) * np.sin(p[:, 1]), p[:, 2]])

    flat = box_of(kind, (8, 12, 1), (2, np.pi / 2, 0.3))
    mesh = fem.Mesh(bend(flat.points), flat.cells, face_sets={"bore": flat.faces(x=0)})
    supports = [fem.Fixed(mesh.nodes(y=0), y=0), fem.Fixed(mesh.nodes(x=0), x=0), fem.Fixed(mesh.nodes(), z=0)]
    return mesh, fem.Elastic(1, poisson), [*supports, fem.Pressure("bore", 1)]


@every_type
def test_a_rubber_pipe_swells_as_lame_says(device, kind):
    """The mean normal stress is the same everywhere: (1 + nu) / 12, for radii of 1 and 3."""
    result = fem.solve(*pipe(kind, 0.4999), device=device)
    assert result.displacement[0, 0] == pytest.approx(1.4999 / 8 * 9.0002, rel=0.015)
    away_from_the_bore = np.hypot(*result.mesh.points[:, :2].T) > 1.2  # where hex8 cells have no radial slope
    for pressures in result.stress[away_from_the_bore, :3].mean(axis=1), result.gauss_stress[..., :3].mean(axis=(1, 2)):
        assert np.abs(pressures - 0.125).max() < 0.05  # of a hoop stress of 1.25


def test_named_hex8_formulations_in_the_pipe(device):
    for formulation in "bbar", "incompatible":
        result = fem.solve(*pipe("hex8", 0.4999999), formulation=formulation, device=device)
        assert result.displacement[0, 0] == pytest.approx(1.5 / 8 * 9, rel=0.015)
    assert fem.solve(*pipe("hex8", 0.499), formulation="full", device=device).displacement[0, 0] < 1.1


@pytest.mark.parametrize("kind", ["tet4", "tet10", "wedge15", "hex20"])
def test_a_rubber_pad_has_a_smooth_pressure(device, kind):
    """A quarter of it. Refined hex20 meshes converge to a force of 87, and a pressure of 0.22 to 0.24 in the core."""
    mesh = box_of(kind, (6, 6, 3), (25, 25, 10))
    symmetry = [fem.Fixed(mesh.faces(x=0), x=0), fem.Fixed(mesh.faces(y=0), y=0)]
    squeeze = [fem.Fixed(mesh.faces(z=0)), fem.Fixed(mesh.faces(z=10), x=0, y=0, z=-0.1)]
    result = fem.solve(mesh, fem.Elastic(3, 0.4999), symmetry + squeeze, preconditioner="direct", device=device)
    assert result.reaction[mesh.nodes(z=0), 2].sum() == pytest.approx(87, rel=0.05)
    in_core = np.hypot(*mesh.points[:, :2].T) < 6
    for stress in result.stress[in_core], result.gauss_stress[in_core[mesh.cells].all(axis=1)]:
        assert np.abs(stress[..., :3].mean(axis=-1) + 0.23).max() < 0.035


@every_type
def test_rubber_passes_the_patch_test(device, kind):
    mesh = box_of(kind, (2, 2, 2), shift=0.15)
    rollers = [fem.Fixed(mesh.faces(**{axis: 0}), **{axis: 0}) for axis in "xyz"]
    loads = [fem.Pressure(mesh.faces(x=1), 2), fem.Pressure(mesh.faces(z=1), 3), fem.ThermalStrain(10)]
    result = fem.solve(mesh, fem.Elastic(7, 0.4999, expansion=0.01), rollers + loads, device=device)
    for stress in result.stress, result.gauss_stress, result.corner_stress:
        assert_close(stress, np.broadcast_to([-2, 0, -3, 0, 0, 0], stress.shape), 1e-7)


@every_type
def test_nothing_jumps_where_cells_become_mixed(kind):
    mesh = box_of(kind, (3, 2, 2), (3, 1, 1), shift=0.1)
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=3), (0, 1, 1))]
    below, above = (fem.solve(mesh, fem.Elastic(1, 0.45 + step), conditions) for step in (0, 1e-7))
    assert_close(above.displacement, below.displacement, 1e-5)
    assert_close(above.stress, below.stress, 1e-5)
    if kind in QUADRATIC:
        plain = fem.solve(mesh, fem.Elastic(1, 0.45), conditions, formulation="full")
        assert_close(below.stress, plain.stress)


@pytest.mark.parametrize("kind", ["tet4", "wedge6", "hex8"])
@pytest.mark.parametrize("poisson", [0.3, 0.4999])
def test_a_coarse_beam_vibrates_as_euler_and_bernoulli_say(device, kind, poisson):
    mesh = box_of(kind, (20, 1, 1), (20, 1, 1))
    found = fem.modes(mesh, fem.Elastic(1, poisson, 1), fem.Fixed(mesh.faces(x=0)), 1, device=device)
    assert found.frequencies[0] == pytest.approx(1.8751**2 / (2 * np.pi * 400 * 12**0.5), rel=0.035)
    assert found.shapes.shape == (1, mesh.node_count, 3)


def test_the_textbook_matrix_stays_the_default_of_image_analyses():
    labels = np.ones((3, 3, 3), int)
    labels[1, 1] = 0
    image, steel, rubber = fem.voxels(labels), fem.Elastic(1, 0.3), fem.Elastic(1, 0.4999)
    for analyse in (
        lambda material, **options: fem.compress(image, material, platens="bonded", **options).modulus,
        lambda material, **options: fem.homogenize(image, material, **options).bulk,
    ):
        assert analyse(steel) == analyse(steel, formulation="full") > analyse(steel, formulation="auto")
        with pytest.warns(UserWarning, match='use formulation="auto"'):
            assert analyse(rubber) > 5 * analyse(rubber, formulation="auto")


@both_multigrids
@pytest.mark.parametrize("formulation", ["auto", {2: "full"}], ids=["one", "mixed"])
def test_multigrid_agrees_with_the_direct_solve_in_few_iterations(device, method, formulation):
    labels = np.ones((24, 6, 6), int)
    labels[:9], labels[12:14, 2:4] = 2, 0
    model = fem.voxels(labels), {1: fem.Elastic(1, 0.3), 2: fem.Elastic(3, 0.4)}, [CLAMP, END_LOAD]
    result, direct = (
        fem.solve(*model, formulation=formulation, preconditioner=p, device=device) for p in (method, "direct")
    )
    assert_close(result.displacement, direct.displacement, 1e-7)
    assert result.iterations < 30
