"""ONNX's elementwise operators and Softmax: a scale, a shift, an activation, or a step of a spelled-out function."""

import math
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats import formulas
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.formulas import Formula, added, applied, constant, multiplied
from numba_nn.mlp.formats.onnx_activations import ACTIVATIONS, PLAIN, activated, uniform
from numba_nn.mlp.formats.onnx_constants import compact, listed, real
from numba_nn.mlp.formats.onnx_file import OnnxNode
from numba_nn.mlp.formats.onnx_layout import broadcast
from numba_nn.mlp.formats.onnx_norms import spelled_norm
from numba_nn.mlp.formats.onnx_signal import Refusal, Shape, Signal, refusal_among, shown

_ARITHMETIC = ("Add", "Sum", "Sub", "Neg", "Mul", "Div")
_STEPS = ("Pow", "Sqrt", "Reciprocal", "Erf", "Erfc", "Log", "Greater", "Where", "ReduceLogSumExp")  # of a formula
ELEMENTWISE = (*_ARITHMETIC, *_STEPS, *ACTIVATIONS)

_EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7}
_LARGEST_FORMULA = 32  # far more than any activation, and it stops repeated squaring from filling the memory
_SPELLINGS_KEPT = 16  # more than the steps of any activation
_SOFTPLUS_IS_LINEAR = 15  # from here on, softplus(u) rounds to u in float32


def shifted(signal: Signal, shift: NDArray[Any], factor: float = 1.0) -> Signal:
    signal = _spread(signal, shift.shape)
    entries = factor * _per_feature(signal, shift)
    return _with(signal, signal.mapped(lambda features: features.shifted(entries)))


def times(signal: Signal, scale: NDArray[Any]) -> Signal:
    signal = _spread(signal, scale.shape)
    entries = _per_feature(signal, scale)
    return _with(signal, signal.mapped(lambda features: features.scaled(entries)))


def elementwise(node: OnnxNode, *given: Any) -> Signal:
    operands = _aligned(node, given)
    signals = [operand for operand in operands if isinstance(operand, Signal)]
    dtypes = [operand.dtype.name for operand in operands if isinstance(operand, np.ndarray)]
    tolerance = max([signal.tolerance for signal in signals] + [_EPSILON.get(dtype, 0) for dtype in dtypes])
    shape = signals[0].shape
    sample_shape = signals[0].sample_shape
    if node.operator in ("Softmax", "LogSoftmax", "ReduceLogSumExp"):
        axes = _normalised_axes(node, *operands)
        signals[0].require_features(axes)
        if node.operator == "ReduceLogSumExp":
            shape = tuple(1 if axis in axes or axis - len(shape) in axes else n for axis, n in enumerate(shape))
            sample_shape = (1,) * len(shape)

    spellings = _spellings(node, operands, tolerance)
    recognised = _spelled(spellings, math.prod(sample_shape), tolerance) or spelled_norm(node, operands)
    features = recognised or _features(node, operands, bool(spellings))
    return Signal(shape=shape, sample_shape=sample_shape, features=features, spellings=spellings, tolerance=tolerance)


def _with(signal: Signal, features: Affine | Refusal) -> Signal:
    return Signal(shape=signal.shape, sample_shape=signal.sample_shape, features=features)


def _spread(signal: Signal, shape: Shape) -> Signal:
    if any(1 not in sizes and sizes[0] != sizes[1] for sizes in zip(signal.shape[::-1], shape[::-1], strict=False)):
        raise InputError(f"its operand of shape {shown(shape)} does not fit the data, which is {shown(signal.shape)}")
    return broadcast(signal, shape)


def _per_feature(signal: Signal, array: NDArray[Any]) -> NDArray[np.float64]:
    entries = real(compact(array))
    entries = entries.reshape((1,) * (len(signal.shape) - entries.ndim) + entries.shape)
    first = entries[tuple(slice(size) for size in signal.sample_shape)]
    if not np.array_equal(entries, np.broadcast_to(first, entries.shape), equal_nan=True):
        raise InputError(f"its constant of shape {shown(array.shape)} differs between samples")
    return np.broadcast_to(first, signal.sample_shape).ravel()


def _aligned(node: OnnxNode, given: tuple[Any, ...]) -> list[Any]:
    """Returns the operands, with the data broadcast to the result's shape."""
    operands = list(given)
    if node.operator == "ReduceLogSumExp":
        return operands
    if node.attributes.get("broadcast") and "axis" in node.attributes:  # before opset 7
        a, b = operands
        operands[1] = b.reshape(b.shape + (1,) * (len(a.shape) - node.attributes["axis"] % len(a.shape) - b.ndim))
    shapes = [operand.shape for operand in operands if operand is not None]
    for index, operand in enumerate(operands):
        if isinstance(operand, Signal):
            operands[index] = reduce(_spread, shapes, operand)
            if operand.width == 1:  # a total over the features, for each
                operands[index] = replace(operands[index], spellings=operand.spellings)
    if len({operand.sample_shape for operand in operands if isinstance(operand, Signal)}) > 1:
        raise InputError("it joins the features of one value to the samples of another")
    return operands


