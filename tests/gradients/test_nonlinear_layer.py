"""Gradients through a nonlinear solve: against differences, against `solve`, and against torch-fem."""

from unittest.mock import patch

import numpy as np
import pytest

import numba_fem as fem
import numba_nn as nn
from element_meshes import box_of
from numba_fem.analysis.adjoint.hyperelastic_newton import KeptNewton
from numba_fem.runtime import progress
from numba_fem.solvers.divergence import DIVERGES, Diverged
from numba_fem.solvers.newton import Newton
from numba_fem.tensor import ddot, det, eye, log, power, root, trace
from samples import assert_close
from solve_peers import loaded_torch_fem

torch = pytest.importorskip("torch")
from numba_fem.torch import Solve  # noqa: E402

BAR = box_of("hex8", (2, 1, 1), size=(2, 1, 1)).mapped(lambda X: X + 0.1 * X[:, :1] * X[:, [1, 2, 0]] * (2 - X[:, :1]))
END = BAR.nodes(x=2)
CLAMP = fem.Fixed(BAR.faces(x=0))
PULL = fem.Traction(BAR.faces(x=2), (1.5, 0.3, 0.1))
RUBBER = fem.NeoHookean(10, 0.3)


def energy(F, p):
    mu, lam = p
    return mu / 2 * (ddot(F, F) - 3) - mu * log(det(F)) + lam / 2 * log(det(F)) ** 2


def tensor(value, device="cpu"):
    return torch.tensor(value, dtype=torch.float64, device=str(device), requires_grad=True)


def layer_of(material, loads=(PULL,), supports=(CLAMP,), mesh=BAR, formulation="full", **options):
    return Solve(fem.Solver(mesh, material, supports, formulation=formulation, **{"device": "cpu"} | options), loads)


def network(activation=torch.nn.Softplus):
    torch.manual_seed(0)
    module = torch.nn.Sequential(
        torch.nn.Linear(2, 3), activation(), torch.nn.Linear(3, 2), activation(), torch.nn.Linear(2, 1, bias=False)
    ).double()
    with torch.no_grad():
        for linear in module[::2]:
            linear.weight.abs_().add_(0.5)
    return module


def neural(module, bulk):
    weights, biases = zip(*((linear.weight, linear.bias) for linear in module[::2]), strict=True)
    return fem.NeuralMaterial(nn.MLP(weights, biases, "softplus", dtype=np.float64, device="cpu"), bulk)


def gradcheck(solve, *values, device="cpu"):
    """By default settings, on two random sums each of the displacement, the stress and the reactions."""

    def sums(*inputs):
        result, random = solve(*inputs), torch.Generator().manual_seed(0)
        fields = result.displacement, result.gauss_stress, result.reaction
        weights = [torch.randn(2, one.numel(), generator=random, dtype=one.dtype).to(one.device) for one in fields]
        return tuple(its @ one.reshape(-1) for its, one in zip(weights, fields, strict=True))

    inputs = [tensor(np.asarray(value), device) for value in values]
    assert torch.autograd.gradcheck(sums, inputs)


def test_every_input_passes_gradcheck_under_a_follower_pressure_and_equations(device):
    linked = fem.Equation([(END[0], "x", 1), (BAR.nodes(x=0)[0], "y", -2), (END[1], "z", 0.5)], 0.01)
    supports = [CLAMP, linked, fem.Roller(END[2:], (1, 0, 1), 0.1), fem.Spring(END, 0.2)]
    layer = layer_of(RUBBER, [fem.Pressure(BAR.faces(x=2), -1)], supports, device=device)
    forces, moved = np.random.default_rng(0).uniform(0.02, 0.05, (2, *BAR.points.shape))

    def solve(young, poisson, forces, prescribed):
        return layer.solve(young=young, poisson=poisson, forces=forces, prescribed=prescribed)

    gradcheck(solve, [9, 12], 0.35, forces, moved, device=device)


@pytest.mark.parametrize(
    ("material", "parameters", "options"),
    [
        (fem.Hyperelastic(energy, [1, 1]), [[3, 4], [5, 6]], {}),
        (fem.Ogden([2, 1], [1.5, -2], 10), [2, 1, 1.7, -2, 12], {}),
        (fem.NeoHookean(10, 0.48), [11, 0.47], {"formulation": "auto"}),  # modes, and a pressure whose modulus changes
    ],
    ids=["per cell", "Ogden", "mixed"],
)
def test_parameters_pass_gradcheck(material, parameters, options, device):
    layer = layer_of(material, device=device, **options)
    gradcheck(lambda p: layer.solve(parameters=p), parameters, device=device)


