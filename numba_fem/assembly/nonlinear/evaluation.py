"""A nonlinear solid on a device: its arrays, and the launches that give its forces and its tangent."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numba_fem.assembly.kernels.block import BlockArrays, cell_reader
from numba_fem.assembly.kernels.group_product import LARGEST_GROUP, groups_of
from numba_fem.assembly.kernels.internal_forces import adding_to_nodes
from numba_fem.assembly.kernels.locality import group_cells
from numba_fem.assembly.kernels.per_cell import upload_per_cell
from numba_fem.assembly.nonlinear import columns, condensation
from numba_fem.assembly.nonlinear.arrays import (
    DILATATIONS,
    INVERTED,
    SURROUNDINGS,
    TILE,
    Batch,
    CellResults,
    PointHistory,
)
from numba_fem.assembly.nonlinear.forces import PointwisePressure, cell_forces
from numba_fem.assembly.nonlinear.kinematics import Situation, kinematics
from numba_fem.assembly.nonlinear.points import PointInputs, law_at_points
from numba_fem.assembly.nonlinear.solid import NonlinearSolid, SolidBlock
from numba_fem.assembly.nonlinear.thinning import THINNING, mean_thinning
from numba_fem.elements.cell_types import filled_out
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array

_DOUBLE = np.dtype(np.float64)
_BATCH_BYTES = 1 << 28  # of work arrays. A larger batch fills a GPU no better.
_CELLS_NEARBY = 64  # on a GPU, which add to the same rows while those are in its cache


class Moment(NamedTuple):
    """What acts on a solid beside its displacement. The temperatures are at its nodes, or empty."""

    time: float
    dt: float
    temperature_change: Floats
    reference_temperature: Floats


class Fault(NamedTuple):
    is_inverted: bool  # or else the law has given no finite stress
    cell: int


class BoundBlock(NamedTuple):
    """A block's arrays. A batch's launches give its H, then its P and A, then its pressures and its modes' columns."""

    block: SolidBlock
    arrays: BlockArrays
    law_inputs: PointInputs
    pressure: PointwisePressure
    results: CellResults
    batches: list[tuple[Batch, list[Launch]]]


class _Slicer:
    """Hands out consecutive pieces of an array."""

    def __init__(self, array: Array, start: int = 0) -> None:
        self._array = array
        self._stop = start

    def take(self, size: int) -> Array:
        self._stop += size
        return self._array[self._stop - size : self._stop]


