"""A user's mask for attention. It gives each score a bias: its own entry, or for a boolean 0 if True and else -inf."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.interop import borrowed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.functions import where
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Placeholder
from numba_fem.runtime.lang.reals import load_real
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.arguments import precision_of
from numba_nn.ops.broadcasting import BatchBroadcast, batch_broadcast, start_of_sequence
from numba_nn.ops.calls import Shape
from numba_nn.ops.heads import Head

BOOLEAN = np.dtype(np.uint8)  # as kernels see it


class AttentionMask(NamedTuple):
    """A mask that is broadcast to (sequences, heads, queries, keys). Steps count entries, and may be 0."""

    values: Array
    batch: BatchBroadcast
    head_step: int
    query_step: int
    key_step: int


def checked_mask(mask: Any) -> tuple[Any, Shape]:
    """Returns the mask, made 1 long on each axis along which it is broadcast already, and the shape that it had."""
    view = borrowed(mask, "mask")
    dtype = view.dtype if view.dtype == np.bool_ else precision_of(view.dtype)
    if dtype is None:
        raise InputError(f"mask must be booleans or reals, not {view.dtype}: for ones and zeros pass mask != 0")
    shape = tuple(view.shape)
    if view.strides is None:
        return mask, shape
    compact = tuple(count if step else min(count, 1) for count, step in zip(shape, view.strides, strict=True))
    if isinstance(view, DeviceArray):
        return view.corner(compact), shape
    return np.asarray(view[tuple(map(slice, compact))], dtype), shape


def broadcast_mask(values: Placeholder, shape: Shape, scores: Shape) -> AttentionMask:
    """Lays a contiguous mask of this shape over scores of shape (..., heads, queries, keys)."""
    inner = (1, 1, 1, *shape)[-3:]
    steps = [math.prod(inner[axis + 1 :]) if count > 1 else 0 for axis, count in enumerate(inner)]
    return AttentionMask(
        values=replace(values, dtype=BOOLEAN) if values.dtype == np.bool_ else values,
        batch=batch_broadcast("mask", shape, scores, len(scores) - 3),
        head_step=steps[0],
        query_step=steps[1],
        key_step=steps[2],
    )


@jitable
def mask_offset(mask: AttentionMask, sequence: int, head: int) -> int:
    """Returns where the entries for one head of one sequence start."""
    return start_of_sequence(mask.batch, sequence) + head * mask.head_step


@cache
def make_bias_reader(
    dtype: np.dtype[Any] | None, real: np.dtype[Any], height: int, row_step: int, tile: int, run: int, run_step: int
) -> Callable[..., Any]:
    """Builds read(mask, sequence, index of the head, head, query, key), which gives a thread's biases, if any.

    They are for `height` queries, `row_step` apart, by `tile` keys, in runs of `run` that start `run_step` apart.
    """
    if dtype is None:
        return _no_biases
    is_boolean = dtype == BOOLEAN
    as_real = real.type
    zero = as_real(0)
    hidden = as_real(-math.inf)

    @jitable
    def bias(index: int, args: tuple[AttentionMask, int, Head, int, int]) -> Vec:
        mask, offset, head, first_query, first_key = args
        query = min(first_query + index // tile * row_step, head.q.rows - 1)
        key = min(int32(first_key + index % tile // run * run_step + index % run), int32(head.k.rows - 1))
        entry = load_real(tail(mask.values, offset + query * mask.query_step), uint32(key * mask.key_step))
        if is_boolean:
            return vec(zero if entry else hidden)
        return vec(as_real(entry))

    biases = unrolled_map(bias, height * tile)

    @jitable
    def read_biases(mask: AttentionMask, sequence: int, index: int, head: Head, query: int, key: int) -> Vec:
        return biases(0, (mask, mask_offset(mask, sequence, index), head, query, key))

    return read_biases


@jitable
def _no_biases(mask: tuple[()], sequence: int, index: int, head: Head, query: int, key: int) -> tuple[()]:
    return ()


@jitable
def biased(scores: Vec, scale: Real, biases: Vec) -> Vec:
    """Returns scale scores + biases, and -inf where the bias is -inf, whatever the score."""
    return where(biases == -math.inf, biases, scores * scale + biases)
