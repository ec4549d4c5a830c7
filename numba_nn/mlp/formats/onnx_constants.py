"""ONNX nodes that compute on constants alone, such as sqrt(variance + eps) or the sizes of a Reshape."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.onnx_file import OPEN, OnnxNode


def compact(array: NDArray[Any]) -> NDArray[Any]:
    """Drops the repeats of a broadcast view, such as a constant that is as long as an open batch."""
    return np.asarray(array[tuple(slice(None if stride else 1) for stride in array.strides)])


def real(array: NDArray[Any]) -> NDArray[np.float64]:
    """Converts to float64, which holds every ONNX float type exactly."""
    if array.dtype.kind in "cOSU":
        raise InputError(f"its constant must be real numbers, not of dtype {array.dtype}")
    return array.astype(np.float64)


def listed(node: OnnxNode, name: str, operand: NDArray[Any] | None = None) -> list[int] | None:
    """Reads integers that are an attribute in early opsets, and an operand in later ones."""
    given = node.attributes.get(name, operand)
    return None if given is None else np.ravel(given).tolist()


def slices(node: OnnxNode, rank: int, *operands: NDArray[Any] | None) -> tuple[slice, ...]:
    """Returns a Slice node's slice for each axis."""
    given = dict(zip(("starts", "ends", "axes", "steps"), operands, strict=False))
    starts = listed(node, "starts", given.get("starts"))
    ends = listed(node, "ends", given.get("ends"))
    axes = listed(node, "axes", given.get("axes"))
    steps = listed(node, "steps", given.get("steps"))
    if starts is None or ends is None:
        raise ValueError("it lacks starts or ends")
    index = [slice(None)] * rank
    for axis, *bounds in zip(axes or range(len(starts)), starts, ends, steps or [1] * len(starts), strict=True):
        index[axis] = slice(*bounds)
    return tuple(index)


def new_shape(node: OnnxNode, shape: tuple[int, ...], operand: NDArray[Any] | None = None) -> tuple[int, ...]:
    """Returns the shape after a Reshape, Flatten, Squeeze or Unsqueeze."""
    if node.operator == "Flatten":
        axis = node.attributes.get("axis", 1)
        return math.prod(shape[:axis]), math.prod(shape[axis:])
    if node.operator == "Reshape":
        copies = not node.attributes.get("allowzero")
        sizes = [shape[axis] if copies and not n else n for axis, n in enumerate(listed(node, "shape", operand) or [])]
        rest = math.prod(shape) // max(1, math.prod(size for size in sizes if size != -1))
        return tuple(rest if size == -1 else size for size in sizes)
    axes = listed(node, "axes", operand)
    nothing = np.broadcast_to(False, shape)
    if node.operator == "Squeeze":
        return nothing.squeeze(tuple(axes) if axes else None).shape
    return np.expand_dims(nothing, tuple(axes or ())).shape


def _reshaped(node: OnnxNode, array: NDArray[Any], operand: NDArray[Any] | None = None) -> NDArray[Any]:
    return array.reshape(new_shape(node, array.shape, operand))


def _constant(node: OnnxNode) -> NDArray[Any]:
    ((name, value),) = node.attributes.items()
    return np.asarray(value, np.float32 if name.startswith("value_float") else None)


def _filled(node: OnnxNode, shape: NDArray[Any]) -> NDArray[Any]:
    return np.broadcast_to(node.attributes.get("value", np.float32(0)).reshape(()), shape.tolist())


def _expanded(node: OnnxNode, array: NDArray[Any], shape: NDArray[Any]) -> NDArray[Any]:
    return np.broadcast_to(array, np.broadcast_shapes(array.shape, tuple(shape.tolist())))


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    entries = compact(array)
    if entries.dtype.kind == "i" and dtype.kind != "i" and (entries >= OPEN).any():
        raise InputError("it computes with the size of the batch, but an MLP treats each sample alone")
    return np.broadcast_to(entries.astype(dtype), array.shape)


def _quotient(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    """Divides as ONNX does: integers are rounded towards zero."""
    return (a - np.fmod(a, b)) // b if a.dtype.kind in "iu" else a / b


def _clipped(node: OnnxNode, array: NDArray[Any], low: Any = None, high: Any = None) -> NDArray[Any]:
    return np.clip(array, node.attributes.get("min", low), node.attributes.get("max", high))


def _on_entries(function: Callable[..., Any]) -> Callable[..., NDArray[Any]]:
    def on_entries(node: OnnxNode, *arrays: NDArray[Any]) -> NDArray[Any]:
        if len(arrays) != getattr(function, "nin", len(arrays)) or "axis" in node.attributes:
            raise InputError("this form of it is not supported on constants; export with constant folding")
        return np.broadcast_to(function(*map(compact, arrays)), np.broadcast_shapes(*(a.shape for a in arrays)))

    return on_entries


_ENTRYWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": _quotient,
    "Pow": lambda a, b: np.power(a, b).astype(a.dtype),
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Abs": np.abs,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Exp": np.exp,
    "Log": np.log,
    "Equal": np.equal,
    "Less": np.less,
    "Greater": np.greater,
    "Where": np.where,
}
# Each takes the node and its operands.
ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Expand": _expanded,
    "Clip": _clipped,
    "Mod": lambda node, a, b: _on_entries(np.fmod if node.attributes.get("fmod") else np.mod)(node, a, b),
    "Identity": lambda _, array: array,
    "Cast": lambda node, array: _cast(array, node.attributes["to"]),
    "CastLike": lambda _, array, like: _cast(array, like.dtype),
    "Transpose": lambda node, array: array.transpose(node.attributes.get("perm")),
    "Gather": lambda node, array, indices: array.take(indices, node.attributes.get("axis", 0)),
    "Slice": lambda node, array, *bounds: array[slices(node, array.ndim, *bounds)],
    "Concat": lambda node, *arrays: np.concatenate(arrays, node.attributes["axis"]),
    "ReduceProd": lambda node, array, axes=None: array.prod(
        tuple(listed(node, "axes", axes) or range(array.ndim)), keepdims=bool(node.attributes.get("keepdims", 1))
    ),
    **dict.fromkeys(["Reshape", "Flatten", "Squeeze", "Unsqueeze"], _reshaped),
    **{operator: _on_entries(function) for operator, function in _ENTRYWISE.items()},
}


def entries_used(node: OnnxNode, operands: list[Any]) -> int:
    """Bounds the size of a node's result. A few nodes that each join a constant to itself would fill any memory."""
    operands = [operand for operand in operands if operand is not None]
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    if node.operator not in ON_CONSTANTS and len(arrays) == len(operands):
        return 0
    if node.operator in (*_ENTRYWISE, "Mod") and len(arrays) == len(operands):
        return math.prod(np.broadcast_shapes(*(compact(array).shape for array in arrays)))
    if len(arrays) < len(operands) or node.operator in ("Shape", "Identity", "Expand", "Cast", "CastLike"):
        return sum(compact(array).size for array in arrays)
    sizes = [array.size for array in arrays]
    if node.operator == "Gather" and len(arrays) == 2:
        return sizes[0] // max(arrays[0].shape[node.attributes.get("axis", 0)], 1) * sizes[1]
    return sum(sizes)
