"""The shapes and the ranges of a layer's inputs. What passes is a float64 tensor."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_fem.assembly.cell_values import flat_values
from numba_fem.materials.material import in_range
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError

# Each lies strictly between its bounds.
_RANGES = {
    "young": (0.0, math.inf, "positive"),
    "poisson": (-1.0, 0.5, "above -1 and below 0.5"),
    "conductivity": (0.0, math.inf, "positive"),
    "scale": (0.0, math.inf, "positive"),
}
_ANY = -math.inf, math.inf, "finite"


def as_tensor(value: Any, name: str, place: torch.device) -> Tensor:
    """From a tensor, whose gradient it keeps, or from numbers."""
    if not isinstance(value, Tensor):
        return torch.tensor(finite_numbers(value, name), device=place)
    if value.is_complex() or value.dtype == torch.bool:
        raise InputError(f"{name} must be real numbers, not of dtype {value.dtype}")
    return value.to(place, torch.float64)


def per_cell(mesh: Mesh, name: str, value: Tensor) -> Tensor:
    """(cells,), from one number, one for each cell or, on a grid, an image."""
    shape = tuple(value.shape)
    if shape == (mesh.cell_count,):
        return value
    if shape in ((), (1,)):
        return value.expand(mesh.cell_count)
    places = flat_values(mesh, name, 1 + np.arange(value.numel()).reshape(shape)) - 1
    return value.reshape(-1)[torch.as_tensor(places, device=value.device)]


def per_node(name: str, value: Tensor, node_count: int, width: int) -> Tensor:
    """(nodes, width), from that or from a flat tensor with a node's components together."""
    shapes = (node_count, width), (node_count * width,)
    if tuple(value.shape) not in shapes:
        raise InputError(f"{name} must have shape {shapes[0]} or {shapes[1]}, not {tuple(value.shape)}")
    return value.reshape(shapes[0])


def require_in_range(tensors: dict[str, Tensor]) -> None:
    """It waits for their device once, and reads two numbers of each."""
    tensors = {name: tensor for name, tensor in tensors.items() if tensor.numel()}
    if not tensors:
        return
    with torch.no_grad():
        ends = torch.stack([end for tensor in tensors.values() for end in torch.aminmax(tensor)]).tolist()
    for (name, tensor), least, largest in zip(tensors.items(), ends[::2], ends[1::2], strict=True):
        low, high, rule = _RANGES.get(name, _ANY)
        if not low < least <= largest < high:
            in_range(tensor.detach(), name, low, high, rule)  # which names the entry
