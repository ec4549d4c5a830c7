"""A linear solver that follows the cells' parameters as they change on the device.

While no cell's stiffness has drifted far from that which the preconditioner was built for, only the products are
rewritten. A drift d raises the condition number by at most d, and the residual is always that of the new matrix.
"""

import math
from dataclasses import dataclass

import numpy as np

from numba_fem.assembly.form import MatrixFree, WeakForm
from numba_fem.assembly.formulas.pressure import MOST_COMPRESSIBLE
from numba_fem.assembly.terms.cell_operators import BlockOperator, VoxelOperator
from numba_fem.linalg.krylov import Monitor
from numba_fem.linalg.vectors import add_at, duplicate, take
from numba_fem.runtime.device.base import Launch
from numba_fem.runtime.lang.access import atomic_max
from numba_fem.runtime.lang.jit import Array, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach, Placeholder
from numba_fem.runtime.progress import Progress
from numba_fem.solvers.linear import LinearSolver
from numba_fem.solvers.matrix import DOUBLE, Variant
from numba_fem.solvers.method import DIRECT

# A modulus for each cell, and lambda / mu. None stands for the form's own.
CellParameters = tuple[Array | None, Array | None]

_EXACT_VARIANTS: tuple[Variant, ...] = "plain", "transposed"
_MOST_DRIFT = 2.0
_LOG_UNITS = 2.0**56  # a logarithm is kept as an integer, whose maximum threads can take safely
_FAR = 64.0  # as a logarithm


@dataclass(eq=False, kw_only=True)
class Nominal:
    """What a preconditioner is built for: a form, and the same parameters on the device."""

    form: WeakForm
    parameters: CellParameters
    iteration_limit: int = 0  # past which it has failed. Its first solve sets that.


class FollowingSolver:
    """Its vectors have the DoFs of the form's mesh. `solver` must have been made for the `nominal` form."""

    def __init__(self, solver: LinearSolver, nominal: Nominal) -> None:
        self._solver = solver
        self._device = solver.matrix.device
        self._written: CellParameters
        self._writers: list[tuple[int, Launch]] | None
        self._start(nominal)

    def refresh(self, nominal: Nominal) -> None:
        """Builds the preconditioner for another form on the same mesh. After an error, it must not be used."""
        self._writers = None  # which would keep the old operators
        self._solver.refresh(nominal.form)
        self._start(nominal)

    def can_follow(self, parameters: CellParameters) -> bool:
        """Whether the preconditioner serves these. Factors serve only their own."""
        if not self.nominal.iteration_limit:
            return False
        device = self._device
        if [values is None for values in parameters] != [values is None for values in self.nominal.parameters]:
            return False
        moduli, ratios = parameters
        if moduli is None:
            return True
        old_moduli, old_ratios = self.nominal.parameters
        logs = device.zeros(3, np.int64)
        new = moduli, moduli[:0] if ratios is None else ratios
        old = old_moduli, moduli[:0] if ratios is None else old_ratios
        device.run(_note_drift, moduli.size, new, old, logs)
        stiffer, softer, has_new_ratio = device.download(logs).tolist()
        if has_new_ratio and np.ndim(self.nominal.form.bulk.formulation):  # on a grid, the formulation is a parameter
            return False
        allowed = 0 if self._solver.method == DIRECT else math.log(_MOST_DRIFT) * _LOG_UNITS
        return bool(stiffer + softer + has_new_ratio <= allowed)

    def follow(self, parameters: CellParameters) -> None:
        """Writes them into the products."""
        if parameters is self._written or parameters[0] is None:
            return
        if self._writers is None:
            self._writers = self._bound_writers()
        for k, write in self._writers:
            write((parameters[k],))
        self._written = parameters

    def solve(self, b: Array, eliminated_values: Array | None, rtol: float, transpose: bool = False) -> Array:
        """K x = b, or K' x = b. `eliminated_values` are those of x, by default zero.

        Only the first solve with a `Nominal` may change the method. So the later ones repeat bit for bit.
        """
        solver = self._solver
        device = self._device

        def attempt(monitor: Monitor | None, history: list[float], limit: int | None = None) -> Array:
            x = device.zeros(solver.matrix.size, DOUBLE)
            if eliminated_values is not None:
                add_at(device, x, solver.matrix.eliminated, 1, eliminated_values)
                solver.operator.level(x)
            solver.solve(self._in_layout(b), x, rtol, transpose, max_iterations=limit, monitor=monitor, history=history)
            self.iterations = len(history)
            return self._from_layout(x)

        if self.nominal.iteration_limit:
            return attempt(None, [], self.nominal.iteration_limit)
        with Progress(False, "") as hidden:
            x = solver.by_best_method(attempt, rtol, None, hidden)
        self.nominal.iteration_limit = 4 * self.iterations + 50
        return x

    def product(self, x: Array, transpose: bool = False) -> Array:
        """K x or K' x, with no constraints."""
        matrix = self._solver.matrix
        out = self._device.empty(matrix.size, DOUBLE)
        matrix.operator(DOUBLE, "transposed" if transpose else "plain").program(self._in_layout(x), out)
        return self._from_layout(out)

    def _start(self, nominal: Nominal) -> None:
        self.nominal = nominal
        self.iterations = 0  # of the last solve
        self._written = nominal.parameters
        self._writers = None
        self._box_dofs: Array | None = None

    def _bound_writers(self) -> list[tuple[int, Launch]]:
        """Each takes one of the parameters, for one operator. The operators must still have the nominal ones."""
        device = self._device
        matrix = self._solver.matrix
        moduli, ratios = self.nominal.parameters
        assert moduli is not None
        late = Placeholder(moduli.size, DOUBLE)
        operators = {
            matrix.operator(dtype, variant) for dtype in (DOUBLE, self._solver.dtype) for variant in _EXACT_VARIANTS
        }
        writers = []
        for operator in operators:
            assert isinstance(operator, MatrixFree)
            for part in operator.parts:
                if isinstance(part, BlockOperator | VoxelOperator):
                    arrays, cells = part.parameter_arrays()
                    cells = self._own_cells(cells)
                    target = arrays[0].values
                    old = duplicate(device, target), take(device, moduli, cells)
                    writers.append((0, device.bind(_write_modulus, cells.size, cells, old, target, late)))
                    if ratios is not None:
                        writers.append((1, device.bind(_write_ratio, cells.size, cells, arrays[1].values, late)))
        return writers

    # Geometric multigrid works on the whole box around an image with voids.

    @property
    def _is_on_a_box(self) -> bool:
        matrix = self._solver.matrix
        return matrix.mesh is not matrix.given_mesh

    def _own_cells(self, cells: Array) -> Array:
        """A void, whose modulus is zero, counts as the first cell."""
        filling = self._solver.matrix.given_mesh.filling
        if not (filling and self._is_on_a_box):
            return cells
        own = np.zeros(filling.box.cell_count, np.uint32)
        own[filling.cells] = np.arange(len(filling.cells))
        return self._device.upload(own)

    def _in_layout(self, vector: Array) -> Array:
        if not self._is_on_a_box:
            return vector
        whole = self._device.zeros(self._solver.matrix.size, DOUBLE)
        add_at(self._device, whole, self._dofs_in_box(), 1, vector)
        return whole

    def _from_layout(self, vector: Array) -> Array:
        return take(self._device, vector, self._dofs_in_box()) if self._is_on_a_box else vector

    def _dofs_in_box(self) -> Array:
        if self._box_dofs is None:
            matrix = self._solver.matrix
            nodes = matrix.nodes_in_vectors(np.arange(matrix.given_mesh.node_count))
            self._box_dofs = self._device.upload(matrix.dofs.index(nodes).ravel())
        return self._box_dofs


