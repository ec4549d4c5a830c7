"""Choosing a reader, our own files, the files that PyTorch exported, and scikit-learn's models."""

import errno
import json
import os
import pickle
import shutil
import sys
import zlib
from pathlib import Path
from unittest.mock import Mock, patch

import numpy as np
import pytest
from google.protobuf.message import DecodeError
from safetensors.numpy import load_file, save_file
from sklearn.compose import TransformedTargetRegressor
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler

import numba_nn as nn
from networks import refused
from numba_nn.mlp.formats import network_of_sklearn, read_network, write_network
from numba_nn.mlp.network import checked_network
from numba_nn.tensor_file import mapped_tensors, parse_tensors
from reference.mlp import forward

FIXTURES = Path(__file__).parent / "fixtures"
MIXED = ("gelu", "silu", "gelu_tanh", "elu", "tanh", "relu", "sigmoid", "softmax")


def run(network, x):
    return forward(network.weights, network.biases, network.activations, x)


def assert_as_pytorch(network, name, tolerance=2e-6):
    with np.load(FIXTURES / "answers.npz") as answers:
        x, expected = answers[f"{name}/input"], answers[f"{name}/output"]
    got = run(network, x.reshape(-1, network.widths[0]))
    np.testing.assert_allclose(got, expected.reshape(-1, expected.shape[-1]), rtol=0, atol=tolerance)


@pytest.mark.parametrize("exporter", ["script", "dynamo"])
@pytest.mark.parametrize(
    ("model", "activations"),
    [
        ("mixed_18", MIXED),
        ("mixed_20", MIXED),
        ("flatten", ("relu", "identity", "identity")),
        ("view", ("relu", "identity", "identity")),
        ("sequence", ("gelu", "gelu_tanh", "identity")),
        ("residual", ("relu", "identity")),
        ("half", ("gelu", "gelu_tanh", "identity")),
    ],
)
def test_pytorchs_onnx_exports(exporter, model, activations):
    network, precision = read_network(FIXTURES / f"{exporter}_{model}.onnx")
    assert (network.activations, precision) == (activations, None)
    assert_as_pytorch(network, f"{exporter}_{model}.onnx", 4e-3 if model == "half" else 2e-6)


@pytest.mark.parametrize("name", ["deep.safetensors", "deep.npz", "bfloat16.safetensors"])
def test_pytorchs_state_dicts(name):
    network, precision = read_network(str(FIXTURES / name), "tanh")
    assert (network.names, precision) == (("0", "2", "4", "6", "8", "10"), None)
    assert_as_pytorch(network, name)


def test_layers_picks_a_network_out_of_a_larger_module():
    network, _ = read_network(FIXTURES / "policy.safetensors", "tanh", layers=["body.0", "body.2", "head"])
    assert_as_pytorch(network, "policy.safetensors")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("policy.safetensors", "no part of a dense layer: log_std (2,)…layers=, from body.0, body.2, critic, head"),
        ("batch_norm.safetensors", "1.running_mean (4,), 1.running_var (4,), 1.weight (4,)"),
    ],
)
def test_pytorch_models_that_are_not_mlps(name, message):
    with refused(f"cannot read {FIXTURES / name}: …{message}"):
        read_network(FIXTURES / name)


def test_external_data_is_found_beside_the_model_and_named_if_cut_or_missing(tmp_path):
    path, data = (Path(shutil.copy(FIXTURES / f"dynamo_external.{end}", tmp_path)) for end in ("onnx", "onnx.data"))
    assert_as_pytorch(read_network(path)[0], path.name)
    os.truncate(data, data.stat().st_size - 4)
    with refused(f"tensor 2.weight of shape (16, 24) cannot be read from {data}"):
        read_network(path)
    data.unlink()
    with refused(f"is stored in {data}, but there is no such file"):
        read_network(path)


@pytest.mark.parametrize("name", ["model", "model.dat", "MODEL{}"])
@pytest.mark.parametrize("source", ["deep.safetensors", "deep.npz", "script_mixed_20.onnx", "dynamo_mixed_20.onnx"])
def test_any_case_of_suffix_or_else_the_content_chooses_the_reader(source, name, tmp_path):
    path = shutil.copy(FIXTURES / source, tmp_path / name.format(Path(source).suffix.upper()))
    assert_as_pytorch(read_network(path, "tanh" if "deep" in source else None)[0], source)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".pkl", ".bin", ".joblib", ".npz", ".safetensors", ".onnx", ""])
def test_pickles_are_refused_under_any_name(suffix, tmp_path):
    for content in (pickle.dumps(Trap(tmp_path / "ran")), (FIXTURES / "pickled.pt").read_bytes()):
        (tmp_path / f"model{suffix}").write_bytes(content)
        with refused("never loaded…safetensors.torch.save_file…torch.onnx.export…from_sklearn"):
            read_network(tmp_path / f"model{suffix}")
    assert not (tmp_path / "ran").exists()


