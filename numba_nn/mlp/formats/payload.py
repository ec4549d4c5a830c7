"""The JSON payload: a ReLU network's layers, and batches of inputs with the outputs expected of them."""

import json
import math
import re
from reprlib import repr as brief
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.interop import require_finite
from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.files.limits import read_all
from numba_fem.runtime.files.saving import FileName
from numba_nn.mlp.network import Activations, Network, checked_network
from numba_nn.opening import opened

_NO_ACTIVATION = "identity", "linear", "none"
_SINGULAR = {"layers": "layer", "batches": "batch"}


class Batch(NamedTuple):
    """Inputs and their expected outputs, each with a row per sample."""

    input: NDArray[np.float64]
    expected: NDArray[np.float64]


def read_payload(path: FileName) -> tuple[Network, list[Batch]]:
    with opened(path) as file:
        payload = parse_payload(payload_text(file))
        network = payload_network(payload, None, None)
        return network, [_batch(entry, where, network) for where, entry in _entries(payload, "batches").items()]


def payload_text(file: BinaryIO) -> bytes:
    return read_all(file, most=1 << 31, copies=4)


def parse_payload(content: bytes) -> dict[str, Any]:
    try:
        payload = json.loads(content)
    except json.JSONDecodeError as error:
        ends_early = error.msg.startswith("Unterminated") or re.fullmatch(r"[-+.eE]*\s*", error.doc[error.pos :])
        problem = "the JSON is cut short" if ends_early else "it is not valid JSON"
        raise InputError(f"{problem}{_place(error.doc[: error.pos])} ({error})") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not valid JSON ({first_line(error)})") from None
    if not isinstance(payload, dict):
        raise InputError(f'it must be a JSON object with "layers", not {brief(payload)}')
    return payload


def payload_network(payload: dict[str, Any], activation: Activations, output: str | None) -> Network:
    layers = _entries(payload, "layers")
    weights = []
    biases = []
    for where, layer in layers.items():
        outputs = _size(layer, "out_dim", where)
        inputs = _size(layer, "in_dim", where)
        weights.append(_numbers(layer, "weight", where, {"out_dim": outputs, "in_dim": inputs}))
        # Beside another list, a missing bias is more likely a misspelt one.
        misspelt = any(isinstance(value, list) for key, value in layer.items() if key != "weight")
        has_bias = misspelt or layer.get("bias") is not None
        biases.append(_numbers(layer, "bias", where, {"out_dim": outputs}) if has_bias else None)
    *hidden, last = layers.items()
    if activation is None:
        for where, entry in [("the payload", payload), *hidden]:
            _require_default(entry, where, ("activation", "activations"), "activation", "relu")
    if output is None:
        _require_default(last[1], last[0], ("activation",), "output", *_NO_ACTIVATION)
        if isinstance(payload.get("output"), str):
            _require_default(payload, "the payload", ("output",), "output", *_NO_ACTIVATION)
    return checked_network(weights, biases, "relu" if activation is None else activation, output)


def _require_default(entry: dict[str, Any], where: str, keys: tuple[str, ...], argument: str, *defaults: str) -> None:
    for key in keys:
        if key in entry and str(entry[key]).lower() not in defaults:
            raise InputError(
                f'{where} has "{key}": {brief(entry[key])}, but the format has no such key and means '
                f"{defaults[0]} there; remove the key, or load the network with {argument}="
            )


def _batch(entry: dict[str, Any], where: str, network: Network) -> Batch:
    rows = _size(entry, "batch_size", where, least=0)
    inputs = _size(entry, "input_dim", where)
    if inputs != network.widths[0]:
        raise InputError(f'{where}: "input_dim" is {inputs}, but layer 0 takes {network.widths[0]} inputs')
    return Batch(
        input=_numbers(entry, "input", where, {"batch_size": rows, "input_dim": inputs}),
        expected=_numbers(entry, "expected_output", where, {"batch_size": rows, "out_dim": network.widths[-1]}),
    )


def _entries(payload: dict[str, Any], key: str) -> dict[str, dict[str, Any]]:
    """Returns the layers or the batches, by the names that messages give them."""
    entries = _value(payload, key, "the payload")
    if not isinstance(entries, list) or not entries:
        raise InputError(f'"{key}" must be a list of at least one object, not {brief(entries)}')
    named = {f"{_SINGULAR[key]} {index}": entry for index, entry in enumerate(entries)}
    for where, entry in named.items():
        if not isinstance(entry, dict):
            raise InputError(f"{where} must be an object, not {brief(entry)}")
    return named


def _value(entry: dict[str, Any], key: str, where: str) -> Any:
    if key not in entry:
        raise InputError(f'{where} has no "{key}"; its keys are {brief(list(entry))}')
    return entry[key]


def _size(entry: dict[str, Any], key: str, where: str, least: int = 1) -> int:
    size = _value(entry, key, where)
    if type(size) not in (int, float) or size < least or size % 1 != 0:
        raise InputError(f'{where}: "{key}" must be a whole number, at least {least}, not {brief(size)}')
    return int(size)


def _numbers(entry: dict[str, Any], key: str, where: str, sizes: dict[str, int]) -> NDArray[np.float64]:
    values = _value(entry, key, where)
    name = f'{where}: "{key}"'
    shape = tuple(sizes.values())
    if not isinstance(values, list):
        raise InputError(f"{name} must be a list of numbers, not {brief(values)}")
    items = np.array(values, object)
    if others := set(map(type, items.ravel())) - {int, float}:  # NumPy would convert "1", true and null
        odd = next(item for item in items.ravel() if type(item) in others)
        problem = "has rows of different lengths" if isinstance(odd, list) else f"holds {json.dumps(odd)[:40]}"
        raise InputError(f"{name} must be a list of numbers, but it {problem}")
    if items.shape not in (shape, (math.prod(shape),)):
        found = f"{len(items)} numbers" if items.ndim == 1 else f"shape {items.shape}"
        raise InputError(f"{name} has {found}, but {' x '.join(sizes)} is {' x '.join(map(str, shape))}")
    try:
        array = items.astype(np.float64)
    except OverflowError:
        raise InputError(f"{name} holds a number that is too large for float64") from None
    require_finite(array, name)
    return array.reshape(shape)


def _place(text: str) -> str:
    """Names the layer or batch, and the key, in which this start of a payload ends."""
    depth = 0
    section = ""
    index = -1
    key = ""
    for token in re.finditer(r'"((?:[^"\\]|\\.)*)"?(\s*:)?|[][{}]', text):
        if token[0] in "[{":
            depth += 1
        elif token[0] in "]}":
            depth -= 1
        if token[2] and depth == 1:
            section = token[1]
            index = -1
        elif token[0] == "{" and depth == 3:
            index += 1
            key = ""
        elif token[2] and depth == 3:
            key = f', at "{token[1]}"'
    if section not in _SINGULAR or index < 0 or depth < 2:
        return ""
    return f" in {_SINGULAR[section]} {index}{key}" if depth > 2 else f" after {_SINGULAR[section]} {index}"
