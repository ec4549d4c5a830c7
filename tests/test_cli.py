import meshio
import pytest

from numba_fem.analysis import demo
from numba_fem.cli import main
from samples import run_python


def test_the_demo_agrees_with_lame(device, tmp_path, capsys):
    assert main(["demo", str(tmp_path / "new"), "--device", device]) == 0
    assert "PASS" in capsys.readouterr().out
    written = meshio.read(tmp_path / "new/pipe.vtu")
    assert written.point_data["displacement"][0, 0] == pytest.approx(90.79e-6, rel=1e-3)


def test_the_demo_fails_when_the_answer_is_off(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(demo, "_lame", lambda radius, exact=demo._lame: 1.01 * exact(radius))
    assert main(["demo", str(tmp_path)]) == 1
    assert "FAIL" in capsys.readouterr().out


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
