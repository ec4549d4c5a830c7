"""MLPs with norms, residual connections and sines: from lists of layers, from ONNX and from files."""

import json
import pickle
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

import numba_nn as nn
from networks import assert_as_layers, assert_near, inputs, random_linear, refused, residual_layers, sixteenths
from numba_nn.mlp import scratch
from numba_nn.tensor_file import parse_tensors
from onnx_graphs import CONSTANTS, LAYER, X, evaluated, loaded, model_of
from reference.mlp import jacobian_of, through
from stand_ins import Emulator

FIXTURES = Path(__file__).parent / "fixtures"
WIDTHS = st.sampled_from([1, 2, 3, 8, 17])


@st.composite
def chains(draw, rng, width, depth=2):
    """Some layers that take `width` features, and how many they give."""
    layers = []
    kinds = ["linear", "tanh", "sin", "layer_norm", "rms_norm", *["residual"] * 2 * depth]
    for kind in draw(st.lists(st.sampled_from(kinds), max_size=3)):
        weight = draw(st.sampled_from([None, sixteenths(rng, width, mean=1)]))
        if kind == "linear":
            layers.append(random_linear(rng, width, width := draw(WIDTHS)))
        elif kind == "layer_norm":
            layers.append(nn.LayerNorm(weight, draw(st.sampled_from([None, sixteenths(rng, width)])), eps=0.25))
        elif kind == "rms_norm":
            layers.append(nn.RMSNorm(weight, eps=0.5))
        elif kind == "residual":
            branch, outputs = draw(chains(rng, width, depth - 1))
            shortcut = draw(st.sampled_from([1.0, -0.5, sixteenths(rng, width)]))
            if outputs != width or draw(st.booleans()):
                shortcut, kept = draw(chains(rng, width, 0))
                shortcut.append(random_linear(rng, kept, outputs))
            layers.append(nn.Residual(branch, shortcut, draw(st.sampled_from([1.0, sixteenths(rng, outputs)]))))
            width = outputs
        else:
            layers.append(kind)
    return layers, width


@st.composite
def structures(draw):
    """Layers and samples. All have the same activations in the middle, so that they share their kernels."""
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    x = rng.standard_normal((4, draw(WIDTHS)))
    front, width = draw(chains(rng, x.shape[1]))
    middle = [random_linear(rng, width, 3), nn.Residual(["tanh", random_linear(rng, 3, 3), "sin"])]
    return [*front, *middle, *draw(chains(rng, 3))[0]], x


def in_float64(layers, device="cpu"):
    return nn.MLP.from_layers(layers, dtype="float64", device=device)


def assert_computes(mlp, layers, x):
    np.testing.assert_allclose(mlp(x), through(layers, x), atol=1e-12)
    np.testing.assert_allclose(mlp.jacobian(x), jacobian_of(partial(through, layers), x), atol=1e-12)


def test_any_structure_has_its_result_and_its_jacobian(device):
    @settings(max_examples=60)
    @given(structures())
    def of_this_structure(structure):
        layers, x = structure
        mlp = in_float64(layers, device)
        assert_computes(mlp, layers, x)
        many = np.tile(x, (20, 1))  # too many for the CPU's fused kernel
        np.testing.assert_allclose(mlp(many), through(layers, many), atol=1e-12)

    of_this_structure()


def as_onnx(layers, width, spells_out):
    nodes, constants, numbers = [], {}, count()

    def node(operator, *operands):
        names = [each if isinstance(each, str) else f"k{next(numbers)}" for each in operands]
        constants.update((name, each) for name, each in zip(names, operands, strict=True) if name is not each)
        nodes.append(f"v{len(nodes)} = {operator}({', '.join(names)})")
        return f"v{len(nodes) - 1}"

    def norm(layer, x):
        is_centred = isinstance(layer, nn.LayerNorm)
        weight = 1.0 if layer.weight is None else layer.weight
        if not spells_out:
            return node(f"{'Layer' if is_centred else 'RMS'}Normalization<epsilon={layer.eps}>", x, weight)
        u = node("Sub", x, node("ReduceMean", x, "last")) if is_centred else x
        sigma = node("Sqrt", node("Add", node("ReduceMean", node("Pow", u, 2.0), "last"), layer.eps))
        return node("Div", node("Mul", weight, u), sigma)

    def chain(layers, x):
        for layer in layers:
            if isinstance(layer, str):
                x = node(layer.title(), x)
            elif isinstance(layer, nn.Residual):
                is_layers = isinstance(layer.shortcut, list)
                shortcut = chain(layer.shortcut, x) if is_layers else node("Mul", x, layer.shortcut)
                x = node("Add", shortcut, node("Mul", chain(layer.branch, x), layer.scale))
            else:
                x = node("MatMul", x, layer.weight.T) if isinstance(layer, nn.Linear) else norm(layer, x)
                x = x if getattr(layer, "bias", None) is None else node("Add", x, layer.bias)
        return x

    result = chain(layers, "x")
    return model_of(
        f"{' '.join(nodes)} y = Identity({result})", 23, f"(double[N, {width}] x) => (double y)", **constants
    )


