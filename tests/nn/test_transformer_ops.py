"""Each operation against float64 NumPy. In the emulator every shape of team is a kernel to compile, so it gets few."""

from copy import copy

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from ml_dtypes import bfloat16

import numba_nn as nn
from networks import PRECISIONS, refused
from operations import SEEDS, assert_attends, assert_within, examples, random, result_of
from reference import transformer as reference
from stand_ins import Emulator, name_of

LARGE = {"float16": 6e4, "bfloat16": 3e37, "float32": 3e37, "float64": 1e150}


@pytest.fixture(params=[*PRECISIONS, "bfloat16"])
def dtype(request, machine):
    if isinstance(machine, Emulator) and request.param in ("float64", "bfloat16"):
        pytest.skip("the same source as float32 and float16, and a card runs it")
    return request.param


def widths(machine):
    """In the emulator, those that a few lanes take, and those that a block does."""
    if isinstance(machine, Emulator):
        return st.integers(33, 64) | st.integers(1025, 2048)
    return st.integers(1, 70) | st.sampled_from(
        [768, 1023, 1024, 1025, 1600, 2049, 4099, 5120, 2**14, 2**15 + 8, 50257]
    )


def test_residual(machine, dtype):
    @examples(machine)
    @given(st.lists(st.integers(0, 23), max_size=3), SEEDS)
    @example([3, 4096], 0)
    def check(shape, seed):
        x, y = (np.array(random(seed + k, dtype, *shape, spread=1000)) for k in range(2))
        x.flat[::7], y.flat[::5] = -np.inf, LARGE[dtype]
        with np.errstate(over="ignore"):
            want = (x.astype(float) + y).astype(dtype)
        np.testing.assert_array_equal(result_of(nn.residual, shape, dtype, x, y, device=machine), want)

    check()


@pytest.mark.parametrize("erf", [False, True])
def test_gelu(machine, dtype, erf):
    @examples(machine)
    @given(st.lists(st.integers(0, 23), max_size=3), SEEDS)
    @example([3, 4096], 0)
    def check(shape, seed):
        x = np.array(random(seed, dtype, *shape, spread=3))
        x.flat[1::11], x.flat[2::11], x.flat[3::11], x.flat[4::11] = LARGE[dtype], -LARGE[dtype], np.inf, -np.inf
        assert_within(result_of(nn.gelu, shape, dtype, x, erf=erf, device=machine), reference.gelu(x, erf), 8, 0.5)

    check()


@pytest.mark.parametrize("transpose", [False, True])
def test_softmax(machine, dtype, transpose):
    @examples(machine)
    @given(
        st.lists(st.integers(1, 5), min_size=1, max_size=2), widths(machine), st.sampled_from([0, -300, 5000]), SEEDS
    )
    @example([2], 2**15 + 9, 0, 0)
    def check(leading, width, offset, seed):
        x = random(seed, dtype, *leading, width, spread=4) + offset
        x[np.random.default_rng(seed).random(x.shape) < seed / 200] = -np.inf
        if seed % 4 == 1:
            x[..., 0, -1] = LARGE[dtype]
        want = reference.softmax(x).swapaxes(-1, -2 if transpose else -1)
        got = result_of(nn.softmax, want.shape, dtype, x, transpose=transpose, device=machine)
        assert_within(got, want, 50, 1e-4)
        assert not got[want == 0].any()

    if transpose and isinstance(machine, Emulator):
        check.hypothesis.inner_test([2, 3], 37, 0, 20)
        check.hypothesis.inner_test([3, 3], 2040, 0, 20)
    else:
        check()


