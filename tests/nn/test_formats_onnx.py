"""Graphs written in ONNX's text form, and checked against ONNX's own evaluator."""

import itertools
import re

import numpy as np
import onnx
import pytest

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats import read_network
from onnx_graphs import CONSTANTS, LAYER, X, assert_as_onnx, loaded, model_of
from reference.mlp import forward


def test_a_value_head_may_end_in_squeeze():
    head, signature = "m = MatMul(x, column) axis = Constant<value_ints=[-1]>()", "(double[N, 3] x) => (double[N] y)"
    network = loaded(model_of(f"{head} t = Tanh(m) y = Squeeze(t, axis)", signature=signature))
    got = forward(network.weights, network.biases, network.activations, X)
    np.testing.assert_allclose(got, np.tanh(X @ CONSTANTS["column"]))
    with pytest.raises(InputError, match="not over the features of each sample"):
        loaded(model_of(f"{head} s = Squeeze(m, axis) y = Softmax(s)", signature=signature))


@pytest.mark.parametrize(("data_first", "flip_a", "flip_b"), list(itertools.product([True, False], [0, 1], [0, 1])))
def test_every_form_of_gemm(data_first, flip_a, flip_b):
    operands = "x, A, a" if data_first else "A, x, column"
    model = model_of(f"y = Gemm<transA={flip_a}, transB={flip_b}, alpha=0.75, beta=-2.0>({operands})")
    assert_as_onnx(loaded(model), model, flip_a if data_first else not flip_b, not data_first)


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
def test_ways_to_write_dense_layers(body):
    model = model_of(body)
    assert_as_onnx(loaded(model), model)


def test_bfloat16_weights_that_are_also_listed_as_inputs():
    model = model_of("y = MatMul(x, W)", signature="(bfloat16[N, 2] x, bfloat16[2, 1] W) => (bfloat16[N, 1] y)")
    model.graph.initializer.append(onnx.helper.make_tensor("W", onnx.TensorProto.BFLOAT16, (2, 1), [1.5, -(2.0**100)]))
    assert loaded(model).weights[0].tolist() == [[1.5, -(2.0**100)]]


@pytest.mark.parametrize(
    ("name", "body"),
    [
        *((operator.lower(), f"h = {operator}(z)") for operator in ("Relu", "Tanh", "Sigmoid", "Elu", "Gelu", "Exp")),
        ("sin", "u = Mul(z, twenty) h = Sin(u)"),
        ("cos", "h = Cos(z)"),
        ("gelu_tanh", 'h = Gelu<approximate="tanh">(z)'),
        ("silu", "s = Sigmoid(z) h = Mul(s, z)"),
        ("silu", "u = Mul(z, three) s = Sigmoid(u) h = Mul(u, s)"),
        ("leaky_relu", "h = LeakyRelu(z)"),
        ("leaky_relu(0.2)", "h = LeakyRelu<alpha=0.2>(z)"),
        ("leaky_relu(0.5)", "h = PRelu(z, half)"),
        ("elu(0.5)", "h = Elu<alpha=0.5>(z)"),
        ("elu(1.6732632)", "h = Selu(z)"),
        ("elu", "h = Celu<alpha=0.7>(z)"),
        ("hardtanh(0.5, 1)", "h = Clip(z, half, one)"),
        ("hardtanh(-inf, 0.5)", 'h = Clip(z, "", half)'),
        ("relu", "n = Sub(a, a) h = Max(n, z)"),
        ("softplus", "h = Softplus(z)"),
        ("softplus", "s = Softplus(z) g = Greater(z, twenty) h = Where(g, z, s)"),
        ("softplus", "u = Mul(z, three) s = Softplus(u) d = Div(s, three) g = Greater(u, twenty) h = Where(g, z, d)"),
        ("gelu", "s = Mul(root, z) e = Erf(s) p = Mul(z, half) q = Mul(e, p) h = Add(q, p)"),
        (
            "gelu_tanh",
            "s = Mul(z, z) p = Mul(s, c) q = Add(p, one) r = Mul(z, k) u = Mul(q, r) t = Tanh(u) "
            "v = Mul(t, half) w = Add(half, v) h = Mul(w, z)",
        ),
    ],
)
def test_activations_however_they_are_spelled(name, body):
    model = model_of(f"z = Gemm(x, A, a) {body} o = MatMul(h, B) y = Softmax(o)")
    network = loaded(model)
    assert network.activations == (name, "softmax")
    assert_as_onnx(network, model)


