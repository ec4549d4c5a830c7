"""Functions of device arrays as nodes of PyTorch's graph. Tensors are copied on their device, in stream order."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from numba_fem.linalg.vectors import copying
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.device.interop import borrow
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder

# From the derivative by a function's value, and which inputs need theirs, to the derivative by each input or None.
PullBack = Callable[[Array, Sequence[bool]], Sequence[Array | None]]


class Bridge(NamedTuple):
    """Between the flat float64 arrays on `device` and the tensors on `place`. The `lock` guards the model."""

    device: Device
    place: torch.device
    lock: AbstractContextManager[Any]

    def array(self, tensor: Tensor) -> Array:
        """A copy, so that a later change of the tensor does not reach it."""
        array = self.device.empty(tensor.numel(), np.float64)
        _copying(self.device, array.size)(borrow(tensor.detach().to(self._within_reach)), array)
        return array

    def tensor(self, array: Array) -> Tensor:
        tensor = torch.empty(array.size, dtype=torch.float64, device=self._within_reach)
        _copying(self.device, array.size)(array, borrow(tensor))
        return tensor.to(self.place)

    def differentiable(self, value: Array, pull_back: PullBack, *inputs: Tensor | None) -> Tensor:
        """The `value` of a function of these flat inputs."""
        return _WithGradients.apply(self, value, pull_back, *inputs)

    @property
    def _within_reach(self) -> torch.device:
        """Where a tensor must be for the device to read it."""
        return self.place if self.device == str(self.place) else torch.device("cpu")


@lru_cache(maxsize=32)
def _copying(device: Device, size: int) -> Program:
    vector = Placeholder(size, np.dtype(np.float64))
    return device.program([copying(device, vector, vector)])


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, bridge: Bridge, value: Array, pull_back: PullBack, *inputs: Tensor | None) -> Tensor:
        ctx.bridge = bridge
        ctx.pull_back = pull_back
        ctx.save_for_backward(*inputs)
        return bridge.tensor(value)

    @staticmethod
    def backward(ctx: Any, by_value: Tensor) -> tuple[Tensor | None, ...]:
        bridge = ctx.bridge
        if ctx.pull_back is None:
            raise RuntimeError("this solve's state was freed by an earlier backward pass: give that retain_graph=True")
        with bridge.lock:
            arrays = ctx.pull_back(bridge.array(by_value), ctx.needs_input_grad[3:])
            gradients = [None if array is None else bridge.tensor(array) for array in arrays]
        if torch.is_grad_enabled():
            sources = by_value, *ctx.saved_tensors
            gradients = [None if one is None else _LastDerivative.apply(one, *sources) for one in gradients]
        if not torch._C._autograd._get_current_graph_task_keep_graph():  # or a list of losses would keep every state
            ctx.pull_back = None
        return None, None, None, *gradients


class _LastDerivative(torch.autograd.Function):
    """Joins a gradient to all that it depends on. PyTorch would otherwise take it for a constant."""

    @staticmethod
    def forward(ctx: Any, gradient: Tensor, *sources: Tensor | None) -> Tensor:
        return gradient.clone()

    @staticmethod
    def backward(ctx: Any, by_gradient: Tensor) -> None:
        raise InputError("a Solve has first derivatives only, and this asks for a second derivative")
