"""What the cards of nonlinear materials and tables by temperature mean in each dialect, and what is refused."""

import warnings

import numpy as np
import pytest

import numba_fem as fem
from decks import BAR, CAE, heat, line_of, static, written
from numba_fem.materials.temperature import ByTemperature

HOOKE = "*ELASTIC\n100., 0.\n"
PULL = "*CLOAD\nRight, 1, .25\n"


def deck_of(cards, steps=None, initial="", element="C3D8"):
    start = f"*INITIAL CONDITIONS, TYPE=TEMPERATURE\nAll, {initial}\n" if initial else ""
    model = f"{BAR.replace('C3D8', element)}*MATERIAL, NAME=M\n{cards}\n*SOLID SECTION, ELSET=Bar, MATERIAL=M\n{start}"
    return f"{model}*BOUNDARY\nLeft, 1\n1, 2, 3\n2, 3\n{steps or static(PULL)}"


def material_of(folder, text, dialect):
    deck = fem.read_deck(written(folder, text), dialect)
    return deck._sections.material("ELASTIC", deck.mesh)


@pytest.mark.parametrize(
    ("card", "dialect", "poisson"),
    [
        ("NEO HOOKE\n.5, 0.", "calculix", 29 / 61),
        ("NEO HOOKE\n.5", "abaqus", 29998 / 60002),
        ("MOONEY-RIVLIN\n.3, .2, 1.", "abaqus", 2 / 7),
        ("N=2, OGDEN\n.4, 2., .6, -2., 1.", "abaqus", 2 / 7),
        ("POLYNOMIAL, N=2\n.3, .2, 0., 0., 0., 1.", "calculix", 2 / 7),
        ("REDUCED POLYNOMIAL, N=2\n.5, 3., 1.", "calculix", 2 / 7),
        ("YEOH, POISSON=.4\n.5, 0., 1.", "abaqus", 0.4),
    ],
)
def test_a_rubber_at_rest(tmp_path, card, dialect, poisson):
    at_rest = material_of(tmp_path, deck_of(f"*HYPERELASTIC, {card}"), dialect).at_rest
    assert (at_rest.young, at_rest.poisson) == pytest.approx((2 * (1 + poisson), poisson), rel=1e-9)


@pytest.mark.parametrize(
    ("card", "dialect", "warning"),
    [
        ("*HYPERELASTIC, NEO HOOKE\n1., 0.", None, "0.475.*dialect="),
        ("*HYPERELASTIC, YEOH\n1., 0., 0., .1", None, "D2 or D3.*dialect="),
        ("*HYPERELASTIC, NEO HOOKE\n1e9, 5e-11", "calculix", "counts as zero"),
        ("*HYPERELASTIC, NEO HOOKE\n1., .001", "calculix", "C3D8 locks.*add an H"),
        ("*DEFORMATION PLASTICITY\n100., .3, 1., 5., .5", None, "turns NLGEOM on.*dialect="),
        (f"{HOOKE}*CREEP\n1e-9, 5., -.5", None, "hardens with time.*dialect="),
        (f"{HOOKE}*CREEP\n1e-9, 5., 0., 0.\n2e-9, 5., 0., 50.", "calculix", "only at the temperatures of"),
        (f"{HOOKE}*PLASTIC\n2., 0., 0.\n3., .1, 0.\n1., 0., 50.", "calculix", "the shorter of their curves"),
    ],
)
def test_warnings(tmp_path, card, dialect, warning):
    with pytest.warns(match=rf"job\.inp, line \d+: .*{warning}"):
        fem.read_deck(written(tmp_path, deck_of(card)), dialect)


@pytest.mark.parametrize(("element", "heading"), [("C3D8H", ""), ("C3D8RH", CAE), ("C3D8", CAE)])
def test_cells_that_do_not_lock_give_no_warning(tmp_path, element, heading):
    with warnings.catch_warnings(action="error"):
        fem.read_deck(written(tmp_path, heading + deck_of("*HYPERELASTIC, NEO HOOKE\n1., .001", element=element)))


@pytest.mark.slow
def test_hybrid_cells_of_abaquss_incompressible_rubber_keep_their_volume(tmp_path, device):
    stretched = static("*BOUNDARY\nRight, 1, 1, 4.").replace("*STEP", "*STEP, NLGEOM=YES")
    text = CAE + deck_of("*HYPERELASTIC, NEO HOOKE\n.5, 0.", stretched, element="C3D8H")
    (result,) = fem.read_deck(written(tmp_path, text)).run(device)
    assert result.reaction[8:, 0].sum() == pytest.approx(3 - 1 / 9, rel=5e-4)
    assert 1 + result.displacement[10, 1:] == pytest.approx(3**-0.5, rel=5e-4)


def test_abaquss_kinematic_hardening_is_linear(tmp_path):
    material = material_of(tmp_path, deck_of(f"{HOOKE}*PLASTIC, HARDENING=KINEMATIC\n2., 0.\n3., .1"), "abaqus")
    assert (material.yield_stress, material.hardening, material.kinematic) == pytest.approx((2, 0, 10))


