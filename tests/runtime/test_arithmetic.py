"""The operators and functions of the kernel language, against NumPy: on scalars, Vecs and SIMD lanes."""

import math
import re

import numpy as np
import pytest
import scipy.special
from numba import types
from numba.core.errors import NumbaError

from numba_fem.runtime import get_device
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.lang import functions as fn
from numba_fem.runtime.lang.access import atomic_add, load, store, tail
from numba_fem.runtime.lang.jit import jitable
from numba_fem.runtime.lang.kernel import ForEach, kinds_of, numba_type
from numba_fem.runtime.lang.lanes import add_run, load_run
from numba_fem.runtime.lang.vec import vec
from stand_ins import Emulator

SIZE = 16
LANES = 4
WIDTH = 2
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


# Each formula gives a tuple whose items must have one type. So a promoted float32 would not compile.
@jitable
def operators(a, b):
    c = a
    c += b
    c *= a
    c -= b
    c /= b
    c **= 2
    return a / b, -a, +a, abs(a), a**2, a**5, b**-3, a**0, b**a, c, a


@jitable
def with_constants(a, b):
    return a / 3, 2.5 / b, b**1.5, 2.0**a, fn.where(a > 0.25, a, 0.5), fn.where(0 >= a, 1, b)  # noqa: SIM300


@jitable
def choices(a, b):
    inside = a > -0.5
    inside &= b < 1.0
    return (
        fn.where(a < b, a, b),
        fn.where(a <= b, a, 0.0),
        fn.where(a > b, 1.0, b),
        fn.where(a >= b, a, -b),
        fn.where(a == b, a, 7),
        fn.where(a != b, b, 7),
        fn.where(inside, a, b),
        fn.where((a < 0) | (b > 1), a, b),
        fn.where((a < 0) ^ (b > 1), a, b),
        fn.where(~(a < 0), fn.sqrt(a), b),
        fn.minimum(a, b),
        fn.maximum(a, b),
        fn.minimum(b, a),
        fn.maximum(0.0, a),
    )


@jitable
def elementary(a, b):
    return (
        fn.sqrt(b), fn.exp(a), fn.expm1(a), fn.log(b), fn.log1p(b), fn.log2(b), fn.log10(b),
        fn.asin(a), fn.acos(a), fn.atan(a), fn.atan2(a, b), fn.sinh(a), fn.cosh(a), fn.tanh(a),
        fn.asinh(a), fn.acosh(fn.exp(b)), fn.atanh(a), fn.erf(a), fn.floor(a), fn.ceil(a), fn.copysign(2.0, a),
        fn.power(b, 0.3), fn.power(a, 3),
    )  # fmt: skip


@jitable
def trigonometric(a, b):
    return fn.sin(a), fn.cos(b), fn.tan(a)


@jitable
def from_python(a, b):
    is_negative = a < 0
    is_positive = not is_negative
    return math.sqrt(b), math.log(b), math.atan2(a, b), min(b, b * b), max(b, b * b), fn.where(is_positive, a, b)


def in_numpy(formula, a, b):
    w = np.where
    return {
        operators: [a / b, -a, a, abs(a), a**2, a**5, b**-3, a**0, b**a, (((a + b) * a - b) / b) ** 2, a],
        with_constants: [a / 3, 2.5 / b, b**1.5, 2**a, w(a > 0.25, a, 0.5), w(a <= 0, 1, b)],
        choices: [
            w(a < b, a, b), w(a <= b, a, 0), w(a > b, 1, b), w(a >= b, a, -b), w(a == b, a, 7), w(a != b, b, 7),
            w((a > -0.5) & (b < 1), a, b), w((a < 0) | (b > 1), a, b), w((a < 0) ^ (b > 1), a, b),
            w(a < 0, b, np.sqrt(abs(a))), np.minimum(a, b), np.maximum(a, b), np.minimum(b, a), np.maximum(0, a),
        ],
        elementary: [
            np.sqrt(b), np.exp(a), np.expm1(a), np.log(b), np.log1p(b), np.log2(b), np.log10(b),
            np.arcsin(a), np.arccos(a), np.arctan(a), np.arctan2(a, b), np.sinh(a), np.cosh(a), np.tanh(a),
            np.arcsinh(a), np.arccosh(np.exp(b)), np.arctanh(a), scipy.special.erf(a), np.floor(a), np.ceil(a),
            np.copysign(2, a), b**0.3, a**3,
        ],
        trigonometric: [np.sin(a), np.cos(b), np.tan(a)],
        from_python: [
            np.sqrt(b), np.log(b), np.arctan2(a, b), np.minimum(b, b * b), np.maximum(b, b * b), w(a < 0, b, a),
        ],
    }[formula]  # fmt: skip


