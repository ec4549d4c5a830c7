"""CalculiX's answers to the decks of `cases.py` and `nonlinear_cases.py`.

With `ccx` 2.23 on the PATH, `PYTHONPATH=tests python -m deck.calculix` stores them again, and prints how far the
library's whole fields are from them.
"""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

import numba_fem as fem
from deck.cases import DECKS
from deck.nonlinear_cases import NONLINEAR_DECKS
from decks import written
from numba_fem.elements.cell_types import NODE_COUNTS
from numba_fem.runtime.host.arrays import in_space

STORED = Path(__file__).with_suffix(".json")

_ONLY_LAST = "FREQUENCY=99999"
_MOVED = f"*NODE PRINT, NSET=All, GLOBAL=YES, {_ONLY_LAST}\nU\n*EL FILE, OUTPUT=2D, {_ONLY_LAST}\nS\n"
_REQUESTS = {
    "*STATIC": _MOVED,
    "*VISCO": _MOVED,
    "*HEAT": "*NODE PRINT, NSET=All\nNT\n",
    "*FREQUENCY": "",
    "*BUCKLE": "",
}


def answers(text):
    """For each step, its fields with a row a node. The set All must have every node, labelled from 1 on."""
    model, *steps = text.split("*STEP")
    kinds = [next(kind for kind in _REQUESTS if kind in step) for step in steps]
    asking = [step.replace("*END", _REQUESTS[kind] + "*END") for step, kind in zip(steps, kinds, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.inp").write_text("*STEP".join([model, *asking]))
        log = subprocess.run(["ccx", "job"], cwd=folder, capture_output=True, text=True).stdout
        assert "Version 2.23" in log and "*ERROR" not in log and "Job finished" in log, log[-2000:]
        printed, plotted = (Path(folder, f"job.{suffix}").read_text() for suffix in ("dat", "frd"))
    by_step = dict(re.findall(r"S T E P +(\d+)\n(.*?)(?=S T E P|\Z)", printed, re.DOTALL))
    stresses = dict(re.findall(r"1PSTEP +\d+ +\d+ +(\d+) *\n.*\n -4  STRESS((?s:.*?))\n -3", plotted))
    return [_fields(kind, by_step[str(n)], stresses.get(str(n))) for n, kind in enumerate(kinds, 1)]


def _fields(kind, printed, plotted):
    if kind == "*HEAT":
        return {"temperature": _table(printed, " temperatures.*")[:, 0]}
    if kind == "*FREQUENCY":
        return {"frequencies": _table(printed, r"E I G E N V A L U E   O U T P U T(?s:.*?)\(RAD/TIME\)$")[:, 2]}
    if kind == "*BUCKLE":
        return {"factors": _table(printed, " +FACTOR$")[:, 0]}
    return {"displacement": _table(printed, " displacements.*"), "stress": _stress(plotted)}


def _table(printed, heading):
    table = re.findall(heading + r"\n\n((?: +\d+ .*\n)+)", printed, re.MULTILINE)[-1]
    return np.loadtxt(table.splitlines(), ndmin=2)[:, 1:]


def _stress(block):
    """In columns of fixed width, and only at the nodes of elements."""
    return np.array(
        [[float(line[at : at + 12]) for at in range(0, 72, 12)] for line in re.findall(r"(?m)^ -1.{10}(.*)", block)]
    )


def sampled(field, values):
    """What is stored: an inner node, the far corner, and the last node, which is on an edge or loose if any is."""
    return values if field in ("frequencies", "factors") else values[[17, 35, -1]]


def field_of(result, field):
    """CalculiX's stress at a node is the mean over all its cells, of whatever material."""
    if field == "displacement":
        return in_space(result.displacement)
    if field != "stress":
        return getattr(result, field)
    mesh = result.mesh
    is_listed = np.arange(mesh.width) < NODE_COUNTS[mesh.type_numbers, None]
    is_listed = np.broadcast_to(is_listed, mesh.cells.shape)
    sums = np.zeros((mesh.node_count, 6))
    np.add.at(sums, mesh.cells[is_listed], result.corner_stress[is_listed])
    return sums[mesh.used] / np.bincount(mesh.cells[is_listed], minlength=mesh.node_count)[mesh.used, None]


def _store():
    entries = []
    for name, text in (DECKS | NONLINEAR_DECKS).items():
        steps = answers(text)
        kept = [json.dumps({field: sampled(field, step[field]).tolist() for field in step}) for step in steps]
        entries.append(f'"{name}": [\n' + ",\n".join(kept).replace(" ", "") + "]")
        with tempfile.TemporaryDirectory() as folder:
            results = fem.read_deck(written(Path(folder), text), "calculix").run("cpu")
        gaps = [
            " ".join(
                f"{abs(field_of(result, field) - want).max() / abs(want).max():.0e}" for field, want in step.items()
            )
            for result, step in zip(results, steps, strict=True)
        ]
        print(f"{name:26}", " | ".join(gaps))
    STORED.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    _store()
