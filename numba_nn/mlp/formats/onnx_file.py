"""An ONNX file as plain nodes and NumPy arrays. Nothing else here touches the onnx library."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.limits import require_size
from numba_fem.runtime.files.text import text_of
from numba_nn.opening import library, raise_if_out_of_memory

# Axis i, if its size is left open, gets the size OPEN + i. Reshapes are then plain arithmetic.
OPEN = 10_000_000

# Protobuf's field numbers.
_GRAPH = 7  # in a model
_INITIALIZER = 5  # in a graph
_NAME = 8  # in a tensor


class OnnxNode(NamedTuple):
    operator: str  # with its domain, if that is not the standard one
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int
    place: int  # in the graph's order


class OnnxGraph(NamedTuple):
    nodes: list[OnnxNode]
    constants: dict[str, NDArray[Any]]
    inputs: dict[str, tuple[int, ...]]
    outputs: list[str]
    opset: int
    is_double: bool  # whether it takes float64


def parse_graph(content: bytes, folder: Path) -> OnnxGraph:
    """Parses a model. Its external data is in `folder`."""
    onnx = library("onnx")
    try:
        model = onnx.load_model_from_string(content)
    except (library("google.protobuf.message").DecodeError, UnicodeError) as error:
        raise_if_out_of_memory(error)
        raise InputError(_damage(content) or "it is not a valid ONNX file") from None
    if not model.HasField("graph") or not model.opset_import:
        raise InputError("it is cut short, or not an ONNX model: it lacks a graph or an opset")
    graph = model.graph
    tensors = [*graph.initializer, *(attribute.t for node in graph.node for attribute in node.attribute)]
    require_size(sum(_external_bytes(tensor, folder) for tensor in tensors), "its external data")
    constants = {tensor.name: _array(tensor, tensor.name, folder) for tensor in graph.initializer}
    inputs = {value.name: value.type.tensor_type for value in graph.input if value.name not in constants}
    opset = max((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), default=0)
    return OnnxGraph(
        nodes=[_node(node, place, opset, folder) for place, node in enumerate(graph.node)],
        constants=constants,
        inputs={name: _shape(tensor_type) for name, tensor_type in inputs.items()},
        outputs=[value.name for value in graph.output],
        opset=opset,
        is_double=any(tensor_type.elem_type == onnx.TensorProto.DOUBLE for tensor_type in inputs.values()),
    )


def _external_bytes(tensor: Any, folder: Path) -> int:
    """Returns how much the library will read for a tensor: the stated length, or else the rest of the file."""
    stated = {entry.key: str(entry.value) for entry in tensor.external_data}
    try:
        rest = (folder / stated["location"]).stat().st_size - int(stated.get("offset", 0))
        return max(min(rest, int(stated.get("length", rest))), 0)
    except (KeyError, OSError, ValueError):  # which `_array` explains
        return 0


def _array(tensor: Any, name: str, folder: Path) -> NDArray[Any]:
    try:
        return np.asarray(library("onnx.numpy_helper").to_array(tensor, str(folder)))
    except Exception as error:  # onnx raises its own kinds, and NumPy's
        raise_if_out_of_memory(error)
        # Protobuf gives bytes for a string that is not UTF-8.
        location = next((folder / str(entry.value) for entry in tensor.external_data if entry.key == "location"), None)
        if location and not location.exists():
            raise InputError(f"tensor {name} is stored in {location}, but there is no such file") from None
        source = f" from {location}" if location else ""
        raise InputError(
            f"tensor {name} of shape {tuple(tensor.dims)} cannot be read{source} ({first_line(error)})"
        ) from error


def _node(node: Any, place: int, opset: int, folder: Path) -> OnnxNode:
    helper = library("onnx.helper")
    operator = node.op_type if node.domain in ("", "ai.onnx") else f"{node.domain}.{node.op_type}"
    output = next(iter(node.output), "")
    try:
        attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
        if operator == "Cast":
            attributes["to"] = np.dtype(helper.tensor_dtype_to_np_dtype(attributes["to"]))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{operator} node {node.name or output} has a malformed attribute") from error
    if operator in ("Constant", "ConstantOfShape") and "value" in attributes:
        attributes["value"] = _array(node.attribute[0].t, output, folder)
    return OnnxNode(
        operator=str(operator),
        name=node.name or output,
        inputs=list(node.input),
        outputs=list(node.output),
        attributes=attributes,
        opset=opset,
        place=place,
    )


def _shape(tensor_type: Any) -> tuple[int, ...]:
    sizes = [dim.dim_value for dim in tensor_type.shape.dim] or [0, 0]
    return tuple(size if size > 0 else OPEN + axis for axis, size in enumerate(sizes))


def _damage(content: bytes) -> str | None:
    """Says where a file is cut short, which protobuf's own message does not."""
    for number, graph, whole in _fields(memoryview(content)):
        if number == _GRAPH and not whole:
            names = [
                text_of(bytes(name))
                for part, tensor, _ in _fields(graph)
                if part == _INITIALIZER
                for field, name, complete in _fields(tensor)
                if field == _NAME and complete
            ]
            return "the file is cut short" + (f"; the last tensor that it names is {names[-1]}" if names else "")
    return None


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview, bool]]:
    """Yields each length-delimited field's number, its bytes, and whether they are complete."""
    while message:
        tag, message = _varint(message)
        if tag & 7 not in (0, 2):  # the only kinds on the way to a name
            return
        length, message = _varint(message)
        if tag & 7 == 2:
            yield tag >> 3, message[:length], length <= len(message)
            message = message[length:]


def _varint(message: memoryview) -> tuple[int, memoryview]:
    length = next((index + 1 for index, byte in enumerate(message[:10]) if byte < 128), 10)
    return sum((byte & 127) << 7 * index for index, byte in enumerate(message[:length])), message[length:]
