import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import numba_nn as nn
from networks import PRECISIONS, assert_near, parameters
from numba_fem.runtime import get_device
from numba_nn.ops import gemm, gemv, tiles
from numba_nn.ops.matrix import Matrix
from reference.mlp import forward
from stand_ins import Emulator


def around(*edges):
    return st.sampled_from(sorted({edge + step for edge in edges for step in (-1, 0, 1)} - {0}))


# The edges of SIMD registers, chunks, stages, warps and tiles
ROWS, COLUMNS = around(1, 5, 8, 16, 32, 64, 128, 256), around(1, 4, 8, 32, 64, 128, 256)
DEPTHS = around(1, 4, 8, 16, 32, 64, 96, 128, 256)


def operands(rows, columns, depth, dtype):
    (weight,), (bias,) = parameters([depth, columns], seed=rows)
    x = np.random.default_rng(columns).standard_normal((rows, depth))
    return tuple(array.astype(dtype) for array in (x, weight, bias))


def check(device, rows, columns, depth, dtype, has_bias=True):
    x, weight, bias = operands(rows, columns, depth, dtype)
    out = np.full((rows, columns), np.nan, dtype)
    assert nn.linear(x, weight, bias if has_bias else None, "relu", out=out, device=device) is out
    assert_near(out, forward([weight], [bias * has_bias], ["relu"], x))


def tiles_of(machine, dtype):
    """The machine's own, and those of a card whose TF32 is slow."""
    cards = get_device(machine), Emulator((8, 6) if get_device(machine).capability >= (8, 0) else (7, 5))
    return {tile: 1 for card in cards for tile in tiles.choices(card, np.dtype(dtype), False)}


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_sizes_around_every_edge_of_every_kernel(machine, dtype, monkeypatch):
    every_tile = list(tiles_of(machine, dtype))

    @settings(max_examples=25 if isinstance(machine, Emulator) else 200)
    @given(ROWS, COLUMNS, DEPTHS, st.booleans(), st.sampled_from(every_tile))
    @example(3, 5, 1025, True, every_tile[0])
    @example(7, 301, 37, True, every_tile[0])
    def at_these_sizes(rows, columns, depth, has_bias, tile):
        monkeypatch.setattr(tiles, "choices", lambda *_: {tile: 1})
        check(machine, rows, columns, depth, dtype, has_bias)

    for tile in every_tile:  # a second block each way, and once round the ring of stages
        depth = tile.stages * tile.depth * 16 // np.dtype(dtype).itemsize + 1
        at_these_sizes = example(tile.rows + 1, tile.columns + 1, depth, True, tile)(at_these_sizes)
    monkeypatch.setattr(gemv, "is_best", lambda rows, columns: rows <= 8)  # so that small results are tiled too
    at_these_sizes()


@pytest.mark.parametrize(
    ("rows", "columns", "shape"),
    [(64, 512, (16, 32)), (256, 512, (32, 32)), (2**16, 512, (64, 64)), (2**16, 22, (32, 32))],
)
def test_tiles_are_the_largest_that_fill_the_card(rows, columns, shape):
    tile = tiles.best(
        Emulator(multiprocessors=132), np.dtype("f4"), Matrix(np.empty(0, "f4"), rows, columns, columns, 1), False
    )
    assert (tile.rows, tile.columns) == shape


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_old_cards_get_plain_kernels(dtype):
    card = Emulator((7, 5))
    check(card, 131, 70, 45, dtype)
    assert not any(word in ptx for _, ptx in card.launched for word in ("mma.", "cp.async"))
    assert card.launched[-1][0].source.__name__ == "gemm"


def test_the_plain_kernel_on_a_real_card(gpu, monkeypatch):
    monkeypatch.setattr(tiles, "TENSOR_CORES", (99, 0))
    monkeypatch.setattr(tiles, "FAST_TF32", ())
    monkeypatch.setattr(gemm, "ASYNC_COPIES", (99, 0))
    monkeypatch.setattr(get_device(gpu), "shared_bytes", 64 << 10)
    for dtype in PRECISIONS:
        for rows in 40, 256, 4000:
            check(gpu, rows, 500, 300, dtype)


def test_float32_is_rounded_to_tf32_only_when_asked(machine):
    x, weight, _ = operands(130, 130, 40, "float32")
    want, on = x.astype(float) @ weight.T, get_device(machine)
    exact, fast = (np.abs(nn.linear(x, weight, device=on, tf32=tf32) - want).max() for tf32 in (False, True))
    assert exact < 1e-5
    assert 1e-4 < fast < 5e-3 if on.capability >= (8, 0) else fast == exact