def stretches(F, p):
    J = det(F)
    return 2 * p[0] / p[1] ** 2 * (trace(power(F.T @ F * J ** (-2 / 3), p[1] / 2)) - 3) + p[2] / 2 * (J - 1) ** 2


def implicit(F, p):
    J = det(F)
    x = root(lambda x: x**3 + p[1] * x - ddot(F, F) * J ** (-2 / 3), 0, 10)
    return 10 * p[0] * x + p[2] / 2 * (J - 1) ** 2


@pytest.mark.parametrize(
    ("law", "parameters"),
    [(implicit, [[3, 4], [1.5, 2], [300, 200]]), pytest.param(stretches, [3, 1.5, 300], marks=pytest.mark.slow)],
)
def test_mixed_cells_have_gradients_by_parameters_that_pass_through_a_loop(law, parameters, device):
    layer = layer_of(fem.Hyperelastic(law, [3, 1.5, 300]), formulation="auto", device=device)
    gradcheck(lambda p: layer.solve(parameters=p), parameters, device=device)


def unsymmetric(strain, state, p):
    return 2 * p.mu * strain + 5 * trace(strain) * eye() + p.coupling * strain * trace(strain), state


@pytest.mark.slow
@pytest.mark.parametrize("case", ["heated", "update", "one point", "sheet", "turning"])
def test_other_laws_cells_and_supports_pass_gradcheck(case, device):
    sheet = box_of("quad4", (2, 2), shift=0.2)
    names, values = ("young", "poisson"), (11, 0.33)
    if case == "heated":
        loads = [PULL, fem.ThermalStrain(5)]
        layer = layer_of(fem.Elastic(10, 0.3, expansion=0.01), loads, nlgeom=True, device=device)
    elif case == "update":  # which is symmetric as the Solver has it
        names, values = ("mu", "coupling"), (3, 8)
        layer = layer_of(fem.UserMaterial(unsymmetric, {"mu": 3, "coupling": 0}), device=device)
    elif case == "one point":
        layer = layer_of(
            RUBBER,
            formulation="reduced",
            mesh=(cube := fem.box((2, 2, 2), (2, 1, 1))),
            device=device,
            supports=[fem.Fixed("xmin")],
            loads=[fem.Traction(cube.faces(x=2), (1, 0.1, 0))],
        )
    elif case == "sheet":
        held, pull = [fem.Fixed(sheet.faces(x=0))], [fem.Traction(sheet.faces(x=1), (2, 0.5))]
        layer = layer_of(fem.PlaneStress(RUBBER, 0.3), pull, held, sheet, device=device)
    else:
        twist = fem.RemoteSupport(BAR.faces(x=2), (2.5, 0.5, 0.5), rx=0.4, z=0.3, rigid=True)
        layer = layer_of(RUBBER, supports=[CLAMP, twist], device=device)
    gradcheck(lambda *its: layer.solve(parameters=dict(zip(names, its, strict=True))), *values, device=device)


@pytest.mark.parametrize(("formulation", "bulk"), [("full", 10), pytest.param("auto", 200, marks=pytest.mark.slow)])
def test_a_networks_weights_pass_gradcheck(formulation, bulk, device):
    material = neural(network(), bulk)
    layer = layer_of(material, formulation=formulation, device=device)
    flat = np.concatenate(material.weights, axis=None)
    gradcheck(lambda *its: layer.solve(parameters={"weights": its[0], "bulk": its[1]}), flat, bulk, device=device)


