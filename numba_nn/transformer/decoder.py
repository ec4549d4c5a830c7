"""All that changes while a few sequences are continued: their caches, tokens and positions, and the graph of a step."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.buffer import HostBuffer
from numba_nn.ops import embed
from numba_nn.ops.matrix import Matrix, stored_in, zero_matrix
from numba_nn.transformer import decode_attention, decode_gemv, sampling
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import empty_cache
from numba_nn.transformer.prefill import Prefill
from numba_nn.transformer.weights import Parameters, head_size

_SINGLE = np.dtype(np.float32)
_AHEAD = 2  # steps that a GPU is given before the host reads a token, so that it never waits for the host
_BAND = 64  # tokens whose logits are formed at once


def cache_bytes(device: Device, config: Config, dtype: np.dtype[Any]) -> int:
    """Of one sequence."""
    return config.layers * 2 * config.heads * config.context * head_size(config) * stored_in(device, dtype).itemsize


class Decoder:
    def __init__(
        self, device: Device, config: Config, parameters: Parameters, dtype: np.dtype[Any], sequences: int
    ) -> None:
        device.require(sequences * cache_bytes(device, config, dtype), "the cache of keys and values")
        self.config = config
        self.sequences = sequences
        self._device = device
        self._parameters = parameters
        sizes = sequences, config.heads, config.context, head_size(config)
        self._caches = [empty_cache(device, *sizes, stored_in(device, dtype)) for _ in range(config.layers)]
        self._hidden, self._logits = self._rows(config.width), self._rows(config.vocabulary)
        self._state = device.zeros(len(sampling.FIELDS) * sequences, np.int64)
        self._settings = device.zeros(len(sampling.SETTINGS), _SINGLE)
        self._drawn = HostBuffer(sampling.KEPT * sequences, np.int64, device=device)
        self._markers = [device.marker() for _ in range(_AHEAD + 1)]
        self._prefill = Prefill(device, config, parameters, self._caches, self._hidden)
        self._head = self._head_launch(self._hidden, self._logits)

    def _rows(self, columns: int) -> Matrix:
        return zero_matrix(self._device, self.sequences, columns, _SINGLE)

    def prefill(self, sequence: int, tokens: Sequence[int] | NDArray[np.int64]) -> None:
        self._prefill.run(sequence, tokens)

    def last_logits(self) -> NDArray[np.float32]:
        """For the last token of each sequence's prefill."""
        self._head()
        return self._downloaded(self._logits).copy()

    def all_logits(self, length: int) -> NDArray[np.float32]:
        """For each token of the last prefill."""
        hidden = self._prefill.hidden
        vocabulary = self.config.vocabulary
        result = np.empty((length, vocabulary), _SINGLE)
        room = zero_matrix(self._device, min(length, _BAND), vocabulary, _SINGLE)
        for first in range(0, length, _BAND):
            band = room._replace(rows=min(length - first, _BAND))
            self._head_launch(hidden._replace(values=hidden.values[first * hidden.stride :], rows=band.rows), band)()
            result[first : first + _BAND] = self._downloaded(band)
        return result

    def _downloaded(self, matrix: Matrix) -> NDArray[np.float32]:
        return self._device.download(matrix.values[: matrix.rows * matrix.stride]).reshape(matrix.rows, -1)[
            :, : matrix.columns
        ]

    def draws(
        self, texts: Sequence[Sequence[int]], settings: Sequence[float], seeds: Sequence[int], count: int, steps: int
    ) -> Iterator[list[int]]:
        """The next tokens of all sequences, `steps` times, after the `count` that were drawn before.

        The cache must hold the `texts` but for their last tokens. With a count of 0, they must be newly prefilled.
        """
        device = self._device
        ahead = self._device.pick(0, _AHEAD)
        ring = self._drawn.array.reshape(sampling.KEPT, -1)
        state = [text[-1] for text in texts], [len(text) - 1 for text in texts], [count] * len(texts), seeds
        device.overwrite(self._state, np.array(state, np.int64))
        device.overwrite(self._settings, np.array(settings, _SINGLE))
        for index in range(steps + ahead):
            if index < steps:
                (self._step if count + index else self._first_draw)()
                device.on_host(self._markers[index % len(self._markers)].set)
            if index >= ahead:
                device.on_host(self._markers[(index - ahead) % len(self._markers)].wait)
                yield ring[(count + index - ahead) % sampling.KEPT].tolist()

    def _head_launch(self, hidden: Matrix, logits: Matrix) -> Launch:
        return decode_gemv.launch(self._device, hidden, self._parameters.before_head, self._parameters.head, logits)

    @cached_property
    def _draw(self) -> Launch:
        return sampling.launch(self._device, self._logits, self._settings, self._state, self._drawn.device_array)

    @cached_property
    def _first_draw(self) -> Callable[[], None]:
        return self._device.chained([self._head, self._draw])

    @cached_property
    def _step(self) -> Callable[[], None]:
        return self._device.chained([*self._through_layers(), self._head, self._draw])

    def _through_layers(self) -> Iterator[Launch]:
        """Five launches a layer."""
        device = self._device
        config = self.config
        hidden = self._hidden
        parameters = self._parameters
        heads = config.heads * head_size(config)
        positions = self._state[sampling.POSITION * self.sequences :]
        qkv = self._rows(3 * heads)
        mixed = self._rows(heads)
        inner = self._rows(config.inner)
        yield embed.launch(device, self._state, parameters.tokens, parameters.positions, hidden, 0)
        for layer, cache, scale in zip(parameters.layers, self._caches, config.scales, strict=True):
            yield decode_gemv.launch(device, hidden, layer.before_attention, layer.qkv, qkv)
            yield decode_attention.launch(device, qkv, positions, cache, scale, mixed)
            yield decode_gemv.launch(device, mixed, None, layer.from_heads, hidden, adds=True)
            yield decode_gemv.launch(device, hidden, layer.before_mlp, layer.up, inner, config.activation)
            yield decode_gemv.launch(device, inner, None, layer.down, hidden, adds=True)
