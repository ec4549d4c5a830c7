"""Clusters: consecutive blocks that run at the same time, and can write to each other's shared memory.

A block's rank is its index in its cluster. It must not end while another may still write to it. Clusters need
compute capability 9.0.
"""

import re
from typing import Any

from llvmlite import ir
from numba import types

from numba_fem.runtime.lang.bulk_copies import BARRIER_BYTES, on_barrier
from numba_fem.runtime.lang.chunks import shared_address
from numba_fem.runtime.lang.fetching import statement
from numba_fem.runtime.lang.jit import Array, Real, emitted
from numba_fem.runtime.lang.reals import ptx

_SIZE = re.compile(r"// a cluster of (\d+)")
_ONLY_COMPILED = "clusters exist only in compiled GPU kernels"


def _arrive_in_cluster(blocks: Any) -> Any:
    if not isinstance(blocks, types.IntegerLiteral):
        return None
    fence = "fence.mbarrier_init.release.cluster;"
    return statement(f"{fence} barrier.cluster.arrive.relaxed; // a cluster of {blocks.literal_value}")


@emitted(_arrive_in_cluster)
def arrive_in_cluster(blocks: int) -> None:
    """The first half of a barrier of all the cluster's threads. It shows them this thread's new mbarriers, but no data.

    The call makes the kernel run in clusters of so many `blocks`, a constant that must divide the grid.
    """
    raise TypeError(_ONLY_COMPILED)


@emitted(lambda: statement("barrier.cluster.wait;"))
def await_cluster() -> None:
    """Waits until all the cluster's threads have arrived."""
    raise TypeError(_ONLY_COMPILED)


def with_cluster_size(code: str) -> str:
    """States the size in the kernel's PTX, so that a launch need not."""
    size = _SIZE.search(code)
    return code.replace(".maxntid", f".explicitcluster\n.reqnctapercluster {size[1]}\n.maxntid") if size else code


_REMOTE_ARRIVAL = "mapa.shared::cluster.u32 there, $0, $1; mbarrier.arrive.shared::cluster.b64 _, [there];"


@emitted(on_barrier(f"{{ .reg .u32 there; {_REMOTE_ARRIVAL} }}"))
def arrive_at(shared: Array, barrier: int, rank: int) -> None:
    """Arrives at the barrier of the block with this rank."""
    raise TypeError(_ONLY_COMPILED)


def _send(shared: Any, _: Any, real: Any, __: Any, kind: Any) -> Any:
    bits = real.bitwidth
    text = f"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.f{bits} [$0], $1, [$2];"
    registers = "r,f,r,~{memory}" if bits == 32 else "r,d,r,~{memory}"

    def emit(context: Any, builder: Any, room: Any, index: Any, value: Any, barrier: Any, rank: Any) -> None:
        def remote(at: Any, nbytes: int) -> Any:
            own = shared_address(context, builder, room, shared, at, nbytes)
            block = context.cast(builder, rank, kind, types.uint32)
            return ptx(builder, own.type, "mapa.shared::cluster.u32 $0, $1, $2;", "=r,r,r", own, block)

        operands = remote(index, bits // 8), value, remote(barrier, BARRIER_BYTES)
        ptx(builder, ir.VoidType(), text, registers, *operands, side_effect=True)

    return types.void, emit


@emitted(_send)
def send(shared: Array, index: int, value: Real, barrier: int, rank: int) -> None:
    """Starts shared[index] = value in the block with this rank. That block's barrier counts the bytes."""
    raise TypeError(_ONLY_COMPILED)