def of_graph(model):
    return nn.MLP._of(loaded(model), "float64", "cpu", False)


@settings(max_examples=40)
@given(structures(), st.booleans())
def test_any_structure_is_read_from_onnx(structure, spells_out):
    layers, x = structure
    assert_computes(of_graph(as_onnx(layers, x.shape[1], spells_out)), layers, x)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("widths", [(7, 10, 5), (5, 70, 7)], ids=["reverse", "forward"])
def test_lower_precisions_in_bands_and_with_nan(device, widths, dtype, monkeypatch):
    monkeypatch.setattr(scratch, "BAND_ENTRIES", (2000, 2000))
    layers = residual_layers(*widths)
    mlp = nn.MLP.from_layers(layers, dtype=dtype, device=device)
    for rows in 2, 45:
        x = inputs(mlp, rows)
        x[1, -1] = np.nan
        assert np.isnan(mlp(x)).all(axis=1).tolist() == [row == 1 for row in range(rows)]
        assert_as_layers(mlp, layers, inputs(mlp, rows))


def test_a_norm_loses_no_digits_to_a_large_mean_or_a_large_spread(device):
    layers = [nn.LayerNorm(), *residual_layers(7, 10, 5)]
    mlp = nn.MLP.from_layers(layers, device=device)
    for rows in 3, 45:
        assert_as_layers(mlp, layers, 1e6 + inputs(mlp, rows))
        assert_as_layers(mlp, layers, 1e30 * inputs(mlp, rows))


def test_layers_without_norms_or_shortcuts_are_one_kernel():
    rng = np.random.default_rng(0)
    layers = [random_linear(rng, 7, 20), "relu", random_linear(rng, 20, 5)]
    mlp = nn.MLP.from_layers(layers, device=Emulator())
    assert_near(mlp(x := inputs(mlp, 3)), through(layers, x))
    assert [kernel.source.__name__ for kernel, _ in mlp.device.launched] == ["fused_mlp"]


def test_the_steps_describe_the_network():
    rng = np.random.default_rng(0)
    block = nn.Residual([nn.LayerNorm(), "relu", random_linear(rng, 4, 4)], scale=0.5)
    mlp = nn.MLP.from_layers([random_linear(rng, 3, 4), block, "tanh", random_linear(rng, 4, 2)], device="cpu")
    assert repr(mlp) == "<MLP 3-4-4-2, relu, tanh, layer_norm, residual, float32, on cpu>"
    assert mlp.widths == (3, 4, 4, 4, 4, 2)
    assert mlp.activations == ("identity", "relu", "identity", "tanh", "identity")
    assert [weight.shape for weight in mlp.weights] == [(4, 3), (4,), (4, 4), (4,), (2, 4)]
    assert [(step.reads, step.norm) for step in mlp.steps[1:4]] == [((1,), "layer_norm"), ((2,), None), ((3, 1), None)]
    with refused("layer 1: weight must be a matrix"):
        nn.MLP(mlp.weights, mlp.biases)


A = nn.Linear(np.ones((3, 2)))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([nn.LayerNorm(), "relu"], "at least one layer with a weight"),
        (A, "layers must be a list of layers, not Linear"),
        ([A, np.eye(3)], "layer 1 must be an activation's name, or a Linear…not numpy.ndarray"),
        ([A, nn.Residual(A)], "1.branch must be a list of layers"),
        ([A, nn.Residual(["relu", "swish"])], "layer 1.branch.1 must be None or one of"),
        ([A, "relu", A], "layer 2: weight has shape (3, 2), so it takes 2 inputs, but layer 1 gives 3"),
        ([nn.Residual([A])], "layer 0: its branch gives 3 features, but its shortcut 2; give it a projection"),
        ([nn.Residual([A], shortcut=np.ones((3, 2)))], "layer 0: shortcut has shape (3, 2), but there are 2 features"),
        ([A, nn.LayerNorm(np.ones(2))], "layer 1: weight has shape (2,), but there are 3 features"),
        ([A, nn.LayerNorm(bias=[0, np.nan, 0])], "layer 1: bias[1] is nan"),
        ([A, nn.RMSNorm(eps=-1)], "layer 1: eps must be a finite number, at least 0"),
        ([A, nn.Residual(["softmax"])], "layer 1.branch.0: softmax must come last"),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_bad_layers(layers, message):
    with refused(message):
        nn.MLP.from_layers(layers)


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm])
@pytest.mark.parametrize("width", [3, np.int64(3), (3,)])
def test_a_norm_does_not_take_its_width(norm, width):
    with refused(f"takes its weight, not the width…{norm.__name__}()"):
        norm(width)


