"""The CPU as a device: NumPy arrays, and kernels under `prange`."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.compiler.for_cpu import Loop, in_parallel, loop_address
from numba_fem.runtime.device.base import Device, Launch, Program, StreamLock, T
from numba_fem.runtime.device.cpu_chain import COUNTER_WORDS, TAKE_STEPS
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host import memory as host_memory
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Kernel
from numba_fem.runtime.system import address_of_yield, after_fork

_ITEMS_PER_CHAIN = 1 << 15  # between chains, Python can take an interrupt, and another thread can launch

# Numba's fallback thread pool aborts the process when two threads enter it. Each launch uses every core anyway.
_one_launch_at_a_time = threading.Lock()
_has_threads = True


def _reset_threads() -> None:
    """OpenMP kills a forked child that uses its parent's threads, which hangs a `multiprocessing.Pool`."""
    global _one_launch_at_a_time, _has_threads
    _one_launch_at_a_time = threading.Lock()
    with suppress(ValueError):  # no threads were started
        _has_threads = numba.threading_layer() != "omp"


after_fork(_reset_threads)


class _BoundLoop:
    """A kernel with its arguments bound."""

    def __init__(self, kernel: ForEach, count: int, args: tuple[Any, ...]) -> None:
        self.packed = Packed(args)
        self.loop = loop_address(kernel, self.packed.layout.kinds)
        self.count = count
        self.threaded = count > 1 and kernel.threaded

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        with _one_launch_at_a_time:
            self.packed.supply(late)
            if self.threaded and _has_threads:
                in_parallel()(self.loop, self.count, self.packed.address)
            else:
                Loop(self.loop)(0, self.count, self.packed.address)


class _LoopChain:
    """Loops that run in order in one parallel region. Only one thread at a time may call it."""

    def __init__(self, device: Device, steps: list[_BoundLoop]) -> None:
        self._steps = steps  # which own the arguments
        rows = [(step.loop, step.count, step.packed.address, 1 if step.threaded else step.count) for step in steps]
        self._counters = np.empty(len(steps) * COUNTER_WORDS, np.int64)
        threads = numba.config.NUMBA_NUM_THREADS
        args = threads, np.array(rows, np.int64).reshape(-1), self._counters, address_of_yield()
        self._take_steps = device.bind(TAKE_STEPS, threads, *args)

    def __call__(self, late: tuple[Array, ...] = ()) -> None:
        self._counters.fill(0)
        self._take_steps()


def _chains_of(device: Device, loops: Iterable[Any]) -> Iterator[_LoopChain]:
    steps = []
    items = 0
    for loop in loops:
        steps.append(loop)
        items += loop.count
        if items >= _ITEMS_PER_CHAIN:
            yield _LoopChain(device, steps)
            steps = []
            items = 0
    if steps:
        yield _LoopChain(device, steps)


class Cpu(Device):
    name = "cpu"
    model = "cpu"

    def pick(self, cpu: T, gpu: T) -> T:
        return cpu

    def thread_count(self) -> int:
        """The threads that a launch from this thread has, and so those that a library may use."""
        threads: Any = numba
        return int(threads.get_num_threads()) if _has_threads else 1

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return np.empty(size, dtype)

    def clear(self, array: Array) -> None:
        array.fill(0)

    def upload(self, array: NDArray[Any]) -> Array:
        flags = array.flags
        return (array if flags.c_contiguous and flags.aligned else array.copy()).reshape(-1)

    def overwrite(self, target: Array, array: NDArray[Any]) -> None:
        target[: array.size] = array.reshape(-1)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def registered(self, array: NDArray[Any]) -> Array:
        return array

    def bind(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> Launch:
        assert isinstance(kernel, ForEach)
        return _BoundLoop(kernel, count, args)

    def chained(self, launches: Sequence[Launch]) -> Callable[[], None]:
        joined: list[Launch] = []
        for are_loops, run in groupby(launches, lambda launch: isinstance(launch, _BoundLoop)):
            members = list(run)
            joined += _chains_of(self, members) if are_loops else members
        return super().chained(joined)

    def program(self, launches: Sequence[Launch], stream_lock: StreamLock | None = None) -> Program:
        if stream_lock is None:
            return partial(self._call, launches)

        def under_lock(x: Array, out: Array, *more: Array) -> None:
            with stream_lock.lock:
                self._call(launches, x, out, *more)

        return under_lock

    def _call(self, launches: Sequence[Launch], x: Array, out: Array, *more: Array) -> None:
        if not isinstance(x, np.ndarray):
            raise self.elsewhere("x", x)
        if not isinstance(out, np.ndarray):
            raise self.elsewhere("out", out)

        flags = out.flags
        direct = flags.c_contiguous and flags.aligned
        target = out.reshape(-1) if direct else self.empty(out.size, out.dtype)
        late: tuple[Array, ...] = self.upload(x), target
        if more:
            late += tuple(map(self.upload, more))
        for launch in launches:
            launch(late)
        if not direct:
            out[...] = target.reshape(out.shape)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return work

    def synchronize(self, every_stream: bool = False) -> None:
        """A launch on the CPU has ended when it returns."""

    def memory(self) -> tuple[int, int]:
        room = host_memory.room()
        return room.free, room.total

    def too_large(self, needed: int, purpose: str) -> InputError:
        error = super().too_large(needed, purpose)
        limit = host_memory.room().limit
        return InputError(f"{error} under {limit}") if limit else error


CPU = Cpu()
