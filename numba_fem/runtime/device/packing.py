"""A kernel's arguments as one block of bytes, laid out as a CUDA kernel's parameters are. CPU kernels read it too."""

import struct
from array import array as machine_array
from typing import Any

import numpy as np

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder, flattened, kinds_of
from numba_fem.runtime.replay.launch_hook import Pointer

_SCALARS = int, np.generic
_ARRAY = "7Q"  # Numba's flat array: two unused words, size, item size, data, shape and stride
DATA_WORD = 4


class AddressOf(int):
    """An argument that is just an array's address. A placeholder must say `which` array it takes."""

    array: Array

    def __new__(cls, array: Array) -> "AddressOf":
        address = super().__new__(cls)
        address.array = array
        return address


class Layout:
    """Where arguments of some `kinds` lie in a block. Each is aligned to its size."""

    def __init__(self, args: tuple[Any, ...]) -> None:
        self.kinds = kinds_of(args)
        self.data_words: list[int] = []  # of each array
        self.late_words: list[int] = []  # of each placeholder
        codes = ""
        for leaf in flattened(args):
            if type(leaf) is AddressOf:
                self.data_words.append(struct.calcsize(codes + "0Q") // 8)
                if type(leaf.array) is Placeholder:
                    self.late_words.append(self.data_words[-1])
            if isinstance(leaf, _SCALARS):
                codes += "q" if isinstance(leaf, int) else leaf.dtype.char
                continue
            self.data_words.append(struct.calcsize(codes + "0Q") // 8 + DATA_WORD)
            if type(leaf) is Placeholder:
                self.late_words.append(self.data_words[-1])
            codes += _ARRAY
        self.nbytes = struct.calcsize(codes)
        self._codes = codes.replace(_ARRAY, "Q" * 7)
        self.pack = struct.Struct(codes + "Q").pack  # a last word rounds the block up

    def offsets(self) -> list[int]:
        """Of each of the kernel's parameters."""
        return [struct.calcsize(f"{self._codes[:index]}0{code}") for index, code in enumerate(self._codes)]


_layouts: dict[tuple[Any, ...], Layout] = {}


class Packed:
    """A block of arguments. It keeps its arrays alive, but not those supplied later.

    A set-up makes hundreds, so the arguments are walked only once.
    """

    def __init__(self, args: tuple[Any, ...]) -> None:
        self._args = args
        self._placeholders: list[Placeholder] = []
        outline: list[Any] = []
        numbers: list[Any] = []
        self._walk(args, outline, numbers)
        key = tuple(outline)
        self.layout = layout = _layouts.get(key) or _layouts.setdefault(key, Layout(args))
        self._words = machine_array("Q", layout.pack(*numbers, 0))  # ctypes would make a class for each length
        self.address = self._words.buffer_info()[0]
        self.nbytes = layout.nbytes

        self._taken_in_turn = 0  # how many placeholders take the call's arrays in order
        self._late: list[tuple[int, int, int]] = []  # a placeholder's word, its array in the call, and a byte offset
        for word, placeholder in zip(layout.late_words, self._placeholders, strict=True):
            which = placeholder.which
            if which is None:
                which = self._taken_in_turn
                self._taken_in_turn += 1
            self._late.append((word, which, placeholder.start * placeholder.dtype.itemsize))

    def _walk(self, args: tuple[Any, ...], outline: list[Any], numbers: list[Any]) -> None:
        """Lists what the layout depends on, and the numbers that fill it."""
        for arg in args:
            kind = type(arg)
            outline.append(kind)
            if kind is DeviceArray:
                pointer = arg.pointer
            elif kind is Placeholder:
                pointer = 0
                self._placeholders.append(arg)
            elif isinstance(arg, tuple):
                outline.append(len(arg))
                self._walk(arg, outline, numbers)
                continue
            elif kind is AddressOf:
                as_array: list[Any] = []
                self._walk((arg.array,), outline, as_array)
                numbers.append(as_array[DATA_WORD])
                continue
            elif isinstance(arg, _SCALARS):
                numbers.append(arg)
                continue
            else:
                kinds_of(arg)  # which refuses an array that is not flat
                pointer = arg.ctypes.data
            dtype = arg.dtype
            outline.append(dtype)
            numbers += 0, 0, arg.size, dtype.itemsize, pointer, arg.size, dtype.itemsize

    @property
    def late_indices(self) -> set[int]:
        return {which for _, which, _ in self._late}

    def pointers(self) -> list[Pointer]:
        """Where the arrays are, with the late ones as they were last supplied."""
        pointers = []
        leaves = [leaf.array if type(leaf) is AddressOf else leaf for leaf in flattened(self._args)]
        arrays = [leaf for leaf in leaves if not isinstance(leaf, _SCALARS)]
        for word, array in zip(self.layout.data_words, arrays, strict=True):
            low = self._words[word]
            high = low + array.size * array.dtype.itemsize
            pointers.append(Pointer(offset=8 * word, low=low, high=high, dtype=np.dtype(array.dtype)))
        return pointers

    def _supply(self, late: tuple[Array, ...]) -> None:
        """Writes the addresses of a call's arrays in the places of the placeholders."""
        if self._taken_in_turn and len(late) != self._taken_in_turn:
            raise ValueError(f"this launch takes {self._taken_in_turn} late arrays, not {len(late)}")
        for word, which, offset in self._late:
            given = late[which]
            self._words[word] = (given.pointer if type(given) is DeviceArray else given.ctypes.data) + offset

    def _supply_checked(self, late: tuple[Array, ...]) -> None:
        self._supply(late)
        for placeholder, (_, which, offset) in zip(self._placeholders, self._late, strict=True):
            needed = offset + placeholder.size * placeholder.dtype.itemsize
            given = late[which].size * late[which].dtype.itemsize
            if given < needed:
                raise AssertionError(f"late array {which} has {given:,} bytes, but this launch uses {needed:,}")

    supply = _supply


def check_launches(is_on: bool) -> None:
    """A debug switch: every launch of the process checks that its late arrays are as large as their placeholders.

    Otherwise a launch trusts its caller, and an array that is too small corrupts memory. The switch replaces a method,
    so it costs nothing while it is off.
    """
    Packed.supply = Packed._supply_checked if is_on else Packed._supply
