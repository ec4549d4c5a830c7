"""Small problems that between them launch every GPU kernel of numba_fem, with their answers checked.

`python tests/every_kernel.py DEVICE` runs them: `cuda`, or `simulator` with NUMBA_ENABLE_CUDASIM=1.
"""

import ast
import sys
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import numba_fem as fem
import numba_nn as nn
from element_meshes import box_of, reference_cells, reference_matrix, side_by_side
from laws import residual
from numba_fem.analysis.adjoint.following import FollowingSolver, Nominal
from numba_fem.analysis.model import Model
from numba_fem.assembly.assignment import assign
from numba_fem.assembly.form import WeakForm
from numba_fem.assembly.formulation import weak_form
from numba_fem.assembly.kernels.internal_forces import Heating
from numba_fem.assembly.nonlinear.adjustable import AdjustableMaterial
from numba_fem.assembly.nonlinear.energy import stored_energy
from numba_fem.assembly.nonlinear.evaluation import SolidOnDevice
from numba_fem.assembly.nonlinear.reverse import SolidInReverse, made_adjustable
from numba_fem.assembly.nonlinear.stress_change import stress_change
from numba_fem.assembly.recovery.errors import squared_errors
from numba_fem.assembly.recovery.interfaces import traits_of
from numba_fem.assembly.recovery.stress import GaussValues
from numba_fem.assembly.sensitivity import DeviceCells, Needed
from numba_fem.assembly.terms.prestress import SpinStiffness, StressStiffness
from numba_fem.cli.optimize import mbb_beam
from numba_fem.linalg.blocks import BlockSpace
from numba_fem.linalg.direct.scalar_rows import have_one_pattern, scalar_rows, transpose_into
from numba_fem.linalg.exporting import scalar_csr
from numba_fem.linalg.krylov import ConjugateResiduals
from numba_fem.linalg.listed_rows import ListedRows, RowProduct
from numba_fem.linalg.multigrid import galerkin
from numba_fem.linalg.multigrid.coarsest import DenseInverse
from numba_fem.linalg.multigrid.lattice import Lattice
from numba_fem.linalg.multigrid.options import multigrid_options
from numba_fem.linalg.multigrid.stencil_matrix import StencilMatrix
from numba_fem.linalg.sparse import BlockMatrix, Pattern
from numba_fem.linalg.sparse_products import BlockLayout, product_layout, summed_rows, transpose, transposition
from numba_fem.linalg.vectors import VectorSpace, take_rows
from numba_fem.materials.initial import InitialState
from numba_fem.materials.logarithmic import logarithmic_strain
from numba_fem.mesh.location.interpolation import interpolate
from numba_fem.mesh.location.locating import locate
from numba_fem.mesh.location.search import Location
from numba_fem.mesh.planes import Plane
from numba_fem.parallel import mpi
from numba_fem.parallel.communicator import communicator_of
from numba_fem.parallel.halo import MpiHalo
from numba_fem.runtime import get_device
from numba_fem.runtime.device import strided
from numba_fem.runtime.host.doubling import doubling
from numba_fem.runtime.lang.kernel import Placeholder
from reference import elements, planes, solids
from samples import (
    PHYSICS,
    ROOT,
    TOLERANCE,
    assert_close,
    assert_is_level,
    assert_matches,
    fan,
    far_apart,
    linear_solver,
    loose_cells,
    many_small_levels,
    model,
    on_device,
    scrambled,
)
from stand_ins import Simulator
from tangents import AT_ONCE, Equations, compare_with_differences


def gpu_kernel_names(package="numba_fem"):
    """Found in the source, so that a new kernel cannot go untested."""
    names = set()
    for file in (ROOT / package).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and "ForEach" in map(ast.unparse, node.decorator_list):
                names.add(f"{file.stem}.{node.name}")
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("ForEach", "Blocks"):
                names.add(f"{file.stem}.{ast.unparse(node.args[0])}")
    return names


def check_operator(device, make, mesh, physics, dtype="float64"):
    material, reference = model(mesh, physics)
    assert_matches(make(mesh, material, device=device, dtype=dtype), reference)


def check_columns(device, make, mesh, width, order, dtype="float64"):
    """Alone and, on a grid, in a sum, where a kernel adds to its result."""
    material = fem.Elastic(1 + np.arange(mesh.cell_count), 0.3)
    K = make(mesh, material, device=device, dtype=dtype)
    X = np.random.default_rng(0).standard_normal((K.shape[0], width)).astype(dtype, order=order)
    want = fem.assemble(mesh, material, device="cpu").to_scipy() @ X
    assert_close(K @ X, want, TOLERANCE[dtype])
    if mesh.grid:
        assert_close((3 * K - fem.assemble(mesh, material, device=device)) @ X, 2 * want)


