"""The functions of a design that are minimised or limited, with their derivatives by the densities."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.design.filtering import Densities, Filter
from numba_fem.analysis.design.regions import laid_out
from numba_fem.analysis.design.structure import Structure
from numba_fem.analysis.design.task import Task
from numba_fem.assembly.cell_values import flat_values
from numba_fem.mesh.grid import read_only
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array

# Takes the densities and the solution. Returns a value, and its derivatives by each of those or None.
UserFunction = Callable[[Floats, Floats], tuple[float, ArrayLike | None, ArrayLike | None]]

SLACK = 1e-3  # a limit is met if changing this share of the material would mend it
_NUDGE = 1e-6  # of the inputs, for a difference quotient
_MISMATCH = 1e-2


class DesignResponse(ABC):
    """`evaluate` sets `value` and `slope` for the design that the structure has just analysed.

    As a constraint, it keeps `value` at or below `limit`, and `aim` is where MMA steers it.
    """

    name: str
    slope: Array
    value = 0.0
    limit = 0.0

    @abstractmethod
    def evaluate(self, design: Densities, step: int) -> None: ...

    @property
    def aim(self) -> float:
        return self.limit

    @property
    def is_met(self) -> bool:
        return self.value <= self.limit

    @property
    def shortfall(self) -> str:
        return f"{self.name} is {self.value:.6g}, above {self.limit:.6g}"


class VolumeResponse(DesignResponse):
    name = "the volume"

    def __init__(self, filtering: Filter, limit: float = 1.0) -> None:
        self.slope = filtering.volumes
        self.limit = limit

    def evaluate(self, design: Densities, step: int) -> None:
        self.value = design.volume

    @property
    def is_met(self) -> bool:
        return self.value <= self.limit * (1 + SLACK)


class ComplianceResponse(DesignResponse):
    """f'u, less the work of the supports that move. So a stiffer part has less, whatever drives it."""

    name = "the compliance"

    def __init__(self, structure: Structure, filtering: Filter) -> None:
        self._structure = structure
        self.slope = filtering.space.empty()

    def evaluate(self, design: Densities, step: int) -> None:
        self.value = self._structure.energy
        self._structure.device.clear(self.slope)
        self._structure.add_energy_slope(self.slope)


class UserResponse(DesignResponse):
    """A `UserFunction`, which runs on the host. With `has_cases`, its solution has a first axis for them."""

    def __init__(self, name: str, function: UserFunction, task: Task, structure: Structure, has_cases: bool) -> None:
        self.name = name
        self._function = function
        self._structure = structure
        self._mesh = task.model.given
        self._shape = (len(task.cases),) * has_cases + (self._mesh.node_count, *task.model.field.row_shape)
        self._adjoints = [structure.vectors.zeros() for _ in task.cases]
        self._is_checked = False
        self._slack = 0.0

    def evaluate(self, design: Densities, step: int) -> None:
        structure = self._structure
        device = structure.device
        everywhere = device.download(design.density)
        density = read_only(everywhere[self._mesh.image_cells()])
        solution = read_only(structure.solutions_on_host().reshape(self._shape))
        self.value, by_density, by_solution = self._call(density, solution)
        if not self._is_checked:
            self._is_checked = True
            self._check("densities", density, by_density, lambda nudged: self._call(nudged, solution)[0])
            self._check("solution", solution, by_solution, lambda nudged: self._call(density, nudged)[0])

        self.slope = device.upload(laid_out(self._mesh, by_density))
        if by_solution.any():
            loads = [structure.from_given_nodes(row) for row in by_solution.reshape(len(self._adjoints), -1)]
            structure.add_adjoint_slope(loads, self._adjoints, self.slope)
        self._slack = SLACK * float(np.sum(np.abs(device.download(self.slope)) * everywhere))

    @property
    def is_met(self) -> bool:
        return self.value <= self._slack

    def _call(self, density: Floats, solution: Floats) -> tuple[float, Floats, Floats]:
        """The derivatives are new arrays."""
        answer: Any = self._function(density, solution)
        if not (isinstance(answer, tuple | list) and len(answer) == 3):
            raise InputError(
                f"{self.name} must return three things: its value, its derivative by the densities, and that by the "
                "solution. A derivative may be None"
            )
        value = finite_numbers(answer[0], f"the value of {self.name}")
        if value.size != 1:
            raise InputError(f"the value of {self.name} must be one number, not of shape {value.shape}")

        name = f"the derivative of {self.name} by the densities"
        by_density = flat_values(self._mesh, name, finite_numbers(0 if answer[1] is None else answer[1], name))
        name = f"the derivative of {self.name} by the solution"
        by_solution = finite_numbers(0 if answer[2] is None else answer[2], name)
        if by_solution.shape != solution.shape and (by_solution.ndim or by_solution):
            raise InputError(f"{name} must have its shape, {solution.shape}, not {by_solution.shape}")
        return float(value.item()), np.full(density.shape, by_density), np.full(solution.shape, by_solution)

    def _check(self, what: str, at: Floats, derivative: Floats, value_at: Callable[[Floats], float]) -> None:
        """Compares the derivative with a difference quotient. Shrinking the inputs keeps densities within 0 and 1."""
        step = -_NUDGE * at * np.random.default_rng(0).random(at.shape)
        found = value_at(at + step) - self.value
        claimed = derivative * step
        allowed = _MISMATCH * np.abs(claimed).sum() + _NUDGE**1.5 * abs(self.value)
        is_of_first_order = abs(value_at(at + step / 2) - self.value - found / 2) < abs(found) / 8
        if is_of_first_order and abs(found - claimed.sum()) > allowed:
            warn(
                f"the derivative of {self.name} by the {what} seems wrong: for a small change it predicts "
                f"{claimed.sum():.3g}, but the value changes by {found:.3g}"
            )
