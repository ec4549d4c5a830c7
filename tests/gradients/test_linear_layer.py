"""`Solve` on linear models: its values against a Solver's, and its gradients against differences and torch-fem."""

import weakref
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch

import numba_fem as fem
from element_meshes import box_of
from layers import CASES, SLOW_CASES, solid, tensors
from numba_fem.linalg.multigrid import algebraic
from numba_fem.torch import Solve
from samples import assert_close
from solve_peers import loaded_torch_fem

every_case = pytest.mark.parametrize(
    "make",
    [
        *(pytest.param(make, id=name) for name, make in CASES.items()),
        *(pytest.param(make, id=name, marks=pytest.mark.slow) for name, make in SLOW_CASES.items()),
    ],
)


def outputs_of(case):
    fluxes = ("heat_flux", "gauss_heat_flux") if "conductivity" in case.properties else ("von_mises", "gauss_stress")
    return "solution", "reaction", "compliance", *fluxes


def on_host(tensor):
    return tensor.detach().cpu().numpy()


@every_case
def test_it_gives_what_a_solver_gives(make, device):
    case = make()
    values = case.values()
    values.pop("points", None)
    found = case.layer(device, 1e-11).solve(**tensors(values, device))

    solver = case.solver()
    solver.update(case.material(*(values[name] for name in case.properties)))
    held, every = case.supports[0].where.nodes, np.arange(case.mesh.node_count)
    if "conductivity" in values:
        changes = [fem.Temperature(held, values["prescribed"][held]), fem.HeatFlow(every, values["forces"])]
    else:
        moved = dict(zip("xyz", values["prescribed"][held].T, strict=False))
        changes = [fem.Fixed(held, **moved), fem.Force(every, values["forces"])]
    expected = solver.solve([*case.loads, *changes], 1e-11)
    for name in "solution", "reaction", "compliance", outputs_of(case)[-1]:
        assert_close(on_host(getattr(found, name)), getattr(expected, name), 1e-8)


@pytest.mark.parametrize("name", ["hex8", "raised tet4", "mixed plane stress", "ring", "heat"])
def test_points_give_the_results_of_the_mesh_that_has_them(name, device):
    case = CASES[name]()
    points = case.values()["points"]
    found = case.layer(device).solve(points=torch.tensor(points, device=device))
    expected = case._replace(mesh=case.mesh.mapped(lambda _: points)).solver().solve(case.loads)
    for output in outputs_of(case):
        assert_close(on_host(getattr(found, output)), getattr(expected, output), 1e-9)


@every_case
def test_each_result_has_its_gradient_by_each_input(make, device):
    case = make()
    layer, values, rng = case.layer(device, 1e-13), case.values(), np.random.default_rng(1)
    inputs = tensors(values, device)
    result = layer.solve(**inputs)
    weights = {name: rng.standard_normal(getattr(result, name).shape) for name in outputs_of(case)}

    def numbers(result):
        return [(getattr(result, name) * torch.tensor(its, device=device)).sum() for name, its in weights.items()]

    gradients = [torch.autograd.grad(one, [*inputs.values()], retain_graph=True) for one in numbers(result)]
    for place, (name, value) in enumerate(values.items()):
        step = 1e-6 * rng.standard_normal(value.shape)
        ahead, behind = (
            np.array([float(one) for one in numbers(layer.solve(**values | {name: value + sign * step}))])
            for sign in (1, -1)
        )
        slopes = np.array([on_host(of_output[place]) * step for of_output in gradients]).reshape(len(gradients), -1)
        errors = np.abs((ahead - behind) / 2 - slopes.sum(axis=1)) / np.abs(slopes).sum(axis=1)
        assert errors.max() < 1e-5, (name, errors)


