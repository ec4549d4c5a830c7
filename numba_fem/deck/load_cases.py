"""A deck's steps as the load cases of one linear model."""

import numpy as np

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.driver import Setup
from numba_fem.deck.conditions import load_conditions, with_values
from numba_fem.deck.deck import Deck
from numba_fem.deck.running import has_same_matrix, setup_of
from numba_fem.deck.step import DIRICHLET, DeckStep, Kind
from numba_fem.deck.values import EMPTY
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import InputError


def load_cases(deck: Deck) -> tuple[Setup, list[list[Condition]]]:
    """What the steps share, and the loads that act in each."""
    mesh = deck.mesh
    first = deck.steps[0]
    for step in deck.steps:
        if fault := _why_no_load_case(mesh, step, first):
            raise InputError(f"{step.procedure.where()}: {step.title} cannot be a load case of a design: {fault}")
    setup = setup_of(mesh, deck.model.sections, first, [tie_on(mesh) for tie_on in first.joints.ties])
    return setup, [load_conditions(mesh, step.loading) for step in deck.steps]


def _why_no_load_case(mesh: Mesh, step: DeckStep, first: DeckStep) -> str | None:
    if step.course or step.is_perturbation or step.initial:
        return "it is not plain linear statics or heat transfer"
    values = step.loading.values
    holds_alike = all(values.get(kind, EMPTY).equals(first.loading.values.get(kind, EMPTY)) for kind in DIRICHLET)
    if len(step.frozen) or not (holds_alike and has_same_matrix(step, first)):
        return "its supports or films are not those of the first step"
    if step.reference_temperatures is not None:
        reference = with_values(mesh, np.zeros(mesh.node_count), step.reference_temperatures)
        if not np.array_equal(with_values(mesh, reference, values[Kind.TEMPERATURE]), reference):
            return "its thermal strain would change with the design"
    return None
