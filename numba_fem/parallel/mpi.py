"""The MPI library: loading it, waiting for it, what it can do, and what happens to it when a process ends."""

import atexit
import ctypes
import os
import sys
import time
from functools import cache
from typing import Any

from numba_fem.runtime.errors import InputError, first_line, how_to_install
from numba_fem.runtime.system import let_others_run

SHARED = "raised_on_ranks"  # an attribute of an error that all ranks raise: their communicator's identity and size
_SECONDS_FOR_OUTPUT = 2
_MOST_BYTES = 1 << 30


@cache
def library() -> Any:
    """`mpi4py.MPI`. The first call starts MPI."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second if it finds no MPI to load
        raise InputError(f"this needs mpi4py and an MPI ({first_line(error)}); {how_to_install('mpi')}") from error
    return MPI


def require_callable() -> None:
    if not is_running():
        raise InputError("MPI has not been started, or has been finalised")
    if library().Query_thread() < library().THREAD_SERIALIZED and not library().Is_thread_main():
        raise InputError("this MPI takes calls only from the thread that started it, so make the part there")


def messages(address: int, size: int) -> list[list[Any]]:
    """Bytes in pieces, since MPI counts in 32 bits before version 4. Those of one tag arrive in the order sent."""
    at = library().buffer.fromaddress
    starts = range(0, size, _MOST_BYTES)
    return [[at(address + start, min(size - start, _MOST_BYTES)), library().BYTE] for start in starts]


def wait(requests: list[Any]) -> None:
    """MPI's own wait spins, which starves the rank that it waits for if they share a core."""
    have_ended = library().Request.Testall
    while not have_ended(requests):
        let_others_run()


@cache
def is_cuda_aware() -> bool:
    """Whether the library says that it takes device pointers, as Open MPI and MPICH can."""
    query = getattr(ctypes.CDLL(library().__file__), "MPIX_Query_cuda_support", None)
    return os.environ.get("NUMBA_FEM_CUDA_AWARE") != "0" and query is not None and query() == 1


def is_running() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()


def is_anothers_to_report(error: Exception) -> bool:
    return _is_raised_everywhere(error) and library().COMM_WORLD.rank > 0


def _is_raised_everywhere(error: object) -> bool:
    return hasattr(error, SHARED) and is_running() and getattr(error, SHARED)[1] == library().COMM_WORLD.size


@atexit.register
def abort_after_uncaught_error() -> None:
    """Otherwise this rank would wait in MPI_Finalize for ranks that are waiting for it.

    Registered at import, since a mesh can be refused on rank 0 before that rank has made any call on a communicator.
    """
    error = getattr(sys, "last_value", None)
    is_uncaught = error is not None and not hasattr(sys, "ps1")  # a prompt keeps its last error too
    if is_uncaught and is_running() and library().COMM_WORLD.size > 1 and not _is_raised_everywhere(error):
        abort()


def abort() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    time.sleep(_SECONDS_FOR_OUTPUT)  # mpiexec drops what it has not read yet
    library().COMM_WORLD.Abort(1)
