"""`where` and the elementary functions, for scalars, SIMD lanes and Vecs, entry by entry.

None of them promotes float32: a plain number or a float64 scalar beside a float32 argument is rounded to float32. The
functions of the `math` module with the same names, and the built-in `min` and `max`, take lanes too.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from numba_fem.runtime.lang.arithmetic import arithmetic_for
from numba_fem.runtime.lang.jit import Definition, Real, emitted
from numba_fem.runtime.lang.vec import (
    LanesType,
    MaskType,
    VecType,
    as_vec,
    common_item,
    elementwise,
    entries_of,
    is_condition,
    is_number,
    item_of,
    pack,
    power_definition,
)


def _in_common_precision(*values: Any) -> list[Any]:
    """The simulator's form of `common_item`."""
    arrays = [np.asarray(value) for value in values]
    of_vecs = [array.dtype for array in arrays if array.ndim]
    is_single = any(array.dtype == np.float32 for array in arrays)
    dtype = of_vecs[0] if of_vecs else np.dtype(np.float32 if is_single else np.float64)
    if any(map(np.iscomplexobj, arrays)):
        dtype = np.dtype(np.complex128)
    return [array.astype(dtype) for array in arrays]


def _as_result(array: Any) -> Any:
    return as_vec(array) if np.ndim(array) else np.asarray(array)[()]


def _where(condition: Any, *branches: Any) -> Any:
    widths = {kind.width for kind in (condition, *branches) if isinstance(kind, VecType)}
    if len(widths) > 1 or not is_condition(condition) or not all(map(is_number, branches)):
        return None
    width = max(widths, default=1)

    mask = item_of(condition)
    if isinstance(mask, MaskType):
        item = common_item([*branches, mask.compared])
    elif all(isinstance(kind, types.Integer) for kind in branches):
        plain = {types.unliteral(kind) for kind in branches}
        item = plain.pop() if len(plain) == 1 else types.int64
    else:
        item = common_item(branches)

    def emit(context: Any, builder: Any, chosen: Any, a: Any, b: Any) -> Any:
        conditions = entries_of(context, builder, chosen, condition, types.unliteral(mask), width)
        if_true = entries_of(context, builder, a, branches[0], item, width)
        if_false = entries_of(context, builder, b, branches[1], item, width)
        results = list(map(arithmetic_for(item, context, builder).select, conditions, if_true, if_false))
        return pack(builder, results) if widths else results[0]

    return VecType(item, width) if widths else item, emit


@emitted(_where)
def where(condition: Any, a: Real, b: Real) -> Real:
    """`a` where the condition holds, and `b` elsewhere. Both are computed, and a NaN in the other does no harm."""
    if not (isinstance(a, int | np.integer) and isinstance(b, int | np.integer)):
        a, b = _in_common_precision(a, b)
    return _as_result(np.where(condition, a, b))


def _function(name: str, in_numpy: Callable[..., Any], definition: Definition) -> Callable[..., Real]:
    """A function of the kernel language that is `in_numpy` in the simulator."""

    def function(*values: Real) -> Real:
        with np.errstate(all="ignore"):  # compiled code gives NaN or infinity without a warning
            return _as_result(in_numpy(*_in_common_precision(*values)))

    function.__name__ = name
    function.__qualname__ = name
    return emitted(definition)(function)


def _extend_to_lanes(function: Callable[..., Any], definition: Definition, arity: int) -> None:
    """Lets a function that Numba has for scalars take lanes."""

    def for_lanes(*kinds: Any) -> Any:
        has_lanes = any(isinstance(kind, LanesType) for kind in kinds)
        has_vec = any(isinstance(kind, VecType) for kind in kinds)  # which the simulator could not run
        return definition(*kinds) if has_lanes and not has_vec else None

    pairs = [(LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)]
    patterns = [(LanesType,)] if arity == 1 else pairs
    emitted(for_lanes, *patterns)(function)


def _from_c_library(name: str, in_numpy: Callable[..., Any], arity: int = 1) -> Callable[..., Real]:
    definition = elementwise(lambda arithmetic, *items: arithmetic.call(name, *items), arity)
    _extend_to_lanes(getattr(math, name), definition, arity)
    return _function(name, in_numpy, definition)


def _extremum(name: str, relation: str, builtin: Callable[..., Any]) -> Callable[..., Real]:
    definition = elementwise(lambda arithmetic, a, b: arithmetic.extremum(relation, a, b), 2)
    _extend_to_lanes(builtin, definition, 2)
    return _function(name, getattr(np, name), definition)


def _erf(values: Any) -> Any:
    return np.vectorize(math.erf, [values.dtype])(values)


minimum = _extremum("minimum", "<", min)
maximum = _extremum("maximum", ">", max)
power = _function("power", operator.pow, power_definition)

sqrt = _from_c_library("sqrt", np.sqrt)
exp = _from_c_library("exp", np.exp)
expm1 = _from_c_library("expm1", np.expm1)
log = _from_c_library("log", np.log)
log1p = _from_c_library("log1p", np.log1p)
log2 = _from_c_library("log2", np.log2)
log10 = _from_c_library("log10", np.log10)
sin = _from_c_library("sin", np.sin)
cos = _from_c_library("cos", np.cos)
tan = _from_c_library("tan", np.tan)
asin = _from_c_library("asin", np.arcsin)
acos = _from_c_library("acos", np.arccos)
atan = _from_c_library("atan", np.arctan)
atan2 = _from_c_library("atan2", np.arctan2, arity=2)
sinh = _from_c_library("sinh", np.sinh)
cosh = _from_c_library("cosh", np.cosh)
tanh = _from_c_library("tanh", np.tanh)
asinh = _from_c_library("asinh", np.arcsinh)
acosh = _from_c_library("acosh", np.arccosh)
atanh = _from_c_library("atanh", np.arctanh)
erf = _from_c_library("erf", _erf)
floor = _from_c_library("floor", np.floor)
ceil = _from_c_library("ceil", np.ceil)
copysign = _from_c_library("copysign", np.copysign, arity=2)
