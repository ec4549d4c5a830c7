"""The CPU as a device: NumPy arrays, and kernels under `prange`."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.compiler.for_cpu import Loop, in_parallel, loop_address
from numba_fem.runtime.device.base import Device, Launch, Program, StreamLock, T
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host import memory as host_memory
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Kernel
from numba_fem.runtime.system import after_fork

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
        packed = Packed(args)
        loop = loop_address(kernel, packed.layout.kinds)
        threaded = count > 1 and kernel.threaded

        def launch(late: tuple[Array, ...] = ()) -> None:
            with _one_launch_at_a_time:
                packed.supply(late)
                if threaded and _has_threads:
                    in_parallel()(loop, count, packed.address)
                else:
                    Loop(loop)(0, count, packed.address)

        return launch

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
