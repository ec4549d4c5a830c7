"""The forward pass of an MLP on a batch: h_i = activation_i(h_(i-1) W_i^T + b_i)."""

from functools import cached_property
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch, Program
from numba_nn.mlp import centring, softmax
from numba_nn.mlp.fused import fused
from numba_nn.mlp.network import Network
from numba_nn.mlp.scratch import Scratch, band_of
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops.linear import linear_launch, needs_alignment
from numba_nn.ops.matrix import Matrix, copy_launch, prepared, stored_in, uploaded


class ForwardPlanner:
    """Builds the program for each batch size: one fused kernel if that suits, or else a launch per layer."""

    def __init__(self, device: Device, network: Network, scratch: Scratch, tf32: bool) -> None:
        self._device = device
        self._scratch = scratch
        self._tf32 = tf32
        self._dtype = network.weights[0].dtype
        self._stored = stored_in(device, self._dtype)
        self._shift, self._network = centring.split(device, network, self._stored)
        self._fused = fused(device, self._network)

    def program(self, rows: int, x_type: np.dtype[Any], on_boundary: bool) -> Program:
        """Returns the program for `rows` samples. `on_boundary` says that x and the result are 16-byte aligned."""
        device = self._device
        widths = self._network.widths
        is_fused = self._fused.suits(rows)
        is_direct = is_fused and not self._shift and x_type == self._stored == self._dtype
        bands = [range(rows)] if is_direct else self._scratch.bands(rows, max(widths))

        def scratch_like(matrix: Matrix) -> Matrix:
            return self._scratch_matrix(1, matrix.rows, matrix.columns)

        launches: list[Launch] = []
        for band in bands:
            given = band_of(0, band, widths[0], x_type, on_boundary)
            final = band_of(1, band, widths[-1], self._dtype, on_boundary)
            align_x = not (is_fused or self._shift) and needs_alignment(device, len(band), widths[1], self._stored)[0]
            x = prepared(device, launches, given, self._stored, align_x, scratch_like)
            if self._shift:
                x = centring.shifted(device, launches, x, self._shift, scratch_like(x))

            out = final if self._stored == self._dtype else self._scratch_matrix(2, len(band), widths[-1])
            launches += self._fused.launches(x, out) if is_fused else self._layer_by_layer(x, out)
            if out is not final:
                launches.append(copy_launch(device, out, final))
        return device.program(launches, None if is_direct else self._scratch.stream_lock)

    def _scratch_matrix(self, index: int, rows: int, columns: int) -> Matrix:
        return self._scratch.matrix(index, rows, columns, self._stored, max(self._network.widths))

    def _layer_by_layer(self, x: Matrix, out: Matrix) -> list[Launch]:
        launches = []
        last = len(self._layers) - 1
        for index, ((weight, bias), name) in enumerate(zip(self._layers, self._network.activations, strict=True)):
            result = out if index == last else self._scratch_matrix(index % 2, x.rows, weight.rows)
            elementwise = "identity" if name in SOFTMAXES else name
            launches.append(linear_launch(self._device, x, weight, bias, result, elementwise, self._tf32))
            if name in SOFTMAXES:
                launches.append(softmax.launch(self._device, name, result))
            x = result
        return launches

    @cached_property
    def _layers(self) -> list[tuple[Matrix, Matrix]]:
        return uploaded_layers(self._device, self._network, self._stored)


def uploaded_layers(device: Device, network: Network, dtype: np.dtype[Any]) -> list[tuple[Matrix, Matrix]]:
    layers = [
        (uploaded(device, weight.astype(dtype, copy=False)), uploaded(device, bias.astype(dtype, copy=False)[None]))
        for weight, bias in zip(network.weights, network.biases, strict=True)
    ]
    device.synchronize()  # a caller's stream does not wait for the copies
    return layers
