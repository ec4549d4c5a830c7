"""Saying that bodies which touch are meant to stay apart."""

import numpy as np

from numba_fem.analysis.conditions.condition import Condition, Place
from numba_fem.analysis.model import Model
from numba_fem.dofs.dof_map import Entries
from numba_fem.runtime.host.arrays import Ints


class Gap(Condition):
    """Among the supports, says that bodies which touch are meant to pass no force and no heat to each other.

    `where` is nodes, faces or a set on either side of the gap; by default it is everywhere. Without a `Gap`, bodies
    that touch with nothing joining them are refused. It is not contact: they may move through each other.

    >>> everywhere, at_the_cut = Gap(), Gap("cut")
    """

    prescribes = True  # it goes with the supports, though it holds nothing
    suits_any_material = True

    def __init__(self, where: Place | None = None) -> None:
        self.where = None
        if where is not None:
            super().__init__(where)

    def entries(self, model: Model) -> Entries:
        return Entries(indices=np.empty(0, np.int64), values=np.empty(0))

    def nodes(self, model: Model) -> Ints | None:
        """None if it is everywhere."""
        model.mesh.communicator.require_same("whether a Gap is everywhere", self.where is None)
        return None if self.where is None else self._nodes(model)
