"""Functions that compile into CPU and GPU kernels alike, and stay callable from Python for the simulator."""

import hashlib
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numba import extending, types
from numba.core.typing import templates

from numba_fem.runtime.compiler import formulas

F = TypeVar("F", bound=Callable[..., Any])

# Inside a kernel a value's Numba type depends on the machine and the precision, so these names only document.
Array = Any
Real = Any  # float32, float64, or SIMD lanes of either
Vec = Any  # a few Reals: see vec.py

# Numba widens integer arithmetic to 64 bits, which takes a GPU two instructions. A cast of the result undoes that.
int32: Any = np.int32
uint32: Any = np.uint32
int64: Any = np.int64  # of an unsigned index: Numba adds unsigned and signed 64-bit integers as floats

# Takes the argument types. Gives the result's type and emit(context, builder, *values), or None if they do not fit.
Definition = Callable[..., tuple[Any, Callable[..., Any]] | None]


def jitable(function: F) -> F:
    """Like Numba's `register_jitable`, but always inlined and without reference counting.

    A call or a count left in a hot loop would keep values out of registers.
    """
    name_by_closure(function)
    formulas.register(function)
    return function


def name_by_closure(function: Callable[..., Any]) -> None:
    """Gives each specialisation of a nested function its own name.

    Cache keys and linker symbols both come from the name, so two closures must never share one.
    """
    captured = [cell.cell_contents for cell in function.__closure__ or ()]
    if captured:
        names = [f"{item.__module__}.{item.__qualname__}" if callable(item) else repr(item) for item in captured]
        if any(" at 0x" in name for name in names):
            raise TypeError(f"{function.__qualname__} captures a value with no stable name: {names}")
        function.__qualname__ += "_" + hashlib.sha256(repr(names).encode()).hexdigest()[:16]


def emitted(definition: Definition, *patterns: tuple[Any, ...]) -> Callable[[F], F]:
    """Makes compiled calls of the decorated function emit LLVM IR in place. Its own body is the Python twin.

    `patterns` restricts the argument types, for operators that Numba also implements.
    """

    def generic(self: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        found = definition(*args)
        return found and templates.signature(found[0], *args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = definition(*signature.args)
        assert found is not None
        result = found[1](context, builder, *values)
        return context.get_dummy_value() if result is None else result

    def register(function: F) -> F:
        members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True, "__module__": __name__}
        template = type("Emitted", (templates.AbstractTemplate,), members)
        templates.infer_global(function, types.Function(template))
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            extending.lower_builtin(function, *pattern)(lower)
        return function

    return register


def targets_gpu(context: Any) -> bool:
    return type(context).__name__.startswith("CUDA")


@emitted(lambda: (types.boolean, lambda context, _: context.get_constant(types.boolean, targets_gpu(context))))
def is_on_gpu() -> bool:
    """A constant, for a formula that has a shorter form there."""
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
