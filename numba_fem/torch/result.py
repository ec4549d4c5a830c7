"""The results of one solve, as tensors with gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from numba_fem.analysis.adjoint import supports
from numba_fem.analysis.adjoint.equilibrium import SolvedState
from numba_fem.assembly.sensitivity import Derivatives, Needed
from numba_fem.linalg.vectors import copying
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.public import Public
from numba_fem.torch.bridge import Bridge
from numba_fem.torch.nodes import NodeMaps
from numba_fem.torch.stress import StressMaps, von_mises


class InputTensors(NamedTuple):
    """Those that became a state's `SolveInputs`."""

    forces: Tensor | None
    dirichlet: Tensor | None
    points: Tensor | None
    material: tuple[Tensor | None, ...]


class TensorResult(Public):
    """What `Solve.solve` gives. Its members are those of a `Result`, as tensors with gradients by the solve's inputs.

    Each but the solution is computed when it is read, so keep one that you use twice.
    """

    __all__ = (
        *("displacement", "temperature", "solution", "reaction", "compliance"),
        *("stress", "gauss_stress", "von_mises", "heat_flux", "gauss_heat_flux"),
    )

    def __init__(
        self,
        state: SolvedState,
        inputs: InputTensors,
        bridge: Bridge,
        maps: tuple[NodeMaps, StressMaps],
        dtype: torch.dtype,
    ) -> None:
        self._state = state
        self._inputs = inputs
        self._bridge = bridge
        self._nodes, self._stresses = maps
        self._dtype = dtype
        self._u = _solution(state, inputs, bridge)

    @property
    def solution(self) -> Tensor:
        """The displacement or the temperature, as a flat tensor for all nodes of the Solver's `solved_mesh`."""
        return self._u.to(self._dtype)

    @property
    def by_node(self) -> Tensor:
        return self._nodes.values(self._u).to(self._dtype)

    @property
    def displacement(self) -> Tensor:
        """(nodes, 3), or (nodes, 2) on a plane mesh."""
        self._require("displacement", "displacement")
        return self.by_node

    @property
    def temperature(self) -> Tensor:
        """(nodes,)."""
        self._require("temperature", "temperature")
        return self.by_node

    @property
    def reaction(self) -> Tensor:
        """(nodes, 3): the force that supports put on each node; or (nodes,): the heat per time that they feed in."""
        state = self._state
        device = state.model.device
        if self._nodes.ground_springs and any(condition.is_nonlinear for condition in state.model.conditions):
            raise InputError("the reactions of springs to the ground have no gradient yet where a Spring has a table")
        with self._bridge.lock:
            forces = supports.reactions(device, state.constraints, state.residual())
            of_constraints = self._of_residual(
                state, forces, lambda weights: supports.virtual_motion(device, state.constraints, weights), self._u
            )
        return self._nodes.reaction(of_constraints, self._u).to(self._dtype)

    @property
    def compliance(self) -> Tensor:
        """f . u of a linear model, for the forces and all its other loads."""
        with self._bridge.lock:
            at_rest = self._state.at_rest()
            minus_f = self._of_residual(at_rest, at_rest.residual(), lambda weights: weights, None)
        return -(minus_f @ self._u).to(self._dtype)

    @property
    def gauss_stress(self) -> Tensor:
        """(cells, points, 6), in the order xx, yy, zz, xy, yz, xz. A cell with fewer points repeats its first."""
        self._require("displacement", "stress")
        return self._stresses.filled_out(self._at_points()).to(self._dtype)

    @property
    def stress(self) -> Tensor:
        """(nodes, 6): extrapolated from the Gauss points, and averaged over all cells at a node."""
        self._require("displacement", "stress")
        return self._stresses.at_nodes(self._at_points()).to(self._dtype)

    @property
    def von_mises(self) -> Tensor:
        """(nodes,), of `stress`."""
        return von_mises(self.stress)

    @property
    def gauss_heat_flux(self) -> Tensor:
        """(cells, points, 3), or 2 on a plane mesh."""
        self._require("temperature", "heat flux")
        return self._in_plane(self._stresses.filled_out(self._at_points()))

    @property
    def heat_flux(self) -> Tensor:
        """(nodes, 3), or 2 on a plane mesh, as `stress` is found."""
        self._require("temperature", "heat flux")
        return self._in_plane(self._stresses.at_nodes(self._at_points()))

    def __repr__(self) -> str:
        model = self._state.model
        return f"<TensorResult: the {model.field.name} at {model.given.node_count:,} nodes, on {self._bridge.place}>"

    def _at_points(self) -> Tensor:
        state = self._state
        if not state.model.materials.has_laws:
            raise InputError("an ElementMatrix says nothing of stress or heat flux, so this result has neither")

        def pull_back(weights: Array, needs: Sequence[bool]) -> list[Array | None]:
            return _listed(state.stress_derivatives(weights, _needed(needs)))

        inputs = self._inputs
        with self._bridge.lock:
            return self._bridge.differentiable(
                state.gauss_stress(), pull_back, self._u, inputs.points, *inputs.material
            )

    def _of_residual(
        self, state: SolvedState, value: Array, transposed: Callable[[Array], Array], u: Tensor | None
    ) -> Tensor:
        """The `value` of a linear function of R."""

        def pull_back(weights: Array, needs: Sequence[bool]) -> list[Array | None]:
            w = transposed(weights)
            derivatives = state.residual_derivatives(w, _needed(needs[1:]))
            return [_negated(state, w) if needs[0] else None, *_listed(derivatives)]

        inputs = self._inputs
        return self._bridge.differentiable(value, pull_back, inputs.forces, u, inputs.points, *inputs.material)

    def _in_plane(self, flux: Tensor) -> Tensor:
        return flux[..., : self._state.model.mesh.dimension].to(self._dtype)

    def _require(self, field: str, wanted: str) -> None:
        solved = self._state.model.field.name
        if solved != field:
            raise InputError(f"this result has the {solved}, so it has no {wanted}")


def _solution(state: SolvedState, inputs: InputTensors, bridge: Bridge) -> Tensor:
    """With K'v = dJ/du, dJ/df = v and dJ/dp = -v' dR/dp."""

    def pull_back(by_u: Array, needs: Sequence[bool]) -> list[Array | None]:
        needs_forces, needs_dirichlet, *others = needs
        v = state.adjoint(by_u)
        by_others: list[Array | None] = [None] * len(others)
        if any(others):
            by_others = _listed(state.residual_derivatives(_negated(state, v), _needed([False, *others])))[1:]
        by_dirichlet = supports.by_dirichlet_values(state, by_u, v) if needs_dirichlet else None
        return [v if needs_forces else None, by_dirichlet, *by_others]

    return bridge.differentiable(state.u, pull_back, inputs.forces, inputs.dirichlet, inputs.points, *inputs.material)


def _needed(needs: Sequence[bool]) -> Needed:
    u, points, *material = needs
    return Needed(u=u, points=points, material=tuple(material))


def _listed(derivatives: Derivatives) -> list[Array | None]:
    return [derivatives.u, derivatives.points, *derivatives.material]


def _negated(state: SolvedState, vector: Array) -> Array:
    device = state.model.device
    negated = device.empty(vector.size, vector.dtype)
    copying(device, vector, negated, -1)()
    return negated
