"""Attention on the CPU, by BLAS on a band of queries at a time, so that memory is linear in the length."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.compiler.for_cpu import on_this_thread
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array, Real
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.softmax import make_row_exp

_BAND = 128  # queries
_MAX_SCORES = 1 << 17  # short sequences take several heads at once, up to this many scores


def launch(device: Device, operands: AttentionOperands) -> Launch:
    views = [matrix.on_host() for matrix in (operands.q, operands.k, operands.v, operands.out)]
    masked_softmax = _make_masked_softmax(operands.q.values.dtype)
    heads_at_once = max(_MAX_SCORES // (min(operands.queries, _BAND) * operands.keys), 1)

    def run(late: tuple[Array, ...] = ()) -> None:
        arrays = (
            view(late).reshape(operands.sequences, -1, operands.heads, operands.head_size).swapaxes(1, 2)
            for view in views
        )
        with np.errstate(all="ignore"):  # as on a GPU, infinity and NaN raise no warning
            for q, k, v, out in zip(*arrays, strict=True):
                for head in range(0, operands.heads, heads_at_once):
                    heads = slice(head, head + heads_at_once)
                    attend(q[heads], k[heads], v[heads], out[heads])

    def attend(q: Array, k: Array, v: Array, out: Array) -> None:
        for first in range(0, operands.queries, _BAND):
            band = slice(first, first + _BAND)
            visible = slice(operands.visible + min(first + _BAND, operands.queries) - 1)
            scores = np.ascontiguousarray(q[:, band] @ k[:, visible].swapaxes(1, 2))
            masked_softmax(scores, operands.visible + first, operands.scale)
            np.matmul(scores, v[:, visible], out=out[:, band])

    return run


@cache
def _make_masked_softmax(dtype: np.dtype[Any]) -> Callable[[Array, int, Real], None]:
    """Builds the masked softmax of a band's scores (heads, queries, keys), in place."""
    exponentiate = make_row_exp(dtype)
    real = dtype.type

    def masked_softmax(scores: Array, visible: int, scale: Real) -> None:
        heads, queries, keys = scores.shape
        for head in range(heads):
            for query in range(queries):
                row = scores[head, query]
                count = min(visible + query, keys)
                factor = real(1 / exponentiate(row, count, scale, row, 1))
                for key in range(keys):
                    row[key] = row[key] * factor if key < count else real(0)

    return on_this_thread(masked_softmax)
