"""Where an optimisation begins: at uniform densities, at given ones, or where an earlier one ended."""

import os
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.design import files
from numba_fem.analysis.design.design import Design, Step
from numba_fem.analysis.design.regions import FREE, SOLID
from numba_fem.analysis.design.task import Task
from numba_fem.assembly.cell_values import flat_values
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats

Start = Design | FileName | ArrayLike | None


class Beginning(NamedTuple):
    """The variables of all cells, and the steps that led to them."""

    variables: Floats
    steps: list[Step]
    objectives: list[float]
    asymptotes: Floats | None = None
    is_new: bool = False


def beginning_of(task: Task, start: Start, is_full: bool) -> Beginning:
    """With no `start`, it is uniform. One that `is_full` has the best chance to meet its limits at once."""
    mesh = task.model.given
    kinds = task.kinds
    variables = (kinds == SOLID).astype(np.float64)
    if start is None:
        variables[kinds == FREE] = 1.0 if is_full else 0.5
        return Beginning(variables=variables, steps=[], objectives=[], is_new=True)

    if isinstance(start, Design):
        saved = start.as_saved()
    elif isinstance(start, str | os.PathLike | files.Saved):
        saved = start if isinstance(start, files.Saved) else files.read(start)
        if not mesh.grid and saved.variables.size == mesh.cell_count:  # a VTU's points may only look like a grid's
            saved = saved._replace(variables=saved.variables.ravel(order="F"))
    else:
        saved = files.Saved(finite_numbers(start, "start"))
    given = np.asarray(flat_values(mesh, "start", finite_numbers(saved.variables, "start")))
    if not -1e-6 <= given.min() <= given.max() <= 1 + 1e-6 or not given.max() > 0:
        raise InputError(
            f"start must be densities from 0 to 1, not all 0, but runs from {given.min():g} to {given.max():g}"
        )
    cells = mesh.image_cells()
    variables[cells] = np.where(kinds[cells] == FREE, given.clip(0, 1), variables[cells])

    has_asymptotes = saved.asymptotes is not None and saved.asymptotes.shape == (kinds.size, 3)
    return Beginning(
        variables=variables,
        steps=[Step(*row)._replace(iterations=int(row[4])) for row in saved.steps.tolist()],
        objectives=saved.objectives.tolist(),
        asymptotes=finite_numbers(saved.asymptotes, "the asymptotes of start") if has_asymptotes else None,
    )
