"""Anonymous memory that starts on a page and is unmapped with its last view."""

import mmap
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray


def mapped(size: int, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Zeroed. Raises OSError if the system has no room."""
    pages = mmap.mmap(-1, max(size * dtype.itemsize, 1), access=mmap.ACCESS_COPY)
    with suppress(AttributeError, OSError):
        pages.madvise(mmap.MADV_HUGEPAGE)  # fewer pages to lock, and for the card to look up
    return np.frombuffer(pages, dtype, size)
