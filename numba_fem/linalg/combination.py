"""Sums and multiples of operators, on their device."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from numba_fem.linalg.columns import VECTOR, ColumnLayout
from numba_fem.linalg.operator import Collective, DeviceOperator
from numba_fem.linalg.vectors import add_multiple, copying
from numba_fem.runtime.device.base import Device, Launch
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder


class Multiple(NamedTuple):
    factor: float
    operator: DeviceOperator


class Combination(Collective):
    """The sum of some `multiples`. Their operators have one device, precision and size."""

    kind = "combined"

    def __init__(self, multiples: Sequence[Multiple]) -> None:
        first = multiples[0].operator
        device = first.device
        self.multiples = _collected(multiples)
        self.communicator = first.communicator
        self.serial = first.communicator.next_serial()
        launches = _nested(first, self.multiples, VECTOR)
        program = device.program(launches) if launches else device.adapted(partial(_in_turn, device, self.multiples))
        super().__init__(device, first.dtype, first.shape[0] // first.components, first.components, program)

    def launches(self, columns: ColumnLayout, adding: bool) -> list[Launch] | None:
        assert not adding  # it is never a part of another
        return _nested(self, self.multiples, columns)

    def device_diagonal(self) -> Array:
        diagonal = self.device.zeros(self.shape[0], self.dtype)
        for factor, operator in self.multiples:
            add_multiple(self.device, diagonal, factor, operator.device_diagonal())
        return diagonal


def _collected(multiples: Sequence[Multiple]) -> list[Multiple]:
    """With no sum inside, each operator once and no zero, by increasing size of the factor."""
    factors: dict[DeviceOperator, float] = {}
    for outer, whole in multiples:
        for inner, operator in whole.multiples if isinstance(whole, Combination) else [(1.0, whole)]:
            factors[operator] = factors.get(operator, 0.0) + outer * inner
    kept = [Multiple(factor=factor, operator=operator) for operator, factor in factors.items() if factor]
    return sorted(kept, key=lambda multiple: abs(multiple.factor))


def _nested(like: DeviceOperator, multiples: list[Multiple], columns: ColumnLayout) -> list[Launch] | None:
    """a A x + b B x = b ((a / b) A x + B x), which needs no vector but the result."""
    size = like.shape[0] * columns.width
    out = Placeholder(size, like.dtype, which=1)
    if not multiples:
        return [like.device.zeroing(*[Placeholder(size, like.dtype)] * 2)]
    launches: list[Launch] = []
    next_factors = [*(multiple.factor for multiple in multiples[1:]), 1.0]
    for (factor, operator), next_factor in zip(multiples, next_factors, strict=True):
        own = operator.launches(columns, adding=bool(launches))
        if own is None:
            return None
        launches += own
        if factor != next_factor:
            launches.append(copying(like.device, out, out, factor / next_factor))
    return launches


def _in_turn(device: Device, multiples: list[Multiple], x: Array, out: Array) -> None:
    """For operators that are more than launches, such as those that pass messages."""
    term = device.empty(out.size, out.dtype)
    device.clear(out)
    for factor, operator in multiples:
        operator.program(x, term)
        add_multiple(device, out, factor, term)
