"""Fixtures for the array libraries that users bring, and for the machines that run neural networks."""

from contextlib import contextmanager
from types import SimpleNamespace
from unittest.mock import patch

import pytest

from numba_fem.runtime import cuda
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.lang.kernel import Placeholder
from stand_ins import Emulator


@pytest.fixture(scope="session", params=["cpu", "emulator", "cuda"])
def machine(request):
    """A value for `device=`."""
    return (
        request.getfixturevalue("gpu")
        if request.param == "cuda"
        else {"cpu": "cpu", "emulator": Emulator()}[request.param]
    )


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
def late_arrays_are_checked():
    """A launch trusts its caller, to save time. An array that is too small would corrupt memory, not fail."""
    supply = Packed.supply

    def checking(packed, late):
        supply(packed, late)
        wanted = [array for _, array in packed._arrays if isinstance(array, Placeholder)]
        for array, (_, which, _) in zip(wanted, packed._late, strict=True):
            assert late[which].size * late[which].dtype.itemsize >= (array.start + array.size) * array.dtype.itemsize

    with patch.object(Packed, "supply", checking):
        yield
