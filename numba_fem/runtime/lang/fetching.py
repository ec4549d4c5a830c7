"""Reads that a thread starts and does not wait for: prefetches, and a GPU's copies to shared memory."""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import call_external
from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, global_address, shared_address
from numba_fem.runtime.lang.jit import Array, emitted, jitable, targets_gpu
from numba_fem.runtime.lang.reals import ptx

ASYNC_COPIES = (8, 0)  # the least compute capability for the copies

_LINE_BYTES = 64  # of a CPU's cache
_WORD = ir.IntType(32)
_LONG = ir.IntType(64)
_ONLY_COMPILED = "such copies exist only in compiled GPU kernels"


def _copy(nbytes: int, shared: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, room: Any, to: Any, values: Any, at: Any, is_wanted: Any) -> None:
        origin = global_address(context, builder, values, array, at, nbytes)
        size = builder.select(is_wanted, _WORD(nbytes), _WORD(0))
        operands = shared_address(context, builder, room, shared, to, nbytes), origin, size
        text = f"cp.async.{'cg' if nbytes == CHUNK_BYTES else 'ca'}.shared.global [$0], [$1], {nbytes}, $2;"
        ptx(builder, ir.VoidType(), text, "r,l,r,~{memory}", *operands, side_effect=True)

    return types.void, emit


@emitted(lambda shared, _, array, *__: _copy(CHUNK_BYTES, shared, array))
def copy_chunk(shared: Array, place: int, array: Array, source: int, wanted: bool) -> None:
    """Starts to copy a chunk to shared memory, or zeros if it is not `wanted`, and then `source` is not read."""
    raise TypeError(_ONLY_COMPILED)


@emitted(lambda shared, _, array, *__: _copy(array.dtype.bitwidth // 8, shared, array))
def copy_item(shared: Array, place: int, array: Array, source: int, wanted: bool) -> None:
    """Like `copy_chunk`, for one float32 or float64. Both indices count items."""
    raise TypeError(_ONLY_COMPILED)


def _prefetch(array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> None:
        place = builder.bitcast(address(context, builder, values, array, at), ir.IntType(8).as_pointer())
        if targets_gpu(context):
            number = builder.ptrtoint(place, _LONG)
            ptx(builder, ir.VoidType(), "prefetch.global.L2 [$0];", "l", number, side_effect=True)
            return
        operands = place, _WORD(0), _WORD(3), _WORD(1)  # to read, into every cache, as data
        call_external(builder, "llvm.prefetch.p0", ir.VoidType(), operands)

    return types.void, emit


@emitted(_prefetch)
def prefetch(array: Array, index: int) -> None:
    """Asks for the cache line of array[index]. On a GPU it comes to the cache that all multiprocessors share."""


@jitable
def prefetch_range(array: Array, start: int, stop: int) -> None:
    for index in range(start, stop, _LINE_BYTES // array.itemsize):
        prefetch(array, index)


def statement(text: str) -> Any:
    """The definition of a function that is one PTX statement, across which no memory access moves."""

    def emit(context: Any, builder: Any, *_: Any) -> None:
        ptx(builder, ir.VoidType(), text, "~{memory}", side_effect=True)

    return types.void, emit


@emitted(lambda: statement("cp.async.commit_group;"))
def close_copies() -> None:
    """Makes a group of this thread's copies since the last group."""
    raise TypeError(_ONLY_COMPILED)


def _await_copies(left: Any) -> Any:
    return statement(f"cp.async.wait_group {left.literal_value};") if isinstance(left, types.IntegerLiteral) else None


@emitted(_await_copies)
def await_copies(left: int) -> None:
    """Waits for all but this thread's last `left` groups, a constant. Other threads see them after a barrier."""
    raise TypeError(_ONLY_COMPILED)
