"""Root mean square normalisation along the last axis: y = x / sqrt(mean(x^2) + eps) * weight."""

from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.scalars import number
from numba_nn.ops.layer_norm import NORMALISATION


def rms_norm(
    x: Any,
    weight: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """x / sqrt(mean(x^2) + eps) * weight, for x of shape (..., width) and a weight (width,).

    `out` may be x.

    >>> rms_norm([[1, 5], [0, 0]], [2, 4], eps=3).tolist()
    [[0.5, 5.0], [0.0, 0.0]]
    """
    return NORMALISATION({"x": x, "weight": weight}, out, dtype, device, number(eps, "eps", 0), False)
