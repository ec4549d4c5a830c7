"""Nonlinear cells: their tangent, their objectivity, and that they neither lock nor hourglass."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

import numba_fem as fem
from element_meshes import CUTS, box_of
from samples import assert_close
from tangents import Equations, compare_with_differences

ELASTIC = fem.Elastic(10, 0.3, density=1)
RUBBER = fem.NeoHookean(10, 0.499, density=1)
METAL = fem.Plastic(10, 0.3, yield_stress=0.1, hardening=1)


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


def patch_of(kind):
    if kind.startswith(("tri", "quad")):
        return box_of(kind, (2, 2), shift=0.15).mapped(lambda points: points + [0.5, 0])
    return box_of(kind, (2, 1, 1)).mapped(lambda points: points + 0.1 * points * np.roll(points, 1, axis=1))


CASES = [
    ("hex8", ELASTIC, "full", True),
    ("hex8", RUBBER, "auto", True),
    ("quad4", fem.PlaneStress(RUBBER, 0.3), "auto", True),
    slow("hex8", ELASTIC, "auto", True),
    slow("hex8", ELASTIC, "reduced", True),
    slow("hex8", METAL, "auto", False),
    slow("tet10", METAL, "auto", True),
    slow("quad4", fem.Axisymmetric(RUBBER), "auto", True),
]


@pytest.mark.parametrize(("kind", "material", "formulation", "nlgeom"), CASES)
def test_the_tangent_is_the_derivative_of_the_residual(device, kind, material, formulation, nlgeom):
    equations = Equations(patch_of(kind), material, device, formulation, nlgeom)

    @settings(max_examples=5)
    @given(seed=st.integers(0, 1000), size=st.floats(1e-3, 0.015))
    def check(seed, size):
        K, error = compare_with_differences(equations, size, seed)
        assert error < 2e-6
        assert abs(K - K.T).max() < 1e-11 * abs(K).max()

    check()


@pytest.mark.parametrize(("kind", "material", "formulation", "nlgeom"), CASES)
def test_at_rest_the_cells_are_the_linear_ones(device, kind, material, formulation, nlgeom):
    equations = Equations(patch_of(kind), material, device, formulation, nlgeom)
    K = equations.tangent(np.zeros(equations.form.unknowns.size))
    linear = equations.at_rest.assemble(equations.device, np.dtype("f8")).to_scipy()
    assert_close(K.toarray(), linear.toarray(), 1e-4)  # the linear ones simplify the projection on a distorted cell


@pytest.mark.parametrize(("kind", "material", "formulation", "nlgeom"), CASES[:2] + CASES[3:5])
def test_turning_the_body_turns_its_forces(device, kind, material, formulation, nlgeom):
    mesh = patch_of(kind)
    equations = Equations(mesh, material, device, formulation)
    size = equations.form.size
    is_wilson = material is ELASTIC

    @settings(max_examples=5)
    @given(seed=st.integers(0, 1000))
    def check(seed):
        Q = Rotation.random(rng=seed).as_matrix()
        unknowns = 0.02 * np.random.default_rng(seed).standard_normal(equations.form.unknowns.size)
        u, modes = (rows.reshape(-1, 3) for rows in np.split(unknowns, [size]))
        turned = np.append((mesh.points + u) @ Q.T - mesh.points, modes @ Q.T if is_wilson else modes)
        forces = equations.residual(unknowns)[:size].reshape(-1, 3)
        assert_close(equations.residual(turned)[:size].reshape(-1, 3), forces @ Q.T, 1e-10)

    check()


@pytest.mark.parametrize(
    ("kind", "material"), [case[:2] for case in CASES[:1] + CASES[2:3]] + [slow("quad4", fem.Axisymmetric(RUBBER))]
)
def test_pressure_and_spin_have_their_tangent(device, kind, material):
    """A sheet's thickness leaves out the modes, so its cells are the plain ones."""
    mesh = patch_of(kind)
    loads = [fem.Pressure(mesh.faces(y=0), 3), fem.Spin(2, (0, 1, 0))]
    formulation = "auto" if isinstance(material, fem.Axisymmetric) else "full"
    K, error = compare_with_differences(Equations(mesh, material, device, formulation, loads=loads))
    assert error < 1e-7
    assert abs(K - K.T).max() > 1e-5 * abs(K).max()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [kind for kind in CUTS if kind not in ("hex8", "quad4", "tet10")])
def test_every_cell_stretches_evenly(device, kind):
    """The patch test, for St Venant-Kirchhoff's law with no lateral strain: P = E s (s^2 - 1) / 2."""
    is_plane = kind.startswith(("tri", "quad"))
    mesh = box_of(kind, (2, 2) if is_plane else (2, 2, 2), shift=0.15)
    material = fem.PlaneStrain(fem.Elastic(10, 0)) if is_plane else fem.Elastic(10, 0)
    pull = fem.Traction(mesh.faces(x=1), np.eye(mesh.dimension)[0] * 10 * 1.3 * (1.3**2 - 1) / 2)
    conditions = [fem.Fixed(mesh.nodes(x=0)), pull]
    result = fem.solve(mesh, material, conditions, nlgeom=True, increments=1, formulation="full", device=device)
    assert_close(result.displacement, 0.3 * mesh.points * np.eye(mesh.dimension)[0], 1e-7)
    assert_close(result.strain[:, 0], np.full(mesh.node_count, np.log(1.3)), 1e-7)


