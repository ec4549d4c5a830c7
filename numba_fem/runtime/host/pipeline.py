"""Large host arrays go through a GPU in pieces, so that uploads, kernels and downloads overlap.

A conveyor is a registered buffer and a stream. A thread takes one piece after another through it, and at least two work
at once. One core copies far more slowly than the bus, so there is a conveyor for each.
"""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array import flat_array
from numba_fem.runtime.device.base import Program
from numba_fem.runtime.device.cuda_device import CudaDevice
from numba_fem.runtime.device.driver import api, check
from numba_fem.runtime.device.launch import CudaStream
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.pages import mapped
from numba_fem.runtime.host.registration import Registration, is_registered

_PIECE_BYTES = 8 << 20
_MOST_CONVEYORS = 16
_CONVEYORS_WITHOUT_STAGING = 4
_FEW_CONVEYORS = 4
_FEW_PIECES = 12


class _Conveyor:
    """A stream with a staging buffer. A copy that `is_direct` has registered memory, and bypasses the buffer."""

    def __init__(self, device: CudaDevice, nbytes: int) -> None:
        self.stream = CudaStream(device.context)
        self._buffer = mapped(nbytes, np.dtype(np.uint8))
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

    def __init__(self, device: CudaDevice, piece_bytes: int = _PIECE_BYTES) -> None:
        self._device = device
        self._piece_bytes = piece_bytes
        self._most = min(max(numba.config.NUMBA_NUM_THREADS, 2), _MOST_CONVEYORS)
        self._idle: deque[_Conveyor] = deque(maxlen=self._most)
        self._threads = ThreadPoolExecutor(self._most - 1, "numba-fem-pipeline")

    def is_worthwhile(self, nbytes: int) -> bool:
        return nbytes >= self._piece_bytes

    def as_rows(self, rows: int, x: NDArray[Any], out: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Views with that many rows. None if the arrays are small, a row exceeds a piece, or strides forbid a view."""
        nbytes = max(x.nbytes, out.nbytes)
        if not self.is_worthwhile(nbytes // 2) or nbytes // rows > self._piece_bytes:
            return None
        try:
            return np.asarray(x).reshape((rows, -1), copy=False), np.asarray(out).reshape((rows, -1), copy=False)
        except ValueError:
            return None

    def upload(self, array: NDArray[Any], pointer: int) -> None:
        """Copies a contiguous array to the device."""
        content = array.reshape(-1).view(np.uint8)
        is_direct = self._is_direct(array)

        def send(conveyor: _Conveyor, _: int, part: slice) -> None:
            conveyor.send(content[part], pointer + part.start, is_direct)
            conveyor.stream.wait()

        self._copy(send, content.size, is_direct)

    def download(self, pointer: int, content: NDArray[np.uint8]) -> None:
        def fetch(conveyor: _Conveyor, _: int, part: slice) -> None:
            conveyor.fetch(pointer + part.start, content[part], is_direct=False)

        self._copy(fetch, content.size, is_direct=False)

    def run(self, program_for: Callable[[int], Program], x: NDArray[Any], out: NDArray[Any]) -> None:
        """Runs a program on x and `out`, some rows at a time. A row must fit in a piece."""
        device = self._device
        piece_bytes = self._piece_bytes
        parts = _parts(len(x), piece_bytes // max(x[:1].nbytes, out[:1].nbytes))
        programs = {rows: program_for(rows) for rows in {part.stop - part.start for part in parts}}
        x_is_direct = self._is_direct(x)
        out_is_direct = self._is_direct(out)
        is_direct = x_is_direct and out_is_direct
        count = self._count(parts, is_direct)
        room = device.empty(2 * count * piece_bytes, np.uint8)

        def process(conveyor: _Conveyor, place: int, part: slice) -> None:
            first = room.pointer + 2 * place * piece_bytes
            stream = conveyor.stream.handle
            source = flat_array(first, x[part].size, x.dtype, device.ordinal, stream=stream)
            target = flat_array(first + piece_bytes, out[part].size, out.dtype, device.ordinal, stream=stream)
            conveyor.send(x[part], source.pointer, x_is_direct)
            programs[part.stop - part.start](source, target)
            conveyor.fetch(target.pointer, out[part], out_is_direct)

        self._share_out(process, parts, count)

    def _copy(self, step: Callable[[_Conveyor, int, slice], None], nbytes: int, is_direct: bool) -> None:
        """Smaller pieces give more threads a share, but each costs the interpreter as much as copying a megabyte.

        So does waking a thread, and a short copy is faster with a few.
        """
        parts = _parts(nbytes, min(max(nbytes // _FEW_PIECES, self._piece_bytes // 4), self._piece_bytes))
        worth_waking = max(nbytes // self._piece_bytes, _FEW_CONVEYORS)
        self._share_out(step, parts, min(self._count(parts, is_direct), worth_waking))

    def _is_direct(self, array: NDArray[Any]) -> bool:
        return array.flags.c_contiguous and is_registered(self._device.context, array)

    def _count(self, parts: deque[slice], is_direct: bool) -> int:
        return min(len(parts), _CONVEYORS_WITHOUT_STAGING if is_direct else self._most)

    def _share_out(self, step: Callable[[_Conveyor, int, slice], None], parts: deque[slice], count: int) -> None:
        """Among `count` conveyors. The caller works too, so it never waits for a thread that has not started."""
        stopped = threading.Event()

        def work(place: int) -> None:
            conveyor = _taken(self._idle.pop) or _Conveyor(self._device, self._piece_bytes)
            with self._device.context:
                try:
                    while not stopped.is_set():
                        part = _taken(parts.popleft)
                        if part is None:
                            break
                        step(conveyor, place, part)
                finally:
                    stopped.set()
                    conveyor.stream.wait()  # after an error, a copy may still be using the arrays
            self._idle.append(conveyor)

        self._device.synchronize()
        workers = []
        try:
            with suppress(RuntimeError):  # no thread starts while the interpreter ends
                for place in range(1, count):
                    workers.append(self._threads.submit(work, place))
            work(0)
        finally:
            stopped.set()
            started = [worker for worker in workers if not worker.cancel()]
            wait(started)
        for worker in started:
            worker.result()


def _parts(count: int, step: int) -> deque[slice]:
    return deque(slice(start, min(start + step, count)) for start in range(0, count, step))


def _taken(pop: Callable[[], Any]) -> Any:
    """An item of a deque that several threads share, or None if it is empty."""
    try:
        return pop()
    except IndexError:
        return None
