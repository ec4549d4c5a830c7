"""Small unsigned integers, of 8 or 4 bits in arrays of bytes, as float32: in a GPU's Vecs, and in the CPU's lanes."""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.reals import ptx
from numba_fem.runtime.lang.vec import LanesType, VecType, join_lanes, pack, unpack

_WORD = ir.IntType(32)
_FLOAT = ir.FloatType()
_LITERAL = types.IntegerLiteral
_WHOLE_NUMBERS = 0x4B000000  # 2^23, after which a float32's last bits count in ones
_ONLY_COMPILED = "codes exist only in compiled kernels"


def _load_eight_bytes(array: Any, first: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        place = builder.bitcast(address(context, builder, values, array, at), ir.VectorType(_WORD, 2).as_pointer())
        both = builder.load(place, align=8)
        return pack(builder, [builder.extract_element(both, _WORD(index)) for index in range(2)])

    return VecType(types.uint32, 2), emit


@emitted(_load_eight_bytes)
def load_eight_bytes(array: Array, first: int) -> Vec:
    """Two words from an array of bytes. `first` must be a multiple of 8."""
    raise TypeError(_ONLY_COMPILED)


def _codes_in(words: Any, shift: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, amount: Any, _: Any) -> Any:
        mask = _WORD(((1 << bits.literal_value) - 1) * 0x01010101)
        reals = []
        for word in unpack(builder, packed):
            four = builder.and_(builder.lshr(word, context.cast(builder, amount, shift, types.uint32)), mask)
            for byte in range(4):  # a conversion instruction would take four times as long as these two
                moved = ptx(builder, _WORD, f"prmt.b32 $0, $1, {_WHOLE_NUMBERS}, {0x7440 + byte};", "=r,r", four)
                reals.append(builder.fsub(builder.bitcast(moved, _FLOAT), _FLOAT(2.0**23)))
        return pack(builder, reals)

    return (VecType(types.float32, 4 * words.width), emit) if isinstance(bits, _LITERAL) else None


@emitted(_codes_in)
def codes_in(words: Vec, shift: int, bits: int) -> Vec:
    """On a GPU, the `bits` (a constant) of each byte from bit `shift` on."""
    raise TypeError(_ONLY_COMPILED)


def _load_codes(array: Any, first: Any, shift: Any, bits: Any, lanes: Any) -> Any:
    if not (isinstance(bits, _LITERAL) and isinstance(lanes, _LITERAL)):
        return None
    count = lanes.literal_value

    def emit(context: Any, builder: Any, values: Any, at: Any, amount: Any, *_: Any) -> Any:
        place = address(context, builder, values, array, at)
        loaded = builder.load(builder.bitcast(place, ir.VectorType(ir.IntType(8), count).as_pointer()), align=1)
        words = builder.zext(loaded, ir.VectorType(_WORD, count))
        words = builder.lshr(words, join_lanes(builder, [context.cast(builder, amount, shift, types.uint32)] * count))
        words = builder.and_(words, words.type([(1 << bits.literal_value) - 1] * count))
        return pack(builder, [builder.sitofp(words, ir.VectorType(_FLOAT, count))])

    return VecType(LanesType(types.float32, count), 1), emit


@emitted(_load_codes)
def load_codes(array: Array, first: int, shift: int, bits: int, lanes: int) -> Vec:
    """Like `codes_in` on the CPU, from the bytes of an array, one in each lane."""
    raise TypeError(_ONLY_COMPILED)


def _bfloat_pair(word: Any) -> Any:
    def emit(context: Any, builder: Any, both: Any) -> Any:
        halves = builder.shl(both, _WORD(16)), builder.and_(both, _WORD(0xFFFF0000))
        return pack(builder, [builder.bitcast(half, _FLOAT) for half in halves])

    return (VecType(types.float32, 2), emit) if word == types.uint32 else None


@emitted(_bfloat_pair)
def bfloat_pair(word: int) -> Vec:
    """The two bfloat16 in a uint32, the lower one first."""
    raise TypeError(_ONLY_COMPILED)
