"""The tensors of a checkpoint in safetensors, checked against the shapes that its config asks for."""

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

_SINGLE_FILE = "model.safetensors"
_INDEX = "model.safetensors.index.json"


class Checkpoint:
    """The tensors of a folder, which must be exactly those of `shapes`. They are read one at a time.

    Matrices whose names start with `in_out_prefix` are stored as (in, out), which the error for a transposed one says.
    """

    def __init__(
        self, folder: Path, loaders: Loaders, shapes: dict[str, tuple[int, ...]], *, in_out_prefix: str
    ) -> None:
        self._folder = folder
        self._loaders = loaders
        self._shapes = shapes
        self._in_out_prefix = in_out_prefix
        if missing := [name for name in shapes if name not in loaders]:
            raise self._error(f"it lacks the tensor {listing(missing, 6)}")
        if unexpected := [name for name in loaders if name not in shapes]:
            raise self._error(f"it holds {listing(unexpected, 6)}, for which its config.json has no place")

    def are_equal(self, first: str, second: str) -> bool:
        """Tells whether two names stand for one tensor, or for two with the same values."""
        return self._loaders[first] is self._loaders[second] or np.array_equal(self.tensor(first), self.tensor(second))

    def tensor(self, name: str, dtype: Any = np.float32) -> NDArray[Any]:
        """Reads and checks a tensor. The result may be a view of the file."""
        try:
            return self._checked(name, np.dtype(dtype))
        except InputError as error:
            raise self._error(str(error)) from None

    def _checked(self, name: str, dtype: np.dtype[Any]) -> NDArray[Any]:
        array = self._loaders[name]()
        shape = self._shapes[name]
        if array.shape != shape:
            is_transposed = array.shape == shape[::-1] and name.startswith(self._in_out_prefix)
            hint = ": dense weights must be stored (in, out)" if is_transposed else ""
            raise InputError(f"tensor {name} has shape {array.shape}, but config.json asks for {shape}{hint}")
        if array.dtype.kind != "f":
            raise InputError(f"tensor {name} has dtype {array.dtype}, and must hold floats")
        require_finite(array, f"tensor {name}")
        if array.itemsize > dtype.itemsize:
            largest = max(array.max(), -array.min())
            if largest > np.finfo(dtype).max:
                raise InputError(f"tensor {name} reaches {largest:.3g}, which is too large for {dtype}")
        return array.astype(dtype, copy=False)

    def _error(self, cause: str) -> InputError:
        return InputError(f"cannot use the checkpoint in {self._folder}: {cause}")


def tensor_loaders(folder: Path, prefix: str) -> Loaders:
    """Returns a function that reads each tensor of the folder, by its name without the optional `prefix`."""
    loaders: Loaders = {}
    for file in weight_files(folder):
        for stored_name, load in mapped_tensors(file).items():
            name = stored_name.removeprefix(prefix)
            if name in loaders:
                raise InputError(f"cannot use the checkpoint in {folder}: it holds the tensor {name} twice")
            loaders[name] = load
    return loaders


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
