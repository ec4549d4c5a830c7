"""Between tensors at the user's nodes and those at the solved ones, to which raised cells and supports add."""

from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.midside_loads import midside_shares
from numba_fem.analysis.driver import Discretisation
from numba_fem.assembly.terms.local import LocalTerm
from numba_fem.dofs.dof_map import Entries
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.torch.checks import per_node
from numba_fem.torch.sparse_map import SparseMap

# Of the largest force. A smaller one acts at its node alone, so a small change of a zero leaves the others in place.
_LEAST_SPREAD = 1e-3


class NodeMaps:
    """Tensors for the solved mesh are flat. `dirichlet_values` are those that hold unless others are `prescribed`."""

    def __init__(self, current: Discretisation, dirichlet_values: Floats) -> None:
        self._model = model = current.model
        self._constraints = current.constraints
        self._dirichlet_values = dirichlet_values
        self._given_count = model.given.node_count
        self._spreading: tuple[Tensor, SparseMap] | None = None  # the loaded nodes, and the map for them
        self.ground_springs = [term for term in current.form.others if isinstance(term, LocalTerm) and term.is_support]

    def forces(self, forces: Tensor) -> Tensor:
        """On raised cells they are spread as a `Force` is, unless they are given at all the nodes that are solved."""
        model = self._model
        if forces.numel() == model.dofs.size:
            return per_node("forces", forces, model.mesh.node_count, model.components).reshape(-1)
        rows = per_node("forces", forces, self._given_count, model.components)
        padded = torch.nn.functional.pad(rows, (0, 0, 0, model.mesh.node_count - self._given_count))
        return (padded + self._spreading_of(rows)(rows) if model.midsides else padded).reshape(-1)

    def require_differentiable(self, forces: Any) -> None:
        """Forces such as a * pattern have no derivative at a = 0, since the faces that they cover are then unknown."""
        model = self._model
        is_computed = isinstance(forces, Tensor) and forces.grad_fn is not None
        if is_computed and model.midsides and forces.numel() != model.dofs.size and not forces.any():
            raise InputError(
                "forces are all zero, so on raised cells it is unknown which faces they will cover, and they have no "
                "gradient: start from other values, or combine the arrays that solver.load_vector gives"
            )

    def dirichlet(self, prescribed: Tensor) -> Tensor:
        """A midside node moves with the ends of its edge, and any other added node keeps its value."""
        rows = per_node("prescribed", prescribed, self._given_count, self._model.components)
        following, offsets = self._dirichlet_map
        values = following(rows.reshape(-1))
        return values + torch.as_tensor(offsets, device=values.device) if offsets.any() else values

    def points(self, points: Tensor) -> Tensor:
        rows = per_node("points", points, self._given_count, self._model.mesh.dimension)
        return (self._to_midsides(rows) if self._model.midsides else rows).reshape(-1)

    def values(self, u: Tensor) -> Tensor:
        """(nodes, components), or (nodes,) for a scalar."""
        size = self._given_count * self._model.components
        return (u if len(u) == size else u[:size]).reshape(-1, *self._model.field.row_shape)

    def reaction(self, of_constraints: Tensor, u: Tensor) -> Tensor:
        """With the forces of springs to the ground. Those on added nodes move to the user's."""
        forces = of_constraints - self._springs(u) if self.ground_springs else of_constraints
        return self.values(forces if self._model.mesh is self._model.given else self._folding(forces))

    def _spreading_of(self, rows: Tensor) -> SparseMap:
        """Each midside node takes its share from the two ends of its edge."""
        sizes = rows.detach().abs().amax(dim=1)
        is_loaded = sizes > _LEAST_SPREAD * sizes.max()
        if not (self._spreading and torch.equal(self._spreading[0].to(rows.device), is_loaded)):
            midsides = self._model.midsides
            assert midsides
            takers, corners, weights = midside_shares(midsides, np.flatnonzero(is_loaded.cpu().numpy()))
            spreading = SparseMap(
                self._model.mesh.node_count,
                rows=np.concatenate([takers, *midsides.ends[takers].T]),
                columns=np.tile(corners, 3),
                weights=np.outer([1, -0.5, -0.5], weights).ravel(),
            )
            self._spreading = is_loaded, spreading
        return self._spreading[1]

    @cached_property
    def _ends(self) -> Ints:
        """For each DoF of the raised mesh, the two of the user's whose mean it is."""
        model = self._model
        nodes = np.arange(model.raised.node_count).repeat(2).reshape(-1, 2)
        if model.midsides:
            nodes[self._given_count :] = model.midsides.ends[self._given_count :]
        return np.asarray(model.components * nodes[:, None] + np.arange(model.components)[:, None]).reshape(-1, 2)

    @cached_property
    def _dirichlet_map(self) -> tuple[SparseMap, Floats]:
        """The values are its product plus the offsets."""
        dofs = self._constraints.dirichlet.indices
        ends = self._ends[dofs[dofs < len(self._ends)]].ravel()
        is_prescribed = np.isin(ends, dofs)
        rows = np.flatnonzero(is_prescribed) // 2
        columns = ends[is_prescribed]
        own = self._dirichlet_values
        offsets = own - np.bincount(rows, own[np.searchsorted(dofs, columns)] / 2, len(dofs))
        return SparseMap(len(dofs), rows=rows, columns=columns, weights=0.5), offsets

    @cached_property
    def _to_midsides(self) -> SparseMap:
        width = self._model.components
        ends = self._ends[::width] // width
        return SparseMap(len(ends), rows=np.arange(len(ends)).repeat(2), columns=ends.ravel(), weights=0.5)

    @cached_property
    def _springs(self) -> SparseMap:
        """K u of the springs to the ground."""
        entries = [term.entries() for term in self.ground_springs]
        rows, columns, weights = map(np.concatenate, zip(*entries, strict=True))
        return SparseMap(self._model.dofs.size, rows=rows, columns=columns, weights=weights)

    @cached_property
    def _folding(self) -> SparseMap:
        """`on_given_nodes`, for the DoFs that supports have. At a remote point, it is tried with each unit force."""
        constraints = self._constraints
        groups = zip(constraints.groups, constraints.are_supports, strict=True)
        of_rows = [group.unknowns for group, is_support in groups if is_support]
        of_springs = [term.dofs().ravel() for term in self.ground_springs]
        held = np.unique(np.concatenate([constraints.dirichlet.indices, *of_rows, *of_springs]))
        on_cells, added = np.split(held, [np.searchsorted(held, len(self._ends))])

        rows = [self._ends[on_cells].ravel()]
        columns = [on_cells.repeat(2)]
        weights = [np.full(2 * len(on_cells), 0.5)]
        for dof in added:
            passed = problem.on_given_nodes(self._model, Entries(indices=np.array([dof]), values=np.ones(1)))
            rows.append(passed.indices)
            columns.append(np.full(len(passed.indices), dof))
            weights.append(passed.values)
        return SparseMap(self._given_count * self._model.components, *map(np.concatenate, (rows, columns, weights)))
