"""GPT-2's checkpoints: how its config.json maps to a `Config`, and its tensors to `TransformerWeights`."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.opening import json_object
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, layer_norm_weights
from numba_nn.ops.matrix import absent
from numba_nn.transformer.checkpoint import Checkpoint, tensor_loaders
from numba_nn.transformer.config import Config, as_list, special_tokens
from numba_nn.transformer.weights import (
    LinearWeights,
    TransformerBlock,
    TransformerWeights,
    WeightUploader,
    pad_heads,
    transposed_copy,
)

_ARCHITECTURES = ("GPT2LMHeadModel", "GPT2Model", "GPT2DoubleHeadsModel")
_ACTIVATIONS = {
    **dict.fromkeys(["gelu_new", "gelu_fast", "gelu_pytorch_tanh", "gelu_python_tanh", "gelu_accurate"], "gelu_tanh"),
    **dict.fromkeys(["gelu", "gelu_python"], "gelu"),
    **dict.fromkeys(["silu", "swish"], "silu"),
    "relu": "relu",
}
_UNSUPPORTED = ("add_cross_attention", "pruned_heads", "quantization_config", "auto_map", "is_encoder_decoder")
# By GPT-2's name for a size: the other name that transformers accepts, and the default.
_SIZES = {
    "n_layer": ("num_hidden_layers", 12),
    "n_head": ("num_attention_heads", 12),
    "n_embd": ("hidden_size", 768),
    "n_positions": ("max_position_embeddings", 1024),
    "vocab_size": ("vocab_size", 50257),
}
_END_OF_TEXT = 50256
_MAX_WIDTH = 1 << 15  # a row must fit in the registers of a thread block
_MAX_VOCABULARY = 1 << 24  # the sampler counts tokens in float32

_TOKEN_EMBEDDING = "wte.weight"
_POSITION_EMBEDDING = "wpe.weight"
_LM_HEAD = "lm_head.weight"
_UNUSED = re.compile(r"h\.\d+\.attn\.(masked_)?bias|multiple_choice_head\..*")  # causal masks, and a second head


def read_config(path: Path) -> Config:
    """Reads config.json, and refuses other architectures and unsupported options."""
    options = json_object(path)
    try:
        _refuse_other_models(options)
        return _config(options)
    except InputError as error:
        raise InputError(f"cannot use {path}: {error}") from None


def _refuse_other_models(options: dict[str, Any]) -> None:
    if options.get("model_type", "gpt2") != "gpt2":
        raise InputError(f"its model_type is {options['model_type']!r}, and only 'gpt2' is supported")
    for name in as_list(options.get("architectures")):
        if name not in _ARCHITECTURES:
            raise InputError(f"its architecture is {name}, which is not one of {', '.join(_ARCHITECTURES)}")
    for name in _UNSUPPORTED:
        if options.get(name):
            raise InputError(f"the option {name} is not supported, and it is {options[name]!r}")
    if options.get("is_causal") is False:
        raise InputError("the option is_causal is false, and only causal attention is supported")


def _config(options: dict[str, Any]) -> Config:
    layers = _size(options, "n_layer")
    heads = _size(options, "n_head")
    width = _size(options, "n_embd")
    context = _size(options, "n_positions")
    vocabulary = _size(options, "vocab_size")
    mlp_width = 4 * width if options.get("n_inner") is None else whole_number(options["n_inner"], "n_inner", 1)
    for name, size, limit in (
        ("n_layer", layers, _MAX_WIDTH),
        ("n_embd", width, _MAX_WIDTH),
        ("n_inner (by default 4 n_embd)", mlp_width, _MAX_WIDTH),
        ("vocab_size", vocabulary, _MAX_VOCABULARY),
    ):
        if size > limit:
            raise InputError(f"{name} is {size:,}, and at most {limit:,} is supported")
    if width % heads:
        raise InputError(f"n_embd is {width}, which n_head, {heads}, does not divide")

    activation = options.get("activation_function", "gelu_new")
    if not isinstance(activation, str) or activation not in _ACTIVATIONS:
        raise InputError(f"activation_function is {activation!r}, which is not one of {', '.join(_ACTIVATIONS)}")

    scale = 1 / math.sqrt(width // heads) if _flag(options, "scale_attn_weights", True) else 1.0
    scales_by_layer = _flag(options, "scale_attn_by_inverse_layer_idx", False)
    bos_tokens = special_tokens(options, "bos_token_id", vocabulary, _END_OF_TEXT)
    eos_tokens = special_tokens(options, "eos_token_id", vocabulary, _END_OF_TEXT)
    return Config(
        layers=layers,
        heads=heads,
        width=width,
        context=context,
        vocabulary=vocabulary,
        mlp_width=mlp_width,
        activation=_ACTIVATIONS[activation],
        eps=number(options.get("layer_norm_epsilon", 1e-5), "layer_norm_epsilon", 0),
        attention_scales=tuple(scale / (layer + 1) if scales_by_layer else scale for layer in range(layers)),
        tied_embeddings=_flag(options, "tie_word_embeddings", True),
        bos_token=next(iter(bos_tokens + eos_tokens), None),
        eos_tokens=eos_tokens,
    )


def _size(options: dict[str, Any], name: str) -> int:
    other_name, default = _SIZES[name]
    return whole_number(options.get(other_name, options.get(name, default)), name, 1)


def _flag(options: dict[str, Any], name: str, default: bool) -> bool:
    if options.get(name, default) not in (True, False):
        raise InputError(f"{name} must be true or false, not {options[name]!r}")
    return bool(options.get(name, default))


def open_checkpoint(folder: Path, config: Config) -> Checkpoint:
    """Finds the tensors, by their names without `transformer.`. A tied embedding may have either of its two names."""
    stored = tensor_loaders(folder, prefix="transformer.")
    loaders = {name: load for name, load in stored.items() if not _UNUSED.fullmatch(name)}
    embedding = loaders.get(_TOKEN_EMBEDDING) or loaders.get(_LM_HEAD)
    if config.tied_embeddings and embedding:
        loaders = {_TOKEN_EMBEDDING: embedding, _LM_HEAD: embedding} | loaders
    return Checkpoint(folder, loaders, _tensor_shapes(config), in_out_prefix="h.")


def _tensor_shapes(config: Config) -> dict[str, tuple[int, ...]]:
    """GPT-2 stores the weights of its linear layers as (in, out)."""
    width = config.width
    block: dict[str, tuple[int, ...]] = {
        "ln_1": (width,),
        "ln_2": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, config.mlp_width),
        "mlp.c_proj": (config.mlp_width, width),
    }
    modules = {f"h.{layer}.{name}": shape for layer in range(config.layers) for name, shape in block.items()}
    modules["ln_f"] = (width,)

    shapes: dict[str, tuple[int, ...]] = {
        _TOKEN_EMBEDDING: (config.vocabulary, width),
        _LM_HEAD: (config.vocabulary, width),
        _POSITION_EMBEDDING: (config.context, width),
    }
    for name, shape in modules.items():
        shapes[f"{name}.weight"] = shape
        shapes[f"{name}.bias"] = shape[-1:]
    return shapes


def load_weights(
    device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int
) -> TransformerWeights:
    """Copies the weights to the device. With `bits`, the matrices are quantised; norms and positions stay float32."""
    upload = WeightUploader(device, dtype, bits)
    sizes = {name: math.prod(shape) for name, shape in _tensor_shapes(config).items()}
    if config.tied_embeddings:
        del sizes[_LM_HEAD]
    upload.require_memory(sum(sizes.values()))

    def layer_norm(name: str) -> LayerNormWeights:
        weight = upload.matrix(checkpoint.tensor(f"{name}.weight"), np.float32)
        bias = upload.matrix(checkpoint.tensor(f"{name}.bias"), np.float32)
        return layer_norm_weights(weight, bias, config.eps)

    def linear(name: str, heads_axis: int | None = None) -> LinearWeights:
        """`heads_axis` is the axis of the (out, in) weight along which the attention heads lie, if any."""
        weight = transposed_copy(checkpoint.tensor(f"{name}.weight", dtype))
        bias = checkpoint.tensor(f"{name}.bias", dtype)
        if heads_axis is not None:
            weight = pad_heads(weight, heads_axis, config)
        if heads_axis == 0:
            bias = pad_heads(bias, 0, config)
        return LinearWeights(weight=upload.weight(weight), bias=upload.matrix(bias))

    def block(name: str) -> TransformerBlock:
        return TransformerBlock(
            attention_norm=layer_norm(f"{name}.ln_1"),
            qkv_projection=linear(f"{name}.attn.c_attn", heads_axis=0),
            output_projection=linear(f"{name}.attn.c_proj", heads_axis=1),
            mlp_norm=layer_norm(f"{name}.ln_2"),
            up_projection=linear(f"{name}.mlp.c_fc"),
            down_projection=linear(f"{name}.mlp.c_proj"),
        )

    token_embedding = upload.embedding(checkpoint.tensor(_TOKEN_EMBEDDING, dtype))
    position_embedding = upload.matrix(checkpoint.tensor(_POSITION_EMBEDDING), np.float32)
    if checkpoint.are_equal(_LM_HEAD, _TOKEN_EMBEDDING):
        lm_head = token_embedding
    else:
        lm_head = upload.embedding(checkpoint.tensor(_LM_HEAD, dtype))
    blocks = tuple(block(f"h.{index}") for index in range(config.layers))
    return TransformerWeights(
        token_embedding=token_embedding,
        position_embedding=position_embedding,
        blocks=blocks,
        final_norm=layer_norm("ln_f"),
        lm_head=LinearWeights(weight=lm_head, bias=absent(blocks[0].qkv_projection.bias)),
    )