def on_scalars(formula):
    def body(item, a, b, out):
        for index, result in enumerate(formula(a[item], b[item])):
            out[index * SIZE + item] = result

    return ForEach(body), SIZE


def on_vecs(formula):
    def body(item, a, b, out):
        for index, result in enumerate(formula(load(a, item, WIDTH), load(b, item, WIDTH))):
            store(tail(out, index * SIZE), item, result)

    return ForEach(body), SIZE // WIDTH


def on_lanes(formula):
    def body(item, a, b, out):
        row = item * LANES
        results = formula(load_run(a, row, LANES, 1, LANES)[0], load_run(b, row, LANES, 1, LANES)[0])
        for index, result in enumerate(results):
            add_run(tail(out, index * SIZE), row, LANES, vec(result))

    return ForEach(body), SIZE // LANES


def on_vecs_of_lanes(formula):
    def body(item, a, b, out):
        row = item * LANES
        results = formula(load_run(a, row, LANES, WIDTH, LANES), load_run(b, row, LANES, WIDTH, LANES))
        for index, result in enumerate(results):
            add_run(tail(out, index * SIZE), row, LANES, result)

    return ForEach(body), SIZE // (LANES * WIDTH)


def cases(*forms):
    """Numba's own rules hold for an operator between scalars, and Python's functions take no Vec."""
    formulas = operators, with_constants, choices, elementary, trigonometric, from_python
    left_out = (on_scalars, with_constants), (on_vecs, from_python), (on_vecs_of_lanes, from_python)
    pairs = [(form, formula) for form in forms for formula in formulas if (form, formula) not in left_out]
    return pytest.mark.parametrize(("form", "formula"), pairs)


def inputs(dtype):
    """With a pair that is equal, and a NaN."""
    a = np.linspace(-0.9, 0.9, SIZE).astype(dtype)
    b = np.linspace(1.7, 0.3, SIZE).astype(dtype)
    b[-2] = a[-2]
    a[3] = np.nan
    return a, b


def check(run, formula, dtype):
    """run(a, b, out) fills `out`, and returns it."""
    a, b = inputs(dtype)
    expected = np.array(in_numpy(formula, a.astype(float), b.astype(float)))
    found = run(a, b, np.zeros(expected.size, dtype)).reshape(expected.shape)
    tolerance = 16 * np.finfo(dtype).eps
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def ptx_of(kernel, dtype):
    arrays = numba_type(kinds_of((np.ones(1, dtype),) * 3))
    return toolchain.to_ptx(kernel.on_gpu.py_func, (types.int64, arrays), (8, 0), kernel.bounds)


def on_device(name, kernel, count):
    device = get_device(name)

    def run(*arrays):
        a, b, out = map(device.upload, arrays)
        device.run(kernel, count, a, b, out)
        return device.download(out)

    return run


@each_dtype
@cases(on_scalars, on_vecs)
def test_scalars_and_vecs(device, form, formula, dtype):
    check(on_device(device, *form(formula)), formula, dtype)


