"""The plain formulation: the stress at each point is the law's, for the gradient there."""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.assembly.formulas.element import Cell
from numba_fem.assembly.formulas.response import Response
from numba_fem.elements.basis import Basis
from numba_fem.runtime.lang.jit import Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.vec import reciprocal


class StressField(Formulas):
    """How the stress in a cell follows from its nodal values. X and u have been prepared by the basis."""

    condense: Callable[..., Any]  # (cell, X, u, thermal) -> the cell's internal variables
    stress: Callable[..., Vec]  # (cell, X, u, thermal, internal, q)


@jitable
def _no_internal_variables(cell: Cell, X: Vec, u: Vec, thermal: Vec) -> int:
    return 0


@cache
def displacement_based(basis: Basis, response: Response) -> StressField:

    @jitable
    def stress(cell: Cell, X: Vec, u: Vec, thermal: Vec, internal: Any, q: int) -> Vec:
        cofactors, detJ = basis.jacobian(X, cell.table, q)
        G = basis.gradient(u, cofactors, cell.table, q)
        return response.stress(cell, G, reciprocal(detJ), thermal, q)

    return StressField(condense=_no_internal_variables, stress=stress)