class SolidOnDevice:
    """`evaluate` reads `unknowns` and `history`, and writes `forces`, `new_history` and any `matrix`.

    If it `keeps_stresses`, it also writes the `stresses` at the points and, with no matrix, the `strains`.
    """

    def __init__(
        self, solid: NonlinearSolid, device: Device, matrix: BlockMatrix | None, is_heated: bool, keeps_stresses: bool
    ) -> None:
        self.solid = solid
        self.device = device
        self.matrix = matrix
        blocks = solid.blocks
        device.require(bytes_needed(solid, keeps_stresses), f"the nonlinear laws of {solid.mesh.cell_count:,} cells")
        self.unknowns = device.zeros(solid.unknown_count, _DOUBLE)
        self.history = device.zeros(solid.history_size, _DOUBLE)
        self.new_history = device.zeros(solid.history_size, _DOUBLE)
        self.forces = device.empty(solid.dof_count, _DOUBLE)
        self.cell_forces = device.empty(sum(map(_force_count, blocks)), _DOUBLE)
        self.mode_forces = device.empty(solid.unknown_count - solid.dof_count, _DOUBLE)
        self.stresses = device.empty(keeps_stresses * sum(map(_stress_count, blocks)), _DOUBLE)
        self.strains = device.empty(0 if matrix else self.stresses.size, _DOUBLE)
        self.step = device.zeros(solid.unknown_count, _DOUBLE)
        self._clock = device.empty(3, _DOUBLE)
        self._temperatures = [device.empty(is_heated * solid.mesh.node_count, _DOUBLE) for _ in range(2)]
        self._faults = device.zeros(2 * len(blocks), np.int32)
        largest_batch = max((_batch_cells(block) * _work_per_cell(block) for block in blocks), default=0)
        self._work = device.empty(largest_batch + 81 * TILE, _DOUBLE)
        thins = solid.is_finite and any(block.is_plane_stress for block in blocks)
        self.thinning = device.zeros(thins * THINNING * solid.mesh.cell_count, _DOUBLE)

        self._of_stress: list[Launch] = []
        self._of_all: list[Launch] = []
        self.bound: list[BoundBlock] = []
        pieces = _Pieces(
            modes=_Slicer(self.unknowns, solid.dof_count),
            history=_Slicer(self.history),
            new_history=_Slicer(self.new_history),
            cell_forces=_Slicer(self.cell_forces),
            mode_forces=_Slicer(self.mode_forces),
            stresses=_Slicer(self.stresses),
            strains=_Slicer(self.strains),
            faults=_Slicer(self._faults),
        )
        for block in blocks:
            self._bind(block, pieces)

    def evaluate(self, moment: Moment, with_tangent: bool = True, step_weight: float = 0.0) -> None:
        """With the tangent, the modes are condensed out of the `forces` too.

        The tangent leaves out the pressure that `step_weight` times the square of `step` gives. With 0 it is exact.
        """
        device = self.device
        device.overwrite(self._clock, np.array([moment.time, moment.dt, step_weight]))
        if self._temperatures[0].size:
            device.overwrite(self._temperatures[0], moment.temperature_change)
            device.overwrite(self._temperatures[1], moment.reference_temperature)
        device.clear(self._faults)
        device.clear(self.forces)
        if with_tangent:
            assert self.matrix
            device.clear(self.matrix.values)
        for launch in self._of_all if with_tangent else self._of_stress:
            launch()

    def batches(self) -> Iterator[tuple[SolidBlock, Batch, Launch]]:
        """Each in turn with its H, at the moment of the last evaluation, and the launch that gives its P and A."""
        for bound in self.bound:
            for batch, (find_H, run_law, *_) in bound.batches:
                find_H()
                yield bound.block, batch, run_law

    def at_points(self, width: int, values_of: Callable[[SolidBlock, Batch, Launch], Array]) -> Floats:
        """(cells, points, width), from each of the `batches` after its law has run. Short rows repeat their first."""
        solid = self.solid
        points = max((len(block.reference.rule.weights) for block in solid.blocks), default=1)
        values = np.zeros((solid.mesh.cell_count, points, width))
        numbers = np.arange(solid.mesh.cell_count)
        for block, batch, run_law in self.batches():
            run_law()
            rows = self.device.download(values_of(block, batch, run_law)).reshape(-1, block.points, width)
            values[numbers[block.cells][self.device.download(batch.cells)]] = filled_out(rows, points)
        return values

    def fault(self) -> Fault | None:
        """Of the last evaluation."""
        faults = self.device.download(self._faults).reshape(-1, 2).T
        if not faults.any():
            return None
        kind, number = np.argwhere(faults)[0]
        cells = np.arange(self.solid.mesh.cell_count)[self.solid.blocks[number].cells]
        return Fault(is_inverted=kind == INVERTED, cell=int(cells[faults[kind, number] - 1]))

    def recover_modes(self, step: Array, share: float) -> None:
        """Completes a step of the unknowns whose du is set. The modes' own forces count by this `share`."""
        dalpha = _Slicer(step, self.solid.dof_count)
        for block, arrays, _, _, results, _ in self.bound:
            if not block.element.has_modes:
                continue
            kernel = condensation.recovering(block.element.nodes, block.element.components)
            target = dalpha.take(block.layout.modes)
            self.device.run(kernel, block.mesh.cell_count, arrays, results, np.float64(share), step, target)

    def _bind(self, block: SolidBlock, pieces: "_Pieces") -> None:
        device = self.device
        element = block.element
        mesh = block.mesh
        sizes = block.layout
        size = element.nodes * element.components
        u = self.unknowns[: self.solid.dof_count]
        arrays = _cell_arrays(device, block)
        rows = upload_per_cell(device, block.rows, np.int32)
        old, new = (
            PointHistory(state=history.take(sizes.state), relief=history.take(sizes.relief))
            for history in (pieces.history, pieces.new_history)
        )
        situation = Situation(
            u=u,
            modes=pieces.modes.take(sizes.modes),
            step=self.step,
            step_weight=self._clock[2:],
            temperature_change=self._temperatures[0],
            reference_temperature=self._temperatures[1],
            origins=device.upload(block.origins),
            rows=rows,
        )
        law_inputs = PointInputs(
            values=tuple(upload_per_cell(device, values, _DOUBLE) for values in (*block.values, *block.point_values)),
            constants=device.upload(block.constants),
            rows=rows,
            row_width=block.constants.shape[1],
            clock=self._clock,
            state=old.state,
            new_state=new.state,
        )
        pressure = PointwisePressure(
            bulk_modulus=upload_per_cell(device, block.pointwise_bulk_modulus, _DOUBLE),
            yield_stress=upload_per_cell(device, block.yield_stress, _DOUBLE),
            flow_width=sizes.width * sizes.is_relieved,
            old=old,
            new=new,
        )
        condensed = sizes.modes if self.matrix else 0
        results = CellResults(
            forces=pieces.cell_forces.take(_force_count(block)),
            mode_forces=pieces.mode_forces.take(sizes.modes),
            mode_steps=device.empty(condensed, _DOUBLE),
            mode_responses=device.empty(condensed * size, _DOUBLE),
            stresses=pieces.stresses.take(_stress_count(block) if self.stresses.size else 0),
            strains=pieces.strains.take(_stress_count(block) if self.strains.size else 0),
            faults=pieces.faults.take(2),
        )
        bound = BoundBlock(
            block=block, arrays=arrays, law_inputs=law_inputs, pressure=pressure, results=results, batches=[]
        )
        self.bound.append(bound)
        target = (results, _stored_blocks(self.matrix, block), self.matrix.values) if self.matrix else None

        reader = cell_reader(element.nodes, element.components, 3, len(block.depths), element.is_ring, True)
        law = law_at_points(block.law, len(block.values), block.is_plane_stress)
        thins = self.thinning.size and block.is_plane_stress
        places = device.upload(np.arange(self.solid.mesh.cell_count)[block.cells]) if thins else None
        for cells, run in _batches(device, block):
            batch = _batch(block, cells, self._work)
            count = cells.size
            of_stress = [
                device.bind(kinematics(element, reader), count, arrays, situation, batch, results.faults),
                device.bind(law, count * block.points, batch, law_inputs),
                device.bind(cell_forces(element), count, arrays, u, batch, pressure, results),
            ]
            if places is not None:
                of_stress.append(device.bind(mean_thinning(element), count, batch, places, self.thinning))
            of_modes = []
            if target and element.has_modes:
                of_modes.append(_of_columns(device, block, batch, run, 0, is_mode=True))
                of_modes.append(device.bind(condensation.condensing(size), count, batch, results))
            bound.batches.append((batch, of_stress + of_modes))
            self._of_stress += of_stress
            self._of_all += of_stress + of_modes
            if target:
                self._of_all.append(_of_columns(device, block, batch, run, target, is_mode=False))

        adding = adding_to_nodes(element.components)
        to_nodes = device.bind(adding, mesh.node_count, mesh.adjacency_on(device), results.forces, self.forces)
        self._of_stress.append(to_nodes)
        self._of_all.append(to_nodes)


