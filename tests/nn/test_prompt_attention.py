"""The CPU's attention of a prompt over the KV cache."""

import numpy as np
from scipy.special import softmax

from numba_fem.runtime.device.cpu import CPU
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.matrix import uploaded
from numba_nn.transformer import prompt_attention_cpu

HEADS, KV_HEADS, SIZE, LENGTH = 4, 2, 16, 150


def attended(q, k, v, start, stop):
    """Rows of the cache outside the sequence hold NaN."""
    k, v = (np.pad(array[:stop], [(3, 2), (0, 0)], constant_values=np.nan) for array in (k, v))
    out = np.empty_like(q[start:stop])
    operands = AttentionOperands(
        *(uploaded(CPU, array) for array in (q[start:stop], k, v, out)),
        heads=HEADS,
        kv_heads=KV_HEADS,
        head_size=SIZE,
        queries=stop - start,
        keys=0,
        visible=0,
        scale=np.float32(0.25),
        windows=np.array([3, start, stop - start]),
    )
    prompt_attention_cpu.launch(CPU, operands)()
    return out


def test_it_is_right_and_has_the_same_bits_in_any_chunks():
    random = np.random.default_rng(0)
    q, k, v = (random.standard_normal((LENGTH, heads * SIZE), "f4") for heads in (HEADS, KV_HEADS, KV_HEADS))
    k[100] *= 100  # a score that dwarfs those of the blocks before
    queries, keys, values = (array.astype(float).reshape(LENGTH, -1, SIZE).swapaxes(0, 1) for array in (q, k, v))
    scores = np.where(np.tri(LENGTH), 0.25 * queries @ keys.repeat(2, 0).swapaxes(1, 2), -np.inf)
    want = (softmax(scores, 2) @ values.repeat(2, 0)).swapaxes(0, 1).reshape(LENGTH, -1)

    got = attended(q, k, v, 0, LENGTH)
    assert np.abs(got - want).max() < 2e-5
    for start, stop in (0, 1), (1, 63), (63, 65), (65, LENGTH):
        assert np.array_equal(attended(q, k, v, start, stop), got[start:stop])
