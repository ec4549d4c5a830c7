"""The process that compiles ahead. ahead.py starts it, and tells it on its standard input what the job has used.

It imports the library and starts Numba's compilers once. Then it forks a child for each batch of kernels that the job
is likely to need and the cache lacks, the largest first. It has one thread and no GPU, so forking is safe.
"""

import json
import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

from numba_fem.runtime.compiler import cache as disk
from numba_fem.runtime.compiler import for_cpu, toolchain
from numba_fem.runtime.compiler.entries import CacheEntry, read_or_compiled
from numba_fem.runtime.compiler.forecast import UsualKernel, chances, read_usual_kernels
from numba_fem.runtime.compiler.usual_entries import entries_of
from numba_fem.runtime.device.cards import Capability
from numba_fem.runtime.lang.kernel import numba_type

_SURE = 0.8  # a kernel this likely may take a core from the job's own process, which would soon wait for it
_LIKELY = 0.15  # and one this likely, a core that is idle
_ODDS_OF_THE_CPU = 0.01  # for a process that has found a GPU
_LEAST_KNOWN = 0.25  # a job with a smaller share of usual kernels is of another kind, such as a network's
_LARGEST_BATCH = 100  # by `size`. A child's first kernel takes longer than its others.
_PATIENCE = 10  # seconds without work or news, after which it ends


class Workshop:
    def __init__(self, usual_kernels: Path, compilers: int) -> None:
        self._weights, self._kernels = read_usual_kernels(usual_kernels)
        self._compilers = compilers
        self._capability: Capability | None = None
        self._used: set[str] = set()  # the names of the job's entries
        self._known_jobs: set[str] = set()
        self._entries: dict[UsualKernel, CacheEntry] = {}
        self._names: dict[UsualKernel, str] = {}
        self._waiting: set[UsualKernel] = set()  # those that the cache lacks, and that no child has been given
        self._started_machines: set[str] = set()
        self._batches: dict[Any, list[UsualKernel]] = {}  # by the child that compiles it

    def serve(self, job: socket.socket) -> None:
        while ready := wait([job, *(child.sentinel for child in self._batches)], None if self._batches else _PATIENCE):
            while job in ready and wait([job], 0):
                news = job.recv(1 << 16)
                if not news:
                    os.killpg(0, signal.SIGKILL)
                self._hear(**json.loads(news))
            self._batches = {child: batch for child, batch in self._batches.items() if child.sentinel not in ready}
            self._share_out()

    def _hear(self, used: list[str], capability: list[int] | None, jobs: list[str]) -> None:
        self._used.update(used)
        self._known_jobs.update(jobs)
        if not self._entries:
            self._list_entries(None)
        if capability and tuple(capability) != self._capability:
            major, minor = capability
            self._capability = major, minor
            self._list_entries(self._capability)

    def _list_entries(self, capability: Capability | None) -> None:
        for kernel, entry in entries_of(self._kernels, capability).items():
            self._entries[kernel] = entry
            self._names[kernel] = entry.name
            if not disk.has(entry.module, entry.key):
                self._waiting.add(kernel)

    def _chances(self) -> dict[UsualKernel, float]:
        """That the job needs each kernel."""
        if self._known_jobs:
            return {kernel: float(bool(kernel.jobs & self._known_jobs)) for kernel in self._entries}
        used = [kernel for kernel, name in self._names.items() if name in self._used]
        if len(used) < _LEAST_KNOWN * len(self._used):
            return dict.fromkeys(self._entries, 0.0)
        of_cpu = _ODDS_OF_THE_CPU if self._capability else 1
        weights = {job: weight * (of_cpu if job.startswith("cpu") else 1) for job, weight in self._weights.items()}
        of_jobs = chances(weights, used)
        return {kernel: sum(of_jobs.get(job, 0) for job in kernel.jobs) for kernel in self._entries}

    def _share_out(self) -> None:
        chance = self._chances()
        for child, batch in list(self._batches.items()):
            if max(chance[kernel] for kernel in batch) < _LIKELY / 4:
                child.kill()
                del self._batches[child]
                self._waiting.update(batch)

        self._waiting -= {kernel for kernel in self._waiting if self._names[kernel] in self._used}
        for least, compilers in (_SURE, self._compilers), (_LIKELY, self._compilers - 1):
            wanted = [kernel for kernel in self._kernels if kernel in self._waiting and chance[kernel] >= least]
            budget = min(_LARGEST_BATCH, sum(kernel.size for kernel in wanted) // self._compilers)
            while wanted and len(self._batches) < compilers:
                batch = [wanted.pop(0)]
                while wanted and sum(kernel.size for kernel in batch) + wanted[0].size <= budget:
                    batch.append(wanted.pop(0))
                self._start(batch)

    def _start(self, batch: list[UsualKernel]) -> None:
        self._waiting -= set(batch)
        for machine in {kernel.machine for kernel in batch} - self._started_machines:
            self._start_compiler(machine)
        entries = [self._entries[kernel] for kernel in batch]
        self._batches[_forked(_compile, entries)] = batch

    def _start_compiler(self, machine: str) -> None:
        """A compiler's first kernel takes half a second more, which each child would spend again."""
        self._started_machines.add(machine)
        kernel, kinds = next(usual for usual in reversed(self._entries) if usual.machine == machine).made()
        signature = numba_type(kinds)
        with suppress(Exception):  # its recipe may be stale
            if self._capability and machine == "gpu":  # but for the assembler, which may start the driver's thread
                toolchain.to_ptx(kernel.on_gpu.py_func, tuple(signature), self._capability, kernel.bounds)
            else:
                for_cpu.entry_of(kernel, signature).compile()
        if machine == "cpu":
            _forked(for_cpu.in_parallel)  # which any threaded kernel needs


def _forked(work: Callable[..., object], *args: object) -> Any:
    if len(os.listdir("/proc/self/task")) > 1:
        sys.exit("a library has started a thread, so forking is not safe")
    child = multiprocessing.get_context("fork").Process(target=work, args=args, daemon=True)
    child.start()
    return child


def _compile(entries: Sequence[CacheEntry]) -> None:
    """It leaves out those that another process is making. The job's own process reports any that fail."""
    for entry in entries:
        with suppress(Exception), disk.entry_lock(entry.module, entry.key):
            read_or_compiled(entry)


def main(usual_kernels: str, generation: str, compilers: str) -> None:
    if generation != disk.generation():
        sys.exit("the source or the settings have changed since the job imported the library")
    # Numba would spend a fifth of a second on importing a BLAS, which no kernel calls.
    sys.modules["scipy.linalg"] = None  # type: ignore[assignment]
    with suppress(BlockingIOError), disk.workshop_lock(), socket.socket(fileno=os.dup(0)) as job:
        disk.drop_abandoned_locks()
        Workshop(Path(usual_kernels), int(compilers)).serve(job)