def check_cell_entries(device):
    mesh, material = box_of("tet10", (1, 1, 1)), fem.Conductive(2)
    assert_close(*(fem.element_matrices(mesh, material, device=on) for on in (device, "cpu")))
    assert_close(fem.mass_matrix(mesh, material, density=3, lumped=True, device=device).diagonal().sum(), 3)


def check_exported_rows(device):
    dense = np.arange(1.0, 37).reshape(6, 6) * np.kron([[1, 0, 1], [0, 0, 0], [1, 1, 0]], np.ones((2, 2)))
    starts, columns, values = scalar_csr(on_device(device, sparse.csr_array(dense), (2, 2)), device.empty)
    arrays = tuple(map(device.download, (values, columns, starts)))
    assert np.array_equal(sparse.csr_array(arrays, shape=(6, 6)).toarray(), dense)


def check_solve(device, dtype):
    cube = fem.box((1, 1, 1))
    conditions = [fem.Temperature("xmin", 1), fem.Flux("xmax", 6)]
    result = fem.solve(cube, fem.Conductive(2), conditions, 1e-3, preconditioner="jacobi", device=device, dtype=dtype)
    assert_close(result.temperature, 1 + 3 * cube.points[:, 0], 1e-3)


def check_unsymmetric_solve(device):
    matrix, f = np.eye(8) + 0.1 * np.random.default_rng(0).random((8, 8)), np.arange(8.0)
    cube, u = fem.box((1, 1, 1)), device.zeros(8, np.float64)
    solver = linear_solver(cube, fem.ElementMatrix(matrix), np.zeros(8), "jacobi", device)
    solver.solve(device.upload(f), u, 1e-3)
    assert_close(matrix @ device.download(u)[cube.cells[0]], f[cube.cells[0]], 1e-2)


def check_taken_rows(device):
    rows = take_rows(device, device.upload(np.arange(8.0)), device.upload(np.array([3, 0])), 2)
    assert device.download(rows).tolist() == [6, 7, 0, 1]


def check_multigrid(device, mesh, *more):
    """Down to the smallest levels. One iteration is all that the simulator has time for."""
    material, conditions = (
        fem.Elastic(1 + np.arange(mesh.cell_count), 0.3),
        [fem.Fixed([0, 1, 2, 5, 9]), fem.Force([7], (1, 2, 3)), *more],
    )
    histories = []
    for on in "cpu", device:
        with multigrid_options(dense_limit=6), pytest.raises(fem.ConvergenceError) as stopped:
            fem.solve(copy(mesh), material, conditions, preconditioner="multigrid", max_iterations=1, device=on)
        histories.append(stopped.value.history)
    assert_close(*histories, 1e-3)


def check_scalar_rows(device):
    dense = np.arange(1.0, 17).reshape(4, 4)
    dense[3] = dense[:, 3] = 0
    matrix = on_device(device, sparse.csr_array(dense), (2, 2))
    whole, upper = scalar_rows(matrix, only_upper=False), scalar_rows(matrix, only_upper=True)
    transposed = device.empty(16, np.float64)
    transpose_into(device, whole, transposed)
    dense[3, 3] = 1
    assert device.download(upper.values).tolist() == dense[np.triu_indices(4)].tolist()
    assert device.download(transposed).tolist() == dense.T.ravel().tolist()
    assert have_one_pattern(device, whole, whole) and not have_one_pattern(device, whole, upper)


def check_block_product(device, height, width, lengths=(11, 0, 1)):
    rng, starts = np.random.default_rng(0), np.cumsum([0, *lengths])
    blocks = int(starts[-1])
    pattern = Pattern(device.upload(starts), device.upload(np.arange(blocks, dtype=np.uint32)))
    sizes = blocks * height * width, blocks * width, len(lengths) * height
    values, x, before = (rng.standard_normal(size).astype("f4") for size in sizes)
    matrix = BlockMatrix(device, pattern, device.upload(values), height, width, blocks)
    out = device.upload(before.copy())
    matrix.multiplying(adding=True)((device.upload(x), out))
    assert_close(device.download(out), before + matrix.to_scipy() @ x, 1e-5)


def check_dense_inverse(device, size=39):
    root = np.random.default_rng(0).standard_normal((size, 2 * size))
    inverse = DenseInverse(on_device(device, root @ root.T, (3, 3)), 3, np.dtype(np.float64))
    x = device.empty(size, np.float64)
    inverse.apply(device.upload(root[:, 0].copy()), x)
    assert_close(root @ root.T @ device.download(x), root[:, 0])


