"""The tangent of a nonlinear form, as the `SystemMatrix` that multigrid and the factorisations take."""

import math
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.nonlinear.form import NonlinearForm
from numba_fem.linalg.constrained import Mpcs
from numba_fem.linalg.distributed import first_rows
from numba_fem.linalg.multigrid.smoother import fill_with_noise
from numba_fem.linalg.operator import DeviceOperator
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import VectorSpace, add_multiple, copying
from numba_fem.materials.fields import Field
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device, Program
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.solvers.matrix import DOUBLE, SystemMatrix, Variant

_ROUNDING = 1e-13  # of x'K y - y'K x, over the size of its terms


class TangentMatrix(SystemMatrix):
    """Its `form` is the stiffness at rest, which tells a solver the size and the contrast of the entries.

    The plain float64 operator follows each evaluation of `nonlinear`. Any other is a copy, so a preconditioner that was
    built from it stays as it is.
    """

    def __init__(
        self, nonlinear: NonlinearForm, at_rest: WeakForm, field: Field, eliminated: Ints, mpcs: Mpcs | None
    ) -> None:
        super().__init__(at_rest, field, eliminated, device=nonlinear.device, mpcs=mpcs)
        self.nonlinear = nonlinear
        self._is_symmetric = True

    @property
    def is_symmetric(self) -> bool:
        """As `measure_symmetry` last found. Until then, it counts as symmetric."""
        return self._is_symmetric

    def measure_symmetry(self) -> None:
        """On the free DoFs, by two random vectors."""
        if self.nonlinear.is_symmetric:
            return
        device = self.device
        communicator = self.mesh.communicator
        space = VectorSpace(device, self.size, DOUBLE, communicator)
        operator = self.constrained(self.operator(DOUBLE))
        x, y, Kx, Ky = (space.empty() for _ in range(4))
        ones = device.upload(np.ones(self.size))
        for seed, (vector, product) in enumerate([(x, Kx), (y, Ky)]):
            fill_with_noise(device, ones, 1, 2 * communicator.rank + seed, vector)
            operator.restrict(vector)
            operator.apply(vector, product)
        self._is_symmetric = abs(space.inner(y, Kx) - space.inner(x, Ky)) <= _ROUNDING * space.norm(Kx)

    def typical_diagonal(self, space: VectorSpace) -> float:
        """The root of the mean square."""
        return space.norm(self.operator(DOUBLE).device_diagonal()) / math.sqrt(self.total_size)

    def with_form(self, form: WeakForm) -> "TangentMatrix":
        other = copy(self)
        other.reset(form)
        return other

    def operator_bytes(self) -> int:
        return 0

    def points(self) -> Array:
        """Where the nodes are now, since a rigid rotation is one of the deformed body."""
        points = super().points()
        solid = self.nonlinear.solid.solid
        if solid.is_finite:
            u = self.nonlinear.unknowns[: solid.dof_count]
            if solid.components == 2:
                u = self.device.upload(np.pad(self.device.download(u).reshape(-1, 2), ((0, 0), (0, 1))))
            add_multiple(self.device, points, 1 / solid.mesh.length_unit, u)
        return points

    def _new_operator(self, variant: Variant, dtype: np.dtype[Any]) -> DeviceOperator:
        assert variant != "transposed"
        stored = first_rows(self.nonlinear.matrix, self.mesh.node_count)
        if variant == "scaled":
            stored = _scaled(stored, 1 / self.scale, dtype)
        return _StoredRows(stored.astype(dtype), self.mesh)

    def _stored(self, symmetrised: bool) -> BlockMatrix:
        """What little a follower load makes it unsymmetric does a preconditioner no harm."""
        return _scaled(self.nonlinear.matrix, 1 / self.scale, DOUBLE)


def _scaled(matrix: BlockMatrix, factor: float, dtype: np.dtype[Any]) -> BlockMatrix:
    values = matrix.device.empty(matrix.values.size, dtype)
    copying(matrix.device, matrix.values, values, factor)()
    return replace(matrix, values=values)


class _StoredRows(DeviceOperator):
    """A rank's rows of a stored matrix, whose columns are its local nodes."""

    kind = "stored"

    def __init__(self, matrix: BlockMatrix, mesh: Mesh) -> None:
        self._matrix = matrix
        program = _with_ghosts(matrix.device, matrix, mesh) if isinstance(mesh, Part) else matrix.program()
        super().__init__(matrix.device, matrix.values.dtype, matrix.rows, matrix.width, program)

    def device_diagonal(self) -> Array:
        return self._matrix.diagonal()


def _with_ghosts(device: Device, matrix: BlockMatrix, part: Part) -> Program:
    window = part.halo.window(device, np.arange(part.halo.size), matrix.width, matrix.values.dtype)
    multiply = matrix.multiplying()

    def product(x: Array, out: Array) -> None:
        window.fill(x)
        multiply((window.values, out))

    return product
