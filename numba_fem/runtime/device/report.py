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
        driver = cards.survey().cuda
        compiler = toolchain.versions()["nvJitLink"]
        found[card.name] = "{}, compute capability {}.{}, {}".format(card.model, *card.capability, _memory(card))
        found["cuda"] = "driver {}.{}, compiler {}.{}".format(*driver, *compiler)
    return found


def _memory(device: Device) -> str:
    return "{:.1f} of {:.1f} GB free".format(*(nbytes / 1e9 for nbytes in device.memory()))
