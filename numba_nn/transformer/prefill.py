"""Prefill: the forward pass over prompts, which fills the KV caches."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.ops import embed
from numba_nn.ops.fragments import next_power_of_two
from numba_nn.ops.matrix import Matrix, zero_matrix
from numba_nn.transformer import forward
from numba_nn.transformer.cache_append import PADDING
from numba_nn.transformer.config import Config
from numba_nn.transformer.kv_cache import KVCache
from numba_nn.transformer.launches import Activations, Launches, Places, Workspace
from numba_nn.transformer.rotary import rotation_table
from numba_nn.transformer.weights import TransformerWeights

TokenIds = Sequence[int] | NDArray[np.int64]

CHUNK = 1024  # the most tokens in a pass, which bounds the memory for activations

# A pass's array has these rows, with a column per token, and then a window per prompt.
_FIELDS = _TOKEN, _POSITION, _SEQUENCE = range(3)
_WINDOW = _FIRST_ROW, _START, _COUNT = range(3)
_FIELD_COUNT = len(_FIELDS)
_WINDOW_SIZE = len(_WINDOW)
_PASSES_KEPT = 32
_LEAST_ROWS = 16  # on a GPU. Fewer would take the GEMV, which is slower, and reads the weights for each prompt.


class Chunk(NamedTuple):
    """Consecutive tokens of one sequence, from the position `start` on."""

    sequence: int
    start: int
    tokens: TokenIds


class Prefill:
    """Runs prompts through all blocks. A sequence's row of `last_hidden` gets the result for its last token."""

    def __init__(
        self, device: Device, config: Config, weights: TransformerWeights, caches: list[KVCache], last_hidden: Matrix
    ) -> None:
        self._device = device
        self._config = config
        self._weights = weights
        self._caches = caches
        self._last_hidden = last_hidden
        rows = min(caches[0].keys.rows, CHUNK)
        self._workspace = Workspace(device, rows, caches[0].keys.values.dtype)
        self._hidden = zero_matrix(device, rows, config.width, np.dtype(np.float32))  # halves would lose small terms
        self._inputs = device.zeros(_FIELD_COUNT * rows + _WINDOW_SIZE * last_hidden.rows, np.int64)
        self._passes: dict[tuple[int, int], Callable[[], None]] = {}  # by the prompts and their padded length

    def in_chunks(self, sequence: int, tokens: TokenIds, start: int) -> Iterator[tuple[int, Matrix]]:
        """Runs tokens[start:]. Yields each chunk's position and its last block's output, which the next overwrites."""
        for first in range(start, len(tokens), CHUNK):
            positions = range(first, min(first + CHUNK, len(tokens)))
            chunk = Chunk(sequence=sequence, start=first, tokens=tokens[first : positions.stop])
            if self._has_own_angles(len(tokens)):
                try:
                    self._set_angles(positions, len(tokens))
                    self._run([chunk])
                finally:
                    self._set_angles(positions, 0)
            else:
                self._run([chunk])
            yield first, self._hidden._replace(rows=len(positions))

    def one(self, sequence: int, tokens: TokenIds, start: int) -> None:
        for _ in self.in_chunks(sequence, tokens, start):
            pass

    def batch(self, prompts: Sequence[TokenIds]) -> None:
        """Runs a prompt for each sequence. Those of one padded length share a pass, and so each read of the weights."""
        by_length = defaultdict(list)
        for sequence, tokens in enumerate(prompts):
            if len(tokens) > CHUNK or self._has_own_angles(len(tokens)):
                self.one(sequence, tokens, 0)
            else:
                by_length[self._padded_length(len(tokens))].append(Chunk(sequence=sequence, start=0, tokens=tokens))
        for length, chunks in by_length.items():
            while chunks:
                most = min(len(chunks), CHUNK // length)
                count = 1 << most.bit_length() - 1  # a power of two, so that there are few graphs
                self._run(chunks[:count])
                del chunks[:count]

    def _has_own_angles(self, length: int) -> bool:
        return self._config.rope is not None and self._config.rope.depends_on(length)

    def _set_angles(self, positions: range, length: int) -> None:
        assert self._config.rope is not None
        rotations = self._caches[0].rotations
        table = rotation_table(self._config.rope, self._config.head_size, rotations.stride, positions, length)
        self._device.overwrite(rotations.values[positions.start * rotations.stride :], table)

    def _padded_length(self, length: int) -> int:
        """On a GPU, prompts of similar length share a graph. The padding reaches neither a token nor the cache."""
        rounded = next_power_of_two(max(length, _LEAST_ROWS)) if length <= 64 else length + -length % 64
        return self._device.pick(length, min(rounded, self._config.context))

    def _run(self, chunks: Sequence[Chunk]) -> None:
        length = self._padded_length(len(chunks[0].tokens))
        fields = np.zeros((_FIELD_COUNT, len(chunks), length), np.int64)
        fields[_SEQUENCE] = PADDING
        windows = np.empty((len(chunks), _WINDOW_SIZE), np.int64)
        for index, (sequence, start, tokens) in enumerate(chunks):
            count = len(tokens)
            fields[_TOKEN, index, :count] = tokens
            fields[_POSITION, index, :count] = np.arange(start, start + count)
            fields[_SEQUENCE, index, :count] = sequence
            windows[index] = sequence * self._caches[0].capacity, start, count

        key = len(chunks), length
        if key not in self._passes:
            if len(self._passes) >= _PASSES_KEPT:
                del self._passes[next(iter(self._passes))]
            self._passes[key] = self._device.chained(self._launches(*key))
        self._device.overwrite(self._inputs, np.concatenate([fields, windows], axis=None))
        self._passes[key]()

    def _launches(self, prompts: int, length: int) -> list[Launch]:
        device = self._device
        weights = self._weights
        rows = prompts * length
        hidden = self._hidden._replace(rows=rows)
        sequences = self._inputs[_SEQUENCE * rows :]
        windows = self._inputs[_FIELD_COUNT * rows :]
        places = Places(sequences=sequences, positions=self._inputs[_POSITION * rows :], windows=windows)

        on = Launches(device, self._config, self._workspace, places, prompt_rows=length)
        h = forward.blocks(on, Activations(hidden), weights, self._caches)
        if h.update:
            on.normalised(h, weights.final_norm, h.update.values.dtype)  # only to add the update
        return [
            embed.launch(device, self._inputs, weights.token_embedding, weights.position_embedding, hidden, 0),
            *on.launches,
            device.bind(_KEEP_LAST, prompts * hidden.columns, sequences, windows, length, hidden, self._last_hidden),
        ]


def _keep_last(item: int, sequences: Array, windows: Array, length: int, hidden: Matrix, last_hidden: Matrix) -> None:
    """Copies the hidden state of each prompt's last token to its sequence's row."""
    prompt, column = divide(item, hidden.columns)
    row = prompt * length + load(windows, prompt, _WINDOW_SIZE)[_COUNT] - 1
    target = load(sequences, row, 1)[0] * last_hidden.stride + column
    store_real(last_hidden.values, target, load_real(hidden.values, row * hidden.stride + column))


_KEEP_LAST = ForEach(_keep_last, threaded=False)
