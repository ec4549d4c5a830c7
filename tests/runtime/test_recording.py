"""Recorded values: their derivatives, their paths, and the loops that they call."""

import math

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from numba_fem.runtime import get_device
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.runtime.recording.branches import over_all_paths
from numba_fem.runtime.recording.context import Unrecordable
from numba_fem.runtime.recording.derivatives import gradient, jacobian, plain_values
from numba_fem.runtime.recording.listing import Listing, Row
from numba_fem.runtime.recording.roots import root
from numba_fem.runtime.recording.scalars import FUNCTIONS, apply, inputs, power, where
from numba_fem.runtime.recording.spectral import eigenvalues, isotropic, isotropic_trace
from numba_fem.runtime.recording.tables import interpolated

TABLE = np.array([0.0, 1, 3, 2, 4, 3])


def listing_of(function, count):
    """Its outputs are the value, the gradient and the Hessian."""
    x = inputs("x", count)

    def merged(at):
        return over_all_paths(lambda: [function(*at)])[0]

    slopes = list(gradient(merged, x))
    return Listing([x], [plain_values([merged(x)]), plain_values(slopes), jacobian(slopes, list(x)).ravel()])


def derivatives(function, *x):
    return listing_of(function, len(x)).evaluate(TABLE, x)


def assert_consistent(function, *x, step=1e-5, tolerance=1e-7):
    listing = listing_of(function, len(x))
    value, slopes, curvatures = listing.evaluate(TABLE, x)
    ahead, behind = ([listing.evaluate(TABLE, x + sign * step * e) for e in np.eye(len(x))] for sign in (1, -1))
    for order, exact in enumerate([slopes, curvatures]):
        differences = np.ravel([(a[order] - b[order]) / (2 * step) for a, b in zip(ahead, behind, strict=True)])
        assert_allclose(exact, differences, atol=tolerance * (1 + np.abs(exact).max()), rtol=0, equal_nan=False)
    return value[0]


def every_function(name):
    if name in ("pow", "atan2"):
        return lambda a, b: apply(name, a, b)
    return lambda a, b: apply(name, a * b + (name == "acosh"))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_has_its_derivatives(name):
    assert_consistent(every_function(name), 0.7, 0.6)


@pytest.mark.parametrize(("exponent", "expected"), [(1, [0, 1, 0]), (2, [0, 0, 2]), (3, [0, 0, 0]), (2.5, [0, 0, 0])])
def test_a_power_of_zero_has_its_derivatives_whatever_the_exponent(exponent, expected):
    assert [each[0] for each in derivatives(power, 0.0, exponent)] == expected


def test_the_slope_of_a_logarithm_is_nan_where_it_has_no_value():
    assert np.isnan(derivatives(lambda x: apply("log", x), -1.0)[1]).all()


@pytest.mark.parametrize(
    "function",
    [lambda x: x * apply("log", x) if x > 0 else x * x, lambda x: where(x > 0, x * apply("log", x), x * x)],
    ids=["if", "where"],
)
def test_a_nan_on_the_other_path_does_no_harm(function):
    assert np.ravel(derivatives(function, -3.0)).tolist() == [9, -6, 2]
    assert_allclose(np.ravel(derivatives(function, 2.0)), [2 * math.log(2), math.log(2) + 1, 0.5])


def heron(square):
    x = 1.0
    while abs(x * x - square) > 1e-14 * square:
        x = (x + square / x) / 2
    return x


def test_a_while_loop_runs_until_it_ends_and_is_nan_beyond_its_bound():
    listing = listing_of(heron, 1)
    assert_allclose(np.ravel(listing.evaluate(TABLE, [4.0])), [2, 1 / 4, -1 / 32], rtol=1e-10)
    assert np.isnan(listing.evaluate(TABLE, [1e40])[0])


def test_too_many_paths_are_refused():
    with pytest.raises(Unrecordable, match="more than 256 paths"):
        listing_of(lambda *x: sum(value if value > 0 else 0 for value in x), 9)


def cube_root(a, b):
    return root(lambda x: x**3 - a * b, 0.0, 1 + a * b)