def check_stencil_matrix(device, shape=(3, 2, 2), width=3):
    lattice = Lattice(tuple(map(np.arange, shape)))
    places = lattice.points().reshape(-1, 3)
    are_linked = np.abs(places - places[:, None]).max(axis=2) <= 1
    root = np.random.default_rng(0).standard_normal((width * lattice.nodes,) * 2)
    reference = root @ root.T * np.kron(are_linked, np.ones((width, width)))
    blocks = reference.reshape(lattice.nodes, width, lattice.nodes, width).transpose(0, 2, 1, 3)[are_linked]
    matrix = StencilMatrix(device, lattice, width, np.dtype("f4"))
    matrix.set_rows((0, shape[2]), device.upload(blocks))
    assert_is_level(matrix, reference, 2e-6)


def check_galerkin_product(
    device, width=3, modes=6, nodes=5, coarse_nodes=3, density=0.5, slab_blocks=4, is_symmetric=True
):
    rng = np.random.default_rng(0)
    a, p = (
        sparse.kron(sparse.random_array((nodes, columns), density=density, rng=rng), rng.random((width, block)))
        for columns, block in ((nodes, width), (coarse_nodes, modes))
    )
    a = a + a.T if is_symmetric else a
    matrix, up = on_device(device, a, (width, width)), on_device(device, p, (width, modes))
    rows = np.repeat(np.arange(nodes, dtype=np.uint32), np.diff(device.download(up.pattern.starts)))
    layout = BlockLayout(up.pattern, device.upload(rows))
    layouts = galerkin.galerkin_layouts(device, matrix.pattern, layout, transposition(device, layout, coarse_nodes))
    coarse = galerkin.galerkin(matrix, up, layouts, slab_blocks, is_symmetric)
    assert_close(coarse.to_scipy().toarray(), (p.T @ a @ p).toarray())
    assert_close(transpose(up, layouts.restriction).to_scipy().toarray(), p.T.toarray())


def check_long_rows(device):
    left, right = (sparse.random_array(shape, density=0.04, rng=1).tocsr() for shape in [(4, 1100), (1100, 30)])
    layout = product_layout(device, *(on_device(device, factor, (1, 1)).pattern for factor in (left, right)))
    found = device.download(layout.rows), device.download(layout.pattern.columns)
    assert np.array_equal(found, np.nonzero((left @ right).toarray()))


def check_listed_rows(device):
    """A row of several pieces, an empty one and a short one."""
    matrix = sparse.csr_array(np.arange(1.0, 501) * (np.arange(500) < [[500], [0], [2]]))
    listed, x = ListedRows(rows=np.arange(3), columns=3 + np.arange(500), matrix=matrix), device.upload(np.ones(503))
    vector = Placeholder(x.size, x.dtype)
    RowProduct(device, listed).adding(vector, vector)((x, x))
    assert device.download(x)[:3].tolist() == [125_251, 1, 4]


def check_halo(device):
    """A rank that is its own neighbour: its ghosts are its nodes 3, 0 and 3 again."""
    communicator = communicator_of(mpi.library().COMM_SELF)
    halo = MpiHalo(communicator, communicator.comm, np.array([0, 4]), np.arange(3), [np.array([3, 0, 3])])
    nodes, x = np.array([6, 1, 0, 4, 2, 5, 3]), np.arange(8.0).reshape(4, 2)
    window, out = halo.window(device, nodes, 2, x.dtype), device.empty(8, x.dtype)
    window.fill(device.upload(x))
    assert_close(device.download(window.values).reshape(-1, 2), x[[3, 1, 0, 3, 2, 0, 3]])
    window.collecting(window.values)(out)
    assert_close(device.download(out).reshape(-1, 2), x * [[2], [1], [1], [3]])


def check_summed_rows(device):
    matrix = sparse.kron(sparse.random_array((4, 5), density=0.5, rng=0), np.arange(1.0, 7).reshape(2, 3))
    chosen = Pattern(device.upload(np.array([0, 3, 3, 4])), device.upload(np.array([3, 0, 1, 2], np.uint32)))
    wanted = np.kron([[1, 1, 0, 1], [0, 0, 0, 0], [0, 0, 1, 0]], np.eye(2)) @ matrix
    assert_close(summed_rows(on_device(device, matrix, (2, 3)), chosen).to_scipy().toarray(), wanted)


def check_strided_copies(device):
    layout = (5, 2, -4, 2)
    span, flat = device.upload(np.arange(8.0)), device.empty(4, np.float64)
    device.run(strided._gather, 4, span, layout, flat)
    copy = device.zeros(8, np.float64)
    device.run(strided._scatter, 4, copy, layout, flat)
    assert device.download(flat).tolist() == [5, 7, 1, 3]
    assert device.download(copy).tolist() == [0, 1, 0, 3, 0, 5, 0, 7]


def check_doubling(device):
    values = device.upload(np.arange(9, dtype=np.uint64))
    doubling(device, 9, values.dtype)((values, values))
    assert device.download(values).tolist() == list(range(0, 18, 2))


