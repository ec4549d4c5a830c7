"""Large host arrays go through a GPU in pieces, so that uploads, kernels and downloads overlap.

A conveyor is a registered buffer and a stream. A thread takes one piece after another through it, and at least two work
at once. One core copies far more slowly than the bus, so there is a conveyor for each.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numba
import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.driver import api, check
from numba_fem.runtime.device.launch import Stream
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.pages import mapped
from numba_fem.runtime.host.registration import Registration, is_registered

if TYPE_CHECKING:
    from numba_fem.runtime.device.gpu import Gpu

PIECE_BYTES = 8 << 20
_MOST_CONVEYORS = 16
_WITHOUT_HOST_COPIES = 4
_FEW_PIECES = 12


def is_worthwhile(nbytes: int) -> bool:
    return nbytes >= PIECE_BYTES


def as_rows(rows: int, x: NDArray[Any], out: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Views with so many rows. None if the arrays are small, a row exceeds a piece, or the strides allow no view."""
    nbytes = max(x.nbytes, out.nbytes)
    if not is_worthwhile(nbytes // 2) or nbytes // rows > PIECE_BYTES:
        return None
    try:
        return np.asarray(x).reshape((rows, -1), copy=False), np.asarray(out).reshape((rows, -1), copy=False)
    except ValueError:
        return None


class _Conveyor:
    """Its copies go straight to and from arrays that are registered themselves."""

    def __init__(self, device: Gpu) -> None:
        self.stream = Stream(device.context)
        self._buffer = mapped(PIECE_BYTES, np.dtype(np.uint8))
        with suppress(InputError):  # where memory cannot be locked, the same copies are only slower
            self._registration = Registration(device.context, self._buffer)

    def _staging(self, like: NDArray[Any]) -> NDArray[Any]:
        return np.ndarray(like.shape, like.dtype, self._buffer)

    def send(self, piece: NDArray[Any], pointer: int, is_direct: bool) -> None:
        source = piece if is_direct else self._staging(piece)
        if not is_direct:
            np.copyto(source, piece)
        check(api.cuMemcpyAsync(pointer, source.ctypes.data, source.nbytes, self.stream.handle))

    def fetch(self, pointer: int, piece: NDArray[Any], is_direct: bool) -> None:
        target = piece if is_direct else self._staging(piece)
        check(api.cuMemcpyAsync(target.ctypes.data, pointer, target.nbytes, self.stream.handle))
        self.stream.wait()
        if not is_direct:
            np.copyto(piece, target)


class Pipeline:
    """Each method runs after the default stream's work, and has ended when it returns."""

    def __init__(self, device: Gpu) -> None:
        self._device = device
        self._most = min(max(numba.config.NUMBA_NUM_THREADS, 2), _MOST_CONVEYORS)
        self._idle: deque[_Conveyor] = deque(maxlen=self._most)
        self._threads = ThreadPoolExecutor(self._most - 1, "numba-fem-pipeline")

    def upload(self, array: NDArray[Any], pointer: int) -> None:
        """`array` is contiguous, as it is for `download`."""
        content = array.reshape(-1).view(np.uint8)
        is_direct = self._is_direct(array)

        def send(conveyor: _Conveyor, _: int, part: slice) -> None:
            conveyor.send(content[part], pointer + part.start, is_direct)
            conveyor.stream.wait()

        self._share_out(send, _copied_parts(content.size), is_direct)

    def download(self, pointer: int, content: NDArray[np.uint8]) -> None:
        def fetch(conveyor: _Conveyor, _: int, part: slice) -> None:
            conveyor.fetch(pointer + part.start, content[part], False)

        self._share_out(fetch, _copied_parts(content.size), False)

    def run(self, program_for: Callable[[int], Program], x: NDArray[Any], out: NDArray[Any]) -> None:
        """Takes the rows of x, of which one fits in a piece, to those of `out`."""
        device = self._device
        step = PIECE_BYTES // max(x[:1].nbytes, out[:1].nbytes)
        parts = _parts(len(x), step)
        direct = self._is_direct(x), self._is_direct(out)
        programs = {rows: program_for(rows) for rows in {part.stop - part.start for part in parts}}
        room = device.empty(2 * self._count(parts, all(direct)) * PIECE_BYTES, np.uint8)

        def process(conveyor: _Conveyor, place: int, part: slice) -> None:
            first = room.pointer + 2 * place * PIECE_BYTES
            stream = conveyor.stream.handle
            source, target = (
                DeviceArray(pointer, (piece.size,), piece.size, piece.dtype, device.ordinal, None, stream)
                for pointer, piece in ((first, x[part]), (first + PIECE_BYTES, out[part]))
            )
            conveyor.send(x[part], source.pointer, direct[0])
            programs[part.stop - part.start](source, target)
            conveyor.fetch(target.pointer, out[part], direct[1])

        self._share_out(process, parts, all(direct))

    def _is_direct(self, array: NDArray[Any]) -> bool:
        return array.flags.c_contiguous and is_registered(self._device.context, array)

    def _count(self, parts: deque[slice], is_direct: bool) -> int:
        return min(len(parts), _WITHOUT_HOST_COPIES if is_direct else self._most)

    def _share_out(self, step: Callable[[_Conveyor, int, slice], None], parts: deque[slice], is_direct: bool) -> None:
        """The caller works too, so it never waits for a thread that has not started."""
        stopped = threading.Event()

        def work(place: int) -> None:
            conveyor = _taken(self._idle.pop) or _Conveyor(self._device)
            with self._device.context:
                try:
                    while not stopped.is_set() and (part := _taken(parts.popleft)):
                        step(conveyor, place, part)
                finally:
                    stopped.set()
                    conveyor.stream.wait()  # after an error, a copy may still be using the arrays
            self._idle.append(conveyor)

        self._device.synchronize()
        helpers = []
        try:
            with suppress(RuntimeError):  # no thread starts while the interpreter ends
                for place in range(1, self._count(parts, is_direct)):
                    helpers.append(self._threads.submit(work, place))
            work(0)
        finally:
            stopped.set()
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
        for helper in started:
            helper.result()


def _parts(count: int, step: int) -> deque[slice]:
    return deque(slice(start, min(start + step, count)) for start in range(0, count, step))


def _copied_parts(nbytes: int) -> deque[slice]:
    """Smaller pieces give more threads a share, but each costs the interpreter about as much as copying a megabyte."""
    return _parts(nbytes, min(max(nbytes // _FEW_PIECES, PIECE_BYTES // 4), PIECE_BYTES))


def _taken(pop: Callable[[], Any]) -> Any:
    try:
        return pop()
    except IndexError:
        return None
