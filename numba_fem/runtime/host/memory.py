"""How much more memory this process may take: what the machine has free, within the limits that are set on it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import psutil


class MemoryRoom(NamedTuple):
    free: int
    total: int
    limit: str = ""  # the name of what leaves so little free, if it is not the machine


class _CgroupFiles(NamedTuple):
    """Where a version of cgroups keeps its figures. File caches are not counted as used, since they give way."""

    folder: str
    limit: str
    used: tuple[str, ...]  # in memory.stat


_HIERARCHIES = {
    "": _CgroupFiles(folder="", limit="memory.max", used=("anon", "shmem")),
    "memory": _CgroupFiles(folder="memory", limit="memory.limit_in_bytes", used=("total_rss", "total_shmem")),
}


def room(root: Path = Path("/")) -> MemoryRoom:
    """The memory under the tightest limit. `root` is the folder that has `proc` and `sys`."""
    machine = psutil.virtual_memory()
    rooms = [MemoryRoom(free=machine.available, total=machine.total), *_under_ulimits(), *_in_cgroups(root)]
    tightest = min(rooms)
    return MemoryRoom(free=max(tightest.free, 0), total=min(each.total for each in rooms), limit=tightest.limit)


def _under_ulimits() -> Iterator[MemoryRoom]:
    """Only Linux enforces these."""
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        limited = {"ulimit -v": (psutil.RLIMIT_AS, used.vms), "ulimit -d": (psutil.RLIMIT_DATA, used.data)}
        for name, (kind, nbytes) in limited.items():
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                yield MemoryRoom(free=limit - nbytes, total=limit, limit=name)


def _in_cgroups(root: Path) -> Iterator[MemoryRoom]:
    """Containers, Slurm and systemd set these, on the process's own group or on any above it."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            for hierarchy in filter(None, map(_HIERARCHIES.get, controllers.split(","))):
                group = PurePosixPath(own.lstrip("/"))
                for place in group, *group.parents:
                    # A container sees only some groups, and the limit of one that has none is "max".
                    with suppress(OSError, ValueError):
                        yield _in_cgroup(root / "sys/fs/cgroup" / hierarchy.folder / place, hierarchy)


def _in_cgroup(folder: Path, hierarchy: _CgroupFiles) -> MemoryRoom:
    limit = int((folder / hierarchy.limit).read_text())
    figures = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    used = sum(int(figures.get(name, 0)) for name in hierarchy.used)
    return MemoryRoom(free=limit - used, total=limit, limit="the limit of this container or job (a cgroup)")
