"""Calls of a `@jitable`, and the shortcuts that compiling takes."""

import gc
import weakref

import numpy as np
import pytest
from numba.core.errors import NumbaError
from numba.core.types.functions import BaseFunction

from numba_fem.runtime import get_device
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.jit import emitted, jitable
from numba_fem.runtime.lang.kernel import ForEach, kinds_of, numba_type
from numba_fem.runtime.lang.vec import tiled, total, vec


def result_of(body, machine):
    device = get_device(machine)
    out = device.zeros(1, np.float32)
    device.run(ForEach(body), 1, out)
    return device.download(out)[0]


@jitable
def digits(first, second=2, third=3):
    return 100 * first + 10 * second + third


@jitable
def times(value, count):
    return total(tiled(vec(value), count))


def test_defaults_keywords_constants_and_inner_functions(machine):
    def body(item, out):
        def shifted(value):
            return value + item

        out[item] = times(np.float32(shifted(digits(1, third=5))), 2) + times(np.float32(digits(0, *(0, 1))), 4)

    assert result_of(body, machine) == 254


def test_a_formula_compiles_once_for_all_of_its_callers(machine):
    lowerings = []

    def emit(context, builder, value):
        lowerings.append(value)
        return value

    @emitted(lambda kind: (kind, emit))
    def counted(value):
        return value

    @jitable
    def inner(value):
        return counted(value) + 1

    @jitable
    def outer(value):
        return inner(value) + inner(7)

    def body(item, out):
        out[item] = outer(2) + inner(3)

    assert result_of(body, machine) == 15
    assert len(lowerings) == 1


def test_a_mistake_is_named_each_time_and_leaves_numba_as_it_was(machine):
    @jitable
    def wrong(value):
        return value.no_such_member

    def body(item, out):
        out[item] = wrong(item)

    search = BaseFunction.get_call_type
    for _ in range(2):
        with pytest.raises(NumbaError, match="no_such_member"):
            result_of(body, machine)
    assert BaseFunction.get_call_type is search and gc.isenabled()


def test_compiling_keeps_nothing_of_its_caller():
    """Numba's errors form cycles with every frame above them, and so with a solver and its arrays."""

    def compile_beside():
        held = np.ones(1)
        kernel = ForEach(lambda item, out: store(out, item, load(out, item, 1) * 2))
        toolchain.to_ptx(kernel.on_gpu.py_func, tuple(numba_type(kinds_of((1, (held,))))), (8, 0), kernel.bounds)
        return weakref.ref(held)

    thresholds = gc.get_threshold()
    gc.set_threshold(10**9)  # so that no collection starts by itself
    try:
        assert compile_beside()() is None
    finally:
        gc.set_threshold(*thresholds)
