import pickle

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of, reference_cells, reference_matrix
from reference import solids
from samples import assert_close, assert_matches

_RANDOM = np.random.default_rng(0).standard_normal((6, 6))
STIFFNESS = _RANDOM @ _RANDOM.T + 2 * np.eye(6)
TENSOR = STIFFNESS[:3, :3]
FRAME = np.array([[2, 2, 1], [-2, 1, 2], [1, -2, 2]]) / 3
AXES = {
    "none": (None, lambda _: np.eye(3)),
    "rectangular": ([3 * FRAME[0], FRAME[1] + FRAME[0]], lambda _: FRAME),
    "cylindrical": (fem.Cylindrical((1, 1, 4), (-1, 0, 2)), solids.cylindrical((1, 1, 4), (-1, 0, 2))),
}
PLY = (140, 10, 12), (0.3, 0.25, 0.45), (5, 6, 3.5)
some_elements = pytest.mark.parametrize(
    ("kind", "formulation"), [("hex8", "full"), ("hex8", "incompatible"), ("tet10", "full")]
)


@some_elements
@pytest.mark.parametrize("name", AXES)
def test_matrices_match_the_reference(device, kind, formulation, name):
    mesh, (axes, frame) = box_of(kind, (2, 3, 2), (1, 2, 40), shift=0.15), AXES[name]
    for material, tensor in (
        (fem.Anisotropic(STIFFNESS, axes=axes), STIFFNESS),
        (fem.Conductive(TENSOR, axes=axes), TENSOR),
    ):
        reference = reference_matrix(mesh, tensor, formulation, frame=frame)
        for make in fem.assemble, fem.matrix_free:
            assert_matches(make(mesh, material, formulation=formulation, device=device), reference)


@some_elements
@pytest.mark.parametrize("name", ["rectangular", "cylindrical"])
def test_thermal_stress_matches_the_reference(device, kind, formulation, name):
    mesh, (axes, frame) = box_of(kind, (2, 2, 2), shift=0.15), AXES[name]
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.ThermalStrain(1)]
    material = fem.Anisotropic(STIFFNESS, expansion=TENSOR, axes=axes)
    result = fem.solve(mesh, material, conditions, formulation=formulation, device=device)
    cells, left = reference_cells(mesh, STIFFNESS, formulation, frame=frame), np.zeros((mesh.node_count, 3))
    stresses = np.array([cell.stress(result.displacement, TENSOR) for cell in cells])
    for cell, stress in zip(cells, stresses, strict=True):
        left[cell.nodes] += np.einsum("p,pia,pi->a", cell.volumes, cell.b, stress).reshape(-1, 3)
    assert_close(result.gauss_stress, stresses, 1e-10)
    assert_close(result.reaction, left, 1e-9)
    assert_close(pickle.loads(pickle.dumps(result)).stress, result.stress)


def test_engineering_constants_mean_what_they_say():
    mesh, compliance = fem.box((1, 1, 1)), []
    for i, j in solids.PAIRS:
        stress = np.zeros((3, 3))
        stress[i, j] = stress[j, i] = 1
        loads = [
            fem.Traction(mesh.faces(**{"xyz"[a]: end}), stress[a] * (2 * end - 1)) for a in range(3) for end in (0, 1)
        ]
        u = fem.solve(
            mesh, fem.Orthotropic(*PLY), [fem.Fixed([0]), fem.Fixed([1], y=0, z=0), fem.Fixed([2], z=0), *loads]
        )
        gradient = u.displacement[[1, 2, 4]]
        compliance.append([gradient[a, b] + gradient[b, a] * (a != b) for a, b in solids.PAIRS])
    compliance = np.array(compliance)
    assert_close(1 / compliance.diagonal(), [140, 10, 12, 5, 3.5, 6])
    assert_close(-compliance[[0, 0, 1], [1, 2, 2]] * [140, 140, 10], PLY[1])


@pytest.mark.parametrize("method", ["direct", "multigrid"])
def test_beside_isotropic_cells_on_a_grid(device, method):
    """A solid that is isotropic, but given as orthotropic in turned axes, is the same solid."""
    grid = fem.box((8, 4, 4), (2, 1, 1))
    mesh = fem.Mesh(grid.points, grid.cells, cell_sets={"a": np.arange(50), "b": np.arange(50, 128)})
    soft, options = (
        fem.Elastic(3, 0.2, 1, 0.1),
        {"formulation": "incompatible", "preconditioner": method, "device": device},
    )
    disguised = fem.Orthotropic([13] * 3, [0.3] * 3, [5] * 3, 2, 0.2, axes=AXES["cylindrical"][0])
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.Gravity((0, 0, -1)), fem.ThermalStrain(lambda p: p[:, 1])]
    got, want = (
        fem.solve(mesh, {"a": soft, "b": b}, conditions, **options) for b in (disguised, fem.Elastic(13, 0.3, 2, 0.2))
    )
    assert_close(got.displacement, want.displacement, 1e-7)
    assert_close(got.stress, want.stress, 1e-6)


def test_a_point_on_the_axis_has_axes_too():
    mesh, material = (
        box_of("tet4", (1, 1, 1)),
        fem.Conductive(np.eye(3), axes=fem.Cylindrical((1, 0, 0), (0, 0.5, 0.25))),
    )
    assert_matches(fem.assemble(mesh, material), reference_matrix(mesh, np.eye(3)))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.Anisotropic(np.eye(5)), "6 x 6"),
        (lambda: fem.Anisotropic(np.triu(STIFFNESS)), "must be symmetric"),
        (lambda: fem.Anisotropic(STIFFNESS - 9 * np.eye(6)), "positive definite"),
        (lambda: fem.Anisotropic(STIFFNESS, expansion=[1, 2]), "expansion must be"),
        (lambda: fem.Anisotropic(STIFFNESS, axes=[(1, 0, 0), (-2, 0, 0)]), "parallel"),
        (lambda: fem.Anisotropic(STIFFNESS, axes=-np.eye(3)), "cross product"),
        (lambda: fem.Orthotropic((10, 140, 12), *PLY[1:]), "unstable"),
        (lambda: fem.Orthotropic(PLY[0], 0.3, PLY[2]), "poisson of an Orthotropic must be 3 numbers"),
        (lambda: fem.Cylindrical((0, 0, 0)), "must not be zero"),
        (lambda: fem.Conductive([1, 2, 3], axes=FRAME), "np.diag"),
        (lambda: fem.assemble(fem.box((1, 1, 1)), fem.Orthotropic(*PLY), formulation="bbar"), "for isotropic"),
        (
            lambda: fem.solve(fem.box((2, 2, 2)), fem.Orthotropic(*PLY), fem.Fixed("xmin"), preconditioner="geometric"),
            "needs isotropic",
        ),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fem.InputError, match=message):
        make()
