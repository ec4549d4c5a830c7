"""Decode attention on the CPU, over a cache that already holds the new token.

A task takes all heads over one span of a sequence's positions, so that the cache is read once and in order. A second
kernel merges each head's spans. The spans depend only on the sequence's length, and so do the bits of the result.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, pointer_to, tail
from numba_fem.runtime.lang.fetching import prefetch
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, jitable
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import lanes_total, load_registers, store_registers
from numba_fem.runtime.lang.reductions import larger
from numba_fem.runtime.lang.vec import filled, total
from numba_nn.ops.matrix import Matrix
from numba_nn.ops.panels import LINE_WORDS
from numba_nn.ops.softmax import make_row_exp
from numba_nn.transformer import cache_append
from numba_nn.transformer.cache_append import NewTokens
from numba_nn.transformer.kv_cache import KVCache

_FLOAT32 = np.dtype(np.float32)
_LANES = 8  # which divides any padded head
_SPANS = 16  # per sequence, at most
_RUN = 16  # positions that stay in the first cache while the heads take turns. A span has whole runs.


class Spans(NamedTuple):
    """What the tasks leave. The last three have an entry, or a head's width of them, per sequence, span and head."""

    scores: Array  # by sequence, head and position
    largest: Array  # score
    totals: Array  # of the weights, exp(scale (score - largest))
    sums: Array  # of the values times the weights


def launches(device: Device, new: NewTokens, cache: KVCache, scale: Real, out: Matrix) -> list[Launch]:
    heads = out.rows * new.heads
    spans = Spans(
        scores=device.empty(heads * cache.capacity, _FLOAT32),
        largest=device.empty(heads * _SPANS, _FLOAT32),
        totals=device.empty(heads * _SPANS, _FLOAT32),
        sums=device.empty(heads * _SPANS * new.head_size, _FLOAT32),
    )
    return [
        cache_append.launch(device, new, cache),
        device.bind(_span_kernel(new.head_size), out.rows * _SPANS, new, cache, scale, spans),
        device.bind(_merge_kernel(new.head_size), out.rows, new, scale, spans, out),
    ]


@jitable
def _lengths(new: NewTokens, sequence: int) -> tuple[int, int]:
    """Returns the sequence's length, and that of its spans."""
    length = load(new.positions, sequence, 1)[0] + 1
    return length, -(-length // (_SPANS * _RUN)) * _RUN


@jitable
def _next_run(now: Matrix, later: Matrix, first: int, run: int, count: int, later_run: int) -> Array:
    """Where the reads go on after this run: in the same matrix, or at the end of the span in the other."""
    if run + _RUN < count:
        return pointer_to(tail(now.values, (first + run + _RUN) * now.stride))
    return pointer_to(tail(later.values, (first + later_run) * later.stride))


@jitable
def _prefetched(entries: Array, count: int) -> Array:
    for line in range(0, count, LINE_WORDS):
        prefetch(entries, line)
    return tail(entries, count)


@cache
def _span_kernel(size: int) -> ForEach:
    exponentiate = make_row_exp(_FLOAT32)
    registers = size // _LANES

    @jitable
    def read(matrix: Matrix, row: int, head: int) -> Vec:
        return load_registers(matrix.values, row * matrix.stride + head * size, registers, _LANES)

    def attend_to_span(task: int, new: NewTokens, cache: KVCache, scale: Real, spans: Spans) -> None:
        """Each product prefetches its share of the next run, so that memory is busy while all the heads compute."""
        sequence, span = divide(task, _SPANS)
        length, span_length = _lengths(new, sequence)
        start = span * span_length
        count = min(length - start, span_length)
        if count <= 0:
            return
        first = sequence * cache.capacity + start
        all_scores = pointer_to(tail(spans.scores, sequence * new.heads * cache.capacity + start))
        group = new.heads // new.kv_heads
        share = -(-size // group)

        for run in range(0, count, _RUN):
            ahead = _next_run(cache.keys, cache.values, first, run, count, 0)
            for head in range(new.heads):
                kv_head = divide(head, group)[0]
                query = read(new.qkv, sequence, head)
                for index in range(run, min(run + _RUN, count)):
                    key = read(cache.keys, first + index, kv_head)
                    all_scores[head * cache.capacity + index] = lanes_total(total(query * key))
                    ahead = _prefetched(ahead, share)

        for head in range(new.heads):
            scores = tail(all_scores, head * cache.capacity)
            largest = scores[0]
            for index in range(count):
                largest = larger(largest, scores[index])
            spans.largest[task * new.heads + head] = largest
            spans.totals[task * new.heads + head] = exponentiate(scores, count, scale, scores, 1)

        for run in range(0, count, _RUN):
            ahead = _next_run(cache.values, cache.keys, first, run, count, count)
            for head in range(new.heads):
                kv_head = divide(head, group)[0]
                place = (task * new.heads + head) * size
                sums = load_registers(spans.sums, place, registers, _LANES)
                sums = sums if run else filled(sums, 0)
                for index in range(run, min(run + _RUN, count)):
                    sums = sums + read(cache.values, first + index, kv_head) * all_scores[head * cache.capacity + index]
                    ahead = _prefetched(ahead, share)
                store_registers(spans.sums, place, sums)

    return CpuForEach(attend_to_span)


@cache
def _merge_kernel(size: int) -> ForEach:
    registers = size // _LANES

    def merge_spans(sequence: int, new: NewTokens, scale: Real, spans: Spans, out: Matrix) -> None:
        length, span_length = _lengths(new, sequence)
        for head in range(new.heads):
            first = sequence * _SPANS * new.heads + head
            entries = range(first, first + -(-length // span_length) * new.heads, new.heads)
            largest = spans.largest[first]
            for entry in entries:
                largest = larger(largest, spans.largest[entry])
            weights = np.float32(0)
            sums = filled(load_registers(spans.sums, 0, registers, _LANES), 0)
            for entry in entries:
                factor = math.exp(scale * (spans.largest[entry] - largest))
                weights += factor * spans.totals[entry]
                sums = sums + load_registers(spans.sums, entry * size, registers, _LANES) * factor
            store_registers(out.values, sequence * out.stride + head * size, sums / weights)

    return CpuForEach(merge_spans)
