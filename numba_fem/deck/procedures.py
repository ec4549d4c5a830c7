"""The card that says what a step computes."""

import numpy as np

from numba_fem.deck.step import USED_IN
from numba_fem.formats.inp.cards import Card
from numba_fem.formats.inp.fields import numbers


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
    return card
