"""What the CPU and a GPU have in common. Code above the runtime is written against this alone."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Kernel, Placeholder
from numba_fem.runtime.system import after_fork

T = TypeVar("T")
Program = Callable[..., None]  # of x, out and any further inputs

_NOT_WORTH_ASKING = 1 << 24  # bytes: asking for the free memory takes longer than a smaller problem does
_ZEROS_PER_ITEM = 8  # with one, a GPU cannot start blocks fast enough to fill its memory bus


class Launch(Protocol):
    """A kernel with its arguments bound. A call supplies the `Placeholder` ones, and does not wait for a GPU."""

    def __call__(self, late: tuple[Array, ...] = ()) -> None: ...


class Marker:
    """A point in a device's queue of work. The CPU has no queue."""

    def set(self) -> bool:
        """Moves it behind the work queued so far. True if that is known to be done."""
        return True

    def wait(self) -> None:
        """Waits until the work before it is done."""


class Queue:
    """A stream: work that is ordered only with itself. On the CPU it runs at once."""

    def run(self, launch: Any, late: tuple[Array, ...]) -> None:
        launch(late)

    def wait(self) -> None:
        """Waits until its work is done."""


class StreamLock:
    """Lets programs that share scratch arrays run one after another, whatever thread or stream calls them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        _stream_locks.add(self)

    def begin(self, stream: int) -> None:
        """Makes `stream` wait for the work of the previous holder. Call it under the lock."""

    def end(self, stream: int) -> None:
        """Marks the end of this holder's work. Call it under the lock, after the launches."""


_stream_locks: weakref.WeakSet[StreamLock] = weakref.WeakSet()


def _reset_stream_locks() -> None:
    """A thread that held one does not exist in a forked child."""
    for stream_lock in _stream_locks:
        stream_lock.lock = threading.Lock()


after_fork(_reset_stream_locks)


