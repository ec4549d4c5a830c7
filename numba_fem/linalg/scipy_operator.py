"""Operators as users see them: SciPy's `LinearOperator`s, which also take device arrays.

SciPy's sparse solvers take a tenth as long to import as the whole library. So this module is imported on first use.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import sparray, spmatrix
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from numba_fem.linalg import exporting
from numba_fem.linalg.block_csr import BlockCsr, stored_sum
from numba_fem.linalg.combination import Combination, Multiple
from numba_fem.linalg.operator import DeviceOperator
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.device.autograd import for_writing_out, through_autograd
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.public import Public

_OF_SCIPY = LinearOperator, sparray, spmatrix


class Operator(Public, LinearOperator):
    """A matrix such as K, as `matrix_free` gives it. It is a SciPy `LinearOperator` of `shape` (unknowns, unknowns).

    `K @ x` gives a new array like x, and passes PyTorch's gradients. It is computed in `dtype`, on `device`. x is
    (nodes, components), flat with a node's components together, or (unknowns, columns).

    Sums, differences and real multiples of operators with one device and precision are operators too.
    """

    __all__: tuple[str, ...] = (
        *("apply", "device", "diagonal", "dtype", "shape", "T", "H"),
        *("matvec", "matmat", "rmatvec", "rmatmat"),
    )

    dtype: np.dtype[Any]
    shape: tuple[int, int]

    def __init__(self, on_device: DeviceOperator, transposed: Callable[[], DeviceOperator] | None = None) -> None:
        """A symmetric one has no `transposed`, which is called when K' is first needed."""
        super().__init__(dtype=on_device.dtype, shape=on_device.shape)
        self.on_device = on_device
        self.device = on_device.device
        self._build_transpose = transposed
        self._built_transpose: Operator | None = None

    def apply(self, x: Any, out: Any) -> Any:
        """Sets `out` to K x and returns it. It has the shape of x, or for one vector any shape that x could have.

        On one vector in contiguous device arrays, this allocates nothing and queues the work on their stream.
        """
        if getattr(x, "requires_grad", False):
            x = for_writing_out(x)
        return self.on_device.apply(x, out)

    def diagonal(self) -> NDArray[Any]:
        """(unknowns,), as a NumPy array."""
        return self.on_device.diagonal()

    def __matmul__(self, x: Any) -> Any:
        if getattr(x, "requires_grad", False):
            return through_autograd(self.__matmul__, lambda gradient: self.T @ gradient, x)
        if isinstance(x, _OF_SCIPY):
            return LinearOperator.dot(self, aslinearoperator(x))
        if isinstance(x, np.ndarray) and x.dtype.kind == "c":
            return self @ x.real + 1j * (self @ x.imag)
        return self.on_device @ x

    def __rmatmul__(self, x: Any) -> Any:
        if isinstance(x, _OF_SCIPY):
            return LinearOperator.dot(aslinearoperator(x), self)
        rows = x if hasattr(x, "shape") else np.asarray(x)
        size, _ = self.shape
        if len(rows.shape) not in (1, 2) or rows.shape[-1] != size:
            raise InputError(f"in x @ K, x must have shape ({size},) or (rows, {size}), not {tuple(rows.shape)}")
        return self.T @ rows if len(rows.shape) == 1 else (self.T @ rows.T).T

    def matvec(self, x: Any) -> Any:
        """`K @ x`, by SciPy's name for a vector."""
        if self.on_device.communicator.size > 1:
            raise InputError(
                "matvec is for SciPy's solvers, whose dot products would leave out the other ranks: solve with "
                "fem.solve or fem.Solver, and write K @ x for a product"
            )
        return self @ x

    def matmat(self, x: Any) -> Any:
        """`K @ x`, by SciPy's name for (unknowns, columns)."""
        return self.matvec(x)

    def rmatvec(self, x: Any) -> Any:
        """`K.T @ x`, by SciPy's name for a vector."""
        return self.T.matvec(x)

    def rmatmat(self, x: Any) -> Any:
        """`K.T @ x`, by SciPy's name for (unknowns, columns)."""
        return self.T.matvec(x)

    def dot(self, x: Any) -> Any:
        return self._scaled(x) if _is_number(x) else self.matvec(x)

    __call__ = _matvec = _matmat = matvec
    _rmatvec = _rmatmat = rmatvec
    __mul__ = dot

    @property
    def T(self) -> Operator:
        """The transpose. That of a symmetric matrix is the operator itself."""
        return self._transpose()

    @property
    def H(self) -> Operator:
        """The same as `T`, since the entries are real."""
        return self._transpose()

    def _transpose(self) -> Operator:
        if self._build_transpose is None:
            return self
        if self._built_transpose is None:
            original = self.on_device  # and not `self`, whose memory would then wait for the garbage collector
            self._built_transpose = type(self)(self._build_transpose(), lambda: original)
        return self._built_transpose

    _adjoint = _transpose

    def __rmul__(self, x: Any) -> Any:
        return self._scaled(x) if _is_number(x) else self.__rmatmul__(x)

    def __truediv__(self, divisor: Any) -> Any:
        if not _is_number(divisor):
            return NotImplemented
        if divisor == 0:
            raise InputError("an operator cannot be divided by zero")
        return self._scaled(1 / _plain(divisor))

    def __neg__(self) -> Operator:
        return _combined([(-1.0, self)])

    def __add__(self, other: Any) -> Any:
        return self._plus(1.0, other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self._plus(-1.0, other)

    def __rsub__(self, other: Any) -> Any:
        return (-self)._plus(1.0, other)

    def _scaled(self, given: Any) -> Any:
        factor = _plain(given)
        if isinstance(factor, complex):
            return LinearOperator.dot(self, factor)
        if not math.isfinite(factor):
            raise InputError(f"the factor on an operator must be finite, not {factor}")
        return _combined([(float(factor), self)])

    def _plus(self, sign: float, other: Any) -> Any:
        """SciPy adds what cannot stay on the device."""
        if _is_number(other) and other == 0:  # as `sum` starts
            return self
        if not (isinstance(other, _OF_SCIPY) or (isinstance(other, np.ndarray) and other.ndim == 2)):
            return NotImplemented
        if other.shape != self.shape:
            raise InputError(f"cannot add matrices of shapes {self.shape} and {other.shape}")
        if isinstance(other, Operator) and (other.device, other.dtype) == (self.device, self.dtype):
            return _combined([(1.0, self), (sign, other)])
        return LinearOperator.__add__(self, aslinearoperator(other if sign > 0 else -other))

    def __getattr__(self, name: str) -> Any:
        is_of_a_matrix = name in ("to_scipy", "to_cupy", "to_torch", "toarray", "todense", "tocsr", "tocsc")
        hint = ": for the entries, take fem.assemble(...).to_scipy()" if is_of_a_matrix else ""
        raise AttributeError(f"this operator has no attribute {name!r}{hint}")

    def __reduce__(self) -> Any:
        raise TypeError("an operator holds compiled kernels and cannot be pickled: send its mesh and material instead")

    def __repr__(self) -> str:
        return f"<{self.on_device.kind} operator: {self.shape[0]:,} unknowns, {self.dtype}, on {self.device}>"


class StoredOperator(Operator):
    """A matrix with its entries, as `assemble` gives it. Its multiples and its sums with others are stored too."""

    __all__ = "to_cupy", "to_scipy", "to_torch"

    def to_scipy(self) -> Any:
        """A `scipy.sparse.csr_array` on the host. On a part: the owned nodes' rows, with the whole mesh's columns."""
        stored: Any = self.on_device
        return stored.to_scipy()

    def to_cupy(self) -> Any:
        """A `cupyx.scipy.sparse.csr_matrix` on the operator's GPU. It is a copy, made on CuPy's current stream."""
        return exporting.to_cupy(self._whole("to_cupy"))

    def to_torch(self) -> Any:
        """A sparse CSR tensor on the operator's device. It is a copy, made on PyTorch's current stream."""
        return exporting.to_torch(self._whole("to_torch"))

    def _whole(self, user: str) -> BlockMatrix:
        if not isinstance(self.on_device, BlockCsr):
            raise InputError(f"{user} is not supported on a mesh that is shared among ranks: use to_scipy")
        return self.on_device.matrix


def _combined(multiples: Sequence[tuple[float, Operator]]) -> Operator:
    is_stored = all(type(one) is StoredOperator and type(one.on_device) is BlockCsr for _, one in multiples)
    build: Callable[[Any], DeviceOperator] = stored_sum if is_stored else Combination

    def plain() -> DeviceOperator:
        return build([Multiple(factor=factor, operator=operator.on_device) for factor, operator in multiples])

    def transposed() -> DeviceOperator:
        return build([Multiple(factor=factor, operator=operator.T.on_device) for factor, operator in multiples])

    is_symmetric = all(operator._build_transpose is None for _, operator in multiples)
    return (StoredOperator if is_stored else Operator)(plain(), None if is_symmetric else transposed)


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) or getattr(value, "shape", None) == ()


def _plain(number: Any) -> Any:
    """A Python number, also from an array with no axis."""
    return to_host(number).item() if hasattr(number, "shape") else number