def check_films(device, method):
    conditions = [fem.Film("xmin", 3, 20), fem.Flux("xmax", 6)]
    with multigrid_options(dense_limit=6):
        result = fem.solve(
            fem.box((2, 2, 1)), fem.Conductive(2), conditions, 1e-3, preconditioner=method, device=device
        )
    assert_close(result.temperature, 22 + 3 * result.mesh.points[:, 0], 1e-3)


def check_stress(device):
    mesh, rng = scrambled((2, 1, 1)), np.random.default_rng(0)
    solid, u, rise = elements.Solid(mesh.points, mesh.cells, 7, 0.3, "full"), rng.random((12, 3)), rng.random(12)
    term = replace(weak_form(mesh, fem.Elastic(7, 0.3)).bulk, heating=Heating(rise, 0.1))
    stress = elements.at_nodes(12, mesh.cells, solid.stress(u, 0.1 * rise[mesh.cells]))
    assert_close(GaussValues(device, term, device.upload(u)).at_nodes(), stress)
    thermal_forces = solid.thermal_forces(0.1 * rise[mesh.cells]).ravel()
    assert_close(residual(term, u, device), solid.stiffness() @ u.ravel() - thermal_forces)
    assert_close(term.thermal_work(device, device.upload(u)).sum(), -thermal_forces @ u.ravel())


def check_incompatible_modes(device, mesh):
    operator = fem.matrix_free(mesh, fem.Elastic(7, 0.3), formulation="incompatible", device=device, dtype="float32")
    x = np.random.default_rng(0).standard_normal(operator.shape[0])
    assert_close(operator @ x, elements.Solid(mesh.points, mesh.cells, 7, 0.3, "incompatible").stiffness() @ x, 2e-5)


def check_tabulated_operator(device, make, kind="wedge6"):
    mesh = box_of(kind, (2, 1, 1))
    assert_matches(make(mesh, fem.Elastic(7, 0.3), device=device), reference_matrix(mesh, solids.isotropic(7, 0.3)))


def check_ring(device):
    mesh = box_of("quad4", (2, 2), shift=0.1)
    cells = [
        planes.Cell(row, mesh.points[row], solids.isotropic(7, 0.3), "ring", 1, "incompatible") for row in mesh.cells
    ]
    operator = fem.matrix_free(
        mesh, fem.Axisymmetric(fem.Elastic(7, 0.3)), formulation="auto", device=device, dtype="float32"
    )
    x = np.random.default_rng(0).standard_normal(operator.shape[0])
    assert_close(operator @ x, solids.summed(mesh.node_count, cells, planes.Cell.stiffness) @ x, 2e-5)


def check_one_point_cells(device):
    mesh, x = scrambled((2, 1, 1)), np.random.default_rng(0).standard_normal(36)
    operator = fem.matrix_free(mesh, fem.Elastic(7, 0.3), formulation="reduced", device=device, dtype="float32")
    assert_close(operator @ x, reference_matrix(mesh, solids.isotropic(7, 0.3), "reduced") @ x, 2e-5)


def check_tabulated_residual(device):
    mesh, u = box_of("wedge6", (1, 1, 1)), np.random.default_rng(0).random((8, 3))
    forces = residual(weak_form(mesh, fem.Elastic(7, 0.3)).bulk, u, device)
    assert_close(forces, reference_matrix(mesh, solids.isotropic(7, 0.3)) @ u.ravel())


def check_prestress(device):
    mesh = scrambled((2, 1, 1))
    formulation = ["incompatible", "full"]
    stiffness = weak_form(mesh, fem.Elastic(7, 0.3), formulation).bulk
    rng = np.random.default_rng(0)
    stress, x = rng.normal(size=(2, 8, 6)), rng.normal(size=3 * mesh.node_count)
    spin = SpinStiffness.about(np.array([0, 0, 2.0]), 3.0, stiffness, 1.0)
    operator = WeakForm(StressStiffness.of(stiffness, stress), (spin,)).matrix_free(device, np.dtype(np.float64))
    wanted = elements.Solid(mesh.points, mesh.cells, 7, 0.3, formulation).stress_stiffness(stress) @ x
    wanted -= 9 * elements.mass(mesh.points, mesh.cells, 1.0) @ (x * np.resize([1, 1, 0], len(x)))
    assert_close(operator @ x, wanted, 1e-12)


def check_stress_change(device):
    """In a body stretched by 1.5 along x, St Venant-Kirchhoff's dS_xx is 1.5 E dH_xx."""
    mesh = fem.box((2, 1, 1))
    equations = Equations(mesh, fem.Elastic(7, 0), device, "full")
    along_x = (mesh.points * [1, 0, 0]).ravel()
    equations.residual(0.5 * along_x)
    stress, strain = stress_change(equations.form, device.upload(along_x), is_displaced=True)
    assert_close(stress, np.broadcast_to([10.5, 0, 0, 0, 0, 0], (2, 8, 6)), 1e-9)
    assert_close(strain, stress / 7, 1e-9)


