"""The two 16-bit reals. bfloat16 is the dtype of ml_dtypes, which is imported only when it is asked for."""

from typing import Any

import numpy as np

from numba_fem.runtime.errors import InputError, how_to_install


def bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise InputError(f"bfloat16 needs the package ml_dtypes: {how_to_install('nn')}") from None
    return np.dtype(ml_dtypes.bfloat16)


def is_bfloat16(dtype: np.dtype[Any]) -> bool:
    return dtype.type.__name__ == "bfloat16"


def is_half(dtype: np.dtype[Any]) -> bool:
    """Whether it is float16 or bfloat16."""
    return dtype == np.float16 or is_bfloat16(dtype)
