"""Fixtures for the array libraries that users bring, and for the machines that run neural networks."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from numba_fem.runtime import cuda
from numba_fem.runtime.device.packing import check_launches
from stand_ins import Emulator


@pytest.fixture(scope="session", params=["cpu", pytest.param("emulator", marks=pytest.mark.slow), "cuda"])
def machine(request):
    """A value for `device=`."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    return Emulator() if request.param == "emulator" else "cpu"


@pytest.fixture
def cupy(gpu):
    return pytest.importorskip("cupy")


@pytest.fixture
def torch(gpu):
    return pytest.importorskip("torch")


@pytest.fixture(params=["cupy", "torch", "numba"])
def library(request, gpu):
    """`send` and `fetch` copy. Inside `side_stream` they, and the library's own work, use a new stream."""
    if request.param == "cupy":
        cupy = request.getfixturevalue("cupy")
        return SimpleNamespace(
            send=cupy.asarray, fetch=cupy.asnumpy, side_stream=lambda: cupy.cuda.Stream(non_blocking=True)
        )
    if request.param == "torch":
        torch = request.getfixturevalue("torch")
        return SimpleNamespace(
            send=lambda array: torch.tensor(array, device="cuda"),
            fetch=lambda tensor: tensor.cpu().numpy(),
            side_stream=lambda: torch.cuda.stream(torch.cuda.Stream()),
        )
    streams = [0]

    @contextmanager
    def side_stream():
        streams.append(cuda.stream())
        yield

    def fetch(array):
        host = array.copy_to_host()
        cuda.synchronize()
        return host

    return SimpleNamespace(
        send=lambda array: cuda.to_device(array, stream=streams[-1]), fetch=fetch, side_stream=side_stream
    )


@pytest.fixture(autouse=True, scope="session")
def launches_are_checked():
    check_launches(True)
