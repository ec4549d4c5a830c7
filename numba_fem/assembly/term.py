"""A term of a linear weak form: one contribution R(u) to the internal forces, with its matrix K = dR/du."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from numba_fem.dofs.linked_motion import Restraint
from numba_fem.linalg.columns import ColumnLayout
from numba_fem.linalg.multigrid.geometric import Rows
from numba_fem.linalg.multigrid.lattice import Axes, Lattice
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import copying
from numba_fem.mesh.mesh import Filling, Mesh
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder, flattened


@dataclass(frozen=True, eq=False, kw_only=True)
class Term(ABC):
    """Vectors are flat float64 device arrays, with a node's components together."""

    mesh: Mesh
    scale: float = 1.0  # a factor on K

    @property
    @abstractmethod
    def components(self) -> int: ...

    @property
    def is_symmetric(self) -> bool:
        return True

    @property
    def suits_grids(self) -> bool:
        """Whether, on a uniform grid, its operators give the `coarse_rows` that geometric multigrid needs."""
        return False

    def connectivity(self) -> Ints | None:
        """A row for each set of nodes that it couples, or None if it couples only nodes that share a cell."""
        return None

    def restraints(self) -> list[Restraint]:
        """The rigid motions that it resists, for the check for free motion."""
        return []

    def residual(self, device: Device, u: Array, out: Array) -> None:
        """Adds R(u) to `out`."""
        for operator in self.operators(device, u.dtype):
            for launch in operator.launches(Placeholder(u.size, u.dtype), adding=True):
                launch((u, out))

    @abstractmethod
    def operators(self, device: Device, dtype: np.dtype[Any]) -> list[TermOperator]:
        """They add up to K, and store no global matrix."""

    def operator_bytes(self, device: Device, dtype: np.dtype[Any]) -> int:
        """About what `operators` allocates, where that is much."""
        return 0

    @abstractmethod
    def add_to(self, matrix: BlockMatrix, is_first: bool) -> None:
        """Adds K to a stored matrix. The first term finds its values uninitialised."""

    def scaled(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def transposed(self) -> Self:
        return self

    @abstractmethod
    def among(self, mesh: Mesh, cells: Callable[[], Ints]) -> Self:
        """On a mesh that has some of its cells, in increasing order. They are listed only if that matters."""

    def among_nodes(self, mesh: Mesh, nodes: Ints) -> Self:
        """For a term with a `connectivity`: on a mesh of only these nodes, which are in increasing order."""
        raise InputError(f"a {type(self).__name__} cannot be shared among ranks: solve in one process")

    @abstractmethod
    def spread(self, filling: Filling) -> Self:
        """On the whole box of an image. It adds nothing in the voids."""


class TermOperator(ABC):
    """All or a part of a term's K, on a device and in one precision."""

    device: Device
    structure: Hashable  # two with the same structure differ only in their `arguments`
    arguments: tuple[Any, ...]  # the numbers and arrays that its launches read
    pays_to_interleave = False  # as for a `Product`
    overwrites = False  # whether its launches can set their result, which saves zeroing it first

    @abstractmethod
    def launches(self, vector: Placeholder, adding: bool) -> list[Launch]:
        """Launches of (x, out) that add K x to `out`."""

    def column_launches(self, x: Placeholder, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        """The same for several vectors in one pass, or None where they are better taken one by one."""
        return None

    @abstractmethod
    def diagonal(self) -> Array:
        """A new array."""

    def coarse_rows(self, divisor: float, dirichlet: Array, coarse: Lattice, axes: Axes) -> Rows:
        """P^T K P / divisor for the first coarse level of a grid, with no rows or columns at the Dirichlet DoFs."""
        raise NotImplementedError

    def can_refill(self, other: TermOperator) -> bool:
        if type(other) is not type(self) or other.structure != self.structure:
            return False
        pairs = zip(flattened(self.arguments), flattened(other.arguments), strict=True)
        return all(old == new if np.isscalar(old) else old.size == new.size for old, new in pairs)

    def refill(self, other: Self) -> None:
        """Takes the other's values in place, so that its launches and any graphs of them stay valid."""
        for old, new in zip(flattened(self.arguments), flattened(other.arguments), strict=True):
            if old is not new and not np.isscalar(old):
                copying(self.device, new, old)()
