"""Homogenisation from the textbook: node numbers that wrap around, loads from a uniform strain, and the mean stress."""

import numpy as np

from reference import hex8

_PAIRS = [(0, 0), (1, 1), (2, 2), (0, 1), (1, 2), (0, 2)]


def _strain_operators(spacing, components):
    """B at each Gauss point of one cell."""
    corners = (hex8.NATURAL + 1) / 2 * spacing
    for _, (gradients,), _ in hex8.gauss_points(corners, np.arange(8)[None]):
        b = np.zeros((6, 24))
        for row, (i, j) in enumerate(_PAIRS):
            b[row, i::3], b[row, j::3] = gradients[j], gradients[i]
        yield b if components == 3 else gradients


def homogenized(tensors, spacing):
    """`tensors` is [x, y, z, 6, 6] or [x, y, z, 3, 3], and zero in voids.

    Gives the effective tensor, and [cell, Gauss point, component, load case] for the stress or minus the flux.
    """
    shape, size = tensors.shape[:3], tensors.shape[-1]
    components, laws = 3 if size == 6 else 1, tensors.transpose(2, 1, 0, 3, 4).reshape(-1, size, size)
    places = np.column_stack(np.unravel_index(np.arange(len(laws)), shape, order="F"))
    corners = (places[:, None] + (hex8.NATURAL > 0)) % shape
    cells = np.ravel_multi_index(tuple(corners.T), shape, order="F").T
    dofs = (components * cells[:, :, None] + np.arange(components)).reshape(len(cells), -1)
    b = np.array(list(_strain_operators(np.broadcast_to(spacing, 3), components)))
    matrix = hex8.summed(len(cells), cells, np.einsum("psi,cst,ptj->cij", b, laws, b, optimize=True)).toarray()
    loads = np.zeros((len(matrix), size))
    np.add.at(loads, dofs, -np.einsum("psi,cst->cit", b, laws))
    strengths, modes = np.linalg.eigh(matrix)
    kept = strengths > 1e-13 * np.abs(laws).max() * np.abs(b).max() ** 2 * 100
    periodic = modes[:, kept] / strengths[kept] @ (modes[:, kept].T @ loads)
    stress = laws[:, None] @ (np.eye(size) + np.einsum("psi,cil->cpsl", b, periodic[dofs]))
    return stress.mean(axis=(0, 1)), stress
