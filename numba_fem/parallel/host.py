"""How the ranks on one host share its GPUs and its cores."""

import os
from collections import Counter
from typing import Any

import numba

from numba_fem.parallel import mpi

# What launchers say of all their ranks on a host, which a communicator of only some of them cannot know.
_LAUNCHERS = ("OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"), ("MPI_LOCALRANKID", "MPI_LOCALNRANKS")


def share_host(comm: Any) -> tuple[int, int]:
    """Limits this rank to its share of the cores, unless NUMBA_NUM_THREADS is set.

    Returns its rank on the host, and how many are there.
    """
    on_host = comm.Split_type(mpi.library().COMM_TYPE_SHARED)
    cores = _allowed_cores()
    rank = on_host.rank
    count = on_host.size
    others = on_host.allgather(cores)
    on_host.Free()
    for rank_name, count_name in _LAUNCHERS:
        if int(os.environ.get(count_name, 0)) > count:
            rank = int(os.environ[rank_name])
            count = int(os.environ[count_name])
    if "NUMBA_NUM_THREADS" not in os.environ:
        threads: Any = numba
        share = min(share_of(cores, others), max((os.cpu_count() or 1) // count, 1))
        threads.set_num_threads(min(share, threads.get_num_threads()))
    return rank, count


def share_of(mine: set[int], everyones: list[set[int]]) -> int:
    """A core counts in equal parts for the ranks that may run on it."""
    users = Counter(core for cores in everyones for core in cores)
    return max(int(sum(1 / users[core] for core in mine) + 1e-6), 1)


def _allowed_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))
