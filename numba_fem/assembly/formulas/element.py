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
    """What a law that is not uniform needs of a cell."""

    origin: Vec  # the first node, from the material's origin, in length units
    length_unit: Real


class Cell(NamedTuple):
    X: Vec  # the nodes, in length units. Those of a plane cell have its depth for their z.
    parameters: Vec  # the first is the modulus, or the density
    constants: Array  # the material's row
    table: Array  # of the basis
    law_data: Any  # a LawData, or 0 for a uniform law


class TwoPasses(Formulas):
    """An action with internal variables. Between its passes, a kernel may read its inputs again to spare registers."""

    condense: Callable[[Cell, Vec], Any]  # (cell, u) -> the internal variables
    forces: Callable[..., Vec]  # (cell, u, internal)
    action: Callable[[Cell, Vec], Vec]  # both


class SharedGeometry(Formulas):
    """An action for several vectors, for which a cell's geometric factors are computed once."""

    points: int
    store: Callable[[Cell, Array], None]  # (cell, factors): FACTORS reals for each point, from a 16-byte boundary on
    action: Callable[[Cell, Array, Vec], Vec]  # (cell, factors, u), which does not read the cell's X


class ElementFormulas(Formulas):
    """One cell's matrix K_e, as functions. Every product, diagonal and stored matrix is built from these."""

    nodes: int
    components: int
    action: Callable[[Cell, Vec], Vec]  # (cell, u) -> K_e u
    # (cell, u, q) -> point q's share of that, if it needs no other point
    action_at_point: Callable[..., Vec] | None = None
    passes: TwoPasses | None = None  # of `action`, where it holds more than a GPU's registers do
    column: Callable[..., Vec] | None = None  # (cell, node, component), where it is cheaper than an action
    # Where a column of K_e is much cheaper from stored geometric factors than as the action on a unit vector:
    factors_at_point: Callable[..., Vec] | None = None  # (cell, q) -> FACTORS reals
    column_from_factors: Callable[..., Vec] | None = None  # (cell, factors, node, direction of its motion)
    shared_geometry: SharedGeometry | None = None
    is_uniform: bool = True  # as a law is
    is_unrolled: bool = False  # it has no loop, and takes differences of X itself
    live_reals: int = 128  # about how many `action` holds at once


@cache
def integral(basis: Basis, test: Interpolation, add_point: Callable[..., Vec]) -> Callable[[Cell, Vec], Vec]:
    """The action that sums over a cell's points, for the `test` functions' values or derivatives.

    add_point(q, sums, (cell, X, u, internal)) gives the sums. Here there are no internal variables.
    """
    over_points = basis.over_points(add_point)

    @jitable
    def in_one_pass(cell: Cell, nodal: Vec) -> Vec:
        X = basis.geometry.prepare(cell.X)
        u = test.prepare(nodal)
        return test.finish(over_points(filled(u, -0.0), (cell, X, u, 0), cell.table))

    return in_one_pass


@cache
def condensed_integral(basis: Basis, add_point: Callable[..., Vec], condense: Callable[..., Any]) -> TwoPasses:
    """As `integral` for the derivatives, where condense(cell, X, u, thermal) gives the internal variables."""
    over_points = basis.over_points(add_point)
    recomputes = basis.is_unrolled

    @jitable
    def first_pass(cell: Cell, nodal: Vec) -> Any:
        return condense(cell, basis.geometry.prepare(cell.X), basis.derivatives.prepare(nodal), 0)

    @jitable
    def second_pass(cell: Cell, nodal: Vec, internal: Any) -> Vec:
        # Keeping every point's Jacobian from the first pass would spill registers.
        X = basis.geometry.prepare(opaque(cell.X) if recomputes else cell.X)
        u = basis.derivatives.prepare(nodal)
        return basis.derivatives.finish(over_points(filled(u, -0.0), (cell, X, u, internal), cell.table))

    @jitable
    def action(cell: Cell, nodal: Vec) -> Vec:
        return second_pass(cell, nodal, first_pass(cell, nodal))

    return TwoPasses(condense=first_pass, forces=second_pass, action=action)


@cache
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
