"""A model whose set-up is kept, for many load cases and for changing moduli."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING
from weakref import WeakSet

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.bolts import Preload, with_locked_bolts
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.load_array import with_arrays
from numba_fem.analysis.conditions.remote import couplings_of
from numba_fem.analysis.driver import Setup, SolverOptions, StepDriver
from numba_fem.analysis.gradients import by_modulus, checked_derivative
from numba_fem.analysis.linear_system import LinearSystem
from numba_fem.analysis.nonlinear.options import step_from_rest
from numba_fem.analysis.nonlinear.step import RAMP, Timed
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.tightening import tightened
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.formulation import Formulation
from numba_fem.assembly.operators import checked_model, matrix_free_for_users
from numba_fem.dofs.dof_map import Entries
from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.mesh.raising import raising_summary
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.solvers.matrix import DOUBLE
from numba_fem.solvers.method import check_stopping

if TYPE_CHECKING:
    from numba_fem.linalg.scipy_operator import Operator

Loads = problem.Conditions | ArrayLike

_TIGHTENING_RTOL = 1e-10


class Solver:
    """Sets up a mesh, a material and its supports once, with the options of `solve`.

    Supports are all conditions that change the matrix, such as `Fixed`, `Tie`, `Spring` and `Film`. So are a `Preload`,
    which is tightened and locked here, and a rigid `RemoteLoad` with no load yet. With a nonlinear material or
    `nlgeom=True`, each load case goes from rest by Newton's method. At small strain it warns once if strains or
    rotations are large, unless `nlgeom` is False.

    >>> from numba_fem import Elastic, Fixed, Traction, box
    >>> solver = Solver(box((4, 1, 1), size=(2, 1, 1)), Elastic(young=1000, poisson=0), [Fixed("xmin")])
    >>> pull = Traction("xmax", (5, 0, 0))
    >>> round(float(solver.solve([pull]).displacement.max()), 6)
    0.01
    >>> solver.update(Elastic(young=[1000, 1000, 500, 500], poisson=0))
    >>> round(float(solver.solve([pull]).displacement.max()), 6)
    0.015
    """

    def __init__(
        self,
        mesh: Mesh,
        material: Materials,
        supports: problem.Conditions,
        *,
        nlgeom: bool | None = None,
        formulation: Formulation = "auto",
        preconditioner: str = "auto",
        device: DeviceLike = None,
        dtype: DTypeLike | None = None,
        progress: bool | None = None,
    ) -> None:
        require_mesh(mesh)
        options = SolverOptions(preconditioner=preconditioner, device=device, dtype=dtype, progress=progress)
        self._nlgeom = nlgeom
        self._has_warned = False
        self._lock = threading.RLock()
        self._tight: Result | None = None  # the state that a nonlinear load case starts in, if there are bolts
        with checked_model(mesh, material, "Solver", may_be_nonlinear=True):
            self._driver = StepDriver(mesh, options)
            supports = with_locked_bolts(mesh, problem.listed(supports), ())
            self._step = step_from_rest(material, supports, nlgeom)  # with no loads. It is None for a linear model.
            if any(isinstance(support, Preload) for support in supports):
                loads = self._driver.prepare_for(material, formulation, supports, turns_finitely=False)
                tight = tightened(self._driver, loads, self._step, _TIGHTENING_RTOL, None)
                self._tight = self._step and tight
                supports = with_locked_bolts(mesh, supports, tight._reports)
            self._driver.prepare(Setup(material=material, formulation=formulation, supports=supports))
            if not self._is_finite:
                self._driver.current.at_rest.require_held_at_rest()
            if self._step:
                self._driver.current.model.require_solid()
            self._known = WeakSet([self._driver.current.model.stiffness])  # and the earlier ones that results have
            self._eliminated_count = sum(mesh.communicator.allgather(len(self._driver.current.constraints.eliminated)))

    @property
    def mesh(self) -> Mesh:
        """The mesh that it was made for."""
        return self._driver.mesh

    @property
    def solved_mesh(self) -> Mesh:
        """`mesh` itself, or the same cells raised to second order or changed by the supports. Added nodes come last."""
        return self._driver.current.model.mesh

    @property
    def operator(self) -> Operator:
        """The K that it solves, on `solved_mesh`, as `matrix_free` gives one: with films, and before any support."""
        with self._lock, self._driver.calling("operator"):
            self._require_linear("operator", "for the stiffness at rest, make a Solver with an Elastic")
            matrix = self._driver.current.solver.matrix
            return matrix_free_for_users(matrix.form, matrix.device, DOUBLE)

    @property
    def material(self) -> Materials:
        """As it was given, at first or to the last `update`."""
        return self._driver.current.setup.material

    def update(self, material: Materials) -> None:
        """Changes to a material of the same kind, and keeps all that depends only on the mesh and the supports."""
        with self._lock:
            with checked_model(self.mesh, material, "update", may_be_nonlinear=True):
                step = step_from_rest(material, self._driver.current.with_terms, self._nlgeom)
                if (step and step.nlgeom) != (self._step and self._step.nlgeom):
                    raise InputError(
                        f"this Solver was made for {self.material}, and cannot change to {material}: make a new one"
                    )
            self._driver.update(material)
            self._known.add(self._driver.current.model.stiffness)
            self._step = step

    def load_vector(self, loads: Loads) -> Floats:
        """The nodal loads on `solved_mesh`, in the shape of a solution. `solve` takes them in the place of `loads`.

        They leave out those that `solve` always adds, such as a `Film`'s.
        """
        with self._lock, self._driver.calling("load_vector"):
            current = self._driver.current
            acting, _ = self._driver.load_case(with_arrays(loads))
            return problem.loads_by_node(current.model, acting[len(current.with_terms) :])

    def system(self, loads: Loads = ()) -> LinearSystem:
        """The equations that `solve` would solve, on the free DoFs, with the preconditioner: for SciPy's solvers.

        >>> from scipy.sparse.linalg import cg
        >>> from numba_fem import Elastic, Fixed, Traction, box
        >>> solver = Solver(box((4, 1, 1), size=(2, 1, 1)), Elastic(young=1000, poisson=0), [Fixed("xmin")])
        >>> system = solver.system([Traction("xmax", (5, 0, 0))])
        >>> v, _ = cg(system.operator, system.rhs, M=system.preconditioner)
        >>> round(float(system.expand(v).max()), 6)
        0.01
        """
        with self._lock, self._driver.calling("system"):
            self._require_linear("system", "for the stiffness at rest, make a Solver with an Elastic")
            if self.mesh.communicator.size > 1:
                raise InputError(
                    "Solver.system is for other libraries' solvers, whose dot products would leave out the other "
                    "ranks: use Solver.solve"
                )
            current = self._driver.current
            acting, eliminated_values = self._driver.load_case(with_arrays(loads))
            f = problem.loads_by_node(current.model, acting).reshape(-1)
            current.constraints.require_carried(Entries(indices=np.arange(len(f)), values=f))
            return LinearSystem(current, self._lock, f, eliminated_values)

    def solve(self, loads: Loads = (), rtol: float = 1e-8, *, max_iterations: int | None = None) -> Result:
        """One load case. A `Fixed` or `Temperature` among the loads changes Dirichlet values for this case only.

        An array, alone or among the conditions, gives nodal loads: (nodes, components), or flat. On the nodes of `mesh`
        it means what a `Force` or a `HeatFlow` does. On those of `solved_mesh` it is applied as it is.
        """
        with self._lock:
            with self._driver.calling("solve"):
                conditions = with_arrays(loads)
            run = self._run_nonlinear if self._step else self._driver.run_static
            result = run(conditions, rtol, max_iterations)
            if self._nlgeom is not None or self._is_finite:
                return result
            with self._driver.calling("solve"):
                remedy = "Give the Solver nlgeom=True, or nlgeom=False to accept that"
                result = result._checked_for_large_motion(remedy, warns=not self._has_warned)
            self._has_warned |= bool(result._large_motion)
            return result

    @property
    def _is_finite(self) -> bool:
        return bool(self._step and self._step.nlgeom)

    def _require_linear(self, member: str, remedy: str) -> None:
        if self._step:
            raise InputError(f"Solver.{member} is for a linear model, and this one is not: {remedy}")

    def _run_nonlinear(self, conditions: problem.Conditions, rtol: float, max_iterations: int | None) -> Result:
        assert self._step
        supports, loads = self._nonlinear_case(conditions)
        step = self._step._replace(loads=[Timed(amplitude=RAMP, conditions=loads)])
        return self._driver.run_nonlinear(step, supports, rtol, max_iterations, self._tight)

    def _nonlinear_case(self, conditions: problem.Conditions) -> tuple[list[Condition], list[Condition]]:
        """The supports among them, and the loads. At finite strain, a remote load's point joins the set-up."""
        driver = self._driver
        with driver.calling("solve"):
            supports, with_terms, loads = problem.split(self.material, conditions)
            model = driver.current.model
            points = [one for one in couplings_of(loads) if self._is_finite and not (one.rigid or one.is_in(model))]
        if points:
            setup = driver.current.setup
            try:
                driver.prepare(setup._replace(supports=[*problem.listed(setup.supports), *points]))
            except BaseException:
                driver.prepare(setup)
                raise
        return [*supports, *with_terms], loads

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
        >>> solver = Solver(box((2, 1, 1), size=(2, 1, 1)), Elastic(young=[100, 200], poisson=0), [Fixed("xmin")])
        >>> solver.gradient(solver.solve([Force("xmax", (1, 0, 0))])).round(6).tolist()
        [-0.0001, -2.5e-05]
        """
        with self._lock, self._driver.calling("gradient"):
            self._require_linear("gradient", "numba_fem.torch.Solve has the gradients of a hyperelastic one")
            check_stopping(rtol, max_iterations)
            mesh = self.mesh
            if not (isinstance(result, Result) and result.mesh is mesh and result._solution.stiffness in self._known):
                raise InputError("gradient takes a result that this Solver has given")
            mesh.communicator.require_same(
                "rtol, max_iterations and whether there is a derivative", (rtol, max_iterations, derivative is None)
            )

            loads = result._adjoint_loads if derivative is None else self._adjoint_loads(derivative)
            adjoint = solution = result._solution
            if loads is not None:
                adjoint = self._driver.solve_adjoint(solution.stiffness, loads, rtol, max_iterations)
            return by_modulus(solution, adjoint, is_compliance=derivative is None)

    def _adjoint_loads(self, derivative: ArrayLike) -> Entries:
        """Those on DoFs in no cell and no equation are left out, since such DoFs never move."""
        current = self._driver.current
        flat = checked_derivative(finite_numbers(derivative, "derivative"), self.mesh.node_count, current.model.field)
        loads = problem.adjoint_loads(self.mesh, flat)
        is_carried = ~np.isin(loads.indices, current.constraints.uncarried(loads))
        return Entries(indices=loads.indices[is_carried], values=loads.values[is_carried])

    def __reduce__(self) -> str:
        raise TypeError("a Solver holds compiled kernels and cannot be pickled: send its mesh and material instead")

    def __repr__(self) -> str:
        with self._lock:
            solver = self._driver.current.solver
            method = [solver.description, *solver.details]
        counts = f"{solver.matrix.given_size:,} unknowns, {self._eliminated_count:,} held"
        kind = "nonlinear, " if self._step else ""
        head = f"Solver: {kind}{counts}, on {solver.matrix.device}{self.mesh.communicator.place}"
        return "\n  ".join([head, *raising_summary(self.mesh, self._driver.current.model.raised), *method])