class _Pieces(NamedTuple):
    modes: _Slicer
    history: _Slicer
    new_history: _Slicer
    cell_forces: _Slicer
    mode_forces: _Slicer
    stresses: _Slicer
    strains: _Slicer
    faults: _Slicer


def bytes_needed(solid: NonlinearSolid, keeps_stresses: bool) -> int:
    """Beside the stored matrix."""
    reals = 3 * solid.unknown_count + 2 * solid.history_size
    for block in solid.blocks:
        size = block.element.nodes * block.element.components
        reals += _force_count(block) + keeps_stresses * _stress_count(block) + block.layout.modes * (size + 1)
        reals += block.mesh.cell_count * block.element.nodes**2 // 2 + sum(map(np.size, block.point_values))
    return 8 * reals


def _force_count(block: SolidBlock) -> int:
    return block.mesh.cell_count * block.element.nodes * block.element.components


def _stress_count(block: SolidBlock) -> int:
    return block.mesh.cell_count * block.points * 6


def _cell_arrays(device: Device, block: SolidBlock) -> BlockArrays:
    mesh = block.mesh
    table = device.upload(block.reference.stiffness_table)
    parameters = block.hourglass_modulus, block.expansion, block.bulk_modulus, *block.depths
    return BlockArrays(
        points=mesh.points_on(device),
        cells=mesh.cells_on(device),
        per_unit=np.float64(1 / mesh.length_unit),
        parameters=tuple(upload_per_cell(device, values, _DOUBLE) for values in parameters),
        constants=table,
        table=table,
        law=0,
    )