@each_dtype
@cases(on_lanes, on_vecs_of_lanes)
def test_lanes(form, formula, dtype):
    check(on_device("cpu", *form(formula)), formula, dtype)


@each_dtype
@cases(on_scalars, on_vecs)
def test_as_python_in_the_simulator(form, formula, dtype):
    kernel, count = form(formula)

    def run(a, b, out):
        for item in range(count):
            kernel.source(item, a, b, out)
        return out

    check(run, formula, dtype)
    a, b = inputs(dtype)
    operands = (a[0], b[0]) if form is on_scalars else (vec(*a), vec(*b))
    assert formula is from_python or {result.dtype.name for result in formula(*operands)} == {dtype}


@each_dtype
@cases(on_scalars, on_vecs)
def test_a_gpus_code_assembles_and_stays_in_its_precision(form, formula, dtype):
    ptx = ptx_of(form(formula)[0], dtype)
    assert toolchain.to_cubin(ptx, (8, 0)).startswith(b"\x7fELF")
    # Numba compares a scalar with a Python number in float64, and libdevice reduces a huge angle in it.
    computes_in_double = re.search(r"\b(add|sub|mul|div|fma|sqrt|selp)[.\w]*\.f64", ptx) is not None
    assert formula is trigonometric or computes_in_double == (dtype == "float64")


@cases(on_scalars, on_vecs)
def test_a_gpus_code_in_the_emulator(form, formula):
    """In float32 only: libdevice's float64 functions have calls, which the emulator cannot follow."""
    check(on_device(Emulator(), *form(formula)), formula, "float32")


def test_a_constant_whole_exponent_becomes_products():
    @jitable
    def powers(a, b):
        return a**3, fn.power(b, -2)

    ptx = ptx_of(on_vecs(powers)[0], "float64")
    assert re.findall(r"\b(\w+)[.\w]*\.f64", ptx).count("mul") == 3 * WIDTH
    assert "call" not in ptx


def test_where_broadcasts_its_condition_and_keeps_integers(device):
    def body(item, a, b, out):
        pair = load(a, 0, 2)
        store(out, 0, fn.where(b[0] > 0, pair, -1))
        store(out, 1, fn.where(pair > 1, b[0], b[1]))
        out[4] = a[fn.where(b[1] > 0, 0, item + 1)]

    run = on_device(device, ForEach(body), 1)
    assert run(np.array([1.0, 2]), np.array([5.0, -6]), np.zeros(5)).tolist() == [1, 2, -6, 5, 2]


def test_a_mask_of_lanes_chooses_between_vecs_and_gives_numbers_its_precision():
    def body(item, a, b, out):
        x = load_run(a, 0, LANES, 1, LANES)[0]
        is_chosen = (x > 1) & (item == 0)
        add_run(out, 0, LANES, fn.where(is_chosen, load(b, 0, 2), 0) + fn.where(is_chosen, 0.5, -1.0) * x)

    run = on_device("cpu", ForEach(body), 1)
    found = run(np.arange(4, dtype="f4"), np.array([10, 20], "f4"), np.zeros(8, "f4"))
    assert found.tolist() == [0, 0, -1, -1, 11, 21, 11.5, 21.5]


@pytest.mark.parametrize("form", [on_vecs, on_lanes])
def test_a_branch_on_several_values_names_where(form):
    @jitable
    def branching(a, b):
        if a > b:
            return a, b
        return b, a

    with pytest.raises(NumbaError, match=r"use where\(condition, a, b\)"):
        on_device("cpu", *form(branching))(*inputs("float64"), np.zeros(2 * SIZE))


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_threads_add_to_one_entry_without_loss(device, dtype):
    def count(item, sums):
        atomic_add(sums, item % 2, 1)

    on = get_device(device)
    sums = on.zeros(2, np.dtype(dtype))
    on.run(ForEach(count), 200_001, sums)
    assert on.download(sums).tolist() == [100_001, 100_000]
