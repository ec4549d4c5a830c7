"""The same problems in torch-fem, scikit-fem and pyamg."""

import sys
from contextlib import contextmanager
from importlib.util import find_spec
from unittest.mock import MagicMock, patch

import numpy as np
import pytest

import bracket
import nonlinear_problems as nonlinear
import numba_fem as fem
from solve_problems import POISSON, YOUNG


@contextmanager
def loaded_torch_fem():
    torch = pytest.importorskip("torch")
    if "pyvista" not in sys.modules and not find_spec("pyvista"):  # it is imported for plots only
        sys.modules["pyvista"] = sys.modules["pyvista.plotting"] = MagicMock()
    torch.set_default_dtype(torch.float64)
    try:
        pytest.importorskip("torchfem")
        yield
    finally:
        torch.set_default_dtype(torch.float32)
        torch.cuda.empty_cache()


def _on_torch_fem(mesh):
    """The mesh on the GPU."""
    import torch

    return torch.tensor(mesh.points, device="cuda"), torch.tensor(mesh.cells, dtype=torch.int64, device="cuda")


def _solved(model):
    """Jacobi is torch-fem's only choice on a GPU without AmgX."""
    return model.solve(stol=1e-8, method="cg", preconditioner="jacobi", rtol=1e-6)[0].cpu().numpy()


def in_torch_fem(problem):
    """A function that solves on the GPU, from a mesh that is already there."""
    nodes, cells = _on_torch_fem(problem.mesh)
    import torch
    from torchfem import Solid
    from torchfem.materials import IsotropicElasticity3D

    young = torch.tensor(problem.young, device="cuda")

    def solve():
        with torch.device("cuda"):
            material = IsotropicElasticity3D(E=1.0 if young.ndim else problem.young, nu=problem.poisson)
            if young.ndim:
                material = material.vectorize(len(cells))
                material.C = young[:, None, None, None, None] * material.C
            model, end = Solid(nodes, cells, material), nodes[:, 0] == problem.length
            model.constraints[nodes[:, 0] == 0, :] = True
            if problem.stretch is None:
                model.forces[end, 2] = -1 / int(end.sum())
            else:
                model.constraints[end, 0], model.displacements[end, 0] = True, problem.stretch
            return _solved(model)

    return solve


def bracket_in_torch_fem(mesh):
    nodes, cells = _on_torch_fem(mesh)
    import torch
    from torchfem import Solid
    from torchfem.materials import IsotropicElasticity3D

    held, loaded = (torch.tensor(mesh.nodes(name), dtype=torch.int64, device="cuda") for name in ("bolts", "top"))

    def solve():
        with torch.device("cuda"):
            model = Solid(nodes, cells, IsotropicElasticity3D(E=bracket.YOUNG, nu=bracket.POISSON))
            model.constraints[held, :], model.forces[loaded, 0] = True, bracket.FORCE / len(loaded)
            return _solved(model)

    return solve


def cube_in_torch_fem(cube, nodes, device):
    """A function that solves a nonlinear `Cube`, and gives its reaction.

    Its linear solves stop at 1e-4, which suits it best. On a fine mesh it fails from its own first guess, which has the
    whole pull in the last layer of cells. So it is given a uniform stretch in place of that, which its API cannot do.
    """
    import torch
    import torchfem
    from torchfem.materials import Hyperelastic3D, IsotropicPlasticity3D

    mesh = nonlinear.cube_mesh(nodes)
    points, cells = torch.tensor(mesh.points, device=device), torch.tensor(mesh.cells, dtype=torch.int64, device=device)
    is_clamped, is_pulled = points[:, 0] < 1e-9, points[:, 0] > 1 - 1e-9
    uniform = (points * torch.tensor([cube.pull / cube.increments, 0, 0], device=device)).ravel()
    newton = torchfem.base.newton_solve

    def from_uniform(residual, du, *others):
        return newton(residual, du if du.any() else uniform.clone(), *others)

    def energy(F, p):
        C = F.mT @ F
        log_J = torch.logdet(C) / 2
        return p[0] / 2 * (torch.trace(C) - 3) - p[0] * log_J + p[1] / 2 * log_J**2

    def material():
        if cube.nlgeom:
            return Hyperelastic3D(energy, [nonlinear.MU, nonlinear.LAM])
        first, slope = nonlinear.YIELD_STRESS, nonlinear.HARDENING
        return IsotropicPlasticity3D(nonlinear.YOUNG, nonlinear.POISSON, lambda q: first + slope * q, lambda q: slope)

    def solve():
        with torch.device(device), patch.object(torchfem.base, "newton_solve", from_uniform):
            model = torchfem.Solid(points, cells, material())
            model.constraints[is_clamped, :] = True
            model.constraints[is_pulled, 0], model.displacements[is_pulled, 0] = True, cube.pull
            stopping = {"max_iter": 25, "rtol": 1e-8, "atol": 1e-10, "stol": 1e-4}
            factors = torch.linspace(0, 1, cube.increments + 1)
            forces = model.solve(increments=factors, method="cg", preconditioner="jacobi", **stopping)[1]
            return forces[is_pulled, 0].sum().item()

    return solve


def pyamg_with_rigid_motions(problem):
    """A function that sets up and solves, from a block matrix that is already assembled and constrained."""
    import pyamg
    from scipy import sparse

    mesh, (x, y, z) = problem.mesh, problem.mesh.points.T
    matrix = fem.assemble(mesh, fem.Elastic(problem.young, problem.poisson), device="cpu").to_scipy()
    free, start = np.ones((mesh.node_count, 3)), np.zeros((mesh.node_count, 3))
    free[x == 0], free[x == problem.length, 0], start[x == problem.length, 0] = 0, 0, problem.stretch
    keep, forces = sparse.diags_array(free.ravel()), -free.ravel() * (matrix @ start.ravel())
    matrix = (keep @ matrix @ keep + sparse.diags_array((1 - free.ravel()) * matrix.diagonal())).tobsr((3, 3))
    turns = [np.cross(axis, np.column_stack([x, y, z])).ravel() for axis in np.eye(3)]
    motions = np.column_stack([np.tile(np.eye(3), (mesh.node_count, 1)), *turns])

    def solve():
        hierarchy = pyamg.smoothed_aggregation_solver(matrix.copy(), B=motions)
        return start + hierarchy.solve(forces, tol=1e-8, accel="cg").reshape(-1, 3)

    return solve


def sheet_in_scikit_fem(mesh):
    """Assembles a `Sheet` of plain cells, and solves it by CG with pyamg, which is told of the rigid motions."""
    import pyamg
    import skfem
    from skfem.models.elasticity import linear_elasticity

    x, y = mesh.points.T
    theirs = skfem.MeshQuad(mesh.points.T.copy(), mesh.cells.T.copy())
    basis = skfem.Basis(theirs, skfem.ElementVector(skfem.ElementQuad1()), intorder=3)
    matrix = linear_elasticity(YOUNG * POISSON / (1 - POISSON**2), YOUNG / (2 + 2 * POISSON)).assemble(basis)
    end = x == x.max()
    forces = np.outer(end, (0, -1 / end.sum())).ravel()
    matrix, forces, u, free = skfem.condense(matrix, forces, D=basis.nodal_dofs[:, x == 0].ravel())
    motions = np.column_stack([np.tile(np.eye(2), (len(x), 1)), np.column_stack([-y, x]).ravel()])
    hierarchy = pyamg.smoothed_aggregation_solver(matrix.tobsr((2, 2)), B=motions[free])
    u[free] = hierarchy.solve(forces, tol=1e-8, accel="cg")
    return u.reshape(-1, 2)
