"""Decks of plane and axisymmetric elements, against closed forms. The plate is 2 long and 1 high."""

import numpy as np
import pytest

import numba_fem as fem
from decks import BAR, CAE, PLATE, heat, line_of, static, written

MATERIAL = "*MATERIAL, NAME=Unit\n*ELASTIC\n1., .25\n*DENSITY\n1.\n*CONDUCTIVITY\n1.\n"
SECTION = "*SOLID SECTION, ELSET=Plate, MATERIAL=Unit"
HELD = "*BOUNDARY\nLeft, 1\n1, 2, 6\n"
PULL = static("*CLOAD\nRight, 1, .5\nRight, 3, 0.")
TAPERED = f"{SECTION}, NODAL THICKNESS\n9.\n*NODAL THICKNESS\n"
RING = "*NODE\n7, 4., 0.\n8, 4., 1.\n*ELEMENT, TYPE=CAX4, ELSET=Ring\n3, 5, 7, 8, 6\n"
RING += "*SOLID SECTION, ELSET=Ring, MATERIAL=Unit\n"
TET = "*NODE\n11, 8, 0, 0\n12, 9, 0, 0\n13, 8, 1, 0\n14, 8, 0, 1\n*ELEMENT, TYPE=C3D4, ELSET=Plate\n9, 11, 12, 13, 14\n"


def plate(name="CPS4", section=f"{SECTION}\n"):
    return PLATE.replace("CPS4", name) + MATERIAL + section


@pytest.fixture
def read(tmp_path):
    return lambda text, dialect=None: fem.read_deck(written(tmp_path, text), dialect)


@pytest.fixture
def run(read):
    return lambda text, dialect=None: read(text, dialect).run("cpu")[-1]


@pytest.mark.parametrize(
    ("section", "thickness"),
    [
        (f"{SECTION}\n", 1),
        (f"{SECTION}\n,\n", 1),
        (f"{SECTION}\n0.\n", 1),
        (f"{SECTION}, OFFSET=0.\n2.5d-1,\n", 0.25),
        (f"{SECTION}\n4.\n{SECTION}\n", 4),
    ],
)
def test_the_thickness_carries_a_point_load(run, section, thickness):
    result = run(plate(section=section) + HELD + PULL)
    assert result.displacement[5] * thickness == pytest.approx([2, -0.25])


def test_each_cell_has_the_kinematics_of_its_type(run):
    text = plate(section=f"{SECTION}\n3.\n").replace("\n2, 3, 5", "\n*ELEMENT, TYPE=CPE4, ELSET=Plate\n2, 3, 5")
    result = run(text + static("*BOUNDARY\nLeft, 1\nAll, 2\n*DSLOAD\nTip, P, -1."))
    assert result.displacement[[2, 4], 0] == pytest.approx(np.cumsum([15 / 16, 5 / 6]))
    assert result.reaction[:, 0].sum() == pytest.approx(-3)


def test_a_clockwise_element_is_pressed_inwards(run):
    text = plate().replace("2, 3, 5, 6, 4", "2, 6, 5, 3, 4")
    assert run(text + HELD + static("*DLOAD\n2, P1, 1.")).displacement[4, 0] == pytest.approx(-2)


def test_loads_on_rings_are_for_the_whole_circumference(run):
    loads = "*BOUNDARY\n1, 2\n*CLOAD\n6, 2, 5.\n*DLOAD\nSecond, P3, 1.\nPlate, GRAV, 2., 0., -1."
    result = run(plate("CAX4", f"{SECTION}\n1.57d0\n") + static(loads))
    assert result.reaction[0, 1] == pytest.approx(-5 + 5 * np.pi + 2 * 8 * np.pi)


def test_a_node_on_the_axis_is_held_only_by_its_boundary(run):
    disc = plate("CAX4").replace("1, 1., 0.\n2, 1., 1.", "1, 0., 0.\n2, 0., 1.") + "*BOUNDARY\n5, 2\n"
    bent = static("*CLOAD\n2, 2, 1.")
    assert abs(run(disc + bent).displacement[1, 0]) > 1e-3
    assert run(disc + "Left, 1\n" + bent).displacement[1, 0] == 0


def test_local_axes_and_equations_act_in_the_plane(run):
    cards = "*NODE\n9, 5., 5., 5.\n*TRANSFORM, NSET=Right\n0., 1., 0., -1., 0., 0.\n"
    cards += "*EQUATION\n2\nRight, 2, 1., 9, 1, 1.\n2\n3, 3, 1., 4, 3, -1.\n2\n3, 1, 1., 4, 1, -1.\n"
    result = run(plate() + cards + HELD + static("*CLOAD\n9, 1, 1."))
    assert result.displacement[[2, 4, 6], 0] == pytest.approx([1, 2, 2])


