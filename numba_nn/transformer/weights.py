"""A checkpoint's weights on a device, as the kernels want them: (out, in), with each head padded to a whole run."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_nn.ops.layer_norm_kernels import Norm, norm_of
from numba_nn.ops.matrix import Matrix, absent, stored_in, uploaded
from numba_nn.ops.quantised import GROUP, RUN, Weights, quantised
from numba_nn.transformer.checkpoint import HEAD, TABLE, Checkpoint, shapes_for
from numba_nn.transformer.config import Config

_TABLE_BITS = 8  # at the least: the logits weigh an error in the table by hidden values of some hundreds


class Dense(NamedTuple):
    weight: Weights
    bias: Matrix


class Layer(NamedTuple):
    before_attention: Norm
    qkv: Dense
    from_heads: Dense
    before_mlp: Norm
    up: Dense
    down: Dense


class Parameters(NamedTuple):
    tokens: Weights
    positions: Matrix
    layers: tuple[Layer, ...]
    before_head: Norm
    head: Dense


def head_size(config: Config) -> int:
    """With its padding."""
    return -(-config.width // config.heads // RUN) * RUN


def loaded(device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int) -> Parameters:
    """With `bits`, the matrices are quantised. The norms and the positions stay in float32."""
    stored = stored_in(device, dtype)
    count = sum(math.prod(shape) for name, shape in shapes_for(config).items() if name != HEAD or not config.tied)
    device.require(int(count * (bits / 8 + 4 / GROUP if bits else stored.itemsize)), "the model")

    def matrix(array: NDArray[Any], kind: Any = stored) -> Matrix:
        return uploaded(device, np.array(array, kind, order="C", ndmin=2))  # a copy, which outlives the file

    def weights(array: NDArray[Any], least_bits: int = 0) -> Weights:
        return (
            quantised(device, np.ascontiguousarray(array, np.float32), max(bits, least_bits)) if bits else matrix(array)
        )

    def norm(name: str) -> Norm:
        weight, bias = (matrix(checkpoint.tensor(f"{name}.{kind}"), np.float32) for kind in ("weight", "bias"))
        return norm_of(weight, bias, config.eps)

    def dense(name: str, axis_of_heads: int | None = None) -> Dense:
        weight = _turned(checkpoint.tensor(f"{name}.weight", dtype))
        bias = checkpoint.tensor(f"{name}.bias", dtype)
        if axis_of_heads is not None:
            weight = _padded(weight, axis_of_heads, config)
            bias = bias if axis_of_heads else _padded(bias, 0, config)
        return Dense(weights(weight), matrix(bias))

    def layer(name: str) -> Layer:
        attention = norm(f"{name}.ln_1"), dense(f"{name}.attn.c_attn", 0), dense(f"{name}.attn.c_proj", 1)
        return Layer(*attention, norm(f"{name}.ln_2"), dense(f"{name}.mlp.c_fc"), dense(f"{name}.mlp.c_proj"))

    tokens = weights(checkpoint.tensor(TABLE, dtype), _TABLE_BITS)
    positions = matrix(checkpoint.tensor("wpe.weight"), np.float32)
    head = weights(checkpoint.tensor(HEAD, dtype), _TABLE_BITS) if checkpoint.has_own_head() else tokens
    layers = tuple(layer(f"h.{index}") for index in range(config.layers))
    return Parameters(tokens, positions, layers, norm("ln_f"), Dense(head, absent(layers[0].qkv.bias)))


def _turned(array: NDArray[Any]) -> NDArray[Any]:
    """In strips, since NumPy's own transposing copy misses the cache at every entry."""
    turned = np.empty(array.shape[::-1], array.dtype)
    strip = 32
    for first in range(0, len(array), strip):
        turned[:, first : first + strip] = array[first : first + strip].T
    return turned


def _padded(array: NDArray[Any], axis: int, config: Config) -> NDArray[Any]:
    size = config.width // config.heads
    if size == head_size(config):
        return array
    ends = np.arange(size, array.shape[axis] + 1, size)
    return np.insert(array, np.repeat(ends, head_size(config) - size), 0, axis)
