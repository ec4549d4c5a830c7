"""Graphs written in ONNX's text form, and checked against ONNX's own evaluator."""

import itertools
import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats import read_network
from reference.mlp import forward

RANDOM = np.random.default_rng(0)
# Square throughout, so that no shape gives away a wrong transposition.
SHAPES = {"A": (3, 3), "B": (3, 3), "a": (3,), "row": (1, 3), "column": (3, 1), "scalar": (), "wide": (4, 2)}
NUMBERS = {"one": 1, "half": 0.5, "three": 3, "root": 0.5**0.5, "k": (2 / np.pi) ** 0.5, "c": 0.044715, "off": 0.7075}
CONSTANTS = {name: RANDOM.normal(size=shape) for name, shape in SHAPES.items()} | NUMBERS
X = RANDOM.normal(size=(3, 3))


def model_of(body, opset=20, signature="(double[N, 3] x) => (double[N, 3] y)"):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": {opset}]> g {signature} {{ {body} }}')
    model.graph.initializer.extend(
        numpy_helper.from_array(np.array(value, float), name) for name, value in CONSTANTS.items()
    )
    return model


@pytest.fixture
def load(tmp_path):
    def load(model):
        onnx.save(model, tmp_path / "a.onnx")
        return read_network(tmp_path / "a.onnx")[0]

    return load


def assert_as_onnx(network, model, columns_in=False, columns_out=False):
    (y,) = ReferenceEvaluator(model).run(None, {"x": X.T if columns_in else X})
    got = forward(network.weights, network.biases, network.activations, X)
    np.testing.assert_allclose(got, y.T if columns_out else y, rtol=1e-6, atol=1e-6)


def test_a_value_head_may_end_in_squeeze(load):
    head, signature = "m = MatMul(x, column) axis = Constant<value_ints=[-1]>()", "(double[N, 3] x) => (double[N] y)"
    network = load(model_of(f"{head} t = Tanh(m) y = Squeeze(t, axis)", signature=signature))
    got = forward(network.weights, network.biases, network.activations, X)
    np.testing.assert_allclose(got, np.tanh(X @ CONSTANTS["column"]))
    with pytest.raises(InputError, match="must be the last node"):
        load(model_of(f"{head} s = Squeeze(m, axis) y = Softmax(s)", signature=signature))


@pytest.mark.parametrize(("data_first", "flip_a", "flip_b"), list(itertools.product([True, False], [0, 1], [0, 1])))
def test_every_form_of_gemm(data_first, flip_a, flip_b, load):
    operands = "x, A, a" if data_first else "A, x, column"
    model = model_of(f"y = Gemm<transA={flip_a}, transB={flip_b}, alpha=0.75, beta=-2.0>({operands})")
    assert_as_onnx(load(model), model, flip_a if data_first else not flip_b, not data_first)


@pytest.mark.parametrize(
    "body",
    [
        "m = MatMul(x, A) y = Add(m, a)",
        "m = MatMul(x, A) n = Add(row, m) y = Add(n, scalar)",
        "m = Gemm(x, A, scalar) n = Add(m, a) y = MatMul(n, B)",
        'y = Gemm(x, A, "")',
        "t = Transpose(x) y = Gemm<transA=1>(t, A, a)",
        "t = Transpose(x) m = MatMul(A, t) n = Add(m, column) r = Relu(n) o = MatMul(B, r) y = Transpose(o)",
        "m = Gemm<transB=1>(A, x, column) r = Tanh(m) y = Gemm<transA=1>(r, B, a)",
        "m = Gemm<transB=1>(A, x) s = Softmax<axis=0>(m) y = Transpose<perm=[1, 0]>(s)",
        "t = Transpose<perm=[0, 1]>(x) m = MatMul(t, A) u = Transpose(m) y = Gemm<transA=1>(u, B)",
        "i = Identity(A) t = Transpose(i) h = Cast<to=10>(t) w = Cast<to=11>(h) y = MatMul(x, w)",
        "h = Cast<to=16>(A) w = Cast<to=11>(h) y = MatMul(x, w)",
        "w = Constant<value=double[3, 3] {1, 2, 3, 4, 5, 6, 7, 8, 0}>() y = MatMul(x, w)",
        "f = Constant<value_floats=[1.0, 2.0, 4.0]>() b = Cast<to=11>(f) y = Gemm(x, A, b)",
        "f = Flatten(x) m = MatMul(f, A) i = Identity(m) d, mask = Dropout(i, half) r = Relu(d) y = Cast<to=1>(r)",
        "s = Constant<value_ints=[0, -1]>() m = MatMul(x, A) r = Reshape(m, s) y = Add(r, a)",
        "s = Constant<value_ints=[-1, 3]>() r = Reshape(x, s) y = MatMul(r, A)",
    ],
)
def test_ways_to_write_dense_layers(body, load):
    model = model_of(body)
    assert_as_onnx(load(model), model)


