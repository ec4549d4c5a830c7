"""What restrains a model: prescribed values, and linear constraints, which are solved for some of their unknowns."""

from typing import Any

import numpy as np

from numba_fem.analysis.checks.free_motion import require_held
from numba_fem.analysis.checks.linked_motion import LinkedMotion
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition, Entries
from numba_fem.analysis.conditions.constraints import Constraint, Rows, stacked
from numba_fem.analysis.conditions.midside_constraints import midside_rows
from numba_fem.analysis.model import Model
from numba_fem.linalg.constrained import Links
from numba_fem.linalg.elimination import Elimination
from numba_fem.linalg.listed_rows import ListedRows
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_NOISE = {True: 1e-6, False: 1e-13}  # of a row's largest coefficient, by whether the row is a direction in space
_MOST_COUPLINGS = 30_000_000  # pairs of unknowns that share a dependent one; each pair is an entry of the matrix
_NAMED = 3


class Restraints:
    """`eliminated` lists the unknowns that are not solved for. `linked` lists the nodes of equations."""

    def __init__(self, model: Model, supports: list[Condition]) -> None:
        self._mesh = model.mesh
        self._components = model.components
        constraints = [one for one in supports if isinstance(one, Constraint)]
        if any(model.mesh.communicator.allgather(len(constraints))) and model.mesh.communicator.size > 1:
            what = constraints[0].name if constraints else "another rank's constraint"
            raise InputError(f"{what} is not supported on a mesh that is shared among ranks: solve it in one process")
        tying = {id(one): one.rows(model) for one in constraints if not one.is_support}
        self.linked = (
            distinct(np.concatenate([np.empty(0, np.int64), *(r.unknowns for r in tying.values())])) // model.components
        )
        model = model._replace(linked=self.linked)
        self.prescribed = problem.prescribed(model, [one for one in supports if not isinstance(one, Constraint)])
        self.eliminated = self.prescribed.indices
        self.links: Links | None = None
        self._unknowns = np.empty(0, np.int64)
        groups = [tying.get(id(one)) or one.rows(model) for one in constraints]
        are_supports = [one.is_support for one in constraints]
        if model.midsides:
            rolling = [group for group, is_support in zip(groups, are_supports, strict=True) if is_support]
            following = midside_rows(model.midsides, model.components, [*tying.values()], rolling, self.eliminated)
            groups += following
            are_supports += [False] * len(following)
        if groups:
            self._eliminate(groups, are_supports)

    def _eliminate(self, groups: list[Rows], are_supports: list[bool]) -> None:
        from scipy import sparse

        self._is_support = np.repeat(are_supports, [len(group.values) for group in groups])
        row, unknowns, coefficients, values, self._describe = stacked(groups)
        row, unknowns, coefficients = (listed[coefficients != 0] for listed in (row, unknowns, coefficients))
        sizes = np.zeros(len(values))
        np.maximum.at(sizes, row, np.abs(coefficients))
        for empty in np.flatnonzero(sizes == 0)[:1]:
            raise InputError(f"{self._describe(empty)} has no coefficient but zero")
        self._unknowns, columns = np.unique(unknowns, return_inverse=True)
        matrix = sparse.csr_array((coefficients / sizes[row], (row, columns)), (len(values), len(self._unknowns)))
        self._wanted, self._is_held = values / sizes, np.isin(self._unknowns, self.prescribed.indices)
        self._solved = solved = Elimination(
            matrix, self._is_held, np.where(self._is_support, _NOISE[True], _NOISE[False]), self._is_support
        )
        followers = solved.expansion[solved.pivots]
        lengths = np.diff(followers.indptr).astype(np.int64)
        used = distinct(followers.indices)
        if (lengths[lengths > 100] ** 2).sum() > _MOST_COUPLINGS:
            raise InputError(
                f"{self._describe(solved.kept[lengths.argmax()])} couples {lengths.max() + 1:,} unknowns with each "
                "other, which would fill the matrix: the limit is about 5,000 for one equation, and less for many"
            )
        dependents = ListedRows(self._unknowns[solved.pivots], self._unknowns[used], followers[:, used])
        self.links, self.eliminated = Links(dependents, self._unknowns), np.append(self.eliminated, dependents.rows)
        self.values(self.prescribed.values)
        self._motion(self._mesh).require_determined(self.prescribed.indices)
        for row in np.sort(solved.nearly_implied)[:1]:
            raise InputError(
                f"{self._describe(row)} nearly follows from the other constraints and supports, but not quite, so it "
                "would hold a further direction. If it should follow, leave it out, or give coefficients and "
                "coordinates to seven digits; if not, state that further direction itself"
            )

    def values(self, prescribed: Floats) -> Floats:
        """Of the `eliminated` unknowns, while the free ones are zero."""
        if not self.links:
            return prescribed
        solved = self._solved
        u = np.zeros(len(self._unknowns))
        u[self._is_held] = prescribed[np.searchsorted(self.prescribed.indices, self._unknowns[self._is_held])]
        u[solved.pivots] = solved.at_pivots(u, self._wanted)
        for row in solved.violated(u, self._wanted)[:1]:
            raise self._contradiction(row)
        return np.append(prescribed, u[solved.pivots])

    def reactions(self, watched: Floats) -> Entries:
        """From K u - f at `Constrained.watched`. What equations pass on counts at the supports that it reaches."""
        held = self.prescribed.indices
        if not self.links:
            return Entries(held, watched)
        matrix = self._solved.matrix
        forces = watched[len(self.eliminated) :]
        shares = self._solved.multipliers(forces)
        at_supports = matrix.T @ (shares * self._is_support)
        linked = np.where(self._is_held, forces - matrix.T @ (shares * ~self._is_support), at_supports)
        is_apart = ~np.isin(held, self._unknowns)
        return Entries(np.append(held[is_apart], self._unknowns), np.append(watched[: len(held)][is_apart], linked))

    def require_held(self, model: Model, mesh: Mesh, anchored: Ints) -> None:
        """`anchored` is the prescribed unknowns, and any that a film ties to the surroundings."""
        if self.links:
            self._motion(mesh).require_held(mesh.bodies(model.device), anchored)
        else:
            require_held(mesh, model.device, anchored, self._components)

    def require_carried(self, loads: Entries) -> None:
        """Refuses a load that would be lost."""
        for index in self.uncarried(loads)[:1]:
            node, axis = divmod(index, self._components)
            along = f", and no equation has its {'xyz'[axis]} displacement" if node in self.linked else ""
            label = self._mesh.node_labels(np.array([node]))[0]
            raise InputError(f"node {label} is in no cell{along}, so nothing can carry its load")

    def uncarried(self, loads: Entries) -> Ints:
        """The loaded unknowns that are in no cell and in no equation."""
        loose = loads.indices[~self._mesh.used[loads.indices // self._components] & (loads.values != 0)]
        return np.setdiff1d(loose, self._unknowns)

    def _motion(self, mesh: Any) -> LinkedMotion:
        return LinkedMotion(getattr(mesh, "whole", mesh), self._components, self._unknowns, self._solved.matrix)

    def _contradiction(self, row: int) -> InputError:
        """The row is a sum of kept rows and of held unknowns, and those are what it contradicts."""
        matrix = self._solved.matrix
        mine = matrix[[row]].toarray()[0]
        shares = self._solved.multipliers(mine)
        others = np.flatnonzero(np.abs(shares) > 1e-9)
        held = self._unknowns[self._is_held & (np.abs(mine - matrix.T @ shares) > 1e-9)]
        names = [self._describe(other) for other in others[:_NAMED]]
        names += [f"the value prescribed for {problem.unknown(self._mesh, i, self._components)}" for i in held[:_NAMED]]
        more = len(others) + len(held) - len(names)
        against = (
            " and ".join(names + ([f"{more:,} more"] if more else []))
            or "itself: its terms cancel, but its value is not zero"
        )
        return InputError(f"{self._describe(row)} contradicts {against}")
