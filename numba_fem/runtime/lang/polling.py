"""Words that one block of a kernel publishes, and that others poll. They go through the cache that all share.

Each word is its own flag, so there is no fence and no counter: an earlier kernel fills the array with `MISSING`, and a
reader loads a word until it is something else. Blocks that wait for each other must be `cooperative`.
"""

from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.chunks import WORDS, global_address, shared_address
from numba_fem.runtime.lang.jit import Array, Real, Vec, emitted
from numba_fem.runtime.lang.reals import ptx
from numba_fem.runtime.lang.vec import VecType, pack, unpack

MISSING = 0xFFFFFFFF  # a NaN in every precision

_WORD = ir.IntType(32)
_WORD_BYTES = 4
_ONLY_COMPILED = "polling exists only in compiled GPU kernels"


def _publish(array: Any, *_: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, word: Any) -> None:
        place = global_address(context, builder, values, array, at, _WORD_BYTES)
        word = builder.select(builder.icmp_unsigned("==", word, _WORD(MISSING)), _WORD(MISSING >> 1), word)
        ptx(builder, ir.VoidType(), "st.relaxed.gpu.global.b32 [$0], $1;", "l,r", place, word, side_effect=True)

    return types.void, emit


@emitted(_publish)
def publish(array: Array, index: int, word: int) -> None:
    """Stores a word of reals. If it happens to be `MISSING`, it becomes another NaN."""
    raise TypeError(_ONLY_COMPILED)


def _poll_word(array: Any, _: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        place = global_address(context, builder, values, array, at, _WORD_BYTES)
        word = ptx(builder, _WORD, "ld.relaxed.gpu.global.b32 $0, [$1];", "=r,l", place, side_effect=True)
        return pack(builder, [word])

    return VecType(types.uint32, 1), emit


@emitted(_poll_word)
def poll_word(array: Array, index: int) -> Vec:
    raise TypeError(_ONLY_COMPILED)


def _poll_chunk(array: Any, _: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        place = global_address(context, builder, values, array, at)
        text = "ld.relaxed.gpu.global.v4.b32 {$0, $1, $2, $3}, [$4];"
        chunk = ptx(builder, ir.LiteralStructType([_WORD] * WORDS), text, "=r,=r,=r,=r,l", place, side_effect=True)
        return pack(builder, [builder.extract_value(chunk, index) for index in range(WORDS)])

    return VecType(types.uint32, WORDS), emit


@emitted(_poll_chunk)
def poll_chunk(array: Array, chunk: int) -> Vec:
    raise TypeError(_ONLY_COMPILED)


def _any_missing(words: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        def larger(a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned(">", a, b), a, b)

        return builder.icmp_unsigned("==", reduce(larger, unpack(builder, packed)), _WORD(MISSING))

    return types.boolean, emit


@emitted(_any_missing)
def any_missing(words: Vec) -> bool:
    raise TypeError(_ONLY_COMPILED)


def _viewed(array: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, pointer: Any, _: Any) -> Any:
        return builder.bitcast(pointer, context.get_data_type(like).as_pointer())

    return (types.CPointer(like), emit) if isinstance(array, types.CPointer) else None


@emitted(_viewed)
def viewed(pointer: Array, like: Real) -> Array:
    """The same memory, as items of the type of `like`."""
    raise TypeError(_ONLY_COMPILED)


def _in_a_register(shared: Any) -> Any:
    def emit(context: Any, builder: Any, room: Any) -> Any:
        start = shared_address(context, builder, room, shared, _WORD(0))
        start = ptx(builder, _WORD, "shfl.sync.idx.b32 $0, $1, 0, 31, -1;", "=r,r", start, side_effect=True)
        item = context.get_data_type(shared.dtype)
        return builder.addrspacecast(builder.inttoptr(start, item.as_pointer(3)), item.as_pointer())

    return types.CPointer(shared.dtype), emit


@emitted(_in_a_register)
def in_a_register(shared: Array) -> Array:
    """The start of an array in shared memory. Otherwise ptxas finds it anew before an access, from a slow register."""
    raise TypeError(_ONLY_COMPILED)


def _array_at(_: Any, like: Any) -> Any:
    kind = like.dtype

    def emit(context: Any, builder: Any, number: Any, _: Any) -> Any:
        item = context.get_data_type(kind)
        return builder.addrspacecast(builder.inttoptr(number, item.as_pointer(1)), item.as_pointer())

    return types.CPointer(kind), emit


@emitted(_array_at)
def array_at(address: int, like: Array) -> Array:
    """The device array that starts at a 64-bit address, with the items of `like`. Its owner must keep it alive."""
    raise TypeError(_ONLY_COMPILED)
