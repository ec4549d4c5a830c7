"""Python's `if` and `while` on recorded values: the function is run once for each path, and a kernel selects."""

import math
from collections.abc import Callable
from typing import Any

from numba_fem.runtime.recording.context import EndlessLoop, Unrecordable, is_raised_by_user, recording
from numba_fem.runtime.recording.scalars import Value, as_value, where

MOST_PATHS = 256


def over_all_paths(function: Callable[[], Any]) -> list[Value]:
    """The flat sequence that the function returns.

    It is NaN where a loop takes more than `MOST_PASSES`, and on a path that ends in the user's own `raise` or `assert`.
    """
    paths = 0
    failures: list[Exception] = []

    def from_plan(plan: tuple[bool, ...]) -> list[Value] | None:
        """The result on all the paths that start with these decisions."""
        nonlocal paths
        paths += 1
        if paths > MOST_PATHS:
            raise Unrecordable(
                f"its `if` and `while` statements make more than {MOST_PATHS} paths. Write small choices with min, "
                "max or fem.tensor.where, and solve an equation with fem.tensor.root"
            )
        with recording(plan=plan, decisions={}, passes={}) as path:
            try:
                result = [as_value(value) for value in function()]
            except EndlessLoop:
                result = None
            except Exception as error:
                if not is_raised_by_user(error):
                    raise
                failures.append(error)
                result = None

        conditions = list(path.decisions)
        taken = tuple(path.decisions.values())
        for index in reversed(range(len(plan), len(taken))):
            result = _selected(conditions[index], result, from_plan((*taken[:index], False)))
        return result

    result = from_plan(())
    if result is None:
        raise failures[0] if failures else Unrecordable("it has a loop that never ends")
    return result


def _selected(condition: Value, a: list[Value] | None, b: list[Value] | None) -> list[Value] | None:
    if a is None and b is None:
        return None
    failed = [math.nan] * len(a or b or ())
    return [where(condition, x, y) for x, y in zip(a or failed, b or failed, strict=True)]
