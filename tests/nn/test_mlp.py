import multiprocessing
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.neural_network import MLPClassifier

import numba_nn as nn
from networks import (
    PRECISIONS,
    assert_near,
    assert_right,
    centred_mlp,
    expected,
    expected_jacobian,
    inputs,
    parameters,
    random_mlp,
)
from numba_fem.runtime import get_device
from numba_nn.mlp import scratch
from stand_ins import Emulator

FIXTURES = Path(__file__).parent / "fixtures"
NARROW, WIDE = (7, 20, 31, 5), (37, 150, 129, 22)
both_forms = pytest.mark.parametrize("widths", [NARROW, WIDE], ids=["narrow", "wide"])


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_narrow_networks_around_every_edge(machine, dtype, monkeypatch):
    widths = st.sampled_from([1, 3, 4, 5, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 96, 97, 127, 128])
    rows = st.sampled_from([1, 4, 5, 6, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129])

    @settings(max_examples=10 if isinstance(machine, Emulator) else 200)
    @given(st.lists(widths, min_size=3, max_size=5), rows)
    @example([32, 32, 32], 129)
    @example([64, 33, 64, 16], 129)
    def at_these_sizes(widths, rows):
        mlp = random_mlp(widths, dtype=dtype, device=machine)
        assert_right(mlp, inputs(mlp, rows))

    monkeypatch.setattr(get_device(machine), "multiprocessors", 1)  # so that these batches count as large
    at_these_sizes()


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_wide_networks_as_the_batch_grows_and_shrinks(machine, dtype):
    mlp = random_mlp(WIDE, dtype=dtype, device=machine)
    for rows in 1, 9, 130, 5:
        assert_right(mlp, inputs(mlp, rows))


def test_the_benchmarks_network(device):
    mlp = random_mlp((365, 512, 512, 512, 22), device=device)
    for rows in 1, 64, 256, 4500:
        assert_right(mlp, inputs(mlp, rows))


@pytest.mark.parametrize(("dtype", "kernel"), [("float32", "fused_mlp"), ("float16", "fused_mlp_on_tensor_cores")])
def test_a_narrow_network_is_one_kernel(dtype, kernel):
    mlp = random_mlp(NARROW, dtype=dtype, device=Emulator())
    assert_right(mlp, inputs(mlp, 3))
    assert [kernel.source.__name__ for kernel, _ in mlp.device.launched] == [kernel]


def test_a_narrow_float16_network_on_an_old_card():
    mlp = random_mlp(NARROW, dtype="float16", device=Emulator((7, 5)))
    assert_right(mlp, inputs(mlp, 3))


@pytest.mark.parametrize(
    ("widths", "activation", "output"),
    [
        (NARROW, "gelu", "softmax"),
        (NARROW, ["tanh", None], "sigmoid"),
        ((5, 3), "relu", "softmax"),
        (NARROW, ["leaky_relu(0.2)", "leaky_relu"], "log_softmax"),
    ],
)
def test_other_activations_and_outputs(machine, widths, activation, output):
    mlp = random_mlp(widths, activation, output=output, device=machine)
    for rows in 2, 210:
        assert_right(mlp, inputs(mlp, rows))


@both_forms
@pytest.mark.parametrize(("dtype", "mean"), [("float16", 100), ("float32", 1e6)])
def test_a_layer_that_subtracts_a_large_mean_loses_no_digits(machine, widths, dtype, mean):
    mlp = centred_mlp(widths, mean, dtype=dtype, device=machine)
    x = mean + inputs(mlp, 230)
    assert_right(mlp, x)
    assert_right(mlp, x[:2])
    assert_near(mlp.jacobian(x[:2]), expected_jacobian(mlp, x[:2]))


def test_softmax_does_not_overflow(device):
    mlp = nn.MLP([np.eye(3)], output="softmax", device=device)
    assert mlp([[1000, 1000, -1000], [-1000, -2000, -1000]]).tolist() == [[0.5, 0.5, 0], [0.5, 0, 0.5]]


@both_forms
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_nan_in_gives_nan_out_in_that_row_alone(machine, widths, dtype):
    mlp = random_mlp(widths, dtype=dtype, device=machine)
    for rows in 3, 70:
        x = inputs(mlp, rows)
        x[1, -1] = np.nan
        result = mlp(x)
        assert np.isnan(result[1]).all()
        assert_near(np.delete(result, 1, axis=0), expected(mlp, np.delete(x, 1, axis=0)))
        assert_right(mlp, inputs(mlp, rows))  # nothing of it stays behind


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_infinity_does_not_meet_the_padding(machine, dtype):
    for width in 3, 131:
        mlp = nn.MLP([np.ones((width, 1)), np.ones((1, width))], dtype=dtype, device=machine)
        assert mlp([[np.inf], [-np.inf]] * 40).tolist() == [[np.inf], [0]] * 40


