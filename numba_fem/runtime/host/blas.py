"""Keeping small LAPACK calls on one thread. On a busy machine, OpenBLAS's threads can turn 20 ms into a minute."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_changing = threading.RLock()


@cache
def libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (which loads its BLAS)

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _changing, libraries().limit(limits=1):
        yield
