"""The conditions by which nodes and faces are selected: a set's name, planes, or a function of the points."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.mesh.faces import Mask
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

Where = str | Callable[[Floats], ArrayLike] | None
Planes = tuple[float | None, ...]  # the positions along x, y and z


def any_given(planes: Planes) -> bool:
    return any(position is not None for position in planes)


def answer_of(function: Callable[[Floats], ArrayLike], points: Floats) -> Mask:
    """Call a user's function of the points, and check what it gives."""
    answer = to_host(function(points))
    if answer.shape != (len(points),) or answer.dtype != np.bool_:
        raise InputError(
            f"the function must give one boolean per node, shape {(len(points),)}, "
            f"but gave {answer.dtype} of shape {answer.shape}"
        )
    return answer


def one_number(value: float, name: str) -> float:
    array = finite_numbers(value, name)
    if array.ndim:
        raise InputError(f"{name} must be one number, not {value!r}")
    return float(array)


def default_tolerance(extent: Floats, shortest_edge: float) -> float:
    """Enough for coordinates that were written with seven digits, and never enough to reach the next layer of nodes."""
    return min(1e-6 * float(np.abs(extent).max()), 0.01 * shortest_edge)


def empty_selection(kind: str, where: Where, planes: Planes, bounds: Floats) -> InputError:
    conditions = [f"{axis}={position}" for axis, position in zip("xyz", planes, strict=True) if position is not None]
    if where is not None:
        conditions.insert(0, f"set {where!r}" if isinstance(where, str) else "the function")
    spans = ", ".join(f"{axis} {low:.9g} to {high:.9g}" for axis, (low, high) in zip("xyz", bounds.T, strict=False))
    return InputError(f"empty selection: no {kind} matches {' and '.join(conditions)}; the mesh spans {spans}")
