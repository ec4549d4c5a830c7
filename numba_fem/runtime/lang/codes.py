"""Narrow numbers that are packed in uint32 words: bfloat16, and unsigned codes of 8 or 4 bits."""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.jit import Real, Vec, emitted, jitable
from numba_fem.runtime.lang.reals import ptx
from numba_fem.runtime.lang.vec import LanesType, VecType, join_lanes, pack, unpack

_WORD = ir.IntType(32)
_FLOAT = ir.FloatType()
_LITERAL = types.IntegerLiteral
_WHOLE_NUMBERS = 0x4B000000  # 2^23, after which a float32's last bits count in ones
_UPPER_HALF = 0xFFFF0000
_ONLY_COMPILED = "codes exist only in compiled kernels"


@jitable
def first_bit(index: int, bits: int) -> int:
    """Where number `index` of a word starts. Codes of 4 bits alternate between its halves, so a mask gives a pair."""
    return 4 * (index >> 1) + 16 * (index & 1) if bits == 4 else bits * index


def _like(value: Any, item: Any) -> Any:
    """The LLVM type `item`, in as many lanes as `value` has."""
    return ir.VectorType(item, value.type.count) if isinstance(value.type, ir.VectorType) else item


def _word_like(builder: Any, value: Any, number: Any) -> Any:
    """A constant or an LLVM integer as a word, in as many lanes as `value` has."""
    word = _WORD(number) if isinstance(number, int) else builder.trunc(number, _WORD)
    return join_lanes(builder, [word] * value.type.count) if isinstance(value.type, ir.VectorType) else word


def _codes_in(words: Any, bits: Any) -> Any:
    if not isinstance(bits, _LITERAL):
        return None
    width = bits.literal_value

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        reals = []
        for word in unpack(builder, packed):
            for index in range(32 // width):
                byte, shift = divmod(first_bit(index, width), 8)
                four = builder.and_(builder.lshr(word, _WORD(shift)), _WORD((2**width - 1) * 0x01010101))
                # A conversion instruction would take four times as long as these two.
                moved = ptx(builder, _WORD, f"prmt.b32 $0, $1, {_WHOLE_NUMBERS}, {0x7440 + byte};", "=r,r", four)
                reals.append(builder.fsub(builder.bitcast(moved, _FLOAT), _FLOAT(2.0**23)))
        return pack(builder, reals)

    return VecType(types.float32, 32 // width * words.width), emit


@emitted(_codes_in)
def codes_in(words: Vec, bits: int) -> Vec:
    """On a GPU, all codes of these words as float32. `bits` must be a constant."""
    raise TypeError(_ONLY_COMPILED)


def _reals_like(words: Any) -> Any:
    is_lanes = isinstance(words.item, LanesType)
    return VecType(LanesType(types.float32, words.item.count) if is_lanes else types.float32, words.width)


def _masked_codes(words: Any, shift: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, amount: Any, kept: Any) -> Any:
        reals = []
        for word in unpack(builder, packed):
            shifted = builder.lshr(word, _word_like(builder, word, amount))
            reals.append(builder.sitofp(builder.and_(shifted, _word_like(builder, word, kept)), _like(word, _FLOAT)))
        return pack(builder, reals)

    return _reals_like(words), emit


@emitted(_masked_codes)
def masked_codes(words: Vec, shift: int, mask: int) -> Vec:
    """word >> shift & mask as a float32, for each word. It must be below 2^31."""
    raise TypeError(_ONLY_COMPILED)


def _shifted_reals(words: Any, shift: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any, amount: Any, kept: Any) -> Any:
        reals = []
        for word in unpack(builder, packed):
            shifted = builder.shl(word, _word_like(builder, word, amount))
            reals.append(builder.bitcast(builder.and_(shifted, _word_like(builder, word, kept)), _like(word, _FLOAT)))
        return pack(builder, reals)

    return _reals_like(words), emit


@emitted(_shifted_reals)
def _reals_of_bits(words: Vec, shift: int, mask: int) -> Vec:
    """The float32 with the bits word << shift & mask, for each word."""
    raise TypeError(_ONLY_COMPILED)


@jitable
def reals_at(words: Vec, index: int, bits: int) -> Vec:
    """Number `index` of each word, which holds one float32 if `bits` is 32, and two bfloat16 if it is 16."""
    return _reals_of_bits(words, 32 - bits * (index + 1), -1 << 32 - bits)


def _to_bfloat(reals: Any, carry: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any, added: Any) -> Any:
        word = builder.add(builder.bitcast(value, _like(value, _WORD)), _word_like(builder, value, added))
        return builder.bitcast(builder.and_(word, _word_like(builder, value, _UPPER_HALF)), value.type)

    return reals, emit


@emitted(_to_bfloat)
def to_bfloat(reals: Real, carry: int) -> Real:
    """A float32 rounded to bfloat16: towards zero if `carry` is 0, to the nearest for 0x8000, outwards for 0xFFFF."""
    raise TypeError(_ONLY_COMPILED)


def _packed_words(reals: Any, bits: Any) -> Any:
    if not isinstance(bits, _LITERAL):
        return None
    width = bits.literal_value
    count = 32 // width

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        words: list[Any] = []
        for index, real in enumerate(unpack(builder, packed)):
            if width == 16:
                number = builder.lshr(builder.bitcast(real, _like(real, _WORD)), _word_like(builder, real, 16))
            else:
                number = builder.fptosi(real, _like(real, _WORD))
            number = builder.shl(number, _word_like(builder, real, first_bit(index % count, width)))
            words.append(builder.or_(words.pop(), number) if index % count else number)
        return pack(builder, words)

    return VecType(LanesType(types.uint32, reals.item.count), reals.width // count), emit


@emitted(_packed_words)
def packed_words(reals: Vec, bits: int) -> Vec:
    """Lanes of words from lanes of float32, which are bfloat16 if the constant `bits` is 16, and otherwise codes."""
    raise TypeError(_ONLY_COMPILED)
