"""K on a rank's part: an operator on each of its pieces. The interior's runs while the ghosts' values travel.

Terms between nodes, such as springs, make one more piece of the interface, which has their nodes and no cell.
"""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np

from numba_fem.assembly.form import WeakForm
from numba_fem.linalg.operator import Collective, DeviceOperator
from numba_fem.linalg.vectors import copying
from numba_fem.mesh.consistency import cancels, checksum_weights
from numba_fem.mesh.local import Pieces
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.sorting import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Ints
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder

Build = Callable[[WeakForm, Device, np.dtype[Any]], DeviceOperator]

_NONE = np.empty(0, np.int64)


class Overlapped:
    """The product. `exchange` and `compute` are its two halves, for timing them apart."""

    def __init__(
        self,
        part: Part,
        device: Device,
        vector: Placeholder,
        interior: DeviceOperator | None,
        interface: list[DeviceOperator],
        nodes: Ints,
        width: int,
    ) -> None:
        """`nodes` lists those of each of the `interface` operators in turn."""
        self._communicator = part.communicator
        self._window = part.halo.window(device, nodes.astype(np.int64), width, vector.dtype)
        self._interior = interior.program if interior else device.program([device.zeroing(vector, vector)])

        # Each interface piece reads a span of the window's values, and writes the same span of the forces.
        forces = device.empty(len(nodes) * width, vector.dtype)
        ends = accumulate((operator.shape[0] for operator in interface), initial=0)
        spans = [slice(start, stop) for start, stop in pairwise(ends)]
        self._interface = [
            partial(operator.program, self._window.values[span], forces[span])
            for operator, span in zip(interface, spans, strict=True)
        ]
        self.forces = [forces[span] for span in spans]
        self.add_forces = self._window.adding_owned(forces)

    def __call__(self, x: Array, out: Array) -> None:
        with self._communicator.in_step():
            self._window.start(x)
            self._interior(x, out)
            self._window.finish(x)
        self._add_interface(out)

    def exchange(self, x: Array) -> None:
        self._window.fill(x)

    def compute(self, x: Array, out: Array) -> None:
        self._interior(x, out)
        self._add_interface(out)

    def _add_interface(self, out: Array) -> None:
        for product in self._interface:
            product()
        self.add_forces((out,))


class Distributed(Collective):
    """Its vectors, and so its `shape`, hold the owned nodes. Every rank must apply it at the same time."""

    def __init__(self, build: Build, form: WeakForm, device: Device, dtype: np.dtype[Any]) -> None:
        part = form.mesh
        assert isinstance(part, Part)
        _require_agreement(part, form, dtype)
        self._local = part.local
        self._pieces = part.pieces
        self.communicator = part.communicator
        self.serial = part.communicator.next_serial()
        shares = _shares(form, part.pieces)
        self._nodes = shares.nodes
        self._on_interior = build(shares.interior, device, dtype) if shares.interior else None
        self._on_interface = [build(share, device, dtype) for share in shares.interface]
        self.kind = "distributed " + next(
            (piece.kind for piece in (self._on_interior, *self._on_interface) if piece), "empty"
        )
        vector = Placeholder(part.node_count * form.components, dtype)
        self.product = Overlapped(
            part, device, vector, self._on_interior, self._on_interface, nodes=shares.nodes, width=form.components
        )
        super().__init__(device, dtype, part.node_count, form.components, device.adapted(self.product))

    def refill(self, form: WeakForm) -> bool:
        """As `MatrixFree.refill`, with one answer on all ranks. After False, it must be built again."""
        part = form.mesh
        assert isinstance(part, Part)
        _require_agreement(part, form, self.dtype)
        shares = _shares(form, self._pieces)
        operators: list[Any] = [self._on_interior, *self._on_interface]
        pairs = zip([shares.interior, *shares.interface], operators, strict=True)
        is_done = np.array_equal(shares.nodes, self._nodes)
        is_done = is_done and all(operator.refill(share) for share, operator in pairs if share)
        return all(self.communicator.allgather(is_done))

    def device_diagonal(self) -> Array:
        diagonal = (
            self._on_interior.device_diagonal() if self._on_interior else self.device.zeros(self.shape[0], self.dtype)
        )
        for piece, forces in zip(self._on_interface, self.product.forces, strict=True):
            copying(self.device, piece.device_diagonal(), forces)()
        self.product.add_forces((diagonal,))
        return diagonal


