"""Log-probabilities of given tokens: log p_t = logit_t - max - log sum_i exp(logit_i - max).

They are reduced on the device from a few rows of logits at a time.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.jit import Array, int32, jitable
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, Kernel
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.ops.matrix import Matrix
from numba_nn.transformer import logit_scan
from numba_nn.transformer.decoder import Decoder
from numba_nn.transformer.generation import OVERFLOW
from numba_nn.transformer.logit_scan import LogitScan, over_row
from numba_nn.transformer.race import add_mass, all_tokens, update_argmax

_single: Any = np.float32


def log_probabilities(device: Device, decoder: Decoder, tokens: list[int], given: int) -> NDArray[np.float32]:
    """Returns log p(token | all before it) for each token after the first `given`, which is at least 1."""
    count = len(tokens) - given
    if count <= 0:
        return np.empty(0, np.float32)
    kernel = device.pick(_cpu_kernel, _gpu_kernel)()
    targets = device.upload(np.array(tokens[given:], np.int64))
    scores = device.empty(count, np.float32)
    done = 0
    for logits in decoder.logit_pieces(tokens[:-1], given - 1):
        device.run(kernel, logits.rows, logits, targets, scores, done, shared_bytes=logit_scan.SHARED_BYTES)
        done += logits.rows
    result = device.download(scores)
    if not np.isfinite(result).all():
        raise InputError(OVERFLOW)
    return result


def _make_score(scan: LogitScan) -> Callable[..., None]:
    argmax = over_row(scan, update_argmax)
    mass = over_row(scan, add_mass)
    thread = scan.thread
    reduce_sum = scan.reduce_sum
    reduce_max = scan.reduce_max

    @jitable
    def score(row: int, logits: Matrix, targets: Array, scores: Array, first: int, shared: Array) -> None:
        values = tail(logits.values, row * logits.stride)
        largest, _ = argmax((_single(-math.inf), int32(0)), values, logits.columns, 0)
        maximum = reduce_max(largest, shared)
        total = reduce_sum(mass(_single(0), values, logits.columns, all_tokens(maximum, _single(1))), shared)
        if thread() == 0:
            logit = load_real(values, load(targets, first + row, 1)[0])
            store_real(scores, first + row, logit - maximum - math.log(total))

    return score


@cache
def _cpu_kernel() -> Kernel:
    score = _make_score(logit_scan.ON_CPU)

    def score_on_cpu(row: int, logits: Matrix, targets: Array, scores: Array, first: int) -> None:
        score(row, logits, targets, scores, first, scores)

    return CpuForEach(score_on_cpu)


@cache
def _gpu_kernel() -> Kernel:
    score = _make_score(logit_scan.ON_GPU)

    @cuda.jit
    def score_token(logits: Matrix, targets: Array, scores: Array, first: int) -> None:
        """Scores one row per block."""
        score(cuda.blockIdx.x, logits, targets, scores, first, cuda.shared.array(0, np.float32))

    return Blocks(score_token, (logit_scan.THREADS,))
