"""The quantiser, and the CPU's product with a model's weights."""

import numpy as np
import pytest

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.dtypes import bfloat16
from numba_nn.ops import panel_product, quantiser
from numba_nn.ops.layer_norm_kernels import layer_norm_weights
from numba_nn.ops.matrix import absent, uploaded
from numba_nn.ops.panels import panelled
from quantised_weights import rounded


def awkward_weights():
    weights = np.random.default_rng(0).standard_normal((21, 4 * 32 + 3)).astype("f4")
    weights[0], weights[1], weights[2], weights[3, 40] = 0, 0.3, weights[2] * 1e-30, 1000
    return weights


def test_codes_of_8_bits_are_within_half_a_step():
    weights = awkward_weights()
    error = np.abs(rounded(weights, 8) - weights)
    for first in range(0, weights.shape[1], 32):
        group = weights[:, first : first + 32]
        reach = np.ptp(group, 1) + np.abs(group.min(1)) / 128  # the least value is rounded to 8 bits
        assert (error[:, first : first + 32].max(1) <= 0.505 * reach / 255).all()


def test_codes_of_4_bits_beat_the_grid_between_the_extremes():
    groups = awkward_weights()[:, :128].reshape(-1, 32)
    least = groups.min(1, keepdims=True).astype(float)
    step = np.ptp(groups, 1, keepdims=True) / 15 + 1e-300 * np.ones(1)
    plain = np.square(least + step * np.rint((groups - least) / step) - groups).sum(1)
    ours = np.square(rounded(groups, 4) - groups).sum(1)
    assert np.median(ours[16:] / plain[16:]) < 0.9
    assert (ours <= 32 * np.square(0.505 * (step + np.abs(least) / 128 / 15))[:, 0]).all()


@pytest.mark.parametrize("bits", [8, 4])
def test_weights_that_are_not_finite_stay_so(bits):
    weights = np.ones((3, 40), "f4")
    weights[:, 7] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert not np.isfinite(rounded(weights, bits)[:, 7]).any()


@pytest.mark.parametrize("dtype", [np.float16, bfloat16()])
def test_any_precision_and_order_gives_the_same_codes(dtype, monkeypatch):
    weights = np.random.default_rng(0).standard_normal((70, 45)).astype(dtype).T
    want = rounded(weights.astype("f4", order="C"), 8)
    monkeypatch.setattr(quantiser, "_BAND", 1000)
    assert np.array_equal(rounded(weights, 8), want)


def product(x, weights, bias, gamma, residual):
    """The gated MLP's first layer, after an RMSNorm. The scratch starts as NaN, so nothing may rely on it."""
    x, bias, gamma, out = (uploaded(CPU, np.array(array, "f4", ndmin=2)) for array in (x, bias, gamma, residual))
    scratch = np.full(panel_product.scratch_size(x.rows, x.columns), np.nan, "f4")
    norm = layer_norm_weights(gamma, absent(gamma), 1e-5, centred=False)
    options = {"norm": norm, "activation": "silu", "gated": True, "residual": out}
    CPU.chained(panel_product.launches(CPU, x, weights, bias, out, scratch, **options))()
    return out.values.reshape(x.rows, -1)


@pytest.mark.parametrize("form", ["float32", "bfloat16", "int8", "int4"])
def test_a_product_is_right_and_each_row_is_as_it_is_alone(form):
    random = np.random.default_rng(0).standard_normal
    x, bias, gamma, residual = random((67, 75)) + 1, random(150), random(75), random((67, 75))
    array = (random((150, 75)) / 8).astype(bfloat16())
    bits = int(form[3:]) if form.startswith("int") else 0
    weights = panelled(array.astype("f4") if form == "float32" else array, bits)

    normed = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * gamma
    y = normed @ (rounded(array, bits) if bits else array.astype(float)).T + bias
    got = product(x, weights, bias, gamma, residual)
    assert np.abs(got - residual - y[:, ::2] / (1 + np.exp(-y[:, ::2])) * y[:, 1::2]).max() < 1e-5
    for rows in slice(0, 1), slice(5, 7), slice(63, 67):
        assert np.array_equal(product(x[rows], weights, bias, gamma, residual[rows]), got[rows])
    if form == "bfloat16":
        assert weights.bits == 16
        assert np.array_equal(product(x, panelled(array.astype("f4")), bias, gamma, residual), got)