class DistributedCsr(Distributed):
    def to_scipy(self) -> Any:
        from scipy import sparse

        width = self.components
        interior, interface = self._pieces
        operators: list[Any] = [self._on_interior, *self._on_interface]
        matrix = sparse.csr_array((self.shape[0], self._local.outline.node_count * width), dtype=self.dtype)
        for piece, operator in zip([interior, *interface], operators, strict=True):
            if piece:
                entries = operator.to_scipy().tocoo()
                nodes = piece.nodes().astype(np.int64)
                rows = _dofs_of(nodes, width)[entries.row]
                columns = _dofs_of(self._local.node_numbers(nodes), width)[entries.col]
                is_owned = rows < self.shape[0]
                matrix += sparse.csr_array((entries.data[is_owned], (rows[is_owned], columns[is_owned])), matrix.shape)
        return matrix


class _Shares(NamedTuple):
    """A form on each piece of a part."""

    interior: WeakForm | None
    interface: list[WeakForm]
    nodes: Ints  # the local nodes of each interface piece in turn


def _shares(form: WeakForm, pieces: Pieces) -> _Shares:
    interior, interface = pieces
    in_cells = WeakForm(form.bulk, tuple(term for term in form.others if term.connectivity() is None))
    forms = [in_cells.among(piece.mesh, piece.cells) for piece in interface]
    nodes = [piece.nodes() for piece in interface]

    links = {term: rows for term in form.others if (rows := term.connectivity()) is not None and len(rows)}
    if links:
        assert isinstance(form.mesh, Part)
        linked = distinct(np.concatenate([rows.ravel() for rows in links.values()]))
        mesh = form.mesh.local.fragment(linked, _NONE)
        terms = tuple(term.among_nodes(mesh, linked) for term in links)
        forms.append(WeakForm(form.bulk.among(mesh, lambda: _NONE), terms))
        nodes.append(linked)
    return _Shares(
        interior=in_cells.among(interior.mesh, interior.cells) if interior else None,
        interface=forms,
        nodes=np.concatenate([_NONE, *nodes]),
    )


def _dofs_of(nodes: Ints, width: int) -> Ints:
    return (width * nodes[:, None] + np.arange(width)).ravel()


def _require_agreement(part: Part, form: WeakForm, dtype: np.dtype[Any]) -> None:
    """Ranks that differ on a cell that they share would make K unsymmetric. One checksum over those cells tells."""
    term = form.bulk
    kind = dtype.name, term.components, crc32(term.constants_as_bytes())
    part.communicator.require_same("the precision and the kind of material", kind)
    moduli, *others = term.per_cell()
    is_constant = not any(map(np.ndim, term.per_cell()))
    constants = part.communicator.allgather(tuple(map(float, term.per_cell())) if is_constant else None)
    if is_constant and len(set(constants)) == 1:
        return
    cells, weights = part.kept("shared cells", lambda: _shared_cells(part))
    signatures = np.log(np.abs(np.broadcast_to(moduli, part.cell_count)[cells]) + 1e-300)
    for number, values in enumerate(others):  # irrational weights, so that two differences cannot cancel
        signatures += (
            np.pi * np.sqrt(number + np.e) * np.arcsinh(np.broadcast_to(values, part.cell_count)[cells], dtype=float)
        )
    terms = weights * signatures
    if not cancels(part, terms, noise=len(terms)):
        raise InputError(
            "the ranks give different materials to cells that they share: take the values from one array for the "
            "whole mesh, as values[part.global_cells], or pass that array itself"
        )


def _shared_cells(part: Part) -> tuple[Any, Any]:
    _, interface = part.pieces
    cells = np.concatenate([np.empty(0, np.int64), *(piece.cells() for piece in interface)])
    return cells, checksum_weights(part, part.corner_nodes(cells), part.local.cell_numbers(cells))
