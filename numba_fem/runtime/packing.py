"""A kernel's arguments as one block of bytes, laid out as a CUDA kernel's parameters are. CPU kernels read it too."""

import ctypes
import struct
from typing import Any

import numpy as np

from numba_fem.runtime.array import DeviceArray
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import Late, flattened
from numba_fem.runtime.watching import Pointer

_ARRAY = struct.Struct("7Q")  # Numba's flat array: two unused words, size, item size, data, shape and stride
DATA_WORD = 4


class Packed:
    """Keeps the early arrays alive. Each value is aligned to its size."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        block = b""
        self._args, self._taken_in_turn = args, 0
        self._late: list[tuple[int, int, int]] = []
        self._arrays: list[tuple[int, Array]] = []
        for arg in flattened(args):
            if isinstance(arg, int | np.generic):
                value = (np.int64(arg) if isinstance(arg, int) else arg).tobytes()
                block += bytes(-len(block) % len(value)) + value
                continue
            block += bytes(-len(block) % 8)
            self._arrays.append((len(block) // 8 + DATA_WORD, arg))
            if isinstance(arg, Late):
                which = self._taken_in_turn if arg.which is None else arg.which
                self._taken_in_turn += arg.which is None
                self._late.append((len(block) // 8 + DATA_WORD, which, arg.start * arg.dtype.itemsize))
            pointer, itemsize = 0 if isinstance(arg, Late) else _pointer(arg), arg.dtype.itemsize
            block += _ARRAY.pack(0, 0, arg.size, itemsize, pointer, arg.size, itemsize)
        self.nbytes = len(block)
        self._words = (ctypes.c_uint64 * (len(block) // 8 + 1)).from_buffer_copy(block + bytes(8))
        self.address = ctypes.addressof(self._words)

    @property
    def late_indices(self) -> set[int]:
        return {which for _, which, _ in self._late}

    def pointers(self) -> list[Pointer]:
        """Of the arrays as they were last supplied."""
        return [
            Pointer(
                8 * word,
                self._words[word],
                self._words[word] + array.size * array.dtype.itemsize,
                np.dtype(array.dtype),
            )
            for word, array in self._arrays
        ]

    def supply(self, late: tuple[Array, ...]) -> None:
        if self._taken_in_turn and len(late) != self._taken_in_turn:
            raise ValueError(f"this launch takes {self._taken_in_turn} late arrays, not {len(late)}")
        for word, which, offset in self._late:
            self._words[word] = _pointer(late[which]) + offset


def _pointer(array: Array) -> int:
    return array.pointer if type(array) is DeviceArray else array.ctypes.data