def check_stored_energy(device):
    """St Venant-Kirchhoff's, where Green's strain is 0.625."""
    mesh = fem.box((1, 1, 1))
    equations = Equations(mesh, fem.Elastic(7, 0), device, "full")
    equations.residual((mesh.points * [0.5, 0, 0]).ravel())
    assert_close(stored_energy(equations.form.solid), np.full((1, 8), 3.5 * 0.625**2), 1e-9)


def check_strain_and_error(device):
    """u = x^2 gives z = 1 and 3 in two cells. At s from the middle, their fit misses 1 - 1.5 s, and N is 1 - s."""
    mesh = fem.box((2, 1, 1))
    u = device.upload(mesh.points**2 * [1, 0, 0])
    for material in fem.Elastic(4, 0), fem.Orthotropic([4, 2, 1], [0, 0, 0], [1, 1, 1]):
        values = GaussValues(device, weak_form(mesh, material).bulk, u)
        assert_close(values.strains().in_cells()[:, 0], np.array([0.5, 1.5]))
        assert_close(squared_errors(values, None, mesh.node_count), np.array([[3 / 32, 0.5], [3 / 32, 4.5]]), 1e-8)


def check_nonlinear_tangent(device):
    """Mixed cells with modes, under loads that follow them."""
    mesh = box_of("hex8", (1, 1, 1), shift=0.1)
    loads = fem.Pressure(mesh.faces(x=0), 2), fem.Spin(1, (1, 2, 3))
    equations = Equations(mesh, fem.NeoHookean(7, 0.499, density=1), device, loads=loads)
    assert compare_with_differences(equations).error < 1e-7


def check_solid_in_reverse(device):
    """A mixed cell with modes. Its forces are linear in Young's modulus, and a tiny stress is linear in u."""
    device = get_device(device)
    cube = Model.of(box_of("hex8", (1, 1, 1)), fem.NeoHookean(7, 0.499), "auto", device)
    (material,) = materials = AdjustableMaterial.all_of(cube.given, cube.materials, True, device)
    matrix = WeakForm(cube.stiffness).empty_matrix(device, np.dtype(np.float64))
    solid = SolidOnDevice(made_adjustable(cube.nonlinear_solid(True), materials), device, matrix, False, True)
    reverse, setting = SolidInReverse(solid, materials, 8), material.setting([np.array([3.0]), None])
    reverse.take([setting])
    v, g = np.arange(24.0) ** 2 % 7, np.arange(48.0) % 5
    device.overwrite(solid.unknowns, 1e-9 * v)
    solid.evaluate(AT_ONCE.moment)

    reverse.weigh_work(device.upload(v))
    by_young, _ = material.derivatives(setting, reverse.on_setting(0, setting))
    assert 3 * by_young[0] == pytest.approx(v @ device.download(solid.forces), 1e-4)
    step = device.upload(np.pad(1e-9 * v, (0, 9)))
    solid.recover_modes(step, 0.0)
    device.overwrite(solid.unknowns, device.download(step))
    solid.evaluate(AT_ONCE.moment)
    by_u = device.download(reverse.weigh_stress(device.upload(g)))
    assert 1e-9 * v @ by_u == pytest.approx(g @ device.download(reverse.stress()), 1e-4)


def check_initial_stress(device):
    """Another at each point of a plastic cell, whose elastic stretch is far from the identity."""
    mesh = box_of("hex8", (1, 1, 1), shift=0.1)
    stress = InitialState(at_points=lambda _, X: 0.5 * np.concatenate([X, X**2], axis=2))
    material = replace(assign(mesh, fem.Plastic(7, 0.3, yield_stress=9)), initial=stress)
    assert compare_with_differences(Equations(mesh, material, device)).error < 1e-7


def check_recorded_loops(device):
    """An energy with a network, a tensor's power, a root and a table."""
    mlp = nn.MLP([[[1.0], [0.3]], [[1, 2], [0.5, 1]], [[1, 1]]], activation="softplus", device="cpu")

    def energy(F):
        stretch = fem.tensor.trace(fem.tensor.sqrt(F.T @ F)) - 3 - np.log(np.linalg.det(F))
        return mlp([fem.tensor.root(lambda x: x**3 + x - stretch, -9, 9)])[0] + np.interp(stretch, [-1, 9], [0, 5])

    equations = Equations(box_of("hex8", (1, 1, 1), shift=0.1), fem.Hyperelastic(energy), device)
    assert compare_with_differences(equations).error < 1e-7


