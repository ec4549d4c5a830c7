"""The interface that stored and matrix-free operators share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.device.interop import (
    Borrowed,
    borrow,
    empty_like,
    mark_written,
    require_finite,
    require_writeable,
)
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.public import Public


class Product:
    """A square linear map on vectors with `components` values per node, computed by `program(x, out)`."""

    communicator: Communicator = ALONE
    serial = 0  # from `Communicator.next_serial`

    def __init__(self, device: Device, dtype: np.dtype[Any], nodes: int, components: int, program: Program) -> None:
        self.device = device
        self.dtype = dtype
        self.components = components
        size = nodes * components
        self.shape = size, size
        self._vector_shapes = dict.fromkeys([(nodes, components), (size,), (size, 1)])
        self.program = program  # `apply` without its checks, for solvers
        device.synchronize()  # a caller's stream does not wait for the set-up

    def apply(self, x: Any, out: Any) -> Any:
        """Sets `out` to K x and returns it. Each is (nodes, components), or flat with a node's components together.

        On contiguous device arrays this allocates nothing, and queues the work on their stream without waiting.
        """
        source = self._checked_input(borrow(x))
        target = borrow(out)
        if target.shape not in self._vector_shapes:
            raise self._wrong_shape("out", target)
        if target.dtype != self.dtype:
            raise InputError(f"out has dtype {target.dtype}, but the operator is {self.dtype}")
        require_writeable(out, target, source)
        mark_written(out)
        self.program(source, target)
        return out

    def __matmul__(self, x: Any) -> Any:
        return self.times(x, borrow(x))

    matvec = __matmul__  # the name that SciPy looks for

    def times(self, x: Any, view: Borrowed) -> Any:
        """K x in a new array like `x`, which has been borrowed as `view`."""
        source = self._checked_input(view)
        result = empty_like(x, source, source.shape, source.dtype)
        self.program(source, borrow(result))
        return result

    def _checked_input(self, x: Borrowed) -> Borrowed:
        if x.shape not in self._vector_shapes:
            raise self._wrong_shape("x", x)
        if type(x) is DeviceArray:
            if x.dtype != self.dtype:
                raise InputError(f"x has dtype {x.dtype}, but the operator is {self.dtype}")
            return x
        assert isinstance(x, np.ndarray)
        if x.dtype.kind not in "fiu":
            raise InputError(f"x must be real numbers, not of dtype {x.dtype}")
        with np.errstate(over="ignore"):
            x = x.astype(self.dtype, copy=False)
        require_finite(x, "x")
        return x

    def _wrong_shape(self, name: str, array: Borrowed) -> InputError:
        by_node, flat, *_ = self._vector_shapes
        return InputError(f"{name} must have shape {by_node} or {flat}, not {tuple(array.shape)}")


class Operator(Product, Public):
    """The stiffness or conductivity matrix K, as `matrix_free` gives it. `shape` is (unknowns, unknowns).

    `K @ x`, which SciPy calls `matvec`, gives a new array like x. It is computed in `dtype`, on `device`.
    """

    __all__: tuple[str, ...] = "apply", "device", "diagonal", "dtype", "matvec", "shape"

    kind: str

    def diagonal(self) -> NDArray[Any]:
        """(unknowns,), as a NumPy array."""
        return self.device.download(self.device_diagonal())

    def device_diagonal(self) -> Array:
        raise NotImplementedError

    def refill(self, form: Any) -> bool:
        """Overwrites its parameters with those of `form`. If their structure differs, it is False and changes none."""
        return False

    def bare(self) -> Product:
        """The product alone. It does not refer to the mesh, so the mesh can keep it and still be freed at once."""
        nodes = self.shape[0] // self.components
        return Product(self.device, self.dtype, nodes=nodes, components=self.components, program=self.program)

    def __reduce__(self) -> Any:
        raise TypeError("an operator holds compiled kernels and cannot be pickled: send its mesh and material instead")

    def __repr__(self) -> str:
        return f"<{self.kind} operator: {self.shape[0]:,} unknowns, {self.dtype}, on {self.device}>"


class StoredOperator(Operator):
    """K with its entries, as `assemble` gives it."""

    __all__ = ("to_scipy",)

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array` on the host. On a part: the owned nodes' rows, with the whole mesh's columns."""
        raise NotImplementedError
