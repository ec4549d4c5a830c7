import numpy as np
import pytest

import numba_fem as fem
from element_meshes import box_of
from numba_fem.linalg.multigrid.options import multigrid_options
from on_ranks import COMM, spread
from samples import assert_close

METAL = fem.Plastic(1000, 0.3, yield_stress=1, hardening=100, density=1, expansion=1e-5)
FIELDS = "displacement", "reaction", "stress", "strain", "equivalent_plastic_strain"


def assert_same(result, wanted, fields=FIELDS):
    """Gathered whole, and field by field."""
    whole = result.gather()
    for name in fields:
        assert_close(COMM.bcast(result.mesh.gather(getattr(result, name))), getattr(wanted, name), 1e-6)
        assert_close(COMM.bcast(whole and getattr(whole, name)), getattr(wanted, name), 1e-6)
    assert COMM.bcast(whole and len(whole.frames)) == len(result.frames) == len(wanted.frames)


def check_a_metal_is_loaded_and_unloaded():
    def loaded_and_unloaded(mesh, preconditioner):
        held = fem.Fixed("xmin")
        loads = [fem.Pressure("zmax", 0.06), fem.Spin(0.1), fem.ThermalStrain(lambda points: 20 * points[:, 0])]
        loaded = fem.solve(mesh, METAL, [held, *loads], increments=2, preconditioner=preconditioner)
        return loaded, fem.solve(mesh, METAL, [held], start=loaded, preconditioner=preconditioner)

    whole = fem.box((8, 2, 2), (4, 1, 1))
    wanted = loaded_and_unloaded(whole, "auto")
    assert wanted[1].equivalent_plastic_strain.max() > 1e-3
    for part, preconditioner in (fem.box((8, 2, 2), (4, 1, 1), comm=COMM), "multigrid"), (spread(whole, "rcb"), "auto"):
        with multigrid_options(dense_limit=30):
            for result, serial in zip(loaded_and_unloaded(part, preconditioner), wanted, strict=True):
                assert_same(result, serial)


def check_multigrid_is_refreshed_as_a_beam_of_rubber_turns():
    whole = box_of("tet4", (8, 1, 1), (8, 1, 1))
    young = 1000.0 + np.arange(whole.cell_count)

    def bent(mesh, **options):
        conditions = [fem.Fixed(mesh.nodes(x=0)), fem.Traction(mesh.faces(x=8), (0, 0, 4))]
        return fem.solve(mesh, fem.NeoHookean(young, 0.48), conditions, increments=4, **options)

    with multigrid_options(dense_limit=30):
        assert_same(bent(spread(whole, "rcb"), preconditioner="multigrid"), bent(whole), FIELDS[:4])


def check_ranks_with_no_cells_and_a_failure_on_one_rank():
    part = fem.box((1, 1, 1), comm=COMM)
    supports = [fem.Fixed("xmin", x=0), fem.Fixed("ymin", y=0), fem.Fixed("zmin", z=0)]
    result = fem.solve(part, METAL, [*supports, fem.Traction("xmax", (2, 0, 0))], arc_length=True, increments=2)
    assert COMM.bcast(part.gather(result.stress))[:, 0] == pytest.approx(2, rel=0.02)

    part = fem.box((6, 1, 1), (6, 1, 1), comm=COMM)
    crushed = fem.Fixed(part.nodes(), x=lambda points: -2.0 * (points[:, 0] > 5.5), y=0, z=0)
    with pytest.raises(fem.ConvergenceError, match=r"cell 5 at \(5.5, 0.5, 0.5\) turns inside out") as caught:
        fem.solve(part, fem.Elastic(1, 0), [crushed], nlgeom=True, formulation="full")
    assert caught.value.result.load_factor == pytest.approx(0.5, abs=1e-3)
