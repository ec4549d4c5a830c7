"""x W^T for one slot of the ring, on tensor cores.

In a step, lane 4 g + t holds run t of row g of a tile of W. The words of a chunk are the left factor as they are. The
tensor core then takes the even words for row g and the odd ones for row g + 8, so each sequence gets two columns of the
right factor, with the even and the odd words of its x. Lane 4 g + t adds the two halves of row g, for sequence t of
four. So one product takes 256 weights, and no register is moved.

A step is one group of quantised weights, w = minimum + step * code. Only the codes go to the tensor core, since
w . x = step * (code . x) + minimum * sum(x).
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from numba_fem.runtime.dtypes import is_half
from numba_fem.runtime.lang.access import load, load_padded, tail
from numba_fem.runtime.lang.chunks import WORDS, load_chunks, to_words
from numba_fem.runtime.lang.codes import reals_at
from numba_fem.runtime.lang.jit import Array, Real, Vec, int32, jitable
from numba_fem.runtime.lang.paired_codes import offset_codes, terms_and_offset
from numba_fem.runtime.lang.tensor_cores import add_split_dots, add_warp_dots
from numba_fem.runtime.lang.unrolling import unrolled_fold, unrolled_map
from numba_fem.runtime.lang.vec import joined, part, tiled, unit, vec
from numba_nn.ops.matrix import items_per_chunk
from numba_nn.ops.quantised import run_reader
from numba_nn.transformer.one_kernel.stages import RUN, STEP, SWEEP, TILE, WARPS, Projection, StepForm

GROUP = 4  # sequences in a product
SUMS = 4  # per lane and product

_RUNS = STEP // RUN
_ZERO = np.float32(0)


def make_weight_reader(form: StepForm, projection: Projection) -> Callable[[Array, int, int], Vec]:
    """Builds read(slot, column, thread), which gives a thread's runs as they are stored: by sweep, and then by tile.

    Past the end of a row it repeats finite weights, which meet zeros in x.
    """
    columns, bits, tiling = projection.columns, projection.bits, projection.tiling
    tiles = tiling.band // TILE
    pitch = tiling.pitch
    is_ragged = columns % tiling.span != 0
    items = items_per_chunk(form.dtype)
    run_chunks = RUN // items
    code_words = RUN * bits // 32

    @jitable
    def read_chunk(index: int, args: tuple[Array, int, int]) -> Vec:
        row, first, left = args
        chunk = min(int32(first + index), int32((left - 1) // items)) if is_ragged else first + index
        return load_chunks(row, chunk, 1, 1)

    read_chunks = unrolled_map(read_chunk, run_chunks)

    def read_reals(row: Array, step: int, run: int, left: int) -> Vec:
        return read_chunks(0, (row, (step * _RUNS + run) * run_chunks, left))

    def read_codes(row: Array, step: int, run: int, left: int) -> Vec:
        record = tail(row, (min(int32(step), int32((left - 1) // STEP)) if is_ragged else step) * (1 + bits))
        return joined(load(tail(record, 1), run, code_words), load(record, 0, 1))

    read_run = jitable(read_codes if bits else read_reals)

    @jitable
    def read_one(index: int, args: tuple[Array, int, int, int]) -> Vec:
        first_row, warp, run, left = args
        return read_run(tail(first_row, index % tiles * TILE * pitch * WORDS), index // tiles * WARPS + warp, run, left)

    read_all = unrolled_map(read_one, tiles * tiling.span // SWEEP)

    @jitable
    def read_weights(slot: Array, column: int, thread: int) -> Vec:
        first_row = tail(slot, (thread >> 2 & TILE - 1) * pitch * WORDS)
        return read_all(0, (first_row, thread >> 5, thread & _RUNS - 1, int32(columns - column)))

    return read_weights


@jitable
def _half_dots(sums: Vec, weights: Vec, x: Vec, like: Array) -> Vec:
    return add_warp_dots(sums, weights, x, like)


@jitable
def _single_dots(sums: Vec, weights: Vec, x: Vec, like: Array) -> Vec:
    return add_split_dots(sums, weights, x)


@jitable
def row_total(sums: Vec) -> Real:
    """A lane's result: the even words' half of it, plus the odd words'."""
    return sums[0] + sums[3]


class _RunProduct(NamedTuple):
    """The product of a run of weights with a run of x, in three parts. Tiles share the second, and groups the first."""

    stored_words: int
    decode: Callable[[Vec, Array], Vec]  # of (the run as it is stored, like)
    prepare: Callable[[Vec, Array], Vec]  # of (x, like)
    add: Callable[[Vec, Vec, Vec, Vec, Vec, Array], Vec]  # of (sums, stored, decoded, x, prepared, like)