def test_a_root_has_the_derivatives_of_its_closed_form():
    found = derivatives(cube_root, 2.0, 5.0)
    for actual, expected in zip(found, derivatives(lambda a, b: (a * b) ** (1 / 3), 2.0, 5.0), strict=True):
        assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.parametrize("residual", [lambda x: apply("atan", 1e3 * (x - 0.3)), lambda x: (x / 0.3) ** 40 - 1])
def test_a_root_is_found_where_newtons_method_alone_fails(residual):
    assert derivatives(lambda high: root(residual, 0.0, high), 50.0)[0] == pytest.approx(0.3, rel=1e-13)


def test_a_root_that_is_not_bracketed_is_nan():
    assert np.isnan(derivatives(lambda a: root(lambda x: x - a, 0.0, 1.0), 2.0)[0])


@pytest.mark.parametrize(("x", "slope"), [(-1, 0), (0, 2), (0.5, 2), (2, -0.5), (3, 0), (9, 0)])
def test_a_table_is_linear_between_its_points_and_constant_beyond(x, slope):
    value, found, _ = derivatives(lambda at: interpolated(Row(), 0, 3, at), x)
    assert (value[0], found[0]) == (np.interp(x, TABLE[:3], TABLE[3:]), slope)


def symmetric(xx, yy, zz, xy, yz, xz):
    return np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]])


WEIGHTS = symmetric(1, -2, 0.5, 0.3, 2, -1)
SPECTRAL = {
    "log": (
        lambda X: (isotropic(lambda x: apply("log", x), X) * WEIGHTS).sum(),
        lambda X: (scipy.linalg.logm(X) * WEIGHTS).sum(),
    ),
    "trace": (lambda X: isotropic_trace(lambda x: x**-1.3, X), lambda X: (np.linalg.eigvalsh(X) ** -1.3).sum()),
    "eigenvalues": (lambda X: (eigenvalues(X) ** -1.3).sum(), lambda X: (np.linalg.eigvalsh(X) ** -1.3).sum()),
}


@pytest.mark.parametrize("name", SPECTRAL)
@given(gaps=st.tuples(*2 * [st.sampled_from([0, 1e-13, 1e-8, 1e-6, 1e-4, 1e-3, 0.7])]), seed=st.integers(0, 99))
def test_functions_of_a_tensor_have_derivatives_where_eigenvalues_meet(name, gaps, seed):
    Q = Rotation.random(rng=seed).as_matrix() if seed else np.eye(3)
    X = Q @ np.diag(np.cumsum([0.9, *gaps])) @ Q.T
    recorded, exact = SPECTRAL[name]
    entries = X[[0, 1, 2, 0, 1, 0], [0, 1, 2, 1, 2, 2]]
    value = assert_consistent(lambda *x: recorded(symmetric(*x)), *entries, step=1e-4, tolerance=1e-6)
    assert value == pytest.approx(exact(X), abs=1e-12)


def test_equal_expressions_share_their_code_and_others_do_not():
    assert listing_of(lambda a, b: a * b + 1, 2).formula() is listing_of(lambda a, b: 1 + b * a, 2).formula()
    assert listing_of(lambda a, b: a * b + 1, 2).digest != listing_of(lambda a, b: a * b + 2, 2).digest


def test_compiled_code_gives_what_numpy_does(device):
    def everything(a, b):
        X = symmetric(a, b, a, 0.1 * a, 0.0, 0.1)
        loops = cube_root(a, b) + interpolated(Row(), 0, 3, a) + isotropic_trace(lambda x: x**b, X)
        return sum(every_function(name)(a, b) for name in FUNCTIONS) + (loops if a <= b else -loops)

    listing = listing_of(everything, 2)
    formula = listing.formula()

    @ForEach
    def hessians(point, x, row, out):
        store(out, point, formula(row, load(x, point, 2))[2])

    x = np.array([[0.7, 0.6], [0.5, 0.9], [0.8, 0.8]])
    machine = get_device(device)
    out = machine.empty(12, np.float64)
    machine.run(hessians, 3, machine.upload(x), machine.upload(TABLE), out)
    assert_allclose(machine.download(out).reshape(3, 4), listing.evaluate(TABLE, x.T)[2].T, rtol=1e-10, equal_nan=False)
