"""What the runtime finds on this machine."""

import platform

import numba
import numpy as np

from numba_fem.runtime.compiler import cache, nvidia, toolchain
from numba_fem.runtime.device import cards
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import get_device, gpu, why_no_gpu
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.lanes import lane_count


def findings() -> dict[str, str]:
    numba_cuda = f"numba-cuda {nvidia.numba_cuda_version}" if nvidia.numba_cuda_version else "no CUDA extra"
    packages = f"numpy {np.__version__}, numba {numba.__version__}, {numba_cuda}"
    threads = numba.get_num_threads()  # type: ignore[attr-defined, no-untyped-call, unused-ignore]
    found = {
        "python": f"{platform.python_version()}, {packages}",
        "cpu": f"{threads} threads, {64 * lane_count(np.float64)}-bit vectors, {_memory(CPU)}",
        **_gpus(),
        "kernel cache": cache.state(),
    }
    try:
        return {**found, "default device": get_device().name}
    except InputError as error:
        return {**found, "default device": f"none: {error}"}


def _gpus() -> dict[str, str]:
    count = len(cards.survey().cards)
    found = {} if count else {"gpu": f"unusable: {why_no_gpu(0)}"}
    for ordinal in range(count):
        try:
            card = gpu(ordinal)
        except InputError as error:
            found[f"cuda:{ordinal}"] = f"unusable: {str(error).partition(': ')[2]}"
            continue
        driver = _dotted(cards.survey().cuda)
        compiler = _dotted(toolchain.versions()["nvJitLink"])
        found[card.name] = f"{card.model}, compute capability {_dotted(card.capability)}, {_memory(card)}"
        found["cuda"] = f"driver {driver}, compiler {compiler}"
    return found


def _memory(device: Device) -> str:
    free, total = device.memory()
    return f"{free / 1e9:.1f} of {total / 1e9:.1f} GB free"


def _dotted(version: tuple[int, ...]) -> str:
    return f"{version[0]}.{version[1]}"
