"""Reads any safetensors file as NumPy arrays.

The safetensors library validates the file. Its NumPy loader has no bfloat16 and copies every tensor, and it tells
neither the offsets nor, for bytes in memory, the metadata. Those are taken from the header here.
"""

import json
import math
import mmap
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from reprlib import repr as brief
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.dtypes import bfloat16
from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.saving import FileName
from numba_nn.opening import library, opened, raise_if_out_of_memory

Content = bytes | mmap.mmap

_MAX_HEADER_BYTES = 100_000_000  # the library's limit
_MAX_AXES = 64  # NumPy's limits
_MAX_ENTRIES = 1 << 59
_DTYPES = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype("<u2"),
    "C64": np.dtype("<c8"),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}


def mapped_tensors(path: FileName) -> dict[str, Callable[[], NDArray[Any]]]:
    """For a file that is too large to hold twice. Returns a function that gives each tensor, perhaps read-only.

    Each maps its own part of the file, which leaves the process's memory with the array. bfloat16 stays as it is.
    """
    with opened(path) as file:
        require_size(os.fstat(file.fileno()).st_size, copies=0)
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        with _explaining_damage(content), library("safetensors").safe_open(file.name, "numpy"):
            entries, _ = _header(content)
    return {name: partial(_mapped, path, _data_start(content), name, entry) for name, entry in entries.items()}


def _mapped(path: FileName, data_start: int, name: str, entry: dict[str, Any]) -> NDArray[Any]:
    start, end = entry["data_offsets"]
    with opened(path) as file:
        if os.fstat(file.fileno()).st_size < data_start + end:
            raise InputError("the file has changed since it was opened")
        data = np.memmap(file, mode="r", offset=data_start + start, shape=end - start) if end > start else b""
    array = _array(name, entry, data)
    return array.view(bfloat16()) if entry["dtype"] == "BF16" else array


def parse_tensors(content: bytes) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """Returns the tensors, aligned and writeable, and the metadata. bfloat16 is widened exactly to float32."""
    with _explaining_damage(content):
        stored = dict(library("safetensors").deserialize(content))
    entries, metadata = _header(content)
    tensors = {}
    for name in sorted(entries):
        array = _array(name, entries[name], stored.pop(name)["data"])
        if entries[name]["dtype"] == "BF16":
            array = np.asarray(array.astype(np.uint32) << 16).view(np.float32)
        tensors[name] = np.require(array, requirements="W")
    return tensors, metadata


def is_safetensors(start: bytes) -> bool:
    """Recognises a file by the length of its header, whose upper half is zero, and by the opening brace."""
    return start[4:9] == b"\0\0\0\0{"


def _array(name: str, entry: dict[str, Any], data: Any) -> NDArray[Any]:
    """Views the bytes of a tensor. For bfloat16 it gives the bits."""
    if entry["dtype"] not in _DTYPES:
        raise InputError(f"tensor {name} has dtype {entry['dtype']}, which NumPy lacks; export it as float32")
    array = np.frombuffer(data, _DTYPES[entry["dtype"]])
    return np.require(array, requirements=["ALIGNED"]).reshape(entry["shape"])


def _data_start(content: Content) -> int:
    return 8 + int.from_bytes(content[:8], "little")


def _header(content: Content) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the tensors' entries and the metadata, and refuses what the format forbids but the library accepts."""
    entries: dict[str, Any] = json.loads(content[8 : _data_start(content)], object_pairs_hook=_without_repeats)
    metadata = entries.pop("__metadata__", None) or {}
    for name, entry in entries.items():
        if not (isinstance(entry, dict) and isinstance(entry["dtype"], str)):
            raise InputError(f"its header must describe tensor {name} by an object with a dtype, a shape and offsets")
        shape = entry["shape"]
        if len(shape) > _MAX_AXES or math.prod(max(size, 1) for size in shape) > _MAX_ENTRIES:
            raise InputError(f"tensor {name} has the shape {brief(shape)}, which no array can have")
    return entries, metadata


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"its header has the key {key!r} twice")
        found[key] = value
    return found


@contextmanager
def _explaining_damage(content: Content) -> Iterator[None]:
    """Turns the library's errors, which name no tensor, into an InputError that names one if it can."""
    safetensors = library("safetensors")
    try:
        yield
    except safetensors.SafetensorError as error:
        raise_if_out_of_memory(error)
        raise InputError(_damage(content) or f"it is not a valid safetensors file ({first_line(error)})") from None


def _damage(content: Content) -> str | None:
    """Describes a cut or a tensor of the wrong size. For other damage, the library's message will do."""
    if not is_safetensors(content[:9]) or _data_start(content) - 8 > _MAX_HEADER_BYTES:
        return None
    present = len(content) - _data_start(content)
    if present < 0:
        return "the file is cut short in its header, before any tensor"
    try:
        entries, _ = _header(content)
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            needed = math.prod(entry["shape"]) * _DTYPES[entry["dtype"]].itemsize
            if needed != end - start:
                return f"tensor {name} has {end - start} bytes, but its shape {tuple(entry['shape'])} takes {needed}"
            if end > present:
                return f"the file is cut short in tensor {name}, which has {present - start} of its {needed} bytes"
    except InputError as error:
        return str(error)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None
