"""Collects the figures of the benchmarks that pass, prints them beside their targets and, with --record, stores them.

With --benchmark-disable, the run is a rehearsal: all work is done once, to compile it, and nothing is measured.
"""

import re
import shutil
import subprocess
from pathlib import Path

import numba
import pytest

import machine
import records
import tables
from solve_peers import loaded_torch_fem

THREADS = 2


def suite_of(path):
    return Path(path).stem.removeprefix("test_")


class Recorder:
    def __init__(self, config):
        self.config, self.runs, self.figures = config, {}, {}
        self.is_rehearsal = config.getoption("benchmark_disable", True)
        self.incomplete = {suite_of(argument.partition("::")[0]) for argument in config.args if "::" in argument}

    def run_of(self, item):
        suite = suite_of(item.path)
        if suite not in self.runs:
            self.runs[suite] = machine.new_run(suite)
        return self.runs[suite]

    def store(self, run):
        if self.config.getoption("--record") and run["figures"]:
            records.store(run, self.config.getoption("--results"))

    def pytest_deselected(self, items):
        self.incomplete.update(suite_of(item.path) for item in items)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem):
        if self.is_rehearsal and pyfuncitem.get_closest_marker("unrehearsed"):
            pytest.skip("only its fixtures are rehearsed")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item, call):
        report = yield
        if not report.passed:
            self.incomplete.add(suite_of(item.path))
        elif call.when == "call" and "figures" in item.fixturenames and not self.is_rehearsal:
            run = self.run_of(item)
            run["figures"] |= self.figures
            run["software"] |= machine.loaded_peers()
            is_last = item is [other for other in item.session.items if other.path == item.path][-1]
            run["whole"] = is_last and run["suite"] not in self.incomplete
            self.store(run)
        return report

    def pytest_terminal_summary(self, terminalreporter):
        if self.runs:
            terminalreporter.write(f"\n{tables.report(list(self.runs.values()))}\n")


def pytest_addoption(parser):
    parser.addoption("--record", action="store_true", help="store the figures as they come")
    parser.addoption("--results", type=Path, default=records.RESULTS, help="the folder that --record writes to")


def pytest_configure(config):
    config.addinivalue_line("markers", "unrehearsed: too long or too large to run once more, beside other work")
    config.pluginmanager.register(Recorder(config), "recorder")


@pytest.fixture
def recorder(request):
    return request.config.pluginmanager.get_plugin("recorder")


@pytest.fixture
def figures(recorder):
    """This benchmark's, by name."""
    recorder.figures = {}
    return recorder.figures


@pytest.fixture
def software(recorder, request):
    """For the versions of other programs than Python's packages."""
    return recorder.run_of(request.node)["software"]


@pytest.fixture
def measure(benchmark, figures):
    """measure(name, work): the median time of one call, out of rounds of `calls` that end with `wait()`.

    With `each`, it is the time of one of so many items in a call. `nbytes` is the least that the work must move.
    It returns the figure, which the caller may add to.
    """

    def measure(name, work, *, calls=1, each=1, rounds=15, wait=lambda: None, setup=None, warmup=1, nbytes=None):
        def one_round(*args):
            for _ in range(calls):
                work(*args)
            wait()

        prepare = setup and (lambda: (setup(), {}))
        benchmark.pedantic(one_round, setup=prepare, rounds=rounds, warmup_rounds=warmup)
        figure = {} if benchmark.disabled else {"seconds": float(f"{benchmark.stats.stats.median / calls / each:.4g}")}
        figure |= {"bytes": nbytes} if nbytes else {}
        figures[name] = figure
        return figure

    return measure


@pytest.fixture
def two_threads(monkeypatch):
    before = numba.get_num_threads()
    numba.set_num_threads(THREADS)
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.setenv(name, str(THREADS))
    yield
    numba.set_num_threads(before)


@pytest.fixture
def calculix(software):
    if not shutil.which("ccx"):
        pytest.skip("CalculiX's ccx is not on the path")
    software["CalculiX"] = re.search(
        r"Version (\S+)", subprocess.run(["ccx", "-v"], capture_output=True, text=True).stdout
    )[1]


@pytest.fixture
def torch(gpu):
    torch = pytest.importorskip("torch")
    with torch.inference_mode():
        yield torch


@pytest.fixture
def torch_fem(gpu):
    with loaded_torch_fem():
        yield
