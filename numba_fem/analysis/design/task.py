"""What is to be optimised, checked: the model with its supports, the load cases, and the cells that may change."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from numba_fem.analysis.checks.slack import held
from numba_fem.analysis.checks.unjoined import require_joined
from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.bolts import Preload
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.couplings import Coupling
from numba_fem.analysis.conditions.in_cells import Gravity, Spin, ThermalStrain
from numba_fem.analysis.conditions.inertia_relief import InertiaRelief
from numba_fem.analysis.conditions.supports import constraints_of
from numba_fem.analysis.design.regions import SOLID, Kinds, Region, kinds_of, require_load_paths, volume_shares
from numba_fem.analysis.model import Model
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.term import Term
from numba_fem.assembly.terms.mass import Mass
from numba_fem.dofs.constraints import ConstraintHandler
from numba_fem.dofs.dof_map import NO_ENTRIES, Entries, summed
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

Cases = Iterable[problem.Conditions] | None

_ROUNDING = 1e-12  # of the largest term of a sum


class Weight(NamedTuple):
    """The load M b of the solid cells. A design has each cell's share of it, by its density."""

    mass: Mass
    acceleration: Floats  # b, with a row per node


class LoadCase(NamedTuple):
    loads: Entries  # those that stay, whatever the design is
    weights: list[Weight]


class Datum(NamedTuple):
    """The temperature from which the solution is measured, so that no tolerance depends on the scale's zero."""

    level: float = 0.0
    flows: Entries = NO_ENTRIES  # K times that level at every node, which only films feel


