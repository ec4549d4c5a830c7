"""The interface to other ranks. These classes are the case of one rank, and `parallel` has those for MPI."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array

T = TypeVar("T")
Numbers = NDArray[np.int64]


class Communicator:
    """Every rank must make the same calls in the same order, inside `together`."""

    rank = 0
    size = 1
    ranks_on_host = 1

    @property
    def place(self) -> str:
        """The end of a sentence that says where something is."""
        return f" (rank {self.rank} of {self.size})" if self.size > 1 else ""

    def device(self, device: DeviceLike) -> Device:
        """`get_device`, where a GPU without a number is this rank's."""
        return get_device(device)

    def together(self, call: str) -> AbstractContextManager[None]:
        """An error inside, on any rank, is raised on all. `call` names what the user called."""
        return nullcontext()

    def in_step(self) -> AbstractContextManager[None]:
        """For work that allocates nothing and cannot fail, so that its messages need not each ask about errors."""
        return nullcontext()

    def capture(self, device: Device, work: Callable[[], None]) -> Callable[[], None]:
        """`device.capture`, for work that runs in step."""
        return device.capture(work)

    def allgather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def gather(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and an empty list on the others."""
        return [value]

    def scatter(self, values: Sequence[T]) -> T:
        """This rank's entry of rank 0's list."""
        return values[0]

    def alltoall(self, values: Sequence[T]) -> list[T]:
        """Sends each rank its entry, and gives what each sent here."""
        return list(values)

    def summing(self, device: Device, size: int, dtype: np.dtype[Any]) -> Callable[[Array], None]:
        """A function that replaces an array by its sum over the ranks, and can be captured."""
        return lambda array: None

    def halo(self, owned: int, wanted: Numbers) -> "Halo":
        """The halo of a rank that owns `owned` nodes, with a ghost for each node in `wanted` that another owns."""
        return Halo(owned)

    def next_serial(self) -> int:
        """A number for a new object, the same on every rank. In a call's name, it shows ranks that mix objects up."""
        return 0

    def require_same(self, name: str, value: object) -> None:
        values = self.allgather(value)
        for rank, other in enumerate(values):
            if other != values[0]:
                raise InputError(
                    f"{name} must be the same on every rank, but rank 0 has {values[0]} and rank {rank} {other}"
                )


ALONE = Communicator()


class Window(Protocol):
    """A copy of a distributed vector at a list of local nodes. Its calls can be captured."""

    values: Array

    def fill(self, x: Array) -> None:
        """Calls `start`, then `finish`."""

    def start(self, x: Array) -> None:
        """Sends what other ranks' windows need of x. Up to `finish`, the communicator must stay in step."""

    def finish(self, x: Array) -> None:
        """Waits for their messages, and fills `values`."""

    def adding_owned(self, forces: Array) -> Launch:
        """A launch of (out,) that adds an array laid out as `values` to the nodes that this rank owns."""

    def collecting(self, forces: Array) -> Callable[[Array], None]:
        """A function that sets a vector to the sum of such arrays over all ranks. It must list each local node once."""


class Halo:
    """A rank's local nodes: those that it owns, then ghosts of other ranks' nodes.

    All nodes are numbered rank after rank, from `offsets`. Ghosts are in the order of those numbers, and `sent`
    lists the owned nodes that are ghosts elsewhere, rank after rank and in the order that each rank has them in.
    """

    communicator = ALONE

    def __init__(self, owned: int) -> None:
        self.owned = owned
        self.offsets: Numbers = np.array([0, owned])
        self.ghosts: Numbers = np.empty(0, np.int64)
        self.sent: Numbers = np.empty(0, np.int64)
        self.sent_offsets: Numbers = np.zeros(2, np.int64)

    @property
    def first(self) -> int:
        return int(self.offsets[self.communicator.rank])

    @property
    def size(self) -> int:
        return self.owned + len(self.ghosts)

    def numbers(self) -> Numbers:
        """The global number of each local node."""
        return np.append(np.arange(self.first, self.first + self.owned), self.ghosts)

    def places(self, numbers: NDArray[Any]) -> Numbers:
        """The inverse of `numbers`."""
        places = np.subtract(numbers, self.first, dtype=np.int64)
        foreign = np.flatnonzero((places < 0) | (places >= self.owned))
        places[foreign] = self.owned + np.searchsorted(self.ghosts, numbers[foreign])
        return places

    def ghost_rows(self, sent_rows: NDArray[Any]) -> NDArray[Any]:
        """Sends a row for each node in `sent`, and gives the rows that arrive, one for each ghost."""
        return np.concatenate(self.communicator.alltoall(np.split(sent_rows, self.sent_offsets[1:-1])))

    def fill(self, device: Device, array: Array, width: int = 1) -> None:
        """Sets the ghosts' rows of an array that has a row for each local node. For set-up: it allocates."""

    def window(self, device: Device, nodes: Numbers, width: int, dtype: np.dtype[Any]) -> Window:
        raise NotImplementedError
