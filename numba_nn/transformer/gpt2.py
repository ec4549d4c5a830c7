"""GPT-2's checkpoints: how its config.json maps to a `Config`, and its tensors to `TransformerWeights`."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.transformer.checkpoint import LM_HEAD, Checkpoint, Shapes, tensor_loaders
from numba_nn.transformer.config import (
    MAX_VOCABULARY,
    MAX_WIDTH,
    Config,
    Options,
    activation_in,
    flag,
    options_in,
    refuse_other_models,
    require_at_most,
    special_tokens,
)
from numba_nn.transformer.weights import (
    AttentionWeights,
    LinearWeights,
    TransformerBlock,
    TransformerWeights,
    WeightUploader,
    pad_heads,
    transposed_copy,
)

MODEL_TYPES = ("gpt2",)

_ARCHITECTURES = ("GPT2LMHeadModel", "GPT2Model", "GPT2DoubleHeadsModel")
# By GPT-2's name for a size: the other name that transformers accepts, and the default.
_SIZES = {
    "n_layer": ("num_hidden_layers", 12),
    "n_head": ("num_attention_heads", 12),
    "n_embd": ("hidden_size", 768),
    "n_positions": ("max_position_embeddings", 1024),
    "vocab_size": ("vocab_size", 50257),
}
_END_OF_TEXT = 50256

_TOKEN_EMBEDDING = "wte.weight"
_POSITION_EMBEDDING = "wpe.weight"
_UNUSED = re.compile(r"h\.\d+\.attn\.(masked_)?bias|multiple_choice_head\..*")  # causal masks, and a second head


def read_config(path: Path) -> Config:
    """Reads config.json, and refuses other architectures and unsupported options."""
    with options_in(path) as options:
        refuse_other_models(options, options.get("model_type", "gpt2"), MODEL_TYPES, _ARCHITECTURES)
        return _config(options)


def _config(options: Options) -> Config:
    layers = require_at_most(_size(options, "n_layer"), "n_layer", MAX_WIDTH)
    heads = _size(options, "n_head")
    width = require_at_most(_size(options, "n_embd"), "n_embd", MAX_WIDTH)
    context = _size(options, "n_positions")
    vocabulary = require_at_most(_size(options, "vocab_size"), "vocab_size", MAX_VOCABULARY)
    mlp_width = 4 * width if options.get("n_inner") is None else whole_number(options["n_inner"], "n_inner", 1)
    require_at_most(mlp_width, "n_inner (by default 4 n_embd)", MAX_WIDTH)
    if width % heads:
        raise InputError(f"n_embd is {width}, which n_head, {heads}, does not divide")

    scale = 1 / math.sqrt(width // heads) if flag(options, "scale_attn_weights", True) else 1.0
    scales_by_layer = flag(options, "scale_attn_by_inverse_layer_idx", False)
    bos_tokens = special_tokens(options, "bos_token_id", vocabulary, _END_OF_TEXT)
    eos_tokens = special_tokens(options, "eos_token_id", vocabulary, _END_OF_TEXT)
    return Config(
        layers=layers,
        heads=heads,
        width=width,
        context=context,
        vocabulary=vocabulary,
        mlp_width=mlp_width,
        activation=activation_in(options, "activation_function", "gelu_new"),
        eps=number(options.get("layer_norm_epsilon", 1e-5), "layer_norm_epsilon", 0),
        attention_scales=tuple(scale / (layer + 1) if scales_by_layer else scale for layer in range(layers)),
        tied_embeddings=flag(options, "tie_word_embeddings", True),
        bos_token=next(iter(bos_tokens + eos_tokens), None),
        eos_tokens=eos_tokens,
        kv_heads=heads,
        head_size=width // heads,
    )


def _size(options: Options, name: str) -> int:
    other_name, default = _SIZES[name]
    return whole_number(options.get(other_name, options.get(name, default)), name, 1)


def open_checkpoint(folder: Path, config: Config) -> Checkpoint:
    """Finds the tensors, by their names without `transformer.`."""
    loaders = tensor_loaders(folder, prefix="transformer.", unused=_UNUSED)
    shapes = _tensor_shapes(config)
    return Checkpoint(folder, loaders, shapes, _TOKEN_EMBEDDING, is_tied=config.tied_embeddings, in_out_prefix="h.")


def _tensor_shapes(config: Config) -> Shapes:
    """GPT-2 stores the weights of its linear layers as (in, out)."""
    width = config.width
    block: Shapes = {
        "ln_1": (width,),
        "ln_2": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "mlp.c_fc": (width, config.mlp_width),
        "mlp.c_proj": (config.mlp_width, width),
    }
    modules = {f"h.{layer}.{name}": shape for layer in range(config.layers) for name, shape in block.items()}
    modules["ln_f"] = (width,)

    shapes: Shapes = {
        _TOKEN_EMBEDDING: (config.vocabulary, width),
        LM_HEAD: (config.vocabulary, width),
        _POSITION_EMBEDDING: (config.context, width),
    }
    for name, shape in modules.items():
        shapes[f"{name}.weight"] = shape
        shapes[f"{name}.bias"] = shape[-1:]
    return shapes


def load_weights(
    device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int
) -> TransformerWeights:
    """Copies the weights to the device. With `bits`, the matrices are quantised."""
    upload = WeightUploader(device, config, checkpoint, dtype, bits)

    def layer_norm(name: str) -> LayerNormWeights:
        return upload.layer_norm(checkpoint.tensor(f"{name}.weight"), checkpoint.tensor(f"{name}.bias"))

    def linear(name: str, activation: str = "identity", heads_axis: int | None = None) -> LinearWeights:
        """`heads_axis` is the axis of the (out, in) weight along which the attention heads lie, if any."""
        weight = transposed_copy(checkpoint.tensor(f"{name}.weight", dtype))
        bias = checkpoint.tensor(f"{name}.bias", dtype)
        if heads_axis is not None:
            weight = pad_heads(weight, heads_axis, config)
        if heads_axis == 0:
            bias = pad_heads(bias, 0, config)
        return upload.linear(weight, bias, activation)

    def block(layer: int) -> TransformerBlock:
        return TransformerBlock(
            attention_norm=layer_norm(f"h.{layer}.ln_1"),
            qkv_projection=linear(f"h.{layer}.attn.c_attn", heads_axis=0),
            attention=AttentionWeights(scale=config.attention_scales[layer]),
            output_projection=linear(f"h.{layer}.attn.c_proj", heads_axis=1),
            mlp_norm=layer_norm(f"h.{layer}.ln_2"),
            up_projection=linear(f"h.{layer}.mlp.c_fc", config.activation),
            down_projection=linear(f"h.{layer}.mlp.c_proj"),
        )

    token_embedding, lm_head = upload.token_tables(dtype)
    return TransformerWeights(
        token_embedding=token_embedding,
        position_embedding=upload.singles(checkpoint.tensor(_POSITION_EMBEDDING)),
        blocks=tuple(map(block, range(config.layers))),
        final_norm=layer_norm("ln_f"),
        lm_head=lm_head,
    )
