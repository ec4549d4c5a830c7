"""How loads combine within a step and across steps. Where CalculiX 2.23 takes the deck, it gives the same."""

import warnings

import pytest

import numba_fem as fem
from decks import CAE, SOLID, heat, line_of, static, written

MODES = "*STEP\n*FREQUENCY\n1\n{}\n*END STEP\n"
AGAIN = static("")


def tips_of(deck):
    results = [result for result in deck.run("cpu") if not hasattr(result, "frequencies")]
    fields = [result.temperature if hasattr(result, "temperature") else result.displacement[:, 0] for result in results]
    return [field[8:].mean() for field in fields]


def pull(total, op="MOD"):
    return f"*CLOAD, OP={op}\nRight, 1, {total / 4}\n"


def feed(total, op="MOD"):
    return f"*CFLUX, OP={op}\nRight, 11, {total / 4}\n"


def move(value):
    return f"*BOUNDARY\nRight, 1, 1, {value}\n"


def weigh(where, size, op="MOD"):
    return f"*DLOAD, OP={op}\n{where}, GRAV, {abs(size)}, {size}, 0, 0\n"


def spin(size, z=0):
    return f"*DLOAD\nBar, CENTRIF, {size}, 0, .5, {z}, 0, 0, 2\n"


def warm(where, value):
    return f"*TEMPERATURE\n{where}, {value}\n"


PRESS, PRESS_TIP = "*DLOAD\n2, P4, -1\n", "*DSLOAD\nTip, P, -5\n"
HOT = heat("*BOUNDARY\nLeft, 11, 11, 3")

# The steps, the mean displacement or temperature of the tip after each, and a part of the warning, if there is one.
CASES = {
    "forces": ([static(pull(1) + pull(2)), static(pull(5)), AGAIN, static("*CLOAD, OP=NEW")], [6, 10, 10, 0], None),
    "new twice": ([static(pull(4)), static(pull(1, "NEW") + pull(2, "NEW"))], [8, 6], None),
    "late new": ([static(pull(1)), static("*CLOAD\n5, 1, 0\n*CLOAD, OP=NEW")], [2, 2], "OP=NEW is ignored"),
    "repeats": (["*NSET, NSET=Right\nRight\n", static(pull(1))], [4], "repeats members"),
    "supports": ([static(move(1) + move(2)), AGAIN, move(7), AGAIN], [2, 2, 7], None),
    "new supports": ([move(3), static("*BOUNDARY, OP=NEW\nLeft, 1, 3\n" + pull(1))], [2], None),
    "rotations": ([static("*BOUNDARY\nRight, 4, 6, 0\n" + pull(1))], [2], None),
    "pressures": (
        [static(PRESS + PRESS_TIP), static(PRESS), static("*DLOAD, OP=NEW\n*DSLOAD, OP=NEW")],
        [12, 2, 0],
        None,
    ),
    "new of the other": ([static(weigh("Bar", 1)), static("*DSLOAD, OP=NEW")], [2, 0], r"removes those of \*DLOAD"),
    "gravity": ([static(weigh("Bar", 1) * 2), static(weigh("Bar", 3)), static(weigh(2, 1, "NEW"))], [4, 6, 1.5], None),
    "overlapping gravity": ([static(weigh("Bar", 1) + weigh("Second", 1))], [3.5], None),
    "other gravity": ([static(weigh("Bar", 3)), static(weigh("Bar", -1))], [6, 4], "adds to an earlier step's"),
    "spin": ([static(spin(3)), static(spin(1) + spin(5, z=4))], [8, 16], None),
    "warming": ([static(warm("All", 2) + warm("All", 4)), AGAIN, static("*TEMPERATURE, OP=NEW")], [6, 6, 0], None),
    "warming some": ([static(warm("Right", 3))], [1], None),
    "held in statics": ([static("*BOUNDARY\nAll, 11, 11, 3"), heat("")], [0, 3], "no effect in this"),
    "heat, then statics": ([HOT, AGAIN, static(warm("Right", 5)), static("*TEMPERATURE, OP=NEW")], [3, 4, 5, 0], None),
    "heat replaces warming": ([static(warm("All", 9)), HOT, AGAIN], [16, 3, 4], None),
    "modes keep loads": ([static(pull(1)), MODES.format(""), AGAIN], [2, 2], None),
    "modes add loads": ([MODES.format(pull(1)), AGAIN], [2], "stays for later steps"),
    "modes zero supports": ([static(move(3)), MODES.format(""), AGAIN], [3, 0], "to zero for later steps"),
    "supports given again": ([static(move(3)), MODES.format(""), static(move(4))], [3, 4], None),
    "heat flows": ([heat(feed(1) + feed(2)), heat(feed(4)), heat(""), heat("*CFLUX, OP=NEW")], [6, 8, 8, 0], None),
    "new forces": ([heat(feed(1)), heat("*CLOAD, OP=NEW")], [2, 0], r"removes those of \*CFLUX"),
    "fluxes": ([heat("*DFLUX\n2, S4, 1\n*DSFLUX\nTip, S, 2"), heat("*DFLUX\nSecond, S4, 1")], [6, 2], None),
    "sources": (
        [heat("*DFLUX\nBar, BF, 1\n" * 2), heat("*DFLUX\n2, BF, 1"), heat("*DFLUX, OP=NEW")],
        [4, 2.5, 0],
        None,
    ),
    "films": ([heat("*FILM\n2, F4, 3, 1"), heat("*FILM\n2, F4, 6, 1"), heat("*FILM, OP=NEW")], [2, 4, 0], None),
    "two films": ([heat("*FILM\n2, F4, 3, 1\n*SFILM\nTip, F, 6, 2")], [4.8], "the last one counts"),
}


