"""The ranks of an MPI communicator as a `Communicator`."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from numba_fem.linalg.vectors import copying
from numba_fem.parallel import mpi
from numba_fem.parallel.agreement import Agreement
from numba_fem.parallel.halo import MpiHalo
from numba_fem.parallel.host import share_host
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.device.communicator import Communicator, Halo, Numbers
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder

T = TypeVar("T")


def communicator_of(comm: Any) -> "MpiCommunicator":
    """The wrapper of an mpi4py communicator. It is made once, and kept as an attribute of that."""
    if not isinstance(comm, mpi.library().Intracomm) or not comm:
        raise InputError(f"comm must be an mpi4py communicator, such as MPI.COMM_WORLD, not {comm!r}")
    mpi.require_callable()
    if comm.Get_attr(_key()) is None:
        comm.Set_attr(_key(), MpiCommunicator(comm))
    ranks: MpiCommunicator = comm.Get_attr(_key())
    return ranks


@cache
def _key() -> int:
    return int(mpi.library().Comm.Create_keyval())


class MpiCommunicator(Communicator):
    """It talks on a duplicate of the user's communicator, so their messages and ours never meet.

    A single rank does not talk at all. Any thread may use its parts, and MPI allows no two collectives at once.
    """

    def __init__(self, comm: Any) -> None:
        from mpi4py.util import pkl5

        self.comm = comm.Dup()
        self.rank = comm.rank
        self.size = comm.size
        self._objects: Any = pkl5.Intracomm(self.comm)  # which has no limit of 2 GB
        self._serial = 0
        self._agreement = Agreement(self.comm)
        self._agreement.enrol()
        weakref.finalize(self, self._agreement.drop).atexit = False
        self._rank_on_host, self.ranks_on_host = share_host(self.comm)

    def device(self, device: DeviceLike) -> Device:
        return get_device(device, self._rank_on_host)

    def together(self, call: str) -> AbstractContextManager[None]:
        return self._agreement.together(call)

    def in_step(self) -> AbstractContextManager[None]:
        return self._agreement.in_step()

    def capture(self, device: Device, work: Callable[[], None]) -> Callable[[], None]:
        with self._agreement.without_roll_calls():
            captured = device.capture(work)

        def repeat() -> None:
            with self.in_step():
                captured()

        return repeat

    def allgather(self, value: T) -> list[T]:
        with self.in_step():
            return self._objects.allgather(value) if self.size > 1 else [value]

    def gather(self, value: T) -> list[T]:
        with self.in_step():
            return (self._objects.gather(value) or []) if self.size > 1 else [value]

    def scatter(self, values: Sequence[T]) -> T:
        with self.in_step():
            return self._objects.scatter(values if self.rank == 0 else None) if self.size > 1 else values[0]

    def alltoall(self, values: Sequence[T]) -> list[T]:
        with self.in_step():
            return self._objects.alltoall(values) if self.size > 1 else list(values)

    def next_serial(self) -> int:
        self._serial = max(self.allgather(self._serial)) + 1
        return self._serial

    def summing(self, device: Device, size: int, dtype: np.dtype[Any]) -> Callable[[Array], None]:
        if self.size == 1:
            return super().summing(device, size, dtype)
        staging = HostBuffer(size, dtype, device=device)
        marker = device.marker()
        late = Placeholder(size, dtype)
        copy_out = copying(device, late, late)
        copy_in = copying(device, staging.device_array, late)

        def reduce() -> None:
            marker.set()
            marker.wait()
            mpi.wait([self.comm.Iallreduce(mpi.library().IN_PLACE, staging.array)])

        def add_up(array: Array) -> None:
            with self.in_step():
                copy_out((array, staging.device_array))
                device.on_host(reduce)
                copy_in((array,))

        return add_up

    def halo(self, owned: int, wanted: Numbers) -> Halo:
        offsets = np.cumsum([0, *self.allgather(owned)])
        first = offsets[self.rank]
        ghosts = distinct(wanted[(wanted < first) | (wanted >= first + owned)]).astype(np.int64)
        asked = self.alltoall(np.split(ghosts, np.searchsorted(ghosts, offsets[1:-1])))
        return MpiHalo(self, self.comm, offsets=offsets, ghosts=ghosts, sent=[numbers - first for numbers in asked])