@pytest.mark.parametrize("preconditioner", ["auto", "multigrid"])
@pytest.mark.parametrize(
    ("model", "name"),
    [*(("hex8", name) for name in ("young", "poisson", "forces", "prescribed", "points")), ("heat", "conductivity")],
)
def test_gradcheck_passes_with_its_defaults(model, name, preconditioner, device):
    case = CASES[model]()
    layer = case.layer(device, None if preconditioner == "auto" else 1e-12, preconditioner=preconditioner)
    assert torch.autograd.gradcheck(lambda value: layer(**{name: value}), tensors(case.values(), device)[name])


def test_gradcheck_passes_for_a_few_forces_on_raised_cells(device):
    case = solid("tet4")
    layer, loaded = Solve(case.solver(device)), case.mesh.nodes(x=2)
    forces = np.zeros(case.mesh.points.shape)
    forces[loaded] = 0.1
    expected = case.solver().solve([fem.Force(loaded, forces[loaded])])
    assert_close(on_host(layer(forces=forces)), expected.displacement)
    assert torch.autograd.gradcheck(
        lambda f: layer(forces=f), torch.tensor(forces, device=device, requires_grad=True), nondet_tol=1e-12
    )


def test_a_load_on_raised_cells_starts_from_zero_by_its_load_vector():
    case = solid("tet4")
    solver, end = case.solver(), case.mesh.nodes(x=2)
    layer, load = Solve(solver), fem.Force(end, (1, 0, 0))
    size = torch.zeros((), dtype=torch.float64, requires_grad=True)
    with pytest.raises(fem.InputError, match=r"forces are all zero.*load_vector"):
        layer(forces=size * torch.tensor(case.mesh.points))
    layer.solve(forces=size * torch.tensor(solver.load_vector([load]))).stress[end, 0].mean().backward()
    assert_close(size.grad.item(), solver.solve([load]).stress[end, 0].mean(), 1e-9)


@pytest.mark.parametrize("kind", ["hex8", "tet4"])
def test_gradients_agree_with_torch_fem(kind, device):
    case = solid(kind, (3, 2, 2))
    values, held = case.values(), case.mesh.nodes(x=0).tolist()
    weights = np.random.default_rng(2).standard_normal((2, *case.mesh.points.shape))

    def gradients(inputs, u, reaction, stress):
        on_u, on_reaction = torch.tensor(weights, device=u.device)
        number = (on_u * u).sum() + (on_reaction * reaction)[held].sum() + stress.square().sum()
        return [on_host(one) for one in (number, *torch.autograd.grad(number, [*inputs.values()]))]

    inputs = tensors(values, device)
    result = Solve(case.solver(device, formulation="full")).solve(**inputs)
    stress = result.gauss_stress.mean(dim=1)[:, [0, 3, 5, 3, 1, 4, 5, 4, 2]]
    found = gradients(inputs, result.displacement, result.reaction + inputs["forces"], stress)

    with loaded_torch_fem():
        from torchfem import Solid
        from torchfem.materials import IsotropicElasticity3D

        inputs = tensors(values)
        material = IsotropicElasticity3D(E=inputs["young"], nu=inputs["poisson"])
        model = Solid(inputs["points"], torch.tensor(case.mesh.cells, dtype=torch.int64), material)
        model.constraints[held, :] = True
        model.forces, model.displacements = inputs["forces"], inputs["prescribed"]
        u, internal, stress, *_ = model.solve(method="direct", differentiable_parameters=[*inputs.values()])
        expected = gradients(inputs, u, internal, stress)
    for ours, theirs in zip(found, expected, strict=True):
        assert_close(ours, theirs, 1e-8)