def test_bfloat16_weights_that_are_also_listed_as_inputs(load):
    model = model_of("y = MatMul(x, W)", signature="(bfloat16[N, 2] x, bfloat16[2, 1] W) => (bfloat16[N, 1] y)")
    model.graph.initializer.append(onnx.helper.make_tensor("W", onnx.TensorProto.BFLOAT16, (2, 1), [1.5, -(2.0**100)]))
    assert load(model).weights[0].tolist() == [[1.5, -(2.0**100)]]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        *((operator.lower(), f"h = {operator}(z)") for operator in ("Relu", "Tanh", "Sigmoid", "Elu", "Gelu", "Exp")),
        ("gelu_tanh", 'h = Gelu<approximate="tanh">(z)'),
        ("silu", "s = Sigmoid(z) h = Mul(s, z)"),
        ("gelu", "s = Mul(root, z) e = Erf(s) p = Mul(z, half) q = Mul(e, p) h = Add(q, p)"),
        (
            "gelu_tanh",
            "s = Mul(z, z) p = Mul(s, c) q = Add(p, one) r = Mul(z, k) u = Mul(q, r) t = Tanh(u) "
            "v = Mul(t, half) w = Add(half, v) h = Mul(w, z)",
        ),
    ],
)
def test_activations_however_they_are_spelled(name, body, load):
    model = model_of(f"z = Gemm(x, A, a) {body} o = MatMul(h, B) y = Softmax(o)")
    network = load(model)
    assert network.activations == (name, "softmax")
    assert_as_onnx(network, model)


LAYER = "z = MatMul(x, A)"
SQUARINGS = " ".join(f"z{'s' * (n + 1)} = Mul(z{'s' * n}, z{'s' * n})" for n in range(40))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{LAYER} r = LeakyRelu(z) y = LayerNormalization(r, a)", "not supported: LayerNormalization, LeakyRelu"),
        (f"{LAYER} y = com.example.Relu(z)", "not supported: com.example.Relu"),
        (f"{LAYER} y = Elu<alpha=0.5>(z)", "Elu node y: alpha is 0.5"),
        ("r = Relu(x) y = MatMul(r, A)", "Relu node r: it comes before the first layer"),
        ("r = Add(x, a) y = MatMul(r, A)", "Add node r: it comes before the first layer"),
        (f"{LAYER} y = Add(z, x)", "skip connections"),
        (f"{LAYER} g = MatMul(x, B) s = Sigmoid(g) y = Mul(z, s)", "Mul node y: it joins two paths"),
        (f"{LAYER} b = Add(z, a) s = Sigmoid(b) y = Mul(z, s)", "Mul node y: it joins two paths"),
        (f"{LAYER} t = Transpose(z) s = Sigmoid(t) y = Mul(z, s)", "Mul node y: it joins two paths"),
        (f"{LAYER} y = MatMul(z, z)", "MatMul node y: it joins two computed values"),
        (f"{LAYER} y = Gemm(z, B, z)", "Gemm node y: it joins two computed values"),
        (f"{LAYER} y = Concat<axis=1>(z, z)", "Concat node y: it is not supported on the data"),
        (f"{LAYER} r = Relu(z) y = Add(r, z)", "what follows layer A (Relu, Add) is no supported activation"),
        (f"{LAYER} r = Relu(z) y = Tanh(r)", "(Relu, Tanh) is no supported activation"),
        (f"{LAYER} r = Mul(z, three) s = Sigmoid(r) y = Mul(z, s)", "(Mul, Sigmoid) is no supported activation"),
        (f"{LAYER} s = Mul(off, z) e = Erf(s) p = Mul(z, half) q = Mul(e, p) y = Add(q, p)", "no supported activation"),
        (f"{LAYER} r = Mul(z, half) y = MatMul(r, B)", "what follows layer A (Mul) is no supported activation"),
        (f"{LAYER} {SQUARINGS} y = Relu(z)", "(Mul) is no supported activation"),
        (f"{LAYER} y = Div(one, z)", "Div node y: it is no part of a supported activation"),
        (f"{LAYER} r = Relu(z) y = Add(r, a)", "Add node y: its constant of shape (3,) is neither a bias"),
        (f"{LAYER} s = Softmax(z) y = MatMul(s, B)", "Softmax must come last, but layer B follows it"),
        (f"{LAYER} y = Softmax<axis=0>(z)", "with axis 0 it is not over the features"),
        (f"{LAYER} y = Gemm<transA=1>(z, B)", "layer B sums over the samples"),
        (f"{LAYER} y = MatMul(B, z)", "layer B sums over the samples"),
        (f"{LAYER} y = Add(z, column)", "layer A: the bias of shape (3, 1) differs between samples"),
        ("y = Gemm<transB=1>(A, x, a)", "layer A: the bias of shape (3,) differs between samples"),
        ("y = Gemm(x, A, wide)", "layer A: a bias of shape (4, 2) does not fit its 3 outputs"),
        (f"{LAYER} y = MatMul(z, wide)", "layer wide takes 4 inputs, but layer A gives 3"),
        ("y = MatMul(x, wide)", "layer wide takes 4 inputs, but the graph's input gives 3"),
        ("y = MatMul(x, a)", "layer a: weight must be a matrix"),
        (f"{LAYER} y = Cast<to=7>(z)", "Cast node y: it rounds the data to int64"),
        (f"{LAYER} t = Constant<value=bool {{1}}>() y = Dropout(z, half, t)", "training mode"),
        (f"{LAYER} y = Flatten<axis=0>(z)", "Flatten node y: it turns (?, 3) into (1, ?)"),
        (f"{LAYER} s = Constant<value_ints=[3, -1]>() y = Reshape(z, s)", "it turns (?, 3) into (3, ?)"),
        ("w = Mul(A, B) y = MatMul(x, w)", "Mul node w: it computes on constants alone"),
        ("y = MatMul(x, absent)", "it reads absent"),
        ("y = MatMul(x)", "MatMul node y is malformed"),
        ("y = Identity(x)", "no dense layer"),
    ],
    ids=lambda text: text[-32:],
)
def test_graphs_that_are_not_mlps(body, message, load):
    with pytest.raises(InputError, match=re.escape(message)):
        load(model_of(body))


