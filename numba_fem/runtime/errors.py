"""The two errors that the library raises on purpose."""

from collections.abc import Sequence


class InputError(ValueError):
    """Something is wrong with a file, an argument or a model. The message names the cause."""


class ConvergenceError(RuntimeError):
    """A solve stopped short of its tolerance. `history` holds the relative residual of each iteration."""

    def __init__(self, message: str, history: Sequence[float] = ()) -> None:
        super().__init__(message)
        self.history = list(history)