@pytest.mark.parametrize("preconditioner", ["direct", "jacobi", "algebraic", "geometric"])
@pytest.mark.parametrize("name", ["hex8", "image"])
def test_solves_that_share_a_graph_are_those_of_a_layer_each(name, preconditioner, device):
    """The second follows the first's preconditioner, the third needs its own, and the fourth has other inputs."""
    case = CASES[name]()._replace(options={"preconditioner": preconditioner})
    if name == "hex8":
        case = solid("hex8")._replace(options=case.options, mesh=fem.box((2, 1, 1), (2, 1, 1)))
    first, other = case.values(), case.values(seed=1)
    near = {"young": first["young"] * (1 + 0.1 * other["young"]), "poisson": first["poisson"] + 0.01}
    far = {"young": 30 * other["young"] ** 4, "poisson": other["poisson"]}
    calls = [{key: first[key] for key in near}, near, far, {"forces": first["forces"]}]

    def number(layer, inputs):
        result = layer.solve(**inputs)
        return result.displacement.square().sum() + result.reaction.square().sum()

    shared, inputs = case.layer(device, 1e-11), [tensors(values, device) for values in calls]
    sum([number(shared, its) for its in inputs]).backward()
    for values, its in zip(calls, inputs, strict=True):
        alone = tensors(values)
        number(case.layer(preconditioner="direct"), alone).backward()
        for key in values:
            assert_close(on_host(its[key].grad), on_host(alone[key].grad), 1e-7)


def test_small_changes_of_the_moduli_keep_the_preconditioner(device, monkeypatch):
    mesh = box_of("hex8", (4, 3, 3), shift=0.1)
    solver = fem.Solver(
        mesh, fem.Elastic(1, 0.3), [fem.Fixed(mesh.faces(x=0))], preconditioner="algebraic", device=device
    )
    layer = Solve(solver, [fem.Force(mesh.faces(x=1), (0, 0, 1e-3))])
    baselines = []
    for factor in 1, 1.2, 1.9, 2.1, 2.3:
        young = torch.ones(mesh.cell_count, dtype=torch.float64, device=device)
        young[::2] = factor
        baselines.append(layer.solve(young=young)._state.baseline)
    assert [later is not earlier for earlier, later in pairwise(baselines)] == [False, False, True, False]


def test_a_solver_keeps_its_own_answers_and_the_layer_follows_its_updates():
    case = solid("hex8")
    solver = case.solver()
    layer = Solve(solver, case.loads[:3])
    before = solver.solve(case.loads[:3]).displacement
    young = torch.tensor(4.0, dtype=torch.float64, requires_grad=True)
    u = layer(young=young)
    assert_close(solver.solve(case.loads[:3]).displacement, before)

    solver.update(fem.Elastic(8, 0.3))
    assert_close(on_host(layer()), before / 4)
    u.sum().backward()
    assert_close(young.grad.item(), -before.sum() / 8)


@pytest.mark.parametrize("cell_type", ["hex8", "tet4", "voxel"])
def test_a_layer_spares_the_memory_and_the_aggregates_of_its_solver(device, monkeypatch, cell_type):
    mesh = fem.box((14, 12, 12)) if cell_type == "voxel" else box_of(cell_type, (10, 7, 7))
    supports, loads = [fem.Fixed(mesh.faces(x=0))], [fem.Force(mesh.faces(x=mesh.points[:, 0].max()), (0, 0, 1))]
    method = "geometric" if cell_type == "voxel" else "algebraic"
    solver = fem.Solver(mesh, fem.Elastic(2, 0.3), supports, preconditioner=method, device=device)
    before = solver.solve(loads)
    own_levels = weakref.ref(solver._driver.current.solver.preconditioner.cycle)
    monkeypatch.setattr(algebraic, "aggregate", None)

    layer = Solve(solver, loads)
    assert own_levels() is None
    assert_close(on_host(layer(young=4.0)), before.displacement / 2, 1e-6)
    after = solver.solve(loads)
    assert after.iterations == before.iterations
    assert_close(after.displacement, before.displacement)


def test_a_model_with_the_layer_can_be_copied_and_its_loads_may_be_an_array():
    case = solid("hex8")
    solver = case.solver()
    model = torch.nn.ModuleDict({"solve": Solve(solver, solver.load_vector(case.loads[:3]))})
    assert_close(on_host(deepcopy(model)["solve"]()), solver.solve(case.loads[:3]).displacement)
    assert model.state_dict() == {}


