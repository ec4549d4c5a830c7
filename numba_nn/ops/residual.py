"""The residual connection: x + y."""

from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_nn.ops import elementwise
from numba_nn.ops.calls import CallPlan, Operation, Shape


def residual(x: Any, y: Any, *, out: Any = None, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Any:
    """x + y, for two arrays of one shape. `out` may be either of them.

    >>> residual([1, 2], [10, 20]).tolist()
    [11.0, 22.0]
    """
    return _RESIDUAL({"x": x, "y": y}, out, dtype, device)


def _result_shape(shapes: dict[str, Shape]) -> Shape:
    if shapes["y"] != shapes["x"]:
        raise InputError(f"y must have the shape of x, {shapes['x']}, not {shapes['y']}")
    return shapes["x"]


def _launch(plan: CallPlan) -> Launch:
    return elementwise.launch(plan.device, plan.flat("x"), plan.flat("y"), plan.flat("out"), "identity")


_RESIDUAL = Operation(_result_shape, _launch, in_place=("x", "y"))
