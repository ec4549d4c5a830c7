"""Random networks for the tests and benchmarks, and the checks that they share."""

import itertools
import re
from functools import partial

import numpy as np
import pytest

import numba_nn as nn
from reference import mlp as reference

TOLERANCE = {"float16": 3e-3, "float32": 3e-6, "float64": 1e-14}
PRECISIONS = list(TOLERANCE)  # of an MLP
TOLERANCE["bfloat16"] = 8 * TOLERANCE["float16"]  # it has three bits fewer


def parameters(widths, seed=0):
    rng = np.random.default_rng(seed)
    weights = [rng.normal(0, np.sqrt(2 / a), (b, a)) for a, b in itertools.pairwise(widths)]
    return weights, [rng.normal(0, 0.3, len(weight)) for weight in weights]


def random_mlp(widths, activation="relu", *, seed=0, **options):
    return nn.MLP(*parameters(widths, seed), activation, **options)


def centred_mlp(widths, mean, **options):
    """Its first layer subtracts `mean`."""
    weights, biases = parameters(widths)
    hidden = [None, *["tanh"] * (len(widths) - 2)]
    return nn.MLP([np.eye(widths[0]), *weights], [np.full(widths[0], -mean), *biases], hidden, **options)


def sixteenths(rng, *shape, mean=0.0, spread=0.3):
    """Random multiples of 1/16, which every precision holds."""
    return np.round(16 * rng.normal(mean, spread, shape)) / 16


def random_linear(rng, inputs, outputs):
    return nn.Linear(np.round(256 * rng.normal(0, inputs**-0.5, (outputs, inputs))) / 256, sixteenths(rng, outputs))


def residual_layers(inputs, width, outputs, inner_activation="sin"):
    """Each kind of step: norms before, after and inside blocks, and shortcuts that are nested, scaled and projected."""
    rng = np.random.default_rng(0)
    linear = partial(random_linear, rng)
    weight, bias = sixteenths(rng, width, mean=1), sixteenths(rng, width)
    inner = nn.Residual([linear(width, width), inner_activation], shortcut=0.5)
    return [
        nn.Residual([nn.RMSNorm(eps=0.5), linear(inputs, width)], shortcut=[linear(inputs, width)]),
        nn.Residual([nn.LayerNorm(weight, bias, eps=0.25), "tanh", inner, linear(width, width)], scale=weight / 2),
        "tanh",
        linear(width, outputs),
        nn.LayerNorm(eps=1),
    ]


def assert_as_layers(mlp, layers, x):
    """Checks the result and its Jacobian."""
    assert_near(mlp(x), reference.through(layers, x))
    assert_near(mlp.jacobian(x[:3]), reference.jacobian_of(partial(reference.through, layers), x[:3]))


def inputs(mlp, *batch, seed=1):
    return np.random.default_rng(seed).standard_normal((*batch, mlp.widths[0])).astype(mlp.dtype)


def expected(mlp, x):
    return reference.forward(mlp.weights, mlp.biases, mlp.activations, x)


def expected_jacobian(mlp, x):
    return reference.jacobian(mlp.weights, mlp.biases, mlp.activations, x)


def assert_right(mlp, x):
    want = expected(mlp, x)
    assert_near(mlp(x, np.full(want.shape, np.nan, mlp.dtype)), want)


def assert_near(got, want):
    """To the precision of `got`. Terms are about 1, so a result that cancels to less is no more exact than that."""
    assert got.shape == want.shape
    error = np.abs(got - want).max() / max(np.abs(want).max(), 1)
    assert error <= TOLERANCE[got.dtype.name], f"off by {error:.2e}"


def refused(message):
    return pytest.raises(nn.InputError, match=".*".join(map(re.escape, message.split("…"))))
