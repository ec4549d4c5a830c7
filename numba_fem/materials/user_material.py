"""A material from a user's update of the stress and the state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.materials.at_rest import AT_ORIGIN, ELSEWHERE, NotFinite, Rest, rest_of
from numba_fem.materials.differentiation import RecordedStress, elastic_gradient, law_inputs, law_of, stress_listing
from numba_fem.materials.nonlinear import EQUIVALENT_CREEP_STRAIN, EQUIVALENT_PLASTIC_STRAIN, Constitutive, Elasticity
from numba_fem.materials.tensor import norm
from numba_fem.materials.user_functions import recorded_results
from numba_fem.materials.written import (
    Examined,
    NamedValues,
    Transcript,
    WrittenMaterial,
    argument_count,
    with_its_line,
)
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.recording.context import Unrecordable, current
from numba_fem.runtime.recording.listing import Listing, Row
from numba_fem.runtime.recording.scalars import Value, as_values, in_sequence, inputs, substituted

_NAME = "the update, given zero strain and dt = 0,"
_TRIALS = 48  # histories that the update is tried on
_TRIAL_INCREMENTS = 3
_ASYMMETRY = 1e-7  # that rounding can explain
_SYMMETRIC = np.array([[0, 3, 5], [3, 1, 4], [5, 4, 2]])  # each entry's place among xx, yy, zz, xy, yz and xz


class UserPoint(NamedTuple):
    """At the end of the increment."""

    dt: Value
    time: Value
    temperature: Value
    X: Any  # the position at rest
    F: Any  # the deformation gradient, without the thermal stretch


class UserMaterial(WrittenMaterial):
    """A material with history, from `update(strain, state, p) -> (stress, new_state)`, written in plain Python.

    The strain and the stress are symmetric 3 x 3 arrays at the end of an increment: Green's strain and the second
    Piola-Kirchhoff stress or, with nlgeom=False, the small strain and its stress. Thermal strain has been taken out.
    `state` is that at the start of the increment, and is given here as it is at first: a dict of numbers and arrays, or
    one array. A fourth argument gets the point's `dt`, `time`, `temperature`, `X` and `F`. `parameters`, `density`
    and `expansion` are as for `Hyperelastic`.

    A 3 x 3 state named "plastic_strain" shows in the result, and chooses cells that do not lock in plastic flow.

    >>> def damage(strain, state, p):
    ...     largest = max(state["largest"], (strain * strain).sum())
    ...     return p["young"] * strain / (1 + largest / p["onset"]), {"largest": largest}
    >>> material = UserMaterial(damage, {"young": 1e3, "onset": 0.1}, state={"largest": 0.0})
    """

    __all__ = "state", "state_in", "update"

    state: Any

    def __init__(
        self,
        update: Callable[..., Any],
        parameters: Any = (),
        state: Any = None,
        density: ArrayLike | None = None,
        expansion: ArrayLike | None = None,
    ) -> None:
        if isinstance(state, Mapping):
            initial: Any = {name: finite_numbers(value, f"state[{name!r}]") for name, value in state.items()}
        elif isinstance(state, int):
            raise InputError(f"state is what the state is at first: give np.zeros({state}), {state}.0, or a dict")
        else:
            initial = finite_numbers(() if state is None else state, "state")
        self.__dict__["state"] = initial
        self._define(update, parameters, density, expansion)

    @property
    def update(self) -> Callable[..., Any]:
        """The function that was given."""
        return self.function

    def state_in(self, result: Any) -> Any:
        """The state at a result's Gauss points, in the form of `state` and with the axes (cells, points) in front."""
        stored = getattr(result, "gauss_state", np.zeros(0))[..., self._own_state]
        if stored.shape[-1] != len(self._initial_state):
            raise InputError("this result is not from a solve with this material, so it does not have its state")
        return self._shaped_state(stored + self._initial_state)

    @property
    def _flows(self) -> bool:
        return isinstance(self.state, dict) and np.shape(self.state.get("plastic_strain", 0)) == (3, 3)

    @property
    def _own_state(self) -> slice:
        """Within the law's state, which first has what any law that flows has."""
        start = EQUIVALENT_CREEP_STRAIN + 1 if self._flows else 0
        return slice(start, start + len(self._initial_state))

    @property
    def _initial_state(self) -> Floats:
        """As a flat array. A kernel keeps the difference from it, which starts as zeros."""
        parts = self.state.values() if isinstance(self.state, dict) else [self.state]
        return np.concatenate([np.zeros(0), *map(np.ravel, parts)])

    def _shaped_state(self, flat: Any) -> Any:
        """From [..., entry], in the form of `state`."""
        if not isinstance(self.state, dict):
            return flat.reshape(flat.shape[:-1] + self.state.shape)[()]
        parts = np.split(flat, np.cumsum([value.size for value in self.state.values()]), axis=-1)
        shaped = zip(self.state.items(), parts, strict=False)
        return NamedValues({name: part.reshape(flat.shape[:-1] + value.shape)[()] for (name, value), part in shaped})

    def _flat_state(self, state: Any) -> list[Value]:
        if not isinstance(self.state, dict):
            pairs = {"its state": (() if state is None else state, self.state)}
        elif not isinstance(state, Mapping) or set(state) != set(self.state):
            found = list(state) if isinstance(state, Mapping) else type(state).__name__
            raise Unrecordable(f"it must return its state as a dict of {list(self.state)}, not {found}")
        else:
            pairs = {f"state[{name!r}]": (state[name], value) for name, value in self.state.items()}
        for name, (new, initial) in pairs.items():
            if np.size(new) != initial.size:
                raise Unrecordable(f"it returns {name} with shape {np.shape(new)}, but state= gave {initial.shape}")
        return [value for new, _ in pairs.values() for value in as_values(new).flat]

    def _transcript(self) -> Transcript:
        forms = {4: "update(strain, state, p, point)", 3: "update(strain, state, p)"}
        count = argument_count(self.function, "update", forms)
        size = len(self._initial_state)
        given = law_inputs(len(self.constant_names), self._own_state.stop)

        def call(update: Callable[..., Any]) -> list[Value]:
            start = current().store(self._initial_state)
            initial = Row()[start : start + size]
            point = UserPoint(
                dt=given.point.dt,
                time=given.point.time,
                temperature=given.point.temperature,
                X=given.point.X.copy(),
                F=inputs("F", 9).reshape(3, 3),
            )
            state = self._shaped_state(given.state[self._own_state] + initial)
            arguments = inputs("strain", 6)[_SYMMETRIC], state, self._as_given(given.values), point
            returned = update(*arguments[:count])
            if not isinstance(returned, tuple | list) or len(returned) != 2:
                raise Unrecordable("it must return two things: the stress and the new state")
            stress, new_state = returned
            if np.shape(stress) != (3, 3):
                raise Unrecordable(f"it must return a stress of shape (3, 3), not {np.shape(stress)}")
            own = as_values(self._flat_state(new_state)) - initial
            flow = []
            if self._flows:
                old = self._shaped_state(given.state[self._own_state] + initial)
                flow = _flow(old["plastic_strain"], as_values(new_state["plastic_strain"]), given.state)
            return [*as_values(stress).flat, *flow, *own]

        return Transcript(*recorded_results(self.function, "update", call))

    def _examine(self, transcript: Transcript) -> Examined:
        listing = _listing(transcript.results, len(self.numbers(self.properties())), nlgeom=True, is_symmetric=False)
        try:
            rest, point = self._rest(listing, transcript, AT_ORIGIN), AT_ORIGIN
        except InputError as error:
            try:
                rest, point = self._rest(listing, transcript, ELSEWHERE), ELSEWHERE
            except InputError:
                raise error from None
        is_symmetric = self._is_symmetric_in_trials(listing, transcript.row, point)
        return Examined(
            transcript=transcript,
            at_rest=rest.material,
            is_stress_free=rest.stress == 0,
            is_symmetric=is_symmetric,
            rest_point=point,
        )

    def _rest(self, listing: Listing, transcript: Transcript, point: tuple[float, ...]) -> Rest:
        values = self.numbers(self.properties())
        try:
            return rest_of(listing, values, transcript.row, _NAME, point, **self._loads())
        except NotFinite as error:
            as_written = Listing([inputs("strain", 6), inputs("F", 9), *listing.inputs[1:]], [transcript.results[:9]])
            groups = np.zeros(6), np.eye(3).ravel(), np.zeros(len(listing.inputs[1])), error.values, point
            raise with_its_line(error, as_written, transcript.row, *groups) from None

    def _is_symmetric_in_trials(self, listing: Listing, row: Floats, point: tuple[float, ...]) -> bool:
        """Of the tangent, along random histories. A wrong yes would slow Newton's method, but not change its answer."""
        random = np.random.default_rng(0)
        values = self._samples(_TRIALS)
        state = np.zeros((len(listing.inputs[1]), _TRIALS))
        H = np.zeros((9, _TRIALS))
        is_symmetric = True
        for increment in range(_TRIAL_INCREMENTS):
            H = H + np.geomspace(1e-6, 0.2, _TRIALS) * random.standard_normal(H.shape)
            dt = 10 ** random.uniform(-4, 4, _TRIALS)
            results = listing.evaluate(row, H, state, values, [*point[:-2], dt * (increment + 1), dt])
            P, A, state = (np.broadcast_to(each.T, (_TRIALS, len(each))).T for each in results)
            F = np.eye(3) + H.T.reshape(-1, 3, 3)
            if _is_unsymmetric(P.T.reshape(-1, 3, 3) @ F.swapaxes(1, 2), floor=_ASYMMETRY * np.abs(A).max(axis=0)):
                raise InputError(
                    "the update must return a symmetric stress: the second Piola-Kirchhoff stress S, which is "
                    "inv(point.F) @ P"
                )
            is_symmetric &= not _is_unsymmetric(A.T.reshape(-1, 9, 9))
        return is_symmetric

    def constitutive(self, properties: dict[str, Any], elasticity: Elasticity, nlgeom: bool) -> Constitutive:
        examined = self.examined()
        results, row = examined.transcript
        read = dict.fromkeys(in_sequence(results))
        if not nlgeom and any(entry in read for entry in inputs("F", 9)):
            raise InputError("the update reads point.F, so it has no meaning with nlgeom=False: leave that out")
        values = self.numbers(properties)
        law = law_of(
            _listing(results, len(values), nlgeom=nlgeom, is_symmetric=examined.is_symmetric),
            state_size=len(results) - 9,
            is_symmetric=examined.is_symmetric,
            flows=self._flows,
            is_rate_dependent=law_inputs(1).point.dt in read,
        )
        return Constitutive(law=law, values=values, row=row)

    def recorded_stress(self, nlgeom: bool) -> RecordedStress:
        """Other parameters may make the tangent unsymmetric."""
        examined = self.examined()
        results, row = examined.transcript
        count = len(self.numbers(self.properties()))
        law = law_of(_listing(results, count, nlgeom=nlgeom, is_symmetric=False), is_symmetric=False)
        P, _ = _first_piola(results, count, nlgeom)
        return RecordedStress(law=law, P=tuple(P), row=row, rest_point=examined.rest_point)

    def _arguments(self) -> dict[str, Any]:
        state = list(self.state) if isinstance(self.state, dict) else self.state if self.state.size else None
        return {"update": self.function, "parameters": self._parameters(), "state": state, **self._loads()}


