"""Our own files: the state dict of a `torch.nn.Sequential` in safetensors, with the activations in its metadata."""

import re
from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, as_path, require_place_for, write_whole
from numba_nn.mlp.network import Network, checked_network
from numba_nn.opening import library, listing
from numba_nn.tensor_file import TensorFile

FORMAT = "numba_nn.mlp"
VERSION = 2
# A network with no others is written as version 1, so that earlier releases read it.
_IN_VERSION_1 = {"identity", "relu", "tanh", "sigmoid", "elu", "gelu", "gelu_tanh", "silu", "exp", "softmax"}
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
    version = 1 if _IN_VERSION_1.issuperset(network.activations) else 2
    metadata = {"format": FORMAT, "format_version": str(version), "activations": ",".join(network.activations)}
    content = library("safetensors.numpy").save(tensors, metadata)  # save_file would let only the owner read it
    write_whole({path: content})


def is_saved(file: TensorFile) -> bool:
    return file.metadata.get("format") == FORMAT


def saved_network(file: TensorFile) -> tuple[Network, np.dtype[Any]]:
    tensors, metadata = file
    version = metadata.get("format_version", "")
    if version.isdecimal() and int(version) > VERSION:
        raise InputError(f"it has format version {version}, but this numba_nn reads up to {VERSION}; upgrade numba-fem")
    if version not in ("1", "2"):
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
    network = checked_network(weights, biases, hidden, output, names)
    precision = np.result_type(*{array.dtype for array in tensors.values()})
    if precision not in _PRECISIONS:
        raise InputError(f"its tensors must be float16, float32 or float64, not {precision}")
    return network, precision


def _layer_names(count: int) -> list[str]:
    """In a Sequential, the activations take the odd numbers."""
    return [str(2 * index) for index in range(count)]