@pytest.mark.parametrize(
    "name", ["script_blocks_13", "script_blocks_17", "dynamo_blocks_23", "script_by_hand", "dynamo_by_hand"]
)
def test_pytorchs_exports(name):
    with np.load(FIXTURES / "answers.npz") as answers:
        x, want = answers[f"{name}.onnx/input"], answers[f"{name}.onnx/output"]
    assert_near(np.float32(nn.MLP.load(FIXTURES / f"{name}.onnx", dtype="float64", device="cpu")(x)), want)


CENTRED = "m = ReduceMean(z, last) d = Sub(z, m)"
VARIANCE = f"{CENTRED} q = Mul(d, d) v = ReduceMean(q, last) e = Add(v, c)"
SQUARES = "q = Mul(z, z) v = ReduceMean(q, last)"


@pytest.mark.parametrize(
    ("body", "norms"),
    [
        (f"{VARIANCE} s = Sqrt(e) r = Reciprocal(s) h = Mul(r, d)", ["layer_norm"]),
        (f"{VARIANCE} p = Neg(half) r = Pow(e, p) w = Mul(d, a) h = Mul(w, r)", ["layer_norm"]),
        (f"{CENTRED} {SQUARES} n = Mul(m, m) e = Sub(v, n) s = Pow(e, half) h = Div(d, s)", ["layer_norm"]),
        (
            "q = Mul(z, z) v = ReduceSum(q, last) e = Add(v, one) s = Sqrt(e) r = Div(three, s) h = Mul(z, r)",
            ["rms_norm"],
        ),
        (f"{SQUARES} s = Sqrt(v) n = Div(z, s) h = CastLike(n, z)", ["rms_norm"]),
        ("r = Tanh(z) h = Gemm<beta=0.5>(r, B, z)", []),
        ("r = Tanh(z) h = Sum(x, r, z, a)", []),
        ("r = Tanh(z) j = Concat<axis=1>(r, x) h = MatMul(j, tall)", []),
        ("r = Tanh(z) j = Concat<axis=1>(z, r) l = Concat<axis=-1>(x, j) h = Slice(l, i2, last, i1, i2)", []),
    ],
)
def test_other_ways_to_write_norms_and_shortcuts(body, norms):
    model = model_of(f"{LAYER} {body} t = Tanh(h) y = Sin(t)")
    mlp = of_graph(model)
    assert [step.norm for step in mlp.steps if step.norm] == norms
    np.testing.assert_allclose(mlp(X), evaluated(model), atol=1e-12)


NO_NORM = "Div node y: it is neither (x - mean) / sqrt(variance + eps) nor"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{VARIANCE} s = Sqrt(e) y = Div(z, s)", NO_NORM),
        (f"{VARIANCE} s = Sqrt(e) w = Add(d, a) y = Div(w, s)", NO_NORM),
        (f"{VARIANCE} s = Sqrt(e) w = Gather<axis=1>(d, order) y = Div(w, s)", NO_NORM),
        (f"{VARIANCE} s = Sqrt(v) t = Add(s, c) y = Div(d, t)", NO_NORM),
        (f"{CENTRED} {SQUARES} s = Sqrt(v) y = Div(d, s)", NO_NORM),
        (f"{SQUARES} s = Sqrt(v) y = Div(x, s)", NO_NORM),
        (f"{SQUARES} s = Sqrt(q) y = Div(z, s)", NO_NORM),
        (f"{VARIANCE} y = Div(d, e)", "Mul node q: it is neither a constant scale"),
        (f"{SQUARES} e = Sub(v, c) s = Sqrt(e) y = Div(z, s)", NO_NORM),
        ("y = LayerNormalization<epsilon=-1.0>(z, a)", "its epsilon must be a finite number, at least 0"),
        ("y = LayerNormalization<axis=0>(z, a)", "LayerNormalization node y: with axis 0 it is not over the features"),
        ("y = LayerNormalization(z, z)", "LayerNormalization node y: it joins two computed values"),
        ("n, y = LayerNormalization(z, a)", "only its first result is supported"),
        ("y = CastLike(z, last)", "CastLike node y: this operator is supported on constants, but not on the data"),
        ("s = Softmax(z) y = Add(s, z)", "Softmax must come last"),
    ],
    ids=lambda text: text[-32:],
)
def test_what_only_looks_like_a_norm_or_a_block_is_refused(body, message):
    with refused(message):
        loaded(model_of(f"{LAYER} {body}"))


