"""What a kernel knows of one cell, and the formulas that it applies there."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba_fem.elements.basis import Basis, Interpolation
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.reals import opaque
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.vec import filled

FACTORS = 10  # geometric factors per point: the cofactors of J, and 1 / det J


class LawData(NamedTuple):
    """What a law that is not uniform needs of a cell. The arrays start at the cell's first point."""

    origin: Vec  # the first node, from the material's origin, in length units
    length_unit: Real
    scale: Real  # of the matrix, for a law whose modulus cannot take it
    dt: Real
    state: Array
    new_state: Array
    saved: Array


class Cell(NamedTuple):
    X: Vec  # the nodes, in length units. Those of a plane cell have its depth for their z.
    parameters: Vec  # the first is the modulus, or the density
    constants: Array  # the material's row
    table: Array  # of the basis
    law_data: Any  # a LawData, or 0 for a uniform law


class ElementFormulas(Formulas):
    """One cell's matrix K_e, as functions. Every product, diagonal and stored matrix is built from these."""

    nodes: int
    components: int
    action: Callable[[Cell, Vec], Vec]  # (cell, u) -> K_e u
    # (cell, u, q) -> point q's share of that, if it needs no other point
    action_at_point: Callable[..., Vec] | None = None
    column: Callable[..., Vec] | None = None  # (cell, node, component), where it is cheaper than an action
    # Where a column of K_e is much cheaper from stored geometric factors than as the action on a unit vector:
    factors_at_point: Callable[..., Vec] | None = None  # (cell, q) -> FACTORS reals
    column_from_factors: Callable[..., Vec] | None = None  # (cell, factors, node, component)
    is_uniform: bool = True  # as a law is
    is_unrolled: bool = False  # it has no loop, and takes differences of X itself
    live_reals: int = 128  # about how many `action` holds at once


def integral(
    basis: Basis, test: Interpolation, add_point: Callable[..., Vec], condense: Callable[..., Any] | None = None
) -> Callable[[Cell, Vec], Vec]:
    """The action that sums over a cell's points, for the `test` functions' values or derivatives.

    condense(cell, X, u) gives the cell's internal variables, and add_point(q, sums, (cell, X, u, internal)) the sums.
    """
    over_points = basis.over_points(add_point)

    @jitable
    def in_one_pass(cell: Cell, nodal: Vec) -> Vec:
        X = basis.geometry.prepare(cell.X)
        u = test.prepare(nodal)
        return test.finish(over_points(filled(u, -0.0), (cell, X, u, 0), cell.table))

    if condense is None:
        return in_one_pass
    recomputes = basis.is_unrolled

    @jitable
    def in_two_passes(cell: Cell, nodal: Vec) -> Vec:
        X = basis.geometry.prepare(cell.X)
        u = test.prepare(nodal)
        internal = condense(cell, X, u)
        if recomputes:  # keeping every point's Jacobian from the first pass would spill registers
            X = opaque(X)
        return test.finish(over_points(filled(u, -0.0), (cell, X, u, internal), cell.table))

    return in_two_passes


def share_of_point(add_point: Callable[..., Vec]) -> Callable[..., Vec]:
    """`action_at_point` for a solid's tabulated basis, which prepares nothing."""

    @jitable
    def action_at_point(cell: Cell, u: Vec, q: int) -> Vec:
        return add_point(q, filled(u, -0.0), (cell, cell.X, u, 0))

    return action_at_point


@cache
def forces_of_stresses(basis: Basis, stress_at: Callable[[Any, int], Vec]) -> Callable[..., Vec]:
    """A function of (X, table, source, like) that integrates B^T P, where P is stress_at(source, q).

    X has been prepared, and `like` has the type of a prepared field.
    """

    @jitable
    def add_point(q: int, sums: Vec, args: tuple[Vec, Array, Any]) -> Vec:
        X, table, source = args
        cofactors, _ = basis.jacobian(X, table, q)
        return basis.gradient_transpose(sums, stress_at(source, q), cofactors, table, q)

    over_points = basis.over_points(add_point)

    @jitable
    def forces(X: Vec, table: Array, source: Any, like: Vec) -> Vec:
        return basis.derivatives.finish(over_points(filled(like, -0.0), (X, table, source), table))

    return forces
