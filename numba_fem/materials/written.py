"""What the materials that users write have in common: parameters, and a law that follows edits of their function."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from numba_fem.materials.at_rest import AT_ORIGIN, NotFinite
from numba_fem.materials.differentiation import RecordedStress
from numba_fem.materials.material import Material
from numba_fem.materials.nonlinear import NonlinearMaterial
from numba_fem.materials.rubber import checked_loads
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import Value


class Transcript(NamedTuple):
    """What a user's function has computed from recording scalars."""

    results: tuple[Value, ...]
    row: Floats


class Examined(NamedTuple):
    """What has been found by trying a transcript on the host."""

    transcript: Transcript
    at_rest: Material
    is_stress_free: bool
    is_symmetric: bool = True
    rest_point: tuple[float, ...] = AT_ORIGIN


class NamedValues(dict[str, Any]):
    """Its items are also attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"there is no {name!r}, only {', '.join(map(repr, self))}")
        return self[name]

    __setattr__ = dict.__setitem__


class WrittenMaterial(NonlinearMaterial):
    """Its function is recorded anew for each solve, so that it sees globals and helpers as they are then."""

    __all__: tuple[str, ...] = "density", "expansion"

    function: Callable[..., Any]
    constant_names: tuple[str, ...]
    parameter_keys: tuple[str, ...] | None  # if the parameters are a dict
    density: float | Floats | None
    expansion: float | Floats | None

    def _define(self, function: Callable[..., Any], parameters: Any, density: Any, expansion: Any) -> None:
        keys = tuple(parameters) if isinstance(parameters, Mapping) else None
        if keys is not None:
            named = dict(parameters)
        elif np.iterable(parameters):
            named = dict(enumerate(parameters))
        else:
            named = {} if parameters is None else {0: parameters}
        constants = {f"parameters[{key!r}]": value for key, value in named.items()}
        constants = {name: finite_numbers(value, name) for name, value in constants.items()}
        self._keep(**constants, **checked_loads(density, expansion))
        self.__dict__.update(function=function, constant_names=tuple(constants), parameter_keys=keys, identity=object())
        self.examined()

    def _transcript(self) -> Transcript:
        raise NotImplementedError

    def _examine(self, transcript: Transcript) -> Examined:
        raise NotImplementedError

    def recorded_stress(self, nlgeom: bool) -> RecordedStress:
        raise NotImplementedError

    def examined(self) -> Examined:
        try:
            transcript = self._transcript()
        except InputError as error:
            for name in [name for name in self.constant_names if np.shape(getattr(self, name))[-1:] == (3,)][:1]:
                error.add_note(f"{name} is read as one number for each cell: give a vector as three parameters")
            raise
        key = [getattr(value, "key", repr(value)) for value in transcript.results], transcript.row.tobytes()
        if self.__dict__.get("_examined", [None])[0] != key:
            self.__dict__["_examined"] = key, self._examine(transcript)
        examined: Examined = self.__dict__["_examined"][1]
        return examined

    @property
    def at_rest(self) -> Material:  # type: ignore[override]
        return self.examined().at_rest

    def numbers(self, properties: dict[str, Any]) -> tuple[Any, ...]:
        """A law has at least one value."""
        return tuple(properties[name] for name in self.constant_names) or (0.0,)

    def _as_given(self, values: Sequence[Any]) -> Any:
        """The parameters, as the function gets them."""
        if self.parameter_keys is not None:
            return NamedValues(zip(self.parameter_keys, values, strict=False))
        return np.fromiter(values, object, len(self.constant_names))

    def _loads(self) -> dict[str, Any]:
        return {"density": self.density, "expansion": self.expansion}

    def _samples(self, count: int) -> list[Floats]:
        """The values of `count` cells."""
        values = self.numbers(self.properties())
        return [np.ravel(value)[np.linspace(0, np.size(value) - 1, count).astype(int)] for value in values]

    def _parameters(self) -> Any:
        """For a `repr`."""
        given = self._as_given(self.numbers(self.properties()))
        return dict(given) if self.parameter_keys is not None else list(given)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in self.__dict__.items() if name != "_examined"}


def argument_count(function: Any, name: str, forms: dict[int, str]) -> int:
    """With how many arguments to call it. `forms` shows each way that is allowed, the preferred one first."""
    if not callable(function):
        raise InputError(f"{name} must be a function, {next(iter(forms.values()))}, not {type(function).__name__}")
    signature = inspect.signature(getattr(function, "py_func", function))
    for count in forms:
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return count
    raise InputError(f"{name} must be {' or '.join(forms.values())}, but takes {signature}")


def with_its_line(error: NotFinite, listing: Listing, row: Floats, *groups: Any) -> InputError:
    """Adds the user's line at which the listing's NaN arises."""
    line = listing.source_of_nan(row, *groups)
    return InputError(
        f"{error}, where F is the identity and dt is 0. The NaN or infinity arises at\n  {line}" if line else str(error)
    )
