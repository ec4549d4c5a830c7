"""Natural frequencies and mode shapes."""

from __future__ import annotations

import numbers
import time
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis import method
from numba_fem.analysis.checks.hourglass import warn_of_hourglassing
from numba_fem.analysis.checks.unjoined import require_joined
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.restraints import Restraints
from numba_fem.analysis.method import check_stopping
from numba_fem.analysis.model import Model
from numba_fem.analysis.part_system import system_for
from numba_fem.analysis.results.modes import Modes
from numba_fem.analysis.system import DOUBLE, Setting, System
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.formulation import Formulation
from numba_fem.assembly.operators import checked_model
from numba_fem.linalg.blocks import BlockSpace
from numba_fem.linalg.eigen import Eigenpairs, Lobpcg, Pencil
from numba_fem.linalg.multigrid.smoother import fill_with_noise
from numba_fem.linalg.vectors import VectorSpace
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.raising import raising_summary
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.progress import Progress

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
        if not model.is_elastic:
            raise InputError(f"modes needs an Elastic material with a density, not {model.material}")
        density = model.cell_property("density", "modes")
        restraints = _restraints(model, conditions)
        warn_of_hourglassing(model)
        shown = Progress(progress if mesh.communicator.rank == 0 else False, "numba-fem: setting up the modes")
        with shown, model.fitting():
            setting = _setting(model, restraints, preconditioner)
            shift = _shift(model, setting, restraints, density)
            system = system_for(setting, model.stiffness.changed(inertia=shift * density))
            limit = int(max_iterations or (50_000 if setting.method == method.JACOBI else 2000))
            pencil = _pencil(model, setting, system, density, shift)
            ready = time.perf_counter()
            pairs = _lowest(setting, pencil, system.size, int(count), rtol, limit, shown)
        for mode in range(count):
            system.equations.exact.expand(pairs.vectors[mode * system.size : (mode + 1) * system.size])
        vectors = model.device.download(pairs.vectors).reshape(count, system.size)
        order = np.argsort(pairs.values, kind="stable")
        on_given_nodes = (system.by_node(vectors[i])[: mesh.node_count] * np.sqrt(pairs.values[i]) for i in order)
        shapes = np.stack([_signed(mesh, shape) for shape in on_given_nodes])
        squares = np.maximum(pairs.values[order] - shift, 0)
    return Modes(
        mesh=mesh,
        frequencies=np.sqrt(squares) / (2 * np.pi),
        shapes=shapes,
        at_rounding_level=pairs.at_rounding_level,
        history=pairs.history,
        device=model.device.name,
        solver=f"LOBPCG with {system.preconditioner}",
        setup_seconds=ready - started,
        solve_seconds=time.perf_counter() - ready,
        _solved_nodes=model.mesh.total_nodes,
        _raising=raising_summary(mesh, model.mesh),
    )


def _restraints(model: Model, conditions: problem.Conditions) -> Restraints:
    supports, _, loads = problem.split(model.material, conditions)
    if loads:
        raise InputError(f"{loads[0].name} is a load, and linear modes do not depend on loads: give only supports")
    restraints = Restraints(model, supports)
    require_joined(model, supports)
    return restraints


def _setting(model: Model, restraints: Restraints, preconditioner: str) -> Setting:
    setting = Setting.of(model, restraints, preconditioner, DOUBLE)
    is_porous = setting.method == method.GEOMETRIC and model.mesh.filling and preconditioner != "geometric"
    if is_porous and method.has_room_for_algebraic(model.mesh, 3, model.device):
        return replace(setting, method=method.ALGEBRAIC)
    return setting


def _shift(model: Model, setting: Setting, restraints: Restraints, density: Any) -> float:
    """What makes K + shift M positive definite: zero, or a small share of the first elastic eigenvalue."""
    mesh = model.mesh
    communicator = model.mesh.communicator
    try:
        with mesh.calling("modes"):
            restraints.require_held(model, setting.mesh, restraints.prescribed.indices)
    except InputError:
        if any(communicator.allgather(np.any(density == 0))):
            raise
        slowness = max(communicator.allgather(float(np.max(density / model.stiffness.modulus, initial=0))))
        length = float(np.linalg.norm(np.ptp(mesh.bounds, axis=0)))
        return 0.25 / slowness * (mesh.volume() / length**3) / length**2
    return 0.0


def _pencil(model: Model, setting: Setting, system: System, density: Any, shift: float) -> Pencil:
    """The system's own matrix is shifted by the plain mass, which is near enough for its preconditioner."""
    equations = system.equations
    communicator = model.mesh.communicator
    stiffness = system.operator(model.stiffness) if shift else equations.exact
    mass = system.operator(model.stiffness.mass(density))
    can_capture = setting.method != method.DIRECT

    def noise(seed: int, out: Any) -> None:
        fill_with_noise(model.device, equations.inverse_diagonal, 1, seed * communicator.size + communicator.rank, out)

    return Pencil(stiffness.apply, mass.apply, shift, system.precondition, can_capture, equations.scale, noise)


def _lowest(
    setting: Setting, pencil: Pencil, size: int, count: int, rtol: float, limit: int, shown: Progress
) -> Eigenpairs:
    device = setting.device
    communicator = setting.mesh.communicator
    masses = device.empty(size, DOUBLE)
    pencil.mass(device.upload(np.ones(size)), masses)
    most = sum(communicator.allgather(int(np.count_nonzero(device.download(masses)))))
    if count > most:
        raise InputError(f"count is {count:,}, but only {most:,} free unknowns have mass, so there are no more modes")
    width = min(count + max(4, count // 4), most)
    device.require(Lobpcg.bytes_needed(size, width), f"{count:,} modes of {size:,} unknowns")

    def watch(iterations: int, error: float) -> None:
        shown.text = f"numba-fem: iteration {iterations:,}, error {error:.1e}, aiming for {rtol:.1e}"

    solver = Lobpcg(BlockSpace(VectorSpace(device, size, DOUBLE, communicator)), pencil, width)
    return solver.run(count, _RIGID_FLOOR * pencil.shift, float(rtol), limit, watch)


def _signed(mesh: Mesh, shape: Floats) -> Floats:
    """With its largest component positive, so that runs agree."""
    high, low = np.max(mesh.communicator.allgather((shape.max(initial=0), -shape.min(initial=0))), axis=0)
    return shape if high >= low else -shape
