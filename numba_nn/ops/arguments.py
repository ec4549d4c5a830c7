"""Checks on what users pass to an operation or a model."""

import math
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.interop import (
    Borrowed,
    borrow,
    borrowed,
    empty_like,
    float_type,
    mark_written,
    require_writeable,
    to_host,
)
from numba_fem.runtime.dtypes import is_bfloat16
from numba_fem.runtime.errors import InputError

PRECISIONS = ("float16", "float32", "float64")  # of an MLP
OPERATION_PRECISIONS = (*PRECISIONS, "bfloat16")


def precision(dtype: DTypeLike | None, allowed: tuple[str, ...] = PRECISIONS) -> np.dtype[Any]:
    return float_type(np.float32 if dtype is None else dtype, allowed)


@cache
def precision_of(dtype: np.dtype[Any]) -> np.dtype[Any] | None:
    """Returns the precision that an array of this dtype sets for an operation, if it sets one."""
    if dtype.name not in OPERATION_PRECISIONS:
        return None
    return dtype if dtype.isnative else dtype.newbyteorder()


def reals(view: Borrowed, name: str, dtype: np.dtype[Any]) -> Borrowed:
    """Converts a host array to `dtype`. A device array may have any float type, since a kernel converts it."""
    if view.dtype == dtype:
        return view
    if isinstance(view, DeviceArray):
        if view.dtype not in PRECISIONS and not is_bfloat16(view.dtype):
            allowed = " or ".join(OPERATION_PRECISIONS)
            raise InputError(f"{name} has dtype {view.dtype}, but a device array must be {allowed}")
        return view
    if view.dtype.kind not in "fiub" and not is_bfloat16(view.dtype):
        raise InputError(f"{name} must be real numbers, not of dtype {view.dtype}")
    return view.astype(dtype)


def samples_in(shape: tuple[int, ...], width: int) -> int:
    """Returns the batch size of an input whose last axis must be `width`."""
    if not shape or shape[-1] != width:
        raise InputError(f"x must have shape (batch, {width}) or ({width},), not {tuple(shape)}")
    return math.prod(shape[:-1])


def result_for(
    x: Any, source: Borrowed, out: Any, shape: tuple[int, ...], dtype: np.dtype[Any]
) -> tuple[Any, Borrowed]:
    """Returns the checked `out`, or else a new array of the same kind as x, together with its borrowed view."""
    if out is None:
        out = empty_like(x, source, shape, dtype)
        return out, borrow(out)
    target = checked_out(out, shape, dtype, source)
    mark_written(out)
    return out, target


def checked_out(out: Any, shape: tuple[int, ...], dtype: np.dtype[Any], source: Borrowed) -> Borrowed:
    target = borrow(out)
    if target.shape != shape:
        raise InputError(f"out must have shape {shape}, not {tuple(target.shape)}")
    if target.dtype != dtype:
        raise InputError(f"out must have dtype {dtype}, not {target.dtype}")
    require_writeable(out, target, source)
    return target


def token_ids(tokens: Any, vocabulary: int, name: str = "tokens") -> NDArray[np.int64]:
    """Returns the ids on the host, after checking that each is in the vocabulary."""
    ids = to_host(borrowed(tokens, name))
    if ids.size and ids.dtype.kind not in "iu":
        raise InputError(f"{name} must be token ids, which are whole numbers, not of dtype {ids.dtype}")
    if ids.size and not 0 <= ids.min() <= ids.max() < vocabulary:
        where = np.argwhere((ids < 0) | (ids >= vocabulary))[0].tolist()
        raise InputError(f"{name}{where or ''} is {ids[tuple(where)]}, but token ids run from 0 to {vocabulary - 1}")
    return ids.astype(np.int64)