@jitable
def _note_ratio(new: float, old: float, logs: Array) -> None:
    """Raises logs[0] to log(new / old), and logs[1] to its negative. Any change at all counts."""
    if new != old:
        size = min(abs(math.log(new / old)), _FAR) if new > 0 and old > 0 else _FAR
        units = int64(size * _LOG_UNITS) + 1
        side = 0 if new > old else 1
        if units > logs[side]:
            atomic_max(logs, side, units)


@ForEach
def _note_drift(item: int, new: tuple[Array, Array], old: tuple[Array, Array], logs: Array) -> None:
    """Of mu, and of lambda + mu. logs[2] says whether any lambda / mu has changed."""
    cell = np.uint64(item)
    mu = new[0][cell]
    old_mu = old[0][cell]
    _note_ratio(mu, old_mu, logs)
    if new[1].size and new[1][cell] != old[1][cell]:
        logs[2] = 1
        keeps_formulation = (new[1][cell] > MOST_COMPRESSIBLE) == (old[1][cell] > MOST_COMPRESSIBLE)
        _note_ratio(mu * (new[1][cell] + 1) if keeps_formulation else 0.0, old_mu * (old[1][cell] + 1), logs)


@ForEach
def _write_modulus(item: int, cells: Array, old: tuple[Array, Array], target: Array, moduli: Array) -> None:
    """`old` has the target's entries, which have the units folded in, and the moduli that they were for."""
    entry = np.uint64(item)
    if old[1][entry]:
        target[entry] = old[0][entry] * (moduli[cells[entry]] / old[1][entry])


@ForEach
def _write_ratio(item: int, cells: Array, target: Array, ratios: Array) -> None:
    target[np.uint64(item)] = ratios[cells[np.uint64(item)]]
