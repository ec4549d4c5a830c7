import numpy as np
import pytest
from hypothesis import given, settings

import numba_fem as fem
from reference import hex8
from samples import BEAM, CLAMP, STEEL, TIP, distorted, every_method, seeds


def image(*cells):
    labels = np.zeros(np.max(cells, axis=0) + 1, int)
    labels[tuple(np.transpose(cells))] = 1
    return labels


def as_listed(labels):
    mesh = fem.voxels(labels)
    return fem.Mesh(mesh.points, mesh.cells)


both_forms = pytest.mark.parametrize("build", [fem.voxels, as_listed])


@every_method
@pytest.mark.parametrize(
    ("supports", "message"),
    [
        ([], "the body is free to move along x, y, z"),
        ([fem.Fixed("xmin", x=0, z=0)], "free to move along y"),
        ([fem.Fixed(BEAM.nodes(x=0, z=0))], r"rotate about an axis along \(0, 1, 0\) through \(0, .*, 0\)"),
        ([fem.Fixed([0])], "rotate"),
    ],
)
def test_too_few_supports(device, method, supports, message):
    for loads in [TIP], []:
        with pytest.raises(fem.InputError, match=message):
            fem.solve(BEAM, STEEL, supports + loads, preconditioner=method, device=device)


def test_one_support_among_thousands_counts():
    slab = fem.box((90, 90, 1))
    supports = [fem.Fixed("zmin", z=0), fem.Fixed([1], x=0, y=0)]
    with pytest.raises(fem.InputError, match=r"rotate about an axis along \(0, 0, 1\)"):
        fem.Solver(slab, STEEL, supports)
    assert fem.solve(slab, STEEL, [*supports, fem.Fixed([89], y=0)], preconditioner="jacobi").residual == 0


@both_forms
@pytest.mark.parametrize(
    ("second", "message"),
    [
        (
            (3, 0, 0),
            r"cell 2 \(1 cell; x 3 to 4, y 0 to 1, z 0 to 1; it touches no other\) is free to move along x, y, z",
        ),
        ((2, 1, 1), r"cell 2 .* hangs on node 11\) is free to rotate"),
        (
            (2, 1, 0),
            r"hangs on nodes \d+, \d+\) is free to rotate about an axis along \(0, 0, 1\) through \(2, 1, 0.5\)",
        ),
    ],
)
def test_a_second_part_that_is_not_held(device, build, second, message):
    mesh = build(image((0, 0, 0), (1, 0, 0), second))
    with pytest.raises(fem.InputError, match=message):
        fem.solve(mesh, STEEL, fem.Fixed(mesh.faces(x=0)), device=device)


@both_forms
def test_heat_crosses_a_node_but_not_a_gap(device, build):
    touching, apart = build(image((0, 0, 0), (1, 1, 1))), build(image((0, 0, 0), (2, 0, 0)))
    result = fem.solve(touching, fem.Conductive(1), fem.Temperature(touching.faces(x=0), 7), device=device)
    assert result.temperature == pytest.approx(7)
    with pytest.raises(fem.InputError, match="no Temperature is prescribed on the part that has cell 1"):
        fem.solve(apart, fem.Conductive(1), fem.Temperature(apart.faces(x=0), 7), device=device)
    with pytest.raises(fem.InputError, match="no Temperature is prescribed and no Film acts, so"):
        fem.solve(BEAM, fem.Conductive(1), fem.Flux("xmin", 1), device=device)


def test_two_large_parts_in_any_order(device):
    part, rng = distorted((14, 13, 12)), np.random.default_rng(0)
    cells = np.vstack([part.cells, part.cells + part.node_count])[rng.permutation(2 * part.cell_count)]
    pair = fem.Mesh(np.vstack([part.points, part.points + 2]), cells)
    with pytest.raises(fem.InputError, match=r"2,184 cells; x 2 to 3"):
        fem.Solver(pair, STEEL, fem.Fixed(pair.faces(x=0)), device=device)
    result = fem.solve(
        pair, STEEL, [fem.Fixed(pair.faces(x=0), x=1, y=1, z=1), fem.Fixed(pair.faces(x=2))], device=device
    )
    assert result.displacement[:, 0] == pytest.approx(1.0 * (pair.points[:, 0] < 1.5), abs=1e-6)


@both_forms
@settings(max_examples=150)
@given(seed=seeds)
def test_a_model_is_refused_exactly_when_its_matrix_is_singular(device, build, seed):
    """Random cells hang on each other's edges and corners, and often brace one another."""
    rng = np.random.default_rng(seed)
    labels = rng.random((3, 3, 2)) < 0.4
    labels[0, 0, 0] = True
    mesh = build(labels)
    is_held = rng.random((mesh.node_count, 3)) < rng.uniform(0.03, 0.25)
    supports = [fem.Fixed(at, **{axis: 0}) for axis, at in zip("xyz", is_held.T, strict=True) if at.any()]
    free = ~is_held.ravel()
    matrix = hex8.elasticity(mesh.points, mesh.cells, 1, 0.3).toarray()[free][:, free]
    if np.linalg.eigvalsh(matrix)[0] < 1e-11:
        with pytest.raises(fem.InputError, match="free to"):
            fem.Solver(mesh, STEEL, supports, device=device)
    else:
        assert fem.solve(mesh, STEEL, supports, device=device).residual == 0


def test_the_check_does_not_depend_on_units_or_on_the_origin():
    for size, origin in (1e-6, 0), (1e3, 0), (1, 1e7):
        mesh = fem.box((2, 2, 2), size, origin)
        assert fem.solve(mesh, STEEL, CLAMP).residual == 0
        with pytest.raises(fem.InputError, match="rotate"):
            fem.solve(mesh, STEEL, fem.Fixed([0, 13, 26]))


@pytest.mark.parametrize("origin", [0, 10, 1000])
def test_supports_that_are_in_line_but_for_a_files_rounding(origin):
    block, turn = fem.box((4, 12, 3)), np.linalg.qr(np.random.default_rng(1).standard_normal((3, 3)))[0]
    mesh = block.mapped(lambda points: (points @ turn * np.linalg.det(turn) + origin).astype("f4"))
    hinge = fem.Fixed(block.nodes(x=0, z=0))
    with pytest.raises(fem.InputError, match="free to rotate"):
        fem.solve(mesh, STEEL, [hinge, TIP])
    assert fem.solve(mesh, STEEL, [hinge, fem.Fixed([1]), TIP]).residual <= 1e-8
