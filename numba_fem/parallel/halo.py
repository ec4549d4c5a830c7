"""The halo exchange: sending the values at the nodes that ranks share. Nothing else leaves the device."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from numba_fem.parallel import mpi
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.communicator import Communicator, Halo, Numbers, Window
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.lang.jit import Array, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

_MOST_COPIES = 2  # a slab's two faces


class MpiHalo(Halo):
    def __init__(
        self, communicator: Communicator, comm: Any, offsets: Numbers, ghosts: Numbers, sent: list[Numbers]
    ) -> None:
        """`comm` is the mpi4py communicator behind `communicator`. `sent` has a list of owned nodes for each rank."""
        self.comm = comm
        self.communicator = communicator
        self.offsets = offsets
        self.ghosts = ghosts
        self.owned = int(offsets[communicator.rank + 1] - offsets[communicator.rank])
        self.sent = np.concatenate(sent)
        self.sent_offsets = np.cumsum([0, *map(len, sent)])

    def fill(self, device: Device, array: Array, width: int = 1) -> None:
        packed = device.empty(len(self.sent) * width, array.dtype)
        _packing(device, self.sent, width, array, packed)()
        received = device.upload(self.ghost_rows(device.download(packed).reshape(-1, width)))
        _packing(device, np.arange(len(self.ghosts)), width, received, array[self.owned * width :])()

    def window(self, device: Device, nodes: Numbers, width: int, dtype: np.dtype[Any]) -> Window:
        return _MpiWindow(self, device, nodes, width, dtype)


class _Mailbox:
    """A buffer for the rows that go to or come from each rank: on the GPU if MPI can reach it there, else pinned."""

    def __init__(self, device: Device, offsets: Numbers, width: int, dtype: np.dtype[Any]) -> None:
        size = int(offsets[-1]) * width
        if device.pick(cpu=False, gpu=mpi.is_cuda_aware()):
            self.array = device.shareable(size, dtype)
            address = self.array.pointer
        else:
            staging = HostBuffer(size, dtype, device=device)
            self.array = staging.device_array
            address = staging.array.ctypes.data
        bounds = (offsets * width * dtype.itemsize).tolist()
        self.by_rank = [
            (message, rank)
            for rank, (start, stop) in enumerate(pairwise(bounds))
            for message in mpi.messages(address + start, stop - start)
        ]


class _Messages:
    """Between `start` and `finish`, the device is free for other work."""

    def __init__(self, device: Device, comm: Any, outgoing: _Mailbox, incoming: _Mailbox) -> None:
        self._device = device
        self._comm = comm
        self._outgoing = outgoing
        self._incoming = incoming
        self._packed = device.marker()
        self._requests: list[Any] = []

    def start(self) -> None:
        if self._outgoing.by_rank or self._incoming.by_rank:
            self._device.on_host(self._post_if_packed)

    def finish(self) -> None:
        if self._outgoing.by_rank or self._incoming.by_rank:
            self._device.on_host(self._complete)

    def _post_if_packed(self) -> None:
        """A GPU is not waited for yet, so that it has its next kernel before the host turns to MPI."""
        self._requests = self._posted() if self._packed.set() else []

    def _complete(self) -> None:
        self._packed.wait()  # by then the kernel that read the last messages has ended too
        mpi.wait(self._requests or self._posted())

    def _posted(self) -> list[Any]:
        receiving = [self._comm.Irecv(*message, 0) for message in self._incoming.by_rank]
        return receiving + [self._comm.Isend(*message, 0) for message in self._outgoing.by_rank]


class _MpiWindow:
    def __init__(self, halo: MpiHalo, device: Device, nodes: Numbers, width: int, dtype: np.dtype[Any]) -> None:
        self._halo = halo
        self._device = device
        self._nodes = nodes.astype(np.uint32)
        self._width = width
        self.values = device.empty(len(nodes) * width, dtype)
        self._vector = vector = Placeholder(halo.owned * width, dtype)
        self._sent = _Mailbox(device, halo.sent_offsets, width, dtype)
        self._ghosts = _Mailbox(device, np.searchsorted(halo.ghosts, halo.offsets), width, dtype)
        self._messages = _Messages(device, halo.comm, self._sent, self._ghosts)
        self._pack = _sending(device, halo.sent, width, vector)
        places = device.upload(self._nodes)
        self._unpack = _on_rows(device, _unpack, len(nodes), width, places, self._ghosts.array, self.values, vector)

    def fill(self, x: Array) -> None:
        with self._halo.communicator.in_step():
            self.start(x)
            self.finish(x)

    def start(self, x: Array) -> None:
        self._pack((x, self._sent.array))
        self._messages.start()

    def finish(self, x: Array) -> None:
        self._messages.finish()
        self._unpack((x,))

    def adding_owned(self, forces: Array) -> Launch:
        return _adding(self._device, self._nodes, self._width, forces, self._vector)

    def collecting(self, forces: Array) -> Callable[[Array], None]:
        halo = self._halo
        device = self._device
        width = self._width
        rows = np.empty(halo.size, np.uint32)
        rows[self._nodes] = np.arange(halo.size, dtype=np.uint32)
        pack = _packing(device, rows[halo.owned :], width, forces, self._ghosts.array)
        keep = _packing(device, rows[: halo.owned], width, forces, self._vector)
        add = _adding(device, halo.sent, width, self._sent.array, self._vector)
        messages = _Messages(device, halo.comm, self._ghosts, self._sent)

        def collect(out: Array) -> None:
            with halo.communicator.in_step():
                pack()
                messages.start()
                keep((out,))
                messages.finish()
                add((out,))

        return collect


def _on_rows(device: Device, kernel: ForEach, rows: int, width: int, *args: Any) -> Launch:
    """A GPU's thread takes one value, so that a warp crosses the bus in whole lines. The CPU takes a row at a time."""
    per_item = device.pick(cpu=width, gpu=1)
    return device.bind(kernel, rows * width // per_item, (width, per_item), *args)


def _packing(device: Device, rows: Any, width: int, source: Array, target: Array) -> Launch:
    return _on_rows(device, _pack, len(rows), width, device.upload(rows.astype(np.uint32)), source, target)


def _sending(device: Device, rows: Numbers, width: int, vector: Placeholder) -> Launch:
    """A few runs of rows go by copy engine, which unlike a kernel need not wait while another rank has the GPU."""
    kernel = _packing(device, rows, width, vector, Placeholder(len(rows) * width, vector.dtype))
    firsts = np.flatnonzero(np.diff(rows.astype(np.int64), prepend=-2) != 1)
    row_bytes = width * vector.dtype.itemsize
    if len(firsts) > _MOST_COPIES:
        return kernel
    runs = zip(rows[firsts].tolist(), np.diff(firsts, append=len(rows)).tolist(), strict=True)
    return device.copying_spans(kernel, [(first * row_bytes, count * row_bytes) for first, count in runs])


def _adding(device: Device, targets: Any, width: int, source: Array, out: Placeholder) -> Launch:
    """Adds row i of `source` to row targets[i] of `out`, if it has one. Repeats are summed in a fixed order."""
    rows = np.flatnonzero(targets < out.size // width)
    rows = rows[np.argsort(targets[rows], kind="stable")]
    starts = np.flatnonzero(np.diff(targets[rows].astype(np.int64), prepend=-1, append=-1))
    lists = (device.upload(array.astype(np.uint32)) for array in (targets[rows[starts[:-1]]], starts, rows))
    return _on_rows(device, _add_rows, len(starts[:-1]), width, *lists, source, out)


@jitable
def _values_of(item: int, shape: tuple[int, int]) -> tuple[Any, int]:
    """An item's row, and its first component there."""
    width, per_item = shape
    row = item if per_item == width else item // width
    return np.uint64(row), item * per_item - row * width


@ForEach
def _pack(item: int, shape: tuple[int, int], rows: Array, source: Array, target: Array) -> None:
    row, first = _values_of(item, shape)
    width, per_item = shape
    for step in range(per_item):
        target[np.uint64(item * per_item + step)] = source[np.uint64(int64(rows[row]) * width + first + step)]


@ForEach
def _unpack(item: int, shape: tuple[int, int], nodes: Array, ghosts: Array, values: Array, x: Array) -> None:
    row, first = _values_of(item, shape)
    width, per_item = shape
    for step in range(per_item):
        index = int64(nodes[row]) * width + first + step
        value = x[np.uint64(index)] if index < x.size else ghosts[np.uint64(index - x.size)]
        values[np.uint64(item * per_item + step)] = value


@ForEach
def _add_rows(
    item: int, shape: tuple[int, int], targets: Array, starts: Array, rows: Array, source: Array, out: Array
) -> None:
    row, first = _values_of(item, shape)
    width, per_item = shape
    for place in range(int64(starts[row]), int64(starts[int64(row) + 1])):
        for component in range(first, first + per_item):
            target = np.uint64(int64(targets[row]) * width + component)
            out[target] += source[np.uint64(int64(rows[place]) * width + component)]
