"""Codes of 8 or 4 bits as factors for tensor cores: whole numbers in a 16-bit precision, two in each word.

A code is written into the last bits of a power of two at which those count in ones. So there is no conversion, and each
number is its code plus an offset.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.reals import BFLOAT16, FLOAT16, ptx
from numba_fem.runtime.lang.vec import VecType, pack, unpack

_WORD = ir.IntType(32)
_AND_THEN_OR = 0xEA  # the truth table of a & b | c
_POWERS = {FLOAT16: 0x6400, BFLOAT16: 0x4300}  # 1024 and 128
_TWICE = 0x00010001


def terms_and_offset(dtype: np.dtype[Any], bits: int) -> tuple[int, float]:
    """A code is the sum of so many numbers, less the offset. bfloat16 has room for only seven bits in each."""
    if dtype == np.float16:
        return 1, 1024
    return (1, 128) if bits == 4 else (2, 256)


def _offset_codes(words: Any, like: Any) -> Any:
    power = _WORD(_POWERS[like.dtype] * _TWICE)
    is_split = words.width == 2 and like.dtype == BFLOAT16

    def from_nibbles(builder: Any, word: Any) -> list[Any]:
        text = f"lop3.b32 $0, $1, {15 * _TWICE}, $2, {_AND_THEN_OR};"
        return [ptx(builder, _WORD, text, "=r,r,r", builder.lshr(word, _WORD(shift)), power) for shift in (0, 4, 8, 12)]

    def from_bytes(builder: Any, *both: Any) -> list[Any]:
        texts = [f"prmt.b32 $0, $1, $2, {choice};" for choice in (0x5150, 0x5352)]
        pairs = [ptx(builder, _WORD, text, "=r,r,r", word, power) for word in both for text in texts]
        masks = 0xFF7F * _TWICE, 0xFF80 * _TWICE
        return [builder.and_(pair, _WORD(mask)) for mask in masks for pair in pairs] if is_split else pairs

    def emit(context: Any, builder: Any, packed: Any, _: Any) -> Any:
        return pack(builder, (from_nibbles if words.width == 1 else from_bytes)(builder, *unpack(builder, packed)))

    return VecType(types.uint32, 8 if is_split else 4), emit


@emitted(_offset_codes)
def offset_codes(words: Vec, like: Array) -> Vec:
    """Eight codes, from one word or two, as a chunk of halves like `like` for each term. See `codes.first_bit`."""
    raise TypeError("codes exist only in compiled kernels")
