import io
import os
import re
import shlex
import signal
import sys
import time
import weakref
from unittest.mock import Mock

import meshio
import pytest

from numba_fem import __version__
from numba_fem.cli import demo, info, main
from numba_fem.parallel import mpi
from numba_fem.runtime.host import memory as host_memory
from numba_fem.runtime.parser import Parser
from numba_nn.cli import main as nn_main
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


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--device tpu", """device must be "cpu", "cuda" or "cuda:N", not 'tpu'"""),
        ("file", "cannot write into file: it is a file, not a folder"),
        ("file/below", "file/below: Not a directory"),
    ],
)
def test_errors_are_one_line_and_leave_nothing_behind(tmp_path, capsys, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert main(["demo", *arguments.split()]) == 1
    assert capsys.readouterr() == ("", f"numba-fem: {message}\n")
    assert os.listdir() == ["file"]


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (MemoryError, 1, "numba-fem: out of memory under ulimit -v\n"),
        (ImportError("failed to map segment"), 1, "numba-fem: out of memory under ulimit -v: failed to map segment\n"),
        (KeyboardInterrupt, 130, ""),
    ],
)
def test_no_memory_and_ctrl_c(capsys, monkeypatch, error, status, line):
    monkeypatch.setattr(info, "findings", Mock(side_effect=error))
    monkeypatch.setattr(host_memory, "room", lambda: host_memory.MemoryRoom(free=0, total=1, limit="ulimit -v"))
    assert (main(["info"]), capsys.readouterr().err) == (status, line)


def test_ctrl_c_inside_a_finaliser(capsys, monkeypatch, request):
    def interrupted():
        weakref.finalize(set(), signal.raise_signal, signal.SIGINT)
        for _ in range(3000):
            time.sleep(0.01)
        return {}

    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    monkeypatch.setattr(info, "findings", interrupted)
    assert (main(["info"]), capsys.readouterr().err) == (130, "")


@pytest.mark.parametrize("arguments", ["info", "--help"])
def test_output_into_a_closed_pipe_and_onto_a_full_disk(capsys, monkeypatch, arguments):
    signal.signal(signal.SIGPIPE, signal.SIG_IGN)  # as Python starts. Gmsh, in an earlier test, undoes that.
    reader, writer = os.pipe()
    os.close(reader)
    for target, status, line in (writer, 141, ""), ("/dev/full", 1, "numba-fem: No space left on device\n"):
        with io.TextIOWrapper(open(target, "wb")) as stream, monkeypatch.context() as patch:  # closing flushes again
            patch.setattr(sys, "stdout", stream)
            assert (main([arguments]), capsys.readouterr().err) == (status, line)


@pytest.mark.parametrize(("name", "command"), [("numba-fem", main), ("numba-nn", nn_main)])
def test_help_explains_every_flag_and_its_examples_parse(capsys, monkeypatch, name, command):
    def printed(*arguments):
        with pytest.raises(SystemExit, match="0"):
            command(arguments)
        return capsys.readouterr().out

    made, create = [], Parser.__init__
    monkeypatch.setattr(Parser, "__init__", lambda self, *a, **k: made.append(self) or create(self, *a, **k))
    assert printed("--version") == f"{name} {__version__}\n"
    top, *subcommands = made
    assert subcommands
    for parser in subcommands:
        examples = re.findall(f"^  {name} (.*)", printed(parser.prog.split()[1], "--help"), re.MULTILINE)
        assert {top.parse_args(shlex.split(line)).run for line in examples} == {parser.get_default("run")}
        for action in parser._actions:
            assert action.help if action.required or action.nargs == 0 else "(default: " in action.help


def test_without_mpi4py_the_message_names_the_extra_and_its_packages(capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    monkeypatch.setattr(mpi, "library", mpi.library.__wrapped__)
    assert main(["bench"]) == 1
    assert re.search(r'pip install "\.\[mpi\]" .*, or pip install "mpi4py.*"pymetis"\n', capsys.readouterr().err)


def test_info_says_why_there_is_no_gpu():
    done = run_python("-m", "numba_fem", "info", CUDA_VISIBLE_DEVICES="", NUMBA_FEM_DEVICE="")
    lines = {line[:16].strip(): line[16:] for line in done.stdout.splitlines()}
    assert lines["gpu"].startswith("unusable:")
    assert "driver" in lines["gpu"]
    assert lines["default device"] == "cpu"


def test_info_names_the_gpu(gpu, capsys):
    assert main(["info"]) == 0
    assert "compute capability" in capsys.readouterr().out
