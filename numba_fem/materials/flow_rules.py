"""How far a point flows in an increment, by the backward Euler rule: one equation in equivalent stress and strain.

While the equivalent inelastic strain grows by d, the von Mises stress falls from its trial value to
q = q_trial - stiffness d. A rule finds the d at which the material carries that stress.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from numba_fem.materials.nonlinear import IntegrationPoint
from numba_fem.runtime.lang.access import load, tail
from numba_fem.runtime.lang.functions import exp, log
from numba_fem.runtime.lang.jit import Array, Real, Vec, jitable
from numba_fem.runtime.lang.records import Formulas
from numba_fem.runtime.lang.vec import vec

# A point that passes yield by less than this share of its stress, plus this strain, has the tangent for unloading.
_YIELD_TOLERANCE = 1e-8
_STRAIN_TOLERANCE = 1e-14


class Slip(NamedTuple):
    plastic: Real  # the growth of the equivalent plastic strain
    creep: Real  # and that of the equivalent creep strain
    back_stress: Real  # how far the centre of the yield surface moves, as an equivalent stress
    slope: Real  # d(plastic + creep) / d(q_trial)


class FlowRule(Formulas):
    """slip(q_trial, stiffness, plastic_strain, values, row, point) -> Slip, with `value_count` values of its own."""

    slip: Callable[..., Slip]
    value_count: int
    is_rate_dependent: bool = False  # its last three values are then Norton's A, n and m


class PowerLaw(NamedTuple):
    """strain = factor (stress / unit)^exponent. It is worked in logarithms, which no choice of units overflows."""

    factor: Real
    unit: Real
    exponent: Real


@jitable
def creep_time(time_exponent: Real, point: IntegrationPoint) -> Real:
    """The integral of t^m over the increment."""
    if time_exponent == 0 or point.dt == 0:
        return point.dt
    power = time_exponent + 1
    return (point.time**power - max(point.time - point.dt, 0.0) ** power) / power


@jitable
def _norton(coefficient: Real, exponent: Real, time_exponent: Real, point: IntegrationPoint) -> PowerLaw:
    """For the rate A q^n t^m."""
    return PowerLaw(factor=coefficient * creep_time(time_exponent, point), unit=1.0, exponent=exponent)


@jitable
def strain_at(stress: Real, law: PowerLaw) -> Real:
    if not (stress > 0 and law.factor > 0):
        return 0.0
    return exp(log(law.factor) + law.exponent * log(stress / law.unit))


@jitable
def _shares(total: Real, stiffness: Real, law: PowerLaw) -> tuple[Real, Real]:
    """Solves stress + stiffness strain(stress) = total, and gives those two terms as shares of the total.

    The logarithm of the left side is convex in that of the stress, so Newton's method converges from above.
    """
    if not (law.factor > 0 and stiffness > 0 and total > 0):
        return 1.0, 0.0
    n = law.exponent
    offset = log(stiffness) + log(law.factor) + n * log(total / law.unit) - log(total)
    t = min(0.0, -offset / n)
    kept = relaxed = 0.0
    for _ in range(50):
        kept = exp(t)
        relaxed = exp(offset + n * t)
        step = log(kept + relaxed) * (kept + relaxed) / (kept + n * relaxed)
        if not step > 1e-9:
            return kept * (1 - step), relaxed * (1 - n * step)
        t -= step
    return math.nan, math.nan


@jitable
def _relaxed(total: Real, stiffness: Real, law: PowerLaw) -> tuple[Real, Real]:
    """The strain in that equation, and its derivative by the total."""
    kept, relaxed = _shares(total, stiffness, law)
    slope = law.exponent * relaxed / (kept + law.exponent * relaxed)
    return relaxed * total / stiffness, slope / stiffness


@jitable
def _creep(q_trial: Real, stiffness: Real, p: Real, values: Vec, row: Array, point: IntegrationPoint) -> Slip:
    strain, slope = _relaxed(q_trial, stiffness, _norton(values[0], values[1], values[2], point))
    return Slip(plastic=0.0, creep=strain, back_stress=0.0, slope=slope)


@jitable
def _power_law(q_trial: Real, stiffness: Real, p: Real, values: Vec, row: Array, point: IntegrationPoint) -> Slip:
    strain, slope = _relaxed(q_trial, stiffness, PowerLaw(factor=values[0], unit=values[1], exponent=values[2]))
    return Slip(plastic=strain, creep=0.0, back_stress=0.0, slope=slope)


CREEP = FlowRule(slip=_creep, value_count=3, is_rate_dependent=True)
POWER_LAW = FlowRule(slip=_power_law, value_count=3)  # its values are those of a `PowerLaw`


# The values of a rule that yields are the yield stress, the isotropic and the kinematic modulus, the place of its curve
# in the row, a factor on the back stress, and then any of creep. The curve is its number of points, and for each the
# plastic strain and what it adds to the yield stress and to the back stress.
BACK_STRESS_FACTOR = 4


class Segment(NamedTuple):
    """A straight piece of the hardening curves, continued to the plastic strain at the start of the increment."""

    stresses: Vec  # there: the yield stress and the back stress
    moduli: Vec  # their slopes
    length: Real  # the plastic strain from there to its end


@jitable
def _segment_number(curve: Array, p: Real) -> int:
    low = 0
    high = int(curve[0])
    while high - low > 1:
        middle = (low + high) // 2
        if curve[1 + 3 * middle] <= p:
            low = middle
        else:
            high = middle
    return low


@jitable
def _segment(curve: Array, number: int, p: Real, values: Vec) -> Segment:
    start = load(tail(curve, 1), number, 3)
    moduli = vec(values[1], values[2])
    stresses = vec(values[0] + start[1], start[2]) + moduli * p
    length = math.inf
    if number + 1 < curve[0]:
        rise = load(tail(curve, 1), number + 1, 3) - start
        slopes = vec(rise[1], rise[2]) * (1 / rise[0])
        stresses += slopes * (p - start[0])
        moduli += slopes
        length = start[0] + rise[0] - p
    factors = vec(1.0, values[BACK_STRESS_FACTOR])
    return Segment(stresses=stresses * factors, moduli=moduli * factors, length=length)


@cache
def _yielding(below_yield: Callable[..., Slip], on_line: Callable[..., Slip]) -> Callable[..., Slip]:
    """The rule that tries the curve's segments in turn. `on_line` solves for a resistance + modulus * plastic."""

    @jitable
    def slip(q_trial: Real, stiffness: Real, p: Real, values: Vec, row: Array, point: IntegrationPoint) -> Slip:
        curve = tail(row, int(values[3]))
        number = _segment_number(curve, p)
        segment = _segment(curve, number, p, values)
        unyielding = below_yield(q_trial, stiffness, values, point)
        excess = q_trial - stiffness * unyielding.creep - segment.stresses[0]
        if not excess > 0:
            return unyielding

        back_at_start = segment.stresses[1]
        while True:
            back_stress = segment.stresses[1] - back_at_start
            modulus = segment.moduli[0] + segment.moduli[1]
            if stiffness + modulus > 0:  # a curve that falls faster than the stress does is jumped over
                found = on_line(q_trial, stiffness, segment.stresses[0] + back_stress, modulus, values, point)
                if not found.plastic > segment.length:
                    is_loading = excess > _YIELD_TOLERANCE * q_trial + _STRAIN_TOLERANCE * stiffness
                    return Slip(
                        plastic=found.plastic,
                        creep=found.creep,
                        back_stress=back_stress + segment.moduli[1] * found.plastic,
                        slope=found.slope if is_loading else unyielding.slope,
                    )
            number += 1
            if number >= curve[0]:
                return Slip(plastic=math.nan, creep=0.0, back_stress=0.0, slope=0.0)
            segment = _segment(curve, number, p, values)

    return slip


