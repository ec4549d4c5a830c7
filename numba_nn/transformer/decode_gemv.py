"""A dense layer for one token of each sequence, with the norm before it and the activation or the residual after it.

x and the result are float32. A sequence's arithmetic does not depend on how many there are.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime import cuda
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.chunks import to_reals
from numba_fem.runtime.lang.early_start import await_earlier, let_next_start
from numba_fem.runtime.lang.jit import Vec, divide, int32, jitable, uint32
from numba_fem.runtime.lang.kernel import Blocks
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_fem.runtime.lang.small_matrices import add_dots
from numba_fem.runtime.lang.unrolling import unrolled_map
from numba_fem.runtime.lang.vec import part, unit, vec
from numba_nn.ops.activations import activation_of
from numba_nn.ops.fragments import MOST_THREADS, Spread, piece_reader, power_of_two_from, words_reader
from numba_nn.ops.layer_norm_kernels import Norm, measuring, norm_of, standardised
from numba_nn.ops.matrix import Matrix, absent
from numba_nn.ops.quantised import RUN, bits_of, run_reader
from numba_nn.ops.reductions import dealt_totals
from numba_nn.ops.warps import LANES
from numba_nn.transformer import decode_gemv_cpu
from numba_nn.transformer.weights import Dense

_SINGLE = np.dtype(np.float32)
_FIRST_SUM = 2 * LANES  # in shared memory, after the slots of the norm
_HEIGHT = 4  # rows of weights for a block, or twice as many if they are small and that still fills the card


def launch(
    device: Device,
    x: Matrix,
    norm: Norm | None,
    dense: Dense,
    out: Matrix,
    activation: str = "identity",
    adds: bool = False,
) -> Launch:
    """With `adds`, the result is added to `out`."""
    return device.pick(decode_gemv_cpu.launch, _launch_on_gpu)(device, x, norm, dense, out, activation, adds)


def _launch_on_gpu(
    device: Device, x: Matrix, norm: Norm | None, dense: Dense, out: Matrix, activation: str, adds: bool
) -> Launch:
    weight = dense.weight
    runs = power_of_two_from(-(-x.columns // (RUN * MOST_THREADS)))
    spread = Spread(RUN, runs, -(-x.columns // (RUN * runs * LANES)) * LANES)
    dtype = weight.values.dtype
    is_tall = dtype != _SINGLE and weight.rows >= 4 * _HEIGHT * device.multiprocessors
    height = max(_HEIGHT * (1 + is_tall) // runs, 1)
    kernel = _kernel(spread, height, dtype, bits_of(weight), norm is not None, activation, adds)
    args = x, norm or norm_of(absent(x), absent(x), 0), weight, dense.bias, out
    room = _FIRST_SUM + spread.threads // LANES * height
    return device.bind(kernel, -(-weight.rows // height) * x.rows, *args, shared_bytes=room * _SINGLE.itemsize)


def _readers(
    spread: Spread, height: int, dtype: np.dtype[Any], bits: int
) -> tuple[Callable[..., Vec], Callable[..., Vec]]:
    """Functions that fetch a thread's weights as words, and that make reals of them."""
    if not bits:
        return words_reader(spread, dtype, height), _reals_of_matrix
    fetch_run, reals_of_run = run_reader(bits)
    _, runs, threads = spread

    @jitable
    def fetch_one(index: int, args: tuple[Any, int, int]) -> Vec:
        return fetch_run(args[0], args[1] + index // runs, args[2] + index % runs * threads)

    @jitable
    def convert_one(index: int, args: tuple[Vec, int]) -> Vec:
        return reals_of_run(part(args[0], index, 3), args[1])

    fetch_all = unrolled_map(fetch_one, height * runs)
    convert_all = unrolled_map(convert_one, height * runs)

    @jitable
    def fetch(weight: Any, row: int, place: int) -> Vec:
        return fetch_all(0, (weight, row, place))

    @jitable
    def convert(words: Vec, weight: Any, place: int) -> Vec:
        return convert_all(0, (words, place))

    return fetch, convert


@jitable
def _reals_of_matrix(words: Vec, weight: Matrix, place: int) -> Vec:
    return to_reals(words, weight.values)


@cache
def _kernel(
    spread: Spread, height: int, dtype: np.dtype[Any], bits: int, normalises: bool, activation: str, adds: bool
) -> Blocks:
    fetch, convert = _readers(spread, height, dtype, bits)
    read = piece_reader(spread, _SINGLE)
    measure = measuring(spread, _SINGLE, False)
    deal = dealt_totals(height)
    function = activation_of(activation, _SINGLE).value
    zero = np.float32(0)
    warps = spread.threads // LANES
    sharers = LANES // height

    @cuda.jit
    def step_product(x: Matrix, norm: Norm, weight: Any, bias: Matrix, out: Matrix) -> None:
        """A thread takes a few columns of a block's rows of weights, and fetches them while earlier kernels run."""
        shared = cuda.shared.array(0, _SINGLE)
        place = int32(cuda.threadIdx.x & 1023)
        band, row = divide(cuda.blockIdx.x, x.rows)
        column = int32(band * height + place)
        has_result = place < height and column < out.columns
        let_next_start()
        words = fetch(weight, band * height, place)
        gains = read(norm.weight, 0, place)
        shifts = read(norm.bias, 0, place)
        result = load_real(bias.values, column) if has_result and bias.columns else zero
        await_earlier()

        inputs = read(x, row, place)
        before = load_real(out.values, row * out.stride + column) if adds and has_result else zero
        if normalises:
            inputs = standardised(inputs, measure(inputs, x, row, place, norm.eps, shared)) * gains + shifts
        own_warp, lane = divide(place, LANES)
        of_warp = deal(add_dots(unit(zero, height, -1), convert(words, weight, place), inputs), lane)
        if lane & sharers - 1 == 0:
            store(shared, uint32(_FIRST_SUM + own_warp * height + divide(lane, sharers)[0]), vec(of_warp))
        cuda.syncthreads()
        if has_result:
            for warp in range(warps):
                result += load(shared, uint32(_FIRST_SUM + warp * height + place), 1)[0]
            store_real(out.values, row * out.stride + column, before + function(result))

    return Blocks(step_product, (spread.threads,))
