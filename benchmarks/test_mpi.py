"""Ranks with a thread each, on the CPU and sharing one GPU. It needs 8 cores for all of its figures."""

import json
import os
import re
from operator import itemgetter
from pathlib import Path

import pytest

import numba_fem as fem
from numba_fem.runtime import get_device
from numba_fem.runtime.choice import why_no_gpu
from problems import shuffled
from samples import run_python
from test_cpu import processor

CORES = len(os.sched_getaffinity(0))


@pytest.fixture
def hardware():
    return f"{processor()}, {CORES} cores{'' if why_no_gpu() else ', ' + get_device('cuda').model}, MPI"


def on_ranks(ranks, *case):
    if ranks > CORES and case[0] != "memory":
        pytest.skip(f"needs {ranks} cores")
    script = Path(__file__).parent / "mpi_cases.py"
    done = run_python(script, *case, ranks=ranks, NUMBA_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
    assert done.returncode == 0, done.stderr
    return json.loads(re.search("{.*}", done.stdout)[0])


def in_turns(figures, cases):
    """A short run sees one state of a shared host. So each case runs three times, in turns, and its median counts."""
    runs = [{name: on_ranks(*case) for name, case in cases.items()} for _ in range(3)]
    figures |= {name: sorted((run[name] for run in runs), key=itemgetter("seconds"))[1] for name in cases}


@pytest.mark.parametrize("form", ["general", "voxel"])
def test_cpu_matvec(figures, form):
    in_turns(figures, {f"CPU matvec, {form}: {ranks}": (ranks, "matvec", "cpu", form) for ranks in (1, 2)})


@pytest.mark.parametrize("ranks", [1, 4, 8])
@pytest.mark.parametrize(("name", "form"), [("cube", "general"), ("cube", "voxel"), ("beam", "general")])
def test_cpu_solve(figures, name, form, ranks):
    figures[f"CPU solve, {name}, {form}: {ranks}"] = on_ranks(ranks, "solve", "cpu", name, form)


@pytest.mark.parametrize("ranks", [1, 2, 4, 8])
def test_memory_of_a_box(figures, ranks):
    figures[f"solve on box(comm=), 128^3 cells: {ranks}"] = on_ranks(ranks, "memory", 128)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("operator", ["mock", "elasticity"])
def test_gpu_matvec(gpu, figures, operator, ranks):
    figures[f"GPU matvec, {operator}: {ranks}"] = on_ranks(ranks, "matvec", gpu, "general", operator)


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("form", ["general", "voxel"])
def test_gpu_solve(gpu, figures, form, ranks):
    figures[f"GPU solve, cube, {form}: {ranks}"] = on_ranks(ranks, "solve", gpu, "cube", form)


@pytest.mark.parametrize("method", ["rcb", "metis"])
def test_partition(measure, method):
    mesh, made = shuffled(100)[0], []
    figure = measure(
        f"partition by {method}, 100^3 shuffled: 8", lambda: made.append(fem.partition(mesh, 8, method)), rounds=3
    )
    figure |= {"balance": round(made[0].balance, 4), "interface": made[0].interface}
