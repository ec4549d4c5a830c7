"""A model whose set-up is kept, for many load cases and for changing moduli."""

from __future__ import annotations

import threading
import time
from contextlib import AbstractContextManager
from functools import partial

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_fem.analysis import method
from numba_fem.analysis.checks.hourglass import warn_of_hourglassing
from numba_fem.analysis.checks.unjoined import require_joined
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Entries
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.restraints import Restraints
from numba_fem.analysis.gradients import by_modulus, checked_derivative
from numba_fem.analysis.kept_system import KeptSystem
from numba_fem.analysis.load_case import LoadCase
from numba_fem.analysis.method import check_stopping
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.results.state import State
from numba_fem.analysis.system import Setting
from numba_fem.assembly.assignment import Materials, one_material
from numba_fem.assembly.formulation import Formulation
from numba_fem.assembly.operators import checked_model, matrix_free, require_model
from numba_fem.linalg.operator import Operator
from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.raising import raising_summary
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.communicator import Communicator
from numba_fem.runtime.device.interop import finite_numbers, float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.progress import SETTING_UP, Progress


class Solver:
    """Sets up a mesh, a material and its supports once, with the options of `solve`.

    Supports are `Fixed`, `Roller`, `Equation`, `Temperature` and `Film`.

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
        material: Materials,
        supports: problem.Conditions,
        *,
        formulation: Formulation = "auto",
        preconditioner: str = "auto",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        progress: bool | None = None,
    ) -> None:
        started = time.perf_counter()
        self._material = material
        self._formulation = formulation
        self._lock = threading.RLock()
        with checked_model(mesh, material, "Solver"):
            model = Model.of(mesh, material, formulation, mesh.communicator.device(device))
            on = model.device
            real = float_type(dtype)
            components = model.components
            mesh.communicator.require_same(
                "the preconditioner, the dtype and the kind of material",
                (repr(preconditioner), real.name, type(model.material).__name__, components),
            )
            method.choose_method(model.mesh, components, preconditioner)
            holding, self._films, loads = problem.split(model.material, supports)
            if loads:
                raise InputError(f"{loads[0].name} is a load, not a support: pass it to the Solver's solve")
            self._calling = partial(_calling, mesh.communicator, mesh.communicator.next_serial())
            self._progress = progress if mesh.communicator.rank == 0 else False
            with self._setting_up(), model.fitting():
                unknowns = model.mesh.node_count * components
                on.require(16 * unknowns, f"solving for {unknowns:,} unknowns")
                self._restraints = restraints = Restraints(model, holding)
                require_joined(model, holding)
                faces = problem.film_faces(model, self._films)
                held = restraints.prescribed.indices
                self._held_count = sum(mesh.communicator.allgather(len(restraints.eliminated)))
                setting = Setting.of(model, restraints, preconditioner, real)
                if not isinstance(material, ElementMatrix):  # whose free motions are unknown
                    restraints.require_held(model, setting.mesh, problem.anchored(model.mesh, held, faces))
                warn_of_hourglassing(model)
                may_switch = setting.method == method.GEOMETRIC and preconditioner != "geometric"
                self._kept = KeptSystem(model, setting, faces, may_switch, partial(self._calling, "set-up"))
        self._kept.setup_seconds = time.perf_counter() - started

    @property
    def mesh(self) -> Mesh:
        """The one that it was made for."""
        return self._kept.model.given

    @property
    def solved_mesh(self) -> Mesh:
        """`mesh` itself, or the same cells raised to second order, with the added nodes after its own."""
        return self._kept.model.mesh

    @property
    def operator(self) -> Operator:
        """The K that it solves, on `solved_mesh`, as `matrix_free` gives one: with films, and before any support."""
        with self._lock, self._calling("operator"):
            return matrix_free(self.solved_mesh, self._kept.bilinear_form, device=self._kept.model.device)

    @property
    def material(self) -> Materials:
        """As it was given, at first or to the last `update`."""
        return self._material

    def update(self, material: Materials) -> None:
        """Changes to a material of the same kind, and keeps all that depends only on the mesh and the supports."""
        with self._calling("update"):
            require_model(self.mesh, material)
            old = self._kept.model.material
            new = one_material(self.mesh, material)
            if type(new) is not type(old) or new.physics != old.physics:
                raise InputError(f"this Solver was made for {old}, and cannot change to {new}: make a new one")
            model = Model.of(self.mesh, new, self._formulation, self._kept.model.device)
        with self._lock, self._setting_up(), model.fitting():
            self._kept.update(model)
            self._material = material

    def solve(self, loads: problem.Conditions = (), rtol: float = 1e-8, *, max_iterations: int | None = None) -> Result:
        """One load case. A `Fixed` or `Temperature` among the loads changes, for this case, a value that is held."""
        with self._lock, self._calling("solve"), self._kept.model.fitting():
            check_stopping(rtol, max_iterations)
            kept = self._kept
            restraints = self._restraints
            started = time.perf_counter()
            earlier_setup = kept.setup_seconds
            model = kept.model._replace(linked=restraints.linked)
            mesh = model.mesh
            changes, films, loading = problem.split(model.material, loads)
            for support in [*films, *(change for change in changes if isinstance(change, Constraint))]:
                raise InputError(f"{support.name} changes the matrix, so it belongs with the supports of a new Solver")
            mesh.communicator.require_same(
                "rtol, max_iterations and the supports changed", (rtol, max_iterations, len(changes))
            )
            values = restraints.prescribed.values
            if changes:
                values = problem.with_new_values(model, restraints.prescribed, problem.prescribed(model, changes))
            values = restraints.values(values)
            case = LoadCase(restraints, values, [*self._films, *loading], rtol, max_iterations, self._progress)
            response = case.response(kept)
            softened = case.softened_response(kept, response) if response.lost else None
            forces = response.forces
            work = float((response.state.field.reshape(-1)[forces.indices] * forces.values).sum())
            works, supports_move = zip(*mesh.communicator.allgather((work, bool(values.any()))), strict=True)
            description = kept.system().description
            setup = kept.setup_seconds
            kept.setup_seconds = 0.0
        ended = (softened or response).ended
        return Result(
            mesh=model.given,
            residual=response.solved.residual,
            at_rounding_level=response.solved.at_rounding_level,
            history=response.history,
            device=model.device.name,
            solver=description,
            setup_seconds=setup,
            solve_seconds=ended - started - (setup - earlier_setup),
            copy_seconds=time.perf_counter() - ended,
            compliance=sum(works),
            _solved_mesh=mesh,
            _state=response.state,
            _softened_state=softened and softened.state,
            _reactions=(softened or response).reactions,
            _adjoint_loads=forces if any(supports_move) else None,
            _lost=None if softened else response.lost,
        )

    def gradient(
        self,
        result: Result,
        derivative: ArrayLike | None = None,
        rtol: float = 1e-8,
        *,
        max_iterations: int | None = None,
    ) -> Floats:
        """The derivative of `result.compliance` by each cell's modulus: (cells,). `result` is from this Solver.

        For another function of the solution, give its `derivative` by that, in the solution's shape. This takes one
        adjoint solve. The modulus is `young`, `conductivity` or `scale`, or a factor on an anisotropic cell's tensor.

        >>> from numba_fem import Elastic, Fixed, Force, box
        >>> solver = Solver(box((2, 1, 1), size=(2, 1, 1)), Elastic(young=[1, 2], poisson=0), [Fixed("xmin")])
        >>> solver.gradient(solver.solve([Force("xmax", (1, 0, 0))])).round(6).tolist()
        [-1.0, -0.25]
        """
        with self._lock, self._calling("gradient"):
            check_stopping(rtol, max_iterations)
            model = self._kept.model
            mesh = self.mesh
            if not (isinstance(result, Result) and result.mesh is mesh and result._state.material is model.stiffness):
                raise InputError("gradient takes a result that this Solver has given since its last update")
            mesh.communicator.require_same(
                "rtol, max_iterations and whether there is a derivative", (rtol, max_iterations, derivative is None)
            )
            loads = result._adjoint_loads
            adjoint = result._state.field
            if derivative is not None:
                given = finite_numbers(derivative, "derivative")
                loads = problem.nonzero(mesh, checked_derivative(given, mesh.node_count, model.components))
                is_kept = ~np.isin(loads.indices, self._restraints.uncarried(loads))  # the others never move
                loads = Entries(loads.indices[is_kept], loads.values[is_kept])
            if loads is not None:
                at_rest = np.zeros(len(self._restraints.eliminated))
                u, _ = self._kept.solved(at_rest, loads, rtol, max_iterations, [], self._progress)
                adjoint = State.of(model, self._kept.system().by_node(model.device.download(u)), None).field
            return by_modulus(result._state, adjoint, derivative is None)

    def _setting_up(self) -> Progress:
        return Progress(self._progress, SETTING_UP)

    def __reduce__(self) -> str:
        raise TypeError("a Solver holds compiled kernels and cannot be pickled: send its mesh and material instead")

    def __repr__(self) -> str:
        with self._lock:
            system = self._kept.system()
        unknowns = self.solved_mesh.total_nodes * system.components
        place = self.mesh.communicator.place
        head = f"Solver: {unknowns:,} unknowns, {self._held_count:,} held, on {self._kept.model.device}{place}"
        return "\n  ".join([head, *raising_summary(self.mesh, self.solved_mesh), system.description, *system.levels])


def _calling(communicator: Communicator, serial: int, name: str) -> AbstractContextManager[None]:
    return communicator.together(f"{name} of Solver #{serial}")
