"""The tensors of a checkpoint in safetensors, checked against the shapes that its config asks for."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.interop import require_finite
from numba_fem.runtime.errors import InputError
from numba_nn.opening import json_object, listing
from numba_nn.tensor_file import mapped_tensors

Loaders = dict[str, Callable[[], NDArray[Any]]]
Shapes = dict[str, tuple[int, ...]]

LM_HEAD = "lm_head.weight"

_SINGLE_FILE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_PARTS = 64  # in which large tensors are compared


class Checkpoint:
    """The tensors of a folder, which must be exactly those of `shapes`. They are read one at a time.

    If the token `embedding` is tied to the LM head, either name will do for both. Matrices whose names start with
    `in_out_prefix` are stored as (in, out), which the error for a transposed one says.
    """

    def __init__(
        self,
        folder: Path,
        loaders: Loaders,
        shapes: Shapes,
        embedding: str,
        *,
        is_tied: bool,
        in_out_prefix: str | None = None,
    ) -> None:
        table = loaders.get(embedding) or loaders.get(LM_HEAD)
        if is_tied and table:
            loaders = {embedding: table, LM_HEAD: table} | loaders
        self.embedding = embedding
        self.parameter_count = sum(map(math.prod, shapes.values())) - is_tied * math.prod(shapes[LM_HEAD])
        self._folder = folder
        self._loaders = loaders
        self._shapes = shapes
        self._in_out_prefix = in_out_prefix
        if missing := [name for name in shapes if name not in loaders]:
            raise self._error(f"it lacks the tensor {listing(missing, 6)}")
        if unexpected := [name for name in loaders if name not in shapes]:
            raise self._error(f"it holds {listing(unexpected, 6)}, for which its config.json has no place")

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision in which its token embedding is stored."""
        return self._loaders[self.embedding]().dtype

    def are_equal(self, first: str, second: str) -> bool:
        """Tells whether two names stand for one tensor, or for two with the same bytes."""
        if self._loaders[first] is self._loaders[second]:
            return True
        one = self._loaders[first]()
        other = self._loaders[second]()
        parts = (np.array_split(array.reshape(-1).view(np.uint8), _PARTS) for array in (one, other))
        return (one.shape, one.dtype) == (other.shape, other.dtype) and all(map(np.array_equal, *parts))

    def tensor(self, name: str, dtype: Any = np.float32) -> NDArray[Any]:
        """Reads a tensor, and checks that `dtype` can hold it. The result is a view of the file, in its precision."""
        try:
            return self._checked(name, np.dtype(dtype))
        except InputError as error:
            raise self._error(str(error)) from None

    def _checked(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        array = self._loaders[name]()
        shape = self._shapes[name]
        if array.shape != shape:
            is_in_out = self._in_out_prefix is not None and name.startswith(self._in_out_prefix)
            hint = ": dense weights must be stored (in, out)" if is_in_out and array.shape == shape[::-1] else ""
            raise InputError(f"tensor {name} has shape {array.shape}, but config.json asks for {shape}{hint}")
        if "float" not in array.dtype.name:
            raise InputError(f"tensor {name} has dtype {array.dtype}, and must hold floats")
        largest = _largest_magnitude(array)
        if not math.isfinite(largest):
            require_finite(array.astype(np.float64), f"tensor {name}")
        with np.errstate(over="ignore"):
            if not math.isfinite(np.array(largest).astype(dtype)):
                raise InputError(f"tensor {name} reaches {largest:.3g}, which is too large for {dtype}")
        return array

    def _error(self, cause: str) -> InputError:
        return InputError(f"cannot use the checkpoint in {self._folder}: {cause}")


def _largest_magnitude(array: NDArray[Any]) -> float:
    """Returns max |x|, or NaN. Floats of one sign are ordered as their bits are, and NumPy is slow on halves."""
    unsigned = np.dtype(f"u{array.itemsize}")
    sign = 1 << 8 * array.itemsize - 1
    positive = int(array.view(f"i{array.itemsize}").max())
    negative = int(array.view(unsigned).max()) - sign
    return float(np.array(max(positive, negative), unsigned).view(array.dtype))


def tensor_loaders(folder: Path, prefix: str, unused: re.Pattern[str]) -> Loaders:
    """Returns a function that reads each tensor that is not `unused`, by its name without the optional `prefix`."""
    loaders: Loaders = {}
    for file in weight_files(folder):
        for stored_name, load in mapped_tensors(file).items():
            name = stored_name.removeprefix(prefix)
            if name in loaders:
                raise InputError(f"cannot use the checkpoint in {folder}: it holds the tensor {name} twice")
            loaders[name] = load
    return {name: load for name, load in loaders.items() if not unused.fullmatch(name)}


def weight_files(folder: Path) -> list[Path]:
    """Returns the single safetensors file, or the shards that the index lists."""
    if (folder / _SINGLE_FILE).exists():
        return [folder / _SINGLE_FILE]
    if not (folder / _INDEX).exists():
        raise InputError(
            f"there is no {_SINGLE_FILE} or {_INDEX} in {folder}. Pickled weights (pytorch_model.bin) are not read: "
            "save them again as safetensors"
        )
    shards = json_object(folder / _INDEX).get("weight_map")
    if not (isinstance(shards, dict) and all(isinstance(n, str) and Path(n).name == n for n in shards.values())):
        raise InputError(
            f"cannot read {folder / _INDEX}: its weight_map must name a file of that folder for each tensor"
        )
    return [folder / name for name in sorted(set(shards.values()))]
