"""Elasticity in float64 on two threads."""

import numpy as np
import pytest
import skfem
from skfem.models.elasticity import lame_parameters, linear_elasticity

import numba_fem as fem
from problems import MATERIAL, check, eight_columns, general, random_field, shuffled, unused_copy, voxel

PRODUCT_NODES, ASSEMBLY_NODES = 50, 30
pytestmark = pytest.mark.usefixtures("two_threads")


def scipy_matrix(mesh):
    return fem.assemble(mesh, MATERIAL, device="cpu").to_scipy()


def test_scipy_product(measure):
    matrix, x = scipy_matrix(general(PRODUCT_NODES)), random_field(PRODUCT_NODES).ravel()
    measure("SciPy CSR", lambda: matrix @ x, calls=3)


@pytest.mark.parametrize("name", ["general matrix_free", "shuffled matrix_free", "voxel matrix_free", "stored K @ x"])
def test_product(measure, name):
    build = {"voxel": voxel, "shuffled": lambda nodes: shuffled(nodes)[0]}.get(name.split()[0], general)
    mesh, x = build(PRODUCT_NODES), random_field(PRODUCT_NODES)
    operator = (fem.assemble if name.startswith("stored") else fem.matrix_free)(mesh, MATERIAL, device="cpu")
    check(operator @ x, scipy_matrix(mesh) @ x.ravel())
    measure(name, lambda: operator @ x, calls=10)


@pytest.mark.parametrize("way", ["8 products", "C order"])
@pytest.mark.parametrize("name", ["general", "stored", "voxel"])
def test_eight_columns(measure, name, way):
    mesh = (voxel if name == "voxel" else general)(PRODUCT_NODES)
    operator = (fem.assemble if name == "stored" else fem.matrix_free)(mesh, MATERIAL, device="cpu")
    measure(f"8 columns, {name}: {way}", eight_columns(operator, way, np), calls=2)


def test_scikit_fem_assembly(measure):
    mesh, matrices = general(ASSEMBLY_NODES), []
    theirs = skfem.MeshHex(mesh.points.T.copy(), mesh.cells[:, [6, 5, 7, 2, 4, 1, 3, 0]].T.copy())
    form = linear_elasticity(*lame_parameters(MATERIAL.young, MATERIAL.poisson))

    def assemble():
        matrices.append(form.assemble(skfem.Basis(theirs, skfem.ElementVector(skfem.ElementHex1()), intorder=3)))

    measure("scikit-fem", assemble, rounds=3, warmup=0)
    x = random_field(ASSEMBLY_NODES).ravel()
    check(scipy_matrix(mesh) @ x, matrices[0] @ x)


def test_assembly(measure):
    mesh = general(ASSEMBLY_NODES)
    measure("assemble", lambda new: fem.assemble(new, MATERIAL, device="cpu"), setup=lambda: (unused_copy(mesh),))
