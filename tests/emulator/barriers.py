"""The barriers in shared memory that count arrivals and the bytes of bulk copies."""

from dataclasses import dataclass, field

import numpy as np

from emulator.memory import Fault


@dataclass
class Barrier:
    arrivals: int  # per phase
    arrived: int = 0
    bytes_due: int = 0
    phase: int = 0
    copies: list = field(default_factory=list)

    def advance(self):
        if self.arrived > self.arrivals:
            raise Fault("too many arrivals at a barrier")
        if self.arrived == self.arrivals and not self.bytes_due:
            self.arrived = 0
            self.phase += 1

    def land_copies(self):
        while self.copies:
            nbytes, land = self.copies.pop()
            land()
            self.bytes_due -= nbytes
            self.advance()


class Barriers:
    """Those of all blocks. The methods take a thread and an address for each active thread."""

    def __init__(self, block_size):
        self._block_size = block_size
        self._barriers = {}

    def _keys(self, threads, addresses):
        return threads // self._block_size << 32 | addresses

    def init(self, threads, addresses, arrivals):
        for key, count in zip(self._keys(threads, addresses), arrivals, strict=True):
            self._barriers[key] = Barrier(arrivals=int(count))

    def arrive(self, threads, addresses, announced=0):
        for key, nbytes in np.broadcast(self._keys(threads, addresses), announced):
            barrier = self._barriers[key]
            barrier.bytes_due += int(nbytes)
            barrier.arrived += 1
            barrier.advance()

    def add_copy(self, thread, address, nbytes, land):
        self._barriers[self._keys(thread, address)].copies.append((nbytes, land))

    def have_ended(self, threads, addresses, parities):
        keys, which = np.unique(self._keys(threads, addresses), return_inverse=True)
        for key in keys:
            self._barriers[key].land_copies()
        return np.array([self._barriers[key].phase & 1 for key in keys])[which] != parities

    def require_settled(self):
        if any(barrier.copies for barrier in self._barriers.values()):
            raise Fault("the kernel ended with copies under way")
