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
from numba_fem.runtime.lang.jit import Array, emitted, targets_gpu

Function = Callable[[Any, Any], None]

_STRICT: dict[str, Any] = {"fastmath": False}  # or it is inherited from the first caller, and NaN is lost for all
_GLOBAL_MEMORY = 1  # constant memory holds only 64 KB


def for_users_kernels(
    on_cpu: Callable[[], Function], on_gpu: Callable[[], Function], remake: tuple[Any, tuple[Any, ...]]
) -> Function:
    """One function of (x, out) from its two forms. Each is asked for when a caller compiles.

    `remake` is a function and its arguments that give the same in another process.
    """

    def either(x: Any, out: Any) -> None:
        """Runs only in Numba's simulator, whose kernels are Python and have arrays that Numba cannot type."""
        result = np.empty(len(out))
        forward(np.array([x[index] for index in range(len(x))], float), result)
        for index, value in enumerate(result):
            out[index] = value

    @numba.njit(nogil=True, **_STRICT)  # unlike a plain function, a dispatcher can be an argument
    def forward(x: Any, out: Any) -> None:
        either(x, out)

    for target, make in ("cpu", on_cpu), ("cuda", on_gpu):
        extending.overload(either, jit_options=_STRICT, strict=False, target=target)(_implementation(either, make))
    vars(forward)["__reduce_ex__"] = lambda protocol: remake  # Numba would send its code without the overloads
    return either if numba.config.ENABLE_CUDASIM else forward  # type: ignore[attr-defined, unused-ignore]


def _implementation(either: Function, make: Callable[[], Function]) -> Callable[..., Function]:
    def implementation(x: Any, out: Any) -> Function:
        if isinstance(x, types.Tuple) and len(x) and all(map(_is_real, x)):
            return lambda x, out: either(_as_float64(x), out)
        if not ((isinstance(x, types.UniTuple) or getattr(x, "ndim", 0) == 1) and _is_real(x.dtype)):
            raise InputError(f"x must be one sample, a tuple or an array of real numbers with one dimension, not {x}")
        if not (getattr(out, "ndim", 0) == 1 and out.mutable and str(out.dtype).startswith("float")):
            raise InputError(f"out must be a writeable array of floats with one dimension, not {out}")
        return make()

    return implementation


def _is_real(kind: Any) -> bool:
    """By name, since numba-cuda has a float16 of its own."""
    return str(types.unliteral(kind)).startswith(("float", "int", "uint", "bool"))


def _converting(mixed: Any) -> Any:
    uniform = types.UniTuple(types.float64, len(mixed))
    return uniform, lambda context, builder, items: context.cast(builder, items, mixed, uniform)


@emitted(_converting)
def _as_float64(mixed: tuple[Any, ...]) -> tuple[float, ...]:
    return tuple(map(float, mixed))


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
        copy.linkage = "internal"
        copy.global_constant = True
        copy.initializer = content
        copy.align = 16
        context.active_code_library.referenced_objects[id(array)] = _NotForTheCache()
        return builder.addrspacecast(builder.bitcast(copy, pointer.pointee.as_pointer(_GLOBAL_MEMORY)), pointer)

    kind = types.CPointer(from_dtype(array.dtype))
    return emitted(lambda: (kind, emit))(lambda: array)


class _NotForTheCache:
    """numba-cuda asks each object that a kernel refers to for this attribute before it stores the kernel."""

    @property
    def __cuda_array_interface__(self) -> Any:
        raise InputError("this kernel holds a model's weights, which would go stale on disk: remove cache=True")
