"""Derivatives of formulas by the complex step (Squire and Trapp, 1998): f(x + i h) = f(x) + i h f'(x) + O(h^2).

Nothing is subtracted, so h can be so small that f' is exact to rounding. A Vec of complex128 drops the terms in h^2,
which makes its items dual numbers. Comparisons look at the real parts.
"""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.arithmetic import Arithmetic, arithmetic_for

STEP = 2.0**-200


class _DualArithmetic(Arithmetic):
    """An item is a value x and its change dx."""

    def __init__(self, item: Any, context: Any, builder: Any) -> None:
        super().__init__(item, context, builder)
        self._reals = Arithmetic(item.underlying_float, context, builder)

    def convert(self, value: Any, kind: Any) -> Any:
        """A real has the change -0.0. Adding that is exact, so the compiler drops it."""
        if kind == self.item:
            return value
        return self._dual(self._reals.convert(value, kind), self._reals.constant(-0.0))

    def add(self, a: Any, b: Any) -> Any:
        return self._dual(*map(self._reals.add, self._parts(a), self._parts(b)))

    def subtract(self, a: Any, b: Any) -> Any:
        return self._dual(*map(self._reals.subtract, self._parts(a), self._parts(b)))

    def multiply(self, a: Any, b: Any, may_fuse: bool = True) -> Any:
        """d(x y) = x dy + y dx."""
        reals = self._reals
        x, dx = self._parts(a)
        y, dy = self._parts(b)
        terms = [reals.multiply(factor, change) for factor, change in ((x, dy), (y, dx)) if not _is_zero(change)]
        return self._dual(reals.multiply(x, y, may_fuse), reals.sum(terms or [dx]))

    def divide(self, a: Any, b: Any) -> Any:
        return self.multiply(a, self.reciprocal(b))

    def negate(self, a: Any) -> Any:
        return self._dual(*map(self._reals.negate, self._parts(a)))

    def reciprocal(self, a: Any) -> Any:
        """d(1 / x) = -dx / x^2."""
        reals = self._reals
        x, dx = self._parts(a)
        inverse = reals.reciprocal(x)
        return self._dual(inverse, reals.negate(reals.multiply(reals.multiply(dx, inverse), inverse)))

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        return self._reals.compare(relation, self._parts(a)[0], self._parts(b)[0])

    def call(self, name: str, *args: Any) -> Any:
        """d sqrt(x) = dx / (2 sqrt(x)). The formulas of cells need no other function."""
        if name != "sqrt":
            raise NotImplementedError(f"{name} does not take a complex step")
        reals = self._reals
        x, dx = self._parts(args[0])
        root = reals.call("sqrt", x)
        return self._dual(root, reals.divide(dx, reals.add(root, root)))

    def _parts(self, dual: Any) -> tuple[Any, Any]:
        if hasattr(dual, "parts"):
            return dual.parts
        return self.builder.extract_value(dual, 0), self.builder.extract_value(dual, 1)

    def _dual(self, value: Any, change: Any) -> Any:
        empty = self.context.get_value_type(self.item)(ir.Undefined)
        dual = self.builder.insert_value(self.builder.insert_value(empty, value, 0), change, 1)
        dual.parts = value, change  # so that a product can tell a real factor
        return dual


def _is_zero(value: Any) -> bool:
    return isinstance(value, ir.Constant) and value.constant == 0


arithmetic_for.register(types.Complex, _DualArithmetic)
