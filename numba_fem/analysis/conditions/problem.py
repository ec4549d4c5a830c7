"""From lists of conditions to the Dirichlet values and the load vector."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.in_cells import BodyLoad, ThermalStrain
from numba_fem.analysis.conditions.plane import require_in_plane
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.solution import Solution
from numba_fem.analysis.results.spread import Applied
from numba_fem.assembly.assignment import Materials, any_member
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.kernels.internal_forces import Heating
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.local import LocalTerm, SurfaceTerm
from numba_fem.assembly.terms.springs import SpringTerm
from numba_fem.dofs import dirichlet
from numba_fem.dofs.dof_map import Entries, summed
from numba_fem.dofs.nodal_values import NodalValues
from numba_fem.materials.material import Material
from numba_fem.materials.sections import without_section
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats

Conditions = Condition | Iterable[Condition] | Mapping[str, Condition]


def split(materials: Materials, conditions: Conditions) -> tuple[list[Condition], list[Condition], list[Condition]]:
    """Checks the conditions against the material's field. Returns the supports, those that add terms, and the loads."""
    material = any_member(materials)
    supports: list[Condition] = []
    with_terms: list[Condition] = []
    loads: list[Condition] = []
    for condition in listed(conditions):
        if condition.field != material.field and not condition.suits_any_material:
            raise _wrong_field(condition, material)
        for part in condition.parts():
            if part.adds_terms:
                with_terms.append(part)
            elif part.prescribes:
                supports.append(part)
            else:
                loads.append(part)
    return supports, with_terms, loads


def listed(conditions: Conditions) -> list[Condition]:
    """Of a dict, which names them for a plot, the values count."""
    conditions = conditions.values() if isinstance(conditions, Mapping) else conditions
    given = list(conditions) if isinstance(conditions, Iterable) else [conditions]
    for condition in given:
        if not isinstance(condition, Condition):
            hint = ". For an array of nodal loads, use Force or Solver.solve" if hasattr(condition, "shape") else ""
            raise InputError(
                "conditions must be supports and loads, such as Fixed and Traction, "
                f"not {type(condition).__name__}{hint}"
            )
    return given


def amended(model: Model, supports: list[Condition], with_terms: list[Condition]) -> tuple[Model, list[Condition]]:
    """The model with these conditions and their changes to its mesh, and the supports without repeats."""
    names = [condition.name for condition in (*supports, *with_terms)]
    model.mesh.communicator.require_same("the list of conditions", names)
    supports = list({support.key(model): support for support in supports}.values())
    model = model._replace(conditions=(*supports, *with_terms))
    amendments = {one.key: one for condition in model.conditions for one in condition.amendments(model)}
    return model.with_amendments(list(amendments.values())), supports


def _wrong_field(condition: Condition, material: Material) -> InputError:
    field = material.field
    wanted = f"is for {condition.field.components} unknown(s) per node"
    found = f"has {field.components}"
    if condition.field.components == field.components:
        wanted = f"acts on the {condition.field.name}"
        found = f"has only a {field.name}"
    return InputError(
        f"{condition.name} {wanted}, but this {type(without_section(material)).__name__} {found}{condition.hint}"
    )


def weak_form(model: Model, conditions: list[Condition]) -> WeakForm:
    """The model's stiffness, and the terms that the conditions add."""
    return form_with(model, terms_of(model, conditions))


def terms_of(model: Model, conditions: list[Condition]) -> list[tuple[Condition, list[Term]]]:
    _require_same_on_all_ranks(model, conditions)
    return [(condition, condition.terms(model)) for condition in conditions]


def form_with(model: Model, by_condition: list[tuple[Condition, list[Term]]]) -> WeakForm:
    communicator = model.mesh.communicator
    terms = [term for _, its in by_condition for term in its]
    if terms and communicator.size > 1 and not all(communicator.allgather(all(t.is_symmetric for t in terms))):
        raise InputError("a condition that is not symmetric cannot be shared among ranks: solve in one process")
    on_surface = [term for term in terms if type(term) is SurfaceTerm and not term.is_support]
    others = [term for term in terms if term not in on_surface]
    if on_surface:
        others.append(SurfaceTerm.joined(on_surface))
    bulk = model.stiffness
    if not model.mesh.total_cells:  # the modulus still tells a solver the size of the entries
        stiffest = max(
            (np.abs(term.matrices).max(initial=0) for term in others if isinstance(term, LocalTerm)), default=0
        )
        bulk = bulk.with_moduli((stiffest or 1.0) / model.mesh.length_unit)
    return WeakForm(bulk, tuple(others))


def with_spring_forces(form: WeakForm, reactions: Entries, u: NodalValues, is_linear: bool) -> Entries:
    """Adds the forces of the terms that tie nodes to the ground. `u` has the ghosts' rows too."""
    supports = [term for term in form.others if isinstance(term, LocalTerm) and term.is_support]
    return summed([reactions, spring_forces(supports, u, is_linear)]) if supports else reactions


