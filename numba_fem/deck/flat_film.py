"""A film on the flat sides of plane cells, as on a fin: it takes heat out of their whole volume."""

from dataclasses import dataclass

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.model import Model
from numba_fem.assembly.cell_values import flat_values
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.mass import Mass
from numba_fem.dofs.linked_motion import Restraint
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.host.arrays import Floats


class FlatFilm(Condition):
    """The integral of (h / t) T v over the volume. `loss` has h / t for each cell of the whole mesh."""

    field = TEMPERATURE

    def __init__(self, loss: Floats) -> None:
        self.where = None
        self._loss = loss

    def terms(self, model: Model) -> list[Term]:
        return [_HeatLoss.of(model.stiffness, flat_values(model.given, "the film", self._loss))]


@dataclass(frozen=True, eq=False, kw_only=True)
class _HeatLoss(Mass):
    def restraints(self) -> list[Restraint]:
        """It holds the temperature of each cell that it cools."""
        is_cooled = np.broadcast_to(self.parameters[0] > 0, self.mesh.cell_count)
        dofs = distinct(self.mesh.cells[is_cooled].ravel())
        return [Restraint(rows=np.arange(len(dofs)), dofs=dofs, coefficients=np.ones(len(dofs)))]
