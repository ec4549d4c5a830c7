"""Networks on CuPy, PyTorch and Numba arrays, and on their streams."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_nn as nn
from networks import PRECISIONS, assert_near, expected, expected_jacobian, inputs, random_mlp


@pytest.fixture(params=[(8, 20, 31, 8), (40, 150, 129, 24)], ids=["narrow", "wide"])
def widths(request):
    return request.param


@pytest.fixture
def mlp(gpu, widths):
    return random_mlp(widths, device=gpu)


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_the_result_is_like_x_in_the_models_precision(library, gpu, widths, dtype):
    mlp = random_mlp(widths, dtype=dtype, device=gpu)
    x = inputs(mlp, 300).astype("f2")
    for given in PRECISIONS:
        sent = library.send(x.astype(given))
        result = mlp(sent)
        assert type(result) is type(sent)
        assert library.fetch(result).dtype == dtype
        assert_near(library.fetch(result), expected(mlp, x))
    assert_near(library.fetch(mlp.jacobian(library.send(x[:3]))), expected_jacobian(mlp, x[:3]))
    assert tuple(mlp(library.send(x[:0])).shape) == (0, widths[-1])


@pytest.mark.parametrize("rows", [1, 300])
def test_a_warm_call_neither_allocates_nor_copies_nor_waits(library, mlp, rows, monkeypatch):
    x = inputs(mlp, rows)
    pairs = [(library.send(k * x), mlp(library.send(x))) for k in (1, 2)]
    for name in ("empty", "upload", "download", "synchronize"):
        monkeypatch.setattr(mlp.device, name, None)
    for _ in range(12):  # long enough for the launches to become graphs
        for k, (sent, out) in enumerate(pairs, 1):
            assert mlp(sent, out) is out
            assert_near(library.fetch(out), expected(mlp, k * x))


@pytest.mark.parametrize("rows", [1, 300])
def test_calls_with_ever_new_addresses(library, mlp, rows):
    """Nothing waits in between, so a graph is moved while its earlier replays are queued."""
    x = inputs(mlp, 20, rows)
    with library.side_stream():
        sent, outs = library.send(x), library.send(np.zeros((20, 5, rows, mlp.widths[-1]), "f4"))
        for i in range(20):
            for j in range(5):
                mlp(sent[i], outs[i, j])
        assert_near(library.fetch(outs), np.repeat(expected(mlp, x)[:, None], 5, axis=1))


def test_a_repeated_call_is_told_from_others_on_the_same_addresses(library, gpu):
    mlp = random_mlp((8, 150, 8), device=gpu)
    x = inputs(mlp, 8)
    sent, out = library.send(x), library.send(np.zeros_like(x))
    for _ in range(2):
        mlp(sent[:4], out[:4])
        assert_near(library.fetch(mlp(sent, out)), expected(mlp, x))
        assert_near(library.fetch(mlp(sent[::2], out[:4])), expected(mlp, x[::2]))
        mlp(sent[:4], out[::2])
        assert_near(library.fetch(out)[::2], expected(mlp, x[:4]))
        for bad, message in (out[:4], "out must have shape"), (sent, "overlaps"):
            with pytest.raises(nn.InputError, match=message):
                mlp(sent, bad)
    held = weakref.ref(sent), weakref.ref(out)
    del sent, out, bad
    gc.collect()
    assert [array() for array in held] == [None, None]


def test_a_repeated_call_follows_pytorchs_stream_and_flags(torch, mlp):
    x = inputs(mlp, 300)
    sent = torch.tensor(x, device="cuda")
    out = mlp(sent, mlp(sent))
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)  # on any other stream, the call would come before the doubling
        sent *= 2
        assert_near(mlp(sent, out).cpu().numpy(), expected(mlp, 2 * x))
    with pytest.raises(nn.InputError, match="must have dtype float32"):
        mlp(sent, out.view(torch.int32))
    with pytest.raises(nn.InputError, match="requires gradients"):
        mlp(sent.requires_grad_(), out)


@pytest.mark.parametrize("rows", [2, 300])
def test_unaligned_and_strided_arrays(library, mlp, rows):
    x = inputs(mlp, rows)
    want = expected(mlp, x)
    shifted, room = library.send(np.append(x[0, 0], x))[1:], library.send(np.zeros(want.size + 2, "f4"))
    mlp(shifted.reshape(x.shape), room[1:-1].reshape(want.shape))
    assert_near(library.fetch(room), np.pad(want.ravel(), 1))
    assert_near(library.fetch(mlp(library.send(np.hstack([x, x]))[:, x.shape[1] :])), want)
    assert_near(mlp(library.send(x), np.empty(want.shape, "f4")), want)


@pytest.mark.parametrize("rows", [2, 300])
def test_linear_takes_its_device_from_the_arrays(library, mlp, rows, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_DEVICE", "cpu")
    x, weight, bias = inputs(mlp, rows), mlp.weights[0], mlp.biases[0]
    with library.side_stream():
        result = nn.linear(library.send(x), library.send(weight.astype("f8")), bias)
        assert_near(library.fetch(result), x.astype(float) @ weight.T + bias)
    assert_near(nn.linear(x, library.send(weight.copy())), x.astype(float) @ weight.T)


def test_threads_with_their_own_streams_take_turns_with_the_scratch(cupy, mlp):
    def work(seed):
        x = inputs(mlp, 20_000, seed=seed)
        with cupy.cuda.Stream(non_blocking=True) if seed % 4 else cupy.cuda.Stream.null:
            sent = cupy.asarray(x)
            results = [mlp(sent) for _ in range(12)]
            return x, cupy.stack(results).get()

    with ThreadPoolExecutor(8) as threads:
        for x, results in threads.map(work, range(16)):
            assert_near(results, np.array([expected(mlp, x)] * 12))


def test_a_warm_call_can_be_captured_by_pytorch(torch, mlp):
    x = inputs(mlp, 300)
    sent, graph = torch.tensor(x, device="cuda"), torch.cuda.CUDAGraph()
    out = mlp(sent)
    with torch.cuda.graph(graph):
        mlp(sent, out)
    mlp(inputs(mlp, 5000))  # outgrows the scratch that the graph uses
    sent *= 2
    graph.replay()
    assert_near(out.cpu().numpy(), expected(mlp, 2 * x))


def test_bad_device_arrays(library, mlp, widths):
    x = inputs(mlp, 2, 3)
    for call, message in [
        (lambda: mlp(library.send(x.astype("i4"))), "a device array must be float16 or float32 or float64"),
        (lambda: mlp(library.send(x)[:, :2]), "must be contiguous"),
        (lambda: random_mlp(widths, device="cpu")(library.send(x)), "x is on cuda:0, but the work is on cpu"),
    ]:
        with pytest.raises(nn.InputError, match=message):
            call()
