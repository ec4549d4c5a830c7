"""A mesh with its materials, on a device: what loads and results are worked out from."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from hashlib import sha256
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.assignment import CellMaterials, Materials, assign
from numba_fem.assembly.formulation import (
    Formulation,
    checked_numbers,
    needs_raising,
    numbered,
    stiffness_term,
)
from numba_fem.assembly.nonlinear.solid import NonlinearSolid
from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.dofs.dof_map import DofMap
from numba_fem.elements.catalogue import AUTO
from numba_fem.materials.fields import Field
from numba_fem.mesh.amending import Amended, Amendment, amended_mesh, digest_of
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.mesh.raising import Midsides, raised_mesh
from numba_fem.mesh.whole import owned_among
from numba_fem.parallel.amending import amended_part
from numba_fem.parallel.raising import raised_part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_TOO_LARGE = "not enough memory", "too many to list"


class Model(NamedTuple):
    """`given` is the user's mesh. The `mesh` that is solved is another where cells are raised or conditions amend it.

    A rank's own nodes keep their indices through both changes. Its ghosts do not, so those that `midsides` gives are
    for `midsides.mesh`.
    """

    given: Mesh
    midsides: Midsides | None
    materials: CellMaterials
    stiffness: CellTerm  # or the conductivity
    device: Device
    formulation: Any  # as it was asked for, in numbers
    tied_nodes: Any = ()  # the nodes that are in equations
    amended: Amended | None = None
    conditions: tuple[Any, ...] = ()  # the supports, and those that add terms

    @classmethod
    def of(cls, mesh: Mesh, material: Materials, formulation: Formulation, device: Device) -> "Model":
        materials = assign(mesh, material)
        numbers = checked_numbers(mesh, materials, numbered(mesh, formulation, AUTO))
        midsides = None
        if needs_raising(mesh, materials, numbers):
            with _naming_the_plain_cells():
                midsides = _midsides(mesh, np.asarray(numbers == AUTO))
        stiffness = stiffness_term(mesh, midsides.mesh if midsides else mesh, materials, numbers)
        if not (materials.has_laws or stiffness.is_symmetric):
            raise InputError("solve needs a symmetric matrix, and this ElementMatrix is not")
        return cls(
            given=mesh, midsides=midsides, materials=materials, stiffness=stiffness, device=device, formulation=numbers
        )

    @property
    def field(self) -> Field:
        return self.materials.field

    @property
    def mesh(self) -> Mesh:
        return self.amended.mesh if self.amended else self.raised

    @property
    def raised(self) -> Mesh:
        """The mesh before it is amended."""
        return self.midsides.mesh if self.midsides else self.given

    @property
    def amendments(self) -> tuple[Amendment, ...]:
        return self.amended.amendments if self.amended else ()

    def with_amendments(self, amendments: Sequence[Amendment]) -> "Model":
        if not amendments:
            return self
        mesh = _amended(self.raised, amendments)
        return self._replace(amended=Amended.of(mesh, amendments), stiffness=replace(self.stiffness, mesh=mesh))

    def added_nodes(self, key: Hashable) -> Ints | None:
        """The whole numbers of those that an amendment has added, or None if the model lacks it."""
        return self.amended.added_nodes(key) if self.amended else None

    def describe_node(self, number: int) -> str | None:
        """What messages call a node that an amendment has added, by its whole number. None for any other."""
        if not self.amended or number < self.amended.first or self.amended.originals[number - self.amended.first] >= 0:
            return None
        return self.amended.amendment_of(number).name

    def on_added_nodes(self, rows: Floats) -> Floats:
        """Extends a row for each owned node of `raised` to `mesh`. A copy has its original's, and a point zeros."""
        if not self.amended:
            return rows
        numbers = self.mesh.node_numbers(np.arange(len(rows), self.mesh.node_count))
        originals = self.amended.originals[numbers - self.amended.first]
        added = np.zeros((len(originals), *rows.shape[1:]))
        added[originals >= 0] = rows[owned_among(self.raised, originals[originals >= 0])[1]]
        return np.concatenate([rows, added])

    @property
    def dofs(self) -> DofMap:
        return DofMap(self.mesh.node_count, self.field)

    @property
    def components(self) -> int:
        return self.field.components

    @property
    def reached(self) -> Mask:
        """Whether each of the user's nodes is in a cell or in an equation."""
        used = self.given.used
        return used | np.isin(np.arange(len(used)), self.tied_nodes) if len(self.tied_nodes) else used

    def has_rings(self) -> bool:
        """Whether any cell is axisymmetric. Every rank must call it."""
        return any(self.mesh.communicator.allgather(bool(np.any(self.stiffness.depths.is_ring))))

    def require_solid(self) -> Continuum:
        if not (isinstance(self.stiffness, Continuum) and self.materials.is_elastic):
            raise InputError(f"nlgeom, increments, start and arc_length are for solids, not for {self.materials}")
        return self.stiffness

    def nonlinear_solid(self, nlgeom: bool) -> NonlinearSolid:
        stiffness = self.require_solid()
        at_rest = replace(stiffness, mesh=self.mesh.local) if isinstance(self.mesh, Part) else stiffness
        return NonlinearSolid.of(self.given, self.materials, at_rest, self.formulation, nlgeom)

    def cell_property(self, name: str, user: str, where: Any = True) -> Any:
        """A property as a number or a value per cell, and zero outside the mask `where`. `user` names what needs it."""
        value = self.materials.properties.get(name)
        if value is None:
            raise InputError(f"{user} needs the material's {name}: give the material {name}=")
        values = np.where(where, value, 0.0)
        if np.isnan(values).any():
            cell = self.given.cell_labels(np.flatnonzero(np.isnan(values))[:1])[0]
            raise InputError(f"{user} needs the {name} of every material that it acts on, and cell {cell} has none")
        return values[()]

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Wraps work that may not fit in memory, so that its refusal says if raised cells are the cause."""
        if self.midsides:
            with _naming_the_plain_cells():
                yield
        else:
            yield


def _midsides(mesh: Mesh, chosen: Mask) -> Midsides:
    """The mesh keeps them, so that further solves share the raised mesh and its set-up."""

    def build() -> Midsides:
        return Midsides(mesh, raised_part(mesh, chosen) if isinstance(mesh, Part) else raised_mesh(mesh, chosen))

    return mesh.kept(("midsides", *mesh.communicator.allgather(sha256(chosen.tobytes()).digest())), build)


def _amended(mesh: Mesh, amendments: Sequence[Amendment]) -> Mesh:
    """The mesh keeps the last one, so that further solves share it and its set-up."""
    last = mesh.kept("amended", dict[bytes, Mesh])
    digest = digest_of(amendments)
    amended = last.get(digest)
    if amended is None:
        last.clear()
        amended = amended_part(mesh, amendments) if isinstance(mesh, Part) else amended_mesh(mesh, amendments)
        last[digest] = amended
    return amended


@contextmanager
def _naming_the_plain_cells() -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError) as error:
        if isinstance(error, InputError) and not any(words in str(error) for words in _TOO_LARGE):
            raise
        raise InputError(
            f"{str(error) or 'not enough memory'}. The linear cells are raised to second order, which takes up to 8 "
            'times the unknowns: use a coarser mesh, or formulation="full" to solve them as they are, too stiff in '
            "bending"
        ) from None
