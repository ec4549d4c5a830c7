"""The tet10 bracket of docs/gmsh.md. Its bolt holes are held, and the nodes of its top share a force along x."""

import re
from contextlib import chdir
from functools import cache
from pathlib import Path

import numba_fem as fem
from samples import ROOT, require_gmsh
from steel_deck import write_steel_deck

YOUNG, POISSON, FORCE = 210_000.0, 0.3, -1000.0
# Under this force, the elastic stress at the holes would be over twice the yield stress.
YIELDING_FORCE, FLOW_CURVE, INCREMENTS = -4000.0, ((0.0, 250.0), (1.0, 2350.0)), 10
CELL_SIZES = {"200k": 2.1, "2M": 0.92}  # by about the unknowns

_KEPT = ROOT / ".benchmarks"


@cache
def bracket(unknowns):
    """Gmsh takes a while, so the file is kept."""
    path = _KEPT / f"bracket-{CELL_SIZES[unknowns]}.vtu"
    if not path.exists():
        require_gmsh()
        recipe = re.findall(r"```python\n(.*?)```", (ROOT / "docs/gmsh.md").read_text(), re.DOTALL)[0]
        _KEPT.mkdir(exist_ok=True)
        with chdir(_KEPT):
            exec(re.sub(r'(MeshSizeMax",) [\d.]+', rf"\1 {CELL_SIZES[unknowns]}", recipe), {})
            fem.read_mesh("angle.msh").save(path)
            Path("angle.msh").unlink()
    return fem.read_mesh(path)


def solve(mesh, **options):
    conditions = [fem.Fixed("bolts"), fem.Force(mesh.nodes("top"), (FORCE, 0, 0))]
    return fem.solve(mesh, fem.Elastic(YOUNG, POISSON), conditions, **options)


def solve_yielding(mesh, **options):
    steel = fem.Plastic(YOUNG, POISSON, yield_stress=FLOW_CURVE[0][1], hardening=FLOW_CURVE)
    conditions = [fem.Fixed("bolts"), fem.Force(mesh.nodes("top"), (YIELDING_FORCE, 0, 0))]
    return fem.solve(mesh, steel, conditions, nlgeom=False, increments=INCREMENTS, **options)


def unused_copy(mesh):
    return fem.Mesh(mesh.points, mesh.cells, face_sets=mesh.face_sets)


def write_deck(mesh, path):
    held, loaded = mesh.nodes("bolts"), mesh.nodes("top")
    return write_steel_deck(path, mesh, young=YOUNG, poisson=POISSON, held=held, loaded=loaded, force=(FORCE, 0, 0))


def write_yielding_deck(mesh, path):
    conditions = {"held": mesh.nodes("bolts"), "loaded": mesh.nodes("top"), "force": (YIELDING_FORCE, 0, 0)}
    steel = {"young": YOUNG, "poisson": POISSON, "flow_curve": FLOW_CURVE}
    return write_steel_deck(path, mesh, increments=INCREMENTS, **steel, **conditions)
