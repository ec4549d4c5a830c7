"""Options and fixtures for the tests, the docstring examples and the benchmarks."""

import gc
import os
from functools import partial
from importlib.util import find_spec

# Test processes run side by side. Threads that spin while they wait would starve one another.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    os.environ.setdefault("NUMBA_NUM_THREADS", "2")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

# Numba prefers TBB where the system has it, as it does beside FreeCAD. Its threads spin, and hang the tests that fork.
os.environ.setdefault("NUMBA_THREADING_LAYER_PRIORITY", "omp tbb workqueue")

# Compiling ahead would fill the cache with kernels that no test asks for. Its own tests turn it on.
os.environ.setdefault("NUMBA_FEM_COMPILERS", "0")

# JAX would take most of the card from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import numba
import pytest
from hypothesis import HealthCheck, settings

from numba_fem.runtime.compiler.shortcuts import with_room
from numba_fem.runtime.device.choice import why_no_gpu

# The first starts MPI, and the others need PyTorch.
collect_ignore = ["tests/on_ranks", "tests/nn/export_fixtures.py", "benchmarks/torch_peers.py"]
if not find_spec("torch"):
    collect_ignore += ["numba_fem/torch", "tests/gradients"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=12, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


SOLVING = (
    "analysis",
    "deck",
    "gradients",
    "materials",
    "nonlinear",
    "stress",
)  # the folders whose tests run whole solves


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, where a test finds no usable GPU")
    parser.addoption("--gpu-only", action="store_true", help="leave out the tests that ask for no GPU")
    parser.addoption("--emulate-gpu", action="store_true", help="run the GPU's tests in tests/emulator, which is slow")


def pytest_configure(config):
    if "PYTEST_XDIST_WORKER" in os.environ:  # Numba's compiler leaves millions of objects for each collection to visit
        gc.set_threshold(100_000)
    if config.getoption("--emulate-gpu"):
        from emulator import driver

        driver.install()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    # These take up to a minute each, on one core. At the end, they would leave the others idle.
    items.sort(key=lambda item: item.path.name not in ("test_kernels_without_a_gpu.py", "test_emulated_driver.py"))
    if config.getoption("--gpu-only"):
        config.hook.pytest_deselected(items=[item for item in items if not _asks_for_gpu(item)])
        items[:] = filter(_asks_for_gpu, items)


def pytest_runtest_setup(item):
    item.runtest = partial(with_room, item.runtest)


def _asks_for_gpu(item):
    chosen = item.callspec.params if hasattr(item, "callspec") else {}
    return "gpu" in item.fixturenames or "cuda" in (chosen.get("device"), chosen.get("machine"))


@pytest.fixture(autouse=True)
def one_thread_for_whole_solves(request):
    """On busy cores, waking a thread for each small launch takes most of their time. The other tests keep two."""
    if "PYTEST_XDIST_WORKER" in os.environ and request.path.parent.name in SOLVING:
        request.addfinalizer(partial(numba.set_num_threads, numba.get_num_threads()))
        numba.set_num_threads(1)


@pytest.fixture(scope="session")
def gpu(request):
    problem = why_no_gpu()
    if problem:
        (pytest.fail if request.config.getoption("--require-gpu") else pytest.skip)(f"no usable GPU: {problem}")
    return "cuda"


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request):
    return "cpu" if request.param == "cpu" else request.getfixturevalue("gpu")
