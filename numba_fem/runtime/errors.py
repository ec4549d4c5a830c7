"""The two errors that the library raises on purpose, and parts of their messages."""

from collections.abc import Sequence


class InputError(ValueError):
    """Something is wrong with a file, an argument or a model. The message names the cause."""


class ConvergenceError(RuntimeError):
    """A solve stopped short of its tolerance. `history` holds the relative residual of each iteration."""

    def __init__(self, message: str, history: Sequence[float] = ()) -> None:
        super().__init__(message)
        self.history = list(history)


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def how_to_install(extra: str) -> str:
    return f'run pip install ".[{extra}]" in the numba-fem source folder'
