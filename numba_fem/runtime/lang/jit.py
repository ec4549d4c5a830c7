"""Functions that compile into CPU and GPU kernels alike, and stay callable from Python for the simulator."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import types

from numba_fem.runtime.compiler import intrinsics, jitables
from numba_fem.runtime.compiler.identity import name_by_closure as name_by_closure
from numba_fem.runtime.compiler.intrinsics import Definition as Definition

F = TypeVar("F", bound=Callable[..., Any])

# Inside a kernel a value's Numba type depends on the machine and the precision, so these names only document.
Array = Any
Real = Any  # float32, float64, or SIMD lanes of either
Vec = Any  # a few Reals: see vec.py

# Numba widens integer arithmetic to 64 bits, which takes a GPU two instructions. A cast of the result undoes that.
int32: Any = np.int32
uint32: Any = np.uint32
int64: Any = np.int64  # of an unsigned index: Numba adds unsigned and signed 64-bit integers as floats


def jitable(function: F) -> F:
    """Like Numba's `register_jitable`, but always inlined and without reference counting.

    A call or a reference count left in a hot loop would keep values out of registers.
    """
    name_by_closure(function)
    jitables.register(function)
    return function


def emitted(definition: Definition, *patterns: tuple[Any, ...]) -> Callable[[F], F]:
    """Makes compiled calls of the decorated function emit LLVM IR in place. Its own body runs in the simulator.

    `patterns` restricts the argument types, for operators that Numba also implements.
    """

    def register(function: F) -> F:
        intrinsics.register(function, definition, patterns or [(types.VarArg(types.Any),)])
        return function

    return register


def targets_gpu(context: Any) -> bool:
    return type(context).__name__.startswith("CUDA")


def _is_on_gpu() -> Any:
    return types.boolean, lambda context, builder: context.get_constant(types.boolean, targets_gpu(context))


@emitted(_is_on_gpu)
def is_on_gpu() -> bool:
    """Whether this is compiled for a GPU. It is a constant, so a formula can take a shorter form there."""
    return False


@jitable
def divide(a: int, b: int) -> tuple[int, int]:
    """`divmod` in 32 bits without a sign, a tenth of the work on a GPU."""
    quotient = int32(uint32(a) // uint32(b))
    return quotient, int32(a - quotient * b)


@jitable
def wide_divide(a: int, b: int) -> tuple[int, int]:
    """`divmod` in 64 bits without a sign."""
    quotient = int64(np.uint64(a) // np.uint64(b))
    return quotient, a - quotient * b


@jitable
def scrambled(index: int) -> int:
    """A fixed pseudo-random number below 2^30, the same on every machine."""
    bits = (int64(index) & 0x7FFFFFFF) * 0x45D9F3B + 1 & 0xFFFFFFFF
    bits = (bits ^ bits >> 16) * 0x45D9F3B & 0xFFFFFFFF
    bits = (bits ^ bits >> 16) * 0x45D9F3B & 0xFFFFFFFF
    return (bits ^ bits >> 16) >> 2
