"""The decode loop for a batch of sequences, with all that changes during it: KV caches, tokens and positions."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_nn.ops import embed
from numba_nn.ops.matrix import Matrix, zero_matrix
from numba_nn.transformer import forward, sampling
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache, copy_caches, empty_caches
from numba_nn.transformer.launches import Activations, Launches, Places, Workspace
from numba_nn.transformer.one_kernel import step as one_kernel
from numba_nn.transformer.prefill import Prefill, TokenIds
from numba_nn.transformer.weights import TransformerWeights

_FLOAT32 = np.dtype(np.float32)
_STEPS_AHEAD = 2  # that are queued on a GPU before the host reads a token, so that the GPU never waits for the host
_LOGIT_ROWS = 64  # tokens whose logits are computed at once


class Decoder:
    """Continues a fixed number of sequences. It shares the weights, and owns its `caches`, which grow as needed."""

    def __init__(
        self, device: Device, config: Config, weights: TransformerWeights, dtype: np.dtype[Any], sequences: int
    ) -> None:
        self.config = config
        self.sequences = sequences
        self._device = device
        self._weights = weights
        self._dtype = dtype
        self._hidden = zero_matrix(device, sequences, config.width, _FLOAT32)
        self._workspace = Workspace(device, sequences, _FLOAT32)
        self.logits, self._lm_head = self._lm_head_on(self._hidden, self._workspace)
        self._sampler = sampling.Sampler(device, self.logits)
        self._markers = [device.marker() for _ in range(_STEPS_AHEAD + 1)]
        self._use(empty_caches(device, config, dtype, sequences, 1))

    def reserve(self, length: int) -> None:
        """Makes room for `length` tokens in each sequence, and keeps what the caches hold."""
        assert length <= self.config.context
        if length > self.caches[0].capacity:
            larger = empty_caches(self._device, self.config, self._dtype, self.sequences, length)
            copy_caches(self._device, self.caches, larger)
            self._use(larger)

    def _use(self, caches: list[KVCache]) -> None:
        """Drops the launches that were bound to the earlier caches. Without memory for that, nothing changes."""
        self._prefill = Prefill(self._device, self.config, self._weights, caches=caches, last_hidden=self._hidden)
        self._step: Callable[[], None] | None = None
        self.caches = caches

    def prefill(self, sequence: int, tokens: TokenIds, start: int = 0) -> None:
        """Runs a text through the model, except for its first `start` tokens, which the sequence's caches must hold."""
        self.reserve(len(tokens))
        self._prefill.one(sequence, tokens, start)

    def prefill_batch(self, prompts: Sequence[TokenIds]) -> None:
        """Runs a prompt for each sequence. Each gives the very bits that it gives alone."""
        self.reserve(max(map(len, prompts)))
        self._prefill.batch(prompts)

    def last_logits(self) -> NDArray[np.float32]:
        """Returns the logits after the last token that each sequence has prefilled."""
        for launch in self._lm_head:
            launch()
        return self.download(self.logits).copy()

    def logit_pieces(self, tokens: TokenIds, first: int = 0) -> Iterator[Matrix]:
        """Prefills sequence 0, and yields the logits after each of tokens[first:]. Each piece overwrites the last."""
        self.reserve(len(tokens))
        workspace = Workspace(self._device, min(len(tokens) - first, _LOGIT_ROWS), _FLOAT32)
        gemm_rows = _LOGIT_ROWS if len(tokens) - first > _LOGIT_ROWS and self._has_gemm_head() else 0
        for start, hidden in self._prefill.in_chunks(0, tokens, 0):
            for row in range(max(first - start, 0), hidden.rows, _LOGIT_ROWS):
                rows = min(hidden.rows - row, _LOGIT_ROWS)
                states = hidden._replace(values=hidden.values[row * hidden.stride :], rows=rows)
                logits, launches = self._lm_head_on(states, workspace, gemm_rows)
                for launch in launches:
                    launch()
                yield logits

    def all_logits(self, tokens: TokenIds) -> NDArray[np.float32]:
        """Prefills sequence 0, and returns the logits after each token."""
        result = np.empty((len(tokens), self.config.vocabulary), _FLOAT32)
        done = 0
        for piece in self.logit_pieces(tokens):
            result[done : done + piece.rows] = self.download(piece)
            done += piece.rows
        return result

    def download(self, matrix: Matrix) -> NDArray[np.float32]:
        """Returns a matrix on the host. On the CPU that is a view."""
        values = self._device.download(matrix.values[: matrix.rows * matrix.stride])
        return values.reshape(matrix.rows, -1)[:, : matrix.columns]

    def decode(
        self,
        texts: Sequence[Sequence[int]],
        settings: sampling.SamplingSettings,
        seeds: Sequence[int],
        count: int,
        steps: int,
    ) -> Iterator[list[int]]:
        """Yields the next token of every sequence, `steps` times, after the `count` that were sampled before.

        The caches must hold the `texts` except for their last tokens. If `count` is 0, the texts must have just been
        prefilled.
        """
        device = self._device
        longest = max(map(len, texts))
        self._sampler.start(texts, settings, seeds, count)
        ahead = device.pick(0, _STEPS_AHEAD)
        for queued in range(steps + ahead):
            if queued < steps:
                step = self._step_to(longest + queued) if count + queued else self._first_step
                step()
                device.on_host(self._markers[queued % len(self._markers)].set)
            finished = queued - ahead
            if finished >= 0:
                device.on_host(self._markers[finished % len(self._markers)].wait)
                yield self._sampler.tokens(count + finished)

    @cached_property
    def _first_step(self) -> Callable[[], None]:
        """The prefill has left the last token's hidden state, so the first step only samples."""
        return self._device.chained([*self._lm_head, *self._sampler.launches])

    def _step_to(self, length: int) -> Callable[[], None]:
        """Returns the decode step, for caches that have room for `length` tokens."""
        self.reserve(length)
        if self._step is None:
            self._step = self._device.chained([*self._forward_launches(), *self._sampler.launches])
        return self._step

    def _forward_launches(self) -> list[Launch]:
        """From each sequence's token and position in the sampler's state to its row of `logits`."""
        device = self._device
        weights = self._weights
        state = self._sampler.state
        positions = state[sampling.POSITION * self.sequences :]
        if launches := one_kernel.launches(device, self.config, weights, self.caches, state, positions, self.logits):
            return launches

        places = Places(sequences=device.upload(np.arange(self.sequences, dtype=np.int64)), positions=positions)
        on = Launches(device, self.config, self._workspace, places)
        forward.blocks(on, Activations(self._hidden), weights, self.caches)
        embedding = embed.launch(device, state, weights.token_embedding, weights.position_embedding, self._hidden, 0)
        return [embedding, *on.launches, *self._lm_head]

    def _has_gemm_head(self) -> bool:
        """A GEMM would round the hundreds that a LayerNorm gives, and would need a copy of a quantised table."""
        return isinstance(self._weights.lm_head.weight, Matrix) and not self._weights.final_norm.centred

    def _lm_head_on(self, hidden: Matrix, workspace: Workspace, gemm_rows: int = 0) -> tuple[Matrix, list[Launch]]:
        """Returns the logits' matrix and its launches. By default they take each row alone, as a decode step does."""
        on = Launches(self._device, self.config, workspace, prompt_rows=gemm_rows)
        return forward.logits(on, Activations(hidden), self._weights).values, on.launches
