"""Choosing the reader for a file."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import MOST_BYTES, read_all
from numba_fem.runtime.files.saving import FileName, as_path
from numba_nn.mlp.formats import pickles
from numba_nn.mlp.formats.npz import NpzArchive
from numba_nn.mlp.formats.onnx_file import parse_graph
from numba_nn.mlp.formats.onnx_network import onnx_network
from numba_nn.mlp.formats.payload import parse_payload, payload_network, payload_text
from numba_nn.mlp.formats.saved import is_saved, saved_network
from numba_nn.mlp.formats.state_dict import network_of_tensors
from numba_nn.mlp.formats.unfolding import needs_float64
from numba_nn.mlp.network import Activations, Network, with_activations
from numba_nn.opening import opened
from numba_nn.tensor_file import is_safetensors, parse_tensors

SUFFIXES = (".json", ".safetensors", ".npz", ".onnx")
_MAX_BYTES = {".safetensors": MOST_BYTES, ".npz": MOST_BYTES, ".onnx": 2**31 - 1}  # the last is protobuf's limit
_STARTS = {
    ".npz": rb"PK\x03\x04.{26}[^\x00-\x1f]+\.npy",
    ".json": rb"[\xef\xbb\xbf\xff\xfe\0\s]*\{",  # in UTF-8, 16 or 32, with or without a byte order mark
    ".onnx": rb"\x08[\x03-\x20][\x12\x1a\x22\x28\x32\x3a]",  # the IR version, then a field up to the graph
}


def read_network(
    path: FileName,
    activation: Activations = None,
    output: str | None = None,
    layers: Sequence[str] | None = None,
    graph_output: str | None = None,
) -> tuple[Network, np.dtype[Any] | None]:
    """Returns the network and, if `write_network` wrote it or float32 would not do, its precision.

    None for `activation` or `output` means the file's own. A state dict or an npz file has none, so its hidden layers
    need `activation`. `layers` picks and orders the layers of such a file, and `graph_output` an ONNX graph's output.
    """
    path = as_path(path)
    with opened(path) as file:
        kind = _kind(path.suffix.lower(), file.peek())
        if graph_output is not None and kind != ".onnx":
            raise InputError(f"graph_output= is for ONNX graphs, but this is a {kind} file")
        content = payload_text(file) if kind == ".json" else read_all(file, most=_MAX_BYTES[kind])
        if kind == ".npz":
            return network_of_tensors(NpzArchive(content), activation, output, layers), None
        if kind == ".safetensors":
            tensors, metadata = parse_tensors(content)
            if not is_saved(metadata):
                return network_of_tensors(tensors, activation, output, layers), None
        if layers is not None:
            raise InputError("layers= is for state dicts and npz files, but this file gives the layers' order itself")
        if kind == ".json":
            return payload_network(parse_payload(content), activation, output), None
        if kind == ".onnx":
            graph = parse_graph(content, path.parent)
            network = onnx_network(graph, graph_output)
            precision = np.dtype(np.float64) if graph.is_double and needs_float64(network) else None
        else:
            network, precision = saved_network(tensors, metadata)
        return _as_asked(network, activation, output), precision


def _kind(suffix: str, start: bytes) -> str:
    recognised = next((kind for kind, pattern in _STARTS.items() if re.match(pattern, start, re.DOTALL)), None)
    if is_safetensors(start):  # first, since the length that it starts with may look like anything
        recognised = ".safetensors"
    elif suffix in pickles.SUFFIXES or pickles.is_pickle(start):
        raise InputError(pickles.REFUSAL)
    if suffix in SUFFIXES:
        if recognised not in (suffix, None):
            raise InputError(f"its content is that of a {recognised} file, not {suffix}; rename it")
        return suffix
    if suffix == ".zip" and recognised is None:
        raise InputError("it is a zip archive. If Stable-Baselines3 saved it, export the policy to ONNX first")
    if recognised is None:
        raise InputError(f"neither its suffix nor its content is that of a {', '.join(SUFFIXES[:-1])} or .onnx file")
    return recognised


def _as_asked(network: Network, activation: Activations, output: str | None) -> Network:
    """Applies the arguments, which may repeat what the file records or add an output to a network that has none."""
    hidden = list(network.activations[:-1])
    last = network.activations[-1]
    named = hidden if activation is None else activation
    if isinstance(activation, str) and not network.is_plain:  # many steps of a block have none
        named = [name if name == "identity" and set(hidden) != {name} else activation for name in hidden]
    asked = with_activations(network, named, last if output is None else output)
    for index, (name, recorded) in enumerate(zip(network.names, network.activations, strict=True)):
        if asked.activations[index] != recorded and (index, recorded) != (len(hidden), "identity"):
            argument = f"activation={activation!r}" if index < len(hidden) else f"output={output!r}"
            raise InputError(f"it records {recorded} after layer {name}, which contradicts {argument}; leave that out")
    return asked
