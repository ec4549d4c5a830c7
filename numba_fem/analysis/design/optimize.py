"""Topology optimisation: analyse the densities, differentiate the objective and the constraints, update, and repeat."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import count

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.design.criteria import Criteria
from numba_fem.analysis.design.design import Design, Record, Space, Step
from numba_fem.analysis.design.filtering import Densities, Filter
from numba_fem.analysis.design.options import PENALTY, RADIUS, VOID_MODULUS, Options, Projection, magnification
from numba_fem.analysis.design.regions import Region
from numba_fem.analysis.design.responses import DesignResponse, UserFunction, UserResponse
from numba_fem.analysis.design.smoothing import smoothing_for
from numba_fem.analysis.design.starting import Beginning, Start, beginning_of, kept_cells, saved_in
from numba_fem.analysis.design.stress_limit import StressLimit, checked_limits
from numba_fem.analysis.design.structure import Structure
from numba_fem.analysis.design.task import Cases, Task, task_of
from numba_fem.analysis.design.updates import responses_of, update_for
from numba_fem.analysis.design.volume import require_reachable, warn_if_missed
from numba_fem.analysis.model import Model
from numba_fem.assembly.assignment import Materials
from numba_fem.assembly.formulation import numbered
from numba_fem.assembly.operators import checked_model
from numba_fem.dofs.nodal_values import make_room
from numba_fem.elements.catalogue import FULL
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import float_type
from numba_fem.runtime.errors import ConvergenceError, InputError, counted, in_words, warn
from numba_fem.runtime.progress import SETTING_UP, Progress, bar
from numba_fem.solvers.method import check_stopping

# A little under the peak on a grid, so that nothing that fits is refused.
_BYTES_PER_UNKNOWN = 60
_BYTES_PER_CELL = 100
_WAVERING = 10  # steps that are given up, if the last ones miss a limit that was met before them
_SAME_COMPLIANCE = 1e-5
_STUCK = 0.01  # of the tolerance: a design that changes less will not meet its limits by further steps


def optimize(
    mesh: Mesh,
    material: Materials,
    conditions: problem.Conditions,
    volume: float | None = None,
    *,
    objective: str | UserFunction | None = None,
    stress_limit: ArrayLike | None = None,
    constraints: Sequence[UserFunction] = (),
    cases: Cases = None,
    solid: Region = None,
    void: Region = None,
    radius: float = RADIUS,
    filter_length: float | None = None,
    penalty: float = PENALTY,
    void_modulus: float = VOID_MODULUS,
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
    """The stiffest layout that fills at most the share `volume` of a mesh, or the one that conducts best, by SIMP.

    `stress_limit` bounds the von Mises stress, and each of the `constraints` is kept at or below 0. With no `volume`,
    it finds the least that meets them. `objective` is "compliance", "volume" or a function. It and each constraint
    take `(density, solution)`, and return `(value, by_density, by_solution)`, where a derivative may be None.

    `cases` has a list of loads for each load case, whose compliances add up. `solid` and `void` are cells that stay so.
    The filter's radius is `radius` cells, or `filter_length` where that is more. `projection` is a sharpness, such as
    8, that drives densities to 0 and 1. A cell's modulus is the solid's times
    `void_modulus + (1 - void_modulus) density ** penalty`, with a small linear share under Gravity or Spin.

    It ends after `steps`, when no variable changes by `tolerance`, when `callback(design)` returns True, or at Ctrl-C,
    and gives the latest design, or one of the ten before if only that meets the limits. `start` is an earlier design,
    its file, or a density per cell. With `steps=0`, you get that design back.

    >>> from numba_fem import Elastic, Fixed, Force, box
    >>> mesh = box((12, 1, 6), size=(12, 1, 6))
    >>> conditions = [Fixed("xmin"), Force(mesh.nodes(x=12, z=0), (0, 0, -1))]
    >>> design = optimize(mesh, Elastic(1, 0.3), conditions, volume=0.5, steps=10)
    >>> round(float(design.density.mean()), 6), design.history[-1] < 0.5 * design.history[0]
    (0.5, True)
    """
    options = Options(
        volume=volume,
        objective=objective,
        stress_limit=stress_limit,
        constraints=constraints,
        has_cases=cases is not None,
        radius=radius,
        filter_length=filter_length,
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
        if isinstance(mesh, Part):
            raise InputError("optimize is not supported on a mesh that is shared among ranks: give it the whole mesh")
        model = Model.of(mesh, material, numbered(mesh, formulation, FULL), mesh.communicator.device(device))
        make_room(model.device)
        _require_memory(model, 1)  # before the host lays out a box that is far too large
        saved = saved_in(start, mesh)
        if not steps:
            if not (saved and saved.settings and len(saved.steps)):
                raise InputError("steps must be a positive integer, unless start is a Design or its .npz")
            options = options.recalling(saved.settings)
        task = task_of(model, conditions, cases, *kept_cells(saved, solid, void, steps))
    _require_memory(model, len(task.cases))
    if options.stress_limit is not None:
        options = replace(options, stress_limit=checked_limits(task, options.stress_limit))
    beginning = beginning_of(task, saved, options)
    del saved
    with Progress(progress, SETTING_UP) as shown, model.fitting():
        structure = Structure(task, options, float(rtol), real)
        design = _follow(_designs(task, structure, options, beginning), options, len(beginning.steps), callback, shown)
    warn_if_missed(design, task, options)
    return design


def _designs(
    task: Task, structure: Structure, options: Options, beginning: Beginning
) -> Iterator[tuple[Design, list[DesignResponse]]]:
    """Yields a design per step, without end, with the constraints that it misses.

    The last of any earlier steps is analysed again, for its slopes.
    """
    started = time.perf_counter()
    model = task.model
    mesh = model.given
    depths = model.materials.stiffness(mesh).depths
    space = Space(mesh=mesh, depths=depths, kinds=task.kinds, loaded=None if mesh.image_shape else task.loaded_nodes)
    smoothing = smoothing_for(model.device, mesh, options.radius, options.filter_length or 0)
    filtering = Filter(model.device, smoothing, task.kinds, task.volumes)
    require_reachable(task, filtering, options, len(beginning.steps) + options.steps)
    responses = responses_of(task, options, structure, filtering)
    update = update_for(task, options, filtering)

    def analyse(layout: Densities, step: int) -> None:
        structure.analyse(layout.density)
        for response in responses:
            response.evaluate(layout, step)

    def report() -> tuple[Design, list[DesignResponse]]:
        limits = responses[1:]
        record = Record(
            steps=steps,
            objectives=objectives,
            settings=options.settings(sharpness),
            peak_stress=next((limit.peak for limit in limits if isinstance(limit, StressLimit)), None),
            constraints=[limit.value for limit in limits if isinstance(limit, UserResponse)],
        )
        return Design(space, model.device, layout, record), [limit for limit in limits if not limit.is_met]

    steps = beginning.steps
    objectives = beginning.objectives
    sharpness = beginning.sharpness
    layout = _first_layout(beginning, filtering, options)
    if steps:
        analyse(layout, len(steps))
    if not options.steps:
        last = steps[-1]._replace(compliance=structure.compliance, volume=layout.volume, sharpness=sharpness)
        if options.objective is not None or not _agree(
            last, steps[-1]
        ):  # or the saved objective stays, whatever it was
            steps = [*steps[:-1], last]
            objectives = [*objectives[:-1], responses[0].value]
        yield report()
    for number in count(len(steps) + 1):
        if steps:
            sharpness = options.sharpness(number)
            layout = update.updated(layout, responses, sharpness)
        analyse(layout, number)
        step = Step(
            compliance=structure.compliance,
            volume=layout.volume,
            change=layout.change,
            sharpness=sharpness,
            iterations=structure.iterations,
            seconds=time.perf_counter() - started,
        )
        steps = [*steps, step]
        objectives = [*objectives, responses[0].value]
        yield report()
        started = time.perf_counter()


def _agree(one: Step, other: Step) -> bool:
    """Whether they show the same densities under the same loads. Compliances of 0 show nothing."""
    has_compliance = abs(one.compliance - other.compliance) < _SAME_COMPLIANCE * abs(other.compliance)
    return has_compliance and math.isclose(one.volume, other.volume)


def _first_layout(beginning: Beginning, filtering: Filter, options: Options) -> Densities:
    upload = filtering.device.upload
    if beginning.is_new and options.volume is not None:
        return Criteria(filtering, options).scaled(upload(beginning.variables), beginning.sharpness)
    asymptotes = None if beginning.asymptotes is None else upload(beginning.asymptotes)
    layout = filtering.design(upload(beginning.variables), beginning.sharpness)._replace(asymptotes=asymptotes)
    if beginning.density is None:
        return layout
    density = upload(beginning.density)
    return layout._replace(density=density, volume=filtering.space.inner(density, filtering.volumes))


def _follow(
    designs: Iterator[tuple[Design, list[DesignResponse]]],
    options: Options,
    done: int,
    callback: Callable[[Design], object] | None,
    shown: Progress,
) -> Design:
    latest = sound = None
    last = done + options.steps
    name = "objective" if callable(options.objective) else "volume" if options.minimises_volume else "compliance"
    status = None
    try:
        while status is None:
            latest, missed = next(designs)
            sound = sound if missed else latest
            number = len(latest.steps)
            shown.text = (
                f"numba-fem: {bar((number - done) / max(options.steps, 1))} step {number} of {last}, "
                f"{name} {latest.objective:.5g}, change {latest.steps[-1].change:.3f}"
            )
            answer = callback(latest) if callback else None
            status = "stopped" if answer is True or answer is np.True_ else _verdict(latest, missed, options, last)
            if status == "infeasible" and sound and number - len(sound.steps) <= _WAVERING:
                return sound.ended("out of steps")
            if status == "infeasible":
                _warn_of(missed, number, is_stuck=number < last)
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


def _verdict(design: Design, missed: list[DesignResponse], options: Options, last: int) -> str | None:
    """The status with which to end, if any."""
    number = len(design.steps)
    step = design.steps[-1]
    change = step.change * magnification(step.sharpness) if number > 1 else math.inf
    if step.sharpness != options.final_sharpness(last):
        change = math.inf
    if not missed and change < options.tolerance:
        return "converged"
    if not missed or options.is_classical:  # more steps would meet a volume alone
        return "out of steps" if number == last else None
    return "infeasible" if change < _STUCK * options.tolerance or number == last else None


def _warn_of(missed: list[DesignResponse], steps: int, is_stuck: bool) -> None:
    advice = "No change of the design helps" if is_stuck else "More steps may help, with start="
    warn(
        f"optimize has not met its limits after {counted(steps, 'step')}: "
        f"{in_words(limit.shortfall for limit in missed)}. {advice}; or else loosen them, or allow more material"
    )


def _require_memory(model: Model, cases: int) -> None:
    mesh = model.mesh.filling.box if model.mesh.filling else model.mesh
    unknowns = mesh.node_count * model.components
    needed = unknowns * (_BYTES_PER_UNKNOWN + 8 * cases) + _BYTES_PER_CELL * mesh.cell_count
    model.device.require(needed, f"optimising with {unknowns:,} unknowns")
