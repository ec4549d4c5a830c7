"""Choosing one kernel launch out of a stretch of code, to record it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numba_fem.runtime.capture_folder import require_unused, write_capture
from numba_fem.runtime.choice import why_no_gpu
from numba_fem.runtime.dispatching import watched_by
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files import FileName, as_path
from numba_fem.runtime.scalars import whole_number
from numba_fem.runtime.watching import Launched, watch

_one_at_a_time = threading.Lock()


@contextmanager
def capture(folder: FileName, kernel: Any = None, *, skip: int = 0) -> Iterator[Path]:
    """Records one GPU launch of the `with` block, yours or this library's, in a new folder that `replay` takes.

    It is the first launch, after `skip` others, of `kernel`: a `@cuda.jit` function, a kernel's name, or None for any.
    If there is none, the error lists the kernels that ran.

        with capture("bug", "column_product"):
            stiffness @ x
    """
    path, name = as_path(folder).absolute(), getattr(kernel, "__name__", kernel)
    if not isinstance(name, str | None):
        raise InputError(f"kernel must be a @cuda.jit function or a kernel's name, not {type(kernel).__name__}")
    recorder = _Recorder(path, name, whole_number(skip, "skip", 0))
    require_unused(path)
    if problem := why_no_gpu():
        raise InputError(f"a capture needs a GPU: {problem}")
    if not _one_at_a_time.acquire(blocking=False):
        raise InputError("another capture is under way in this process")
    try:
        watch.current = recorder
        with watched_by(recorder):
            yield path
    finally:
        watch.current = None
        _one_at_a_time.release()
    if not recorder.has_claimed:
        wanted = f"launch {skip + 1} of {name or 'any kernel'}"
        seen = ", ".join(f"{other} ({count})" for other, count in recorder.launches.items()) or "none"
        raise InputError(f"nothing was captured: there was no {wanted} on a GPU. Kernels launched: {seen}")


class _Recorder:
    def __init__(self, folder: Path, name: str | None, skip: int) -> None:
        self._folder, self._name, self._skip, self._counting = folder, name, skip, threading.Lock()
        self.launches: Counter[str] = Counter()
        self.has_claimed = False

    def claims(self, name: str) -> bool:
        with self._counting:
            self.launches[name] += 1
            matches = self.launches.total() if self._name is None else self.launches[self._name]
            if self.has_claimed or matches <= self._skip:
                return False
            self.has_claimed, watch.current = True, None
            return True

    def record(self, launched: Launched, run: Callable[[], None]) -> None:
        write_capture(self._folder, launched, run)
