"""Sums and maxima within one thread: over a Vec on a GPU, and in loops that the CPU's compiler may vectorise."""

import math
from typing import Any

import numpy as np
from numba import types

from numba_fem.runtime.lang.jit import Real, Vec, emitted, targets_gpu
from numba_fem.runtime.lang.reals import ptx
from numba_fem.runtime.lang.vec import as_vec, pack, unpack


def _in_any_order(first: Any, second: Any) -> Any:
    def emit(context: Any, builder: Any, a: Any, b: Any) -> Any:
        flags = ["contract"] if targets_gpu(context) else ["contract", "reassoc", "nsz"]
        return builder.fadd(a, b, flags=flags)

    return (first, emit) if first == second else None


@emitted(_in_any_order)
def added(a: Real, b: Real) -> Real:
    """a + b, where the order of a loop's terms is left to the CPU's compiler."""
    return a + b


def _greater(context: Any, builder: Any, a: Any, b: Any) -> Any:
    if targets_gpu(context):
        registers = "=f,f,f" if str(a.type) == "float" else "=d,d,d"
        return ptx(builder, a.type, f"max.{a.type.intrinsic_name} $0, $1, $2;", registers, a, b)
    flags = ["nnan", "nsz"]
    return builder.select(builder.fcmp_ordered(">", a, b, flags=flags), a, b, flags=flags)


@emitted(lambda first, second: (first, _greater) if first == second and isinstance(first, types.Float) else None)
def larger(a: Real, b: Real) -> Real:
    """The maximum, in one instruction. If one of the two is NaN, the result may be either."""
    return np.fmax(a, b)


def _largest(vector: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        entries = unpack(builder, packed)
        while len(entries) > 1:
            entries = entries[2:] + [_greater(context, builder, *entries[:2])]
        return entries[0]

    return vector.item, emit


@emitted(_largest)
def largest(vector: Vec) -> Real:
    return np.fmax.reduce(np.asarray(vector), initial=-math.inf)


def _leading(vector: Any, count: Any, filler: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, used: Any, number: Any) -> Any:
        other = context.cast(builder, number, filler, vector.item)
        entries = []
        for index, entry in enumerate(unpack(builder, packed)):
            is_used = builder.icmp_signed(">", used, used.type(index))
            entries.append(builder.select(is_used, entry, other))
        return pack(builder, entries)

    return vector, emit


@emitted(_leading)
def leading(vector: Vec, count: int, filler: float) -> Vec:
    """The first `count` entries, and `filler` in place of the others."""
    return as_vec(np.where(np.arange(len(vector)) < count, vector, vector.dtype.type(filler)))
