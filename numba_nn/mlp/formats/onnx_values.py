"""Symbolic evaluation of an ONNX graph: each node in turn gives a constant, a Signal, a Decision or a Refusal."""

from typing import Any

import numpy as np

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError, first_line
from numba_nn.mlp.formats.folding import stacked
from numba_nn.mlp.formats.onnx_constants import ON_CONSTANTS, entries_used
from numba_nn.mlp.formats.onnx_dense import LAYERS
from numba_nn.mlp.formats.onnx_elementwise import ELEMENTWISE, elementwise
from numba_nn.mlp.formats.onnx_file import OnnxGraph, OnnxNode
from numba_nn.mlp.formats.onnx_layout import LAYOUT, RESHAPES, joined
from numba_nn.mlp.formats.onnx_signal import Decision, Refusal, Signal, refusal_among, require_constants

_MAX_USES = 100
_DECISIONS = ("ArgMax", "Round", "ai.onnx.ml.Binarizer")
_KEEP_A_DECISION = ("Identity", "Cast", "Expand", *RESHAPES)
_SUPPORTED = {*ON_CONSTANTS, *LAYERS, *ELEMENTWISE, *LAYOUT, *_DECISIONS, "Shape"}
_RANDOM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike", "Multinomial", "Bernoulli")


def values_of(graph: OnnxGraph, nodes: list[OnnxNode], inputs: dict[str, Any]) -> dict[str, Any]:
    values: dict[str, Any] = {**graph.constants, **inputs}
    stored = [*graph.constants.values(), *(value for node in graph.nodes for value in node.attributes.values())]
    spare = _MAX_USES * sum(value.size for value in stored if isinstance(value, np.ndarray)) + (1 << 20)
    for node in nodes:
        try:
            if missing := [name for name in node.inputs if name and name not in values]:
                raise InputError(f"it reads {missing[0]}, which is no constant, input or result of an earlier node")
            operands = [values[name] if name else None for name in node.inputs]
            used = entries_used(node, operands)
            CPU.require(16 * used, "its constants")
            if used > spare:
                raise InputError(f"the graph uses its constants more than {_MAX_USES} times over")
            spare -= used
            with np.errstate(all="ignore"):  # checked_network names what is not finite
                result = _result(node, operands)
        except InputError as error:
            result = refusal_among(map(values.get, node.inputs)) or Refusal(node, str(error))
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            result = Refusal(node, f"it is malformed ({first_line(error)})")
        if isinstance(result, list):
            values.update(zip(node.outputs, result, strict=True))
        else:
            values.update(dict.fromkeys(node.outputs, Refusal(node, "only its first result is supported")))
            values.update(dict.fromkeys(node.outputs[:1], result))
    return values


def is_one_column(node: OnnxNode, values: dict[str, Any]) -> bool:
    """Tells whether a node puts all features of all samples in one column, as skl2onnx does for a regressor."""
    operands = [values.get(name) for name in node.inputs]
    match node.operator, operands:
        case "Reshape", [Signal() as signal, np.ndarray() as sizes] if sizes.tolist() in ([-1], [-1, 1]):
            return signal.shape[-1:] == (signal.width,) and not signal.counts_samples(-1)
    return False


def _result(node: OnnxNode, operands: list[Any]) -> Any:
    operator = node.operator
    if operator in _RANDOM:
        raise InputError(
            "it draws random numbers, which an MLP does not. Export the policy's mean, "
            "which in Stable-Baselines3 is policy(observation, deterministic=True)"
        )
    if any(isinstance(operand, Decision) for operand in operands):
        return _after_decision(node, operands)
    if refusal := next((operand for operand in operands if isinstance(operand, Refusal)), None):
        return refusal
    if operator not in _SUPPORTED:
        raise InputError("this operator is not supported")
    if operator == "Shape":
        return np.array(operands[0].shape[node.attributes.get("start") : node.attributes.get("end")], np.int64)
    if not any(isinstance(operand, Signal) for operand in operands):
        if operator not in ON_CONSTANTS:
            raise InputError("it computes on constants alone; export the model with constant folding")
        return np.asarray(ON_CONSTANTS[operator](node, *operands))
    if operator in LAYERS:
        return LAYERS[operator](node, *operands)
    if operator in ELEMENTWISE:
        return elementwise(node, *operands)
    if operator == "Concat":
        return joined(node, *operands)
    if operator == "CastLike" and all(isinstance(each, Signal) or each.dtype.kind == "f" for each in operands):
        return operands[0]
    if operator in _DECISIONS:
        return _decision(node, *operands)
    if operator not in LAYOUT:
        raise InputError("this operator is supported on constants, but not on the data")
    require_constants(*operands[1:])
    return LAYOUT[operator](node, *operands)


def _decision(node: OnnxNode, signal: Signal) -> Decision | Refusal:
    scores = signal.features
    if isinstance(scores, Refusal):
        return scores
    if node.operator == "ArgMax":
        signal.require_features([node.attributes.get("axis", 0)])
    elif not scores.is_output_of("sigmoid") or node.attributes.get("threshold", 0.5) != 0.5:
        raise InputError("it rounds something other than a probability")
    return Decision(scores)


def _after_decision(node: OnnxNode, operands: list[Any]) -> Decision:
    match node.operator, operands:
        case operator, [Decision() as decision, *_] if operator in _KEEP_A_DECISION:
            return decision
        case "ai.onnx.ml.ArrayFeatureExtractor", [np.ndarray(ndim=1), Decision() as decision]:
            return decision  # the names of the classes
        case "Concat", _ if all(
            isinstance(each, Decision) and each.scores.is_output_of("softmax") for each in operands
        ):
            return Decision(
                stacked([each.scores.source.preactivation for each in operands])
            )  # the logits of several choices
    raise InputError("it computes with a chosen class or action")
