"""Running a deck as a whole process, here and in CalculiX."""

import os
import subprocess
import sys
from pathlib import Path

import meshio

from samples import assert_close


def run(folder, *command):
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)


def solve_deck(path):
    run(path.parent, sys.executable, "-m", "numba_fem", "solve", path, "--device", "cpu")


def measure_calculix(measure, name, path, rounds=3, tolerance=1e-5):
    solve_deck(path)
    ours = meshio.read(path.with_suffix(".vtu")).point_data["displacement"]
    measure(f"{name}: CalculiX's direct solver", lambda: run(path.parent, "ccx", path.stem), rounds=rounds, warmup=0)
    block = path.with_suffix(".frd").read_text().rpartition("DISP")[2].partition("\n -3")[0].splitlines()
    theirs = [[float(line[start : start + 12]) for start in (13, 25, 37)] for line in block if line.startswith(" -1")]
    assert_close(ours, theirs, tolerance)
