"""Which device a call runs on, and why a GPU cannot be used."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

from numba_fem.runtime.compiler import ahead, toolchain
from numba_fem.runtime.compiler.trial_kernel import why_no_compiler
from numba_fem.runtime.device import cards
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.driver import DriverError
from numba_fem.runtime.device.gpu import Gpu
from numba_fem.runtime.errors import InputError

DeviceLike = str | Device | None

_OWN_STREAMS = "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM"  # cuda.bindings then gives stream 0 another meaning

_gpus: dict[int, Gpu] = {}
_opening = threading.Lock()


def get_device(device: DeviceLike = None, turn: int = 0) -> Device:
    """The device named "cpu", "cuda" or "cuda:1". None means NUMBA_FEM_DEVICE, else the GPU if there is one.

    Processes that share a machine take its GPUs in turn: with no number, `turn` chooses.

    >>> get_device("cpu")
    cpu
    """
    if isinstance(device, Device):
        return device
    kind, _, number = (_chosen_name(device) or default_device_name()).partition(":")
    if kind == "cpu":
        return CPU
    if number:
        return gpu(int(number))
    if turn and not _why_no_card():
        return gpu(turn % len(cards.survey().cards))
    return gpu(0)


@contextmanager
def starting_meanwhile(device: str | None) -> Iterator[None]:
    """For work on the host that precedes `get_device`. The driver takes a good part of a second to start a GPU."""
    kind, _, number = _chosen_name(device).partition(":")
    with ThreadPoolExecutor(1) as thread:
        if kind != "cpu":
            thread.submit(_start_gpu, int(number or 0))
        yield


def _start_gpu(ordinal: int) -> None:
    """Whoever opens the card reports what fails here."""
    cards.start_context(ordinal)
    if not _why_no_card():
        toolchain.versions()


def _chosen_name(device: str | None) -> str:
    """The name in the argument or in the environment, checked, or "" if neither has one."""
    source = "NUMBA_FEM_DEVICE" if device is None else "device"
    name = os.environ.get(source, "") if device is None else str(device)
    if (name or device is not None) and not re.fullmatch(r"cpu|cuda(:[0-9]+)?", name):
        raise InputError(f'{source} must be "cpu", "cuda" or "cuda:N", not {name!r}')
    return name


def gpu(ordinal: int) -> Gpu:
    """The one `Gpu` with this number, which is opened on first use."""
    if ordinal not in _gpus:
        with _opening:
            problem = why_no_gpu(ordinal)
            if problem:
                raise InputError(f"cuda:{ordinal} cannot be used: {problem}")
            if ordinal not in _gpus:
                try:
                    _gpus[ordinal] = Gpu(ordinal)
                except DriverError as error:  # full, or in another process's exclusive use
                    raise InputError(
                        f"cuda:{ordinal} cannot be used: the driver would not open it ({error})"
                    ) from error
    return _gpus[ordinal]


@cache
def default_device_name() -> str:
    """The GPU if it can be used. A GPU that is there but unusable gets one warning."""
    problem = why_no_gpu(0)
    if problem and not _why_no_card():
        warnings.warn(f"running on the CPU, because the GPU cannot be used: {problem}", stacklevel=4)
    return "cpu" if problem else "cuda"


def _why_no_card() -> str | None:
    if os.environ.get("NUMBA_ENABLE_CUDASIM", "0") != "0":
        return "NUMBA_ENABLE_CUDASIM is set, so Numba only simulates a GPU"
    return cards.survey().why_none


@cache
def why_no_gpu(ordinal: int = 0) -> str | None:
    """What keeps this card from being used, or None if nothing does."""
    ahead.note_driver_start()
    if problem := _why_no_card():
        return problem
    found = cards.survey()
    if ordinal >= len(found.cards):
        return f"this machine has {len(found.cards)} GPU(s), numbered from 0"
    if os.environ.get(_OWN_STREAMS, "0") not in ("", "0"):
        return f"{_OWN_STREAMS} is set, but our threads keep their order by sharing one default stream: unset it"
    card = found.cards[ordinal]
    if card.capability < cards.LEAST_CAPABILITY:
        return f"{card} is too old: {cards.LEAST_CARD} or later is needed"
    if found.cuda[0] < cards.LEAST_CUDA:
        return f"the driver supports CUDA {found.cuda[0]}, and {cards.LEAST_CUDA} or later is needed"
    return why_no_compiler(card, driver_major=found.cuda[0], fitting=found.fitting_major(ordinal))
