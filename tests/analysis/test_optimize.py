import gc
import pickle
import weakref
from itertools import islice
from unittest.mock import patch

import meshio
import numpy as np
import pytest

import numba_fem as fem
from numba_fem.analysis.design import structure
from numba_fem.linalg.multigrid.options import multigrid_options
from numba_fem.runtime.progress import Progress
from reference import hex8, topology
from samples import assert_close, many_small_levels

MESH, MATERIAL = fem.box((10, 3, 5), size=(2, 0.6, 1)), fem.Elastic(70, 0.3)
CLAMP, DOWN = fem.Fixed("xmin"), fem.Force(MESH.nodes(x=2, z=0), (0, 0, -4))


@pytest.fixture(autouse=True)
def many_levels():
    with many_small_levels(30):
        yield


def cantilever(**options):
    return fem.optimize(MESH, MATERIAL, [CLAMP, DOWN], **{"volume": 0.4, "rtol": 1e-11, "tolerance": 0} | options)


def element_of(mesh, matrix_of, *moduli):
    return matrix_of(mesh.points[mesh.cells[0]], np.arange(8)[None], *moduli).toarray()[None]


def unknowns(nodes):
    return np.ravel(3 * nodes[:, None] + np.arange(3))


def forces(mesh, *loads):
    """A column for each (nodes, total force)."""
    columns = np.zeros((mesh.node_count, 3, len(loads)))
    for case, (nodes, force) in enumerate(loads):
        columns[nodes, :, case] = np.divide(force, len(nodes))
    return columns.reshape(-1, len(loads))


def assert_same_steps(run, reference, count):
    """The designs that a callback keeps are read only after the run."""
    seen = []
    final = run(steps=count, callback=seen.append)
    for design, (density, compliance) in zip(seen, islice(reference, count), strict=True):
        assert_close(design.density, density, 1e-6)
        assert design.compliance == pytest.approx(compliance, rel=1e-7)
        assert design.volume == pytest.approx(density.mean(), rel=1e-9)
    assert final.history == [design.compliance for design in seen]
    assert final.history[-1] < 0.7 * final.history[0]
    assert np.array_equal(final.density, seen[-1].density)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_each_step_agrees_with_the_reference(device, dtype):
    model = MESH.points, MESH.cells, element_of(MESH, hex8.elasticity, 70, 0.3), unknowns(MESH.nodes(x=0))
    reference = topology.designs(*model, forces(MESH, (DOWN.where, (0, 0, -4))), 0.4, 0.4)
    assert_same_steps(lambda **options: cantilever(device=device, dtype=dtype, **options), reference, 15)


def test_so_does_an_image_with_cases_regions_two_materials_and_projection(device):
    labels = np.ones((9, 3, 8), int)
    labels[4:, :, 4:], labels[:, 0, :2] = 0, 2
    mesh, materials = fem.voxels(labels, (1, 1.25, 0.8)), {1: MATERIAL, 2: fem.Elastic(210, 0.2)}
    tip, side, centres = mesh.nodes(x=9, z=3.2), mesh.nodes(x=9, y=0), mesh.points[mesh.cells].mean(axis=1)
    hole = np.linalg.norm(centres - [2.5, 1.9, 2.8], axis=1) < 1.1
    elements = np.vstack([element_of(mesh, hex8.elasticity, *moduli) for moduli in ((70, 0.3), (210, 0.2))])
    reference = topology.designs(
        *(mesh.points, mesh.cells, elements[mesh.tags.image_labels - 1], unknowns(mesh.nodes("zmax"))),
        *(forces(mesh, (tip, (0, 0, -3)), (side, (0, 1, 0))) + forces(mesh, (tip, (1, 0, 0))), 0.45, 1.5 * 1.25),
        fixed=np.where(hole, 0, np.where(centres[:, 0] > 8, 1, np.nan)),
        schedule=lambda step: min(2 ** ((step - 1) / 5), 6),
    )
    cases, common = (
        [fem.Force(tip, (0, 0, -3)), [fem.Force(side, (0, 1, 0))]],
        [fem.Fixed("zmax"), fem.Force(tip, (1, 0, 0))],
    )
    options = {"solid": lambda p: p[:, 0] > 8, "void": hole, "radius": 1.5, "projection": 6, "rtol": 1e-11}
    assert_same_steps(
        lambda **more: fem.optimize(mesh, materials, common, 0.45, cases=cases, device=device, **options, **more),
        reference,
        16,
    )


