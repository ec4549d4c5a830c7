"""How objects show themselves to users: which of their members are public, and short texts for their values."""

from typing import Any

import numpy as np

_MOST_LISTED = 6


def _listed(kind: type) -> list[str]:
    special = [name for name in type.__dir__(kind) if name.startswith("__")]
    return [*special, *(name for base in kind.__mro__ for name in vars(base).get("__all__", ()))]


class _PublicType(type):
    def __dir__(cls) -> list[str]:
        return _listed(cls)


class Public(metaclass=_PublicType):
    """For a class that also has members for the rest of the library. As in a module, `__all__` names the public ones.

    A subclass adds to those of its bases. `dir`, `help` and completion show no others.
    """

    __all__: tuple[str, ...] = ()

    def __dir__(self) -> list[str]:
        return _listed(type(self))


def brief(value: Any) -> str:
    """For a `repr`: a few numbers in full, and only the shape of more."""
    if isinstance(value, np.ndarray | np.generic):
        if value.ndim > 1 or value.size > _MOST_LISTED:
            return f"<{value.shape} array>"
        return repr(tuple(value.tolist()) if value.ndim else value.item())
    if type(value) is dict:
        return "{" + ", ".join(f"{key!r}: {brief(item)}" for key, item in value.items()) + "}"
    if type(value) in (list, tuple) and any(isinstance(item, np.ndarray) for item in value):
        return f"[{', '.join(map(brief, value))}]"
    return f"<function {getattr(value, '__name__', type(value).__name__)}>" if callable(value) else repr(value)


def as_call(name: str, arguments: dict[str, Any]) -> str:
    """A `repr` that reads as a call. Arguments that are None are left out."""
    given = [f"{key}={brief(value)}" for key, value in arguments.items() if value is not None]
    return f"{name}({', '.join(given)})"
