"""A tensor, a frame or a fibre direction for each cell."""

import pickle

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import numba_fem as fem
from element_meshes import box_of, rows_of
from reference import periodic, planes, solids
from samples import assert_close, assert_matches

PLY = (140, 10, 12), (0.3, 0.25, 0.45), (5, 6, 3.5)
ROUND = (140, 10, 10), (0.3, 0.3, 0.25), (5, 5, 4)  # transversely isotropic
HANDBOOK = (140, 10, 10), (0.3, 0.3, 0.45), (5, 5, 3.5)  # where G23 would be 3.448
COPPER = np.diag([47.0, 47, 47, 75, 75, 75]) + np.pad(np.full((3, 3), 121), (0, 3))
EXPANSION = np.diag([-0.1, 2, 3])
BENT = box_of("hex8", (2, 3, 2), (1, 2, 3), shift=0.15)
CLAMPED_AND_WARM = [fem.Fixed(BENT.faces(x=0)), fem.ThermalStrain(1)]


def frames(*shape, seed=0):
    return Rotation.random(np.prod(shape), random_state=seed).as_matrix().reshape(*shape, 3, 3)


def tensors(size, *shape):
    roots = np.random.default_rng(1).standard_normal((*shape, size, size))
    return roots @ roots.mT + np.eye(size)


def turned(stiffness, frame):
    return solids.strain_rotation(frame).T @ stiffness @ solids.strain_rotation(frame)


def reference_cells(mesh, tensor, axes):
    each = zip(rows_of(mesh), np.broadcast_to(tensor, (len(axes), *tensor.shape[-2:])), axes, strict=True)
    return [solids.Cell(row, mesh.points[row], own, frame=lambda _, Q=Q: Q) for row, own, Q in each]


def reference_matrix(mesh, tensor, axes):
    return solids.summed(mesh.node_count, reference_cells(mesh, tensor, axes), solids.Cell.stiffness)


def matrix(mesh, material):
    return fem.assemble(mesh, material).to_scipy().toarray()


def with_sets(mesh, numbers):
    sets = {f"set {number}": np.flatnonzero(numbers == number) for number in np.unique(numbers)}
    return fem.Mesh(mesh.points, mesh.cells, cell_sets=sets)


@pytest.mark.parametrize(("kind", "size"), [(fem.Anisotropic, 6), (fem.Conductive, 3)])
def test_matrices_match_the_reference(device, kind, size):
    Q, each = frames(12), tensors(size, 12)
    askew = np.stack([1e200 * Q[:, 0], 1e-200 * (Q[:, 0] + Q[:, 1])], axis=1)
    for tensor, axes, meant in (
        (each, None, [np.eye(3)] * 12),
        (each, Q[0], [Q[0]] * 12),
        (each, Q, Q),
        (each[0], Q, Q),
        (each[0], askew, Q),
    ):
        for make in fem.assemble, fem.matrix_free:
            assert_matches(make(BENT, kind(tensor, axes=axes), device=device), reference_matrix(BENT, tensor, meant))


def test_tensors_in_cylindrical_axes():
    each, line = tensors(6, 12), ((1, 1, 4), (-1, 0, 2))
    cells = [
        solids.Cell(row, BENT.points[row], own, frame=solids.cylindrical(*line))
        for row, own in zip(BENT.cells, each, strict=True)
    ]
    reference = solids.summed(BENT.node_count, cells, solids.Cell.stiffness)
    assert_matches(fem.assemble(BENT, fem.Anisotropic(each, axes=fem.Cylindrical(*line))), reference)


def test_a_direction_is_a_frame_with_any_second_axis():
    Q = frames(12)
    Q[:3] = [np.roll(np.eye(3), shift, axis=0) for shift in range(3)]
    stiffness, k = fem.Orthotropic(*ROUND).stiffness, np.diag([9.0, 2, 2])
    scaled = stiffness * np.arange(1, 13)[:, None, None]
    for kind, tensor in (fem.Anisotropic, stiffness), (fem.Anisotropic, scaled), (fem.Conductive, k):
        for axes, meant in (-3 * Q[:, 0], Q), (Q[5, 0], [Q[5]] * 12):
            assert_matches(fem.assemble(BENT, kind(tensor, axes=axes)), reference_matrix(BENT, tensor, meant))


