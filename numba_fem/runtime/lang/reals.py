"""Scalar operations on the bits of reals, and on arrays of any precision. Kernels see float16 as uint16."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.jit import Array, Real, Vec, emitted, targets_gpu
from numba_fem.runtime.lang.vec import pack, unpack

HALF = types.uint16


def computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float16 is only stored: its sums and activations are float32."""
    return np.promote_types(dtype, np.float32)


def ptx(builder: Any, result: Any, text: str, constraints: str, *values: Any, side_effect: bool = False) -> Any:
    """Emits inline PTX whose result has the LLVM type `result`."""
    signature = ir.FunctionType(result, [value.type for value in values])
    return builder.asm(signature, text, constraints, values, side_effect=side_effect)


def from_half(builder: Any, half: Any) -> Any:
    return ptx(builder, ir.FloatType(), "cvt.f32.f16 $0, $1;", "=f,h", half)


def to_half(builder: Any, real: Any) -> Any:
    register = "f" if real.type == ir.FloatType() else "d"
    return ptx(builder, ir.IntType(16), f"cvt.rn.f16.{real.type.intrinsic_name} $0, $1;", f"=h,{register}", real)


def _load_real(array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any) -> Any:
        item = builder.load(address(context, builder, values, array, at))
        return from_half(builder, item) if array.dtype == HALF else item

    return types.float32 if array.dtype == HALF else array.dtype, emit


@emitted(_load_real)
def load_real(array: Array, index: int) -> Real:
    """array[index], with float16 widened to float32. Only a GPU's kernels take float16."""
    return computed_in(array.dtype).type(array[index])


def _store_real(array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, values: Any, at: Any, item: Any) -> None:
        item = to_half(builder, item) if array.dtype == HALF else context.cast(builder, item, value, array.dtype)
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