class Device(ABC):
    """The CPU or a GPU. Its arrays are flat and contiguous, and have `size`, `dtype` and slices."""

    name: str
    model: str
    multiprocessors = 1  # of a GPU
    cache_bytes = 0  # of the cache that they share
    capability = (0, 0)  # of a GPU
    shared_bytes = 48 << 10  # the most that a GPU's block may have

    @abstractmethod
    def pick(self, cpu: T, gpu: T) -> T:
        """Chooses between two forms of one operation."""

    @abstractmethod
    def empty(self, size: int, dtype: DTypeLike) -> Array: ...

    def shareable(self, size: int, dtype: DTypeLike) -> Array:
        """Like `empty`, in memory that another process can map, as a CUDA-aware MPI does within a host."""
        return self.empty(size, dtype)

    @abstractmethod
    def upload(self, array: NDArray[Any]) -> Array:
        """A flat array on this device. On the CPU it may be `array` itself."""

    @abstractmethod
    def overwrite(self, target: Array, array: NDArray[Any]) -> None:
        """Copies a host array of its dtype to the start of `target`, after the work so far."""

    @abstractmethod
    def download(self, array: Array) -> NDArray[Any]:
        """Waits for the work so far and gives a NumPy array. On the CPU it is `array` itself."""

    @abstractmethod
    def registered(self, array: NDArray[Any]) -> Array:
        """The same bytes as a contiguous host array, for kernels. They stay in reach while the result lives."""

    @abstractmethod
    def bind(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> Launch:
        """Compiles `kernel`, or loads it from the cache, and packs its arguments for `count` items."""

    @abstractmethod
    def program(self, launches: Sequence[Launch], stream_lock: StreamLock | None = None) -> Program:
        """Joins launches whose late arguments are (x, out, ...) into a function of arrays from `interop.borrow`."""

    def adapted(self, run: Program) -> Program:
        """Like `program`, from a function of flat arrays of ours that may have steps `on_host`."""
        return self.program([lambda late=(): run(*late)])

    def by_rows(self, program_for: Callable[[int], Program], rows: int, x: Array, out: Array) -> None:
        """Runs program_for(rows) on arrays whose rows are independent. A GPU takes large host arrays in pieces."""
        program_for(rows)(x, out)

    def in_place(self, work: Callable[[Any, int, np.dtype[Any]], Launch], values: Array) -> None:
        """Maps each item of `values` in place. work(device, size, dtype) gives a launch from one array to another."""
        self.by_rows(lambda size: self.program([work(self, size, values.dtype)]), values.size, values, values)

    def on_host(self, step: Callable[[], object]) -> None:
        """Calls `step`, which launches nothing, between launches. Unlike other host code, a capture repeats it."""
        step()

    def stream_lock(self) -> StreamLock:
        return StreamLock()

    def elsewhere(self, name: str, array: Array) -> InputError:
        return InputError(f"{name} is on cuda:{array.ordinal}, but the work is on {self.name}")

    def stream(self) -> Queue:
        return Queue()

    def marker(self) -> Marker:
        return Marker()

    @abstractmethod
    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """A function that repeats the launches of `work`, on a GPU as a graph. Capturing runs nothing.

        `work` must not allocate, copy or synchronise. The result keeps it alive, and so the arrays that it uses.
        """

    def chained(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """Captures a sequence of launches that have no late arguments."""

        def in_order() -> None:
            for launch in launches:
                launch()

        return self.capture(in_order)

    @abstractmethod
    def synchronize(self, every_stream: bool = False) -> None: ...

    @abstractmethod
    def memory(self) -> tuple[int, int]:
        """Bytes free for us, and bytes in all."""

    def run(self, kernel: Kernel, count: int, *args: Any, shared_bytes: int = 0) -> None:
        self.bind(kernel, count, *args, shared_bytes=shared_bytes)()

    def zeroing(self, *late: Placeholder) -> Launch:
        """A launch that zeroes the last of its late arguments."""
        count = -(-late[-1].size // _ZEROS_PER_ITEM)
        return self.bind(_zero_last, count, count, *late)

    def copying_spans(self, kernel: Launch, spans: Sequence[tuple[int, int]]) -> Launch:
        """A launch that gathers these (start, length) spans of bytes from its first late array into its second.

        `kernel` does just that, but a GPU may use its copy engine instead.
        """
        return kernel

    def zeros(self, size: int, dtype: DTypeLike) -> Array:
        array = self.empty(size, dtype)
        self.clear(array)
        return array

    @abstractmethod
    def clear(self, array: Array) -> None:
        """Zeroes an array. It is for set-up, since a graph cannot capture it."""

    def require(self, needed: int, purpose: str, may_exist: bool = False) -> None:
        """Refuses work that cannot fit, before any of it is done. `may_exist`: it may be allocated already."""
        if needed <= _NOT_WORTH_ASKING:
            return
        free, total = self.memory()
        if needed <= (total if may_exist else free):
            return
        self.reclaim()
        free, _ = self.memory()
        if may_exist or needed > free:
            raise self.too_large(needed, purpose)

    def reclaim(self) -> None:  # noqa: B027
        """Frees the arrays that only garbage holds. Python's collector does not see a GPU fill up."""

    def too_large(self, needed: int, purpose: str) -> InputError:
        free, _ = self.memory()
        return InputError(
            f"not enough memory on {self.name}: {purpose} needs {needed:,} bytes ({needed / 1e9:.3g} GB), "
            f"and {free:,} bytes ({free / 1e9:.3g} GB) are free"
        )

    def __eq__(self, other: object) -> bool:
        """It equals its name, so that `model.device == "cpu"` holds as it does for a result."""
        return self is other or (isinstance(other, str) and other == self.name)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name


@ForEach
def _zero_last(item: int, count: int, x: Array, out: Array) -> None:
    for part in range(_ZEROS_PER_ITEM):
        index = item + part * count
        if index < out.size:
            out[np.uint64(index)] = 0