def test_rounded_constants_give_an_answer_that_turns_with_the_model():
    Q, R = frames(12), frames(1, seed=5)[0]
    rotated, by_node = BENT.mapped(lambda points: points @ R.T), np.kron(np.eye(BENT.node_count), R)
    stiffness = fem.Orthotropic(*HANDBOOK).stiffness
    for tensor in stiffness, np.tile(stiffness, (12, 1, 1)):
        for axes, meant in (Q[:, 0], Q), (Q[0, 0], [Q[0]] * 12):
            K = matrix(BENT, fem.Anisotropic(tensor, axes=axes))
            assert_close(matrix(rotated, fem.Anisotropic(tensor, axes=axes @ R.T)), by_node @ K @ by_node.T)
            assert_close(K, reference_matrix(BENT, stiffness, meant).toarray(), 1e-3)


@pytest.mark.parametrize("stiffness", [COPPER, tensors(6, 12)], ids=["one tensor", "one each"])
def test_expansion_turns_with_each_cell(device, stiffness):
    material = pickle.loads(pickle.dumps(fem.Anisotropic(stiffness, expansion=EXPANSION, axes=frames(12))))
    result = fem.solve(BENT, material, CLAMPED_AND_WARM, formulation="full", device=device)
    cells, left = reference_cells(BENT, stiffness, frames(12)), np.zeros((BENT.node_count, 3))
    stresses = np.array([cell.stress(result.displacement, EXPANSION) for cell in cells])
    for cell, stress in zip(cells, stresses, strict=True):
        left[cell.nodes] += np.einsum("p,pia,pi->a", cell.volumes, cell.b, stress).reshape(-1, 3)
    assert_close(result.gauss_stress, stresses, 1e-10)
    assert_close(result.reaction, left, 1e-9)
    assert not material.axes.flags.writeable


def test_grains_are_solved_as_a_dict_of_them_is(device):
    """With the same interfaces, the same modes, and after an update from one frame."""
    grains, Q = np.arange(12) // 3, frames(4, seed=1)  # their fibres are at least 27 degrees apart
    mesh, options = with_sets(BENT, grains), {"device": device}
    as_dict = {f"set {n}": fem.Orthotropic(*PLY, 2, EXPANSION, axes=Q[n]) for n in range(4)}
    wanted = fem.solve(mesh, as_dict, CLAMPED_AND_WARM, **options)
    in_global_axes = np.array([turned(fem.Orthotropic(*PLY).stiffness, frame) for frame in Q])
    by_frames = fem.Orthotropic(*PLY, 2, EXPANSION, axes=Q[grains])
    solver = fem.Solver(mesh, as_dict["set 0"], CLAMPED_AND_WARM[0], **options)
    for material in fem.Orthotropic(*PLY, 2, EXPANSION, axes=frames(12)), by_frames:
        solver.update(material)
    assert_close(solver.solve(CLAMPED_AND_WARM[1]).stress, wanted.stress, 1e-8)

    weight = fem.Gravity((0, 1, -1))
    for factor in 5, 1:
        solver.update(fem.Anisotropic(factor * in_global_axes[grains], 2))
    got, wanted = solver.solve(weight), fem.solve(mesh, as_dict, [CLAMPED_AND_WARM[0], weight], **options)
    assert_close(got.displacement, wanted.displacement, 1e-8)
    assert_close(got.stress, wanted.stress, 1e-8)
    got, wanted = (fem.modes(mesh, one, CLAMPED_AND_WARM[0], 3, **options) for one in (by_frames, as_dict))
    assert_close(got.frequencies, wanted.frequencies, 1e-8)


