"""Samples each sequence's next token from its logits, on the device, so that a step never waits for the host.

The first kernel penalises repeated tokens and summarises each group of logits. The second draws the token.
"""

from collections.abc import Callable, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.lang.access import load, store, store_padded, tail
from numba_fem.runtime.lang.early_start import await_earlier
from numba_fem.runtime.lang.jit import Array, Real, divide, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, Kernel
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.vec import vec
from numba_nn.ops.matrix import Matrix, uploaded
from numba_nn.ops.warps import LANES
from numba_nn.transformer import logit_scan
from numba_nn.transformer.logit_scan import LogitScan, groups_in, row_of
from numba_nn.transformer.race import Draw, make_final, make_heat, random_bits

# The rows of the state, which has a column per sequence. COUNT is the number of tokens sampled so far.
FIELDS = TOKEN, POSITION, COUNT, SEED = range(4)
RING_ROWS = 8  # of the ring buffer from which the host reads the tokens

_SETTINGS = _INVERSE_TEMPERATURE, _TOP_K, _TOP_P, _PENALTY = range(4)
_HEATS_PER_BLOCK = 8


class SamplingSettings(NamedTuple):
    """How tokens are drawn."""

    inverse_temperature: float = 0.0  # 0 is greedy decoding
    top_k: int = 0  # 0 keeps all tokens
    top_p: float = 1.0
    repetition_penalty: float = 1.0


class _Arrays(NamedTuple):
    """What the two kernels share."""

    logits: Matrix
    summaries: Matrix
    settings: Array
    state: Array
    seen: Array  # (sequences, vocabulary): whether the text has that token. Only a penalty reads it.


