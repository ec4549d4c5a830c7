"""Whether a design can have the volume that is asked for, and whether it does in the end."""

import numpy as np

from numba_fem.analysis.design.design import Design
from numba_fem.analysis.design.filtering import Filter
from numba_fem.analysis.design.options import Options
from numba_fem.analysis.design.regions import FREE, SOLID, VOID
from numba_fem.analysis.design.responses import SLACK
from numba_fem.analysis.design.task import Task
from numba_fem.runtime.errors import InputError, counted, warn

_ROUNDING = 1e-12


def require_reachable(task: Task, filtering: Filter, options: Options, last_step: int) -> None:
    """The volume grows with each variable, so its bounds are where all the free ones are 0, and 1."""
    if options.volume is None or not options.steps:
        return
    solid, void = (float(task.volumes.sum(where=task.kinds == kind)) for kind in (SOLID, VOID))
    if not (solid or void):
        return

    def volume_with(*full: int) -> float:
        variables = filtering.device.upload(np.isin(task.kinds, full).astype(np.float64))
        return filtering.design(variables, options.final_sharpness(last_step)).volume

    least = volume_with(SOLID)
    largest = volume_with(SOLID, FREE)
    if least + _ROUNDING < options.volume < largest - _ROUNDING:
        return
    message = (
        f"volume is {options.volume:g} of the whole mesh, but {solid:.4g} of that is kept solid and {void:.4g} void, "
        f"so it must lie between {solid:.4g} and {1 - void:.4g}"
    )
    if least - solid > _ROUNDING or 1 - void - largest > _ROUNDING:
        message += (
            f", and between {least:.4g} and {largest:.4g} since the filter spreads those cells. "
            "They spread less with a smaller radius or a sharper projection"
        )
    raise InputError(message)


def warn_if_missed(design: Design, task: Task, options: Options) -> None:
    """Less than the volume is a miss only where all material helps."""
    if options.volume is None or design.status in ("infeasible", "interrupted"):  # which have their own warnings
        return
    excess = design.volume / options.volume - 1
    if excess > SLACK or (excess < -SLACK and options.is_classical and not task.has_weight):
        warn(
            f"the design's volume is {design.volume:.4g} after {counted(len(design.steps), 'step')}, "
            f"and not yet {options.volume:g}: take more steps, with start="
        )
