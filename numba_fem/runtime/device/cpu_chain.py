"""Many short CPU launches in one parallel region, with no Python and no waking of threads between them.

Each thread claims items of the current launch until none is left, and waits until all are done. It waits only for
items that a running thread has claimed, so the chain ends however few of the threads get a core.
"""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.for_cpu import call_loop
from numba_fem.runtime.lang.access import address, load
from numba_fem.runtime.lang.jit import Array, emitted, jitable
from numba_fem.runtime.lang.kernel import CpuForEach

# A step of a chain: the address of its loop, its items, the address of its arguments, and the least items of a claim.
STEP_WORDS = 4
COUNTER_WORDS = 8  # a step's counts of claimed and of finished items have a cache line to themselves

_SPINS = 4096  # looks at a counter, a few microseconds in all, before a thread starts to offer its core to others
_ONLY_COMPILED = "chains exist only in compiled CPU kernels"


def _emit_add(context: Any, builder: Any, counters: Any, at: Any, amount: Any) -> Any:
    return builder.atomic_rmw("add", address(context, builder, counters, types.int64[::1], at), amount, "acq_rel")


@emitted(lambda *_: (types.int64, _emit_add))
def _add_and_publish(counters: Array, index: int, amount: int) -> int:
    """Returns the old count. A thread that reads the new one also sees all that this thread wrote before."""
    raise TypeError(_ONLY_COMPILED)


def _emit_read(context: Any, builder: Any, counters: Any, at: Any) -> Any:
    return builder.load_atomic(address(context, builder, counters, types.int64[::1], at), "acquire", 8)


@emitted(lambda *_: (types.int64, _emit_read))
def _published(counters: Array, index: int) -> int:
    raise TypeError(_ONLY_COMPILED)


def _emit_call(context: Any, builder: Any, function: Any) -> None:
    builder.call(builder.inttoptr(function, ir.FunctionType(ir.IntType(32), []).as_pointer()), [])


@emitted(lambda _: (types.void, _emit_call))
def _call_without_arguments(function: int) -> None:
    raise TypeError(_ONLY_COMPILED)


@jitable
def _wait_for(counters: Array, index: int, count: int, give_way: int) -> None:
    spins = 0
    while _published(counters, index) < count:
        spins += 1
        if spins > _SPINS:
            _call_without_arguments(give_way)


def _take_steps(thread: int, threads: int, steps: Array, counters: Array, give_way: int) -> None:
    """A claim is a share of what is left, so that the threads start on long runs of items and end together."""
    for index in range(steps.size // STEP_WORDS):
        step = load(steps, index, STEP_WORDS)
        loop, count, packed, least = step[0], step[1], step[2], step[3]
        claimed = index * COUNTER_WORDS
        finished = claimed + 1
        while _published(counters, claimed) < count:
            share = max((count - _published(counters, claimed)) // (2 * threads - 1), least)
            start = _add_and_publish(counters, claimed, share)
            stop = min(start + share, count)
            if start < stop:
                call_loop(loop, start, stop, packed)
                _add_and_publish(counters, finished, stop - start)
        _wait_for(counters, finished, count, give_way)


TAKE_STEPS = CpuForEach(_take_steps)
