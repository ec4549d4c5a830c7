"""Lets a user's function call `math` and NumPy on recorded values.

A copy of the function is run, in which those modules and their functions have stand-ins, as have the user's own
helpers. Nothing outside that copy changes.
"""

import builtins
import functools
from collections.abc import Callable
from contextlib import suppress
from types import CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from numba_fem.runtime.recording.context import is_library
from numba_fem.runtime.recording.scalars import is_recorded

Replacements = dict[str, dict[str, Callable[..., Any]]]  # by package and by name


class StandIns:
    """`replacements` take the place of a library's functions wherever an argument is recorded."""

    def __init__(self, replacements: Replacements) -> None:
        self._replacements = replacements

    def of_callable(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Also takes an object with a `__call__` method."""
        call = type(function).__call__
        is_object = isinstance(call, FunctionType) and not hasattr(function, "py_func")
        stand_in: Callable[..., Any] = self.of(MethodType(call, function) if is_object else function)
        return stand_in

    def of(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            is_left_alone = is_library(value.__name__) and _package(value.__name__) not in self._replacements
            return value if is_left_alone else _ModuleStandIn(value, self)
        if isinstance(value, functools.partial):
            return functools.partial(self.of(value.func), *value.args, **value.keywords)
        if isinstance(value, MethodType):
            return MethodType(self.of(value.__func__), value.__self__)
        if isinstance(value, type) or not callable(value):
            return value
        function = getattr(value, "py_func", value)  # of `numba.njit`
        if isinstance(function, FunctionType) and not is_library(function.__globals__.get("__name__")):
            return functools.wraps(function)(lambda *args, **keywords: self._copy_of(function)(*args, **keywords))
        package = "numpy" if isinstance(value, np.ufunc) else _package(getattr(value, "__module__", None))
        replacement = self._replacements.get(package, {}).get(getattr(value, "__name__", ""))
        if replacement or package == "numpy":
            return _FunctionStandIn(value, replacement or value)
        return value

    def _copy_of(self, function: FunctionType) -> FunctionType:
        closure = tuple(map(self._cell, function.__closure__ or ()))
        names = _Globals(function.__globals__, self)
        copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, closure)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _cell(self, cell: CellType) -> CellType:
        with suppress(ValueError):  # the cell is empty
            stand_in = self.of(cell.cell_contents)
            if stand_in is not cell.cell_contents:
                return CellType(stand_in)
        return cell


def _package(module_name: object) -> str:
    return str(module_name).partition(".")[0]


class _Globals(dict[str, Any]):
    def __init__(self, given: dict[str, Any], stand_ins: StandIns) -> None:
        def imported(*args: Any) -> Any:
            return stand_ins.of(builtins.__import__(*args))

        built_in = vars(builtins) | {name: stand_ins.of(getattr(builtins, name)) for name in ("min", "max")}
        super().__init__({name: given[name] for name in ("__name__", "__package__", "__spec__") if name in given})
        self["__builtins__"] = built_in | {"__import__": imported}
        self._given = given
        self._stand_ins = stand_ins

    def __missing__(self, name: str) -> Any:
        return self._stand_ins.of(self._given[name])


class _ModuleStandIn:
    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self.__module = module
        self.__stand_ins = stand_ins

    def __getattr__(self, name: str) -> Any:
        return self.__stand_ins.of(getattr(self.__module, name))


class _FunctionStandIn:
    """Its arrays are of objects, so that the user can put recorded values in what `np.zeros` gave."""

    def __init__(self, original: Callable[..., Any], replacement: Callable[..., Any]) -> None:
        self.__original = original
        self.__replacement = replacement

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if is_recorded([*args, *keywords.values()]) or self.__original in (min, max):
            keywords.pop("dtype", None)
            result = self.__replacement(*args, **keywords)
        else:
            result = self.__original(*map(_as_floats, args), **keywords)
        return result.astype(object) if isinstance(result, np.ndarray) and result.dtype.kind == "f" else result

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__original, name)


def _as_floats(value: Any) -> Any:
    return value.astype(float) if isinstance(value, np.ndarray) and value.dtype == object else value
