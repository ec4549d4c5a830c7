"""The LLVM IR of arithmetic on the items of a Vec. Every operator, function and matrix product goes through it.

`Arithmetic` is that of scalars, vec.py has that of SIMD lanes, and complex_step.py that of dual numbers. A further type
of item needs a subclass that is registered with `arithmetic_for`, and a rank in `vec.common_item`.
"""

from functools import singledispatch
from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import call_external
from numba_fem.runtime.lang.jit import targets_gpu

# The functions of C's library that are one instruction on a CPU, also for a whole SIMD register.
CPU_INSTRUCTIONS = ("sqrt", "fabs", "floor", "ceil", "copysign")

_MAY_FUSE = ("contract",)  # lets the compiler join a product and a sum in one instruction


class Arithmetic:
    """Emits operations on LLVM values of the Numba type `item`."""

    def __init__(self, item: Any, context: Any, builder: Any) -> None:
        self.item = item
        self.context = context
        self.builder = builder

    def convert(self, value: Any, kind: Any) -> Any:
        """A value of the Numba type `kind` as an item."""
        return self.context.cast(self.builder, value, kind, self.item)

    def constant(self, number: float) -> Any:
        return self.convert(ir.DoubleType()(number), types.float64)

    def add(self, a: Any, b: Any) -> Any:
        return self.builder.fadd(a, b, flags=_MAY_FUSE)

    def subtract(self, a: Any, b: Any) -> Any:
        return self.builder.fsub(a, b, flags=_MAY_FUSE)

    def multiply(self, a: Any, b: Any, may_fuse: bool = True) -> Any:
        return self.builder.fmul(a, b, flags=_MAY_FUSE if may_fuse else ())

    def divide(self, a: Any, b: Any) -> Any:
        return self.builder.fdiv(a, b)

    def negate(self, a: Any) -> Any:
        return self.builder.fsub(self.constant(-0.0), a)  # NVVM's version of LLVM has no fneg

    def sum(self, terms: list[Any]) -> Any:
        result, *others = terms
        for other in others:
            result = self.add(result, other)
        return result

    def reciprocal(self, a: Any) -> Any:
        """1 / a. A GPU refines its hardware's estimate, and so avoids the branch that its division has."""
        builder = self.builder
        if not targets_gpu(self.context):
            return self.divide(self.constant(1), a)

        if self.item == types.float32:
            return _pure_ptx(builder, "rcp.approx.ftz.f32 $0, $1;", "=f,f", a)
        guess = _pure_ptx(builder, "rcp.approx.ftz.f64 $0, $1;", "=d,d", a)
        for _ in range(2):  # Newton's method: 20 bits, then 40, then all
            error = builder.fsub(a.type(1), builder.fmul(a, guess))
            guess = builder.fadd(guess, builder.fmul(guess, error))
        return guess

    def integer_power(self, a: Any, exponent: int) -> Any:
        """a^exponent by repeated squaring."""
        if exponent < 0:
            return self.divide(self.constant(1), self.integer_power(a, -exponent))
        if exponent <= 1:
            return a if exponent else self.constant(1)
        root = self.integer_power(a, exponent // 2)
        square = self.multiply(root, root)
        return self.multiply(square, a) if exponent % 2 else square

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        """As in Python, only != holds for NaN."""
        if relation == "!=":
            return self.builder.fcmp_unordered(relation, a, b)
        return self.builder.fcmp_ordered(relation, a, b)

    def select(self, condition: Any, a: Any, b: Any) -> Any:
        return self.builder.select(condition, a, b)

    def extremum(self, relation: str, a: Any, b: Any) -> Any:
        """The minimum for "<" and the maximum for ">". It is NaN if either is."""
        takes_first = self.builder.or_(self.compare(relation, a, b), self.compare("!=", a, a))
        return self.select(takes_first, a, b)

    def call(self, name: str, *args: Any) -> Any:
        """A function of C's library, by the name of its float64 form. A GPU's are in libdevice."""
        result = args[0].type
        in_precision = f"{name}f" if self.item == types.float32 else name
        if targets_gpu(self.context):
            return call_external(self.builder, f"__nv_{in_precision}", result, args)
        if name in CPU_INSTRUCTIONS:
            return call_external(self.builder, f"llvm.{name}.{result.intrinsic_name}", result, args)
        return call_external(self.builder, in_precision, result, args, is_pure=True)


@singledispatch
def arithmetic_for(item: Any, context: Any, builder: Any) -> Arithmetic:
    """The arithmetic of a type of item."""
    return Arithmetic(item, context, builder)


def _pure_ptx(builder: Any, text: str, constraints: str, value: Any) -> Any:
    """An instruction that touches no memory, so that the compiler forms it only once for the same value."""
    call = builder.asm(ir.FunctionType(value.type, [value.type]), text, constraints, [value], side_effect=False)
    call.attributes.update(["readnone", "nounwind"])
    return call
