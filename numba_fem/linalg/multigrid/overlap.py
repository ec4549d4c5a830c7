"""Transfers and products between ranks, for both kinds of distributed multigrid.

The levels are those that one rank would build, so iterations do not grow. A rank's vectors hold the nodes that it owns.
It forms the Galerkin product of its own rows or cells, and the ranks add those up. From the first level that is small,
every rank has a replica of all of it, and no more messages are needed.
"""

from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.device.communicator import Communicator, Numbers
from numba_fem.runtime.lang.jit import Array

Transfers = tuple[Launch, Launch]  # a level's `restrict` and `prolong`


def into_replica(
    communicator: Communicator, device: Device, size: int, dtype: np.dtype[Any], transfers: Transfers
) -> Transfers:
    """Extends transfers between a rank's nodes and a replicated level of `size` unknowns, to sum over the ranks."""
    add_up = communicator.summing(device, size, dtype)
    restrict, prolong = transfers

    def restrict_all(late: tuple[Array, ...] = ()) -> None:
        restrict(late)
        add_up(late[1])

    return restrict_all, prolong


class Overlap:
    """The nodes of a level that have these global `numbers`, which include all that this rank owns."""

    def __init__(
        self, communicator: Communicator, device: Device, owned: int, numbers: Numbers, width: int, dtype: np.dtype[Any]
    ) -> None:
        halo = communicator.halo(owned, numbers)
        self._window = halo.window(device, halo.places(numbers), width, dtype)
        self.forces = device.empty(len(numbers) * width, dtype)
        self.collect = self._window.collecting(self.forces)

    def product(self, share: Launch) -> Program:
        """The product with the sum of the matrices that the ranks have on their overlaps."""

        def multiply(x: Array, out: Array) -> None:
            self._window.fill(x)
            share((self._window.values, self.forces))
            self.collect(out)

        return multiply

    def transfers(self, restrict: Launch, prolong: Launch) -> Transfers:
        """Extends transfers between a rank's finer nodes and this overlap, to exchange with the owners."""

        def restrict_to_owners(late: tuple[Array, ...] = ()) -> None:
            restrict((late[0], self.forces))
            self.collect(late[1])

        def prolong_from_owners(late: tuple[Array, ...] = ()) -> None:
            self._window.fill(late[0])
            prolong((self._window.values, late[1]))

        return restrict_to_owners, prolong_from_owners
