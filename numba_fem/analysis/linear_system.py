"""A supported model's equations on its free DoFs, for other libraries' solvers.

With u = T v + u0, where u0 meets the supports and v has the free DoFs, they are T'K T v = T'(f - K u0).
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.masses import mass_form
from numba_fem.analysis.driver import Discretisation
from numba_fem.dofs.dof_map import Entries
from numba_fem.linalg.constrained import ConstrainedOperator
from numba_fem.linalg.operator import DeviceOperator
from numba_fem.linalg.vectors import add_at, copying, take
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.public import Public
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE

if TYPE_CHECKING:
    from numba_fem.linalg.scipy_operator import Operator

Lock = AbstractContextManager[Any]  # the Solver's, whose work vectors these operators share


class LinearSystem(Public):
    """The equations A v = `rhs` of a `Solver`, without its supports' DoFs and those that constraints determine.

    v has the `free_dofs`, which count the flat unknowns of `Solver.solved_mesh`. A is `operator`.
    """

    __all__ = "expand", "free_dofs", "mass", "operator", "preconditioner", "rhs"

    def __init__(self, current: Discretisation, lock: Lock, loads: Floats, eliminated_values: Floats) -> None:
        model = current.model
        device = model.device
        self._model = model
        self._lock = lock
        self._solver = current.solver
        self._matrix = current.solver.matrix.with_form(current.solver.matrix.form)  # which no update changes
        self._stiffness = self._matrix.constrained_form(self._matrix.form)

        size = model.dofs.size
        eliminated = self._matrix.given_eliminated
        is_free = np.ones(size, np.bool_)
        is_free[eliminated] = False
        is_free[current.constraints.uncarried_dofs()] = False
        self.free_dofs = np.flatnonzero(is_free)
        self._free = device.upload(self.free_dofs.copy())

        self._known = np.zeros(size)
        self._known[eliminated] = eliminated_values
        residual = device.upload(loads.reshape(-1) - self._stiffness.unconstrained @ self._known)
        self._stiffness.restrict(residual)
        self.rhs = device.download(take(device, residual, self._free))

    @cached_property
    def operator(self) -> Operator:
        """K on the free DoFs, matrix-free."""
        matrix = self._matrix
        restricted = partial(_restricted, self._lock, self._free)

        def transposed() -> DeviceOperator:
            return restricted(matrix.constrained_form(matrix.form.transposed()))

        return _for_users(restricted(self._stiffness), None if matrix.is_symmetric else transposed)

    @cached_property
    def mass(self) -> Operator:
        """The M of `modes` on the free DoFs, with any point masses."""
        with self._lock:
            form = mass_form(self._model, with_modes=True, user="LinearSystem.mass")
            return _for_users(_restricted(self._lock, self._free, self._matrix.constrained_form(form)))

    @cached_property
    def preconditioner(self) -> Operator:
        """About the inverse of `operator`, for SciPy's `M=`. It is the Solver's own, and follows its `update`.

        That is a multigrid cycle, or as the Solver has chosen, its factors or the diagonal.
        """
        build = partial(_preconditioner, self._lock, self._solver, self.free_dofs.copy())
        return _for_users(build(is_transposed=False), None if self._matrix.is_symmetric else partial(build, True))

    def expand(self, v: ArrayLike) -> Floats:
        """The solution on `Solver.solved_mesh` that has these free DoFs, and meets the supports and constraints.

        Columns, as an eigensolver gives them, become a first axis. The nodes of `Solver.mesh` come first.
        """
        free_values = finite_numbers(v, "v")
        if free_values.ndim > 2 or free_values.shape[:1] != self.rhs.shape:
            size = len(self.rhs)
            raise InputError(f"v must have shape ({size},) or ({size}, columns), not {free_values.shape}")
        if free_values.ndim == 2:
            return np.array([self.expand(column) for column in free_values.T])
        device = self._model.device
        with self._lock:
            u = _scattered(device, self._free, device.upload(free_values), len(self._known))
            self._stiffness.expand(u)
            return (device.download(u) + self._known).reshape(-1, *self._model.field.row_shape)

    def __repr__(self) -> str:
        return f"<LinearSystem: {len(self.rhs):,} free of {len(self._known):,} unknowns, on {self._model.device}>"


class _OnFreeDofs(DeviceOperator):
    def __init__(
        self, kind: str, device: Device, size: int, program: Program, diagonal: Callable[[], Array] | None = None
    ) -> None:
        self.kind = kind
        self._diagonal = diagonal
        super().__init__(device, DOUBLE, size, 1, device.adapted(program))

    def device_diagonal(self) -> Array:
        if self._diagonal is None:
            raise InputError("the diagonal is not known for a preconditioner, nor where constraints join DoFs")
        return self._diagonal()


def _for_users(operator: DeviceOperator, transposed: Callable[[], DeviceOperator] | None = None) -> Operator:
    from numba_fem.linalg.scipy_operator import Operator

    return Operator(operator, transposed)


def _restricted(lock: Lock, free: Array, constrained: ConstrainedOperator) -> DeviceOperator:
    whole: Any = constrained.unconstrained
    device = whole.device

    def product(v: Array, out: Array) -> None:
        forces = device.empty(whole.shape[0], DOUBLE)
        with lock:
            constrained.apply(_scattered(device, free, v, forces.size), forces)
        copying(device, take(device, forces, free), out)()

    def diagonal() -> Array:
        return take(device, whole.device_diagonal(), free)

    return _OnFreeDofs("constrained", device, free.size, product, None if constrained.joins_dofs else diagonal)


def _preconditioner(lock: Lock, solver: LinearSolver, free_dofs: Ints, is_transposed: bool) -> DeviceOperator:
    device = solver.matrix.device
    places_by_size: dict[int, Array] = {}  # geometric multigrid has nodes in an image's voids, until it gives way

    def approximate_inverse(r: Array, out: Array) -> None:
        with lock:
            preconditioner = solver.preconditioner
            matrix = solver.matrix
            if matrix.size not in places_by_size:
                places_by_size[matrix.size] = matrix.upload(Entries(indices=free_dofs, values=np.empty(0))).indices
            places = places_by_size[matrix.size]

            b = _scattered(device, places, r, matrix.size)
            norm = solver.space.norm(b) or 1.0  # a float32 cycle needs entries of about 1, in any units
            unit = device.empty(b.size, DOUBLE if preconditioner.direct else solver.dtype)
            copying(device, b, unit, 1 / norm)()
            if is_transposed and preconditioner.substitution:
                x, _, _ = preconditioner.substitution(True).solve(unit, matrix.scale, target=0, limit=1)
            else:
                x = device.empty(unit.size, unit.dtype)
                preconditioner.apply(unit, x)
            copying(device, take(device, x, places), out, norm / matrix.scale)()

    return _OnFreeDofs("preconditioning", device, len(free_dofs), approximate_inverse)


def _scattered(device: Device, places: Array, values: Array, size: int) -> Array:
    vector = device.zeros(size, DOUBLE)
    add_at(device, vector, places, 1, values)
    return vector