def test_a_compressed_pickle_is_known_by_its_suffix(tmp_path):
    (tmp_path / "model.joblib").write_bytes(b"x\x9c compressed")
    with refused("never loaded"):
        read_network(tmp_path / "model.joblib")


def test_an_object_array_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", **{"fc.weight": np.ones((1, 2)), "notes": np.array(Trap(tmp_path / "ran"))})
    with refused("notes is an array of Python objects…numpy.savez(path, **state_dict)"):
        read_network(tmp_path / "a.npz")
    assert read_network(tmp_path / "a.npz", layers=["fc"])[0].widths == (2, 1)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("suffix", "garbage"),
    [
        (".json", "not valid JSON"),
        (".safetensors", "not a valid safetensors file"),
        (".npz", "not an npz file"),
        (".onnx", "not a valid ONNX file"),
        (".h5", "neither its suffix nor its content"),
    ],
)
def test_files_that_hold_no_network(suffix, garbage, tmp_path):
    path = tmp_path / f"model{suffix}"
    with refused(f"cannot read {path}: there is no such file"):
        read_network(path)
    lfs = b"version https://git-lfs.github.com/spec/v1\n"
    for content, cause in ((b"", "empty"), (b"no network \xff\xfe here", garbage), (lfs, "git lfs pull")):
        path.write_bytes(content)
        with refused(f"cannot read {path}: …{cause}"):
            read_network(path)
    path.unlink()
    path.mkdir()
    with refused(f"cannot read {path}: it is a folder"):
        read_network(path)


def test_a_misleading_suffix_and_a_path_that_is_none(tmp_path):
    with refused("its content is that of a .npz file, not .onnx"):
        read_network(shutil.copy(FIXTURES / "deep.npz", tmp_path / "deep.onnx"))
    with refused("path must be a file's name, not dict"):
        read_network({})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("deep.safetensors", "cut short in tensor 4.weight, which has 10 of its 64 bytes"),
        ("deep.npz", "cut short or damaged; the last array that it begins is 4.weight"),
        ("script_mixed_20.onnx", "cut short; the last tensor that it names is 4.weight"),
    ],
)
def test_a_truncated_file_names_the_tensor_and_no_cut_loads(name, message, tmp_path):
    content, path = (FIXTURES / name).read_bytes(), tmp_path / name
    weight = read_network(FIXTURES / name, "tanh" if "deep" in name else None)[0].weights[2].astype(np.float32)
    path.write_bytes(content[: content.index(weight.tobytes()) + 10])
    with refused(message):
        read_network(path)
    for length in [*range(1, 12), *range(12, len(content), 37), len(content) - 1]:
        path.write_bytes(content[:length])
        with refused(f"cannot read {path}: "):
            read_network(path)


@pytest.mark.parametrize(("module", "name"), [("onnx", "script_half.onnx"), ("safetensors", "deep.safetensors")])
def test_a_missing_library_gives_the_install_command(module, name, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with refused(f'this needs {module} …run pip install ".[nn]" in the numba-fem source folder'):
        read_network(FIXTURES / name)
    assert read_network(FIXTURES / "deep.npz", "tanh")[0].widths[0] == 3


@pytest.mark.parametrize("name", ["deep.safetensors", "deep.npz"])
def test_weights_alone_need_their_activation_unless_they_are_one_layer(name):
    with refused('do not say what comes between the layers…activation="relu"'):
        read_network(FIXTURES / name, output="tanh")
    assert set(read_network(FIXTURES / name, "identity")[0].activations) == {"identity"}
    assert read_network(FIXTURES / name, layers=["0"])[0].activations == ("identity",)


def by_hand(path, entries, data):
    header = json.dumps(entries).encode()
    header += b" " * (len(header) % 2 == 0)  # so that the data starts at an odd address
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)
    return path


def test_tensors_may_be_unaligned_bfloat16_or_scalar(tmp_path):
    entries = {
        "__metadata__": {"note": "kept"},
        "half": {"dtype": "BF16", "shape": [1, 3], "data_offsets": [0, 6]},
        "double": {"dtype": "F64", "shape": [], "data_offsets": [6, 14]},
    }
    data = bytes.fromhex("803f20c0007f") + np.float64(0.1).tobytes()
    path = by_hand(tmp_path / "a", entries, data)
    parsed, metadata = parse_tensors(path.read_bytes())
    assert metadata == {"note": "kept"}
    for tensors in parsed, {name: load() for name, load in mapped_tensors(path).items()}:
        assert {name: array.tolist() for name, array in tensors.items()} == {
            "half": [[1, -2.5, 2.0**127]],
            "double": 0.1,
        }
        assert tensors["half"].dtype.name == ("float32" if tensors is parsed else "bfloat16")
        assert tensors["double"].flags.aligned


