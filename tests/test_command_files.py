"""A command replaces a file only if the user named it, or if that command wrote it."""

import shutil
from pathlib import Path
from unittest.mock import Mock, patch

import meshio
import numpy as np
import pytest

import numba_fem as fem
from decks import SOLID, static, written
from numba_fem.cli import compress, main, optimize
from numba_fem.deck.deck import Deck
from samples import run_python

PULL = static("*CLOAD\nRight, 1, .25")
OPTIMIZE = "optimize --cells 4 2 2 --steps 1"

# Each command, with the files that it names for itself.
UNNAMED = {
    "solve job.inp": ["job.vtu", "job-step1.vtu"],
    "solve job.inp -o out.vtk --plot out.png": ["out-step1.vtk", "out-step1.png"],
    "solve job.inp -o out.xdmf --plot out.svg": ["out-step1.xdmf", "out-step1.svg"],
    "solve job.inp -o out.vtu --plot out.pdf": ["out-step1.pdf"],
    "solve job.inp -o out.vtu --plot out.jpg": ["out-step1.jpg"],
    "compress job.npy": ["job.vtu"],
    OPTIMIZE: ["design.vtu", "design.npz", "design.png"],
    f"{OPTIMIZE} -o part.vtu": ["part.npz", "part.png"],
    f"{OPTIMIZE} -o part.npz": ["part.png"],
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    pytest.importorskip("h5py")
    monkeypatch.chdir(tmp_path)
    written(tmp_path, SOLID + PULL + PULL)
    np.save("job.npy", np.ones((2, 2, 2), "u1"))


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def assert_refused_at_once(command, name, capsys):
    before, work = contents(), Mock(side_effect=AssertionError("the work has started"))
    with (
        patch.object(Deck, "results", work),
        patch.object(compress, "compress", work),
        patch.object(optimize, "optimize", work),
    ):
        assert main(command.split()) == 1
    assert f"cannot write {name}: a file is there that you did not name" in capsys.readouterr().err
    assert contents() == before


@pytest.mark.parametrize("command", UNNAMED)
def test_a_rerun_replaces_its_own_files_and_no_others(command, capsys):
    assert main(command.split()) == 0
    first = contents()
    assert main(command.split()) == 0
    assert set(contents()) == set(first)
    for name in map(Path, UNNAMED[command]):
        own = name.read_bytes()
        name.write_bytes(b"a week's work")
        assert_refused_at_once(command, name, capsys)
        name.write_bytes(own)


@pytest.mark.parametrize("name", ["bracket.vtu", "bracket.png"])
def test_the_demo_spares_what_is_in_its_folder(name, capsys):
    Path(name).write_bytes(b"a week's work")
    assert_refused_at_once("demo .", name, capsys)


def test_files_from_python_or_from_another_command_are_the_users(capsys):
    fem.box((1, 1, 1)).save("job.vtu")
    assert_refused_at_once("compress job.npy", "job.vtu", capsys)
    assert main(["compress", "job.npy", "-o", "./job.vtu"]) == 0
    assert_refused_at_once("solve job.inp", "job.vtu", capsys)
    design = fem.optimize(*optimize.cantilever((4, 2, 2)), 0.3, steps=1)
    design.save("design.npz")
    assert_refused_at_once("optimize --start design.npz", "design.npz", capsys)


def test_a_link_is_judged_by_its_file(capsys):
    Path("kept").write_bytes(b"a week's work")
    Path("job.vtu").symlink_to("kept")
    assert_refused_at_once("solve job.inp", "job.vtu", capsys)


def test_named_files_are_replaced_even_by_their_default_names():
    for name in "design.vtu", "design.png":
        Path(name).write_bytes(b"old")
    assert main(f"{OPTIMIZE} -o design.vtu --plot design.png".split()) == 0
    assert fem.read_mesh("design.vtu").cell_count == 16
    assert main(["optimize", "--start", "design.npz", "--steps", "1"]) == 0


def test_a_file_that_appears_during_the_work_is_spared(monkeypatch):
    def work(*args, **options):
        Path("job.vtu").write_bytes(b"a week's work")
        return fem.compress(*args, **options)

    monkeypatch.setattr(compress, "compress", work)
    assert main(["compress", "job.npy"]) == 1
    assert Path("job.vtu").read_bytes() == b"a week's work"


@pytest.mark.parametrize("command", ["compress", "homogenize"])
def test_the_arrays_of_a_named_xdmf_go_beside_the_users_own(command):
    meshio.write("out.xdmf", meshio.Mesh(np.eye(3), [("triangle", [[0, 1, 2]])]))
    theirs = Path("out.h5").read_bytes()
    for _ in range(2):
        assert main([command, "job.npy", "-o", "out.xdmf"]) == 0
    assert Path("out.h5").read_bytes() == theirs
    assert sorted(path.name for path in Path().glob("*.h5")) == ["out-2.h5", "out.h5"]
    assert fem.read_mesh("out.xdmf").cell_count == 8


@pytest.mark.parametrize("suffix", [".vtu", ".vtk", ".xdmf"])
def test_signed_files_can_be_read(suffix):
    assert main(["compress", "job.npy", "-o", f"out{suffix}"]) == 0
    assert len(meshio.read(f"out{suffix}").points) == fem.read_mesh(f"out{suffix}").node_count == 27


def test_the_pieces_of_a_pvtu(tmp_path):
    def solve():
        return run_python("-m", "numba_fem", "solve", tmp_path / "job.inp", "-o", tmp_path / "out.pvtu", ranks=2)

    assert [solve().returncode, solve().returncode] == [0, 0]
    assert fem.read_mesh("out.pvtu").cell_count == fem.read_mesh("job.inp").cell_count
    shutil.copy("job.inp", "out_1.vtu")
    before, done = contents(), solve()
    assert (done.returncode, done.stdout) == (1, "")
    assert "out_1.vtu: a file is there" in done.stderr
    assert contents() == before