def spring_forces(terms: Sequence[LocalTerm], u: NodalValues, is_linear: bool) -> Entries:
    """Those that they put on a rank's own nodes."""
    forces = []
    for term in terms:
        rows = u.at(term.nodes().ravel()).reshape(term.dofs().shape)
        internal = term.forces(rows) if is_linear or not isinstance(term, SpringTerm) else term.at(rows, False).forces
        is_owned = term.nodes() < term.mesh.node_count
        forces.append(Entries(indices=term.dofs()[is_owned].ravel(), values=-internal[is_owned].ravel()))
    return summed(forces)


def springs_between(form: WeakForm) -> list[SpringTerm]:
    """Those that are no supports."""
    return [term for term in form.others if isinstance(term, SpringTerm) and not term.is_support]


def dirichlet_values(model: Model, supports: list[Condition]) -> Entries:
    """The prescribed values, with each DoF once, in increasing order."""
    return merged(model, prescribed_by(model, supports))


def prescribed_by(model: Model, supports: list[Condition]) -> list[Entries]:
    _require_same_on_all_ranks(model, supports)
    return [support.entries(model) for support in supports]


def merged(model: Model, prescribed: list[Entries]) -> Entries:
    values = _joined(model, prescribed, "prescribed value")
    return dirichlet.merged(model.mesh, model.dofs, values, model.midsides, model.amended)


def load_vector(model: Model, loads: list[Condition]) -> tuple[Applied, Heating | None]:
    """The nodal loads, with each DoF once, in increasing order, and the thermal strain that some of them stand for."""
    mesh = model.mesh
    _require_same_on_all_ranks(model, loads)
    applied = [load.applied(model) for load in loads]
    spreads = [spread for one in applied for spread in one.spreads]
    sparse = _joined(model, [one.loads for one in applied], "load")
    dense = [load.forces(model) for load in loads if isinstance(load, BodyLoad)]
    require_in_plane(model, sparse, dense)

    if heating := heating_of(model, loads):
        dense.append(-Solution.of(model, None, heating).internal_forces()[: model.dofs.size])

    if not dense:
        return Applied(loads=summed([sparse]), spreads=spreads), None
    values = reduce(operator.iadd, dense)
    np.add.at(values, sparse.indices, sparse.values)
    _require_in_range(mesh, values, "load")
    return Applied(loads=Entries(indices=np.arange(len(values)), values=values), spreads=spreads), heating


def loads_by_node(model: Model, loads: list[Condition]) -> Floats:
    """The `load_vector`, in the shape of a solution on the mesh that is solved."""
    (entries, _), _ = load_vector(model, loads)
    f = np.zeros(model.dofs.size)
    f[entries.indices] = entries.values
    return f.reshape(-1, *model.field.row_shape)


def heating_of(model: Model, loads: list[Condition]) -> Heating | None:
    changes = [load.temperature_change(model) for load in loads if isinstance(load, ThermalStrain)]
    if not changes:
        return None
    expansion = model.cell_property("expansion", "ThermalStrain")
    return Heating(temperature_change=np.sum(changes, axis=0), expansion=expansion)


def on_given_nodes(model: Model, forces: Entries) -> Entries:
    """The same forces, with those on added nodes moved to the user's: from a midside node to the ends of its edge."""
    if model.mesh is model.given:
        return forces
    by_node = np.zeros((model.mesh.node_count, model.components))
    by_node.reshape(-1)[forces.indices] = forces.values
    for condition in model.conditions:
        condition.pass_on(model, by_node)
    by_node = by_node[: model.raised.node_count]
    folded = (model.midsides.folded(by_node) if model.midsides else by_node).reshape(-1)
    indices = np.flatnonzero(folded)
    return Entries(indices=indices, values=folded[indices])


def adjoint_loads(mesh: Mesh, derivative: Floats) -> Entries:
    """The entries of a flat derivative that are not zero."""
    _require_in_range(mesh, derivative, "derivative")
    indices = np.flatnonzero(derivative)
    return Entries(indices=indices, values=derivative[indices])


def _require_same_on_all_ranks(model: Model, conditions: list[Condition]) -> None:
    model.mesh.communicator.require_same("the list of conditions", [condition.name for condition in conditions])


def _joined(model: Model, parts: list[Entries], name: str) -> Entries:
    indices = np.concatenate([np.empty(0, np.int64), *(part.indices for part in parts)])
    values = np.concatenate([np.empty(0), *(part.values for part in parts)])
    _require_in_range(model.mesh, values, name)
    return Entries(indices=indices, values=values)


def _require_in_range(mesh: Mesh, values: Floats, name: str) -> None:
    largest = np.max(mesh.communicator.allgather(np.abs(values).max(initial=0)))
    if largest and not 1e-100 < largest < 1e100:  # a norm would square it to zero or to infinity
        raise InputError(f"the largest {name} is {largest:.0e}, which is out of range: use other units")
