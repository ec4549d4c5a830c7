"""Body loads, and thermal strain.

`where` is the name of a cell set, an image's label, or an array of cell indices or booleans. The default is all.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.condition import Condition, Value
from numba_fem.analysis.conditions.marks import skin_of_cells
from numba_fem.analysis.conditions.masses import inertias_of
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.results.spread import Applied, CellLoad
from numba_fem.assembly.cell_values import cell_mask, flat_values
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.nonlinear.followers import SpinSoftening
from numba_fem.assembly.operators import operator_of
from numba_fem.assembly.sensitivity import DeviceCells, Needed
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.local import DiscreteTerm
from numba_fem.assembly.terms.mass import Mass
from numba_fem.assembly.terms.point_masses import Inertia, PointMasses, RotaryInertia
from numba_fem.assembly.terms.prestress import SpinStiffness
from numba_fem.dofs.dof_map import NO_ENTRIES
from numba_fem.dofs.rotation import skew
from numba_fem.materials.axes import unit_vectors
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.faces import Faces
from numba_fem.mesh.indices import NODES
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import finite_numbers, to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, in_space

Cells = str | int | ArrayLike | None


class BodyLoad(Condition):
    """A load per unit volume, rho b, with rho per cell and b per node. Its nodal forces are f = M(rho) b."""

    _masses: Sequence[Condition] | None = None

    def __init__(self, where: Cells) -> None:
        if isinstance(where, Faces | set | dict) or callable(where):
            raise InputError(
                f"{self.name} acts on cells: where must be a cell set's name, an image's label, "
                "or an array of cell indices or booleans"
            )
        NODES.refuse(where, self.name)
        self.where = where if where is None or isinstance(where, str | Integral) else np.array(to_host(where))

    def _shown(self, mesh: Mesh) -> list[Any]:
        return [] if self.where is None else [skin_of_cells(mesh, self.name, self.where)]

    def with_masses(self, masses: Sequence[Condition]) -> Self:
        """On its cells, which may then be none, and on just these masses."""
        load = copy(self)
        load._masses = masses
        return load

    def forces(self, model: Model) -> Floats:
        """The nodal forces M b at the owned nodes, as a flat array."""
        cells, b = self.on_cells(model)
        masses = [term for term in self._inertias(model) if isinstance(term, PointMasses)]
        mass = operator_of(WeakForm(cells, tuple(masses)), model.device, np.dtype(np.float64))
        return np.ravel(mass @ b)

    def on_cells(self, model: Model) -> tuple[Mass, Floats]:
        """The cells' share of M, and b with a row per node."""
        rho, b = self._integrand(model, self._mask(model.given))
        return Mass.of(model.stiffness, rho), np.full((model.mesh.node_count, model.components), b)

    def require_movable(self) -> None:
        """Its b stays with the nodes."""

    def work_by_points(self, model: Model, u: Floats, v: Floats) -> Floats:
        """v'f = v'M b."""
        device = model.device
        cells, b = self.on_cells(model)
        derivatives = DeviceCells(device, cells).work_derivatives(
            device.upload(b.astype(np.float64)), device.upload(v), Needed(points=True)
        )
        return device.download(derivatives.points).reshape(len(v), -1)

    def applied(self, model: Model) -> Applied:
        """Its `forces` are dense, and are asked for by themselves."""
        rho, b = self._integrand(model, self._mask(model.given))
        return Applied(loads=NO_ENTRIES, spreads=[CellLoad(rho=rho, b=b)])

    def _inertias(self, model: Model) -> list[Inertia]:
        """Masses in no cell count if it acts on the whole model."""
        if self._masses is not None:
            return inertias_of(model, self._masses)
        return inertias_of(model, model.conditions) if self.where is None else []

    def _density(self, model: Model, mask: Any) -> Any:
        is_on_no_cell = self._masses is not None and not any(model.mesh.communicator.allgather(bool(np.any(mask))))
        return 0.0 if is_on_no_cell else model.cell_property("density", self.name, mask)

    def _integrand(self, model: Model, mask: Any) -> tuple[Any, Any]:
        """Returns rho, which is zero outside the `mask`, and b."""
        raise NotImplementedError

    def _mask(self, mesh: Mesh) -> Any:
        if self.where is None:
            return True
        mask = cell_mask(mesh, self.where, f"{self.name}: where")
        if self._masses is None:
            self._require_some(mesh, int(mask.any()))
        return mask

    def _vector(self, value: ArrayLike, name: str) -> Floats:
        array = finite_numbers(value, f"{self.name}: {name}")
        if array.shape not in ((2,), (3,)):
            raise InputError(f"{self.name}: {name} must be 3 numbers, or 2 in a plane, not of shape {array.shape}")
        return array