def test_weights_come_as_a_module_a_list_or_a_flat_tensor_and_go_back_into_a_material():
    module = network()
    material = neural(module, 10)
    layer = layer_of(material)
    with torch.no_grad():
        module[0].weight *= 1.5
    expected = fem.solve(BAR, material.with_weights(module), [CLAMP, PULL], formulation="full", device="cpu")
    own = list(module.parameters())

    def flat():
        return torch.cat([*(one.reshape(-1) for one in own), torch.zeros(1)])

    gradients = []
    for weights in module, own, module.parameters(), flat():
        u = layer(parameters=weights)
        assert_close(u.detach().numpy(), expected.displacement, 1e-7)
        gradients.append(torch.cat([one.reshape(-1) for one in torch.autograd.grad(u.square().sum(), own)]).numpy())
    assert_close(np.array(gradients), np.array([gradients[0]] * 4), 1e-9)
    assert_close(material.with_weights(flat()).weights[0], own[0].detach().numpy(), 0)


class Wrapped(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.inner = network()
        self.function = function

    def forward(self, x):
        return self.function(self.inner, x)


def test_a_module_must_be_the_function_that_the_materials_network_is():
    material = neural(network(), 10)
    layer = layer_of(material)
    for take in material.with_weights, lambda module: layer(parameters=module):
        for other in (
            network(torch.nn.Tanh),
            Wrapped(lambda inner, x: 2 * inner(x)),
            Wrapped(lambda inner, x: inner(x.flip(-1))),
            Wrapped(lambda inner, x: inner(x) + x[:, :1] - x[:, 1:]),
        ):
            with pytest.raises(fem.InputError, match="give both the same activations"):
                take(other)
        with pytest.raises(fem.InputError, match="must give the energy for rows"):
            take(Wrapped(lambda inner, F: inner(F.det())))

    expected = layer().numpy()
    for same in (
        Wrapped(lambda inner, x: inner(x) - inner(0 * x)).float(),
        torch.nn.ModuleList(network()),
        torch.nn.ParameterList(network().parameters()),
    ):
        with torch.inference_mode():
            assert_close(material.with_weights(same).weights[0], material.weights[0], 1e-6)
        assert_close(layer(parameters=same).detach().numpy(), expected, 1e-5)


def test_the_results_are_those_of_solve_whatever_the_parameters():
    """The third has a stress at rest, which the Solver's has not."""

    def prestressed(F, p):
        return energy(F, p[:2]) + p[2] * log(det(F))

    layer = layer_of(fem.Hyperelastic(prestressed, [3, 5, 0]), loads=[])
    with pytest.warns(match="has a stress at F = I"):
        expected = fem.solve(BAR, fem.Hyperelastic(prestressed, [4, 6, 0.5]), [CLAMP], formulation="full", device="cpu")
    result = layer.solve(parameters=[4, 6, 0.5])
    for field in "displacement", "gauss_stress", "reaction":
        assert_close(getattr(result, field).numpy(), getattr(expected, field), 1e-7)


@pytest.mark.slow
def test_cells_become_mixed_as_they_do_in_solve():
    layer = layer_of(RUBBER, formulation="auto")
    for poisson in 0.49, [0.3, 0.48], 0.3:
        expected = fem.solve(BAR, fem.NeoHookean(10, poisson), [CLAMP, PULL], device="cpu")
        assert_close(layer(poisson=poisson).numpy(), expected.displacement, 1e-7)


def test_each_set_takes_its_own_parameters_even_if_they_start_equal():
    mesh = fem.Mesh(BAR.points, BAR.cells, cell_sets={"near": [0], "far": [1]})
    supports, loads = [fem.Fixed(mesh.faces(x=0))], [fem.Traction(mesh.faces(x=2), (1, 0, 0))]
    for far in RUBBER, fem.NeoHookean(20, 0.2):
        layer = layer_of({"near": RUBBER, "far": far}, loads, supports, mesh)
        young, by_cell = tensor(15.0), tensor([10.0, 15.0])
        layer(parameters={"far": {"young": young}})[END].sum().backward()
        layer(young=by_cell)[END].sum().backward()
        assert young.grad == pytest.approx(by_cell.grad[1].item(), 1e-9)
        assert young.grad < 0


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
def test_solves_share_a_graph_and_a_backward_pass_repeats_its_bits(preconditioner):
    mesh = fem.box((6, 3, 3), (2, 1, 1))
    loads = [fem.Pressure("zmax", 0.1), fem.Traction("xmax", (1, 0, 0))]
    layer = layer_of(RUBBER, loads, [fem.Fixed("xmin")], mesh, preconditioner=preconditioner)
    young = tensor(10.0)
    alone = [torch.autograd.grad(layer.solve(young=young * share).stress.square().sum(), young)[0] for share in (1, 3)]
    compiled = progress._compiling.kernels
    both = sum(layer.solve(young=young * share).stress.square().sum() for share in (1, 3))
    first, second = (torch.autograd.grad(both, young, retain_graph=True)[0] for _ in range(2))
    assert first == second
    assert first.item() == pytest.approx(sum(alone).item(), 1e-8)
    assert progress._compiling.kernels == compiled


def test_a_solve_starts_from_an_earlier_one_only_where_that_leads_to_the_same_branch():
    """A column past its buckling load bends the way of a small side force."""
    mesh = fem.box((6, 1, 1), (6, 0.5, 1))
    layer = layer_of(RUBBER, [], [fem.Fixed("xmin")], mesh)
    tip = mesh.nodes(x=6)

    def sway(along, across, young=10):
        forces = np.zeros(mesh.points.shape)
        forces[tip] = along / 4, across / 4, 0
        return layer(young=young, forces=forces)[tip, 1].mean().item()

    with patch.object(KeptNewton, "_solve_from_rest", autospec=True, side_effect=KeptNewton._solve_from_rest) as spy:
        for young in 10, 10.5, 11:
            sway(0.01, 0.001, young)
            sway(0.1, 0.001, young)
        assert spy.call_count == 2
    assert sway(-0.024, 5e-4) > 1
    assert sway(-0.024, -5e-4) < -1


@pytest.mark.slow
def test_a_law_with_more_noise_than_rounding_converges_by_default():
    def noisy(strain, state, p):
        stress = 2 * p[0] * strain + 5 * trace(strain) * eye()
        return stress + 1e-11 * (np.floor(1e15 * trace(strain)) - 2 * np.floor(5e14 * trace(strain))) * eye(), state

    material = fem.UserMaterial(noisy, [3])
    expected = fem.solve(BAR, material, [CLAMP, PULL], formulation="full", device="cpu")
    assert_close(layer_of(material)().numpy(), expected.displacement, 1e-7)


def test_the_gradients_are_those_of_torch_fem():
    pytest.importorskip("torchfem")

    def psi(F, p):
        return p[0] / 2 * ((F * F).sum() - 3) - p[0] * torch.logdet(F) + p[1] / 2 * torch.logdet(F) ** 2

    forces = np.zeros(BAR.points.shape)
    forces[END] = 0.4, 0.05, 0.02
    weights = torch.tensor(np.random.default_rng(0).normal(size=forces.shape))
    ours, theirs = tensor([3.0, 5.0]), tensor([3.0, 5.0])
    (layer_of(fem.Hyperelastic(energy, [1, 1]), [])(parameters=ours, forces=forces) * weights).sum().backward()

    with loaded_torch_fem():
        from torchfem import Solid
        from torchfem.materials import Hyperelastic3D

        peer = Solid(torch.tensor(BAR.points), torch.tensor(BAR.cells).long(), Hyperelastic3D(psi, theirs))
        peer.constraints[BAR.nodes(x=0)] = True
        peer.forces = torch.tensor(forces)
        increments = torch.linspace(0, 1, 4)
        u = peer.solve(increments, rtol=1e-12, atol=1e-12, differentiable_parameters=theirs)[0]
        (u * weights).sum().backward()
    assert_close(ours.grad.numpy(), theirs.grad.numpy(), 1e-7)


def test_what_has_no_gradient_or_no_meaning_is_refused():
    layer, written = layer_of(RUBBER), layer_of(fem.Hyperelastic(energy, [3, 5]))
    with_network = layer_of(neural(network(), 10))
    sheet = box_of("quad4", (2, 2), shift=0.2)
    on_edge = [fem.Pressure(sheet.faces(x=1), 1)], [fem.Fixed(sheet.faces(x=0))], sheet
    for call, message in [
        (lambda: layer_of(fem.Plastic(10, 0.3, 1)), "through a law with history, and Plastic"),
        (lambda: layer_of(fem.PlaneStress(RUBBER), *on_edge), "Pressure in PlaneStress"),
        (lambda: layer_of(RUBBER, [fem.RemoteLoad(BAR.faces(x=2), force=(0, 1, 0))]), "through this RemoteLoad at"),
        (lambda: layer(points=BAR.points), "no gradient by the points"),
        (lambda: layer(conductivity=1), "takes young=, poisson= and parameters="),
        (lambda: layer(young=1, parameters={"young": 2}), "given twice"),
        (lambda: layer(poisson=0.5), "poisson must be above -1 and below 0.5"),
        (lambda: layer(parameters={"mu": 2}), r"has only \['young', 'poisson'\]"),
        (lambda: layer.solve().compliance, "no compliance"),
        (lambda: written(young=1), "which takes parameters="),
        (lambda: written(parameters=torch.ones(3)), "must have 2 entries"),
        (lambda: written(parameters=[1, np.ones(5)]), "one value per cell"),
        (lambda: written(parameters=[1, np.nan]), "finite"),
        (lambda: written(parameters=[[3, -1], 5]), "unstable at rest in cell 1: its shear modulus"),
        (lambda: written(parameters=network()), "a module gives the weights of a NeuralMaterial"),
        (lambda: with_network(parameters=network()[2:]), "must have the mlp's shapes"),
    ]:
        with pytest.raises(fem.InputError, match=message):
            call()


def test_a_layer_warns_once_of_instability():
    layer = layer_of(
        RUBBER, [fem.Traction("xmax", (-0.05, 0, 0))], [fem.Fixed("xmin")], fem.box((6, 1, 1), (6, 0.5, 1))
    )
    with pytest.warns(match="passed a buckling load.*A coarse mesh") as warned:
        for young in 9, 10, 11:
            layer(young=young)
    assert len(warned) == 1


def test_the_advice_after_a_failure_fits_the_model_and_the_call():
    def diverging(newton, loads_at, time, guess):
        newton.evaluate(loads_at(time).action)
        raise Diverged(DIVERGES)

    def message(call):
        with pytest.raises(fem.ConvergenceError) as caught:
            call()
        return str(caught.value)

    pulled, moved = fem.Traction(BAR.faces(x=2), (1, 0, 0)), fem.Fixed(END, x=2000)
    options = {"formulation": "full", "device": "cpu"}
    solver = fem.Solver(BAR, RUBBER, [CLAMP], **options)
    with patch.object(Newton, "solve", autospec=True, side_effect=diverging):
        assert message(lambda: fem.solve(BAR, RUBBER, [CLAMP, pulled], **options)).endswith("arc_length=True")
        for call in lambda: solver.solve([pulled]), Solve(solver, [pulled]):
            assert message(call).endswith("can carry: prescribe a displacement")
        for call in lambda: fem.solve(BAR, RUBBER, [CLAMP, moved], **options), layer_of(RUBBER, [], [CLAMP, moved]):
            assert message(call).endswith(
                "Smaller increments do not help. A support is to move by 2e+03, which is 1e+03 times the mesh's size: "
                "check the units"
            )


@pytest.mark.slow
def test_a_layer_gives_up_an_unstable_path_that_it_would_never_finish():
    def gent(F, p):
        J = det(F)
        return -10 * p[0] * log(1 - (J ** (-2 / 3) * ddot(F, F) - 3) / 20) + p[1] / 2 * (J - 1) ** 2

    supports = [fem.Fixed("xmin"), fem.Fixed("xmax", x=1000, y=0, z=0)]
    layer = layer_of(fem.Hyperelastic(gent, [1, 1000]), [], supports, fem.box((4, 2, 2), (2, 1, 1)), "auto")
    with pytest.warns(match="unstable"), pytest.raises(fem.ConvergenceError, match=r"tiny increments.*check the units"):
        layer()


def test_a_layer_serves_on_after_a_load_that_it_cannot_carry():
    layer = layer_of(RUBBER)
    young = tensor(10.0)
    u = layer(young=young)
    (before,) = torch.autograd.grad(u.sum(), young, retain_graph=True)
    with pytest.raises(fem.ConvergenceError, match="no convergence beyond"):
        layer_of(RUBBER, [], [CLAMP, fem.Fixed(END, x=-3, y=0, z=0)])()
    with pytest.raises(fem.ConvergenceError, match="no convergence beyond"):
        layer(prescribed=1e3 * np.random.default_rng(0).normal(size=BAR.points.shape))
    assert torch.autograd.grad(u.sum(), young)[0] == before
    assert_close(layer(young=young).detach().numpy(), u.detach().numpy(), 1e-10)