@pytest.mark.parametrize(
    ("body", "opset", "signature", "message"),
    [
        (
            "y = MatMul(x, w)",
            20,
            "(float[N, 3] x, float[3, 3] w) => (float y)",
            "one input, but the graph has 2 (x, w)",
        ),
        (f"{LAYER} y = Relu(z)", 20, "(float[N, 3] x) => (float y, float z)", "one output, but the graph has 2 (y, z)"),
        (f"{LAYER} y = Softmax(z)", 11, "(float[N, 5, 3] x) => (float y)", "with axis 1 it is not over the features"),
        (f"{LAYER} y = Flatten(z)", 20, "(float[N, 5, 3] x) => (float y)", "it turns (?, 5, 3) into (?, 15)"),
        ("t = Transpose(x) y = MatMul(t, A)", 20, "(float[3, 3, 3] x) => (float y)", "only a matrix may be transposed"),
        ("y = MatMul(A, x)", 20, "(float[3, 3, 3] x) => (float y)", "from the last of the data's 3 axes"),
        ("y = MatMul(x, A)", 6, "(float[N, 3] x) => (float y)", "it has opset 6"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_inputs_outputs_and_opsets_that_do_not_fit(body, opset, signature, message, load):
    with pytest.raises(InputError, match=re.escape(message)):
        load(model_of(body, opset, signature))


@pytest.mark.parametrize("shape", ["3", "N, F"])
def test_an_input_that_is_one_sample_or_has_no_sizes(shape, load):
    model = model_of(f"{LAYER} b = Add(z, a) y = Softmax(b)", signature=f"(double[{shape}] x) => (double[{shape}] y)")
    assert_as_onnx(load(model), model)


def test_a_tensor_with_too_few_bytes_is_named(load):
    model = model_of("y = MatMul(x, A)")
    model.graph.initializer[0].raw_data = bytes(64)
    with pytest.raises(InputError, match=re.escape("tensor A of shape (3, 3) cannot be read")):
        load(model)


def test_a_constant_that_is_no_tensor_and_a_location_that_is_no_text(load, tmp_path):
    with pytest.raises(InputError, match=re.escape("tensor w of shape () cannot be read")):
        load(model_of("w = Constant<value=1>() y = MatMul(x, w)"))
    model = model_of("y = MatMul(x, A)")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "elsewhere")
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString().replace(b"elsewhere", b"else\xffhere"))
    with pytest.raises(InputError, match=r"tensor A is stored in .* but there is no such file"):
        read_network(tmp_path / "a.onnx")