@pytest.mark.parametrize(("shift", "transpose"), [(0, False), (1, False), (1, True)])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_long_rows_that_start_anywhere_and_exceed_shared_memory(machine, dtype, shift, transpose):
    """Each row starts at another place in its chunk. The first rises, and the last has its one weight at its start."""
    width = 260_000 // np.dtype(dtype).itemsize + 3
    x = random(0, dtype, 4 * width + shift, spread=4)[shift:].reshape(4, width)
    x[0], x[1, :-9], x[2, width // 2], x[3, 1:] = np.sort(x[0]), -np.inf, np.nan, -np.inf
    want = reference.softmax(x).swapaxes(-1, -2 if transpose else -1)
    assert_within(result_of(nn.softmax, want.shape, dtype, x, transpose=transpose, device=machine), want, 50, 1e-4)
    assert_within(nn.softmax(x, out=x, device=machine), want.T if transpose else want, 50, 1e-4)


def test_small_terms_of_a_long_row_are_not_lost_behind_a_large_one():
    x = np.full((2, 2**20), -37.0)
    x[:, 0] = 0
    assert_within(nn.softmax(x, transpose=True, device="cpu"), reference.softmax(x).T, 500, 1e-4)


def test_layer_norm(machine, dtype):
    @examples(machine)
    @given(st.integers(1, 9), widths(machine), st.booleans(), st.booleans(), SEEDS)
    @example(4, 2**15 + 9, True, True, 0)
    @example(9, 2**15 + 9, False, True, 0)
    def check(rows, width, has_weight, has_bias, seed):
        x, weight, bias = random(seed, dtype, rows, width), *random(seed, dtype, 2, width)
        x[0, -1] = 3000  # whose square float16 cannot hold
        x[1:2] *= np.array(LARGE[dtype] / 8, dtype)
        x[2:3] += 1000
        x[3:4] = 12345.678
        given = weight if has_weight else None, bias if has_bias else None
        got = result_of(nn.layer_norm, x.shape, dtype, x, *given, device=machine)
        x = x.astype(np.longdouble) - x[:, :1]  # or float64 would lose as many digits as we might
        assert_within(got, reference.layer_norm(x, weight if has_weight else 1, bias * has_bias), 16, 2)

    check()


def test_rms_norm(machine, dtype):
    @examples(machine, 20, few=2)
    @given(st.integers(1, 9), widths(machine), st.booleans(), SEEDS)
    @example(4, 2**15 + 9, True, 0)
    def check(rows, width, has_weight, seed):
        x, weight = random(seed, dtype, rows, width), random(seed, dtype, width)
        x[0] += 1000
        x[1:2] *= np.array(LARGE[dtype] / 8, dtype)
        x[2:3] *= np.array(0.002, dtype)  # so that eps counts
        x[3:4] = 0
        got = result_of(nn.rms_norm, x.shape, dtype, x, weight if has_weight else None, device=machine)
        assert_within(got, reference.rms_norm(x, weight if has_weight else 1), 16, 1e-3)

    check()


def test_layer_norm_of_long_rows_in_place_and_with_arrays_that_start_anywhere(machine, dtype):
    width = 2**15 + 9
    x, weight, bias = (random(shift, dtype, 9 * width + shift)[shift:] for shift in (1, 2, 7))
    x, weight, bias = x.reshape(9, width), weight[:width], bias[:width]
    if isinstance(machine, Emulator):
        machine = copy(machine)
        machine.upload = np.ravel  # where they lie
    want = reference.layer_norm(x, weight, bias)
    assert_within(result_of(nn.layer_norm, x.shape, dtype, x, weight, bias, device=machine), want, 16, 2)
    assert_within(nn.layer_norm(x, weight, bias, out=x, device=machine), want, 16, 2)


@pytest.mark.parametrize("width", [40, 2**15 + 9])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_only_its_own_row(machine, bad, width):
    x = random(0, "f4", 3, width)
    x[1, 7 if bad > 0 else slice(None)] = bad
    for operation, right in (nn.softmax, reference.softmax), (nn.layer_norm, reference.layer_norm):
        result = operation(x, device=machine)
        assert np.isnan(result[1]).all()
        assert_within(result[::2], right(x[::2]), 50, 1)


def test_embed(machine, dtype):
    @examples(machine)
    @given(st.lists(st.integers(0, 6), max_size=3), st.integers(1, 37), st.booleans(), SEEDS)
    def check(shape, width, has_positions, seed):
        table, positions = random(seed, dtype, 11, width, spread=1000), random(seed, dtype, 6, width)
        table[3, 0] = -np.inf
        tokens = np.random.default_rng(seed).integers(0, 11, shape)
        want = table[tokens].astype(float) + has_positions * (positions[: shape[-1]] if shape else positions[0])
        got = result_of(
            nn.embed, want.shape, dtype, tokens, table, positions if has_positions else None, device=machine
        )
        np.testing.assert_array_equal(got, want.astype(dtype))

    check()


def test_unembed_keeps_the_digits_of_large_logits(machine, dtype):
    @examples(machine, 20)
    @given(st.sampled_from([1, 3, 130]), st.integers(65, 131), st.integers(2, 70), SEEDS)
    def check(rows, vocabulary, width, seed):
        x, table = random(seed, dtype, rows, width), random(seed + 1, dtype, vocabulary, width)
        x[:, 0], table[:, 0] = 250, -1.25
        got = nn.unembed(x, table, device=machine)
        assert got.dtype == np.promote_types(dtype, "f4")
        assert_within(got, x.astype(float) @ table.T.astype(float), 16, 1)

    check()


def test_attention(machine, dtype):
    lengths = st.sampled_from([1, 2, 7, 16, 17, 63, 64, 65, 127, 130])
    sizes = [40, 61, 64] if isinstance(machine, Emulator) else [1, 3, 8, 20, 24, 64, 80, 128, 129, 300]

    @examples(machine)
    @given(
        st.integers(1, 2),
        lengths,
        st.sampled_from([0, 1, 70]),
        st.integers(1, 3),
        st.sampled_from(sizes),
        st.booleans(),
    )
    @example(2, 130, 0, 2, 64, True)
    def check(batch, queries, earlier, heads, size, causal):
        q = random(0, dtype, batch, queries, heads * size, spread=2)
        assert_attends(machine, q, *random(1, dtype, 2, batch, queries + earlier, heads * size), heads, causal=causal)

    check()


def test_attention_with_scores_that_are_huge_or_minus_infinity(machine, dtype):
    """Whole numbers, whose products are exact. The keys of the whole first tile have no weight."""
    q, k, v = random(0, dtype, 3, 90, 64).round()
    q[:, 0], q[:, 1], k[:, 1] = 1, 3000, 3000
    k[:70, 0] = -np.inf
    assert_attends(machine, q[70:], k, v, scale=0.25)


@pytest.mark.parametrize(
    ("capability", "size", "kernel"),
    [
        ((8, 0), 8, "attention_tensor"),
        ((9, 0), 128, "attention_tensor"),
        ((7, 5), 64, "attention_plain"),
        ((8, 0), 264, "attention_plain"),
    ],
)
def test_the_smallest_and_largest_heads_and_an_old_card(capability, size, kernel):
    card = Emulator(capability)
    assert_attends(card, *random(0, "f2", 3, 19, 2 * size), 2)
    assert [name_of(launched).partition(".")[0] for launched, _ in card.launched] == [kernel]


def test_results_in_place(machine):
    x, y = random(0, "f4", 2, 5, 40)
    for operation, *others in (nn.residual, y), (nn.gelu,), (nn.softmax,), (nn.layer_norm,), (nn.rms_norm,):
        want, changed = operation(x, *others, device=machine), x.copy()
        assert np.array_equal(operation(changed, *others, out=changed, device=machine), want)


def test_a_second_call_binds_nothing_and_sees_its_own_arrays(monkeypatch):
    card = Emulator()
    nn.residual(*random(0, "f4", 2, 9), device=card)
    monkeypatch.setattr(card, "bind", None)
    x, y = random(1, "f4", 2, 9)
    assert np.array_equal(nn.residual(x, y, device=card), x + y)


def test_arrays_large_enough_for_the_cpus_threads():
    x = random(0, "f4", 2801, 769)
    assert_within(nn.gelu(x, device="cpu"), reference.gelu(x), 8, 0.5)
    assert_within(nn.softmax(x, device="cpu"), reference.softmax(x), 50, 1e-4)
    assert_within(nn.layer_norm(x, device="cpu"), reference.layer_norm(x), 16, 2)


def test_views_and_other_dtypes(device):
    qkv = random(0, "f4", 2, 9, 36)
    assert_attends(device, *np.split(qkv, 3, -1), 3)
    assert_within(nn.softmax(qkv.T, device=device), reference.softmax(qkv.T), 50, 1e-4)
    assert nn.residual(qkv, qkv.astype("f8"), device=device).dtype == nn.gelu([1, 2], device=device).dtype == np.float32
    assert nn.layer_norm(qkv, dtype="float16", device=device).dtype == np.float16
    assert nn.layer_norm(qkv, dtype="bfloat16", device=device).dtype == bfloat16


X = np.ones((4, 6), "f4")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.residual(X, X[0]), "y must have the shape of x, (4, 6), not (6,)"),
        (lambda: nn.residual(X, None), "y must be real numbers"),
        (lambda: nn.residual(X[:2], X[:2].copy(), out=X[1:3]), "out overlaps x"),
        (lambda: nn.gelu(["a"]), "x must be real numbers"),
        (lambda: nn.softmax(1.0), "at least one axis"),
        (lambda: nn.softmax(X[0], transpose=True), "two axes to transpose"),
        (lambda: nn.softmax(X[:, :4], transpose=True, out=X[:, :4]), "out overlaps x"),
        (lambda: nn.layer_norm(1.0), "at least one axis"),
        (lambda: nn.layer_norm(X, X[:, 0]), "weight must have shape (6,)"),
        (lambda: nn.layer_norm(X, None, X), "bias must have shape (6,)"),
        (lambda: nn.layer_norm(X, eps=np.nan), "eps must be a finite number, at least 0"),
        (lambda: nn.rms_norm(X, X), "weight must have shape (6,)"),
        (lambda: nn.rms_norm(X, eps=-1), "eps must be a finite number, at least 0"),
        (lambda: nn.embed([0, 4], X), "tokens[1] is 4, but token ids run from 0 to 3"),
        (lambda: nn.embed([[0], [-1]], X), "tokens[1, 0] is -1"),
        (lambda: nn.embed([0.0], X), "whole numbers"),
        (lambda: nn.embed([0], X[0]), "table must be a matrix"),
        (lambda: nn.embed([0], X, X.T), "positions must have shape (context, 6)"),
        (lambda: nn.embed([0] * 5, X, X), "5 tokens in a row, but only 4 positions"),
        (lambda: nn.unembed(X, X.T), "x must have shape (batch, 4)"),
        (lambda: nn.attention(X[0], X[0], X[0]), "q must have shape"),
        (lambda: nn.attention(X, X.T, X.T), "k must have shape (keys, 6)"),
        (lambda: nn.attention(X, X, X[:3]), "v must have the shape of k"),
        (lambda: nn.attention(X, X, X, 4), "6 cannot be divided among 4 heads"),
        (lambda: nn.attention(X, X, X, 0), "heads must be a whole number, at least 1"),
        (lambda: nn.attention(X, X[:3], X[:3]), "4 queries but 3 keys"),
        (lambda: nn.attention(X, X, X, scale=0), "scale must be a finite number, above 0"),
    ],
)
def test_bad_arguments(call, message):
    with refused(message):
        call()
