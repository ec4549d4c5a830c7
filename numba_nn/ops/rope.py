"""Rotary position embedding: at position p, pair i of each head is turned by the angle p f_i.

(a, b) -> (a cos - b sin, a sin + b cos)
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import borrowed, require_finite
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number
from numba_nn.ops import rope_kernels
from numba_nn.ops.arguments import reals
from numba_nn.ops.broadcasting import batch_broadcast, broadcasts
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.matrix import no_entries
from numba_nn.ops.rope_kernels import Frequencies, Positions

_BASE = 10_000.0
_LAST_POSITION = 2**53  # that float64 holds exactly
_FLOAT64 = np.dtype(np.float64)
_INT64 = np.dtype(np.int64)


def rope(
    x: Any,
    heads: int = 1,
    *,
    positions: Any = 0,
    base: float | None = None,
    frequencies: Any = None,
    interleaved: bool = False,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """Rotary position embedding of x (..., tokens, width), whose heads lie side by side in the width.

    Pair i of each head is turned by the angle position * frequencies[i], which is formed in float64. Of n pairs, it is
    the entries (i, n + i) as in Llama, or (2 i, 2 i + 1) if `interleaved`. `out` may be x.

    `positions` is that of the first token, or whole numbers (..., tokens) that broadcast over the batch. The
    frequencies are base^(-i / n), with a `base` of 10,000 by default. If fewer are given than a head has pairs, they
    turn its first 2 n entries.

    >>> rope([[1, 1, 0, 0], [1, 1, 0, 0]], positions=1, base=100, dtype="float64").round(3).tolist()
    [[0.54, 0.995, 0.841, 0.1], [-0.416, 0.98, 0.909, 0.199]]
    >>> rope([[1, 2, 3, 4]], positions=[1], frequencies=[np.pi / 2], interleaved=True).round(3).tolist()
    [[-2.0, 1.0, 3.0, 4.0]]
    """
    if base is not None and frequencies is not None:
        raise InputError("pass base or frequencies, not both")
    is_offset = isinstance(positions, int | np.integer)
    options = _RopeOptions(
        heads=whole_number(heads, "heads", 1),
        offset=_checked_offset(positions) if is_offset else 0,
        base=_BASE if base is None else number(base, "base", 1),
        interleaved=bool(interleaved),
    )
    given = {
        "x": x,
        "positions": None if is_offset else _checked_positions(positions),
        "frequencies": None if frequencies is None else _checked_frequencies(frequencies),
    }
    return _ROPE(given, out, dtype, device, options)


class _RopeOptions(NamedTuple):
    heads: int
    offset: int
    base: float
    interleaved: bool


def _checked_offset(position: Any) -> int:
    if whole_number(position, "positions", 0) > _LAST_POSITION:
        raise InputError(f"positions must be at most 2^53, not {position}")
    return int(position)


def _checked_positions(positions: Any) -> Any:
    view = borrowed(positions, "positions")
    if view.size and view.dtype.kind not in "iu":
        raise InputError(f"positions must be whole numbers, not of dtype {view.dtype}")
    return positions if isinstance(view, DeviceArray) else view.astype(_INT64, copy=False)


def _checked_frequencies(frequencies: Any) -> Any:
    view = reals(borrowed(frequencies, "frequencies"), "frequencies", _FLOAT64)
    if isinstance(view, DeviceArray):
        return frequencies
    require_finite(view, "frequencies")
    return view


def _result_shape(shapes: dict[str, Shape], options: _RopeOptions) -> Shape:
    x = shapes["x"]
    if len(x) < 2:
        raise InputError(f"x must have shape (..., tokens, width), not {x}")
    if x[-1] % (2 * options.heads):
        raise InputError(f"a width of {x[-1]} cannot be divided among {options.heads} heads of an even size")
    positions = shapes.get("positions", ())
    if positions and not (positions[-1] == x[-2] and broadcasts(positions, x[:-1])):
        raise InputError(f"positions must have one for each token, and broadcast to {x[:-1]}, but is {positions}")
    pairs = x[-1] // options.heads // 2
    frequencies = shapes.get("frequencies")
    if frequencies is not None and not (len(frequencies) == 1 and 1 <= frequencies[0] <= pairs):
        raise InputError(f"frequencies must have shape ({pairs},), or fewer entries, not {frequencies}")
    return x


def _launch(plan: CallPlan, options: _RopeOptions) -> Launch:
    shapes = plan.shapes
    x = shapes["x"]
    size = x[-1] // options.heads
    positions = Positions(
        values=plan.late("positions") if "positions" in shapes else no_entries(_INT64),
        batch=batch_broadcast("positions", shapes.get("positions", ()), x[:-1], len(x) - 2),
        tokens=x[-2],
        offset=options.offset,
        per_token=int(bool(shapes.get("positions"))),
    )
    frequencies = Frequencies(
        values=plan.late("frequencies") if "frequencies" in shapes else no_entries(_FLOAT64),
        pairs=shapes.get("frequencies", (size // 2,))[0],
        decay=np.float64(2 * math.log(options.base) / size),
    )
    out = plan.given("out")
    source = out._replace(values=plan.flat("x").values)
    return rope_kernels.launch(plan.device, source, size, positions, frequencies, options.interleaved, out)


_UNCONVERTED = "positions", "frequencies"
_ROPE = Operation(_result_shape, _launch, in_place=("x",), optional=_UNCONVERTED, indices=_UNCONVERTED)
