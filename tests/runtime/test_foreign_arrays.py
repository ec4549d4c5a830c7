"""JAX arrays, arrays that have only DLPack or name no stream, and what PyTorch's autograd learns of our writes."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import numba_fem as fem
import numba_nn as nn
from checkpoints import random_gpt2
from networks import parameters, refused
from numba_fem.runtime import double, get_device
from numba_fem.runtime.device.driver import api
from numba_fem.runtime.device.interop import to_host
from samples import assert_close, scrambled

MESH = scrambled((3, 2, 2))
STEEL = fem.Elastic(210, 0.3)
VECTOR = (MESH.node_count, 3)
ROWS = (6, 16)
WEIGHT = np.tri(16, dtype="f4")
CYCLES = 40_000_000  # about 20 ms

# The shape of x, and a function of the device that gives call(x, out=None).
CALLS = {
    "stored": (VECTOR, lambda device: product(fem.assemble(MESH, STEEL, device=device, dtype="f4"))),
    "matrix-free": (VECTOR, lambda device: product(fem.matrix_free(MESH, STEEL, device=device, dtype="f4"))),
    "MLP": (ROWS, lambda device: nn.MLP(*parameters((16, 20, 8)), device=device)),
    "Jacobian": (ROWS, lambda device: nn.MLP(*parameters((16, 20, 8)), "tanh", device=device).jacobian),
    "gelu": (ROWS, lambda device: lambda x, out=None: nn.gelu(x, out=out, device=device)),
    "residual": (ROWS, lambda device: lambda x, out=None: nn.residual(x, x, out=out, device=device)),
    "linear": (ROWS, lambda device: lambda x, out=None: nn.linear(x, WEIGHT, out=out, device=device)),
}


def product(operator):
    return lambda x, out=None: operator @ x if out is None else operator.apply(x, out)


@pytest.fixture(params=CALLS)
def case(request):
    shape, make = CALLS[request.param]
    x = np.random.default_rng(0).standard_normal(shape).astype("f4")
    return SimpleNamespace(x=x, on=make, want=make("cpu"))


def assert_near(got, want):
    assert_close(to_host(got), want, 1e-4)


class OnlyDlpack:
    def __init__(self, array):
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Lazy:
    """A GPU array that is filled only on a stream that its consumer names. It notes if that was busy at a release."""

    def __init__(self, values, view=lambda array: array, read_only=False):
        self._on = get_device("cuda")
        self._values = values
        self._view = view
        self._read_only = read_only
        self.memory = self._on.zeros(values.size, values.dtype)
        self.was_busy = []

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, max_version=None):
        assert stream == 1
        self._on.overwrite(self.memory, self._values)
        interface = self.memory.reshape(self._values.shape).__cuda_array_interface__
        addresses = self._view(np.asarray(SimpleNamespace(__array_interface__=interface)))
        if self._read_only:
            addresses.flags.writeable = False
        weakref.finalize(addresses, self._note_release)
        return addresses.__dlpack__(max_version=max_version)

    def _note_release(self):
        with self._on.context:
            self.was_busy.append(api.cuStreamQuery(0)[0] != api.CUresult.CUDA_SUCCESS)


@pytest.fixture(scope="session")
def jax():
    return pytest.importorskip("jax")


@pytest.fixture(scope="session")
def slowly(jax, gpu):
    """Gives a JAX array on the GPU that will hold these values in some tens of milliseconds."""
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no GPU")
    matrix = jax.numpy.eye(6144)

    @jax.jit
    def compute(values, matrix):
        for _ in range(4):  # a loop of XLA's own would make the host wait
            matrix = jax.numpy.matmul(matrix, matrix, precision="highest")
        return (values * matrix.diagonal().min()).astype(values.dtype)

    return lambda values: compute(jax.numpy.asarray(values), matrix)


def test_host_arrays_with_only_dlpack(case, device):
    call = case.on(device)
    want = case.want(case.x)
    assert_near(call(OnlyDlpack(case.x)), want)
    out = np.zeros_like(want)
    call(case.x, OnlyDlpack(out))
    assert_near(out, want)
    out.flags.writeable = False
    with refused("writeable"):
        call(case.x, OnlyDlpack(out))


def test_an_array_with_only_dlpack_sets_the_precision():
    assert nn.gelu(OnlyDlpack(np.ones(3)), device="cpu").dtype == np.float64


def test_a_model_from_arrays_with_only_dlpack():
    mesh = fem.Mesh(OnlyDlpack(MESH.points.copy()), OnlyDlpack(MESH.cells.copy()))
    material = fem.Elastic(OnlyDlpack(np.full(mesh.cell_count, 210.0)), 0.3)
    got, want = (fem.assemble_matvec(*model, MESH.points, device="cpu") for model in [(mesh, material), (MESH, STEEL)])
    assert_close(got, want)
    assert np.array_equal(nn.MLP([OnlyDlpack(WEIGHT)], device="cpu").weights[0], WEIGHT)


def test_prompts_with_only_dlpack(tmp_path):
    gpt = random_gpt2(tmp_path, device="cpu")
    ids = np.array([[1, 2, 3], [4, 5, 6]])
    greedy = {"max_tokens": 2, "temperature": 0, "as_tokens": True}
    want = gpt.generate(ids.tolist(), **greedy)
    assert gpt.generate(OnlyDlpack(ids), **greedy) == want
    assert gpt.generate(list(map(OnlyDlpack, ids)), **greedy) == want
    assert list(gpt.stream(OnlyDlpack(ids[0]), **greedy)) == want[0]


def test_an_export_is_taken_in_order_and_held_until_the_work_ends(case, gpu):
    call = case.on(gpu)
    want = case.want(case.x)
    x = Lazy(case.x)
    out = Lazy(np.zeros_like(want))
    assert call(x, out) is out
    assert set(x.was_busy) == set(out.was_busy) == {False}
    assert_near(out.memory.reshape(want.shape), want)


def test_views_and_read_only_arrays_through_dlpack(gpu):
    values = np.arange(48, dtype="f4").reshape(6, 8)
    for view in (lambda a: a[1:, 2:5]), (lambda a: a[::-1]), np.transpose, (lambda a: a[:1]), (lambda a: a[2, 3, ...]):
        out = np.zeros(view(values).shape, "f4")
        assert np.array_equal(nn.residual(Lazy(values, view), view(values), out=out), 2 * view(values))
        assert np.array_equal(to_host(Lazy(values, view)), view(values))
    with refused("writeable"):
        double(Lazy(values, read_only=True))


def test_an_export_that_takes_no_stream(gpu):
    class Streamless(Lazy):
        def __dlpack__(self, *, stream, max_version=None):
            raise RuntimeError("no stream is supported")

    with refused("through DLPack (no stream is supported)"):
        to_host(Streamless(WEIGHT))
    Streamless.__array__ = lambda *_, **__: WEIGHT.copy()[:]
    assert np.array_equal(to_host(Streamless(WEIGHT)), WEIGHT)
    with refused("writeable"):
        double(Streamless(WEIGHT))
    with_interface = Streamless(WEIGHT)
    memory = get_device(gpu).upload(WEIGHT)
    with_interface.__cuda_array_interface__ = memory.__cuda_array_interface__ | {"version": 2, "stream": None}
    double(with_interface)
    assert np.array_equal(to_host(memory), 2 * WEIGHT.ravel())


def only_an_old_interface(tensor):
    interface = tensor.__cuda_array_interface__ | {"version": 2}
    interface.pop("stream", None)
    return SimpleNamespace(__cuda_array_interface__=interface, tensor=tensor)


@pytest.mark.parametrize("hidden", [OnlyDlpack, only_an_old_interface])
def test_a_busy_stream_that_we_cannot_know(case, torch, gpu, hidden):
    """The default stream is slow too, so a call that had only queued its work would read the zeros."""
    call = case.on(gpu)
    want = case.want(case.x)
    source = torch.tensor(case.x, device="cuda")
    x = torch.zeros_like(source)
    out = torch.zeros(want.shape, device="cuda")
    for slow_side in [torch.cuda.current_stream, torch.cuda.default_stream] * 3:
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            with torch.cuda.stream(slow_side()):
                torch.cuda._sleep(CYCLES)
            x.copy_(source)
            call(hidden(x), hidden(out))
            x.zero_()
            got = out.clone()
            out.zero_()
            assert_near(got, want)


def test_jax_arrays_that_are_still_being_computed(case, slowly, gpu):
    """`out` is on the host, since a new JAX array would itself wait for x."""
    call = case.on(gpu)
    out = np.zeros_like(case.want(case.x))
    call(slowly(case.x).block_until_ready(), out)  # both libraries compile
    was_ready = []
    for factor in range(2, 14):
        x = slowly(factor * case.x)
        was_ready.append(x.is_ready())
        call(x, out)
        assert_near(out, case.want(factor * case.x))
    assert not all(was_ready)


def test_each_jax_result_is_a_new_jax_array(case, jax, slowly, gpu):
    call = case.on(gpu)
    results = [call(slowly(factor * case.x)) for factor in (1, 2, 3)]
    for factor, result in enumerate(results, 1):
        assert isinstance(result, jax.Array)
        assert_near(np.asarray(result + 0), case.want(factor * case.x))


def test_jax_arrays_in_every_place(slowly, gpu):
    x = np.random.default_rng(0).standard_normal(VECTOR).astype("f4")
    tokens = np.array([3, 1, 2], "i4")
    for factor in 1, 2, 3:
        want = fem.assemble_matvec(MESH, STEEL, factor * x, device="cpu")
        assert_near(fem.assemble_matvec(MESH, STEEL, slowly(factor * x)), want)
        assert_near(fem.assemble_matvec(MESH, STEEL, OnlyDlpack(slowly(factor * x))), want)
        assert_near(nn.linear(WEIGHT, slowly(factor * WEIGHT)), factor * WEIGHT @ WEIGHT.T)
        assert_near(nn.embed(slowly(factor * tokens), WEIGHT, device=gpu), WEIGHT[factor * tokens])
        assert_near(fem.Mesh(slowly(factor * MESH.points.astype("f4")), MESH.cells).points, factor * MESH.points)


@pytest.mark.parametrize("fate", ["dropped", "deleted", "donated"])
def test_a_jax_array_is_given_up_right_after_a_call(case, jax, slowly, torch, gpu, fate):
    call = case.on(gpu)
    want = case.want(case.x)
    out = torch.zeros(want.shape, device="cuda")
    overwrite = jax.jit(lambda x: x * 0 + 7, donate_argnums=0)
    for _ in range(3):  # the first time, both libraries compile
        x = slowly(case.x).block_until_ready()
        out.zero_()
        torch.cuda._sleep(CYCLES)  # on the default stream, ahead of our work
        call(x, out)
        if fate == "deleted":
            x.delete()
        x = overwrite(x) if fate == "donated" else None
        jax.block_until_ready([jax.numpy.full(case.x.shape, 7, "f4") for _ in range(20)])
        assert_near(out, want)


def test_a_jax_result_has_the_precision_of_the_call(slowly, gpu):
    mlp = nn.MLP(*parameters((16, 20, 8)), dtype="f8", device=gpu)
    x = WEIGHT[:6]
    result = np.asarray(mlp(slowly(x)))
    assert result.dtype == np.float64
    assert_close(result, mlp(x))


def test_jax_arrays_are_never_written(case, jax, device):
    call = case.on(device)
    want = case.want(case.x)
    place = jax.devices("cpu")[0] if device == "cpu" else None
    x = jax.device_put(case.x, place)
    out = jax.device_put(np.zeros_like(want), place)
    assert_near(call(x), want)
    with refused("immutable"):
        call(x, out)
    with refused("immutable"):
        double(x)
    assert not np.asarray(out + 0).any()


def test_jax_arrays_that_hold_no_numbers_that_we_can_read(jax, device):
    place = jax.devices("cpu")[0] if device == "cpu" else None
    x = jax.device_put(WEIGHT, place)
    with refused("float8"):
        nn.gelu(x.astype("float8_e4m3fn"), device=device)
    with refused("not an array of numbers"):
        jax.jit(nn.gelu)(x)


def test_autograd_learns_of_a_write_to_out(case, device):
    torch = pytest.importorskip("torch")
    call = case.on(device)
    x = torch.tensor(case.x, device=device)
    out = call(x)
    for _ in range(12):  # later calls skip the checks, and then replay a graph
        weight = torch.ones_like(out, requires_grad=True)
        loss = (weight * out).sum()
        call(x, out)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    assert x._version == 0


def test_autograd_learns_of_work_in_place(device):
    torch = pytest.importorskip("torch")
    for work in double, lambda x, device: nn.softmax(x, out=x, device=device):
        whole = torch.ones(4, 4, device=device)
        work(whole[1:3], device=device)
        assert whole._version == 1


def test_a_refused_call_and_inference_tensors_have_no_new_version(case, device):
    torch = pytest.importorskip("torch")
    call = case.on(device)
    wrong = torch.zeros(5, device=device)
    with refused("shape"):
        call(case.x, wrong)
    assert wrong._version == 0
    with torch.inference_mode():
        x = torch.tensor(case.x, device=device)
        assert_near(call(x, 0 * call(x)), case.want(case.x))