@pytest.mark.parametrize(("steps", "tips", "warning"), CASES.values(), ids=CASES)
def test_steps(tmp_path, steps, tips, warning):
    path = written(tmp_path, SOLID + "".join(steps))
    with (
        pytest.warns(match=rf"job\.inp, line \d+: .*{warning}") if warning else warnings.catch_warnings(action="error")
    ):
        deck = fem.read_deck(path)
    assert tips_of(deck) == pytest.approx(tips, abs=1e-9)


@pytest.mark.parametrize(
    "name", [name for name, (*_, warning) in CASES.items() if warning and "no effect" not in warning]
)
def test_calculix_by_name_gives_the_same_for_any_deck_and_no_warning(tmp_path, name):
    steps, tips, _ = CASES[name]
    with warnings.catch_warnings(action="error"):
        deck = fem.read_deck(written(tmp_path, CAE + SOLID + "".join(steps)), dialect="calculix")
    assert tips_of(deck) == pytest.approx(tips, abs=1e-9)


def perturbation(step):
    return step.replace("*STEP", "*STEP, PERTURBATION")


LOOSEN = "*BOUNDARY, OP=NEW\nLeft, 1, 3\n"
END = "*NSET, NSET=End\nRight\n"
# The steps and the tip after each, by Abaqus's rules.
BY_ABAQUS = {
    **{
        name: CASES[name][:2]
        for name in (
            *("forces", "new twice", "supports", "new supports", "gravity", "overlapping gravity", "spin", "warming"),
            *("heat, then statics", "heat replaces warming", "modes keep loads", "heat flows", "films"),
        )
    },
    "late new": ([static(pull(1)), static("*CLOAD\n5, 1, 4\n*CLOAD, OP=NEW")], [2, 4]),
    "new of the other": ([static(weigh("Bar", 1) + PRESS_TIP), static("*DSLOAD, OP=NEW")], [12, 2]),
    "new on elements": ([static(PRESS + PRESS_TIP), static("*DLOAD, OP=NEW")], [12, 10]),
    "new fluxes": ([heat("*DFLUX\n2, S4, 1\n*DSFLUX\nTip, S, 2"), heat("*DSFLUX, OP=NEW")], [6, 2]),
    "new films": ([heat("*FILM\n2, F4, 3, 1"), heat("*SFILM, OP=NEW")], [2, 2]),
    "new forces": ([heat(feed(1)), heat("*CLOAD, OP=NEW")], [2, 2]),
    "repeated nodes": (["*NSET, NSET=Right\nRight, 9\n", static(pull(1)), heat(feed(1))], [2, 2]),
    "repeated faces": (
        ["*SURFACE, NAME=Tip\n2, S4\n", static(PRESS_TIP), heat("*SFILM\nTip, F, 3, 1")],
        [10, 2],
    ),
    "repeated cells": (["*ELSET, ELSET=Bar\nFirst\n", heat("*DFLUX\nBar, BF, 1")], [2]),
    "turned gravity": ([static(weigh("Bar", 3)), static(weigh("Bar", -1))], [6, -2]),
    "gravity beside": ([static(weigh("First", 1)), static(weigh("Second", 1))], [0.5, 2]),
    "two spins": ([static(spin(3) + spin(3).replace("Bar", "bar")), static(spin(3))], [16, 8]),
    "two films": ([heat("*FILM\n2, F4, 3, 1\n*SFILM\nTip, F, 6, 2")], [30 / 7]),
    "pressure on both": ([static(PRESS_TIP), static(PRESS), static(PRESS_TIP.replace("5", "2"))], [10, 12, 6]),
    "another set": ([END, static(pull(1)), static(pull(2, "NEW").replace("Right", "End"))], [2, 4]),
    "both sets": ([END, static(pull(1)), static(pull(2).replace("Right", "End") + pull(3))], [2, 10]),
    "a set beside": ([static(pull(1)), static("*CLOAD\n5, 1, 4")], [2, 6]),
    "one node again": ([static("*CLOAD\n5, 1, 4\n6, 1, 4"), static("*CLOAD\n005, 1, 1")], [8, 5]),
    "modes drop loads": ([MODES.format(pull(1)), AGAIN], [0]),
    "modes drop supports": ([MODES.format(move(0)), static(pull(1))], [2]),
    "modes keep supports": ([static(move(3)), perturbation(MODES.format(LOOSEN)), AGAIN], [3, 3]),
    "perturbations": (
        [static(pull(4)), perturbation(static(PRESS)), perturbation(static(weigh("Bar", 3))), AGAIN],
        [8, 2, 6, 8],
    ),
    "perturbed supports": ([static(move(3)), perturbation(static(pull(1))), AGAIN], [3, 0, 3]),
}