def check_pressure_on_a_sheet(device):
    mesh = box_of("tri3", (1, 1))
    equations = Equations(
        mesh, fem.PlaneStress(fem.Elastic(7, 0.3)), device, "full", loads=[fem.Pressure(mesh.faces(x=0), 2)]
    )
    assert compare_with_differences(equations).error < 1e-7


def check_logarithmic_strain(device):
    strains = device.upload(np.array([1.0, 1, 0, 0.5, 0, 0]))  # F F' has the eigenvalues 4, 2 and 1
    device.run(logarithmic_strain, 1, strains)
    assert_close(device.download(strains), np.log(2) * np.array([0.75, 0.75, 0, 0.25, 0, 0]))


def check_indefinite_solve(device):
    values, b = np.array([-2.0, 1, 3, 4]), np.full(4, 0.5)
    pattern = Pattern(device.upload(np.arange(5)), device.upload(np.arange(4, dtype=np.uint32)))
    A, M = (BlockMatrix(device, pattern, device.upload(one), 1, 1, 4).program() for one in (values, np.ones(4)))
    x, _, _ = ConjugateResiduals(VectorSpace(device, 4, b.dtype), A, M).solve(device.upload(b), 1, 1e-12, 6)
    assert_close(device.download(x), b / values)


def check_interface(device):
    mesh, material = fem.box((1, 1, 2)), fem.Elastic([1, 5], 0)
    term = weak_form(mesh, material).bulk
    values = GaussValues(device, term, device.upload(mesh.points * [1, 0, 0]))
    assert_close(values.at_nodes(traits_of(term, 0))[:, 0], np.repeat([1, 5, 5], 4))


def check_cells_near_a_plane(device):
    mesh = side_by_side([box_of(kind, (2, 1, 1)) for kind in ("hex8", "tet4")])
    plane = Plane.through(mesh, np.array([0.5, 0, 0]), np.array([0.28, 0.96, 0]))
    d = plane.distances(mesh, mesh.cells)
    is_cut = (d.min(axis=1) <= 0) & (d.max(axis=1) >= 0)
    assert 0 < is_cut.sum() < mesh.cell_count
    assert plane.cells_near(mesh, device).tolist() == np.flatnonzero(is_cut).tolist()


def check_probes(device):
    """Curved cells of two types. The last two points are on a pyramid's apex, and just outside."""
    mesh = side_by_side([box_of(kind, (1, 1, 1), curve=0.03) for kind in ("hex20", "pyramid13")])
    apex = mesh.points[mesh.cells[mesh.cell_types == "pyramid13"][0, 4]]
    points = np.array([[1.5, 0.5, 0.5], [0.2, 0.3, 0.9], [2.7, 0.4, 0.2], apex, [3.0001, 0.2, 0.6]])
    cells, xi = locate(mesh, device, points)
    assert (cells >= 0).tolist() == [False, True, True, True, True]
    location = Location(cells=cells[1:], xi=xi[1:])
    found = interpolate(mesh, device, location, mesh.cells[cells[1:]], device.upload(mesh.points), 3)
    assert_close(found, np.minimum(points[1:], 3), 1e-9)


def check_mixed_cells(device, make, mesh):
    cells = reference_cells(mesh, np.eye(6))
    reference = solids.summed(mesh.node_count, cells, lambda c: solids.mixed_stiffness(c.nodes, c.places, 7, 0.499))
    assert_matches(make(mesh, fem.Elastic(7, 0.499), formulation="auto", device=device), reference)


def check_plane_grid(device, dtype):
    mesh, young = fem.rectangle((3, 2), (1, 2)), np.arange(1.0, 7)
    sheet = fem.PlaneStress(fem.Elastic(young, 0.3), thickness=0.5)
    cells = [
        planes.Cell(nodes, mesh.points[nodes], solids.isotropic(modulus, 0.3), "stress", 0.5, "incompatible")
        for nodes, modulus in zip(mesh.cells, young, strict=True)
    ]
    reference = solids.summed(mesh.node_count, cells, planes.Cell.stiffness)
    assert_matches(fem.matrix_free(mesh, sheet, formulation="auto", device=device, dtype=dtype), reference)


def check_plane_design_steps(device):
    with many_small_levels(8):
        designs = [fem.optimize(*mbb_beam((4, 2)), 0.5, steps=1, rtol=1e-2, device=on) for on in ("cpu", device)]
    assert_close(*(design.history for design in designs), 1e-3)


def check_blocks(device):
    blocks, vectors = BlockSpace(VectorSpace(device, 7, np.dtype("f8"))), np.random.default_rng(0).random((5, 7))
    out = blocks.empty(2)
    blocks.combine(device.upload(vectors), vectors[:, :2], out)
    assert_close(blocks.gram(device.upload(vectors), 5, out, 2), vectors @ vectors.T @ vectors[:, :2])


