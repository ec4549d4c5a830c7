"""Scans and reductions over a row of logits, by a CPU thread or a GPU block, so that the sampler is written once."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.lang.jit import Array, Real, int32, jitable
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_nn.ops.fragments import MAX_THREADS, FragmentLayout, fragment_reader
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.reductions import Combine, group_reduce, maximum, plus
from numba_nn.ops.warps import LANES

THREADS = MAX_THREADS
SHARED_BYTES = LANES * 4

_RUN = 4
_RUNS = 4
_LAYOUT = FragmentLayout(run=_RUN, runs=_RUNS, threads=THREADS)

Visit = Callable[[Any, Real, int, Any], Any]  # the next state, from (state, logit, token, args)


class LogitScan(NamedTuple):
    """The three operations that the sampler needs of a machine."""

    over_row: Callable[[Visit], Callable[[Any, Matrix, int, Any], Any]]  # folds a thread's tokens, in order
    reduce_sum: Callable[[Real, Array], Real]  # over the threads, from (value, shared memory)
    reduce_max: Callable[[Real, Array], Real]


def _serial_scan(visit: Visit) -> Callable[[Any, Matrix, int, Any], Any]:
    @jitable
    def scan(state: Any, logits: Matrix, row: int, args: Any) -> Any:
        for token in range(logits.columns):
            state = visit(state, load_real(logits.values, row * logits.stride + token), token, args)
        return state

    return scan


@jitable
def _single_thread(value: Real, shared: Array) -> Real:
    return value


def _block_scan(visit: Visit) -> Callable[[Any, Matrix, int, Any], Any]:
    read = fragment_reader(_LAYOUT, np.dtype(np.float32))

    @jitable
    def visit_item(index: int, state: Any, context: tuple[Any, ...]) -> Any:
        fragment, first, columns, args = context
        token = int32(first + index // _RUN * _RUN * THREADS + index % _RUN)
        return visit(state, fragment[index], token, args) if token < columns else state

    visit_fragment = unrolled_fold(visit_item, _LAYOUT.items)

    @jitable
    def scan(state: Any, logits: Matrix, row: int, args: Any) -> Any:
        place = int32(cuda.threadIdx.x & 1023)
        aligned = Matrix(
            values=logits.values, rows=logits.rows, columns=logits.columns, stride=logits.stride, aligned=1
        )
        while place * _RUN < logits.columns:
            state = visit_fragment(0, state, (read(aligned, row, place), place * _RUN, int32(logits.columns), args))
            place = int32(place + _RUNS * THREADS)
        return state

    return scan


def _block_reduce(combine: Combine) -> Callable[[Real, Array], Real]:
    reduce = group_reduce(combine, THREADS)

    @jitable
    def combined(value: Real, shared: Array) -> Real:
        cuda.syncthreads()  # other threads may still be reading the previous result
        return reduce(value, value, shared, 0)  # every lane has a warp's result, so the identity is unused

    return combined


ON_CPU = LogitScan(over_row=_serial_scan, reduce_sum=_single_thread, reduce_max=_single_thread)
ON_GPU = LogitScan(over_row=_block_scan, reduce_sum=_block_reduce(plus), reduce_max=_block_reduce(maximum))
