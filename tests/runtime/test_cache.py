"""The disk cache, tried on a copy of the package in other processes."""

import grp
import os
import pwd
import re
import shutil
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from mishaps import KILLED, full_at, killed_when_full, outcome, without_privileges
from numba_fem.runtime.compiler import cache as disk
from samples import ROOT, run_python

KERNEL = """
from numba_fem.runtime.lang.kernel import ForEach
from numba_fem.helper import answer

def scaled(factor):
    def fill(index, out):
        out[index] = factor * answer()
    return ForEach(fill)
"""
HELPER = """
from numba_fem.runtime.lang.jit import jitable

@jitable
def answer():
    return {}
"""
PROGRAM = """
import sys
from numba.core import event
from numba_fem.probe import scaled
from numba_fem.runtime import get_device
from numba_fem.runtime.compiler import toolchain

compiled, to_ptx = [], toolchain.to_ptx
toolchain.to_ptx = lambda *args: compiled.append(1) or to_ptx(*args)
device = get_device(sys.argv[1])
with event.install_recorder("numba:run_pass") as passes:
    for factor in sys.argv[2:]:
        out = device.empty(1, "int64")
        device.run(scaled(int(factor)), 1, out)
        print(device.download(out)[0], end=" ")
print("compiled" if compiled or passes.buffer else "loaded")
"""
HOLDER = """
from numba_fem.runtime.compiler import cache

with cache.making("numba_fem", "key"):
    print(flush=True)
    input()
    cache.write("numba_fem", "key", b"made")
"""


@pytest.fixture
def run(device, tmp_path):
    shutil.copytree(ROOT / "numba_fem", tmp_path / "numba_fem", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "numba_fem/probe.py").write_text(KERNEL)
    (tmp_path / "numba_fem/helper.py").write_text(HELPER.format(7))

    def run(*factors, cache=tmp_path / "cache"):
        done = run_python("-c", PROGRAM, device, *factors, path=tmp_path, NUMBA_FEM_CACHE=str(cache))
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return run


def test_a_change_to_a_helper_in_another_file_is_seen(run, tmp_path):
    assert [run(1), run(1)] == ["7 compiled", "7 loaded"]
    (tmp_path / "numba_fem/helper.py").write_text(HELPER.format(11))
    assert run(1) == "11 compiled"


def test_processes_fill_it_at_once_and_closures_do_not_mix(run):
    with ThreadPoolExecutor() as processes:
        assert [line.split()[0] for line in processes.map(run, [1, 2, 1, 3])] == ["7", "14", "7", "21"]
    assert run(3, 2, 1) == "21 14 7 loaded"


def test_kernels_whose_entries_were_swapped_are_compiled_again(run, tmp_path):
    run()
    of_the_trial_kernel = set((tmp_path / "cache").glob("*/*"))
    run(1, 2)
    one, other = set((tmp_path / "cache").glob("*/*")) - of_the_trial_kernel
    one.rename(tmp_path / "spare")
    other.rename(one)
    (tmp_path / "spare").rename(other)
    assert [run(1, 2), run(1, 2)] == ["7 14 compiled", "7 14 loaded"]


def in_place_of(path, make):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    make(path)


DAMAGES = {
    "cut short": lambda entry: entry.write_bytes(entry.read_bytes()[:-1]),
    "garbage": lambda entry: entry.write_bytes(bytes(range(99))),
    "empty": lambda entry: entry.write_bytes(b""),
    "a terabyte": lambda entry: os.truncate(entry, 1 << 40),
    "unreadable": lambda entry: entry.chmod(0),
    "a folder": lambda entry: in_place_of(entry, lambda path: (path / "inner").mkdir(parents=True)),
    "a pipe": lambda entry: in_place_of(entry, os.mkfifo),
    "a link to itself": lambda entry: in_place_of(entry, lambda path: path.symlink_to(path.name)),
    "a file for its folder": lambda entry: in_place_of(entry.parent, Path.touch),
    "a broken link for its folder": lambda entry: in_place_of(entry.parent, lambda path: path.symlink_to("gone")),
    "its folder unreadable": lambda entry: entry.parent.chmod(0),
    "a pipe for the lock": lambda entry: (entry.unlink(), os.mkfifo(entry.parents[1] / f"{entry.stem}.lock")),
}


