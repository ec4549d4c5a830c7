"""GPU memory from the driver's stream-ordered pool, which makes a repeated allocation a matter of microseconds."""

import threading
from typing import Any

from numba_fem.runtime.device.driver import DEFAULT_STREAM, Context, api, attribute, check


class Allocation:
    """Owns an allocation, which returns to the pool with the last reference."""

    def __init__(self, pointer: int) -> None:
        self.pointer = pointer


def _free_plain(pointer: int) -> None:
    api.cuCtxSynchronize()  # a queued kernel may still use it
    api.cuMemFree(pointer)


class Pool:
    """Allocates and frees in the order of the default stream. Cards without pools (some virtual ones) do without."""

    def __init__(self, card: Any, context: Context) -> None:
        self._context = context
        self._handle = None
        self._freeing = threading.RLock()
        self._lent: set[int] = set()
        self.used_on_other_streams = False
        if attribute(card, "MEMORY_POOLS_SUPPORTED"):
            properties = api.CUmemPoolProps()
            properties.allocType = api.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            properties.location.type = api.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            properties.location.id = int(card)
            with context:
                self._handle = check(api.cuMemPoolCreate(properties))
                # The pool may hold this much after a synchronisation; the rest goes back for other libraries.
                kept = api.cuuint64_t(check(api.cuDeviceTotalMem(card)) // 8)
                check(api.cuMemPoolSetAttribute(self._handle, _of_pool("RELEASE_THRESHOLD"), kept))

    def allocate(self, nbytes: int) -> Allocation:
        with self._context:
            if self._handle is None:
                answer = api.cuMemAlloc(nbytes or 1)
            else:
                answer = api.cuMemAllocFromPoolAsync(nbytes or 1, self._handle, DEFAULT_STREAM)
        allocation = Allocation(int(check(answer)))
        self._context.release_with(allocation, self._free, allocation.pointer)
        return allocation

    def allocate_plain(self, nbytes: int) -> Allocation:
        """Allocates outside the pool, whose memory has no IPC handle. That is slow, and so is freeing it."""
        with self._context:
            allocation = Allocation(int(check(api.cuMemAlloc(max(nbytes, 1)))))
        self._context.release_with(allocation, _free_plain, allocation.pointer)
        return allocation

    def lend(self, pointer: int) -> None:
        """Notes that a user may queue work on this allocation, on another stream, right until it is freed."""
        self._lent.add(pointer)

    def _free(self, pointer: int) -> None:
        with self._freeing:
            if self.used_on_other_streams or pointer in self._lent:  # a kernel there may still be reading it
                self.used_on_other_streams = False
                self._lent.discard(pointer)
                api.cuCtxSynchronize()
            if self._handle is None:
                api.cuMemFree(pointer)
            else:
                api.cuMemFreeAsync(pointer, DEFAULT_STREAM)

    def _read(self, name: str) -> int:
        return 0 if self._handle is None else int(check(api.cuMemPoolGetAttribute(self._handle, _of_pool(name))))

    def bytes_in_use(self) -> int:
        return self._read("USED_MEM_CURRENT")

    def take_peak(self) -> int:
        """The most bytes that were in use since the last call."""
        peak = self._read("USED_MEM_HIGH")
        if self._handle is not None:
            check(api.cuMemPoolSetAttribute(self._handle, _of_pool("USED_MEM_HIGH"), api.cuuint64_t(0)))
        return peak

    def bytes_idle(self) -> int:
        return self._read("RESERVED_MEM_CURRENT") - self.bytes_in_use()


def _of_pool(name: str) -> Any:
    return getattr(api.CUmemPool_attribute, f"CU_MEMPOOL_ATTR_{name}")
