"""Random checkpoints with the ranges of trained ones, for the tests and benchmarks."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file
from scipy.special import log_softmax

import numba_nn as nn
from numba_fem.runtime.dtypes import bfloat16
from numba_nn.transformer.sampling import SamplingSettings

# No size is a multiple of what any kernel takes at once.
ODD = {"n_layer": 2, "n_head": 3, "n_embd": 39, "n_inner": 70, "n_positions": 48, "vocab_size": 261}
SMALL = {"n_layer": 12, "n_head": 12, "n_embd": 768, "n_positions": 1024, "vocab_size": 50257}  # 124M
END = 256
_TINY = {"num_hidden_layers": 2, "intermediate_size": 70, "max_position_embeddings": 48, "vocab_size": 261}
LLAMA = _TINY | {"model_type": "llama", "hidden_size": 40, "num_attention_heads": 4, "num_key_value_heads": 2}
QWEN2 = LLAMA | {"model_type": "qwen2", "hidden_size": 36, "num_attention_heads": 3, "num_key_value_heads": 1}
QWEN3 = LLAMA | {"model_type": "qwen3", "head_dim": 14, "tie_word_embeddings": True}
_REAL = {"model_type": "llama", "rms_norm_eps": 1e-5, "tie_word_embeddings": True, "torch_dtype": "bfloat16"}
SMOLLM2_135M = _REAL | {
    "num_hidden_layers": 30,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "vocab_size": 49152,
    "rope_theta": 100_000.0,
}
LLAMA_1B = _REAL | {  # Llama 3.2
    "num_hidden_layers": 16,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131_072,
    "vocab_size": 128_256,
    "rope_theta": 500_000.0,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 32.0,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": 8192,
    },
}
TRAINED = "distilbert/distilgpt2"
TRAINED_LLAMA = "HuggingFaceTB/SmolLM2-135M-Instruct"
PASSAGE = Path(__file__).parent / "nn/fixtures/passage.txt"  # written for this project, so GPT-2 has not seen it


def random_tensors(config, seed=0):
    """Two entries of the residual reach thousands, and every logit lies below -250. All is exact in float16."""
    rng, width = np.random.default_rng(seed), config["n_embd"]
    inner, outliers = config.get("n_inner") or 4 * width, [1, width - 2]

    def normal(spread, *shape):
        return spread * rng.standard_normal(shape, np.float32)

    def norm(name, gain):
        weight = gain * (1 + normal(0.2, width))
        weight[outliers] = 0.1
        return {f"{name}.weight": weight, f"{name}.bias": normal(0.1, width)}

    def dense(name, inputs, outputs, gain):
        return {f"{name}.weight": normal(gain / np.sqrt(inputs), inputs, outputs), f"{name}.bias": normal(0.1, outputs)}

    tensors = {
        "wte.weight": normal(0.5, config["vocab_size"], width),
        "wpe.weight": normal(0.5, config["n_positions"], width),
    }
    tensors["wpe.weight"][0, outliers] = 3000, -1000
    for layer in range(config["n_layer"]):
        tensors |= norm(f"h.{layer}.ln_1", 1) | dense(f"h.{layer}.attn.c_attn", width, 3 * width, 1.3)
        tensors |= norm(f"h.{layer}.ln_2", 1) | dense(f"h.{layer}.attn.c_proj", width, width, 1)
        tensors |= dense(f"h.{layer}.mlp.c_fc", width, inner, 1) | dense(f"h.{layer}.mlp.c_proj", inner, width, 1)
    tensors |= norm("ln_f", 4 / np.sqrt(width))
    tensors["ln_f.bias"][outliers[0]], tensors["wte.weight"][:, outliers[0]] = 300, -1
    return {name: array.astype("f2").astype("f4") for name, array in tensors.items()}


def llama_tensors(config, seed=0):
    """In the config's torch_dtype, and exact in bfloat16. A large tensor repeats a prime number of draws."""
    rng, width, inner = np.random.default_rng(seed), config["hidden_size"], config["intermediate_size"]
    family, heads = config["model_type"], config["num_attention_heads"]
    size = config.get("head_dim") or width // heads
    queries, keys = heads * size, config.get("num_key_value_heads", heads) * size

    def normal(mean, spread, *shape):
        draws = mean + spread * rng.standard_normal(min(np.prod(shape), 200_003), np.float32)
        return np.resize(draws.astype(bfloat16()).astype(config.get("torch_dtype", "float32")), shape)

    def dense(name, outputs, inputs, has_bias, gain=1):
        bias = {f"{name}.bias": normal(0, 0.3, outputs)} if has_bias else {}
        return {f"{name}.weight": normal(0, gain / inputs**0.5, outputs, inputs)} | bias

    tensors = dense("model.embed_tokens", config["vocab_size"], width, False, 2)
    tensors["model.norm.weight"] = normal(1, 0.2, width)
    if not config.get("tie_word_embeddings"):
        tensors |= dense("lm_head", config["vocab_size"], width, False, 2)
    for layer in range(config["num_hidden_layers"]):
        block = {f"{name}_layernorm.weight": normal(1, 0.2, width) for name in ("input", "post_attention")}
        for name, outputs in ("q", queries), ("k", keys), ("v", keys):
            block |= dense(f"self_attn.{name}_proj", outputs, width, family == "qwen2" or config.get("attention_bias"))
        if family == "qwen3":
            block |= {f"self_attn.{name}_norm.weight": normal(1, 0.3, size) for name in "qk"}
        block |= dense("self_attn.o_proj", width, queries, config.get("attention_bias"))
        for name, shape in ("gate", (inner, width)), ("up", (inner, width)), ("down", (width, inner)):
            block |= dense(f"mlp.{name}_proj", *shape, config.get("mlp_bias"))
        tensors |= {f"model.layers.{layer}.{name}": array for name, array in block.items()}
    return tensors


