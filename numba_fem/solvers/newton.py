"""Newton's method for one increment: K du = -r, and u += s du, until the forces balance.

A linear solve is only as exact as the next residual can show (Eisenstat and Walker, 1996). A line search chooses s
where the full step overshoots. With an `Arc`, the load factor is an unknown too (Riks, 1979).
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from numba_fem.assembly.nonlinear.form import Action
from numba_fem.dofs.turning import Turning
from numba_fem.linalg.vectors import VectorSpace, add_at, add_multiple, copying, take
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.constraining import Constraining
from numba_fem.solvers.divergence import DIVERGES, INVERTED, NOT_FINITE, SINGULAR, Diverged
from numba_fem.solvers.matrix import DOUBLE
from numba_fem.solvers.tangent import TangentSolver

_LOOSEST = 1e-2  # of a linear solve
_TIGHTEST = 1e-10
_OVERSHOOT = 0.6  # of du . r at the step's start, beyond which its end is too far
_MOST_TRIALS = 5
_FREE_STEPS = (
    4  # of an elastic body at finite strain: a step that turns it must overshoot, and the next makes up for it
)
_NOISE = 1e-14  # of |diag(K) u|
_SETTLED = 1e-7  # of |u|: the largest last correction of an answer at rounding level
_SELF_STRESS = 1e-3  # of the cells' own forces, the share that counts where they balance each other
_ROUGH = 2e-4  # a relative residual, about that at which CalculiX stops
_NUDGE = 1e-6  # of the load factor, for a derivative


class Loads(NamedTuple):
    """At one time."""

    action: Action
    eliminated_values: Floats


class Guess(NamedTuple):
    """The unknowns lie beyond an equilibrium, by a `share` of the `chord` that has led to it."""

    chord: Array
    share: float


class Arc(NamedTuple):
    """The corrections keep to the plane normal . du + weight dt = 0."""

    normal: Array
    weight: float


class Converged(NamedTuple):
    time: float
    history: list[float]  # the relative residual after each iteration
    residual: float
    at_rounding_level: bool
    corrections: list[float]  # the norm of du in each iteration


class Newton:
    """It works in place on the unknowns of the solver's form, and never commits its history.

    `force` is the largest that the body has carried. The residual is measured against that, or the present one.
    """

    def __init__(
        self,
        solver: TangentSolver,
        rtol: float,
        most_iterations: int,
        force: float,
        shown: Progress,
        turning: Turning | None = None,
    ) -> None:
        self.solver = solver
        self.form = form = solver.matrix.nonlinear
        self.space = solver.space
        self.constraints = Constraining(solver, turning)
        self.force = force
        self.u = form.unknowns[: form.size]
        self.residual = self.space.empty()  # at the free DoFs
        self.reactions = take(form.device, self.residual, solver.operator.reaction_dofs)
        self.title = "numba-fem"  # of the line that shows progress
        self._shown = shown
        self._device = form.device
        self._communicator = form.mesh.communicator
        self.rtol = rtol
        self.stalled_rtol = 0.0  # which is enough once the residual no longer falls
        self._most_iterations = most_iterations
        self._step = form.solid.step
        self._du = self._step[: form.size]
        self._work = self.space.empty()
        self._mode_space, self._cell_space = (
            VectorSpace(form.device, forces.size, DOUBLE, self._communicator)
            for forces in (form.solid.mode_forces, form.solid.cell_forces)
        )
        self._stiffness: float | None = None

    def forget(self) -> None:
        """Drops what earlier solves have left, since the unknowns, the loads or the material are others now."""
        self.force = 0.0
        self._stiffness = None
        self.constraints.forget()

    def evaluate(self, action: Action, with_tangent: bool = True, step_weight: float = 0.0) -> float:
        """Sets the `residual` and the `reactions`, and returns the norm of all forces that are out of balance."""
        form = self.form
        self.constraints.linearise()
        operator = self.solver.operator
        form.evaluate(action, self.residual, with_tangent, step_weight)
        self.reactions = take(self._device, self.residual, operator.reaction_dofs)
        if with_tangent:
            self.constraints.add_curvature(self.reactions)
        operator.restrict(self.residual)
        norm = self.space.norm(self.residual)
        if form.solid.solid.has_modes:
            norm = math.hypot(norm, self._mode_space.norm(form.solid.mode_forces))

        fault = form.solid.fault()
        if faults := [one.is_inverted for one in self._communicator.allgather(fault) if one]:
            raise Diverged(
                INVERTED if any(faults) else NOT_FINITE, fault if fault and fault.is_inverted == any(faults) else None
            )
        if not norm < math.inf:
            raise Diverged(DIVERGES)
        return norm

    def solve_roughly(self, loads_at: Callable[[float], Loads], time: float, guess: Guess) -> Converged:
        """As CalculiX does: to a loose tolerance, and with no load stiffness, which can make the tangent singular."""
        rtol = self.rtol
        self.rtol = max(rtol, _ROUGH)
        self.form.has_load_stiffness = False
        try:
            return self.solve(loads_at, time, guess)
        finally:
            self.rtol = rtol
            self.form.has_load_stiffness = True

    def solve(
        self, loads_at: Callable[[float], Loads], time: float, guess: Guess | None, arc: Arc | None = None
    ) -> Converged:
        """From the unknowns as they are. Unless those are a `guess`, its first step spreads the supports' motion."""
        constraints = self.constraints
        constraints.begin_increment()
        loads = loads_at(time)
        has_gap = not guess and constraints.find_gap(loads.eliminated_values)
        if guess:
            constraints.meet(loads.eliminated_values)
        load_rate = self._load_rate(loads_at, time) if arc else None
        if guess:
            copying(self._device, guess.chord, self._step)()
        norm = self.evaluate(loads.action, step_weight=guess.share * (1 + guess.share) if guess else 0.0)
        norms = [norm]
        history: list[float] = []
        corrections: list[float] = []
        while True:
            force = self._carried_force()
            relative = norm / force if force else float(norm > 0)
            if len(norms) > 1:
                history.append(relative)
            self._shown.text = f"{self.title}, iteration {len(history)}, residual {relative:.1e}"
            has_stalled = len(norms) > 2 and norm > norms[-2] / 2
            is_small = relative <= self.rtol or (has_stalled and relative <= self.stalled_rtol)
            if not has_gap and (is_small or self._is_at_rounding_level(norm, corrections)):
                constraints.accept(loads.eliminated_values, self.reactions)
                self.force = force
                return Converged(
                    time=time,
                    history=history,
                    residual=relative,
                    at_rounding_level=relative > self.rtol,
                    corrections=corrections,
                )
            if len(history) >= self._most_iterations or _diverges(norms):
                raise Diverged(DIVERGES)

            rtol = _forcing_term(norms, wanted=self.rtol * force)
            self.solver.new_tangent()
            self._solve_for(self.residual, constraints.gap if has_gap else None, self._du, rtol)
            if arc:
                assert load_rate is not None
                time += self._keep_to(arc, *load_rate, rtol)
                loads = loads_at(time)
            constraints.predict_multipliers(self.reactions, self._du, self._work)
            self.form.complete(self._step)
            corrections.append(self.space.norm(self._du))

            if arc or has_gap:
                self._move(1, loads)
                load_rate = self._load_rate(loads_at, time) if arc else None
                norm = self.evaluate(loads.action, step_weight=1.0)
            else:
                norm = self._search_line(loads, may_overshoot=self._may_overshoot(norms))
            norms = [norm, norm] if has_gap else [*norms, norm]
            has_gap = False

    def response(self, loads_at: Callable[[float], Loads], time: float, step: Array) -> None:
        """Sets `step` to the rate of the unknowns by the load factor, along the tangent at an equilibrium."""
        residual_rate, gap_rate = self._load_rate(loads_at, time)
        self.evaluate(loads_at(time).action)
        add_multiple(self._device, residual_rate, -1 / _NUDGE, self.residual)
        self.solver.new_tangent()
        self._solve_for(residual_rate, gap_rate, step[: self.form.size], _LOOSEST**2)
        self.form.complete(step, share=0.0)

    def _solve_for(self, residual: Array, gap: Array | None, du: Array, rtol: float) -> None:
        """T'(K du + residual) = 0, where du - gap is free."""
        b = self._work
        if gap is None:
            copying(self._device, residual, b, -1)()
        else:
            self.solver.operator.unconstrained.program(gap, b)
            self.solver.operator.restrict(b)
            add_multiple(self._device, b, 1, residual)
            copying(self._device, b, b, -1)()
        if not self.solver.solve(b, du, rtol):
            raise Diverged(SINGULAR)
        if gap is not None:
            add_multiple(self._device, du, 1, gap)

    def _move(self, share: float, loads: Loads) -> None:
        """Along the step, and back onto any constraints that curve away from it."""
        add_multiple(self._device, self.form.unknowns, share, self._step)
        if self.constraints.turning:
            self.constraints.meet(loads.eliminated_values)

    def _carried_force(self) -> float:
        form = self.form
        within_cells = _SELF_STRESS * self._cell_space.norm(form.solid.cell_forces)
        return max(self.space.norm(form.internal), within_cells, self.force)

    def _is_at_rounding_level(self, norm: float, corrections: list[float]) -> bool:
        """Whether the last correction was negligible, and float64 allows no smaller residual."""
        if norm <= self.solver.operator.rounding(self.reactions):
            return True
        solid = self.form.solid.solid
        size = self.space.norm(self.u)
        # I + H rounds as if each node had moved by a cell.
        unrounded = solid.is_finite * solid.mesh.length_unit * math.sqrt(self.solver.matrix.total_size)
        if not corrections or corrections[-1] > max(_SETTLED * size, _NOISE * unrounded):
            return False
        if self._stiffness is None:
            self._stiffness = self.solver.matrix.typical_diagonal(self.space)
        return norm <= _NOISE * self._stiffness * (size + unrounded)

    # The line search

    def _may_overshoot(self, norms: list[float]) -> bool:
        solid = self.form.solid.solid
        is_gaining = len(norms) <= _FREE_STEPS or min(norms[-2:]) < min(norms[:-2]) / 2
        return solid.is_finite and not solid.has_history and is_gaining

    def _search_line(self, loads: Loads, may_overshoot: bool) -> float:
        """Seeks an s at which g(s) = du . r(u + s du) is small, by the secant rule. Returns the norm of r."""
        first_slope = self.space.inner(self._du, self.residual)
        low, high = (0.0, 1.0), None  # s, and g(s) / g(0)
        s = 1.0
        taken = 0.0
        for trials_left in reversed(range(_MOST_TRIALS)):
            further = s - taken
            taken = s
            try:
                self._move(further, loads)
                norm = self.evaluate(loads.action, step_weight=s * s)
            except Diverged:
                if not trials_left:
                    raise
                s = (low[0] + s) / 2
                continue

            ratio = self.space.inner(self._du, self.residual) / first_slope if first_slope < 0 else 0.0
            if ratio < -_OVERSHOOT and not may_overshoot:
                high = s, ratio
            elif ratio > _OVERSHOOT and high:
                low = s, ratio
            else:
                break
            share = low[1] / (low[1] - high[1])
            s = low[0] + (high[0] - low[0]) * min(max(share, 0.1), 0.9)
        return norm

    # Arc length

    def _load_rate(self, loads_at: Callable[[float], Loads], time: float) -> tuple[Array, Array]:
        """r(t + nudge) / nudge, from which r(t) is yet to be taken, and the rate of the supports' motion."""
        later = loads_at(time + _NUDGE)
        self.evaluate(later.action)
        residual_rate = self.space.empty()
        copying(self._device, self.residual, residual_rate, 1 / _NUDGE)()
        gap_rate = self.space.zeros()
        values = self.constraints.linearised(loads_at(time + 1).eliminated_values) - self.constraints.linearised(
            loads_at(time).eliminated_values
        )
        add_at(self._device, gap_rate, self.solver.matrix.eliminated, 1, self._device.upload(values))
        self.solver.operator.level(gap_rate)
        return residual_rate, gap_rate

    def _keep_to(self, arc: Arc, residual_rate: Array, gap_rate: Array, rtol: float) -> float:
        """Adds dt du/dt to the step, and returns dt."""
        add_multiple(self._device, residual_rate, -1 / _NUDGE, self.residual)
        rate = self.space.empty()
        self._solve_for(residual_rate, gap_rate, rate, rtol)
        dt = -self.space.inner(arc.normal, self._du) / (self.space.inner(arc.normal, rate) + arc.weight)
        add_multiple(self._device, self._du, dt, rate)
        return dt


def _forcing_term(norms: list[float], wanted: float) -> float:
    """The relative residual that a linear solve must reach."""
    gain = norms[-1] / norms[-2] if len(norms) > 1 and norms[-2] else 1.0
    enough = 0.3 * wanted / norms[-1] if norms[-1] else 0.0
    return min(max(min(gain**2, _LOOSEST), enough, _TIGHTEST), 0.3)


def _diverges(norms: list[float]) -> bool:
    """Whether the last five iterations were all worse than the best before them, and the last gained little."""
    return len(norms) > 7 and min(norms[-5:]) > min(norms[1:-5]) and norms[-1] > norms[-2] / 2
