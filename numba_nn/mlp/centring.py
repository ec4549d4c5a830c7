"""A first layer that only shifts the input, x + b, run as a plain sum.

It keeps the digits of an input that lies close to a large mean. A product on tensor cores would round them away.
"""

from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.mlp.network import Network
from numba_nn.ops.matrix import Matrix, uploaded


def is_centred(network: Network) -> bool:
    """Tells whether the first layer has an identity matrix and no activation, and is not the only one."""
    weight, *later = network.weights
    if not later or network.activations[0] != "identity" or weight.shape[0] != weight.shape[1]:
        return False
    return bool(np.count_nonzero(weight) == len(weight) and (weight.diagonal() == 1).all())


def split(device: Device, network: Network, dtype: np.dtype[Any]) -> tuple[Matrix | None, Network]:
    """Returns the shift on the device, or None if there is no such layer, and the remaining layers."""
    if not is_centred(network):
        return None, network
    shift = uploaded(device, network.biases[0].astype(dtype)[None])
    device.synchronize()  # a caller's stream does not wait for the copy
    rest = Network(
        weights=network.weights[1:],
        biases=network.biases[1:],
        activations=network.activations[1:],
        names=network.names[1:],
    )
    return shift, rest


def shifted(device: Device, launches: list[Launch], x: Matrix, shift: Matrix, out: Matrix) -> Matrix:
    """Appends a launch that writes x + shift to `out`, which may be x, and returns `out`."""
    launches.append(device.bind(_SHIFT, out.rows * out.stride, x, shift, out))
    return out


def shift_entry(index: int, x: Matrix, shift: Matrix, out: Matrix) -> None:
    row, column = wide_divide(index, out.stride)
    entry = load_real(shift.values, column)  # zero in the padding
    if column < out.columns:
        entry += load_real(x.values, row * x.stride + column)
    store_real(out.values, index, entry)


_SHIFT = ForEach(shift_entry, threaded=False)
