"""The making of tables from benchmarks/results/. No benchmark runs here."""

import re

import pytest

import page
import records
import tables
from comparison import compare
from targets import SUITES

PRODUCT, PEER = "general matrix_free", "SciPy CSR"


def run_of(seconds, suite="cpu_operators", whole=False):
    about = {"suite": suite, "hardware": "A box", "date": "2030-01-01", "processor": "a core", "software": {}}
    return about | {"whole": whole, "figures": {name: {"seconds": time} for name, time in seconds.items()}}


@pytest.mark.parametrize("path", page.PAGES, ids=lambda path: path.name)
def test_the_pages_show_the_recorded_figures(path):
    text = path.read_text(encoding="utf-8")
    assert text == page.filled(text, records.read_all()), "run benchmarks/page.py"


@pytest.mark.parametrize("path", page.PAGES, ids=lambda path: path.name)
def test_the_pages_show_no_targets(path):
    assert not re.search(r"\| Target|MISSED|targets are met", path.read_text(encoding="utf-8"))


def test_the_manual_shows_a_figure_once_and_the_report_adds_its_targets():
    run = run_of({"tet10 bracket": 1, "tet10 bracket: torch-fem": 2}, "gpu_models")
    run["figures"]["tet10 bracket"]["iterations"] = 37
    rows = tables.peer_tables(compare([run], "gpu_models")).split("\n\n")[0].splitlines()[2:]
    assert rows == ["| tet10 bracket | 1 s | torch-fem: 2 s | 2x | 37 iterations |"]
    assert "2 of 3 measured targets are met" in tables.report([run])


def test_each_suite_has_targets_and_a_table_and_each_plot_is_shown():
    text = page.PAGES[1].read_text(encoding="utf-8")
    files = {path.stem.removeprefix("test_") for path in (page.ROOT / "benchmarks").glob("test_*.py")}
    assert files <= set(SUITES) <= set(re.findall("made from the results: (.*) -->", text))
    assert [name for name in page.PLOTS if f"({name})" not in text or not (page.ROOT / "docs" / name).exists()] == []


@pytest.mark.parametrize(
    ("seconds", "cells"),
    [
        ({PRODUCT: 1, PEER: 2}, ["1 s", "SciPy CSR: 2 s", "2x", "2x"]),
        ({PRODUCT: 1, PEER: 1.9}, ["1 s", "SciPy CSR: 1.9 s", "1.9x", "2x, **MISSED**"]),
        ({PRODUCT: 1, PEER: 0.5}, ["1 s", "SciPy CSR: 500 ms", "0.5x, **slower**", "2x, **MISSED**"]),
        ({PRODUCT: 1}, ["1 s", "SciPy CSR: NOT MEASURED", "", "2x"]),
    ],
)
def test_a_ratio_is_judged_against_its_target(seconds, cells):
    (item,) = compare([run_of(seconds)], "cpu_operators")
    assert tables.cells(item) == [PRODUCT, *cells]
    assert (PRODUCT in tables.summary([item])) == (seconds.get(PEER) != 2)


@pytest.mark.parametrize(("factor", "is_missed"), [(0.99, False), (1.01, True)])
def test_limits_are_upper_bounds(factor, is_missed):
    seconds = {
        "assemble, values alone": 0.015 * factor,
        "assemble_matvec, 4^3": 1.2 * factor,
        "matrix_free @ x, 4^3": 1,
    }
    assert [item.is_missed for item in compare([run_of(seconds, "gpu_operators")], "gpu_operators")] == [is_missed] * 2


def test_recording_a_part_keeps_the_rest_beside_the_peers_of_its_own_run(tmp_path):
    def ratios_after(run):
        records.store(run, tmp_path)
        items = compare(records.read_all(tmp_path), "cpu_operators")
        return {item.row.figure: item.ratio for item in items if item.is_measured}

    records.store(run_of({"another suite's": 1}, "cpu_solves"), tmp_path)
    assert ratios_after(run_of({PRODUCT: 1, "stored K @ x": 2, PEER: 4})) == {PRODUCT: 4, "stored K @ x": 2}
    for seconds in 2, 1:
        assert ratios_after(run_of({PRODUCT: seconds, PEER: 8})) == {PRODUCT: 8 / seconds, "stored K @ x": 2}
    assert len(records.read_all(tmp_path)) == 3
    assert ratios_after(run_of({PRODUCT: 1, PEER: 3}, whole=True)) == {PRODUCT: 3}
    assert [run["suite"] for run in records.read_all(tmp_path)] == ["cpu_operators", "cpu_solves"]


def test_another_format_is_refused(tmp_path):
    (tmp_path / "old.json").write_text('{"format": 1}')
    with pytest.raises(ValueError, match=r"old\.json has format 1"):
        records.read_all(tmp_path)
