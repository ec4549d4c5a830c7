"""ONNX's operators that move, select or join entries. They may do so within a sample, but not between samples."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.folding import Affine, stacked
from numba_nn.mlp.formats.onnx_constants import listed, new_shape, slices
from numba_nn.mlp.formats.onnx_file import OPEN, OnnxNode
from numba_nn.mlp.formats.onnx_signal import Refusal, Shape, Signal, refusal_among, shown

_FLOATS = ("float16", "bfloat16", "float32", "float64")


def rearranged(signal: Signal, places: NDArray[Any], shape: Shape) -> Signal:
    """Returns the signal whose samples have the features at `places`."""
    if not places.size:
        raise InputError("it leaves no features")
    if np.array_equal(places.ravel(), np.arange(signal.width)):
        return replace(signal, shape=shape, sample_shape=places.shape)
    return Signal(shape=shape, sample_shape=places.shape, features=signal.mapped(lambda each: each.picked(places)))


def broadcast(signal: Signal, shape: Shape) -> Signal:
    """Broadcasts a signal to a shape. The axes that grow hold features."""
    shape = np.broadcast_shapes(signal.shape, shape)
    new_axes = (1,) * (len(shape) - len(signal.shape))
    sizes = zip(shape, new_axes + signal.shape, new_axes + signal.sample_shape, strict=True)
    sample_shape = tuple(own if size == before else size for size, before, own in sizes)
    if max(sample_shape, default=0) >= OPEN:
        raise InputError(f"it turns {shown(signal.shape)} into {shown(shape)}, which mixes the samples")
    CPU.require(64 * math.prod(sample_shape), "a sample")
    return rearranged(signal, np.broadcast_to(signal.places, sample_shape), shape)


def reshaped(signal: Signal, shape: Shape) -> Signal:
    if shape == signal.shape:
        return signal
    fixes_the_batch = max(shape, default=0) < OPEN <= max(signal.shape, default=0)
    if fixes_the_batch or math.prod(shape) == math.prod(signal.shape):
        counts = [signal.counts_samples(axis) for axis, size in enumerate(signal.shape) if size > 1]
        for cut in range(len(shape) + 1):
            if counts == sorted(counts, reverse=True) and math.prod(shape[cut:]) == signal.width:  # samples in rows
                return replace(signal, shape=shape, sample_shape=(1,) * cut + shape[cut:])
            if counts == sorted(counts) and math.prod(shape[:cut]) == signal.width:  # samples in columns
                return replace(signal, shape=shape, sample_shape=shape[:cut] + (1,) * (len(shape) - cut))
    raise InputError(f"it turns {shown(signal.shape)} into {shown(shape)}, which is not (batch, features)")


def _transposed(node: OnnxNode, signal: Signal) -> Signal:
    order = node.attributes.get("perm", range(len(signal.shape))[::-1])
    sample_axes = [axis for axis in order if signal.counts_samples(axis)]
    if sample_axes != sorted(sample_axes):
        raise InputError("it changes the order of the samples")
    return rearranged(signal, signal.places.transpose(order), tuple(signal.shape[axis] for axis in order))


def _taken(signal: Signal, indices: NDArray[Any], axis: int) -> Signal:
    if signal.counts_samples(axis):
        raise InputError(f"it selects among the samples, along axis {axis}")
    axis %= len(signal.shape)
    CPU.require(64 * indices.size * signal.width // signal.shape[axis], "a sample")
    shape = (*signal.shape[:axis], *indices.shape, *signal.shape[axis + 1 :])
    return rearranged(signal, np.asarray(signal.places.take(indices, axis)), shape)


def _gathered(node: OnnxNode, signal: Signal, indices: NDArray[Any]) -> Signal:
    if node.operator == "Gather":
        return _taken(signal, indices, node.attributes.get("axis", 0))
    if node.operator != "GatherND":  # the columns of a scikit-learn pipeline
        return _taken(signal, indices.ravel(), -1)
    if indices.shape[-1] != 1 or node.attributes.get("batch_dims"):
        raise InputError("it may select along one axis only")
    return _taken(signal, indices[..., 0], 0)


def _sliced(node: OnnxNode, signal: Signal, *bounds: NDArray[Any] | None) -> Signal:
    for axis, index in enumerate(slices(node, len(signal.shape), *bounds)):
        everything = range(signal.shape[axis])
        if everything[index] != everything:
            signal = _taken(signal, np.arange(signal.sample_shape[axis])[index], axis)
    return signal


def _split(node: OnnxNode, signal: Signal, operand: NDArray[Any] | None = None) -> list[Signal]:
    axis = node.attributes.get("axis", 0)
    count = len(node.outputs)
    size = signal.sample_shape[axis]
    sizes = listed(node, "split", operand)
    cuts = np.cumsum(sizes or [-(-size // count)] * count)[:-1]
    if sizes and (sum(sizes), len(sizes)) != (signal.shape[axis], count):
        raise InputError(f"its sizes {sizes} do not cut {shown(signal.shape)} into {count} along axis {axis}")
    return [_taken(signal, indices, axis) for indices in np.split(np.arange(size), cuts)]


def joined(node: OnnxNode, *parts: Any) -> Signal | Refusal:
    if not all(isinstance(part, Signal) for part in parts):
        raise InputError("it joins the data to a constant")
    if refusal := refusal_among(parts):
        return refusal
    axis = node.attributes["axis"] % len(parts[0].shape)
    others = {part.shape[:axis] + part.shape[axis + 1 :] for part in parts}
    if len(others) > 1 or any(part.counts_samples(axis) for part in parts):
        raise InputError(f"with axis {axis} it does not join the features of each sample")
    starts = np.cumsum([0, *(part.width for part in parts)])
    if starts[-1] >= OPEN:
        raise InputError(f"it gives {starts[-1]:,} features")
    places = np.concatenate([start + part.places for start, part in zip(starts, parts, strict=False)], axis)
    shape = (*parts[0].shape[:axis], places.shape[axis], *parts[0].shape[axis + 1 :])
    features: Affine = stacked([part.features for part in parts]).picked(places)
    return Signal(shape=shape, sample_shape=places.shape, features=features)


def _passed(node: OnnxNode, signal: Signal, *others: Any) -> Signal:
    """Handles the operators that leave the values as they are."""
    is_training = node.opset < 7 and not node.attributes.get("is_test")
    if node.operator == "Dropout" and (is_training or (len(others) > 1 and others[1])):
        raise InputError("it is in training mode; call model.eval() before the export")
    if node.operator == "Cast" and node.attributes["to"].name not in _FLOATS:
        raise InputError(f"it rounds the data to {node.attributes['to']}")
    return signal


RESHAPES = "Reshape", "Flatten", "Squeeze", "Unsqueeze"
# Each takes the node, the data, and constants.
LAYOUT: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(["Identity", "Dropout", "Cast", "ai.onnx.ml.ZipMap"], _passed),
    **dict.fromkeys(RESHAPES, lambda node, signal, *sizes: reshaped(signal, new_shape(node, signal.shape, *sizes))),
    **dict.fromkeys(["Gather", "GatherND", "ai.onnx.ml.ArrayFeatureExtractor"], _gathered),
    "Expand": lambda _, signal, shape: broadcast(signal, tuple(shape.tolist())),
    "Transpose": _transposed,
    "Slice": _sliced,
    "Split": _split,
}