def _normalised_axes(node: OnnxNode, signal: Signal, operand: NDArray[Any] | None = None) -> list[int]:
    rank = len(signal.shape)
    if node.operator == "ReduceLogSumExp":
        axes = listed(node, "axes", operand)
        if not axes or not node.attributes.get("keepdims", 1):
            raise InputError("it is no part of a supported activation")
        return axes
    if node.opset >= 13:
        return [node.attributes.get("axis", -1)]
    return list(range(rank))[node.attributes.get("axis", 1) :] or [rank - 1]


def _spelled(spellings: dict[Affine, Formula], width: int, tolerance: float) -> Affine | None:
    for z, formula in spellings.items():
        if z.width == width and (name := formulas.spelled(formula, tolerance)):
            return z.activated(name)
    return None


def _features(node: OnnxNode, operands: list[Any], has_formula: bool) -> Affine | Refusal:
    if node.operator == "Where" and has_formula:  # the only one that has a formula is a softplus
        return operands[2].features
    if refusal := refusal_among(operands):
        return refusal
    try:
        if node.operator in _ARITHMETIC:
            return _arithmetic(node.operator, operands)
        if node.operator in ACTIVATIONS:
            return activated(node, operands)
    except InputError as error:
        return Refusal(node, str(error))
    return Refusal(node, "it is no part of a supported activation or norm")


def _arithmetic(operator: str, operands: list[Any]) -> Affine:
    signal, *others = (operand for operand in operands if isinstance(operand, Signal))
    values: list[Any] = [each.features if isinstance(each, Signal) else _per_feature(signal, each) for each in operands]
    if operator in ("Mul", "Div"):
        a, b = values
        if others or (operator == "Div" and isinstance(b, Affine)):
            raise InputError("it is neither a constant scale nor part of a supported activation")
        if operator == "Mul":
            return a.scaled(b) if isinstance(a, Affine) else b.scaled(a)
        if not b.all():
            raise InputError(f"it divides feature {np.flatnonzero(b == 0)[0]} by zero")
        return a.scaled(1 / b)
    if operator in ("Sub", "Neg"):
        values[-1] = values[-1].scaled(-1) if isinstance(values[-1], Affine) else -values[-1]
    total = reduce(Affine.plus, (value for value in values if isinstance(value, Affine)))
    return total.shifted(sum(value for value in values if not isinstance(value, Affine)))


def _spellings(node: OnnxNode, operands: list[Any], tolerance: float) -> dict[Affine, Formula]:
    """Returns the node's formula in terms of each earlier value that all of its operands are functions of."""
    known = [each.formulas() for each in operands if isinstance(each, Signal)]
    spellings = {}
    for z in list(known[0])[-_SPELLINGS_KEPT:]:
        if all(z in other for other in known):
            remaining = iter(known)
            terms = [next(remaining)[z] if isinstance(each, Signal) else uniform(each) for each in operands]
            formula = _formula(node, terms, tolerance)
            if formula and formulas.size(formula) <= _LARGEST_FORMULA:
                spellings[z] = formula
    return spellings


def _formula(node: OnnxNode, terms: list[Any], tolerance: float) -> Formula | None:
    """Returns the formula of one node. A term is a formula, a number, or None for any other constant."""
    parts = [constant(term) if isinstance(term, float) else term for term in terms]
    minus = constant(-1)
    match node.operator, terms:
        case "ReduceLogSumExp", [tuple(u), *_]:
            return applied("log_sum_exp", u)
        case _ if None in terms:
            return None
        case "Add" | "Sum", _:
            return added(*parts)
        case "Sub" | "Neg", _:
            return added(*parts[:-1], multiplied(minus, parts[-1]))
        case "Mul", [_, _]:
            return multiplied(*parts)
        case "Div", [tuple(u), float(divisor)] if divisor:
            return multiplied(u, constant(1 / divisor))
        case "Pow", [tuple(u), 1 | 2 | 3 as power]:
            return multiplied(*[u] * int(power))
        case ("Sqrt", [tuple(u)]) | ("Pow", [tuple(u), 0.5]):
            return applied("sqrt", u)
        case "Pow", [tuple(u), -0.5]:
            return applied("rsqrt", u)
        case ("Reciprocal", [tuple(u)]) | ("Pow", [tuple(u), -1]):
            return formulas.inverse(u)
        case "Div", [float(), tuple(u)] if reciprocal := formulas.inverse(u):
            return multiplied(parts[0], reciprocal)
        case "Erfc", [tuple(u)]:
            return added(constant(1), applied("erf", multiplied(minus, u)))
        case "Erf" | "Log", [tuple(u)]:
            return applied(node.operator.lower(), u)
        case "Greater", [tuple(u), float(threshold)] if threshold >= _SOFTPLUS_IS_LINEAR:
            return applied("large", u)
        case "Where", [tuple(condition), tuple(above), tuple(below)]:
            return below if formulas.is_guarded_softplus(condition, above, below, tolerance) else None
        case operator, [tuple(u)] if operator in PLAIN:
            return applied(PLAIN[operator], u)
    return None
