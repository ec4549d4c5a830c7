"""NumPy's archives of arrays."""

import re
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.text import text_of
from numba_nn.opening import raise_if_out_of_memory

_MEMBER = re.compile(rb"PK\x03\x04.{26}([^\x00-\x1f]+?)\.npy", re.DOTALL)


class NpzArchive(Mapping[str, NDArray[Any]]):
    """Reads an array when it is asked for, so that those which `layers=` leaves out may be anything."""

    def __init__(self, content: bytes) -> None:
        if not content.startswith(b"PK"):
            raise InputError("it is not an npz file, which is a zip archive as numpy.savez writes it")
        try:
            self._arrays = np.load(BytesIO(content), allow_pickle=False)
        except Exception as error:  # zipfile raises many kinds
            raise_if_out_of_memory(error)
            begun = _MEMBER.findall(content)
            where = f"; the last array that it begins is {text_of(begun[-1])}" if begun else ""
            raise InputError(f"the archive is cut short or damaged{where}") from error
        self._sizes = {member.filename.removesuffix(".npy"): member.file_size for member in self._arrays.zip.infolist()}
        self._taken: dict[str, NDArray[Any]] = {}
        self._unpacked = 0

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._taken:
            self._unpacked += self._sizes[name]
            require_size(self._unpacked, f"its content up to array {name}")
            self._taken[name] = self._array(name)
        return self._taken[name]

    def _array(self, name: str) -> NDArray[Any]:
        try:
            return np.asarray(self._arrays[name])
        except Exception as error:  # as do zlib and the parser of an array's header
            raise_if_out_of_memory(error)
            if "allow_pickle" in str(error):
                raise InputError(
                    f"{name} is an array of Python objects, and pickles are never loaded, since they can run code; "
                    "save each weight and bias as an array of its own, as in numpy.savez(path, **state_dict)"
                ) from None
            raise InputError(f"array {name} is cut short or damaged ({first_line(error)})") from error

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)
