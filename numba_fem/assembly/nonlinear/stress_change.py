"""The change of stress that a small motion causes, by the tangent of a nonlinear solid."""

from collections.abc import Iterator

import numpy as np

from numba_fem.assembly.nonlinear.form import NonlinearForm
from numba_fem.elements.cell_types import filled_out
from numba_fem.linalg.vectors import add_multiple, copying, duplicate
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array

_STEP = 1e-4  # of a cell's size. H is linear in u, but for a projected change of volume.
_TO_VOIGT = [0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]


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

    def gradients(share: float) -> Iterator[Floats]:
        add_multiple(device, form.unknowns, share, step)
        for _, batch in form.solid.batches(with_law=False):
            yield np.array(device.download(batch.H)).reshape(-1, 3, 3)
        copying(device, state, form.unknowns)()

    ahead = list(gradients(size))
    changes = [(H_ahead - H) / (2 * size) for H_ahead, H in zip(ahead, gradients(-size), strict=True)]

    points = max((len(block.reference.rule.weights) for block in solid.blocks), default=1)
    stresses = np.zeros((solid.mesh.cell_count, points, 6))
    for (block, batch), dH in zip(form.solid.batches(with_law=True), changes, strict=True):
        H, P = (device.download(array).reshape(-1, 3, 3) for array in (batch.H, batch.P))
        dP = (device.download(batch.A).reshape(-1, 9, 9) @ dH.reshape(-1, 9, 1)).reshape(-1, 3, 3)
        inverse = np.linalg.inv(np.eye(3) + H * is_displaced)
        dS = inverse @ (dP - dH @ inverse @ P)
        symmetric = ((dS + dS.mT) / 2)[:, *_TO_VOIGT].reshape(-1, block.points, 6)
        cells = np.arange(solid.mesh.cell_count)[block.cells][device.download(batch.cells)]
        stresses[cells] = filled_out(symmetric, points)
    return stresses
