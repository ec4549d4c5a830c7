"""What the names in a state dict or an npz file say: which layer a tensor belongs to, and in what role."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from numba_fem.runtime.errors import InputError

_ROLE = r"(?P<role>weights?|kernels?|w|bias|biases|b)"
_PREFIXED = re.compile(rf"(?:(?P<layer>.+)[./_])?{_ROLE}(?::0)?", re.IGNORECASE)
_NUMBERED = re.compile(rf"(?P<scope>.+[./_])?{_ROLE}[./_]?(?P<number>[0-9]+)", re.IGNORECASE)
_POSITIONAL = re.compile(r"arr_([0-9]+)")


class LayerKeys(NamedTuple):
    weight: str
    bias: str | None
    role: str  # the word for the weight in its key, in lower case

    @property
    def is_kernel(self) -> bool:
        """Keras and Flax store (in, out)."""
        return self.role.startswith("kernel")

    @property
    def states_orientation(self) -> bool:
        """Other words than PyTorch's and Keras's are used for either orientation."""
        return self.role == "weight" or self.is_kernel


def layers_named(keys: Iterable[str]) -> dict[str, LayerKeys]:
    """Groups keys by layer. A layer's name is its tensors' prefix or, if they are numbered, its weight's key."""
    weights: dict[object, list[tuple[str, str, str]]] = defaultdict(list)
    biases: dict[object, list[str]] = defaultdict(list)
    for key in keys:
        group: object
        if match := _POSITIONAL.fullmatch(key):
            group, is_bias = divmod(int(match[1]), 2)
            name = key
            role = "b" if is_bias else "arr"
        elif match := _PREFIXED.fullmatch(key):
            group = match["layer"]
            name = match["layer"] or key
            role = match["role"].lower()
        elif match := _NUMBERED.fullmatch(key):
            group = match["scope"], int(match["number"])
            name = key
            role = match["role"].lower()
        else:
            continue
        if role.startswith("b"):
            biases[group].append(key)
        else:
            weights[group].append((name, key, role))
    layers: dict[str, LayerKeys] = {}
    for group, found in weights.items():
        name, key, role = found[0]
        rivals = [key for _, key, _ in found] + ([layers[name].weight] if name in layers else [])
        for kind, candidates in (("weight", rivals), ("bias", biases[group])):
            if len(candidates) > 1:
                raise InputError(f"layer {name}: both {candidates[0]} and {candidates[1]} would be its {kind}")
        layers[name] = LayerKeys(weight=key, bias=next(iter(biases[group]), None), role=role)
    return layers


def suggests_a_shortcut(name: str) -> bool:
    """Tells whether a layer is named as part of a residual block."""
    return bool(re.search(r"(?<![a-z])res(_?(block|layer|net)s?)?(?![a-z])|residual|shortcut|skip", name.lower()))


def is_other_matrix(keys: LayerKeys) -> bool:
    """Embeddings and attention have matrices too, which only their names tell from a dense layer's."""
    embedding = keys.bias is None and re.search(r"(?<![a-z])(emb|wte|wpe)|embed", keys.weight.lower())
    return bool(embedding) or keys.weight.endswith("_proj_weight")
