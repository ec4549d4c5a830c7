"""A cell term on a device, for the derivatives of its virtual work and of its stress. Nothing comes to the host."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.kernels import sensitivities
from numba_fem.assembly.kernels.block import BlockArrays, CellBlock
from numba_fem.assembly.kernels.internal_forces import (
    Heating,
    SolvedCell,
    adding_to_nodes,
    cell_forces,
    point_stresses,
    solved_cell,
)
from numba_fem.assembly.kernels.per_cell import PerCell
from numba_fem.assembly.terms.cell_term import ALL_CELLS, CellTerm
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.linalg.vectors import add_at, take
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.lang.jit import Array

_DOUBLE = np.dtype(np.float64)


class Needed(NamedTuple):
    """Which derivatives to compute."""

    u: bool = False
    points: bool = False
    material: tuple[bool, ...] = ()


class Derivatives(NamedTuple):
    """Of one number, in new flat arrays. None stands for one that was not needed."""

    u: Array | None
    points: Array | None
    material: tuple[Array | None, ...]


class _BlockOnDevice(NamedTuple):
    block: CellBlock
    arrays: BlockArrays  # with nothing folded into the moduli
    places: Array  # of its cells among the term's; empty if it has them all
    heating: Heating | None
    by_parameter: Array  # the directions of `derivatives_of`
    by_points: Array
    by_values: Array

    @property
    def formulas(self) -> SolvedCell:
        assert self.block.law is not None
        return solved_cell(self.block.element, self.block.law, self.block.tabulated_basis)


class _CellNumber(NamedTuple):
    """A `Functional` with its source, and the factor that makes it true."""

    functional: sensitivities.Functional
    source: Any
    factor: float


class DeviceCells:
    """Vectors are flat and float64. The "material" of its derivatives is the term's first parameters, per cell.

    A stress is [cell, point, component], with `point_count` rows for each cell. For heat it is the flux.
    """

    def __init__(self, device: Device, term: CellTerm) -> None:
        self._device = device
        self._term = term
        self._blocks = [self._on_device(block) for block in term.blocks()]
        self.point_count = max(len(one.block.element.rule.weights) for one in self._blocks)
        self.stress_width = 3 if term.components == 1 else 6

    def with_parameters(self, parameters: tuple[Array | None, ...]) -> DeviceCells:
        """With a value per cell in place of the first parameters. None keeps the term's."""
        changed = copy(self)
        changed._blocks = [self._with_parameters(one, parameters) for one in self._blocks]
        return changed

    def add_forces(self, u: Array, factor: float, out: Array) -> None:
        """Adds `factor` times the internal forces of a `Continuum`, with those of its heating."""
        device = self._device
        width = self._term.components
        for one in self._blocks:
            block = one.block
            assert block.law is not None
            kernel = cell_forces(block.element, block.law, block.basis, block.reader)
            forces = device.empty(block.mesh.cell_count * block.formulas.nodes * width, _DOUBLE)
            scale = np.float64(factor * block.factor * block.mesh.length_unit)
            device.run(kernel, block.mesh.cell_count, one.arrays, u, one.heating, scale, forces)
            device.run(adding_to_nodes(width), block.mesh.node_count, block.mesh.adjacency_on(device), forces, out)

    def gauss_stress(self, u: Array) -> Array:
        """The rows past a cell's own points are zero."""
        device = self._device
        stress = device.zeros(self._term.mesh.cell_count * self.point_count * self.stress_width, _DOUBLE)
        for one in self._blocks:
            block = one.block
            assert block.law is not None
            basis = device.pick(cpu=block.basis, gpu=block.compact_basis)
            kernel = point_stresses(block.element, block.law, basis, block.reader)
            device.run(kernel, block.mesh.cell_count, one.arrays, u, one.heating, one.places, self.point_count, stress)
        return stress

    def stress_derivatives(self, u: Array, weights: Array, needed: Needed) -> Derivatives:
        """Those of the sum of weights * gauss_stress(u)."""

        def number_of(one: _BlockOnDevice) -> _CellNumber:
            block = one.block
            return _CellNumber(
                functional=sensitivities.weighted_stress(
                    one.formulas, block.tabulated_basis, block.reader, self.stress_width
                ),
                source=(weights, one.places, self.point_count, one.heating),
                factor=1.0,
            )

        return self._derivatives(number_of, u, needed)

    def work_derivatives(self, u: Array, v: Array, needed: Needed) -> Derivatives:
        """Those of v'R(u), where R is the term's K u less any thermal forces."""

        def number_of(one: _BlockOnDevice) -> _CellNumber:
            block = one.block
            if block.law is None:
                bilinear = sensitivities.bilinear_form(block.formulas, block.reader)
                return _CellNumber(functional=bilinear, source=v, factor=block.factor)
            return _CellNumber(
                functional=sensitivities.virtual_work(one.formulas, block.reader),
                source=(v, one.heating),
                factor=self._term.scale * block.mesh.length_unit**2,
            )

        return self._derivatives(number_of, u, needed)

    def _derivatives(self, number_of: Callable[[_BlockOnDevice], _CellNumber], u: Array, needed: Needed) -> Derivatives:
        device = self._device
        mesh = self._term.mesh
        numbers = [(one, number_of(one)) for one in self._blocks]

        def per_cell(one: _BlockOnDevice, number: _CellNumber, directions: Array, factor: float = 1.0) -> Array:
            out = device.empty(one.block.mesh.cell_count * directions.size, _DOUBLE)
            kernel = sensitivities.derivatives_of(number.functional, one.block.reader)
            scale = np.float64(factor * number.factor)
            device.run(kernel, out.size, one.arrays, u, number.source, directions, scale, out)
            return out

        def by_parameter(k: int) -> Array:
            parts = [per_cell(one, number, one.by_parameter[k : k + 1]) for one, number in numbers]
            if not self._blocks[0].places.size:
                return parts[0]
            whole = device.zeros(mesh.cell_count, _DOUBLE)
            for one, part in zip(self._blocks, parts, strict=True):
                add_at(device, whole, one.places, 1, part)
            return whole

        def at_nodes(directions_of: Callable[[_BlockOnDevice], Array], width: int, factor: float) -> Array:
            sums = device.zeros(mesh.node_count * width, _DOUBLE)
            for one, number in numbers:
                rows = per_cell(one, number, directions_of(one), factor)
                device.run(adding_to_nodes(width), mesh.node_count, one.block.mesh.adjacency_on(device), rows, sums)
            return sums

        per_unit = 1 / mesh.length_unit
        return Derivatives(
            u=at_nodes(lambda one: one.by_values, self._term.components, 1.0) if needed.u else None,
            points=at_nodes(lambda one: one.by_points, mesh.dimension, per_unit) if needed.points else None,
            material=tuple(by_parameter(k) if is_needed else None for k, is_needed in enumerate(needed.material)),
        )

    def _on_device(self, block: CellBlock) -> _BlockOnDevice:
        device = self._device
        term = self._term
        reader = block.reader
        coordinates = reader.parameter_count + np.arange(3 * reader.nodes).reshape(-1, 3)
        values = reader.parameter_count + coordinates.size + np.arange(reader.nodes * reader.components)
        return _BlockOnDevice(
            block=block,
            arrays=replace(block, factor=1.0).on(device, _DOUBLE),
            places=device.upload(np.empty(0, np.int64) if block.cells is ALL_CELLS else block.cells),
            heating=term.thermal_arrays(device, block) if isinstance(term, Continuum) else None,
            by_parameter=device.upload(np.arange(reader.parameter_count)),
            by_points=device.upload(coordinates[:, : term.mesh.dimension].ravel()),
            by_values=device.upload(values),
        )

    def _with_parameters(self, one: _BlockOnDevice, parameters: tuple[Array | None, ...]) -> _BlockOnDevice:
        own = list(one.arrays.parameters)
        for k, values in enumerate(parameters):
            if values is not None:
                own[k] = PerCell(values=take(self._device, values, one.places) if one.places.size else values, step=1)
        return one._replace(arrays=one.arrays._replace(parameters=tuple(own)))
