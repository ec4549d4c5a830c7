"""Recorded values as straight-line code, which NumPy runs on the host and which a kernel takes as LLVM's IR.

Loops and reads from memory stay outside the graph: it calls a `@jitable` for the one, and has a `Row` for the other.
"""

import hashlib
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numba_fem.runtime.compiler.intrinsics import call_formula
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import address
from numba_fem.runtime.lang.arithmetic import Arithmetic
from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.vec import VecType, as_vec, entries_of, pack, unpack
from numba_fem.runtime.recording.scalars import FUNCTIONS, RELATIONS, Scalar, Value, as_value, in_sequence, node

_IN_NUMPY: dict[str, Callable[..., Any]] = {
    **FUNCTIONS,
    **{name: lambda a, b, relation=relation: relation(a, b) * 1.0 for name, relation in RELATIONS.items()},
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negate": operator.neg,
    "reciprocal": lambda a: 1 / a,
    "select": lambda condition, a, b: np.asarray(np.where(condition, a, b))[()],
    **dict.fromkeys(["frozen", "variable", "offset"], lambda a: a),
    **dict.fromkeys(["variation", "second variation"], lambda a: 0 * a),
}
_formulas: dict[str, Callable[..., Any]] = {}  # by their digests


class Row:
    """A law's row of constants, to be indexed by an integer, a slice or a recorded whole number."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return np.array([self[k] for k in range(index.start or 0, index.stop, index.step or 1)], object)
        return node("load", as_value(index))


@dataclass(frozen=True, repr=False)
class Routine:
    """`@jitable` functions (arguments: Vec, row) -> Vec, by how many results they give.

    The shorter ones give the first results of the longer. The shortest that will do is called.
    """

    forms: dict[int, Callable[[Vec, Array], Vec]]

    def __call__(self, *arguments: Value) -> Any:
        """The results, which have no derivatives."""
        call = node("call", *map(as_value, arguments), detail=self)
        return np.array([node("result", call, detail=index) for index in range(max(self.forms))], object)

    def __repr__(self) -> str:
        return " ".join(f"{form.__module__}.{form.__qualname__}" for form in self.forms.values())


class Listing:
    """Computes groups of `outputs` from groups of `inputs`. To be compiled, all must be plain values."""

    def __init__(self, inputs: Sequence[Sequence[Scalar]], outputs: Sequence[Sequence[Value]]) -> None:
        self.inputs = [list(group) for group in inputs]
        self.outputs = [list(group) for group in outputs]
        given = {scalar for group in self.inputs for scalar in group}
        self.steps = in_sequence([value for group in self.outputs for value in group], leaves=given)

        needed: dict[Scalar, int] = {}
        for step in self.steps:
            if step.operation == "result":
                needed[step.operands[0]] = max(needed.get(step.operands[0], 0), step.detail + 1)
        self._callees = {
            call: call.detail.forms[min(width for width in call.detail.forms if width >= count)]
            for call, count in needed.items()
        }

    def _evaluate_steps(self, row: Floats, *groups: Any) -> dict[Scalar, Any]:
        """The number for each step. An input may be an array, with a number for each of several points."""
        known: dict[Scalar, Any] = {}
        for scalars, numbers in zip(self.inputs, groups, strict=True):
            known.update(zip(scalars, map(np.float64, numbers), strict=False))
        with np.errstate(all="ignore"):
            for step in self.steps:
                operands = [known[value] if value in known else np.float64(value) for value in step.operands]
                if step.operation == "load":
                    known[step] = row[operands[0].astype(int)]
                elif step.operation == "call":
                    known[step] = _at_each_point(self._callees[step], operands, row)
                elif step.operation == "result":
                    known[step] = known[step.operands[0]][step.detail]
                else:
                    known[step] = _IN_NUMPY[step.operation](*operands)
        return known

    def evaluate(self, row: Floats, *groups: Any) -> list[Floats]:
        """Each group of outputs, as [output] or [output, point]."""
        known = self._evaluate_steps(row, *groups)
        return [np.array(np.broadcast_arrays(*(known.get(value, value) for value in group))) for group in self.outputs]

    def source_of_nan(self, row: Floats, *groups: Any) -> str:
        """The user's line at which an output's NaN or infinity arises, for one point. It is empty if there is none."""
        known = self._evaluate_steps(row, *groups)
        line = ""
        suspects = [value for group in self.outputs for value in group]
        while faulty := [value for value in suspects if value in known and not np.isfinite(known[value]).all()]:
            step = faulty[0]
            line = step.line or line
            suspects = list(step.operands)
            if step.operation == "select":
                suspects = [step.operands[1 if known[step.operands[0]] else 2]]
        return line

    @cached_property
    def digest(self) -> str:
        keys = [[getattr(value, "key", value) for value in group] for group in (*self.inputs, *self.outputs)]
        return hashlib.sha256(repr(keys).encode()).hexdigest()[:32]

    def formula(self) -> Callable[..., tuple[Vec, ...]]:
        """A function (row, *inputs) -> outputs of the kernel language, with a Vec for each group.

        Its name has the digest, so the kernels that call it are kept on disk, and are never stale.
        """
        if self.digest not in _formulas:

            def recorded(row: Array, *groups: Vec) -> tuple[Vec, ...]:
                return tuple(map(as_vec, self.evaluate(row, *groups)))

            recorded.__qualname__ = f"recorded_{self.digest}"
            _formulas[self.digest] = emitted(self._definition)(recorded)
        return _formulas[self.digest]

    def _definition(self, row_type: Any, *kinds: Any) -> Any:
        result_type = types.BaseTuple.from_types([VecType(types.float64, len(group)) for group in self.outputs])

        def emit(context: Any, builder: Any, row: Any, *groups: Any) -> Any:
            arithmetic = Arithmetic(types.float64, context, builder)
            known: dict[Scalar, Any] = {}
            for scalars, group, kind in zip(self.inputs, groups, kinds, strict=True):
                entries = entries_of(context, builder, group, kind, types.float64, kind.width)
                known.update(zip(scalars, entries, strict=False))

            def in_ir(values: Sequence[Value]) -> list[Any]:
                return [known[value] if isinstance(value, Scalar) else ir.DoubleType()(value) for value in values]

            for step in self.steps:
                known[step] = self._emit_step(step, in_ir(step.operands), arithmetic, row, row_type)
            return context.make_tuple(builder, result_type, [pack(builder, in_ir(group)) for group in self.outputs])

        return result_type, emit

    def _emit_step(self, step: Scalar, operands: list[Any], arithmetic: Arithmetic, row: Any, row_type: Any) -> Any:
        context, builder = arithmetic.context, arithmetic.builder
        real = ir.DoubleType()
        match step.operation:
            case "reciprocal":
                return arithmetic.divide(real(1), *operands)
            case "select":
                return arithmetic.select(arithmetic.compare("!=", operands[0], real(0)), *operands[1:])
            case "load":
                index = builder.fptosi(operands[0], ir.IntType(64))
                return arithmetic.convert(builder.load(address(context, builder, row, row_type, index)), row_type.dtype)
            case "call":
                kinds = VecType(types.float64, len(operands)), row_type
                results = call_formula(context, builder, self._callees[step], kinds, [pack(builder, operands), row])
                return unpack(builder, results)
            case "result":
                return operands[0][step.detail]
            case "pow" if not isinstance(step.operands[1], Scalar) and step.operands[1] % 1:  # cheaper than pow
                return arithmetic.call("exp", arithmetic.multiply(operands[1], arithmetic.call("log", operands[0])))
            case relation if relation in RELATIONS:
                return builder.uitofp(arithmetic.compare(relation, *operands), real)
            case name if name in FUNCTIONS:
                return arithmetic.call(name, *operands)
        return getattr(arithmetic, step.operation)(*operands)


def _at_each_point(function: Callable[[Vec, Array], Vec], operands: list[Any], row: Floats) -> Floats:
    arguments = np.array(np.broadcast_arrays(*operands))
    if arguments.ndim == 1:
        return np.asarray(function(as_vec(arguments), row))
    distinct, places = np.unique(arguments.T, axis=0, return_inverse=True)
    return np.array([function(as_vec(each), row) for each in distinct])[places.ravel()].T
