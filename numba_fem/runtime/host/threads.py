"""Host work that frees the interpreter's lock, such as zlib's, on several threads."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from numba_fem.runtime.device.cpu import CPU

T = TypeVar("T")
R = TypeVar("R")

_MOST_THREADS = 16


def threaded_map(function: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
    """As `map`, for a function without side effects. Only a few results wait at a time, so they take little memory.

    >>> list(threaded_map(abs, range(-3, 1)))
    [3, 2, 1, 0]
    """
    threads = min(CPU.thread_count(), _MOST_THREADS)
    waiting: deque[Callable[[], R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            try:
                waiting.append(pool.submit(function, item).result)
            except RuntimeError:  # no thread can be started, as when a program saves at its exit
                waiting.append(partial(function, item))
            if len(waiting) > 2 * threads:
                yield waiting.popleft()()
        while waiting:
            yield waiting.popleft()()
