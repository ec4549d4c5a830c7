"""The matrix of a weak form with its constraints, in each representation that a solver asks for."""

from copy import copy
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np

from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.operators import operator_of
from numba_fem.dofs.dof_map import DofMap, Entries, whole_if_alone
from numba_fem.dofs.nodal_values import NodalValues
from numba_fem.linalg.constrained import ConstrainedOperator, Expansion, Mpcs, clear_at, owned_dofs
from numba_fem.linalg.distributed import first_rows
from numba_fem.linalg.operator import DeviceOperator, Product
from numba_fem.linalg.reduction import reduced, reduced_on_ranks
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import SparseVector, copying
from numba_fem.materials.fields import Field
from numba_fem.mesh.mesh import Filling
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.communicator import Halo
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array

SINGLE = np.dtype(np.float32)
DOUBLE = np.dtype(np.float64)

_DIAGONAL = 50  # roughly, of a grid of cubes with modulus 1, over their `entry_size`
_MOST_CONTRAST_FOR_SINGLE = 1e10  # beyond it, a float32 cycle loses the soft cells in the rounding of the stiff ones


# Which matrix an operator applies: K, K', or (K + K') / (2 scale). Preconditioners are built from the last, whose
# entries are about 1, so that neither the units nor the range of float32 matter.
Variant = Literal["plain", "transposed", "scaled"]


def cycle_dtype_for(least_modulus: float, largest_modulus: float) -> np.dtype[Any]:
    return SINGLE if largest_modulus / _MOST_CONTRAST_FOR_SINGLE <= least_modulus else DOUBLE


