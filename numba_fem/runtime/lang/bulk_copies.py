"""Bulk copies to shared memory, which the copy engine makes while the threads work, and the barriers that await them.

Such a barrier (an mbarrier) takes 8 bytes of shared memory, and is named by its index in those units. Its phase ends
when its arrivals have come, and the bytes that they announced. The first phase has parity 0, and the next has 1.
"""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.chunks import global_address, shared_address
from numba_fem.runtime.lang.fetching import statement
from numba_fem.runtime.lang.jit import Array, Real, emitted, jitable
from numba_fem.runtime.lang.reals import ptx

BULK_COPIES = (9, 0)  # the least compute capability
BARRIER_BYTES = 8

_WORD = ir.IntType(32)
_LONG = ir.IntType(64)
_ONLY_COMPILED = "bulk copies and their barriers exist only in compiled GPU kernels"


def on_barrier(text: str) -> Any:
    """The definition of a statement on (shared, barrier, *numbers)."""

    def definition(shared: Any, _: Any, *kinds: Any) -> Any:
        def emit(context: Any, builder: Any, room: Any, at: Any, *numbers: Any) -> None:
            operands = [shared_address(context, builder, room, shared, at, BARRIER_BYTES)]
            operands += [context.cast(builder, *pair, types.uint32) for pair in zip(numbers, kinds, strict=True)]
            ptx(builder, ir.VoidType(), text, "r," * len(operands) + "~{memory}", *operands, side_effect=True)

        return types.void, emit

    return definition


@emitted(on_barrier("mbarrier.init.shared::cta.b64 [$0], $1;"))
def start_barrier(shared: Array, barrier: int, arrivals: int) -> None:
    """Makes a barrier. `show_to_copy_engine` and a barrier of the block must come before its first use."""
    raise TypeError(_ONLY_COMPILED)


@emitted(lambda: statement("fence.proxy.async.shared::cta;"))
def show_to_copy_engine() -> None:
    """Orders this thread's accesses of shared memory before later ones by the copy engine or the tensor cores."""
    raise TypeError(_ONLY_COMPILED)


@emitted(on_barrier("mbarrier.arrive.shared::cta.b64 _, [$0];"))
def arrive(shared: Array, barrier: int) -> None:
    raise TypeError(_ONLY_COMPILED)


@emitted(on_barrier("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$0], $1;"))
def arrive_expecting(shared: Array, barrier: int, nbytes: int) -> None:
    """Arrives, and announces the bytes that copies will bring in this phase."""
    raise TypeError(_ONLY_COMPILED)


def _has_ended(shared: Any, _: Any, kind: Any) -> Any:
    def emit(context: Any, builder: Any, room: Any, at: Any, parity: Any) -> Any:
        barrier = shared_address(context, builder, room, shared, at, BARRIER_BYTES)
        parity = context.cast(builder, parity, kind, types.uint32)
        text = (
            "{ .reg .pred ended; mbarrier.try_wait.parity.shared::cta.b64 ended, [$1], $2; selp.u32 $0, 1, 0, ended; }"
        )
        ended = ptx(builder, _WORD, text, "=r,r,r,~{memory}", barrier, parity, side_effect=True)
        return builder.icmp_unsigned("!=", ended, _WORD(0))

    return types.boolean, emit


@emitted(_has_ended)
def has_ended(shared: Array, barrier: int, parity: int) -> bool:
    """Whether the latest phase of this parity has ended. It may wait a little for that."""
    raise TypeError(_ONLY_COMPILED)


@jitable
def await_phase(shared: Array, barrier: int, parity: int) -> None:
    while not has_ended(shared, barrier, parity):
        pass


def _stream_chunks(shared: Any, _: Any, array: Any, size: Any, *__: Any) -> Any:
    def emit(
        context: Any, builder: Any, room: Any, to: Any, values: Any, nbytes: Any, barrier: Any, share: Any
    ) -> None:
        policy = "createpolicy.fractional.L2::evict_first.L2::evict_unchanged.b64 $0, $1;"
        operands = (
            shared_address(context, builder, room, shared, to),
            global_address(context, builder, values, array, _WORD(0)),
            context.cast(builder, nbytes, size, types.uint32),
            shared_address(context, builder, room, shared, barrier, BARRIER_BYTES),
            ptx(builder, _LONG, policy, "=l,f", share),
        )
        copy = "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        text = f"{copy} [$0], [$1], $2, [$3], $4;"
        ptx(builder, ir.VoidType(), text, "r,l,r,r,l,~{memory}", *operands, side_effect=True)

    return types.void, emit


@emitted(_stream_chunks)
def stream_chunks(shared: Array, place: int, array: Array, nbytes: int, barrier: int, dropped: Real) -> None:
    """Starts to copy an array's first chunks, which the barrier counts. The cache drops a share of them first."""
    raise TypeError(_ONLY_COMPILED)


def _prefetch_chunks(array: Any, _: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, nbytes: Any) -> None:
        operands = (
            global_address(context, builder, values, array, at),
            context.cast(builder, nbytes, size, types.uint32),
        )
        ptx(builder, ir.VoidType(), "cp.async.bulk.prefetch.L2.global [$0], $1;", "l,r", *operands, side_effect=True)

    return types.void, emit


@emitted(_prefetch_chunks)
def prefetch_chunks(array: Array, first: int, nbytes: int) -> None:
    """Asks for whole chunks, into the cache that all multiprocessors share."""
    raise TypeError(_ONLY_COMPILED)


def _sync_first(threads: Any) -> Any:
    return statement(f"bar.sync 1, {threads.literal_value};") if isinstance(threads, types.IntegerLiteral) else None


@emitted(_sync_first)
def sync_first(threads: int) -> None:
    """`syncthreads` for the block's first `threads`, a constant. The warp after them is free to start copies."""
    raise TypeError(_ONLY_COMPILED)