NO_SCALE = "it is neither a constant scale nor part of a supported activation"
DOUBLINGS = " ".join(f"A{'s' * (n + 1)} = Concat<axis=1>(A{'s' * n}, A{'s' * n})" for n in range(40))
SQUARINGS = " ".join(f"z{'s' * (n + 1)} = Mul(z{'s' * n}, z{'s' * n})" for n in range(40))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"{LAYER} y = LpNormalization(z)", "LpNormalization node y: this operator is not supported"),
        (f"{LAYER} y = com.example.Relu(z)", "com.example.Relu node y: this operator is not supported"),
        (f"{LAYER} y = Tan(z)", "To load the network up to there, pass graph_output='z'"),
        ("s = Tan(x) y = MatMul(s, A)", "Export the model without this step, and apply it to x yourself"),
        (f"{LAYER} g = MatMul(x, B) s = Sigmoid(g) y = Mul(z, s)", f"Mul node y: {NO_SCALE}"),
        (f"{LAYER} b = Add(z, a) s = Sigmoid(b) y = Mul(z, s)", f"Mul node y: {NO_SCALE}"),
        (f"{LAYER} r = Mul(z, three) s = Sigmoid(r) y = Mul(z, s)", f"Mul node y: {NO_SCALE}"),
        (f"{LAYER} {SQUARINGS} y = Relu(z{'s' * 40})", f"Mul node zs: {NO_SCALE}"),
        (f"{LAYER} y = Div(one, z)", f"Div node y: {NO_SCALE}"),
        (f"{LAYER} t = Transpose(z) s = Sigmoid(t) y = Mul(z, s)", "Mul node y: its operand of shape (3, ?) does not"),
        (f"{LAYER} y = MatMul(z, z)", "MatMul node y: it joins two computed values"),
        (f"{LAYER} s = Mul(off, z) e = Erf(s) p = Mul(z, half) q = Mul(e, p) y = Add(q, p)", "Erf node e: it is no"),
        (f"{LAYER} s = Softplus(z) g = Greater(z, three) y = Where(g, z, s)", "Greater node g: it is no part"),
        (f"{LAYER} s = Softplus(z) g = Greater(z, twenty) y = Where(g, s, z)", "Greater node g: it is no part"),
        (f"{LAYER} y = PRelu(z, a)", "its slope differs between features"),
        (f"{LAYER} y = Max(z, a)", "its bound differs between features"),
        (f"{LAYER} n = Sub(a, a) y = Div(z, n)", "Div node y: it divides feature 0 by zero"),
        (f"{LAYER} n = RandomNormalLike(z) y = Add(z, n)", "RandomNormalLike node n: it draws random numbers"),
        (f"{LAYER} y, m, v = BatchNormalization<training_mode=1>(z, a, a, a, positive)", "training mode"),
        (f"{LAYER} s = Softmax(z) y = MatMul(s, B)", "Softmax must come last"),
        (f"{LAYER} s = Softmax(z) y = Gather<axis=1>(s, i1)", "Softmax must come last"),
        (f"{LAYER} y = Softmax<axis=0>(z)", "with axis 0 it is not over the features"),
        (f"{LAYER} y = ArgMax<axis=0>(z)", "with axis 0 it is not over the features"),
        (f"{LAYER} m = ReduceMean(z, i0) y = Sub(z, m)", "with axis 0 it is not over the features"),
        (f"{LAYER} y = Slice(z, i0, i1, i0)", "Slice node y: it selects among the samples"),
        (f"{LAYER} y = Slice(z, i1, i1, i1)", "Slice node y: it leaves no features"),
        (f"{LAYER} y = Concat<axis=0>(z, z)", "with axis 0 it does not join the features"),
        (f"{LAYER} s = Shape<end=1>(z) n = Cast<to=11>(s) y = Div(z, n)", "computes with the size of the batch"),
        (f"{LAYER} y = Round(z)", "it rounds something other than a probability"),
        (f"{LAYER} k = ArgMax<axis=1>(z) y = Add(k, i1)", "it computes with a chosen class or action"),
        (f"{LAYER} y = Gemm<transA=1>(z, B)", "layer B sums over the samples"),
        (f"{LAYER} y = MatMul(B, z)", "layer B sums over the samples"),
        (f"{LAYER} y = Add(z, column)", "its operand of shape (3, 1) does not fit the data, which is (?, 3)"),
        ("y = Gemm<transB=1>(A, x, a)", "its operand of shape (3,) does not fit the data, which is (3, ?)"),
        (f"{LAYER} y = MatMul(z, wide)", "layer wide takes 4 inputs, but layer A gives 3"),
        ("y = MatMul(x, wide)", "layer wide takes 4 inputs, but the graph's input gives 3"),
        ("y = MatMul(x, a)", "layer a: weight must be a matrix"),
        (f"{LAYER} y = Cast<to=7>(z)", "Cast node y: it rounds the data to int64"),
        (f"{LAYER} t = Constant<value=bool {{1}}>() y = Dropout(z, half, t)", "training mode"),
        (f"{LAYER} y = Flatten<axis=0>(z)", "Flatten node y: it turns (?, 3) into (1, ?)"),
        (f"{LAYER} s = Constant<value_ints=[3, -1]>() y = Reshape(z, s)", "it turns (?, 3) into (3, ?)"),
        (f"{LAYER} r = Reshape(z, last) y = Softmax(r)", "Reshape node r: it turns (?, 3) into (?,)"),
        ("w = MatMul(A, B) y = MatMul(x, w)", "MatMul node w: it computes on constants alone"),
        (f"{DOUBLINGS} y = MatMul(x, A{'s' * 40})", "uses its constants more than 100 times over"),
        ("y = MatMul(x, absent)", "it reads absent"),
        ("y = MatMul(x)", "MatMul node y: it is malformed"),
        ("y = Identity(x)", "no dense layer"),
        ("s = ReduceSum(x, i0) y = Mul(column, s)", "no dense layer"),
    ],
    ids=lambda text: text[-32:],
)
def test_graphs_that_are_not_mlps(body, message):
    with pytest.raises(InputError, match=re.escape(message)):
        loaded(model_of(body))


