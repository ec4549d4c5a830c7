"""Topology optimisation: minimise the compliance f'u over the densities, for a given volume."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.design import files
from numba_fem.analysis.design.criteria import Criteria
from numba_fem.analysis.design.design import Design, Step
from numba_fem.analysis.design.filtering import FREE, SOLID, Filter
from numba_fem.analysis.design.options import Options, Projection, magnification
from numba_fem.analysis.design.structure import Structure
from numba_fem.analysis.design.task import Cases, Region, Task, task_of
from numba_fem.analysis.model import Model
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.cell_values import flat_values
from numba_fem.assembly.formulation import numbered
from numba_fem.assembly.operators import checked_model
from numba_fem.dofs.nodal_values import make_room
from numba_fem.elements.catalogue import FULL
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import finite_numbers, float_type
from numba_fem.runtime.errors import ConvergenceError, InputError, warn
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.progress import SETTING_UP, Progress, bar
from numba_fem.solvers.method import check_stopping, whole_box

Start = Design | FileName | ArrayLike | None

_MOVE = 0.2  # the most that a variable changes in a step
# A little under the peak, so that nothing that fits is refused.
_BYTES_PER_UNKNOWN = 60
_BYTES_PER_CELL = 100


def optimize(
    mesh: Mesh,
    material: Materials,
    conditions: problem.Conditions,
    volume: float,
    *,
    cases: Cases = None,
    solid: Region = None,
    void: Region = None,
    radius: float = 2.0,
    penalty: float = 3.0,
    void_modulus: float = 1e-9,
    projection: Projection = None,
    steps: int = 100,
    tolerance: float = 0.01,
    start: Start = None,
    callback: Callable[[Design], object] | None = None,
    rtol: float = 1e-6,
    formulation: str = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Design:
    """The stiffest layout that fills the share `volume` of a `box`, `rectangle` or `voxels` mesh, by SIMP.

    `cases` has a list of loads for each load case, whose compliances add up. `solid` and `void` are cells that stay so.
    `radius` is the filter's, in cells. `projection` is a sharpness, such as 8, that drives densities to 0 and 1.
    A cell's modulus is the solid's times `void_modulus + (1 - void_modulus) density ** penalty`.

    It ends after `steps`, when no variable changes by `tolerance`, when `callback(design)` returns True, or at Ctrl-C,
    and always gives the latest design. `start` is an earlier one, its file, or a density per cell.

    >>> from numba_fem import Elastic, Fixed, Force, box
    >>> mesh = box((12, 1, 6), size=(12, 1, 6))
    >>> conditions = [Fixed("xmin"), Force(mesh.nodes(x=12, z=0), (0, 0, -1))]
    >>> design = optimize(mesh, Elastic(1, 0.3), conditions, volume=0.5, steps=10)
    >>> round(float(design.density.mean()), 6), design.history[-1] < 0.5 * design.history[0]
    (0.5, True)
    """
    options = Options(
        volume=volume,
        radius=radius,
        penalty=penalty,
        void_modulus=void_modulus,
        projection=projection,
        steps=steps,
        tolerance=tolerance,
    )
    real = float_type(dtype)
    if not (callback is None or callable(callback)):
        raise InputError(f"callback must be a function of the design, not a {type(callback).__name__}")
    with checked_model(mesh, material, "optimize"):
        check_stopping(rtol, None)
        box, _ = whole_box(mesh, "optimize")
        model = Model.of(mesh, material, numbered(mesh, formulation, FULL), mesh.communicator.device(device))
        make_room(model.device)
        _require_memory(model, box, 1)  # before the host lays out a box that is far too large
        task = task_of(model, conditions, cases, solid, void)
    _require_memory(model, box, len(task.cases))
    _require_feasible(task, mesh.cell_count, options.volume)
    variables, earlier = _starting_point(mesh, task.kinds, start)
    with Progress(progress, SETTING_UP) as shown:
        structure = Structure(task, options, float(rtol), real)
        designs = _designs(mesh, task, structure, options, variables, start is None, earlier)
        return _follow(designs, options, len(earlier), callback, shown)


def _designs(
    mesh: Mesh, task: Task, structure: Structure, options: Options, given: Floats, is_new: bool, steps: list[Step]
) -> Iterator[Design]:
    """Yields a design per step, without end. The last of the earlier `steps` is analysed again, for its sensitivity."""
    device = task.device
    started = time.perf_counter()
    criteria = Criteria(device, Filter(device, task.grid, task.kinds, options.radius), mesh.cell_count, options.volume)
    sharpness = steps[-1].sharpness if steps else options.sharpness(1)
    variables = device.upload(given)
    layout = criteria.scaled(variables, sharpness) if is_new else criteria.given(variables, sharpness)
    del variables  # which the first update frees
    if steps:
        structure.analyse(layout.density)
    for number in count(len(steps) + 1):
        if steps:
            sharpness = options.sharpness(number)
            layout = criteria.updated(layout, structure.sensitivity, sharpness, options.power(sharpness), _MOVE)
        compliance, iterations = structure.analyse(layout.density)
        seconds = time.perf_counter() - started
        step = Step(
            compliance=compliance,
            volume=layout.volume,
            change=layout.change,
            sharpness=sharpness,
            iterations=iterations,
            seconds=seconds,
        )
        steps = [*steps, step]
        yield Design(mesh, device, layout, steps=steps, settings=options.settings(sharpness))
        started = time.perf_counter()


def _follow(
    designs: Iterator[Design], options: Options, done: int, callback: Callable[[Design], object] | None, shown: Progress
) -> Design:
    latest = None
    last = done + options.steps
    status = None
    try:
        while status is None:
            latest = next(designs)
            number = len(latest.steps)
            step = latest.steps[-1]
            shown.text = (
                f"numba-fem: {bar((number - done) / options.steps)} step {number} of {last}, "
                f"compliance {step.compliance:.5g}, change {step.change:.3f}"
            )
            is_settled = step.change * magnification(step.sharpness) < options.tolerance
            is_final = abs(step.volume - options.volume) < 1e-6 and step.sharpness == options.final_sharpness(last)
            answer = callback(latest) if callback else None
            if answer is True or answer is np.True_:
                status = "stopped"
            elif number > 1 and is_settled and is_final:
                status = "converged"
            elif number == last:
                status = "out of steps"
    except KeyboardInterrupt:
        if latest is None:
            raise
        status = "interrupted"
        warn(f"optimize was interrupted, and gives the design of step {len(latest.steps)}")
    except ConvergenceError as error:
        error.design = latest.ended("interrupted") if latest else None
        raise
    assert latest is not None
    return latest.ended(status)


def _require_memory(model: Model, box: Mesh, cases: int) -> None:
    unknowns = box.node_count * model.components
    needed = unknowns * (_BYTES_PER_UNKNOWN + 8 * cases) + _BYTES_PER_CELL * box.cell_count
    model.device.require(needed, f"optimising with {unknowns:,} unknowns")


def _require_feasible(task: Task, cells: int, volume: float) -> None:
    solid, free = (np.count_nonzero(task.kinds == kind) / cells for kind in (SOLID, FREE))
    if not solid < volume < solid + free:
        raise InputError(
            f"volume is {volume:g} of the whole mesh, but {solid:.4g} of that is kept solid and "
            f"{max(1 - solid - free, 0):.4g} void, so it must lie between {solid:.4g} and {solid + free:.4g}"
        )


def _starting_point(mesh: Mesh, kinds: NDArray[np.uint8], start: Start) -> tuple[Floats, list[Step]]:
    """The variables on the whole box, and the steps that led to them."""
    variables = (kinds == SOLID).astype(np.float64)
    steps = list[Step]()
    if start is None:
        variables[kinds == FREE] = 0.5
        return variables, steps
    if isinstance(start, Design):
        steps = start.steps
        start = start.variable_image
    elif isinstance(start, str | os.PathLike | files.Saved):
        start, rows, _ = start if isinstance(start, files.Saved) else files.read(start)
        if mesh.filling and start.size == mesh.cell_count:  # a VTU's cells may be a block within the image
            start = start.ravel(order="F")
        steps = [Step(*row)._replace(iterations=int(row[4])) for row in rows.tolist()]
    given = np.asarray(flat_values(mesh, "start", finite_numbers(start, "start")))
    if not -1e-6 <= given.min() <= given.max() <= 1 + 1e-6 or not given.max() > 0:
        raise InputError(
            f"start must be densities from 0 to 1, not all 0, but runs from {given.min():g} to {given.max():g}"
        )
    cells = mesh.image_cells()
    variables[cells] = np.where(kinds[cells] == FREE, given.clip(0, 1), variables[cells])
    return variables, steps
