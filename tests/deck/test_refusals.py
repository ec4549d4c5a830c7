import re
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import numba_fem as fem
from decks import BAR, JOB, SOLID, heat, line_of, static, written

PULL = static("*CLOAD\nRight, 1, 1")
OTHER = "*MATERIAL, NAME=Other\n{}\n*SOLID SECTION, ELSET=Second, MATERIAL=Other\n"
SPIN = "CENTRIF, 1, 0, 0, 0, 0, 0, 1"


@pytest.mark.parametrize(
    ("added", "marker", "message"),
    [
        ("*PLASTIC\n1, 0\n" + PULL, "*PLASTIC", r"\*PLASTIC is not supported"),
        ("*EQUATION\n2\n" + PULL, "*EQUATION", "not supported"),
        ("*RESTART, READ\n" + PULL, "READ", "'READ' of"),
        (PULL.replace("*STEP", "*STEP, NLGEOM"), "NLGEOM", "NLGEOM is not supported"),
        (PULL.replace("*STEP", "*STEP,\nNLGEOM=YES"), "*STEP,", "NLGEOM=YES is not supported"),
        (PULL.replace("*STEP", "*STEP, PERTURBATION"), "PERT", "'PERTURBATION' of"),
        (PULL.replace("*STATIC", "*STATIC, STABILIZE"), "STAB", "'STABILIZE' of"),
        (PULL.replace("*CLOAD", "*CLOAD, AMPLITUDE=A"), "AMPL", "'AMPLITUDE' of"),
        (PULL.replace("*CLOAD", "*CLOAD, OP=ADD"), "OP=", "OP=ADD is not supported"),
        (PULL.replace("*CLOAD", "CLOAD"), "Right", "at most one data line"),
        (PULL.replace("*STATIC\n", ""), "*STEP", "exactly one of"),
        (PULL.replace("*END STEP", "") + PULL, "*STEP", r"has no \*END STEP"),
        (PULL.replace("*END STEP", ""), "*STEP", "cut short"),
        (PULL + "*BOUNDARY\n9, 1", "*BOUNDARY", "no step follows"),
        ("", "*BOUNDARY", r"no \*STEP"),
        ("*CLOAD\n9, 2, 1\n" + static(""), "*CLOAD", "must be inside a step"),
        (heat("").replace(", STEADY STATE", ""), "*HEAT", "only with STEADY STATE"),
        (heat("*RADIATE\n2, R4, 1, 1"), "*RADIATE", "not supported"),
        (heat("*TEMPERATURE\nAll, 1"), "*TEMPERATURE", "no place in"),
        (heat("*FILM\n2, F4, 1, -1"), "F4", "cannot be negative"),
        (heat("*CFLUX\n9, 1, 1"), "9, 1", "freedom 11"),
        ("*STEP\n*FREQUENCY\n*END STEP", "*FREQ", "number of modes"),
        ("*INITIAL CONDITIONS, TYPE=STRESS\n" + PULL, "STRESS", "TYPE=STRESS is not supported"),
        ("*ELEMENT, TYPE=S4\n3, 1, 2, 3, 4\n" + PULL, "TYPE=S4", "type S4 are not supported"),
        ("*ELEMENT, TYPE=C3D8\n3, 1, 5, 6, 2, 4, 8, 7, 3\n" + PULL, "3, 1, 5", r"no \*SOLID SECTION"),
        ("*SOLID SECTION, ELSET=Bar, MATERIAL=Wood\n" + PULL, "Wood", "no material 'Wood'"),
        ("*MATERIAL, NAME=UNIT\n" + PULL, "UNIT", "already defined"),
        ("*ELASTIC\n2, 0\n" + PULL, "*ELASTIC", "already has"),
        (OTHER.format("*ELASTIC\n2, 0, 20\n1, 0, 500") + PULL, "500", "depends on temperature"),
        (OTHER.format("*ELASTIC, TYPE=ORTHO\n1") + PULL, "ORTHO", "not supported"),
        (OTHER.format("*ELASTIC\n2, .5") + PULL, "2, .5", "below 0.5"),
        (OTHER.format("*ELASTIC\n2, 0") + heat(""), "NAME=Other", r"no \*CONDUCTIVITY"),
        (OTHER.format("*ELASTIC\n2, 0\n*DENSITY\n-1") + PULL, "-1", "cannot be negative"),
        (OTHER.format("*ELASTIC\n2, 0") + static("*DLOAD\n2, GRAV, 1, 1"), "NAME=Other", r"no \*DENSITY"),
        (static("*BOUNDARY\n1, 1\nLeft, 7"), "Left", "degrees of freedom"),
        (static("*BOUNDARY\nLeft, 3, 1"), "Left", "degrees of freedom"),
        (static("*BOUNDARY\n1, 1\n13, 1"), "13", "no node 13"),
        (static("*CLOAD\nRigth, 1, 1"), "Rigth", "no node set 'Rigth'"),
        (static("*CLOAD\nRight, 5, 1"), "Right", "cannot carry a moment"),
        (static("*CLOAD\nRight, 1, 1 000"), "Right", "needs a number"),
        ("*NODE\n13, 9, 9, 9\n" + static("*CLOAD\n13, 1, 1"), "13", "in no element"),
        (static("*DLOAD\n2, P4, 1\n2, P4NU, 1"), "P4NU", "label 'P4NU'"),
        (static("*DSLOAD\nTop, P, 1"), "Top", "no surface"),
        (static("*DLOAD\nBar, GRAV, 9.81"), "GRAV", "direction"),
        (static(f"*DLOAD\nBar, {SPIN}\nFirst, {SPIN}"), "First", "another CENTRIF"),
    ],
)
def test_refusals_name_the_line(tmp_path, added, marker, message):
    with pytest.raises(fem.InputError, match=f"{line_of(SOLID + added, marker)}.*{message}"):
        fem.read_deck(written(tmp_path, SOLID + added))


