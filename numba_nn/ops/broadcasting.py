"""NumPy's broadcasting, for the masks and positions that kernels read where they lie."""

import math
from typing import NamedTuple

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import jitable, wide_divide
from numba_nn.ops.calls import Shape


class BatchBroadcast(NamedTuple):
    """How the sequences of a batch share the entries of a contiguous array."""

    repeats: int  # consecutive sequences that have the same entries
    period: int  # steps, after which the array starts again
    step: int  # entries


def broadcasts(shape: Shape, target: Shape) -> bool:
    """Tells whether an array of this shape broadcasts to the target's."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(count in (1, wanted) for count, wanted in pairs)


def batch_broadcast(name: str, shape: Shape, target: Shape, batch_axes: int) -> BatchBroadcast:
    """Describes the broadcast of an array along the first `batch_axes` axes of the target."""
    shape = (1,) * (len(target) - len(shape)) + shape
    own_axes = [axis for axis in range(batch_axes) if shape[axis] > 1]
    own = slice(min(own_axes, default=0), max(own_axes, default=-1) + 1)
    if shape[own] != target[own]:
        wanted = target[:batch_axes] + shape[batch_axes:]
        raise InputError(f"{name} is broadcast between two of its batch axes: pass a copy of shape {wanted}")
    return BatchBroadcast(
        repeats=math.prod(target[own.stop : batch_axes]),
        period=math.prod(shape[own]),
        step=math.prod(shape[batch_axes:]),
    )


@jitable
def start_of_sequence(batch: BatchBroadcast, sequence: int) -> int:
    """Returns where a sequence's entries start."""
    return wide_divide(wide_divide(sequence, batch.repeats)[0], batch.period)[1] * batch.step
