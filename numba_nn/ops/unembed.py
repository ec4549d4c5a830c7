"""The LM head: logits = x table^T."""

from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.choice import DeviceLike
from numba_nn.ops.calls import Operation
from numba_nn.ops.linear import plan_linear, result_shape


def unembed(x: Any, table: Any, *, out: Any = None, dtype: DTypeLike | None = None, device: DeviceLike = None) -> Any:
    """x @ table.T, for x of shape (..., width) and a table (vocabulary, width). Pass x[-1] for the last token alone.

    From float16 or bfloat16 the result is float32, since even float16 would round a logit of -250 to an eighth.

    >>> unembed([1, 2], [[1, 0], [0, 1], [1, 1]]).tolist()
    [1.0, 2.0, 3.0]
    """
    return _UNEMBED({"x": x, "table": table}, out, dtype, device, "table", "identity", False)


_UNEMBED = Operation(result_shape, plan_linear, widens=True)
