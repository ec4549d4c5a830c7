"""The families of language models. Each is a map of a checkpoint's config and weights to the one transformer."""

from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.dtypes import is_bfloat16
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName
from numba_nn.opening import json_object
from numba_nn.transformer import gpt2, llama
from numba_nn.transformer.checkpoint import Checkpoint
from numba_nn.transformer.hub import folder_of
from numba_nn.transformer.language_model import LanguageModel
from numba_nn.transformer.loaded_model import BITS, Family

DEFAULT_GPT2 = "openai-community/gpt2"
DEFAULT_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
PRECISIONS = "float32", "float16", "bfloat16"

_BFLOAT16_CAPABILITY = 8, 0


class _Picklable(LanguageModel):
    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process loads the folder again."""
        return _reloaded, (self._folder, self._dtype, self._quantize, self._device.name)


class GPT2(_Picklable):
    """A GPT-2 language model of any size. Make one with `GPT2.load`. Threads may share it."""

    __all__ = ("load",)
    family: ClassVar[Family] = gpt2

    @classmethod
    def load(
        cls,
        path: FileName = DEFAULT_GPT2,
        *,
        dtype: DTypeLike | None = None,
        quantize: str | None = None,
        device: DeviceLike = None,
        revision: str | None = None,
    ) -> Self:
        """From a folder as transformers saves it, or by a name (and `revision`) on the Hugging Face Hub.

        `dtype` is float32 (the default), float16 or "bfloat16". `quantize` is "int8" or "int4", which keeps the weights
        in so many bits.

            gpt = GPT2.load("distilbert/distilgpt2", dtype="float16")
        """
        return cast(Self, load_any(path, dtype, quantize, device, revision, wanted=cls))


class Llama(_Picklable):
    """A Llama, SmolLM2, Qwen2 or Qwen3 language model. Make one with `Llama.load`. Threads may share it."""

    __all__ = ("load",)
    family: ClassVar[Family] = llama

    @classmethod
    def load(
        cls,
        path: FileName = DEFAULT_LLAMA,
        *,
        dtype: DTypeLike | None = None,
        quantize: str | None = None,
        device: DeviceLike = None,
        revision: str | None = None,
    ) -> Self:
        """From a folder as transformers saves it, or by a name (and `revision`) on the Hugging Face Hub.

        `dtype` is float32, float16 or "bfloat16". By default a GPU that computes in the checkpoint's 16 bits keeps
        those, and all else takes float32. `quantize` is "int8" or "int4", which keeps the weights in so many bits.

            model = Llama.load("Qwen/Qwen3-0.6B", quantize="int8")
        """
        return cast(Self, load_any(path, dtype, quantize, device, revision, wanted=cls))

    def _default_dtype(self, checkpoint: Checkpoint) -> np.dtype[Any]:
        stored = checkpoint.dtype
        single = np.dtype(np.float32)
        is_native = stored == np.float16 or (is_bfloat16(stored) and self.device.capability >= _BFLOAT16_CAPABILITY)
        return self.device.pick(single, stored if is_native else single)


def load_any(
    path: FileName,
    dtype: DTypeLike | None,
    quantize: str | None,
    device: DeviceLike,
    revision: str | None,
    wanted: type[LanguageModel] | None = None,
) -> LanguageModel:
    """Loads a checkpoint as the `wanted` class, or else as the one that its config.json calls for."""
    if quantize not in (None, *BITS):
        raise InputError(f'quantize must be None, "int8" or "int4", not {quantize!r}')
    precision = None if dtype is None else _precision(dtype)
    target = get_device(device)  # a wrong device is refused before any download
    folder = folder_of(path, revision, lambda file: _check_config(file, wanted))
    kind = wanted or _class_for(folder / "config.json")
    return kind(folder, precision, quantize, target)


def _precision(dtype: DTypeLike) -> np.dtype[Any]:
    try:
        return float_type(dtype, PRECISIONS)
    except InputError as error:
        raise InputError(f'{error}. For weights in fewer bits, pass quantize="int8" or "int4"') from None


def _reloaded(folder: Path, dtype: np.dtype[Any], quantize: str | None, device: str) -> LanguageModel:
    return load_any(folder, dtype, quantize, device, None)


def _check_config(path: Path, wanted: type[LanguageModel] | None) -> None:
    found = _class_for(path)
    if wanted and wanted.family is not found.family:
        model_type = json_object(path).get("model_type")
        if model_type is None:
            raise InputError(
                f"cannot use {path}: it has no model_type. Set that to one of {', '.join(wanted.family.MODEL_TYPES)}, "
                "or use numba_nn.GPT2.load if it is a GPT-2"
            )
        raise InputError(f"cannot use {path}: its model_type is {model_type!r}, so use numba_nn.{found.__name__}.load")
    found.family.read_config(path)


def _class_for(path: Path) -> type[LanguageModel]:
    model_type = json_object(path).get("model_type", "gpt2")  # the oldest checkpoints of GPT-2 name none
    classes = {name: kind for kind in (GPT2, Llama) for name in kind.family.MODEL_TYPES}
    if not (isinstance(model_type, str) and model_type in classes):
        supported = ", ".join(classes)
        raise InputError(f"cannot use {path}: its model_type is {model_type!r}, which is not one of {supported}")
    return classes[model_type]