class Task(NamedTuple):
    """`form` is that of the solid part. `kinds` and `volumes` are laid out as in `regions`."""

    model: Model
    form: WeakForm
    constraints: ConstraintHandler
    datum: Datum
    held_values: Floats  # at the eliminated DoFs, from the datum
    cases: list[LoadCase]
    kinds: Kinds
    volumes: Floats

    @property
    def has_weight(self) -> bool:
        return any(case.weights for case in self.cases)

    @property
    def loaded_nodes(self) -> Ints:
        """Those with a load or a support that moves. A case that loads every node, as a source does, marks none."""
        components = self.model.components
        count = self.model.given.node_count
        by_case = [np.unique(case.loads.indices // components) for case in self.cases]
        moved = self.constraints.eliminated[self.held_values != 0] // components
        nodes = np.concatenate([moved, *(one for one in by_case if len(one) < count)])
        return nodes[nodes < count]

    @property
    def carries_only_itself(self) -> bool:
        """Whether no load would be left if the design were empty."""
        has_loads = any(len(case.loads.indices) for case in self.cases)
        return not (has_loads or self.held_values.any() or np.any(self.kinds == SOLID))


def task_of(model: Model, conditions: problem.Conditions, cases: Cases, solid: Region, void: Region) -> Task:
    supports, with_terms, common = _split(model, conditions)
    couplings, loads_by_case = _split_cases(model, cases, supports)
    model, supports = problem.amended(model, [*supports, *couplings], with_terms)
    constraints = constraints_of(model, supports)
    require_joined(model, constraints)
    form = problem.weak_form(model, with_terms)
    if not (model.materials.has_laws and form.is_symmetric):
        raise InputError("optimize needs Elastic, Anisotropic or Conductive materials, and a symmetric matrix")
    held(model, form, constraints).require_held_at_rest()
    model = model._replace(tied_nodes=constraints.tied_nodes)

    datum = _datum(model, form, constraints, with_terms)
    held_values = constraints.eliminated_values(constraints.dirichlet.values - datum.level)
    task = Task(
        model=model,
        form=form,
        constraints=constraints,
        datum=datum,
        held_values=held_values,
        cases=[],
        kinds=kinds_of(model.given, solid, void),
        volumes=volume_shares(model),
    )
    task = task._replace(cases=[_load_case(task, name, [*with_terms, *common, *own]) for name, own in loads_by_case])
    if void is not None and model.field != TEMPERATURE:  # a source of heat acts in voids too
        loaded = np.setdiff1d(np.concatenate([case.loads.indices for case in task.cases]), constraints.eliminated)
        require_load_paths(model, task.kinds, loaded // model.components, _nodes_that_may_hold(task))
    return task


def _split(model: Model, conditions: problem.Conditions) -> tuple[list[Condition], list[Condition], list[Condition]]:
    listed = problem.listed(conditions)
    parts = problem.split(model.materials, listed)
    for condition in listed:
        if isinstance(condition, ThermalStrain | InertiaRelief | Preload):
            raise InputError(f"optimize does not support {condition.name}, whose forces would change with the design")
        if condition.is_nonlinear:
            raise InputError(f"optimize needs a linear model, and this {condition.name} is not linear")
    return parts


def _split_cases(
    model: Model, cases: Cases, shared: list[Condition]
) -> tuple[list[Condition], list[tuple[str, list[Condition]]]]:
    """The couplings of their rigid remote loads, which must act in all cases, and each case's name and loads."""
    if cases is None:
        return [], [("conditions", [])]
    if isinstance(cases, Mapping | str) or not isinstance(cases, Iterable):
        raise InputError(f"cases must be a list with a list of loads for each case, not a {type(cases).__name__}")
    split = [_split(model, case) for case in cases]
    if not split:
        raise InputError("cases is empty")
    everywhere = set.intersection(*({one.key(model) for one in (*shared, *supports)} for supports, _, _ in split))
    for number, (supports, with_terms, _) in enumerate(split):
        for one in *supports, *with_terms:
            if not (isinstance(one, Coupling) and one.key(model) in everywhere):
                raise InputError(f"{one.name} is in cases[{number}], but all cases share the supports in conditions")
    return split[0][0], [(f"cases[{number}]", loads) for number, (_, _, loads) in enumerate(split)]


def _datum(model: Model, form: WeakForm, constraints: ConstraintHandler, films: list[Condition]) -> Datum:
    """The lowest temperature that is held, or else the mean of those beyond the films."""
    if model.field != TEMPERATURE:
        return Datum()
    for rows in constraints.groups:
        if np.abs(np.bincount(rows.row, rows.coefficients)).max() > 1e-9 * np.abs(rows.coefficients).max():
            return Datum()  # this equation would not hold for another zero
    per_degree = _sum_of_products(model, [(term, np.ones(model.dofs.size)) for term in form.others])
    if len(constraints.dirichlet.values):
        level = constraints.dirichlet.values.min()
    else:
        level = problem.load_vector(model, films)[0].loads.values.sum() / per_degree.values.sum()
    return Datum(level=float(level), flows=per_degree._replace(values=level * per_degree.values))


def _load_case(task: Task, name: str, conditions: list[Condition]) -> LoadCase:
    model = task.model
    loads = problem.load_vector(model, conditions)[0].loads
    task.constraints.require_carried(loads)
    loads = _less(loads, task.datum.flows)
    if np.isin(loads.indices, task.constraints.dirichlet.indices).all() and not task.held_values.any():
        raise InputError(f"there is nothing to optimise for: {name} has no load on a node that can move")
    weights = [Weight(*load.on_cells(model)) for load in conditions if isinstance(load, Gravity | Spin)]
    return LoadCase(loads=_less(loads, _sum_of_products(model, weights)), weights=weights)


def _sum_of_products(model: Model, pairs: Sequence[tuple[Term, Floats]]) -> Entries:
    """Of each term's matrix and its vector."""
    if not pairs:
        return NO_ENTRIES
    device = model.device
    total = device.zeros(model.dofs.size, np.float64)
    for term, vector in pairs:
        term.residual(device, device.upload(vector), total)
    values = device.download(total)
    return Entries(indices=np.flatnonzero(values), values=values[values != 0])


def _less(loads: Entries, part: Entries) -> Entries:
    """The difference, without its zeros."""
    if len(part.indices):
        loads = summed([loads, part._replace(values=-part.values)])
    acts = np.abs(loads.values) > _ROUNDING * np.abs(part.values).max(initial=0)
    return Entries(indices=loads.indices[acts], values=loads.values[acts])


def _nodes_that_may_hold(task: Task) -> Ints:
    """Those of supports, constraints and springs."""
    constraints = task.constraints
    dofs = [constraints.eliminated, *(rows.unknowns for rows in constraints.groups)]
    dofs += [restraint.dofs for term in task.form.others for restraint in term.restraints()]
    return np.concatenate(dofs) // task.model.components