def test_so_does_a_heat_sink(device):
    mesh = fem.box((9, 8, 1), size=(9, 8, 1))
    sink, heat = mesh.nodes(x=0, y=4), np.bincount(mesh.cells.ravel())[:, None] * 2 / 8
    reference = topology.designs(mesh.points, mesh.cells, element_of(mesh, hex8.conduction, 5), sink, heat, 0.3, 2)
    model = mesh, fem.Conductive(5), [fem.Temperature(sink, 0), fem.Source(2)], 0.3
    assert_same_steps(lambda **options: fem.optimize(*model, rtol=1e-11, device=device, **options), reference, 8)


def test_the_compliance_is_that_of_a_solve(device):
    design = cantilever(steps=6, penalty=2.5, void_modulus=1e-4, formulation="incompatible", device=device)
    material = fem.Elastic(70 * (1e-4 + (1 - 1e-4) * design.image**2.5), 0.3)
    solved = fem.solve(MESH, material, [CLAMP, DOWN], formulation="incompatible")
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-9)


def test_it_converges_and_each_solve_starts_from_the_last(device):
    design = cantilever(tolerance=0.01, rtol=1e-4, steps=300, device=device)
    assert design.status == "converged"
    assert design.steps[-1].change < 0.01 <= design.steps[-2].change
    afresh = cantilever(start=design.variables, rtol=1e-4, steps=1, device=device)
    assert design.steps[-1].iterations < 0.6 * afresh.steps[0].iterations


@pytest.mark.parametrize("options", [{"projection": 4}, {"projection": 16}, {"penalty": 6}])
def test_a_steep_law_does_not_make_it_swing(options):
    mesh = fem.box((24, 1, 8), size=(24, 1, 8))
    conditions = [CLAMP, fem.Force(mesh.nodes(x=24, z=0), (0, 0, -1))]
    with many_small_levels(400):  # few levels, for speed
        design = fem.optimize(mesh, MATERIAL, conditions, 0.4, steps=35, tolerance=0, **options)
    assert np.diff(design.history[-10:]).max() < 0


def test_regions_are_named_by_faces_and_joined_in_a_list():
    image = cantilever(steps=1, solid=["zmax", MESH.faces(x=2)], void=[lambda p: p.sum(axis=1) < 0.35]).image
    assert (image[:, :, -1].min(), image[-1].min(), image[0, 0, 0]) == (1, 1, 0)
    assert (np.count_nonzero(image == 1), np.count_nonzero(image == 0)) == (42, 1)


def test_a_plate_too_slender_for_repeated_levels_is_still_solved(device):
    mesh = fem.box((120, 1, 40), size=(120, 1, 40))
    conditions = [CLAMP, fem.Force(mesh.nodes(x=120, z=0), (0, 0, -1))]
    with multigrid_options(fewest_averaged_nodes=2000, dense_limit=400):
        design = fem.optimize(mesh, MATERIAL, conditions, 0.5, steps=1, device=device)
    solid = fem.solve(mesh, MATERIAL, conditions, formulation="full")
    assert design.compliance == pytest.approx(8 * solid.compliance, rel=1e-7)


def test_a_restart_goes_on_as_if_it_had_not_stopped(device, tmp_path):
    whole, first = (cantilever(steps=steps, projection=4, device=device) for steps in (8, 5))
    first.save(tmp_path / "first.npz")
    for start in first, tmp_path / "first.npz", pickle.loads(pickle.dumps(first)):
        rest = cantilever(steps=3, projection=4, start=start, device=device)
        assert_close(rest.density, whole.density, 1e-8)
        assert_close(rest.history, whole.history, 1e-8)


def test_it_starts_from_a_vtu_or_an_array(tmp_path):
    first = cantilever(steps=4)
    first.save(tmp_path / "first.vtu")
    np.save(tmp_path / "first.npy", first.variables.reshape((10, 3, 5), order="F"))
    assert np.array_equal(meshio.read(tmp_path / "first.vtu").cell_data["density"][0], first.density)
    for start in str(tmp_path / "first.vtu"), tmp_path / "first.npy", first.variables:
        assert cantilever(steps=1, start=start).history == pytest.approx([first.compliance], rel=1e-9)
    with pytest.raises(fem.InputError, match=r"or \(5, 3, 10\), not \(10, 3, 5\)"):
        fem.optimize(
            fem.box((5, 3, 10)), MATERIAL, [CLAMP, fem.Force("xmax", (1, 0, 0))], 0.4, start=tmp_path / "first.vtu"
        )


