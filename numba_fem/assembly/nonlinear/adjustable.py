"""A nonlinear solid whose materials' constants may change between solves, and derivatives by those.

The constants reach the kernels as a law's values, as a network's weights, and through the stiffness at rest. That sets
the modulus of hourglass control, and the pointwise bulk modulus of mixed cells. The host works these out, and chains
their derivatives.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.assignment import CellMaterials
from numba_fem.assembly.cell_values import at_cells, flat_values
from numba_fem.assembly.formulas.pressure import MOST_COMPRESSIBLE, mixed_pointwise_on_host
from numba_fem.materials.differentiation import RecordedStress, law_inputs
from numba_fem.materials.elastic import Elastic
from numba_fem.materials.hooke import HOOKE
from numba_fem.materials.hyperelastic import NeuralMaterial
from numba_fem.materials.kirchhoff import recorded_hooke
from numba_fem.materials.material import Material
from numba_fem.materials.rubber import Rubber
from numba_fem.materials.sections import without_section
from numba_fem.materials.sensitivity import has_loops, rest_moduli, rest_moduli_derivatives
from numba_fem.materials.written import WrittenMaterial
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.recording.derivatives import gradient, plain_values
from numba_fem.runtime.recording.listing import Listing
from numba_fem.runtime.recording.scalars import Value, inputs, substituted, where

WEIGHTS = "weights"  # the name of a network's among its material's inputs
_ROUNDING = 1e-12  # of a modulus, beside the other


class CellModuli(NamedTuple):
    """What follows from the stiffness at rest."""

    shear: Any
    bulk: Any
    pointwise_bulk: Any
    hourglass: Any


class Setting(NamedTuple):
    """A material's numbers for one solve. Each is a number, or has one for each of the material's cells."""

    constants: list[Any]
    weights: Floats | None
    slopes: list[float]  # of a network, at rest
    values: list[Any]
    moduli: CellModuli


class OnSetting(NamedTuple):
    """The derivatives of one number by a `Setting`, for each of the material's cells."""

    values: Floats  # [cell, value]
    pointwise_bulk: Floats
    log_hourglass: Floats
    samples: list[Array]  # of a network, on the device


