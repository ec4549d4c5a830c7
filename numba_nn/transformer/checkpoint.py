"""The tensors of a GPT-2 checkpoint in safetensors, checked against its config."""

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
from numba_nn.transformer.config import Config

Loaders = dict[str, Callable[[], NDArray[Any]]]

TABLE = "wte.weight"
HEAD = "lm_head.weight"

_WHOLE = "model.safetensors"
_INDEX = "model.safetensors.index.json"
_UNUSED = re.compile(r"h\.\d+\.attn\.(masked_)?bias|multiple_choice_head\..*")  # causal masks, and a second head


def shapes_for(config: Config) -> dict[str, tuple[int, ...]]:
    """Dense weights are stored (in, out)."""
    width = config.width
    inner = config.inner
    weights = {
        **dict.fromkeys(["ln_1", "ln_2"], (width,)),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, inner),
        "mlp.c_proj": (inner, width),
    }
    parts = {f"h.{layer}.{name}": shape for layer in range(config.layers) for name, shape in weights.items()}
    shapes: dict[str, tuple[int, ...]] = {"wpe.weight": (config.context, width)}
    for name, shape in (parts | {"ln_f": (width,)}).items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return dict.fromkeys([TABLE, HEAD], (config.vocabulary, width)) | shapes


class Checkpoint:
    """Tensors are read one at a time, by names without `transformer.`."""

    def __init__(self, folder: Path, config: Config) -> None:
        self._folder = folder
        self._shapes = shapes_for(config)
        self._loaders = {name: load for name, load in _loaders_in(folder).items() if not _UNUSED.fullmatch(name)}
        if config.tied and (table := self._loaders.get(TABLE) or self._loaders.get(HEAD)):
            self._loaders = {TABLE: table, HEAD: table} | self._loaders
        if missing := [name for name in self._shapes if name not in self._loaders]:
            raise self._error(f"it lacks the tensor {listing(missing, 6)}")
        if further := [name for name in self._loaders if name not in self._shapes]:
            raise self._error(f"it holds {listing(further, 6)}, for which its config.json has no place")

    def has_own_head(self) -> bool:
        return self._loaders[HEAD] is not self._loaders[TABLE] and not np.array_equal(
            self.tensor(HEAD), self.tensor(TABLE)
        )

    def tensor(self, name: str, dtype: Any = np.float32) -> NDArray[Any]:
        """It may be a view of the file."""
        try:
            return _checked(self._loaders[name](), name, self._shapes[name], np.dtype(dtype))
        except InputError as error:
            raise self._error(str(error)) from None

    def _error(self, cause: str) -> InputError:
        return InputError(f"cannot use the checkpoint in {self._folder}: {cause}")


def _checked(array: NDArray[Any], name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    if array.shape != shape:
        hint = ": dense weights must be stored (in, out)" if array.shape == shape[::-1] and name[:2] == "h." else ""
        raise InputError(f"tensor {name} has shape {array.shape}, but config.json asks for {shape}{hint}")
    if array.dtype.kind != "f":
        raise InputError(f"tensor {name} has dtype {array.dtype}, and must hold floats")
    require_finite(array, f"tensor {name}")
    if array.itemsize > dtype.itemsize and (peak := max(array.max(), -array.min())) > np.finfo(dtype).max:
        raise InputError(f"tensor {name} reaches {peak:.3g}, which is too large for {dtype}")
    return array.astype(dtype, copy=False)


def _loaders_in(folder: Path) -> Loaders:
    loaders: Loaders = {}
    for file in weight_files(folder):
        for stored, load in mapped_tensors(file).items():
            name = stored.removeprefix("transformer.")
            if loaders.setdefault(name, load) is not load:
                raise InputError(f"cannot use the checkpoint in {folder}: it holds the tensor {name} twice")
    return loaders


def weight_files(folder: Path) -> list[Path]:
    if (folder / _WHOLE).exists():
        return [folder / _WHOLE]
    if not (folder / _INDEX).exists():
        raise InputError(
            f"there is no {_WHOLE} or {_INDEX} in {folder}. Pickled weights (pytorch_model.bin) are not read: "
            "save them again as safetensors"
        )
    shards = json_object(folder / _INDEX).get("weight_map")
    if not (isinstance(shards, dict) and all(isinstance(n, str) and Path(n).name == n for n in shards.values())):
        raise InputError(
            f"cannot read {folder / _INDEX}: its weight_map must name a file of that folder for each tensor"
        )
    return [folder / name for name in sorted(set(shards.values()))]