class SystemMatrix:
    """K for a `form` on a mesh or a part. Operators are built when first asked for, and then kept.

    `eliminated` lists the Dirichlet DoFs and the dependent DoFs of the `mpcs`. A form that `is_normalised` has entries
    of about 1 already, and is not scaled.

    Vectors have a block for each node of `mesh`. After `use_box`, that is the whole box around an image with voids.
    """

    def __init__(
        self,
        form: WeakForm,
        field: Field,
        eliminated: Ints,
        device: Device,
        mpcs: Mpcs | None = None,
        is_normalised: bool = False,
    ) -> None:
        self.mesh = self.given_mesh = whole_if_alone(form.mesh)
        self.form = form
        self.field = field
        self.device = device
        self.mpcs = mpcs
        self.given_eliminated = eliminated
        self._is_normalised = is_normalised
        self._filling: Filling | None = None
        self._expansion: Expansion | None = None
        self._operators: dict[tuple[Variant, np.dtype[Any]], DeviceOperator] = {}

    def with_form(self, form: WeakForm) -> "SystemMatrix":
        """Another matrix with the same constraints."""
        other = SystemMatrix(form, self.field, self.given_eliminated, device=self.device, mpcs=self.mpcs)
        other._expansion = self._expansion
        return other

    def follow(self, mpcs: Mpcs, eliminated: Ints) -> None:
        """Changes to other constraints. What was built before keeps the old ones."""
        self.mpcs = mpcs
        self.given_eliminated = eliminated
        vars(self).pop("eliminated", None)
        self._expansion = None

    def narrow(self, without: Ints) -> Self:
        """With no wide MPC, and free at their dependent DoFs. Like `holding`, it takes the numbers of all ranks."""
        assert self.mpcs and self.expansion
        is_kept = ~np.isin(self.given_eliminated, self._own(without))
        return self._with(self.given_eliminated[is_kept], self.mpcs._replace(wide=None), self.expansion.narrow())

    def holding(self, dofs: Ints) -> Self:
        """With these free DoFs eliminated too."""
        assert self.mpcs and self.expansion
        dependents = self.mpcs.dependents.with_columns(~np.isin(self.mpcs.dependents.columns, dofs))
        eliminated = np.append(self.given_eliminated, self._own(dofs))
        return self._with(eliminated, self.mpcs._replace(dependents=dependents), self.expansion)

    def _with(self, eliminated: Ints, mpcs: Mpcs, expansion: Expansion) -> Self:
        other = copy(self)
        other.given_eliminated = eliminated
        other.mpcs = mpcs
        other._expansion = expansion
        vars(other).pop("eliminated", None)
        return other

    def _own(self, dofs: Ints) -> Ints:
        own = owned_dofs(self.halo, self.field.components)
        return dofs[(own.start <= dofs) & (dofs < own.stop)] - own.start

    def use_box(self, wanted: bool) -> None:
        """Chooses whether an image's voids get nodes too, as geometric multigrid needs."""
        filling = self.given_mesh.filling if wanted else None
        if (filling is None) != (self._filling is None):
            self._filling = filling
            self.mesh = filling.box if filling else self.given_mesh
            vars(self).pop("eliminated", None)
            self.reset(self.form)

    def reset(self, form: WeakForm) -> None:
        """Changes to `form`, and frees all operators. It cannot fail, and does not communicate."""
        self.free_operators()
        self._take(form)

    def free_operators(self) -> None:
        self._operators = {}

    def refill(self, form: WeakForm) -> bool:
        """Changes to `form`. Returns True if the operators took it in place, and False if they had to be freed."""
        is_alike = form.is_symmetric == self.form.is_symmetric
        self._take(form)
        _ = self.scale  # now, since it takes a collective call and some ranks may stop before they need it
        for (variant, _dtype), operator in self._operators.items():
            is_alike = is_alike and operator.refill(self._form_of(variant))
        if all(self.mesh.communicator.allgather(is_alike)):
            return True
        self.free_operators()
        return False

    # Vectors

    @property
    def dofs(self) -> DofMap:
        return DofMap(self.mesh.node_count, self.field)

    @property
    def halo(self) -> Halo:
        return self.mesh.halo if isinstance(self.mesh, Part) else Halo(self.mesh.node_count)

    @property
    def size(self) -> int:
        """The length of a vector on this rank."""
        return self.mesh.node_count * self.field.components

    @property
    def total_size(self) -> int:
        return self.mesh.total_nodes * self.field.components

    @property
    def given_size(self) -> int:
        """The number of DoFs of the given mesh, on all ranks."""
        return self.given_mesh.total_nodes * self.field.components

    @cached_property
    def eliminated(self) -> Array:
        """The places in a vector that are not solved for, on the device."""
        return self.device.upload(self._places(self.given_eliminated))

    def upload(self, entries: Entries) -> SparseVector:
        """From entries at the DoFs of the given mesh."""
        indices = self.device.upload(self._places(entries.indices))
        return SparseVector(indices=indices, values=self.device.upload(entries.values))

    def nodes_in_vectors(self, nodes: Ints) -> Ints:
        """The blocks of a vector that belong to these nodes of the given mesh."""
        return self._filling.nodes[nodes] if self._filling else nodes

    def nodal_values(self, vector: Array) -> NodalValues:
        """A vector's rows at the nodes of the given mesh. The result takes the vector over."""
        rows = self._filling.nodes if self._filling else None
        return NodalValues.from_device(self.device, self.field, vector, rows)

    # Representations of the matrix

    @property
    def is_symmetric(self) -> bool:
        return self.form.is_symmetric

    @property
    def scale(self) -> float:
        """About the size of the entries of the stiffest cell."""
        if self._is_normalised:
            return 1.0
        _, largest = self._modulus_range
        return float(largest * self._entry_size) or 1.0

    @property
    def softest_diagonal(self) -> float:
        """About the diagonal that K would have if every cell were the softest one."""
        if self._is_normalised:
            return 0.0
        least, _ = self._modulus_range
        return float(least * _DIAGONAL * self._entry_size)

    @property
    def cycle_dtype(self) -> np.dtype[Any]:
        """The precision that a multigrid cycle needs."""
        return SINGLE if self._is_normalised else cycle_dtype_for(*self._modulus_range)

    @property
    def scaled_form(self) -> WeakForm:
        """The form that preconditioners are built from."""
        return self._form_of("scaled")

    def operator(self, dtype: np.dtype[Any], variant: Variant = "plain", keep: bool = True) -> DeviceOperator:
        """The matrix-free operator, with no constraints. One that it does `keep` follows `refill`."""
        if self.is_symmetric and (variant == "transposed" or self._is_normalised):
            variant = "plain"
        operator = self._operators.get((variant, dtype))
        if operator is None:
            operator = self._new_operator(variant, dtype)
        if keep:
            self._operators[variant, dtype] = operator
        return operator

    def operator_bytes(self) -> int:
        """About what the float64 operator has yet to allocate."""
        if ("plain", DOUBLE) in self._operators:
            return 0
        return self._form_on_all_cells.matrix_free_bytes(self.device, DOUBLE)

    @property
    def expansion(self) -> Expansion | None:
        if self.mpcs and self._expansion is None:
            self._expansion = Expansion(self.device, self.mpcs, self.mesh.node_count, self.field.components)
        return self._expansion

    def constrained(self, operator: Product) -> ConstrainedOperator:
        return ConstrainedOperator(operator, self.eliminated, self.expansion)

    def constrained_form(self, form: WeakForm) -> ConstrainedOperator:
        """The float64 operator of another form, such as the mass, on the same vectors."""
        return self.constrained(operator_of(self._on_all_cells(form), self.device, DOUBLE))

    def free_diagonal(self, operator: DeviceOperator) -> Array:
        """The diagonal of an operator, with zeros at the eliminated DoFs. It takes no account of MPCs."""
        diagonal = operator.device_diagonal()
        clear_at(self.device, self.eliminated, diagonal)
        return diagonal

    def assembled(self, symmetrised: bool = True) -> BlockMatrix:
        """T'K T / scale in float64, with zero rows and columns at the eliminated DoFs. No MPC may be wide."""
        return self.assembled_with_halo(symmetrised)[0]

    def assembled_with_halo(self, symmetrised: bool = True) -> tuple[BlockMatrix, Halo]:
        """On a part, the matrix has a row for each owned node and a column for each node of this halo."""
        mesh = self.mesh
        assert not (self.mpcs and self.mpcs.wide)
        dependents = self.mpcs.dependents if self.mpcs and self.mpcs.dependents.matrix.nnz else None
        if not isinstance(mesh, Part):
            matrix = self._stored(symmetrised)
            if dependents:
                return reduced(matrix, dependents, self.given_eliminated), self.halo
            matrix.eliminate(self.eliminated)
            return matrix, self.halo

        eliminated = self.eliminated_with_ghosts()
        matrix = self._stored(symmetrised)
        if dependents:
            return reduced_on_ranks(first_rows(matrix, mesh.node_count), dependents, eliminated, mesh.halo)
        matrix.eliminate(self.device.upload(eliminated))
        return first_rows(matrix, mesh.node_count), mesh.halo

    def points(self) -> Array:
        """The position of each local node, in units of about a cell."""
        mesh = self.mesh.local if isinstance(self.mesh, Part) else self.mesh
        points = self.device.empty(3 * mesh.node_count, DOUBLE)
        copying(self.device, mesh.points_on(self.device), points, 1 / mesh.length_unit)()
        return points

    def eliminated_with_ghosts(self) -> Ints:
        """Of a part: the eliminated DoFs of all local nodes, on the host."""
        assert isinstance(self.mesh, Part)
        halo = self.mesh.halo
        owned = self.given_eliminated
        at_ghosts = halo.ghost_rows(np.isin(self.dofs.index(halo.sent), owned))
        return np.append(owned, self.size + np.flatnonzero(at_ghosts))

    def _new_operator(self, variant: Variant, dtype: np.dtype[Any]) -> DeviceOperator:
        return operator_of(self._form_of(variant), self.device, dtype)

    def _stored(self, symmetrised: bool) -> BlockMatrix:
        """K / scale, with a row for each local node."""
        form = self.scaled_form if symmetrised else self._form_on_all_cells.scaled(1 / self.scale)
        return form.on(self.mesh.local if isinstance(self.mesh, Part) else self.mesh).assemble(self.device, DOUBLE)

    def _take(self, form: WeakForm) -> None:
        self.form = form
        for cached in "_modulus_range", "_entry_size", "_form_on_all_cells":
            vars(self).pop(cached, None)

    @cached_property
    def _modulus_range(self) -> tuple[float, float]:
        """The least positive modulus and the largest one, on all ranks."""
        moduli = self.form.bulk.with_unit_thickness().moduli
        communicator = self.mesh.communicator
        largest = max(communicator.allgather(float(np.abs(moduli).max(initial=0))))
        least = min(communicator.allgather(np.min(moduli, where=moduli > 0, initial=largest)))
        return least, largest

    @cached_property
    def _entry_size(self) -> float:
        return max(self.mesh.communicator.allgather(self.form.bulk.with_unit_thickness().entry_size))

    def _places(self, dofs: Ints) -> Ints:
        if not self._filling:
            return dofs
        nodes, components = np.divmod(dofs, self.field.components)
        return self.dofs.index(self._filling.nodes[nodes], component=components)

    def _on_all_cells(self, form: WeakForm) -> WeakForm:
        return form.spread(self._filling) if self._filling else form.on(self.mesh)

    @cached_property
    def _form_on_all_cells(self) -> WeakForm:
        return self._on_all_cells(self.form)

    def _form_of(self, variant: Variant) -> WeakForm:
        form = self._form_on_all_cells
        if variant == "plain":
            return form
        if variant == "transposed":
            return form.transposed()
        return form.symmetric_part().scaled(1 / self.scale)
