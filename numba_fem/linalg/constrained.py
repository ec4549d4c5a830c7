"""Eliminating Dirichlet DoFs and multi-point constraints (MPCs) from an operator, without renumbering.

With u = T v for the free DoFs v, the reduced operator is T'K T. Its vectors keep their full size, and are zero at the
eliminated DoFs: the Dirichlet DoFs, and those that an MPC makes dependent on others.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from numba_fem.linalg.listed_rows import ListedRows, RowProduct
from numba_fem.linalg.operator import Product
from numba_fem.linalg.vectors import VectorSpace, add_at, add_multiple, take, taking
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.device.communicator import Halo
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.host.blas import one_blas_thread
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import ForEach, Placeholder

InPlace = Callable[[Array], None]

_ROUNDING = 3e-14  # of the forces of the MPCs: it has the error of their coefficients too


class Mpcs(NamedTuple):
    """The map T = T1 T2 from the free DoFs to all.

    T1 is the identity except in the rows of `dependents`, and T2 except in the `wide` ones.
    """

    dependents: ListedRows
    reaction_dofs: Ints  # the DoFs in constraints whose forces are wanted
    wide: ListedRows | None = None  # further dependents, whose rows would fill the matrix
    halo: Halo | None = None  # on a part, whose numbers the rows and columns then have


def owned_dofs(halo: Halo, width: int) -> range:
    """This rank's, in the numbering of all ranks."""
    return range(halo.first * width, (halo.first + halo.owned) * width)


