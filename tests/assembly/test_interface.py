"""What the operators accept, what they refuse, and what the mesh keeps."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy.sparse.linalg import aslinearoperator

import numba_fem as fem
from numba_fem.assembly import operators
from numba_fem.assembly.formulation import weak_form
from reference import hex8
from samples import assert_close, scrambled

MESH, STEEL = scrambled((3, 2, 2)), fem.Elastic(210, 0.3)
REFERENCE = hex8.elasticity(MESH.points, MESH.cells, 210, 0.3)
X = np.random.default_rng(0).standard_normal((MESH.node_count, 3))
X.flags.writeable = False
WANT = (REFERENCE @ X.ravel()).reshape(X.shape)


@pytest.fixture(params=[fem.assemble, fem.matrix_free])
def operator(request, device):
    return request.param(MESH, STEEL, device=device)


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ravel,
        np.asfortranarray,
        np.ndarray.tolist,
        lambda x: x.reshape(-1, 1),
        lambda x: x.astype(">f8"),
        lambda x: np.repeat(x, 2, axis=0)[::2],
        lambda x: x[::-1].copy()[::-1],
    ],
)
def test_any_layout_of_x(device, operator, form):
    assert_close(operator @ form(X), form(WANT))
    assert_close(fem.assemble_matvec(MESH, STEEL, form(X), device=device), form(WANT))


@pytest.mark.parametrize(("given", "result"), [("float32", "float32"), ("float64", "float64"), ("int32", "float64")])
def test_x_sets_the_precision(device, given, result):
    x = (100 * X).astype(given)
    product = fem.assemble_matvec(MESH, STEEL, x, device=device)
    assert product.dtype == result
    assert_close(product.ravel(), REFERENCE @ x.ravel(), 1e-5)


def test_out_may_be_strided_and_interleaved_with_x(operator):
    both = np.column_stack([X.ravel(), np.full(X.size, np.nan)])
    out = both[:, 1]
    assert operator.apply(both[:, 0], out) is out
    assert_close(both, np.column_stack([X.ravel(), WANT.ravel()]))


def test_scipy_takes_the_operator(operator):
    wrapped = aslinearoperator(operator)
    assert_close(wrapped @ X.ravel(), WANT.ravel())
    assert_close(wrapped @ np.eye(X.size, 2), REFERENCE[:, :2].toarray())


def with_entry(value):
    x = X.copy()
    x[5, 1] = value
    return x


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (X[:-1], r"shape \(36, 3\) or \(108,\), not \(35, 3\)"),
        (X.T, "shape"),
        (3.0, "shape"),
        (X.astype(str), "dtype"),
        ([[1, 2, 3], [4]], "rows of one length"),
        (np.ma.masked_greater(X, 1), "masked"),
        (with_entry(np.nan), r"x\[5, 1\] is nan"),
        (with_entry(-np.inf), r"x\[5, 1\] is -inf"),
    ],
)
def test_bad_x(device, operator, x, message):
    with pytest.raises(fem.InputError, match=message):
        operator @ x
    with pytest.raises(fem.InputError, match=message):
        fem.assemble_matvec(MESH, STEEL, x, device=device)


@pytest.mark.parametrize(
    ("out", "message"),
    [(np.empty(7), "shape"), (np.empty(X.shape, "f4"), "dtype"), (X.tolist(), "writeable"), (X[::-1], "writeable")],
)
def test_bad_out(operator, out, message):
    with pytest.raises(fem.InputError, match=message):
        operator.apply(X.copy(), out)


@pytest.mark.parametrize("shift", [0, 1, X.size - 1])
def test_out_overlapping_x_is_refused_and_untouched(operator, shift):
    memory = np.ones(2 * X.size)
    with pytest.raises(fem.InputError, match="overlaps"):
        operator.apply(memory[: X.size], memory[shift : shift + X.size])
    assert (memory == 1).all()


@pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mesh": MESH.points}, "mesh must come from"),
        ({"material": 210e9}, "material must be"),
        ({"material": fem.Elastic(np.ones(5), 0.3)}, r"young .* shape \(12,\), not \(5,\)"),
        ({"material": fem.Elastic(1e60, 0.3), "dtype": "float32"}, "range of float32"),
        ({"dtype": "float16"}, "float32 or float64"),
        ({"dtype": "nonsense"}, "float32 or float64"),
        ({"device": "gpu"}, "device must be"),
    ],
)
def test_bad_arguments(device, make, arguments, message):
    with pytest.raises(fem.InputError, match=message):
        make(**{"mesh": MESH, "material": STEEL, "device": device, **arguments})


@pytest.mark.parametrize(
    "call",
    [fem.assemble, fem.matrix_free, lambda *model, device: fem.solve(*model, [fem.Fixed("xmin")], device=device)],
)
def test_a_problem_too_large_is_refused_with_the_bytes(device, call):
    with pytest.raises(fem.InputError, match=r"needs [\d,]+ bytes .* and [\d,]+ bytes .* are free"):
        call(fem.box((9000, 9000, 9000)), STEEL, device=device)


def test_the_one_call_form_sets_up_once_for_each_material(device, monkeypatch):
    built, mesh = [], scrambled((3, 2, 2))
    monkeypatch.setattr(operators, "weak_form", lambda *a: built.append(a) or weak_form(*a))
    for young in (210, 420, 210, 420):
        assert_close(fem.assemble_matvec(mesh, fem.Elastic(young, 0.3), X, device=device), young / 210 * WANT)
    assert len(built) == 2
    for young in range(1, 12):  # short-lived materials, whose addresses Python uses again
        material = fem.Elastic(np.full(12, young), 0.3)
        assert_close(fem.assemble_matvec(mesh, material, X, device=device), young / 210 * WANT)


def test_a_mesh_and_its_set_up_are_freed_without_the_garbage_collector(device):
    fem.assemble_matvec(scrambled((3, 2, 2)), STEEL, X, device=device)  # compiling leaves cycles of its own
    mesh = scrambled((3, 2, 2))
    gc.disable()
    try:
        fem.assemble_matvec(mesh, STEEL, X, device=device)
        alive = weakref.ref(mesh)
        del mesh
        assert alive() is None
    finally:
        gc.enable()


def test_calls_from_several_threads(device):
    mesh = scrambled((3, 2, 2))
    with ThreadPoolExecutor(8) as threads:
        products = list(threads.map(lambda k: fem.assemble_matvec(mesh, STEEL, k * X, device=device), range(1, 200)))
    for k, product in enumerate(products, 1):
        assert_close(product, k * WANT)
