"""A model whose set-up is kept, for many load cases and for changing moduli."""

import numbers
import threading
import time
from contextlib import AbstractContextManager
from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis import method, problem
from numba_fem.analysis.condition import Entries
from numba_fem.analysis.free_motion import require_held
from numba_fem.analysis.part_system import PartSystem
from numba_fem.analysis.result import Result
from numba_fem.analysis.system import DOUBLE, Setting, System
from numba_fem.assembly.moduli import flat_moduli
from numba_fem.assembly.operators import checked_model, require_model
from numba_fem.elements.materials import ElementMatrix, Material
from numba_fem.linalg.refinement import Refinement, Solved
from numba_fem.linalg.vectors import add_at
from numba_fem.mesh.grid import Floats
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import float_type
from numba_fem.runtime.jit import Array
from numba_fem.runtime.progress import Progress

_DRIFT = 100  # the most by which moduli may change against each other before the aggregates are chosen again


class Solver:
    """Sets up a mesh, a material and its supports (`Fixed` or `Temperature`) once. The options are those of `solve`.

    >>> from numba_fem import Elastic, Fixed, Traction, box
    >>> solver = Solver(box((4, 1, 1), size=(2, 1, 1)), Elastic(young=100, poisson=0), [Fixed("xmin")])
    >>> pull = Traction("xmax", (5, 0, 0))
    >>> round(float(solver.solve([pull]).displacement.max()), 6)
    0.1
    >>> solver.update(Elastic(young=[100, 100, 50, 50], poisson=0))
    >>> round(float(solver.solve([pull]).displacement.max()), 6)
    0.15
    """

    def __init__(
        self,
        mesh: Mesh,
        material: Material,
        supports: problem.Conditions,
        *,
        preconditioner: str = "auto",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        progress: bool | None = None,
    ) -> None:
        started = time.perf_counter()
        self._mesh, self._material, self._planned_for = mesh, material, material
        self._lock, self._setup_seconds = threading.RLock(), 0.0
        self._built: System | None = None
        with checked_model(mesh, material, "Solver"):
            on, real, components = mesh.team.device(device), float_type(dtype), material.physics.components
            mesh.team.require_same(
                "the preconditioner, the dtype and the kind of material",
                (repr(preconditioner), real.name, type(material).__name__, components),
            )
            chosen = method.choose_method(mesh, components, preconditioner)
            holding, loads = problem.split(material, supports)
            if loads:
                raise InputError(f"{loads[0].name} is a load, not a support: pass it to the Solver's solve")
            _require_symmetric(material)
            on.require(16 * mesh.node_count * components, f"solving for {mesh.node_count * components:,} unknowns")
            self._serial = mesh.team.next_serial()
            self._progress = progress if mesh.team.rank == 0 else False
            self._may_switch = chosen == method.GEOMETRIC and preconditioner != "geometric"
            with self._setting_up():
                self._supports = problem.prescribed(mesh, holding, components)
                self._held_count = sum(mesh.team.each(len(self._supports.indices)))
                if isinstance(mesh, Part) and mesh.whole and mesh.team.size == 1:  # it has the same numbers
                    mesh = mesh.whole
                if not isinstance(material, ElementMatrix):  # whose free motions are unknown
                    require_held(mesh, on, self._supports.indices, components)
                self._setting = Setting(mesh, self._supports.indices, on, chosen, real)
                self._system()
        self._setup_seconds = time.perf_counter() - started

    @property
    def mesh(self) -> Mesh:
        return self._mesh

    @property
    def material(self) -> Material:
        return self._material

    def update(self, material: Material) -> None:
        """Changes to a material of the same kind, and keeps all that depends only on the mesh and the supports."""
        with self._calling("update"):
            require_model(self._mesh, material)
            if type(material) is not type(self._material) or material.physics != self._material.physics:
                raise InputError(f"this Solver was made for {self._material}, and cannot change to {material}")
            _require_symmetric(material)
            modulus = flat_moduli(self._mesh, material)[0]
        with self._lock, self._setting_up():
            if self._setting.plans and not _in_proportion(modulus, flat_moduli(self._mesh, self._planned_for)[0]):
                self._setting.plans.clear()
            previous, self._material, self._built = self._material, material, None  # frees the old before the new
            try:
                self._system()
            except BaseException:
                self._material = previous
                raise

    def solve(self, loads: problem.Conditions = (), rtol: float = 1e-8, *, max_iterations: int | None = None) -> Result:
        """One load case. A `Fixed` or `Temperature` among the loads changes, for this case, a value that is held."""
        with self._lock, self._calling("solve"):
            check_stopping(rtol, max_iterations)
            started, earlier_setup = time.perf_counter(), self._setup_seconds
            mesh, device, components = self._mesh, self._setting.device, self._material.physics.components
            changes, loading = problem.split(self._material, loads)
            mesh.team.require_same(
                "rtol, max_iterations and the supports changed", (rtol, max_iterations, len(changes))
            )
            values = self._supports.values
            if changes:
                values = problem.with_new_values(
                    mesh, self._supports, problem.prescribed(mesh, changes, components), components
                )
            forces, history = problem.summed(mesh, loading), list[float]()
            limit = min(int(max_iterations or min(1000 + 10 * mesh.total_nodes * components, 200_000)), 2**53)
            with Progress(self._progress, "numba-fem: solving") as progress:
                while not (found := self._solved(values, forces, float(rtol), limit, history, progress)):
                    self._switch_to_algebraic()
            u, solved = found
            system, ended = self._system(), time.perf_counter()
            solution, reactions = system.by_node(device.download(u)), device.download(solved.reaction)
            setup, self._setup_seconds = self._setup_seconds, 0.0
        seconds = setup, ended - started - (setup - earlier_setup), time.perf_counter() - ended
        outcome = solved.residual, solved.at_rounding_level, history, device.name, system.description
        return Result(mesh, *outcome, *seconds, solution, Entries(self._supports.indices, reactions))

    def _solved(
        self, values: Floats, forces: Entries, rtol: float, limit: int, history: list[float], progress: Progress
    ) -> tuple[Array, Solved] | None:
        """None if geometric multigrid is given up."""
        device, system, pace = self._setting.device, self._system(), method.Pace(rtol)

        def watch(iterations: int, residual: float) -> bool:
            progress.text = f"numba-fem: iteration {iterations:,}, residual {residual:.1e}, aiming for {rtol:.1e}"
            if not (self._may_switch and pace.is_slow(iterations, residual)):
                return False
            self._may_switch = False
            return method.has_room_for_algebraic(self._mesh, system.components, device)

        u = device.zeros(system.size, DOUBLE)
        add_at(device, u, system.equations.exact.held, 1, device.upload(values))
        loads = device.upload(system.indices(forces.indices)), device.upload(forces.values)
        solved = Refinement(system.equations, loads, u, history).run(rtol, limit, watch)
        return solved and (u, solved)

    def _switch_to_algebraic(self) -> None:
        geometric, self._built = self._setting, None
        self._setting = replace(geometric, method=method.ALGEBRAIC, plans=[])
        try:
            self._system()
        except InputError:  # it did not fit after all
            self._setting = geometric

    def _system(self) -> System:
        """Built when it is missing, so an interrupted update leaves the Solver usable."""
        if self._built is None:
            started = time.perf_counter()
            if not self._setting.plans:
                self._planned_for = self._material
            with self._calling("set-up"):
                built = (PartSystem if isinstance(self._setting.mesh, Part) else System)(self._setting, self._material)
                self._setting.device.synchronize()
            self._built = built
            self._setup_seconds += time.perf_counter() - started
        return self._built

    def _calling(self, name: str) -> AbstractContextManager[None]:
        return self._mesh.team.together(f"{name} of Solver #{self._serial}")

    def _setting_up(self) -> Progress:
        return Progress(self._progress, "numba-fem: setting up; a first run also compiles the kernels")

    def __reduce__(self) -> str:
        raise TypeError("a Solver holds compiled kernels and cannot be pickled: send its mesh and material instead")

    def __repr__(self) -> str:
        with self._lock:
            system = self._system()
        unknowns, place = self._mesh.total_nodes * system.components, self._mesh.team.place
        head = f"Solver: {unknowns:,} unknowns, {self._held_count:,} held, on {self._setting.device}{place}"
        return "\n  ".join([head, system.description, *system.levels])


def check_stopping(rtol: object, max_iterations: object) -> None:
    if not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise InputError(f"rtol must be a number between 0 and 1, not {rtol!r}")
    if max_iterations is not None and not (isinstance(max_iterations, numbers.Integral) and int(max_iterations) > 0):
        raise InputError(f"max_iterations must be a positive integer, not {max_iterations!r}")


def _require_symmetric(material: Material) -> None:
    if isinstance(material, ElementMatrix):
        matrix = material.matrix
        if np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
            raise InputError("solve needs a symmetric matrix, and this ElementMatrix is not")


def _in_proportion(new: Floats, old: Floats) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.divide(new, old)
    return bool(ratios.max() <= _DRIFT * ratios.min() and ratios.min() > 0)
