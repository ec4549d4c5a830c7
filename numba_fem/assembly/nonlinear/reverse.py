"""A nonlinear solid on a device, for other settings of its materials, and for the launches of `pull_back.py`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.kernels.internal_forces import adding_to_nodes
from numba_fem.assembly.nonlinear import pull_back
from numba_fem.assembly.nonlinear.adjustable import AdjustableMaterial, OnSetting, Setting
from numba_fem.assembly.nonlinear.arrays import Batch
from numba_fem.assembly.nonlinear.evaluation import BoundBlock, SolidOnDevice
from numba_fem.assembly.nonlinear.pull_back import BlockWeights, PointWeights, StressRows
from numba_fem.assembly.nonlinear.solid import NonlinearSolid, SolidBlock
from numba_fem.elements.catalogue import BBAR
from numba_fem.linalg.vectors import take_rows
from numba_fem.materials.sensitivity import reverse_listing
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array

_DOUBLE = np.dtype(np.float64)


class _Share(NamedTuple):
    """The cells that a block and a material have in common, by their places in each."""

    material: int  # among the adjustable ones
    in_block: Ints
    in_material: Ints


def _cells_of(solid: NonlinearSolid, block: SolidBlock) -> Ints:
    return np.arange(solid.mesh.cell_count)[block.cells]


def _shares(solid: NonlinearSolid, block: SolidBlock, materials: Sequence[AdjustableMaterial]) -> Iterator[_Share]:
    for number, material in enumerate(materials):
        _, in_block, in_material = np.intersect1d(
            _cells_of(solid, block), material.cells, assume_unique=True, return_indices=True
        )
        if len(in_block):
            yield _Share(material=number, in_block=in_block, in_material=in_material)


def made_adjustable(solid: NonlinearSolid, materials: Sequence[AdjustableMaterial]) -> NonlinearSolid:
    """With laws that hold for any setting, and with arrays of its own that have room for a value in each cell."""

    def adjustable(block: SolidBlock) -> SolidBlock:
        def per_cell(values: Any) -> Any:
            return np.array(np.broadcast_to(values, block.mesh.cell_count), np.float64)

        share = next(_shares(solid, block, materials), None)
        if share is None:
            return block
        return replace(
            block,
            law=materials[share.material].stress.law,
            values=tuple(map(per_cell, block.values)),
            constants=block.constants.copy(),
            hourglass_modulus=per_cell(block.hourglass_modulus),
            bulk_modulus=per_cell(block.bulk_modulus),
            pointwise_bulk_modulus=per_cell(block.pointwise_bulk_modulus),
        )

    blocks = tuple(map(adjustable, solid.blocks))
    return replace(solid, blocks=blocks, laws=tuple(block.law for block in blocks))


class _BatchInReverse(NamedTuple):
    batch: Batch
    forwards: list[Launch]
    weights: PointWeights
    through_law: Launch


class _BlockInReverse(NamedTuple):
    bound: BoundBlock
    shares: list[_Share]
    rows: StressRows
    sums: BlockWeights
    batches: list[_BatchInReverse]


class SolidInReverse:
    """The `solid` has been `made_adjustable`. Stresses and derivatives are those of its last evaluation with a tangent.

    A stress is [cell, point, 6], with `points` rows for each cell.
    """

    def __init__(self, solid: SolidOnDevice, materials: Sequence[AdjustableMaterial], points: int) -> None:
        self._solid = solid
        self._device = device = solid.device
        self._materials = materials
        self._points = points
        batches = [batch for bound in solid.bound for batch, _ in bound.batches]
        most = max((batch.weights.size for batch in batches), default=0)
        weights = PointWeights(*(device.empty(width * most, _DOUBLE) for width in (9, 9, 1)))
        self._blocks = [self._bind(bound, weights) for bound in solid.bound]
        self._is_alone = len(batches) == 1  # so its work arrays are as the evaluation left them
        self._zeros = device.zeros(solid.solid.dof_count, _DOUBLE)

    def take(self, settings: Sequence[Setting]) -> None:
        """For the evaluations that follow."""
        for own in self._blocks:
            block, arrays, law_inputs, pressure, *_ = own.bound
            if not own.shares:
                continue
            for share in own.shares:
                self._write(block, share, settings[share.material])
            hourglass_modulus, _, bulk_modulus, *_ = arrays.parameters
            for target, values in [
                *zip(law_inputs.values, block.values, strict=True),
                (hourglass_modulus, block.hourglass_modulus),
                (bulk_modulus, block.bulk_modulus),
                (pressure.bulk_modulus, block.pointwise_bulk_modulus),
            ]:
                self._device.overwrite(target.values, values)
            self._device.overwrite(law_inputs.constants, block.constants.ravel())

    def stress(self) -> Array:
        device = self._device
        out = device.zeros(6 * self._points * self._solid.solid.mesh.cell_count, _DOUBLE)
        for own in self._blocks:
            block = own.bound.block
            count = block.mesh.cell_count * own.rows.own
            device.run(pull_back.place_stress, count, block.points, own.bound.results.stresses, own.rows, out)
        return out

    def weigh_work(self, v: Array) -> None:
        """Finds the `on_setting` of v . f."""
        for own in self._blocks:
            for batch in self._each_batch(own):
                self._weigh_work(own, batch, v)

    def weigh_stress(self, g: Array) -> Array:
        """Finds the `on_setting` of g . stress, and returns its derivative by u."""
        device = self._device
        by_u = device.zeros(self._zeros.size, _DOUBLE)
        for own in self._blocks:
            block = own.bound.block
            element = block.element
            for one in self._each_batch(own):
                count = one.batch.cells.size
                device.run(pull_back.weighing_stress(element), count, g, own.rows, one.batch, one.weights, own.sums)
                one.through_law()
                gathering = pull_back.gathering_weights(element)
                device.run(gathering, count, one.batch, own.bound.results, one.weights, own.sums)
                if element.has_modes:
                    self._weigh_work(own, one, self._zeros)
            adjacency = block.mesh.adjacency_on(device)
            device.run(adding_to_nodes(element.components), block.mesh.node_count, adjacency, own.sums.on_nodes, by_u)
        return by_u

    def on_setting(self, number: int, setting: Setting) -> OnSetting:
        """Of what was last weighed, for one of the materials."""
        device = self._device
        count = len(self._materials[number].cells)
        on = OnSetting(
            values=np.zeros((count, len(setting.values))),
            pointwise_bulk=np.zeros(count),
            log_hourglass=np.zeros(count),
            samples=[],
        )
        shares = [(own, share) for own in self._blocks for share in own.shares if share.material == number]
        for own, share in shares:
            block = own.bound.block
            width = len(block.values)
            cells = block.mesh.cell_count
            by_cell = device.empty(cells * width, _DOUBLE)
            device.run(pull_back.sum_over_points, by_cell.size, block.points, width, own.sums.on_values, by_cell)
            on.values[share.in_material] = device.download(by_cell).reshape(cells, width)[share.in_block]
            if block.element.is_one_point or _has_pointwise_pressure(block):
                target = on.log_hourglass if block.element.is_one_point else on.pointwise_bulk
                target[share.in_material] = device.download(own.sums.on_modulus)[share.in_block]
            if samples := own.sums.samples.size:
                on.samples.append(take_rows(device, own.sums.samples, device.upload(share.in_block), samples // cells))
        return on

    def _write(self, block: SolidBlock, share: _Share, setting: Setting) -> None:
        """Into the block's arrays on the host."""
        material = self._materials[share.material]
        for target, values in [
            *zip(block.values, setting.values, strict=True),
            (block.hourglass_modulus, setting.moduli.hourglass),
            (block.bulk_modulus, setting.moduli.bulk),
            (block.pointwise_bulk_modulus, setting.moduli.pointwise_bulk * _has_pointwise_pressure(block)),
        ]:
            target[share.in_block] = values[share.in_material] if np.ndim(values) else values
        if material.network:
            row = material.network.row(setting.weights)
            block.constants[material.number, : len(row)] = row

    def _each_batch(self, own: _BlockInReverse) -> Iterator[_BatchInReverse]:
        """Starts the block's sums at zero, and fills the work arrays for each batch in turn."""
        for array in own.sums:
            self._device.clear(array)
        for one in own.batches:
            for launch in () if self._is_alone else one.forwards:
                launch()
            yield one

    def _weigh_work(self, own: _BlockInReverse, one: _BatchInReverse, v: Array) -> None:
        u = self._solid.unknowns[: v.size]
        kernel = pull_back.weighing_work(own.bound.block.element)
        self._device.run(kernel, one.batch.cells.size, own.bound.arrays, u, v, one.batch, one.weights, own.sums)
        one.through_law()

    def _bind(self, bound: BoundBlock, weights: PointWeights) -> _BlockInReverse:
        device = self._device
        solid = self._solid.solid
        block = bound.block
        shares = list(_shares(solid, block, self._materials))
        width = len(block.values)
        listing = reverse_listing((0.0,) * 9, width)
        arguments = 0
        if shares:
            stress = self._materials[shares[0].material].stress
            listing = reverse_listing(stress.P, width, stress.arguments, stress.slopes)
            arguments = len(stress.arguments)

        cells = block.mesh.cell_count
        sums = BlockWeights(
            on_values=device.empty(cells * block.points * width, _DOUBLE),
            samples=device.empty(cells * block.points * 2 * arguments, _DOUBLE),
            on_modulus=device.empty(cells, _DOUBLE),
            on_nodes=device.empty(bound.results.forces.size, _DOUBLE),
            on_modes=device.empty(block.layout.modes, _DOUBLE),
        )
        kernel = pull_back.law_in_reverse(block.law, listing.formula(), width, arguments, block.is_plane_stress)
        batches = [
            _BatchInReverse(
                batch=batch,
                forwards=launches,
                weights=weights,
                through_law=device.bind(kernel, batch.weights.size, batch, bound.law_inputs, weights, sums),
            )
            for batch, launches in bound.batches
        ]
        rows = StressRows(
            cells=device.upload(_cells_of(solid, block)), per_cell=self._points, own=len(block.reference.rule.weights)
        )
        return _BlockInReverse(bound=bound, shares=shares, rows=rows, sums=sums, batches=batches)


def _has_pointwise_pressure(block: SolidBlock) -> bool:
    return bool(block.element.pressures) and block.reference.formulation != BBAR
