import warnings

import numpy as np
import pytest

import numba_fem as fem
from samples import CLAMP, assert_close, both_multigrids, distorted

STRIP = fem.box((10, 1, 1), size=(10, 1, 0.1))
END_LOAD = fem.Traction("xmax", (0, 0, -1))


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return fem.solve(*args, **options)


def test_one_layer_of_incompatible_cells_bends_as_a_beam_does(device):
    material, beam_theory = fem.Elastic(1e6, 0), 0.1 * 10**3 / (3 * 1e6 * 0.1**3 / 12)
    result = quietly(STRIP, material, [CLAMP, END_LOAD], formulation="incompatible", device=device)
    assert -result.displacement[:, 2].min() == pytest.approx(beam_theory, rel=0.003)
    for formulation in "full", "bbar":
        with pytest.warns(
            UserWarning, match=r'about 9\d% of the strain energy is false. Use formulation="incompatible"'
        ):
            locked = fem.solve(STRIP, material, [CLAMP, END_LOAD], formulation=formulation, device=device)
        assert -locked.displacement[:, 2].min() < 0.03 * beam_theory


def pipe(poisson):
    def bend(p):
        return np.column_stack([p[:, 0] * np.cos(p[:, 1]), p[:, 0] * np.sin(p[:, 1]), p[:, 2]])

    mesh = fem.box((8, 12, 1), (2, np.pi / 2, 1), (1, 0, 0)).mapped(bend)
    supports = [fem.Fixed("ymin", y=0), fem.Fixed("ymax", x=0), fem.Fixed(mesh.nodes(), z=0)]
    return mesh, fem.Elastic(1, poisson), [*supports, fem.Pressure("xmin", 1)]


@pytest.mark.parametrize("poisson", [0.499, 0.4999999])
def test_a_rubber_pipe_swells_as_lame_says(device, poisson):
    bore = (1 + poisson) / 8 * (1 - 2 * poisson + 9)
    for formulation in "bbar", "incompatible":
        result = quietly(*pipe(poisson), formulation=formulation, device=device)
        assert result.displacement[0, 0] == pytest.approx(bore, rel=0.015)
    with pytest.warns(UserWarning, match='near 0.5. Use formulation="bbar"') as caught:
        locked = fem.solve(*pipe(poisson), device=device)
    assert locked.displacement[0, 0] < 0.7 * bore
    assert caught[0].filename == __file__


def test_sound_models_get_no_warning():
    rollers = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]
    rubber, heated = fem.Elastic(1, 0.499, expansion=1e-3), [*rollers, fem.ThermalStrain(50)]
    box, warped = fem.box((6, 1, 1), (60, 1, 1)), distorted((3, 3, 3))
    warped = fem.Mesh(warped.points, warped.cells, face_sets=fem.box((3, 3, 3)).face_sets)
    cases = [
        (box, rubber, [*rollers, fem.Pressure("xmax", -1)]),
        (warped, rubber, [*rollers, fem.Pressure("xmax", 1)]),
        (warped, rubber, heated),
        (warped, rubber, [fem.Fixed("xmin", x=1, y=2, z=3)]),
        (box, rubber, [CLAMP]),
        (fem.box((24, 6, 6), (4, 1, 1)), fem.Elastic(1, 0.3), [CLAMP, END_LOAD]),
        pipe(0.3),
    ]
    assert all(quietly(*case).residual <= 1e-8 for case in cases)


@both_multigrids
@pytest.mark.parametrize("formulation", ["incompatible", {2: "incompatible"}], ids=["one", "mixed"])
def test_multigrid_agrees_with_the_direct_solve_in_few_iterations(device, method, formulation):
    labels = np.ones((24, 6, 6), int)
    labels[:9], labels[12:14, 2:4] = 2, 0
    model = fem.voxels(labels), {1: fem.Elastic(1, 0.3), 2: fem.Elastic(3, 0.4)}, [CLAMP, END_LOAD]
    result, direct = (
        fem.solve(*model, formulation=formulation, preconditioner=p, device=device) for p in (method, "direct")
    )
    assert_close(result.displacement, direct.displacement, 1e-7)
    assert result.iterations < 30
