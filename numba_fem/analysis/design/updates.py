"""A design's objective and constraints, and the update that they call for."""

from typing import Protocol

import numpy as np

from numba_fem.analysis.design.criteria import Criteria
from numba_fem.analysis.design.filtering import Densities, Filter
from numba_fem.analysis.design.mma import Function, MovingAsymptotes, Stride
from numba_fem.analysis.design.options import Options, magnification
from numba_fem.analysis.design.regions import FREE
from numba_fem.analysis.design.responses import ComplianceResponse, DesignResponse, UserResponse, VolumeResponse
from numba_fem.analysis.design.stress_limit import StressLimit
from numba_fem.analysis.design.structure import Structure
from numba_fem.analysis.design.task import Task
from numba_fem.linalg.vectors import add_multiple
from numba_fem.runtime.lang.jit import Array

# Stiffness falls with a power of the density, so a variable that lost all at once could cut a member unforeseen.
_USUAL = Stride(first_span=0.5, widest_span=1.0, move=0.2, loss=0.3)
_UNDER_STRESS = Stride(first_span=0.2, widest_span=0.5, move=0.6, loss=0.3)  # the move is divided by the norm's power
_FAR = 0.15  # the share of all material that a constraint would need
_REWARD = 2.0  # for volume that is to be held, over the mean size of the objective's slope
_PRICE_OF_VOLUME = 1e4  # where not all limits can be met, it is the one that holds


class Update(Protocol):
    def updated(self, old: Densities, responses: list[DesignResponse], sharpness: float) -> Densities:
        """The next design. `old` must be the last one made. The objective is the first response."""


def responses_of(task: Task, options: Options, structure: Structure, filtering: Filter) -> list[DesignResponse]:
    """The objective, and then the constraints."""
    responses: list[DesignResponse] = []
    if callable(options.objective):
        responses.append(UserResponse("the objective", options.objective, task, structure, options.has_cases))
    else:
        responses.append(
            VolumeResponse(filtering) if options.minimises_volume else ComplianceResponse(structure, filtering)
        )
    if options.volume is not None:
        responses.append(VolumeResponse(filtering, options.volume))
    if options.stress_limit is not None:
        responses.append(StressLimit(task, structure, options.stress_limit, options.void_modulus))
    for number, function in enumerate(options.constraints):
        responses.append(UserResponse(f"constraints[{number}]", function, task, structure, options.has_cases))
    return responses


def update_for(task: Task, options: Options, filtering: Filter) -> Update:
    """Where all material helps and only the volume limits it, MMA's step has a closed form: the optimality criteria."""
    if options.is_classical and not task.has_weight:
        return Criteria(filtering, options)
    return _ByAsymptotes(task, options, filtering)


class _ByAsymptotes:
    """A part that carries only its own weight would vanish, so it is rewarded for volume, up to the bound."""

    def __init__(self, task: Task, options: Options, filtering: Filter) -> None:
        self._filter = filtering
        free = np.where(task.kinds == FREE, task.volumes, 0)
        self._method = MovingAsymptotes(filtering.space, filtering.device.upload(free / free.sum()))
        self._may_waste_away = options.volume is None or options.minimises_volume
        self._holds_volume = options.is_classical and task.carries_only_itself

    def updated(self, old: Densities, responses: list[DesignResponse], sharpness: float) -> Densities:
        functions = [self._function(response) for response in responses]
        if self._holds_volume:
            objective, volume = functions
            reward = _REWARD * self._method.size_of(objective.slope) / self._method.size_of(volume.slope)
            add_multiple(self._filter.device, objective.slope, -reward, volume.slope)
        if self._may_waste_away and any(self._is_far_from_met(one, old.variables) for one in functions[1:]):
            self._filter.device.clear(functions[0].slope)
        stride = self._stride(responses, magnification(sharpness))
        variables, state = self._method.step(old.variables, functions, old.asymptotes, stride)
        return self._filter.design(variables, sharpness, old.variables)._replace(asymptotes=state)

    def _is_far_from_met(self, constraint: Function, variables: Array) -> bool:
        """Then the step only mends it. Its slope is all at the weakest place, and the rest would go on losing."""
        return constraint.value > _FAR * self._method.size_of(constraint.slope, times=variables)

    def _stride(self, responses: list[DesignResponse], steepness: float) -> Stride:
        stride = _USUAL
        if stress := next((one for one in responses if isinstance(one, StressLimit)), None):
            stride = _UNDER_STRESS._replace(move=_UNDER_STRESS.move / stress.power)
        return Stride(*(limit / steepness for limit in stride))

    def _function(self, response: DesignResponse) -> Function:
        slope = self._filter.space.empty()
        self._filter.pull_back(response.slope, slope)
        function = Function(value=response.value - response.aim, slope=slope)
        return function._replace(price=_PRICE_OF_VOLUME) if isinstance(response, VolumeResponse) else function
