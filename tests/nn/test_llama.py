"""The Llama family's forward pass, the growth of its cache, and the checkpoints that it takes and refuses."""

import json

import numpy as np
import pytest
from safetensors.numpy import save_file

import numba_nn as nn
from checkpoints import (
    LLAMA,
    LLAMA_1B,
    QWEN2,
    QWEN3,
    llama_tensors,
    random_llama,
    random_tokens,
    stepwise_logits,
    write_llama,
)
from llama_cases import ANSWERS, CASES, PREFILLED, STORED, TOKENS, in_transformers
from networks import refused
from numba_nn.transformer import kv_cache, prefill
from numba_nn.transformer.sampling import SamplingSettings
from quantised_weights import rounded
from reference.llama import llama as reference

MOST_ERROR = {"float32": 5e-5, "float16": 3e-2, "bfloat16": 0.25}  # in logits that spread by about 2


def prefilled_and_stepwise(model):
    return np.concatenate([model.logits(TOKENS[:PREFILLED]), stepwise_logits(model, TOKENS, PREFILLED)])


@pytest.fixture
def small_steps(monkeypatch):
    """Short texts then take several chunks, and outgrow their cache."""
    monkeypatch.setattr(prefill, "CHUNK", 16)
    monkeypatch.setattr(kv_cache, "_LEAST_CAPACITY", 16)


@pytest.mark.parametrize("case", CASES)
def test_each_family_and_scaling(device, case, tmp_path):
    config = CASES[case]
    got = prefilled_and_stepwise(random_llama(tmp_path, config, dtype="float32", device=device))
    assert np.abs(got - reference(config, llama_tensors(config), TOKENS, PREFILLED)).max() < MOST_ERROR["float32"]
    assert np.abs(got[STORED] - json.loads(ANSWERS.read_text())[case]).max() < MOST_ERROR["float32"]