class Gravity(BodyLoad):
    """The weight of the material, under an acceleration (3,) or, on a plane mesh, (2,).

    >>> weight = Gravity((0, 0, -9.81))
    """

    def __init__(self, acceleration: ArrayLike, where: Cells = None) -> None:
        super().__init__(where)
        self._acceleration = self._vector(acceleration, "acceleration")

    def _arguments(self) -> dict[str, Any]:
        return {"acceleration": self._acceleration}

    def _integrand(self, model: Model, mask: Any) -> tuple[Any, Any]:
        model.mesh.communicator.require_same("the value of Gravity", self._acceleration.tolist())
        if len(self._acceleration) != model.components:
            wanted = "(x, y) on a plane mesh, such as (0, -9.81)" if model.components == 2 else "(x, y, z)"
            raise InputError(f"Gravity: acceleration has {len(self._acceleration)} components: write {wanted}")
        if self._acceleration[0] and np.any(mask & model.stiffness.depths.is_ring):
            raise InputError("Gravity on an Axisymmetric body must be along its axis: write (0, g)")
        return self._density(model, mask), self._acceleration


class Spin(BodyLoad):
    """The centrifugal force at `speed` radians per time, about the line along `axis` through `origin`.

    An `Axisymmetric` body spins about y, so it needs `axis=(0, 1)`.

    >>> at_3000_rpm = Spin(3000 * np.pi / 30, axis=(1, 0, 0))
    """

    def __init__(
        self, speed: float, axis: ArrayLike = (0, 0, 1), origin: ArrayLike = (0, 0, 0), where: Cells = None
    ) -> None:
        super().__init__(where)
        self._speed = finite_numbers(speed, "Spin: speed")
        self._axis = in_space(self._vector(axis, "axis"))
        self._origin = in_space(self._vector(origin, "origin"))
        if self._speed.ndim:
            raise InputError("Spin: speed must be one number; give the direction as axis=")
        if not self._axis.any():
            raise InputError("Spin: axis must not be zero")

    def _arguments(self) -> dict[str, Any]:
        return {"speed": self._speed, "axis": self._axis, "origin": self._origin}

    def require_movable(self) -> None:
        Condition.require_movable(self)

    @property
    def _omega(self) -> Floats:
        return np.asarray(self._speed * unit_vectors(self._axis, "Spin: axis"))

    def forces(self, model: Model) -> Floats:
        forces = super().forces(model)
        for inertia in self._inertias(model):
            if isinstance(inertia, RotaryInertia):
                np.add.at(forces, inertia.dofs(), inertia.moments(self._omega))
        return forces

    def applied(self, model: Model) -> Applied:
        """b = -omega x (omega x (x - origin))."""
        rho = self._density(model, self._mask(model.given))
        W = skew(self._omega)
        with np.errstate(over="ignore"):  # which `forces` refuses
            G = -W @ W
        return Applied(loads=NO_ENTRIES, spreads=[CellLoad(rho=rho, b=0.0, G=G, origin=self._origin)])

    def follower(self, model: Model) -> SpinSoftening:
        density = self._density(model, self._mask(model.given))
        return SpinSoftening(
            mass=replace(Mass.of(model.stiffness, density), component_count=1),
            inertias=tuple(self._inertias(model)),
            spin=self._omega,
        )

    def _integrand(self, model: Model, mask: Any) -> tuple[Any, Any]:
        model.mesh.communicator.require_same(
            "the value of Spin", np.hstack([self._speed, self._axis, self._origin]).tolist()
        )
        if np.any(mask & model.stiffness.depths.is_ring) and (self._axis[::2].any() or self._origin[::2].any()):
            raise InputError("an Axisymmetric body spins about its own axis, x = 0: write Spin(speed, axis=(0, 1))")
        arms = in_space(model.mesh.points) - self._origin
        axis = self._axis / np.abs(self._axis).max()
        arms -= np.outer((arms * axis).sum(axis=1), axis / (axis @ axis))
        with np.errstate(over="ignore", invalid="ignore"):
            accelerations = finite_numbers(self._speed**2 * arms, "Spin: the acceleration")
        if np.abs(arms[:, model.components :]).max(initial=0) > 1e-6 * np.abs(arms).max(initial=0):
            raise InputError("Spin would bend a plane mesh out of its plane: give an axis along z, or in the plane")
        return self._density(model, mask), accelerations[:, : model.components]

    def load_stiffness(self, model: Model) -> list[Term]:
        """Minus the derivative of its forces by the displacement."""
        density = self._density(model, self._mask(model.given))
        terms: list[Term] = [SpinStiffness.about(self._axis, float(self._speed), model.stiffness, density)]
        for inertia in self._inertias(model):
            rates = inertia.spinning(self._omega, np.zeros(inertia.dofs().shape)).matrices
            terms.append(DiscreteTerm(mesh=model.mesh, node_sets=inertia.node_sets, matrices=-rates))
        return terms


