"""Recognising meshio's objects where ours are wanted, without importing it."""

from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

from numba_fem.runtime.errors import InputError

P = ParamSpec("P")


def is_from_meshio(value: object) -> bool:
    """Whether the value is one of meshio's objects, such as a mesh or a block of cells."""
    return any(kind.__module__.partition(".")[0] == "meshio" for kind in type(value).__mro__)


def refuse_meshio(value: object) -> None:
    first = value[0] if isinstance(value, list) and value else value
    if is_from_meshio(first):
        raise InputError("a meshio.Mesh must be converted first: for one named m, use numba_fem.from_meshio(m).mesh")


def refusing_meshio(function: Callable[P, None]) -> Callable[P, None]:
    """A decorator that refuses meshio's objects before Python finds an argument missing, as in `Mesh(m)`."""

    @wraps(function)
    def checked(*arguments: P.args, **options: P.kwargs) -> None:
        for value in (*arguments, *options.values()):
            refuse_meshio(value)
        function(*arguments, **options)

    return checked
