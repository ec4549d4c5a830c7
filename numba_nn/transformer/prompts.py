"""The forms that a prompt may take."""

from array import array
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array_protocols import is_array
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_nn.ops.arguments import token_ids
from numba_nn.transformer.config import Config


def on_host(prompt: Any) -> Any:
    """Replaces other libraries' arrays by NumPy's, since those may have no `shape` and may not be iterable."""
    if isinstance(prompt, list | tuple):
        return list(map(_on_host, prompt))
    return _on_host(prompt)


def _on_host(value: Any) -> Any:
    return to_host(value) if is_array(value) and not isinstance(value, np.generic) else value


def is_batch(prompt: Any) -> bool:
    """Tells a batch of prompts from a single one. An empty list is a batch of no prompts."""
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
    """Returns a prompt's checked token ids. An empty prompt stands for the BOS token."""
    if not (isinstance(tokens, list | tuple | range | array) or is_array(tokens)):
        raise InputError(f"{name} must be a string, or token ids in a list or an array, not {type(tokens).__name__}")
    ids: list[int] = sequence_of(tokens, config, name).tolist()
    if ids:
        return ids
    if config.bos_token is None:
        raise InputError(f"{name} is empty, and the model's config has no bos_token_id to start from")
    return [config.bos_token]
