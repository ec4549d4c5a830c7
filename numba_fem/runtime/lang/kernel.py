"""The two kinds of kernel. A device compiles them for the types of the arguments that they are bound to."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import from_dtype, types

from numba_fem.runtime.compiler.nvidia import cuda
from numba_fem.runtime.dtypes import is_bfloat16
from numba_fem.runtime.lang.jit import jitable, name_by_closure
from numba_fem.runtime.lang.reals import BFLOAT16, FLOAT16

_SCHEDULERS = 4  # per multiprocessor

Configuration = tuple[int, int, tuple[Any, ...]]  # of a launch on a GPU: blocks, threads, and the arguments of `on_gpu`


class ForEach:
    """Work on independent items: `body(item, *args)` runs under `prange` on the CPU, and a thread per item on a GPU.

    Work between calls of BLAS is not `threaded` on the CPU: the threads of BLAS spin, and would stall Numba's.
    """

    cooperative = False

    def __init__(self, body: Callable[..., None], bounds: tuple[int, ...] = (128,), threaded: bool = True) -> None:
        self.source = jitable(body)
        self.bounds = bounds
        self.threaded = threaded

        def thread_per_item(count: int, args: tuple[Any, ...]) -> None:
            item = cuda.grid(1)
            if item < count:
                body(item, *args)

        thread_per_item.__qualname__ = body.__qualname__  # the name that profilers show
        self.on_gpu = cuda.jit(thread_per_item)

    def configure(self, count: int, args: tuple[Any, ...], multiprocessors: int = 1) -> Configuration:
        """A few items are spread thinly, so that those with long loops do not wait for each other in one warp."""
        threads = min(count // (_SCHEDULERS * multiprocessors) + 1, self.bounds[0])
        blocks = -(-count // threads)
        return blocks, threads, (count, args)


class CpuForEach(ForEach):
    """A `ForEach` that is only ever given to the CPU: the CPU's form of an operation, or work on host arrays."""


class Blocks:
    """A `@cuda.jit` kernel whose threads cooperate, launched with one block per item. It has no CPU form.

    `bounds` is the threads per block and, optionally, how many blocks a multiprocessor must have registers for.
    The blocks of a `cooperative` kernel may wait for each other: the driver runs them all at once, or refuses.
    """

    def __init__(self, kernel: Any, bounds: tuple[int, ...], cooperative: bool = False) -> None:
        self.cooperative = cooperative
        self.source = kernel.py_func
        self.bounds = bounds
        self.on_gpu = kernel
        name_by_closure(self.source)

    def configure(self, count: int, args: tuple[Any, ...], multiprocessors: int = 1) -> Configuration:
        return count, self.bounds[0], args


Kernel = ForEach | Blocks


@dataclass(frozen=True)
class Placeholder:
    """Stands for a flat array that each call of a launch supplies.

    Placeholders take the call's arrays in turn, or each takes array `which` from entry `start` on.
    """

    size: int
    dtype: np.dtype[Any]
    which: int | None = None
    start: int = 0


def flattened(args: tuple[Any, ...]) -> list[Any]:
    leaves = []
    for arg in args:
        if isinstance(arg, tuple):
            leaves += flattened(arg)
        else:
            leaves.append(arg)
    return leaves


def kinds_of(argument: Any) -> Any:
    """What the code of a kernel depends on in an argument: an int, a NumPy scalar, a flat array, or a tuple of these.

    Making and hashing Numba's own types would take most of a small set-up's time.
    """
    if isinstance(argument, tuple):
        return type(argument), tuple(map(kinds_of, argument))
    if isinstance(argument, int | np.generic):
        return np.int64 if isinstance(argument, int) else type(argument)
    if isinstance(argument, np.ndarray) and not (argument.ndim == 1 and argument.flags.c_contiguous):
        raise TypeError("kernels take flat contiguous arrays")
    return Placeholder, argument.dtype


def numba_type(kinds: Any) -> Any:
    """The type that a kernel sees for an argument with these `kinds_of`."""
    if not isinstance(kinds, tuple):
        return from_dtype(np.dtype(kinds))
    container, content = kinds
    if container is Placeholder:
        return _item_type(content)[::1]
    return types.BaseTuple.from_types([numba_type(item) for item in content], container)


def _item_type(dtype: np.dtype[Any]) -> Any:
    if is_bfloat16(dtype):
        return BFLOAT16
    return FLOAT16 if dtype == np.float16 else from_dtype(dtype)