@both_forms
def test_a_batch_is_cut_into_bands(machine, widths, monkeypatch):
    monkeypatch.setattr(scratch, "BAND_ENTRIES", (1, 1))
    mlp = random_mlp(widths, dtype="float16", device=machine)
    x = inputs(mlp, 19)
    assert_right(mlp, x)
    assert_near(mlp.jacobian(x[:9]), expected_jacobian(mlp, x[:9]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("widths", "output"),
    [((9, 20, 13, 3), None), ((3, 20, 13, 9), "softmax"), ((6, 7, 6), "log_softmax"), ((5, 3), "tanh"), ((3, 5), None)],
)
def test_the_jacobian(machine, widths, output, dtype):
    mlp = random_mlp(widths, "tanh", output=output, dtype=dtype, device=machine)
    for batch in (), (11,):
        x = inputs(mlp, *batch)
        want = expected_jacobian(mlp, x)
        assert_near(mlp.jacobian(x, np.full(want.shape, np.nan, dtype)), want)


def test_the_jacobian_of_a_wide_network_between_calls(machine):
    mlp = random_mlp(WIDE, device=machine)
    x = inputs(mlp, 4)
    for _ in range(2):
        assert_right(mlp, x)
        assert_near(mlp.jacobian(x), expected_jacobian(mlp, x))


@both_forms
def test_inputs_of_any_shape_and_kind(device, widths):
    mlp = random_mlp(widths, device=device)
    x = inputs(mlp, 12)
    assert_right(mlp, x[0])
    assert_right(mlp, x.reshape(3, 4, -1))
    for same in x.tolist(), x.astype("f8"), x.astype(">f4"), np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2]:
        assert np.array_equal(mlp(same), mlp(x))
    assert_near(mlp(x > 0), expected(mlp, x > 0))
    x.flags.writeable = False
    columns = np.full((12, 2 * widths[-1]), np.nan, "f4")
    assert_near(mlp(x, out=columns[:, ::2]), expected(mlp, x))
    assert np.isnan(columns[:, 1::2]).all()
    assert (mlp(x[:0]).shape, mlp(x[:0]).dtype) == ((0, widths[-1]), np.float32)
    assert mlp.jacobian(x[:0]).shape == (0, widths[-1], widths[0])


@both_forms
def test_results_and_weights_are_not_shared(device, widths):
    weights, biases = ([array.astype("f4") for array in arrays] for arrays in parameters(widths))
    mlp = nn.MLP(weights, biases, device=device)
    x = inputs(mlp, 40)
    want = expected(mlp, x)
    weights[0][:] = biases[0][:] = 0
    first = mlp(x)
    mlp(-x)
    assert_near(first, want)
    with pytest.raises(ValueError, match="read-only"):
        mlp.weights[0][0] = 1


