"""numba-fem hostcheck: do kernels and the host see the same bytes in registered memory, from many threads at once?"""

import mmap
import sys
import threading
import time
from argparse import ArgumentTypeError, Namespace
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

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
    is_right, report = _check(on, iterations, threading.Barrier(1), stopped)
    _print_report("main thread", is_right, report)
    if not is_right:
        return False

    passed = []
    together = threading.Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        try:
            try:
                runs = [pool.submit(_check, on, iterations, together, stopped) for _ in range(threads)]
            except RuntimeError as error:
                raise InputError(f"cannot run {threads:,} threads: {error}") from None
            for number, future in enumerate(runs, 1):
                is_right, report = future.result()
                _print_report(f"thread {number}", is_right, report)
                passed.append(is_right)
        finally:
            stopped.set()
            together.abort()
    if all(passed):
        print("PASS: every element was right in every iteration.")
    return all(passed)


def _print_report(name: str, is_right: bool, report: str) -> None:
    if is_right:
        print(f"{name}: {report}")
    else:
        print(f"FAIL: {name}: {report}", file=sys.stderr)


def _check(device: Device, iterations: int, together: threading.Barrier, stopped: threading.Event) -> tuple[bool, str]:
    """Doubles a buffer again and again. Returns whether all elements were right, and the bandwidth or the mismatch."""
    with suppress(threading.BrokenBarrierError):
        together.wait()
    with HostBuffer(_COUNT, _ITEM, device=device) as buffer:
        values = buffer.array
        mapping = _mapping_of(values.ctypes.data)
        if values.any():
            return False, f"new memory is not zero at index {values.nonzero()[0][0]}\n  {mapping}"

        stream = device.stream()
        launch = doubling(device, _COUNT, _ITEM)
        given = np.arange(_COUNT, dtype=_ITEM)
        seconds = 0.0
        for iteration in range(iterations):
            if stopped.is_set():
                return False, "it was stopped"
            values[:] = given
            start = time.perf_counter()
            stream.run(launch, (buffer.device_array, buffer.device_array))
            stream.wait()
            seconds += time.perf_counter() - start

            is_wrong = values != 2 * given
            if is_wrong.any():
                index = is_wrong.argmax()
                found = f"expected {2 * given[index]}, found {values[index]}"
                return False, f"index {index} is wrong in iteration {iteration}: {found}\n  {mapping}"
            given += _COUNT  # so that a stale value from the last iteration cannot pass
    return True, f"{2 * _NBYTES * iterations / seconds / 1e9:.3g} GB/s, read and written\n  {mapping}"


def _mapping_of(address: int) -> str:
    """The line of /proc/self/maps for an address. Linux joins adjacent mappings, so it may exceed the buffer."""
    with suppress(OSError):
        for line in Path("/proc/self/maps").read_text(errors="replace").splitlines():
            low, high = (int(bound, 16) for bound in line.split()[0].split("-"))
            if low <= address < high:
                return f"{address:x} in /proc/self/maps: {line.strip()}"
    return f"{address:x} was not found in /proc/self/maps"
