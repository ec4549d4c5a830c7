"""The operations on CuPy, PyTorch and Numba arrays. The CPU's results, which other tests check, are the answers."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import numba_nn as nn
from checkpoints import random_gpt2
from networks import assert_near, refused
from numba_fem.runtime import cuda, get_device

ROWS, WIDTH = 5, 48
MATRIX, ROW = (ROWS, WIDTH), (WIDTH,)
CALLS = {
    "residual": (nn.residual, [MATRIX, MATRIX]),
    "gelu": (nn.gelu, [MATRIX]),
    "softmax": (nn.softmax, [MATRIX]),
    "transposed": (lambda x, **options: nn.softmax(x, transpose=True, **options), [MATRIX]),
    "layer_norm": (nn.layer_norm, [MATRIX, ROW, ROW]),
    "rms_norm": (nn.rms_norm, [MATRIX, ROW]),
    "rope": (lambda x, f, **options: nn.rope(x, 3, positions=9, frequencies=f, **options), [MATRIX, (8,)]),
    "linear": (nn.linear, [MATRIX, (WIDTH, WIDTH), ROW]),
    "unembed": (nn.unembed, [MATRIX, MATRIX]),
    "attention": (lambda *qkv, **options: nn.attention(*qkv, 3, **options), [MATRIX] * 3),
    "masked": (
        lambda q, k, v, mask, **options: nn.attention(q, k, v, 3, mask=mask, **options),
        [MATRIX, (ROWS, 16), (ROWS, 16), (ROWS, ROWS)],
    ),
}


@pytest.fixture(params=CALLS)
def call(request):
    return CALLS[request.param]


def arguments(shapes, dtype="f4", seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape).astype(dtype) for shape in shapes]


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_the_result_is_like_the_first_array(library, call, dtype, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_DEVICE", "cpu")
    operation, arrays = call[0], arguments(call[1], dtype)
    with library.side_stream():
        sent = list(map(library.send, arrays))
        result = operation(*sent)
        assert type(result) is type(sent[0])
        assert_near(library.fetch(result), operation(*arrays))


@pytest.mark.parametrize("name", ["torch", "cupy", "jax", "numba"])
def test_bfloat16_comes_back_in_kind(name, device, call):
    if device == "cpu" and name in ("cupy", "numba"):
        pytest.skip("it has no arrays on the host")
    library = pytest.importorskip(name)
    send, fetch = {
        "torch": (lambda x: library.tensor(x.astype("f4")).to(device).bfloat16(), lambda x: x.float().cpu().numpy()),
        "cupy": (lambda x: library.asarray(x), lambda x: x.get()),
        "jax": (lambda x: library.device_put(x, library.devices(device)[0]), np.asarray),
        "numba": (  # it copies only the bits
            lambda x: cuda.to_device(x.view("i2")).view(bfloat16),
            lambda x: x.view("i2").copy_to_host().view(x.dtype) if x.dtype == bfloat16 else x.copy_to_host(),
        ),
    }[name]
    operation, arrays = call[0], arguments(call[1], bfloat16)
    want = operation(*arrays, device="cpu")
    sent = list(map(send, arrays))
    for _ in range(2):  # the second call skips the checks
        result = operation(*sent, **{"device": device} if device == "cpu" else {})
        assert str(result.dtype).removeprefix("torch.") == want.dtype.name
        assert isinstance(result, np.ndarray if (name, device) == ("jax", "cpu") else type(sent[0]))
        assert_near(fetch(result).astype(want.dtype), want.astype(float))


def test_a_warm_call_neither_allocates_nor_copies_and_sees_each_array(library, gpu, call, monkeypatch):
    operation, shapes = call
    first = arguments(shapes)
    cases = [first, [*first[:-1], arguments(shapes, seed=1)[-1]]]
    sent = [library.send(array) for array in first]
    pairs = list(zip([sent, [*sent[:-1], library.send(cases[1][-1])]], cases, strict=True))
    out = operation(*sent)
    for name in ("empty", "upload", "download", "synchronize"):
        monkeypatch.setattr(get_device(gpu), name, None)
    for _ in range(10):  # long enough for the launches to become graphs
        for on_card, on_host in pairs:
            assert operation(*on_card, out=out) is out
            assert_near(library.fetch(out), operation(*on_host, device="cpu"))


def test_arrays_that_are_unaligned_or_on_the_host(library, call):
    operation, arrays = call[0], arguments(call[1])
    want = operation(*arrays, device="cpu")
    shifted = [library.send(np.append(array.flat[0], array))[1:].reshape(array.shape) for array in arrays]
    room = library.send(np.zeros(want.size + 2, "f4"))
    operation(*shifted, out=room[1:-1].reshape(want.shape))
    assert_near(library.fetch(room), np.pad(want.ravel(), 1))
    assert_near(operation(*arrays[:-1], shifted[-1], out=np.empty_like(want)), want)


def test_attention_on_the_thirds_of_one_array(library):
    (qkv,) = arguments([(2, ROWS, 3 * WIDTH)])
    sent = library.send(qkv)
    result = nn.attention(*(sent[:, :, first : first + WIDTH] for first in range(0, 3 * WIDTH, WIDTH)), 3)
    assert_near(library.fetch(result), nn.attention(*np.split(qkv, 3, -1), 3, device="cpu"))


def test_a_boolean_mask_and_positions_on_the_card(library):
    q, k, v = arguments([(2, *MATRIX)] * 3, "f2")
    padding = np.arange(ROWS) >= np.array([0, 2]).reshape(2, 1, 1, 1)
    result = nn.attention(*map(library.send, (q, k, v)), 3, mask=library.send(padding))
    assert_near(library.fetch(result), nn.attention(q, k, v, 3, mask=padding, device="cpu"))
    for positions in np.array(70_000), np.arange(2 * ROWS, dtype="i4").reshape(2, ROWS):
        result = nn.rope(library.send(q), 3, positions=library.send(positions))
        assert_near(library.fetch(result), nn.rope(q, 3, positions=positions, device="cpu"))


def test_an_expanded_mask_and_a_moving_position_in_a_graph_of_pytorchs(torch):
    x = torch.randn(2, ROWS, WIDTH, device="cuda").bfloat16()
    mask = (torch.rand(2, 1, 1, ROWS, device="cuda") < 0.7).expand(2, 3, ROWS, ROWS)
    position = torch.tensor(0, device="cuda")

    def work(x, position, mask, **options):
        return nn.attention(nn.rope(x, 3, positions=position, **options), x, x, 3, mask=mask, **options)

    work(x, position, mask)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = work(x, position, mask)
    position += 77
    graph.replay()
    want = work(x.cpu(), 77, mask.cpu(), device="cpu")
    assert_near(result.float().cpu().numpy().astype(bfloat16), want.float().numpy())


def test_token_ids_on_the_card(library, gpu, tmp_path):
    (table,), tokens = arguments([MATRIX]), np.array([4, 0, 4], "i4")
    assert np.array_equal(library.fetch(nn.embed(library.send(tokens), library.send(table))), table[tokens])
    with refused("tokens[0] is 5"):
        nn.embed(library.send(tokens + 1), library.send(table))
    gpt = random_gpt2(tmp_path, device=gpu)
    assert np.array_equal(gpt.logits(library.send(tokens)), gpt.logits(tokens))