def test_format_1_opens_and_a_later_one_is_refused(tmp_path):
    arrays = {
        "variables": np.full((10, 3, 5), 0.4),
        "density": np.full((10, 3, 5), 0.4),
        "steps": [[9, 0.4, 0, 0, 7, 1]],
        "settings": [0.4, 2, 3, 0],
    }
    np.savez(tmp_path / "one.npz", numba_fem_design=1, **arrays)
    np.savez(tmp_path / "three.npz", numba_fem_design=3, **arrays)
    assert cantilever(steps=1, start=tmp_path / "one.npz").history == pytest.approx([9, cantilever(steps=2).compliance])
    opened = cantilever(steps=0, volume=0.46, solid="xmax", start=tmp_path / "one.npz")
    assert np.array_equal(opened.image, np.concatenate([arrays["density"][:-1], np.ones((1, 3, 5))]))
    assert opened.volume == pytest.approx(0.46)
    with pytest.raises(fem.InputError, match="format 3, and this release reads up to 2"):
        cantilever(start=tmp_path / "three.npz")
    (tmp_path / "one.npz").write_bytes((tmp_path / "one.npz").read_bytes()[:900])
    with pytest.raises(fem.InputError, match="cut short or damaged"):
        cantilever(start=tmp_path / "one.npz")


def test_empty_cells_grow_back_to_reach_the_volume():
    bar = np.zeros((10, 3, 5))
    bar[:, :, 0] = 1
    assert cantilever(start=bar, volume=0.6, steps=12, rtol=1e-6).density.mean() == pytest.approx(0.6)


@pytest.mark.parametrize(("start", "reached"), [(0.9, 0.7), (0.1, 0.3)])
def test_a_volume_that_is_not_reached_yet_is_pointed_out(start, reached):
    with pytest.warns(UserWarning, match=f"volume is {reached} after 2 steps, and not yet 0.4"):
        assert cantilever(start=start, steps=2).status == "out of steps"


def test_ctrl_c_or_a_failed_solve_keeps_the_latest_design(device):
    def raising(error, after):
        calls, analyse = iter(range(after)), structure.Structure.analyse

        def analysing(self, density):
            if next(calls, None) is None:
                raise error
            return analyse(self, density)

        return patch.object(structure.Structure, "analyse", analysing)

    wanted = cantilever(steps=3, device=device)
    with raising(KeyboardInterrupt, 3), pytest.warns(UserWarning, match="gives the design of step 3"):
        interrupted = cantilever(device=device)
    with raising(fem.ConvergenceError("no"), 3), pytest.raises(fem.ConvergenceError) as failed:
        cantilever(device=device)
    for design in interrupted, failed.value.design:
        assert (design.status, design.history) == ("interrupted", wanted.history)
        assert np.array_equal(design.density, wanted.density)
    with raising(KeyboardInterrupt, 0), pytest.raises(KeyboardInterrupt):
        cantilever(device=device)


def test_a_callback_stops_it_and_the_bar_shows(monkeypatch):
    shown = []
    monkeypatch.setattr(Progress, "text", property(fset=lambda _, text: shown.append(text)), raising=False)
    design = cantilever(steps=4, progress=False, callback=lambda design: len(design.steps) == 2)
    assert (design.status, len(design.history)) == ("stopped", 2)
    assert "[##########..........] step 2 of 4" in shown[-1]


@pytest.mark.parametrize("projection", [None, 4])
def test_earlier_steps_are_freed_without_the_garbage_collector(projection):
    arrays, alive = [], []

    def count(design):
        arrays.extend(map(weakref.ref, design._layout[:2]))
        alive.append(sum(array() is not None for array in arrays))

    cantilever(steps=2, projection=projection, device="cpu")  # compiling leaves cycles that hold its callers' frames
    gc.disable()
    try:
        cantilever(steps=5, projection=projection, callback=count, device="cpu")
    finally:
        gc.enable()
    assert alive == [2] * 5