@pytest.mark.parametrize(
    ("dtype", "message"),
    [("F32", "tensor fc.weight has 6 bytes, but its shape (2, 3) takes 24"), ("F8_E4M3", "fc.weight has dtype F8")],
)
def test_a_tensor_of_the_wrong_size_or_an_unknown_dtype(dtype, message, tmp_path):
    path = by_hand(tmp_path / "a", {"fc.weight": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6]}}, bytes(6))
    with refused(f"cannot read {path}: …{message}"):
        read_network(path)


@pytest.fixture
def network():
    random = np.random.default_rng(0)
    weights = [random.normal(size=shape).T for shape in [(3, 4), (4, 4), (4, 2)]]  # not contiguous
    return checked_network(weights, [random.normal(size=len(w)) for w in weights], ["tanh", "gelu"], "softmax")


@pytest.fixture
def saved(network, tmp_path):
    write_network(tmp_path / "saved.safetensors", network)
    return tmp_path / "saved.safetensors"


@pytest.mark.parametrize("name", ["a.safetensors", "a", "a.pt", "a.v2"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_saved_network_comes_back_exactly(network, dtype, name, tmp_path):
    network = network.astype(np.dtype(dtype))
    write_network(tmp_path / name, network)
    loaded, precision = read_network(tmp_path / name)
    assert (precision, loaded.activations, os.listdir(tmp_path)) == (dtype, network.activations, [name])
    for got, expected in zip(loaded.weights + loaded.biases, network.weights + network.biases, strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)


def test_a_saved_file_is_a_sequentials_state_dict_with_the_usual_permissions(network, saved):
    tensors = load_file(saved)
    assert sorted(tensors) == ["0.bias", "0.weight", "2.bias", "2.weight", "4.bias", "4.weight"]
    np.testing.assert_array_equal(tensors["2.weight"], network.weights[1])
    metadata = {"format": "numba_nn.mlp", "format_version": "1", "activations": "tanh,gelu,softmax"}
    assert parse_tensors(saved.read_bytes())[1] == metadata
    saved.with_name("plain").touch()
    assert saved.stat().st_mode == saved.with_name("plain").stat().st_mode


@pytest.mark.parametrize(
    ("hidden", "output"),
    [(["hardtanh(0, 6)", "leaky_relu(0.2)"], "hardtanh(-inf, 2)"), ("elu(0.5)", None), ("relu", "log_softmax")],
)
def test_activations_that_version_1_lacks_are_saved_as_version_2(network, saved, hidden, output):
    network = checked_network(network.weights, network.biases, hidden, output)
    write_network(saved, network)
    assert parse_tensors(saved.read_bytes())[1]["format_version"] == "2"
    assert read_network(saved)[0].activations == network.activations


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": "4"}, "format version 4, but this numba_nn reads up to 3; upgrade"),
        ({"format_version": "one"}, "damaged: format_version is 'one'"),
        ({"activations": "tanh,identity"}, "describes 2 layers, but it also holds 4.bias, 4.weight"),
        ({"activations": "tanh,tanh,tanh,identity"}, "describes 4 layers, but it lacks 6.bias, 6.weight"),
    ],
)
def test_a_later_version_or_damaged_metadata(saved, change, message):
    tensors, metadata = parse_tensors(saved.read_bytes())
    save_file(tensors, saved, metadata | change)
    with refused(message):
        read_network(saved)


def test_arguments_may_repeat_what_a_file_records_but_not_contradict_it(saved):
    assert read_network(saved, ["Tanh", "gelu"], "softmax")[0].activations == ("tanh", "gelu", "softmax")
    with refused("records gelu after layer 2, which contradicts activation='tanh'"):
        read_network(saved, "tanh")
    with refused("records softmax after layer 4, which contradicts output='identity'"):
        read_network(saved, output="identity")
    with refused("records relu after layer 0, which contradicts activation='elu'"):
        read_network(FIXTURES / "dynamo_external.onnx", "elu")
    assert read_network(FIXTURES / "dynamo_external.onnx", output="softmax")[0].activations[-1] == "softmax"
    with refused("layers= is for state dicts and npz files"):
        read_network(saved, layers=["0"])


def test_places_that_cannot_be_written(network, tmp_path):
    for name in ("a.json", "a.NPZ", "a.onnx"):
        with refused("name it a.safetensors"):
            write_network(tmp_path / name, network)
    with refused(f"there is no folder {tmp_path / 'no'}"):
        write_network(tmp_path / "no" / "a", network)
    with refused("it is a folder"):
        write_network(tmp_path, network)
    assert os.listdir(tmp_path) == []


