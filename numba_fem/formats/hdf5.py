"""What the formats that are built on HDF5 share."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.files.limits import require_size


@contextmanager
def writing_hdf5(path: Path) -> Iterator[Any]:
    """An HDF5 file that is built in memory, since on a full disk the library loses errors and cannot close it."""
    import h5py

    content = BytesIO()
    with h5py.File(content, "w") as file:
        yield file
    path.write_bytes(content.getbuffer())


def loaded(dataset: Any) -> NDArray[Any]:
    """Read an HDF5 or netCDF array. Its size is checked first, as it may be declared far beyond that of its file."""
    require_size(int(dataset.size) * max(np.dtype(dataset.dtype).itemsize, 8), f"array {dataset.name}", copies=4)
    return np.asarray(dataset[...])
