"""The change of stress that a small motion causes, by the tangent of a nonlinear solid."""

from collections.abc import Iterator

import numpy as np

from numba_fem.assembly.nonlinear.arrays import Batch, tangent_at
from numba_fem.assembly.nonlinear.form import NonlinearForm
from numba_fem.elements.cell_types import filled_out
from numba_fem.linalg.vectors import add_multiple, copying, duplicate
from numba_fem.materials.finite_strain import inverse_transpose
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import plus_identity, to_voigt

_STEP = 1e-4  # of a cell's size. H is linear in u, but for a projected change of volume.


def stress_change(form: NonlinearForm, du: Array, is_displaced: bool) -> Floats:
    """dS = F^-1 (A : dH - dH S), as (cells, points, 6), where the form was last evaluated. `du` has its local nodes.

    F is I + H if it `is_displaced`, and otherwise I. Only dH is a difference quotient, so nothing yields.
    """
    device = form.device
    solid = form.solid.solid
    step = device.zeros(solid.unknown_count, np.float64)
    copying(device, du, step[: solid.dof_count])()
    form.solid.recover_modes(step, 0.0)
    largest = max(form.mesh.communicator.allgather(float(np.abs(device.download(du)).max(initial=0))))
    size = _STEP * form.mesh.length_unit / (largest or 1)
    state = duplicate(device, form.unknowns)

    def gradients(share: float) -> Iterator[Array]:
        add_multiple(device, form.unknowns, share, step)
        for _, batch in form.solid.batches(with_law=False):
            yield batch.H
        copying(device, state, form.unknowns)()

    changes = [duplicate(device, H) for H in gradients(size)]
    for change, H in zip(changes, gradients(-size), strict=True):
        add_multiple(device, change, -1, H)

    points = max((len(block.reference.rule.weights) for block in solid.blocks), default=1)
    stresses = np.zeros((solid.mesh.cell_count, points, 6))
    for (block, batch), change in zip(form.solid.batches(with_law=True), changes, strict=True):
        count = batch.cells.size * block.points
        out = device.empty(6 * count, np.float64)
        device.run(_change_at_point, count, batch, change, np.float64(is_displaced), out)
        cells = np.arange(solid.mesh.cell_count)[block.cells][device.download(batch.cells)]
        stresses[cells] = filled_out(device.download(out).reshape(-1, block.points, 6), points)
    return stresses / (2 * size)


@ForEach
def _change_at_point(point: int, batch: Batch, changes: Array, share_of_H: float, out: Array) -> None:
    dH = load(changes, point, 9)
    inverse = transposed(inverse_transpose(plus_identity(load(batch.H, point, 9) * share_of_H, 1.0))[0], 3)
    S = product(inverse, load(batch.P, point, 9), 3)
    dS = product(inverse, product(tangent_at(batch, point), dH, 9) - product(dH, S, 3), 3)
    store(out, point, to_voigt(dS + transposed(dS, 3)) * 0.5)
