"""The error of a nonlinear step that has stopped short: how far it came, why, and where."""

import numpy as np

from numba_fem.analysis.model import Model
from numba_fem.analysis.nonlinear.load_control import CRAWLS, SNAPS, TOO_MANY
from numba_fem.analysis.nonlinear.path import Path
from numba_fem.analysis.nonlinear.step import Incrementation
from numba_fem.runtime.errors import ConvergenceError, first_line
from numba_fem.runtime.host.arrays import Floats
from numba_fem.solvers.divergence import Diverged

_FAR = 5  # times the size of the mesh


class Interrupted(ConvergenceError, KeyboardInterrupt):
    """Ctrl-C has stopped a nonlinear solve."""


def stopped(model: Model, path: Path, rules: Incrementation, failure: Diverged) -> ConvergenceError:
    reached = f"no convergence beyond {_share(path.time)} of the load"
    if path.time < path.peak:
        reached = f"the load has peaked at {_share(path.peak)}, and its path is lost at {_share(path.time)}"
    if failure.is_at_a_cell:
        cause = f"{_cell(model, failure)} {failure.cause}"
    else:
        cause = f"{failure.cause}, and {_busiest_node(model, path)}"
    advice = _advice(path, rules, failure)
    return ConvergenceError(f"{reached}: {cause}. {advice}{_doubt_of_units(model, path)}", path.residuals)


def interrupted(path: Path) -> ConvergenceError:
    return Interrupted(f"interrupted at {_share(path.time)} of the load", path.residuals)


def halted(path: Path, error: Exception) -> ConvergenceError:
    return ConvergenceError(f"stopped at {_share(path.time)} of the load: {first_line(error)}", path.residuals)


def _advice(path: Path, rules: Incrementation, failure: Diverged) -> str:
    wording = rules.wording
    if failure.cause == TOO_MANY:
        return f"{wording.limit} is {rules.most:,}"
    if rules.is_fixed:
        return f"{wording.fixed}, and smaller ones may succeed"
    if failure.cause == CRAWLS:
        return "Look for buckling, a law at the end of its range, or too coarse a mesh"
    has_snapped = failure.cause == SNAPS
    may_be_a_limit = has_snapped or not (failure.is_at_a_cell or rules.is_by_arc_length)
    if may_be_a_limit and path.newton.space.norm(path.form.external) != 0:
        by_arc = f", or go on with {wording.arc_length}" if wording.arc_length else ""
        return f"That may be the most that the body can carry: prescribe a displacement{by_arc}"
    if has_snapped and wording.arc_length:
        return f"Go on with {wording.arc_length}"
    return "Smaller increments do not help"


def _doubt_of_units(model: Model, path: Path) -> str:
    """A further sentence, if the supports are to move very far."""
    mesh = model.given
    held = path.constraints.dirichlet.indices
    values = path.loads_at(1.0).eliminated_values[: len(held)][held < mesh.node_count * model.components]
    points = mesh.coordinates(np.arange(mesh.node_count))
    own = np.abs(values).max(initial=0), points.min(axis=0, initial=np.inf), points.max(axis=0, initial=-np.inf)
    motions, lows, highs = zip(*mesh.communicator.allgather(own), strict=True)
    motion = max(motions)
    size = (np.max(highs, axis=0) - np.min(lows, axis=0)).max()
    if motion <= _FAR * size:
        return ""
    return (
        f". A support is to move by {motion:.3g}, which is {motion / size:.3g} times the mesh's size: check the units"
    )


def _share(factor: float) -> str:
    return f"{100 * factor:.5g}%"


def _position(point: Floats) -> str:
    return f"({', '.join(f'{coordinate:.6g}' for coordinate in point)})"


def _cell(model: Model, failure: Diverged) -> str:
    mesh = model.given
    name = None
    if failure.fault:
        cells = np.array([failure.fault.cell])
        centre = mesh.coordinates(np.unique(mesh.corner_nodes(cells))).mean(axis=0)
        name = f"cell {mesh.cell_labels(cells)[0]} at {_position(centre)}"
    return next(found for found in mesh.communicator.allgather(name) if found)


def _busiest_node(model: Model, path: Path) -> str:
    """That which moved most in the last increment or, before any, that which is most out of balance."""
    mesh = model.given
    vector = path.chord[: path.form.size] if path.last else path.newton.residual
    sizes = np.abs(path.device.download(vector)).reshape(-1, model.components)[: mesh.node_count].sum(axis=1)
    found = -1.0, ""
    if len(sizes):
        nodes = np.array([np.nan_to_num(sizes).argmax()])
        found = float(sizes[nodes[0]]), f"node {mesh.node_labels(nodes)[0]} at {_position(mesh.coordinates(nodes)[0])}"
    _, node = max(mesh.communicator.allgather(found))
    return f"{node} moves fastest" if path.last else f"{node} is furthest from balance"
