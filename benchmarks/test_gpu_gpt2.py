"""GPT-2 124M with random weights against PyTorch."""

from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import SMALL, random_tokens, write_checkpoint

PROMPT, NEW = random_tokens(16, SMALL), 224  # so that the mean position is 128, where the peers' one step is
STEP_TOKENS = random_tokens(129, SMALL)
MOST_ERROR = {"float32": 2e-3, "float16": 0.5}  # PyTorch rounds logits of -300 to float16
GRAPH, COMPILED = "PyTorch in a graph", "torch.compile in a graph"


@cache
def kept_checkpoint():
    kept = TemporaryDirectory()
    write_checkpoint(Path(kept.name), SMALL)
    return kept


@pytest.fixture
def folder(gpu):
    return Path(kept_checkpoint().name)


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        yield torch


def in_transformers(torch, folder, dtype):
    model = pytest.importorskip("transformers").GPT2LMHeadModel.from_pretrained(folder, use_kernels=False)
    return model.to("cuda", getattr(torch, dtype)).eval()


def assert_agree(logits, folder, dtype, tokens):
    ours = nn.GPT2.load(folder, dtype=dtype, device="cuda").logits(tokens, last=True)
    assert np.abs(logits.float().cpu().numpy() - ours).max() < MOST_ERROR[dtype]


@cache
def pytorchs_step(torch, folder, peer, dtype):
    from torch_peers import GPT2Step

    step = GPT2Step(in_transformers(torch, folder, dtype), STEP_TOKENS, 256)
    return step if peer == GRAPH else torch.compile(step, fullgraph=True, options={"coordinate_descent_tuning": True})


@pytest.mark.parametrize(("peer", "dtype"), [(COMPILED, "float16"), (GRAPH, "float32")])
def test_pytorchs_step(measure, torch, folder, peer, dtype):
    from torch_peers import replaying

    work = replaying(pytorchs_step(torch, folder, peer, dtype))
    assert_agree(work()[0], folder, dtype, STEP_TOKENS)
    measure(f"decode: {peer}, {dtype}", work, calls=200, wait=torch.cuda.synchronize)


@pytest.mark.parametrize(
    ("dtype", "quantize", "batch"),
    [("float32", None, 1), *[("float16", quantize, 1) for quantize in (None, "int8", "int4")], ("float16", None, 16)],
)
def test_decode(measure, folder, dtype, quantize, batch):
    gpt = nn.GPT2.load(folder, dtype=dtype, quantize=quantize, device="cuda")
    work = partial(gpt.generate, [PROMPT] * batch, NEW, temperature=0, stop_at_end=False, as_tokens=True)
    tokens = work()[-1]
    logits = gpt.logits(PROMPT + tokens[:-1])[-NEW:]
    assert (logits.max(1) - logits[range(NEW), tokens]).max() < 0.1
    name = dtype + (f" with {quantize}" if quantize else "") + (f", {batch} prompts" if batch > 1 else "")
    measure(f"decode: {name}", work, each=NEW * batch)


def test_decode_with_sampling(measure, folder):
    gpt = nn.GPT2.load(folder, dtype="float16", device="cuda")
    work = partial(gpt.generate, PROMPT, NEW, top_k=50, top_p=0.9, seed=0, stop_at_end=False, as_tokens=True)
    tokens = work()
    logits = gpt.logits(PROMPT + tokens[:-1])[-NEW:]
    assert (np.sort(logits)[:, -50] - logits[range(NEW), tokens]).max() < 0.1
    measure("decode: float16, top_k and top_p", work, each=NEW)


@pytest.mark.parametrize("is_ours", [False, True], ids=["transformers", "ours"])
@pytest.mark.parametrize("dtype", MOST_ERROR)
def test_prefill(measure, torch, folder, dtype, is_ours):
    """Ours starts from a list and ends with NumPy logits. The peer's tokens and logits stay on the card."""
    from torch_peers import replaying

    tokens = random_tokens(1024, SMALL)
    if is_ours:
        gpt = nn.GPT2.load(folder, dtype=dtype, device="cuda")
        measure(f"prefill: {dtype}", partial(gpt.logits, tokens, last=True), calls=10)
    else:
        model, ids = in_transformers(torch, folder, dtype), torch.tensor([tokens], device="cuda")
        work = replaying(lambda: model(ids, use_cache=False, logits_to_keep=1).logits[0, 0])
        assert_agree(work(), folder, dtype, tokens)
        measure(f"prefill: transformers in a graph, {dtype}", work, calls=10, wait=torch.cuda.synchronize)