def test_in_a_dict_only_a_materials_own_cells_count():
    sets, Q, each = np.arange(12) % 4, frames(12), tensors(6, 12)
    ply, is_in = fem.Orthotropic(*ROUND).stiffness, (sets == np.arange(4)[:, None])[..., None]
    materials = {
        "set 0": fem.Elastic(3, 0.2),
        "set 1": fem.Anisotropic(ply, axes=Q[:, 0] * is_in[1]),
        "set 2": fem.Anisotropic(np.where(is_in[2, ..., None], each, -1)),
        "set 3": fem.Anisotropic(COPPER, axes=Q[0]),
    }
    meant = [
        [solids.isotropic(3, 0.2), turned(ply, Q[cell]), each[cell], turned(COPPER, Q[0])][number]
        for cell, number in enumerate(sets)
    ]
    reference = reference_matrix(BENT, np.array(meant), [np.eye(3)] * 12)
    assert_matches(fem.assemble(with_sets(BENT, sets), materials), reference)


def test_a_polycrystal_with_pores(device):
    labels, Q, spacing = np.ones((4, 3, 3), int), frames(4, 3, 3), (1, 1.2, 0.9)
    labels[1, 1] = Q[1, 1] = 0
    each = np.array([turned(COPPER, frame) for frame in Q.reshape(-1, 3, 3)]).reshape(4, 3, 3, 6, 6)
    wanted = periodic.homogenized(each, spacing)[0]
    for material in fem.Anisotropic(COPPER, axes=Q), fem.Anisotropic(each):
        assert_close(fem.homogenize(fem.voxels(labels, spacing), material, device=device).stiffness, wanted, 1e-10)


def test_arrays_on_a_grid_and_released_shapes():
    grid, k, Q = fem.box((4, 3, 3)), tensors(3, 4, 3, 3), frames(4, 3, 3)

    def flat(values):
        return values.transpose(2, 1, 0, *range(3, values.ndim)).reshape(36, *values.shape[3:])

    assert_close(matrix(grid, fem.Conductive(k)), reference_matrix(grid, flat(k), [np.eye(3)] * 36).toarray())
    along = np.diag([5.0, 1, 1])
    for axes in Q, Q[..., :2, :], Q[..., 0, :]:
        assert_matches(fem.assemble(grid, fem.Conductive(along, axes=axes)), reference_matrix(grid, along, flat(Q)))

    numbers = k[..., 0, 0]
    assert_close(matrix(grid, fem.Conductive(numbers)), matrix(grid, fem.Conductive(flat(numbers))))
    for count in 2, 3:
        few = fem.box((count, 1, 1))
        one_frame = fem.Conductive(along, axes=Q[0, 0, 0, :count])
        assert_matches(fem.assemble(few, one_frame), reference_matrix(few, along, [Q[0, 0, 0]] * count))


def test_a_scan_may_have_a_frame_per_voxel_in_place_of_a_threshold():
    grey = np.random.default_rng(0).integers(5, 250, (8, 8, 8))
    with pytest.raises(fem.InputError, match="grey scan"):
        fem.matrix_free(fem.voxels(grey), fem.Anisotropic(COPPER))
    fem.matrix_free(fem.voxels(grey), fem.Anisotropic(COPPER, axes=frames(8, 8, 8)))


def about_z(degrees):
    return Rotation.from_euler("z", np.reshape(degrees, (-1, 1)), degrees=True).as_matrix().mT


@pytest.mark.parametrize(
    ("kind", "formulation", "section", "make"),
    [
        ("quad4", "incompatible", "stress", fem.PlaneStress),
        ("tri3", "full", "strain", fem.PlaneStrain),
        ("tri3", "full", "ring", fem.Axisymmetric),
    ],
)
def test_in_sections(device, kind, formulation, section, make):
    """A direction with two components makes z the third axis, so the material may be any."""
    mesh = box_of(kind, (3, 2), (1, 2), shift=0.15)
    Q, each = about_z(37 * np.arange(mesh.cell_count)), tensors(6, mesh.cell_count)
    ply, x = fem.Orthotropic(*PLY).stiffness, np.random.default_rng(0).standard_normal(2 * mesh.node_count)
    for material, meant in (
        (fem.Orthotropic(*PLY, axes=2 * Q[:, 0, :2]), [turned(ply, frame) for frame in Q]),
        (fem.Orthotropic(*PLY, axes=Q[1, 0, :2]), [turned(ply, Q[1])] * len(Q)),
        (fem.Anisotropic(each, axes=Q), map(turned, each, Q)),
    ):
        cells = [
            planes.Cell(row, mesh.points[row], own, section, 1.0, formulation)
            for row, own in zip(mesh.cells, meant, strict=True)
        ]
        operator = fem.matrix_free(mesh, make(material), formulation=formulation, device=device)
        assert_close(operator @ x, solids.summed(mesh.node_count, cells, planes.Cell.stiffness) @ x)


