"""The Gaussian error linear unit: gelu(x) = x Phi(x), with Phi the standard normal distribution function."""

from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_nn.ops import elementwise
from numba_nn.ops.calls import CallPlan, Operation


def gelu(
    x: Any, *, erf: bool = False, out: Any = None, dtype: DTypeLike | None = None, device: DeviceLike = None
) -> Any:
    """GELU of each entry, in GPT-2's form with tanh, or exactly with `erf`. `out` may be x.

    >>> [round(float(gelu([-3], erf=erf)[0]), 5) for erf in (False, True)]
    [-0.00364, -0.00405]
    """
    return _GELU({"x": x}, out, dtype, device, "gelu" if erf else "gelu_tanh")


def _launch(plan: CallPlan, activation: str) -> Launch:
    return elementwise.launch(plan.device, plan.flat("x"), None, plan.flat("out"), activation)


_GELU = Operation(lambda shapes, _: shapes["x"], _launch, in_place=("x",))
