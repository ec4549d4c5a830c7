"""Collects the medians, prints them beside their targets and, with --record, stores them in results/."""

import json
import platform
import re
from datetime import date
from importlib import metadata
from pathlib import Path

import pytest

import gpt2_targets
import host_targets
import model_targets
import mpi_targets
import nn_targets
import solve_targets
import targets
import voxel_targets

RESULTS = Path(__file__).parent / "results"
RESULTS_FORMAT = 1

# hardware -> name -> {"seconds": the median, "bytes": the least that the work must move}. A solve has "unknowns",
# and may have "iterations", "peak_bytes" and "copy_seconds".
_measured = {}


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store the figures in benchmarks/results/")


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        yield torch


@pytest.fixture
def figures(hardware):
    return _measured.setdefault(hardware, {})


@pytest.fixture
def measure(benchmark, figures):
    """measure(name, work): the median time of one call, out of rounds of `calls` that end with `wait()`.

    With `each`, it is the time of one of so many items in a call. It returns the figure, which the caller may add to.
    """

    def measure(name, work, *, calls=1, each=1, rounds=15, wait=lambda: None, setup=None, warmup=1, nbytes=None):
        def one_round(*args):
            for _ in range(calls):
                work(*args)
            wait()

        prepare = setup and (lambda: (setup(), {}))
        benchmark.pedantic(one_round, setup=prepare, rounds=rounds, warmup_rounds=warmup)
        figure = {"seconds": float(f"{benchmark.stats.stats.median / calls / each:.4g}")}
        figure |= {"bytes": nbytes} if nbytes else {}
        figures[name] = figure
        return figure

    return measure


def _tables(hardware, figures):
    if hardware.endswith("MPI"):
        return [mpi_targets.table(figures)]
    for kind in nn_targets, gpt2_targets, host_targets, model_targets, voxel_targets:
        if hardware.endswith(kind.SUFFIX):
            return [kind.table(figures)]
    solves = {name: figure for name, figure in figures.items() if "unknowns" in figure}
    others = {name: figure for name, figure in figures.items() if name not in solves}
    return [targets.table(others), solve_targets.table(solves)]


def pytest_terminal_summary(terminalreporter, config):
    for hardware, figures in _measured.items():
        terminalreporter.write("\n\n".join(["", hardware, *_tables(hardware, figures), ""]))
        if config.getoption("--record"):
            software = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "numba-cuda")}
            record = {
                "format": RESULTS_FORMAT,
                "hardware": hardware,
                "date": date.today().isoformat(),
                "software": {"python": platform.python_version(), **software},
                "figures": figures,
            }
            name = re.sub("[^a-z0-9]+", "-", hardware.lower()).strip("-")
            RESULTS.mkdir(exist_ok=True)
            (RESULTS / f"{name}.json").write_text(json.dumps(record, indent=1) + "\n")