def test_inputs_may_be_numbers_images_float32_or_views(device):
    mesh = fem.box((3, 2, 2))
    solver = fem.Solver(mesh, fem.Elastic(1, 0.3), [fem.Fixed("xmin")], nlgeom=False, device=device)
    layer = Solve(solver, [fem.Fixed("xmin", z=0.5), fem.Force("xmax", (0, 0, 1))])
    image = torch.arange(1.0, 13, device=device).reshape(2, 2, 3).permute(2, 1, 0).requires_grad_()
    u = layer(young=image, poisson=0.25)
    assert (u.dtype, u.device, u.shape) == (torch.float32, image.device, mesh.points.shape)
    u[:, 2].sum().backward()

    solver.update(fem.Elastic(on_host(image), 0.25))
    expected = solver.solve([fem.Fixed("xmin", z=0.5), fem.Force("xmax", (0, 0, 1))])
    assert_close(on_host(u), expected.displacement, 1e-6)
    by_u = np.broadcast_to([0.0, 0, 1], mesh.points.shape)
    assert_close(on_host(image.grad).ravel(order="F"), solver.gradient(expected, by_u), 1e-5)
    assert layer(young=torch.ones(1)).device.type == "cpu"


def test_each_member_of_a_dict_keeps_its_section_and_its_other_properties():
    grid = fem.rectangle((4, 2), (2, 1))
    mesh = fem.Mesh(grid.points, grid.cells, cell_sets={"sheet": np.arange(4), "slice": np.arange(4, 8)})

    def materials(young=(1, 2), poisson=(0.2, 0.4)):
        sheet, deep = map(fem.Elastic, young, poisson)
        return {"sheet": fem.PlaneStress(sheet, 0.1), "slice": fem.PlaneStrain(deep, 0.3)}

    supports, loads = [fem.Fixed(mesh.faces(x=0))], [fem.Force(mesh.faces(x=2), (0, 1e-5))]
    layer = Solve(fem.Solver(mesh, materials(), supports, device="cpu"), loads)
    for name, value in ("young", 3.0), ("poisson", 0.1):
        expected = fem.solve(mesh, materials(**{name: (value, value)}), supports + loads, device="cpu")
        assert_close(on_host(layer(**{name: value})), expected.displacement)


def test_an_element_matrix_takes_a_scale():
    mesh = fem.box((2, 1, 1))
    matrix = 9 * np.eye(8) - 1
    solver = fem.Solver(mesh, fem.ElementMatrix(matrix), [fem.Temperature("xmin", 0)], device="cpu")
    layer = Solve(solver, [fem.HeatFlow(mesh.nodes(x=1), 1)])
    assert torch.autograd.gradcheck(lambda scale: layer(scale=scale), tensors({"scale": np.array([1.0, 3])})["scale"])
    with pytest.raises(fem.InputError, match="ElementMatrix says nothing"):
        _ = layer.solve().heat_flux


def test_it_works_on_the_tensors_stream(gpu):
    """The inputs are written late, and the results are read at once."""
    case = solid("hex8", (12, 6, 6))
    layer, values = case.layer("cuda", 1e-11, preconditioner="multigrid"), case.values()
    del values["points"]

    def run(delay):
        inputs = {name: torch.zeros(value.shape, dtype=torch.float64, device="cuda") for name, value in values.items()}
        sources = tensors(values, "cuda")
        torch.cuda._sleep(delay)
        inputs = {name: zeros + sources[name] for name, zeros in inputs.items()}
        result = layer.solve(**inputs)
        torch.cuda._sleep(delay)
        (result.von_mises.sum() + result.reaction.square().sum()).backward()
        return [on_host(one) for one in (result.displacement, *(source.grad for source in sources.values()))]

    expected = run(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for found, wanted in zip(run(100_000_000), expected, strict=True):
            assert_close(found, wanted, 1e-8)
