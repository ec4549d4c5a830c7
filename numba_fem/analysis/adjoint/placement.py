"""A model whose nodes have been put in other places, for the derivatives by those places."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.model import Model
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.mesh import validity
from numba_fem.mesh.local import Fragment, Outline
from numba_fem.mesh.survey import survey
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats


def moved(model: Model, loads: Sequence[Condition], points: Floats) -> Model:
    """Only its `stiffness` has the mesh with these `points`, so conditions choose their places as they did before."""
    if not isinstance(model.stiffness, Continuum):
        raise InputError("an ElementMatrix is the same wherever its nodes are, so it takes no points")
    for condition in *model.conditions, *loads:
        condition.require_movable()

    mesh = model.mesh
    points = np.array(points).reshape(mesh.node_count, mesh.dimension)
    cells = mesh.typed_cells
    found = survey(points, cells)
    try:
        validity.require_sound(points, cells, found.states, mesh.tags.cell_ids)
        validity.require_flat(points, cells, mesh.tags.cell_ids)
    except InputError as error:
        raise InputError(f"with these points, {error}") from None

    outline = Outline.of(mesh)._replace(volume=found.volume, shortest_edge=found.shortest_edge)
    placed = Fragment(points, mesh.cells, outline, mesh.type_indices)
    placed.tags = mesh.tags
    return model._replace(stiffness=replace(model.stiffness, mesh=placed))


def work_by_points(model: Model, loads: Sequence[Condition], u: Floats, v: Floats) -> Floats:
    """The derivative of v'f by the nodes' places, for the forces f of these `loads`. All arrays are flat."""
    mesh = model.mesh
    u, v = (values.reshape(mesh.node_count, -1) for values in (u, v))
    sums = np.zeros((mesh.node_count, mesh.dimension))
    for load in loads:
        sums += load.work_by_points(model, u, v)
    return sums.ravel()
