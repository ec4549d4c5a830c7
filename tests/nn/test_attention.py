"""Attention with grouped heads, windows on a cache, and masks, against float64 NumPy."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import numba_nn as nn
from networks import refused
from numba_fem.runtime import get_device
from numba_nn.ops import attention
from numba_nn.ops.attention_mask import checked_mask
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.matrix import stored_in, uploaded, zero_matrix
from operations import SEEDS, assert_attends, assert_attention_near, examples, random
from reference import transformer as reference
from stand_ins import Emulator

LENGTHS = st.sampled_from([1, 2, 17, 64, 65, 130])
both_kernels = pytest.mark.parametrize("dtype", [bfloat16, np.float32])


def head_sizes(machine):
    return st.sampled_from([40, 64] if isinstance(machine, Emulator) else [1, 20, 64, 128])


@both_kernels
def test_grouped_heads(machine, dtype):
    @examples(machine, 20, few=1)
    @given(LENGTHS, st.sampled_from([0, 70]), st.integers(1, 3), st.integers(1, 3), head_sizes(machine), st.booleans())
    @example(17, 70, 2, 3, 64, True)
    def check(queries, earlier, kv_heads, group, size, causal):
        q = random(0, dtype, 2, queries, kv_heads * group * size, spread=2)
        k, v = random(1, dtype, 2, 2, queries + earlier, kv_heads * size)
        got = assert_attends(machine, q, k, v, kv_heads * group, causal=causal)
        if not isinstance(machine, Emulator):
            named = nn.attention(q, k, v, kv_heads * group, kv_heads=kv_heads, causal=causal, device=machine)
            assert np.array_equal(named, got)

    check()


@both_kernels
def test_one_launch_serves_any_windows_on_a_cache_that_is_otherwise_nan(machine, dtype):
    device = get_device(machine)
    dtype = stored_in(device, np.dtype(dtype))
    q, (keys, values) = random(0, dtype, 3, 20, 4 * 64), random(1, dtype, 2, 200, 2 * 64)
    k, v, out = (zero_matrix(device, *shape, dtype) for shape in (keys.shape, values.shape, (60, 4 * 64)))
    on_device = device.zeros(9, np.int64)
    operands = AttentionOperands(
        q=uploaded(device, q.reshape(60, -1)),
        k=k,
        v=v,
        out=out,
        heads=4,
        kv_heads=2,
        head_size=64,
        queries=20,
        keys=0,
        visible=0,
        scale=np.float32(1 / 8),
        windows=on_device,
    )
    attend = device.chained([attention.launch(device, operands)])
    for windows in [(100, 70, 20), (0, 0, 7), (50, 0, 0)], [(197, 2, 1), (30, 63, 2), (0, 1, 19)]:
        used = np.zeros((200, 1), bool)
        for first, position, count in windows:
            used[first : first + position + count] = True
        device.overwrite(k.values, np.where(used, keys, np.nan).astype(dtype))
        device.overwrite(v.values, np.where(used, values, np.nan).astype(dtype))
        device.overwrite(on_device, np.array(windows))
        attend()
        results = device.download(out.values).reshape(q.shape)
        assert np.isfinite(results).all()
        for got, queries, (first, position, count) in zip(results, q, windows, strict=True):
            if count:
                rows = slice(first, first + position + count)
                assert_attention_near(got[:count], reference.attention(queries[:count], keys[rows], values[rows], 4))


def random_mask(seed, kind, shape):
    seen = np.random.default_rng(seed).random(shape) < 0.7
    return seen if kind is bool else np.where(seen, random(seed, float, *shape), -np.inf).astype(kind)


@pytest.mark.parametrize(("dtype", "kind"), [(bfloat16, bool), (np.float32, np.float32)])
def test_masks_broadcast_along_any_axes(machine, dtype, kind):
    @examples(machine, 40, few=1)
    @given(LENGTHS, head_sizes(machine), st.lists(st.booleans(), max_size=5), st.booleans(), SEEDS)
    @example(17, 64, [True] * 5, False, 0)
    @example(2, 64, [True, False, False, True, False], True, 0)
    def check(queries, size, has_axes, causal, seed):
        q, (k, v) = random(0, dtype, 2, 2, queries, 2 * size), random(1, dtype, 2, 2, 2, queries + 3, size)
        scores = (2, 2, 2, queries, queries + 3)[5 - len(has_axes) :]
        mask = random_mask(seed, kind, [count if has else 1 for count, has in zip(scores, has_axes, strict=True)])
        assert_attends(machine, q, k, v, 2, causal=causal, mask=mask)

    check()


@pytest.mark.parametrize(("dtype", "kind"), [(bfloat16, bool), (np.float32, np.float32)])
def test_what_is_not_finite_reaches_only_the_queries_that_see_it(machine, dtype, kind):
    """No query sees the first tile of keys, and query 3 sees none at all."""
    q, (k, v) = random(0, dtype, 40, 64), random(1, dtype, 2, 110, 64)
    mask = random_mask(0, kind, (40, 110))
    mask[:, :66] = mask[3] = False if kind is bool else -np.inf
    want = reference.attention(q, k, v, mask=mask)
    k[:66:2], k[1:66:2], v[:66:2], v[1:66:2], q[3] = np.nan, np.inf, -np.inf, np.nan, np.nan
    k[100, 5] = v[90, 7] = np.nan
    sees = np.tri(40, 110, 70, bool) & (mask if kind is bool else mask > -np.inf)
    want[sees[:, 100]] = want[sees[:, 90], 7] = np.nan
    got = nn.attention(q, k, v, mask=mask, device=machine)
    assert_attention_near(got, want)
    assert not got[3].any()


@pytest.mark.parametrize("kind", [np.float16, bfloat16, np.float32, ">f8"])
def test_an_additive_mask_keeps_its_own_precision(device, kind):
    """float16 could hold neither these biases' digits, nor the least of them."""
    q, k, v = random(0, "f2", 3, 9, 64)
    mask = (300 + random(0, float, 9, 9)).astype(kind)
    mask[2], mask[:, 4] = -6e4 if kind is np.float16 else -3e38, -np.inf
    q[2] = 0
    assert_attends(device, q, k, v, mask=mask, causal=False)


