"""Anonymous memory that starts on a page and is unmapped with its last view."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.system import IS_WINDOWS


def mapped(size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A zeroed array in pages of its own. It raises OSError if the system has no room."""
    private = mmap.ACCESS_WRITE if IS_WINDOWS else mmap.ACCESS_COPY  # a forked child must not share them
    pages = mmap.mmap(-1, max(size * dtype.itemsize, 1), access=private)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)  # fewer pages to lock, and for the card to look up
    return np.frombuffer(pages, dtype, size)
