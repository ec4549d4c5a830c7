"""Elasticity, mostly on 128^3 nodes, through the public calls on CuPy arrays."""

from functools import cache
from itertools import cycle

import numpy as np
import pytest

import bracket
import numba_fem as fem
from element_meshes import box_of
from numba_fem.runtime import cuda
from problems import MATERIAL, check, eight_columns, general, random_field, shuffled, turned, unused_copy, voxel
from targets import COPY

NODES = 128
both_precisions = pytest.mark.parametrize("dtype", ["float64", "float32"])


@pytest.fixture(scope="module")
def cupy(gpu):
    cupy = pytest.importorskip("cupy")
    yield cupy
    cusparse_matrix.cache_clear()
    cupy.get_default_memory_pool().free_all_blocks()


@pytest.fixture
def measure(measure, cupy):
    return lambda *args, **options: measure(*args, **{"wait": cupy.cuda.Device().synchronize, **options})


@cache
def named_mesh(name):
    if name == "hex20 beam":
        return box_of("hex20", (200, 20, 20), (10, 1, 1), shift=0.1)
    return bracket.bracket("2M") if name == "tet10 bracket" else general(NODES)


@cache
def scipy_matrix(name):
    return fem.assemble(named_mesh(name), MATERIAL, device="cuda").to_scipy().tocsr()


@cache
def cusparse_matrix(dtype):
    from cupyx.scipy.sparse import csr_matrix

    if dtype == "float32":
        double = cusparse_matrix("float64")
        return csr_matrix((double.data.astype(dtype), double.indices, double.indptr), shape=double.shape)
    return csr_matrix(scipy_matrix("general"))


def bytes_of_product(matrix, x):
    return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes + 2 * x.nbytes


def test_copy(measure, cupy):
    source = cupy.random.rand(2**27)
    target = cupy.empty_like(source)
    measure(COPY, lambda: cupy.copyto(target, source), calls=20, nbytes=2 * source.nbytes)


@both_precisions
def test_cusparse_product(measure, cupy, dtype):
    matrix, x = cusparse_matrix(dtype), cupy.asarray(random_field(NODES, dtype).ravel())
    measure(f"cuSPARSE CSR, {dtype}", lambda: matrix @ x, calls=20, nbytes=bytes_of_product(matrix, x))


@both_precisions
def test_stored_product(measure, cupy, dtype):
    stored, x = (
        fem.assemble(general(NODES), MATERIAL, device="cuda", dtype=dtype),
        cupy.asarray(random_field(NODES, dtype)),
    )
    check(stored @ x, cusparse_matrix(dtype) @ x.ravel())
    matrix = stored.on_device.matrix
    nbytes = matrix.values.nbytes + sum(array.nbytes for array in matrix.pattern) + 2 * x.nbytes
    measure(f"stored K @ x, {dtype}", lambda: stored @ x, calls=20, nbytes=nbytes)


@both_precisions
@pytest.mark.parametrize("form", ["general", "shuffled", "turned", "voxel"])
def test_matrix_free_product(measure, cupy, form, dtype):
    x = cupy.asarray(random_field(NODES, dtype))
    if form == "voxel":
        mesh = voxel(NODES)
        want, mesh_bytes = fem.assemble(mesh, MATERIAL, device="cuda", dtype=dtype) @ x, 0
    else:
        build = turned if form == "turned" else general
        mesh, order = shuffled(NODES) if form == "shuffled" else (build(NODES), slice(None))
        x, want = x[order], (cusparse_matrix(dtype) @ x.ravel()).reshape(-1, 3)[order]
        mesh_bytes = x.nbytes + mesh.cells.nbytes
    operator = fem.matrix_free(mesh, MATERIAL, device="cuda", dtype=dtype)
    check(operator @ x, want)
    inputs = cycle([x, x + 1, x + 2, x + 3])  # more than the card's cache holds
    measure(
        f"{form} matrix_free, {dtype}", lambda: operator @ next(inputs), calls=100, nbytes=2 * x.nbytes + mesh_bytes
    )