class Sampler:
    """Its `launches` set each sequence's token, advance its position and count, and write the token to the ring.

    A repetition penalty changes the `logits` in place.
    """

    def __init__(self, device: Device, logits: Matrix) -> None:
        self._device = device
        self.state = device.zeros(len(FIELDS) * logits.rows, np.int64)
        self._ring = HostBuffer(RING_ROWS * logits.rows, np.int64, device=device)

        groups = groups_in(logits.columns)
        slots = groups + -groups % device.pick(1, logit_scan.THREADS)
        summaries = np.zeros((logits.rows, slots, len(logit_scan.SUMMARY)), np.float32)
        summaries[:, :, logit_scan.MAXIMUM] = -np.inf
        self._arrays = _Arrays(
            logits=logits,
            summaries=uploaded(device, summaries.reshape(logits.rows, -1)),
            settings=device.zeros(len(_SETTINGS), np.float32),
            state=self.state,
            seen=device.zeros(logits.rows * logits.columns, np.uint8),
        )

    def start(
        self, texts: Sequence[Sequence[int]], settings: SamplingSettings, seeds: Sequence[int], count: int
    ) -> None:
        """Goes on from the last token of each text, after the `count` tokens that were sampled before."""
        settings = SamplingSettings(*settings)
        state = np.empty((len(FIELDS), len(texts)), np.int64)
        state[TOKEN] = [text[-1] for text in texts]
        state[POSITION] = [len(text) - 1 for text in texts]
        state[COUNT] = count
        state[SEED] = seeds
        self._device.overwrite(self.state, state)
        self._device.overwrite(self._arrays.settings, np.array(settings, np.float32))
        if settings.repetition_penalty != 1:
            seen = np.zeros((len(texts), self._arrays.logits.columns), np.uint8)
            for row, text in zip(seen, texts, strict=True):
                row[list(text)] = 1
            self._device.overwrite(self._arrays.seen, seen)

    @cached_property
    def launches(self) -> list[Launch]:
        device = self._device
        logits = self._arrays.logits
        heats, final = device.pick(_cpu_kernels, _gpu_kernels)()
        items_per_row = -(-groups_in(logits.columns) // device.pick(1, _HEATS_PER_BLOCK))
        ring = self._ring.device_array
        return [
            device.bind(heats, logits.rows * items_per_row, self._arrays, items_per_row),
            device.bind(final, logits.rows, self._arrays, ring, shared_bytes=logit_scan.SHARED_BYTES),
        ]

    def tokens(self, count: int) -> list[int]:
        """Returns each sequence's token that had `count` sampled before it. That step must have finished."""
        return self._ring.array.reshape(RING_ROWS, -1)[count % RING_ROWS].tolist()


@jitable
def _field(arrays: _Arrays, field: int, sequence: int) -> int:
    return load(arrays.state, field * arrays.logits.rows + sequence, 1)[0]


@jitable
def _draw(arrays: _Arrays, sequence: int) -> Draw:
    return Draw(
        beta=load_real(arrays.settings, _INVERSE_TEMPERATURE),
        top_k=load_real(arrays.settings, _TOP_K),
        top_p=load_real(arrays.settings, _TOP_P),
        key=random_bits(random_bits(_field(arrays, SEED, sequence), 0), _field(arrays, COUNT, sequence)),
    )


@jitable
def _penalise(state: int, logit: Real, token: int, args: tuple[Array, Array, Real]) -> int:
    """A token that the text already has gets logit / penalty, or logit * penalty if that is negative."""
    logits, seen, penalty = args
    if load(seen, token, 1)[0]:
        store_real(logits, token, logit * penalty if logit < 0 else logit / penalty)
    return state


def _make_summarise(scan: LogitScan) -> Callable[[_Arrays, int, int], None]:
    penalise = scan.over_group(_penalise)
    heat = make_heat(scan)
    thread = scan.thread
    team_size = scan.team_size
    slot = scan.slot

    @jitable
    def summarise(arrays: _Arrays, sequence: int, group: int) -> None:
        row = row_of(arrays.logits, arrays.summaries, sequence)
        draw = _draw(arrays, sequence)
        penalty = load_real(arrays.settings, _PENALTY)
        if penalty != 1:
            seen = tail(arrays.seen, sequence * arrays.logits.columns)
            penalise(0, row.logits, row.tokens, group, (row.logits, seen, penalty))
        summary = heat(row, group, draw)
        if thread() % team_size == 0:
            store_padded(row.summaries, slot(group), summary)

    return summarise


def _make_sample(scan: LogitScan) -> Callable[[_Arrays, int, Array, Array], None]:
    final = make_final(scan)
    thread = scan.thread

    @jitable
    def sample(arrays: _Arrays, sequence: int, ring: Array, shared: Array) -> None:
        sequences = arrays.logits.rows
        position = _field(arrays, POSITION, sequence)
        count = _field(arrays, COUNT, sequence)
        token = final(row_of(arrays.logits, arrays.summaries, sequence), _draw(arrays, sequence), shared)
        if thread() == 0:
            store(ring, (count & RING_ROWS - 1) * sequences + sequence, vec(token))
            store(arrays.seen, sequence * arrays.logits.columns + max(token, 0), vec(1))
            store(arrays.state, TOKEN * sequences + sequence, vec(max(token, 0)))
            store(arrays.state, POSITION * sequences + sequence, vec(position + 1))
            store(arrays.state, COUNT * sequences + sequence, vec(count + 1))

    return sample


@cache
def _cpu_kernels() -> tuple[Kernel, Kernel]:
    summarise = _make_summarise(logit_scan.ON_CPU)
    sample = _make_sample(logit_scan.ON_CPU)

    def summarise_on_cpu(item: int, arrays: _Arrays, groups: int) -> None:
        sequence, group = divide(item, groups)
        summarise(arrays, sequence, group)

    def sample_on_cpu(sequence: int, arrays: _Arrays, ring: Array) -> None:
        sample(arrays, sequence, ring, arrays.settings)

    return CpuForEach(summarise_on_cpu), CpuForEach(sample_on_cpu)


@cache
def _gpu_kernels() -> tuple[Kernel, Kernel]:
    summarise = _make_summarise(logit_scan.ON_GPU)
    sample = _make_sample(logit_scan.ON_GPU)

    @cuda.jit
    def summarise_logits(arrays: _Arrays, blocks_per_row: int) -> None:
        """Summarises one group per warp."""
        sequence, block = divide(cuda.blockIdx.x, blocks_per_row)
        group = block * _HEATS_PER_BLOCK + (cuda.threadIdx.x >> 5)
        await_earlier()
        if group < groups_in(arrays.logits.columns):
            summarise(arrays, sequence, group)

    @cuda.jit
    def sample_token(arrays: _Arrays, ring: Array) -> None:
        """Samples one sequence per block. All of its threads take the same branches."""
        await_earlier()
        sample(arrays, cuda.blockIdx.x, ring, cuda.shared.array(0, np.float32))

    return Blocks(summarise_logits, (_HEATS_PER_BLOCK * LANES,)), Blocks(sample_token, (logit_scan.THREADS,))