class Source(BodyLoad):
    """Heat per unit volume and time: a number, one per cell of the mesh, or a function of the nodes' points (n, 3).

    >>> heater = Source(2e6, where="wire")
    """

    field = TEMPERATURE

    def __init__(self, power: Value, where: Cells = None) -> None:
        if isinstance(power, str):
            raise InputError(f"Source takes the power first: write Source(power, where={power!r})")
        super().__init__(where)
        self._power = self._value(power, "power")

    def _arguments(self) -> dict[str, Any]:
        return {"power": self._power}

    def _integrand(self, model: Model, mask: Any) -> tuple[Any, Any]:
        mesh = model.mesh
        mesh.communicator.require_same("the kind of value of Source", callable(self._power))
        if callable(self._power):
            return np.where(mask, 1.0, 0.0), self._at_nodes(mesh, np.arange(mesh.node_count), self._power)[:, None]
        return np.where(mask, flat_values(model.given, "Source: power", self._power), 0.0), 1.0


class ThermalStrain(Condition):
    """Expansion from the `reference` temperature, at which there is no strain, to `temperature`.

    Each is a number, one value per node, a function of the points (n, 3), or the result of a heat solve on this mesh.

    >>> warmed = ThermalStrain(120, reference=20)
    """

    def __init__(self, temperature: Value | Result, reference: Value | Result = 0) -> None:
        self.where = None
        given = {"temperature": temperature, "reference": reference}
        self._values = {name: v if isinstance(v, Result) else self._value(v, name) for name, v in given.items()}

    def _arguments(self) -> dict[str, Any]:
        return {name: getattr(value, "temperature", value) for name, value in self._values.items()}

    def require_movable(self) -> None:
        """Its temperatures stay with the nodes, and its forces are a part of the cells' internal ones."""

    def temperature_change(self, model: Model) -> Floats:
        """The change of temperature at the owned nodes."""
        return self.at_nodes(model, "temperature") - self.at_nodes(model, "reference")

    def at_nodes(self, model: Model, name: str) -> Floats:
        nodes, added = np.split(np.arange(model.raised.node_count), [model.given.node_count])
        value = self._from_result(model.given, self._values[name])
        return model.on_added_nodes(self._with_midsides(model, nodes, added, value))

    def _from_result(self, mesh: Mesh, value: Any) -> Any:
        if not isinstance(value, Result):
            return value
        if not hasattr(value, "temperature"):
            raise InputError("ThermalStrain takes the result of a heat solve, but this one has displacements")
        if value.mesh is not mesh and not np.array_equal(value.mesh.points, mesh.points):
            raise InputError("ThermalStrain: the temperatures were solved on a mesh with other nodes")
        return value.temperature
