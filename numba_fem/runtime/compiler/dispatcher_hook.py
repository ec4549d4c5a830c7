"""Shows the launches of users' own `@cuda.jit` kernels to a watcher. numba-cuda has no public way to do that."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import types

from numba_fem.runtime.compiler.nvidia import cuda
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.driver import api, check
from numba_fem.runtime.device.graph import is_capturing
from numba_fem.runtime.device.packing import DATA_WORD
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.replay.launch_hook import Launched, Pointer, Watcher

_BYTE = np.dtype(np.uint8)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    from numba.cuda.dispatcher import _Kernel

    original = _Kernel.launch

    def launch(kernel: Any, args: Any, grid: Any, block: Any, stream: Any = 0, shared_bytes: int = 0) -> None:
        is_in_graph = is_capturing(int(getattr(stream, "handle", stream) or 0))
        if is_in_graph or not watcher.claims(_name(kernel), partial(_is_of, kernel)):
            return original(kernel, args, grid, block, stream, shared_bytes)
        with watcher.recording() as record:
            prepared = _PreparedKernel(kernel, args, stream)
            cubin, ptx = _code(kernel)
            launched = Launched(
                ordinal=cuda.get_current_device().id,
                entry=kernel.entry_name,
                cubin=cubin,
                ptx=ptx,
                grid=tuple(grid),
                block=tuple(block),
                shared_bytes=int(shared_bytes),
                arguments=prepared.block,
                pointers=prepared.pointers,
                is_cooperative=kernel.cooperative,
            )
            record(launched, partial(original, prepared, [None], grid, block, stream, shared_bytes))
        for copy_back in prepared.copies_back:
            copy_back()

    _Kernel.launch = launch
    try:
        yield
    finally:
        _Kernel.launch = original


def _code(kernel: Any) -> tuple[bytes, str | None]:
    """Its cubin, and its PTX if it was not linked from several."""
    library = kernel._codelibrary
    if library.referenced_objects:
        raise InputError("cannot capture a kernel that takes a device array from a global: pass it as an argument")
    texts = library.get_asm_strs()
    return bytes(library.get_cubin().code), texts[0] if len(texts) == 1 else None


def _is_of(kernel: Any, dispatcher: Any) -> bool:
    return getattr(kernel, "py_func", None) is dispatcher.py_func or kernel in dispatcher.overloads.values()


def _name(kernel: Any) -> str:
    """A kernel from Numba's cache has only its mangled name, whose parts each follow their length."""
    if hasattr(kernel, "py_func"):
        return str(kernel.py_func.__name__)
    name = str(kernel.entry_name)
    rest = name.removeprefix("_Z").removeprefix("N")
    while digits := re.match("[0-9]+", rest):
        end = digits.end() + int(digits[0])
        name = rest[digits.end() : end]
        rest = rest[end:]
    return name


class _PreparedKernel:
    """Stands for a kernel whose arguments are converted already, so that the launch uses the arrays that we saved."""

    argument_types = (None,)

    def __init__(self, kernel: Any, args: Any, stream: Any) -> None:
        self._kernel = kernel
        self._stream = stream
        self.block = b""
        self._values: list[Any] = []
        self.pointers: list[Pointer] = []
        self.copies_back: list[Callable[[], object]] = []  # of NumPy arrays
        for kind, value in zip(kernel.argument_types, args, strict=True):
            self._add(kind, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._kernel, name)

    def _prepare_args(self, kind: None, value: None, stream: Any, copies_back: Any, values: list[Any]) -> None:
        values += self._values

    def _add(self, kind: Any, value: Any) -> None:
        for extension in reversed(self._kernel.extensions):
            kind, value = extension.prepare_args(kind, value, stream=self._stream, retr=self.copies_back)
        if isinstance(kind, types.BaseTuple):
            for item_kind, item in zip(kind, value, strict=True):
                self._add(item_kind, item)
            return
        values: list[Any] = []
        plain = SimpleNamespace(extensions=[], _prepare_args=self._kernel._prepare_args)
        type(self._kernel)._prepare_args(plain, kind, value, self._stream, self.copies_back, values)
        aligned_end = len(self.block) + -len(self.block) % 8
        pointer = _pointer_among(values, kind, aligned_end)
        if pointer:
            self.pointers.append(pointer)
        for content in map(_bytes_of, values):
            self.block += bytes(-len(self.block) % len(content)) + content
        self._values += values


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, bool | np.bool):
        return bytes([bool(value)])
    return bytes(value if isinstance(value, ctypes._SimpleCData) else ctypes.c_int64(int(value)))


def _pointer_among(values: list[Any], kind: Any, offset: int) -> Pointer | None:
    if isinstance(kind, types.Array):
        size, itemsize, address, *sizes = map(int, values[2:])
        shape = tuple(sizes[: kind.ndim])
        strides = tuple(sizes[kind.ndim :])
        view = DeviceArray(
            pointer=address,
            shape=shape,
            size=size,
            dtype=np.dtype(f"V{itemsize}"),
            ordinal=0,
            owner=None,
            strides=strides,
        )
        low, high = view.byte_bounds() if size else (address, address)
        dtype = np.dtype(str(kind.dtype)) if str(kind.dtype) in np.sctypeDict else _BYTE
        return Pointer(offset=offset + 8 * DATA_WORD, low=low, high=high, dtype=dtype)
    if isinstance(kind, types.Record):
        low = int(values[0])
        return Pointer(offset=offset, low=low, high=low + kind.size, dtype=_BYTE)
    if isinstance(kind, types.CPointer):
        address = int.from_bytes(_bytes_of(values[0]), "little")
        if address:
            low, nbytes = map(int, check(api.cuMemGetAddressRange(address)))  # it may reach its whole allocation
            return Pointer(offset=offset, low=low, high=low + nbytes, dtype=_BYTE)
    return None
