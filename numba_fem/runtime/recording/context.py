"""What a function that is being recorded has decided and stored so far, and where in the user's code it is."""

import dis
import linecache
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from types import FrameType
from typing import Any

import numpy as np

from numba_fem.runtime.host.arrays import Floats

_LIBRARIES = "numba_fem", "numba_nn", "numba", "numpy", "scipy"
MOST_PASSES = 30  # through a loop that a recorded value ends


class Unrecordable(Exception):
    """The function does something that a graph of operations cannot express. The message gives the remedy."""


class EndlessLoop(BaseException):
    """Ends a path that has met the same `if` or `while` too often. A user's `except Exception` lets it pass."""


@dataclass
class Tape:
    is_users: bool = False
    depth: int = 0  # of the functions within functions, so that each has variables of its own
    arrays: dict[bytes, int] = field(default_factory=dict)  # what is stored, and where it starts in the row
    plan: tuple[bool, ...] | None = None  # the first decisions of this path
    decisions: dict[Any, bool] = field(default_factory=dict)  # by their conditions
    passes: dict[object, int] = field(default_factory=dict)  # by the place in the code

    def decide(self, condition: Any) -> bool:
        """Follows the plan, and says yes beyond it."""
        if self.plan is None:
            raise Unrecordable("a recorded value cannot decide an `if` outside its function")
        if condition not in self.decisions:
            frame = sys._getframe(2)
            place = frame.f_code, frame.f_lasti
            self.passes[place] = self.passes.get(place, 0) + 1
            if self.passes[place] > MOST_PASSES:
                raise EndlessLoop
            count = len(self.decisions)
            self.decisions[condition] = self.plan[count] if count < len(self.plan) else True
        return self.decisions[condition]

    def store(self, array: Floats) -> int:
        """Makes an array a part of the row, so that its numbers are not compiled in. Gives its start."""
        end = sum(map(len, self.arrays)) // 8
        return self.arrays.setdefault(np.asarray(array, np.float64).tobytes(), end)

    def row(self) -> Floats:
        return np.frombuffer(b"".join(self.arrays) or bytes(8)).copy()


_current: ContextVar[Tape | None] = ContextVar("recording", default=None)


def current() -> Tape:
    return _current.get() or Tape()


def is_recording() -> bool:
    return _current.get() is not None


@contextmanager
def recording(**changes: Any) -> Iterator[Tape]:
    """Goes on with the current recording, or starts one, with some fields changed."""
    changed = replace(current(), **changes)
    token = _current.set(changed)
    try:
        yield changed
    finally:
        _current.reset(token)


def is_library(module_name: object) -> bool:
    package = str(module_name).partition(".")[0]
    return package in _LIBRARIES or package in sys.stdlib_module_names


def is_raised_by_user(error: Exception) -> bool:
    """Whether it is from a `raise` or an `assert` outside the libraries."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or is_library(last.tb_frame.f_globals.get("__name__")):
        return False
    return dis.opname[last.tb_frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"


def quoted_line(frame: FrameType, number: int) -> str:
    code = frame.f_code
    source = linecache.getline(code.co_filename, number).strip()
    return f'File "{code.co_filename}", line {number}, in {code.co_name}\n    {source}'.rstrip()


def users_line() -> str:
    frame = sys._getframe()
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return quoted_line(frame, frame.f_lineno)
