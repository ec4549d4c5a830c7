"""The operators as SciPy's `LinearOperator`s, and with PyTorch and CuPy, against dense references."""

import gc
import weakref

import numpy as np
import pytest
from scipy import linalg as dense
from scipy import sparse
from scipy.sparse import linalg

import numba_fem as fem
from element_meshes import box_of
from laws import UNSYMMETRIC
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.operators import matrix_free_for_users, stored_for_users
from numba_fem.assembly.terms.continuum import Continuum
from numba_fem.runtime import get_device
from reference import elements, hex8
from samples import TOLERANCE, assert_close, assert_matches, model, scrambled

MESH = scrambled((3, 2, 2))
GRID = fem.box((3, 2, 2))
STEEL = fem.Elastic(210, 0.3, density=7)
SIZE = 3 * MESH.node_count
X = np.random.default_rng(0).standard_normal((SIZE, 8))
K_DENSE = hex8.elasticity(MESH.points, MESH.cells, 210, 0.3).toarray()
M_DENSE = elements.mass(MESH.points, MESH.cells, 7).toarray()

FORMS = {"stored": (fem.assemble, MESH), "general": (fem.matrix_free, MESH), "voxel": (fem.matrix_free, GRID)}
each_form = pytest.mark.parametrize(("make", "mesh"), FORMS.values(), ids=FORMS)
both_operators = pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])


def stiffness_and_mass(make, device):
    is_free = make is fem.matrix_free
    return make(MESH, STEEL, device=device), fem.mass_matrix(MESH, STEEL, matrix_free=is_free, device=device)


@each_form
def test_every_transposed_product_of_an_unsymmetric_matrix(device, make, mesh):
    material, reference = model(mesh, "given")
    K, A, x = make(mesh, material, device=device), reference.toarray(), X[:, 0]
    assert isinstance(K, linalg.LinearOperator) and isinstance(K, fem.Operator)
    assert linalg.aslinearoperator(K) is K
    for transposed in K.T, K.H, K.transpose(), K.adjoint(), (2 * K).T / 2:
        assert_matches(transposed, reference.T)
    assert_matches(K.T.T, reference)
    assert_matches(K - 2 * K.T, reference - 2 * reference.T)
    for got in K.rmatvec(x), x @ K, x.tolist() @ K, K.rmatvec(x[:, None])[:, 0]:
        assert_close(got, x @ A)
    for got in K.matvec(x), K.dot(x), K * x, K(x):
        assert_close(got, A @ x)
    assert_close(K.rmatmat(X[:, :2]), A.T @ X[:, :2])
    assert_close(X.T @ K, X.T @ A)
    assert_close((K @ K.T) @ x, A @ A.T @ x)
    assert_close(K**2 @ x, A @ A @ x)
    assert_close(K @ (x + 2j * X[:, 1]), A @ (x + 2j * X[:, 1]))
    assert_close((2j * K).H @ x, -2j * x @ A)


@pytest.mark.parametrize("make", [stored_for_users, matrix_free_for_users])
def test_the_transpose_of_an_unsymmetric_law(device, make):
    rows = np.random.default_rng(0).standard_normal((2, 81))

    def operator_with(constants):
        term = Continuum(
            mesh=MESH, laws=(UNSYMMETRIC,), parameters=(1.0,), constants=constants, origins=np.zeros((2, 3)), rows=1
        )
        return make(WeakForm(term), get_device(device), X.dtype)

    mirrored = operator_with(rows.reshape(2, 9, 9).mT.reshape(2, 81))
    assert_close(operator_with(rows).T @ X[:, 0], mirrored @ X[:, 0])


@each_form
@pytest.mark.parametrize("width", [0, 1, 2, 3, 5, 8, 13])
def test_columns_in_any_layout(device, make, mesh, width):
    material, reference = model(mesh, "elastic")
    K, wide = make(mesh, material, device=device), np.random.default_rng(1).standard_normal((SIZE, 2 * width))
    for columns in np.ascontiguousarray(wide[:, :width]), np.asfortranarray(wide[:, :width]), wide[::-1, ::2]:
        want = reference @ columns
        results = [K @ columns, K.matmat(columns), fem.assemble_matvec(mesh, material, columns, device=device)]
        results += [K.apply(columns, np.full(want.shape, np.nan, order=order)) for order in "CF"]
        for result in results:
            assert result.shape == want.shape
            assert np.abs(result - want).max(initial=0) <= 1e-12 * np.abs(want).max(initial=0)


