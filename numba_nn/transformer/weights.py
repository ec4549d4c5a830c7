"""A transformer's weights on a device, as the kernels read them: (out, in), with each attention head padded."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.device.base import Device
from numba_nn.ops.layer_norm_kernels import LayerNormWeights
from numba_nn.ops.matrix import Matrix, stored_in, uploaded
from numba_nn.ops.quantised import GROUP, RUN
from numba_nn.ops.weights import Weights, uploaded_weights
from numba_nn.transformer.config import Config

_MIN_EMBEDDING_BITS = 8  # the logits multiply an embedding's error by hidden values of some hundreds


class LinearWeights(NamedTuple):
    """The linear layer y = x W^T + b."""

    weight: Weights
    bias: Matrix


class TransformerBlock(NamedTuple):
    """The weights of one pre-norm block.

    h += output_projection(attention(qkv_projection(attention_norm(h))))
    h += down_projection(activation(up_projection(mlp_norm(h))))
    """

    attention_norm: LayerNormWeights
    qkv_projection: LinearWeights
    output_projection: LinearWeights
    mlp_norm: LayerNormWeights
    up_projection: LinearWeights
    down_projection: LinearWeights


class TransformerWeights(NamedTuple):
    """logits = lm_head(final_norm(blocks(token_embedding[tokens] + position_embedding[positions])))."""

    token_embedding: Weights
    position_embedding: Matrix
    blocks: tuple[TransformerBlock, ...]
    final_norm: LayerNormWeights
    lm_head: LinearWeights


class WeightUploader:
    """Copies a checkpoint's arrays to a device. With `bits` of 8 or 4, it quantises the weight matrices."""

    def __init__(self, device: Device, dtype: np.dtype[Any], bits: int) -> None:
        self._device = device
        self._stored = stored_in(device, dtype)
        self._bits = bits

    def require_memory(self, parameter_count: int) -> None:
        bytes_per_weight = self._bits / 8 + 4 / GROUP if self._bits else self._stored.itemsize
        self._device.require(int(parameter_count * bytes_per_weight), "the model")

    def matrix(self, array: NDArray[Any], dtype: DTypeLike | None = None) -> Matrix:
        """Uploads an array that is never quantised. The result is a copy, which outlives the file."""
        return uploaded(self._device, np.array(array, dtype or self._stored, order="C", ndmin=2))

    def weight(self, array: NDArray[Any], min_bits: int = 0) -> Weights:
        return uploaded_weights(self._device, array, self._stored, self._bits and max(self._bits, min_bits))

    def embedding(self, array: NDArray[Any]) -> Weights:
        return self.weight(array, _MIN_EMBEDDING_BITS)


def head_size(config: Config) -> int:
    """Returns the size of an attention head, padded to the entries that a GPU thread loads at once."""
    size = config.width // config.heads
    return size + -size % RUN


def pad_heads(array: NDArray[Any], axis: int, config: Config) -> NDArray[Any]:
    """Inserts zeros after each head along `axis`, up to `head_size`."""
    size = config.width // config.heads
    if size == head_size(config):
        return array
    ends = np.arange(size, array.shape[axis] + 1, size)
    return np.insert(array, np.repeat(ends, head_size(config) - size), 0, axis)


def transposed_copy(array: NDArray[Any]) -> NDArray[Any]:
    """Transposes in strips, since NumPy's own transposing copy misses the cache at every entry."""
    result = np.empty(array.shape[::-1], array.dtype)
    strip = 32
    for first in range(0, len(array), strip):
        result[:, first : first + strip] = array[first : first + strip].T
    return result
