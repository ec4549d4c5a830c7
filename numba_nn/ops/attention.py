"""Multi-head attention: softmax(scale Q K^T + causal mask) V for each head."""

import math
from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.ops import attention_cpu, attention_plain, attention_tensor
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.matrix import Matrix, items_per_chunk


def attention(
    q: Any,
    k: Any,
    v: Any,
    heads: int = 1,
    *,
    causal: bool = True,
    scale: float | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """softmax(scale q k^T) v for each head, where q is (..., queries, width), and k and v are (..., keys, width).

    The heads lie side by side in the width, and `scale` is by default 1 / sqrt(width / heads). If `causal`, the queries
    are the last of the keys' tokens, and each sees the keys up to its own. The result has the shape of q.

    >>> attention([[0], [0], [0]], [[1], [2], [3]], [[6], [0], [0]]).tolist()
    [[6.0], [3.0], [2.0]]
    """
    heads = whole_number(heads, "heads", 1)
    if scale is not None:
        scale = number(scale, "scale", 0, above=True)
    return _ATTENTION({"q": q, "k": k, "v": v}, out, dtype, device, heads, bool(causal), scale)


def _result_shape(shapes: dict[str, Shape], heads: int, causal: bool, scale: float | None) -> Shape:
    q, k, v = shapes.values()
    if len(q) < 2:
        raise InputError(f"q must have shape (..., queries, width), not {q}")
    if len(k) != len(q) or k[:-2] != q[:-2] or k[-1] != q[-1]:
        raise InputError(f"k must have shape ({', '.join(map(str, [*q[:-2], 'keys', q[-1]]))}) for a q of {q}, not {k}")
    if v != k:
        raise InputError(f"v must have the shape of k, {k}, not {v}")
    if q[-1] % heads:
        raise InputError(f"a width of {q[-1]} cannot be divided among {heads} heads")
    if k[-2] < (q[-2] if causal else min(q[-2], 1)):
        raise InputError(f"there are {q[-2]} queries but {k[-2]} keys, so the first query would see no key")
    return q


def _launch(plan: CallPlan, heads: int, causal: bool, scale: float | None) -> Launch:
    *_, queries, width = plan.shapes["q"]
    keys = plan.shapes["k"][-2]
    head_size = width // heads
    heads_are_aligned = head_size % items_per_chunk(plan.dtype) == 0

    def by_heads(matrix: Matrix) -> Matrix:
        return matrix if heads_are_aligned else matrix._replace(aligned=0)

    operands = AttentionOperands(
        q=by_heads(plan.operand("q")),
        k=by_heads(plan.operand("k")),
        v=by_heads(plan.operand("v")),
        out=by_heads(plan.given("out")),
        heads=heads,
        head_size=head_size,
        queries=queries,
        keys=keys,
        visible=keys - queries + 1 if causal else keys,
        scale=computed_in(plan.dtype).type(scale or 1 / math.sqrt(head_size)),
    )
    return launch(plan.device, operands)


_ATTENTION = Operation(_result_shape, _launch)


def launch(device: Device, operands: AttentionOperands) -> Launch:
    """Binds the kernel for this device. A matrix counts as aligned only if each of its heads is."""
    on_gpu = attention_tensor if attention_tensor.suits(device, operands) else attention_plain
    return device.pick(attention_cpu.launch, on_gpu.launch)(device, operands)
