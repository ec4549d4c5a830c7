"""The sizes and options of a transformer, whatever its checkpoint calls them."""

from pathlib import Path
from typing import Any, NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import whole_number
from numba_nn.opening import json_object


class Config(NamedTuple):
    """It has `layers` of attention with `heads` each, and `width` numbers per token. It sees up to `context` tokens.

    `vocabulary` is the count of token ids.
    """

    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int
    mlp_width: int  # the hidden width of a block's MLP
    activation: str
    eps: float  # of the layer norms
    attention_scales: tuple[float, ...]  # the factor on each layer's attention scores
    tied_embeddings: bool  # whether the token embedding is also the LM head
    bos_token: int | None  # the token that stands for an empty prompt
    eos_tokens: tuple[int, ...]  # the tokens that end a text


def with_generation_config(config: Config, path: Path) -> Config:
    """Takes the BOS and EOS tokens from generation_config.json, where it names any."""
    if not path.exists():
        return config
    options = json_object(path)
    try:
        bos_tokens = special_tokens(options, "bos_token_id", config.vocabulary)
        eos_tokens = special_tokens(options, "eos_token_id", config.vocabulary)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None
    return config._replace(
        bos_token=bos_tokens[0] if bos_tokens else config.bos_token,
        eos_tokens=eos_tokens or config.eos_tokens,
    )


def special_tokens(options: dict[str, Any], name: str, vocabulary: int, default: int | None = None) -> tuple[int, ...]:
    """Returns the token ids that an option lists.

    Ids outside the vocabulary are dropped, because configs with a small vocabulary often keep the default.
    """
    ids = [whole_number(token, name, -1) for token in as_list(options.get(name, default))]
    return tuple(token for token in ids if 0 <= token < vocabulary)


def as_list(value: Any) -> list[Any]:
    """Reads an option that may be null, one value or a list."""
    if value is None:
        return []
    return value if isinstance(value, list) else [value]
