"""From a list of conditions to the prescribed unknowns and the load vector, refusing what has no one answer."""

from collections.abc import Iterable

import numpy as np

from numba_fem.analysis.conditions import Condition, Entries
from numba_fem.elements.materials import Conductive, Elastic, ElementMatrix, Material
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError


def supports_and_loads(
    mesh: Mesh, material: Material, conditions: Condition | Iterable[Condition]
) -> tuple[Entries, Entries]:
    """Each has distinct indices, in increasing order."""
    listed = list(conditions) if isinstance(conditions, Iterable) else [conditions]
    components = material.physics.components
    for condition in listed:
        if not isinstance(condition, Condition):
            raise InputError(
                f"conditions must be Fixed, Traction, Force, Temperature or Flux, not {type(condition).__name__}"
            )
        if condition.components != components:
            raise InputError(
                f"{condition.name} is for {condition.components} unknown(s) a node, "
                f"but this {type(material).__name__} has {components}"
            )
    supports = _agreed(_joined([item.entries(mesh) for item in listed if item.prescribes]), components)
    _require_one_answer(mesh, material, supports)
    loads = _joined([item.entries(mesh) for item in listed if not item.prescribes])
    for name, values in ("prescribed value", supports.values), ("load", loads.values):
        largest = np.abs(values).max(initial=0)
        if largest and not 1e-100 < largest < 1e100:  # a norm would square it to zero or to infinity
            raise InputError(f"the largest {name} is {largest:.0e}, which is out of range: use other units")
    indices, groups = np.unique(loads.indices, return_inverse=True)
    return supports, Entries(indices, np.bincount(groups, loads.values).astype(np.float64))


def _joined(parts: list[Entries]) -> Entries:
    indices = np.concatenate([np.empty(0, np.int64), *(part.indices for part in parts)])
    return Entries(indices, np.concatenate([np.empty(0), *(part.values for part in parts)]))


def _agreed(held: Entries, components: int) -> Entries:
    indices, firsts, groups = np.unique(held.indices, return_index=True, return_inverse=True)
    values = held.values[firsts]
    clashes = np.flatnonzero(np.abs(held.values - values[groups]) > 1e-12 * np.abs(values).max(initial=0))
    if len(clashes):
        node, axis = divmod(held.indices[clashes[0]], components)
        what = f"the {'xyz'[axis]} displacement" if components == 3 else "the temperature"
        first, second = values[groups[clashes[0]]], held.values[clashes[0]]
        raise InputError(f"{what} of node {node} is prescribed as both {first:.15g} and {second:.15g}")
    return Entries(indices, values)


def _require_one_answer(mesh: Mesh, material: Material, supports: Entries) -> None:
    if isinstance(material, ElementMatrix):
        matrix = material.matrix
        if np.abs(matrix - matrix.T).max() > 1e-10 * np.abs(matrix).max():
            raise InputError("solve needs a symmetric matrix, and this ElementMatrix is not")
        return
    nodes, axes = np.divmod(supports.indices, material.physics.components)
    nodes, axes = nodes[mesh.used[nodes]], axes[mesh.used[nodes]]
    if isinstance(material, Conductive) and not len(nodes):
        raise InputError("no Temperature is prescribed, so the temperature is not determined")
    if isinstance(material, Elastic):
        motion = _free_motion(mesh.coordinates(nodes), axes)
        if motion:
            raise InputError(f"the body is free to {motion}: add Fixed supports that prevent it")


def _free_motion(points: np.ndarray, axes: np.ndarray) -> str | None:
    """A rigid motion of the whole mesh that moves no point along its held axis."""
    loose = [name for axis, name in enumerate("xyz") if not (axes == axis).any()]
    if loose:
        return f"move along {', '.join(loose)}"
    directions, arms = np.eye(3)[axes], points - points.mean(axis=0)
    motions = np.hstack([directions, np.cross(arms / (np.abs(arms).max() or 1), directions)])
    _, strengths, shapes = np.linalg.svd(np.vstack([motions, np.zeros((6, 6))]), full_matrices=False)
    if strengths[-1] > 1e-10 * strengths[0]:
        return None
    spin = shapes[-1, 3:] / shapes[-1, 3 + np.abs(shapes[-1, 3:]).argmax()]
    return "rotate about an axis along ({:g}, {:g}, {:g})".format(*spin.round(3) + 0.0)
