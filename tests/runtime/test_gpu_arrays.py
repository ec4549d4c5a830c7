"""CuPy, PyTorch and Numba arrays: no copies, and the order of their streams."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import numba_fem as fem
from numba_fem.runtime import get_device
from numba_fem.runtime.device.interop import to_host
from reference import hex8
from samples import assert_close, scrambled

MESH = scrambled((6, 5, 5))
STEEL = fem.Elastic(210, 0.3)
X = np.random.default_rng(0).standard_normal((MESH.node_count, 3))
WANT = (hex8.elasticity(MESH.points, MESH.cells, 210, 0.3) @ X.ravel()).reshape(X.shape)


@pytest.fixture
def operator(gpu):
    return fem.matrix_free(MESH, STEEL, device=gpu)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("shape", [X.shape, (X.size,)])
def test_the_result_is_like_x(library, dtype, shape, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_DEVICE", "cpu")  # a device array chooses the device
    x = library.send(X.astype(dtype).reshape(shape))
    result = fem.assemble_matvec(MESH, STEEL, x)
    assert (type(result), result.dtype) == (type(x), x.dtype)
    assert_close(library.fetch(result), WANT.reshape(shape), 1e-12 if dtype == "float64" else 1e-5)


def test_apply_neither_allocates_nor_copies_and_sees_new_values(library, operator, monkeypatch):
    pairs = [(library.send(k * X), library.send(np.nan * X)) for k in range(1, 4)]
    for name in ("empty", "upload", "download", "synchronize"):
        monkeypatch.setattr(operator.device, name, None)
    for _ in range(12):  # long enough for the launches to become graphs
        for k, (x, out) in enumerate(pairs, 1):
            assert operator.apply(x, out) is out
            assert_close(library.fetch(out), k * WANT)
    operator.apply(pairs[0][0], pairs[2][0])
    assert_close(library.fetch(operator.apply(*pairs[2])), operator_squared())


def operator_squared():
    return fem.assemble_matvec(MESH, STEEL, WANT, device="cpu")


def test_a_side_stream(library, operator):
    with library.side_stream():
        x = library.send(X)
        for _ in range(12):
            result = operator @ (operator @ x)
        assert_close(library.fetch(result), operator_squared())


@pytest.mark.parametrize("layout", ["contiguous", "strided", "out on another stream"])
def test_work_waits_for_a_busy_stream(torch, cupy, operator, layout):
    source = torch.tensor(X, device="cuda")
    x = (
        torch.zeros(3, len(X), dtype=torch.float64, device="cuda").T
        if layout == "strided"
        else torch.zeros_like(source)
    )
    out = cupy.zeros(X.shape) if layout == "out on another stream" else torch.zeros_like(source)
    for k in range(1, 13):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()), cupy.cuda.Stream(non_blocking=True):
            torch.cuda._sleep(20_000_000)
            x.copy_(k * source)
            result = operator.apply(x, out) * 1
            x.zero_()
        torch.cuda.synchronize()
        assert_close(to_host(result), k * WANT)


def test_an_operator_may_be_dropped_while_its_kernel_waits(torch, gpu):
    on = get_device(gpu)
    x = torch.tensor(X, device="cuda")
    operator = fem.assemble(MESH, STEEL, device=gpu)
    size = operator.on_device.matrix.values.size
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        result = operator @ x
        del operator
        on.zeros(size, "f8")
    torch.cuda.synchronize()
    assert_close(result.cpu(), WANT)


def test_apply_can_be_captured_by_pytorch(torch, operator):
    x = torch.tensor(X, device="cuda")
    out = torch.tensor(X, device="cuda")
    graph = torch.cuda.CUDAGraph()
    for _ in range(12):
        operator.apply(x, out)
    with torch.cuda.graph(graph):
        operator.apply(x, out)
    x *= 2
    graph.replay()
    assert_close(out.cpu(), 2 * WANT)


def test_threads_with_their_own_streams(cupy, operator):
    def work(k):
        with cupy.cuda.Stream(non_blocking=True):
            x = cupy.asarray(k * X)
            out = cupy.empty(X.shape)
            for _ in range(50):
                operator.apply(x, out)
            return out.get()

    with ThreadPoolExecutor(8) as threads:
        for k, product in enumerate(threads.map(work, range(1, 17)), 1):
            assert_close(product, k * WANT)


def test_strided_device_arrays(library, operator):
    both = library.send(np.column_stack([X.ravel(), np.full(X.size, np.nan)]))
    operator.apply(both[:, 0], both[:, 1])
    assert_close(library.fetch(both)[:, 1], WANT.ravel())
    wide = library.send(np.hstack([X, X]))
    assert_close(library.fetch(operator @ wide[:, 3:]), WANT)
    assert_close(to_host(wide[:, 3:]), X)


def test_reversed_and_unknown_device_arrays(cupy, operator):
    x = cupy.asarray(X[::-1])[::-1]
    assert_close((operator @ x).get(), WANT)
    with cupy.cuda.Stream(non_blocking=True):
        unknown = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
        assert_close(to_host(operator @ unknown), WANT)


def test_host_and_device_arrays_mix(library, operator):
    assert_close(operator.apply(library.send(X), np.empty_like(X)), WANT)
    assert_close(library.fetch(operator.apply(X, library.send(X))), WANT)
    mesh = fem.Mesh(library.send(MESH.points.copy()), library.send(MESH.cells.copy()))
    material = fem.Elastic(library.send(np.full(mesh.cell_count, 210.0)), 0.3)
    assert_close(fem.assemble_matvec(mesh, material, X), WANT)


def test_bad_device_arrays(library, operator):
    x = library.send(X)
    memory = library.send(np.ones(X.size + 1))
    for call, message in [
        (lambda: operator.apply(x, x), "overlaps"),
        (lambda: operator.apply(memory[1:], memory[:-1]), "overlaps"),
        (lambda: operator @ memory, "shape"),
        (lambda: operator @ library.send(X.astype("f4")), "dtype float32"),
        (lambda: fem.assemble_matvec(MESH, STEEL, library.send(X.astype("i4"))), "float32 or float64"),
        (lambda: fem.assemble_matvec(MESH, STEEL, x, device="cpu"), "x is on cuda:0, but the work is on cpu"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call()


def test_tensors_on_the_host_and_tensors_with_gradients(torch, operator):
    result = operator @ torch.tensor(X)
    assert isinstance(result, torch.Tensor)
    assert_close(result, WANT)
    assert_close(operator.apply(X, torch.zeros_like(result)), WANT)
    with pytest.raises(fem.InputError, match="detach"):
        operator.apply(torch.tensor(X, device="cuda", requires_grad=True), torch.tensor(X, device="cuda"))


def test_memory_returns_to_the_pool_and_running_out_is_survived(gpu):
    on = get_device(gpu)
    before = on.pool.bytes_in_use()
    stored = fem.assemble(fem.box((30, 30, 30)), STEEL, device=gpu)
    assert on.pool.bytes_in_use() > before + stored.on_device.matrix.values.nbytes / 2
    del stored
    assert on.pool.bytes_in_use() <= before
    with pytest.raises(fem.InputError, match="not enough memory"):
        on.empty(2 * on.memory()[1], np.uint8)
    assert_close(fem.assemble_matvec(MESH, STEEL, X, device=gpu), WANT)
