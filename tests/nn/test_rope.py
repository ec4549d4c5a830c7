"""Rotary position embedding, against products of complex numbers in float64."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import numba_nn as nn
from networks import refused
from operations import SEEDS, assert_within, examples, random, result_of
from reference import transformer as reference


def assert_rotates(machine, x, heads, **options):
    got = result_of(nn.rope, x.shape, x.dtype, x, heads, device=machine, **options)
    assert_within(got, reference.rope(x, heads, **options), 4, 4)
    return got


@pytest.mark.parametrize(("dtype", "interleaved"), [(bfloat16, False), (np.float32, False), (np.float32, True)])
def test_rope_up_to_large_positions(machine, dtype, interleaved):
    @examples(machine, 30, few=4)
    @given(
        st.lists(st.integers(1, 3), min_size=1, max_size=3),
        st.sampled_from([1, 3, 8, 9]),
        st.sampled_from([2, 6, 64, 132]),
        st.sampled_from([0, 1, 131_071, 10**7]),
        st.sampled_from([100, 1e4, 5e5]),
    )
    @example([2, 3], 9, 132, 10**7, 5e5)
    def check(leading, heads, size, offset, base):
        x = random(0, dtype, *leading, heads * size)
        got = assert_rotates(machine, x, heads, positions=offset, base=base, interleaved=interleaved)
        nn.rope(x, heads, positions=np.array(offset), base=base, interleaved=interleaved, out=x, device=machine)
        assert np.array_equal(x, got)

    check()


@pytest.mark.parametrize("interleaved", [False, True])
def test_given_positions_and_frequencies(machine, interleaved):
    @examples(machine, 30, few=4)
    @given(st.lists(st.booleans(), max_size=2), st.integers(1, 70), SEEDS)
    @example([True, False], 70, 0)
    @example([False, True], 65, 0)
    def check(has_axes, pairs, seed):
        x = random(seed, "f4", 2, 2, 3, 2 * 140)
        positions = np.random.default_rng(seed).integers(-9, 10**6, [1 + has for has in has_axes] + [3], "i4")
        frequencies = random(seed, "f4", pairs)
        got = assert_rotates(machine, x, 2, positions=positions, frequencies=frequencies, interleaved=interleaved)
        assert np.array_equal(got[..., 2 * pairs : 140], x[..., 2 * pairs : 140])

    check()


def test_float64_keeps_its_digits(device):
    assert_rotates(device, random(0, "f8", 7, 16), 2, positions=np.arange(-3, 4), frequencies=[1, 0.5, 0.25, 0.125])


def test_scores_depend_only_on_the_distance(device):
    q, k = random(0, "f4", 2, 5, 64)
    near, far = (nn.rope(q, positions=p, device=device) @ nn.rope(k, positions=p, device=device).T for p in (0, 10**8))
    assert_within(far, near, 16, 16)
    assert np.array_equal(nn.rope(q, device=device)[0], q[0])


X = np.ones((2, 4, 8), "f4")


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (X[0, 0], {}, "x must have shape (..., tokens, width)"),
        (X, {"heads": 8}, "a width of 8 cannot be divided among 8 heads of an even size"),
        (X, {"positions": -1}, "positions must be a whole number, at least 0"),
        (X, {"positions": 2**70}, "positions must be at most 2^53"),
        (X, {"positions": 1.5}, "positions must be whole numbers"),
        (X, {"positions": [[0], [7]]}, "positions must have one for each token"),
        (X, {"positions": np.zeros((3, 4), int)}, "broadcast to (2, 4), but is (3, 4)"),
        (X, {"base": 0}, "base must be a finite number, at least 1"),
        (X, {"base": 10, "frequencies": [1]}, "base or frequencies, not both"),
        (X, {"frequencies": [1] * 8}, "frequencies must have shape (4,), or fewer entries, not (8,)"),
        (X, {"frequencies": []}, "not (0,)"),
        (X, {"frequencies": [1, np.nan]}, "frequencies[1] is nan"),
    ],
)
def test_bad_arguments(x, options, message):
    with refused(message):
        nn.rope(x, **options)
