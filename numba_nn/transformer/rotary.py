"""Rotary position embedding (RoPE): at position p, pair i of a head turns by the angle p w_i, w_i = theta^(-2i / size).

A scaling lowers the frequencies, so that a model reaches `factor` times as far as the context that it was trained on:

    linear    divides them all by the factor (Chen et al., arXiv:2306.15595)
    llama3    divides the slow ones and keeps the fast ones, with a ramp in the turns that they make in that context
    yarn      likewise with a ramp in i, and lengthens q and k (Peng et al., arXiv:2309.00071)
    dynamic   raises theta as a text outgrows that context
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.scalars import number, whole_number

_SCALINGS = "default", "linear", "llama3", "yarn", "dynamic"


class Rope(NamedTuple):
    """The parameters of RoPE and of its scaling."""

    theta: float
    scaling: str
    trained_context: int
    factor: float = 1.0
    slow_turns: float = 0.0  # a pair that makes fewer in the trained context is slowed by the whole factor
    fast_turns: float = 0.0  # one that makes more keeps its frequency
    whole_pairs: bool = True  # whether YaRN's ramp starts and ends at whole numbers
    amplitude: float = 1.0  # the factor on the cosines and sines

    def depends_on(self, length: int) -> bool:
        """Tells whether the angles in a prompt of this length depend on that length."""
        return self.scaling == "dynamic" and length > self.trained_context


def read_rope(options: dict[str, Any], context: int) -> Rope:
    """Reads rope_scaling and rope_theta, as transformers 4 saves them, or the rope_parameters of transformers 5."""
    name = "rope_scaling" if options.get("rope_scaling") else "rope_parameters"
    stated = options.get(name) or {}
    if not isinstance(stated, dict) or any(isinstance(value, dict) for value in stated.values()):
        raise InputError(f"{name} must be one object of numbers for all layers, not {stated!r}")
    given = {key: value for key, value in (options | stated).items() if value is not None}
    scaling = stated.get("rope_type", stated.get("type", "default"))
    if scaling not in _SCALINGS:
        raise InputError(f"the rope_type in {name} is {scaling!r}, which is not one of {', '.join(_SCALINGS)}")
    if not stated.keys() & {"rope_type", "type"} and stated.get("factor", 1) != 1:
        raise InputError(f"{name} has a factor, but no rope_type")
    if given.get("partial_rotary_factor", 1) != 1:
        raise InputError(f"partial_rotary_factor is {given['partial_rotary_factor']!r}, and only 1 is supported")

    def positive(key: str, default: float | None = None) -> float:
        return number(given.get(key, default), f"{key} in {name}", 0, above=True)

    theta = number(given.get("rope_theta", 10_000), "rope_theta", 1, above=True)
    replaced = options.get("rope_parameters")
    if isinstance(replaced, dict) and (replaced.get("rope_theta") or theta) != theta:
        raise InputError("rope_scaling would hide the rope_theta in rope_parameters: put the scaling there")
    rope = Rope(theta=theta, scaling=scaling, trained_context=context)
    if scaling == "default":
        return rope
    if scaling in ("linear", "dynamic"):
        return rope._replace(factor=positive("factor"))

    original = "original_max_position_embeddings"
    trained_context = whole_number(options.get(original) or given.get(original, context), original, 1)
    if scaling == "llama3":
        slow_turns = positive("low_freq_factor")
        fast_turns = number(given.get("high_freq_factor"), f"high_freq_factor in {name}", slow_turns)
        return rope._replace(
            trained_context=trained_context, factor=positive("factor"), slow_turns=slow_turns, fast_turns=fast_turns
        )

    factor = positive("factor", context / trained_context)
    growth = 0.1 * math.log(max(factor, 1))
    amplitude = 1 + growth
    if given.get("mscale") and given.get("mscale_all_dim"):
        amplitude = (1 + growth * positive("mscale")) / (1 + growth * positive("mscale_all_dim"))
    return rope._replace(
        trained_context=trained_context,
        factor=factor,
        slow_turns=positive("beta_slow", 1),
        fast_turns=positive("beta_fast", 32),
        whole_pairs=bool(stated.get("truncate", True)),
        amplitude=positive("attention_factor", amplitude),
    )


def scaled_context(rope: Rope, context: int) -> int:
    """Returns the tokens that a model reaches. Only with llama3's scaling does its config always state them."""
    return context if rope.scaling == "llama3" else max(context, int(rope.factor * rope.trained_context))


def rotation_table(rope: Rope, size: int, columns: int, positions: range, length: int = 0) -> NDArray[np.float32]:
    """Returns cos, sin, cos, sin... for each position, padded from the head's `size` to `columns`.

    The positions are those of a prompt of `length` tokens, or by default each is the last of its text.
    """
    steps = np.arange(positions.start, positions.stop, dtype=float)[:, None]
    angles = steps * _frequencies(rope, size, np.maximum(steps + 1, length))
    table = np.zeros((len(positions), columns), np.float32)
    table[:, 0:size:2] = rope.amplitude * np.cos(angles)
    table[:, 1:size:2] = rope.amplitude * np.sin(angles)
    return table


def _frequencies(rope: Rope, size: int, lengths: NDArray[np.float64]) -> NDArray[np.float64]:
    pairs = np.arange(size // 2)
    frequencies: NDArray[np.float64] = rope.theta ** (-2 * pairs / size)
    if rope.scaling == "dynamic":
        stretch = 1 + rope.factor * np.maximum(lengths / rope.trained_context - 1, 0)
        return frequencies * stretch ** (-2 * pairs / max(size - 2, 1))
    slowed = np.ones(len(pairs))  # the share of a frequency that is divided by the factor
    if rope.scaling == "llama3":
        turns = frequencies * rope.trained_context / (2 * math.pi)
        slowed = np.interp(turns, [rope.slow_turns, rope.fast_turns], [1, 0])
    if rope.scaling == "yarn":
        first, last = _yarn_ramp(rope, size)
        slowed = np.clip((pairs - first) / (last - first or 1e-3), 0, 1)
    return frequencies * (1 - slowed + slowed / rope.factor)


def _yarn_ramp(rope: Rope, size: int) -> tuple[float, float]:
    """Returns the pairs i that make `fast_turns` and `slow_turns` in the trained context."""
    first, last = (
        size / 2 * math.log(rope.trained_context / (2 * math.pi * turns), rope.theta)
        for turns in (rope.fast_turns, rope.slow_turns)
    )
    if rope.whole_pairs:
        first = math.floor(first)
        last = math.ceil(last)
    return max(first, 0), min(last, size - 1)
