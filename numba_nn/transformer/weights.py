"""A transformer's weights on a device, as the kernels read them: (out, in), with each attention head padded."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.dtypes import is_bfloat16
from numba_nn.ops.layer_norm_kernels import LayerNormWeights, layer_norm_weights
from numba_nn.ops.matrix import Matrix, absent, stored_in, uploaded, zero_matrix
from numba_nn.ops.quantised import GROUP, RUN
from numba_nn.ops.weights import Weights, uploaded_weights
from numba_nn.transformer.checkpoint import LM_HEAD, Checkpoint
from numba_nn.transformer.config import Config

_FLOAT32 = np.dtype(np.float32)
_MIN_EMBEDDING_BITS = 8  # the logits multiply an embedding's error by hidden values of some hundreds


class LinearWeights(NamedTuple):
    """The linear layer f(y), with y = x W^T + b. If `gated`, out_j = f(y_2j) y_2j+1."""

    weight: Weights
    bias: Matrix  # which may be `absent`
    activation: str = "identity"
    gated: bool = False

    @property
    def outputs(self) -> int:
        return self.weight.rows // 2 if self.gated else self.weight.rows


class AttentionWeights(NamedTuple):
    """The factor on the scores, and the RMS norms of each query and key head, whose weights are not padded."""

    scale: float
    query_norm: LayerNormWeights | None = None
    key_norm: LayerNormWeights | None = None


class TransformerBlock(NamedTuple):
    """The weights of `forward.block`.

    `qkv_projection` gives the query heads, then the key heads and then the value heads, each `head_size` wide. Within a
    head, RoPE turns the entries 2i and 2i + 1 together.
    """

    attention_norm: LayerNormWeights
    qkv_projection: LinearWeights
    attention: AttentionWeights
    output_projection: LinearWeights
    mlp_norm: LayerNormWeights
    up_projection: LinearWeights
    down_projection: LinearWeights


class TransformerWeights(NamedTuple):
    """logits = lm_head(final_norm(blocks(token_embedding[tokens] + position_embedding[positions])))."""

    token_embedding: Weights
    position_embedding: Matrix  # float32, and `absent` with RoPE
    blocks: tuple[TransformerBlock, ...]
    final_norm: LayerNormWeights
    lm_head: LinearWeights


class WeightUploader:
    """Copies a checkpoint's arrays to a device. With `bits` of 8 or 4, it quantises the weight matrices.

    The results are copies, which outlive the file. Norms and positions are float32.
    """

    def __init__(self, device: Device, config: Config, checkpoint: Checkpoint, dtype: np.dtype[Any], bits: int) -> None:
        self._device = device
        self._config = config
        self._checkpoint = checkpoint
        self._stored = stored_in(device, dtype)
        self._bits = bits
        kept = device.pick(checkpoint.dtype if is_bfloat16(checkpoint.dtype) else _FLOAT32, dtype)
        bytes_per_weight = bits / 8 + 4 / GROUP if bits else kept.itemsize
        device.require(int(checkpoint.parameter_count * bytes_per_weight), "the model")
        self._no_bias = absent(zero_matrix(device, 1, 1, self._stored))

    def singles(self, array: NDArray[Any]) -> Matrix:
        return self._matrix(array, _FLOAT32)

    def layer_norm(self, weight: NDArray[Any], bias: NDArray[Any]) -> LayerNormWeights:
        return layer_norm_weights(self.singles(weight), self.singles(bias), self._config.eps)

    def rms_norm(self, weight: NDArray[Any]) -> LayerNormWeights:
        row = self.singles(weight)
        return layer_norm_weights(row, absent(row), self._config.eps, centred=False)

    def linear(
        self, weight: NDArray[Any], bias: NDArray[Any] | None, activation: str = "identity", gated: bool = False
    ) -> LinearWeights:
        return LinearWeights(
            weight=self._weight(weight, self._bits),
            bias=self._no_bias if bias is None else self._matrix(bias, self._stored),
            activation=activation,
            gated=gated,
        )

    def token_tables(self, dtype: np.dtype[Any]) -> tuple[Weights, LinearWeights]:
        """Returns the token embedding and the LM head, which share their memory if they are equal."""
        checkpoint = self._checkpoint
        bits = self._bits and _MIN_EMBEDDING_BITS
        is_tied = checkpoint.are_equal(LM_HEAD, checkpoint.embedding)
        embedding = self._weight(checkpoint.tensor(checkpoint.embedding, dtype), bits)
        lm_head = embedding if is_tied else self._weight(checkpoint.tensor(LM_HEAD, dtype), bits)
        return embedding, LinearWeights(weight=lm_head, bias=self._no_bias)

    def _matrix(self, array: NDArray[Any], dtype: np.dtype[Any]) -> Matrix:
        return uploaded(self._device, np.array(array, dtype, order="C", ndmin=2))

    def _weight(self, array: NDArray[Any], bits: int) -> Weights:
        return uploaded_weights(self._device, array, self._stored, bits)


def head_size(config: Config) -> int:
    """Returns the size of an attention head, padded to the entries that a GPU thread loads at once."""
    return config.head_size + -config.head_size % RUN


def pad_heads(array: NDArray[Any], axis: int, config: Config) -> NDArray[Any]:
    """Inserts zeros after each head along `axis`, up to `head_size`."""
    size = config.head_size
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
