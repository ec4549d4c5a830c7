"""Passes over a row of logits, by one thread of the CPU or by a block of a GPU, so that sampling is written once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.jit import Array, Real, int32, jitable
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_nn.ops.fragments import MOST_THREADS, Spread, piece_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import Combine, across_team, maximum, plus
from numba_nn.ops.warps import LANES

THREADS = MOST_THREADS
SHARED_BYTES = LANES * 4

_SPREAD = _RUN, _RUNS, _ = Spread(4, 4, THREADS)

Visit = Callable[[Any, Real, int, Any], Any]  # the next state, from (state, logit, token, args)


class Sweeps(NamedTuple):
    over_row: Callable[[Visit], Callable[[Any, Matrix, int, Any], Any]]  # a thread's state after its tokens, in order
    summed: Callable[[Real, Array], Real]  # over the threads, from (value, shared memory)
    highest: Callable[[Real, Array], Real]


def _in_a_loop(visit: Visit) -> Callable[[Any, Matrix, int, Any], Any]:
    @jitable
    def sweep(state: Any, logits: Matrix, row: int, args: Any) -> Any:
        for token in range(logits.columns):
            state = visit(state, load_real(logits.values, row * logits.stride + token), token, args)
        return state

    return sweep


@jitable
def _own(value: Real, shared: Array) -> Real:
    return value


def _in_pieces(visit: Visit) -> Callable[[Any, Matrix, int, Any], Any]:
    read = piece_reader(_SPREAD, np.dtype(np.float32))

    @jitable
    def visit_item(index: int, state: Any, around: tuple[Any, ...]) -> Any:
        piece, first, columns, args = around
        token = int32(first + index // _RUN * _RUN * THREADS + index % _RUN)
        return visit(state, piece[index], token, args) if token < columns else state

    visit_piece = unrolled_fold(visit_item, _SPREAD.items)

    @jitable
    def sweep(state: Any, logits: Matrix, row: int, args: Any) -> Any:
        place = int32(cuda.threadIdx.x & 1023)
        aligned = Matrix(logits.values, logits.rows, logits.columns, logits.stride, 1)
        while place * _RUN < logits.columns:
            state = visit_piece(0, state, (read(aligned, row, place), place * _RUN, int32(logits.columns), args))
            place = int32(place + _RUNS * THREADS)
        return state

    return sweep


def _over_block(combine: Combine) -> Callable[[Real, Array], Real]:
    across = across_team(combine, THREADS)

    @jitable
    def combined(value: Real, shared: Array) -> Real:
        cuda.syncthreads()  # the last result is being read until now
        return across(value, value, shared, 0)  # every lane has a warp's result, so none takes the neutral one

    return combined


ALONE = Sweeps(_in_a_loop, _own, _own)
AS_A_BLOCK = Sweeps(_in_pieces, _over_block(plus), _over_block(maximum))
