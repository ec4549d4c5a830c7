"""Forward and backward passes through a solve, for the gradient by each cell's modulus or a network's weights."""

from itertools import cycle

import numpy as np
import pytest

import numba_fem as fem
import numba_nn as nn
import solve_problems
from numba_fem.runtime import get_device
from samples import assert_close
from solve_problems import POISSON, YOUNG, in_form

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.usefixtures("gpu")

TRAINING_STEPS = 200
NEURAL_STEPS = 40


def moduli(mesh, count=1):
    """Unrelated fields, so that no preconditioner serves two of them."""
    fields = YOUNG * np.random.default_rng(0).uniform(0.5, 1.5, (count, mesh.cell_count))
    return list(torch.tensor(fields, device="cuda"))


def our_layer(problem, mesh):
    supports = [fem.Fixed(mesh.faces(x=0)), fem.Fixed(mesh.faces(x=1), x=problem.stretch)]
    solver = fem.Solver(mesh, fem.Elastic(YOUNG, POISSON), supports, formulation="full", device="cuda")
    layer = fem.torch.Solve(solver)
    return lambda young: layer(young=young)


def torch_fem_layer(problem, nodes, cells):
    from torchfem import Solid
    from torchfem.materials import IsotropicElasticity3D

    with torch.device("cuda"):
        model = Solid(nodes, cells, IsotropicElasticity3D(E=1.0, nu=POISSON))
    unit_stiffness, end = model.material.C, nodes[:, 0] == 1
    model.constraints[nodes[:, 0] == 0, :] = True
    model.constraints[end, 0], model.displacements[end, 0] = True, problem.stretch

    def solve(young):
        with torch.device("cuda"):
            model.material.C = young[:, None, None, None, None] * unit_stiffness
            options = {"stol": 1e-8, "rtol": 1e-6, "method": "cg", "preconditioner": "jacobi"}
            return model.solve(differentiable_parameters=young, **options)[0]

    return solve


def gradient(layer, young):
    young = young.clone().requires_grad_()
    layer(young).square().sum().backward()
    torch.cuda.synchronize()
    return young.grad


def measure_cube(measure, name, step, make_layer, new_mesh, rounds):
    """The peak has PyTorch's tensors and our own arrays."""
    problem = in_form(solve_problems.cube, "general")
    fields, pool = cycle(moduli(problem.mesh, 2)), get_device("cuda").pool
    torch.cuda.reset_peak_memory_stats()
    pool.take_peak()
    before = pool.bytes_in_use() + torch.cuda.memory_allocated()
    if step == "with set-up":
        figure = measure(
            name, lambda *mesh: gradient(make_layer(problem, *mesh), next(fields)), setup=new_mesh, rounds=rounds
        )
    else:
        layer = make_layer(problem, *new_mesh())
        figure = measure(name, lambda: gradient(layer, next(fields)), rounds=rounds)
    figure["peak_bytes"] = pool.take_peak() + torch.cuda.max_memory_allocated() - before
    figure["unknowns"] = 3 * problem.mesh.node_count


@pytest.mark.parametrize("step", ["with set-up", "with new moduli"])
def test_cube(measure, step):
    problem = in_form(solve_problems.cube, "general")
    measure_cube(measure, f"general cube, {step}", step, our_layer, lambda: (problem.unused_mesh(),), rounds=7)


@pytest.mark.unrehearsed
@pytest.mark.parametrize("step", ["with set-up", "with new moduli"])
def test_cube_in_torch_fem(measure, torch_fem, step):
    problem = in_form(solve_problems.cube, "general")
    mesh, (young,) = problem.mesh, moduli(problem.mesh)
    on_gpu = torch.tensor(mesh.points, device="cuda"), torch.tensor(mesh.cells, dtype=torch.int64, device="cuda")
    theirs = gradient(torch_fem_layer(problem, *on_gpu), young).cpu()
    assert_close(gradient(our_layer(problem, problem.unused_mesh()), young).cpu(), theirs, 1e-4)
    measure_cube(measure, f"general cube, {step}: torch-fem", step, torch_fem_layer, lambda: on_gpu, rounds=3)


def fit(predict, measured, optimiser, steps):
    losses = []
    for _ in range(steps):
        optimiser.zero_grad()
        loss = (predict() - measured).square().sum()
        loss.backward()
        optimiser.step()
        losses.append(loss.detach())
    assert losses[-1] < 0.05 * losses[0]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("form", ["voxel", "general"])
def test_training_step(measure, form, dtype):
    """Adam finds a stiff inclusion from the displacements. The mean step counts, so the new preconditioners do too."""
    mesh, real = in_form(solve_problems.cube, form, 14).mesh, getattr(torch, dtype)
    solver = fem.Solver(mesh, fem.Elastic(YOUNG, POISSON), [fem.Fixed(mesh.faces(x=0))], device="cuda")
    layer = fem.torch.Solve(solver, [fem.Force(mesh.faces(x=1), (1, 0, -0.2))])
    is_inside = np.linalg.norm(mesh.cell_centers - 0.5, axis=1) < 0.3
    measured = layer(young=torch.tensor(np.where(is_inside, 3 * YOUNG, YOUNG), dtype=real, device="cuda"))

    def train():
        exponent = torch.zeros(mesh.cell_count, dtype=real, device="cuda", requires_grad=True)
        optimiser = torch.optim.Adam([exponent], lr=0.01, eps=1e-20)
        fit(lambda: layer(young=YOUNG * exponent.exp()), measured, optimiser, TRAINING_STEPS)

    figure = measure(f"training step, {form}, {dtype}", train, each=TRAINING_STEPS, rounds=3)
    figure["unknowns"] = 3 * mesh.node_count


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_neural_training_step(measure, dtype):
    """Adam fits a network to the displacements of a rubber cube under a pull that stretches it by a quarter."""
    mesh, real = in_form(solve_problems.cube, "general", 14).mesh, getattr(torch, dtype)
    supports, loads = [fem.Fixed(mesh.faces(x=0))], [fem.Traction(mesh.faces(x=1), (1, 0, -0.1))]
    rng = np.random.default_rng(0)
    matrices = [rng.uniform(0, most, shape) for shape, most in [((16, 2), 1), ((16, 16), 0.15), ((1, 16), 0.2)]]
    material = fem.NeuralMaterial(nn.MLP(matrices, activation="softplus", device="cpu"), bulk=5)
    layer = fem.torch.Solve(fem.Solver(mesh, material, supports, device="cuda"), loads)
    measured = layer(parameters=[torch.tensor(1.1 * array, dtype=real, device="cuda") for array in material.weights])

    def train():
        weights = [torch.tensor(array, dtype=real, device="cuda", requires_grad=True) for array in material.weights]
        fit(lambda: layer(parameters=weights), measured, torch.optim.Adam(weights, lr=3e-4), NEURAL_STEPS)

    figure = measure(f"training step, neural material, {dtype}", train, each=NEURAL_STEPS, rounds=3)
    figure["unknowns"] = 3 * mesh.node_count
