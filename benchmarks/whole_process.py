"""Timing work as a user meets it: a new interpreter, with or without compiled kernels on disk."""

import os
import subprocess
import sys
from pathlib import Path

from first_runs import run_job


def measure_command(measure, name, arguments, cache, cached):
    def run():
        environment = {**os.environ, "NUMBA_FEM_CACHE": str(cache), "NUMBA_FEM_COMPILERS": ""}
        command = [sys.executable, "-m", "numba_fem", *arguments]
        subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], check=True, capture_output=True)

    if cached:
        measure(f"{name}, from the cache", run, rounds=3)
    else:
        measure(f"{name}, first run", run, rounds=1, warmup=0)


def measure_demo(measure, folder, device, cached):
    measure_command(measure, "demo", ["demo", folder, "--device", device], folder / "cache", cached)


def measure_example(measure, folder, device, compilers):
    """The README's, from an empty cache. With no other `compilers`, "0", its kernels are counted."""
    found = []
    name = f"README's example, {'compiling alone' if compilers else 'first run'}"
    figure = measure(name, lambda: found.append(run_job("box", device, folder, compilers)), rounds=1, warmup=0)
    _, kernels = found[-1]
    figure |= {"kernels": len(kernels)} if kernels else {}


def measure_new_energy(measure, cache, device):
    """In a cache that has never seen it."""
    script, printed = Path(__file__).with_name("nonlinear_problems.py"), []
    paths = os.pathsep.join([str(script.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = {**os.environ, "NUMBA_FEM_CACHE": str(cache), "NUMBA_FEM_COMPILERS": "", "PYTHONPATH": paths}

    def run():
        printed.append(subprocess.check_output([sys.executable, script, device], env=environment))

    figure = measure("a new energy, compiling alone", run, rounds=1, warmup=0)
    figure["seconds"] = round(float(printed[-1]), 2)
