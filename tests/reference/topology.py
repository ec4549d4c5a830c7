"""SIMP from the textbook: a sparse filter matrix, an assembled stiffness, and bisection for the multiplier."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from reference import hex8


def directly(matrix, loads, _):
    return splu(matrix.tocsc(), permc_spec="MMD_AT_PLUS_A", options={"SymmetricMode": True}).solve(loads)


def filter_matrix(centres, radius):
    tree = KDTree(centres)
    near = tree.sparse_distance_matrix(tree, radius, output_type="ndarray")
    weights = sparse.csr_array((radius - near["v"], (near["i"], near["j"])))
    return sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def designs(points, cells, element, held, loads, volume, radius, *, fixed=None, schedule=None, solve=directly):
    """Yields each step's densities and compliance, with penalty 3.

    `element` is (cells or 1, n, n), `loads` has a column a case, and `radius` is a length. `fixed` is NaN where a cell
    is free. `schedule` gives each step's sharpness. `solve` also gets the last solution.
    """
    width, fixed = element.shape[1] // cells.shape[1], np.full(len(cells), np.nan) if fixed is None else fixed
    dofs = (width * cells[:, :, None] + np.arange(width)).reshape(len(cells), -1)
    free, u, is_free = np.setdiff1d(np.arange(len(loads)), held), np.zeros_like(loads), np.isnan(fixed)
    smooth, schedule = filter_matrix(points[cells].mean(axis=1), radius), schedule or (lambda _: 0)

    def physical(x, beta):
        """The densities, and their slopes by the filtered variables."""
        y = smooth @ x
        if beta:
            stepped = (np.tanh(beta / 2) + np.tanh(beta * (y - 0.5))) / (2 * np.tanh(beta / 2))
            return np.where(is_free, stepped, fixed), is_free * beta / np.cosh(beta * (y - 0.5)) ** 2 / 2 / np.tanh(
                beta / 2
            )
        return np.where(is_free, y, fixed), 1.0 * is_free

    def with_volume(wish, lowest, highest, beta):
        low, high = 1e-30, 1e30
        while high > low * (1 + 1e-12):
            x = np.where(is_free, np.clip(wish * np.sqrt(low * high), lowest, highest), fixed)
            low, high = (
                (low, np.sqrt(low * high)) if physical(x, beta)[0].mean() > volume else (np.sqrt(low * high), high)
            )
        return x

    step, beta = 1, schedule(1)
    x = with_volume(np.ones(len(cells)), 0, 1, beta)
    while True:
        density, slope = physical(x, beta)
        matrix = hex8.summed(len(points), cells, (1e-9 + (1 - 1e-9) * density**3)[:, None, None] * element)
        u[free] = solve(matrix[free][:, free], loads[free], u[free])
        yield density, np.vdot(loads, u)
        energy = (u[dofs] * (element @ u[dofs])).sum(axis=(1, 2))
        gain, cost = smooth.T @ (slope * 3 * (1 - 1e-9) * density**2 * energy), smooth.T @ slope
        step += 1
        beta, move = schedule(step), 0.2
        wish = x * (np.maximum(gain, 0) / np.where(cost > 0, cost, 1)) ** (np.tanh(beta / 2) / beta if beta else 0.5)
        x = with_volume(wish, np.maximum(x - move, 0), np.minimum(x + move, 1), beta)