@pytest.mark.parametrize("product", ["cuSPARSE CSR", "matrix_free"])
@pytest.mark.parametrize("name", ["tet10 bracket", "hex20 beam"])
def test_product_of_quadratic_cells(measure, cupy, name, product):
    from cupyx.scipy.sparse import csr_matrix

    mesh, matrix = named_mesh(name), csr_matrix(scipy_matrix(name))
    x = cupy.asarray(np.random.default_rng(2).standard_normal(3 * mesh.node_count))
    operator, nbytes = matrix, bytes_of_product(matrix, x)
    if product == "matrix_free":
        operator, nbytes = fem.matrix_free(mesh, MATERIAL, device="cuda"), 3 * x.nbytes + mesh.cells.nbytes
        check(operator @ x, matrix @ x)
    inputs = cycle([x, x + 1, x + 2, x + 3])
    figure = measure(f"{name}, float64: {product}", lambda: operator @ next(inputs), calls=20, nbytes=nbytes)
    figure["unknowns"] = x.size


@pytest.mark.parametrize("way", ["8 products", "C order", "F order"])
@pytest.mark.parametrize("name", ["general", "tet10 bracket", "stored", "voxel"])
def test_eight_columns(measure, cupy, name, way):
    mesh = voxel(NODES) if name == "voxel" else named_mesh("general" if name == "stored" else name)
    operator = (fem.assemble if name == "stored" else fem.matrix_free)(mesh, MATERIAL, device="cuda")
    measure(f"8 columns, {name}: {way}", eight_columns(operator, way, cupy), calls=10)


def test_one_call_form(measure, cupy):
    """Beside the fastest product, where the extra look-up shows most."""
    mesh, x = voxel(NODES), cupy.asarray(random_field(NODES, "float32"))
    inputs = cycle([x, x + 1, x + 2, x + 3])
    measure("assemble_matvec, 128^3", lambda: fem.assemble_matvec(mesh, MATERIAL, next(inputs)), calls=100)


@pytest.mark.parametrize("name", ["matrix_free @ x", "assemble_matvec"])
def test_one_call_form_where_the_host_sets_the_pace(measure, cupy, name):
    mesh, x = voxel(4), cupy.asarray(random_field(4))
    operator = fem.matrix_free(mesh, MATERIAL, device="cuda")
    work = (lambda: operator @ x) if "@" in name else (lambda: fem.assemble_matvec(mesh, MATERIAL, x))
    measure(f"{name}, 4^3", work, calls=200, rounds=50)


@pytest.mark.parametrize("make", [fem.assemble, fem.matrix_free])
def test_set_up_on_a_new_mesh(measure, make):
    name = "assemble, pattern included" if make is fem.assemble else "general matrix_free, set-up"
    measure(
        name, lambda new: make(new, MATERIAL, device="cuda"), setup=lambda: (unused_copy(general(NODES)),), rounds=7
    )


def test_assembly_of_values(measure):
    measure("assemble, values alone", lambda: fem.assemble(general(NODES), MATERIAL, device="cuda"))


@pytest.mark.parametrize(
    ("arrays", "library", "form"),
    [
        *(("same arrays", library, general) for library in ("CuPy", "PyTorch", "Numba")),
        ("same arrays", "CuPy", voxel),
        ("new arrays", "CuPy", general),
        ("new arrays", "CuPy", voxel),
    ],
)
def test_host_cost(measure, cupy, arrays, library, form):
    """The time to queue a call: the card is idle when a round starts, and is not waited for."""
    if library == "PyTorch":
        torch = pytest.importorskip("torch")
    send = {"CuPy": cupy.asarray, "Numba": cuda.to_device, "PyTorch": lambda x: torch.tensor(x, device="cuda")}[library]
    operator, out = fem.matrix_free(form(4), MATERIAL, device="cuda"), send(random_field(4))
    inputs = cycle([send(random_field(4)) for _ in range(1 if arrays == "same arrays" else 100)])
    measure(
        f"host cost of apply, {arrays}, {form.__name__}, {library}",
        lambda: operator.apply(next(inputs), out),
        calls=200,
        rounds=50,
        setup=lambda: cupy.cuda.Device().synchronize() or (),
        wait=lambda: None,
    )
