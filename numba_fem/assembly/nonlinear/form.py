"""The equations of a nonlinear solid, r(u) = R(u) - f(u) = 0, with their tangent as a stored matrix.

On a part, a rank evaluates all its cells, including those that it shares. So the rows of its own nodes are whole
without a message, and only the ghosts' displacements travel.
"""

from typing import NamedTuple

import numpy as np

from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.nonlinear.evaluation import Moment, SolidOnDevice
from numba_fem.assembly.nonlinear.followers import Follower, FollowerOnDevice
from numba_fem.assembly.nonlinear.on_host import HostRows
from numba_fem.assembly.nonlinear.solid import NonlinearSolid
from numba_fem.assembly.terms.springs import SpringTerm
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.vectors import SparseVector, VectorSpace, add_at, add_multiple, copying
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array


class Load(NamedTuple):
    """Forces that keep their direction, at the owned nodes, and loads that follow the body."""

    dead: Entries
    followers: tuple[Follower, ...] = ()


NO_LOAD = Load(dead=Entries(indices=np.empty(0, np.int64), values=np.empty(0)))


class LoadSet(NamedTuple):
    """Conditions as plain data, for a factor of 1."""

    load: Load
    is_heated: bool = False
    temperature_change: Floats = np.empty(0)  # at the local nodes
    reference_temperature: Floats = np.empty(0)


class Action(NamedTuple):
    """All that acts at one time: a factor on each of the form's loads, and the temperatures."""

    factors: tuple[float, ...]
    moment: Moment


class NonlinearForm:
    """`at_rest` gives the pattern, and the terms beside the solid. Vectors have the owned nodes' rows.

    If it `tightens_springs`, its tangent is only a guess for springs that have yet to move, as `SpringTerm.at` says.
    """

    def __init__(
        self,
        solid: NonlinearSolid,
        at_rest: WeakForm,
        loads: list[Load],
        device: Device,
        is_heated: bool,
        keeps_stresses: bool = False,
        tightens_springs: bool = False,
    ) -> None:
        self.mesh = at_rest.mesh
        self.device = device
        self.size = self.mesh.node_count * solid.components
        local = at_rest.on(solid.mesh)
        of_loads = [term for load in loads for follower in load.followers for term in follower.terms()]
        self.matrix = WeakForm(local.bulk, (*local.others, *of_loads)).empty_matrix(device, np.dtype(np.float64))
        self.solid = SolidOnDevice(solid, device, self.matrix, is_heated, keeps_stresses)
        self.unknowns = self.solid.unknowns
        self.internal = self.solid.forces[: self.size]
        self._local_external = device.empty(solid.dof_count, np.float64)
        self.external = self._local_external[: self.size]

        springs = [term for term in local.others if isinstance(term, SpringTerm)]
        self._springs = [
            (term, HostRows(solid.mesh, term.node_sets, self.matrix)) for term in springs if len(term.node_sets)
        ]
        self._linear_terms = [term for term in local.others if term not in springs]
        self.tightens_springs = tightens_springs
        self._has_turning_springs = solid.is_finite and any(term.turns for term in springs)
        self._space = VectorSpace(device, self.size, np.dtype(np.float64), self.mesh.communicator)
        self._dead: list[SparseVector] = []
        self.has_load_stiffness = True  # whether the tangent has that of the loads which follow the body
        self._followers: list[list[FollowerOnDevice]] = []
        self._is_symmetric = solid.is_symmetric and at_rest.is_symmetric
        for load in loads:
            self.add(load)

    @property
    def is_symmetric(self) -> bool:
        """Whether the tangent is sure to be. Pressure on a closed surface also leaves it so."""
        return self._is_symmetric

    def add(self, load: Load) -> SparseVector:
        """Returns its dead forces on the device."""
        upload = self.device.upload
        self._dead.append(SparseVector(indices=upload(load.dead.indices), values=upload(load.dead.values)))
        self._followers.append([follower.on(self.solid, self.matrix) for follower in load.followers])
        self._is_symmetric &= all(follower.is_symmetric for follower in load.followers)
        return self._dead[-1]

    @property
    def has_followers(self) -> bool:
        return any(self._followers)

    def evaluate(self, action: Action, residual: Array, with_tangent: bool = True, step_weight: float = 0.0) -> None:
        """At the `unknowns`, from the history as it was last committed. It also sets `internal` and `external`."""
        device = self.device
        solid = self.solid
        u = self.unknowns[: solid.solid.dof_count]
        solid.evaluate(action.moment, with_tangent, step_weight)
        for term in self._linear_terms:
            term.residual(device, u, solid.forces)
            if with_tangent:
                term.add_to(self.matrix, is_first=False)

        device.clear(self._local_external)
        for factor, dead, followers in zip(action.factors, self._dead, self._followers, strict=True):
            if factor:
                add_at(device, self.external, dead.indices, factor, dead.values)
                for follower in followers:
                    follower(factor, u, self._local_external, with_tangent and self.has_load_stiffness)
        self._add_springs(u, with_tangent)
        copying(device, self.internal, residual)()
        add_multiple(device, residual, -1, self.external)

    def complete(self, step: Array, share: float = 1.0) -> None:
        """Gives a step of the unknowns its ghosts and its modes, from du at the owned nodes and the last tangent."""
        self.fill_ghosts(step)
        self.solid.recover_modes(step, share)

    def fill_ghosts(self, step: Array) -> None:
        if isinstance(self.mesh, Part) and self.mesh.communicator.size > 1:
            self.mesh.halo.fill(self.device, step[: self.solid.solid.dof_count], self.matrix.width)

    def commit(self) -> None:
        """Accepts the history that the last evaluation reached."""
        copying(self.device, self.solid.new_history, self.solid.history)()

    def _add_springs(self, u: Array, with_tangent: bool) -> None:
        load = self._space.norm(self.external) if self.tightens_springs and self._has_turning_springs else None
        for springs, rows in self._springs:
            with np.errstate(all="ignore"):  # Newton's method judges forces that are not finite
                local = springs.at(rows.values(u), self.solid.solid.is_finite, load)
            rows.add_forces(local, 1, self.solid.forces)
            if with_tangent:
                rows.add_matrices(local, 1)