@pytest.mark.parametrize(
    ("mesh", "material", "formulation", "dtype"),
    [
        (box_of("tet10", (2, 2, 1), shift=0.1, curve=0.05), STEEL, "full", "float64"),
        (scrambled((5, 4, 4)), STEEL, "full", "float32"),
        (scrambled((5, 4, 4)), fem.Conductive(2), "full", "float64"),
        (box_of("quad4", (9, 7), shift=0.1), fem.Axisymmetric(STEEL), "full", "float64"),
        (fem.rectangle((5, 4)), fem.PlaneStress(STEEL), "full", "float64"),
    ],
    ids=["tet10", "float32", "heat", "ring", "plane grid"],
)
def test_columns_are_single_products(device, mesh, material, formulation, dtype):
    K = fem.matrix_free(mesh, material, formulation=formulation, device=device, dtype=dtype)
    rows = np.random.default_rng(0).standard_normal((7, K.shape[0])).astype(dtype)
    want = np.stack([K @ row for row in rows], axis=1)
    assert_close(K @ rows.T, want, TOLERANCE[dtype])
    assert_close(K @ rows.T.copy(), want, TOLERANCE[dtype])


@pytest.mark.parametrize("fastest", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_columns_for_cells_that_are_numbered_along_each_axis(gpu, fastest):
    mesh = box_of("hex8", (9, 6, 5), shift=0.1)
    places = (mesh.cell_centers * (9, 6, 5)).astype(int)
    renumbered = fem.Mesh(mesh.points, mesh.cells[np.lexsort(places.T[list(fastest)])])
    test_columns_are_single_products(gpu, renumbered, STEEL, "full", "float64")


@pytest.mark.parametrize(
    ("kind", "material", "formulation"),
    [
        ("hex8", STEEL, "incompatible"),
        ("hex8", STEEL, "reduced"),
        ("hex8", fem.Orthotropic((3, 2, 1), (0.1, 0.2, 0.1), (1, 1, 1), axes=fem.Cylindrical()), "full"),
        ("tet4", STEEL, "full"),
        ("hex20", STEEL, "full"),
        ("hex27", STEEL, "full"),
    ],
)
def test_columns_for_each_way_that_a_gpu_holds_a_cell(gpu, kind, material, formulation):
    test_columns_are_single_products(gpu, box_of(kind, (5, 4, 3), shift=0.1), material, formulation, "float64")


def test_a_row_for_each_node_is_one_vector_and_one_for_each_unknown_is_columns(device):
    K = fem.matrix_free(MESH, STEEL, device=device)
    assert_close(K @ X[:, 0].reshape(-1, 3), (K_DENSE @ X[:, 0]).reshape(-1, 3))
    assert_close(K @ X[:, :3], K_DENSE @ X[:, :3])
    heat, conduction = model(MESH, "conductive")
    assert_close(fem.matrix_free(MESH, heat, device=device) @ MESH.points, conduction @ MESH.points)
    with pytest.raises(fem.InputError, match="columns of a matrix with 108 rows"):
        K @ X[: MESH.node_count]
    with pytest.raises(fem.InputError, match=r"out must have shape \(108, 3\)"):
        K.apply(X[:, :3], np.empty((MESH.node_count, 3)))
    with pytest.raises(fem.InputError, match="in x @ K"):
        MESH.points @ K


@both_operators
def test_sums_and_multiples_stay_our_operators(device, make):
    K, M = stiffness_and_mass(make, device)
    lumped = fem.mass_matrix(MESH, STEEL, lumped=True, device=device)
    cases = [
        (2 * K, 2 * K_DENSE),
        (K * np.float32(2), 2 * K_DENSE),
        (np.array(2.0) * K, 2 * K_DENSE),
        (-K, -K_DENSE),
        (K / 4, K_DENSE / 4),
        (K + M, K_DENSE + M_DENSE),
        (K - np.float64(900) * M, K_DENSE - 900 * M_DENSE),
        (sum([K, M, 0 * K, K / 3]) - 5 * (M - K), 19 / 3 * K_DENSE - 4 * M_DENSE),
        (K + 50 * lumped, K_DENSE + 50 * np.diag(M_DENSE.sum(axis=1))),
    ]
    for operator, want in cases:
        assert type(operator) is type(K) and operator.device == K.device and operator.T is operator
        assert_matches(operator, sparse.csr_array(want))
        assert_close(operator @ X, want @ X)
        assert_close(operator @ np.asfortranarray(X), want @ X)
        assert (operator @ MESH.points).shape == MESH.points.shape
    assert not ((K - K) @ X).any()
    assert_matches(K, sparse.csr_array(K_DENSE))


def test_a_stored_operator_adds_to_a_matrix_free_one_and_to_scipys(device):
    K, M = fem.matrix_free(MESH, STEEL, device=device), fem.mass_matrix(MESH, STEEL, device=device)
    assert_matches(M - K / 100, sparse.csr_array(M_DENSE - K_DENSE / 100))
    single = fem.mass_matrix(MESH, STEEL, device=device, dtype="float32")
    for other in M.to_scipy(), sparse.csr_matrix(M_DENSE), M_DENSE, linalg.aslinearoperator(M_DENSE), single:
        for got, want in (K + other, 1), (other + K, 1), (K - other, -1), (-(other - K), -1):
            assert isinstance(got, linalg.LinearOperator)
            assert_close(got @ X[:, 0], (K_DENSE + want * M_DENSE) @ X[:, 0], 1e-7)
    assert_close((M.to_scipy() @ K) @ X[:, 0], M_DENSE @ K_DENSE @ X[:, 0])


def test_bad_arithmetic(device):
    K = fem.matrix_free(MESH, STEEL, device=device)
    with pytest.raises(fem.InputError, match=r"shapes \(108, 108\) and \(3, 3\)"):
        K + np.eye(3)
    with pytest.raises(fem.InputError, match="finite"):
        np.nan * K
    with pytest.raises(fem.InputError, match="zero"):
        K / 0
    with pytest.raises(TypeError):
        K + 1


@both_operators
def test_scipys_solvers(device, make):
    K, M = stiffness_and_mass(make, device)
    A, A_dense, b = K + 300 * M, K_DENSE + 300 * M_DENSE, X[:, 0]
    for method in "cg", "cgs", "minres", "gmres", "lgmres", "gcrotmk", "bicg", "bicgstab", "qmr", "tfqmr":
        assert_close(getattr(linalg, method)(A, b, rtol=1e-11)[0], np.linalg.solve(A_dense, b), 1e-7)
    assert_close(linalg.cg(A, b * (1 + 1j), rtol=1e-11)[0], np.linalg.solve(A_dense, b) * (1 + 1j), 1e-8)

    want = dense.eigvalsh(K_DENSE, M_DENSE)
    inverse = linalg.aslinearoperator(np.linalg.inv(A_dense))
    assert_close(linalg.eigsh(K, 2, M)[0], want[-2:], 1e-9)
    assert_close(linalg.eigsh(K, 2, M, Minv=np.linalg.inv(M_DENSE))[0], want[-2:], 1e-9)
    shift = (want[20] + want[21]) / 2 - 1e-3
    shifted = linalg.aslinearoperator(np.linalg.inv(K_DENSE - shift * M_DENSE))
    assert_close(linalg.eigsh(K, 2, M, sigma=shift, OPinv=shifted)[0], want[20:22], 1e-9)
    assert_close(linalg.lobpcg(K, X, M, inverse, largest=False, tol=1e-4, maxiter=200)[0], want[:8], 1e-6)
    assert_close(linalg.expm_multiply(-K / 500, X, traceA=-K.diagonal().sum() / 500), dense.expm(-K_DENSE / 500) @ X)


@both_operators
def test_scipys_solvers_that_need_the_transpose(device, make):
    matrix = 6 * np.eye(24) + np.random.default_rng(0).standard_normal((24, 24))
    K = make(MESH, fem.ElementMatrix(matrix), device=device)
    A, b = hex8.given(MESH.points, MESH.cells, matrix, 1.0).toarray(), X[:, 0]
    for x in linalg.lsqr(K, b, atol=1e-13, btol=1e-13, iter_lim=999)[0], linalg.bicg(K, b, rtol=1e-12)[0]:
        assert_close(x, np.linalg.solve(A, b), 1e-9)
    assert_close(linalg.svds(K, 2, rng=0)[1], dense.svdvals(A)[1::-1], 1e-9)
    assert 0.5 < linalg.onenormest(K) / np.linalg.norm(A, 1) < 1 + 1e-9


def test_an_operator_is_freed_at_once(device):
    material, _ = model(MESH, "given")
    K = fem.matrix_free(MESH, material, device=device)
    K.T @ X[:, :2], (2 * K) @ X
    remains = [weakref.ref(operator.on_device) for operator in (K, K.T)]
    gc.disable()
    try:
        del K
        assert [remain() for remain in remains] == [None, None]
    finally:
        gc.enable()


def test_the_one_call_form_writes_into_out(device):
    for x in X[:, 0].copy(), X[:, 0].reshape(-1, 3), X:
        out = np.full_like(x, np.nan)
        assert fem.assemble_matvec(MESH, STEEL, x, out=out, device=device) is out
        assert_close(out.reshape(SIZE, -1), K_DENSE @ x.reshape(SIZE, -1))
    with pytest.raises(fem.InputError, match="overlaps"):
        fem.assemble_matvec(MESH, STEEL, out, out=out, device=device)
    with pytest.raises(fem.InputError, match="out has dtype float32"):
        fem.assemble_matvec(MESH, STEEL, X, out=X.astype("f4"), device=device)


@pytest.mark.parametrize("physics", ["elastic", "given"])
@pytest.mark.parametrize("shape", [(12, 3), (36,), (36, 5)])
def test_gradients_pass_through_products(device, physics, shape):
    torch = pytest.importorskip("torch")
    mesh = scrambled((2, 1, 1))
    material, reference = model(mesh, physics)
    K = fem.assemble(mesh, material, device=device) + fem.matrix_free(mesh, material, device=device)
    x = torch.tensor(np.random.default_rng(0).standard_normal(shape), device=device, requires_grad=True)
    for product in (lambda x: fem.assemble_matvec(mesh, material, x, device=device)), (K / 2).__matmul__:
        (gradient,) = torch.autograd.grad(product(x).sum(), x)
        want = reference.T @ np.ones(shape).reshape(36, -1)
        assert np.abs(gradient.cpu().numpy().reshape(36, -1) - want).max() < 1e-12 * abs(reference).max()
        assert torch.autograd.gradcheck(product, x, fast_mode=True, nondet_tol=1e-12)
        assert torch.autograd.gradgradcheck(lambda x, f=product: f(x) ** 2, x, fast_mode=True, nondet_tol=1e-9)


def test_gradients_from_the_left_and_with_out(device):
    torch = pytest.importorskip("torch")
    K = fem.matrix_free(MESH, STEEL, device=device)
    x = torch.tensor(X[:, 0], device=device, requires_grad=True)
    (x @ K @ x / 2).backward()
    assert_close(x.grad.cpu(), K_DENSE @ X[:, 0])
    for call in K.apply, lambda x, out: fem.assemble_matvec(MESH, STEEL, x, out=out, device=device):
        out = torch.empty_like(x)
        with pytest.raises(fem.InputError, match="passes none"):
            call(x, out)
        with torch.no_grad():
            assert_close(call(x, out).cpu(), K_DENSE @ X[:, 0])
    with pytest.raises(fem.InputError, match="would be lost"):
        x[0] * K


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("dtype", TOLERANCE)
def test_csr_for_pytorch_outlives_the_operator(device, dtype):
    torch = pytest.importorskip("torch")
    material, reference = model(MESH, "given")
    csr = fem.assemble(MESH, material, device=device, dtype=dtype).to_torch()
    fem.assemble(MESH, STEEL, device=device, dtype=dtype)  # which takes the memory that was freed
    assert (csr.layout, csr.dtype) == (torch.sparse_csr, getattr(torch, dtype))
    assert csr.device.type == torch.device(device).type
    torch.sparse_csr_tensor(csr.crow_indices(), csr.col_indices(), csr.values(), csr.shape, check_invariants=True)
    assert_close(csr.to_dense().cpu(), reference.toarray(), TOLERANCE[dtype])


def test_csr_for_cupy_needs_a_gpu():
    with pytest.raises(fem.InputError, match='device="cuda"'):
        fem.assemble(MESH, STEEL, device="cpu").to_cupy()


def test_csr_is_made_on_the_current_stream(gpu, cupy, torch):
    K, M = stiffness_and_mass(fem.assemble, gpu)
    with cupy.cuda.Stream(non_blocking=True):
        csr = (K + M).to_cupy()
        assert_close((csr @ cupy.asarray(X)).get(), (K_DENSE + M_DENSE) @ X)
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(50_000_000)
        csr = (K + M).to_torch()
        2 * K
        assert_close((csr @ torch.tensor(X, device="cuda")).cpu(), (K_DENSE + M_DENSE) @ X)


@each_form
@pytest.mark.parametrize("width", [2, 8])
def test_columns_and_sums_on_device_arrays(gpu, library, make, mesh, width):
    material, reference = model(mesh, "elastic")
    K = make(mesh, material, device=gpu)
    A = 3 * K - fem.matrix_free(mesh, material, device=gpu)
    with library.side_stream():
        x = library.send(X[:, :width].copy())
        inputs = [x] if hasattr(x, "copy_to_host") else [x, library.send(X[:, :width].T.copy()).T]
        for columns in inputs * 12:  # long enough for the launches to become graphs
            result = A @ (K @ columns)
            assert type(result) is type(x)
            assert_close(library.fetch(result), 2 * reference @ (reference @ X[:, :width]))
            assert_close(library.fetch(K.apply(columns, result)), reference @ X[:, :width])
        assert_close(library.fetch(library.send(X[:, 0].copy()) @ A), 2 * reference @ X[:, 0])


def test_a_sum_allocates_nothing_and_can_be_captured(gpu, torch, monkeypatch):
    K, M = stiffness_and_mass(fem.matrix_free, gpu)
    A, x = K - 900 * M, torch.tensor(X[:, 0], device="cuda")
    out, graph = torch.empty_like(x), torch.cuda.CUDAGraph()
    monkeypatch.setattr(A.device, "empty", None)
    gc.collect()
    with torch.cuda.graph(graph):
        A.apply(x, out)
    x *= 2
    graph.replay()
    assert_close(out.cpu(), 2 * (K_DENSE - 900 * M_DENSE) @ X[:, 0])