def check_moving_asymptotes(device):
    """With a stress limit, self-weight and the filter of any mesh."""
    mesh, sheet = box_of("tri3", (1, 1)), fem.PlaneStress(fem.Elastic(1, 0.3, density=1))
    model = mesh, sheet, [fem.Fixed(mesh.nodes(x=0)), fem.Gravity((0, -1))], 0.5
    designs = [fem.optimize(*model, stress_limit=99, steps=2, rtol=1e-3, device=on) for on in ("cpu", device)]
    assert_close(*(design.density for design in designs), 1e-3)
    assert_close(*(design.peak_stress for design in designs), 1e-3)


def check_cell_work(device, mesh):
    u, v = np.random.default_rng(0).random((2, mesh.node_count, 3))
    sevens = device.upload(np.full(mesh.cell_count, 7.0))
    term = replace(weak_form(mesh, fem.Elastic(1, 0.3)).bulk, shares=sevens)
    work = term.work(device, device.upload(u), device.upload(v))
    assert_close(work.sum(), v.ravel() @ reference_matrix(mesh, solids.isotropic(7, 0.3)) @ u.ravel())


def check_sensitivities(device):
    """With incompatible modes. The work is linear in the modulus and in a change of scale, and the stress in u."""
    mesh = box_of("hex8", (1, 1, 1))
    u, v = np.random.default_rng(0).random((2, 24))
    term = weak_form(mesh, fem.Elastic(2.6, 0.3), "incompatible").bulk
    cells = DeviceCells(device, term)
    of_work = cells.work_derivatives(device.upload(u), device.upload(v), Needed(points=True, material=(True,)))
    work = term.work(get_device("cpu"), u, v)
    assert_close(device.download(of_work.material[0]), work)
    assert_close(device.download(of_work.points) @ mesh.points.ravel(), work[0])
    weights = np.random.default_rng(1).random(48)
    of_stress = cells.stress_derivatives(device.upload(u), device.upload(weights), Needed(u=True))
    assert_close(device.download(of_stress.u) @ v, device.download(cells.gauss_stress(device.upload(v))) @ weights)


def check_following_moduli(device):
    """New parameters reach the product with no new set-up."""
    mesh, x = box_of("wedge6", (1, 1, 1)), np.random.default_rng(0).random(24)
    mu, ratio = np.array([1.0, 2.0]), np.array([1.5, 1.0])
    poisson = ratio / (2 + 2 * ratio)
    solver = linear_solver(mesh, fem.Elastic([2.5, 5.0], [0.25, 0.25]), np.zeros(24), "jacobi", device)
    parameters = device.upload(mu), device.upload(np.ones(2))
    following = FollowingSolver(solver, Nominal(form=solver.matrix.form, parameters=parameters, iteration_limit=1))
    near, far = ((device.upload(factor * mu), device.upload(ratio)) for factor in (1.2, 3))
    assert following.can_follow(near) and not following.can_follow(far)
    following.follow(near)
    expected = fem.assemble_matvec(mesh, fem.Elastic(2.4 * mu * (1 + poisson), poisson), x, device="cpu")
    assert_close(device.download(following.product(device.upload(x))), expected)


def check_periodic_cell(device):
    with many_small_levels(6):
        cell = fem.homogenize(fem.box((5, 1, 1)), fem.Conductive([1, 2, 2, 4, 4]), 1e-3, device=device)
    assert_close(cell.conductivity, np.diag([2, 2.6, 2.6]), 1e-5)


def check_design_steps(device):
    mesh, conditions = fem.box((8, 1, 1), (8, 8, 8)), [fem.Temperature("xmin", 0), fem.HeatFlow([3], 1)]
    with many_small_levels(8):
        designs = [
            fem.optimize(mesh, fem.Conductive(1), conditions, 0.5, steps=2, rtol=1e-3, device=on)
            for on in ("cpu", device)
        ]
    assert_close(*(design.density for design in designs), 1e-3)


def operator_checks(device, physics, dtype):
    yield partial(check_operator, device, fem.matrix_free, fem.box((2, 3, 2), (1, 2, 3)), physics, dtype)
    for make in fem.matrix_free, fem.assemble:
        yield partial(check_operator, device, make, scrambled((2, 2, 2)), physics, dtype)


