"""What ranks.py runs under mpiexec. It takes the cases as JSON, and rank 0 prints their figures so."""

import json
import sys
import time
import tracemalloc

import numpy as np
from mpi4py import MPI

import numba_fem as fem
from numba_fem.cli.bench import OPERATORS
from problems import check, random_field
from solve_problems import beam, cube, in_form

COMM = MPI.COMM_WORLD
PROBLEMS = {"cube": (cube, 69), "beam": (beam, 20)}


def median_seconds(work, rounds, warmup, wait=lambda: None, setup=tuple):
    """Of the slowest rank in each round."""
    times = []
    for _ in range(warmup + rounds):
        arguments = setup()
        COMM.Barrier()
        started = time.perf_counter()
        work(*arguments)
        wait()
        times.append(COMM.allreduce(time.perf_counter() - started, MPI.MAX))
    return float(f"{np.median(times[warmup:]):.4g}")


def whole_vector_through_the_host(part, material, device, dtype):
    """The simple way: download the vector, trade its interface, upload it, and run the same kernel on all cells."""
    operator, halo = fem.matrix_free(part.local, material, device=device, dtype=dtype).on_device, part.halo
    sent = np.split(halo.sent, halo.sent_offsets[1:-1])
    ghosts = halo.owned + np.searchsorted(halo.ghosts, halo.offsets)

    def multiply(x, out):
        rows = device.download(x).reshape(-1, 3)
        parcels = {rank: rows[nodes] for rank, nodes in enumerate(sent) if len(nodes)}
        requests = [COMM.Irecv(rows[ghosts[rank] : ghosts[rank + 1]], rank) for rank in parcels]
        MPI.Request.Waitall(requests + [COMM.Isend(parcel, rank) for rank, parcel in parcels.items()])
        operator.program(device.upload(rows), out)

    return multiply


def matvec(device, form, operator="elasticity"):
    """On a GPU, the two ways take turns."""
    mesh, (material, dtype, _) = in_form(cube, form, 69).mesh, OPERATORS[operator]
    part, field = fem.distribute(mesh, COMM), random_field(70, dtype)
    ours = fem.matrix_free(part, material, device=device, dtype=dtype)
    on, x = ours.device, field[part.global_nodes]
    serial = fem.assemble_matvec(mesh, material, field, device=on)[part.global_nodes]

    def seconds(multiply, x):
        x, out = on.upload(x), on.empty(x.size, dtype)
        median = median_seconds(
            lambda: multiply(x, out), 51 if (device, form) == ("cpu", "general") else 201, 10, on.synchronize
        )
        check(on.download(out)[: serial.size], serial)
        return median

    if device == "cpu" or COMM.size == 1:
        return {"seconds": seconds(ours.apply, x)}
    simple = (
        whole_vector_through_the_host(part, material, on, dtype),
        np.vstack([x, np.zeros_like(part.ghost_points, dtype)]),
    )
    medians = np.median([[seconds(ours.apply, x), seconds(*simple)] for _ in range(3)], axis=0)
    return {"seconds": medians[0], "through the host": {"seconds": medians[1]}}


def solve(device, name, form):
    """From having the part, which has kept no set-up, to having its displacements."""
    problem, results, sharing = in_form(PROBLEMS[name][0], form, PROBLEMS[name][1]), [], []

    def new_part():
        mesh = problem.unused_mesh() if COMM.rank == 0 else None
        results.clear()
        started = time.perf_counter()
        part = fem.distribute(mesh, COMM)
        sharing.append(time.perf_counter() - started)
        return (part,)

    small = in_form(cube, form, 31)
    small.solve(fem.distribute(small.mesh, COMM), device=device)  # loads the kernels
    warmup = 0 if device == "cpu" else 2
    seconds = median_seconds(lambda part: results.append(problem.solve(part, device=device)), 3, warmup, setup=new_part)
    assert results[0].residual < 1e-8 or results[0].at_rounding_level
    return {"seconds": seconds, "iterations": results[0].iterations, "distribute_seconds": round(np.median(sharing), 4)}


def memory(cells):
    """The peak of the greediest rank, from making the box to having its displacements."""
    cube(20).solve(fem.box((20,) * 3, comm=COMM), device="cpu")
    tracemalloc.start()
    cube(1).solve(fem.box((cells,) * 3, comm=COMM), device="cpu")
    return {"peak_bytes": COMM.allreduce(tracemalloc.get_traced_memory()[1], MPI.MAX)}


if __name__ == "__main__":
    kinds, (library, version) = {"matvec": matvec, "solve": solve, "memory": memory}, MPI.get_vendor()
    figures = {work: kinds[kind](*arguments) for work, (kind, *arguments) in json.loads(sys.argv[1]).items()}
    if COMM.rank == 0:
        print(json.dumps({"software": {library: ".".join(map(str, version))}, "figures": figures}))
