"""Whether this process is one of several that mpiexec or srun started."""

import os
from typing import Any

from numba_fem.parallel import mpi
from numba_fem.runtime.errors import InputError

_SIZES = "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"
_RANKS = "PMIX_RANK", "PMI_RANK", "PMI_ID", "PALS_RANKID"  # some launchers tell a process only this


def launched_world() -> Any:
    """MPI.COMM_WORLD if it has several ranks, or else None. Without a launcher, MPI is not started."""
    size = _first_number(_SIZES)
    rank = _first_number(_RANKS)
    if size == 1 or (size is None and rank is None):
        return None
    world = mpi.library().COMM_WORLD
    if world.size == 1 and (size or rank):
        raise InputError(
            "several processes were started, but MPI sees only one, so each would solve the whole deck: "
            "use the mpiexec of the MPI that mpi4py was built for"
        )
    return world if world.size > 1 else None


def _first_number(names: tuple[str, ...]) -> int | None:
    return next((int(os.environ[name]) for name in names if os.environ.get(name, "").isdecimal()), None)
