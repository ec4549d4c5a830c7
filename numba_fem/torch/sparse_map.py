"""A constant sparse matrix in PyTorch's own operations, so that autograd has its transpose."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from numba_fem.runtime.host.arrays import Ints


class SparseMap:
    """y[rows] += weights * x[columns], along the first axis. Both `rows` and `columns` may repeat."""

    def __init__(self, size: int, rows: Ints, columns: Ints, weights: ArrayLike = 1.0) -> None:
        self._size = size
        self._arrays = rows.astype(np.int64), columns.astype(np.int64), np.full(len(rows), weights, np.float64)
        self._tensors: dict[torch.device, list[Tensor]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        if x.device not in self._tensors:
            with torch.inference_mode(False):  # or a later call could not save them for its backward pass
                self._tensors[x.device] = [torch.as_tensor(array, device=x.device) for array in self._arrays]
        rows, columns, weights = self._tensors[x.device]
        terms = x.index_select(0, columns) * (weights if x.ndim == 1 else weights[:, None])
        return x.new_zeros((self._size, *x.shape[1:])).index_add(0, rows, terms)
