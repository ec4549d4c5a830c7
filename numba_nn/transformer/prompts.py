"""The forms that a prompt may take."""

from array import array
from collections.abc import Callable, Mapping, Sequence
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
        are_ids = set(map(type, prompt)) <= {int}
        return prompt if are_ids else list(map(_on_host, prompt))
    return _on_host(prompt)


def _on_host(value: Any) -> Any:
    return to_host(value) if is_array(value) and not isinstance(value, np.generic) else value


def is_batch(prompt: Any) -> bool:
    """Tells a batch of prompts from a single one. An empty list is a batch of no prompts."""
    if isinstance(prompt, list | tuple):
        return not prompt or isinstance(prompt[0], str | list | tuple) or _axes(prompt[0]) > 0
    is_text = isinstance(prompt, np.ndarray) and prompt.dtype.kind in "OTU"
    return _axes(prompt) > 1 or (is_text and prompt.ndim == 1 and is_batch(prompt.tolist()))


def are_chats(messages: Any) -> bool:
    """Tells several chats from one. A pair such as ("user", "Hi") is a faulty message, not a chat."""
    if not (isinstance(messages, list | tuple) and messages):
        return False
    first = messages[0]
    return isinstance(first, str) or (isinstance(first, list | tuple) and not (first and isinstance(first[0], str)))


def named_prompts(prompt: Any, name: str) -> dict[str, Any]:
    """Returns each prompt of a batch, or the single one, by what a message calls it."""
    if is_batch(prompt):
        return {f"{name} {index}": one for index, one in enumerate(prompt)}
    return {f"the {name}": prompt}


def named_pairs(text: Any, continuation: Any) -> list[tuple[str, Any, Any]]:
    """Pairs each text with a continuation, after its name. A single one goes with each of a batch."""
    if not (is_batch(text) or is_batch(continuation)):
        return [("the text", text, continuation)]
    texts = text if is_batch(text) else [text] * len(continuation)
    continuations = continuation if is_batch(continuation) else [continuation] * len(texts)
    if len(texts) != len(continuations):
        raise InputError(f"there are {len(continuations)} continuations for {len(texts)} texts")
    return [(f"text {index}", *pair) for index, pair in enumerate(zip(texts, continuations, strict=True))]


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
    if ids := _listed_tokens(tokens, config, name):
        return ids
    if config.bos_token is None:
        raise InputError(f"{name} is empty, and the model's config has no bos_token_id to start from")
    return [config.bos_token]


def _listed_tokens(tokens: Any, config: Config, name: str) -> list[int]:
    first = tokens[0] if isinstance(tokens, list | tuple) and tokens else tokens
    if isinstance(first, Mapping) and "role" in first:
        raise InputError(f"{name} holds chat messages: pass them to chat, or pass tokenizer.encode_chat(messages) here")
    if not (isinstance(tokens, list | tuple | range | array) or is_array(tokens)):
        raise InputError(f"{name} must be a string, or token ids in a list or an array, not {type(tokens).__name__}")
    return sequence_of(tokens, config, name).tolist()


def scored_tokens(
    text: Any, continuation: Any, encode: Callable[..., list[int]], config: Config, name: str
) -> tuple[list[int], int]:
    """Returns the token ids of a text and of its continuation, if any, and how many are given and not scored.

    Two strings are encoded as one, and a token that spans both is the continuation's.
    """
    given = _listed_tokens(encode(text) if isinstance(text, str) else text, config, name)
    if continuation is None:
        return given, 1
    if not isinstance(continuation, str):
        scored = _listed_tokens(continuation, config, f"the continuation of {name}")
    elif isinstance(text, str):
        both = encode(text + continuation)
        del given[common_length(given, both) :]
        scored = both[len(given) :]
    else:
        scored = encode(continuation, add_special_tokens=False)
    if not scored:
        raise InputError(f"the continuation of {name} is empty, so it has no tokens to score")
    given = prompt_tokens(given, config, name)
    return given + scored, len(given)


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """Returns the length of the longest common prefix."""
    differences = (index for index, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))
