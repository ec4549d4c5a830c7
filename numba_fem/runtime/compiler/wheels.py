"""Choosing between the compiler libraries of CUDA 12 and CUDA 13, where pip has left wheels of both.

The two have different names, so installing one never removes the other, and NVIDIA's loader takes the newest that it
finds. But it keeps to a library that is loaded already.
"""

import ctypes
import re
from importlib import metadata

# NVVM, nvJitLink and NVRTC, by CUDA's major version.
WHEELS = {
    12: ("nvidia-cuda-nvcc-cu12", "nvidia-nvjitlink-cu12", "nvidia-cuda-nvrtc-cu12"),
    13: ("nvidia-nvvm", "nvidia-nvjitlink", "nvidia-cuda-nvrtc"),
}
_LIBRARY = re.compile(r"lib(nvvm|nvJitLink|nvrtc)\.so[.\d]*|(nvvm|nvJitLink|nvrtc)[\d_]*\.dll")


def version_of(wheel: str) -> str | None:
    return next((found.version for found in metadata.distributions(name=wheel)), None)


def bindings_major() -> int:
    """There is only one cuda-bindings, so it tells which CUDA extra was installed last."""
    return int((version_of("cuda-bindings") or "0").partition(".")[0])


def chosen_major() -> int | None:
    """The version that has all three wheels, if any has."""
    complete = [major for major, wheels in WHEELS.items() if all(map(version_of, wheels))]
    return bindings_major() if len(complete) > 1 else next(iter(complete), None)


def load_chosen() -> None:
    """Loads the libraries of the chosen version. Call it before anything else asks for one."""
    has_both = all(any(map(version_of, wheels)) for wheels in WHEELS.values())
    major = chosen_major() if has_both else None
    if major in WHEELS:
        from cuda.bindings import nvjitlink, nvrtc, nvvm

        for wheel in WHEELS[major]:
            for file in metadata.files(wheel) or ():
                if _LIBRARY.fullmatch(file.name):
                    ctypes.CDLL(str(file.locate()))
        # The bindings keep what their first call finds, whatever PyTorch loads later.
        nvvm.version()
        nvjitlink.version()
        nvrtc.nvrtcVersion()
