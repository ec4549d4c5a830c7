"""What the tests of a transformer's operations share."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from ml_dtypes import finfo

import numba_nn as nn
from reference import transformer as reference
from stand_ins import Emulator

SEEDS = st.integers(0, 99)


def examples(machine, many=60, few=10):
    return settings(max_examples=few if isinstance(machine, Emulator) else many)


def random(seed, dtype, *shape, spread=1.0):
    return (spread * np.random.default_rng([seed, *shape]).standard_normal(shape)).astype(dtype)


def result_of(operation, shape, dtype, *args, **options):
    out = np.full(shape, 77, dtype)
    assert operation(*args, out=out, **options) is out
    return out


def assert_within(got, want, units, floor):
    """To some units in the last place of the result, or of `floor`. A half may add only its own rounding."""
    tolerance = float(finfo(got.dtype).eps) * (1 if got.itemsize == 2 else units)
    assert got.shape == want.shape
    np.testing.assert_allclose(got.astype(float), want, tolerance, tolerance * floor)


def assert_attention_near(got, want):
    tolerance = {"bfloat16": 1.6e-2, "float16": 2e-3, "float32": 1e-5, "float64": 1e-13}[got.dtype.name]
    np.testing.assert_allclose(got.astype(float), want, tolerance, tolerance)


def assert_attends(machine, q, k, v, *options, **named):
    got = result_of(nn.attention, q.shape, q.dtype, q, k, v, *options, device=machine, **named)
    assert_attention_near(got, reference.attention(q, k, v, *options, **named))
    return got
