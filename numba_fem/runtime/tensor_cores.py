"""Products on tensor cores: `mma.sync` in float16 or TF32, summed in float32."""

import itertools
from typing import Any

from llvmlite import ir

from numba_fem.runtime.chunks import WORDS
from numba_fem.runtime.jit import Array, Vec, emitted
from numba_fem.runtime.reals import HALF, ptx
from numba_fem.runtime.vec import pack, unpack

TENSOR_CORES = (8, 0)  # the least compute capability for these shapes

_OPERANDS = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
_REGISTERS = "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f"
_FOUR_SUMS = ir.LiteralStructType([ir.FloatType()] * 4)


def _add_warp_dots(sums: Any, left: Any, right: Any, like: Any) -> Any:
    shape = "m16n8k16.row.col.f32.f16.f16.f32" if like.dtype == HALF else "m16n8k8.row.col.f32.tf32.tf32.f32"
    height, tiles = left.width // WORDS, right.width // WORDS

    def rounded(builder: Any, word: Any) -> Any:
        if like.dtype == HALF:
            return word
        return ptx(builder, word.type, "cvt.rna.tf32.f32 $0, $1;", "=r,f", builder.bitcast(word, ir.FloatType()))

    def emit(context: Any, builder: Any, packed: Any, rows: Any, columns: Any, _: Any) -> Any:
        totals = unpack(builder, packed)
        a, b = ([rounded(builder, word) for word in unpack(builder, words)] for words in (rows, columns))
        for k, row, tile in itertools.product((0, 2), range(0, height, 2), range(tiles)):
            places = [2 * (tiles * r + tile) + c for r in (row, row + 1) for c in (0, 1)]
            operands = [a[WORDS * r + word] for word in (k, k + 1) for r in (row, row + 1)]
            operands += [b[WORDS * tile + k], b[WORDS * tile + k + 1], *(totals[place] for place in places)]
            text = f"mma.sync.aligned.{shape} {_OPERANDS}"
            result = ptx(builder, _FOUR_SUMS, text, _REGISTERS, *operands, side_effect=True)
            for index, place in enumerate(places):
                totals[place] = builder.extract_value(result, index)
        return pack(builder, totals)

    return sums, emit


@emitted(_add_warp_dots)
def add_warp_dots(sums: Vec, left: Vec, right: Vec, like: Array) -> Vec:
    """Adds the dot products of rows of 64 bytes that a whole warp holds. They come from arrays like `like`.

    Lane 4 g + t has chunk t of the rows g, g + 8, ... of both operands, an even number of them on the left. Its `sums`
    has a row for each of those on the left, with the right rows 2 t, 2 t + 1, 2 t + 8, 2 t + 9, ... as columns. The
    hardware pairs the entries of a row in another order, but in the same one on both sides.
    """
    raise TypeError("tensor cores exist only in compiled GPU kernels")
