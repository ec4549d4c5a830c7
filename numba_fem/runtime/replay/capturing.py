"""Choosing one kernel launch out of a stretch of code, to record it."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from numba_fem.runtime.compiler.dispatcher_hook import watched_by
from numba_fem.runtime.device.choice import why_no_gpu
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, as_path
from numba_fem.runtime.replay.capture_folder import require_unused, write_capture
from numba_fem.runtime.replay.launch_hook import Record, watch
from numba_fem.runtime.scalars import whole_number

_one_at_a_time = threading.Lock()


@contextmanager
def capture(folder: FileName, kernel: Any = None, *, skip: int = 0) -> Iterator[Path]:
    """Records one GPU launch of the `with` block, yours or this library's, in a new folder that `replay` takes.

    It is the first launch, after `skip` others, of `kernel`: a `@cuda.jit` function, a kernel's name, or None for any.
    If there is none, the error lists the kernels that ran.

        with capture("bug", "column_product"):
            stiffness @ x
    """
    if not (isinstance(kernel, str | None) or hasattr(kernel, "py_func")):
        raise InputError(f"kernel must be a @cuda.jit function or a kernel's name, not {type(kernel).__name__}")
    path = as_path(folder).absolute()
    recorder = _Recorder(path, kernel, whole_number(skip, "skip", 0))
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
    recorder.finish()


class _Recorder:
    def __init__(self, folder: Path, kernel: Any, skip: int) -> None:
        self._folder = folder
        self._kernel = kernel
        self._skip = skip
        self._counting = threading.Lock()
        self._launches = Counter[str]()
        self._matches = 0
        self._is_waiting = True
        self._ended = threading.Event()
        self._failure: str | None = None

    def claims(self, name: str, is_of: Callable[[Any], bool] | None = None) -> bool:
        kernel = self._kernel
        with self._counting:
            self._launches[name] += 1
            if isinstance(kernel, str | None):
                self._matches += kernel in (None, name)
            elif is_of is not None:
                self._matches += is_of(kernel)
            if not self._is_waiting or self._matches <= self._skip:
                return False
            self._is_waiting = False
            watch.current = None
            return True

    @contextmanager
    def recording(self) -> Iterator[Record]:
        try:
            yield partial(write_capture, self._folder)
        except BaseException as error:
            self._failure = str(error) or type(error).__name__
            raise
        finally:
            self._ended.set()

    def finish(self) -> None:
        """Raises unless the capture is complete. The launch may be another thread's, or its error may be caught."""
        with self._counting:
            was_waiting = self._is_waiting
            self._is_waiting = False
        if was_waiting:
            wanted = f"launch {self._skip + 1} of {getattr(self._kernel, '__name__', self._kernel) or 'any kernel'}"
            seen = ", ".join(f"{name} ({count})" for name, count in self._launches.items()) or "none"
            raise InputError(f"nothing was captured: there was no {wanted} on a GPU. Kernels launched: {seen}")
        self._ended.wait()
        if self._failure:
            raise InputError(f"the capture in {self._folder} is not complete: {self._failure}")