def test_a_plane_part_turns_with_its_instance(run):
    text = f"""{CAE}*Part, name=P\n{PLATE}{SECTION}\n2.,\n*End Part
*Assembly, name=A\n*Instance, name=I, part=P\n0., 0., 0.\n0., 0., 0., 0., 0., 1., 90.\n*End Instance\n*End Assembly
{MATERIAL}*Boundary\nI.Left, YSYMM\nI.1, ENCASTRE\n"""
    assert run(text + static("*Dsload\nI.Tip, P, -1.")).displacement[5] == pytest.approx([0.25, 2])


def test_beside_solids_the_mesh_has_three_coordinates(read):
    deck = read(plate() + TET + HELD + static("*CLOAD\n14, 3, 1."))
    assert (deck.mesh.dimension, deck.mesh.cell_types.tolist()) == (3, ["quad4", "quad4", "tet4"])


@pytest.mark.parametrize("name", ["DC2D4", "CPS4", "CPE4"])
def test_heat_flows_through_the_thickness_that_is_given(run, name):
    step = heat("*BOUNDARY\nLeft, 11\n*CFLUX\nRight, 11, 1.\n*DFLUX\n2, S2, 1.").replace("*STEP", "*STEP, NLGEOM")
    assert run(plate(name, f"{SECTION}\n4.\n") + step).temperature[4] == pytest.approx(2 * (2 / 4 + 1))


def test_nodal_thickness_replaces_that_of_the_section(run):
    text = plate(section=TAPERED + "All, 3.\nLeft, 1.\nRight, 5.\n") + heat(
        "*BOUNDARY\nLeft, 11\n*CFLUX\nRight, 11, 2."
    )
    assert run(text).temperature[[2, 4]] == pytest.approx([2, 3])  # the mean thicknesses are 2 and 4


def test_the_flat_sides_take_fluxes_and_films(read):
    steps = heat("*DFLUX\nPlate, SN, 6.\nPlate, BF, 4.\n*FILM\nPlate, FN, 10., 1.\nPlate, FP, 30., 3.")
    first, second = read(plate(section=f"{SECTION}\n.5\n") + steps + heat("*FILM\nPlate, FP, 0., 0.")).run("cpu")
    assert first.temperature == pytest.approx((6 + 4 * 0.5 + 10 + 90) / 4)
    assert second.temperature == pytest.approx(6 + 4 * 0.5 + 10)


CONTROLLED = f"{SECTION}, CONTROLS=EC-1\n*SECTION CONTROLS, NAME=EC-1, HOURGLASS=ENHANCED\n1., 1., 1.\n"


@pytest.mark.parametrize(
    ("name", "section", "dialect", "formulation", "warning"),
    [
        ("C3D8R", f"{SECTION}\n", None, "reduced", ""),
        ("C3D8R", f"{SECTION}\n", "abaqus", "reduced", "CalculiX's hourglass stiffness"),
        ("C3D8R", CONTROLLED, "abaqus", "incompatible", ""),
        ("C3D8R", CONTROLLED, None, "reduced", "ENHANCED is ignored"),
        ("CPS4R", CONTROLLED, "abaqus", "incompatible", ""),
        ("CAX4R", f"{SECTION}\n", "calculix", "reduced", "as those of a solid"),
        ("CPS4", CONTROLLED, "abaqus", "full", ""),
        ("CPE4", f"{SECTION}\n", "abaqus", "bbar", ""),
        ("CPE4", f"{SECTION}\n", "calculix", "full", ""),
        ("CAX4H", f"{SECTION}\n", None, "bbar", ""),
        ("CPS4I", f"{SECTION}\n", None, "incompatible", ""),
    ],
)
def test_the_formulation_of_a_type(read, recwarn, name, section, dialect, formulation, warning):
    mesh = BAR.replace("C3D8, ELSET=Bar", "CPS4, ELSET=Plate") if name == "C3D8R" else PLATE
    deck = read(mesh.replace("CPS4", name) + MATERIAL + section + static(""), dialect)
    assert deck._sections.formulation("ELASTIC") == formulation
    assert [warning in str(caught.message) for caught in recwarn] == [True] * bool(warning)


def test_a_nodal_thickness_that_no_section_uses_gives_a_warning(read):
    with pytest.warns(UserWarning, match="no effect"):
        read(plate() + "*NODAL THICKNESS\nAll, 2.\n" + PULL)


