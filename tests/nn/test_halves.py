"""Rounding to float16 and bfloat16, on cards with instructions for it and without."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import numba_nn as nn
from numba_fem.runtime import get_device
from numba_fem.runtime.lang.chunks import load_chunks, store_chunks, to_reals, to_words
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from stand_ins import Emulator


@ForEach
def _round_and_widen(item, x, halves, out):
    """The first half of each result comes by chunks, and the second by single items."""
    store_chunks(halves, item, to_words(to_reals(load_chunks(x, 2 * item, 1, 2), x), halves))
    store_chunks(out, 2 * item, to_words(to_reals(load_chunks(halves, item, 1, 1), halves), out))
    for index in range(8 * item, 8 * item + 8):
        store_real(halves, x.size + index, x[index])
        out[x.size + index] = load_real(halves, x.size + index)


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
@pytest.mark.parametrize("card", [(7, 5), (8, 0), "cuda"])
def test_halves_round_to_the_nearest_even_and_nan_has_one_pattern(card, dtype, request):
    device = get_device(request.getfixturevalue("gpu")) if card == "cuda" else Emulator(card)
    tops = np.uint32([0, 1, 0x7F, 0x80, 0x3300, 0x3800, 0x3F80, 0x3F81, 0x477F, 0x7F7F, 0x7F80, 0x7FFF])
    bottoms = np.uint32([0, 1, 0x1000, 0x3000, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.append(tops, tops | 0x8000)[:, None] << 16 | bottoms).ravel().view(np.float32)
    halves, out = device.empty(2 * x.size, dtype), device.empty(2 * x.size, np.float32)
    device.run(_round_and_widen, x.size // 8, device.upload(x), halves, out)
    with np.errstate(all="ignore"):
        want = np.tile(x, 2).astype(dtype)
    bits = np.where(np.isnan(np.tile(x, 2)), 0x7FFF, want.view(np.uint16))
    np.testing.assert_array_equal(device.download(halves).view(np.uint16), bits)
    np.testing.assert_array_equal(device.download(out), want.astype(np.float32))


def test_an_mlp_widens_weights_and_inputs_of_bfloat16(device):
    weight = np.array([[1.5, -3], [0.25, 2]], bfloat16)
    result = nn.MLP([weight], [weight[1]], device=device)(np.array([2, 0], bfloat16))
    assert result.dtype == np.float32
    assert result.tolist() == [3.25, 2.5]
