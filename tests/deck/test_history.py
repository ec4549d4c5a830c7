"""How loads combine within a step and across steps. Where CalculiX 2.23 takes the deck, it gives the same."""

import warnings

import pytest

import numba_fem as fem
from decks import SOLID, heat, static, written

MODES = "*STEP\n*FREQUENCY\n1\n{}\n*END STEP\n"
AGAIN = static("")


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
    "rotations": ([static("*BOUNDARY\nRight, 4, 6, 1\n" + pull(1))], [2], "no rotations"),
    "extra fields": ([static("*CLOAD\nRight, 1, .25, 7")], [2], "the rest are ignored"),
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
    "held in statics": ([static("*BOUNDARY\nAll, 11, 11, 3")], [0], "no effect in this"),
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
@pytest.mark.filterwarnings("ignore:the cells are likely to lock")
def test_steps(tmp_path, steps, tips, warning):
    path = written(tmp_path, SOLID + "".join(steps))
    with (
        pytest.warns(match=rf"job\.inp, line \d+: .*{warning}") if warning else warnings.catch_warnings(action="error")
    ):
        deck = fem.read_deck(path)
    results = [result for result in deck.run("cpu") if not hasattr(result, "frequencies")]
    fields = [result.temperature if hasattr(result, "temperature") else result.displacement[:, 0] for result in results]
    assert [field[8:].mean() for field in fields] == pytest.approx(tips, abs=1e-9)


def test_a_missing_initial_temperature_is_zero(tmp_path):
    text = SOLID.replace("All, 1\n", "") + static(warm("All", 3))
    with pytest.warns(match="free of strain at 0"):
        deck = fem.read_deck(written(tmp_path, text))
    assert deck.run("cpu")[0].displacement[8:, 0].mean() == pytest.approx(6)


def test_a_material_without_density_has_no_weight(tmp_path):
    light = "*MATERIAL, NAME=Light\n*ELASTIC\n1, 0\n*SOLID SECTION, ELSET=Second, MATERIAL=Light\n"
    with pytest.warns(match=r"'Light' has no \*DENSITY"):
        deck = fem.read_deck(written(tmp_path, SOLID + light + static(weigh("Bar", 1))))
    assert deck.run("cpu")[0].displacement[8, 0] == pytest.approx(0.5)