@pytest.mark.parametrize(
    ("name", "added", "marker", "message"),
    [
        ("CPS4", static("*CLOAD\nRight, 3, 1."), "Right", "node 5 .* cannot carry a force along z"),
        ("CPS4", TET + static("*CLOAD\n14, 3, 1.\n5, 3, 1."), "5, 3", "cannot carry a force along z"),
        ("CPE4", static("*BOUNDARY\nRight, 1, 3, .1"), "Right", "cannot be moved along z"),
        ("CPS4", static("*DLOAD\nPlate, GRAV, 1., 0., 1., 1."), "GRAV", "a part along z"),
        ("CAX4", static("*DLOAD\nPlate, GRAV, 1., 1., 1., 0."), "GRAV", "along their axis"),
        ("CPS4", static("*DLOAD\nPlate, CENTRIF, 1., 0., 0., 1., 0., 1., 0."), "CENTRIF", "a part along z"),
        ("CAX4", static("*DLOAD\nPlate, CENTRIF, 1., 0., 0., 0., 0., 0., 1."), "CENTRIF", "about their axis"),
        ("CAX4", static("*DLOAD\nPlate, CENTRIF, 1., 1., 0., 0., 0., 1., 0."), "CENTRIF", "about their axis"),
        ("CPS4", static("*DLOAD\n2, P5, 1."), "P5", "faces 1 to 4 and no 5"),
        ("CPS4", "*SURFACE, NAME=A\n1, S1\n2, SPOS\n" + static("*DSLOAD\nA, P, 1."), "A, P", "other than S1 to S6"),
        ("CAX4", heat("*FILM\n2, FN, 1., 1."), "FN", "the faces N and P"),
        ("CPS4", f"{TAPERED}All, 1.\n" + heat("*DFLUX\n2, SP, 1."), "SP,", "the faces N and P"),
        ("DC2D4", PULL, "1, 1, 3", "only conducts heat"),
        ("CPS4", f"{SECTION}\n-1.\n{PULL}", "-1.", "cannot be negative"),
        ("CPS4", f"{SECTION}\n0,5\n{PULL}", "0,5", "meant as 0.5"),
        ("CPS4", f"{TAPERED}Left, 1.\n{PULL}", "1, 1, 3", "node 3 has none"),
        ("CPS4", f"{TAPERED}All, 1.\nLeft, 0.\n{PULL}", "Left", "must be positive"),
        ("CPS4", f"*TRANSFORM, NSET=Right, TYPE=C\n0., 0., 0., 0., 1., 0.\n{PULL}", "*TRANSFORM", "in the xy plane"),
        ("CPS4", f"*NODE\n9, 0., 0.\n*EQUATION\n2\n5, 1, 1., 9, 3, -1.\n{PULL}", "2\n5, 1", "freedom 3 of node 9"),
        ("CPS4", f"{SECTION}, CONTROLS=EC-2\n{PULL}", "EC-2", "no controls 'EC-2'"),
        ("CPS4", CONTROLLED.replace("1., 1., 1.", "2.5") + PULL, "2.5", "factor on the hourglass stiffness"),
    ],
)
def test_refusals_name_the_line(read, name, added, marker, message):
    text = plate(name) + added
    with pytest.raises(fem.InputError, match=f"{line_of(text, marker)}.*{message}"):
        read(text)


@pytest.mark.parametrize(
    ("name", "added", "marker", "message"),
    [
        ("CPS4", RING + PULL, "1, 1, 3", "missing thickness as 180"),
        ("CPS4", f"{RING}*ELSET, ELSET=Plate\n3\n{SECTION}\n2.\n{PULL}", SECTION, "its own \\*SOLID SECTION"),
        ("CAX4", TET + static("*CLOAD\n14, 3, 1."), "14, 3", "this load has node 14 of a solid"),
        ("CAX4", f"{TET}*EQUATION\n2\n5, 1, 1., 11, 1, -1.\n{PULL}", "2\n5, 1", "this equation has node 11"),
        ("CAX4", TET.replace("9, 11, 12", "9, 5, 12") + PULL, "2, 3, 5", "this plane element has node 5"),
    ],
)
def test_where_calculix_would_mix_a_segment_of_a_ring_with_whole_bodies(read, name, added, marker, message):
    text = plate(name) + added
    with pytest.raises(fem.InputError, match=f"{line_of(text, marker)}.*{message}"):
        read(text)
    read(text, "abaqus")
