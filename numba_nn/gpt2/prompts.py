"""The forms that a prompt may take."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array_protocols import is_array
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_nn.gpt2.config import Config
from numba_nn.ops.arguments import token_ids


def on_host(prompt: Any) -> Any:
    """With NumPy arrays for those of other libraries, which need have neither a shape nor rows."""
    if isinstance(prompt, list | tuple):
        return list(map(_on_host, prompt))
    return _on_host(prompt)


def _on_host(value: Any) -> Any:
    return to_host(value) if is_array(value) and not isinstance(value, np.generic) else value


def is_batch(prompt: Any) -> bool:
    """An empty list is a batch of no prompts."""
    if isinstance(prompt, list | tuple):
        return not prompt or isinstance(prompt[0], str | list | tuple) or _axes(prompt[0]) > 0
    is_text = isinstance(prompt, np.ndarray) and prompt.dtype.kind in "OTU"
    return _axes(prompt) > 1 or (is_text and prompt.ndim == 1 and is_batch(prompt.tolist()))


def _axes(prompt: Any) -> int:
    return len(getattr(prompt, "shape", ()))


def sequence_of(tokens: Any, config: Config, name: str) -> NDArray[np.int64]:
    if isinstance(tokens, str):
        raise InputError(f"{name} must be token ids, not a string: pass tokenizer.encode(text)")
    ids = token_ids(tokens, config.vocabulary, name)
    if ids.ndim != 1:
        raise InputError(f"{name} must be one sequence of token ids, but its shape is {ids.shape}")
    return ids


def prompt_tokens(tokens: Any, config: Config, name: str) -> list[int]:
    """An empty prompt stands for the start of a text."""
    if not (isinstance(tokens, list | tuple | range | array) or is_array(tokens)):
        raise InputError(f"{name} must be a string, or token ids in a list or an array, not {type(tokens).__name__}")
    if ids := sequence_of(tokens, config, name).tolist():
        return list(ids)
    if config.start is None:
        raise InputError(f"{name} is empty, and the model's config has no bos_token_id to start from")
    return [config.start]
