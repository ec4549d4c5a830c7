"""Decks, result files and plots, on two threads."""

import numpy as np
import pytest

import bracket
import numba_fem as fem
import parts
from deck_runs import measure_calculix, solve_deck
from problems import MATERIAL, general, unused_copy
from samples import assert_close
from steel_deck import write_steel_deck
from whole_process import measure_demo, measure_example

STEP = """*MATERIAL, NAME=M
*ELASTIC
1000, 0.3
*SOLID SECTION, ELSET=ALL, MATERIAL=M
*STEP
*STATIC
*BOUNDARY
LEFT, 1, 3
RIGHT, 1, 1, 0.1
*NODE FILE
U
*EL FILE
S
*END STEP
"""
pytestmark = pytest.mark.usefixtures("two_threads")


def write_cube(folder, nodes):
    mesh = general(nodes)
    with open(folder / "cube.inp", "w") as file:
        points, cells = (np.column_stack([1 + np.arange(len(rows)), rows]) for rows in (mesh.points, 1 + mesh.cells))
        np.savetxt(file, points, "%d, %.12e, %.12e, %.12e", header="*NODE", comments="")
        np.savetxt(file, cells, "%d", ", ", header="*ELEMENT, TYPE=C3D8, ELSET=ALL", comments="")
        for name, x in ("LEFT", 0), ("RIGHT", 1):
            np.savetxt(file, 1 + mesh.nodes(x=x), "%d", header=f"*NSET, NSET={name}", comments="")
        file.write(STEP)
    return folder / "cube.inp"


def test_reading(measure, tmp_path):
    path = write_cube(tmp_path, 101)
    assert_close(fem.read_deck(path).mesh.points, general(101).points, 1e-11)
    measure("reading a deck of 1M cells", lambda: fem.read_deck(path), rounds=3, warmup=0)


def test_cube(measure, tmp_path):
    path = write_cube(tmp_path, 30)
    measure("30^3 cube deck: whole process", lambda: solve_deck(path), rounds=5)["unknowns"] = 3 * 30**3


def test_cube_in_calculix(measure, calculix, tmp_path):
    measure_calculix(measure, "30^3 cube deck", write_cube(tmp_path, 30))


def test_bracket(measure, tmp_path):
    mesh = bracket.bracket("200k")
    path = bracket.write_deck(mesh, tmp_path / "bracket.inp")
    measure("tet10 bracket deck: whole process", lambda: solve_deck(path), rounds=5)["unknowns"] = 3 * mesh.node_count


def test_bracket_in_calculix(measure, calculix, tmp_path):
    measure_calculix(
        measure, "tet10 bracket deck", bracket.write_deck(bracket.bracket("200k"), tmp_path / "bracket.inp")
    )


def write_part(folder, name):
    mesh = parts.part(name)
    conditions = {"held": mesh.nodes("held"), "loaded": mesh.nodes("loaded"), "force": parts.FORCE}
    return write_steel_deck(folder / f"{name}.inp", mesh, young=parts.YOUNG, poisson=parts.POISSON, **conditions)


@pytest.mark.parametrize("name", parts.NAMES)
def test_part(measure, tmp_path, name):
    path = write_part(tmp_path, name)
    figure = measure(f"{name} deck: whole process", lambda: solve_deck(path), rounds=3)
    figure["unknowns"] = 3 * parts.part(name).node_count


@pytest.mark.parametrize("name", parts.NAMES)
def test_part_in_calculix(measure, calculix, tmp_path, name):
    measure_calculix(measure, f"{name} deck", write_part(tmp_path, name), rounds=1)  # the housing takes minutes


@pytest.mark.parametrize("work", ["plot", "save"])
def test_a_million_cells(measure, tmp_path, work):
    """From a result whose stress has not been asked for."""

    def new_result():
        mesh = unused_copy(general(101))
        conditions = [fem.Fixed(mesh.faces(x=0)), fem.Pressure(mesh.faces(z=1), 1)]
        return (fem.solve(mesh, MATERIAL, conditions, 1e-4, device="cpu"),)

    write = (
        (lambda result: result.plot(path=tmp_path / "a.png"))
        if work == "plot"
        else lambda r: r.save(tmp_path / "a.vtu")
    )
    measure(f"`result.{work}` of 1M cells, stress included", write, setup=new_result, rounds=2)


@pytest.mark.parametrize("cached", [False, True])
def test_demo(measure, tmp_path_factory, cached):
    measure_demo(measure, tmp_path_factory.getbasetemp() / "cpu demo", "cpu", cached)


@pytest.mark.parametrize("compilers", ["", "0"])
def test_example(measure, tmp_path, compilers):
    measure_example(measure, tmp_path, "cpu", compilers)