@pytest.mark.parametrize(("steps", "tips"), BY_ABAQUS.values(), ids=BY_ABAQUS)
def test_steps_of_a_deck_from_cae(tmp_path, steps, tips):
    with warnings.catch_warnings(action="error"):
        deck = fem.read_deck(written(tmp_path, CAE + SOLID + "".join(steps)))
    assert tips_of(deck) == pytest.approx(tips, abs=1e-9)


@pytest.mark.parametrize(
    ("steps", "marker"),
    [
        (static(weigh("Bar", 1)) + static(weigh("Second", 1)), "GRAV"),
        (static(spin(1)) + static(spin(1).replace("Bar", "Second")), "CENTRIF"),
        (END + static(pull(1)) + static("*CLOAD\nLeft, 2, 1\nEnd, 1, 1"), "End, 1"),
        (static(pull(1)) + static("*CLOAD\n9, 1, 1"), "9, 1"),
        (heat("*FILM\n2, F4, 3, 1") + heat("*FILM\nSecond, F4, 3, 1"), "Second, F4"),
    ],
)
def test_a_later_load_through_another_name_is_ambiguous_in_a_deck_from_cae(tmp_path, steps, marker):
    text = CAE + SOLID + steps
    with pytest.raises(fem.InputError, match=line_of(text, marker) + ".*OP=NEW"):
        fem.read_deck(written(tmp_path, text))


@pytest.mark.parametrize(
    "before", ["", MODES.format(""), AGAIN, HOT, static(warm("All", 1)), static(pull(1)) + static(pull(0))]
)
def test_perturbation_changes_nothing_without_a_preload(tmp_path, before):
    plain, perturbed = (
        fem.read_deck(written(tmp_path, SOLID + before + step)).run("cpu")[-1].frequencies
        for step in (MODES.format(""), perturbation(MODES.format("")))
    )
    assert perturbed == pytest.approx(plain)


def test_a_first_static_step_may_be_a_perturbation(tmp_path):
    assert tips_of(fem.read_deck(written(tmp_path, SOLID + perturbation(static(pull(1)))))) == pytest.approx([2])


def test_a_missing_initial_temperature_is_zero(tmp_path):
    text = SOLID.replace("All, 1\n", "").replace("ZERO=10", "ZERO=0") + static(warm("All", 3))
    with pytest.warns(match="free of strain at 0"):
        deck = fem.read_deck(written(tmp_path, text))
    assert deck.run("cpu")[0].displacement[8:, 0].mean() == pytest.approx(6)


@pytest.mark.parametrize("initial", ["", "Left, 1\n"])
@pytest.mark.parametrize("steps", [static(warm("All", 3)), HOT + AGAIN])
@pytest.mark.parametrize("dialect", ["calculix", "abaqus"])
def test_zero_is_refused_where_it_may_stand_for_the_initial_temperature(tmp_path, initial, steps, dialect):
    model = SOLID.replace("All, 1\n", initial)
    with pytest.raises(fem.InputError, match=line_of(model, "ZERO") + r"ZERO is not .*give them 10, or 0, with \*INI"):
        fem.read_deck(written(tmp_path, model + steps), dialect)
    assert tips_of(fem.read_deck(written(tmp_path, model + static(pull(1)) + HOT), dialect)) == pytest.approx([2, 3])


def test_a_material_without_density_has_no_weight(tmp_path):
    light = "*MATERIAL, NAME=Light\n*ELASTIC\n1, 0\n*SOLID SECTION, ELSET=Second, MATERIAL=Light\n"
    with pytest.warns(match=r"'Light' has no \*DENSITY"):
        deck = fem.read_deck(written(tmp_path, SOLID + light + static(weigh("Bar", 1))))
    assert deck.run("cpu")[0].displacement[8, 0] == pytest.approx(0.5)
