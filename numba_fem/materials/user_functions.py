"""Records a user's function: what it may call in `math`, NumPy and SciPy, and how its faults are reported."""

import functools
import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numba_fem.materials import tensor
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording import scalars
from numba_fem.runtime.recording.branches import over_all_paths
from numba_fem.runtime.recording.context import Unrecordable, current, is_library, quoted_line, recording
from numba_fem.runtime.recording.listing import Row
from numba_fem.runtime.recording.scalars import FUNCTIONS, Value, apply, as_value, as_values, is_recorded, where
from numba_fem.runtime.recording.stand_ins import StandIns
from numba_fem.runtime.recording.tables import interpolated


def recorded_results(
    function: Callable[..., Any], role: str, call: Callable[[Callable[..., Any]], Sequence[Value]]
) -> tuple[tuple[Value, ...], Floats]:
    """The values of call(function), and the row with the arrays that it has stored. `role` names it in messages."""
    stand_in = StandIns(_replacements()).of_callable(function)
    with _blamed_on(function, role), recording(is_users=True, arrays={}) as recorder, np.errstate(all="ignore"):
        return tuple(over_all_paths(lambda: call(stand_in))), recorder.row()


@contextmanager
def _blamed_on(function: Callable[..., Any], role: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        lines = [quoted_line(frame, line) for frame, line in frames if not is_library(frame.f_globals.get("__name__"))]
        is_ours = isinstance(error, Unrecordable | InputError)
        reason = str(error) if is_ours else f"{type(error).__name__}: {error}"
        if "dtype('O')" in reason or "not supported for the input types" in reason:
            reason += ". Make arrays inside the function, and use the functions of fem.tensor"
        place = lines[-1] if lines else _definition(function)
        raise InputError(f"the {role} cannot be compiled: {reason}\n  {place}".rstrip()) from error


def _definition(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    return f'File "{code.co_filename}", line {code.co_firstlineno}, in {code.co_name}' if code else ""


def _each(function: Callable[..., Value], arity: int = 1) -> Callable[..., Any]:
    return np.frompyfunc(lambda *values: function(*map(as_value, values)), arity, 1)


def _extreme(choice: Callable[[Value, Value], Value], builtin: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`, as one choice and not as two paths."""

    def extreme(*args: Any, **keywords: Any) -> Any:
        candidates = list(args[0] if len(args) == 1 else args)
        if keywords or not is_recorded(candidates):
            return builtin(candidates, **keywords)
        return functools.reduce(choice, map(as_value, candidates))

    return extreme


def _interp(x: Any, xp: Any, fp: Any) -> Any:
    if is_recorded([xp, fp]):
        y = fp[0]
        for k in range(len(xp) - 1):
            fraction = scalars.minimum((x - xp[k]) / (xp[k + 1] - xp[k]), 1.0)
            y = where(x >= xp[k], fp[k] + fraction * (fp[k + 1] - fp[k]), y)
        return y
    table = np.array([xp, fp], float)
    if (np.diff(table[0]) < 0).any():
        raise Unrecordable("the points of np.interp must ascend")
    start = current().store(table)
    return _each(lambda at: interpolated(Row(), start, len(xp), at))(x)


def _norm(A: Any, ord: Any = None) -> Value:
    if ord not in (None, "fro") and not (ord == 2 and np.ndim(A) == 1):
        raise Unrecordable(f"np.linalg.norm works here only with its default order, not {ord!r}")
    return tensor.norm(np.ravel(A))


def _eliminated(matrix: Any) -> tuple[Value, Any]:
    """The determinant and the inverse, by Gauss-Jordan elimination with partial pivoting."""
    size = len(matrix)
    if np.shape(matrix) != (size, size):
        raise Unrecordable(f"a square matrix is needed here, not shape {np.shape(matrix)}")
    rows = as_values(np.hstack([matrix, np.eye(size)]))
    determinant = 1.0
    for k in range(size):
        for i in range(k + 1, size):
            is_larger = abs(rows[i, k]) > abs(rows[k, k])
            rows[[k, i]] = tensor.where(is_larger, rows[[i, k]], rows[[k, i]])
            determinant = where(is_larger, -determinant, determinant)
        determinant *= rows[k, k]
        pivot_row = rows[k] * scalars.reciprocal(rows[k, k])
        rows -= np.outer(rows[:, k], pivot_row)
        rows[k] = pivot_row
    return determinant, rows[:, size:]


def _det(A: Any) -> Value:
    if np.shape(A) == (2, 2):
        return A[0][0] * A[1][1] - A[0][1] * A[1][0]
    return tensor.det(A) if np.shape(A)[-2:] == (3, 3) else _eliminated(A)[0]


def _inv(A: Any) -> Any:
    return tensor.inv(A) if np.shape(A) == (3, 3) else _eliminated(A)[1]


def _no_vectors(*args: Any, **keywords: Any) -> Any:
    raise Unrecordable(
        "eigenvectors have no derivative where eigenvalues repeat, as they do at rest. Use eigenvalues, log, exp, "
        "sqrt or power of fem.tensor"
    )


def _svd(A: Any, compute_uv: bool = True) -> Any:
    return _no_vectors() if compute_uv else tensor.sqrt(tensor.eigenvalues(A.T @ A))[::-1]


@functools.cache
def _replacements() -> dict[str, dict[str, Callable[..., Any]]]:
    of_numbers = {
        name: _each(functools.partial(apply, name), 2 if name in ("pow", "atan2") else 1) for name in FUNCTIONS
    }
    of_numbers |= {
        "pow": _each(scalars.power, 2),
        "log2": _each(lambda x: apply("log", x) / math.log(2)),
        "log10": _each(lambda x: apply("log", x) / math.log(10)),
        "hypot": _each(lambda a, b: apply("sqrt", a * a + b * b), 2),
        "copysign": _each(lambda a, b: where(b < 0, -abs(a), abs(a)), 2),
        "ceil": _each(lambda x: -apply("floor", -x)),
        "isnan": _each(lambda x: x != x),
    }
    log = of_numbers["log"]
    maximum = _each(scalars.maximum, 2)
    minimum = _each(scalars.minimum, 2)
    of_matrices: dict[str, Callable[..., Any]] = {
        "det": _det,
        "inv": _inv,
        "norm": _norm,
        "solve": lambda A, b: _inv(A) @ b,
        "eigvals": tensor.eigenvalues,
        "eigvalsh": tensor.eigenvalues,
        "svd": _svd,
        "svdvals": functools.partial(_svd, compute_uv=False),
        "eig": _no_vectors,
        "eigh": _no_vectors,
    }
    in_numpy: dict[str, Callable[..., Any]] = {
        **{f"arc{name[1:]}": function for name, function in of_numbers.items() if name.startswith("a")},
        "power": of_numbers["pow"],
        "float_power": of_numbers["pow"],
        "maximum": maximum,
        "minimum": minimum,
        "clip": lambda x, low, high: minimum(maximum(x, _or(low, -math.inf)), _or(high, math.inf)),
        "sign": _each(lambda x: where(x > 0, 1.0, where(x < 0, -1.0, 0.0))),
        "heaviside": _each(lambda x, at_zero: where(x > 0, 1.0, where(x < 0, 0.0, at_zero)), 2),
        "where": tensor.where,
        "interp": _interp,
        "matrix_power": lambda A, n: np.linalg.matrix_power(_inv(A) if n < 0 else A, abs(n)),
    }
    return {
        "builtins": {"min": _extreme(scalars.minimum, min), "max": _extreme(scalars.maximum, max)},
        "math": of_numbers | {"log": lambda x, base=math.e: log(x) / log(base)},
        "numpy": of_numbers | of_matrices | in_numpy,
        "scipy": of_matrices | {"logm": tensor.log, "expm": tensor.exp, "sqrtm": tensor.sqrt},
    }


def _or(bound: Any, default: float) -> Any:
    return default if bound is None else bound