def test_a_failed_write_leaves_the_old_file(network, saved, monkeypatch):
    def fill_the_disk(path, content):
        with open(path, "wb") as file:
            file.write(content[:20])
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with refused(f"cannot write {saved}: No space left"):
        write_network(saved, network)
    assert (saved.read_bytes(), os.listdir(saved.parent)) == (before, [saved.name])


X = np.random.default_rng(1).normal(size=(24, 4))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("kind", "options", "y", "columns"),
    [
        (MLPRegressor, {"activation": "relu"}, X[:, 0], slice(None)),
        (MLPRegressor, {"activation": "identity"}, X[:, :2], slice(None)),
        (MLPRegressor, {"loss": "poisson"}, np.arange(24) % 5, slice(None)),
        (MLPClassifier, {"activation": "tanh"}, np.arange(24) % 3, slice(None)),
        (MLPClassifier, {"activation": "logistic"}, X[:, 0] > 0, slice(1, 2)),
        (MLPClassifier, {}, X[:, :3] > 0, slice(None)),
    ],
    ids=["regressor", "two targets", "poisson", "three classes", "binary", "multilabel"],
)
def test_sklearns_models(kind, options, y, columns):
    model = kind(hidden_layer_sizes=(4, 4), max_iter=5, random_state=0, **options).fit(X, y)
    expected = (model.predict if kind is MLPRegressor else model.predict_proba)(X).reshape(24, -1)[:, columns]
    np.testing.assert_allclose(run(network_of_sklearn(model), X), expected, atol=1e-13, strict=True)


def regressor():
    return MLPRegressor(hidden_layer_sizes=(4,), activation="tanh", max_iter=5, random_state=0)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(StandardScaler(), "passthrough", regressor()),
        make_pipeline(StandardScaler(with_mean=False), StandardScaler(with_std=False), regressor()),
        make_pipeline(make_pipeline(RobustScaler(), MaxAbsScaler()), regressor()),
        make_pipeline(MinMaxScaler((-1, 2), clip=True), regressor()),
        make_pipeline(StandardScaler(), PCA(3), regressor()),
        make_pipeline(PCA(3, whiten=True), MinMaxScaler(), regressor()),
        make_pipeline(RobustScaler(), TransformedTargetRegressor(regressor(), transformer=MinMaxScaler())),
        TransformedTargetRegressor(make_pipeline(MaxAbsScaler(), regressor()), transformer=StandardScaler()),
        TransformedTargetRegressor(regressor(), func=np.log1p, inverse_func=np.expm1),
    ],
)
def test_sklearns_pipelines(model):
    model.fit(2 * X + 1, X[:, :2] ** 2)
    np.testing.assert_allclose(run(network_of_sklearn(model), 3 * X), model.predict(3 * X), atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("mean", "dtype"), [(1, "float32"), (1e7, "float64")])
def test_a_pipeline_stays_in_float64_if_float32_would_blur_its_input(mean, dtype):
    model = make_pipeline(StandardScaler(), PCA(), regressor()).fit(X + mean, X[:, :2])
    mlp = nn.MLP.from_sklearn(model, device="cpu")
    assert mlp.dtype == dtype
    np.testing.assert_allclose(mlp(X + mean), model.predict(X + mean), atol=1e-6)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (MLPRegressor(), "this MLPRegressor is not fitted"),
        (make_pipeline(StandardScaler(), MLPRegressor()), "this StandardScaler is not fitted"),
        (make_pipeline(Normalizer(), MLPRegressor()), "Normalizer cannot be folded…pass pipeline[-1]"),
        (StandardScaler(), "must be a fitted MLPRegressor or MLPClassifier, not StandardScaler"),
        (MLPClassifier, "not the class MLPClassifier itself"),
    ],
)
def test_what_is_not_a_fitted_mlp(model, message):
    with refused(message):
        network_of_sklearn(model)


@pytest.mark.parametrize(
    ("name", "reader", "error"),
    [
        ("deep.npz", "numpy.load", MemoryError()),
        ("deep.npz", "numpy.lib.format.read_array", MemoryError()),
        ("deep.npz", "numpy.lib.format.read_array", zlib.error("Error -4 while decompressing data")),
        ("deep.safetensors", "safetensors.deserialize", OSError(errno.ENOMEM, "no room")),
        ("script_half.onnx", "onnx.load_model_from_string", DecodeError("Error parsing message: Arena alloc failed")),
        ("script_half.onnx", "onnx.numpy_helper.to_array", MemoryError()),
        (
            "script_half.onnx",
            "numba_nn.opening.importlib",
            ImportError("a.so: failed to map segment from shared object"),
        ),
    ],
)
def test_an_intact_file_is_not_blamed_when_memory_runs_out(name, reader, error):
    failing = Mock(side_effect=error, import_module=Mock(side_effect=error))
    with patch(reader, failing), refused(f"cannot read {FIXTURES / name}: the process ran out of memory"):
        read_network(FIXTURES / name)
