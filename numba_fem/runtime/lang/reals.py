"""Scalar operations on the bits of reals, and on arrays of any precision.

Kernels see the two kinds of halves as integers: float16 as uint16, and bfloat16 as int16. A NaN that is rounded to
either from float32 has the bits 0x7FFF.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import call_external
from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.jit import Array, Real, Vec, emitted, targets_gpu
from numba_fem.runtime.lang.vec import pack, unpack

FLOAT16 = types.uint16
BFLOAT16 = types.int16
HALVES = {FLOAT16: "f16", BFLOAT16: "bf16"}  # with their names in PTX

_PAIRED_ROUNDING = 800  # the least __CUDA_ARCH that rounds to bfloat16, and two reals at once
_SHORT = ir.IntType(16)
_WORD = ir.IntType(32)
_FLOAT = ir.FloatType()


def computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Halves are only stored: their sums and activations are float32."""
    return np.promote_types(dtype, np.float32)


def ptx(builder: Any, result: Any, text: str, constraints: str, *values: Any, side_effect: bool = False) -> Any:
    """Emits inline PTX whose result has the LLVM type `result`."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(signature, text, constraints, values, side_effect=side_effect)


def joined_halves(builder: Any, low: Any, high: Any) -> Any:
    return ptx(builder, _WORD, "mov.b32 $0, {$1, $2};", "=r,h,h", low, high)


def from_halves(builder: Any, word: Any, kind: Any) -> list[Any]:
    """The two halves in a word as float32, the lower one first."""
    if kind == BFLOAT16:
        tops = builder.shl(word, _WORD(16)), builder.and_(word, _WORD(0xFFFF0000))
        return [builder.bitcast(top, _FLOAT) for top in tops]
    halves = builder.trunc(word, _SHORT), builder.trunc(builder.lshr(word, _WORD(16)), _SHORT)
    return [_from_half(builder, half, kind) for half in halves]


def to_halves(context: Any, builder: Any, reals: list[Any], kind: Any) -> list[Any]:
    """Rounds each two reals to a word of halves."""

    def singly() -> list[Any]:
        halves = [_to_half(builder, real, kind) for real in reals]
        return [joined_halves(builder, *halves[i : i + 2]) for i in range(0, len(reals), 2)]

    def in_pairs() -> list[Any]:
        text = f"cvt.rn.{HALVES[kind]}x2.f32 $0, $2, $1;"
        return [ptx(builder, _WORD, text, "=r,f,f", *reals[i : i + 2]) for i in range(0, len(reals), 2)]

    return _by_card(context, builder, _PAIRED_ROUNDING, in_pairs, singly) if reals[0].type == _FLOAT else singly()


def _by_card(
    context: Any, builder: Any, least: int, newer: Callable[[], list[Any]], older: Callable[[], list[Any]]
) -> list[Any]:
    """The words that `newer` emits if __CUDA_ARCH is at least `least`, or else `older`. NVVM drops the other branch."""
    name = context.insert_const_string(builder.module, "__CUDA_ARCH")
    card = call_external(builder, "__nvvm_reflect", _WORD, [builder.addrspacecast(name, ir.IntType(8).as_pointer())])
    outcomes = []
    with builder.if_else(builder.icmp_signed(">=", card, _WORD(least))) as branches:
        for branch, emit in zip(branches, (newer, older), strict=True):
            with branch:
                outcomes.append((emit(), builder.block))
    merged = [builder.phi(_WORD) for _ in outcomes[0][0]]
    for words, block in outcomes:
        for phi, word in zip(merged, words, strict=True):
            phi.add_incoming(word, block)
    return merged


def _from_half(builder: Any, half: Any, kind: Any) -> Any:
    if kind == BFLOAT16:
        return builder.bitcast(builder.shl(builder.zext(half, _WORD), _WORD(16)), _FLOAT)
    return ptx(builder, _FLOAT, "cvt.f32.f16 $0, $1;", "=f,h", half)


def _to_half(builder: Any, real: Any, kind: Any) -> Any:
    """Rounds to the nearest, with ties to even, on any card."""
    is_single = real.type == _FLOAT
    if kind == FLOAT16:
        text = f"cvt.rn.f16.{real.type.intrinsic_name} $0, $1;"
        return ptx(builder, _SHORT, text, "=h,f" if is_single else "=h,d", real)
    bits = builder.bitcast(real if is_single else builder.fptrunc(real, _FLOAT), _WORD)
    is_odd = builder.and_(builder.lshr(bits, _WORD(16)), _WORD(1))
    rounded = builder.lshr(builder.add(bits, builder.add(is_odd, _WORD(0x7FFF))), _WORD(16))
    return builder.select(builder.fcmp_unordered("uno", real, real), _SHORT(0x7FFF), builder.trunc(rounded, _SHORT))


def _load_real(array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        item = builder.load(address(context, builder, values, array, at))
        return _from_half(builder, item, array.dtype) if array.dtype in HALVES else item

    return types.float32 if array.dtype in HALVES else array.dtype, emit


@emitted(_load_real)
def load_real(array: Array, index: int) -> Real:
    """array[index], with a half widened to float32. Only a GPU's kernels take float16."""
    return computed_in(array.dtype).type(array[index])


