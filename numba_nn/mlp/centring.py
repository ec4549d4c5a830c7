"""A first layer that only shifts the input, x + b, and is run as a plain sum.

It keeps the digits of an input that lies close to a large mean. A product on tensor cores would round them away.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_nn.mlp.network import Network
from numba_nn.ops.matrix import Matrix, uploaded


def starts_with_a_shift(network: Network) -> bool:
    """Tells whether the first step only adds its bias, and is not the only one."""
    first, *later = network.steps
    weight = first.weight
    if not later or first.activation != "identity" or first.norm or first.skip is not None:
        return False
    diagonal = weight.diagonal() if first.is_dense else weight
    return bool(len(weight) == weight.shape[-1] == np.count_nonzero(weight) and (diagonal == 1).all())


def split(device: Device, network: Network, dtype: np.dtype[Any]) -> tuple[Matrix | None, Network]:
    """Returns a plain network's shift on the device, or None if there is no such layer, and the remaining layers."""
    if not (network.is_plain and starts_with_a_shift(network)):
        return None, network
    shift = uploaded(device, network.biases[0].astype(dtype)[None])
    device.synchronize()  # a caller's stream does not wait for the copy
    return shift, Network(tuple(replace(step, source=index) for index, step in enumerate(network.steps[1:])))
