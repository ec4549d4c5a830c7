"""The method of moving asymptotes (Svanberg, 1987 and 2007): minimise f_0(x) with f_i(x) <= 0 and 0 <= x <= 1.

Each variable has asymptotes at a distance s on both sides. For a step d, each function is replaced by the convex

    f + sum_j s_j d_j (p_j / (s_j - d_j) - q_j / (s_j + d_j)),  with p_j - q_j = df/dx_j and p_j, q_j > 0.

For multipliers lambda, with P = sum_i lambda_i p_i and Q likewise, the Lagrangian is least at
d = s (sqrt(Q) - sqrt(P)) / (sqrt(Q) + sqrt(P)). The host maximises that least value over the few multipliers, and the
device does all that has an entry per variable.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from numba_fem.linalg.blocks import BlockSpace
from numba_fem.linalg.vectors import VectorSpace, copying
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.lang.jit import Array, jitable
from numba_fem.runtime.lang.kernel import ForEach

_WIDEN = 1.2  # the asymptotes of a variable that keeps its direction
_NARROW = 0.7  # and of one that turns back
_NEAREST = 0.01  # of the first distance
_REACH = 0.9  # of the way to an asymptote
_OTHER_SIDE = 1e-3  # of a slope, which goes to both p and q
_CURVATURE = 1e-5  # for variables that no function depends on


class Function(NamedTuple):
    """A constraint that cannot be met is missed by as little as its `price` makes worthwhile."""

    value: float
    slope: Array
    price: float = 100.0  # the most that its multiplier gets


class Stride(NamedTuple):
    first_span: float  # s
    widest_span: float
    move: float  # the longest step
    loss: float  # the largest share of itself that a variable may lose


class _Variables(NamedTuple):
    x: Array
    spans: Array  # s
    weights: Array
    move: float
    loss: float


class MovingAsymptotes:
    """`weights` add up to 1, and say how much each variable counts. One whose weight is 0 stays as it is.

    Each function is divided by the sum of its slopes' sizes, so neither its units nor those of the others matter.
    """

    def __init__(self, space: VectorSpace, weights: Array) -> None:
        self._device = space.device
        self._space = space
        self._blocks = BlockSpace(space)
        self._weights = weights
        self._ones = space.device.upload(np.ones(space.size))
        self.multipliers = np.empty(0)

    def size_of(self, slope: Array, times: Array | None = None) -> float:
        """The sum of its sizes at the variables that may change, each `times` a factor if there are any."""
        sizes = self._space.empty()
        self._device.run(_size_of_slope, sizes.size, slope, self._weights, sizes)
        return self._space.inner(sizes, self._ones if times is None else times)

    def step(self, x: Array, functions: Sequence[Function], state: Array | None, stride: Stride) -> tuple[Array, Array]:
        """The next x, and the state for the step after it. The first function is the objective."""
        from scipy.optimize import minimize

        device = self._device
        size = self._space.size
        spans = self._space.empty()
        state = spans[:0] if state is None else state
        device.run(_adapt, size, state, np.float64(stride.first_span), np.float64(stride.widest_span), spans)
        variables = _Variables(
            x=x, spans=spans, weights=self._weights, move=np.float64(stride.move), loss=np.float64(stride.loss)
        )
        slopes = self._blocks.empty(len(functions))
        values = np.array([self._normalise(one, self._blocks.rows(slopes, i)) for i, one in enumerate(functions)])
        values[0] = 0

        steps = self._space.empty()
        changes = self._blocks.empty(len(functions))
        multipliers = device.empty(len(functions), np.float64)
        respond = device.bind(_respond, size, variables, slopes, multipliers, steps, changes)

        def minus_dual(trial: Floats) -> tuple[float, Floats]:
            with_objective = np.append(1.0, trial)
            device.overwrite(multipliers, with_objective)
            respond()
            approximations = values + self._blocks.gram(changes, len(functions), self._ones, 1)[:, 0]
            return -with_objective @ approximations, -approximations[1:]

        if len(self.multipliers) != len(functions) - 1:
            self.multipliers = np.ones(len(functions) - 1)
        if len(self.multipliers):
            # SciPy keeps its function in a reference cycle, which would hold these arrays until Python next collects.
            holder = [minus_dual]
            self.multipliers = minimize(
                lambda trial: holder[0](trial),
                self.multipliers,
                jac=True,
                method="L-BFGS-B",
                bounds=[(0, one.price) for one in functions[1:]],
                options={"ftol": 0, "gtol": 1e-9, "maxfun": 300},
            ).x
            holder.clear()
        minus_dual(self.multipliers)

        new_x = self._space.empty()
        new_state = self._blocks.empty(3)
        device.run(_advance, size, variables, steps, state, new_x, new_state)
        return new_x, new_state

    def _normalise(self, function: Function, out: Array) -> float:
        """Writes its slopes over the sum of their sizes, and returns its value over that."""
        total = self.size_of(function.slope) or abs(function.value) or 1.0
        copying(self._device, function.slope, out, 1 / total)()
        return function.value / total


# The state has three entries for each variable: s, the last step, and the one before it.


@ForEach
def _adapt(j: int, state: Array, first: float, widest: float, spans: Array) -> None:
    span = first
    if state.size:
        trend = state[3 * j + 1] * state[3 * j + 2]
        span = state[3 * j] * (_WIDEN if trend > 0 else _NARROW if trend < 0 else 1.0)
    spans[j] = min(max(span, _NEAREST * first), widest)


@ForEach
def _size_of_slope(j: int, slope: Array, weights: Array, out: Array) -> None:
    out[j] = abs(slope[j]) if weights[j] else 0.0


@jitable
def _sides(slope: float, weight: float) -> tuple[float, float]:
    """p and q."""
    both = _OTHER_SIDE * abs(slope) + _CURVATURE * weight
    return max(slope, 0.0) + both, max(-slope, 0.0) + both


@ForEach
def _respond(j: int, variables: _Variables, slopes: Array, multipliers: Array, steps: Array, changes: Array) -> None:
    """Stores the best step for these multipliers, and what it adds to each function's approximation."""
    x = variables.x[j]
    s = variables.spans[j]
    weight = variables.weights[j]
    P = Q = 0.0
    for i in range(multipliers.size):
        p, q = _sides(slopes[i * steps.size + j], weight)
        P += multipliers[i] * p
        Q += multipliers[i] * q

    d = s * (math.sqrt(Q) - math.sqrt(P)) / (math.sqrt(Q) + math.sqrt(P)) if weight else 0.0
    limit = min(_REACH * s, variables.move)
    d = min(max(d, -limit, -variables.loss * x), limit, 1 - x)
    steps[j] = d
    for i in range(multipliers.size):
        p, q = _sides(slopes[i * steps.size + j], weight)
        changes[i * steps.size + j] = s * d * (p / (s - d) - q / (s + d))


@ForEach
def _advance(j: int, variables: _Variables, steps: Array, state: Array, x: Array, new_state: Array) -> None:
    moved = min(variables.x[j] + steps[j], 1.0)
    x[j] = moved if moved > 1e-30 else 0.0  # subnormals stall a CPU
    new_state[3 * j] = variables.spans[j]
    new_state[3 * j + 1] = steps[j]
    new_state[3 * j + 2] = state[3 * j + 1] if state.size else 0.0
