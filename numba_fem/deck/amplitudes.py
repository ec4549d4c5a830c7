"""*AMPLITUDE: a factor on loads and Dirichlet values that varies in time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numba_fem.formats.inp.cards import Card, Parameters, UnsupportedError
from numba_fem.formats.inp.fields import numbers, real
from numba_fem.formats.inp.surplus import refuse_comma_in_number
from numba_fem.runtime.errors import shown
from numba_fem.runtime.host.arrays import Floats

TIMES = {"STEPTIME", "TOTALTIME"}
_PARAMETERS: Parameters = {
    "TIME": TIMES,
    "DEFINITION": {"TABULAR", "EQUALLYSPACED", "SMOOTHSTEP"},
    "VALUE": {"RELATIVE"},
    # SMOOTH rounds the corners only where a velocity is derived from the amplitude.
    **dict.fromkeys(["NAME", "SHIFTX", "SHIFTY", "SCALEX", "SCALEY", "FIXEDINTERVAL", "BEGIN", "SMOOTH"]),
}
_ROUNDING = 1e-12  # of a time


class StepTime(NamedTuple):
    start: float  # the total time at which the step begins
    period: float


@dataclass(frozen=True, eq=False)
class DeckAmplitude:
    """A factor that is constant beyond its points. Where two points have one time, it jumps to the later."""

    times: Floats
    factors: Floats
    is_by_total_time: bool
    is_smooth: bool  # between two points it follows x^3 (10 - 15 x + 6 x^2), and not x

    def shares(self, step: StepTime) -> Floats:
        """The times of the points, where the step runs from 0 to 1."""
        return (self.times - (step.start if self.is_by_total_time else 0.0)) / step.period

    def at(self, step: StepTime, shares: Floats) -> Floats:
        """The factors at these shares of the step."""
        times = (step.start if self.is_by_total_time else 0.0) + step.period * shares
        reached = np.searchsorted(self.times, times + _ROUNDING * np.abs(times), "right")
        before = np.maximum(reached - 1, 0)
        after = np.minimum(reached, len(self.times) - 1)
        spans = self.times[after] - self.times[before]
        x = np.divide(times - self.times[before], spans, out=np.zeros(len(times)), where=spans > 0).clip(0, 1)
        if self.is_smooth:
            x = x**3 * (10 - 15 * x + 6 * x**2)
        return np.asarray(self.factors[before] + x * (self.factors[after] - self.factors[before]))

    def at_end(self, step: StepTime) -> float:
        return float(self.at(step, np.ones(1))[0])


# It marks the DoFs of a *BOUNDARY, FIXED, from step to step. Their values are known only once a step has been solved.
FROZEN = DeckAmplitude(times=np.zeros(1), factors=np.zeros(1), is_by_total_time=True, is_smooth=False)


class Amplitudes:
    """The amplitudes of a deck. One is read only if a card uses it."""

    def __init__(self, cards: list[Card]) -> None:
        self._cards = cards_by_name(cards, "AMPLITUDE")
        self._read: dict[tuple[str, float], DeckAmplitude] = {}

    def of(self, user: Card) -> DeckAmplitude | None:
        """The amplitude that a load or a *BOUNDARY names, after its TIME DELAY."""
        if "FIXED" in user.parameters:
            return FROZEN
        if "AMPLITUDE" not in user.parameters:
            if "TIMEDELAY" in user.parameters:
                raise user.error("TIME DELAY shifts an amplitude, so it needs AMPLITUDE=")
            return None
        user.required("AMPLITUDE")
        name = user.value("AMPLITUDE")
        delay = real(user, user.parameters.get("TIMEDELAY", "0"), None)
        if (name, 0.0) not in self._read:
            self._read[name, 0.0] = _read_amplitude(named_card(user, "AMPLITUDE", self._cards, "*AMPLITUDE"))
        plain = self._read[name, 0.0]
        return self._read.setdefault((name, delay), replace(plain, times=plain.times + delay))


def cards_by_name(cards: list[Card], keyword: str) -> dict[str, list[Card]]:
    found: dict[str, list[Card]] = {}
    for card in cards:
        if card.keyword == keyword:
            found.setdefault(card.value("NAME"), []).append(card)
    return found


def named_card(user: Card, parameter: str, known: dict[str, list[Card]], title: str) -> Card:
    """The card that a parameter names. It may stand twice, but not with other data."""
    if user.value(parameter) not in known:
        raise user.error(f"there is no {title} {shown(user.parameters[parameter])}")
    first, *others = known[user.value(parameter)]
    for other in others:
        if other.parameters != first.parameters or list(other.lines) != list(first.lines):
            raise other.error(f"the {title} of this name was already defined at {first.where()}")
    return first


def names_in_use(cards: list[Card]) -> set[str]:
    return {card.value("AMPLITUDE") for card in cards if "AMPLITUDE" in card.parameters and card.keyword != "STEP"}


def unsupported_in_amplitude(card: Card) -> Iterator[UnsupportedError]:
    return card.unsupported_parameters(_PARAMETERS)


def _read_amplitude(card: Card) -> DeckAmplitude:
    card.allow(_PARAMETERS)
    if not card.lines:
        raise card.error("*AMPLITUDE needs a data line")

    def number(name: str, default: str) -> float:
        return real(card, card.parameters.get(name, default), None)

    if card.value("DEFINITION") == "EQUALLYSPACED":
        factors = np.nan_to_num(numbers(card, card.lines, np.float64)[0])
        interval = real(card, card.required("FIXEDINTERVAL"), None)
        if interval <= 0:
            raise card.error("FIXED INTERVAL must be positive")
        times = number("BEGIN", "0") + interval * np.arange(len(factors))
    else:
        times, factors = _points(card).T
    if number("SCALEX", "1") <= 0:
        raise card.error("SCALEX must be positive")
    return DeckAmplitude(
        times=number("SCALEX", "1") * times + number("SHIFTX", "0"),
        factors=number("SCALEY", "1") * factors + number("SHIFTY", "0"),
        is_by_total_time=card.value("TIME") == "TOTALTIME",
        is_smooth=card.value("DEFINITION") == "SMOOTHSTEP",
    )


def _points(card: Card) -> Floats:
    """(points, 2): each time with its factor."""
    values, counts = numbers(card, card.lines, np.float64)
    points: list[tuple[float, float]] = []
    for row, fields in enumerate(np.split(values, np.cumsum(counts)[:-1])):
        if len(fields) % 2:
            refuse_comma_in_number(card, row)
            is_in_order = fields[-1] >= fields[-3] if len(fields) > 1 else True
            fate = "gets the factor 0" if is_in_order else "is left out"
            card.warn(f"this line of *AMPLITUDE ends in a time with no factor, which {fate}", row)
            fields = np.append(fields, 0) if is_in_order else fields[:-1]
        for time, factor in np.nan_to_num(fields).reshape(-1, 2).tolist():
            if points and time < points[-1][0]:
                raise card.error(f"the times of *AMPLITUDE must rise, but {time:g} follows {points[-1][0]:g}", row)
            points.append((time, factor))
    return np.array(points)