def test_hardening_curves_are_blended_at_the_initial_temperature(tmp_path):
    cards = f"{HOOKE}*PLASTIC\n4., 0., 0.\n8., .4, 0.\n2., .1, 100.\n3., .2, 100."
    material = material_of(tmp_path, deck_of(cards, initial="25."), "abaqus")
    np.testing.assert_allclose(material.hardening, [[0, 3.5], [0.1, 4.25], [0.2, 5.25], [0.4, 6.75]])


TABLE = "*ELASTIC\n100., 0., -100.\n50., 0., 100.\n*CONDUCTIVITY\n1., 0.\n2., 100."


@pytest.mark.parametrize(
    ("initial", "dialect", "young"), [("", "calculix", 100), ("", "abaqus", 75), ("60.", None, 60), ("900.", None, 50)]
)
def test_a_table_at_one_temperature_stays_linear(tmp_path, initial, dialect, young):
    (result,) = fem.read_deck(written(tmp_path, deck_of(TABLE, initial=initial)), dialect).run("cpu")
    assert result.displacement[8, 0] == pytest.approx(2 / young)
    assert "Newton" not in result.solver


def test_a_table_follows_temperatures_that_change(tmp_path):
    text = deck_of(TABLE, static("*TEMPERATURE\nAll, 50."), initial="0.")
    assert isinstance(material_of(tmp_path, text, None), ByTemperature)


NO_NLGEOM = static(PULL).replace("*STEP", "*STEP, NLGEOM=NO")
CURVE = f"{HOOKE}*PLASTIC\n1., 0.\n2., .1\n"


@pytest.mark.parametrize(
    ("text", "marker", "message"),
    [
        (deck_of(f"{HOOKE}*PLASTIC\n0., 1.\n.1, 2.\n.2, 1.5"), ".2, 1.5", "strains must rise"),
        (deck_of(f"{HOOKE}*PLASTIC\n240,5, 0."), "240", "may be meant as 240.5"),
        (deck_of(f"{HOOKE}*PLASTIC\n-1., 0."), "-1.", "yield_stress"),
        (deck_of(f"{HOOKE}*PLASTIC"), "*PLASTIC", "needs a data line"),
        (deck_of(f"{HOOKE}*PLASTIC, HARDENING=JOHNSON COOK\n1., 1."), "JOHNSON", "not supported"),
        (deck_of(f"{CURVE}*CYCLIC HARDENING\n1., 0."), "*CYCLIC", "isotropic part"),
        (CAE + deck_of(f"{HOOKE}*PLASTIC, HARDENING=COMBINED\n1., 0."), "COMBINED", "saturates"),
        (CAE + deck_of(f"{HOOKE}*CREEP\n1e-9, 5., -.5"), "1e-9", "strain hardening"),
        (deck_of(f"{HOOKE}*CREEP, LAW=USER"), "USER", "not supported"),
        (deck_of("*HYPERELASTIC, NEO HOOKE\n1., .1\n*PLASTIC\n1., 0."), "*PLASTIC", r"only with \*ELASTIC"),
        (deck_of(f"{HOOKE}*HYPERELASTIC, NEO HOOKE\n1., .1"), "*HYPER", r"already has \*ELASTIC"),
        (deck_of("*HYPERELASTIC, N=2, OGDEN\n1., 2., 1., -2., .1"), "OGDEN", "CalculiX then takes N=1"),
        (deck_of("*HYPERELASTIC, NEO HOOKE, N=2\n1., .1"), "HOOKE", "takes no N=2"),
        (deck_of("*HYPERELASTIC, OGDEN, TEST DATA INPUT"), "TEST", "not supported"),
        (deck_of("*HYPERELASTIC, MOONEY-RIVLIN\n1., -2., .1"), "-2.", "no stiffness at rest"),
        (deck_of("*HYPERELASTIC, OGDEN, N=3\n1., 2., 1., -2., 1., 4., .1, .1"), "-2.", "a line is missing"),
        (deck_of("*HYPERFOAM\n1., 2., .2", NO_NLGEOM), "NLGEOM", "write NLGEOM=YES"),
        (deck_of(CURVE, NO_NLGEOM.replace("=NO", "") + NO_NLGEOM), "NLGEOM", "leave NLGEOM on"),
        (deck_of(TABLE, heat("")), "2., 100.", "CONDUCTIVITY that depends on temperature"),
        (deck_of("*ELASTIC\n1., 0., 0.\n1., .6, 9.", static("*TEMPERATURE\nAll, 1.")), "1., 0., 0.", "poisson"),
    ],
    ids=range(20),
)
def test_refusals_name_the_line(tmp_path, text, marker, message):
    with pytest.raises(fem.InputError, match=line_of(text, marker) + ".*" + message):
        fem.read_deck(written(tmp_path, text))
