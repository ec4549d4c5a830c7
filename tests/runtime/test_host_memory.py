"""The memory guard, under the limits that shells, containers and batch systems set."""

import sys
from functools import partial

import pytest

import numba_fem as fem
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.host import memory as host_memory
from samples import run_python

MB = 10**6
NO_LIMIT_IN_VERSION_1 = 2**63 - 4096


def version_2(limit, used):
    return {"memory.max": limit, "memory.stat": f"anon {used - MB}\nfile {900 * MB}\nshmem {MB}\n"}


def version_1(limit, used):
    return {"memory.limit_in_bytes": limit, "memory.stat": f"rss 1\ntotal_cache {900 * MB}\ntotal_rss {used}\n"}


@pytest.mark.parametrize(
    ("memberships", "groups"),
    [
        ("0::/", {"": version_2(100 * MB, 30 * MB)}),
        ("0::/slurm/job/task", {"slurm/job": version_2(100 * MB, 30 * MB), "slurm/job/task": version_2("max", MB)}),
        ("0::/user/run:1", {"user": version_2(900 * MB, 40 * MB), "user/run:1": version_2(100 * MB, 30 * MB)}),
        ("4:cpu,memory:/docker/1f\n0::/", {"memory": version_1(100 * MB, 30 * MB)}),
        (
            "5:pids:/other\n4:memory:/job",
            {
                "memory": version_1(NO_LIMIT_IN_VERSION_1, 500 * MB),
                "memory/job": version_1(100 * MB, 30 * MB),
                "memory/other": version_1(MB, MB),
            },
        ),
    ],
)
def test_the_tightest_cgroup_sets_the_room(memberships, groups, tmp_path, monkeypatch):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(memberships + "\n")
    for group, files in groups.items():
        folder = tmp_path / "sys/fs/cgroup" / group
        folder.mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (folder / name).write_text(f"{content}\n".replace("\n\n", "\n"))
    monkeypatch.setattr(host_memory, "room", partial(host_memory.room, root=tmp_path))
    assert CPU.memory() == (70 * MB, 100 * MB)
    with pytest.raises(fem.InputError, match=r"needs 80,000,000 bytes.*70,000,000 bytes.*free under .*cgroup"):
        CPU.require(80 * MB, "the work")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")
@pytest.mark.parametrize(("kind", "counted", "name"), [("AS", "vms", "ulimit -v"), ("DATA", "data", "ulimit -d")])
def test_an_intact_scan_that_exceeds_a_ulimit_is_refused_for_its_size(kind, counted, name, tmp_path):
    program = f"""
import resource, sys
import numpy as np, psutil, tifffile
import numba_fem as fem

for name, slices in ("small.tif", 2), ("large.tif", 300):
    pages = (np.ones((1000, 1000), np.uint8) for _ in range(slices))
    tifffile.imwrite(sys.argv[1] + name, pages, shape=(slices, 1000, 1000), dtype="u1", compression="zlib")
fem.read_image(sys.argv[1] + "small.tif")
limit = psutil.Process().memory_info().{counted} + 200_000_000
resource.setrlimit(resource.RLIMIT_{kind}, (limit, limit))
print(fem.read_image(sys.argv[1] + "small.tif").values.sum())
fem.read_image(sys.argv[1] + "large.tif")
"""
    done = run_python("-c", program, f"{tmp_path}/")
    assert done.stdout == "2000000\n", done.stderr
    message = done.stderr.splitlines()[-1]
    assert "not enough memory" in message and f"are free under {name}" in message
    assert "damaged" not in message
