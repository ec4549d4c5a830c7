"""The decode loop for a batch of sequences, with all that changes during it: KV caches, tokens and positions."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_nn.ops import embed
from numba_nn.ops.matrix import Matrix, zero_matrix
from numba_nn.transformer import decode_attention, decode_gemv, sampling
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import cache_bytes, empty_cache
from numba_nn.transformer.prefill import Prefill
from numba_nn.transformer.weights import TransformerWeights, head_size

_FLOAT32 = np.dtype(np.float32)
_STEPS_AHEAD = 2  # that are queued on a GPU before the host reads a token, so that the GPU never waits for the host
_LOGIT_ROWS = 64  # tokens whose logits are computed at once


class Decoder:
    """Continues a fixed number of sequences. It shares the weights, and owns its `caches`, one per layer."""

    def __init__(
        self, device: Device, config: Config, weights: TransformerWeights, dtype: np.dtype[Any], sequences: int
    ) -> None:
        device.require(sequences * cache_bytes(device, config, dtype), "the cache of keys and values")
        self.config = config
        self.sequences = sequences
        self.caches = [empty_cache(device, config, dtype, sequences) for _ in range(config.layers)]
        self._device = device
        self._weights = weights
        self._hidden = self._batch_matrix(config.width)
        self._logits = self._batch_matrix(config.vocabulary)

        self._sampler = sampling.Sampler(device, self._logits)
        self._markers = [device.marker() for _ in range(_STEPS_AHEAD + 1)]

        self._prefill = Prefill(device, config, weights, caches=self.caches, last_hidden=self._hidden)
        self._lm_head = self._lm_head_launch(self._hidden, self._logits)

    def prefill(self, sequence: int, tokens: Sequence[int] | NDArray[np.int64]) -> None:
        """Runs a prompt through the model, and fills that sequence's KV caches."""
        self._prefill.run(sequence, tokens)

    def last_logits(self) -> NDArray[np.float32]:
        """Returns the logits after the last token of each sequence."""
        self._lm_head()
        return self._download(self._logits).copy()

    def all_logits(self, length: int) -> NDArray[np.float32]:
        """Returns the logits after each token of the last prefill."""
        hidden = self._prefill.hidden
        vocabulary = self.config.vocabulary
        result = np.empty((length, vocabulary), _FLOAT32)
        buffer = zero_matrix(self._device, min(length, _LOGIT_ROWS), vocabulary, _FLOAT32)
        for first in range(0, length, _LOGIT_ROWS):
            rows = min(length - first, _LOGIT_ROWS)
            states = hidden._replace(values=hidden.values[first * hidden.stride :], rows=rows)
            logits = buffer._replace(rows=rows)
            self._lm_head_launch(states, logits)()
            result[first : first + rows] = self._download(logits)
        return result

    def decode(
        self, texts: Sequence[Sequence[int]], settings: sampling.Settings, seeds: Sequence[int], count: int, steps: int
    ) -> Iterator[list[int]]:
        """Yields the next token of every sequence, `steps` times, after the `count` that were sampled before.

        The caches must hold the `texts` except for their last tokens. If `count` is 0, the texts must have just been
        prefilled.
        """
        device = self._device
        self._sampler.start(texts, settings, seeds, count)
        ahead = device.pick(0, _STEPS_AHEAD)
        for queued in range(steps + ahead):
            if queued < steps:
                step = self._decode_step if count + queued else self._first_step
                step()
                device.on_host(self._markers[queued % len(self._markers)].set)
            finished = queued - ahead
            if finished >= 0:
                device.on_host(self._markers[finished % len(self._markers)].wait)
                yield self._sampler.tokens(count + finished)

    @cached_property
    def _first_step(self) -> Callable[[], None]:
        """The prefill has left the last token's hidden state, so the first step only samples."""
        return self._device.chained([self._lm_head, *self._sampler.launches])

    @cached_property
    def _decode_step(self) -> Callable[[], None]:
        return self._device.chained([*self._block_launches(), self._lm_head, *self._sampler.launches])

    def _lm_head_launch(self, hidden: Matrix, logits: Matrix) -> Launch:
        return decode_gemv.launch(self._device, hidden, self._weights.final_norm, self._weights.lm_head, logits)

    def _block_launches(self) -> Iterator[Launch]:
        """Yields the embedding of one token per sequence, and then five launches per block."""
        device = self._device
        config = self.config
        weights = self._weights
        hidden = self._hidden
        positions = self._sampler.state[sampling.POSITION * self.sequences :]
        attention_width = config.heads * head_size(config)
        qkv = self._batch_matrix(3 * attention_width)
        attended = self._batch_matrix(attention_width)
        mlp_hidden = self._batch_matrix(config.mlp_width)

        yield embed.launch(device, self._sampler.state, weights.token_embedding, weights.position_embedding, hidden, 0)
        for block, cache, scale in zip(weights.blocks, self.caches, config.attention_scales, strict=True):
            yield decode_gemv.launch(device, hidden, block.attention_norm, block.qkv_projection, qkv)
            yield decode_attention.launch(device, qkv, positions, cache, scale, attended)
            yield decode_gemv.launch(device, attended, None, block.output_projection, hidden, adds=True)
            yield decode_gemv.launch(device, hidden, block.mlp_norm, block.up_projection, mlp_hidden, config.activation)
            yield decode_gemv.launch(device, mlp_hidden, None, block.down_projection, hidden, adds=True)

    def _batch_matrix(self, columns: int) -> Matrix:
        """Allocates a float32 matrix with a row per sequence."""
        return zero_matrix(self._device, self.sequences, columns, _FLOAT32)

    def _download(self, matrix: Matrix) -> NDArray[np.float32]:
        values = self._device.download(matrix.values[: matrix.rows * matrix.stride])
        return values.reshape(matrix.rows, -1)[:, : matrix.columns]
