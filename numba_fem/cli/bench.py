"""numba-fem bench."""

import json
import time
from argparse import Namespace
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from numba_fem.assembly.distributed import Distributed
from numba_fem.assembly.operators import assemble_matvec, matrix_free
from numba_fem.generators import box
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.element_matrix import ElementMatrix
from numba_fem.materials.material import Material
from numba_fem.mesh.part import Part
from numba_fem.parallel import mpi
from numba_fem.parallel.distribute import distribute
from numba_fem.parallel.owners import METHODS
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.parser import Parser

NAME = "bench"
HELP = """Time the distributed product on every rank.

Start it with mpiexec -n RANKS. It times K x on cubes, with the messages and the kernels also apart, and fails if a
product differs from the serial one."""
EXAMPLES = ["", "--sizes 40 80 --partition metis --json"]

FORMAT = 1

# Each operator's material, precision and tolerance. The mock gives each corner a tenth of the sum over its cell.
OPERATORS: dict[str, tuple[Material, str, float]] = {
    "mock": (ElementMatrix(np.kron(np.full((8, 8), 0.1), np.eye(3))), "float32", 2e-5),
    "elasticity": (Elastic(1000, 0.3), "float64", 1e-12),
}
_WARM_UP = 10
_TIMED = 31


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add("--sizes", nargs="+", type=int, default=(30, 50, 70), metavar="N", help="nodes on an edge (default: 30 50 70)")
    add("--partition", choices=METHODS, default="rcb", help="how to share the nodes (default: rcb)")
    parser.add_json()
    parser.add_device("cpu, cuda or cuda:N (default: NUMBA_FEM_DEVICE, else each rank's GPU, else cpu)")


def run(options: Namespace) -> bool:
    """Times each operator on each size of cube. Only rank 0 prints."""
    sizes = options.sizes
    method = options.partition
    device = options.device
    as_json = options.json
    if min(sizes) < 2:
        raise InputError(f"a size counts the nodes along an edge, so it must be at least 2, not {min(sizes)}")

    comm = mpi.library().COMM_WORLD
    vendor, version = mpi.library().get_vendor()
    library = f"{vendor} {'.'.join(map(str, version))}"

    cases = []
    for size in sizes:
        part = distribute(partial(box, (size - 1,) * 3, size - 1), comm, method)
        for operator in OPERATORS:
            with part.communicator.together("bench"):
                cases.append({"size": size, "nodes": size**3, "operator": operator, **_case(part, operator, device)})
            if comm.rank == 0 and not as_json:
                heading = f"{comm.size} rank(s) on {library}, nodes shared by {method}\n" if len(cases) == 1 else ""
                print(heading + _table(cases[-1]), flush=True)
    if comm.rank == 0 and as_json:
        setting = {"format": FORMAT, "ranks": comm.size, "mpi": library, "cuda_aware": mpi.is_cuda_aware()}
        print(json.dumps({**setting, "partition": method, "cases": cases}, indent=1))
    return all(case["passed"] for case in cases)


def _case(part: Part, name: str, device: DeviceLike) -> dict[str, Any]:
    """Times one operator on this rank's part, and compares its product with the serial one."""
    material, dtype, tolerance = OPERATORS[name]
    operator = matrix_free(part, material, device=device, dtype=dtype).on_device
    communicator = part.communicator
    assert isinstance(operator, Distributed)
    on = operator.device
    field = np.random.default_rng(0).standard_normal((part.total_nodes, 3)).astype(dtype)
    x = on.upload(field[part.global_nodes])
    out = on.empty(3 * part.node_count, dtype)

    def milliseconds(work: Callable[..., object], *args: Any) -> float:
        times = []
        for _ in range(_WARM_UP + _TIMED):
            with communicator.in_step():  # so that all ranks start together
                started = time.perf_counter()
            work(*args)
            on.synchronize()
            times.append(time.perf_counter() - started)
        return 1e3 * float(np.median(times[_WARM_UP:]))

    communication = milliseconds(operator.product.exchange, x)
    compute = milliseconds(operator.product.compute, x, out)
    total = milliseconds(operator.apply, x, out)
    this_rank = {
        "rank": communicator.rank,
        "device": on.name,
        "owned_nodes": part.node_count,
        "ghost_nodes": len(part.global_ghosts),
        "total_ms": total,
        "communication_ms": communication,
        "compute_ms": compute,
        "communication_share": communication / (communication + compute),
    }
    ranks: Any = communicator.allgather(this_rank)

    product = part.gather(on.download(out).reshape(-1, 3))
    error = 0.0
    if part.whole:
        serial = assemble_matvec(part.whole, material, field.astype(np.float64), device=on)
        error = float(np.abs(product - serial).max() / np.abs(serial).max())
    error = communicator.allgather(error)[0]
    rate = part.total_nodes / max(rank["total_ms"] for rank in ranks) / 1e3
    return {"dtype": dtype, "ranks": ranks, "mnodes_per_s": rate, "error": error, "passed": error <= tolerance}


def _table(case: dict[str, Any]) -> str:
    lines = [
        "\n{size}^3 = {nodes:,} nodes, {operator}, {dtype}".format(**case),
        "  rank  device      owned    ghosts   total ms    comm ms  compute ms  comm share",
    ]
    row = "  {rank:>4}  {device:<7}{owned_nodes:>10,}{ghost_nodes:>10,}{total_ms:>11.3f}{communication_ms:>11.3f}"
    lines += [(row + "{compute_ms:>12.3f}{communication_share:>12.1%}").format(**rank) for rank in case["ranks"]]
    verdict = "PASS" if case["passed"] else "FAIL"
    return "\n".join([*lines, f"  {case['mnodes_per_s']:,.1f} Mnodes/s; off serial by {case['error']:.1e}: {verdict}"])