def checks(device):
    operator, grid, general = (
        partial(partial, check_operator, device),
        fem.box((2, 3, 2), (1, 2, 3)),
        scrambled((2, 2, 2)),
    )
    for physics in PHYSICS:
        yield from operator_checks(device, physics, "float64")
    yield from operator_checks(device, "elastic", "float32")
    yield operator(fem.assemble, grid, "conductive")
    yield operator(fem.matrix_free, fem.box((17, 16, 1)), "conductive")  # several tiles
    yield operator(fem.matrix_free, scrambled((7, 7, 6)), "conductive")  # several patches a block
    yield operator(fem.matrix_free, loose_cells((5, 5, 2)), "elastic")  # more nodes than a block fetches ahead
    yield operator(fem.matrix_free, far_apart((2, 1, 1)), "elastic", "float32")  # float64 points
    yield operator(fem.assemble, fan(40), "elastic")  # rows longer than shared memory holds
    yield partial(check_columns, device, fem.matrix_free, box_of("hex8", (3, 2, 2), shift=0.1), 5, "C")  # shared faces
    yield partial(check_columns, device, fem.matrix_free, general, 10, "C", "float32")  # two panels
    yield partial(check_columns, device, fem.matrix_free, box_of("wedge6", (1, 1, 1)), 8, "C")  # no shared geometry
    yield partial(check_columns, device, fem.matrix_free, general, 2, "C", "float32")  # reordered
    yield partial(check_columns, device, fem.matrix_free, grid, 3, "C")
    yield partial(check_columns, device, fem.assemble, general, 3, "F", "float32")
    yield partial(check_exported_rows, device)
    yield partial(check_cell_entries, device)
    yield partial(check_incompatible_modes, device, grid)
    yield partial(check_incompatible_modes, device, general)
    yield partial(check_stress, device)
    yield partial(check_tabulated_operator, device, fem.assemble)
    yield partial(check_tabulated_operator, device, fem.matrix_free)
    yield partial(check_tabulated_operator, device, fem.matrix_free, "hex20")  # its inputs stay in shared memory
    yield partial(check_ring, device)
    yield partial(check_one_point_cells, device)
    yield partial(check_long_rows, device)
    yield partial(check_listed_rows, device)
    yield partial(check_tabulated_residual, device)
    yield partial(check_prestress, device)
    yield partial(check_stress_change, device)
    yield partial(check_stored_energy, device)
    yield partial(check_strain_and_error, device)
    yield partial(check_nonlinear_tangent, device)
    yield partial(check_solid_in_reverse, device)
    yield partial(check_initial_stress, device)
    yield partial(check_recorded_loops, device)
    yield partial(check_pressure_on_a_sheet, device)
    yield partial(check_logarithmic_strain, device)
    yield partial(check_indefinite_solve, device)
    yield partial(check_interface, device)
    yield partial(check_probes, device)
    yield partial(check_cells_near_a_plane, device)
    yield partial(check_mixed_cells, device, fem.matrix_free, grid)
    yield partial(check_mixed_cells, device, fem.matrix_free, box_of("wedge15", (1, 1, 1)))
    for mesh in grid, general, box_of("wedge6", (1, 1, 1)):
        yield partial(check_cell_work, device, mesh)
    yield partial(check_sensitivities, device)
    yield partial(check_following_moduli, device)
    yield partial(check_plane_grid, device, "float32")
    yield partial(check_blocks, device)
    yield partial(check_solve, device, "float64")
    yield partial(check_solve, device, "float32")
    yield partial(check_unsymmetric_solve, device)
    yield partial(check_taken_rows, device)
    yield partial(check_strided_copies, device)
    yield partial(check_doubling, device)
    yield partial(check_stencil_matrix, device)
    yield partial(check_galerkin_product, device)
    yield partial(check_dense_inverse, device)
    yield partial(check_summed_rows, device)
    yield partial(check_scalar_rows, device)
    yield partial(check_halo, device)
    for height, width in (3, 6), (6, 3), (6, 6), (3, 9), (9, 3), (6, 9), (9, 9):
        yield partial(check_block_product, device, height, width)
    yield partial(check_block_product, device, 6, 9, (2, 180, *[1] * 40))  # several runs, and several blocks


def multigrid_checks(device):
    yield partial(check_multigrid, device, fem.box((3, 2, 1), (3, 2, 4)))
    yield partial(check_multigrid, device, scrambled((7, 1, 1)))
    yield partial(check_multigrid, device, fem.box((7, 1, 1)), fem.RemoteLoad("xmax", (9, 0, 0), rigid=True))
    yield partial(check_films, device, "geometric")
    yield partial(check_films, device, "direct")
    yield partial(check_periodic_cell, device)
    yield partial(check_design_steps, device)
    yield partial(check_plane_design_steps, device)
    yield partial(check_moving_asymptotes, device)


if __name__ == "__main__":
    chosen = Simulator() if sys.argv[1] == "simulator" else get_device(sys.argv[1])
    for check in checks(chosen):
        check()
    chosen.takes_cpu_forms = True
    for check in multigrid_checks(chosen):
        check()
    if isinstance(chosen, Simulator):
        assert not (untested := chosen.launched ^ gpu_kernel_names()), untested
    print("every kernel gave the right answer")
