"""The checkpoints of Llama, SmolLM2, Qwen2 and Qwen3: how they map to a `Config` and to `TransformerWeights`."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.ops.matrix import absent
from numba_nn.transformer.checkpoint import LM_HEAD, Checkpoint, Shapes, tensor_loaders
from numba_nn.transformer.config import (
    MAX_VOCABULARY,
    MAX_WIDTH,
    Config,
    Options,
    activation_in,
    as_list,
    flag,
    options_in,
    refuse_other_models,
    require_at_most,
    special_tokens,
)
from numba_nn.transformer.rotary import read_rope, scaled_context
from numba_nn.transformer.weights import (
    AttentionWeights,
    TransformerBlock,
    TransformerWeights,
    WeightUploader,
    pad_heads,
)

MODEL_TYPES = "llama", "qwen2", "qwen3"

# What transformers takes for an option that a config leaves out.
_LAYOUT = {"num_hidden_layers": 32, "num_attention_heads": 32, "hidden_size": 4096}
_QWEN = _LAYOUT | {"intermediate_size": 22016, "vocab_size": 151936, "max_position_embeddings": 32768}
_DEFAULTS = {
    "llama": _LAYOUT
    | {"intermediate_size": 11008, "vocab_size": 32000, "max_position_embeddings": 2048}
    | {"bos_token_id": 1, "eos_token_id": 2},
    "qwen2": _QWEN | {"num_key_value_heads": 32},
    "qwen3": _QWEN | {"num_key_value_heads": 32, "head_dim": 128},
}
_UNSUPPORTED = (
    "use_sliding_window",
    "attention_chunk_size",
    "rope_interleaved",
    "num_experts",
    "num_local_experts",
    "attn_logit_softcapping",
    "final_logit_softcapping",
    "per_layer_config",
)

_TOKEN_EMBEDDING = "embed_tokens.weight"
_UNUSED = re.compile(r"(layers\.\d+\.self_attn\.)?rotary_emb\.inv_freq")


def read_config(path: Path) -> Config:
    """Reads config.json, and refuses other architectures and unsupported options."""
    with options_in(path) as options:
        model_type = options.get("model_type")
        architectures = [f"{str(model_type).capitalize()}{ending}" for ending in ("ForCausalLM", "Model")]
        refuse_other_models(options, model_type, MODEL_TYPES, architectures, _UNSUPPORTED)
        config = _config(_DEFAULTS[options["model_type"]] | options)
        _refuse_local_attention(options, config.context)
        return config


def _config(options: Options) -> Config:
    def size(name: str, most: int = MAX_WIDTH, default: int | None = None) -> int:
        value = whole_number(default if options.get(name) is None else options[name], name, 1)
        return require_at_most(value, name, most)

    layers = size("num_hidden_layers")
    width = size("hidden_size")
    vocabulary = size("vocab_size", MAX_VOCABULARY)
    heads = size("num_attention_heads")
    kv_heads = size("num_key_value_heads", default=heads)
    head_size = size("head_dim", default=width // heads)
    require_at_most(heads * head_size, "num_attention_heads times head_dim", MAX_WIDTH)
    if heads % kv_heads:
        raise InputError(f"num_attention_heads is {heads}, which num_key_value_heads, {kv_heads}, does not divide")
    if head_size % 2:
        raise InputError(f"head_dim is {head_size}, and RoPE needs an even one")

    context = whole_number(options["max_position_embeddings"], "max_position_embeddings", 1)
    rope = read_rope(options, context)
    model_type = options["model_type"]
    attention_bias = model_type != "qwen2" and flag(options, "attention_bias", False)
    bos_tokens = special_tokens(options, "bos_token_id", vocabulary)
    eos_tokens = special_tokens(options, "eos_token_id", vocabulary)
    return Config(
        layers=layers,
        heads=heads,
        width=width,
        context=scaled_context(rope, context),
        vocabulary=vocabulary,
        mlp_width=size("intermediate_size"),
        activation=activation_in(options, "hidden_act", "silu"),
        eps=number(options.get("rms_norm_eps", 1e-6), "rms_norm_eps", 0),
        attention_scales=(head_size**-0.5,) * layers,
        tied_embeddings=flag(options, "tie_word_embeddings", False),
        bos_token=next(iter(bos_tokens + eos_tokens), None),
        eos_tokens=eos_tokens,
        kv_heads=kv_heads,
        head_size=head_size,
        rope=rope,
        head_norms=model_type == "qwen3",
        qkv_bias=attention_bias or model_type == "qwen2",
        output_bias=attention_bias,
        mlp_bias=model_type == "llama" and flag(options, "mlp_bias", False),
    )


def _refuse_local_attention(options: Options, context: int) -> None:
    """A Qwen's sliding_window counts only with use_sliding_window."""
    for layer_type in as_list(options.get("layer_types")):
        if layer_type != "full_attention":
            raise InputError(f"layer_types has {layer_type!r}, and only 'full_attention' is supported")
    window = options.get("sliding_window") if options["model_type"] == "llama" else None
    if window and whole_number(window, "sliding_window", 1) < context:
        raise InputError(f"the option sliding_window is not supported, and it is {window}")


