"""Attention on the CPU: BLAS on a band of one head's queries at a time, so memory is linear in the length."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.compiler.for_cpu import on_this_thread
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array, Real
from numba_nn.ops.heads import Heads
from numba_nn.ops.softmax import exponentiating

_BAND = 128  # queries
_SCORES = 1 << 17  # short sequences take several heads at once, up to this many scores


def launch(device: Device, work: Heads) -> Launch:
    finders = [matrix.on_host() for matrix in work[:4]]
    normalise = _normalising(work.q.values.dtype)
    together = max(_SCORES // (min(work.queries, _BAND) * work.keys), 1)

    def run(late: tuple[Array, ...] = ()) -> None:
        arrays = (find(late).reshape(work.sequences, -1, work.heads, work.size).swapaxes(1, 2) for find in finders)
        with np.errstate(all="ignore"):  # as on a GPU, infinity and NaN pass without a word
            for sequence in zip(*arrays, strict=True):
                for head in range(0, work.heads, together):
                    attend(*(array[head : head + together] for array in sequence))

    def attend(q: Array, k: Array, v: Array, out: Array) -> None:
        for first in range(0, work.queries, _BAND):
            band = slice(first, first + _BAND)
            seen = slice(work.seen + min(first + _BAND, work.queries) - 1)
            scores = np.ascontiguousarray(q[:, band] @ k[:, seen].swapaxes(1, 2))
            normalise(scores, work.seen + first, work.scale)
            np.matmul(scores, v[:, seen], out=out[:, band])

    return run


@cache
def _normalising(dtype: np.dtype[Any]) -> Callable[[Array, int, Real], None]:
    exponentiate = exponentiating(dtype)
    real = dtype.type

    def normalise(scores: Array, seen: int, scale: Real) -> None:
        heads, queries, keys = scores.shape
        for head in range(heads):
            for query in range(queries):
                row = scores[head, query]
                count = min(seen + query, keys)
                factor = real(1 / exponentiate(row, count, scale, row, 1))
                for key in range(keys):
                    row[key] = row[key] * factor if key < count else real(0)

    return on_this_thread(normalise)
