"""Attention on the CPU, by BLAS on a band of queries at a time, so that memory is linear in the length."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from numba_fem.runtime.compiler.for_cpu import on_this_thread
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array, Real
from numba_nn.ops.attention_mask import AttentionMask, mask_offset
from numba_nn.ops.heads import AttentionOperands, key_window
from numba_nn.ops.softmax import make_row_exp

_BAND = 128  # queries
_MAX_SCORES = 1 << 17  # short sequences take several heads at once, up to this many scores


def launch(device: Device, operands: AttentionOperands, mask: AttentionMask | None) -> Launch:
    views = [matrix.on_host() for matrix in (operands.q, operands.k, operands.v, operands.out)]
    causal_softmax = _make_causal_softmax(operands.q.values.dtype)
    queries = operands.queries
    group = operands.heads // operands.kv_heads

    def by_heads(rows: Array, per_group: int) -> Array:
        """Returns a view (kv_heads, per_group, rows, head_size)."""
        return rows.reshape(len(rows), operands.kv_heads, per_group, operands.head_size).transpose(1, 2, 0, 3)

    def run(late: tuple[Array, ...] = ()) -> None:
        all_q, all_k, all_v, all_out = (view(late) for view in views)
        with np.errstate(all="ignore"):  # as on a GPU, infinity and NaN raise no warning
            for sequence in range(operands.sequences):
                first_key, keys, visible = key_window(operands, sequence)
                q, out = (by_heads(rows[sequence * queries :][:queries], group) for rows in (all_q, all_out))
                k, v = (by_heads(rows[first_key:][:keys], 1) for rows in (all_k, all_v))
                entries = mask and _entries_of(mask, late, sequence, (*q.shape[:3], keys))
                at_once = max(_MAX_SCORES // (group * min(queries, _BAND) * max(keys, 1)), 1)
                for head in range(0, operands.kv_heads, at_once):
                    heads = slice(head, head + at_once)
                    attend(
                        q[heads], k[heads], v[heads], out[heads], visible, None if entries is None else entries[heads]
                    )

    def attend(q: Array, k: Array, v: Array, out: Array, visible: int, entries: Array | None) -> None:
        for first in range(0, queries, _BAND):
            band = slice(first, first + _BAND)
            seen = slice(visible + min(first + _BAND, queries) - 1)
            scores = np.ascontiguousarray(q[:, :, band] @ k[:, :, seen].swapaxes(2, 3))
            if entries is None:
                causal_softmax(scores, visible + first, operands.scale)
                np.matmul(scores, v[:, :, seen], out=out[:, :, band])
            else:
                _add_biases(scores, operands.scale, entries[:, :, band, seen])
                causal_softmax(scores, visible + first, scores.dtype.type(1))
                out[:, :, band] = _sums_of_seen(scores, v[:, :, seen])

    return run


def _entries_of(mask: AttentionMask, late: tuple[Array, ...], sequence: int, shape: tuple[int, ...]) -> Array:
    """Returns a view (kv_heads, group, queries, keys) of a sequence's mask."""
    values = late[mask.values.which][mask_offset(mask, sequence, 0) :]
    steps = shape[1] * mask.head_step, mask.head_step, mask.query_step, mask.key_step
    return as_strided(values, shape, [step * values.itemsize for step in steps], writeable=False)


def _add_biases(scores: Array, scale: Real, entries: Array) -> None:
    scores *= scale
    if entries.dtype == np.bool_:
        np.copyto(scores, -math.inf, where=~entries)
    else:
        biases = entries.astype(scores.dtype, copy=False)
        scores += biases
        np.copyto(scores, -math.inf, where=biases == -math.inf)


def _sums_of_seen(weights: Array, values: Array) -> Array:
    """Returns weights @ values, where a value of no weight adds nothing even if it is not finite."""
    sums = weights @ values
    if not np.isnan(sums).any():
        return sums
    is_finite = np.isfinite(values)
    return np.where(weights @ ~is_finite > 0, sums, weights @ np.where(is_finite, values, 0))


@cache
def _make_causal_softmax(dtype: np.dtype[Any]) -> Callable[[Array, int, Real], None]:
    """Builds the softmax of a band's scores (kv_heads, group, queries, keys), in place. A row of -inf gives zeros."""
    exponentiate = make_row_exp(dtype)
    real = dtype.type

    def causal_softmax(scores: Array, visible: int, scale: Real) -> None:
        kv_heads, group, queries, keys = scores.shape
        for head in range(kv_heads * group):
            for query in range(queries):
                row = scores[head // group, head % group, query]
                count = min(visible + query, keys)
                while count and row[count - 1] == -math.inf:
                    count -= 1
                factor = real(1 / exponentiate(row, count, scale, row, 1)) if count else real(0)
                for key in range(keys):
                    row[key] = row[key] * factor if key < count else real(0)

    return on_this_thread(causal_softmax)
