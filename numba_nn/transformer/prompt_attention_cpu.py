"""A prompt's causal attention over the KV cache, on the CPU.

A task takes a band of one head's queries, one in each SIMD lane, so that keys and values are read as the cache has them
and the softmax sums no lanes. The keys pass in blocks, with a running maximum and sum.
"""

import math
from functools import cache

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load_spaced, pointer_to, scratch, tail
from numba_fem.runtime.lang.functions import where
from numba_fem.runtime.lang.jit import Array, Vec, jitable, wide_divide
from numba_fem.runtime.lang.kernel import CpuForEach, ForEach
from numba_fem.runtime.lang.lanes import load_registers, store_registers
from numba_fem.runtime.lang.reals import load_real, polynomial, power_of_two
from numba_fem.runtime.lang.small_matrices import product
from numba_fem.runtime.lang.vec import filled, tiled, vec
from numba_nn.ops.heads import AttentionOperands, Head, head_of, visible_keys
from numba_nn.ops.panels import LANES

_REGISTERS = 2
_BAND = _REGISTERS * LANES  # queries
_HEIGHT = 4  # keys, or columns of the values, in a tile. A larger one would spill its sums on AVX2.
_TILE = _HEIGHT * _REGISTERS
_BLOCK = 64  # keys
_SCORES = _BLOCK * _BAND
_NEGLIGIBLE = np.float32(-64)  # a score so far below the largest has no weight, since subnormal numbers are slow
_QUERY_OF_LANE = np.arange(_BAND, dtype=np.float32)
_LOG2_E = np.float32(1 / math.log(2))
_ROUNDER = np.float32(1.5 * 2**23)
_SERIES = tuple(np.float32(math.log(2) ** n / math.factorial(n)) for n in range(8))  # of 2^x, for |x| <= 1/2


def launch(device: Device, operands: AttentionOperands) -> Launch:
    tasks = operands.sequences * operands.heads * -(-operands.queries // _BAND)
    return device.bind(_kernel(operands.head_size), tasks, operands)


@jitable
def _row(band: Array, index: int) -> Vec:
    return load_registers(band, index * _BAND, _REGISTERS, LANES)


@jitable
def _exponentiate(scores: Array, count: int) -> None:
    """2^score, for scores up to 0. It takes half the work of an exp for any argument."""
    for index in range(count):
        score = scores[index]
        exponent = _NEGLIGIBLE if score < _NEGLIGIBLE else score
        whole = (exponent + _ROUNDER) - _ROUNDER
        weight = power_of_two(whole) * polynomial(_SERIES, exponent - whole)
        scores[index] = np.float32(0) if score < _NEGLIGIBLE else weight


@jitable
def _store_scores(head: Head, first: int, count: int, queries: Array, scores: Array) -> None:
    """S = K Q^T, for `count` keys from `first` on. The last key is repeated to fill a tile."""
    keys = head.k
    last = first + count - 1
    for key in range(first, last + 1, _HEIGHT):
        a = pointer_to(tail(keys.values, key * keys.stride))
        b = tail(a, min(1, last - key) * keys.stride)
        c = tail(a, min(2, last - key) * keys.stride)
        d = tail(a, min(3, last - key) * keys.stride)
        sums = filled(load_registers(queries, 0, _TILE, LANES), 0)
        for column in range(keys.columns):
            sums = sums + product(vec(a[column], b[column], c[column], d[column]), _row(queries, column), 1)
        store_registers(scores, (key - first) * _BAND, sums)


@jitable
def _masked_maximum(scores: Array, count: int, seen: int, largest: Vec) -> Vec:
    """Hides the keys that follow each query, of which the first sees `seen`. Returns the new running maximum."""
    for key in range(max(seen, 0), count):
        store_registers(scores, key * _BAND, where(_row(_QUERY_OF_LANE, 0) > key - seen, _row(scores, key), -np.inf))
    for key in range(count):
        largest = where(_row(scores, key) > largest, _row(scores, key), largest)
    return largest


@jitable
def _add_values(head: Head, first: int, count: int, weights: Array, decay: Vec, results: Array) -> None:
    """O^T = decay O^T + V^T P."""
    values = tail(head.v.values, first * head.v.stride)
    for column in range(0, head.v.columns, _HEIGHT):
        sums = filled(tiled(decay, _HEIGHT), 0)
        for key in range(count):
            sums = sums + product(load_spaced(values, key * head.v.stride + column, _HEIGHT, 1), _row(weights, key), 1)
        earlier = load_registers(results, column * _BAND, _TILE, LANES)
        store_registers(results, column * _BAND, sums + earlier * tiled(decay, _HEIGHT))


@cache
def _kernel(size: int) -> ForEach:
    band_size = size * _BAND
    weights_size = _SCORES + _BAND

    def attend_with_band(task: int, operands: AttentionOperands) -> None:
        pair, band = wide_divide(task, -(-operands.queries // _BAND))
        sequence, index = wide_divide(pair, operands.heads)
        head = head_of(operands, sequence, index)
        first_query = band * _BAND
        used = min(head.q.rows - first_query, _BAND)

        queries = scratch(band_size, operands.scale)
        results = scratch(band_size, operands.scale)
        for entry in range(band_size):
            queries[entry] = results[entry] = 0
        for lane in range(used):
            query = tail(head.q.values, (first_query + lane) * head.q.stride)
            for column in range(head.q.columns):
                queries[column * _BAND + lane] = load_real(query, column) * (operands.scale * _LOG2_E)

        scores = scratch(weights_size, operands.scale)
        largest = filled(_row(queries, 0), -np.inf)
        total = filled(largest, 0)
        keys = visible_keys(head, first_query + used - 1)
        for first in range(0, keys, _BLOCK):
            count = min(keys - first, _BLOCK)
            _store_scores(head, first, count, queries, scores)
            store_registers(scores, count * _BAND, largest)  # which so becomes the decay of the earlier blocks
            largest = _masked_maximum(scores, count, head.visible + first_query - first, largest)
            for key in range(count + 1):
                store_registers(scores, key * _BAND, _row(scores, key) - largest)
            _exponentiate(scores, (count + 1) * _BAND)
            decay = _row(scores, count)
            added = filled(total, 0)
            for key in range(count):
                added = added + _row(scores, key)
            total = added + total * decay
            _add_values(head, first, count, scores, decay, results)

        for column in range(head.q.columns):
            store_registers(results, column * _BAND, _row(results, column) / total)
        for lane in range(used):
            out = pointer_to(tail(head.out.values, (first_query + lane) * head.out.stride))
            for column in range(head.q.columns):
                out[column] = results[column * _BAND + lane]

    return CpuForEach(attend_with_band)