@cache
def _product_of(dtype: np.dtype[Any], bits: int) -> _RunProduct:
    """In float32, quantised weights are decoded."""
    if bits and is_half(dtype):
        return _product_of_codes(dtype, bits)
    add_dots = _half_dots if is_half(dtype) else _single_dots
    code_words = RUN * bits // 32
    copies = 2 // max(code_words, 1)
    reals_of_run = run_reader(bits or 8)[1]

    def dequantise(stored: Vec, like: Array) -> Vec:
        fetched = joined(tiled(part(stored, 0, code_words), copies), part(stored, code_words, 1))
        return to_words(reals_of_run(fetched, 0), like)

    def add(sums: Vec, stored: Vec, decoded: Vec, x: Vec, prepared: Vec, like: Array) -> Vec:
        return add_dots(sums, decoded, x, like)

    return _RunProduct(
        stored_words=code_words + 1 if bits else RUN * dtype.itemsize // 4,
        decode=jitable(dequantise) if bits else _unchanged,
        prepare=_unchanged,
        add=jitable(add),
    )


@jitable
def _unchanged(words: Vec, like: Array) -> Vec:
    return words


def _product_of_codes(dtype: np.dtype[Any], bits: int) -> _RunProduct:
    code_words = RUN * bits // 32
    terms, offset = terms_and_offset(dtype, bits)
    minus_offset = np.float32(-offset)
    to_sum = np.float32(-1 / offset)

    def decode(stored: Vec, like: Array) -> Vec:
        return offset_codes(part(stored, 0, code_words), like)

    def remove_offset(x: Vec, like: Array) -> Vec:
        """Gives -offset * sum(x), as the sums of a product."""
        return add_warp_dots(unit(_ZERO, SUMS, -1), to_words(tiled(vec(minus_offset), RUN), like), x, like)

    def add(sums: Vec, stored: Vec, codes: Vec, x: Vec, correction: Vec, like: Array) -> Vec:
        scales = part(stored, code_words, 1)
        step, minimum = reals_at(scales, 0, 16), reals_at(scales, 1, 16)
        dots = add_warp_dots(correction, codes, tiled(x, terms), like)
        total = part(sums, 0, 1) + minimum * (row_total(correction) * to_sum) + step * row_total(dots)
        return vec(total[0], _ZERO, _ZERO, _ZERO)

    return _RunProduct(
        stored_words=code_words + 1, decode=jitable(decode), prepare=jitable(remove_offset), add=jitable(add)
    )


def make_products(form: StepForm, projection: Projection) -> Callable[[Vec, Vec, Array, int, Array], Vec]:
    """Builds add(sums, weights, inputs, thread, like). The sums are by tile, and then by group of sequences."""
    tiles = projection.tiling.band // TILE
    groups = -(-form.sequences // GROUP)
    last_in_group = min(form.sequences, GROUP) - 1
    pitch = form.room.input_pitch
    run_chunks = RUN // items_per_chunk(form.dtype)
    has_two_terms = projection.terms == 2
    term_words = projection.tiling.span * projection.tiling.spans // items_per_chunk(form.dtype) * WORDS
    half_run = 2 * run_chunks  # words
    stored_words, decode, prepare, add = _product_of(form.dtype, projection.bits)
    prepared_words = SUMS if projection.bits and is_half(form.dtype) else half_run

    @jitable
    def read_half_chunk(index: int, run: Array) -> Vec:
        return load_padded(run, 2 * (index // run_chunks * GROUP * pitch + index % run_chunks), 2)

    read_inputs = unrolled_map(read_half_chunk, groups * run_chunks)

    @jitable
    def prepare_group(group: int, args: tuple[Vec, Array]) -> Vec:
        x, like = args
        return prepare(part(x, group, half_run), like)

    prepare_groups = unrolled_map(prepare_group, groups)

    @jitable
    def add_group(group: int, args: tuple[Any, ...]) -> Vec:
        sums, tile, stored, decoded, x, prepared, like = args
        own = part(sums, tile * groups + group, SUMS)
        return add(own, stored, decoded, part(x, group, half_run), part(prepared, group, prepared_words), like)

    add_groups = unrolled_map(add_group, groups)

    @jitable
    def add_tile(tile: int, args: tuple[Any, ...]) -> Vec:
        sums, sweep, weights, x, prepared, like = args
        stored = part(weights, sweep * tiles + tile, stored_words)
        return add_groups(0, (sums, tile, stored, decode(stored, like), x, prepared, like))

    add_tiles = unrolled_map(add_tile, tiles)

    @jitable
    def add_sweep(sweep: int, sums: Vec, args: tuple[Vec, Array, Array]) -> Vec:
        weights, first_run, like = args
        x = read_inputs(0, tail(first_run, sweep * WARPS * _RUNS * run_chunks * WORDS))
        return add_tiles(0, (sums, sweep, weights, x, prepare_groups(0, (x, like)), like))

    add_sweeps = unrolled_fold(add_sweep, projection.tiling.span // SWEEP)

    @jitable
    def add_products(sums: Vec, weights: Vec, inputs: Array, thread: int, like: Array) -> Vec:
        run = (thread >> 5) * _RUNS + (thread & _RUNS - 1)
        sequence = thread >> 3 & last_in_group
        first_run = tail(inputs, (sequence * pitch + run * run_chunks) * WORDS + (thread >> 2 & 1) * 2)
        sums = add_sweeps(0, sums, (weights, first_run, like))
        return add_sweeps(0, sums, (weights, tail(first_run, term_words), like)) if has_two_terms else sums

    return add_products