@pytest.mark.parametrize("case", CASES)
def test_against_transformers(device, case, tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("transformers")
    model = random_llama(tmp_path, CASES[case], dtype="float32", device=device)
    assert np.abs(prefilled_and_stepwise(model) - in_transformers(tmp_path)).max() < MOST_ERROR["float32"]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("case", ["qwen2", "qwen3", "biases"])
def test_halves(device, case, dtype, tmp_path):
    config = CASES[case]
    got = prefilled_and_stepwise(random_llama(tmp_path, config, dtype=dtype, device=device))
    assert np.abs(got - reference(config, llama_tensors(config), TOKENS)).max() < MOST_ERROR[dtype]


@pytest.mark.parametrize(
    ("head_size", "dtype"), [(64, "float16"), (128, "bfloat16"), (128, "float32"), (264, "float16")]
)
def test_real_heads_and_a_long_prompt(gpu, head_size, dtype, tmp_path):
    """The cache grows between two steps, and the whole text takes two chunks."""
    config = QWEN3 | {"hidden_size": 256, "head_dim": head_size, "intermediate_size": 520}
    config |= {"max_position_embeddings": 131_072}
    model, tokens = random_llama(tmp_path, config, dtype=dtype, device=gpu), random_tokens(1040)
    want = reference(config, llama_tensors(config), tokens)
    assert np.abs(stepwise_logits(model, tokens, 1020) - want[1020:]).max() < MOST_ERROR[dtype]
    assert np.abs(model.logits(tokens) - want).max() < MOST_ERROR[dtype]


@pytest.mark.parametrize("case", ["qwen3", "dynamic"])
def test_chunks_and_a_cache_that_grows(device, small_steps, case, tmp_path):
    config = CASES[case]
    model, tensors = random_llama(tmp_path, config, dtype="float32", device=device), llama_tensors(config)
    want = reference(config, tensors, TOKENS, 5)
    assert np.abs(stepwise_logits(model, TOKENS, 5) - want[5:]).max() < MOST_ERROR["float32"]
    assert np.abs(model.logits(TOKENS) - reference(config, tensors, TOKENS)).max() < MOST_ERROR["float32"]
    assert np.abs(stepwise_logits(model, TOKENS, 5) - want[5:]).max() < MOST_ERROR["float32"]


def test_a_prefill_goes_on_from_any_position(device, small_steps, tmp_path):
    want = reference(LLAMA, llama_tensors(LLAMA), TOKENS)
    with random_llama(tmp_path, device=device).borrow_decoder(2) as decoder:
        decoder.prefill(0, TOKENS[:3])
        decoder.prefill(1, TOKENS[:5] + TOKENS[:2])
        for sequence, start, length in (1, 5, 12), (0, 3, 40), (1, 12, 13):
            decoder.prefill(sequence, TOKENS[:length], start)
        assert np.abs(decoder.last_logits() - want[[39, 12]]).max() < MOST_ERROR["float32"]
        pieces = [decoder.download(piece).copy() for piece in decoder.logit_pieces(TOKENS, 19)]
    assert np.abs(np.concatenate(pieces) - want[19:]).max() < MOST_ERROR["float32"]


@pytest.mark.parametrize(("case", "dtype"), [("qwen3", "bfloat16"), ("dynamic", "float32")])
def test_a_batch_has_the_bits_of_its_prompts_alone(device, case, dtype, tmp_path):
    model = random_llama(tmp_path, CASES[case], dtype=dtype, device=device)
    prompts = [random_tokens(length) for length in (9, 1, 16, 40, 12, 3, 33, 10, 15)]

    def logits_after_two_steps(texts):
        with model.borrow_decoder(len(texts)) as decoder:
            for cache in decoder.caches:  # no row past a text's end may count
                for matrix in cache.keys, cache.values:
                    model.device.overwrite(matrix.values, np.full(matrix.values.size, np.nan, matrix.values.dtype))
            decoder.prefill_batch(texts)
            first = decoder.last_logits()
            list(decoder.decode(texts, SamplingSettings(), [0] * len(texts), 0, 3))
            return np.hstack([first, decoder.download(decoder.logits)])

    alone = [logits_after_two_steps([prompt])[0] for prompt in prompts]
    assert np.array_equal(logits_after_two_steps(prompts), alone)


def test_a_batch_keeps_the_bits_with_each_size_of_tile(gpu, tmp_path):
    model = random_llama(tmp_path, LLAMA_1B | {"num_hidden_layers": 1, "vocab_size": 261}, device=gpu)
    prompts = [random_tokens(length) for length in (*range(5, 13), 50, 55, 60, 64, 100, 120, 490, 500)]
    assert np.array_equal(model.logits(prompts, last=True), [model.logits(prompt, last=True) for prompt in prompts])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_the_logits_of_more_tokens_than_a_piece_has(device, dtype, tmp_path):
    config, tokens = LLAMA | {"max_position_embeddings": 70}, random_tokens(67)
    got = random_llama(tmp_path, config, dtype=dtype, device=device).logits(tokens)
    assert np.abs(got - reference(config, llama_tensors(config), tokens)).max() < MOST_ERROR[dtype]


@pytest.mark.parametrize("bits", [8, 4])
def test_a_quantised_model_is_that_of_its_codes(device, bits, tmp_path):
    """The heads need no padding, which would change the groups."""
    config = QWEN3 | {"head_dim": 16}
    tensors = llama_tensors(config)
    got = prefilled_and_stepwise(random_llama(tmp_path, config, quantize=f"int{bits}", device=device))
    for name, array in tensors.items():
        if array.ndim == 2:
            tensors[name] = rounded(array, 8 if "embed" in name else bits)
    assert np.abs(got - reference(config, tensors, TOKENS)).max() < MOST_ERROR["float32"]


def test_the_cache_follows_the_text_and_not_the_context(tmp_path):
    model = random_llama(tmp_path, LLAMA | {"max_position_embeddings": 10**9}, device="cpu")
    tokens = model.generate([1, 2], 300, temperature=0, stop_at_end=False, as_tokens=True)
    with model.borrow_decoder(1) as decoder:
        assert decoder.caches[0].capacity == 512
    logits = model.logits([1, 2, *tokens[:-1]])[1:]
    assert (logits.max(1) - logits[range(300), tokens]).max() < MOST_ERROR["float32"]


@pytest.mark.parametrize(("case", "context"), [("linear", 120), ("dynamic", 48), ("yarn", 48), ("llama3", 48)])
def test_a_scaling_extends_the_context(case, context, tmp_path):
    assert random_llama(tmp_path, CASES[case], device="cpu").config.context == context


def test_shards_without_a_prefix_and_with_a_tied_head_and_frequencies(tmp_path):
    tensors = llama_tensors(QWEN3)
    stored = {name.removeprefix("model."): array for name, array in tensors.items()}
    stored["lm_head.weight"] = stored["embed_tokens.weight"].copy()
    stored["layers.1.self_attn.rotary_emb.inv_freq"] = np.ones(7, "f4")
    (write_llama(tmp_path, QWEN3) / "model.safetensors").unlink()
    files = {name: f"model-{index % 3}.safetensors" for index, name in enumerate(stored)}
    for file in set(files.values()):
        save_file({name: array for name, array in stored.items() if files[name] == file}, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    got = nn.Llama.load(tmp_path, device="cpu").logits(TOKENS)
    assert np.abs(got - reference(QWEN3, tensors, TOKENS)).max() < MOST_ERROR["float32"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_type": "qwen3_moe"}, "its model_type is 'qwen3_moe'"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "its architecture is LlamaForSequenceClassification"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantization_config is not…unquantised…quantize="),
        ({"num_local_experts": 8}, "the option num_local_experts is not supported"),
        (QWEN2 | {"use_sliding_window": True}, "the option use_sliding_window is not supported"),
        ({"sliding_window": 47}, "the option sliding_window is not supported"),
        ({"layer_types": ["full_attention", "sliding_attention"]}, "layer_types has 'sliding_attention'"),
        ({"hidden_act": "relu2"}, "hidden_act is 'relu2'"),
        ({"num_key_value_heads": 3}, "num_attention_heads is 4, which num_key_value_heads, 3, does not divide"),
        ({"head_dim": 9}, "head_dim is 9, and RoPE needs an even one"),
        ({"hidden_size": None}, "hidden_size must be a whole number"),
        ({"intermediate_size": 10**6}, "intermediate_size is 1,000,000, and at most 32,768"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_scaling": {"type": "longrope"}}, "the rope_type in rope_scaling is 'longrope'"),
        ({"rope_scaling": {"factor": 2.0}}, "rope_scaling has a factor, but no rope_type"),
        ({"rope_scaling": "linear"}, "rope_scaling must be one object"),
        ({"rope_parameters": {"full_attention": {"rope_theta": 10}}}, "rope_parameters must be one object"),
        ({"rope_parameters": {"rope_type": "llama3", "factor": 8}}, "low_freq_factor in rope_parameters must be"),
        (CASES["yarn with a ramp"] | {"rope_scaling": {"type": "linear"}}, "rope_scaling would hide the rope_theta"),
        ({"rope_theta": 0}, "rope_theta must be a finite number, above 1"),
        ({"attention_bias": True}, "it lacks the tensor layers.0.self_attn.q_proj.bias"),
        ({"model_type": "qwen3", "head_dim": 10}, "it lacks the tensor layers.0.self_attn.q_norm.weight"),
        ({"num_hidden_layers": 1}, "it holds layers.1.input_layernorm.weight"),
        ({"num_key_value_heads": 4}, "k_proj.weight has shape (20, 40), but config.json asks for (40, 40)"),
    ],
)
def test_an_unsupported_option_is_refused_by_name(options, message, tmp_path):
    with refused(message):
        random_llama(tmp_path, LLAMA | options, llama_tensors(LLAMA), device="cpu")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (np.nan, "[3, 4] is nan"),
        (-np.inf, "[3, 4] is -inf"),
        (-1e5, " reaches 9.98e+04, which is too large for float16"),
    ],
)
def test_a_bad_bfloat16_is_refused(value, message, tmp_path):
    tensors = llama_tensors(CASES["qwen3"])
    tensors["model.layers.1.mlp.up_proj.weight"][3, 4] = value
    with refused(f"tensor layers.1.mlp.up_proj.weight{message}"):
        random_llama(tmp_path, QWEN3, tensors, dtype="float16", device="cpu")
