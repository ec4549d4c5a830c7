"""Prefill: the forward pass over a whole prompt, which fills the KV caches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.ops import attention, dequantise, embed, layer_norm_kernels
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.linear import linear_launch
from numba_nn.ops.matrix import Matrix, padded, padded_stride, zero_matrix
from numba_nn.ops.panels import PanelMatrix
from numba_nn.ops.quantised import QuantisedMatrix
from numba_nn.transformer import decode_gemv, kv_cache
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.weights import LinearWeights, TransformerWeights

_SEQUENCE, _LENGTH, _FIRST_TOKEN = range(3)  # indices in the prompt's array
_PASSES_KEPT = 32


class Prefill:
    """Runs one prompt at a time through all blocks.

    Afterwards `hidden` has the last block's output for each token, and the sequence's row of `last_hidden` has that for
    its last token.
    """

    def __init__(
        self, device: Device, config: Config, weights: TransformerWeights, caches: list[KVCache], last_hidden: Matrix
    ) -> None:
        self._device = device
        self._config = config
        self._weights = weights
        self._caches = caches
        self._last_hidden = last_hidden
        self._prompt = device.zeros(_FIRST_TOKEN + config.context, np.int64)
        self._passes: dict[int, Callable[[], None]] = {}  # by the padded length

        # The residual stream is float32, since float16 would lose its small terms.
        self.hidden = zero_matrix(device, config.context, config.width, np.dtype(np.float32))
        dtype = caches[0].values.dtype
        attention_width = caches[0].heads * caches[0].head_size
        self._normed = zero_matrix(device, config.context, config.width, dtype)
        self._update = zero_matrix(device, config.context, config.width, dtype)
        self._qkv = zero_matrix(device, config.context, 3 * attention_width, dtype)
        self._attended = zero_matrix(device, config.context, attention_width, dtype)
        self._mlp_hidden = zero_matrix(device, config.context, config.mlp_width, dtype)

        # Quantised matrices take turns in one buffer.
        matrices = [part.weight for part in weights.blocks[0] if isinstance(part, LinearWeights)]
        sizes = [w.rows * padded_stride(device, w.columns, dtype) for w in matrices if isinstance(w, QuantisedMatrix)]
        self._dequantised = device.empty(max(sizes, default=0), dtype)

    def run(self, sequence: int, tokens: Sequence[int] | NDArray[np.int64]) -> None:
        length = len(tokens)
        rows = self._padded_length(length)
        prompt = np.zeros(_FIRST_TOKEN + rows, np.int64)
        prompt[_SEQUENCE] = sequence
        prompt[_LENGTH] = length
        prompt[_FIRST_TOKEN : _FIRST_TOKEN + length] = tokens

        if rows not in self._passes:
            if len(self._passes) >= _PASSES_KEPT:
                del self._passes[next(iter(self._passes))]
            self._passes[rows] = self._device.chained(list(self._launches(rows)))
        self._device.overwrite(self._prompt, prompt)
        self._passes[rows]()

    def _padded_length(self, length: int) -> int:
        """On a GPU, prompts of similar length share a graph. The causal mask hides the padding from every token."""
        multiple = 8 if length <= 32 else 64
        return self._device.pick(length, min(length + -length % multiple, self._config.context))

    def _launches(self, rows: int) -> Iterator[Launch]:
        """Each layer norm first adds the `update` of the sublayer before it to the residual stream."""
        device = self._device
        config = self._config
        weights = self._weights
        hidden = self.hidden._replace(rows=rows)
        normed = self._normed._replace(rows=rows)
        update = self._update._replace(rows=rows)
        qkv = self._qkv._replace(rows=rows)
        attended = self._attended._replace(rows=rows)
        mlp_hidden = self._mlp_hidden._replace(rows=rows)

        tokens = self._prompt[_FIRST_TOKEN:]
        yield embed.launch(device, tokens, weights.token_embedding, weights.position_embedding, hidden, rows)
        pending = None
        for block, cache, scale in zip(weights.blocks, self._caches, config.attention_scales, strict=True):
            yield layer_norm_kernels.launch(device, hidden, block.attention_norm, normed, pending)
            yield from self._linear(normed, block.qkv_projection, qkv)
            yield kv_cache.write_launch(device, qkv, self._prompt[_SEQUENCE:], cache)
            yield self._attention(qkv, cache, scale, attended)
            yield from self._linear(attended, block.output_projection, update)

            yield layer_norm_kernels.launch(device, hidden, block.mlp_norm, normed, update)
            yield from self._linear(normed, block.up_projection, mlp_hidden, config.activation)
            yield from self._linear(mlp_hidden, block.down_projection, update)
            pending = update
        yield layer_norm_kernels.launch(device, hidden, weights.final_norm, normed, update)  # only to add the update
        yield device.bind(_KEEP_LAST, config.width, self._prompt, hidden, self._last_hidden)

    def _attention(self, qkv: Matrix, cache: KVCache, scale: float, out: Matrix) -> Launch:
        width = out.columns
        operands = AttentionOperands(
            q=qkv.part(0, width),
            k=qkv.part(width, width),
            v=qkv.part(2 * width, width),
            out=out,
            heads=cache.heads,
            kv_heads=cache.heads,
            head_size=cache.head_size,
            queries=qkv.rows,
            keys=qkv.rows,
            visible=1,
            scale=np.float32(scale),
            windows=self._prompt[:0],
        )
        return attention.launch(self._device, operands)

    def _linear(self, x: Matrix, layer: LinearWeights, out: Matrix, activation: str = "identity") -> Iterator[Launch]:
        device = self._device
        if isinstance(layer.weight, PanelMatrix):
            yield decode_gemv.launch(device, x, None, layer, out, activation)
            return
        if isinstance(layer.weight, QuantisedMatrix):
            weight = padded(device, self._dequantised, layer.weight.rows, layer.weight.columns)
            yield dequantise.launch(device, layer.weight, weight)
        else:
            weight = layer.weight
        yield linear_launch(device, x, weight, layer.bias, out, activation, tf32=False)


def _keep_last(column: int, prompt: Array, hidden: Matrix, last_hidden: Matrix) -> None:
    """Copies the hidden state of the prompt's last token to its sequence's row."""
    sequence = load(prompt, _SEQUENCE, 1)[0]
    length = load(prompt, _LENGTH, 1)[0]
    target = sequence * last_hidden.stride + column
    store_real(last_hidden.values, target, load_real(hidden.values, (length - 1) * hidden.stride + column))


_KEEP_LAST = ForEach(_keep_last, threaded=False)
