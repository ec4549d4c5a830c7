"""Functions of ours, with their data, inside a user's own `@njit` and `@cuda.jit` code."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, from_dtype, types
from numba.core import cgutils
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.jit import Array, emitted, targets_gpu

Function = Callable[[Any, Any], None]

_GLOBAL_MEMORY = 1  # constant memory holds only 64 KB


def for_users_kernels(on_cpu: Callable[[], Function], on_gpu: Callable[[], Function]) -> Function:
    """One function of (x, out) from its two forms. Each is asked for when a caller compiles."""

    def either(x: Any, out: Any) -> None:
        """Runs only in Numba's simulator, whose kernels are Python and have arrays that Numba cannot type."""
        result = np.empty(len(out))
        forward(np.array([x[index] for index in range(len(x))], float), result)
        for index, value in enumerate(result):
            out[index] = value

    @numba.njit(nogil=True)  # unlike a plain function, a dispatcher can be an argument
    def forward(x: Any, out: Any) -> None:
        either(x, out)

    for target, make in ("cpu", on_cpu), ("cuda", on_gpu):
        extending.overload(either, strict=False, target=target)(_implementation(make))
    return either if numba.config.ENABLE_CUDASIM else forward  # type: ignore[attr-defined, unused-ignore]


def _implementation(make: Callable[[], Function]) -> Callable[..., Function]:
    def implementation(x: Any, out: Any) -> Function:
        for name, kind in ("x", x), ("out", out):
            if getattr(kind, "ndim", 1) != 1 or not hasattr(kind, "dtype"):
                raise InputError(f"{name} must be one sample, an array of one dimension, not {kind}")
        if not str(out.dtype).startswith("float"):
            raise InputError(f"out must be an array of reals, not {out}")
        return make()

    return implementation


def embedded(array: NDArray[Any]) -> Callable[[], Array]:
    """A function for compiled code that gives a pointer to a flat array, which is kept alive and must not change.

    A GPU's code holds a copy. Neither machine's can be cached on disk, where it would outlive the array.
    """

    def emit(context: Any, builder: Any) -> Any:
        pointer = context.get_value_type(kind)
        if not targets_gpu(context):
            return builder.bitcast(context.add_dynamic_addr(builder, array.ctypes.data, "embedded"), pointer)
        content = cgutils.make_bytearray(array.tobytes())
        copy = ir.GlobalVariable(
            builder.module, content.type, builder.module.get_unique_name("embedded"), _GLOBAL_MEMORY
        )
        copy.linkage, copy.global_constant, copy.initializer, copy.align = "internal", True, content, 16
        context.active_code_library.referenced_objects[id(array)] = _NotForTheCache()
        return builder.addrspacecast(builder.bitcast(copy, pointer.pointee.as_pointer(_GLOBAL_MEMORY)), pointer)

    kind = types.CPointer(from_dtype(array.dtype))
    return emitted(lambda: (kind, emit))(lambda: array)


class _NotForTheCache:
    """numba-cuda asks each object that a kernel refers to for this attribute before it stores the kernel."""

    @property
    def __cuda_array_interface__(self) -> Any:
        raise InputError("this kernel holds a model's weights, which would go stale on disk: remove cache=True")
