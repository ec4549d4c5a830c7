"""Records of formulas, which a kernel can close over and call as `law.tangent(...)`."""

from dataclasses import dataclass, fields
from functools import partial
from types import ModuleType
from typing import Any, dataclass_transform


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Formulas(ModuleType):
    """A subclass is a frozen dataclass of `@jitable` functions and constants, built by keyword.

    Numba takes it for a module, and so looks its members up while it compiles. A member that must be a constant, such
    as the width of a `load`, has to be captured by a name of its own.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, kw_only=True, repr=False)(cls)

    def __post_init__(self) -> None:
        self.__dict__["__name__"] = type(self).__name__

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce__(self) -> Any:
        members = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return partial(type(self), **members), ()
