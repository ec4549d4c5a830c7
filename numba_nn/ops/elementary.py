"""exp, log1p, sin and their kin, and the normal distribution's tail, in forms whose loops vectorise."""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.lang import functions
from numba_fem.runtime.lang.jit import Real, is_on_gpu, jitable
from numba_fem.runtime.lang.reals import polynomial, power_of_two, quick_exp2

Function = Callable[[Real], Real]

# ln 2 in two parts. The first is so short that its product with any exponent is exact.
_LN2_HIGH = 355 / 512
_LN2_LOW = -2.1219444005469058e-4
_TAYLOR_TERMS = {4: 7, 8: 13}  # by the bytes per entry
_ATANH_TERMS = {4: 8, 8: 17}
_BITS_OF_1_OVER_PI = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820F  # the first 196 after the point
_PIECE_BITS = 28  # with the 24 of a float32, a product is exact in float64
_PIECES_OF_1_OVER_PI = tuple(
    math.ldexp((_BITS_OF_1_OVER_PI >> 196 - end) % 2**_PIECE_BITS, -end) for end in range(_PIECE_BITS, 197, _PIECE_BITS)
)


@cache
def exponentials(dtype: np.dtype[Any]) -> tuple[Function, Function]:
    """Returns exp and expm1, each accurate to a few units in the last place."""
    real = dtype.type
    info = np.finfo(dtype)
    series = tuple(real(1 / math.factorial(n)) for n in range(1, _TAYLOR_TERMS[dtype.itemsize] + 1))
    limit = real((info.maxexp + info.nmant + 2) * math.log(2))  # past this, the result is zero or infinite
    rounder = real(1.5 * 2.0**info.nmant)
    one = real(1)
    log2_e = real(1 / math.log(2))

    @jitable
    def reduce_range(z: Real) -> tuple[Real, Real, Real]:
        """Returns (a, b, c) with exp(z) = a b (1 + c). Two powers of two also cover subnormals and infinity."""
        z = limit if z > limit else -limit if z < -limit else z
        exponent = (z * log2_e + rounder) - rounder
        half = (exponent * real(0.5) + rounder) - rounder
        remainder = z - exponent * real(_LN2_HIGH) - exponent * real(_LN2_LOW)
        return power_of_two(half), power_of_two(exponent - half), remainder * polynomial(series, remainder)

    @jitable
    def exp(z: Real) -> Real:
        a, b, c = reduce_range(z)
        return (one + c) * a * b

    @jitable
    def expm1(z: Real) -> Real:
        a, b, c = reduce_range(z)
        return c * (a * b) + (a * b - one) if z < one else (one + c) * a * b - one

    return exp, expm1


@cache
def quick_exponential(dtype: np.dtype[Any]) -> Function:
    """Returns exp for an argument that is already rounded. In float32, a GPU rounds again, in two instructions."""
    exp = exponentials(dtype)[0]
    log2_e = dtype.type(1 / math.log(2))

    def quick_exp(z: Real) -> Real:
        return quick_exp2(z * log2_e) if is_on_gpu() else exp(z)

    return jitable(quick_exp) if dtype == np.float32 else exp


@cache
def small_log1p(dtype: np.dtype[Any]) -> Function:
    """Returns log(1 + t) = 2 atanh(u / 2), with u = t / (1 + t / 2), for t from 0 to 1."""
    real = dtype.type
    series = tuple(real(1 / ((2 * n + 1) * 4**n)) for n in range(_ATANH_TERMS[dtype.itemsize]))

    @jitable
    def log1p(t: Real) -> Real:
        u = t / (real(1) + real(0.5) * t)
        return u * polynomial(series, u * u)

    return log1p


@cache
def sinusoids(dtype: np.dtype[Any]) -> tuple[Function, Function]:
    """Returns sin and cos, each accurate to a few units in the last place for any finite argument.

    They are the C library's or CUDA's, except in float32 on the CPU, where a call would keep a loop from vectorising.
    """
    is_single = dtype == np.float32
    series = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7))

    @jitable
    def sin_of_half_turns(z: Real, offset: float) -> Real:
        """sin(z + pi offset). Payne and Hanek's reduction: z times each piece of 1 / pi loses its full turns."""
        turns = offset
        for piece in _PIECES_OF_1_OVER_PI:
            part = np.float64(z) * piece
            turns += part - 2 * functions.floor(0.5 * part + 0.5)
        whole = functions.floor(turns + 0.5)
        rest = turns - whole
        sign = 1 - 2 * (whole - 2 * functions.floor(0.5 * whole))
        return np.float32(sign * rest * polynomial(series, rest * rest))

    @jitable
    def sin(z: Real) -> Real:
        return sin_of_half_turns(z, 0.0) if is_single and not is_on_gpu() else functions.sin(z)

    @jitable
    def cos(z: Real) -> Real:
        return sin_of_half_turns(z, 0.5) if is_single and not is_on_gpu() else functions.cos(z)

    return sin, cos


@cache
def normal_tail(dtype: np.dtype[Any]) -> Function:
    """Returns the upper tail of the standard normal distribution, 1 - Phi(z), for z >= 0."""
    real = dtype.type
    exp = exponentials(dtype)[0]

    def exact(z: Real) -> Real:
        return real(0.5) * math.erfc(z * math.sqrt(0.5))

    def fitted(z: Real) -> Real:
        t = real(4) / (real(4) + z)
        return t * polynomial(_TAIL_SERIES, t) * exp(real(-0.5) * z * z)

    return jitable(exact if dtype.itemsize == 8 else fitted)


# A least-squares fit in t = 4 / (4 + z) to the tail over t exp(-z^2 / 2), with a relative error of 1e-8.
_TAIL_SERIES = tuple(
    np.array(
        [
            0.0997440601,
            0.0995648292,
            0.0949326849,
            0.0746497714,
            0.0791662201,
            0.0263829295,
            0.0122958038,
            0.063560048,
            -0.0677830978,
            0.0174867558,
        ],
        np.float32,
    )
)
