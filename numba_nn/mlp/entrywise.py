"""The kernel for all that an MLP does entry by entry on a batch: out = activation(factors * x + bias + addend)."""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.access import tail
from numba_fem.runtime.lang.jit import divide, wide_divide
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.reals import computed_in, load_real, store_real
from numba_nn.ops.activations import activation_of
from numba_nn.ops.matrix import Matrix, absent

_RUN = 4  # entries for a GPU's thread, which share its divisions


def launch(
    device: Device,
    x: Matrix,
    out: Matrix,
    *,
    factors: Matrix | None = None,
    bias: Matrix | None = None,
    addend: Matrix | None = None,
    activation: str = "identity",
) -> Launch:
    """Binds the kernel. The bias is one row, and the others may have fewer rows than `out`.

    Then x and the addend are repeated as a whole, and each row of the factors serves consecutive rows.
    """
    run = device.pick(out.stride, _RUN)
    runs = -(-out.stride // run)
    operands = (absent(x) if matrix is None else matrix for matrix in (factors, bias, addend))
    kernel = _kernel(computed_in(out.values.dtype), activation)
    return device.bind(kernel, out.rows * runs, run, runs, x, *operands, out)


@cache
def _kernel(dtype: np.dtype[Any], activation: str) -> ForEach:
    function = activation_of(activation, dtype).value
    zero = dtype.type(0)

    def combine_entries(
        item: int, run: int, runs: int, x: Matrix, factors: Matrix, bias: Matrix, addend: Matrix, out: Matrix
    ) -> None:
        row, part = wide_divide(item, runs)
        first = part * run
        given = tail(x.values, divide(row, x.rows)[1] * x.stride + first)
        scales = tail(factors.values, divide(row, divide(out.rows, factors.rows)[0])[0] * factors.stride + first)
        added = tail(addend.values, divide(row, addend.rows)[1] * addend.stride + first)
        result = tail(out.values, row * out.stride + first)
        count = max(min(run, out.columns - first), 0)
        for index in range(count):
            z = load_real(given, index)
            if factors.columns:
                z *= load_real(scales, index)
            if bias.columns:
                z += load_real(bias.values, first + index)
            if addend.columns:
                z += load_real(added, index)
            store_real(result, index, function(z))
        for index in range(count, min(run, out.stride - first)):
            store_real(result, index, zero)

    return ForEach(combine_entries, threaded=False)
