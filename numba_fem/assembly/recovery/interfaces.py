"""Stress or heat flux at nodes where materials meet. Both jump there, so a mean over the two sides is neither's value.

A cell's side of a node is the cells there that are like it. The node shows the mean over its worst side: the one with
the largest von Mises stress, or the largest flux. If one cell is like all the others, the node has no interface.
"""

from functools import cache
from typing import Any

import numpy as np

from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.mesh.adjacency import Adjacency
from numba_fem.mesh.faces import Mask
from numba_fem.runtime.host.arrays import Floats, Ints
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import Array, Vec, divide, int64, jitable
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.lang.vec import total, unit, vec

JUMP = 1.2  # within one material's array, a larger ratio between two cells is an interface
_ROUNDING = 1e-12
_TRAITS = 5


def traits_of(term: Continuum, phases: Any) -> Floats | None:
    """What tells cells apart, (cells, 5); None if they are all alike. `phases` numbers the materials of a dict."""
    count = term.mesh.cell_count
    law = 2 * (term.rows * len(term.laws) + term.law_numbers) + term.depths.is_ring
    bulk = term.moduli * (term.lam_over_mu + 2 / 3)
    if len(term.depths.thickness) == 1:  # stress jumps with the thickness too
        bulk = bulk * term.depths.thickness[0]
    expansion = term.heating.expansion if term.heating else 0.0
    properties = law, term.moduli, bulk, expansion
    if not count or all(np.min(values) == np.max(values) for values in properties):
        return None
    traits = np.empty((count, _TRAITS))
    for column, values in enumerate((phases, *properties)):
        traits[:, column] = values
    return traits


def are_between_materials(nodes: Ints, traits: Floats, count: int) -> Mask:
    """Whether any two cells at each of `count` nodes are unlike. `traits` has a row for each use in `nodes`."""
    least = np.zeros((count, _TRAITS))
    least[nodes] = traits
    most = least.copy()
    np.minimum.at(least, nodes, traits)
    np.maximum.at(most, nodes, traits)
    slack = np.where(least[:, :1] == most[:, :1], JUMP - 1, 0.0) + _ROUNDING
    is_near = most - least <= slack * np.minimum(abs(least), abs(most))
    return np.logical_not(is_near[:, 1:].all(axis=1))


@jitable
def _are_alike(first: Vec, second: Vec) -> bool:
    """One material may be graded. Two are alike only if they have the same properties."""
    slack = (JUMP - 1 if first[0] == second[0] else 0.0) + _ROUNDING
    return (
        first[1] == second[1]
        and _is_near(first[2], second[2], slack)
        and _is_near(first[3], second[3], slack)
        and _is_near(first[4], second[4], slack)
    )


@jitable
def _is_near(a: float, b: float, slack: float) -> bool:
    return abs(a - b) <= slack * min(abs(a), abs(b))


@jitable
def _stress_severity(s: Vec) -> float:
    """The square of the von Mises stress. Where it is zero on both sides, the pressure decides."""
    differences = vec(s[0] - s[1], s[1] - s[2], s[2] - s[0])
    shear = vec(s[3], s[4], s[5])
    return total(differences * differences) / 2 + 3 * total(shear * shear) + _ROUNDING * total(s * s)


@jitable
def _flux_severity(q: Vec) -> float:
    return total(q * q)


@cache
def worst_side(width: int) -> ForEach:
    """Its arguments are those of `stress._mean_at_node`, whose `out` it corrects, and each cell's traits."""
    severity = _stress_severity if width == 6 else _flux_severity

    @jitable
    def traits_at(adjacency: Adjacency, place: int, nodes: int, traits: Array) -> Vec:
        cell, _ = divide(adjacency.uses[place], nodes)
        return load(traits, int64(cell), _TRAITS)

    def worst_side_of(
        node: int, adjacency: Adjacency, table: Array, shape: tuple[int, int], values: Array, traits: Array, out: Array
    ) -> None:
        first = adjacency.starts[node]
        stop = adjacency.starts[node + 1]
        nodes, count = shape
        for place in range(first, stop):
            mine = traits_at(adjacency, place, nodes, traits)
            other = first
            while other < stop and _are_alike(mine, traits_at(adjacency, other, nodes, traits)):
                other += 1
            if other == stop:
                return
        worst = -1.0
        for place in range(first, stop):
            mine = traits_at(adjacency, place, nodes, traits)
            sums = unit(0.0, width, 0)
            members = 0
            for other in range(first, stop):
                if _are_alike(mine, traits_at(adjacency, other, nodes, traits)):
                    members += 1
                    cell, corner = divide(adjacency.uses[other], nodes)
                    for point in range(count):
                        share = load(table, corner * count + point, 1)[0]
                        sums = sums + load(values, int64(cell) * count + point, width) * share
            mean = sums * (1 / members)
            if severity(mean) > worst:
                worst = severity(mean)
                store(out, node, mean)

    return ForEach(worst_side_of)
