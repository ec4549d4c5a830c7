"""numba-fem hostcheck: do kernels and the host see the same bytes in registered memory, from many threads at once?"""

import mmap
import sys
import threading
import time
from argparse import ArgumentTypeError, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import get_device, why_no_gpu
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.host.doubling import doubling
from numba_fem.runtime.parser import Parser

NAME = "hostcheck"
HELP = """Check that kernels and the host agree on registered memory.

Each thread has a kernel double its own buffer in the host's memory, again and again, and checks every element."""
EXAMPLES = ["16 100"]

PAGES = 512
_NBYTES = PAGES * mmap.PAGESIZE
_ITEM = np.dtype(np.uint64)
_COUNT = _NBYTES // _ITEM.itemsize


class _Run(NamedTuple):
    mapping: str
    seconds: float  # from the launches to their ends
    mismatch: str = ""


def add_arguments(parser: Parser) -> None:
    parser.add_argument("threads", type=_positive, metavar="THREADS", help="how many run at once, after one alone")
    parser.add_argument("iterations", type=_positive, metavar="ITERATIONS", help="launches in each run")
    parser.add_device()


def _positive(text: str) -> int:
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ArgumentTypeError(f"must be a whole number, at least 1, not {text!r}")
    return int(text)


def run(options: Namespace) -> bool:
    threads = options.threads
    iterations = options.iterations
    on = get_device(options.device)
    CPU.require(3 * threads * _NBYTES, f"a check with {threads:,} threads")
    if on is CPU:
        print(f"Running on the CPU, in plain mapped memory: {why_no_gpu() or 'the GPU was not chosen'}.")
    else:
        print(f"Running on {on} ({on.model}), in registered host memory.")
    print(f"Each run doubles {_COUNT:,} integers in {PAGES} pages ({_NBYTES:,} bytes), {iterations:,} times.")
    stopped = threading.Event()
    if not _report("main thread", _run(on, iterations, threading.Barrier(1), stopped), iterations):
        return False
    together = threading.Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        try:
            try:
                runs = [pool.submit(_run, on, iterations, together, stopped) for _ in range(threads)]
            except RuntimeError as error:
                raise InputError(f"cannot run {threads:,} threads: {error}") from None
            passed = [_report(f"thread {number}", run.result(), iterations) for number, run in enumerate(runs, 1)]
        finally:
            stopped.set()
            together.abort()
    if all(passed):
        print("PASS: every element was right in every iteration.")
    return all(passed)


def _report(name: str, run: _Run, iterations: int) -> bool:
    if run.mismatch:
        print(f"FAIL: {name}: {run.mismatch}\n  {run.mapping}", file=sys.stderr)
    else:
        print(f"{name}: {2 * _NBYTES * iterations / run.seconds / 1e9:.3g} GB/s, read and written\n  {run.mapping}")
    return not run.mismatch


def _run(device: Device, iterations: int, together: threading.Barrier, stopped: threading.Event) -> _Run:
    with suppress(threading.BrokenBarrierError):
        together.wait()
    with HostBuffer(_COUNT, _ITEM, device=device) as buffer:
        values = buffer.array
        mapping = _mapping_of(buffer.array.ctypes.data)
        seconds = 0.0
        if values.any():
            return _Run(mapping, 0, f"new memory is not zero at index {values.nonzero()[0][0]}")
        stream = device.stream()
        launch = doubling(device, _COUNT, _ITEM)
        given = np.arange(_COUNT, dtype=_ITEM)
        for iteration in range(iterations):
            if stopped.is_set():
                break
            values[:] = given
            start = time.perf_counter()
            stream.run(launch, (buffer.device_array, buffer.device_array))
            stream.wait()
            seconds += time.perf_counter() - start
            if (wrong := values != 2 * given).any():
                index = wrong.argmax()
                found = f"expected {2 * given[index]}, found {values[index]}"
                return _Run(mapping, 0, f"index {index} is wrong in iteration {iteration}: {found}")
            given += _COUNT  # so that a stale value from the last iteration cannot pass
    return _Run(mapping, seconds)


def _mapping_of(address: int) -> str:
    """The system joins neighbouring mappings, so the line may span more than the buffer."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
            if low <= address < high:
                return f"{address:x} in /proc/self/maps: {line.strip()}"
    return f"{address:x} was not found in /proc/self/maps"
