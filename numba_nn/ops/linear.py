"""The linear layer: y = activation(x W^T + b)."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_nn.ops import gemm, gemv, hopper_gemm, hopper_tiles, linear_cpu, tiles
from numba_nn.ops.activations import activation_name
from numba_nn.ops.calls import CallPlan, Operation, Shape
from numba_nn.ops.matrix import Matrix, absent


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
    given = {"x": x, "weight": weight, "bias": bias}
    return _LINEAR(given, out, dtype, device, "weight", activation_name(activation), bool(tf32))


def result_shape(shapes: dict[str, Shape], weight: str, *_: object) -> Shape:
    shape = shapes[weight]
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{weight} must be a matrix (out, in), but its shape is {shape}")
    if shapes.get("bias", shape[:1]) != shape[:1]:
        raise InputError(f"bias must have shape {shape[:1]} for a weight of {shape}, not {shapes['bias']}")
    if shapes["x"][-1:] != shape[1:]:
        wanted = f"(batch, {shape[1]}) or ({shape[1]},)"
        raise InputError(f"x must have shape {wanted}, not {shapes['x']}, since {weight} is (out, in) = {shape}")
    return *shapes["x"][:-1], shape[0]


def plan_linear(plan: CallPlan, weight: str, activation: str, tf32: bool) -> Launch:
    """Binds the layer for a public call. `weight` is the name of the argument that holds W."""
    out = plan.given("out")
    align_x, align_weights = needs_alignment(plan.device, out.rows, out.columns, plan.dtype)
    x = plan.operand("x", align_x)
    weights = plan.operand(weight, align_weights)
    bias = plan.operand("bias") if "bias" in plan.shapes else absent(weights)
    return linear_launch(plan.device, x, weights, bias, out, activation, tf32)


_LINEAR = Operation(result_shape, plan_linear, optional=("bias",))


def needs_alignment(device: Device, rows: int, columns: int, dtype: np.dtype[Any]) -> tuple[bool, bool]:
    """Tells whether x must be aligned, and whether W must, for a result of this shape."""
    is_tiled = device.pick(False, not gemv.is_best(rows, columns))
    return is_tiled and not gemm.takes_unaligned_x(device, dtype, rows * columns), is_tiled


def linear_launch(
    device: Device,
    x: Matrix,
    weight: Matrix,
    bias: Matrix,
    out: Matrix,
    activation: str,
    tf32: bool,
    *,
    chosen_for: int | None = None,
) -> Launch:
    """Binds the layer. The matrices share a precision, except that `out` may be float32 for halves.

    `bias` has one row. A GPU's kernel may be `chosen_for` another number of rows: a row's result then does not depend
    on how many there are.
    """
    if device.pick(True, False):
        return linear_cpu.launch(device, x, weight, bias, out, activation, tf32)
    rows = chosen_for or out.rows
    if gemv.is_best(rows, out.columns):
        return gemv.launch(device, x, weight, bias, out, activation)
    if hopper_tile := hopper_tiles.best(device, x, out, rows):
        return hopper_gemm.launch(device, hopper_tile, x, weight, bias, out, activation)
    tile = tiles.best(device, weight.values.dtype, out._replace(rows=rows), tf32)
    return gemm.launch(device, tile, x, weight, bias, out, activation)