@both_forms
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_warm_call_with_out_allocates_no_array(widths, dtype):
    mlp = random_mlp(widths, dtype=dtype, device="cpu")
    x = inputs(mlp, 4000)
    out = mlp(x)
    tracemalloc.start()
    mlp(x, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < out.nbytes / 4


@both_forms
def test_threads_share_a_model(device, widths):
    """Empty batches of ever new shapes push the plans that are in use out of the model's cache."""
    mlp = random_mlp(widths, device=device)

    def work(seed):
        x = inputs(mlp, [1, 3, 60, 300][seed % 4] + seed // 8, seed=seed)
        results = []
        for call in range(20):
            results.append(mlp(x))
            for shape in range(60):
                mlp(np.empty((0, seed, call, shape, widths[0]), mlp.dtype))
        return x, results, mlp.jacobian(x[:2])

    with ThreadPoolExecutor(8) as threads:
        for x, results, jacobian in threads.map(work, range(32)):
            assert_near(np.array(results), np.array([expected(mlp, x)] * 20))
            assert_near(jacobian, expected_jacobian(mlp, x[:2]))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_does_not_wait_for_threads_that_it_lacks():
    mlp = random_mlp(WIDE, device="cpu")
    x = inputs(mlp, 50)
    mlp(x)
    with mlp._scratch.stream_lock.lock, mlp._planning.lock:  # as another thread would hold them
        child = multiprocessing.get_context("fork").Process(target=assert_right, args=(mlp, x[:40]), daemon=True)
        child.start()
    child.join(60)
    assert child.exitcode == 0


def test_one_sample_through_a_very_wide_layer():
    mlp = nn.MLP([np.ones((40_000, 2)), np.ones((1, 40_000))], device="cpu")
    assert mlp([1, 2]).tolist() == [120_000]


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_saved_model_comes_back_whole(tmp_path, dtype):
    mlp = random_mlp(NARROW, ["tanh", None], output="sigmoid", dtype=dtype)
    mlp.save(tmp_path / "model.safetensors")
    for back in nn.MLP.load(tmp_path / "model.safetensors"), pickle.loads(pickle.dumps(mlp)):
        assert repr(back) == repr(mlp) == f"<MLP 7-20-31-5, tanh, sigmoid, {dtype}, on {mlp.device}>"
        assert back.activations == mlp.activations
        assert all(map(np.array_equal, back.weights + back.biases, mlp.weights + mlp.biases))
    assert nn.MLP.load(tmp_path / "model.safetensors", dtype="float64").dtype == np.float64


def test_a_path_may_start_at_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    random_mlp(NARROW).save("~/model.safetensors")
    assert (tmp_path / "model.safetensors").exists()
    assert nn.MLP.load("~/model.safetensors").widths == NARROW


def test_a_file_of_format_version_1():
    mlp = nn.MLP.load(FIXTURES / "saved_version_1.safetensors")
    assert (mlp.dtype, mlp.activations) == (np.float16, ("relu", "identity"))
    assert mlp([[3, -4], [-1, 1]]).tolist() == [[8], [5]]


def test_a_pickle_from_before_there_were_steps():
    mlp = pickle.loads((FIXTURES / "chain.pickle").read_bytes())
    assert (mlp.dtype, mlp.activations) == (np.float16, ("relu", "identity"))
    assert mlp([[3, -4], [-1, 1]]).tolist() == [[8], [5]]


def test_loaded_models_give_what_their_libraries_gave(device):
    with np.load(FIXTURES / "answers.npz") as answers:
        x, want = answers["dynamo_mixed_20.onnx/input"], answers["dynamo_mixed_20.onnx/output"]
    assert_near(nn.MLP.load(FIXTURES / "dynamo_mixed_20.onnx", device=device)(x), want)
    x = np.random.default_rng(0).standard_normal((300, 4))
    classifier = MLPClassifier((6,), tol=0.1, random_state=0).fit(x, x[:, :3].argmax(axis=1))
    assert_near(nn.MLP.from_sklearn(classifier, device=device)(x), classifier.predict_proba(x))


A, B = np.ones((3, 2)), np.ones((4, 3))


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (([],), {}, "at least one layer"),
        ((A,), {}, r"layer 0: weight must be a matrix \(out, in\), but its shape is \(2,\)"),
        (({"0.weight": A},), {}, "weights must be a list"),
        (([A, B.T],), {}, r"layer 1: weight has shape \(3, 4\), so it takes 4 inputs, but layer 0 gives 3"),
        (([A, B], [np.ones(3)]), {}, "2 weights but 1 biases"),
        (([A, B], [None, np.ones(3)]), {}, r"layer 1: bias has shape \(3,\)"),
        (([A, B * np.nan],), {}, r"layer 1: weight\[0, 0\] is nan"),
        (([A, B * 1e5],), {"dtype": "float16"}, "layer 1: weight reaches 1e.05, which is too large for float16"),
        (([A, B], None, ["relu", "relu"]), {}, "activation lists 2 names"),
        (([A],), {"dtype": "bfloat16"}, "dtype must be"),
        (([A],), {"device": "tpu"}, "device must be"),
    ],
)
def test_bad_networks(args, options, message):
    with pytest.raises(nn.InputError, match=message):
        nn.MLP(*args, **options)


def test_bad_calls():
    mlp, x = nn.MLP([np.eye(3)]), np.ones((2, 3), "f4")
    for call, message in [
        (lambda: mlp(x.T), r"x must have shape \(batch, 3\) or \(3,\), not \(3, 2\)"),
        (lambda: mlp(x.ravel()), r"not \(6,\)"),
        (lambda: mlp(x + 1j), "x must be real numbers"),
        (lambda: mlp(x, x), "overlaps"),
        (lambda: mlp(x, np.ones((2, 3))), "out must have dtype float32"),
        (lambda: mlp(x, np.broadcast_to(np.float32(0), (2, 3))), "writeable"),
        (lambda: mlp(x, np.lib.stride_tricks.as_strided(x.copy(), strides=(0, 4))), "share their memory"),
        (lambda: mlp.jacobian(x, x.copy()), r"out must have shape \(2, 3, 3\)"),
    ]:
        with pytest.raises(nn.InputError, match=message):
            call()
