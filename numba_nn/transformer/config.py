"""The sizes and options in a checkpoint's config.json."""

import math
from pathlib import Path
from typing import Any, NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.opening import json_object

_ARCHITECTURES = ("GPT2LMHeadModel", "GPT2Model", "GPT2DoubleHeadsModel")
_ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"], "gelu_tanh"),
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["silu", "swish"], "silu"),
    "relu": "relu",
}
_UNSUPPORTED = ("add_cross_attention", "pruned_heads", "quantization_config", "auto_map", "is_encoder_decoder")
# Each size has a name of GPT-2's, one that transformers also takes, and a default.
_SIZES = {
    "n_layer": ("num_hidden_layers", 12),
    "n_head": ("num_attention_heads", 12),
    "n_embd": ("hidden_size", 768),
    "n_positions": ("max_position_embeddings", 1024),
    "vocab_size": ("vocab_size", 50257),
}
_END_OF_TEXT = 50256
_WIDEST, _MOST_TOKENS = 1 << 15, 1 << 24  # what a block's registers hold, and what a float32 counts


class Config(NamedTuple):
    """It has `layers` of attention with `heads` each, and `width` numbers a token. It sees `context` of them at most.

    `vocabulary` is the count of token ids.
    """

    layers: int
    heads: int
    width: int
    context: int
    vocabulary: int
    inner: int  # the width inside a layer's MLP
    activation: str
    eps: float
    scales: tuple[float, ...]  # of each layer's attention scores
    tied: bool  # whether the token table also gives the logits
    start: int | None  # the token that stands for an empty prompt
    ends: tuple[int, ...]  # the tokens that end a text


def read_config(path: Path) -> Config:
    options = json_object(path)
    try:
        _refuse_other_models(options)
        return _config(options)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None


def with_generation_config(config: Config, path: Path) -> Config:
    """The tokens that start and end a text are those of generation_config.json, where it names any."""
    if not path.exists():
        return config
    options = {"bos_token_id": None, "eos_token_id": None} | json_object(path)
    try:
        starts = _tokens(options, "bos_token_id", config.vocabulary)
        ends = _tokens(options, "eos_token_id", config.vocabulary)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None
    return config._replace(start=starts[0] if starts else config.start, ends=ends or config.ends)


def _refuse_other_models(options: dict[str, Any]) -> None:
    if options.get("model_type", "gpt2") != "gpt2":
        raise InputError(f"its model_type is {options['model_type']!r}, and only 'gpt2' is supported")
    for name in _as_list(options.get("architectures")):
        if name not in _ARCHITECTURES:
            raise InputError(f"its architecture is {name}, which is not one of {', '.join(_ARCHITECTURES)}")
    for name in _UNSUPPORTED:
        if options.get(name):
            raise InputError(f"the option {name} is not supported, and it is {options[name]!r}")
    if options.get("is_causal") is False:
        raise InputError("the option is_causal is false, and only causal attention is supported")


def _config(options: dict[str, Any]) -> Config:
    layers, heads, width, context, vocabulary = (
        whole_number(options.get(other, options.get(name, default)), name, 1)
        for name, (other, default) in _SIZES.items()
    )
    inner = 4 * width if options.get("n_inner") is None else whole_number(options["n_inner"], "n_inner", 1)
    for name, size, most in (
        ("n_layer", layers, _WIDEST),
        ("n_embd", width, _WIDEST),
        ("n_inner (by default 4 n_embd)", inner, _WIDEST),
        ("vocab_size", vocabulary, _MOST_TOKENS),
    ):
        if size > most:
            raise InputError(f"{name} is {size:,}, and at most {most:,} is supported")
    if width % heads:
        raise InputError(f"n_embd is {width}, which n_head, {heads}, does not divide")
    activation = options.get("activation_function", "gelu_new")
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise InputError(f"activation_function is {activation!r}, which is not one of {', '.join(_ACTIVATIONS)}")
    eps = number(options.get("layer_norm_epsilon", 1e-5), "layer_norm_epsilon", 0)
    scale = 1 / math.sqrt(width // heads) if _flag(options, "scale_attn_weights", True) else 1.0
    by_layer = _flag(options, "scale_attn_by_inverse_layer_idx", False)
    scales = tuple(scale / (1 + layer * by_layer) for layer in range(layers))
    starts, ends = (_tokens(options, name, vocabulary) for name in ("bos_token_id", "eos_token_id"))
    sizes = layers, heads, width, context, vocabulary, inner
    tied = _flag(options, "tie_word_embeddings", True)
    return Config(*sizes, _ACTIVATIONS[activation], eps, scales, tied, next(iter(starts + ends), None), ends)


def _flag(options: dict[str, Any], name: str, default: bool) -> bool:
    if options.get(name, default) not in (True, False):
        raise InputError(f"{name} must be true or false, not {options[name]!r}")
    return bool(options.get(name, default))


def _tokens(options: dict[str, Any], name: str, vocabulary: int) -> tuple[int, ...]:
    """Configs with a small vocabulary often keep the default, which is then no token."""
    ids = [whole_number(token, name, -1) for token in _as_list(options.get(name, _END_OF_TEXT))]
    return tuple(token for token in ids if 0 <= token < vocabulary)


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
