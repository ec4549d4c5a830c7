"""The operations on CuPy, PyTorch and Numba arrays. The CPU's results, which other tests check, are the answers."""

import numpy as np
import pytest

import numba_nn as nn
from checkpoints import random_gpt2
from networks import assert_near, refused
from numba_fem.runtime import get_device

ROWS, WIDTH = 5, 48
MATRIX, ROW = (ROWS, WIDTH), (WIDTH,)
CALLS = {
    "residual": (nn.residual, [MATRIX, MATRIX]),
    "gelu": (nn.gelu, [MATRIX]),
    "softmax": (nn.softmax, [MATRIX]),
    "transposed": (lambda x, **options: nn.softmax(x, transpose=True, **options), [MATRIX]),
    "layer_norm": (nn.layer_norm, [MATRIX, ROW, ROW]),
    "linear": (nn.linear, [MATRIX, (WIDTH, WIDTH), ROW]),
    "unembed": (nn.unembed, [MATRIX, MATRIX]),
    "attention": (lambda *qkv, **options: nn.attention(*qkv, 3, **options), [MATRIX] * 3),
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


def test_token_ids_on_the_card(library, gpu, tmp_path):
    (table,), tokens = arguments([MATRIX]), np.array([4, 0, 4], "i4")
    assert np.array_equal(library.fetch(nn.embed(library.send(tokens), library.send(table))), table[tokens])
    with refused("tokens[0] is 5"):
        nn.embed(library.send(tokens + 1), library.send(table))
    gpt = random_gpt2(tmp_path, device=gpu)
    assert np.array_equal(gpt.logits(library.send(tokens)), gpt.logits(tokens))