def open_checkpoint(folder: Path, config: Config) -> Checkpoint:
    """Finds the tensors, by their names without `model.`."""
    loaders = tensor_loaders(folder, prefix="model.", unused=_UNUSED)
    return Checkpoint(folder, loaders, _tensor_shapes(config), _TOKEN_EMBEDDING, is_tied=config.tied_embeddings)


def _tensor_shapes(config: Config) -> Shapes:
    width = config.width
    query_width = config.heads * config.head_size
    key_width = config.kv_heads * config.head_size
    block: Shapes = {"input_layernorm.weight": (width,), "post_attention_layernorm.weight": (width,)}
    if config.head_norms:
        block |= {f"self_attn.{name}_norm.weight": (config.head_size,) for name in "qk"}
    for name, outputs, inputs, has_bias in (
        ("self_attn.q_proj", query_width, width, config.qkv_bias),
        ("self_attn.k_proj", key_width, width, config.qkv_bias),
        ("self_attn.v_proj", key_width, width, config.qkv_bias),
        ("self_attn.o_proj", width, query_width, config.output_bias),
        ("mlp.gate_proj", config.mlp_width, width, config.mlp_bias),
        ("mlp.up_proj", config.mlp_width, width, config.mlp_bias),
        ("mlp.down_proj", width, config.mlp_width, config.mlp_bias),
    ):
        block[f"{name}.weight"] = outputs, inputs
        if has_bias:
            block[f"{name}.bias"] = (outputs,)
    return {
        _TOKEN_EMBEDDING: (config.vocabulary, width),
        LM_HEAD: (config.vocabulary, width),
        "norm.weight": (width,),
        **{f"layers.{layer}.{name}": shape for layer in range(config.layers) for name, shape in block.items()},
    }


def load_weights(
    device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int
) -> TransformerWeights:
    """Copies the weights to the device. With `bits`, the matrices are quantised."""
    upload = WeightUploader(device, config, checkpoint, dtype, bits)
    token_embedding, lm_head = upload.token_tables(dtype)
    final_norm = upload.rms_norm(checkpoint.tensor("norm.weight"))
    return TransformerWeights(
        token_embedding=token_embedding,
        position_embedding=absent(final_norm.weight),
        blocks=tuple(_block(upload, config, checkpoint, dtype, layer) for layer in range(config.layers)),
        final_norm=final_norm,
        lm_head=lm_head,
    )


def _block(
    upload: WeightUploader, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], layer: int
) -> TransformerBlock:
    def tensor(name: str) -> NDArray[Any]:
        return checkpoint.tensor(f"layers.{layer}.{name}", np.float32 if "norm" in name else dtype)

    def paired(name: str) -> NDArray[Any]:
        """A checkpoint's RoPE turns entry i of a head with entry i + size / 2. This makes them neighbours."""
        array = tensor(name)
        return array.reshape(-1, 2, config.head_size // 2, *array.shape[1:]).swapaxes(1, 2).reshape(array.shape)

    def qkv(kind: str) -> NDArray[Any]:
        q = paired(f"self_attn.q_proj.{kind}")
        k = paired(f"self_attn.k_proj.{kind}")
        return pad_heads(np.concatenate([q, k, tensor(f"self_attn.v_proj.{kind}")]), 0, config)

    def gate_and_up(kind: str) -> NDArray[Any]:
        rows = np.stack([tensor(f"mlp.gate_proj.{kind}"), tensor(f"mlp.up_proj.{kind}")], 1)
        return rows.reshape(-1, *rows.shape[2:])

    return TransformerBlock(
        attention_norm=upload.rms_norm(tensor("input_layernorm.weight")),
        qkv_projection=upload.linear(qkv("weight"), qkv("bias") if config.qkv_bias else None),
        attention=AttentionWeights(
            scale=config.attention_scales[layer],
            query_norm=upload.rms_norm(paired("self_attn.q_norm.weight")) if config.head_norms else None,
            key_norm=upload.rms_norm(paired("self_attn.k_norm.weight")) if config.head_norms else None,
        ),
        output_projection=upload.linear(
            pad_heads(tensor("self_attn.o_proj.weight"), 1, config),
            tensor("self_attn.o_proj.bias") if config.output_bias else None,
        ),
        mlp_norm=upload.rms_norm(tensor("post_attention_layernorm.weight")),
        up_projection=upload.linear(
            gate_and_up("weight"), gate_and_up("bias") if config.mlp_bias else None, config.activation, gated=True
        ),
        down_projection=upload.linear(
            tensor("mlp.down_proj.weight"), tensor("mlp.down_proj.bias") if config.mlp_bias else None
        ),
    )
