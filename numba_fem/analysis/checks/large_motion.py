"""The warning for a solve at small strain whose rotations or strains are not small.

It looks at the displacement gradient in a sample of the cells, on the host. A value counts if a twentieth of some
material's volume exceeds it, so the few cells at a point load or in a sharp corner do not.
"""

from typing import NamedTuple

import numpy as np

from numba_fem.analysis.results.solution import Solution
from numba_fem.assembly.cell_values import at_cells
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats, Ints

_LARGE_STRAIN = 0.05
_LARGE_ROTATION = 0.1  # radians
_SAMPLED_CELLS = 500
_SHARE = 0.05  # of the volume
_MARGIN = 1.01  # so that the solver's tolerance does not decide on a round figure


class _Sample(NamedTuple):
    """Of the cells' centres."""

    cells: Ints
    nodes: Ints  # (cells, places)
    gradients: Floats  # dN/dX: (cells, places, dimension)
    volumes: Floats  # of the cells that each stands for


def large_motion(solved: Mesh, solution: Solution, remedy: str) -> str | None:
    """What to tell the user, or None. On a part, every rank must ask."""
    if not (solution.field.is_displacement and solution.has_flux):
        return None
    mesh = solution.mesh
    sample = mesh.kept("sample of cells", lambda: _sample_of(mesh))
    u = solution.values.at(sample.nodes.ravel()).reshape(sample.gradients.shape)
    H = u.mT @ sample.gradients
    strains = (H + H.mT) / 2
    hoop = _hoop_strains(solution, sample, u)
    largest = np.maximum(np.linalg.norm(H, axis=(1, 2)), hoop).max(initial=0)
    if max(solved.communicator.allgather(largest)) <= _LARGE_STRAIN:
        return None

    own = (
        np.maximum(np.abs(np.linalg.eigvalsh(strains)).max(axis=1, initial=0), hoop),
        np.linalg.norm(H - strains, axis=(1, 2)) / np.sqrt(2),
        sample.volumes,
        np.broadcast_to(at_cells(solution.phases, sample.cells), len(H)),
    )
    *sizes, volumes, phases = map(np.concatenate, zip(*solved.communicator.allgather(own), strict=True))
    strain, rotation = (_exceeded(values, volumes, phases) for values in sizes)
    found = [f"strains of {strain:.0%}"] if strain > _MARGIN * _LARGE_STRAIN else []
    if rotation > _MARGIN * _LARGE_ROTATION:
        found.append(f"rotations of {rotation:.2g} rad")
    if not found:
        return None
    return f"too large for small-strain theory: it gives {' and '.join(found)}, so the answer may be far off. {remedy}"


def _sample_of(mesh: Mesh) -> _Sample:
    count = mesh.cell_count
    cells = (
        np.arange(count) if count <= _SAMPLED_CELLS else np.random.default_rng(0).integers(count, size=_SAMPLED_CELLS)
    )
    typed = mesh.take_cells(cells)
    gradients = np.zeros((*typed.nodes.shape, mesh.dimension))
    volumes = np.zeros(len(cells))
    for kind, rows in typed.by_type():
        dimension = kind.dimension
        (slopes,) = kind.shape.slopes(kind.rule.points.mean(axis=0, keepdims=True))
        X = mesh.coordinates(typed.nodes[rows, : kind.node_count])[:, :, :dimension]
        J = slopes @ (X - X[:, :1]) / mesh.length_unit
        gradients[rows, : kind.node_count, :dimension] = (np.linalg.inv(J) @ slopes).mT / mesh.length_unit
        volumes[rows] = np.abs(np.linalg.det(J)) * kind.rule.weights.sum() * count / len(cells)
    return _Sample(cells=cells, nodes=typed.nodes, gradients=gradients, volumes=volumes)


def _hoop_strains(solution: Solution, sample: _Sample, u: Floats) -> Floats:
    """|u_r / r| in rings, and zero in other cells."""
    is_ring = np.broadcast_to(at_cells(solution.stiffness.depths.is_ring, sample.cells), len(u)).astype(bool)
    strains = np.zeros(len(u))
    if is_ring.any():
        radii = solution.mesh.coordinates(sample.nodes[is_ring])[:, :, 0]
        strains[is_ring] = np.abs(u[is_ring, :, 0].sum(axis=1) / radii.sum(axis=1))
    return strains


def _exceeded(values: Floats, volumes: Floats, phases: Ints) -> float:
    """The largest value that a share of one material's volume reaches."""
    return max(
        float(np.quantile(values[is_its], 1 - _SHARE, weights=volumes[is_its], method="inverted_cdf"))
        for is_its in (phases == phase for phase in np.unique(phases))
    )
