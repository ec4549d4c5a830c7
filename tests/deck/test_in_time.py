"""Amplitudes, increments and NLGEOM, on a bar whose answers are known. Its tip moves by twice the stress."""

import warnings

import meshio
import numpy as np
import pytest

import numba_fem as fem
from decks import CAE, SOLID, heat, line_of, written
from numba_fem.cli import main
from samples import run_python

AMPLITUDES = """*AMPLITUDE, NAME=Ramp
0., 0., 4., 4.
*AMPLITUDE, NAME=Total, TIME=TOTAL TIME
0., 0., 10., 10.
*AMPLITUDE, NAME=Peak
0., 0., .3, 2., 1., 0.
"""
BAR = SOLID.replace("*INITIAL", AMPLITUDES + "*INITIAL")
# It yields at 0.01, and then each further 0.01 of stress adds 0.1 of plastic strain. Its sides are free.
YIELDING = BAR.replace("*DENSITY", "*PLASTIC\n.01, 0.\n.11, 1.\n*DENSITY").replace(
    "Left, 1, 3", "Left, 1\n1, 2, 3\n2, 3"
)


def step(cards="", procedure="*STATIC", parameters=""):
    return f"*STEP{parameters}\n{procedure}\n{cards}\n*END STEP\n"


def pull(stress, amplitude=""):
    return f"*CLOAD{amplitude and ', AMPLITUDE='}{amplitude}\nRight, 1, {stress / 4}\n"


def run(folder, text, dialect="calculix"):
    return fem.read_deck(written(folder, text), dialect).run("cpu")


def tip(result):
    return result.temperature[8] if hasattr(result, "temperature") else result.displacement[8, 0]


LONG = "*STATIC\n1., 3."
IN_LINEAR_STEPS = {
    "force": ([step(pull(1, "Ramp"), LONG), step()], [6, 6]),
    "total time": ([step(pull(1, "Total"), LONG), step(), step(pull(1)), step()], [6, 8, 2, 2]),
    "back at zero": ([step(pull(1, "Peak")), step(), step(pull(1))], [0, 0, 2]),
    "cancelling": ([step(pull(1, "Total") + pull(-1)), step()], [0, 2]),
    "delay": ([step(pull(1, "Ramp, TIME DELAY=.5"), LONG)], [5]),
    "two at one place": ([step(pull(1, "Ramp") + pull(2) + pull(1, "Total"), LONG), step()], [16, 18]),
    "removed": ([step(pull(1, "Total")), step("*CLOAD, OP=NEW")], [2, 0]),
    "support": ([step("*BOUNDARY\nRight, 1, 1, 9\n*BOUNDARY, AMPLITUDE=Total\nRight, 1, 1, 2"), step()], [2, 4]),
    "pressure": ([step("*DSLOAD, AMPLITUDE=Ramp\nTip, P, -1", LONG)], [6]),
    "gravity": ([step("*DLOAD, AMPLITUDE=Ramp\nBar, GRAV, 1, 1, 0, 0", LONG), step()], [6, 6]),
    "temperature": ([step("*TEMPERATURE, AMPLITUDE=Ramp\nAll, 2", LONG), step()], [10, 10]),
    "film": ([heat("1., 2.\n*FILM, AMPLITUDE=Ramp\n2, F4, 3, 1"), heat("")], [4, 4]),
    "heat flow": ([heat("*CFLUX, AMPLITUDE=Total\nRight, 11, .25"), heat("")], [2, 4]),
    "modes take no time": ([step(pull(1, "Total")), step(procedure="*FREQUENCY\n1"), step()], [2, 4]),
    "fixed": ([step(pull(1)), step("*CLOAD, OP=NEW\n*BOUNDARY, FIXED\nRight, 1, 1, 9"), step(pull(5))], [2, 2, 2]),
    "reset": ([step(pull(1, "Total"), LONG), step(procedure="*STATIC, TIME RESET"), step()], [6, 6, 8]),
    "set": ([step(pull(1, "Total"), "*STATIC, TOTAL TIME AT START=5.")], [12]),
}


@pytest.mark.parametrize("dialect", ["calculix", "abaqus"])
@pytest.mark.parametrize(("steps", "tips"), IN_LINEAR_STEPS.values(), ids=IN_LINEAR_STEPS)
def test_a_linear_step_has_the_factor_at_its_end(tmp_path, steps, tips, dialect):
    results = [result for result in run(tmp_path, BAR + "".join(steps), dialect) if isinstance(result, fem.Result)]
    assert list(map(tip, results)) == pytest.approx(tips, abs=1e-9)
    assert not any("Newton" in result.solver for result in results)