def _store_real(array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, item: Any) -> None:
        if array.dtype in HALVES:
            item = _to_half(builder, item, array.dtype)
        else:
            item = context.cast(builder, item, value, array.dtype)
        builder.store(item, address(context, builder, values, array, at))

    return types.void, emit


@emitted(_store_real)
def store_real(array: Array, index: int, value: Real) -> None:
    array[index] = value


def _power_of_two(real: Any) -> Any:
    info = np.finfo(real.name)

    def emit(context: Any, builder: Any, exponent: Any) -> Any:
        bits = ir.IntType(real.bitwidth)
        # The sum has the biased exponent in its lowest bits.
        biased = builder.bitcast(builder.fadd(exponent, exponent.type(2.0**info.nmant + info.maxexp - 1)), bits)
        return builder.bitcast(builder.shl(biased, bits(info.nmant)), exponent.type)

    return real, emit


@emitted(_power_of_two)
def power_of_two(exponent: Real) -> Real:
    """2^exponent, exactly. The exponent must be a whole number, and the result a normal real."""
    return np.exp2(exponent)


def _quick_exp2(real: Any) -> Any:
    def emit(context: Any, builder: Any, exponent: Any) -> Any:
        if targets_gpu(context):
            return ptx(builder, exponent.type, "ex2.approx.ftz.f32 $0, $1;", "=f,f", exponent)
        return builder.call(builder.module.declare_intrinsic("llvm.exp2", [exponent.type]), [exponent])

    return (real, emit) if real == types.float32 else None


@emitted(_quick_exp2)
def quick_exp2(exponent: Real) -> Real:
    """2^exponent in float32. A GPU takes one instruction, is right to 2^-22, and gives zero for a subnormal result."""
    return np.exp2(exponent)


def _quick_rsqrt(real: Any) -> Any:
    def emit(context: Any, builder: Any, value: Any) -> Any:
        return ptx(builder, value.type, "rsqrt.approx.ftz.f32 $0, $1;", "=f,f", value)

    return (real, emit) if real == types.float32 else None


@emitted(_quick_rsqrt)
def quick_rsqrt(value: Real) -> Real:
    """1 / sqrt(value) in float32, on a GPU. It takes one instruction, and is right to 2^-22."""
    return 1 / np.sqrt(value)


def _polynomial(coefficients: Any, real: Any) -> Any:
    def emit(context: Any, builder: Any, series: Any, x: Any) -> Any:
        result, *others = (builder.extract_value(series, index) for index in reversed(range(coefficients.count)))
        for other in others:
            result = builder.fadd(builder.fmul(result, x, flags=["contract"]), other, flags=["contract"])
        return result

    return real, emit


@emitted(_polynomial)
def polynomial(coefficients: tuple[Real, ...], x: Real) -> Real:
    """c[0] + c[1] x + c[2] x^2 + ..., by Horner's rule."""
    return np.polyval(coefficients[::-1], x)


def _opaque(vector: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        if not (targets_gpu(context) and vector.item == types.float64):
            return packed
        add_zero = "add.rn.f64 $0, $1, 0d0000000000000000;"  # ptxas would see through a move
        entries = unpack(builder, packed)
        return pack(builder, [ptx(builder, entry.type, add_zero, "=d,d", entry, side_effect=True) for entry in entries])

    return vector, emit


@emitted(_opaque)
def opaque(vector: Vec) -> Vec:
    """The same values. In float64 on a GPU, whatever follows from them is computed again, not kept in registers."""
    return vector
