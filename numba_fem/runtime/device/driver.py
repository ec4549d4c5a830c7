"""Checked calls into the CUDA driver."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

from numba_fem.runtime.compiler.nvidia import api, why_absent
from numba_fem.runtime.errors import InputError

__all__ = [
    "DEFAULT_STREAM",
    "Context",
    "DriverError",
    "OutOfMemory",
    "api",
    "attribute",
    "check",
    "order_streams",
]

# The bindings take half a microsecond to make one from a number.
DEFAULT_STREAM = 0 if why_absent else api.CUstream(0)


class DriverError(RuntimeError):
    def __init__(self, status: Any) -> None:
        text = api.cuGetErrorString(status)[1]
        super().__init__(f"{status.name}: {text.decode() if text else 'no description'}")
        self.status = status

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets it be pickled, so that it can come back from a worker process."""
        return type(self), (self.status,)


class OutOfMemory(DriverError, InputError):
    """Graphs, kernels' code and their stacks need room too, and fail as an array that is too large does."""

    def __str__(self) -> str:
        return f"not enough memory on the GPU ({super().__str__()})"


def check(answer: tuple[Any, ...]) -> Any:
    """The value or values that a driver call gave after its status."""
    if answer[0]:
        if answer[0] == api.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise OutOfMemory(answer[0])
        raise DriverError(answer[0])
    return answer[1] if len(answer) == 2 else answer[1:]


def attribute(card: Any, name: str) -> int:
    return int(check(api.cuDeviceGetAttribute(getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}"), card)))


class Context:
    """A card's primary context, the one that Numba, CuPy and PyTorch use. `with` makes it current, then restores."""

    def __init__(self, card: Any) -> None:
        self.handle = check(api.cuDevicePrimaryCtxRetain(card))
        self._address = int(self.handle)
        self._owned: dict[int, tuple[object, Callable[[Any], object], Any]] = {}
        self._is_ending = sys.is_finalizing  # by then this module may have lost its globals

    def is_current(self) -> bool:
        return int(api.cuCtxGetCurrent()[1]) == self._address

    def __enter__(self) -> None:
        answer = api.cuCtxPushCurrent(self.handle)
        if answer[0]:
            check(answer)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        api.cuCtxPopCurrent()

    def release_with(self, owner: object, release: Callable[[Any], object], resource: Any) -> None:
        """Calls release(resource) in this context when `owner` goes, which may be on a thread that has none.

        `weakref.finalize` would double the time of an allocation.
        """
        reference = weakref.ref(owner, self._release)
        self._owned[id(reference)] = reference, release, resource

    def _release(self, reference: object) -> None:
        _, release, resource = self._owned.pop(id(reference))
        if self._is_ending():  # the system frees everything
            return
        (status,) = api.cuCtxPushCurrent(self.handle)
        if not status:  # it fails in a forked child, which owns nothing
            try:
                release(resource)
            finally:
                api.cuCtxPopCurrent()

    def event_for(self, owner: object) -> Any:
        with self:
            event = check(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        self.release_with(owner, api.cuEventDestroy, event)
        return event


def order_streams(first: int, then: int) -> None:
    """Makes later work on `then` wait for the work queued so far on `first`. The host does not wait."""
    if first != then:
        event = check(api.cuEventCreate(api.CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            check(api.cuEventRecord(event, first))
            check(api.cuStreamWaitEvent(then, event, 0))
        finally:
            api.cuEventDestroy(event)
