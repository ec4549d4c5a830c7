"""Natural frequencies and mode shapes: the lowest solutions of K x = omega^2 M x."""

from __future__ import annotations

import numbers
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis.checks.hourglass import warn_of_hourglassing
from numba_fem.analysis.checks.unjoined import require_joined
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.supports import constraints_of
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.modes import Modes
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import Formulation
from numba_fem.assembly.operators import checked_model
from numba_fem.assembly.terms.mass import Mass
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.linalg.blocks import BlockSpace
from numba_fem.linalg.eigen import Eigenpairs, Lobpcg, Pencil
from numba_fem.linalg.krylov import Monitor
from numba_fem.linalg.multigrid.smoother import fill_with_noise
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.raising import raising_summary
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import SystemMatrix
from numba_fem.solvers.method import ALGEBRAIC, GEOMETRIC, JACOBI, check_stopping, choose_method, has_room_for_algebraic

_RIGID_FLOOR = 100  # shifts: a rigid mode's error is measured against about the first elastic eigenvalue


def modes(
    mesh: Mesh,
    material: Materials,
    conditions: problem.Conditions = (),
    count: int = 10,
    rtol: float = 1e-6,
    *,
    formulation: Formulation = "auto",
    preconditioner: str = "auto",
    max_iterations: int | None = None,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Modes:
    """The `count` lowest modes of free vibration, with the consistent mass. `conditions` are supports, or none.

    Each free motion is a mode of about 0 Hz. `rtol` is the error of a shape in the energy norm; that of a frequency is
    about its square. The other options are those of `solve`. As a direct solve does, the eigensolver keeps
    float64 even where `dtype` allows float32.

    >>> from numba_fem import Elastic, Fixed, box
    >>> rod, steel = box((100, 1, 1), size=(1, 0.01, 0.01)), Elastic(210e9, 0.3, density=7850)
    >>> modes(rod, steel, [Fixed("xmin")], 3).frequencies.round(1).tolist()
    [8.4, 8.4, 52.4]
    """
    started = time.perf_counter()
    with checked_model(mesh, material, "modes"):
        check_stopping(rtol, max_iterations)
        float_type(dtype)
        if not (isinstance(count, numbers.Integral) and not isinstance(count, bool) and count > 0):
            raise InputError(f"count must be a positive integer, not {count!r}")
        mesh.communicator.require_same("the options of modes", (count, rtol, max_iterations, repr(preconditioner)))
        model = Model.of(mesh, material, formulation, mesh.communicator.device(device))
        if not model.materials.is_elastic:
            raise InputError(f"modes needs an Elastic material with a density, not {model.materials}")
        density = model.cell_property("density", "modes")
        form, constraints = _form_and_constraints(model, conditions)
        warn_of_hourglassing(model)

        shown = Progress(progress if mesh.communicator.rank == 0 else False, "numba-fem: setting up the modes")
        with shown, model.fitting():
            method = _method(model, form, constraints, preconditioner)
            shift = _shift(model, form, constraints, density)
            shifted = form + Mass.of(model.stiffness, shift * density) if shift else form
            matrix = SystemMatrix(
                shifted, model.field, constraints.eliminated, device=model.device, mpcs=constraints.mpcs
            )
            solver = LinearSolver(
                matrix, method, may_switch=preconditioner != "geometric", may_factorise=preconditioner == "auto"
            )
            ready = time.perf_counter()
            pencil = partial(_pencil, model, form, solver, density, shift)
            pairs = _lowest(solver, pencil, int(count), float(rtol), max_iterations, shown)

        order = np.argsort(pairs.values, kind="stable")
        shapes = np.stack([_signed(mesh, _shape(mesh, solver, pairs, mode)) for mode in order])
        squares = np.maximum(pairs.values[order] - shift, 0)
    return Modes(
        mesh=mesh,
        frequencies=np.sqrt(squares) / (2 * np.pi),
        shapes=shapes,
        at_rounding_level=pairs.at_rounding_level,
        history=pairs.history,
        device=model.device.name,
        solver=f"LOBPCG with {solver.preconditioner.name}{solver.takeover}",
        setup_seconds=ready - started,
        solve_seconds=time.perf_counter() - ready,
        _solved_nodes=model.mesh.total_nodes,
        _raising=raising_summary(mesh, model.mesh),
    )


def _form_and_constraints(model: Model, conditions: problem.Conditions) -> tuple[WeakForm, ConstraintHandler]:
    supports, with_terms, loads = problem.split(model.materials, conditions)
    if loads:
        raise InputError(f"{loads[0].name} is a load, and linear modes do not depend on loads: give only supports")
    constraints = constraints_of(model, supports)
    require_joined(model, supports)
    form = problem.weak_form(model, with_terms)
    if not form.is_symmetric:
        raise InputError("modes needs a symmetric stiffness matrix, and this model's is not")
    return form, constraints


def _method(model: Model, form: WeakForm, constraints: ConstraintHandler, preconditioner: str) -> str:
    """A change of method makes LOBPCG start again, so an image with voids takes algebraic multigrid at once."""
    suits_grids = form.suits_grids and not constraints.mpcs
    method = choose_method(model.mesh, model.components, preconditioner, suits_grids)
    is_porous = method == GEOMETRIC and model.mesh.filling and preconditioner != "geometric"
    if is_porous and has_room_for_algebraic(model.mesh, model.components, model.device):
        return ALGEBRAIC
    return method


def _shift(model: Model, form: WeakForm, constraints: ConstraintHandler, density: Any) -> float:
    """What makes K + shift M positive definite: zero, or a small share of the first elastic eigenvalue."""
    mesh = model.mesh
    communicator = mesh.communicator
    try:
        with mesh.calling("modes"):
            constraints.require_held(model.device, form.restraints())
    except InputError:
        if any(communicator.allgather(np.any(density == 0))):
            raise
        slowness = max(communicator.allgather(float(np.max(density / model.stiffness.moduli, initial=0))))
        length = float(np.linalg.norm(np.ptp(mesh.bounds, axis=0)))
        dimension = max(kind.dimension for kind in mesh.types)
        slenderness = (mesh.volume() / length**dimension) ** (2 / (dimension - 1))  # a rod's (width / length)^2
        return float(0.25 / slowness * slenderness / length**2)
    return 0.0


def _pencil(model: Model, form: WeakForm, solver: LinearSolver, density: Any, shift: float) -> Pencil:
    """The solver's own matrix is shifted by the plain mass, which is near enough for its preconditioner."""
    matrix = solver.matrix
    preconditioner = solver.preconditioner
    communicator = model.mesh.communicator
    stiffness = matrix.constrained_form(form) if shift else solver.operator
    mass = matrix.constrained_form(WeakForm(Mass.of(model.stiffness, density, with_modes=True)))

    def noise(seed: int, out: Array) -> None:
        own_seed = seed * communicator.size + communicator.rank
        fill_with_noise(model.device, preconditioner.jacobi.inverse, 1, own_seed, out)

    return Pencil(
        stiffness=stiffness.apply,
        mass=mass.apply,
        shift=shift,
        precondition=preconditioner.apply,
        can_capture=preconditioner.direct is None,
        scale=matrix.scale,
        noise=noise,
    )


def _lowest(
    solver: LinearSolver,
    make_pencil: Callable[[], Pencil],
    count: int,
    rtol: float,
    max_iterations: int | None,
    shown: Progress,
) -> Eigenpairs:
    usual_width = count + max(4, count // 4)

    def attempt(monitor: Monitor, history: list[float]) -> Eigenpairs:
        pencil = make_pencil()
        space = solver.space
        width = min(usual_width, _most_modes(space, pencil, count))
        space.device.require(Lobpcg.bytes_needed(space.size, width), f"{count:,} modes of {space.size:,} unknowns")
        limit = int(max_iterations or len(history) + (50_000 if solver.method == JACOBI else 2000))
        lobpcg = Lobpcg(BlockSpace(space), pencil, width)
        return lobpcg.run(count, _RIGID_FLOOR * pencil.shift, rtol, limit, monitor, history)

    return solver.by_best_method(attempt, rtol, max_iterations, shown, vectors=usual_width)


def _most_modes(space: VectorSpace, pencil: Pencil, count: int) -> int:
    device = space.device
    masses = space.empty()
    pencil.mass(device.upload(np.ones(space.size)), masses)
    most = sum(space.communicator.allgather(int(np.count_nonzero(device.download(masses)))))
    if count > most:
        raise InputError(f"count is {count:,}, but only {most:,} free unknowns have mass, so there are no more modes")
    return most


def _shape(mesh: Mesh, solver: LinearSolver, pairs: Eigenpairs, mode: int) -> Floats:
    """An eigenvector at the user's nodes, scaled from x'(K + shift M) x = 1 to x'M x = 1."""
    size = solver.matrix.size
    vector = pairs.vectors[mode * size : (mode + 1) * size]
    solver.operator.expand(vector)
    return solver.matrix.nodal_values(vector).on_host()[: mesh.node_count] * np.sqrt(pairs.values[mode])


def _signed(mesh: Mesh, shape: Floats) -> Floats:
    """The shape with its largest component positive, so that runs agree."""
    high, low = np.max(mesh.communicator.allgather((shape.max(initial=0), -shape.min(initial=0))), axis=0)
    return shape if high >= low else -shape
