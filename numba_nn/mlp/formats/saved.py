"""Our own files: the state dict of a `torch.nn.Sequential` in safetensors, with all else in its metadata."""

import json
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, as_path, require_place_for, write_whole
from numba_fem.runtime.scalars import number
from numba_nn.mlp.network import NORMS, Network, NetworkStep, checked_network, connected, parameter, with_activations
from numba_nn.opening import library, listing

FORMAT = "numba_nn.mlp"
VERSION = 3
_IN_VERSION_1 = {"identity", "relu", "tanh", "sigmoid", "elu", "gelu", "gelu_tanh", "silu", "exp", "softmax"}
_FROM_VERSION_3 = "sin", "cos"
_WIRING = "source", "skip", "norm", "eps"
_PRECISIONS = (np.float16, np.float32, np.float64)


def write_network(path: FileName, network: Network) -> None:
    path = as_path(path)
    if path.suffix.lower() in (".json", ".npz", ".onnx"):
        raise InputError(
            f"cannot write {path}: networks are saved as safetensors, but {path.suffix} stands for another format; "
            f"name it {path.stem}.safetensors"
        )
    require_place_for(path)
    common = np.result_type(*{array.dtype for array in network.weights + network.biases})
    tensors = {
        f"{name}.{kind}": np.ascontiguousarray(array, common if common in _PRECISIONS else np.float64)
        for kind, arrays in (("weight", network.weights), ("bias", network.biases))
        for name, array in zip(_layer_names(len(arrays)), arrays, strict=True)
    }
    version = _version(network)
    metadata = {"format": FORMAT, "format_version": str(version), "activations": ",".join(network.activations)}
    if version >= 3:
        metadata["steps"] = json.dumps([{key: getattr(step, key) for key in _WIRING} for step in network.steps])
    content = library("safetensors.numpy").save(tensors, metadata)  # save_file would let only the owner read it
    write_whole({path: content})


def is_saved(metadata: dict[str, str]) -> bool:
    return metadata.get("format") == FORMAT


def saved_network(tensors: dict[str, NDArray[Any]], metadata: dict[str, str]) -> tuple[Network, np.dtype[Any]]:
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > VERSION:
        raise InputError(f"it has format version {version}, but this numba_nn reads up to {VERSION}; upgrade numba-fem")
    if version not in ("1", "2", "3"):
        raise InputError(f"its metadata is damaged: format_version is {version!r}")
    if "activations" not in metadata:
        raise InputError("its metadata is damaged: it has no activations")
    *hidden, output = re.split(r",(?![^(),]*\))", metadata["activations"])  # not at a comma in brackets
    names = _layer_names(len(hidden) + 1)
    expected = {f"{name}.{kind}" for name in names for kind in ("weight", "bias")}
    for verb, keys in (("lacks", expected - tensors.keys()), ("also holds", tensors.keys() - expected)):
        if keys:
            raise InputError(f"its metadata describes {len(names)} layers, but it {verb} {listing(sorted(keys))}")
    weights = [tensors[f"{name}.weight"] for name in names]
    biases = [tensors[f"{name}.bias"] for name in names]
    if version == "3":
        network = with_activations(_wired(names, weights, biases, metadata.get("steps", "")), hidden, output)
    else:
        network = checked_network(weights, biases, hidden, output, names)
    precision = np.result_type(*{array.dtype for array in tensors.values()})
    if precision not in _PRECISIONS:
        raise InputError(f"its tensors must be float16, float32 or float64, not {precision}")
    return network, precision


def _version(network: Network) -> int:
    """Returns the earliest version that can hold the network, so that earlier releases read it if they can run it."""
    if not network.is_plain or any(name.partition("(")[0] in _FROM_VERSION_3 for name in network.activations):
        return 3
    return 1 if _IN_VERSION_1.issuperset(network.activations) else 2


def _wired(names: list[str], weights: list[NDArray[Any]], biases: list[NDArray[Any]], text: str) -> Network:
    """Joins the tensors as the metadata's list of steps says."""
    try:
        steps = [
            NetworkStep(name=name, weight=weight, bias=bias, **wiring)
            for name, weight, bias, wiring in zip(names, weights, biases, json.loads(text), strict=True)
        ]
    except (ValueError, TypeError, RecursionError):
        raise InputError(f"its metadata is damaged: steps does not describe {len(names)} layers") from None
    for index, step in enumerate(steps):
        parameter(step.weight, f"layer {step.name}: weight")
        parameter(step.bias, f"layer {step.name}: bias")
        number(step.eps, f"layer {step.name}: eps", 0)
        reads_earlier = all(type(value) is int and 0 <= value <= index for value in step.reads)
        is_entrywise = step.weight.ndim == 1 and step.norm in (None, *NORMS)
        is_dense = step.is_dense and step.norm is None and step.skip is None
        if not (reads_earlier and step.weight.size and (is_entrywise or is_dense)):
            raise InputError(f"its metadata is damaged: steps does not fit layer {step.name}")
    if unread := set(range(len(steps))) - {value for step in steps for value in step.reads}:
        raise InputError(f"its metadata is damaged: no step reads the result of layer {names[min(unread) - 1]}")
    return connected(steps)


def _layer_names(count: int) -> list[str]:
    """In a Sequential, the activations take the odd numbers."""
    return [str(2 * index) for index in range(count)]
