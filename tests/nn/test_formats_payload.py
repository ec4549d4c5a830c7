import json

import numpy as np
import pytest

from networks import refused
from numba_nn.mlp.formats import read_network
from numba_nn.mlp.formats.payload import read_payload
from reference.mlp import forward

TEXT = """{"layers": [
  {"in_dim": 2, "out_dim": 2, "weight": [1, 2, -3, 0.5], "bias": [0.5, 1]},
  {"in_dim": 2, "out_dim": 3, "weight": [1, 0, 0, 1, 2, -1], "bias": [0, 0, -20]}],
 "batches": [
  {"batch_size": 1, "input_dim": 2, "input": [0, 0], "expected_output": [0.5, 1, -20]},
  {"batch_size": 2, "input_dim": 2, "input": [1, 2, -1, 4], "expected_output": [5.5, 0, -9, 7.5, 6, -11]}]}"""


@pytest.fixture
def written(tmp_path):
    def written(text, encoding="utf-8", name="payload.json"):
        (tmp_path / name).write_text(text, encoding)
        return tmp_path / name

    return written


def assert_right(path):
    network, batches = read_payload(path)
    assert [x.tolist() for x, _ in batches] == [[[0, 0]], [[1, 2], [-1, 4]]]
    for x, expected in batches:
        assert x.dtype == np.float64
        got = forward(network.weights, network.biases, network.activations, x)
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_flat_lists_are_row_major_in_any_unicode_encoding(encoding, written):
    assert_right(written(TEXT, encoding))
    assert read_network(written(f"\n{TEXT}", encoding, "payload"))[0].widths == (2, 2, 3)


def test_nested_lists_and_sizes_written_as_floats(written):
    text = TEXT.replace("[1, 0, 0, 1, 2, -1]", "[[1, 0], [0, 1], [2, -1]]").replace("[1, 2, -1, 4]", "[[1,2],[-1,4]]")
    assert_right(written(text.replace('"out_dim": 3', '"out_dim": 3.0')))


def test_a_network_needs_neither_batches_nor_biases(written):
    path = written(json.dumps({"layers": json.loads(TEXT.replace(', "bias": [0.5, 1]', ""))["layers"]}))
    network, precision = read_network(path, "tanh", "softmax")
    assert (network.activations, network.biases[0].tolist(), precision) == (("tanh", "softmax"), [0, 0], None)
    with refused('the payload has no "batches"'):
        read_payload(path)


def test_a_key_that_names_another_activation_is_not_passed_over(written):
    assert_right(written(TEXT.replace('{"layers"', '{"activation": "ReLU", "layers"')))
    path = written(TEXT.replace('"out_dim": 2,', '"out_dim": 2, "activation": "tanh",'))
    with refused("""layer 0 has "activation": 'tanh'…activation="""):
        read_network(path)
    assert read_network(path, "tanh")[0].activations == ("tanh", "identity")
    with refused("""layer 1 has "activation": 'sigmoid'…output="""):
        read_network(written(TEXT.replace('"out_dim": 3,', '"out_dim": 3, "activation": "sigmoid",')))
    for entry, argument in ('"activations": ["tanh", "identity"]', "activation="), ('"output": "softmax"', "output="):
        with refused(f"the payload has…{argument}"):
            read_network(written(TEXT.replace('{"layers"', f'{{{entry}, "layers"')))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[1, 0, 0, 1, 2, -1]", "[1, 0, 0, 1, 2]", 'layer 1: "weight" has 5 numbers, but out_dim x in_dim is 3 x 2'),
        ("[1, 0, 0, 1, 2, -1]", "[[1, 0, 2], [0, 1, -1]]", 'layer 1: "weight" has shape (2, 3), but'),
        ("[1, 0, 0, 1, 2, -1]", "[[1, 0], [0, 1], [2]]", 'layer 1: "weight"…rows of different lengths'),
        ("[0, 0, -20]", "[0, 0]", 'layer 1: "bias" has 2 numbers, but out_dim is 3'),
        ("[0, 0, -20]", '[0, 0, "-20"]', 'layer 1: "bias" must be a list of numbers, but it holds "-20"'),
        ("[0, 0, -20]", "[0, null, 1]", 'layer 1: "bias"…holds null'),
        ("[0, 0, -20]", "[0, true, 1]", 'layer 1: "bias"…holds true'),
        ("[0, 0, -20]", "[0, NaN, 1]", 'layer 1: "bias"[1] is nan'),
        ("[0, 0, -20]", f"[0, {10**400}, 1]", 'layer 1: "bias"…too large'),
        ("[0, 0, -20]", "0", 'layer 1: "bias" must be a list of numbers, not 0'),
        ("[0, 0, -20]", "[0, 0, -20,]", 'not valid JSON in layer 1, at "bias"…line 3'),
        ('"bias": [0, 0', '"biases": [0, 0', """layer 1 has no "bias"; its keys are…'biases'"""),
        ('"out_dim": 3', '"out_dim": 2.5', 'layer 1: "out_dim" must be a whole number, at least 1, not 2.5'),
        ('"in_dim": 2, "out_dim": 3', '"out_dim": 3', 'layer 1 has no "in_dim"'),
        ('2, "out_dim": 2, "weight": [1, 2, -3, 0.5], "bias": [0.5, 1]', '1, "out_dim": 1, "weight": [1]', "0 gives 1"),
        ('"layers": [', '"layers": [7, ', "layer 0 must be an object, not 7"),
        ('"layers": [', '"layers": [], "old": [', '"layers" must be a list of at least one object'),
        ("[1, 2, -1, 4]", "[1, 2, -1]", 'batch 1: "input" has 3 numbers, but batch_size x input_dim is 2 x 2'),
        ("[0.5, 1, -20]", "[0.5, 1]", 'batch 0: "expected_output" has 2 numbers, but batch_size x out_dim is 1 x 3'),
        ('2, "input": [0, 0]', '1, "input": [0]', 'batch 0: "input_dim" is 1, but layer 0 takes 2'),
        (TEXT, "[1, 2]", 'must be a JSON object with "layers", not [1, 2]'),
    ],
    ids=lambda text: text[:24],
)
def test_mistakes_name_the_layer_or_batch_and_the_key(old, new, message, written):
    path = written(TEXT.replace(old, new))
    with refused(f"cannot read {path}: …{message}"):
        read_payload(path)


@pytest.mark.parametrize(
    ("end", "place"),
    [
        ("-3, 0.", 'in layer 0, at "weight"'),
        ("[0.5, 1]},", "after layer 0"),
        ("[0, 0, -", 'in layer 1, at "bias"'),
        ("[5.5, 0", 'in batch 1, at "expected_output"'),
    ],
)
def test_a_truncated_payload_names_the_place(end, place, written):
    with refused(f"the JSON is cut short {place} "):
        read_network(written(TEXT[: TEXT.index(end) + len(end)]))
