"""Any safetensors file as NumPy arrays."""

import json
import math
import mmap
import os
from collections.abc import Callable
from functools import partial
from reprlib import repr as brief
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.saving import FileName
from numba_nn.opening import library, opened, raise_if_out_of_memory

Content = bytes | mmap.mmap

_METADATA = "__metadata__"
_MOST_HEADER_BYTES = 100_000_000
_MOST_AXES, _MOST_ENTRIES = 64, 1 << 59  # NumPy's
_STORED_AS = {
    "BOOL": np.dtype(bool),
    "BF16": np.dtype("<u2"),
    "C64": np.dtype("<c8"),
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)},
}


class TensorFile(NamedTuple):
    """The arrays are aligned and writeable. bfloat16 is widened to float32, which is exact."""

    tensors: dict[str, NDArray[Any]]
    metadata: dict[str, str]


def mapped_tensors(path: FileName) -> dict[str, Callable[[], NDArray[Any]]]:
    """For a file too large to hold twice: a function that gives each tensor, perhaps as a read-only view."""
    safetensors = library("safetensors")
    with opened(path) as file:
        require_size(os.fstat(file.fileno()).st_size, copies=0)
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        try:
            with safetensors.safe_open(file.name, "numpy"):  # which checks the header against the size
                entries = _entries(content)
        except safetensors.SafetensorError as error:
            raise_if_out_of_memory(error)
            raise _invalid(content, error) from None
    data = memoryview(content)[_data_start(content) :]
    return {name: partial(_array, name, {**e, "data": data[slice(*e["data_offsets"])]}) for name, e in entries.items()}


def parse_tensors(content: bytes) -> TensorFile:
    safetensors = library("safetensors")
    try:
        entries = dict(safetensors.deserialize(content))  # its NumPy loader has no bfloat16
    except safetensors.SafetensorError as error:
        raise_if_out_of_memory(error)
        raise _invalid(content, error) from None
    metadata = _header(content).get(_METADATA) or {}
    tensors = {name: np.require(_array(name, entries.pop(name)), requirements="W") for name in sorted(entries)}
    return TensorFile(tensors, metadata)


def is_safetensors(start: bytes) -> bool:
    """By the length of the header, whose upper half is zero, and its opening brace."""
    return start[4:9] == b"\0\0\0\0{"


def _array(name: str, entry: dict[str, Any]) -> NDArray[Any]:
    if entry["dtype"] not in _STORED_AS:
        raise InputError(f"tensor {name} has dtype {entry['dtype']}, which NumPy lacks; export it as float32")
    array = np.frombuffer(entry["data"], _STORED_AS[entry["dtype"]])
    if entry["dtype"] == "BF16":
        array = (array.astype(np.uint32) << 16).view(np.float32)
    return np.require(array, requirements=["ALIGNED"]).reshape(entry["shape"])


def _data_start(content: Content) -> int:
    return 8 + int.from_bytes(content[:8], "little")


def _header(content: Content) -> dict[str, Any]:
    """The library lets through some of what the format forbids."""
    header: dict[str, Any] = json.loads(content[8 : _data_start(content)], object_pairs_hook=_without_repeats)
    for name, entry in header.items():
        if name == _METADATA:
            continue
        if not (isinstance(entry, dict) and isinstance(entry["dtype"], str)):
            raise InputError(f"its header must describe tensor {name} by an object with a dtype, a shape and offsets")
        shape = entry["shape"]
        if len(shape) > _MOST_AXES or math.prod(max(size, 1) for size in shape) > _MOST_ENTRIES:
            raise InputError(f"tensor {name} has the shape {brief(shape)}, which no array can have")
    return header


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise InputError(f"its header has the key {key!r} twice")
        found[key] = value
    return found


def _entries(content: Content) -> dict[str, Any]:
    return {name: entry for name, entry in _header(content).items() if name != _METADATA}


def _invalid(content: Content, error: Exception) -> InputError:
    return InputError(_damage(content) or f"it is not a valid safetensors file ({first_line(error)})")


def _damage(content: Content) -> str | None:
    """The library's own messages name no tensor."""
    if not is_safetensors(content[:9]):
        return None
    present = len(content) - _data_start(content)
    if present < 0:
        return "the file is cut short in its header, before any tensor"
    if _data_start(content) - 8 > _MOST_HEADER_BYTES:
        return f"its header has {_data_start(content) - 8:,} bytes, and the limit is {_MOST_HEADER_BYTES:,}"
    try:
        for name, entry in sorted(_entries(content).items(), key=lambda item: item[1]["data_offsets"]):
            start, end = entry["data_offsets"]
            needed = math.prod(entry["shape"]) * _STORED_AS[entry["dtype"]].itemsize
            if needed != end - start:
                return f"tensor {name} has {end - start} bytes, but its shape {tuple(entry['shape'])} takes {needed}"
            if end > present:
                return f"the file is cut short in tensor {name}, which has {present - start} of its {needed} bytes"
    except InputError as error:
        return str(error)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None
