"""Making an error on one rank an error on all.

Before it communicates, each rank joins a roll call: one small reduction, always of the same form. A rank that has
failed joins it too, on its way out. So the others learn of the failure at the point where they would have waited.
"""

import atexit
import pickle
import threading
import traceback
import uuid
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from numba_fem.parallel import mpi
from numba_fem.runtime.errors import InputError

_WELL, _FAILED, _LEAVING = range(3)
_SAME_CALLS = "every rank must make the same calls on a part, in the same order"

_open: list["Agreement"] = []
_leaving: list["Agreement"] = []  # they answer no more roll calls, and are not freed yet
_listing = threading.Lock()  # no two threads may test one request


class Agreement:
    """`comm` is freed once every rank has dropped it, when they next make a communicator together."""

    def __init__(self, comm: Any) -> None:
        self._comm = comm
        self._call = ""
        self._is_in_step = False
        self.is_dropped = False
        self._mark = id(self), comm.size
        self._thread = threading.get_ident()
        self._is_alone = comm.size == 1
        self._answers = np.zeros(3, np.int64)
        self.name = ""  # the same on all its ranks
        self.last_roll_call: list[Any] = []  # its request, which the others may have yet to join
        _leave_at_the_end()
        with _listing:
            _leave([agreement for agreement in _open if agreement.is_dropped])
            _open.append(self)

    def enrol(self) -> None:
        """Agrees on a name, and frees the communicators whose ranks are all here and have all dropped them.

        MPI_Comm_free is collective, so those ranks call it together, in the order of the names.
        """
        with _listing:
            dropped = {agreement.name: agreement for agreement in _leaving if agreement.is_dropped}
            _leaving[:] = [agreement for agreement in _leaving if agreement.name not in dropped]
        try:
            self.name = self._comm.bcast(uuid.uuid4().hex)
            counts = Counter(name for names in self._comm.allgather(list(dropped)) for name in names)
            for name in sorted(dropped):
                if counts[name] == dropped[name]._comm.size:
                    dropped.pop(name)._free()
        finally:
            with _listing:
                _leaving.extend(dropped.values())

    def drop(self) -> None:
        """It makes no MPI call, so the garbage collector may call it at any time."""
        self.is_dropped = True

    def _free(self) -> None:
        mpi.wait(self.last_roll_call)
        self._comm.Free()

    @contextmanager
    def together(self, call: str) -> Iterator[None]:
        if not self._is_alone and self._thread != threading.get_ident():
            raise InputError(f"{call} comes from another thread than the one that made the part: {_SAME_CALLS}")
        outer = self._call
        self._call = self._call or call
        try:
            yield
        except Exception as error:
            if getattr(error, mpi.SHARED, None) != self._mark:
                self._roll_call(error)
            raise
        else:
            self._roll_call()
        finally:
            self._call = outer

    @contextmanager
    def in_step(self) -> Iterator[None]:
        if self._is_in_step:
            yield
            return
        self._roll_call()
        try:
            with self.without_roll_calls():
                yield
        except BaseException as error:
            self._give_up(error)

    @contextmanager
    def without_roll_calls(self) -> Iterator[None]:
        before = self._is_in_step
        self._is_in_step = True
        try:
            yield
        finally:
            self._is_in_step = before

    def answer(self, state: int) -> Any:
        call = zlib.crc32(self._call.encode())
        self._answers[:] = state, call, -call
        return self._comm.Iallreduce(mpi.library().IN_PLACE, self._answers, mpi.library().MAX)

    def _give_up(self, error: BaseException) -> None:
        """Messages are under way, so the other ranks cannot be told, and their buffers must not be freed or used."""
        if self._is_alone:
            raise error
        traceback.print_exception(error)
        mpi.abort()

    def _roll_call(self, error: Exception | None = None) -> None:
        """Raises on every rank, unless all are well or all have this same error."""
        if not mpi.is_running():
            raise InputError(f"{self._call} was called on a part after MPI was finalised")
        if self._is_alone:
            return
        if self in _open:
            try:
                mpi.wait([self.answer(_WELL if error is None else _FAILED)])
            except BaseException as interruption:
                self._give_up(interruption)
        state, highest, lowest = self._answers.tolist()
        if state == _WELL and highest == -lowest:
            return
        if state == _FAILED:
            shared = _first(self._comm.allgather(error and _portable(error)), error)
        elif state == _WELL:
            calls = ", ".join(dict.fromkeys(self._comm.allgather(self._call)))
            shared = InputError(f"the ranks are in different calls ({calls}): {_SAME_CALLS}")
        else:
            with _listing:
                if self in _open:
                    _open.remove(self)
                    _leaving.append(self)
            shared = InputError(f"another rank ended without calling {self._call}: {_SAME_CALLS}")
        setattr(shared, mpi.SHARED, self._mark)
        if shared is not error:
            raise shared from error


def _portable(error: Exception) -> Exception:
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")
    return copy


def _first(errors: list[Exception | None], own: Exception | None) -> Exception:
    """The lowest rank's, so that the same `except` clause runs everywhere."""
    rank, first = next((rank, error) for rank, error in enumerate(errors) if error is not None)
    if own is not None and all(repr(error) == repr(first) for error in errors):
        return own
    if type(first) is InputError:
        return InputError(f"on rank {rank}: {first}")
    first.add_note(f"raised on rank {rank}")
    return first


def _leave(agreements: list[Agreement]) -> None:
    """Answers a last roll call, so that a rank that is still in a call gets an error and not an endless wait."""
    for agreement in agreements:
        _open.remove(agreement)
        agreement.last_roll_call.append(agreement.answer(_LEAVING))
        _leaving.append(agreement)


def _leave_all(*_: object) -> None:
    """MPI_Finalize frees what is left."""
    with _listing:
        _leave(list(_open))
        mpi.wait([request for agreement in _leaving for request in agreement.last_roll_call])


@cache
def _leave_at_the_end() -> None:
    """MPI_Finalize begins by deleting this attribute, but mpi4py's own call of it comes too late to run Python."""
    library = mpi.library()
    library.COMM_SELF.Set_attr(library.Comm.Create_keyval(delete_fn=_leave_all), True)

    @atexit.register
    def at_exit() -> None:
        mpi.abort_after_uncaught_error()
        if mpi.is_running():
            _leave_all()
