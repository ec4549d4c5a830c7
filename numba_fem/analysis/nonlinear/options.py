"""From the arguments of `solve` to a nonlinear step."""

import numbers
from typing import Any

import numpy as np

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.nonlinear.step import RAMP, Incrementation, NonlinearStep, Timed, Wording
from numba_fem.analysis.results.nonlinear import NonlinearResult
from numba_fem.assembly.assignment import Materials, nonlinear_members
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError

_MOST_ASKED = 100_000  # increments
_MOST_ARCS = 300


def step_for(
    material: Materials,
    loads: list[Condition],
    *,
    nlgeom: bool | None,
    increments: Any,
    start: object,
    duration: float,
    arc_length: bool,
    frames: bool,
    has_nonlinear_terms: bool = False,
) -> NonlinearStep | None:
    """None if the solve is linear."""
    for name, value in {"nlgeom": nlgeom or False, "arc_length": arc_length, "frames": frames}.items():
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} must be True or False, not {value!r}")
    if not (isinstance(duration, numbers.Real) and 0 <= float(duration) < np.inf):
        raise InputError(f"duration must be a number, zero or positive, not {duration!r}")
    members = nonlinear_members(material)
    is_linear = all(member.is_linear for member in members)
    if nlgeom is None:
        nlgeom = start._solution.is_finite if isinstance(start, NonlinearResult) else arc_length or not is_linear
    if not (nlgeom or members or has_nonlinear_terms or arc_length or increments is not None or start is not None):
        return None

    if increments is not None:
        rules = _as_asked(increments)
    elif nlgeom or has_nonlinear_terms or not is_linear:
        rules = Incrementation(largest=0.25, largest_with_history=0.1)
    else:
        rules = Incrementation(first=1.0)
    if arc_length:
        if np.ndim(increments):
            raise InputError("along an arc the load factors are not known before: give increments as a number")
        size = 1 / (increments or 20)
        rules = Incrementation(first=size, largest=size, most=max(_MOST_ARCS, round(15 / size)), is_by_arc_length=True)
    return NonlinearStep(
        loads=[Timed(amplitude=RAMP, conditions=loads)],
        nlgeom=bool(nlgeom),
        incrementation=rules,
        duration=float(duration),
        keeps_frames=bool(frames),
    )


def step_from_rest(material: Materials, supports: list[Condition], nlgeom: bool | None) -> NonlinearStep | None:
    """That of a `Solver`'s load cases, with no loads yet."""
    _, with_terms, _ = problem.split(material, supports)
    step = step_for(
        material,
        [],
        nlgeom=nlgeom,
        increments=None,
        start=None,
        duration=1.0,
        arc_length=False,
        frames=True,
        has_nonlinear_terms=any(condition.is_nonlinear for condition in with_terms),
    )
    return step and step._replace(incrementation=step.incrementation._replace(wording=Wording(arc_length=None)))


def _as_asked(increments: Any) -> Incrementation:
    """One that fails, or that is too long for creep, is still taken in smaller ones."""
    wanted = "a positive integer, or load factors that rise from above 0 to 1"
    if isinstance(increments, numbers.Integral) and not isinstance(increments, bool):
        if not 0 < int(increments) <= _MOST_ASKED:
            raise InputError(f"increments must be {wanted}, and at most {_MOST_ASKED:,}, not {increments}")
        stops = np.arange(1, int(increments) + 1) / int(increments)
    else:
        stops = finite_numbers(increments, "increments")
        stops = stops[1:] if stops.ndim == 1 and stops[:1] == 0 else stops
        if not (stops.ndim == 1 and len(stops) and (np.diff(stops, prepend=0) > 0).all() and np.isclose(stops[-1], 1)):
            raise InputError(
                f"increments must be {wanted}, not {increments!r}. To unload, solve again with start= the result"
            )
    return Incrementation(
        first=1.0,
        stops=(*stops[:-1].tolist(), 1.0),
        has_frames_at_stops=True,
        most=len(stops) + Incrementation().most,
        checks_accuracy=False,
        checks_creep=True,
    )
