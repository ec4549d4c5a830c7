"""From lists of conditions to the prescribed unknowns and the load vector."""

import operator
from collections.abc import Iterable
from functools import reduce

import numpy as np

from numba_fem.analysis.conditions.condition import Condition, Entries
from numba_fem.analysis.conditions.in_cells import BodyLoad, ThermalStrain
from numba_fem.analysis.conditions.on_faces import Film
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.state import State
from numba_fem.assembly.terms.continuum import Heating
from numba_fem.elements.derived import Films
from numba_fem.materials.material import Material
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.ordering import distinct
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

Conditions = Condition | Iterable[Condition]


def split(material: Material, conditions: Conditions) -> tuple[list[Condition], list[Film], list[Condition]]:
    """Those that prescribe values, the films, and the loads."""
    listed = list(conditions) if isinstance(conditions, Iterable) else [conditions]
    components = material.physics.components
    for condition in listed:
        if not isinstance(condition, Condition):
            raise InputError(
                f"conditions must be supports and loads, such as Fixed and Traction, not {type(condition).__name__}"
            )
        if condition.components != components and not condition.suits_any_material:
            raise InputError(
                f"{condition.name} is for {condition.components} unknown(s) a node, "
                f"but this {type(material).__name__} has {components}{condition.hint}"
            )
    loads = [item for item in listed if not (item.prescribes or isinstance(item, Film))]
    return [item for item in listed if item.prescribes], [item for item in listed if isinstance(item, Film)], loads


def film_faces(model: Model, films: list[Film]) -> Films | None:
    model.mesh.communicator.require_same("the number of films", len(films))
    return Films(*map(np.concatenate, zip(*(film.films(model) for film in films), strict=True))) if films else None


def anchored(mesh: Mesh, held: Ints, films: Films | None) -> Ints:
    """The unknowns that are held, or tied to the surroundings by a film."""
    if films is None:
        return held
    return distinct(np.append(held, mesh.sides_of(films.cells, films.sides).nodes))


def prescribed(model: Model, supports: list[Condition]) -> Entries:
    """With distinct indices, in increasing order. At an added node, where the user gave no value, the first counts."""
    mesh = model.mesh
    components = model.components
    held = _joined(model, supports, "prescribed value")
    indices, firsts, groups = np.unique(held.indices, return_index=True, return_inverse=True)
    values = held.values[firsts]
    largest = max(mesh.communicator.allgather(np.abs(values).max(initial=0)))
    is_given = held.indices < components * model.given.node_count
    clashes = np.flatnonzero(is_given & (np.abs(held.values - values[groups]) > 1e-12 * largest))
    if len(clashes):
        what = unknown(mesh, held.indices[clashes[0]], components)
        first = values[groups[clashes[0]]]
        second = held.values[clashes[0]]
        raise InputError(f"{what} is prescribed as both {first:.15g} and {second:.15g}")
    return Entries(indices, values)


def with_new_values(model: Model, held: Entries, changes: Entries) -> Floats:
    """The values of `held`, with those that `changes` names replaced. Any other added node moves with its edge."""
    mesh = model.mesh
    components = model.components
    given_size = components * model.given.node_count
    is_held = np.isin(changes.indices, held.indices)
    for index in changes.indices[~is_held & (changes.indices < given_size)][:1]:
        raise InputError(
            f"{unknown(mesh, index, components)} is not held by this Solver's supports: "
            "a load case can change their values, but holding more takes a new Solver"
        )
    values = held.values.copy()
    places = np.searchsorted(held.indices, changes.indices[is_held])
    if model.midsides:
        moves = np.zeros((mesh.node_count, components))
        moves.reshape(-1)[changes.indices[is_held]] = changes.values[is_held] - values[places]
        is_added = held.indices >= given_size
        nodes, axes = np.divmod(held.indices[is_added], components)
        values[is_added] += mesh.with_ghosts(moves)[model.midsides.ends[nodes].T, axes].mean(axis=0)
    values[places] = changes.values[is_held]
    return values


def summed(model: Model, loads: list[Condition]) -> tuple[Entries, Heating | None]:
    """The forces, with distinct indices in increasing order, and the thermal strain that some of them stand for."""
    mesh = model.mesh
    heating = None
    mesh.communicator.require_same("the list of conditions", [load.name for load in loads])
    entries = _joined(model, [load for load in loads if not isinstance(load, BodyLoad | ThermalStrain)], "load")
    everywhere = [load.forces(model) for load in loads if isinstance(load, BodyLoad)]
    if rises := [load.rise(model) for load in loads if isinstance(load, ThermalStrain)]:
        heating = Heating(np.sum(rises, axis=0), model.cell_property("expansion", "ThermalStrain"))
        restrained = State.of(model, np.zeros((mesh.node_count, 3)), heating).gauss_values()
        everywhere.append(-restrained.nodal_forces()[: mesh.node_count].reshape(-1))
    if not everywhere:
        indices, groups = np.unique(entries.indices, return_inverse=True)
        return Entries(indices, np.bincount(groups, entries.values).astype(np.float64)), None
    values = reduce(operator.iadd, everywhere)
    np.add.at(values, entries.indices, entries.values)
    _require_in_range(mesh, values, "load")
    return Entries(np.arange(len(values)), values), heating


def on_given_nodes(model: Model, forces: Entries) -> Entries:
    """With those on added nodes folded back to the ends of their edges."""
    if not model.midsides:
        return forces
    by_node = np.zeros((model.mesh.node_count, model.components))
    by_node.reshape(-1)[forces.indices] = forces.values
    folded = model.midsides.folded(by_node).reshape(-1)
    indices = np.flatnonzero(folded)
    return Entries(indices, folded[indices])


def nonzero(mesh: Mesh, derivative: Floats) -> Entries:
    """The loads of an adjoint solve."""
    _require_in_range(mesh, derivative, "derivative")
    return Entries(indices := np.flatnonzero(derivative), derivative[indices])


def _joined(model: Model, conditions: list[Condition], name: str) -> Entries:
    mesh = model.mesh
    mesh.communicator.require_same("the list of conditions", [condition.name for condition in conditions])
    parts = [condition.entries(model) for condition in conditions]
    indices = np.concatenate([np.empty(0, np.int64), *(part.indices for part in parts)])
    values = np.concatenate([np.empty(0), *(part.values for part in parts)])
    _require_in_range(mesh, values, name)
    return Entries(indices, values)


def _require_in_range(mesh: Mesh, values: Floats, name: str) -> None:
    largest = np.max(mesh.communicator.allgather(np.abs(values).max(initial=0)))
    if largest and not 1e-100 < largest < 1e100:  # a norm would square it to zero or to infinity
        raise InputError(f"the largest {name} is {largest:.0e}, which is out of range: use other units")


def unknown(mesh: Mesh, index: int, components: int) -> str:
    node, axis = divmod(index, components)
    number = mesh.node_labels(np.array([node]))[0]
    return f"the {'xyz'[axis] + ' displacement' if components == 3 else 'temperature'} of node {number}"
