"""`optimize` on each kind of cell, material and support. They compile too much for the test suite.

PYTHONPATH=.:tests pytest benchmarks/design_checks.py
"""

import numpy as np
import pytest

import numba_fem as fem
from design_slopes import assert_slopes_match_differences
from element_meshes import box_of
from reference import solids

SIZE = 3, 1, 1
STEEL = fem.Elastic(70, 0.3, density=0.1)


def beam(kind, cells=(6, 2, 2)):
    is_plane = kind.startswith(("tri", "quad"))
    return box_of(kind, cells[: 3 - is_plane], SIZE[: 3 - is_plane], shift=0.1)


def assert_compliance_of_a_solve(mesh, conditions, device, section=lambda material: material, **options):
    formulation = options.setdefault("formulation", "full")
    design = fem.optimize(mesh, section(STEEL), conditions, 0.5, steps=8, device=device, **options)
    as_designed = section(fem.Elastic(70 * (1e-9 + (1 - 1e-9) * design.density**3), 0.3))
    solved = fem.solve(mesh, as_designed, conditions, formulation=formulation, device=device)
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-5, abs=1e-9)
    assert design.objective < design.history[0]
    assert design.to_mesh().cell_count == np.count_nonzero(design.density >= 0.5)


@pytest.mark.parametrize(
    ("kind", "formulation"),
    [
        *((kind, "full") for kind in ("tet4", "tet10", "wedge6", "hex20", "mixed", "quad8", "tri6")),
        *[("tet4", "auto"), ("hex8", "auto"), ("hex8", "reduced"), ("hex8", "bbar")],
    ],
)
def test_cells(device, kind, formulation):
    mesh = beam(kind)
    section = fem.Axisymmetric if kind == "tri6" else fem.PlaneStrain if kind == "quad8" else lambda material: material
    down = -np.eye(mesh.dimension)[1]
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.Traction(mesh.faces(x=3), down)]
    assert_compliance_of_a_solve(mesh, conditions, device, section, formulation=formulation)
    options = {"stress_limit": 1e5, "formulation": formulation, "device": device}
    assert_slopes_match_differences(mesh, section(STEEL), [*conditions, fem.Gravity(down)], **options)


def supports(mesh):
    wall, end = mesh.faces(x=0), mesh.faces(x=3)
    down = fem.Traction(end, (0, 0, -1))
    return {
        "rigid load": [fem.Fixed(wall), fem.RemoteLoad(end, (4, 0, 0), force=(0, 0, -1), rigid=True)],
        "flexible load": [fem.Fixed(wall), fem.RemoteLoad(end, (4, 0, 0), moment=(1, 0, 0))],
        "remote support": [fem.RemoteSupport(wall, (-1, 0.5, 0.5)), down],
        "springs": [fem.Spring(wall, 1e3), down],
        "sliding": [fem.Fixed(wall), fem.Frictionless(mesh.faces(y=0)), down],
        "moved": [fem.Fixed(wall), fem.Roller(end, (1, 0, 1)), fem.Fixed(mesh.nodes(x=3, y=0, z=0), y=0.1)],
    }


@pytest.mark.parametrize("name", supports(fem.box((1, 1, 1), SIZE)))
@pytest.mark.parametrize("mesh", [beam("tet10", (12, 4, 4)), fem.box((27, 9, 9), SIZE)], ids=["tet10", "grid"])
def test_supports_by_multigrid(device, mesh, name):
    assert_compliance_of_a_solve(mesh, supports(mesh)[name], device)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_tied_parts(device, dtype):
    left, right = beam("tet10", (9, 4, 4)), beam("hex8", (14, 5, 5)).mapped(lambda points: points + [3, 0, 0])
    mesh = fem.join(left, right)
    on_left = np.arange(mesh.node_count) < left.node_count
    tie = fem.Tie(mesh.faces(lambda _: on_left, x=3), mesh.faces(lambda _: ~on_left, x=3))
    conditions = [fem.Fixed(mesh.faces(x=0)), tie, fem.Traction(mesh.faces(x=6), (0, 0, -1))]
    assert_compliance_of_a_solve(mesh, conditions, device, dtype=dtype)


def test_an_anisotropic_part_with_a_point_mass(device):
    mesh = beam("hex8")
    stiffness = solids.isotropic(70, 0.3) + np.diag([50.0, 0, 9, 3, 0, 0])
    conditions = [fem.Fixed(mesh.faces(x=0)), fem.PointMass(mesh.faces(x=3), 1), fem.Gravity((0, 0, -1))]
    material = fem.Anisotropic(stiffness, density=0.1)
    assert_slopes_match_differences(mesh, material, conditions, stress_limit=1e5, device=device)


@pytest.mark.parametrize("formulation", ["full", "incompatible"])
def test_an_image_of_two_materials(device, formulation):
    labels = np.ones((6, 3, 3), int)
    labels[2:4, 1, :], labels[4:] = 0, 2
    mesh, materials = fem.voxels(labels), {1: STEEL, 2: fem.Elastic(7, 0.2, density=0.3)}
    conditions = [fem.Fixed("xmin"), fem.Force("xmax", (0, 0, -1)), fem.Spin(0.1)]
    options = {"stress_limit": 1e5, "formulation": formulation, "device": device}
    assert_slopes_match_differences(mesh, materials, conditions, **options)


@pytest.mark.parametrize("mesh", [beam("tet10", (18, 6, 6)), fem.box((39, 13, 13), SIZE)], ids=["tet10", "grid"])
def test_a_film_by_multigrid(device, mesh):
    corner = mesh.faces(lambda points: points.max(axis=1) < 0.35, x=0)
    conditions = [fem.Film(corner, 100, 293), fem.Flux(mesh.faces(x=3), 1), fem.Source(0.1)]
    design = fem.optimize(mesh, fem.Conductive(4), conditions, 0.3, steps=8, device=device)
    solved = fem.solve(mesh, fem.Conductive(4 * (1e-9 + (1 - 1e-9) * design.density**3)), conditions, device=device)
    assert design.compliance == pytest.approx(solved.compliance, rel=1e-7)
    assert design.objective < 0.8 * design.history[0]
