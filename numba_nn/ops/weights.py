"""The forms that a model's weight matrix (out, in) takes on a device."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Real, jitable
from numba_fem.runtime.lang.reals import load_real
from numba_nn.ops.matrix import Matrix, uploaded
from numba_nn.ops.panels import PanelMatrix, panel_reader, panelled
from numba_nn.ops.quantised import QuantisedMatrix, quantised, quantised_entry

Weights = Matrix | QuantisedMatrix | PanelMatrix
EntryReader = Callable[[Any, int, int], Real]


def uploaded_weights(device: Device, array: NDArray[Any], dtype: np.dtype[Any], bits: int) -> Weights:
    """Copies a matrix, quantised if `bits` is 8 or 4. If not, only a GPU rounds it to `dtype`."""
    if device.pick(True, False):
        return panelled(array, bits)
    if bits:
        return quantised(device, array, bits)
    return uploaded(device, np.array(array, dtype, order="C"))


def entry_reader(weights: Weights) -> EntryReader:
    """Returns entry(weights, row, column), which reads one weight of this form in a kernel."""
    if isinstance(weights, Matrix):
        return _entry_of_matrix
    return panel_reader(weights.bits) if isinstance(weights, PanelMatrix) else _quantised_reader(weights.bits)


@jitable
def _entry_of_matrix(weights: Matrix, row: int, column: int) -> Real:
    return load_real(weights.values, row * weights.stride + column)


@cache
def _quantised_reader(bits: int) -> EntryReader:
    def entry(weights: QuantisedMatrix, row: int, column: int) -> Real:
        return quantised_entry(weights.values, row * weights.stride, 1, column, bits)

    return jitable(entry)
