"""The CPU as a device: NumPy arrays, and kernels under `prange`."""

import os
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.cpu_compiler import Loop, in_parallel, loop_address
from numba_fem.runtime.device import Device, Launch, Program, T, Turns
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Kernel, kinds_of
from numba_fem.runtime.packing import Packed


class _Threads:
    # Numba's fallback thread pool aborts the process when two threads enter it. Each launch uses every core anyway.
    one_launch_at_a_time = threading.Lock()
    usable = True

    @classmethod
    def after_fork(cls) -> None:
        """OpenMP kills a forked child that uses its parent's threads, which hangs a `multiprocessing.Pool`."""
        cls.one_launch_at_a_time = threading.Lock()
        with suppress(ValueError):  # no threads were started
            cls.usable = numba.threading_layer() != "omp"


os.register_at_fork(after_in_child=_Threads.after_fork)


class Cpu(Device):
    name = model = "cpu"

    def pick(self, cpu: T, gpu: T) -> T:
        return cpu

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
        loop, packed = loop_address(kernel, kinds_of(args)), Packed(args)
        threaded = count > 1 and kernel.threaded

        def launch(late: tuple[Array, ...] = ()) -> None:
            with _Threads.one_launch_at_a_time:
                packed.supply(late)
                if threaded and _Threads.usable:
                    in_parallel()(loop, count, packed.address)
                else:
                    Loop(loop)(0, count, packed.address)

        return launch

    def program(self, launches: Sequence[Launch], turns: Turns | None = None) -> Program:
        if turns is None:
            return partial(self._call, launches)

        def in_turn(x: Array, out: Array, *more: Array) -> None:
            with turns.lock:
                self._call(launches, x, out, *more)

        return in_turn

    def _call(self, launches: Sequence[Launch], x: Array, out: Array, *more: Array) -> None:
        if not (isinstance(x, np.ndarray) and isinstance(out, np.ndarray)):
            raise self.elsewhere("out", out) if isinstance(x, np.ndarray) else self.elsewhere("x", x)
        flags = out.flags
        direct = flags.c_contiguous and flags.aligned
        late: tuple[Array, ...] = self.upload(x), out.reshape(-1) if direct else self.empty(out.size, out.dtype)
        if more:
            late += tuple(map(self.upload, more))
        for launch in launches:
            launch(late)
        if not direct:
            out[...] = late[1].reshape(out.shape)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return work

    def synchronize(self, every_stream: bool = False) -> None:
        """A launch on the CPU has ended when it returns."""

    def memory(self) -> tuple[int, int]:
        free = total = 1 << 62  # where the system does not say, NumPy's MemoryError has the last word
        with suppress(AttributeError, ValueError, OSError):
            free = total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        with suppress(OSError, KeyError):
            free = 1024 * _numbers_in("/proc/meminfo")["MemAvailable:"]
        with suppress(OSError, KeyError, ValueError):  # a container's limit, which is "max" if there is none
            limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
            free, total = min(free, limit - _numbers_in("/sys/fs/cgroup/memory.stat")["anon"]), min(total, limit)
        return free, total


def _numbers_in(path: str) -> dict[str, int]:
    return {words[0]: int(words[1]) for words in map(str.split, Path(path).read_text().splitlines())}


CPU = Cpu()