def byte_characters():
    """GPT-2 names each byte by a character: its own if that can be seen, or else the next free one from 256 on."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    return [chr(byte if byte in visible else 256 + hidden.index(byte)) for byte in range(256)]


def write_tokenizer(folder):
    """A token for each byte, the end of a text, and a few pairs. One of those spans two characters."""
    names = byte_characters()
    pairs = [(names[a], names[b]) for a, b in (b"th", b" a", b"a\xc3", b"\xf0\x9f")]
    tokens = [*names, "<|endoftext|>", *map("".join, pairs)]
    (folder / "vocab.json").write_text(json.dumps({token: index for index, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n" + "".join(f"{a} {b}\n" for a, b in pairs), encoding="utf-8")


def write_checkpoint(folder, config=ODD, tensors=None):
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "bos_token_id": END, "eos_token_id": END} | config)
    )
    save_file(random_tensors(config) if tensors is None else tensors, folder / "model.safetensors", {"format": "pt"})
    write_tokenizer(folder)
    return folder


def random_gpt2(folder, config=ODD, tensors=None, **options):
    return nn.GPT2.load(write_checkpoint(folder, config, tensors), **options)


def write_llama(folder, config=LLAMA, tensors=None):
    return write_checkpoint(folder, config, llama_tensors(config) if tensors is None else tensors)


def random_llama(folder, config=LLAMA, tensors=None, **options):
    return nn.Llama.load(write_llama(folder, config, tensors), **options)


def random_tokens(count, config=ODD, seed=0):
    return np.random.default_rng([seed, count]).integers(0, config["vocab_size"], count).tolist()


def stepwise_logits(gpt, tokens, prefilled):
    """For tokens[prefilled:], each through the cache."""
    with gpt.borrow_decoder(1) as decoder:
        decoder.prefill(0, tokens[:prefilled])
        rows = []
        for length in range(prefilled + 1, len(tokens) + 1):
            list(decoder.decode([tokens[:length]], SamplingSettings(), [0], 1, 1))
            rows.append(decoder.download(decoder.logits)[0].copy())
    return np.array(rows)


def step_logits(model, positions):
    """After one token at each position. A sequence's cache is random, and the same whatever the others are."""
    with model.borrow_decoder(len(positions)) as decoder:
        decoder.reserve(max(positions) + 1)
        for index, matrix in enumerate(one for cache in decoder.caches for one in (cache.keys, cache.values)):
            entries = np.full((len(positions), matrix.rows // len(positions), matrix.stride), np.nan, np.float32)
            for rows, position in zip(entries, positions, strict=True):
                rows[:position] = np.random.default_rng([index, position]).integers(-8, 9, rows[:position].shape) / 8
            model.device.overwrite(matrix.values, entries.astype(matrix.values.dtype).reshape(-1))
        texts = [[position % 251] * (position + 1) for position in positions]
        list(decoder.decode(texts, SamplingSettings(), [0] * len(texts), 1, 1))
        return decoder.download(decoder.logits).copy()


def perplexity(gpt, tokens):
    chances = log_softmax(gpt.logits(tokens[:-1]).astype(float), 1)
    return float(np.exp(-chances[range(len(chances)), tokens[1:]].mean()))


def require_trained(name=TRAINED):
    try:
        pytest.importorskip("huggingface_hub").hf_hub_download(name, "config.json")
    except Exception as error:  # those of its HTTP client have no common base
        pytest.skip(f"cannot download {name}: {error}")
