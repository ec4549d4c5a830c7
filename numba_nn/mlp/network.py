"""An MLP apart from any device: a list of checked steps, each of which computes a value from earlier ones."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.interop import finite_on_host
from numba_fem.runtime.errors import InputError
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.activations import activation_name

Activations = str | Sequence[str | None] | None

NORMS = "layer_norm", "rms_norm"


@dataclass(frozen=True, eq=False, kw_only=True)
class NetworkStep:
    """Step i computes the value h[i + 1] from earlier ones. h[0] is the network's input.

    If `is_dense`, `weight` is a matrix, and h[i + 1] = `activation`(weight @ h[`source`] + `bias`). Otherwise it is a
    vector, and h[i + 1] = activation(weight * `norm`(h[source]) + bias + h[`skip`]), where norm and skip may be None.
    The norm is "layer_norm" or "rms_norm", with `eps`. `reads` lists source and skip, and `name` is for messages.
    """

    name: str
    weight: NDArray[Any]
    bias: NDArray[Any]
    activation: str = "identity"
    source: int
    skip: int | None = None
    norm: str | None = None
    eps: float = 0.0

    @property
    def is_dense(self) -> bool:
        return self.weight.ndim == 2

    @property
    def reads(self) -> tuple[int, ...]:
        return (self.source,) if self.skip is None else (self.source, self.skip)


@dataclass(frozen=True, eq=False)
class Network:
    """Its result is the value of its last step."""

    steps: tuple[NetworkStep, ...]

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from before there were steps lists the layers of a chain."""
        if "steps" not in state:
            *hidden, output = state["activations"]
            state = vars(checked_network(state["weights"], state["biases"], hidden, output, state["names"]))
        vars(self).update(state)

    @property
    def weights(self) -> tuple[NDArray[Any], ...]:
        return tuple(step.weight for step in self.steps)

    @property
    def biases(self) -> tuple[NDArray[Any], ...]:
        return tuple(step.bias for step in self.steps)

    @property
    def activations(self) -> tuple[str, ...]:
        return tuple(step.activation for step in self.steps)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(step.name for step in self.steps)

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.steps[0].weight.shape[-1], *(len(step.bias) for step in self.steps)

    @cached_property
    def is_plain(self) -> bool:
        """Whether it is a chain of dense layers and nothing else."""
        return all(step.is_dense and step.source == index for index, step in enumerate(self.steps))

    @cached_property
    def slots(self) -> tuple[int, ...]:
        """A buffer's number for each value. It is used again once no step needs the value, so a chain takes two."""
        last_read = {value: index for index, step in enumerate(self.steps) for value in step.reads}
        slots = [0]
        needed = {0}
        for index in range(len(self.steps)):
            taken = {slots[value] for value in needed}
            slots.append(next(slot for slot in itertools.count() if slot not in taken))
            needed = {value for value in (*needed, index + 1) if last_read.get(value, 0) > index}
        return tuple(slots)

    def astype(self, dtype: np.dtype[Any]) -> "Network":
        """Returns a network of read-only copies, so that its arrays cannot come to differ from those on a device."""

        def rounded(step: NetworkStep) -> NetworkStep:
            weight = _rounded(step.weight, dtype, f"layer {step.name}: weight")
            bias = _rounded(step.bias, dtype, f"layer {step.name}: bias")
            return replace(step, weight=weight, bias=bias)

        return Network(tuple(map(rounded, self.steps)))


def checked_network(
    weights: Sequence[Any],
    biases: Sequence[Any] | None,
    activation: Activations,
    output: str | None,
    names: Sequence[str] | None = None,
) -> Network:
    """Checks a user's layers. `activation` is one name, or one for each layer but the last. A bias of None is zero."""
    matrices = _listed(weights, "weights")
    if not matrices:
        raise InputError("an MLP needs at least one layer, but there are no weights")
    vectors: list[Any] = [None] * len(matrices) if biases is None else _listed(biases, "biases")
    if len(vectors) != len(matrices):
        raise InputError(f"there are {len(matrices)} weights but {len(vectors)} biases; None stands for no bias")
    names = tuple(map(str, range(len(matrices)) if names is None else names))
    layers = zip(names, matrices, vectors, strict=True)
    steps = [dense_step(name, weight, bias, source) for source, (name, weight, bias) in enumerate(layers)]
    return with_activations(connected(steps), activation, output)