def fetched():
    """As both compilers do it."""
    with disk.making("numba_fem", "key"):
        stored = disk.read("numba_fem", "key")
        if stored is None:
            disk.write("numba_fem", "key", b"code")
    return stored


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_heals(damage, tmp_path, monkeypatch):
    def work():
        assert [fetched(), fetched()] == [None, b"code"]
        DAMAGES[damage](*Path().glob("*/*"))
        assert [fetched(), fetched()] == [None, b"code"]

    monkeypatch.setenv("NUMBA_FEM_CACHE", ".")
    assert outcome(work, without_privileges(tmp_path)) == ""


def test_a_full_disk_or_a_kill_only_costs_a_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(tmp_path))
    assert outcome(fetched, full_at(34)) == ""
    assert not list(tmp_path.glob("*/*"))
    assert outcome(fetched, full_at(34), killed_when_full) == KILLED
    assert [fetched(), fetched()] == [None, b"code"]


def test_it_writes_nothing_in_the_install_and_can_do_without_a_folder(run, tmp_path):
    def files():
        return {path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".pyc"}

    before = files()
    assert run(1, cache=tmp_path / "numba_fem/probe.py/impossible") == "7 compiled"
    assert files() == before


@pytest.mark.parametrize(("fate", "found"), [("finishes", b"made"), ("is killed", None), ("hangs", None)])
def test_a_process_waits_for_the_maker_of_an_entry(fate, found, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(tmp_path))
    pauses = []
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER], cwd=ROOT, **pipes) as holder:

        def pause(seconds):
            pauses.append(seconds)
            if fate == "is killed":
                holder.kill()
            if fate != "hangs":
                holder.communicate(b"\n")

        monkeypatch.setattr(disk, "time", SimpleNamespace(sleep=pause))
        holder.stdout.readline()
        with disk.making("numba_fem", "another key"):
            assert not pauses
        with disk.making("numba_fem", "key"):
            assert disk.read("numba_fem", "key") == found
        holder.kill()
    assert len(pauses) == (disk.MOST_PAUSES if fate == "hangs" else 1)


