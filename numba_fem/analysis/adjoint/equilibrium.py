"""What a differentiable solve needs of a model: R(u, p) = 0 at the free DoFs, and products with the derivatives of R.

R is the internal forces less the loads, and p is any input. For a function J of the solution, with K = dR/du,

    K' v = dJ/du        and then        dJ/dp = -v' dR/dp.

Every array is flat, float64 and on the model's device, with rows for the nodes of the mesh that is solved.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.model import Model
from numba_fem.assembly.sensitivity import Derivatives, Needed
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array


class SolveInputs(NamedTuple):
    """None stands for what the Solver has. A solve keeps these arrays, and nothing writes to them."""

    forces: Array | None = None  # beside the loads of the conditions
    dirichlet: Array | None = None  # the values at `constraints.dirichlet.indices`
    points: Array | None = None
    material: tuple[Array | None, ...] = ()  # whose meaning is the model's


class SolvedState(ABC):
    """One solve. It stays valid, whatever its model solves afterwards. Each method gives new arrays."""

    model: Model
    constraints: ConstraintHandler  # linearised here
    inputs: SolveInputs
    u: Array

    @abstractmethod
    def adjoint(self, by_u: Array) -> Array:
        """v = T w, where T'K'T w = T' dJ/du. So v is zero at the Dirichlet DoFs, and meets the MPCs with g = 0."""

    @abstractmethod
    def residual(self) -> Array:
        """R at every DoF, so with the forces of the constraints."""

    @abstractmethod
    def residual_derivatives(self, v: Array, needed: Needed) -> Derivatives:
        """Those of v'R, for any v. That by u is K'v."""

    @abstractmethod
    def gauss_stress(self) -> Array:
        """[cell, point, component], with `point_count` rows for every cell. Those past a cell's own are zero."""

    @abstractmethod
    def stress_derivatives(self, weights: Array, needed: Needed) -> Derivatives:
        """Those of the sum of weights * gauss_stress."""

    def at_rest(self) -> "SolvedState":
        """The same inputs with u = 0, where the residual is minus the load vector."""
        raise InputError("a nonlinear solve has no compliance: take the work of your forces, (forces * u).sum()")


class DifferentiableModel(ABC):
    """A model with its supports and its loads. Its caller lets one thread at a time use it and its states."""

    model: Model
    constraints: ConstraintHandler
    usual_rtol = 1e-8

    @abstractmethod
    def solve(self, inputs: SolveInputs, rtol: float) -> SolvedState:
        """The adjoint solves of the state take the same tolerance."""


def point_count(model: Model) -> int:
    """The most Gauss points that a cell has."""
    return int(np.max([len(block.element.rule.weights) for block in model.stiffness.blocks()]))
