"""A `System` that outlives a solve: it is built again for new moduli, or for a method that does better."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np

from numba_fem.analysis import method
from numba_fem.analysis.conditions.condition import Entries
from numba_fem.analysis.model import Model
from numba_fem.analysis.part_system import system_for
from numba_fem.analysis.system import DOUBLE, Setting, System
from numba_fem.elements.derived import Derived, Films
from numba_fem.linalg.refinement import Refinement, Solved
from numba_fem.linalg.vectors import add_at
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress

_DRIFT = 100  # the most by which moduli may change against each other before the aggregates are chosen again


class KeptSystem:
    """`setup_seconds` adds up the time of building. `building` gives the context that ranks build in."""

    def __init__(
        self,
        model: Model,
        setting: Setting,
        films: Films | None,
        may_switch: bool,
        building: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self.model = self._planned_for = model
        self._setting = setting
        self._films = films
        self._may_switch = may_switch
        self._building = building
        self._built: System | None = None
        self.setup_seconds = 0.0
        self.system()

    @property
    def bilinear_form(self) -> Derived:
        return self.model.stiffness.changed(films=self._films)

    def system(self) -> System:
        """Built when it is missing, so an interrupted update leaves this usable."""
        if self._built is None:
            started = time.perf_counter()
            if not self._setting.plans:
                self._planned_for = self.model
            with self._building():
                built = system_for(self._setting, self.bilinear_form)
                self._setting.device.synchronize()
            self._built = built
            self.setup_seconds += time.perf_counter() - started
        return self._built

    def beside(self, model: Model) -> "KeptSystem":
        """Another, for other moduli."""
        return KeptSystem(model, replace(self._setting, plans=[]), self._films, self._may_switch, self._building)

    def update(self, model: Model) -> None:
        if self._setting.plans and not _in_proportion(model.stiffness.modulus, self._planned_for.stiffness.modulus):
            self._setting.plans.clear()
        previous, self.model, self._built = self.model, model, None  # frees the old before the new
        try:
            self.system()
        except BaseException:
            self.model = previous
            raise

    def solved(
        self,
        values: Floats,
        forces: Entries,
        rtol: float,
        max_iterations: int | None,
        history: list[float],
        shows: bool | None,
    ) -> tuple[Array, Solved]:
        """`values` are those of the unknowns that are not solved for."""
        unknowns = self.model.mesh.total_nodes * self.model.components
        limit = min(int(max_iterations or min(1000 + 10 * unknowns, 200_000)), 2**53)
        with Progress(shows, "numba-fem: solving") as progress:
            while not (found := self._attempt(values, forces, float(rtol), limit, history, progress)):
                self._switch_to_algebraic()
        return found

    def _attempt(
        self, values: Floats, forces: Entries, rtol: float, limit: int, history: list[float], progress: Progress
    ) -> tuple[Array, Solved] | None:
        """None if geometric multigrid is given up."""
        device = self._setting.device
        system = self.system()
        pace = method.Pace(rtol)

        def watch(iterations: int, residual: float) -> bool:
            progress.text = f"numba-fem: iteration {iterations:,}, residual {residual:.1e}, aiming for {rtol:.1e}"
            if not (self._may_switch and pace.is_slow(iterations, residual)):
                return False
            self._may_switch = False
            return method.has_room_for_algebraic(self.model.mesh, system.components, device)

        u = device.zeros(system.size, DOUBLE)
        add_at(device, u, system.equations.exact.held, 1, device.upload(values))
        loads = device.upload(system.indices(forces.indices)), device.upload(forces.values)
        solved = Refinement(system.equations, loads, u, history).run(rtol, limit, watch)
        return solved and (u, solved)

    def _switch_to_algebraic(self) -> None:
        geometric = self._setting
        self._built = None
        self._setting = replace(geometric, method=method.ALGEBRAIC, plans=[])
        try:
            self.system()
        except InputError:  # it did not fit after all
            self._setting = geometric


def _in_proportion(new: Floats, old: Floats) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.divide(new, old)
    return bool(ratios.max() <= _DRIFT * ratios.min() and ratios.min() > 0)
