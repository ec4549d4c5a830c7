"""The embedding lookup: h = table[tokens] + positions."""

from functools import cache
from typing import Any

from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.device.interop import borrowed
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.access import load
from numba_fem.runtime.lang.jit import Array, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import load_real, store_real
from numba_nn.ops.arguments import token_ids
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.matrix import Matrix, absent
from numba_nn.ops.weights import EntryReader, Weights, entry_reader


def embed(
    tokens: Any,
    table: Any,
    positions: Any = None,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
) -> Any:
    """table[tokens] + positions[:length], for ids (..., length), a table (vocabulary, width) and (context, width).

    The result is (..., length, width), an array of the kind of `table`. The ids are checked on the host first. For
    tokens that follow n others, pass positions[n:].

    >>> embed([1, 1], [[0, 0], [1, 2]], [[10, 10], [20, 20], [30, 30]]).tolist()
    [[11.0, 12.0], [21.0, 22.0]]
    """
    shape = tuple(borrowed(table, "table").shape)
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"table must be a matrix (vocabulary, width), but its shape is {shape}")
    return _EMBED({"table": table, "tokens": token_ids(tokens, shape[0]), "positions": positions}, out, dtype, device)


def _result_shape(shapes: dict[str, Shape]) -> Shape:
    width = shapes["table"][1]
    length = (shapes["tokens"] or (1,))[-1]
    shape = shapes.get("positions", (length, width))
    if shape[1:] != (width,):
        raise InputError(f"positions must have shape (context, {width}), not {shape}")
    if length > shape[0]:
        raise InputError(f"there are {length} tokens in a row, but only {shape[0]} positions")
    return *shapes["tokens"], width


def _launch(plan: CallPlan) -> Launch:
    table = plan.operand("table")
    length = (plan.shapes["tokens"] or (1,))[-1]
    positions = plan.operand("positions") if "positions" in plan.shapes else absent(table)
    return launch(plan.device, plan.late("tokens"), table, positions, plan.given("out"), length)


_EMBED = Operation(_result_shape, _launch, optional=("positions",), indices=("tokens",))


def launch(device: Device, tokens: Array, table: Weights, positions: Matrix, out: Matrix, length: int) -> Launch:
    """Binds the lookup. Row r is at position r % length; if `length` is 0, positions follow the ids in `tokens`."""
    kernel = _kernel(entry_reader(table), device.pick(True, False))
    items = device.pick(out.rows, out.rows * out.columns)
    return device.bind(kernel, items, tokens, table, positions, out, length)


@cache
def _kernel(entry: EntryReader, row_per_item: bool) -> ForEach:
    def look_up(item: int, tokens: Array, table: Any, positions: Matrix, out: Matrix, length: int) -> None:
        row, first = (item, 0) if row_per_item else wide_divide(item, out.columns)
        token = load(tokens, row, 1)[0]
        position = wide_divide(row, length)[1] if length else load(tokens, out.rows + row, 1)[0]
        for column in range(first, out.columns if row_per_item else first + 1):
            value = entry(table, token, column)
            if positions.columns:
                value += load_real(positions.values, position * positions.stride + column)
            store_real(out.values, row * out.stride + column, value)

    return ForEach(look_up, threaded=False)
