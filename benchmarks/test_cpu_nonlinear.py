"""A plastic deck against CalculiX, and the compiling of a user's energy, on two threads."""

import pytest

import bracket
from deck_runs import measure_calculix, solve_deck
from whole_process import measure_new_energy

BRACKET, DECK = "200k", "yielding tet10 bracket deck"
pytestmark = pytest.mark.usefixtures("two_threads")


def test_bracket(measure, tmp_path):
    mesh = bracket.bracket(BRACKET)
    path = bracket.write_yielding_deck(mesh, tmp_path / "bracket.inp")
    measure(f"{DECK}: whole process", lambda: solve_deck(path), rounds=3)["unknowns"] = 3 * mesh.node_count


@pytest.mark.unrehearsed
def test_bracket_in_calculix(measure, calculix, tmp_path):
    """CalculiX stops Newton's method at a residual of 0.5% of the mean force, so the two agree only to 1e-3."""
    path = bracket.write_yielding_deck(bracket.bracket(BRACKET), tmp_path / "bracket.inp")
    measure_calculix(measure, DECK, path, rounds=1, tolerance=1e-3)


@pytest.mark.unrehearsed
def test_new_energy(measure, tmp_path):
    measure_new_energy(measure, tmp_path, "cpu")
