"""A full disk or a killed process leaves the old file whole, and nothing that is in the next save's way."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import numba_fem as fem
import numba_nn as nn
from mishaps import KILLED, full_at, killed_at, killed_when_full, outcome, without_privileges
from numba_fem.analysis.design import files as design_files
from numba_fem.analysis.design.surface.saving import save_stl
from numba_fem.mesh.local import ListedLocal, Numbering, Outline
from numba_fem.plot import figure
from numba_fem.runtime.device.communicator import ALONE
from numba_fem.runtime.files.saving import replacing, write_whole
from numba_fem.runtime.replay import capture_folder
from numba_fem.runtime.replay.launch_hook import Pointer
from numba_fem.runtime.replay.manifest import read_manifest

OLD, NEW, NEWER = 2, 5, 6  # sizes, which tell the versions of a file apart
NOISE = np.random.default_rng(0).random((400, 3))


def cube(size):
    return fem.box((size,) * 3, size=(size,) * 3)


def save_mesh(path, size):
    cube(size).save(path)


def save_fields(path, size):
    cube(size).save_fields(path, {"u": NOISE[: (size + 1) ** 3]}, {})


def save_pieces(path, size):
    mesh = cube(size)
    nodes, cells = np.arange(mesh.node_count), np.arange(mesh.cell_count)
    local = ListedLocal(mesh.points, mesh.cells, Outline.of(mesh), mesh.node_count, Numbering(nodes, cells, cells))
    local.save_piece(path, ALONE, {"u": NOISE[nodes]}, {})


@cache
def picture(size):
    from matplotlib.figure import Figure

    drawn = Figure((size / 10, size / 10))
    drawn.figimage(NOISE.reshape(20, 20, 3))
    return drawn


WRITERS = {
    **dict.fromkeys([".msh", ".inp", ".mesh", ".med", ".exo"], save_mesh),
    **dict.fromkeys([".vtu", ".vtk", ".xdmf"], save_fields),
    ".pvtu": save_pieces,
    **dict.fromkeys([".png", ".jpg", ".pdf", ".svg"], lambda path, size: figure.save(picture(size), path)),
    ".npz": lambda path, size: design_files.write(path, design_files.Saved(NOISE[:size], density=NOISE[:size])),
    ".stl": lambda path, size: save_stl(path, cube(size), np.ones(size**3), 0.5),
    ".safetensors": lambda path, size: nn.MLP([NOISE[:size]], None, device="cpu").save(path),
}


def held_in(folder):
    return {path.name: path.is_file() and path.read_bytes() for path in folder.iterdir()}


def size_of(path):
    mesh = fem.read_mesh(path)
    size = round(mesh.cell_count ** (1 / 3))
    assert np.array_equal(mesh.points[mesh.cells], cube(size).points[cube(size).cells])
    return size


@pytest.mark.parametrize("suffix", WRITERS)
def test_a_full_disk_and_a_kill_in_the_middle_of_a_file(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    save = partial(WRITERS[suffix], path)
    save(NEW)
    largest = max(map(len, held_in(tmp_path).values()))
    save(OLD)
    before = held_in(tmp_path)
    for room in 0, largest // 2, largest - 1:
        said = outcome(partial(save, NEW), full_at(room))
        assert said.startswith(f"WriteError: cannot write {tmp_path}/a"), said
        assert said.endswith(("File too large", "is the disk full?"))
        assert held_in(tmp_path) == before
    assert outcome(partial(save, NEW), full_at(largest // 2), killed_when_full) == KILLED
    assert held_in(tmp_path).items() > before.items()
    save(NEW)
    assert held_in(tmp_path).keys() == before.keys()
    assert held_in(tmp_path) != before


@pytest.mark.parametrize("suffix", [".vtu", ".xdmf", ".pvtu"])
def test_a_kill_at_every_step(tmp_path, suffix):
    path, found = tmp_path / f"a{suffix}", []
    save = partial(WRITERS[suffix], path)
    save(OLD)
    names = held_in(tmp_path).keys()
    for step in count():
        if outcome(partial(save, NEW), killed_at(step)) != KILLED:
            break
        found.append(size_of(path))
        save(OLD)
        assert held_in(tmp_path).keys() == names
    assert found == sorted(found)
    assert set(found) == {OLD, NEW}


def test_a_set_that_was_left_half_way_survives_another_failure(tmp_path, monkeypatch):
    def fail(path, size, renames):
        def replace(*paths, left=iter(range(renames))):  # noqa: B008
            if next(left, None) is None:
                raise OSError(errno.ENOSPC, "No space left on device")
            os.rename(*paths)

        with monkeypatch.context() as patch, pytest.raises(OSError, match="No space") as caught:
            patch.setattr(os, "replace", replace)
            save_fields(path, size)
        assert caught.value.errno == errno.ENOSPC
        return size_of(path)

    path = tmp_path / "a.xdmf"
    save_fields(path, OLD)
    assert [fail(path, NEW, 1), fail(path, NEWER, 0), fail(path, NEWER, 2)] == [NEW, NEW, NEWER]
    monkeypatch.setattr(os, "link", partial(os.link, src_dir_fd=-1, dst_dir_fd=-1, follow_symlinks=False))
    save_fields(Path(os.path.relpath(path)), OLD)  # where there are no hard links
    assert (size_of(path), sorted(held_in(tmp_path))) == (OLD, ["a.h5", "a.xdmf"])


def test_content_is_on_the_disk_before_its_name(tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: steps.append(os.fstat(descriptor).st_ino))
    monkeypatch.setattr(os, "replace", lambda *paths: steps.append("rename") or os.rename(*paths))
    save_mesh(tmp_path / "a.vtu", OLD)
    write_whole({tmp_path / "b": b"b", tmp_path / "c": b"c"})
    a, b, c, folder = ((tmp_path / name).stat().st_ino for name in ("a.vtu", "b", "c", ""))
    assert steps == [a, "rename", folder, b, c, "rename", folder, "rename", folder]


def test_no_output_is_replaced_until_all_are_written(tmp_path):
    write_whole({tmp_path / "a": b"old", tmp_path / "b": b"old"})
    said = outcome(partial(write_whole, {tmp_path / "a": b"new", tmp_path / "b": bytes(9)}), full_at(8))
    assert said == f"WriteError: cannot write {tmp_path}/b: File too large"
    assert held_in(tmp_path) == {"a": b"old", "b": b"old"}


def test_saves_side_by_side_leave_each_other_alone(tmp_path):
    def save(number):
        with replacing(tmp_path / str(number % 4)) as staged:
            staged.write_bytes(bytes([number]) * 99)

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(save, range(64)))
    assert {name: (len(data), data[0] % 4) for name, data in held_in(tmp_path).items()} == {
        str(number): (99, number) for number in range(4)
    }


@pytest.mark.parametrize(("suffix", "part"), [(".xdmf", "a.h5"), (".pvtu", "a_0.vtu"), (".med", "a.med")])
def test_permissions_and_links_stay(tmp_path, suffix, part):
    (store := tmp_path / "store").mkdir()
    (link := tmp_path / f"link{suffix}").symlink_to(f"store/a{suffix}")
    WRITERS[suffix](link, OLD)
    (store / part).chmod(0o640)
    WRITERS[suffix](link, NEW)
    assert link.is_symlink()
    assert size_of(link) == size_of(store / f"a{suffix}") == NEW
    assert (store / part).stat().st_mode & 0o777 == 0o640


def test_only_a_regular_file_that_may_be_written_is_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, leads_to in ("a.vtu", "pipe"), ("b.vtu", "b.vtu"):
        (tmp_path / name).symlink_to(leads_to)
        with pytest.raises(fem.InputError, match="not a regular file"):
            save_mesh(tmp_path / name, OLD)
    with pytest.raises(fem.InputError, match="File name too long"):
        save_mesh(tmp_path / f"{'a' * 300}.vtu", OLD)
    shutil.rmtree(tmp_path)
    tmp_path.mkdir()
    save_mesh(tmp_path / "a.vtu", OLD)
    (tmp_path / "a.vtu").chmod(0o444)
    said = outcome(partial(save_mesh, "a.vtu", NEW), without_privileges(tmp_path))
    assert said == "InputError: cannot write a.vtu: it is read-only"


def test_a_capture_is_whole_or_can_be_made_again(tmp_path, monkeypatch):
    memory = np.zeros(1024, np.uint8)
    card = SimpleNamespace(model="card", capability=(9, 0), ordinal=0, synchronize=lambda **_: None)
    card.download = lambda _: memory.copy()
    monkeypatch.setattr(capture_folder, "gpu", lambda _: card)
    launched = SimpleNamespace(ordinal=0, entry="k", cubin=b"code", ptx="", grid=(1, 1, 1), block=(1, 1, 1))
    launched.pointers, launched.arguments = [Pointer(0, 256, 1280, memory.dtype)], (256).to_bytes(8, "little")
    launched.shared_bytes, launched.is_cooperative = 0, False

    def capture(folder):
        capture_folder.write_capture(folder, launched, lambda: memory.fill(memory[0] + 1))

    assert "cannot write" in outcome(partial(capture, tmp_path / "full"), full_at(1000))
    capture(tmp_path / "full")
    expectations = set()
    for step in count():
        folder = tmp_path / str(step)
        if outcome(partial(capture, folder), killed_at(step)) != KILLED:
            break
        if not (folder / "manifest.txt").exists():
            capture(folder)
        manifest = read_manifest(folder / "manifest.txt")
        assert all((folder / line.file).stat().st_size == 1024 for line in manifest.resources + manifest.expectations)
        expectations.add(len(manifest.expectations))
    assert expectations == {0, 1}