def _flow(old: Any, new: Any, state: Any) -> list[Value]:
    """The plastic strain, and the equivalent plastic and creep strains."""
    accumulated = state[EQUIVALENT_PLASTIC_STRAIN] + math.sqrt(2 / 3) * norm(new - old)
    return [*new.ravel()[[0, 4, 8, 1, 5, 2]], accumulated, 0.0]


def _is_unsymmetric(matrices: Floats, floor: Any = 0.0) -> bool:
    skew = np.abs(matrices - matrices.swapaxes(1, 2)).max(axis=(1, 2))
    return bool((skew > _ASYMMETRY * np.abs(matrices).max(axis=(1, 2)) + floor).any())


@lru_cache(maxsize=64)
def _listing(results: tuple[Value, ...], value_count: int, nlgeom: bool, is_symmetric: bool) -> Listing:
    given = law_inputs(value_count, len(results) - 9)
    P, new_state = _first_piola(results, value_count, nlgeom)
    return stress_listing(given, P, new_state or given.state, is_symmetric)


def _first_piola(results: tuple[Value, ...], value_count: int, nlgeom: bool) -> tuple[list[Value], list[Value]]:
    """P = s^2 F_e S, and the new state."""
    H, s = elastic_gradient(law_inputs(value_count), nlgeom)
    F = np.eye(3) + H
    strain = (H + H.T + H.T @ H) / 2 if nlgeom else (H + H.T) / 2
    known = zip([*inputs("strain", 6)[_SYMMETRIC].flat, *inputs("F", 9)], [*strain.flat, *F.flat], strict=True)
    values = substituted(results, dict(known))
    S = np.reshape(as_values(values[:9]), (3, 3))
    P = s**2 * F @ S if nlgeom else S
    return list(P.flat), values[9:]
