"""The forward pass, with and without its cache."""

import re

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import ODD, SMALL, random_gpt2, random_tensors, random_tokens, stepwise_logits, write_checkpoint
from networks import refused
from quantised_weights import rounded
from reference import transformer as reference
from stand_ins import Emulator

MOST_ERROR = {"float32": 3e-4, "float16": 2e-2}  # in logits of about -300, which differ among themselves by about 2


def assert_like_reference(gpt, config, tensors, length, prefilled):
    tokens, most = random_tokens(length, config), MOST_ERROR[gpt.dtype.name]
    want = reference.gpt2(config, tensors, tokens)
    got = gpt.logits(tokens)
    assert (got.shape, got.dtype) == (want.shape, np.float32)
    assert np.abs(got - want).max() < most
    assert np.abs(gpt.logits(tokens[:prefilled], last=True) - want[prefilled - 1]).max() < most
    assert np.abs(stepwise_logits(gpt, tokens, prefilled) - want[prefilled:]).max() < most
    return want


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_logits_with_and_without_the_cache(machine, dtype, tmp_path):
    gpt = random_gpt2(tmp_path, dtype=dtype, device=machine)
    prefilled = 46 if isinstance(machine, Emulator) else 1
    assert assert_like_reference(gpt, ODD, random_tensors(ODD), 48, prefilled).max() < -250


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "config",
    [
        {"n_embd": 256, "n_head": 4, "n_inner": None, "n_positions": 300, "scale_attn_by_inverse_layer_idx": True},
        {"n_embd": 8, "n_head": 8, "n_inner": 8200, "activation_function": "gelu", "layer_norm_epsilon": 0.1},
        {"n_embd": 264, "n_head": 1, "activation_function": "relu", "scale_attn_weights": False, "n_layer": 1},
    ],
    ids=["long", "narrow", "one head"],
)
def test_other_sizes_and_options(device, config, dtype, tmp_path):
    config = ODD | config
    tensors, length = random_tensors(config), config["n_positions"]
    if not config.get("scale_attn_weights", True):  # training would put the scale into the queries
        tensors["h.0.attn.c_attn.weight"][:, : config["n_embd"]] /= 16
    gpt = random_gpt2(tmp_path, config, tensors, dtype=dtype, device=device)
    assert_like_reference(gpt, config, tensors, length, length - 45)


def test_a_long_cache_and_kernels_that_start_early(tmp_path, monkeypatch):
    """The keys take two turns of the loop, the wide layer two runs a thread, and nothing new is read early."""
    monkeypatch.setattr("numba_nn.transformer.one_kernel.step.form_for", lambda *_: None)
    config, card = (
        ODD | {"n_embd": 64, "n_head": 1, "n_inner": 8200, "n_layer": 1, "n_positions": 270},
        Emulator((9, 0)),
    )
    gpt, tokens = random_gpt2(tmp_path, config, dtype="float16", device=card), random_tokens(262)
    with gpt.borrow_decoder(1) as decoder, random_gpt2(tmp_path, config, device="cpu").borrow_decoder(1) as on_cpu:
        on_cpu.prefill(0, tokens)  # which would take the emulator minutes
        decoder.reserve(262)
        for ours, theirs in zip(decoder.caches[0][:2], on_cpu.caches[0][:2], strict=True):
            ours.values[:] = np.nan
            ours.values[: 261 * 64] = theirs.values[: 261 * 64]
        (drawn,) = decoder.decode([tokens], (0, 0, 1), [0], 1, 1)
        want = reference.gpt2(config, random_tensors(config), tokens)[-1]
        assert np.abs(decoder.download(decoder.logits) - want).max() < MOST_ERROR["float16"]
    assert drawn == [want.argmax()]
    assert sum("launch_dependents" in ptx for _, ptx in card.launched) == 5 + 1  # the layer, and the LM head
    assert not any(re.search(r"\.local|\.f64|\bcall\b", ptx) for _, ptx in card.launched)


@pytest.mark.parametrize(("bits", "dtype"), [(8, "float32"), (4, "float16")])
def test_a_quantised_model_is_exactly_that_of_its_codes(machine, bits, dtype, tmp_path):
    config = ODD | {"n_embd": 48, "n_layer": 1}
    tensors = random_tensors(config)
    gpt = random_gpt2(tmp_path, config, quantize=f"int{bits}", dtype=dtype, device=machine)
    for name, array in tensors.items():
        if array.ndim == 2 and name != "wpe.weight":
            turn, own_bits = (np.asarray, 8) if name == "wte.weight" else (np.transpose, bits)
            tensors[name] = turn(rounded(turn(array), own_bits))
    assert_like_reference(gpt, config, tensors, 6, 4)


def test_an_overflow_is_an_error(device, tmp_path):
    tensors = random_tensors(ODD)
    tensors["h.0.mlp.c_fc.bias"][0], tensors["h.0.mlp.c_proj.weight"][0] = 3e38, 10
    gpt = random_gpt2(tmp_path, ODD, tensors, device=device)
    for call in lambda: gpt.logits([1, 2]), lambda: gpt.generate("a", 5), lambda: gpt.generate("a", 5, temperature=0):
        with refused("the logits are not finite"):
            call()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_124m_size_against_transformers(torch, dtype, tmp_path):
    folder, tokens = write_checkpoint(tmp_path, SMALL), random_tokens(1024, SMALL)
    theirs = pytest.importorskip("transformers").GPT2LMHeadModel.from_pretrained(folder).to("cuda", torch.float64)
    with torch.inference_mode():
        result = theirs(torch.tensor([tokens], device="cuda"), output_hidden_states=True)
    want, most = result.logits[0].cpu().numpy(), 3 * MOST_ERROR[dtype]
    assert want.max() < -250 and result.hidden_states[6].max() > 2900
    gpt = nn.GPT2.load(folder, dtype=dtype, device="cuda")
    assert np.abs(gpt.logits(tokens) - want).max() < most
    assert np.abs(stepwise_logits(gpt, tokens, 700) - want[700:]).max() < most
    for length in 1, 9, 33, 100, 300:  # each takes other kernels or tiles
        assert np.abs(gpt.logits(tokens[:length], last=True) - want[length - 1]).max() < most
