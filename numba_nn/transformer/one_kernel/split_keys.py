"""A head with many keys is split among blocks, as in flash decoding.

Each part publishes its own softmax: the largest score m, the denominator l and the result o. One block merges them:

    out = sum(w o) / sum(w), with w = l exp(scale (m - max(m)))
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.chunks import to_reals, to_words
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.polling import poll_word, publish
from numba_fem.runtime.lang.reductions import largest, leading
from numba_fem.runtime.lang.vec import part, reciprocal, total, vec
from numba_nn.ops.online_softmax import make_scaled_exp
from numba_nn.transformer.one_kernel.inputs import make_await

MAX_PARTS = 16
STATISTICS = 2  # words before a part's result: m and l

_FEW_KEYS = 512  # take less time than a merge saves
_KEYS_PER_PART = 256  # at least
_ZERO = np.float32(0)
_LOWEST = float(np.finfo(np.float32).min)


@jitable
def parts_for(keys: int, most: int) -> int:
    """It depends on no other sequence, and so neither does the order of the sums."""
    return int32(1 if keys <= _FEW_KEYS else min(keys // _KEYS_PER_PART, most))


@jitable
def publish_part(record: Array, column: int, value: Real, maximum: Real, denominator: Real) -> None:
    words = to_words(vec(maximum, denominator, value), _ZERO)
    if column < STATISTICS:
        publish(record, uint32(column), words[column])
    publish(record, uint32(STATISTICS + column), words[2])


def make_merge_of_parts(size: int, most: int) -> Callable[[Array, int, int, Real], Real]:
    """Builds merge(records, parts, column, scale), which a whole warp calls."""
    scaled_exp = make_scaled_exp(np.dtype(np.float32), most)

    @jitable
    def poll(index: int, args: tuple[Any, ...]) -> Vec:
        records, parts, column = args
        field, which = index // most, index % most
        word = field if field < STATISTICS else STATISTICS + column
        return poll_word(tail(records, which * (STATISTICS + size)), word) if which < parts else vec(uint32(0))

    await_parts = make_await(poll, (STATISTICS + 1) * most)

    @jitable
    def merge(records: Array, parts: int, column: int, scale: Real) -> Real:
        found = to_reals(await_parts((records, parts, column)), _ZERO)
        maxima = leading(part(found, 0, most), parts, _LOWEST)
        weights = part(found, 1, most) * scaled_exp(maxima - largest(maxima), scale)
        return total(weights * part(found, 2, most)) * reciprocal(total(weights))

    return merge
