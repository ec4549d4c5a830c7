"""The forward pass of an MLP on a batch."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch, Program
from numba_nn.mlp import centring, entrywise, softmax
from numba_nn.mlp.fused import fused
from numba_nn.mlp.network import Network
from numba_nn.mlp.norms import is_centred
from numba_nn.mlp.scratch import Scratch, band_of
from numba_nn.mlp.softmax import SOFTMAXES
from numba_nn.ops import layer_norm_kernels
from numba_nn.ops.linear import linear_launch, needs_alignment
from numba_nn.ops.matrix import Matrix, copy_launch, prepared, stored_in, uploaded


class ForwardPlanner:
    """Builds the program for each batch size: one fused kernel if that suits, or else a launch per step."""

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
            return self._scratch_matrix(0, matrix.rows, matrix.columns)

        launches: list[Launch] = []
        for band in bands:
            given = band_of(0, band, widths[0], x_type, on_boundary)
            final = band_of(1, band, widths[-1], self._dtype, on_boundary)
            align_x = not (is_fused or self._shift) and self._needs_aligned_x(len(band))
            x = prepared(device, launches, given, self._stored, align_x, scratch_like)
            if self._shift:
                launches.append(entrywise.launch(device, x, scratch_like(x), bias=self._shift))
                x = scratch_like(x)

            out = final if self._stored == self._dtype else self._scratch_matrix("result", len(band), widths[-1])
            launches += self._fused.launches(x, out) if is_fused else self._step_by_step(x, out)
            if out is not final:
                launches.append(copy_launch(device, out, final))
        return device.program(launches, None if is_direct else self._scratch.stream_lock)

    def _needs_aligned_x(self, rows: int) -> bool:
        readers = (step for step in self._network.steps if step.is_dense and step.source == 0)
        return any(needs_alignment(self._device, rows, len(step.bias), self._stored)[0] for step in readers)

    def _scratch_matrix(self, name: object, rows: int, columns: int) -> Matrix:
        return self._scratch.matrix(name, rows, columns, self._stored, max(self._network.widths))

    def _step_by_step(self, x: Matrix, out: Matrix) -> list[Launch]:
        network = self._network
        between = zip(network.slots[1:-1], network.widths[1:-1], strict=True)
        h = [x, *(self._scratch_matrix(slot, x.rows, width) for slot, width in between), out]
        launches = [launch for index in range(len(network.steps)) for launch in self._step(index, h)]
        if network.activations[-1] in SOFTMAXES:
            launches.append(softmax.launch(self._device, network.activations[-1], out))
        return launches

    def _step(self, index: int, h: list[Matrix]) -> list[Launch]:
        """Returns the launches that compute h[index + 1], up to any softmax."""
        device = self._device
        step = self._network.steps[index]
        weight, bias = self._layers[index]
        x = h[step.source]
        out = h[index + 1]
        skip = None if step.skip is None else h[step.skip]
        activation = "identity" if step.activation in SOFTMAXES else step.activation
        if step.is_dense:
            return [linear_launch(device, x, weight, bias, out, activation, self._tf32)]
        if not step.norm:
            return [entrywise.launch(device, x, out, factors=weight, bias=bias, addend=skip, activation=activation)]

        norm = layer_norm_kernels.layer_norm_weights(weight, bias, step.eps, centred=bool(is_centred(step)))
        if skip is None and activation == "identity":
            return [layer_norm_kernels.launch(device, x, norm, out)]
        normalised = self._scratch_matrix("normalised", out.rows, out.columns)
        return [
            layer_norm_kernels.launch(device, x, norm, normalised),
            entrywise.launch(device, normalised, out, addend=skip, activation=activation),
        ]

    @cached_property
    def _layers(self) -> list[tuple[Matrix, Matrix]]:
        return uploaded_layers(self._device, self._network, self._stored)


def uploaded_layers(device: Device, network: Network, dtype: np.dtype[Any]) -> list[tuple[Matrix, Matrix]]:
    """Returns each step's weight and bias on the device. A vector becomes one row."""

    def on_device(array: NDArray[Any]) -> Matrix:
        return uploaded(device, np.atleast_2d(array.astype(dtype, copy=False)))

    layers = [(on_device(step.weight), on_device(step.bias)) for step in network.steps]
    device.synchronize()  # a caller's stream does not wait for the copies
    return layers