def squeezed_by_40_percent(mesh, device, formulation="auto"):
    """Between smooth plates."""
    conditions = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0), fem.Fixed("zmax", z=-0.4)]
    return fem.solve(mesh, fem.NeoHookean(3, 0.4995), conditions, formulation=formulation, device=device)


@pytest.mark.filterwarnings("error")
def test_a_squeezed_rubber_block_does_not_hourglass(device):
    """A solve warns if its tangent has any negative eigenvalue, as that of an hourglass pattern would be."""
    mesh = fem.box((4, 4, 4))
    u = squeezed_by_40_percent(mesh, device).displacement
    assert_close(u, mesh.points * [0.6**-0.5 - 1, 0.6**-0.5 - 1, -0.4], 2e-3)


@pytest.mark.slow
def test_wilsons_modes_would_hourglass_there(device):
    with pytest.warns(UserWarning, match="unstable"):
        squeezed_by_40_percent(fem.box((4, 4, 4)), device, "incompatible")


def test_a_bonded_rubber_block_bulges_smoothly(device):
    mesh = fem.box((6, 6, 6))
    conditions = [fem.Fixed("zmin"), fem.Fixed("zmax", x=0, y=0, z=-0.4)]
    u = fem.solve(mesh, fem.NeoHookean(3, 0.4995), conditions, device=device).displacement
    side = u[mesh.nodes(x=1, y=0.5), 0]
    assert (np.diff(side[:4]) > 0).all()
    assert mesh.mapped(lambda points: points + u).volume() == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize("kind", ["hex8", slow("tet4")])
def test_an_inflated_sphere_of_rubber_does_not_lock(device, kind):
    """p = mu (2 / s + 1 / (2 s^4)), from the inner stretch s to the outer, if the rubber is incompressible."""
    inner = 1.4
    outer = np.cbrt(1 + (inner**3 - 1) / 1.5**3)
    pressure = (2 / outer + 0.5 / outer**4) - (2 / inner + 0.5 / inner**4)

    def onto_shell(points):
        directions = np.column_stack([np.ones(len(points)), 0.1 * points[:, 1:]])
        return directions * ((1 + points[:, :1] / 2) / np.linalg.norm(directions, axis=1, keepdims=True))

    block = box_of(kind, (8, 2, 2))
    mesh = block.mapped(onto_shell)
    supports = [fem.Fixed(block.nodes(y=0), y=0), fem.Fixed(block.nodes(z=0), z=0)]
    supports += [fem.Roller(block.nodes(y=1), (-0.1, 1, 0)), fem.Roller(block.nodes(z=1), (-0.1, 0, 1))]
    bore = mesh.faces(lambda points: np.linalg.norm(points, axis=1) < 1.001)
    result = fem.solve(
        mesh, fem.NeoHookean(2 * 1.49995, 0.49995), [*supports, fem.Pressure(bore, pressure)], device=device
    )
    radii = np.linalg.norm(mesh.points + result.displacement, axis=1)
    assert radii[block.nodes(x=0)].mean() - 1 == pytest.approx(inner - 1, rel=0.01)


@pytest.mark.parametrize("kind", ["quad4", slow("tri3")])
def test_a_punch_levels_off_at_prandtls_load(device, kind):
    """(2 + pi) k under half a punch, on a mesh that is too coarse to be exact. Cells that lock go on rising."""
    mesh = box_of(kind, (32, 16), (4, 2))
    punch = mesh.nodes(lambda points: (points[:, 1] > 1.999) & (points[:, 0] < 1.001))
    supports = [
        fem.Fixed(mesh.nodes(x=0), x=0),
        fem.Fixed(mesh.nodes(x=4)),
        fem.Fixed(mesh.nodes(y=0)),
        fem.Fixed(punch, y=-0.1),
    ]
    metal = fem.PlaneStrain(fem.Plastic(1000, 0.3, yield_stress=3**0.5))
    frames = fem.solve(mesh, metal, supports, nlgeom=False, increments=10, device=device).frames
    loads = [-frame.reaction[punch, 1].sum() for frame in frames]
    assert 2 + np.pi < loads[-1] < 1.1 * (2 + np.pi)
    assert loads[-1] - loads[-2] < 1e-3 * loads[-1]


@pytest.mark.parametrize("kind", [slow("hex8"), slow("tet10")])
def test_below_yield_a_plastic_beam_is_the_elastic_one(device, kind):
    mesh = box_of(kind, (6, 1, 1), (6, 1, 1))
    conditions = [fem.Fixed(mesh.nodes(x=0)), fem.Traction(mesh.faces(x=6), (0, 0, 1))]
    elastic = fem.solve(mesh, fem.Elastic(1e5, 0.3), conditions, device=device)
    metal = fem.Plastic(1e5, 0.3, yield_stress=1.1 * elastic.von_mises.max())
    result = fem.solve(mesh, metal, conditions, nlgeom=False, device=device)
    assert_close(result.displacement, elastic.displacement, 1e-7)
    assert_close(result.stress, elastic.stress, 1e-6)


def test_pressure_on_the_edge_of_a_sheet_is_its_true_stress(device):
    mesh = fem.rectangle((2, 2))
    conditions = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Pressure("xmax", -8)]
    result = fem.solve(mesh, fem.PlaneStress(RUBBER, 0.3), conditions, device=device)
    assert result.displacement.max() > 0.5
    assert_close(result.stress, np.tile([8, 0, 0, 0, 0, 0], (mesh.node_count, 1)), 1e-7)
