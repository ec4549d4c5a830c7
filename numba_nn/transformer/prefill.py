"""The pass over a whole prompt, which fills the cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.ops import attention, dequantise, embed, layer_norm_kernels
from numba_nn.ops.heads import Heads
from numba_nn.ops.linear import layer_launch
from numba_nn.ops.matrix import Matrix, padded, padded_stride, zero_matrix
from numba_nn.ops.quantised import Quantised
from numba_nn.transformer import decode_gemv
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import Cache, stowing
from numba_nn.transformer.weights import Dense, Parameters

_SEQUENCE, _LENGTH, _FIRST_TOKEN = range(3)  # in the prompt's array
_PASSES_KEPT = 32
_FEW_TOKENS = 32  # on the CPU, BLAS only gains on a step's kernel with more


class Prefill:
    """`hidden` has the last layer's result for each token, and a sequence's row of `last` that of its last token."""

    def __init__(
        self, device: Device, config: Config, parameters: Parameters, caches: list[Cache], last: Matrix
    ) -> None:
        self._device = device
        self._config = config
        self._parameters = parameters
        self._caches = caches
        self._last = last
        dtype = caches[0].values.dtype
        heads = caches[0].heads * caches[0].size
        layer = parameters.layers[0]
        widths = config.width, config.width, 3 * heads, heads, config.inner
        self.hidden = zero_matrix(
            device, config.context, config.width, np.dtype(np.float32)
        )  # float16 would lose its small terms
        self._rooms = [zero_matrix(device, config.context, width, dtype) for width in widths]
        self._prompt = device.zeros(_FIRST_TOKEN + config.context, np.int64)
        self._passes: dict[int, Callable[[], None]] = {}
        weights = [dense.weight for dense in layer if isinstance(dense, Dense) and isinstance(dense.weight, Quantised)]
        self._expanded = device.empty(
            max((w.rows * padded_stride(device, w.columns, dtype) for w in weights), default=0), dtype
        )

    def run(self, sequence: int, tokens: Sequence[int] | NDArray[np.int64]) -> None:
        """On a GPU, prompts of about one length share a graph. No token sees the padding, which comes after it."""
        length = len(tokens)
        rows = self._device.pick(length, min(length + -length % (8 if length <= 32 else 64), self._config.context))
        prompt = np.zeros(_FIRST_TOKEN + rows, np.int64)
        prompt[_SEQUENCE] = sequence
        prompt[_LENGTH] = length
        prompt[_FIRST_TOKEN:][:length] = tokens
        if rows not in self._passes:
            if len(self._passes) >= _PASSES_KEPT:
                del self._passes[next(iter(self._passes))]
            self._passes[rows] = self._device.chained(list(self._launches(rows)))
        self._device.overwrite(self._prompt, prompt)
        self._passes[rows]()

    def _launches(self, rows: int) -> Iterator[Launch]:
        device = self._device
        config = self._config
        table, positions, layers, before_head, _ = self._parameters
        hidden, normed, change, qkv, mixed, inner = (room._replace(rows=rows) for room in (self.hidden, *self._rooms))
        q, k, v = (qkv.part(third * mixed.columns, mixed.columns) for third in range(3))
        yield embed.launch(device, self._prompt[_FIRST_TOKEN:], table, positions, hidden, rows)
        for index, (layer, cache, scale) in enumerate(zip(layers, self._caches, config.scales, strict=True)):
            yield layer_norm_kernels.launch(device, hidden, layer.before_attention, normed, change if index else None)
            yield from self._dense(normed, layer.qkv, qkv)
            yield stowing(device, qkv, self._prompt[_SEQUENCE:], cache)
            yield attention.launch(
                device, Heads(q, k, v, mixed, cache.heads, cache.size, rows, rows, 1, np.float32(scale))
            )
            yield from self._dense(mixed, layer.from_heads, change)
            yield layer_norm_kernels.launch(device, hidden, layer.before_mlp, normed, change)
            yield from self._dense(normed, layer.up, inner, config.activation)
            yield from self._dense(inner, layer.down, change)
        yield layer_norm_kernels.launch(device, hidden, before_head, normed, change)  # for its sum alone
        yield device.bind(_KEEP_LAST, config.width, self._prompt, hidden, self._last)

    def _dense(self, x: Matrix, dense: Dense, out: Matrix, activation: str = "identity") -> Iterator[Launch]:
        if x.rows <= self._device.pick(_FEW_TOKENS, 0):
            yield decode_gemv.launch(self._device, x, None, dense, out, activation)
            return
        weight: Any = dense.weight
        if isinstance(dense.weight, Quantised):
            weight = padded(self._device, self._expanded, weight.rows, weight.columns)
            yield dequantise.launch(self._device, dense.weight, weight)
        yield layer_launch(self._device, x, weight, dense.bias, out, activation, False)


def _keep_last(column: int, prompt: Array, hidden: Matrix, last: Matrix) -> None:
    sequence = load(prompt, _SEQUENCE, 1)[0]
    length = load(prompt, _LENGTH, 1)[0]
    store_real(
        last.values, sequence * last.stride + column, load_real(hidden.values, (length - 1) * hidden.stride + column)
    )


_KEEP_LAST = ForEach(_keep_last, threaded=False)