def test_a_mask_that_is_broadcast_already_is_not_expanded():
    q, k, v = random(0, "f4", 3, 2, 9, 8)
    padding = np.arange(9) >= np.array([[0], [4]])
    mask = np.broadcast_to(padding[:, None, None], (2, 2, 9, 9))
    assert_attends("cpu", q, k, v, 2, mask=mask)
    assert checked_mask(mask)[0].shape == (2, 1, 1, 9)


X = np.ones((4, 6), "f4")
MANY = np.ones((2, 3, 2, 4, 6), "f4")


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        ((X, X[:, :4], X[:, :4]), {"heads": 3}, "3 heads of q cannot be divided among 2 heads of k and v"),
        ((X, X, X), {"heads": 3, "kv_heads": 1}, "k must have shape (keys, 2)"),
        ((X, X, X), {"kv_heads": 0}, "kv_heads must be a whole number, at least 1"),
        ((X, X, X), {"mask": [1, 1, 0, 0]}, "mask must be booleans or reals…mask != 0"),
        ((X, X, X), {"mask": X}, "mask must broadcast to (..., heads, queries, keys) = (1, 4, 4), but is (4, 6)"),
        ((X, X, X), {"mask": np.broadcast_to(True, (4, 5))}, "but is (4, 5)"),
        ((X, X, X), {"mask": np.ones((1, 1, 4, 4))}, "but is (1, 1, 4, 4)"),
        ((MANY,) * 3, {"mask": np.ones((2, 1, 2, 1, 1, 4))}, "pass a copy of shape (2, 3, 2, 1, 1, 4)"),
    ],
)
def test_bad_arguments(arrays, options, message):
    with refused(message):
        nn.attention(*arrays, **options)
