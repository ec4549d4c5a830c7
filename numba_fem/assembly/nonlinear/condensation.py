"""Static condensation of the incompatible modes, whose amplitudes alpha are unknowns of Newton's method.

K_uu du + K_ua dalpha = -r_u        and        K_au du + K_aa dalpha = -r_a
"""

from functools import cache

from numba_fem.assembly.kernels.block import BlockArrays, gathering
from numba_fem.assembly.nonlinear.arrays import Batch, CellResults
from numba_fem.runtime.lang.access import load, store, tail
from numba_fem.runtime.lang.jit import Array, Vec, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.small_matrices import product, transposed
from numba_fem.runtime.lang.tensors import outer, with_part
from numba_fem.runtime.lang.unrolling import unrolled_fold
from numba_fem.runtime.lang.vec import part, total, unit, vec


@jitable
def _exchange(k: int, matrix: Vec, unused: int) -> Vec:
    """A step of Gauss-Jordan inversion in place. A mode that a plane cell lacks has a pivot of zero, and stays zero."""
    row = part(matrix, k, 9)
    column = part(transposed(matrix, 9), k, 9)
    inverse = 1 / row[k] if row[k] else 0.0
    row = with_part(row, k, vec(1.0)) * inverse
    others = transposed(with_part(transposed(matrix, 9), k, unit(0.0, 9, -1)), 9) - outer(column, row)
    return with_part(others, k, row)


_inverted = unrolled_fold(_exchange, 9)


@cache
def condensing(size: int) -> ForEach:
    """For cells with `size` DoFs. It inverts K_aa, and makes the forces r_u - K_ua K_aa^-1 r_a."""
    coupling_entries = 9 * size

    def condense(place: int, batch: Batch, results: CellResults) -> None:
        index = int64(batch.cells[place])
        coupling = tail(batch.mode_columns, (coupling_entries + 81) * place)
        inverse = _inverted(0, load(tail(coupling, coupling_entries), 0, 81), 0)
        store(tail(coupling, coupling_entries), 0, inverse)
        step = product(inverse, load(results.mode_forces, index, 9), 9)
        store(results.mode_steps, index, step)
        for row in range(size):
            results.forces[index * size + row] -= total(load(coupling, row, 9) * step)

    return ForEach(condense)


@cache
def recovering(nodes: int, components: int) -> ForEach:
    """It sets dalpha = -K_aa^-1 (share r_a + K_au du)."""
    size = nodes * components
    field = gathering(nodes, components)

    def recover(index: int, block: BlockArrays, results: CellResults, share: float, du: Array, dalpha: Array) -> None:
        at_nodes = field(block, index, du)
        for row in range(9 * index, 9 * index + 9):
            dalpha[row] = -share * results.mode_steps[row] - total(load(results.mode_responses, row, size) * at_nodes)

    return ForEach(recover)
