"""The sizes and options of a transformer, whatever its checkpoint calls them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import whole_number
from numba_nn.opening import json_object
from numba_nn.transformer.rotary import Rope

Options = dict[str, Any]  # the content of a config.json

MAX_WIDTH = 1 << 15  # a row must fit in the registers of a thread block
MAX_VOCABULARY = 1 << 24  # the sampler counts tokens in float32

_ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"], "gelu_tanh"),
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["silu", "swish"], "silu"),
    "relu": "relu",
}
_UNSUPPORTED = "add_cross_attention", "pruned_heads", "auto_map", "is_encoder_decoder"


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
    kv_heads: int  # of keys and values. Consecutive query heads share one.
    head_size: int
    rope: Rope | None = None  # without it, the positions have an embedding
    head_norms: bool = False  # whether each query and key head has an RMS norm
    qkv_bias: bool = True
    output_bias: bool = True  # of attention's output projection
    mlp_bias: bool = True


@contextmanager
def options_in(path: Path) -> Iterator[Options]:
    """Reads a file of options, and puts its name before the message of any InputError from the block."""
    options = json_object(path)
    try:
        yield options
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None


def refuse_other_models(
    options: Options,
    model_type: Any,
    model_types: Sequence[str],
    architectures: Sequence[str],
    unsupported: Sequence[str] = (),
) -> None:
    """Refuses what a family does not know. An `unsupported` option may only be false, null or empty."""
    if model_type not in model_types:
        raise InputError(
            f"its model_type is {model_type!r}, and only {' or '.join(map(repr, model_types))} is supported"
        )
    for name in as_list(options.get("architectures")):
        if name not in architectures:
            raise InputError(f"its architecture is {name}, which is not one of {', '.join(architectures)}")
    if options.get("quantization_config"):
        raise InputError(
            "the option quantization_config is not supported: load the model's unquantised checkpoint, "
            'with quantize="int8" or "int4"'
        )
    for name in (*_UNSUPPORTED, *unsupported):
        if options.get(name):
            raise InputError(f"the option {name} is not supported, and it is {options[name]!r}")
    if options.get("is_causal") is False:
        raise InputError("the option is_causal is false, and only causal attention is supported")


def require_at_most(size: int, name: str, limit: int) -> int:
    if size > limit:
        raise InputError(f"{name} is {size:,}, and at most {limit:,} is supported")
    return size


def flag(options: Options, name: str, default: bool) -> bool:
    if options.get(name, default) not in (True, False):
        raise InputError(f"{name} must be true or false, not {options[name]!r}")
    return bool(options.get(name, default))


def activation_in(options: Options, name: str, default: str) -> str:
    """Returns our name for the activation that an option gives by the name of transformers."""
    activation = options.get(name, default)
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise InputError(f"{name} is {activation!r}, which is not one of {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[activation]


def with_generation_config(config: Config, path: Path) -> Config:
    """Takes the BOS and EOS tokens from generation_config.json, where it names any."""
    if not path.exists():
        return config
    with options_in(path) as options:
        bos_tokens = special_tokens(options, "bos_token_id", config.vocabulary)
        eos_tokens = special_tokens(options, "eos_token_id", config.vocabulary)
    return config._replace(
        bos_token=bos_tokens[0] if bos_tokens else config.bos_token,
        eos_tokens=eos_tokens or config.eos_tokens,
    )


def special_tokens(options: Options, name: str, vocabulary: int, default: int | None = None) -> tuple[int, ...]:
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