@pytest.mark.parametrize(
    ("definition", "factor"),
    [
        (", SHIFTX=-1., SHIFTY=2.\n0., 0., 4., 8.", 6),
        (", SCALEX=2., SCALEY=3.\n0., 0., 1., 1.", 1.5),
        (", DEFINITION=SMOOTH STEP\n0., 0., 4., 1.", 53 / 512),
        (", DEFINITION=EQUALLY SPACED, FIXED INTERVAL=.5, BEGIN=.25\n1., 2., 4.", 3),
        ("\n2., 5., 3., 7.", 5),
        ("\n0., 0., 1., 1., 1., 3., 2., 3.", 3),
    ],
)
def test_the_forms_of_an_amplitude(tmp_path, definition, factor):
    (result,) = run(tmp_path, f"{BAR}*AMPLITUDE, NAME=Own{definition}\n" + step(pull(1, "Own")))
    assert tip(result) == pytest.approx(2 * factor)


def test_a_time_with_no_factor_gives_a_warning(tmp_path):
    text = f"{BAR}*AMPLITUDE, NAME=Own\n.5, 0, 0.00001\n1.5, 4.\n" + step(pull(1, "Own"))
    with pytest.warns(match=line_of(text, "0.00001") + ".*no factor, which is left out"):
        assert tip(run(tmp_path, text)[0]) == pytest.approx(4)


RIKS = "*STATIC, RIKS\n.1, 1., , , 2."


@pytest.mark.parametrize(
    ("added", "marker", "message"),
    [
        ("*AMPLITUDE, NAME=Own\n0., 0.\n2., 1.\n1., 1.\n" + step(pull(1, "Own")), "1., 1.", "1 follows 2"),
        ("*AMPLITUDE, NAME=Own, USER\n" + step(pull(1, "Own")), "USER", "'USER' of .* not supported"),
        ("*AMPLITUDE, NAME=Own, VALUE=ABSOLUTE\n0., 1.\n" + step(pull(1, "Own")), "VALUE", "not supported"),
        ("*AMPLITUDE, NAME=Ramp\n0., 1.\n" + step(pull(1, "Ramp")), "NAME=Ramp", "already defined"),
        ("*AMPLITUDE, NAME=Own\n0., 1.\n9, 1, 5.\n" + step(pull(1, "Own")), "9, 1, 5.", "would be lost"),
        (step("*CLOAD, TIME DELAY=1.\nRight, 1, 1"), "DELAY", "needs AMPLITUDE="),
        (step(procedure="*STATIC\n1., -2."), "-2.", "cannot be negative"),
        (step(parameters=", NLGEOM, INC=0"), "INC", "at least 1"),
        (step("*NODE FILE, TIME POINTS=T\nU", parameters=", NLGEOM"), "POINTS", r"no \*TIME POINTS 'T'"),
        (step(procedure="*STATIC, STABILIZE"), "STABILIZE", "not supported"),
        (step(procedure="*VISCO", parameters=", PERTURBATION"), "PERT", "for linear steps"),
        (step(procedure="*STATIC, RIKS\n.1, 1."), ".1, 1.", "largest load factor"),
        (step(procedure=f"{RIKS}, Right, 1, 3."), "Right, 1, 3.", "ends at a displacement"),
        (step(pull(1, "Ramp"), RIKS), "RIKS", "amplitude .* not supported"),
        (step(procedure=RIKS) + step(), "*STEP", "no step can follow"),
        (step(procedure="*BUCKLE\n0"), "*BUCKLE", "number of buckling factors"),
        (step("*TEMPERATURE\nAll, 3", "*BUCKLE\n1"), "*BUCKLE", r"TEMPERATURE is not supported"),
    ],
    ids=range(17),
)
def test_refusals_name_the_line(tmp_path, added, marker, message):
    with pytest.raises(fem.InputError, match=line_of(BAR + added, marker) + ".*" + message):
        fem.read_deck(written(tmp_path, BAR + added))


def stretch_under(stress):
    """St Venant-Kirchhoff's, with E = 1 and nu = 0: s (s^2 - 1) / 2 = stress."""
    return np.roots([0.5, 0, -0.5, -stress]).real.max()


MODES = step(procedure="*FREQUENCY\n1")


@pytest.mark.parametrize(
    ("later", "dialect", "is_on"),
    [
        (step(), "calculix", True),
        (step(parameters=", NLGEOM=NO"), "calculix", False),
        (step(parameters=", NLGEOM=NO"), "abaqus", True),
        (MODES + heat("").replace("*STEP", "*STEP, NLGEOM") + step("*TEMPERATURE\nAll, 1"), "calculix", True),
        (MODES + step(), "calculix", False),
        (MODES + step(), "abaqus", True),
        (heat("") + step("*TEMPERATURE\nAll, 1"), "calculix", True),
    ],
    ids=range(7),
)
def test_when_nlgeom_stays_on(tmp_path, later, dialect, is_on):
    deck = fem.read_deck(written(tmp_path, BAR + step(pull(0.2), parameters=", NLGEOM") + later), dialect)
    assert ("NLGEOM" in repr(deck).splitlines()[-1]) == is_on
    if dialect == "calculix":
        assert tip(deck.run("cpu")[-1]) == pytest.approx(2 * (stretch_under(0.2) - 1) if is_on else 0.4)


