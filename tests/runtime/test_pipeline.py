import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from networks import assert_near, random_mlp
from numba_fem.runtime import HostBuffer, InputError, double, get_device
from numba_fem.runtime.host import pipeline, registration, relay

PIECE = 4096


@pytest.fixture
def card(gpu, monkeypatch):
    """With small pieces."""
    device = get_device(gpu)
    monkeypatch.setattr(pipeline, "PIECE_BYTES", PIECE)
    monkeypatch.setattr(device, "_pipeline", pipeline.Pipeline(device))
    monkeypatch.setattr(relay, "PIECE_BYTES", PIECE // 4)
    monkeypatch.setitem(vars(device), "_relay", relay.Relay(device))
    return device


def test_large_copies_arrive_whole(card):
    values = np.random.default_rng(0).random((1001, 7))
    sent = card.upload(values.T)
    assert np.array_equal(card.download(double(sent)), 2 * values.T.ravel())
    assert card._pipeline._idle


@pytest.mark.parametrize("step", [1, -2], ids=["plain", "strided"])
def test_doubling_in_pieces(card, step, monkeypatch):
    values, allocated, allocate = np.arange(36_001, dtype="u8"), [], card.pool.allocate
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
    assert card._relay._graphs and not card._pipeline._idle


def test_an_error_of_the_driver_in_a_relay_reaches_the_caller(card):
    failing = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)(lambda graph, stream: 1)
    card._relay._driver = card._relay._driver._replace(launch_graph=ctypes.cast(failing, ctypes.c_void_p).value)
    with pytest.raises(RuntimeError, match="CUDA_ERROR_INVALID_VALUE"):
        double(np.arange(9000), device=card)


def test_registered_arrays_are_not_staged(card, monkeypatch):
    values = np.arange(6000.0)
    with HostBuffer(values[:4000], device=card):
        double(values, device=card)  # a part of it is registered
        monkeypatch.delattr(pipeline._Conveyor, "_staging")
        double(values[1:4000], device=card)
    assert np.array_equal(values, np.arange(6000) * np.where(np.arange(6000) < 4000, 4, 2))


def test_memory_that_cannot_be_locked_still_serves(card, monkeypatch):
    def refuse(*_):
        raise InputError("cannot register")

    monkeypatch.setattr(registration.Registration, "__init__", refuse)
    del card._relay
    assert np.array_equal(double(np.arange(9000), device=card), 2 * np.arange(9000))


def test_an_error_in_one_piece_reaches_the_caller(card):
    def program_for(rows):
        return lambda x, out: 1 / (rows == PIECE // 8)

    with pytest.raises(ZeroDivisionError):
        card.by_rows(program_for, 5000, np.zeros(5000), np.zeros(5000))
    assert (double(np.ones(5000), device=card) == 2).all()


@pytest.mark.parametrize("method", ["__call__", "jacobian"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_an_mlp_takes_a_large_batch_in_pieces(card, dtype, method, monkeypatch):
    on_gpu, on_cpu = (getattr(random_mlp((21, 9, 3), dtype=dtype, device=on), method) for on in (card, "cpu"))
    x = np.random.default_rng(0).standard_normal((3, 101, 21)).astype(dtype)
    want = on_cpu(x)
    crooked = np.empty(want.shape[::-1], dtype).T
    assert_near(on_gpu(x, crooked), want)
    monkeypatch.delattr(pipeline.Pipeline, "upload")
    assert_near(on_gpu(x), want)


def test_many_threads_with_pieces_of_full_size(gpu):
    mlp, on_cpu = (random_mlp((365, 512, 22), device=on) for on in (gpu, "cpu"))
    x = np.random.default_rng(0).standard_normal((40_001, 365), "f4")
    want = on_cpu(x)

    def work(shift):
        assert_near(mlp(x[shift:]), want[shift:])
        assert np.array_equal(double(x.copy(), device=gpu), 2 * x)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))