class _Narrow:
    """x += L x for short rows L. A rank takes its own rows, and fetches the nodes that they name."""

    def __init__(self, device: Device, listed: ListedRows, halo: Halo, width: int) -> None:
        self._device = device
        self._width = width
        self._halo: Halo | None = None
        if halo.communicator.size > 1:
            listed = listed.into(owned_dofs(halo, width))
            listed = listed.with_columns(listed.column_lengths() > 0)
            nodes, places = np.unique(listed.columns // width, return_inverse=True)
            listed = listed._replace(columns=places * width + listed.columns % width)
            self._halo = halo.communicator.halo(halo.owned, nodes)
            self._nodes = self._halo.places(nodes)
        self._product = RowProduct(device, listed)

    def on(self, vector: Placeholder) -> InPlace:
        if self._halo is None:
            add = self._product.adding(vector, vector)
            return lambda x: add((x, x))
        window = self._halo.window(self._device, self._nodes, self._width, vector.dtype)
        add = self._product.adding(Placeholder(window.values.size, vector.dtype), vector)

        def fetch_and_add(x: Array) -> None:
            window.fill(x)
            add((window.values, x))

        return fetch_and_add


class _LowRank:
    """x += U V x, where V has few rows. The ranks sum their shares of V x."""

    def __init__(self, device: Device, U: ListedRows, V: ListedRows, halo: Halo, width: int) -> None:
        own = owned_dofs(halo, width)
        self._device = device
        self._communicator = halo.communicator
        self._rank = len(V.rows)
        self._U = RowProduct(device, U.into(own))
        self._V = RowProduct(device, V.out_of(own))

    def on(self, vector: Placeholder) -> InPlace:
        device = self._device
        few = Placeholder(self._rank, vector.dtype)
        sums = device.empty(few.size, few.dtype)
        zero = device.zeroing(vector, few)
        gather = self._V.adding(vector, few)
        sum_ranks = self._communicator.summing(device, few.size, few.dtype)
        spread = self._U.adding(few, vector)

        def add(x: Array) -> None:
            zero((x, sums))
            gather((x, sums))
            sum_ranks(sums)
            spread((sums, x))

        return add


class Expansion:
    """T and T' on a device, as lists of factors in the order of their use. A node has `width` DoFs."""

    def __init__(self, device: Device, mpcs: Mpcs, nodes: int, width: int) -> None:
        halo = mpcs.halo or Halo(nodes)
        self.communicator = halo.communicator
        self.own = owned_dofs(halo, width)
        self.wide = mpcs.wide if mpcs.wide and mpcs.wide.matrix.nnz else None
        self.reaction_dofs = mpcs.reaction_dofs
        self.factors: list[_Narrow | _LowRank] = []
        self.transposed_factors: list[_Narrow | _LowRank] = []
        if mpcs.dependents.matrix.nnz:
            self.factors.append(_Narrow(device, mpcs.dependents, halo, width))
            self.transposed_factors.append(_Narrow(device, mpcs.dependents.transposed(), halo, width))
        if self.wide:
            picks = ListedRows.picking(self.wide.rows)
            sums = self.wide._replace(rows=picks.rows)
            self.factors.insert(0, _LowRank(device, picks.transposed(), sums, halo, width))
            self.transposed_factors.append(_LowRank(device, sums.transposed(), picks, halo, width))

    def narrow(self) -> "Expansion":
        """T1 alone."""
        narrow = copy(self)
        narrow.wide = None
        narrow.factors = [factor for factor in self.factors if isinstance(factor, _Narrow)]
        narrow.transposed_factors = self.transposed_factors[: len(narrow.factors)]
        return narrow


class ConstrainedOperator:
    """T'K T, where K is `unconstrained`. `eliminated` lists the Dirichlet DoFs and the dependent ones."""

    def __init__(self, unconstrained: Product, eliminated: Array, expansion: Expansion | None = None) -> None:
        vector = Placeholder(unconstrained.shape[0], unconstrained.dtype)
        self.unconstrained = unconstrained
        self._eliminated = eliminated
        self._expansion = expansion
        self._clear = unconstrained.device.bind(_clear, eliminated.size, eliminated, vector)
        self._expanding = [factor.on(vector) for factor in expansion.factors] if expansion else []
        self._folding = [factor.on(vector) for factor in expansion.transposed_factors] if expansion else []

    @property
    def joins_dofs(self) -> bool:
        """Whether any eliminated DoF depends on free ones."""
        return bool(self._expanding)

    @cached_property
    def reaction_dofs(self) -> Array:
        """The eliminated DoFs, and then those that the MPCs list."""
        device = self.unconstrained.device
        if self._expansion is None:
            return self._eliminated
        return device.upload(np.append(device.download(self._eliminated), self._expansion.reaction_dofs))

    def at_reaction_dofs(self, forces: Array) -> Array:
        values = self.unconstrained.device.empty(self.reaction_dofs.size, forces.dtype)
        self._taking((forces, values))
        return values

    @cached_property
    def _taking(self) -> Launch:
        operator = self.unconstrained
        return taking(operator.device, Placeholder(operator.shape[0], operator.dtype), self.reaction_dofs)

    def rounding(self, reactions: Array) -> float:
        """The norm that `restrict` may leave of forces which the MPCs carry. They are given at the `reaction_dofs`."""
        if self._expansion is None:
            return 0.0
        forces = reactions[self._eliminated.size :]
        space = VectorSpace(self.unconstrained.device, forces.size, forces.dtype, self._expansion.communicator)
        return _ROUNDING * space.norm(forces)

    def apply(self, x: Array, out: Array) -> None:
        self.expand(x)
        self.unconstrained.program(x, out)
        self.restrict(out)
        if self._expanding:
            self._clear((x,))

    def expand(self, vector: Array) -> None:
        """Applies T in place: it sets the dependent DoFs, which must be zero."""
        for factor in self._expanding:
            factor(vector)

    def level(self, u: Array) -> None:
        """Spreads u over the terms of the wide rows W, by adding T v with the least-norm v = -W'(I + W W')^-1 u.

        A mean over n nodes that is met by its dependent DoF alone moves that n times as far, and swamps the residual.
        """
        expansion = self._expansion
        if not (expansion and expansion.wide):
            return
        device = self.unconstrained.device
        W = expansion.wide.matrix
        picks = ListedRows.picking(expansion.wide.rows).out_of(expansion.own)
        places = device.upload(picks.columns.astype(np.int64))
        spikes = np.sum(expansion.communicator.allgather(picks.matrix @ device.download(take(device, u, places))), 0)
        if spikes.any():
            with one_blas_thread():
                multipliers = np.linalg.solve(np.eye(len(spikes)) + (W @ W.T).toarray(), spikes)
            v = device.zeros(u.size, u.dtype)
            add_at(device, v, places, -1, device.upload(picks.matrix.T @ multipliers))
            self.restrict(v)
            self.expand(v)
            add_multiple(device, u, 1, v)

    def restrict(self, forces: Array) -> None:
        """Applies T' in place, which leaves the forces on the free DoFs."""
        for factor in self._folding:
            factor(forces)
        self._clear((forces,))


def clearing(device: Device, indices: Array, vector: Placeholder) -> InPlace:
    clear = device.bind(_clear, indices.size, indices, vector)
    return lambda x: clear((x,))


def clear_at(device: Device, indices: Array, vector: Array) -> None:
    device.run(_clear, indices.size, indices, vector)


@ForEach
def _clear(item: int, indices: Array, vector: Array) -> None:
    vector[indices[item]] = 0