def dense_step(name: str, weight: Any, bias: Any, source: int) -> NetworkStep:
    """Checks a user's arrays for a dense layer."""
    weight = parameter(weight, f"layer {name}: weight")
    if weight.ndim != 2 or not weight.size:
        raise InputError(f"layer {name}: weight must be a matrix (out, in), but its shape is {weight.shape}")
    bias = np.zeros(len(weight), weight.dtype) if bias is None else parameter(bias, f"layer {name}: bias")
    return NetworkStep(name=name, weight=weight, bias=bias, source=source)


def parameter(array: Any, name: str) -> NDArray[Any]:
    """Returns a user's finite numbers as a NumPy array. They may be a parameter of PyTorch's."""
    return finite_on_host(array.detach() if getattr(array, "requires_grad", False) else array, name)


def connected(steps: Sequence[NetworkStep]) -> Network:
    """Checks that each step fits the values that it reads."""
    network = Network(tuple(steps))
    for step in steps:
        shape = step.weight.shape
        advice = "; weights are (out, in)" if step.is_dense else ""
        if step.bias.shape != shape[:1]:
            raise InputError(
                f"layer {step.name}: bias has shape {step.bias.shape}, but weight has shape {shape}, so it must be "
                f"{shape[:1]}{advice}"
            )
        for value in step.reads:
            width = len(steps[value - 1].bias) if value else steps[0].weight.shape[-1]
            if width != shape[-1]:
                origin = f"layer {steps[value - 1].name}" if value else "the input"
                raise InputError(
                    f"layer {step.name}: weight has shape {shape}, so it takes {shape[-1]} inputs, but {origin} gives "
                    f"{width}{advice}"
                )
    return network


def with_activations(network: Network, activation: Activations, output: str | None) -> Network:
    """Sets what follows each step. `activation` is one name, or one for each step but the last."""
    last = output if isinstance(output, str) and output in SOFTMAXES else activation_name(output, "output", *SOFTMAXES)
    names = *_hidden(activation, len(network.steps) - 1), last
    return Network(tuple(replace(step, activation=name) for step, name in zip(network.steps, names, strict=True)))


def merged(steps: Sequence[NetworkStep]) -> list[NetworkStep]:
    """Joins each step with the one whose value it alone reads, where one step can do the work of both."""
    readers = Counter(value for step in steps for value in step.reads)
    kept: dict[int, NetworkStep] = {}  # by the value that each gives
    for value, step in enumerate(steps, 1):
        both = _composed(kept[step.source], step) if step.source and readers[step.source] == 1 else None
        if both:
            del kept[step.source]
        kept[value] = both or step
    numbers = {old: new for new, old in enumerate([0, *kept])}
    return [renumbered(step, numbers) for step in kept.values()]


def renumbered(step: NetworkStep, numbers: dict[int, int]) -> NetworkStep:
    return replace(step, source=numbers[step.source], skip=None if step.skip is None else numbers[step.skip])


def _composed(first: NetworkStep, second: NetworkStep) -> NetworkStep | None:
    if first.activation != "identity" or second.is_dense or second.norm:
        return None
    if second.skip is None and (second.weight == 1).all() and not second.bias.any():
        return replace(first, activation=second.activation)
    if first.is_dense or first.skip is not None:
        return None
    scale = second.weight.astype(np.float64)
    bias = scale * first.bias + second.bias
    return replace(first, weight=scale * first.weight, bias=bias, activation=second.activation, skip=second.skip)


def _listed(arrays: Any, name: str) -> list[Any]:
    if hasattr(arrays, "state_dict"):
        raise InputError(f"{name} must be a list of arrays: pass those of the model's layers, or export and load it")
    if hasattr(arrays, "keys") or isinstance(arrays, str) or not hasattr(arrays, "__iter__"):
        raise InputError(f"{name} must be a list with an array for each layer, not {type(arrays).__name__}")
    return list(arrays)


def _hidden(activation: Activations, count: int) -> list[str]:
    if not isinstance(activation, list | tuple):
        return [activation_name(activation)] * count
    if len(activation) != count:
        raise InputError(
            f"activation lists {len(activation)} names, but {count} layers come before the last, which `output` is for"
        )
    return [activation_name(name) for name in activation]


def _rounded(array: NDArray[Any], dtype: np.dtype[Any], name: str) -> NDArray[Any]:
    with np.errstate(over="ignore"):
        copy = np.array(array, dtype, order="C")
    if not np.isfinite(copy).all():
        raise InputError(f"{name} reaches {np.abs(array).max():.3g}, which is too large for {dtype}")
    copy.flags.writeable = False
    return copy
