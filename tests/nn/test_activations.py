"""Each activation and its slope over the whole range of a precision, through a layer that changes nothing."""

import numpy as np
import pytest

import numba_nn as nn
from numba_nn.ops.activations import NAMES
from reference.mlp import activated
from stand_ins import Emulator

SIZES = np.concatenate([[0], np.geomspace(1e-30, 1e30, 300), np.linspace(0.01, 12, 600), np.linspace(12, 760, 300)])
LIMITS = {"relu": (0, np.inf), "tanh": (-1, 1), "sigmoid": (0, 1), "elu": (-1, np.inf), "exp": (0, np.inf)}
LIMITS |= {"leaky_relu": (-np.inf, np.inf), "softplus": (0, np.inf), "hardtanh": (-1, 1), "elu(0.5)": (-0.5, np.inf)}
WITH_PARAMETERS = "leaky_relu(-1.5)", "elu(0.5)", "hardtanh(-inf, 6)"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", [*NAMES, *WITH_PARAMETERS])
def test_values_and_slopes_are_right_to_a_few_units_in_the_last_place(device, dtype, name):
    check(device, name, dtype, SIZES)


@pytest.mark.parametrize("name", [*NAMES, *WITH_PARAMETERS])
def test_in_the_emulator(name):
    check(Emulator(), name, "float32", SIZES[::12])


def check(machine, name, dtype, sizes):
    z, info = np.concatenate([-sizes, sizes]).astype(dtype)[:, None], np.finfo(dtype)
    with np.errstate(all="ignore"):
        want = activated(name, z.astype(float)).astype(dtype)
        near = z[np.abs(z[:, 0]) < 80]
        slope = activated(name, near + np.complex128(1e-100j)).imag * 1e100
    # Where GELU and SiLU vanish, the reference cancels or the rounding of z^2 shows.
    floor = 4 * info.eps if name in ("gelu", "gelu_tanh", "silu") else info.tiny
    got = nn.linear(z, [[1]], activation=name, device=machine)
    np.testing.assert_allclose(got, want, rtol=4 * info.eps, atol=floor)
    mlp = nn.MLP([[[1]]], output=name, dtype=dtype, device=machine)
    np.testing.assert_allclose(mlp.jacobian(near)[:, 0], slope, rtol=8 * info.eps, atol=8 * info.eps)
    assert name == "exp" or np.isfinite(mlp.jacobian(z)).all()

    special = np.array([[np.nan], [-np.inf], [np.inf]] * 3, dtype)
    assert np.isnan(mlp.jacobian(special)[0])
    got = nn.linear(special, [[1]], activation=name, device=machine)[:3, 0]
    assert np.isnan(got[0])
    assert name not in LIMITS or tuple(got[1:]) == LIMITS[name]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_sine_with_a_frequency_near_its_zeros_and_far_out(device, dtype):
    quarter_turns = np.pi / 2 * np.round(np.geomspace(1, 1e9, 500))
    z = np.concatenate([quarter_turns, -np.geomspace(1e9, 1e36, 500)]).astype(dtype)[:, None] / 32
    mlp = nn.MLP([[[1]]], output="sin(32)", dtype=dtype, device=device)
    np.testing.assert_allclose(mlp(z), np.sin(32 * z.astype(float)), rtol=4 * np.finfo(dtype).eps)
    np.testing.assert_allclose(mlp.jacobian(z)[:, 0], 32 * np.cos(32 * z.astype(float)), rtol=4 * np.finfo(dtype).eps)


def test_an_unknown_activation_is_refused_with_the_known_ones():
    with pytest.raises(nn.InputError, match=r"activation must be None or one of .*relu.*, not 'swish'"):
        nn.MLP([[[1]], [[1]]], activation="swish")
    with pytest.raises(nn.InputError, match="not 'softmax'"):
        nn.MLP([[[1]], [[1]]], activation="softmax")
    with pytest.raises(nn.InputError, match=r"output must be .*softmax, not <ufunc 'tanh'>"):
        nn.MLP([[[1]]], output=np.tanh)
    assert nn.MLP([[[1]], [[1]]], activation="ReLU").activations == ("relu", "identity")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("relu(0.2)", "must be None or one of"),
        ("leaky_relu()", "needs one finite number"),
        ("leaky_relu(nan)", "needs one finite number"),
        ("elu(alpha=2)", "needs one finite number"),
        ("elu(1, 2)", "needs one finite number"),
        ("hardtanh(6)", "needs a lower and an upper bound"),
        ("hardtanh(6, 0)", "needs a lower and an upper bound"),
    ],
)
def test_wrong_parameters_are_refused(name, message):
    with pytest.raises(nn.InputError, match=message):
        nn.MLP([[[1]], [[1]]], activation=name)


def test_log_softmax_is_finite_where_softmax_is_zero(device):
    mlp = nn.MLP([np.eye(3)], output="log_softmax", device=device)
    assert mlp([1000, 0, -1000]).tolist() == [0, -1000, -2000]
    assert mlp.jacobian([1000, 0, -1000]).tolist() == [[0, 0, 0], [-1, 1, 0], [-1, 0, 1]]
