"""Following a path in increments of the load, with cutbacks.

An increment is cut back if Newton's method fails, and also where its answer would be doubtful: if the laws' history
has been integrated too coarsely, if the body has snapped to a far branch, or if it has ended on an unstable one.
"""

import itertools
from collections.abc import Callable
from contextlib import suppress

from numba_fem.analysis.nonlinear.increments import Increments
from numba_fem.analysis.nonlinear.path import Path
from numba_fem.linalg.vectors import VectorSpace, add_multiple, copying, duplicate
from numba_fem.runtime.errors import warn
from numba_fem.solvers.divergence import Diverged
from numba_fem.solvers.matrix import DOUBLE
from numba_fem.solvers.newton import Converged, Guess

# Of the stress, in the mean square. Plastic flow forgets an increment's error, while those of creep add up.
_FLOW_TOLERANCE = 2e-3
_CREEP_TOLERANCE = 1.5e-4
_FAINT_STRESS = 0.1  # of the largest so far, below which an error is measured against that
_SURPRISE = 2  # times the predicted motion, by which an increment must miss it to be taken for a snap
_SMALL_MOTION = 0.02  # of the displacement, which is no snap
_BIFURCATION = 1e-4  # the least increment that seeks a stable branch
_PACE = 50  # unstable increments, by which their pace is judged

CRAWLS = "the equilibrium is unstable and advances only in tiny increments"
SNAPS = "the body snaps through"
TOO_MANY = "it takes more increments than allowed"


