"""A network as a material, and inside a user's function, at one point."""

import pickle
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_fem as fem
import numba_nn as nn
from material_point import Point
from networks import residual_layers
from numba_fem import tensor
from numba_fem.runtime.recording.context import recording
from numba_fem.runtime.recording.derivatives import gradient, jacobian, plain_values
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import inputs
from numba_nn.ops.activations import NAMES
from reference.mlp import through

I = np.eye(3)  # noqa: E741
H = 0.2 * np.random.default_rng(0).normal(size=(3, 3))


def network(widths, activation="softplus", seed=0, output=None):
    """It rises with each input."""
    random = np.random.default_rng(seed)
    weights = [random.uniform(0, 2 / before, (width, before)) for before, width in pairwise(widths)]
    biases = [random.normal(0, 0.5, width) for width in widths[1:]]
    return nn.MLP(weights, biases, activation, output=output, dtype=np.float64, device="cpu")


def in_numpy(mlp, x):
    """For softplus."""
    for weight, bias in zip(mlp.weights[:-1], mlp.biases, strict=False):
        x = np.log1p(np.exp(weight @ x + bias))
    return mlp.weights[-1] @ x + mlp.biases[-1]


def recorded(mlp):
    """A function that gives the outputs, their Jacobian, and the Hessian of their sum."""
    x = inputs("x", mlp.widths[0])
    with recording(arrays={}) as tape:
        y = list(mlp(x))
        slopes = list(gradient(lambda at: mlp(at).sum(), x))
    listing = Listing([x], [plain_values(y), jacobian(y, list(x)).ravel(), jacobian(slopes, list(x)).ravel()])
    return lambda at: listing.evaluate(tape.row(), at)


def assert_derivatives_agree(function, x):
    def differences(which):
        steps = 1e-5 * np.eye(len(x))
        return np.transpose([(function(x + h)[which] - function(x - h)[which]) / 2e-5 for h in steps])

    _, slopes, curvatures = function(x)
    assert_allclose(slopes, differences(0).ravel(), atol=1e-8, equal_nan=False)
    assert_allclose(curvatures, differences(1).reshape(-1, len(x) ** 2).sum(axis=0), atol=1e-8, equal_nan=False)


@pytest.mark.parametrize("widths", [(2, 1), (1, 5, 1), (2, 32, 32, 1), (3, 9, 20, 4, 11, 2), (6, 4, 3, 7)], ids=str)
def test_a_network_of_any_shape_has_its_value_and_derivatives(widths):
    mlp = network(widths)
    x = np.linspace(-1, 2, widths[0])
    function = recorded(mlp)
    assert_allclose(function(x)[0], in_numpy(mlp, x), rtol=1e-13)
    assert_derivatives_agree(function, x)


@pytest.mark.parametrize("last", [[], [nn.Linear([[1, -2, 3]])], [nn.Residual([nn.RMSNorm()]), "softmax"]], ids=len)
def test_norms_and_shortcuts_have_their_value_and_derivatives(last):
    layers = [nn.Residual(["sin(3)"]), *residual_layers(2, 5, 3), *last]
    function = recorded(nn.MLP.from_layers(layers, dtype=np.float64, device="cpu"))
    x = np.array([0.3, -0.8])
    assert_allclose(function(x)[0], through(layers, x), rtol=1e-13)
    assert_derivatives_agree(function, x)


@pytest.mark.slow
def test_each_activation_is_that_of_the_network_itself():
    hidden = [*NAMES, "leaky_relu(0.2)", "elu(0.5)", "hardtanh(0, 6)"]
    x = np.array([0.3, -0.8])
    for output in "softmax", "log_softmax":
        mlp = network((2, *[4] * len(hidden), 3), hidden, output=output)
        assert_allclose(recorded(mlp)(x)[0], mlp(x), rtol=1e-12)


@pytest.mark.parametrize("activation", NAMES)
def test_each_activation_has_its_derivatives(activation):
    assert_derivatives_agree(recorded(network((2, 5, 3, 1), activation)), np.array([0.3, -0.8]))


def test_a_linear_network_is_mooney_rivlin_rubber():
    mlp = nn.MLP([[[0.5, 0.25]]], device="cpu")
    expected = Point(fem.MooneyRivlin(0.5, 0.25, 20), nlgeom=True).tried(H)
    for found, exact in zip(Point(fem.NeuralMaterial(mlp, 20), nlgeom=True).tried(H), expected, strict=True):
        assert_allclose(found, exact, atol=1e-13)


def test_a_neural_material_has_its_tangent_and_other_weights_share_its_code():
    material = pickle.loads(pickle.dumps(fem.NeuralMaterial(network((2, 8, 8, 1)), bulk=20)))
    point = Point(material, nlgeom=True)
    assert_allclose(point.tried(H)[1], point.differences(H, step=1e-5), atol=1e-7)
    retrained = Point(fem.NeuralMaterial(network((2, 8, 8, 1), seed=1), bulk=20), nlgeom=True)
    assert retrained.law == point.law
    assert np.abs(retrained.tried(H)[0] - point.tried(H)[0]).max() > 1e-3


def test_an_energy_can_take_out_a_networks_stress_at_rest():
    def with_network(mlp):
        def energy(F):
            x = np.array([tensor.ddot(F, F) - 3, tensor.det(F) - 1])
            return mlp(x)[0] - mlp.jacobian([0, 0])[0] @ [2, 1] * tensor.log(tensor.det(F)) + 9 * x[1] ** 2

        return Point(fem.Hyperelastic(energy), nlgeom=True)

    point = with_network(network((2, 6, 1)))
    assert not point.tried(0 * I)[0].any()
    assert_allclose(point.tried(H)[1], point.differences(H, step=1e-5), atol=1e-7)
    assert with_network(network((2, 6, 1), seed=1)).law == point.law


def test_an_update_can_call_two_networks():
    first, second = network((1, 4, 1)), network((1, 4, 4, 2), seed=1)

    def update(strain, state, p):
        x = [np.trace(strain)]
        return first(x)[0] ** 2 * strain + second(x)[1] ** 2 * x[0] * I, state

    point = Point(fem.UserMaterial(update), nlgeom=False)
    x = [np.trace(H)]
    assert_allclose(point.tried(H)[0], in_numpy(first, x) ** 2 * (H + H.T) / 2 + in_numpy(second, x)[1] ** 2 * x[0] * I)
    assert_allclose(point.tried(H)[1], point.differences(H, step=1e-5), atol=1e-8)


def test_a_network_with_kinks_gets_a_warning():
    with pytest.warns(UserWarning, match="slope of relu jumps"):
        fem.NeuralMaterial(nn.MLP([[[1, 0]], [[1]]], [[1], None], device="cpu"), 20)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: fem.NeuralMaterial(np.tanh, 20), "must be a numba_nn.MLP"),
        (lambda: fem.NeuralMaterial(network((3, 4, 1)), 20), "2 inputs .* but has 3 and 1"),
        (lambda: fem.NeuralMaterial(network((2, 4, 1)), 0), "bulk .* must be positive"),
        (lambda: fem.NeuralMaterial(nn.MLP([[[-1, 0]]], device="cpu"), 20), "network's energy is unstable at rest"),
        (lambda: fem.Hyperelastic(lambda F: network((2, 1))(F[0])), r"(?s)list of 2 inputs.*\(F\[0\]\)"),
    ],
)
def test_what_cannot_work_is_refused(make, message):
    with pytest.raises(fem.InputError, match=message):
        make()
