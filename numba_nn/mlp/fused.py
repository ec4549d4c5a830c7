"""A whole MLP fused into one launch, for the networks and batches where that is faster."""

from functools import cached_property
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.lang.tensor_cores import TENSOR_CORES
from numba_nn.mlp import fused_plain, fused_tensor, softmax
from numba_nn.mlp.network import Network
from numba_nn.mlp.sample import STACK_BYTES, PackedNetwork, cpu_batch, pack_network
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.linear_cpu import FEW_ROWS, MANY_WEIGHTS
from numba_nn.ops.matrix import Matrix, items_per_chunk
from numba_nn.ops.warps import WarpTile

_LITTLE_WORK = 300_000  # multiplications that take about as long as the calls to BLAS for a few layers
_LAYER_OVERHEAD = 1500  # the overhead of a layer for one sample, in multiplications
_MIN_WORKSPACE = 2048  # so that most networks share one compiled function
_WIDTHS = 32, 64, 128


class CpuFusedMLP:
    """Runs one sample after another, on the calling thread."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._products = sum(weight.size + _LAYER_OVERHEAD for weight in network.weights)

    @cached_property
    def _packed(self) -> PackedNetwork:
        return pack_network(self._network)

    def suits(self, rows: int) -> bool:
        is_small = (rows <= FEW_ROWS and self._products <= MANY_WEIGHTS) or rows * self._products <= _LITTLE_WORK
        return is_small and 2 * self._packed.workspace * self._packed.parameters.itemsize <= STACK_BYTES

    def launches(self, x: Matrix, out: Matrix) -> list[Launch]:
        parameters, layout, kinds, is_plain, workspace = self._packed
        run = cpu_batch(parameters.dtype, kinds, is_plain, max(next_power_of_two(workspace), _MIN_WORKSPACE))
        source = x.on_host()
        target = out.on_host()
        return [lambda late=(): run(parameters, layout, source(late), target(late))]


class GpuFusedMLP:
    """Runs narrow, plain networks whose hidden layers share an activation. Activations never go to global memory."""

    def __init__(self, device: Device, network: Network) -> None:
        self._device = device
        self._network = network
        self._dtype = network.weights[0].dtype
        self._width = next((width for width in _WIDTHS if width >= max(network.widths)), 0)
        self._form = fused_tensor if self._dtype == np.float16 else fused_plain

    def suits(self, rows: int) -> bool:
        can_run = self._form is fused_plain or self._device.capability >= TENSOR_CORES
        is_uniform = self._network.is_plain and len(set(self._network.activations[:-1])) == 1
        return can_run and is_uniform and self._width > 0

    def launches(self, x: Matrix, out: Matrix) -> list[Launch]:
        hidden, *_, last = self._network.activations
        is_softmax = last in SOFTMAXES
        names = hidden, "identity" if is_softmax else last
        network_launch = self._form.launch(self._device, self._width, names, self._parameters, x, out)
        return [network_launch, softmax.launch(self._device, last, out)] if is_softmax else [network_launch]

    @cached_property
    def _parameters(self) -> tuple[Array, Array, Array]:
        """The weights, biases and widths on the device. Each layer is padded to a square."""
        network = self._network
        width = self._width
        count = len(self._network.weights)
        weights = np.zeros((count, width, width), self._dtype)
        biases = np.zeros((count, width), computed_in(self._dtype))
        for index, (weight, bias) in enumerate(zip(network.weights, network.biases, strict=True)):
            weights[index, : len(weight), : weight.shape[1]] = weight
            biases[index, : len(bias)] = bias
        upload = self._device.upload
        parameters = (
            upload(_in_reading_order(weights, self._form.WARP, self._form.STEP_CHUNKS)),
            upload(biases),
            upload(np.array(network.widths, np.int32)),
        )
        self._device.synchronize()  # a caller's stream does not wait for the copies
        return parameters


def _in_reading_order(weights: Any, warp: WarpTile, step_chunks: int) -> Any:
    """Reorders to (layer, step, row, the step's part of that row), so that each read of a warp is contiguous."""
    count, width, _ = weights.shape
    ordered = weights[:, [warp.column_of(row) for row in range(width)]]
    return ordered.reshape(count, width, -1, step_chunks * items_per_chunk(weights.dtype)).swapaxes(1, 2).copy()


def fused(device: Device, network: Network) -> CpuFusedMLP | GpuFusedMLP:
    is_gpu = device.pick(False, True)
    return GpuFusedMLP(device, network) if is_gpu else CpuFusedMLP(network)
