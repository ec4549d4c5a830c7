"""Multi-head attention: softmax(scale Q K^T + mask) V for each head."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.reals import computed_in
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.ops import attention_cpu, attention_plain, attention_tensor
from numba_nn.ops.attention_mask import AttentionMask, broadcast_mask, checked_mask
from numba_nn.ops.broadcasting import broadcasts
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.heads import AttentionOperands
from numba_nn.ops.matrix import Matrix, items_per_chunk, no_entries


def attention(
    q: Any,
    k: Any,
    v: Any,
    heads: int = 1,
    *,
    kv_heads: int | None = None,
    mask: Any = None,
    causal: bool = True,
    scale: float | None = None,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """softmax(scale q k^T + mask) v for each head, for q (..., queries, width), and k and v (..., keys, width).

    The heads lie side by side in the width, and `scale` is by default 1 / sqrt(width / heads). If `causal`, the queries
    are the last of the keys' tokens, and each sees the keys up to its own. The result has the shape of q.

    >>> attention([[0], [0], [0]], [[1], [2], [3]], [[6], [0], [0]]).tolist()
    [[6.0], [3.0], [2.0]]

    k and v may be narrower, with `kv_heads` heads: by default as many as their width holds. Each then serves
    heads / kv_heads consecutive heads of q.

    `mask` broadcasts to (..., heads, queries, keys), and applies as well as `causal`. It holds booleans, True where a
    query sees a key, or reals that are added to the scores. A key that False or -inf hides may hold anything, NaN
    included, and a query that sees no key gives zeros.

    >>> attention([[0, 0]], [[1], [2], [3]], [[6], [np.nan], [2]], heads=2, mask=[True, False, True]).tolist()
    [[4.0, 4.0]]
    """
    heads = whole_number(heads, "heads", 1)
    if kv_heads is not None:
        kv_heads = whole_number(kv_heads, "kv_heads", 1)
    if scale is not None:
        scale = number(scale, "scale", 0, above=True)
    mask_shape = None
    if mask is not None:
        mask, mask_shape = checked_mask(mask)
    options = _AttentionOptions(heads=heads, kv_heads=kv_heads, causal=bool(causal), scale=scale, mask_shape=mask_shape)
    return _ATTENTION({"q": q, "k": k, "v": v, "mask": mask}, out, dtype, device, options)


class _AttentionOptions(NamedTuple):
    heads: int
    kv_heads: int | None
    causal: bool
    scale: float | None
    mask_shape: Shape | None  # as it was given


def _result_shape(shapes: dict[str, Shape], options: _AttentionOptions) -> Shape:
    q, k, v = shapes["q"], shapes["k"], shapes["v"]
    heads = options.heads
    if len(q) < 2:
        raise InputError(f"q must have shape (..., queries, width), not {q}")
    if q[-1] % heads:
        raise InputError(f"a width of {q[-1]} cannot be divided among {heads} heads")
    kv_heads = options.kv_heads or _kv_heads_in(q, k, heads)
    if heads % kv_heads:
        raise InputError(f"{heads} heads of q cannot be divided among {kv_heads} heads of k and v")
    width = q[-1] // heads * kv_heads
    if len(k) != len(q) or k[:-2] != q[:-2] or k[-1] != width:
        raise InputError(f"k must have shape ({', '.join(map(str, [*q[:-2], 'keys', width]))}) for a q of {q}, not {k}")
    if v != k:
        raise InputError(f"v must have the shape of k, {k}, not {v}")
    if k[-2] < (q[-2] if options.causal else min(q[-2], 1)):
        raise InputError(f"there are {q[-2]} queries but {k[-2]} keys, so the first query would see no key")
    scores = _shape_of_scores(q, k, heads)
    if options.mask_shape is not None and not broadcasts(options.mask_shape, scores):
        raise InputError(f"mask must broadcast to (..., heads, queries, keys) = {scores}, but is {options.mask_shape}")
    return q


def _kv_heads_in(q: Shape, k: Shape, heads: int) -> int:
    """Returns how many heads the width of k holds, or `heads` if that is no whole number."""
    size = q[-1] // heads
    return k[-1] // size if k and 0 < size <= k[-1] and k[-1] % size == 0 else heads


def _shape_of_scores(q: Shape, k: Shape, heads: int) -> Shape:
    return *q[:-2], heads, q[-2], k[-2]


def _launch(plan: CallPlan, options: _AttentionOptions) -> Launch:
    q, k = plan.shapes["q"], plan.shapes["k"]
    queries = q[-2]
    keys = k[-2]
    head_size = q[-1] // options.heads
    heads_are_aligned = head_size % items_per_chunk(plan.dtype) == 0

    def by_heads(matrix: Matrix) -> Matrix:
        return matrix if heads_are_aligned else matrix._replace(aligned=0)

    operands = AttentionOperands(
        q=by_heads(plan.operand("q")),
        k=by_heads(plan.operand("k")),
        v=by_heads(plan.operand("v")),
        out=by_heads(plan.given("out")),
        heads=options.heads,
        kv_heads=k[-1] // head_size,
        head_size=head_size,
        queries=queries,
        keys=keys,
        visible=keys - queries + 1 if options.causal else keys,
        scale=computed_in(plan.dtype).type(options.scale or 1 / math.sqrt(head_size)),
        windows=no_entries(np.dtype(np.int64)),
    )
    if "mask" not in plan.shapes:
        return launch(plan.device, operands)
    mask = broadcast_mask(plan.late("mask"), plan.shapes["mask"], _shape_of_scores(q, k, options.heads))
    attend = launch(plan.device, operands, mask)
    if not attention_tensor.suits(plan.device, operands):
        return attend
    plan.launches.append(attend)  # tensor cores multiply hidden values too, and 0 times NaN is NaN
    return attention_plain.launch(plan.device, operands, mask, mends=True)


_ATTENTION = Operation(_result_shape, _launch, optional=("mask",), indices=("mask",))


def launch(device: Device, operands: AttentionOperands, mask: AttentionMask | None = None) -> Launch:
    """Binds the kernel for this device. A matrix counts as aligned only if each of its heads is."""
    on_gpu = attention_tensor if attention_tensor.suits(device, operands) else attention_plain
    return device.pick(attention_cpu.launch, on_gpu.launch)(device, operands, mask)
