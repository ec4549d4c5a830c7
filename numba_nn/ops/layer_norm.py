"""Layer normalisation along the last axis: y = (x - mean) / sqrt(variance + eps) * weight + bias."""

from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number
from numba_nn.ops import layer_norm_kernels, layer_norm_long_rows
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.matrix import absent


def layer_norm(
    x: Any,
    weight: Any = None,
    bias: Any = None,
    eps: float = 1e-5,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """(x - mean) / sqrt(variance + eps) * weight + bias, for x of shape (..., width) and the others (width,).

    `out` may be x.

    >>> layer_norm([[1, 5], [7, 7]], [2, 2], [10, 20], eps=12).tolist()
    [[9.0, 21.0], [10.0, 20.0]]
    """
    return NORMALISATION({"x": x, "weight": weight, "bias": bias}, out, dtype, device, number(eps, "eps", 0), True)


def _result_shape(shapes: dict[str, Shape], eps: float, centred: bool) -> Shape:
    if not shapes["x"]:
        raise InputError("x must have at least one axis, but its shape is ()")
    for name in "weight", "bias":
        if shapes.get(name, shapes["x"][-1:]) != shapes["x"][-1:]:
            raise InputError(f"{name} must have shape {shapes['x'][-1:]} for an x of {shapes['x']}, not {shapes[name]}")
    return shapes["x"]


def _launch(plan: CallPlan, eps: float, centred: bool) -> Launch:
    x = plan.operand("x")
    weight, bias = (plan.operand(name) if name in plan.shapes else absent(x) for name in ("weight", "bias"))
    launch = plan.device.pick(layer_norm_kernels.launch, layer_norm_long_rows.launch)
    norm = layer_norm_kernels.layer_norm_weights(weight, bias, eps, centred)
    return launch(plan.device, x, norm, plan.given("out"))


NORMALISATION = Operation(_result_shape, _launch, in_place=("x",), optional=("weight", "bias"))
