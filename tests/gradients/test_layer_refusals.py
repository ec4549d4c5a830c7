"""What a `Solve` cannot do raises, and leaves the layer as it was."""

import weakref

import numpy as np
import pytest
import torch

import numba_fem as fem
from layers import CASES, solid, tensors
from numba_fem.torch import Solve
from samples import assert_close, run_python


@pytest.fixture(scope="module")
def case():
    return solid("hex8")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"young": [1, -2]}, "young must be positive, but is -2 in cell 1"),
        ({"young": torch.tensor([1, np.nan])}, r"young\[1\] is nan"),
        ({"young": torch.ones(3)}, r"one value per cell, shape \(2,\)"),
        ({"young": torch.ones(0)}, r"one value per cell"),
        ({"young": torch.ones(2, dtype=torch.complex64)}, "real numbers"),
        ({"poisson": 0.5}, "poisson must be above -1 and below 0.5"),
        ({"conductivity": 1}, "conductivity= is not for Elastic.*takes poisson=, scale= and young="),
        ({"parameters": [1.0]}, "parameters= is not for Elastic"),
        ({"forces": torch.ones(3, 12)}, r"forces must have shape \(12, 3\) or \(36,\)"),
        ({"forces": torch.ones(0)}, r"forces must have shape"),
        ({"forces": torch.full((12, 3), np.inf)}, r"forces\[0, 0\] is inf"),
        ({"prescribed": torch.ones(4, 3)}, r"prescribed must have shape \(12, 3\)"),
        ({"points": torch.ones(12, 2)}, r"points must have shape \(12, 3\)"),
        ({"points": -solid("hex8").mesh.points}, "with these points, cell 0 is inverted"),
    ],
)
def test_bad_inputs_are_named(case, inputs, message):
    layer = case.layer()
    before = layer()
    with pytest.raises(fem.InputError, match=message):
        layer(**inputs)
    assert torch.equal(layer(), before)


def test_what_has_no_gradient_by_points_is_refused(case):
    end = case.mesh.faces(x=2)
    for supports, loads, name in (
        ([fem.Spring(end, 1)], [], "Spring"),
        ([fem.Frictionless(end)], [], "Frictionless"),
        ([], [fem.Spin(1)], "Spin"),
        ([], [fem.RemoteLoad(end, (3, 0, 0), force=(0, 0, 1))], "RemoteLoad"),
        ([], [fem.Pressure(end, lambda points: points[:, 2])], "Pressure is a function of place"),
    ):
        layer = case._replace(supports=case.supports + supports, loads=loads).layer()
        with pytest.raises(fem.InputError, match=f"{name}.*no gradient by points"):
            layer(points=case.mesh.points)


def test_a_second_derivative_raises_and_is_never_zero(case):
    layer = case.layer()
    young = tensors(case.values())["young"]
    (gradient,) = torch.autograd.grad(layer(young=young).sum(), young, create_graph=True)
    assert_close(gradient.detach().numpy(), torch.autograd.grad(layer(young=young).sum(), young)[0].numpy())
    with pytest.raises(fem.InputError, match="second derivative"):
        (gradient.square().sum() + young.sum()).backward()
    with pytest.raises(fem.InputError, match="second derivative"):
        torch.autograd.functional.hessian(lambda values: layer(young=values).sum(), young)


def test_a_backward_pass_frees_the_state_unless_it_retains_the_graph(case):
    result = case.layer().solve(**tensors(case.values()))
    state, loss = weakref.ref(result._state), result.von_mises.sum()
    del result
    loss.backward(retain_graph=True)
    assert state() is not None
    loss.backward()
    assert state() is None
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        loss.backward()


def test_a_backward_pass_hands_on_a_nan(case):
    young = tensors(case.values())["young"]
    (case.layer()(young=young) * np.nan).sum().backward()
    assert young.grad.isnan().all()


def test_a_node_in_no_cell_takes_no_force_and_needs_no_adjoint(case):
    mesh = fem.Mesh(np.vstack([case.mesh.points, [9, 9, 9]]), case.mesh.cells)
    layer = Solve(fem.Solver(mesh, fem.Elastic(1, 0.3), [fem.Fixed(mesh.faces(x=0))], device="cpu"))
    forces = torch.ones(13, 3, dtype=torch.float64)
    with pytest.raises(fem.InputError, match="node 12 is in no cell"):
        layer(forces=forces)
    forces[12] = 0
    u = layer(forces=forces.requires_grad_())
    u.sum().backward()
    assert_close(forces.grad.numpy(), u.detach().numpy())


def test_wrong_arguments_and_members_are_named(case):
    with pytest.raises(fem.InputError, match=r"Solve takes a Solver\(mesh, material, supports\), not a Mesh"):
        Solve(case.mesh)
    with pytest.raises(fem.InputError, match="rtol"):
        case.layer(rtol=0)
    with pytest.raises(fem.InputError, match="Spring changes the matrix"):
        Solve(case.solver(), [fem.Spring(case.mesh.faces(x=2), 1)])
    with pytest.raises(fem.InputError, match="has the temperature, so it has no stress"):
        _ = CASES["heat"]().layer().solve().stress


def test_without_pytorch_the_import_says_how_to_install_it():
    done = run_python("-c", "import sys; sys.modules['torch'] = None; import numba_fem.torch")
    assert 'numba_fem.torch needs PyTorch: run pip install ".[torch]"' in done.stderr
