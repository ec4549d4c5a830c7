"""A kernel's arguments as one block of bytes, laid out as a CUDA kernel's parameters are. CPU kernels read it too."""

import ctypes
import struct
from typing import Any

import numpy as np

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder, flattened
from numba_fem.runtime.replay.watching import Pointer

_SCALARS = int, np.generic
_ARRAY_WORDS = 7  # Numba's flat array: two unused words, size, item size, data, shape and stride
DATA_WORD = 4


class Packed:
    """Keeps the early arrays alive. Each value is aligned to its size."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self._args = args
        self._taken_in_turn = 0
        self.nbytes = 0
        self._late: list[tuple[int, int, int]] = []
        self._arrays: list[tuple[int, Array]] = []
        codes = ""
        values = list[Any]()
        for arg in flattened(args):
            if isinstance(arg, _SCALARS):
                code, size = ("q", 8) if isinstance(arg, int) else (arg.dtype.char, arg.itemsize)
                codes = codes + code
                self.nbytes = self.nbytes + -self.nbytes % size + size
                values.append(arg)
                continue
            first = -(-self.nbytes // 8)
            count = arg.size
            itemsize = arg.dtype.itemsize
            self._arrays.append((first + DATA_WORD, arg))
            if is_late := type(arg) is Placeholder:
                which = self._taken_in_turn if arg.which is None else arg.which
                self._taken_in_turn += arg.which is None
                self._late.append((first + DATA_WORD, which, arg.start * itemsize))
            codes = codes + "7Q"
            self.nbytes = 8 * (first + _ARRAY_WORDS)
            values += 0, 0, count, itemsize, 0 if is_late else _pointer(arg), count, itemsize
        self._words = (ctypes.c_uint64 * (self.nbytes // 8 + 1))()
        struct.pack_into(codes, self._words, 0, *values)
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
