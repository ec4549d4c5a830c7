"""The operations of a transformer, and GPT-2, in float64. Attention forms all of its scores, and there is no cache."""

import numpy as np
from scipy import special


def layer_norm(x, weight=1.0, bias=0.0, eps=1e-5):
    x = np.asarray(x, float)
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * weight + bias


def softmax(x):
    with np.errstate(invalid="ignore"):
        return special.softmax(np.asarray(x, float), -1)


def gelu(x, erf=False):
    x = np.asarray(x, float)
    with np.errstate(all="ignore"):
        return x * (special.ndtr(x) if erf else (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2)


def rms_norm(x, weight=1.0, eps=1e-5):
    x = np.asarray(x, float)
    return x / np.sqrt(np.square(x).mean(-1, keepdims=True) + eps) * weight


def rope(x, heads=1, positions=0, base=1e4, frequencies=None, interleaved=False):
    """Each pair is a complex number, which is multiplied by exp(i position frequency)."""
    x = np.array(x, float).reshape(*np.shape(x)[:-1], heads, -1)
    if frequencies is None:
        frequencies = np.geomspace(1, 1 / base, x.shape[-1] // 2, endpoint=False)
    pairs = len(frequencies)
    positions = np.asarray(positions) if np.ndim(positions) else positions + np.arange(x.shape[-3])
    real, imaginary = np.arange(2 * pairs).reshape(pairs, 2).T if interleaved else np.arange(2 * pairs).reshape(2, -1)
    turned = (x[..., real] + 1j * x[..., imaginary]) * np.exp(1j * positions[..., None, None] * np.float64(frequencies))
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x.reshape(*x.shape[:-2], -1)


def attention(q, k, v, heads=1, causal=True, scale=None, mask=True):
    size = np.shape(q)[-1] // heads
    q, k, v = (np.asarray(array, float).reshape(*np.shape(array)[:-1], -1, size) for array in (q, k, v))
    k, v = (array.repeat(heads // array.shape[-2], -2) for array in (k, v))
    biases = np.where(mask, 0, -np.inf) if np.asarray(mask).dtype == bool else np.asarray(mask, float)
    scores = np.einsum("...qhd,...khd->...hqk", q, k) * (scale or size**-0.5) + biases
    queries, keys = scores.shape[-2:]
    if causal:
        scores = np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf)
    weights = np.where(np.isneginf(scores).all(-1, keepdims=True), 0, softmax(scores))
    return np.einsum("...hqk,...khd->...qhd", weights, v).reshape(*q.shape[:-2], -1)


def gpt2(config, tensors, tokens):
    """The logits, from a checkpoint's config and its tensors, whose names have no prefix."""
    tensors = {name: np.asarray(array, float) for name, array in tensors.items()}
    activation = {"gelu_new": gelu, "gelu": lambda x: gelu(x, True), "relu": lambda x: np.maximum(x, 0)}[
        config.get("activation_function", "gelu_new")
    ]

    def dense(name, x):
        return x @ tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def normed(name, x):
        return layer_norm(x, tensors[f"{name}.weight"], tensors[f"{name}.bias"], config.get("layer_norm_epsilon", 1e-5))

    x = tensors["wte.weight"][tokens] + tensors["wpe.weight"][: len(tokens)]
    for layer in range(config["n_layer"]):
        scale = (config["n_embd"] / config["n_head"]) ** (-0.5 * config.get("scale_attn_weights", True))
        scale /= layer + 1 if config.get("scale_attn_by_inverse_layer_idx") else 1
        q, k, v = np.split(dense(f"h.{layer}.attn.c_attn", normed(f"h.{layer}.ln_1", x)), 3, -1)
        x = x + dense(f"h.{layer}.attn.c_proj", attention(q, k, v, config["n_head"], True, scale))
        x = x + dense(f"h.{layer}.mlp.c_proj", activation(dense(f"h.{layer}.mlp.c_fc", normed(f"h.{layer}.ln_2", x))))
    return normed("ln_f", x) @ tensors.get("lm_head.weight", tensors["wte.weight"]).T
