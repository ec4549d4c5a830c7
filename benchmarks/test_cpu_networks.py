"""MLPs in float32 against NumPy, whose BLAS has the same threads as ours."""

import os
from itertools import cycle

import numba
import numpy as np
import pytest

from networks import assert_near, expected, inputs, random_mlp
from nn_targets import SMALL, SUFFIX, WIDE, case
from test_cpu import processor


@pytest.fixture(scope="module")
def hardware():
    return f"{processor()}, {len(os.sched_getaffinity(0))} cores{SUFFIX}"


def in_numpy(mlp):
    """With the weights transposed beforehand, and no temporary array."""
    *hidden, (last_weight, last_bias) = [(w.T.copy(), b) for w, b in zip(mlp.weights, mlp.biases, strict=True)]

    def forward(x):
        for weight, bias in hidden:
            x = x @ weight
            x += bias
            np.maximum(x, 0, out=x)
        x = x @ last_weight
        x += last_bias
        return x

    return forward


@pytest.mark.parametrize("call", ["NumPy", "mlp(x)"])
@pytest.mark.parametrize(
    ("widths", "rows"), [(WIDE, 1), (WIDE, 4), (WIDE, 16), (WIDE, 64), (WIDE, 256), (SMALL, 1), (SMALL, 2**16)]
)
def test_batch(measure, widths, rows, call):
    mlp = random_mlp(widths, device="cpu")
    forward, calls = in_numpy(mlp) if call == "NumPy" else mlp, max(min(64, 2048 // rows), 1)
    batches = cycle(list(inputs(mlp, calls, rows)))  # with one, the same weights would be skipped in every call
    x = next(batches)
    assert_near(forward(x), expected(mlp, x))
    measure(f"{case(widths, 'float32', rows)}: {call}", lambda: forward(next(batches)), calls=calls, rounds=101)


def test_inline(measure):
    mlp, samples = random_mlp(SMALL, device="cpu"), 10_000
    forward, x, out = mlp.inline(), inputs(mlp, samples), np.empty((samples, 1), "f4")

    @numba.njit
    def one_after_another(x, out):
        for row in range(len(x)):
            forward(x[row], out[row])

    one_after_another(x, out)
    assert_near(out, expected(mlp, x))
    figure = measure(f"{case(SMALL, 'float32', 1)}: inline()", lambda: one_after_another(x, out))
    figure["seconds"] = float(f"{figure['seconds'] / samples:.4g}")
