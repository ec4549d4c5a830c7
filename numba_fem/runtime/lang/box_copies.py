"""Bulk copies of boxes: a line of 128 bytes from each of some rows of a matrix, as a tensor map describes them.

In shared memory a box starts on a multiple of 1,024 bytes, and is swizzled: chunk c of row r lies at c ^ (r % 8). What
lies outside the matrix is read as zeros, and is not written.

A kernel's first argument is its `tensor_maps`, which the functions here name by their index.
"""

from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.bulk_copies import BARRIER_BYTES
from numba_fem.runtime.lang.chunks import shared_address
from numba_fem.runtime.lang.fetching import statement
from numba_fem.runtime.lang.jit import Array, emitted
from numba_fem.runtime.lang.reals import ptx

LINE_BYTES = 128
BOX_ALIGNMENT = 8 * LINE_BYTES
MAP_BYTES = 128
MAPS_START = 48  # a map must lie on a multiple of 64 bytes, and Hopper's arguments start 16 bytes past one

_FIRST_ARGUMENT = "first_argument_of_the_kernel"
_LONG = ir.IntType(64)
_ONLY_COMPILED = "boxes exist only in compiled GPU kernels"


def with_first_argument(code: str, entry: str) -> str:
    """Only the finished PTX has a name for the argument."""
    return code.replace(_FIRST_ARGUMENT, f"{entry}_param_0")


def _map_address(builder: Any, index: int) -> Any:
    start = ptx(builder, _LONG, f"mov.u64 $0, {_FIRST_ARGUMENT}; cvta.param.u64 $0, $0;", "=l")
    return builder.add(start, _LONG(MAPS_START + index * MAP_BYTES))


def _coordinates(context: Any, builder: Any, kind: Any, corner: Any) -> list[Any]:
    """The column, and then the row."""
    return [context.cast(builder, builder.extract_value(corner, axis), kind[axis], types.int32) for axis in (1, 0)]


def _load_box(shared: Any, _: Any, which: Any, kind: Any, __: Any, blocks: Any) -> Any:
    if not (isinstance(which, types.IntegerLiteral) and isinstance(blocks, types.IntegerLiteral)):
        return None
    copy = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
    places = "[$0], [$1, {$2, $3}], [$4]"
    ranks = (1 << blocks.literal_value) - 1
    text = f"{copy} {places};" if ranks == 1 else f"{copy}.multicast::cluster {places}, {ranks};"

    def emit(context: Any, builder: Any, room: Any, to: Any, _: Any, corner: Any, barrier: Any, __: Any) -> None:
        operands = (
            shared_address(context, builder, room, shared, to, LINE_BYTES),
            _map_address(builder, which.literal_value),
            *_coordinates(context, builder, kind, corner),
            shared_address(context, builder, room, shared, barrier, BARRIER_BYTES),
        )
        ptx(builder, ir.VoidType(), text, "r,l,r,r,r,~{memory}", *operands, side_effect=True)

    return types.void, emit


@emitted(_load_box)
def load_box(shared: Array, line: int, which: int, corner: tuple[int, int], barrier: int, blocks: int) -> None:
    """Starts to copy the box with this first row and column. `which` map and `blocks` must be constants.

    The box goes to the same line in each of the cluster's `blocks`, and each one's barrier counts all its bytes.
    """
    raise TypeError(_ONLY_COMPILED)


def _store_box(shared: Any, _: Any, which: Any, kind: Any) -> Any:
    if not isinstance(which, types.IntegerLiteral):
        return None
    copy = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [$0, {$1, $2}], [$3];"

    def emit(context: Any, builder: Any, room: Any, at: Any, _: Any, corner: Any) -> None:
        operands = (
            _map_address(builder, which.literal_value),
            *_coordinates(context, builder, kind, corner),
            shared_address(context, builder, room, shared, at, LINE_BYTES),
        )
        text = f"{copy} cp.async.bulk.commit_group;"
        ptx(builder, ir.VoidType(), text, "l,r,r,r,~{memory}", *operands, side_effect=True)

    return types.void, emit


@emitted(_store_box)
def store_box(shared: Array, line: int, which: int, corner: tuple[int, int]) -> None:
    """Starts the opposite copy. Those who wrote the box must first `show_to_copy_engine`."""
    raise TypeError(_ONLY_COMPILED)


def _await_stores(left: Any) -> Any:
    is_constant = isinstance(left, types.IntegerLiteral)
    return statement(f"cp.async.bulk.wait_group.read {left.literal_value};") if is_constant else None


@emitted(_await_stores)
def await_stores(left: int) -> None:
    """Waits until all but this thread's last `left` stores, a constant, have read their shared memory."""
    raise TypeError(_ONLY_COMPILED)