@pytest.mark.parametrize(
    ("procedure", "cards", "times"),
    [
        ("*STATIC, DIRECT\n.6, 2.", "", [0.6, 1.2, 1.8, 2]),
        ("*STATIC\n.2, 1.", "", [0.2, 0.4, 0.7, 1]),
        ("*STATIC\n.5, 2., , .5", "", [0.5, 1, 1.5, 2]),
        ("*STATIC", "*NODE FILE, TIME POINTS=Some\nU", [0.25, 0.5, 0.6, 1]),
    ],
)
def test_the_increments(tmp_path, procedure, cards, times):
    model = f"{BAR}*TIME POINTS, NAME=Some, GENERATE\n.25, .6, .25\n"
    (result,) = run(tmp_path, model + step(pull(0.2) + cards, procedure, ", NLGEOM"))
    assert [frame.time for frame in result.frames] == pytest.approx(times)
    stretches = [stretch_under(0.2 * time / times[-1]) for time in times]
    assert [1 + tip(frame) / 2 for frame in result.frames] == pytest.approx(stretches)


@pytest.mark.parametrize(
    ("parameters", "dialect", "stresses"),
    [
        ("", "calculix", [0.15, 0.1]),
        (", AMPLITUDE=STEP", "calculix", [0.2, 0.1]),
        (", AMPLITUDE=STEP", "abaqus", [0.1, 0.1]),
    ],
)
def test_a_load_is_removed_while_another_comes(tmp_path, parameters, dialect, stresses):
    first = step(pull(0.2), parameters=", NLGEOM")
    second = step("*CLOAD, OP=NEW\n*DLOAD\nSecond, GRAV, .1, 1, 0, 0", "*STATIC, DIRECT\n.5, 1.", parameters)
    result = run(tmp_path, BAR + first + second, dialect)[-1]
    assert [-frame.reaction[:, 0].sum() for frame in result.frames] == pytest.approx(stresses)


def test_a_load_comes_at_once_also_after_a_linear_step(tmp_path):
    sudden = step(pull(0.2), "*STATIC, DIRECT\n.5, 1.", ", NLGEOM, AMPLITUDE=STEP")
    result = run(tmp_path, BAR + step(pull(0.1)) + sudden)[-1]
    assert [1 + tip(frame) / 2 for frame in result.frames] == pytest.approx([stretch_under(0.2)] * 2)


def test_a_fixed_increment_recovers_from_going_on_as_a_jump_went(tmp_path):
    """The bar shrinks to 40% of its size at once, so that a second such change would turn it inside out."""
    free = BAR.replace("Left, 1, 3", "Left, 1\n1, 2, 3\n2, 3")
    (result,) = run(
        tmp_path, free + step("*TEMPERATURE\nAll, .4", "*STATIC, DIRECT\n.5, 1.", ", NLGEOM, AMPLITUDE=STEP")
    )
    assert list(map(tip, result.frames)) == pytest.approx([-1.2, -1.2])


def test_no_increment_steps_over_the_peak_of_an_amplitude(tmp_path):
    (result,) = run(tmp_path, YIELDING + step(pull(0.01, "Peak"), "*STATIC\n1., 1.", ", INC=1"))
    assert tip(result) == pytest.approx(0.2)


def test_a_fixed_support_stays_while_its_load_fades(tmp_path):
    held = step("*CLOAD, OP=NEW\n*BOUNDARY, FIXED\nRight, 1", "*STATIC, DIRECT\n.5, 1.")
    pulled, later = run(tmp_path, BAR + step(pull(0.2), parameters=", NLGEOM") + held)
    assert list(map(tip, later.frames)) == pytest.approx([tip(pulled)] * 2)
    assert [frame.reaction[8:, 0].sum() for frame in later.frames] == pytest.approx([0.1, 0.2])


def test_a_frame_has_the_total_time(tmp_path):
    later = run(tmp_path, BAR + step(procedure=LONG) + step(pull(0.1), "*STATIC, DIRECT\n1., 2.", ", NLGEOM"))[-1]
    assert [frame.time for frame in later.frames] == pytest.approx([4, 5])