@pytest.mark.parametrize(
    ("body", "opset", "signature", "message"),
    [
        (
            "y = MatMul(x, w)",
            20,
            "(float[N, 3] x, float[3, 3] w) => (float y)",
            "one input, but the graph uses 2 (x, w)",
        ),
        (f"{LAYER} y = Add(z, column)", 20, "(float[3, 3] x) => (float y)", "shape (3, 1) differs between samples"),
        ("m = ReduceMean(x, i1) y = MatMul(m, A)", 20, "(float[N, T, 3] x) => (float y)", "axis 1 it is not over"),
        ("y = Conv(x, kernel)", 20, "(float[N, 1, 2, 3] x) => (float y)", "only if its kernel covers the whole sample"),
        (f"{LAYER} y = Softmax(z)", 11, "(float[N, 5, 3] x) => (float y)", "with axis 1 it is not over the features"),
        (f"{LAYER} y = Flatten(z)", 20, "(float[N, 5, 3] x) => (float y)", "it turns (?, 5, 3) into (?, 15)"),
        ("t = Transpose(x) y = MatMul(t, A)", 20, "(float[3, 3, 3] x) => (float y)", "sums over the samples"),
        ("y = MatMul(A, x)", 20, "(float[3, 3, 3] x) => (float y)", "sums over the samples"),
        ("y = MatMul(x, A)", 5, "(float[N, 3] x) => (float y)", "it has opset 5"),
    ],
    ids=lambda value: str(value)[-24:],
)
def test_inputs_outputs_and_opsets_that_do_not_fit(body, opset, signature, message):
    with pytest.raises(InputError, match=re.escape(message)):
        loaded(model_of(body, opset, signature))


@pytest.mark.parametrize("shape", ["3", "N, F"])
def test_an_input_that_is_one_sample_or_has_no_sizes(shape):
    model = model_of(f"{LAYER} b = Add(z, a) y = Softmax(b)", signature=f"(double[{shape}] x) => (double[{shape}] y)")
    assert_as_onnx(loaded(model), model)


def test_a_tensor_with_too_few_bytes_is_named():
    model = model_of("y = MatMul(x, A)")
    model.graph.initializer[0].raw_data = bytes(64)
    with pytest.raises(InputError, match=re.escape("tensor A of shape (3, 3) cannot be read")):
        loaded(model)


def test_a_constant_that_is_no_tensor_and_a_location_that_is_no_text(tmp_path):
    with pytest.raises(InputError, match=re.escape("tensor w of shape () cannot be read")):
        loaded(model_of("w = Constant<value=1>() y = MatMul(x, w)"))
    model = model_of("y = MatMul(x, A)")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "elsewhere")
    (tmp_path / "a.onnx").write_bytes(model.SerializeToString().replace(b"elsewhere", b"else\xffhere"))
    with pytest.raises(InputError, match=r"tensor A is stored in .* but there is no such file"):
        read_network(tmp_path / "a.onnx")
