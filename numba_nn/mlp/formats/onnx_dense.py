"""ONNX's dense layers, and the other operators that mix or normalise the features of a sample."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number
from numba_nn.mlp.formats.folding import Affine
from numba_nn.mlp.formats.formulas import averaged, constant, multiplied
from numba_nn.mlp.formats.onnx_activations import attribute
from numba_nn.mlp.formats.onnx_constants import listed, real
from numba_nn.mlp.formats.onnx_elementwise import elementwise, shifted, times
from numba_nn.mlp.formats.onnx_file import OnnxNode
from numba_nn.mlp.formats.onnx_layout import reshaped
from numba_nn.mlp.formats.onnx_signal import Signal, require_constants, shown


def _product(node: OnnxNode, a: Any, b: Any, c: Any = None) -> Signal:
    """Gemm is alpha A B + beta C, and MatMul is A B."""
    transpose_a = bool(node.attributes.get("transA"))
    transpose_b = bool(node.attributes.get("transB"))
    data_first = isinstance(a, Signal)
    signal, matrix = (a, b) if data_first else (b, a)
    require_constants(matrix)
    name = str(node.inputs[data_first]).removesuffix(".weight")
    if matrix.ndim != 2:
        raise InputError(f"layer {name}: weight must be a matrix, but its shape is {matrix.shape}")
    alpha = node.attributes.get("alpha", 1.0)
    if alpha != 1 or matrix.dtype not in (np.float32, np.float64):  # a large one is slow to copy
        matrix = alpha * real(matrix)
    # With the data first, the product is x @ W.T and a sample is a row. Otherwise it is W @ x, and a column.
    weight = (matrix if transpose_b else matrix.T) if data_first else (matrix.T if transpose_a else matrix)
    reads_columns = transpose_a if data_first else not transpose_b

    axis = len(signal.shape) - (2 if reads_columns and len(signal.shape) > 1 else 1)
    if signal.counts_samples(axis):
        raise InputError(f"layer {name} sums over the samples, not over the features of one")
    if signal.shape[axis] != signal.width:
        raise InputError(f"layer {name} takes only some of the features of a sample in {shown(signal.shape)}")
    samples = [*signal.shape[:axis], *signal.shape[axis + 1 :]]
    place = len(samples) if data_first else max(len(samples) - 1, 0)
    result = Signal(
        shape=(*samples[:place], len(weight), *samples[place:]),
        sample_shape=(*[1] * place, len(weight), *[1] * (len(samples) - place)),
        features=signal.mapped(lambda features: _through(features, name, weight)),
    )
    beta = node.attributes.get("beta", 1.0)
    if isinstance(c, Signal):
        return elementwise(node._replace(operator="Add", attributes={}), result, times(c, np.array(beta)))
    return result if c is None else shifted(result, c, beta)


def _convolution(node: OnnxNode, signal: Signal, kernel: NDArray[Any], bias: NDArray[Any] | None = None) -> Signal:
    """MATLAB writes a dense layer as a convolution whose kernel covers the whole sample."""
    require_constants(kernel, bias)
    is_padded = any(node.attributes.get("pads", ())) or node.attributes.get("auto_pad", b"").startswith(b"SAME")
    if is_padded or not kernel.shape[1:] == signal.shape[1:] == signal.sample_shape[1:] or signal.sample_shape[0] > 1:
        raise InputError("it is a dense layer only if its kernel covers the whole sample, with no padding")
    name = str(node.inputs[1]).removesuffix(".weight")
    weight = real(kernel).reshape(len(kernel), -1)
    channels = (len(weight), *[1] * (kernel.ndim - 2))
    result = Signal(
        shape=(signal.shape[0], *channels),
        sample_shape=(1, *channels),
        features=signal.mapped(lambda features: _through(features, name, weight)),
    )
    return result if bias is None else shifted(result, bias.reshape(channels))


def _through(features: Affine, name: str, weight: NDArray[Any]) -> Affine:
    if weight.shape[1] != features.width:
        before = features if features.is_dense or not features.source else features.source.preactivation
        source = f"layer {before.name}" if before.is_dense or before.source else "the graph's input"
        raise InputError(f"layer {name} takes {weight.shape[1]} inputs, but {source} gives {features.width}")
    if not weight.size:
        raise InputError(f"layer {name} has no outputs")
    return features.through(name, weight)


def _batch_normalization(node: OnnxNode, signal: Signal, *parameters: NDArray[Any]) -> Signal:
    """gamma (x - mean) / sqrt(variance + epsilon) + beta, for each channel on axis 1."""
    require_constants(*parameters)
    is_test = node.opset >= 7 or node.attributes.get("is_test")
    if node.attributes.get("training_mode") or any(node.outputs[1:]) or not is_test:
        raise InputError("it is in training mode; call model.eval() before the export")
    rank = len(signal.shape)
    gamma, beta, mean, variance = (real(p).reshape(p.shape + (1,) * (rank - 1 - p.ndim)) for p in parameters)
    scale = gamma / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    return shifted(times(shifted(signal, -mean), scale), beta)


def _norm(node: OnnxNode, signal: Signal, weight: NDArray[Any], bias: NDArray[Any] | None = None) -> Signal:
    """LayerNormalization or RMSNormalization, over the axes from `axis` on."""
    require_constants(weight, bias)
    axes = range(len(signal.shape))
    signal.require_features(list(axes[axes[node.attributes.get("axis", -1)] :]))
    norm = "layer_norm" if node.operator == "LayerNormalization" else "rms_norm"
    eps = number(attribute(node, "epsilon", 1e-5), "its epsilon", 0)
    features = signal.mapped(lambda z: z.normalised(norm, eps))
    result = times(Signal(shape=signal.shape, sample_shape=signal.sample_shape, features=features), weight)
    return result if bias is None else shifted(result, bias)


def _scaler(node: OnnxNode, signal: Signal) -> Signal:
    """(x - offset) scale."""
    offset = np.array(node.attributes.get("offset", 0.0))
    scale = np.array(node.attributes.get("scale", 1.0))
    return times(shifted(signal, -offset), scale)


def _sum(node: OnnxNode, signal: Signal, operand: NDArray[Any] | None = None) -> Signal:
    """Sums or averages the features of a sample, as a duelling Q-network and a spelled-out norm do."""
    axes = listed(node, "axes", operand)
    if not axes and node.attributes.get("noop_with_empty_axes"):
        return signal
    axes = [axis % len(signal.shape) for axis in axes or range(len(signal.shape))]
    signal.require_features(axes)
    is_mean = node.operator == "ReduceMean"
    scale = 1 / signal.width if is_mean else 1.0
    count = constant(1 if is_mean else signal.width)
    known = {z: formula for z, formula in signal.formulas().items() if z.width == signal.width}
    result = Signal(
        shape=tuple(1 if axis in axes else size for axis, size in enumerate(signal.shape)),
        sample_shape=(1,) * len(signal.shape),
        features=signal.mapped(lambda features: features.summed().scaled(scale)),
        spellings={z: multiplied(count, averaged(formula)) for z, formula in known.items()},
    )
    if node.attributes.get("keepdims", 1):
        return result
    return reshaped(result, tuple(size for axis, size in enumerate(signal.shape) if axis not in axes))


# Each takes the node and its operands.
LAYERS: dict[str, Callable[..., Signal]] = {
    "Gemm": _product,
    "MatMul": _product,
    "Conv": _convolution,
    "BatchNormalization": _batch_normalization,
    "LayerNormalization": _norm,
    "RMSNormalization": _norm,
    "ai.onnx.ml.Scaler": _scaler,
    "ReduceSum": _sum,
    "ReduceMean": _sum,
}