def test_arrays_on_a_plane_image():
    labels, Q, each = np.ones((4, 3), int), about_z(23 * np.arange(12)).reshape(4, 3, 3, 3), tensors(6, 4, 3)
    labels[1, 1] = Q[1, 1] = each[1, 1] = 0
    mesh = fem.voxels(labels)
    x = np.random.default_rng(0).standard_normal(2 * mesh.node_count)

    def flat(values):
        return values.swapaxes(0, 1)[labels.T > 0]

    def forces(material):
        return fem.matrix_free(mesh, fem.PlaneStress(material), formulation="incompatible") @ x

    assert_close(forces(fem.Anisotropic(each)), forces(fem.Anisotropic(flat(each))))
    for axes in Q, Q[:, :, :2], Q[:, :, 0], Q[:, :, 0, :2]:
        assert_close(forces(fem.Orthotropic(*ROUND, axes=axes)), forces(fem.Orthotropic(*ROUND, axes=flat(Q))))
    with pytest.raises(fem.InputError, match=r"a frame for each cell, or a direction for each pixel.*\(4, 3, 2, 3\)"):
        fem.matrix_free(fem.voxels(labels * [1, 0, 0]), fem.PlaneStress(fem.Orthotropic(*ROUND, axes=Q[:, :, 0])))


_FIBRES = about_z(15 * np.arange(4))[:, 0]
_ISOTROPIC = solids.isotropic(3, 0.2)


@pytest.mark.parametrize(
    ("material", "has_interfaces"),
    [
        (fem.Orthotropic(*ROUND, expansion=1, axes=_FIBRES), False),
        (fem.Orthotropic(*ROUND, expansion=(0, 1, 1), axes=_FIBRES * [[1], [-1], [1], [-1]]), False),
        (fem.Anisotropic([turned(COPPER, Q) for Q in about_z([0, 15, 30, 45])], expansion=1), False),
        (fem.Anisotropic(COPPER, expansion=1, axes=about_z([0, 90, 185, 280])), False),
        (fem.Anisotropic(_ISOTROPIC, expansion=1, axes=frames(4)), False),
        (fem.Conductive(np.diag([9, 1, 1]), axes=_FIBRES), False),
        (fem.Orthotropic(*ROUND, expansion=1, axes=about_z([0, 0, 30, 30])[:, 0]), True),
        (fem.Anisotropic(COPPER, expansion=1, axes=about_z([0, 0, 30, 30])), True),
        (fem.Anisotropic([COPPER, COPPER, 2 * COPPER, 2 * COPPER], expansion=1), True),
        (fem.Anisotropic(_ISOTROPIC, expansion=(1, 0, 0), axes=about_z([0, 0, 90, 90])), True),
        (fem.Conductive(np.diag([9, 1, 1]), axes=about_z([0, 0, 30, 30])), True),
    ],
)
def test_fibres_that_turn_smoothly_are_averaged_and_grains_are_not(device, material, has_interfaces):
    mesh = fem.box((4, 1, 1))
    if isinstance(material, fem.Conductive):
        result = fem.solve(mesh, material, [fem.Temperature("xmin", 0), fem.Temperature("xmax", 1)], device=device)
        at_nodes, at_corners = result.heat_flux, result._solution.gauss_values().at_cell_nodes()
    else:
        conditions = [fem.Fixed("xmin"), fem.Fixed("xmax", x=1), fem.ThermalStrain(0.5)]
        result = fem.solve(mesh, material, conditions, formulation="full", device=device)
        at_nodes, at_corners = result.stress, result.corner_stress
    for node in range(mesh.node_count):
        sides = at_corners[mesh.cells == node]
        if has_interfaces and mesh.points[node, 0] == 0.5:
            assert np.abs(sides - at_nodes[node]).max(axis=1).min() < 1e-9 < np.abs(sides[0] - sides[1]).max()
        else:
            assert_close(at_nodes[node], sides.mean(axis=0), 1e-10)


