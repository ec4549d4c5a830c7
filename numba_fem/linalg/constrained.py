"""Eliminating prescribed unknowns, symmetrically and without renumbering."""

from numba_fem.linalg.operator import Operator
from numba_fem.runtime.device import Device
from numba_fem.runtime.jit import Array
from numba_fem.runtime.kernel import ForEach, Late


class Constrained:
    """The operator on the free unknowns. Its vectors keep their full size, with zeros at the indices `held`."""

    def __init__(self, whole: Operator, held: Array) -> None:
        self.whole, self.held = whole, held
        self._clear = whole.device.bind(_clear, held.size, held, Late(whole.shape[0], whole.dtype))

    def apply(self, x: Array, out: Array) -> None:
        self.whole.program(x, out)
        self.clear_held(out)

    def clear_held(self, vector: Array) -> None:
        self._clear((vector,))


def clear_at(device: Device, indices: Array, vector: Array) -> None:
    device.run(_clear, indices.size, indices, vector)


@ForEach
def _clear(item: int, indices: Array, vector: Array) -> None:
    vector[indices[item]] = 0
