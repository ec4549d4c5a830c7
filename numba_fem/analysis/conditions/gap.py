"""The condition that marks touching bodies as separate on purpose."""

from numba_fem.analysis.conditions.condition import Condition, Place
from numba_fem.analysis.model import Model
from numba_fem.runtime.host.arrays import Ints


class Gap(Condition):
    """Among the supports, says that bodies which touch are meant to pass no force and no heat to each other.

    `where` is nodes, faces or a set on either side of the gap; by default it is everywhere. Without a `Gap`, bodies
    that touch with nothing joining them are refused. It is not contact: they may move through each other.

    >>> everywhere, at_the_cut = Gap(), Gap("cut")
    """

    prescribes = True  # it goes with the supports, though it has no Dirichlet values
    suits_any_material = True

    def __init__(self, where: Place | None = None) -> None:
        self.where = None
        if where is not None:
            super().__init__(where)

    def nodes(self, model: Model) -> Ints | None:
        """The nodes at the gap, or None if it is everywhere."""
        model.mesh.communicator.require_same("whether a Gap is everywhere", self.where is None)
        return None if self.where is None else self._nodes(model)
