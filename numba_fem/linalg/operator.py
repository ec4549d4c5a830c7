"""The interface that stored and matrix-free operators share. `scipy_operator.py` shows them to users."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.linalg.columns import ColumnLayout, one_by_one, reordering
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.device.communicator import ALONE, Communicator
from numba_fem.runtime.device.interop import (
    Borrowed,
    borrow,
    empty_like,
    is_by_columns,
    mark_written,
    require_finite,
    require_writeable,
)
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.jit import Array


class Product:
    """A square linear map on vectors with `components` values per node, computed by `program(x, out)`."""

    communicator: Communicator = ALONE
    serial = 0  # from `Communicator.next_serial`
    pays_to_interleave = False  # whether columns in C order save more than it costs to bring them there

    def __init__(self, device: Device, dtype: np.dtype[Any], nodes: int, components: int, program: Program) -> None:
        self.device = device
        self.dtype = dtype
        self.components = components
        size = nodes * components
        self.shape = size, size
        self._vector_shapes = dict.fromkeys([(nodes, components), (size,), (size, 1)])
        self.program = program  # `apply` without its checks, for solvers
        self.column_programs: dict[ColumnLayout, Program] = {}
        device.synchronize()  # a caller's stream does not wait for the set-up

    def launches(self, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        """Launches of (X, out) that set `out` to K X, or add that to it. None if no kernel takes these columns."""
        return None

    def column_program(self, columns: ColumnLayout) -> Program:
        if columns not in self.column_programs:
            self.column_programs[columns] = self._new_column_program(columns)
            self.device.synchronize()
        return self.column_programs[columns]

    def _new_column_program(self, columns: ColumnLayout) -> Program:
        device = self.device
        if launches := self.launches(columns, adding=False):
            return device.program(launches)
        if not columns.are_apart:
            apart = ColumnLayout.apart(self.shape[0], columns.width)
            return device.adapted(reordering(device, columns, apart, one_by_one(self.program, apart)))
        interleaved = ColumnLayout.interleaved(columns.width)
        if self.pays_to_interleave and (launches := self.launches(interleaved, adding=False)):
            return device.adapted(reordering(device, columns, interleaved, device.program(launches)))
        return device.adapted(one_by_one(self.program, columns))

    def apply(self, x: Any, out: Any) -> Any:
        """Sets `out` to K x and returns it."""
        source = self._checked_input(borrow(x))
        target = borrow(out)
        is_vector = source.shape in self._vector_shapes
        if target.shape != source.shape and not (is_vector and target.shape in self._vector_shapes):
            wanted = self._shapes_of_a_vector() if is_vector else tuple(source.shape)
            raise InputError(f"out must have shape {wanted}, not {tuple(target.shape)}")
        if target.dtype != self.dtype:
            raise InputError(f"out has dtype {target.dtype}, but the operator is {self.dtype}")
        require_writeable(out, target, source)
        mark_written(out)
        if is_vector:
            self.program(source, target)
        else:
            self._on_columns(self.columns_of(x, source), source, target)
        return out

    def __matmul__(self, x: Any) -> Any:
        return self.times(x, borrow(x))

    def times(self, x: Any, view: Borrowed) -> Any:
        """K x in a new array like `x`, which has been borrowed as `view`."""
        source = self._checked_input(view)
        if source.shape in self._vector_shapes:
            result = empty_like(x, source, source.shape, source.dtype)
            self.program(source, borrow(result))
            return result
        columns = self.columns_of(x, source)
        if columns.are_apart:
            result = empty_like(x, source, source.shape[::-1], source.dtype).T
        else:
            result = empty_like(x, source, source.shape, source.dtype)
        self._on_columns(columns, source, borrow(result))
        return result

    def has_columns(self, shape: tuple[int, ...]) -> bool:
        """Whether it is (unknowns, columns), and not that of one vector. No shape is both, but (unknowns, 1)."""
        return shape not in self._vector_shapes and len(shape) == 2 and shape[0] == self.shape[0]

    def columns_of(self, x: Any, view: Borrowed) -> ColumnLayout:
        """How kernels get them. Those that are in neither order are copied."""
        rows, width = view.shape
        return ColumnLayout.apart(rows, width) if is_by_columns(x, view) else ColumnLayout.interleaved(width)

    def _on_columns(self, columns: ColumnLayout, x: Borrowed, out: Borrowed) -> None:
        if columns.are_apart:
            x, out = x.T, out.T
        if columns.width:
            self.column_program(columns)(x, out)

    def _checked_input(self, x: Borrowed) -> Borrowed:
        if x.shape not in self._vector_shapes and not self.has_columns(x.shape):
            raise InputError(
                f"x must have shape {self._shapes_of_a_vector()}, not {tuple(x.shape)}. Several vectors are the "
                f"columns of a matrix with {self.shape[0]} rows"
            )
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

    def _shapes_of_a_vector(self) -> str:
        by_node, flat, *_ = self._vector_shapes
        return f"{by_node} or {flat}"


class DeviceOperator(Product):
    """A matrix, such as K or M, whose diagonal is known too."""

    kind: str

    def diagonal(self) -> NDArray[Any]:
        return self.device.download(self.device_diagonal())

    def device_diagonal(self) -> Array:
        """A new array."""
        raise NotImplementedError

    def refill(self, form: Any) -> bool:
        """Overwrites its parameters with those of `form`. If their structure differs, it is False and changes none."""
        return False

    def bare(self) -> Product:
        """The product alone. It does not refer to the mesh, so the mesh can keep it and still be freed at once."""
        nodes = self.shape[0] // self.components
        return Product(self.device, self.dtype, nodes=nodes, components=self.components, program=self.program)


class Collective(DeviceOperator):
    """One that the ranks of its `communicator` apply together. A wrong argument on one is an error on all."""

    def apply(self, x: Any, out: Any) -> Any:
        with self.communicator.together(f"the product of operator #{self.serial}"):
            return super().apply(x, out)

    def __matmul__(self, x: Any) -> Any:
        with self.communicator.together(f"the product of operator #{self.serial}"):
            return super().__matmul__(x)

    def bare(self) -> Product:
        return self
