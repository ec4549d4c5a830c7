"""A dense layer: activation(x W^T + b)."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.array import DeviceArray
from numba_fem.runtime.choice import DeviceLike, get_device, gpu
from numba_fem.runtime.device import Device, Launch
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import Borrowed, borrowed, overlap
from numba_fem.runtime.jit import Array
from numba_fem.runtime.reals import computed_in
from numba_nn.ops import gemm, gemv, linear_cpu
from numba_nn.ops.activations import activation_name
from numba_nn.ops.arguments import PRECISIONS, precision, reals, result_for, samples_in
from numba_nn.ops.matrix import Matrix, copying, is_on_boundary, padded, padded_stride, tight


def linear(
    x: Any,
    weight: Any,
    bias: Any = None,
    activation: str | None = None,
    *,
    out: Any = None,
    dtype: DTypeLike | None = None,
    device: DeviceLike = None,
    tf32: bool = False,
) -> Any:
    """activation(x @ weight.T + bias), for x of shape (..., in), weight (out, in) and bias (out,).

    The result is (..., out), an array of the kind of x. By default x sets the precision, and device arrays the device.
    `tf32` lets a GPU round the factors of a float32 product to 11 bits, which is faster.

    >>> linear([1, 2], [[1, 0], [0, -1], [1, 1]], [0, 0, 0.5], "relu").tolist()
    [1.0, 0.0, 3.5]
    """
    activation = activation_name(activation)
    given = {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    views = {name: borrowed(array, name) for name, array in given.items()}
    is_typed = hasattr(x, "dtype") and views["x"].dtype.name in PRECISIONS
    chosen = precision(views["x"].dtype.name if dtype is None and is_typed else dtype)
    columns, depth = _checked_shape(views["weight"], views.get("bias"))
    rows, converted = (
        samples_in(views["x"].shape, depth),
        {name: reals(view, name, chosen) for name, view in views.items()},
    )
    out, target = result_for(x, views["x"], out, (*views["x"].shape[:-1], columns), chosen)
    for name, view in views.items():
        if name != "x" and overlap(view, target):
            raise InputError(f"out overlaps {name}: the result cannot be formed in place")
    on = _device_for(device, *views.values(), target)
    source, stored = converted.pop("x"), stored_in(on, chosen)

    def run(inputs: Array, result: Array) -> None:
        launches: list[Launch] = []

        def new(like: Matrix) -> Matrix:
            values = on.empty(like.rows * padded_stride(on, like.columns, stored), stored)
            return padded(on, values, like.rows, like.columns)

        def operand(values: Array, rows: int, columns: int, must_be_aligned: bool) -> Matrix:
            matrix = tight(values, rows, columns, is_on_boundary(values))
            return prepared(on, launches, matrix, stored, must_be_aligned, new)

        aligning = needs_alignment(on, rows, columns, stored)
        factors = operand(inputs, rows, depth, aligning[0]), operand(held[0], columns, depth, aligning[1])
        offsets = no_bias(factors[1]) if bias is None else operand(held[1], 1, columns, False)
        final = tight(result, rows, columns, is_on_boundary(result))
        product = final if stored == chosen else new(final)
        launches.append(layer_launch(on, *factors, offsets, product, activation, tf32))
        for launch in launches + ([] if product is final else [copying(on, product, final)]):
            launch()

    if rows:
        with on.holding(**converted) as held:
            on.adapted(run)(source, target)
    return out


def _checked_shape(weight: Borrowed, bias: Borrowed | None) -> tuple[int, int]:
    shape = tuple(weight.shape)
    if len(shape) != 2 or not weight.size:
        raise InputError(f"weight must be a matrix (out, in), but its shape is {shape}")
    if bias is not None and tuple(bias.shape) != shape[:1]:
        raise InputError(f"bias must have shape {shape[:1]} for a weight of {shape}, not {tuple(bias.shape)}")
    return shape


def _device_for(device: DeviceLike, *views: Borrowed) -> Device:
    ordinals = [view.ordinal for view in views if isinstance(view, DeviceArray)]
    return gpu(ordinals[0]) if device is None and ordinals else get_device(device)


def stored_in(device: Device, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """The precision of a layer's operands. The CPU holds float16 numbers as float32."""
    return device.pick(computed_in(dtype), dtype)


def needs_alignment(device: Device, rows: int, columns: int, dtype: np.dtype[Any]) -> tuple[bool, bool]:
    """Whether x must be aligned, and whether the weights must, for a result of this size."""
    is_tiled = device.pick(False, not gemv.is_best(rows, columns))
    return is_tiled and not gemm.takes_unaligned_x(device, dtype, rows * columns), is_tiled


def prepared(
    device: Device,
    launches: list[Launch],
    matrix: Matrix,
    dtype: np.dtype[Any],
    must_be_aligned: bool,
    room_for: Callable[[Matrix], Matrix],
) -> Matrix:
    """`matrix` if a layer can read it where it is. Otherwise a copy, whose launch is added to `launches`."""
    if matrix.values.dtype == dtype and (matrix.aligned or not must_be_aligned):
        return matrix
    copy = room_for(matrix)
    launches.append(copying(device, matrix, copy))
    return copy


def no_bias(weight: Matrix) -> Matrix:
    return Matrix(weight.values, 1, 0, 0, 0)


def layer_launch(
    device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str, tf32: bool
) -> Launch:
    """All four matrices have one precision. `bias` has one row."""
    return device.pick(linear_cpu.launch, _launch_on_gpu)(device, x, weight, bias, out, activation, tf32)


def _launch_on_gpu(
    device: Device, x: Matrix, weight: Matrix, bias: Matrix, out: Matrix, activation: str, tf32: bool
) -> Launch:
    if gemv.is_best(out.rows, out.columns):
        return gemv.launch(device, x, weight, bias, out, activation)
    return gemm.launch(device, x, weight, bias, out, activation, tf32)
