"""Hopper's products on tensor cores: `wgmma` in float16 or bfloat16, summed in float32.

A warpgroup is four consecutive warps. It starts a product of two boxes in shared memory, and awaits the sums later.
"""

from typing import Any

from llvmlite import ir

from numba_fem.runtime.lang.box_copies import BOX_ALIGNMENT, LINE_BYTES
from numba_fem.runtime.lang.chunks import CHUNK_BYTES, shared_address
from numba_fem.runtime.lang.fetching import statement
from numba_fem.runtime.lang.jit import Array, Vec, emitted
from numba_fem.runtime.lang.reals import HALVES, ptx
from numba_fem.runtime.lang.vec import pack, unpack

WARPGROUPS = (9, 0)  # the only compute capability that has them
GROUP_THREADS = 128
GROUP_ROWS = 64

_STEP_CHUNKS = 2  # of each row, that one instruction takes
_SWIZZLED_BOX = 1 << 62 | BOX_ALIGNMENT // CHUNK_BYTES << 32 | 1 << 16  # a descriptor, but for its first chunk
_ADDRESS_BITS = (1 << 18) - 1
_LONG = ir.IntType(64)
_ONLY_COMPILED = "warpgroups exist only in compiled GPU kernels"


def with_own_target(code: str) -> str:
    """Marks PTX that has such products as being for Hopper alone."""
    return code.replace(".target sm_90\n", ".target sm_90a\n") if "wgmma." in code else code


def _on_sums(builder: Any, text: str, sums: list[Any], *descriptors: Any) -> Any:
    """Emits PTX that updates the sums in place. They are its first operands, and the descriptors follow."""
    count = len(sums)
    constraints = ["=f"] * count + ["l"] * len(descriptors) + [*map(str, range(count)), "~{memory}"]
    result = ir.LiteralStructType([ir.FloatType()] * count)
    updated = ptx(builder, result, text, ",".join(constraints), *descriptors, *sums, side_effect=True)
    return pack(builder, [builder.extract_value(updated, index) for index in range(count)])


def _start_products(sums: Any, shared: Any, _: Any, __: Any, like: Any) -> Any:
    count = sums.width
    half = HALVES[like.dtype]
    shape = f"m64n{2 * count}k16.f32.{half}.{half}"
    registers = ", ".join(f"${index}" for index in range(count))
    offsets = range(0, LINE_BYTES // CHUNK_BYTES, _STEP_CHUNKS)
    steps = [
        f"wgmma.mma_async.sync.aligned.{shape} {{{registers}}}, ${left}, ${left + 1}, 1, 1, 1, 0, 0;"
        for left in range(count, count + 2 * len(offsets), 2)
    ]
    text = " ".join(["wgmma.fence.sync.aligned;", *steps, "wgmma.commit_group.sync.aligned;"])

    def emit(context: Any, builder: Any, packed: Any, room: Any, left: Any, right: Any, _: Any) -> Any:
        def descriptor(line: Any, offset: int) -> Any:
            address = shared_address(context, builder, room, shared, line, LINE_BYTES)
            chunk = builder.udiv(builder.and_(address, address.type(_ADDRESS_BITS)), address.type(CHUNK_BYTES))
            return builder.or_(builder.zext(builder.add(chunk, chunk.type(offset)), _LONG), _LONG(_SWIZZLED_BOX))

        descriptors = [descriptor(line, offset) for offset in offsets for line in (left, right)]
        return _on_sums(builder, text, unpack(builder, packed), *descriptors)

    return sums, emit


@emitted(_start_products)
def start_products(sums: Vec, shared: Array, left: int, right: int, like: Array) -> Vec:
    """Starts to add the dot product of each of 64 lines from `left` on with each of 2 len(sums) lines from `right` on.

    Each warp has 16 left lines. The sums of its lane 4 g + t come in fours, one for each 8 right lines: the left lines
    g and g + 8 by the right lines 2 t and 2 t + 1. They go on to this function, or to `finished_sums`.
    """
    raise TypeError(_ONLY_COMPILED)


@emitted(lambda: statement("wgmma.wait_group.sync.aligned 1;"))
def await_earlier_products() -> None:
    """Waits for all of the warp's products but those that it started last."""
    raise TypeError(_ONLY_COMPILED)


def _finished_sums(sums: Any) -> Any:
    def emit(context: Any, builder: Any, packed: Any) -> Any:
        return _on_sums(builder, "wgmma.wait_group.sync.aligned 0;", unpack(builder, packed))

    return sums, emit


@emitted(_finished_sums)
def finished_sums(sums: Vec) -> Vec:
    """Waits for all of the warp's products."""
    raise TypeError(_ONLY_COMPILED)