@pytest.mark.slow
def test_nonlinear_steps_on_two_ranks(tmp_path):
    steps = step(pull(0.01, "Peak") + "*TEMPERATURE, AMPLITUDE=Ramp\nAll, 1.01") + step("*BOUNDARY, FIXED\nRight, 1")
    steps += step("*BOUNDARY, OP=NEW\nLeft, 1\n1, 2, 3\n2, 3\n" + pull(0.03))
    path = written(tmp_path, YIELDING + steps)
    done = run_python("-m", "numba_fem", "solve", path, "-o", tmp_path / "a.vtu", "--device=cpu", ranks=2)
    tips = [
        meshio.read(tmp_path / f"a{name}.vtu").point_data["displacement"][8, 0] for name in ("-step1", "-step2", "")
    ]
    assert tips == pytest.approx([0.22, 0.22, 0.48]), done.stderr


def test_riks_ends_at_its_load_factor(tmp_path):
    result = run(tmp_path, BAR + step(pull(0.05), parameters=", NLGEOM") + step(pull(0.15), RIKS))[-1]
    assert 1 + tip(result) / 2 == pytest.approx(stretch_under(0.25))


OVERLOAD = YIELDING + step(pull(0.02)) + step(pull(0.22), "*STATIC, DIRECT\n.2, 1.")


def test_a_step_that_fails_keeps_what_was_reached(tmp_path):
    with pytest.raises(fem.ConvergenceError, match=line_of(OVERLOAD, "DIRECT") + "step 2.*40%.*DIRECT") as caught:
        run(tmp_path, OVERLOAD)
    assert list(map(tip, [*caught.value.results, caught.value.result])) == pytest.approx([0.24, 2])


def test_inc_limits_the_increments(tmp_path):
    with pytest.raises(fem.ConvergenceError, match=r"75% of the load.*INC on the \*STEP, is 3"):
        run(tmp_path, BAR + step(pull(0.1), "*STATIC, DIRECT\n.25, 1.", ", NLGEOM, INC=3"))


def test_the_command_writes_the_last_equilibrium_under_a_name_of_its_own(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, OVERLOAD)
    assert main(["solve", "job.inp", "--device", "cpu"]) == 1
    printed = capsys.readouterr()
    assert "no convergence beyond 40%" in printed.err
    assert "increments 2, to the step time 0.4 of 1" in " ".join(printed.out.split())
    assert sorted(path.name for path in tmp_path.glob("*.vtu")) == ["job-step1.vtu", "job-stopped.vtu"]
    assert meshio.read("job-stopped.vtu").point_data["equivalent_plastic_strain"] == pytest.approx(0.9)


def test_the_command_writes_nothing_for_a_step_that_never_began(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    written(tmp_path, OVERLOAD.replace(".2, 1.", "1., 1."))
    assert main(["solve", "job.inp", "--device", "cpu"]) == 1
    assert [path.name for path in tmp_path.glob("*.vtu")] == ["job-step1.vtu"]


def perturbation(procedure, cards=""):
    return step(cards, procedure, ", PERTURBATION")


@pytest.mark.parametrize(
    ("steps", "warning"),
    [
        (step(pull(0.1)) + perturbation("*FREQUENCY\n1"), "the last static step stiffens this one"),
        (step(pull(0.1), parameters=", NLGEOM") + MODES, "without PERTURBATION"),
        (step(parameters=", NLGEOM") + MODES + step(), "ends NLGEOM"),
        (step(pull(1)) + perturbation("*BUCKLE\n1") + step(), "removes each loaded freedom"),
        (step("*DLOAD\n2, P4, 1", parameters=", NLGEOM") + perturbation("*STATIC"), "count among its loads"),
    ],
    ids=range(5),
)
def test_where_abaqus_would_differ_there_is_a_warning_unless_the_dialect_is_known(tmp_path, steps, warning):
    with pytest.warns(match=f"{warning}.*dialect="):
        fem.read_deck(written(tmp_path, BAR + steps))
    with warnings.catch_warnings(action="error"):
        fem.read_deck(written(tmp_path, BAR + steps), "calculix")
        fem.read_deck(written(tmp_path, CAE + BAR + steps))


@pytest.mark.slow
@pytest.mark.parametrize(("parameters", "stiffness"), [("", 1), (", NLGEOM", (3 * stretch_under(0.2) ** 2 - 1) / 2)])
def test_in_abaqus_only_nlgeom_stiffens_a_static_perturbation(tmp_path, parameters, stiffness):
    steps = step(pull(0.2), parameters=parameters) + perturbation("*STATIC", pull(1)) + step()
    before, change, after = run(tmp_path, BAR + steps, "abaqus")
    assert (tip(change), tip(after)) == pytest.approx((2 / stiffness, tip(before)))