def test_a_large_mean_before_a_block_costs_no_accuracy(tmp_path):
    constants = {name: np.float32(CONSTANTS[name]) for name in "AB"} | {"mean": np.float32([3000, -400, 0])}
    body = "d = Sub(x, mean) z = MatMul(d, A) h = Tanh(z) o = MatMul(h, B) s = Sin(o) y = Add(s, d)"
    onnx.save(model := model_of(body, signature="(float[N, 3] x) => (float y)", **constants), tmp_path / "a.onnx")
    x = np.float32(constants["mean"] + X)
    assert_near(nn.MLP.load(tmp_path / "a.onnx", device="cpu")(x), evaluated(model, x))


def test_arguments_are_checked_against_a_graph_with_blocks():
    model = model_of(f"{LAYER} r = Relu(z) s = Add(r, z) y = LayerNormalization(s, a)")
    assert loaded(model, activation="relu", output="softmax").activations == ("identity", "relu", "identity", "softmax")
    with refused("records relu…contradicts activation='tanh'"):
        loaded(model, activation="tanh")


def test_a_state_dict_does_not_say_where_norms_and_shortcuts_are(tmp_path):
    with refused("2.0, 4 may be a norm, but weights alone do not say…MLP.from_layers"):
        nn.MLP.load(FIXTURES / "blocks.safetensors", "tanh")
    names = ["res_blocks.0.fc", "res_blocks.1.fc"]
    np.savez(tmp_path / "a.npz", **{f"{name}.weight": np.eye(2) for name in names})
    with refused("res_blocks.0.fc, res_blocks.1.fc suggest a residual connection"):
        nn.MLP.load(tmp_path / "a.npz", "tanh")
    assert nn.MLP.load(tmp_path / "a.npz", "tanh", layers=names).widths == (2, 2, 2)


@pytest.fixture
def saved(tmp_path):
    in_float64(residual_layers(7, 10, 5)).save(tmp_path / "saved.safetensors")
    return tmp_path / "saved.safetensors"


def test_a_saved_or_pickled_model_comes_back_whole(saved):
    mlp = nn.MLP.load(saved, device="cpu")
    for back in mlp, pickle.loads(pickle.dumps(mlp)):
        assert_computes(back, residual_layers(7, 10, 5), inputs(mlp, 2))


def test_only_a_network_that_needs_it_is_saved_as_version_3(saved):
    assert parse_tensors(saved.read_bytes())[1]["format_version"] == "3"
    for activation, version in ("relu", "1"), ("sin(30)", "3"):
        nn.MLP.from_layers([A, activation, nn.Linear(np.eye(3))]).save(saved)
        assert parse_tensors(saved.read_bytes())[1]["format_version"] == version
        assert nn.MLP.load(saved).activations == (activation, "identity")


@pytest.mark.parametrize(
    ("index", "change", "message"),
    [
        (0, {"source": 1}, "steps does not fit layer 0"),
        (0, {"norm": "group_norm"}, "steps does not fit layer 0"),
        (1, {"skip": 0}, "steps does not fit layer 2"),
        (0, {"gate": 0}, "steps does not describe"),
        (0, {"eps": "small"}, "layer 0: eps must be a finite number"),
        (1, {"source": 0}, "no step reads the result of layer 0"),
        (4, {"skip": 0}, "layer 8: weight has shape (10,), so it takes 10 inputs, but the input gives 7"),
    ],
)
def test_damaged_steps(saved, index, change, message):
    tensors, metadata = parse_tensors(saved.read_bytes())
    steps = json.loads(metadata["steps"])
    steps[index] |= change
    save_file(tensors, saved, metadata | {"steps": json.dumps(steps)})
    with refused(message):
        nn.MLP.load(saved)
