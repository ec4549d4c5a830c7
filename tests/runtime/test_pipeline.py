import ctypes
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import numpy as np
import pytest

from networks import assert_near, random_mlp
from numba_fem.runtime import HostBuffer, double, get_device
from numba_fem.runtime.device.driver import api
from numba_fem.runtime.host.pipeline import Pipeline
from numba_fem.runtime.host.relay import Relay

PIECE = 4096


@pytest.fixture
def card(gpu, monkeypatch):
    """With small pieces, and a record of the calls of its pipeline and its relay."""
    device = get_device(gpu)
    monkeypatch.setattr(device, "pipeline", Mock(wraps=Pipeline(device, piece_bytes=PIECE)))
    monkeypatch.setitem(vars(device), "relay", Mock(wraps=Relay(device, piece_bytes=PIECE // 4)))
    return device


def test_large_copies_arrive_whole(card):
    values = np.random.default_rng(0).random((1001, 7))
    sent = card.upload(values.T)
    assert np.array_equal(card.download(double(sent)), 2 * values.T.ravel())
    assert card.pipeline.upload.called and card.pipeline.download.called


@pytest.mark.parametrize("step", [1, -2], ids=["plain", "strided"])
def test_doubling_in_pieces(card, step, monkeypatch):
    values = np.arange(36_001, dtype="u8")
    allocated = []
    allocate = card.pool.allocate
    monkeypatch.setattr(card.pool, "allocate", lambda nbytes: allocated.append(nbytes) or allocate(nbytes))
    want = values.copy()
    want[::step] *= 2
    double(values[::step], device=card)
    assert np.array_equal(values, want)
    assert sum(allocated) <= 32 * PIECE < values[::step].nbytes


@pytest.mark.parametrize("dtype", ["uint8", "float16", "complex128"])
def test_a_plain_array_of_any_length_and_start_is_relayed(card, dtype):
    for count in PIECE, 5 * PIECE + 1:
        whole = (np.arange(count + 2) % 99).astype(dtype)
        want = np.concatenate([whole[:1], 2 * whole[1:-1], whole[-1:]])
        double(whole[1:-1], device=card)
        assert np.array_equal(whole, want)
    assert card.relay.run.call_count == 2 and not card.pipeline.run.called


def test_an_error_of_the_driver_in_a_relay_reaches_the_caller(card, monkeypatch):
    failing = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(lambda graph, stream: 1)
    look_up = api.cuGetProcAddress

    def with_failing_graphs(name, *args):
        status, address, found = look_up(name, *args)
        return status, ctypes.cast(failing, ctypes.c_void_p).value if name == b"cuGraphLaunch" else address, found

    monkeypatch.setattr(api, "cuGetProcAddress", with_failing_graphs)
    card.relay = Relay(card, piece_bytes=PIECE // 4)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        double(np.arange(9000), device=card)


def test_registered_arrays_are_not_staged(card, monkeypatch):
    values = np.arange(6000.0)
    copy = Mock(wraps=api.cuMemcpyAsync)
    with HostBuffer(values[:4000], device=card):
        double(values, device=card)  # a part of it is registered
        monkeypatch.setattr(api, "cuMemcpyAsync", copy)
        double(values[1:4000], device=card)
    assert np.array_equal(values, np.arange(6000) * np.where(np.arange(6000) < 4000, 4, 2))

    # Each copy goes straight from the array or to it.
    pieces = set(range(values[1:].ctypes.data, values[4000:].ctypes.data, PIECE))
    targets, sources, *_ = zip(*(call.args for call in copy.call_args_list), strict=True)
    assert pieces <= set(targets) and pieces <= set(sources) and copy.call_count == 2 * len(pieces)


def test_memory_that_cannot_be_locked_still_serves(card, monkeypatch):
    monkeypatch.setattr(api, "cuMemHostRegister", lambda *_: (api.CUresult.CUDA_ERROR_NOT_SUPPORTED,))
    del card.relay
    assert np.array_equal(double(np.arange(9000), device=card), 2 * np.arange(9000))
    assert card.relay is None and card.pipeline.run.called


def test_an_error_in_one_piece_reaches_the_caller(card):
    def program_for(rows):
        return lambda x, out: 1 / (rows == PIECE // 8)

    with pytest.raises(ZeroDivisionError):
        card.by_rows(program_for, 5000, np.zeros(5000), np.zeros(5000))
    assert (double(np.ones(5000), device=card) == 2).all()


@pytest.mark.parametrize("method", ["__call__", "jacobian"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_mlp_takes_a_large_batch_in_pieces(card, dtype, method):
    on_gpu, on_cpu = (getattr(random_mlp((21, 9, 3), dtype=dtype, device=on), method) for on in (card, "cpu"))
    x = np.random.default_rng(0).standard_normal((3, 101, 21)).astype(dtype)
    want = on_cpu(x)
    crooked = np.empty(want.shape[::-1], dtype).T
    assert_near(on_gpu(x, crooked), want)
    card.pipeline.reset_mock()
    assert_near(on_gpu(x), want)
    assert card.pipeline.run.called and not card.pipeline.upload.called


def test_many_threads_with_pieces_of_full_size(gpu):
    mlp, on_cpu = (random_mlp((365, 512, 22), device=on) for on in (gpu, "cpu"))
    x = np.random.default_rng(0).standard_normal((40_001, 365), "f4")
    want = on_cpu(x)

    def work(shift):
        assert_near(mlp(x[shift:]), want[shift:])
        assert np.array_equal(double(x.copy(), device=gpu), 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