def test_supports_inside_a_part_are_not_lost(tmp_path):
    text = f"*PART, NAME=A\n{BAR}*BOUNDARY\nLeft, 1\n*END PART\n*INSTANCE, NAME=B, PART=A\n*END INSTANCE\n{PULL}"
    with pytest.raises(fem.InputError, match=line_of(text, "*BOUNDARY") + ".*outside parts"):
        fem.read_deck(written(tmp_path, text))


def test_a_fault_in_a_solve_names_its_step_and_one_in_an_option_does_not(tmp_path):
    text = SOLID + PULL + static("*BOUNDARY, OP=NEW")
    deck = fem.read_deck(written(tmp_path, text))
    with pytest.raises(fem.InputError, match=line_of(text, "*STATIC") + r"step 2 \(static\): "):
        deck.run("cpu")
    with pytest.raises(fem.InputError, match=r"^preconditioner must be"):
        deck.run("cpu", preconditioner="best")


def test_a_model_beyond_float64_is_an_input_error(tmp_path):
    limp = OTHER.format("*ELASTIC\n1e-30, 0").replace("Second", "First")
    with pytest.raises(fem.InputError, match=r"step 1 \(static\): ") as refusal:
        fem.read_deck(written(tmp_path, SOLID + limp + PULL)).run("cpu")
    assert isinstance(refusal.value.__cause__, fem.ConvergenceError)


def test_a_file_cut_anywhere_is_refused(tmp_path):
    text = (SOLID + PULL).rstrip()
    for length in range(len(text)):
        with pytest.raises(fem.InputError, match=r"job\.inp"):
            fem.read_deck(written(tmp_path, text[:length]))


ASSEMBLED = (
    f"*PART, NAME=P\n{BAR}*SOLID SECTION, ELSET=Bar, MATERIAL=Unit\n*END PART\n*ASSEMBLY\n*INSTANCE, NAME=I, PART=P\n"
    f"1, 2, 3\n0, 0, 0, 1, 1, 0, 30\n*END INSTANCE\n*NSET, NSET=N, INSTANCE=I\n9\n*END ASSEMBLY\n{SOLID[len(BAR) :]}"
    + static("*CLOAD\nN, 1, 1\nI.10, 2, 1\n*DSLOAD\nI.Tip, P, 1")
)
DECKS = [re.split(r"([,\n=])", text) for text in (JOB, ASSEMBLED)]
ODD = [
    "",
    "\n",
    ",",
    "=",
    "*",
    '"',
    ".",
    "0",
    "-1",
    "11",
    "1e308",
    "1e-320",
    "nan",
    "9" * 30,
    "2147483647",
    "\u0663",
    "²",
]
pieces = (
    st.sampled_from(ODD) | st.sampled_from(sorted({piece for deck in DECKS for piece in deck})) | st.text(max_size=3)
)


@st.composite
def mutated(draw):
    deck = list(draw(st.sampled_from(DECKS)))
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(deck) - 1))
        deck[start : start + draw(st.sampled_from([0, 1, 1, 1, 2, 9]))] = [draw(pieces)]
    return "".join(deck)


@given(text=mutated())
@settings(max_examples=30)
@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
def test_a_mutated_deck_gives_results_or_an_input_error(tmp_path, text):
    with suppress(fem.InputError):
        for result in fem.read_deck(written(tmp_path, text)).run("cpu"):
            assert np.isfinite(result.frequencies if hasattr(result, "frequencies") else result.reaction).all()
