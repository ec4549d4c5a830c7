"""Dirichlet values and multi-point constraints (MPCs), C u = g, imposed by elimination.

Each MPC is solved for one of its DoFs, which then depends on the others. So u = T v + u0, where v holds the free DoFs,
and u0 meets all constraints while v is zero.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import numpy as np

from numba_fem.dofs.conflicts import Conflicts
from numba_fem.dofs.dof_map import DofMap, Entries, describe_component, describe_node, whole_if_alone
from numba_fem.dofs.free_motion import require_held
from numba_fem.dofs.linked_motion import Restraint, require_restrained
from numba_fem.dofs.loose_dofs import IdleMotion, LooseMotions
from numba_fem.dofs.mpc_system import MpcSystem
from numba_fem.dofs.rows import ConstraintRows, describing, stacked
from numba_fem.linalg.constrained import Mpcs
from numba_fem.linalg.elimination.levels import Elimination
from numba_fem.linalg.elimination.stages import Stages, leaves_of
from numba_fem.linalg.elimination.system import CANCELLED, used_columns
from numba_fem.linalg.listed_rows import ListedRows
from numba_fem.mesh.amending import Amended
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.whole import owned_among
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

__all__ = ["ConstraintHandler", "ConstraintRows", "stacked"]

_LONG = 400  # terms of a row
_MOST_COUPLINGS = 200_000_000  # pairs of DoFs that share a dependent one, in long rows; each is an entry of the matrix
_SAMPLES = 100, 3000  # rows of each group, which show for most models that they are held
_NONE = np.empty(0, np.int64)


class ConstraintHandler:
    """`eliminated` lists the DoFs that are not solved for: the `dirichlet` DoFs, then the dependent ones of the `mpcs`.

    `are_supports` says of each of the `groups` whether it ties nodes to the ground, so that its forces are reactions.
    `tied_nodes` lists the nodes in no cell that equations or terms reach, and `nodes_of_terms` has the whole numbers of
    the latter. On a part, DoFs and their values are the rank's own, rows are the same on all ranks, and every rank must
    make the same calls.

    For results, `sources` has the condition that gave each group, or None, and `prescribed` each one's Dirichlet DoFs.
    """

    def __init__(
        self,
        mesh: Mesh,
        dofs: DofMap,
        dirichlet: Entries,
        groups: Sequence[ConstraintRows] = (),
        are_supports: Sequence[bool] = (),
        tied_nodes: Ints = _NONE,
        nodes_of_terms: Ints = _NONE,
        amended: Amended | None = None,
        sources: Sequence[Any] = (),
        prescribed: Sequence[tuple[Any, Ints]] = (),
    ) -> None:
        self.sources = list(sources)
        self.prescribed = prescribed
        self.dirichlet = dirichlet
        self.eliminated = dirichlet.indices
        self.mpcs: Mpcs | None = None
        self.groups = list(groups)
        self.are_supports = list(are_supports)
        self.tied_nodes = tied_nodes
        self._mesh = mesh
        self._dofs = dofs
        self._amended = amended
        self._nodes_of_terms = nodes_of_terms
        self._dofs_of_terms = self._reached_dofs = dofs.index(owned_among(mesh, nodes_of_terms)[1]).ravel()
        self._idle: list[IdleMotion] = []
        if groups:
            self._assemble()
            self._determine_loose_dofs()
            self._adopt(Elimination(self._system.constraints))
            self._require_consistent()

    def relinearised(self, groups: Sequence[ConstraintRows], keeps_pivots: bool = True) -> "ConstraintHandler":
        """With new coefficients and values for its `groups`. Nothing is checked.

        It raises `numpy.linalg.LinAlgError` if the rows can no longer be solved for the pivots that it keeps.
        """
        other = copy(self)
        other.groups = list(groups)
        other._adopt(
            Elimination(self._system.with_coefficients_of(groups), like=self._elimination if keeps_pivots else None)
        )
        return other

    def eliminated_values(self, dirichlet_values: Floats, row_values: Floats | None = None) -> Floats:
        """u0 at the `eliminated` DoFs. `row_values` replace g, and are then not checked for a contradiction."""
        if not self.mpcs:
            return dirichlet_values
        elimination = self._elimination
        u = self._known(dirichlet_values)
        u[elimination.pivots] = elimination.at_pivots(u, self._right_side if row_values is None else row_values)
        if row_values is None and len(violated := elimination.violated(u, self._right_side)):
            raise self._conflicts.contradiction(elimination, violated[0])
        return np.append(dirichlet_values, u[self._system.dofs.is_owned][self._own_pivots])

    def eliminated_change(self, dirichlet_change: Floats) -> Floats:
        """How `eliminated_values` follow a change of the Dirichlet values."""
        if not self.mpcs:
            return dirichlet_change
        return self.eliminated_values(dirichlet_change, np.zeros(len(self._right_side)))

    def row_values(self, eliminated_values: Floats) -> Floats:
        """The g = C u0 that these values stand for."""
        if not self.mpcs:
            return np.empty(0)
        return np.asarray(self._elimination.matrix @ self._known(*self._split(eliminated_values)))

    def with_support_values(self, eliminated_values: Floats, support_values: Floats) -> Floats:
        """`eliminated_values` after the rows that are supports have been given these values g."""
        if not self.mpcs:
            return eliminated_values
        row_values = self.row_values(eliminated_values)
        row_values[self._system.is_support] = support_values
        return self.eliminated_values(self._split(eliminated_values)[0], row_values)

    def multipliers(self, residual: Floats) -> Floats:
        """For each row, lambda in K u - f = C' lambda, from K u - f at `ConstrainedOperator.reaction_dofs`."""
        if not self.mpcs:
            return np.empty(0)
        return self._elimination.multipliers(self._system.dofs.gathered(residual[len(self.eliminated) :]))

    def reactions(self, residual: Floats) -> Entries:
        """The forces of the supports, from K u - f at `ConstrainedOperator.reaction_dofs`.

        The forces of the MPCs are C' lambda. What equations pass on counts at the supports that it reaches.
        """
        dirichlet = self.dirichlet.indices
        if not self.mpcs:
            return Entries(indices=dirichlet, values=residual)
        dofs = self._system.dofs
        is_support = self._system.is_support
        if not (is_support.any() or dofs.is_dirichlet.any()):
            return Entries(indices=dirichlet, values=residual[: len(dirichlet)])

        multipliers = self.multipliers(residual)
        transposed = self._elimination.matrix.T
        of_supports = (transposed @ (multipliers * is_support))[dofs.is_owned]
        of_equations = (transposed @ (multipliers * ~is_support))[dofs.is_owned]
        at_mpc_dofs = np.where(dofs.is_own_dirichlet, residual[len(self.eliminated) :] - of_equations, of_supports)
        in_no_mpc = np.delete(np.arange(len(dirichlet)), dofs.places_in_dirichlet)
        return Entries(
            indices=np.append(dirichlet[in_no_mpc], dofs.local), values=np.append(residual[in_no_mpc], at_mpc_dofs)
        )

    def of_group(self, multipliers: Floats, number: int) -> Floats:
        """Those of one group's rows."""
        first = sum(len(group.values) for group in self.groups[:number])
        return multipliers[first : first + len(self.groups[number].values)]

    def forces_by_owner(self, multipliers: Floats, owners: Sequence[Any]) -> dict[Any, Entries]:
        """C' lambda at a rank's own DoFs, summed over the groups that have the same one of the `owners`."""
        from scipy import sparse

        if not self.mpcs:
            return {}
        dofs = self._system.dofs
        places = {owner: place for place, owner in enumerate(dict.fromkeys(owners))}
        of_rows = np.repeat([places[owner] for owner in owners], [len(group.values) for group in self.groups])
        weights = sparse.csr_array((multipliers, (of_rows, np.arange(len(of_rows)))), (len(places), len(of_rows)))
        forces = (weights @ self._elimination.matrix)[:, np.arange(len(dofs))[dofs.is_owned]]
        ends = zip(places, forces.indptr[:-1], forces.indptr[1:], strict=True)
        return {
            owner: Entries(indices=dofs.local[forces.indices[start:stop]], values=forces.data[start:stop])
            for owner, start, stop in ends
        }

    def require_held(self, device: Device, restraints: Sequence[Restraint] = ()) -> None:
        """Refuses a model that can move freely. `restraints` are those of its terms, such as films and springs.

        From then on, terms carry loads only at the DoFs that those have.
        """
        mesh = whole_if_alone(self._mesh)
        held = self.dirichlet.indices
        links = []
        for restraint in restraints:
            anchored, rest = restraint.split()
            held = distinct(np.append(held, anchored[anchored < self._dofs.size]))  # a ghost's owner has its row too
            if len(rest.rows):
                links.append(rest)
        if len(self._reached_dofs):
            restrained = np.concatenate([held, *(link.dofs for link in links)])
            self._dofs_of_terms = self._reached_dofs[np.isin(self._reached_dofs, restrained)]

        if self.mpcs or any(mesh.communicator.allgather(len(links))):
            require_restrained(mesh, device, self._dofs.field, links, held, self._ever_more_rows(), self._amended)
        else:
            require_held(mesh, device, held, self._dofs.field)

    def require_carried(self, loads: Entries) -> None:
        """Refuses a load that would be lost."""
        uncarried = self.uncarried(loads)
        if len(uncarried):
            node = int(uncarried[0]) // self._dofs.block_size
            name = describe_node(self._mesh, node, self._amended)
            along = ""
            if node in self.tied_nodes:
                what = describe_component(self._mesh, self._dofs.field, int(uncarried[0]), self._amended)
                has_terms = self._mesh.node_numbers(np.array([node]))[0] in self._nodes_of_terms
                along = f", and no {'spring or ' if has_terms else ''}equation has its {what}"
            raise InputError(f"{name} is in no cell{along}, so nothing can carry its load")
        if self._idle:
            dofs = self._system.dofs
            forces = dofs.gathered(np.bincount(loads.indices, loads.values, self._dofs.size)[dofs.local])
            for columns, sizes, units, _ in self._idle:
                acting = units * forces[columns]
                if abs(sizes @ acting) > CANCELLED * np.abs(acting).sum():
                    raise self._conflicts.idle_load(columns[np.abs(sizes * acting).argmax()])

    def uncarried(self, loads: Entries) -> Ints:
        """The loaded DoFs that are in no cell, no MPC and no term."""
        is_in_a_cell = self._mesh.used[loads.indices // self._dofs.block_size]
        loose = np.setdiff1d(loads.indices[~is_in_a_cell & (loads.values != 0)], self._dofs_of_terms)
        return loose[~np.isin(loose, self._system.dofs.local)] if self.mpcs and len(loose) else loose

    def uncarried_dofs(self) -> Ints:
        """All that no load may act on."""
        loose = self._dofs.index(np.flatnonzero(~self._mesh.used)).ravel()
        return self.uncarried(Entries(indices=loose, values=np.ones(len(loose))))

    def _split(self, eliminated_values: Floats) -> list[Floats]:
        return np.split(eliminated_values, [len(self.dirichlet.indices)])

    def _known(self, dirichlet_values: Floats, at_pivots: Floats | float = 0) -> Floats:
        """u at the columns of C."""
        dofs = self._system.dofs
        own = np.zeros(len(dofs.local))
        own[dofs.is_own_dirichlet] = dirichlet_values[dofs.places_in_dirichlet]
        own[self._own_pivots] = at_pivots
        return dofs.gathered(own)

    def _assemble(self) -> None:
        mesh = self._mesh
        self._system = MpcSystem(mesh, self._dofs.block_size, self.dirichlet.indices, self.groups, self.are_supports)
        numbers = self._system.dofs.numbers
        self._is_of_terms = np.isin(numbers // self._dofs.block_size, self._nodes_of_terms, kind="table")
        self._conflicts = Conflicts(
            mesh=mesh,
            field=self._dofs.field,
            amended=self._amended,
            numbers=numbers,
            describe_row=describing(self.groups),
        )

    def _determine_loose_dofs(self) -> None:
        """Holds the idle motions of the library's own rows, and refuses any other that leaves all cells still."""
        dofs = self._system.dofs
        loose = np.flatnonzero(dofs.is_loose & ~dofs.is_dirichlet & ~self._is_of_terms)
        if not len(loose):
            return
        constraints = self._system.constraints
        sample = self._system.sample_of(np.arange(len(constraints.rows.preferred)), _SAMPLES[0])
        if LooseMotions(constraints.among(sample), loose).freest_column() is None:
            return
        motions = LooseMotions(constraints, loose)
        if (column := motions.freest_column()) is None:
            return
        if self._idle or not (idle := motions.idle()):
            raise self._conflicts.undetermined(column)
        self._idle = idle
        holding = ConstraintRows(
            row=np.arange(len(idle)).repeat([one.are_lengths.sum() for one in idle]),
            unknowns=dofs.numbers[np.concatenate([one.columns[one.are_lengths] for one in idle])],
            coefficients=np.concatenate([one.sizes[one.are_lengths] for one in idle]),
            values=np.zeros(len(idle)),
            describe=lambda _: "the equation that keeps a rigid body from spinning about the line of its nodes",
            pivots=np.full(len(idle), -1),
        )
        self.groups.append(holding)
        self.are_supports.append(False)
        self.sources.append(None)
        self._assemble()
        self._determine_loose_dofs()

    def _adopt(self, elimination: Elimination) -> None:
        dofs = self._system.dofs

        def listed(level: Stages) -> ListedRows:
            return ListedRows(rows=dofs.places[level.pivots], columns=dofs.places[level.free], matrix=level.dependents)

        wide = elimination.wide
        self._elimination = elimination
        self._right_side = np.concatenate([group.values for group in self.groups], dtype=np.float64)
        self._own_pivots = dofs.own_places(elimination.pivots)
        self.eliminated = np.append(self.dirichlet.indices, dofs.local[self._own_pivots])
        self.mpcs = Mpcs(
            dependents=listed(elimination.narrow),
            reaction_dofs=dofs.local,
            wide=listed(wide) if wide and len(wide.pivots) else None,
            halo=dofs.halo,
        )

    def _require_consistent(self) -> None:
        elimination = self._elimination
        narrow = elimination.narrow
        lengths = np.diff(narrow.dependents.indptr).astype(np.int64)
        if (lengths[lengths > _LONG] ** 2).sum() > _MOST_COUPLINGS:
            row = elimination.narrow_rows[narrow.kept[lengths.argmax()]]
            raise InputError(
                f"{self._conflicts.describe_row(row)} couples {lengths.max() + 1:,} unknowns with each other, and with "
                "the rows like it would fill the matrix. Write a long sum as one equation, not as a chain, and in a "
                "Tie let the finer faces depend on the coarser"
            )
        self.eliminated_values(self.dirichlet.values)  # which refuses a contradiction
        if len(elimination.nearly_implied):
            raise self._conflicts.nearly_implied(elimination.constraints, elimination.nearly_implied.min())

    def _ever_more_rows(self) -> Iterator[Restraint]:
        """Samples of the rows, and at last all. Left out are those that only say where an unheld point is."""
        if not self.mpcs:
            return
        constraints = self._elimination.constraints
        is_unheld = constraints.columns.is_loose & ~self._is_of_terms
        preferred = np.where(is_unheld[constraints.rows.preferred], constraints.rows.preferred, -1)
        of_points = leaves_of(constraints._replace(rows=constraints.rows._replace(preferred=preferred)))
        rows = np.delete(np.arange(len(preferred)), of_points)
        of_terms = self._is_of_terms & constraints.columns.is_loose

        def has_those_of_terms(some: Ints) -> bool:
            return not of_terms.any() or bool(used_columns(constraints.matrix[some])[of_terms].all())

        for count in _SAMPLES:
            sample = self._system.sample_of(rows, count)
            if 2 * len(sample) < len(rows) and has_those_of_terms(sample):
                yield self._restraint(sample)
        yield self._restraint(rows if has_those_of_terms(rows) else np.arange(len(self._right_side)))

    def _restraint(self, rows: Ints) -> Restraint:
        constraints = self._elimination.constraints.among(rows)
        return Restraint.of(constraints, self._elimination.is_wide[rows], self._system.dofs.numbers)
