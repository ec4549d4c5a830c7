"""Llama, Qwen2 and Qwen3 in float64, with no cache. RoPE multiplies complex numbers made of a head's two halves."""

import numpy as np
from scipy import special

from reference.transformer import attention, gelu


def frequency(config, size, pair, length):
    """Of one pair of a head, in a text of `length` tokens."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    kind, factor = rope.get("rope_type", rope.get("type")), rope.get("factor", 1)
    theta = rope.get("rope_theta", config.get("rope_theta", 10_000))
    trained = rope.get("original_max_position_embeddings", config["max_position_embeddings"])
    if kind == "dynamic" and length > trained:
        theta *= (factor * length / trained - factor + 1) ** (size / (size - 2))
    wavelength = 2 * np.pi * theta ** (2 * pair / size)

    kept = 0 if kind == "linear" else 1
    if kind == "llama3":
        kept = (trained / wavelength - rope["low_freq_factor"]) / (rope["high_freq_factor"] - rope["low_freq_factor"])
    if kind == "yarn":
        turns = np.array([rope.get("beta_fast", 32), rope.get("beta_slow", 1)])
        fast, slow = size / 2 * np.log(trained / turns / (2 * np.pi)) / np.log(theta)
        if rope.get("truncate", True):
            fast, slow = np.floor(fast), np.ceil(slow)
        fast, slow = max(fast, 0), min(slow, size - 1)
        kept = (slow - pair) / (slow - fast)
    kept = min(max(kept, 0), 1)
    return 2 * np.pi / wavelength * (kept + (1 - kept) / factor)


def amplitude(config):
    rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
    if rope.get("rope_type", rope.get("type")) != "yarn":
        return 1
    above, below = (
        1 + rope.get(*option) * np.log(rope["factor"]) / 10 for option in (("mscale", 1), ("mscale_all_dim", 0))
    )
    return rope.get("attention_factor", above / below)


def llama(config, tensors, tokens, prefilled=None):
    """The logits. With dynamic RoPE it matters how many tokens were `prefilled`, and how many came one by one."""
    tensors = {name.removeprefix("model."): np.asarray(array).astype(float) for name, array in tensors.items()}
    heads = config["num_attention_heads"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    activation = {"silu": lambda x: x * special.expit(x), "gelu_new": gelu}[config.get("hidden_act", "silu")]
    lengths = np.maximum(np.arange(len(tokens)) + 1, prefilled or len(tokens))
    by_length = {length: [frequency(config, size, i, length) for i in range(size // 2)] for length in set(lengths)}
    turns = amplitude(config) * np.exp([1j * p * np.array(by_length[length]) for p, length in enumerate(lengths)])

    def dense(name, x):
        return x @ tensors[f"{name}.weight"].T + tensors.get(f"{name}.bias", 0)

    def normed(name, x):
        mean_square = np.mean(x**2, -1, keepdims=True)
        return x / np.sqrt(mean_square + config.get("rms_norm_eps", 1e-6)) * tensors[f"{name}.weight"]

    def projected(name, x):
        """With a copy of each shared head for every query head."""
        y = dense(f"{name}_proj", x).reshape(len(x), -1, size)
        if f"{name}_norm.weight" in tensors:
            y = normed(f"{name}_norm", y)
        if not name.endswith("v"):
            turned = (y[..., : size // 2] + 1j * y[..., size // 2 :]) * turns[:, None]
            y = np.concatenate([turned.real, turned.imag], -1)
        return np.repeat(y, heads // y.shape[1], 1).reshape(len(x), -1)

    x = tensors["embed_tokens.weight"][tokens]
    for layer in (f"layers.{index}" for index in range(config["num_hidden_layers"])):
        inputs = normed(f"{layer}.input_layernorm", x)
        q, k, v = (projected(f"{layer}.self_attn.{name}", inputs) for name in "qkv")
        x = x + dense(f"{layer}.self_attn.o_proj", attention(q, k, v, heads))
        inputs = normed(f"{layer}.post_attention_layernorm", x)
        gated = activation(dense(f"{layer}.mlp.gate_proj", inputs)) * dense(f"{layer}.mlp.up_proj", inputs)
        x = x + dense(f"{layer}.mlp.down_proj", gated)
    return normed("norm", x) @ tensors.get("lm_head.weight", tensors["embed_tokens.weight"]).T