def test_shape_and_plot(tmp_path):
    design = cantilever(steps=8)
    assert design.to_mesh().volume() == pytest.approx(0.008 * (design.density >= 0.5).sum())
    for early in design, cantilever(steps=1):
        early.plot(tmp_path / "design.png")
        assert (tmp_path / "design.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"volume": 30}, "volume must be a share"),
        ({"radius": 0.05}, "radius must be a number of cells"),
        ({"penalty": float("nan")}, "penalty must be"),
        ({"void_modulus": 0}, "void_modulus must be"),
        ({"projection": True}, "projection must be a sharpness"),
        ({"projection": lambda step: -1}, "projection must be a sharpness"),
        ({"steps": 2.5}, "steps must be a positive integer"),
        ({"steps": 0}, "steps must be a positive integer, unless start"),
        ({"callback": 3}, "callback must be"),
        ({"solid": lambda p: p[:, 0] < 1}, "must lie between 0.5 and 1"),
        ({"solid": [1, 2], "void": [2, 3]}, "cell 2 is in both"),
        ({"solid": lambda p: p[:, 0] > 9}, "solid: empty selection"),
        ({"solid": MESH.nodes(z=0)}, "solid: these are indices of nodes"),
        ({"void": [MESH.faces(y=0), MESH.nodes(z=0)[:9]]}, "void: these are indices of nodes"),
        ({"solid": np.arange(150) % 2}, "must have dtype bool"),
        ({"void": lambda p: p[:, 0] > 1.7}, r"a load acts at \(2, 0, 0\), where every cell is kept void"),
        ({"void": lambda p: abs(p[:, 0] - 1.1) < 0.1}, r"void cuts the load at \(2, 0, 0\) off from every support"),
        ({"cases": []}, "cases is empty"),
        ({"cases": [[CLAMP]]}, r"Fixed is in cases\[0\]"),
        ({"start": np.ones(7)}, "start must be a number or one value per cell"),
        ({"start": 1.5}, "start must be densities from 0 to 1"),
        ({"start": "absent.npz"}, "no such file"),
        ({"conditions": [DOWN]}, "free to move"),
        ({"conditions": [CLAMP, fem.Force("xmin", (1, 0, 0))]}, "no load on a node that can move"),
        ({"conditions": [CLAMP, DOWN, fem.ThermalStrain(5)]}, "ThermalStrain, whose forces would change"),
        ({"conditions": [fem.InertiaRelief(), DOWN]}, "InertiaRelief, whose forces would change"),
        ({"conditions": [CLAMP, fem.Gravity((0, 0, -1))]}, "Gravity needs the material's density"),
        ({"cases": [[fem.Spring("xmax", 1)]]}, r"Spring is in cases\[0\]"),
        ({"cases": [[fem.RemoteLoad("xmax", force=(1, 0, 0), rigid=True)], []]}, r"RemoteLoad is in cases\[0\]"),
        ({"conditions": [CLAMP, fem.Preload(np.ones(150, bool), 1)]}, "Preload, whose forces would change"),
        ({"solid": np.ones(150, bool)}, "nothing to design"),
        ({"filter_length": 0}, "filter_length must be a positive length"),
        ({"volume": None}, "give a volume to fill, or a stress_limit or constraints"),
        ({"objective": "mass"}, "objective must be 'compliance', 'volume' or a function"),
        ({"constraints": [CLAMP]}, "must be a list of functions, but has a Fixed, which belongs in conditions"),
        ({"constraints": [{"type": "ineq"}]}, "must be a list of functions, but has a dict$"),
        ({"constraints": print}, "must be a list of functions, even of one: put it in brackets$"),
        ({"solid": "Xmin"}, "no set named 'Xmin'; its sets: 'xmin', 'xmax'"),
        ({"stress_limit": -1}, "stress_limit must be a positive number"),
        ({"stress_limit": np.ones(7)}, "stress_limit must be a number or one value per cell"),
        ({"objective": lambda rho, u: 1.0}, "the objective must return three things"),
        ({"objective": lambda rho, u: (np.nan, None, None)}, "the value of the objective"),
        ({"constraints": [lambda rho, u: (0, None, u.T)]}, r"constraints\[0\] by the solution must have its shape"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fem.InputError, match=message):
        fem.optimize(**{"mesh": MESH, "material": MATERIAL, "conditions": [CLAMP, DOWN], "volume": 0.4} | options)
