"""GPT-2 124M with random weights against PyTorch, and its operations against a copy."""

from functools import partial

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import SMALL, random_tokens, write_checkpoint
from gpt2_targets import COMPILED, COPY, EAGER, GRAPH, SUFFIX
from numba_fem.runtime import get_device
from reference import transformer as reference

PROMPT, NEW = random_tokens(16, SMALL), 224  # so that the mean position is 128, where the peers' one step is
MOST_ERROR = {"float32": 2e-3, "float16": 0.5}  # PyTorch rounds logits of -300 to float16
GIGABYTE = 1 << 30


@pytest.fixture(scope="module")
def hardware(gpu):
    return get_device(gpu).model + SUFFIX


@pytest.fixture(scope="module")
def folder(gpu, tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("gpt2"), SMALL)


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    with torch.no_grad():
        yield torch


def in_transformers(torch, folder, dtype):
    model = pytest.importorskip("transformers").GPT2LMHeadModel.from_pretrained(folder)
    return model.to("cuda", getattr(torch, dtype)).eval()


def assert_agree(logits, folder, dtype, tokens):
    ours = nn.GPT2.load(folder, dtype=dtype, device="cuda").logits(tokens, last=True)
    assert np.abs(logits.float().cpu().numpy() - ours).max() < MOST_ERROR[dtype]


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


@pytest.mark.parametrize(("peer", "dtype"), [(GRAPH, "float32"), (COMPILED, "float16")])
def test_pytorchs_step(measure, torch, folder, peer, dtype):
    from torch_peers import Step, replaying

    tokens = random_tokens(129, SMALL)
    step = Step(in_transformers(torch, folder, dtype), tokens, 256)
    if peer == COMPILED:
        step = torch.compile(step, fullgraph=True, options={"coordinate_descent_tuning": True})
    work = replaying(step)
    assert_agree(work()[0], folder, dtype, tokens)
    measure(f"decode: {peer}, {dtype}", work, calls=200, wait=torch.cuda.synchronize)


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
        measure(f"prefill: {EAGER} in a graph, {dtype}", work, calls=10, wait=torch.cuda.synchronize)


def test_copy(measure, torch):
    source, target = torch.randn(2, GIGABYTE // 4, device="cuda")
    measure(COPY, lambda: target.copy_(source), calls=10, wait=torch.cuda.synchronize, nbytes=2 * GIGABYTE)


@pytest.mark.parametrize("dtype", MOST_ERROR)
@pytest.mark.parametrize(
    ("name", "width"),
    [
        ("residual", 768),
        ("gelu", 3072),
        ("layer_norm", 768),
        ("layer_norm", 16384),
        ("softmax", 1024),
        ("softmax", 1023),
        ("softmax", 50257),
    ],
)
def test_operation(measure, torch, name, width, dtype):
    rows = GIGABYTE // np.dtype(dtype).itemsize // width
    x, y, out = (torch.randn(rows, width, device="cuda", dtype=getattr(torch, dtype)) for _ in range(3))
    others = {"residual": [y], "layer_norm": [y[0], y[1]]}.get(name, [])
    work = partial(getattr(nn, name), x, *others, out=out)
    got, *given = (array.cpu().numpy() for array in (work()[-9:], x[-9:], *(a[-9:] if a is y else a for a in others)))
    np.testing.assert_allclose(got, getattr(reference, name, np.add)(*given), 2e-3, 1e-5)
    nbytes = (2 + (name == "residual")) * x.nbytes
    measure(f"`{name}`, rows of {width:,}: {dtype}", work, calls=10, wait=torch.cuda.synchronize, nbytes=nbytes)


@pytest.mark.parametrize("dtype", MOST_ERROR)
def test_transposed_softmax(measure, torch, dtype):
    """Of square matrices, as the scores of attention are."""
    x, out = torch.randn(2, GIGABYTE // np.dtype(dtype).itemsize >> 20, 1024, 1024, device="cuda").to(
        getattr(torch, dtype)
    )
    work = partial(nn.softmax, x, transpose=True, out=out)
    np.testing.assert_allclose(work()[-1].cpu().numpy().T, reference.softmax(x[-1].cpu().numpy()), 2e-3, 1e-5)
    name = f"`softmax`, rows of 1,024, transposed: {dtype}"
    measure(name, work, calls=10, wait=torch.cuda.synchronize, nbytes=2 * x.nbytes)
