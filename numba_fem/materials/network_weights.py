"""The weights that a user gives for a network: in a list, or in a module of PyTorch's."""

import sys
from typing import Any

import numpy as np

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, first_line
from numba_fem.runtime.host.arrays import Floats

_TRIALS = np.array([[0.0, 0.0], [0.3, 0.1], [1.0, 2.0]])  # arguments at which a module must have the mlp's slopes
_SAME_SLOPE = 1e-3


def network_layers(weights: Any) -> list[tuple[Any, Any]]:
    """Each layer's weight and its bias or None."""
    if hasattr(weights, "named_parameters"):
        modules = [one for one in weights.modules() if hasattr(getattr(one, "weight", None), "shape")]
        return [(one.weight, getattr(one, "bias", None)) for one in modules] or network_layers(weights.parameters())
    layers: list[tuple[Any, Any]] = []
    for given in weights:
        array = given if hasattr(given, "shape") else finite_numbers(given, "weights")
        if array.ndim == 1 and layers and layers[-1][1] is None:
            layers[-1] = layers[-1][0], array
        else:
            layers.append((array, None))
    return layers


def is_function(weights: Any) -> bool:
    """Whether they are a module that can be called, and not one that only holds others."""
    torch = sys.modules.get("torch")
    if not (torch and isinstance(weights, torch.nn.Module) and hasattr(weights, "forward")):
        return False
    return getattr(weights.forward, "__func__", None) is not torch.nn.Module.forward


def require_same_function(module: Any, mlp: Any, flat: Floats) -> None:
    """A solve takes only the `flat` weights from a module, so whatever else it does must be what the mlp does."""
    samples = np.hstack([_TRIALS.repeat(2, axis=0), np.tile(np.eye(2), (len(_TRIALS), 1))])
    expected = mlp._trainable(CPU).slopes(flat, samples)
    slopes, rounding = _slopes(module)
    if not np.abs(slopes - expected).max() <= max(_SAME_SLOPE, 10 * rounding) * np.abs(expected).max():
        raise InputError(
            f"with the same weights, this module is not the function that the NeuralMaterial's {mlp} is: give both "
            "the same activations, and let the module do nothing but apply its layers in turn"
        )


def _slopes(module: Any) -> tuple[Floats, float]:
    """By each argument at each trial, and their precision."""
    torch = sys.modules["torch"]
    like = network_layers(module)[0][0]
    try:
        with torch.inference_mode(False), torch.enable_grad():
            x = torch.tensor(_TRIALS, dtype=like.dtype, device=like.device, requires_grad=True)
            (slopes,) = torch.autograd.grad(module(x).sum(), x)
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"this module must give the energy for rows of I1 - 3 and I2 - 3, but fails: {first_line(error)}. Give the "
            "part of it that is the network, or a list of the weights"
        ) from error
    return slopes.double().cpu().numpy().ravel(), torch.finfo(like.dtype).eps
