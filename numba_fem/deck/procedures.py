"""The card that says what a step computes."""

import math

import numpy as np

from numba_fem.deck.step import FREQUENCY, HEAT, USED_IN, Spectrum
from numba_fem.mesh.inp.cards import Card, key_of
from numba_fem.mesh.inp.fields import Table, numbers


def procedure_of(step: Card, cards: list[Card]) -> Card:
    if len(step.lines) > 1:
        raise step.error("*STEP takes at most one data line, which describes it", 1)
    found = [card for card in cards if card.keyword in USED_IN]
    if len(found) != 1:
        raise (found[1] if found else step).error("a step needs exactly one of *STATIC, *FREQUENCY and *HEAT TRANSFER")
    card = found[0]
    if len(card.lines) > 1:
        raise card.error(f"{card.title} takes at most one data line", 1)
    numbers(card, card.lines, np.float64)  # increments and times do not change a linear answer
    if key_of(card.parameters.get("SOLVER", "")) == "MATRIXSTORAGE":
        raise card.error("SOLVER=MATRIXSTORAGE is not supported")
    if card.keyword == HEAT and card.parameters.get("STEADYSTATE") != "":
        raise card.error("*HEAT TRANSFER is supported only with STEADY STATE")
    return card


def spectrum_of(card: Card) -> Spectrum | None:
    if card.keyword != FREQUENCY:
        return None
    table = Table(card, 8)  # the rest tune the eigensolver
    if not card.lines or table.integers(0)[0] < 1:
        raise card.error("*FREQUENCY needs a data line that starts with the number of modes")
    lowest, highest = table.reals(1)[0], table.reals(2)[0]
    if card.choice("EIGENSOLVER", "LANCZOS", {"LANCZOS", "AMS", "SUBSPACE"}) == "SUBSPACE":  # it has no lower bound
        lowest, highest = 0, lowest
    return Spectrum(int(table.integers(0)[0]), lowest, highest if highest > 0 else math.inf)