def spoiled(values, where, value):
    values = np.array(values, float)
    values[where] = value
    return values


_GRID = fem.box((2, 3, 2))
_EACH = tensors(6, 12)
_ROUND = np.tile(fem.Orthotropic(*ROUND).stiffness, (12, 1, 1))
_DIRECTIONS = frames(12)[:, 0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.Anisotropic(spoiled(_EACH, (7, 0, 1), 99)), r"stiffness in cell 7 must be symmetric"),
        (lambda: fem.Anisotropic(spoiled(_EACH, (7, 5, 5), 1e-3)), r"in cell 7 must be positive definite"),
        (lambda: fem.Anisotropic(spoiled(_EACH, (7, 5, 5), np.nan)), r"stiffness\[7, 5, 5\] is nan"),
        (lambda: fem.Anisotropic(spoiled(tensors(6, 2, 3, 2), (1, 2, 0), 0)), r"in cell \[1, 2, 0\] must be positive"),
        (lambda: fem.Conductive(spoiled(tensors(3, 12), 4, -np.eye(3))), "conductivity in cell 4 must be positive"),
        (lambda: fem.Anisotropic(_EACH[:11]), r"\(12,\) or \(2, 3, 2\) for the cells, followed by \(6, 6\)"),
        (lambda: fem.Anisotropic(COPPER, axes=frames(11)), "axes must have the shape"),
        (lambda: fem.Anisotropic(COPPER, axes=np.ones((12, 4))), r"not in the shape \(12, 4\)"),
        (lambda: fem.Anisotropic(_ROUND, axes=spoiled(_DIRECTIONS, 9, 0)), "in cell 9 must not be zero"),
        (lambda: fem.Anisotropic(COPPER, axes=spoiled(frames(12)[:, :2], 3, 1)), "in cell 3 are parallel"),
        (lambda: fem.Anisotropic(COPPER, axes=spoiled(frames(12), 3, -np.eye(3))), "in cell 3 must be the cross"),
        (lambda: fem.Anisotropic(COPPER, axes=_DIRECTIONS[:3] + 1), "three cells, give each cell two vectors"),
        (lambda: fem.Orthotropic(*PLY, axes=(1, 1, 0)), "stiffness is not transversely.*two vectors"),
        (lambda: fem.Anisotropic(COPPER, axes=_DIRECTIONS), "stiffness is not transversely.*two vectors"),
        (lambda: fem.Anisotropic(spoiled(_ROUND, 6, COPPER), axes=(0, 0, 1)), "in cell 6 is not transversely"),
        (lambda: fem.Orthotropic(*ROUND, expansion=(1, 2, 3), axes=_DIRECTIONS), "expansion is not transversely"),
        (lambda: fem.Conductive(np.diag([1, 1, 5]), axes=_DIRECTIONS), "conductivity is not transversely"),
        (lambda: fem.Orthotropic(*PLY, axes=(1, 1)), "two components is for plane cells"),
        (lambda: fem.Orthotropic(*PLY, axes=np.ones((12, 2))), "two components is for plane cells"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fem.InputError, match=message):
        fem.matrix_free(_GRID, make())


def test_a_number_per_voxel_must_be_positive_whatever_the_shape():
    with pytest.raises(fem.InputError, match=r"must be positive, but is -1 in cell \[1, 2, 0\]"):
        fem.matrix_free(fem.box((2, 3, 3)), fem.Conductive(spoiled(np.ones((2, 3, 3)), (1, 2, 0), -1)))


def test_a_cell_is_named_among_many():
    directions = spoiled(np.ones((30, 20, 20, 3)), (29, 3, 17), 0)
    with pytest.raises(fem.InputError, match=r"in cell \[29, 3, 17\] must not be zero"):
        fem.matrix_free(fem.box((30, 20, 20)), fem.Orthotropic(*ROUND, axes=directions))