@jitable
def _elastic(q_trial: Real, stiffness: Real, values: Vec, point: IntegrationPoint) -> Slip:
    return Slip(plastic=0.0, creep=0.0, back_stress=0.0, slope=0.0)


@jitable
def _creeping(q_trial: Real, stiffness: Real, values: Vec, point: IntegrationPoint) -> Slip:
    strain, slope = _relaxed(q_trial, stiffness, _norton(values[5], values[6], values[7], point))
    return Slip(plastic=0.0, creep=strain, back_stress=0.0, slope=slope)


@jitable
def _plastic(q_trial: Real, stiffness: Real, resistance: Real, modulus: Real, values: Vec, point: Any) -> Slip:
    """q = resistance + modulus plastic."""
    slope = 1 / (stiffness + modulus)
    return Slip(plastic=(q_trial - resistance) * slope, creep=0.0, back_stress=0.0, slope=slope)


@jitable
def _in_series(q_trial: Real, stiffness: Real, resistance: Real, modulus: Real, values: Vec, point: Any) -> Slip:
    """q = resistance + modulus plastic, and creep = a q^n."""
    law = _norton(values[5], values[6], values[7], point)
    without_creep = resistance + modulus * (q_trial - resistance) / (stiffness + modulus)
    q = without_creep * _shares(without_creep, stiffness * modulus / (stiffness + modulus), law)[0]
    creep = strain_at(q, law)
    if creep > 0:
        modulus /= 1 + modulus * law.exponent * creep / q
    plastic = max((q_trial - q) / stiffness - creep, 0.0)
    return Slip(plastic=plastic, creep=creep, back_stress=0.0, slope=1 / (stiffness + modulus))


@jitable
def _overstressed(q_trial: Real, stiffness: Real, resistance: Real, modulus: Real, values: Vec, point: Any) -> Slip:
    """plastic = a (q - resistance - modulus plastic)^n, as Perzyna has it. Where no time passes it is plain plastic."""
    if point.dt == 0:
        return _plastic(q_trial, stiffness, resistance, modulus, values, point)
    law = _norton(values[5], values[6], values[7], point)
    strain, slope = _relaxed(q_trial - resistance, stiffness + modulus, law)
    return Slip(plastic=strain, creep=0.0, back_stress=0.0, slope=slope)


PLASTIC = FlowRule(slip=_yielding(_elastic, _plastic), value_count=5)
PLASTIC_AND_CREEP = FlowRule(slip=_yielding(_creeping, _in_series), value_count=8, is_rate_dependent=True)
VISCOPLASTIC = FlowRule(slip=_yielding(_elastic, _overstressed), value_count=8, is_rate_dependent=True)
