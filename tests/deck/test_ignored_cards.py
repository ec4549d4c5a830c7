"""A deck's ignored cards are accepted only by the procedures whose answers they cannot change."""

import numpy as np
import pytest

import numba_fem as fem
from decks import SOLID, heat, line_of, static, written
from numba_fem.deck.elements import FORMULATIONS
from numba_fem.deck.ignored import IGNORED_KEYWORDS, IGNORED_STEP_PARAMETERS
from numba_fem.deck.keywords import KEYWORDS
from numba_fem.deck.step import MATERIAL_CARD, STATIC, USED_IN
from numba_fem.formats.inp.cards import key_of

CARDS = {
    "*DAMPING": ", ALPHA=5, BETA=0.1\n",
    "*SPECIFIC HEAT": "\n460.\n",
    "*PHYSICAL CONSTANTS": ", ABSOLUTE ZERO=-273.15\n",
    "*SOLVER CONTROLS": "\n0.5\n",
}
# These change only the way to the end of a step.
IN_TIME = "*AMPLITUDE, NAME=A, USER\n*CONTROLS, PARAMETERS=FIELD\n0.5, 0.5\n*TIME POINTS, NAME=Early\n0.25\n"
STEP_PARAMETERS = "CONVERT SDI=NO", "INCF=1", "EXTRAPOLATION=NO", "UNSYMM=YES", "SOLVER=ITERATIVE"
STEPS = static("*CLOAD\nRight, 1, 1") + heat("*CFLUX\nRight, 11, 1") + "*STEP\n*FREQUENCY\n2\n*END STEP\n"
DYNAMIC = "*STEP\n*DYNAMIC\n*END STEP\n"


@pytest.fixture
def new_procedure(monkeypatch):
    """Registers *DYNAMIC as someone would who adds it and forgets the ignored cards."""
    for table in KEYWORDS, USED_IN, MATERIAL_CARD:
        monkeypatch.setitem(table, "DYNAMIC", table[STATIC])


def test_these_tests_cover_all_that_is_ignored():
    assert {key_of(title[1:]) for title in CARDS} == set(IGNORED_KEYWORDS)
    assert {key_of(text.partition("=")[0]) for text in STEP_PARAMETERS} == set(IGNORED_STEP_PARAMETERS)


def test_the_supported_procedures_give_the_same_answers_with_all_of_it(tmp_path):
    model = SOLID + "Left, 4, 6\n" + IN_TIME + "".join(title + rest for title, rest in CARDS.items())
    steps = STEPS.replace("*STEP", ", ".join(["*STEP, AMPLITUDE=STEP, INC=1", *STEP_PARAMETERS]))
    steps = steps.replace("*STATIC\n", "*STATIC\n0.1, 3.\n").replace("STATE\n", "STATE\n0.1, 3.\n")
    pulled, heated, modes = fem.read_deck(written(tmp_path, model + steps)).run("cpu")
    plain = fem.read_deck(written(tmp_path, SOLID + STEPS)).run("cpu")

    assert pulled.displacement.max() == pytest.approx(8)
    np.testing.assert_allclose(pulled.displacement, plain[0].displacement, atol=1e-12)
    np.testing.assert_allclose(heated.temperature, plain[1].temperature, atol=1e-12)
    np.testing.assert_allclose(modes.frequencies, plain[2].frequencies, rtol=1e-10)


@pytest.mark.usefixtures("new_procedure")
def test_a_new_procedure_takes_output_requests(tmp_path):
    text = SOLID + DYNAMIC.replace("*END", "*NODE FILE\nU\n*END")
    assert "step 1 (dynamic)" in repr(fem.read_deck(written(tmp_path, text)))


@pytest.mark.usefixtures("new_procedure")
@pytest.mark.parametrize("title", CARDS)
def test_a_new_procedure_refuses_an_ignored_card(tmp_path, title):
    text = SOLID + title + CARDS[title] + STEPS + DYNAMIC
    with pytest.raises(fem.InputError, match=rf"{line_of(text, title)}\{title} is not supported with \*DYNAMIC"):
        fem.read_deck(written(tmp_path, text))


@pytest.mark.usefixtures("new_procedure")
@pytest.mark.parametrize("parameter", STEP_PARAMETERS)
def test_a_new_procedure_refuses_ignored_step_parameters(tmp_path, parameter):
    step = DYNAMIC.replace("*STEP", f"*STEP, {parameter}")
    with pytest.raises(fem.InputError, match=r"is not supported with \*DYNAMIC"):
        fem.read_deck(written(tmp_path, SOLID + step))


def test_a_new_element_type_is_refused_until_its_rotations_are_settled(tmp_path, monkeypatch):
    monkeypatch.setitem(FORMULATIONS, "S4", "full")
    with pytest.raises(fem.InputError, match="degrees of freedom 4 to 6 of elements of type S4"):
        fem.read_deck(written(tmp_path, SOLID + "*ELEMENT, TYPE=S4\n3, 1, 2, 3, 4\n" + STEPS))