def _stored_blocks(matrix: BlockMatrix, block: SolidBlock) -> Array:
    device = matrix.device
    cells = block.mesh.cells_on(device)
    nodes = block.element.nodes
    blocks = device.empty(cells.size * nodes, np.uint32)
    device.run(columns.find_blocks, cells.size, cells, nodes, matrix.pattern, blocks)
    return blocks


def _widths(block: SolidBlock) -> dict[str, int]:
    """The reals that a cell has in each work array but A."""
    element = block.element
    points = block.points
    is_mixed = bool(element.pressures)
    return {
        "thinning_rates": 9 * points * block.is_plane_stress,
        "weights": points,
        "gradients": 3 * element.functions * points,
        "H": 9 * points,
        "surroundings": SURROUNDINGS * points,
        "P": 9 * points,
        "of_cells": element.reals_per_cell,
        "nodal_H": 9 * points * is_mixed * element.is_finite,
        "nodal_gradients": 3 * element.functions * points * is_mixed * element.has_transposed_modes,
        "dilatations": DILATATIONS * points * is_mixed,
        "projectors": 2 * element.pressures * points,
        "pressures": 2 * points * is_mixed,
        "mode_columns": 9 * (element.nodes * element.components + 9) * element.has_modes,
    }


def _work_per_cell(block: SolidBlock) -> int:
    return 81 * block.points + sum(_widths(block).values())


def _batch_cells(block: SolidBlock) -> int:
    return min(block.mesh.cell_count, max(_BATCH_BYTES // (8 * _work_per_cell(block)), LARGEST_GROUP))


def _batch(block: SolidBlock, cells: Array, work: Array) -> Batch:
    slicer = _Slicer(work)
    tangents = slicer.take(81 * (block.points * cells.size + TILE))
    arrays = {name: slicer.take(width * cells.size) for name, width in _widths(block).items()}
    batch = Batch(cells=cells, points=block.points, A=tangents, **arrays)
    return batch if batch.nodal_gradients.size else batch._replace(nodal_gradients=batch.gradients)


def _batches(device: Device, block: SolidBlock) -> Iterator[tuple[Array, int]]:
    """Lists of cells, each with the length of the runs in it that share no node. A GPU needs no such runs."""
    mesh = block.mesh
    if not mesh.cell_count:  # a rank may have none
        return
    most = _batch_cells(block)
    if device.pick(cpu="coloured", gpu="atomic") == "atomic":
        order = mesh.kept(("nearby cells", device), lambda: group_cells(device, mesh, _CELLS_NEARBY))
        length = -(-mesh.cell_count // -(-mesh.cell_count // most))
        for first in range(0, mesh.cell_count, length):
            yield order[first : min(first + length, mesh.cell_count)], 1
        return
    groups = groups_of(mesh)
    step = max(most // groups.size, 1)
    for same_colour in groups.by_colour:
        for first in range(0, len(same_colour), step):
            places = (same_colour[first : first + step, None] * groups.size + np.arange(groups.size)).ravel()
            yield groups.order[places[places < mesh.cell_count]], groups.size


def _of_columns(device: Device, block: SolidBlock, batch: Batch, run: int, target: Any, is_mode: bool) -> Launch:
    element = block.element
    cells = batch.cells.size
    if device.pick(cpu="lanes", gpu="threads") == "threads":
        kernel = columns.columns_by_threads(element, is_mode)
        return device.bind(kernel, cells * columns.columns_per_cell(element, is_mode), batch, target)
    return device.bind(columns.columns_by_lanes(element, is_mode), -(-cells // run), run, batch, target)
