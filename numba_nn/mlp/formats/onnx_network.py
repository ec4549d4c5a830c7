"""The network that computes one of an ONNX graph's outputs."""

import re
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.onnx_file import OnnxGraph, OnnxNode
from numba_nn.mlp.formats.onnx_input import readings
from numba_nn.mlp.formats.onnx_signal import Decision, Refusal, Signal
from numba_nn.mlp.formats.onnx_values import is_one_column, values_of
from numba_nn.mlp.formats.unfolding import folded_network
from numba_nn.mlp.network import Network
from numba_nn.opening import listing

_FIRST_OPSET = 6
_ACTION_OUTPUT = re.compile(r"actions?|mean|mu", re.IGNORECASE)
_SIDE_OUTPUT = re.compile(r"values?|log_?probs?|log_?std|std", re.IGNORECASE)
_ACTION_LAYER = re.compile(r"(.*\.)?(action_net|mu)")  # in Stable-Baselines3


def onnx_network(graph: OnnxGraph, name: str | None) -> Network:
    """Returns the network for an output or any other value, by `name`. None picks the output that users expect."""
    if graph.opset < _FIRST_OPSET:
        raise InputError(f"it has opset {graph.opset}; export it with opset {_FIRST_OPSET} or later")
    if name is not None and name not in [output for node in graph.nodes for output in node.outputs]:
        raise InputError(f"graph_output is {name!r}, but no node gives that; its outputs are {_names(graph.outputs)}")
    wanted = graph.outputs if name is None else [name]
    nodes, needed = _needed(graph, wanted)
    inputs = [each for each in graph.inputs if each in needed] or list(graph.inputs)[:1]
    if len(inputs) != 1:
        advice = "; export the model with one tensor that has all the features" if inputs else ""
        raise InputError(f"an MLP has one input, but the graph uses {len(inputs)} ({_names(inputs)}){advice}")

    values = _best_reading(graph, nodes, inputs[0], wanted)
    results = {output: _result(output, nodes, values) for output in wanted}
    chosen = _expected(results)
    result = results[chosen]
    if isinstance(result, Refusal):
        node = result.node
        raise InputError(f"{node.operator} node {node.name}: {result.reason}{_advice(node, values)}")
    features = _probabilities(result.scores) if isinstance(result, Decision) else result
    if not features or not _dense_layers(features):
        raise InputError(f"no dense layer (Gemm or MatMul) leads from the input to the output {chosen}")
    return folded_network(features)


def _needed(graph: OnnxGraph, outputs: list[str]) -> tuple[list[OnnxNode], set[str]]:
    """Returns the nodes that lead to these outputs, and the names that they read."""
    nodes = []
    names = set(outputs)
    for node in reversed(graph.nodes):
        if names.intersection(filter(None, node.outputs)):
            nodes.append(node)
            names.update(node.inputs)
    return nodes[::-1], names


def _best_reading(graph: OnnxGraph, nodes: list[OnnxNode], source: str, outputs: list[str]) -> dict[str, Any]:
    """Returns the values for the first reading of the input that gives an output, or for the one that gets furthest."""
    best: dict[str, Any] = {}
    furthest = -1
    for signal in readings(graph, graph.inputs[source]):
        values = values_of(graph, nodes, {source: signal})
        results = [_result(output, nodes, values) for output in outputs]
        refused_at = [result.node.place for result in results if isinstance(result, Refusal)]
        if len(refused_at) < len(results):
            return values
        if max(refused_at) > furthest:
            best = values
            furthest = max(refused_at)
    return best


def _result(name: str, nodes: list[OnnxNode], values: dict[str, Any]) -> Affine | Decision | Refusal | None:
    """Returns what a value is, or None if it does not depend on the input."""
    for node in reversed(nodes):
        if name in node.outputs[:1] and isinstance(values[name], Refusal):
            is_passed_on = node.operator in ("Identity", "Cast") and values[name].node is not node
            if is_one_column(node, values):
                return values[node.inputs[0]].features
            if not is_passed_on or (node.operator == "Cast" and node.attributes["to"].kind != "f"):
                break
            name = node.inputs[0]
    value = values.get(name)
    if isinstance(value, Signal):
        return value.features
    return value if isinstance(value, Decision | Refusal) else None


def _expected(results: dict[str, Any]) -> str:
    """Returns the name of the only output, or of a classifier's or a policy's main one."""
    names = list(results)
    values = list(results.values())
    if len(names) == 1 or all(isinstance(value, Refusal) for value in values):  # then no choice would help
        return names[0]
    by_name = [name for name in names if _ACTION_OUTPUT.fullmatch(str(name))]
    by_layer = [name for name, value in results.items() if _ends_in_an_action_layer(value)]
    left_over = [name for name in names if not _SIDE_OUTPUT.fullmatch(str(name))]
    for found in by_name, by_layer, left_over:
        if len(found) == 1:
            return found[0]
    match values:
        case [Decision(), *others] if not any(isinstance(other, Decision) for other in others):
            return names[0]  # a label or an action, and what goes with it
        case [Affine() as scores, Decision() as decision] if decision.scores is scores:
            return names[0]
        case [_, Affine(width=1), Refusal() | None]:
            return names[0]  # actions, values and log-probabilities
    raise InputError(f"the graph has {len(names)} outputs ({_names(names)}); choose one with graph_output=")


def _ends_in_an_action_layer(value: Any) -> bool:
    if not isinstance(value, Affine):
        return False
    dense = _dense_layers(value)
    return bool(dense and _ACTION_LAYER.fullmatch(dense[-1].name))


def _probabilities(scores: Affine) -> Affine:
    """A binary classifier lists 1 - p and p. As from scikit-learn itself, the MLP gives p."""
    if scores.source and not scores.is_dense and scores.width == 2 * scores.source.preactivation.width:
        complement, probability = map(scores.picked, np.split(np.arange(scores.width), 2))
        total = complement.plus(probability)
        if probability.is_output_of("sigmoid") and not total.weight.count_nonzero() and (total.bias == 1).all():
            return probability
    return scores


def _dense_layers(features: Affine) -> list[Affine]:
    return [node for node in features.nodes() if isinstance(node, Affine) and node.is_dense]


def _advice(node: OnnxNode, values: dict[str, Any]) -> str:
    """Returns advice to add to the error for a refused node."""
    for name in node.inputs:
        value = values.get(name)
        if isinstance(value, Signal) and isinstance(value.features, Affine):
            if _dense_layers(value.features):
                return f". To load the network up to there, pass graph_output={name!r}"
            if node.operator not in ("Gemm", "MatMul"):
                return ". Export the model without this step, and apply it to x yourself"
    return ""


def _names(names: list[str]) -> str:
    return listing(list(map(str, names)))
