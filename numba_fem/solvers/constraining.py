"""Keeping the unknowns of Newton's method on their constraints, u = T v + u0, where T may turn with the body."""

import numpy as np

from numba_fem.assembly.terms.levers import lever_term
from numba_fem.dofs.turning import Turning
from numba_fem.linalg.constrained import clear_at
from numba_fem.linalg.vectors import add_at, add_multiple, copying, take, take_rows
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.solvers.divergence import DIVERGES, Diverged
from numba_fem.solvers.matrix import DOUBLE
from numba_fem.solvers.tangent import TangentSolver

_MOST_PROJECTIONS = 10
_MET = 1e-9  # of |u|: the gap after which the next would be noise
_NOISE = 1e-14  # of |u|


class Constraining:
    """`values` are u0 at the DoFs that are eliminated at rest. `reactions` are K u - f at the `reaction_dofs`."""

    def __init__(self, solver: TangentSolver, turning: Turning | None) -> None:
        self.turning = turning
        self._solver = solver
        self._form = form = solver.matrix.nonlinear
        self._device = form.device
        self._u = form.unknowns[: form.size]
        self._local_gap = form.device.empty(form.solid.solid.dof_count, DOUBLE)
        self.gap = self._local_gap[: form.size]
        self._multipliers: Floats | None = None  # as the last step predicted them
        self._accepted_multipliers: Floats | None = None

    def present_values(self) -> Floats:
        """Those that the unknowns meet as they are."""
        self.linearise()
        eliminated = self._solver.matrix.eliminated
        self._set_gap(np.zeros(eliminated.size))
        values = -self._device.download(take(self._device, self.gap, eliminated))
        return self.turning.at_rest_values(values) if self.turning else values

    def find_gap(self, values: Floats) -> bool:
        """Sets the `gap`, by which u misses the constraints, and returns whether there is one."""
        self._set_gap(self.linearised(values))
        self._solver.operator.level(self.gap)
        return self._gap_exceeds(_NOISE)

    def meet(self, values: Floats) -> None:
        """Closes the gap with no regard to the stiffness, as suits a guess that is already near."""
        for _ in range(_MOST_PROJECTIONS):
            self.find_gap(values)
            self._form.fill_ghosts(self._local_gap)
            add_multiple(self._device, self._form.unknowns[: self._local_gap.size], 1, self._local_gap)
            if not (self.turning and self._gap_exceeds(_MET)):
                return
        raise Diverged(DIVERGES)

    # What follows does nothing unless constraints turn.

    def linearise(self) -> None:
        """Makes T that of the unknowns as they are."""
        try:
            if self.turning and self.turning.linearise(self._displacements):
                assert self.turning.linearised.mpcs
                self._solver.follow(self.turning.linearised.mpcs, self.turning.linearised.eliminated)
        except np.linalg.LinAlgError:
            raise Diverged(DIVERGES) from None

    def linearised(self, values: Floats) -> Floats:
        """u0 for that T."""
        self.linearise()
        return self.turning.linearised_values(values) if self.turning else values

    def add_curvature(self, reactions: Array) -> None:
        """To the tangent."""
        if self.turning:
            matrix = self._form.matrix
            multipliers = self._multipliers_of(reactions) if self._multipliers is None else self._multipliers
            levers = lever_term(self._form.mesh, matrix.width, self.turning.curvatures(multipliers))
            levers.add_to(matrix, is_first=False)

    def predict_multipliers(self, reactions: Array, du: Array, work: Array) -> None:
        """From r + K du. Those of the next residual would have the step's overshoot, times the length of a lever."""
        if self.turning:
            operator = self._solver.operator
            operator.unconstrained.program(du, work)
            forces = take(self._device, work, operator.reaction_dofs)
            add_multiple(self._device, forces, 1, reactions)
            self._multipliers = self._multipliers_of(forces)

    def forget(self) -> None:
        self._multipliers = self._accepted_multipliers = None

    def begin_increment(self) -> None:
        self._multipliers = self._accepted_multipliers

    def accept(self, values: Floats, reactions: Array) -> None:
        """At an equilibrium."""
        if self.turning:
            if row := self.turning.violated(values):
                raise Diverged(f"{row} cannot be met together with the other constraints")
            self._multipliers = self._accepted_multipliers = self._multipliers_of(reactions)

    def _multipliers_of(self, reactions: Array) -> Floats:
        assert self.turning
        return self.turning.linearised.multipliers(self._device.download(reactions))

    def _displacements(self, nodes: Ints) -> Floats:
        width = self._form.matrix.width
        rows = take_rows(self._device, self._u, self._device.upload(nodes), width)
        return self._device.download(rows).reshape(-1, width)

    def _set_gap(self, linearised_values: Floats) -> None:
        """To T v + u0 - u, where v has the free DoFs of u."""
        device = self._device
        eliminated = self._solver.matrix.eliminated
        copying(device, self._u, self.gap)()
        clear_at(device, eliminated, self.gap)
        self._solver.operator.expand(self.gap)
        add_at(device, self.gap, eliminated, 1, device.upload(linearised_values))
        add_multiple(device, self.gap, -1, self._u)

    def _gap_exceeds(self, share: float) -> bool:
        space = self._solver.space
        return space.norm(self.gap) > share * space.norm(self._u)
