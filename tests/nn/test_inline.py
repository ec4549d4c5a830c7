import gc
import pickle

import numba
import numpy as np
import pytest

import numba_nn as nn
from networks import assert_near, expected, inputs, random_mlp, residual_layers
from numba_fem.runtime import cuda
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.lang.kernel import Blocks
from reference.mlp import through
from samples import run_python
from stand_ins import Emulator


@numba.njit
def each_row(forward, x, out):
    for row in range(len(x)):
        forward(x[row], out[row])


@pytest.mark.parametrize("widths", [(365, 512, 512, 512, 22), (600, 1), (2, 100_000, 2), (2, 140_000, 2)])
def test_any_size_on_the_cpu(widths):
    mlp = random_mlp(widths)
    x, out = inputs(mlp, 3), np.full((3, widths[-1]), np.nan, "f4")
    each_row(mlp.inline(), x, out)
    np.testing.assert_allclose(out, expected(mlp, x), atol=1e-4)


def test_models_in_a_parallel_loop_outlive_their_objects_and_allocate_nothing():
    first, second = (random_mlp((6, 20, 6), "gelu", output="softmax", seed=seed) for seed in (0, 1))
    x, one, two = inputs(first, 500).astype("f8"), first.inline(), second.inline()
    want = expected(second, expected(first, x))
    del first, second
    gc.collect()

    @numba.njit(parallel=True)
    def both(columns, out):
        for row in numba.prange(len(out)):
            one(columns[:, row], out[row])
            two(out[row], out[row])

    out = np.empty((500, 6), "f4")
    both(x.T.copy(), out)
    assert_near(out, want)
    one(x[0], out[0])
    assert "NRT_MemInfo_alloc" not in one.inspect_llvm(one.signatures[0])


def test_wrong_arguments_on_the_cpu():
    forward, out = nn.MLP([np.ones((2, 3))]).inline(), np.zeros(2)
    with pytest.raises(nn.InputError, match="takes x of 3 entries and out of 2"):
        forward(np.ones(4), out)
    assert np.isnan(out).all()
    with pytest.raises(nn.InputError, match="x must be one sample"):
        forward(np.ones((3, 3)), out)
    with pytest.raises(nn.InputError, match="out must be a writeable array of floats"):
        forward(np.ones(3), np.zeros(2, int))
    forward((1.0, 2.0, np.nan), out)
    assert np.isnan(out).all()
    forward((1, np.float32(2), 3.5), out)
    assert out.tolist() == [6.5, 6.5]


def test_a_callers_fastmath_changes_nothing():
    mlp = random_mlp((3, 8, 8, 2), ["relu", "tanh"])
    forward, x, out = mlp.inline(), inputs(mlp, 9), np.zeros((9, 2), "f4")
    x[0, 1] = np.nan
    numba.njit(each_row.py_func, fastmath=True)(forward, x, out)
    assert np.isnan(out[0]).all()
    assert_near(out[1:], expected(mlp, x[1:]))


def test_the_function_can_be_sent_to_a_worker():
    sent = pickle.dumps(nn.MLP([[[2, 3]]]).inline()).hex()
    program = (
        f"import pickle, numpy; out = numpy.zeros(1); pickle.loads(bytes.fromhex({sent!r}))((1, 10), out); print(out)"
    )
    done = run_python("-c", program)
    assert done.stdout == "[32.]\n", done.stderr


def test_a_cached_function_never_keeps_old_weights(tmp_path):
    (tmp_path / "user.py").write_text(
        "import sys, numba, numpy as np, numba_nn as nn\n"
        "forward = nn.MLP([[[float(sys.argv[1])]]]).inline()\n"
        "@numba.njit(cache=True)\n"
        "def value(x):\n"
        "    forward(x, x)\n"
        "    return x[0]\n"
        "print(value(np.ones(1)))"
    )
    done = run_python(tmp_path / "user.py", 2)
    assert done.stdout == "2.0\n"
    assert "Cannot cache" in done.stderr
    assert not list(tmp_path.rglob("*.nbc"))