class AdjustableMaterial:
    """The member with this `number`. Its inputs have the `names`: its constants, and then any network's weights."""

    def __init__(self, mesh: Mesh, materials: CellMaterials, number: int, nlgeom: bool, device: Device) -> None:
        self.number = number
        self.material = material = without_section(materials.given[number])
        assert isinstance(material, Elastic | Rubber | WrittenMaterial)
        self.cells: Ints = np.flatnonzero(np.broadcast_to(materials.phases, mesh.cell_count) == number)
        self.may_be_mixed = materials.members[number].law == HOOKE
        self._mesh = mesh
        self._device = device
        self._is_isotropic = without_section(materials.members[number]).law == HOOKE

        own = ("young", "poisson") if isinstance(material, Elastic) else material.constant_names
        properties = material.properties()
        self.given = {name: flat_values(mesh, name, properties[name]) for name in own}
        self._constants = inputs("constants", len(own))
        named = dict(zip(own, self._constants, strict=True))
        self._values = material.parameters(named) if isinstance(material, Elastic) else material.numbers(named)
        self.stress = recorded_hooke(nlgeom) if isinstance(material, Elastic) else material.recorded_stress(nlgeom)
        self.network = material.mlp._trainable(device) if isinstance(material, NeuralMaterial) else None
        self.names = (*own, WEIGHTS) if self.network else own

        self._at_rest = self.stress if nlgeom else _at_finite_strain(material)
        of_values = dict(zip(law_inputs(len(self._values)).values, self._values, strict=True))
        self._rest_moduli = substituted(rest_moduli(self._at_rest, len(self._values)), of_values)
        self._moduli = self._cell_moduli(*self._rest_moduli)
        self._listing = Listing([self._constants, self.stress.slopes], [self._values, self._moduli])

    @classmethod
    def all_of(cls, mesh: Mesh, materials: CellMaterials, nlgeom: bool, device: Device) -> list[AdjustableMaterial]:
        return [
            cls(mesh, materials, number, nlgeom, device)
            for number, member in enumerate(materials.given)
            if isinstance(without_section(member), Elastic | Rubber | WrittenMaterial)
            and np.any(materials.phases == number)
        ]

    def setting(self, given: Sequence[Floats | None]) -> Setting:
        """From its inputs, or None for the material's own. A constant has one entry, or one per cell of the mesh."""
        constants = [at_cells(values, self.cells) for values in self.given.values()]
        for place, (name, values) in enumerate(zip(self.names, given, strict=True)):
            if values is not None and name != WEIGHTS:
                constants[place] = values[0] if len(values) == 1 else values[self.cells]

        weights = None
        slopes = []
        if self.network:
            assert isinstance(self.material, NeuralMaterial)
            weights = np.concatenate(self.material.weights, axis=None) if given[-1] is None else given[-1]
            slopes = self.network.slopes(weights, _at_rest(np.eye(len(self.stress.slopes)))).tolist()
        values, moduli = self._listing.evaluate(self.stress.row, constants, slopes)
        found = Setting(
            constants=constants, weights=weights, slopes=slopes, values=list(values), moduli=CellModuli(*moduli)
        )
        self._require_stable(found)
        return found

    def derivatives(self, setting: Setting, on: OnSetting) -> list[Floats]:
        """By its inputs. That by a constant has an entry for each of the material's cells."""
        on_moduli = on.pointwise_bulk, on.log_hourglass
        feels_moduli = any(weight.any() for weight in on_moduli)
        on_values = on.values.T
        if feels_moduli and has_loops(self._moduli):
            on_values = on_values + self._through_looped_moduli(setting, on)
            feels_moduli = False
        chain = self._chains[feels_moduli]
        (by_cell,) = chain.evaluate(self.stress.row, setting.constants, setting.slopes, on_values, on_moduli)
        by_cell = np.broadcast_to(by_cell.T, (len(self.cells), len(by_cell))).T
        found = list(by_cell[1 : 1 + len(self._constants)])
        if self.network:
            at_rest = self._device.upload(_at_rest(by_cell[1 + len(found) :].sum(axis=1)[None]))
            samples = [*on.samples, *([at_rest] if feels_moduli else [])]
            found.append(np.sum([self.network.derivatives(setting.weights, some) for some in samples], axis=0))
        return found

    def _through_looped_moduli(self, setting: Setting, on: OnSetting) -> Floats:
        """What the moduli add to the derivatives by the values: [value, cell]."""
        (on_rest,) = self._to_rest_moduli.evaluate(
            self.stress.row, setting.constants, (on.pointwise_bulk, on.log_hourglass)
        )
        by_values = rest_moduli_derivatives(self._at_rest, setting.values)
        return np.sum([by.reshape(len(by), -1) * weight for by, weight in zip(by_values, on_rest, strict=True)], axis=0)

    @cached_property
    def _to_rest_moduli(self) -> Listing:
        """From the constants and the derivatives by the cells' moduli, to those by the `RestModuli`."""
        on_moduli = inputs("on moduli", 2)
        rest = inputs("rest moduli", 3)
        on_hourglass = on_moduli[1] / self._moduli.hourglass

        def total(at: Any) -> Value:
            moduli = self._cell_moduli(*at)
            return on_moduli[0] * moduli.pointwise_bulk + on_hourglass * moduli.hourglass

        found = substituted(plain_values(gradient(total, rest)), dict(zip(rest, self._rest_moduli, strict=True)))
        return Listing([self._constants, on_moduli], [found])

    def _cell_moduli(self, shear: Value, bulk: Value, along_x: Value) -> CellModuli:
        """As `NonlinearSolid` has them."""
        lam_over_mu = bulk / shear - 2 / 3
        pointwise = where(lam_over_mu > MOST_COMPRESSIBLE, mixed_pointwise_on_host(lam_over_mu), lam_over_mu)
        return CellModuli(
            shear=shear,
            bulk=bulk,
            pointwise_bulk=shear * (pointwise + 2 / 3),
            hourglass=9 * bulk * shear / (3 * bulk + shear) if self._is_isotropic else along_x,
        )

    @cached_property
    def _chains(self) -> tuple[Listing, Listing]:
        """The derivatives by the constants and the slopes, after a zero: through the values, and the moduli too."""
        unknowns = [*self._constants, *self.stress.slopes]
        on_values = inputs("on values", len(self._values))
        on_moduli = inputs("on moduli", 2)
        hourglass = self._moduli.hourglass
        through_values = on_values @ np.array(self._values, object)

        def chain(total: Value, *held: tuple[Value, Value]) -> Listing:
            found = gradient(lambda at: substituted([total], dict(zip(unknowns, at, strict=True)))[0], unknowns)
            outputs = substituted(plain_values([0.0, *found]), dict(held))
            return Listing([self._constants, self.stress.slopes, on_values, on_moduli], [outputs])

        through_moduli = on_moduli[0] * self._moduli.pointwise_bulk + on_moduli[1] * hourglass
        return chain(through_values), chain(through_values + through_moduli, (on_moduli[1], on_moduli[1] / hourglass))

    def _require_stable(self, setting: Setting) -> None:
        moduli = setting.moduli
        least = _ROUNDING * np.maximum(np.abs(moduli.shear), np.abs(moduli.bulk))
        for kind, modulus in ("shear", moduli.shear), ("bulk", moduli.bulk):
            for place in np.flatnonzero(~(np.isfinite(modulus) & (modulus > least)))[:1]:
                cell = f" in cell {self._mesh.cell_labels(self.cells[[place]])[0]}" if np.ndim(modulus) else ""
                constants = zip(self.names, setting.constants, strict=False)
                numbers = [f"{name} = {at_cells(values, place):g}" for name, values in constants]
                raise InputError(
                    f"with {', '.join([*numbers, *['these weights'] * bool(self.network)])}, this "
                    f"{type(self.material).__name__} is unstable at rest{cell}: its {kind} modulus must be positive "
                    f"and finite, but is {np.ravel(modulus)[place]:.3g}"
                )


def _at_finite_strain(material: Material) -> RecordedStress:
    """A material's stiffness at rest is always found from that."""
    return material.recorded_stress(True) if isinstance(material, Rubber | WrittenMaterial) else recorded_hooke(True)


def _at_rest(directions: Floats) -> Floats:
    """A network's samples, with arguments of zero."""
    return np.hstack([np.zeros(directions.shape), directions])


def with_rest_moduli(
    materials: CellMaterials, cell_count: int, adjustables: Sequence[AdjustableMaterial], settings: Sequence[Setting]
) -> CellMaterials:
    """With the lambda / mu that these settings give, by which "auto" chooses the cells."""
    mu, lam_over_mu, *others = materials.parameters
    lam_over_mu = np.array(np.broadcast_to(lam_over_mu, cell_count))
    for one, setting in zip(adjustables, settings, strict=True):
        if one.may_be_mixed:
            lam_over_mu[one.cells] = setting.moduli.bulk / setting.moduli.shear - 2 / 3
    return replace(materials, parameters=(mu, lam_over_mu, *others))
