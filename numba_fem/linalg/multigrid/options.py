"""The sizes at which multigrid changes from one kind of level to another."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.communicator import Communicator

LARGEST_DENSE = 2250  # unknowns of a coarsest level, by default. The time of its inversion grows with their cube
_IN_CACHE = 50_000  # unknowns, whose matrix a GPU's cache holds


class MultigridOptions(NamedTuple):
    """They change the speed of a solve, and not its answer. None means a choice that suits the problem."""

    dense_limit: int | None = None  # the most unknowns of the coarsest level, which is inverted
    replication_limit: int | None = None  # the most unknowns of a level that every rank holds in full
    slab_nodes: int = 1 << 19  # a stored lattice level in float64 would double the memory, so it passes in slabs
    fewest_w_cycle_unknowns: int = 2000  # a W-cycle visits smaller levels only once
    fewest_averaged_nodes: int = 2000  # a smaller level is a Galerkin product, and has no averaged moduli
    cycle_dtype: np.dtype[Any] | None = None
    stored_limit: int = 0  # the most unknowns of a first algebraic level that is stored, and not matrix-free

    def for_many_solves(self, device: Device) -> "MultigridOptions":
        """A GPU's cycle on a small model lasts as long as its launches do. These take fewer, after a longer set-up."""
        fewer_launches = self._replace(dense_limit=self.dense_limit or LARGEST_DENSE, stored_limit=_IN_CACHE)
        return device.pick(cpu=self, gpu=fewer_launches)

    def coarsest_size(self, unknowns: int) -> int:
        """`dense_limit`, or by default a size whose inversion is a small part of the set-up for so many unknowns."""
        return self.dense_limit or int(np.clip(0.6 * unknowns**0.5, 400, LARGEST_DENSE))

    def coarsest_algebraic_size(self, unknowns: int) -> int:
        """As `coarsest_size`, but larger, since an algebraic level takes longer to set up than a lattice does."""
        return self.dense_limit or int(np.clip(2.5 * unknowns**0.5, 400, LARGEST_DENSE))

    def replicated_size(self, unknowns: int, communicator: Communicator, device: Device) -> int:
        """`replication_limit`, or by default a size that a rank takes less time to compute than to exchange."""
        limit = device.pick(cpu=1000, gpu=30_000) if self.replication_limit is None else self.replication_limit
        return max(self.coarsest_size(unknowns), min(communicator.allgather(limit)))


_current: ContextVar[MultigridOptions | None] = ContextVar("multigrid options", default=None)


def current_options() -> MultigridOptions:
    return _current.get() or MultigridOptions()


@contextmanager
def multigrid_options(**changes: Any) -> Iterator[None]:
    """Changes the options of the solvers that this thread makes inside the block."""
    token = _current.set(current_options()._replace(**changes))
    try:
        yield
    finally:
        _current.reset(token)