def test_float32_keeps_its_last_bits_in_short_sums_and_long(machine):
    """Positive terms would show a bias, as from sums that are rounded towards zero."""
    rng = np.random.default_rng(0)
    for depth in 1, 1024:
        x, weight = (rng.uniform(1, 2, (rows, depth)).astype("f4") for rows in (130, 64))
        error = nn.linear(x, weight, device=machine) / (x.astype(float) @ weight.T) - 1
        assert np.abs(error).max() < (5e-7 if depth == 1 else 2e-6)
        assert abs(error.mean()) < 1.5e-7


@pytest.mark.parametrize("depth", [36, 37])
def test_infinite_and_huge_factors_give_what_numpy_does(machine, depth):
    x, weight, _ = operands(130, 70, depth, "float32")
    x[1, 0], x[2, -1], x[3, :2], x[129, 5] = np.inf, -np.inf, np.inf, np.finfo("f4").max
    weight[69, 7] = np.inf
    with np.errstate(invalid="ignore"):
        want = x.astype(float) @ weight.T
    np.testing.assert_allclose(nn.linear(x, weight, device=machine), want, 1e-5, 1e-5)


@pytest.mark.parametrize("rows", [2, 130])
def test_float16_is_summed_in_float32(machine, rows):
    """In float16, 2048 + 1 is 2048, and 300 * 300 overflows."""
    x, weight = np.ones((rows, 300), "f2"), np.ones((70, 300), "f2")
    x[:, :3], weight[:, :3] = (2048, 300, 300), (1, 300, -300)
    assert (nn.linear(x, weight, np.ones(70), "relu", device=machine) == 2048 + 297 + 1).all()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("rows", [3, 130])
def test_nan_reaches_its_own_row_alone(machine, rows, dtype):
    x, weight, bias = operands(rows, 70, 37, dtype)
    x[1, [0, -1]] = np.nan
    result = nn.linear(x, weight, bias, "relu", device=machine)
    assert np.isnan(result[1]).all()
    assert np.isfinite(np.delete(result, 1, axis=0)).all()


def test_shapes_and_precisions_follow_x():
    x, weight, bias = operands(6, 4, 3, "float64")
    want = x @ weight.T + bias
    assert_near(nn.linear(x.reshape(2, 3, 3), weight, bias), want.reshape(2, 3, 4))
    assert_near(nn.linear(x[0], weight, bias), want[0])
    assert_near(nn.linear(np.asfortranarray(x)[::-1], np.asfortranarray(weight), bias), want[::-1])
    assert nn.linear(x.astype(">f8"), weight).dtype == np.float64
    assert nn.linear(x[:0], weight).shape == (0, 4)
    assert nn.linear(x.astype("f4"), weight).dtype == nn.linear(x.tolist(), weight).dtype == np.float32
    assert nn.linear(x.astype(int), weight).dtype == nn.linear(x, weight, dtype="float32").dtype == np.float32


X, W = np.ones((2, 3)), np.ones((2, 3))
SQUARE = np.ones((2, 2))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((X, W.T), {}, r"x must have shape \(batch, 2\) or \(2,\), not \(2, 3\)"),
        ((1.0, W), {}, r"not \(\)"),
        ((X, W[0]), {}, r"weight must be a matrix \(out, in\), but its shape is \(3,\)"),
        ((X, W, np.ones(3)), {}, r"bias must have shape \(2,\)"),
        ((X, W + 0j), {}, "weight must be real numbers"),
        ((X, [[1, 2, 3], [1]]), {}, "weight: not an array of numbers"),
        ((X, W), {"out": np.ones((2, 3))}, r"out must have shape \(2, 2\)"),
        ((X, W), {"out": np.ones((2, 2), "f4")}, "out must have dtype float64"),
        ((X, W), {"out": SQUARE.tolist()}, "writeable"),
        ((SQUARE, SQUARE.copy()), {"out": SQUARE}, "overlaps x"),
        ((SQUARE.copy(), SQUARE), {"out": SQUARE}, "overlaps weight"),
        ((X, W), {"dtype": "int32"}, "dtype must be float16 or float32 or float64"),
    ],
)
def test_bad_arguments(args, options, message):
    with pytest.raises(nn.InputError, match=message):
        nn.linear(*args, **options)
