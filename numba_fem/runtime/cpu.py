"""The CPU as a device: NumPy arrays, and kernels under `prange`."""

import os
import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import caching, cgutils, compiler, imputils, serialize
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime import cache as disk
from numba_fem.runtime.device import Device, Launch, Program, T
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Array, emitted
from numba_fem.runtime.kernel import ForEach, Kernel, Late, flattened, type_of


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
    name = "cpu"

    def pick(self, cpu: T, gpu: T) -> T:
        return cpu

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        return np.empty(size, dtype)

    def upload(self, array: NDArray[Any]) -> Array:
        return np.require(array, requirements=["C", "A"]).reshape(-1)

    def download(self, array: Array) -> NDArray[Any]:
        return np.asarray(array)

    def bind(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> Launch:
        flat = tuple(flattened(args))
        compiled = partial(_compile, kernel, type_of(args), type_of(flat))
        parallel = _Threads.usable
        bound = compiled(parallel)
        early = tuple(arg for arg in flat if not isinstance(arg, Late))

        def launch(late: tuple[Array, ...] = ()) -> None:
            entry = bound if parallel == _Threads.usable else compiled(False)  # bound before a fork
            with _Threads.one_launch_at_a_time:
                entry(count, early + late)

        return launch

    def program(self, launches: Sequence[Launch]) -> Program:
        return partial(self._call, launches)

    def _call(self, launches: Sequence[Launch], x: Array, out: Array) -> None:
        for name, array in (("x", x), ("out", out)):
            if not isinstance(array, np.ndarray):
                raise InputError(f"{name} is on cuda:{array.ordinal}, but the operator is on the cpu")
        direct = out.flags.c_contiguous and out.flags.aligned
        late = self.upload(x), out.reshape(-1) if direct else self.empty(out.size, out.dtype)
        for launch in launches:
            launch(late)
        if not direct:
            out[...] = late[1].reshape(out.shape)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        return work

    def synchronize(self) -> None:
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


@cache
def _compile(kernel: ForEach, nested: Any, flat: Any, parallel: bool) -> Callable[..., None]:
    body, regrouped = kernel.source, _regrouping(nested)

    def over_items(count: int, args: tuple[Any, ...]) -> None:
        for item in numba.prange(count):  # type: ignore[attr-defined, unused-ignore]
            body(np.int64(item), *regrouped(args))

    over_items.__qualname__ = f"{body.__module__}.{body.__qualname__}.{'in_parallel' if parallel else 'in_turn'}"
    dispatcher: Any = numba.njit(over_items, parallel=parallel, nogil=True, no_cfunc_wrapper=True)
    dispatcher._cache = _DiskCache(body.__module__, f"{over_items.__qualname__}{nested}")
    entry: Callable[..., None] = dispatcher.compile((numba.int64, flat))
    _dispatchers.append(dispatcher)
    return entry


_dispatchers: list[Any] = []  # each owns the machine code of its entry point


def _regrouping(nested: Any) -> Callable[..., Any]:
    """`prange` cannot take tuples within tuples, so arguments enter it flat and are put together again inside."""

    def build(context: Any, builder: Any, kind: Any, leaves: Iterator[Any]) -> Any:
        if not isinstance(kind, numba.types.BaseTuple):
            return next(leaves)
        return context.make_tuple(builder, kind, [build(context, builder, item, leaves) for item in kind])

    def emit(context: Any, builder: Any, flat: Any) -> Any:
        regrouped = build(context, builder, nested, iter(cgutils.unpack_tuple(builder, flat)))
        return imputils.impl_ret_borrowed(context, builder, nested, regrouped)

    return emitted(lambda flat: (nested, emit))(lambda flat: None)


class _DiskCache(caching.NullCache):
    """Puts our cache behind a Numba dispatcher."""

    def __init__(self, module: str, name: str) -> None:
        self.module, self.name = module, name

    def _key(self, signature: Any, context: Any) -> object:
        return self.name, str(signature), context.codegen().magic_tuple()

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = disk.read(self.module, self._key(signature, context))
        if stored is None:
            return None
        context.refresh()
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            disk.write(self.module, self._key(signature, result.target_context), serialize.dumps(result._reduce()))


CPU = Cpu()
