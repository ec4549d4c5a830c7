"""Where an optimisation begins: at uniform densities, at given ones, or where an earlier one ended."""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.design import files
from numba_fem.analysis.design.design import Design, Step
from numba_fem.analysis.design.options import Options
from numba_fem.analysis.design.regions import FREE, SOLID, Region
from numba_fem.analysis.design.task import Task
from numba_fem.assembly.cell_values import flat_values
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, counted, warn
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats

Start = Design | FileName | ArrayLike | None


class Beginning(NamedTuple):
    """The variables of all cells, and the steps that led to them. A design that is only opened has `density`."""

    variables: Floats
    steps: list[Step]
    objectives: list[float]
    sharpness: float
    density: Floats | None = None
    asymptotes: Floats | None = None
    is_new: bool = False


def saved_in(start: Start, mesh: Mesh) -> files.Saved | None:
    """What `start` holds, checked, with a value for each cell of the mesh."""
    if start is None:
        return None
    if isinstance(start, Design):
        saved = start.as_saved()
    elif isinstance(start, str | os.PathLike | files.Saved):
        saved = start if isinstance(start, files.Saved) else files.read(start)
    else:
        return files.Saved(_densities(mesh, start))

    def flat(values: Any) -> Any:
        is_listed = not mesh.grid and values.size == mesh.cell_count  # a VTU's points may only look like a grid's
        return values.ravel(order="F") if is_listed else flat_values(mesh, "start", values)

    return saved._replace(
        variables=_densities(mesh, flat(saved.variables)),
        density=None if saved.density is None else _densities(mesh, flat(saved.density)),
        solid=None if saved.solid is None else flat(saved.solid).astype(np.bool_),
        void=None if saved.void is None else flat(saved.void).astype(np.bool_),
    )


def _densities(mesh: Mesh, values: ArrayLike) -> Floats:
    given = np.asarray(flat_values(mesh, "start", finite_numbers(values, "start")))
    if not -1e-6 <= given.min() <= given.max() <= 1 + 1e-6 or not given.max() > 0:
        raise InputError(
            f"start must be densities from 0 to 1, not all 0, but runs from {given.min():g} to {given.max():g}"
        )
    return given.clip(0, 1)


def kept_cells(saved: files.Saved | None, solid: Region, void: Region, steps: int) -> tuple[Region, Region]:
    """With no `steps`, those that are not given are the saved design's. A run that goes on sets them free."""
    if saved is None:
        return solid, void
    if not steps:
        return saved.solid if solid is None else solid, saved.void if void is None else void
    for name, given, earlier in ("solid", solid, saved.solid), ("void", void, saved.void):
        if given is None and earlier is not None:
            warn(
                f"start had {counted(int(earlier.sum()), 'cell')} kept {name}, which may now change: "
                f"give {name}= again, or start from the design's variables if you mean to free them"
            )
    return solid, void


def beginning_of(task: Task, saved: files.Saved | None, options: Options) -> Beginning:
    """With nothing `saved`, it is uniform. A search for the least volume begins full, where its limits are best met."""
    kinds = task.kinds
    cells = task.model.given.image_cells()

    def in_free_cells(values: Floats | float) -> Floats:
        everywhere = (kinds == SOLID).astype(np.float64)
        everywhere[cells] = np.where(kinds[cells] == FREE, values, everywhere[cells])
        return everywhere

    if saved is None:
        variables = in_free_cells(1.0 if options.volume is None and options.minimises_volume else 0.5)
        return Beginning(variables=variables, steps=[], objectives=[], sharpness=options.sharpness(1), is_new=True)

    steps = [Step(*row)._replace(iterations=int(row[4])) for row in saved.steps.tolist()]
    sharpness = steps[-1].sharpness if steps else options.sharpness(1)
    density = None
    if not options.steps and saved.settings and saved.density is not None:
        settings = options.settings(sharpness)
        if settings.of_filter == saved.settings.of_filter:
            density = in_free_cells(saved.density)
        elif settings.projection != saved.settings.projection:
            sharpness = settings.projection

    has_asymptotes = saved.asymptotes is not None and saved.asymptotes.shape == (kinds.size, 3)
    return Beginning(
        variables=in_free_cells(saved.variables),
        steps=steps,
        objectives=saved.objectives.tolist(),
        sharpness=sharpness,
        density=density,
        asymptotes=finite_numbers(saved.asymptotes, "the asymptotes of start") if has_asymptotes else None,
    )
