"""What comes before attention: the norms and RoPE on q and k, and the append of k and v to the KV cache."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Real, Vec, divide, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.reductions import added
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, reciprocal, total
from numba_nn.ops.fragments import FragmentLayout, fragment_reader, fragment_writer
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, layer_norm_weights
from numba_nn.ops.matrix import Matrix, absent, as_row
from numba_nn.ops.online_softmax import head_layout
from numba_nn.ops.reductions import plus, warp_reduce
from numba_nn.ops.rope_kernels import turned_pair
from numba_nn.ops.rows import make_row_locator
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.weights import AttentionWeights, head_size

PADDING = -1  # the sequence of a row that holds no token

_FLOAT32 = np.dtype(np.float32)
_ZERO = np.float32(0)


class NewTokens(NamedTuple):
    """The tokens that join a cache. Row r of `qkv` is at positions[r] of sequences[r]."""

    qkv: Matrix
    sequences: Array
    positions: Array
    heads: int
    kv_heads: int
    head_size: int  # padded
    query_norm: LayerNormWeights  # its weight may be `absent`
    key_norm: LayerNormWeights


def new_tokens(
    config: Config, qkv: Matrix, sequences: Array, positions: Array, weights: AttentionWeights, cache: KVCache
) -> NewTokens:
    no_norm = layer_norm_weights(absent(cache.rotations), absent(cache.rotations), 0)
    return NewTokens(
        qkv=qkv,
        sequences=sequences,
        positions=positions,
        heads=config.heads,
        kv_heads=config.kv_heads,
        head_size=head_size(config),
        query_norm=weights.query_norm or no_norm,
        key_norm=weights.key_norm or no_norm,
    )


def launch(device: Device, new: NewTokens, cache: KVCache) -> Launch:
    """Binds the kernel. The queries change in place, and are skipped if there is neither a norm nor RoPE."""
    first_head = 0 if new.query_norm.weight.columns or cache.rotations.columns else new.heads
    heads = new.heads + 2 * new.kv_heads - first_head
    if device.pick(True, False):
        return device.bind(_CPU_KERNEL, new.qkv.rows, first_head, heads, new, cache)
    layout = head_layout(new.head_size)
    kernel = _gpu_kernel(layout, cache.keys.values.dtype)
    return device.bind(kernel, layout.blocks(new.qkv.rows * heads), first_head, heads, new, cache)


@jitable
def head_in(matrix: Matrix, row: int, head: int, size: int) -> Matrix:
    """Views one head of one row."""
    return as_row(tail(matrix.values, row * matrix.stride + head * size), size, 1)


@jitable
def _target(new: NewTokens, cache: KVCache, row: int, head: int, cache_row: int) -> Matrix:
    """Returns where a head of qkv goes: a query stays, and keys and values go to the cache."""
    if head < new.heads:
        return head_in(new.qkv, row, head, new.head_size)
    if head < new.heads + new.kv_heads:
        return head_in(cache.keys, cache_row, head - new.heads, new.head_size)
    return head_in(cache.values, cache_row, head - new.heads - new.kv_heads, new.head_size)


@jitable
def _inverse_rms(sum_of_squares: Real, norm: LayerNormWeights) -> Real:
    return reciprocal(math.sqrt(sum_of_squares * reciprocal(np.float32(int32(norm.weight.columns))) + norm.eps))


@jitable
def _append_head(row: int, head: int, new: NewTokens, cache: KVCache) -> None:
    position = load(new.positions, row, 1)[0]
    source = head_in(new.qkv, row, head, new.head_size).values
    target = _target(new, cache, row, head, load(new.sequences, row, 1)[0] * cache.capacity + position).values
    for index in range(new.head_size):
        store_real(target, index, load_real(source, index))
    if head >= new.heads + new.kv_heads:
        return

    norm = new.query_norm if head < new.heads else new.key_norm
    if norm.weight.columns:
        sum_of_squares = _ZERO
        for index in range(norm.weight.columns):
            sum_of_squares = added(sum_of_squares, load_real(target, index) * load_real(target, index))
        factor = _inverse_rms(sum_of_squares, norm)
        for index in range(norm.weight.columns):
            store_real(target, index, load_real(target, index) * factor * load_real(norm.weight.values, index))
    rotation = tail(cache.rotations.values, position * cache.rotations.stride)
    for pair in range(cache.rotations.columns // 2):
        cos_and_sin = load(rotation, pair, 2)
        store(target, pair, turned_pair(load(target, pair, 2), cos_and_sin[0], cos_and_sin[1]))


def _append_on_cpu(row: int, first_head: int, heads: int, new: NewTokens, cache: KVCache) -> None:
    for head in range(first_head, first_head + heads):
        _append_head(row, head, new, cache)


_CPU_KERNEL = CpuForEach(_append_on_cpu)


@cache
def make_head_encoder(layout: FragmentLayout) -> Callable[[Vec, LayerNormWeights, Vec, Matrix, Vec], Vec]:
    """Builds encode(fragment, norm, gamma, rotations, rotation): a head's norm and RoPE. A whole warp must call it.

    `gamma` and `rotation` are the fragments of the norm's weight and of the position's row.
    """
    group_sum = warp_reduce(plus, layout.threads)

    @jitable
    def turn_pair(pair: int, args: tuple[Vec, Vec]) -> Vec:
        fragment, rotation = args
        return turned_pair(part(fragment, pair, 2), rotation[2 * pair], rotation[2 * pair + 1])

    turn = unrolled_map(turn_pair, layout.items // 2)

    @jitable
    def encode(fragment: Vec, norm: LayerNormWeights, gamma: Vec, rotations: Matrix, rotation: Vec) -> Vec:
        if norm.weight.columns:
            fragment = fragment * _inverse_rms(group_sum(total(fragment * fragment)), norm) * gamma
        return turn(0, (fragment, rotation)) if rotations.columns else fragment

    return encode


@cache
def _gpu_kernel(layout: FragmentLayout, dtype: np.dtype[Any]) -> Blocks:
    locate = make_row_locator(layout)
    read = fragment_reader(layout, dtype)
    read_singles = fragment_reader(layout, _FLOAT32)
    write = fragment_writer(layout, dtype)
    encode = make_head_encoder(layout)

    @cuda.jit
    def append_to_cache(first_head: int, heads: int, new: NewTokens, cache: KVCache) -> None:
        """A group of lanes takes one head of one token. Groups past the last token only take part in the shuffles."""
        item, place = locate()
        row, head = divide(item, heads)
        head += first_head
        is_inside = row < new.qkv.rows
        await_earlier()
        sequence = load(new.sequences, row, 1)[0] if is_inside else PADDING
        position = load(new.positions, row, 1)[0] if is_inside else 0
        fragment = read(head_in(new.qkv, row, head, new.head_size if is_inside else 0), 0, place)
        norm = new.query_norm if head < new.heads else new.key_norm
        gamma = read_singles(norm.weight, 0, place)
        encoded = encode(fragment, norm, gamma, cache.rotations, read_singles(cache.rotations, position, place))
        if sequence != PADDING:
            target = _target(new, cache, row, head, sequence * cache.capacity + position)
            write(target, 0, place, encoded if head < new.heads + new.kv_heads else fragment)

    return Blocks(append_to_cache, (layout.block_threads,))
