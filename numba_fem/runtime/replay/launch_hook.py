"""How a launch shows itself to a capture that is waiting for one."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

Sizes = tuple[int, int, int]


class Pointer(NamedTuple):
    offset: int  # in the argument block
    low: int  # the first address that the kernel may reach through it
    high: int  # and the one after the last
    dtype: np.dtype[Any]


class Launched(NamedTuple):
    """All that it takes to repeat a launch, except the content of its arrays."""

    ordinal: int
    entry: str
    cubin: bytes
    ptx: str | None
    grid: Sizes
    block: Sizes
    shared_bytes: int
    arguments: bytes
    pointers: list[Pointer]
    is_cooperative: bool = False


Record = Callable[[Launched, Callable[[], None]], None]  # of a launch, and a function that queues it


class Watcher(Protocol):
    def claims(self, name: str, is_of: Callable[[Any], bool] | None = None) -> bool:
        """Whether it wants this launch, in which case `recording` must follow. It is asked once per launch.

        `is_of(function)` tells whether the launch is of a user's `@cuda.jit` function.
        """

    def recording(self) -> AbstractContextManager[Record]: ...


class _Watch:
    current: Watcher | None = None  # while there is one, no graph is replayed, since that would hide its launches


watch = _Watch()
