"""The public MLP class."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property, partial
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.compiler.user_kernels import Function
from numba_fem.runtime.device.base import Device, Program, StreamLock
from numba_fem.runtime.device.call_cache import CheckedCalls, call_key, keep_call
from numba_fem.runtime.device.choice import DeviceLike, get_device
from numba_fem.runtime.device.interop import borrow, mark_written
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.recording.context import is_recording
from numba_nn.mlp.formats import needs_float64, network_of_sklearn, read_network, write_network
from numba_nn.mlp.forward import ForwardPlanner
from numba_nn.mlp.in_a_law import recorded_call
from numba_nn.mlp.inline import inline_function
from numba_nn.mlp.jacobian import JacobianPlanner
from numba_nn.mlp.layers import AnyLayer, network_of_layers
from numba_nn.mlp.network import NORMS, Activations, Network, NetworkStep, checked_network
from numba_nn.mlp.scratch import Scratch
from numba_nn.mlp.trainable import TrainableNetwork
from numba_nn.ops.arguments import precision, reals, result_for, samples_in

_PLANS_KEPT = 1024  # a tree search sends batches of many sizes

_Key = tuple[bool, tuple[int, ...], np.dtype[Any]]  # whether for the Jacobian, and the shape and dtype of x
_Programs = dict[tuple[bool, int], Program]  # by whether both arrays start on a chunk's boundary, and the rows at once
_Plan = tuple[int, tuple[int, ...], _Programs]  # for a `_Key`: the rows of x, the shape of the result, and the programs


class MLP:
    """A chain of dense layers. weights[i] is (out, in) and biases[i] is (out,) or None. Both are copied.

    `activation` comes after each layer but the last: relu, leaky_relu, tanh, hardtanh, sigmoid, elu, gelu, gelu_tanh,
    silu, softplus, exp, sin, cos or None, or a list of these. Parameters go in brackets: "leaky_relu(0.2)", "sin(30)".
    `output` comes after the last, and may also be softmax or log_softmax. `dtype` is float32, float16 or float64.
    `tf32` lets a GPU round the factors of float32 products to 11 bits, which is faster.
    For norms and residual connections, see `from_layers`.

    >>> absolute = MLP([[[1], [-1]], [[1, 1]]], [[0, 0], [0]])
    >>> absolute([[-3], [2]]).tolist()
    [[3.0], [2.0]]
    """

    def __init__(
        self,
        weights: Sequence[Any],
        biases: Sequence[Any] | None = None,
        activation: Activations = "relu",
        *,
        output: str | None = None,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
        tf32: bool = False,
    ) -> None:
        self._set_up(checked_network(weights, biases, activation, output), dtype, device, tf32)

    @classmethod
    def _of(cls, network: Network, dtype: DTypeLike | None, device: DeviceLike, tf32: bool) -> MLP:
        model = cls.__new__(cls)
        model._set_up(network, dtype, device, tf32)
        return model

    def _set_up(self, network: Network, dtype: DTypeLike | None, device: DeviceLike, tf32: bool) -> None:
        self._dtype = precision(dtype)
        self._device = get_device(device)
        self._tf32 = tf32
        self._network = network.astype(self._dtype)
        self._scratch = Scratch(self._device)
        self._planning = StreamLock()
        self._forward = ForwardPlanner(self._device, self._network, self._scratch, tf32)
        self._plans: dict[_Key, _Plan] = {}
        self._checked_calls: CheckedCalls = {}

    @classmethod
    def from_layers(
        cls,
        layers: Sequence[AnyLayer],
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
        tf32: bool = False,
    ) -> MLP:
        """From a list of `Linear`, `LayerNorm`, `RMSNorm`, `Residual` and activations' names, which run in that order.

        >>> from numba_nn import LayerNorm, Linear, Residual
        >>> block = Residual([LayerNorm(eps=0), "relu", Linear([[10, 20], [30, 40]])])
        >>> MLP.from_layers([block])([1, 5]).tolist()
        [21.0, 45.0]
        """
        return cls._of(network_of_layers(layers), dtype, device, tf32)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        activation: Activations = None,
        *,
        output: str | None = None,
        layers: Sequence[str] | None = None,
        graph_output: str | None = None,
        dtype: DTypeLike | None = None,
        device: DeviceLike = None,
        tf32: bool = False,
    ) -> MLP:
        """From a .safetensors, .npz, .onnx or .json file. A state dict or an npz file needs `activation`.

        `layers` names the layers to take from a state dict, in their order. `graph_output` names the output to take
        from an ONNX graph.
        """
        network, saved = read_network(path, activation, output, layers, graph_output)
        return cls._of(network, saved if dtype is None else dtype, device, tf32)

    @classmethod
    def from_sklearn(
        cls, model: Any, *, dtype: DTypeLike | None = None, device: DeviceLike = None, tf32: bool = False
    ) -> MLP:
        """Gives what a fitted MLPRegressor's `predict` does, or an MLPClassifier's `predict_proba`.

        It may be in a Pipeline with scalers and PCA, or in a TransformedTargetRegressor.
        """
        network = network_of_sklearn(model)
        if dtype is None and needs_float64(network):
            dtype = np.float64
        return cls._of(network, dtype, device, tf32)

    def save(self, path: str | PathLike[str]) -> None:
        """Writes a safetensors file, which also records the activations, norms and shortcuts, and the precision."""
        write_network(path, self._network)

    def __call__(self, x: Any, out: Any = None) -> Any:
        """From (batch, in) to (batch, out), or from one sample (in,) to (out,). Further leading axes are kept.

        The result is `out`, or a new array of the kind of x. On device arrays the call queues the work on their stream.
        It can also be called in the function of a `Hyperelastic` or a `UserMaterial`, and then runs in float64.
        """
        call = None if out is None else call_key(x, out)
        if repeat := self._checked_calls.get(call):
            repeat()
            mark_written(out)
            return out
        return self._run(False, x, out, call)

    def jacobian(self, x: Any, out: Any = None) -> Any:
        """The derivative of each output by each input, (batch, out, in). ReLU's slope at 0 is 0.

        >>> MLP([[[1], [-1]], [[1, 1]]]).jacobian([-3]).tolist()
        [[-1.0]]
        """
        return self._run(True, x, out)

    def inline(self) -> Function:
        """A function `forward(x, out)` for one sample, to call inside your own `@njit` or `@cuda.jit` code.

        >>> forward, out = MLP([[[1], [-1]], [[1, 1]]]).inline(), np.empty(1, np.float32)
        >>> forward(np.array([-3], np.float32), out)
        >>> out.tolist()
        [3.0]
        """
        return self._inline

    def _run(self, is_jacobian: bool, x: Any, out: Any, call: Hashable = None) -> Any:
        if is_recording():
            if out is not None:
                raise InputError("inside a material's function, use what the network returns, and leave out `out`")
            return recorded_call(self._network, x, is_jacobian)
        view = borrow(x)
        source = view if view.dtype == self._dtype else reals(view, "x", self._dtype)
        key = is_jacobian, source.shape, source.dtype
        rows, shape, programs = self._plans.get(key) or self._new_plan(*key)
        out, target = result_for(x, view, out, shape, self._dtype)
        if rows:
            # A host array has no pointer, and a GPU's copy of it is aligned.
            on_boundary = not (getattr(source, "pointer", 0) | getattr(target, "pointer", 0)) % CHUNK_BYTES
            if rows > 1 and isinstance(source, np.ndarray):
                self._device.by_rows(partial(self._program, key, programs, on_boundary), rows, source, target)
            else:
                program = self._program(key, programs, on_boundary, rows)
                program(source, target)
                if call:
                    keep_call(self._checked_calls, call, program, source, target)
        return out

    def _program(self, key: _Key, programs: _Programs, on_boundary: bool, rows: int) -> Program:
        if (on_boundary, rows) not in programs:
            is_jacobian, _, x_type = key
            with self._planning.lock:
                planner = self._jacobian if is_jacobian else self._forward
                programs[on_boundary, rows] = planner.program(rows, x_type, on_boundary)
        return programs[on_boundary, rows]

    def _new_plan(self, is_jacobian: bool, shape: tuple[int, ...], x_type: np.dtype[Any]) -> _Plan:
        inputs, *_, outputs = self.widths
        sample_shape = (outputs, inputs) if is_jacobian else (outputs,)
        plan: _Plan = samples_in(shape, inputs), shape[:-1] + sample_shape, {}
        with self._planning.lock:
            self._plans[is_jacobian, shape, x_type] = plan
            if len(self._plans) > _PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
        return plan

    def _trainable(self, device: Device) -> TrainableNetwork:
        """For a differentiable solve with a `NeuralMaterial`."""
        return TrainableNetwork(device, self._network)

    @cached_property
    def _jacobian(self) -> JacobianPlanner:
        return JacobianPlanner(self._device, self._network, self._scratch, self._tf32)

    @cached_property
    def _inline(self) -> Function:
        return inline_function(self._network)

    @property
    def steps(self) -> tuple[NetworkStep, ...]:
        """All that it computes: a record for each dense layer, norm or sum, which names the values that it reads."""
        return self._network.steps

    @property
    def weights(self) -> tuple[NDArray[Any], ...]:
        """Read-only, for each of `steps`: (out, in) for a dense layer, and (out,) for any other."""
        return self._network.weights

    @property
    def biases(self) -> tuple[NDArray[Any], ...]:
        """Read-only, (out,) for each of `steps`."""
        return self._network.biases

    @property
    def activations(self) -> tuple[str, ...]:
        """The name of what follows each of `steps`, the last one included."""
        return self._network.activations

    @property
    def widths(self) -> tuple[int, ...]:
        """The input's, then that of the result of each of `steps`."""
        return self._network.widths

    @property
    def dtype(self) -> np.dtype[Any]:
        """The precision of its weights and its results."""
        return self._dtype

    @property
    def device(self) -> Device:
        """Where it runs. It prints as its name, and equals that."""
        return self._device

    def __getstate__(self) -> tuple[Any, ...]:
        """Returns what a worker process needs to set the model up for itself."""
        return self._network, self._dtype, self._device.name, self._tf32

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._set_up(*state)

    def __repr__(self) -> str:
        widths = self.widths[0], *(len(step.bias) for step in self.steps if step.is_dense)
        names = [name for name in dict.fromkeys(self.activations) if name != "identity"]
        names += [norm for norm in NORMS if any(step.norm == norm for step in self.steps)]
        if any(step.skip is not None for step in self.steps):
            names.append("residual")
        return f"<MLP {'-'.join(map(str, widths))}, {', '.join(names) or 'linear'}, {self._dtype}, on {self._device}>"
