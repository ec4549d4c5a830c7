"""The arrays of a netCDF file that do not change with time."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.hdf5 import loaded
from numba_fem.formats.numbers import cut_short
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import bytes_in, require_size
from numba_fem.runtime.files.text import text_of


class NetcdfVariables(NamedTuple):
    """The arrays of a file by name, and the sizes of its dimensions."""

    arrays: dict[str, NDArray[Any]]
    element_types: dict[str, str]  # of the arrays that have one
    sizes: dict[str, int]


def read_variables(source: Path) -> NetcdfVariables:
    with source.open("rb") as file:
        magic = file.read(4)
    if magic in (b"CDF\x01", b"CDF\x02"):
        return _through_scipy(source)  # the netCDF library gives zeros for the missing end of such a file
    if magic not in (b"CDF\x05", b"\x89HDF"):
        raise InputError("it is not an Exodus file: it is neither netCDF nor HDF5")
    import netCDF4

    # From memory, reading past the end is an error.
    with netCDF4.Dataset(source, memory=bytes_in(source) if magic == b"CDF\x05" else None) as dataset:
        dataset.set_auto_maskandscale(False)
        dataset.set_auto_chartostring(False)
        fixed = {name: array for name, array in dataset.variables.items() if "time_step" not in array.dimensions}
        return NetcdfVariables(
            arrays={name: loaded(array) for name, array in fixed.items()},
            element_types={name: array.elem_type for name, array in fixed.items() if "elem_type" in array.ncattrs()},
            sizes={name: len(dimension) for name, dimension in dataset.dimensions.items()},
        )


def _through_scipy(source: Path) -> NetcdfVariables:
    from scipy.io import netcdf_file

    require_size(source.stat().st_size, copies=1)
    with source.open("rb") as file:
        try:
            dataset = netcdf_file(file, mmap=False)
        except (ValueError, IndexError, TypeError) as error:
            raise cut_short("its netCDF arrays") from error
    fixed = {name: array for name, array in dataset.variables.items() if not array.isrec}
    return NetcdfVariables(
        arrays={name: np.asarray(array.data) for name, array in fixed.items()},
        element_types={name: text_of(array.elem_type) for name, array in fixed.items() if hasattr(array, "elem_type")},
        sizes={name: size or 0 for name, size in dataset.dimensions.items()},
    )