def users_kernel(mlp):
    forward, (width, *_, outputs) = mlp.inline(), mlp.widths

    @cuda.jit
    def kernel(x, out):
        row, mine = cuda.grid(1), x.size // width
        if row < mine:
            forward(x[row * width : (row + 1) * width], out[row * outputs : (row + 1) * outputs])

    return kernel


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("hidden", "output"), [(["tanh", "relu"], "softmax"), (["softplus", "leaky_relu(0.2)"], "log_softmax")]
)
def test_the_gpus_form_in_the_emulator(dtype, hidden, output, monkeypatch):
    monkeypatch.setattr("numba_fem.runtime.lang.kernel.name_by_closure", lambda function: None)
    mlp = random_mlp((5, 37, 16, 3), hidden, output=output, dtype=dtype, device="cpu")
    card, kernel, x, out = Emulator(), Blocks(users_kernel(mlp), (32,)), inputs(mlp, 40), np.zeros(120, dtype)
    card.run(kernel, 2, x.ravel(), out)
    assert_near(out.reshape(40, 3), expected(mlp, x))
    card.run(kernel, 2, x.ravel(), out[:-1])
    assert np.isnan(out[-3:-1]).all()  # the last sample's `out` is too short


@pytest.mark.slow
def test_norms_and_shortcuts_on_the_cpu_and_in_the_emulator(monkeypatch):
    monkeypatch.setattr("numba_fem.runtime.lang.kernel.name_by_closure", lambda function: None)
    mlp = nn.MLP.from_layers(layers := residual_layers(20, 9, 20), device="cpu")
    x = inputs(mlp, 3)
    Emulator().run(Blocks(users_kernel(mlp), (32,)), 1, x.ravel(), out := np.zeros(60, "f4"))
    assert_near(out.reshape(3, 20), through(layers, x))
    mlp.inline()(in_place := x[0].copy(), in_place)
    assert_near(in_place, through(layers, x[0]))


@pytest.mark.filterwarnings("ignore:.*Grid size")
def test_norms_and_shortcuts_in_a_users_kernel(gpu):
    mlp = nn.MLP.from_layers(layers := residual_layers(5, 150, 7), device=gpu)
    x, out = inputs(mlp, 100), cuda.device_array(700, "f4")
    users_kernel(mlp)[4, 32](cuda.to_device(x.ravel()), out)
    assert_near(out.copy_to_host().reshape(100, -1), through(layers, x))


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("widths", [(5, 37, 16, 3), (365, 512, 512, 512, 22)])
def test_in_a_users_kernel(gpu, widths):
    mlp = random_mlp(widths, device=gpu)
    x, out = inputs(mlp, 100), cuda.device_array(100 * widths[-1], "f4")
    users_kernel(mlp)[4, 32](cuda.to_device(x.ravel()), out)
    assert_near(out.copy_to_host().reshape(100, -1), expected(mlp, x))


def test_a_gpu_refuses_a_large_network_and_a_kernel_for_the_disk():
    signature = (numba.float32[::1],) * 2
    with pytest.raises(nn.InputError, match=r"up to 512 outputs .* has 513"):
        toolchain.to_ptx(users_kernel(random_mlp((2, 513, 1))).py_func, signature, (8, 0), (32,))
    wide_input = nn.MLP.from_layers([nn.Linear(np.ones((2, 4000))), nn.LayerNorm()])
    with pytest.raises(nn.InputError, match="may hold 4,096 numbers at once"):
        toolchain.to_ptx(users_kernel(wide_input).py_func, signature, (8, 0), (32,))
    with toolchain._compiling_for((8, 0)):
        kernel = cuda.compiler.compile_cuda(users_kernel(random_mlp((2, 1))).py_func, None, signature, cc=(8, 0))
    with pytest.raises(nn.InputError, match="remove cache=True"):
        pickle.dumps(kernel.library)


def test_in_numbas_simulator():
    program = (
        "import numpy as np, numba_nn as nn\n"
        "from numba import cuda\n"
        "forward = nn.MLP([[[1], [-1]], [[1, 2]]]).inline()\n"
        "@cuda.jit\n"
        "def kernel(x, out):\n"
        "    forward(x[cuda.grid(1)], out[cuda.grid(1)])\n"
        "out = np.zeros((2, 1))\n"
        "kernel[1, 2](np.array([[3.0], [-4.0]]), out)\n"
        "print(out.ravel())"
    )
    done = run_python("-c", program, NUMBA_ENABLE_CUDASIM="1")
    assert done.stdout == "[3. 8.]\n", done.stderr
