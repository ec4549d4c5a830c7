"""Products on tensor cores: `mma.sync` in float16, bfloat16 or TF32, summed in float32.

A warp holds its operands as squares of eight rows of one chunk. Lane 4 g + t has word t of row g of each square.
"""

import itertools
import math
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.chunks import CHUNK_BYTES, WORDS, shared_address
from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.reals import HALVES, ptx
from numba_fem.runtime.lang.vec import VecType, pack, unpack

TENSOR_CORES = (8, 0)  # the least compute capability for these shapes
FAST_TF32 = (8, 0), (9, 0)  # where three TF32 products take less time than one in float32

_OPERANDS = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
_REGISTERS = "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"
_HALF_SHAPE = "m16n8k16.row.col.f32.{0}.{0}.f32"
_TF32_SHAPE = "m16n8k8.row.col.f32.tf32.tf32.f32"
_WORD = ir.IntType(32)
_FLOAT = ir.FloatType()
_FOUR_SUMS = ir.LiteralStructType([_FLOAT] * 4)
_FOUR_WORDS = ir.LiteralStructType([_WORD] * 4)
_ONLY_COMPILED = "tensor cores exist only in compiled GPU kernels"


def _load_squares(form: str, shared: Any, first: Any, step: Any, count: Any) -> Any:
    if not (isinstance(step, types.IntegerLiteral) and isinstance(count, types.IntegerLiteral)):
        return None

    def emit(context: Any, builder: Any, room: Any, at: Any, *_: Any) -> Any:
        start = shared_address(context, builder, room, shared, at)
        words = []
        for index in range(count.literal_value):
            offset = index * step.literal_value * CHUNK_BYTES
            text = f"ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {{$0, $1, $2, $3}}, [$4+{offset}];"
            four = ptx(builder, _FOUR_WORDS, text, "=r,=r,=r,=r,r,~{memory}", start, side_effect=True)
            words += [builder.extract_value(four, square) for square in range(4)]
        return pack(builder, words)

    return VecType(types.uint32, WORDS * count.literal_value), emit


@emitted(partial(_load_squares, "x4"))
def load_squares(shared: Array, first: int, step: int, count: int) -> Vec:
    """The warp's `load_chunks` from shared memory, with the chunk of lane 8 s + g dealt out as row g of square s."""
    raise TypeError(_ONLY_COMPILED)


@emitted(partial(_load_squares, "x4.trans"))
def load_turned_squares(shared: Array, first: int, step: int, count: int) -> Vec:
    """Like `load_squares`, for halves, with each square transposed."""
    raise TypeError(_ONLY_COMPILED)


def _products(builder: Any, shape: str, sums: list[Any], a: list[Any], b: list[Any]) -> list[Any]:
    steps = math.isqrt(len(a) * len(b) // (2 * len(sums)))
    totals = list(sums)
    down = len(a) // (4 * steps)
    across = len(b) // (2 * steps)
    for step, row, column in itertools.product(range(steps), range(down), range(across)):
        places = [2 * (across * r + column) + c for r in (2 * row, 2 * row + 1) for c in (0, 1)]
        factors = a[4 * (row * steps + step) :][:4] + b[2 * (column * steps + step) :][:2]
        text = f"mma.sync.aligned.{shape} {_OPERANDS}"
        before = [totals[place] for place in places]
        result = ptx(builder, _FOUR_SUMS, text, _REGISTERS, *factors, *before, side_effect=True)
        for index, place in enumerate(places):
            totals[place] = builder.extract_value(result, index)
    return totals


def _add_warp_dots(sums: Any, left: Any, right: Any, like: Any) -> Any:
    def rounded(builder: Any, word: Any) -> Any:
        if like.dtype in HALVES:
            return word
        return ptx(builder, _WORD, "cvt.rna.tf32.f32 $0, $1;", "=r,f", builder.bitcast(word, _FLOAT))

    def emit(context: Any, builder: Any, packed: Any, rows: Any, columns: Any, _: Any) -> Any:
        a = [rounded(builder, word) for word in unpack(builder, rows)]
        b = [rounded(builder, word) for word in unpack(builder, columns)]
        shape = _HALF_SHAPE.format(HALVES[like.dtype]) if like.dtype in HALVES else _TF32_SHAPE
        return pack(builder, _products(builder, shape, unpack(builder, packed), a, b))

    return sums, emit


@emitted(_add_warp_dots)
def add_warp_dots(sums: Vec, left: Vec, right: Vec, like: Array) -> Vec:
    """Adds the dot product of each left row with each right one. They come from arrays like `like`.

    `left` has bands of 16 rows, with the upper and the lower square of each chunk in turn. `right` has bands of 8.
    The `sums` of lane 4 g + t are the left rows g, g + 8, ... by the right rows 2 t, 2 t + 1, 2 t + 8, 2 t + 9, ...
    """
    raise TypeError(_ONLY_COMPILED)


def _split(builder: Any, words: Any) -> tuple[list[Any], list[Any]]:
    """The nearest numbers of 11 bits, and what is left over."""
    highs = []
    lows = []
    for word in unpack(builder, words):
        highs.append(builder.and_(builder.add(word, _WORD(0x1000)), _WORD(0xFFFFE000)))
        rest = builder.fsub(builder.bitcast(word, _FLOAT), builder.bitcast(highs[-1], _FLOAT))
        lows.append(builder.bitcast(rest, _WORD))
    return highs, lows


def _add_split_dots(sums: Any, left: Any, right: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, rows: Any, columns: Any) -> Any:
        a, low_a = _split(builder, rows)
        b, low_b = _split(builder, columns)
        terms = [_FLOAT(0)] * sums.width
        terms = _products(builder, _TF32_SHAPE, terms, low_a, b)
        terms = _products(builder, _TF32_SHAPE, terms, a, low_b)
        terms = _products(builder, _TF32_SHAPE, terms, a, b)
        return pack(builder, list(map(builder.fadd, unpack(builder, packed), terms)))

    return sums, emit


@emitted(_add_split_dots)
def add_split_dots(sums: Vec, left: Vec, right: Vec) -> Vec:
    """Like `add_warp_dots`, with float32's full accuracy, from three TF32 products. An infinite factor gives NaN.

    Tensor cores round their sums towards zero, so the running sums are kept outside them.
    """
    raise TypeError(_ONLY_COMPILED)


def _rectified_halves(reals: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        items = unpack(builder, packed)
        text = "cvt.rn.relu.f16x2.f32 $0, $2, $1;"
        return pack(builder, [ptx(builder, _WORD, text, "=r,f,f", *items[i : i + 2]) for i in range(0, len(items), 2)])

    return VecType(types.uint32, reals.width // 2), emit


@emitted(_rectified_halves)
def rectified_halves(reals: Vec) -> Vec:
    """ReLU of the reals, as words of float16. NaN stays NaN. It takes one instruction for two reals, not five."""
    raise TypeError(_ONLY_COMPILED)
