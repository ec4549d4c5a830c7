"""Decoding in the shapes of Llama-3.2-1B and SmolLM2-135M, with random weights in bfloat16, against torch.compile."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import LLAMA_1B, SMOLLM2_135M, random_tokens, write_llama
from targets import COPY

SHAPES = {"Llama-3.2-1B": LLAMA_1B, "SmolLM2-135M": SMOLLM2_135M}
PROMPT_LENGTH, NEW = 16, 224  # so that the mean position is 128, where the peer's one step is
MOST_ERROR = 0.5  # in logits that spread by 2: PyTorch also rounds the residual stream to bfloat16


@cache
def kept_checkpoint(shape):
    kept = TemporaryDirectory()
    write_llama(Path(kept.name), SHAPES[shape])
    return kept


def folder_of(shape):
    return Path(kept_checkpoint(shape).name)


@cache
def ours(shape, quantize):
    return nn.Llama.load(folder_of(shape), dtype="bfloat16", quantize=quantize, device="cuda")


@cache
def compiled_step(torch, shape):
    from torch_peers import LlamaStep

    model = pytest.importorskip("transformers").LlamaForCausalLM.from_pretrained(folder_of(shape), use_kernels=False)
    step = LlamaStep(model.to("cuda", torch.bfloat16).eval(), random_tokens(129, SHAPES[shape]), 256)
    return torch.compile(step, fullgraph=True, options={"coordinate_descent_tuning": True})


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        yield torch


def test_copy(measure, torch):
    source, target = torch.randn(2, 1 << 28, device="cuda")
    measure(COPY, lambda: target.copy_(source), calls=10, wait=torch.cuda.synchronize, nbytes=2 * source.nbytes)


@pytest.mark.parametrize("shape", SHAPES)
def test_pytorchs_step(measure, torch, shape):
    from torch_peers import replaying

    work = replaying(compiled_step(torch, shape))
    logits = ours(shape, None).logits(random_tokens(129, SHAPES[shape]), last=True)
    assert np.abs(work()[0].float().cpu().numpy() - logits).max() < MOST_ERROR
    measure(f"{shape}: torch.compile in a graph", work, calls=50, wait=torch.cuda.synchronize)


@pytest.mark.parametrize(("quantize", "batch"), [(None, 1), ("int8", 1), ("int4", 1), (None, 16)])
@pytest.mark.parametrize("shape", SHAPES)
def test_decode(measure, gpu, shape, quantize, batch):
    model, prompt = ours(shape, quantize), random_tokens(PROMPT_LENGTH, SHAPES[shape])
    work = partial(model.generate, [prompt] * batch, NEW, temperature=0, stop_at_end=False, as_tokens=True)
    tokens = work()[-1]
    logits = model.logits(prompt + tokens[:-1])[-NEW:]
    assert (logits.max(1) - logits[range(NEW), tokens]).max() < MOST_ERROR
    name = "bfloat16" + (f" with {quantize}" if quantize else "") + (f", {batch} prompts" if batch > 1 else "")
    weight_bytes = None if quantize or batch > 1 else (folder_of(shape) / "model.safetensors").stat().st_size
    measure(f"{shape}: {name}", work, each=NEW * batch, rounds=5, nbytes=weight_bytes)


def test_decode_after_a_long_prompt(measure, gpu):
    """Without the pass over the prompt."""
    model, prompt = ours("SmolLM2-135M", None), random_tokens(4000, SMOLLM2_135M)

    def after_the_prompt():
        stream = model.stream(prompt, NEW + 1, temperature=0, stop_at_end=False, as_tokens=True)
        next(stream)
        return (stream,)

    tokens = model.generate(prompt, 8, temperature=0, stop_at_end=False, as_tokens=True)
    logits = model.logits(prompt + tokens[:-1])[-8:]
    assert (logits.max(1) - logits[range(8), tokens]).max() < MOST_ERROR
    measure("SmolLM2-135M: bfloat16, after 4,000 tokens", list, setup=after_the_prompt, each=NEW, rounds=5)