@pytest.fixture
def home(tmp_path, monkeypatch):
    """No variable names a cache, the working folder is empty, and the user shares a group."""
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="staff", gr_mem=[]))
    for name in "home", "work":
        (tmp_path / name).mkdir(0o755)
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("NUMBA_FEM_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    return tmp_path / "home"


def test_it_is_private_whatever_the_umask(home):
    assert outcome(fetched, lambda: os.umask(0)) == ""
    assert fetched() == b"code"
    assert {stat.S_IMODE(path.stat().st_mode) for path in home.rglob("*")} == {0o700, 0o600}


@pytest.mark.parametrize(
    ("variable", "value", "place"),
    [
        ("NUMBA_FEM_CACHE", "~/kernels", "kernels"),
        ("XDG_CACHE_HOME", "~/caches", ".cache/numba-fem"),
        ("XDG_CACHE_HOME", "relative", ".cache/numba-fem"),
        ("XDG_CACHE_HOME", "~no-such-user/caches", ".cache/numba-fem"),
        ("NUMBA_FEM_CACHE", "~no-such-user/kernels", None),
        ("NUMBA_FEM_CACHE", "here/~/kernels", None),
    ],
)
def test_it_never_lands_in_the_working_folder_unasked(home, monkeypatch, variable, value, place):
    monkeypatch.setenv(variable, value)
    assert [fetched(), fetched()] == [None, place and b"code"]
    assert disk.state() == str(home / place) if place else "not used" in disk.state()
    assert not os.listdir()


@pytest.mark.parametrize(("named", "chosen"), [(None, ""), (None, "~/kernels"), ("~", ""), ("relative", "")])
def test_a_user_with_no_home_and_no_name_has_no_cache(home, monkeypatch, named, chosen):
    if named:
        monkeypatch.setenv("HOME", named)
    else:
        monkeypatch.delenv("HOME")
    monkeypatch.setenv("NUMBA_FEM_CACHE", chosen)
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert [fetched(), fetched()] == [None, None]
    assert "no home folder" in disk.state()
    assert not os.listdir()


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can make a file another user's")
    os.chown(path, 65534, 65534, follow_symlinks=False)


EXPOSURES = {
    "the group's": lambda path: path.chmod(0o770),
    "everyone's": lambda path: path.chmod(0o707),
    "another user's": give_away,
}


@pytest.mark.parametrize("exposure", EXPOSURES)
@pytest.mark.parametrize("place", ["above/cache", "above", "."])
@pytest.mark.parametrize("named", ["{home}/above/cache", "../home/above/cache", "link", "link_above/cache"])
def test_a_folder_that_others_can_change_or_swap_is_not_used(home, monkeypatch, exposure, place, named):
    (home / "above/cache").mkdir(parents=True)
    Path("link").symlink_to("link_above/cache")
    Path("link_above").symlink_to(home / "above")
    monkeypatch.setenv("NUMBA_FEM_CACHE", named.format(home=home))
    assert [fetched(), fetched()] == [None, b"code"]
    EXPOSURES[exposure](home / place)
    before = {path: path.stat().st_ctime_ns for path in home.rglob("*")}
    assert [fetched(), fetched()] == [None, None]
    assert {path: path.stat().st_ctime_ns for path in home.rglob("*")} == before
    assert re.search(f"not used.*{(home / place).name}(:| belongs).*NUMBA_FEM_CACHE", disk.state())


@pytest.mark.parametrize("exposure", EXPOSURES)
@pytest.mark.parametrize("pattern", ["*/*.kernel", "kernels-*"])
def test_an_entry_that_others_could_have_changed_is_made_again(home, exposure, pattern):
    fetched()
    EXPOSURES[exposure](*(home / ".cache/numba-fem").glob(pattern))
    assert [fetched(), fetched()] == [None, b"code"]


@pytest.mark.parametrize(("mode", "found"), [(0o755, b"code"), (0o775, None)])
def test_the_default_folder_is_made_private(home, mode, found):
    fetched()
    (home / ".cache/numba-fem").chmod(mode)
    assert [fetched(), fetched()] == [found, b"code"]
    assert stat.S_IMODE((home / ".cache/numba-fem").stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("mode", "members", "attributes", "found"),
    [
        (0o775, [], [], b"code"),
        (0o775, ["ada"], ["security.selinux"], b"code"),
        (0o775, ["ada", "bob"], [], None),
        (0o775, [], ["system.posix_acl_access"], None),
        (0o777, [], [], None),
    ],
)
def test_a_group_of_the_user_alone_may_write_above_it(home, monkeypatch, mode, members, attributes, found):
    if not home.stat().st_gid:
        os.chown(home, -1, 65534)
    home.chmod(mode)
    monkeypatch.setattr(pwd, "getpwuid", lambda _: SimpleNamespace(pw_name="ada", pw_gid=home.stat().st_gid))
    monkeypatch.setattr(grp, "getgrgid", lambda _: SimpleNamespace(gr_name="ada", gr_mem=members))
    monkeypatch.setattr(os, "listxattr", lambda _: attributes, raising=False)
    assert [fetched(), fetched()] == [None, found]


def test_a_sticky_folder_may_hold_it_but_not_be_it(home, monkeypatch):
    home.chmod(0o1777)
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(home))
    assert [fetched(), fetched()] == [None, None]
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(home / "mine"))
    assert [fetched(), fetched()] == [None, b"code"]
    (home / "link").symlink_to("mine")
    give_away(home / "link")
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(home / "link"))
    assert fetched() is None


def test_info_says_why_it_is_not_used(home):
    home.chmod(0o777)
    printed = run_python("-m", "numba_fem", "info").stdout
    assert re.search(f"kernel cache +not used.*other users can write to {home}", printed)
    assert not os.listdir(home)
