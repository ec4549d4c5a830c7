import re
import sys

import meshio
import pytest

from numba_fem.cli import main
from numba_fem.deck import demo
from samples import run_python


def test_the_demo_agrees_with_calculix(device, tmp_path, capsys):
    assert main(["demo", str(tmp_path / "new"), "--device", device]) == 0
    assert "PASS" in capsys.readouterr().out
    assert meshio.read(tmp_path / "new/bracket.vtu").point_data["von_mises"].max() == pytest.approx(189.1367, rel=1e-4)
    assert (tmp_path / "new/bracket.png").read_bytes().startswith(b"\x89PNG")


def test_the_demo_fails_when_the_answer_is_off_and_needs_no_matplotlib(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(demo.CALCULIX, "largest von Mises stress", (189.2, 1e-4))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    (tmp_path / "bracket.inp").write_text("edited")
    assert main(["demo", str(tmp_path)]) == 1
    assert re.search("(?s)no picture.*FAIL", capsys.readouterr().out)
    assert (tmp_path / "bracket.inp").read_text() == "edited"


def test_errors_are_one_line(tmp_path, capsys):
    assert main(["demo", str(tmp_path), "--device", "tpu"]) == 1
    assert capsys.readouterr().err == """numba-fem: device must be "cpu", "cuda" or "cuda:N", not 'tpu'\n"""


def test_info_says_why_there_is_no_gpu():
    done = run_python("-m", "numba_fem", "info", CUDA_VISIBLE_DEVICES="", NUMBA_FEM_DEVICE="")
    lines = {line[:16].strip(): line[16:] for line in done.stdout.splitlines()}
    assert lines["gpu"].startswith("unusable:")
    assert "driver" in lines["gpu"]
    assert lines["default device"] == "cpu"


def test_info_names_the_gpu(gpu, capsys):
    assert main(["info"]) == 0
    assert "compute capability" in capsys.readouterr().out
