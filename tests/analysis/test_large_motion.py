"""The warning of a solve at small strain whose strains or rotations are large."""

import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from samples import CLAMP

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SOFT = fem.Elastic(1, 0)


def pull(strain):
    return [CLAMP, fem.Traction("xmax", (strain, 0, 0))]


@pytest.mark.parametrize("length", [1e-6, 1e3])
def test_a_large_strain_is_named_in_any_units(device, length):
    bar = fem.box((40, 4, 4), np.multiply((3, 1, 1), length))
    with pytest.warns(UserWarning, match=r"strains of 20%, .*nlgeom=True") as caught:
        result = fem.solve(bar, SOFT, pull(0.2), device=device)
    assert caught.pop(UserWarning).filename == __file__
    assert "nlgeom=True" in repr(result)
    assert "nlgeom" not in repr(fem.solve(bar, SOFT, pull(0.05), device=device))
    assert "nlgeom" not in repr(fem.solve(bar, SOFT, pull(0.2), nlgeom=False, device=device))


@pytest.mark.parametrize(("kind", "cells"), [("hex8", (20, 1, 1)), ("tet4", (20, 1, 1)), ("quad4", (20, 1))])
def test_a_slender_beam_turns_too_far_with_hardly_any_strain(kind, cells):
    dimension = len(cells)
    beam = box_of(kind, cells, (1, 0.02, 0.02)[:dimension])
    material = SOFT if dimension == 3 else fem.PlaneStress(SOFT, 0.02)

    def bent(angle):
        force = 2 * angle * 0.02**4 / 12
        return fem.solve(
            beam, material, [fem.Fixed(beam.nodes(x=0)), fem.Force(beam.faces(x=1), (0, force, 0)[:dimension])]
        )

    bent(0.09)
    with pytest.warns(match=r"it gives rotations of 0\.3 rad"):
        bent(0.3)


@pytest.mark.parametrize("length", [1e-3, 1e3])
def test_a_strip_between_two_clamps_turns_into_a_membrane(device, length):
    """Its rotations stay under 0.03 rad. With one end free to slide, nothing stretches it."""
    thickness = length / 200
    strip = fem.box((40, 1, 1), (length, length / 10, thickness))

    def sagging(deflection, far_end):
        pressure = 384 * thickness**3 / 12 / length**4 * deflection
        return fem.solve(strip, SOFT, [CLAMP, far_end, fem.Pressure("zmax", pressure)], device=device)

    sagging(0.3 * thickness, fem.Fixed("xmax"))
    with pytest.warns(match=r"stretch the part between its supports.*nlgeom=True"):
        sagging(0.5 * thickness, fem.Fixed("xmax"))
    sagging(thickness, fem.Fixed("xmax", y=0, z=0))


def test_a_thin_tube_strains_around_its_axis():
    tube = fem.rectangle((1, 4), (0.01, 1), origin=(1, 0))
    with pytest.warns(match="strains of 20%"):
        fem.solve(tube, fem.Axisymmetric(SOFT), [fem.Fixed("ymin", y=0), fem.Pressure("xmin", 2e-3)])


def test_a_point_load_is_no_cause():
    block = fem.box((10, 10, 10)).mapped(lambda points: points**3)
    result = fem.solve(block, SOFT, [fem.Fixed("zmax"), fem.Force(block.nodes(x=0, y=0, z=0), (0, 0, 1e-4))])
    assert result.von_mises.max() > 10


def test_a_thin_soft_layer_counts():
    labels = np.ones((50, 3, 3), int)
    labels[20] = 2
    with pytest.warns(match="strains of 30%"):
        fem.solve(fem.voxels(labels), {1: fem.Elastic(1000, 0), 2: SOFT}, pull(0.3))


def test_a_solver_warns_once():
    bar = fem.box((2, 1, 1))
    solver = fem.Solver(bar, SOFT, [CLAMP])
    with pytest.warns(match="nlgeom=True"):
        solver.solve(pull(0.2)[1])
    assert "strains of 30%" in repr(solver.solve(pull(0.3)[1]))
    fem.Solver(bar, SOFT, [CLAMP], nlgeom=False).solve(pull(0.2)[1])


def test_analyses_that_only_scale_a_solve_do_not_warn():
    cube = fem.box((4, 4, 4))
    fem.compress(cube, SOFT, strain=0.5)
    fem.buckling(cube, SOFT, pull(-100), 1)
