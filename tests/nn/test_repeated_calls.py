"""An operation skips its checks when its arrays are like those of an earlier call."""

import gc
import sys
import weakref
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import numba_nn as nn
from networks import assert_near
from numba_fem.runtime import get_device
from numba_nn.ops import calls

X, WEIGHT, BIAS = (np.random.default_rng(0).standard_normal(shape, "f4") for shape in ((40, 8), (8, 8), 8))


@pytest.fixture
def imitation(gpu, monkeypatch):
    """As much of CuPy as a call uses, for the emulated driver. A host array's view gives the shape and the offset."""
    device = get_device(gpu)

    class Array:
        device = nullcontext()

        def __init__(self, memory, whole, view):
            self.memory, self.whole, self.view = memory, whole, view
            self.data = SimpleNamespace(ptr=memory.pointer + view.ctypes.data - whole.ctypes.data, device_id=0)

        def __getattr__(self, name):
            return getattr(self.view, name)

        def __getitem__(self, index):
            return Array(self.memory, self.whole, self.view[index])

        def reshape(self, *shape):
            return Array(self.memory, self.whole, self.view.reshape(shape))

    def send(array):
        whole = array.copy()
        return Array(device.upload(whole), whole, whole)

    def fetch(array):
        array.whole.flat = device.download(array.memory)
        return array.view.copy()

    cuda = SimpleNamespace(get_current_stream=lambda ordinal: SimpleNamespace(ptr=0))
    cupy = SimpleNamespace(ndarray=Array, cuda=cuda, empty=lambda shape, dtype: send(np.zeros(shape, dtype)))
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return SimpleNamespace(send=send, fetch=fetch)


def test_only_the_first_call_is_checked_wherever_the_arrays_lie(library, monkeypatch):
    x, weight, bias = map(library.send, (X, WEIGHT, BIAS))
    out = library.send(np.zeros_like(X))
    nn.linear(x[0], weight, bias), nn.linear(x[0], weight, bias, out=out[0])
    with monkeypatch.context() as patch:
        patch.setattr(calls, "borrowed", None)
        rows = [*[3] * 12, *range(5)]  # long enough for the launch to become a graph
        results = [nn.linear(x[row], weight, bias) for row in rows]
        for row in rows:
            nn.linear(x[row], weight, bias, out=out[row])
    want = X.astype(float) @ WEIGHT.T + BIAS
    assert_near(np.array([library.fetch(result) for result in results]), want[rows])
    assert_near(library.fetch(out)[:5], want[:5])
    held = [weakref.ref(array) for array in (x, weight, out, results[0])]
    del x, weight, out, results
    gc.collect()
    assert [array() for array in held] == [None] * 4


def test_a_call_that_differs_is_not_taken_for_a_repeat(library):
    x, weight, bias = map(library.send, (X, WEIGHT, BIAS))
    shifted = library.send(np.append(X[0, 0], X[:2]))[1:].reshape(2, 8)
    want = X.astype(float) @ WEIGHT.T
    for _ in range(2):
        assert_near(library.fetch(nn.linear(x[:2], weight)), want[:2])
        assert_near(library.fetch(nn.linear(x[:2], weight, bias)), want[:2] + BIAS)
        assert_near(library.fetch(nn.linear(x[:2], weight, activation="relu")), np.maximum(want[:2], 0))
        assert_near(library.fetch(nn.linear(x[:3], weight)), want[:3])
        assert_near(library.fetch(nn.linear(x[:4:2], weight)), want[:4:2])
        assert_near(library.fetch(nn.linear(shifted, weight)), want[:2])


def test_a_repeat_refuses_an_overlap(library):
    x, weight = library.send(X), library.send(WEIGHT)
    for _ in range(2):
        nn.linear(x[:2], weight, out=x[2:4])
        for out, message in (x[:2], "overlaps x"), (x[1:3], "overlaps x"), (weight[6:], "overlaps weight"):
            with pytest.raises(nn.InputError, match=message):
                nn.linear(x[:2], weight, out=out)
        nn.residual(x[8:10], x[10:12], out=x[8:10])
        with pytest.raises(nn.InputError, match="overlaps x"):
            nn.residual(x[8:10], x[10:12], out=x[7:9])
    assert_near(library.fetch(x)[8:10], X[8:10] + 2 * X[10:12])


def test_the_same_with_no_library_installed(imitation, monkeypatch):
    test_only_the_first_call_is_checked_wherever_the_arrays_lie(imitation, monkeypatch)
    test_a_call_that_differs_is_not_taken_for_a_repeat(imitation)
    test_a_repeat_refuses_an_overlap(imitation)


def test_a_repeat_follows_pytorchs_stream_flags_and_capture(torch):
    x, weight = (torch.tensor(array, device="cuda") for array in (X, WEIGHT))
    want = X.astype(float) @ WEIGHT.T
    out = nn.linear(x, weight, out=nn.linear(x, weight))
    version = out._version
    assert nn.linear(x, weight, out=out)._version > version
    torch.cuda.synchronize()
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for factor in 2, 4:
            torch.cuda._sleep(50_000_000)  # on any other stream, the call would come before the doubling
            x *= 2
            assert_near(nn.linear(x, weight).cpu().numpy(), factor * want)
    with torch.cuda.graph(graph, stream=stream):
        captured = nn.linear(x, weight)
    x *= 2
    graph.replay()
    assert_near(captured.cpu().numpy(), 8 * want)
    with pytest.raises(nn.InputError, match="negated"):
        nn.linear(x._neg_view(), weight)
    with pytest.raises(nn.InputError, match="weight: the tensor requires gradients"):
        nn.linear(x, weight.requires_grad_())
