"""A network from named arrays, which record neither its activations nor, as a rule, its order."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_nn.mlp.formats.layer_order import layer_order
from numba_nn.mlp.formats.tensor_names import LayerKeys, is_other_matrix, layers_named, suggests_a_shortcut
from numba_nn.mlp.network import Activations, Network, checked_network
from numba_nn.opening import listing

Tensors = Mapping[str, NDArray[Any]]
_RENAME = 'name them "0.weight", "0.bias", ... if they are (out, in), or "0.kernel", "0.bias", ... if (in, out)'
_STATE_IT = "load the model's ONNX export, or give its arrays to MLP.from_layers"


def network_of_tensors(
    tensors: Tensors, activation: Activations, output: str | None, layers: Sequence[str] | None
) -> Network:
    found = layers_named(tensors)
    if layers is None:
        tensors = dict(tensors)
        _require_only_dense(tensors, found)
        if blocks := list(filter(suggests_a_shortcut, found)):
            raise InputError(
                f"the names of {listing(blocks)} suggest a residual connection, but weights alone do not say where it "
                f"runs: {_STATE_IT}. If there is none, list the layers, in order, as layers="
            )
        names = layer_order({name: _weight(tensors, keys).shape for name, keys in found.items()})
    else:
        names = _picked(tensors, found, layers)
    weights = [_weight(tensors, found[name]) for name in names]
    biases = [_bias(tensors, found[name]) for name in names]
    transposed_fit = _fit([weight.shape[::-1] for weight in weights], biases)
    if transposed_fit and not any(found[name].states_orientation for name in names):
        keys = listing([found[name].weight for name in names])
        if _fit([weight.shape for weight in weights], biases):
            raise InputError(f"neither the names nor the shapes of {keys} say which axis is the input: {_RENAME}")
        raise InputError(f"{keys} are read as (out, in), but their shapes fit only as (in, out): {_RENAME}")
    if layers is None and not _fit([weight.shape for weight in weights], biases):
        _explain_misfit([found[name] for name in names], weights, biases, names)
    network = checked_network(weights, biases, activation, output, names)
    if activation is None and len(names) > 1:
        raise InputError(
            "it holds weights alone, which do not say what comes between the layers: "
            'give the one that they were trained with, such as activation="relu" or activation="tanh"'
        )
    return network


def _explain_misfit(
    keys: list[LayerKeys], weights: list[NDArray[Any]], biases: list[NDArray[Any] | None], names: list[str]
) -> None:
    try:
        checked_network(weights, biases, None, None, names)
    except InputError as error:
        if keys[0].role == "arr":
            raise InputError(f"{error}. Arrays with no names are read in pairs, a weight and then its bias") from None
        raise InputError(f"{error}. If the file holds several networks, pick one with layers=") from None


def _require_only_dense(tensors: Tensors, found: dict[str, LayerKeys]) -> None:
    if not tensors:
        raise InputError("it holds no tensors")
    dense = {name: keys for name, keys in found.items() if tensors[keys.weight].ndim == 2 and not is_other_matrix(keys)}
    used = {key for keys in dense.values() for key in (keys.weight, keys.bias)}
    if others := [f"{key} {tensors[key].shape}" for key in sorted(tensors.keys() - used)]:
        advice = (
            f"If the network is right without them, pick and order its layers with layers=, from {listing(list(dense))}"
            if dense
            else 'A dense layer is a matrix "NAME.weight" and a vector "NAME.bias"'
        )
        if norms := [name for name, keys in found.items() if tensors[keys.weight].ndim == 1]:
            advice = (
                f"{listing(norms)} may be a norm, but weights alone do not say of what kind, with what eps, or on "
                f"which side of the activation: {_STATE_IT}. {advice}"
            )
        raise InputError(f"these tensors are no part of a dense layer: {listing(others)}. {advice}")


def _picked(tensors: Tensors, found: dict[str, LayerKeys], layers: Sequence[str]) -> list[str]:
    if not isinstance(layers, list | tuple) or not layers:
        raise InputError(f'layers must be a list of names, such as ["fc1", "fc2"], not {layers!r}')
    names = list(map(str, layers))
    if unknown := [name for name in names if name not in found]:
        raise InputError(f"there is no layer {unknown[0]!r}; its layers are {listing(list(found)) or 'none'}")
    used = {key for name in names for key in (found[name].weight, found[name].bias)}
    keys = sorted(key for key in tensors if key not in used)
    for name in names:  # a scale, a mask or an adapter inside a layer changes what it computes
        if inside := keys[bisect_left(keys, f"{name}.") : bisect_left(keys, f"{name}0")]:  # "." and "/" come before "0"
            raise InputError(f"layer {name} is not a plain dense layer: it also has {listing(inside)}")
    return names


def _weight(tensors: Tensors, keys: LayerKeys) -> NDArray[Any]:
    return tensors[keys.weight].T if keys.is_kernel else tensors[keys.weight]


def _bias(tensors: Tensors, keys: LayerKeys) -> NDArray[Any] | None:
    if keys.bias is None:
        return None
    bias = tensors[keys.bias]
    # Without a name, a single row or column may as well be the next layer's weight.
    return bias.ravel() if bias.ndim == 2 and 1 in bias.shape and keys.role != "arr" else bias


def _fit(shapes: list[tuple[int, ...]], biases: list[NDArray[Any] | None]) -> bool:
    return (
        all(len(shape) == 2 for shape in shapes)
        and all(before[0] == after[1] for before, after in pairwise(shapes))
        and all(bias is None or bias.shape == shape[:1] for shape, bias in zip(shapes, biases, strict=True))
    )