class LoadControl:
    """`on_instability` is given the warning of that."""

    def __init__(self, path: Path, increments: Increments, on_instability: Callable[[str], None] = warn) -> None:
        self._on_instability = on_instability
        self._path = path
        self._increments = increments
        self._solid = path.form.solid
        self._is_finite = self._solid.solid.is_finite
        self._largest_stress = 0.0
        self.is_stable = True
        self._unstable_times: list[float] = []
        self._is_rough = False  # the last solve

    def run(self, keeps_frames: bool) -> None:
        """Raises `Diverged` if an increment fails that cannot be smaller."""
        increments = self._increments
        while not increments.is_done:
            if increments.are_spent:
                raise Diverged(TOO_MANY)
            if not increments.rules.may_crawl_unstably and self._is_crawling():
                raise Diverged(CRAWLS)
            self._path.attempts += 1
            try:
                converged = self._solve()
                error = self._integration_error(converged)
            except Diverged:
                if not increments.can_shrink():
                    raise
                increments.cut_back()
                continue
            if error > 1 and increments.can_refine:
                increments.cut_back(error)
            elif self._has_lost_stability() and increments.can_shrink(_BIFURCATION):
                increments.cut_back()
            else:
                if self._has_lost_stability():
                    self._warn_of_instability()
                if self._is_rough:
                    self._warn_of_roughness(converged)
                increments.advance(len(converged.history), error)
                if not self.is_stable:
                    self._unstable_times.append(increments.time)
                is_frame = increments.is_at_a_stop or not increments.rules.has_frames_at_stops
                self._path.accept(converged, keeps_frames and is_frame)

    def _is_crawling(self) -> bool:
        """Whether the path is unstable, and at its late pace would take more increments than are allowed."""
        times = self._unstable_times
        if len(times) <= _PACE:
            return False
        pace = (times[-1] - times[-1 - _PACE]) / _PACE
        return pace * self._increments.rules.most < 1 - times[-1]

    def _solve(self) -> Converged:
        """The first guess goes on as the last increment went. With no such, the tangent predicts.

        That also has a try where a fixed increment has failed, since the last may have had a jump or another direction.
        """
        path = self._path
        target = self._increments.target
        is_smooth = bool(path.chord_time) and not self._increments.is_at_a_corner
        share = (target - path.time) / path.chord_time if is_smooth else 0.0
        self._is_rough = False
        path.move(share, path.chord)
        path.newton.solver.is_last_resort = not self._increments.can_shrink(_BIFURCATION)
        try:
            converged = path.newton.solve(path.loads_at, target, Guess(path.chord, share) if is_smooth else None)
        except Diverged:
            retried = self._retry(share) if is_smooth else None
            if retried is None:
                raise
            converged = retried

        self._is_definite: bool | None = None
        if self._is_finite and not self._increments.rules.is_fixed and self._has_snapped(converged, is_smooth):
            raise Diverged(SNAPS)
        return converged

    def _retry(self, share: float) -> Converged | None:
        """After a failure from the guess that goes on for a `share` of the last increment."""
        path = self._path
        rules = self._increments.rules
        target = self._increments.target
        if (
            rules.may_be_rough
            and self._is_finite
            and any(path.form.mesh.communicator.allgather(path.form.has_followers))
        ):
            with suppress(Diverged):
                return self._solve_roughly(share)
        if not rules.is_fixed:
            return None
        path.move(0.0, path.chord)
        return path.newton.solve(path.loads_at, target, None)

    def _solve_roughly(self, share: float) -> Converged:
        """Newton's method then goes on from there. If it fails again, the rough equilibrium stands."""
        path = self._path
        target = self._increments.target
        path.move(share, path.chord)
        rough = path.newton.solve_roughly(path.loads_at, target, Guess(path.chord, share))
        change = path.change()
        try:
            last = path.newton.solve(path.loads_at, target, Guess(change, 0.0))
        except Diverged:
            path.move(1.0, change)
            last = path.newton.solve_roughly(path.loads_at, target, Guess(change, 0.0))
            self._is_rough = True
        return last._replace(history=rough.history + last.history, corrections=rough.corrections + last.corrections)

    def _has_snapped(self, converged: Converged, is_smooth: bool) -> bool:
        """Whether the body has moved much further than predicted, and its energy is not convex along the way."""
        path = self._path
        newton = path.newton
        size = path.form.size
        change = path.change()
        motion = newton.space.norm(change[:size])
        predicted = converged.corrections[0] if converged.corrections else 0.0
        if is_smooth:
            predicted = newton.space.norm(path.chord[:size]) * (converged.time - path.time) / path.chord_time
        if motion <= (1 + _SURPRISE) * predicted or motion <= _SMALL_MOTION * newton.space.norm(newton.u):
            return False

        action = path.loads_at(converged.time).action
        slopes = []
        for share in 0, 0.125, 0.25, 0.5, 0.75:
            path.move(share, change)
            newton.evaluate(action, with_tangent=False)
            slopes.append(newton.space.inner(change[:size], path.form.internal))
        path.move(1, change)
        newton.evaluate(action)
        return any(later < earlier - 1e-3 * abs(earlier) for earlier, later in itertools.pairwise(slopes))

    def _has_lost_stability(self) -> bool:
        """The tangent is probed only if the last solve had doubts, or the step ends here."""
        solver = self._path.newton.solver
        if self._is_definite is None:
            must_probe = self._is_finite and self.is_stable and (not solver.is_definite or self._increments.target == 1)
            if must_probe:
                solver.new_tangent()
            self._is_definite = not must_probe or solver.probe_stability()
        return not self._is_definite

    def _warn_of_instability(self) -> None:
        self.is_stable = False
        self._on_instability(
            f"the equilibrium is unstable from {self._increments.target:.4g} of the load on: the body has passed a "
            "buckling load. To follow it as it buckles, give the mesh or the load a small imperfection. A coarse mesh "
            "can also cause this at large strains, even in tension: see if a finer one does"
        )

    def _warn_of_roughness(self, converged: Converged) -> None:
        warn(
            f"at {converged.time:.4g} of the load the forces balance only to {converged.residual:.0e}, which CalculiX "
            "accepts too. No exact equilibrium was found near it: the body may have passed the most that it can carry"
        )

    def _integration_error(self, converged: Converged) -> float:
        """How much the stress changes if the laws take the increment in two halves, over the tolerance."""
        solid = self._solid
        if not self._increments.rules.checks_accuracy_of(solid.solid):
            return 0.0
        path = self._path
        device = path.device
        change = path.change()
        stresses = duplicate(device, solid.stresses)
        new_history = duplicate(device, solid.new_history)
        middle = (path.time + converged.time) / 2
        half = path.loads_at(middle).action.moment
        try:
            path.move(0.5, change)
            solid.evaluate(half, with_tangent=False)
            path.form.commit()
            path.move(1, change)
            solid.evaluate(path.loads_at(converged.time).action.moment._replace(dt=half.dt), with_tangent=False)
        finally:
            path.restore_history()
        copying(device, new_history, solid.new_history)()

        space = VectorSpace(device, solid.stresses.size, DOUBLE, path.form.mesh.communicator)
        stress = space.norm(stresses)
        add_multiple(device, solid.stresses, -1, stresses)
        difference = space.norm(solid.stresses)
        self._largest_stress = max(self._largest_stress, stress)
        tolerance = _CREEP_TOLERANCE if solid.solid.is_rate_dependent and half.dt else _FLOW_TOLERANCE
        allowed = self._increments.rules.slack * tolerance * max(stress, _FAINT_STRESS * self._largest_stress)
        if not difference < float("inf"):
            return 100.0
        return difference / allowed if allowed and not converged.at_rounding_level else 0.0
