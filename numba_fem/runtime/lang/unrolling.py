"""Loops that are sure to unroll, so that their indices are constants and their Vecs stay in registers.

Each halving of the count is one small function, so that compiling takes log(count) steps.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from numba_fem.runtime.lang.jit import Real, Vec, jitable
from numba_fem.runtime.lang.vec import joined, vec


@cache
def unrolled_map(body: Callable[[int, Any], Vec], count: int) -> Callable[[int, Any], Vec]:
    """A function of (first, args) that joins the Vecs body(index, args), for `count` indices from `first` on."""
    if count == 1:
        return body
    step = count // 2
    half = unrolled_map(body, step)
    rest = unrolled_map(body, count - step)

    @jitable
    def both(first: int, args: Any) -> Vec:
        return joined(half(first, args), rest(first + step, args))

    return both


@cache
def unrolled_fold(body: Callable[[int, Any, Any], Any], count: int) -> Callable[[int, Any, Any], Any]:
    """A function of (first, state, args) that sets state = body(index, state, args) for each index, and gives it."""
    if count == 1:
        return body
    step = count // 2
    half = unrolled_fold(body, step)
    rest = unrolled_fold(body, count - step)

    @jitable
    def both(first: int, state: Any, args: Any) -> Any:
        return rest(first + step, half(first, state, args), args)

    return both


@cache
def each(function: Callable[[Real], Real], width: int) -> Callable[[Vec], Vec]:
    """A function that applies `function` to every entry of a Vec of this width."""

    @jitable
    def one(index: int, reals: Vec) -> Vec:
        return vec(function(reals[index]))

    from_first = unrolled_map(one, width)

    @jitable
    def to_all(reals: Vec) -> Vec:
        return from_first(0, reals)

    return to_all
