"""Keeping small LAPACK calls on one thread. On a busy machine, OpenBLAS's threads can turn 20 ms into a minute."""

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_changing = threading.RLock()


@cache
def thread_controls() -> tuple[Any, Any] | None:
    """The functions that get and set the threads of SciPy's BLAS, if that is OpenBLAS."""
    from scipy.linalg import cython_blas

    library = ctypes.CDLL(cython_blas.__file__)
    for prefix in "scipy_openblas", "openblas":
        if hasattr(library, f"{prefix}_set_num_threads"):
            return library[f"{prefix}_get_num_threads"], library[f"{prefix}_set_num_threads"]
    return None


@contextmanager
def one_blas_thread() -> Iterator[None]:
    get, put = thread_controls() or (int, int)
    with _changing:
        before = get()
        try:
            put(1)
            yield
        finally:
            put(before)
