"""Compiles kernels of ours and one of a user's with whatever CUDA libraries are installed. It needs no GPU.

`python tests/link_kernels.py 12 7.0` checks that a card of compute capability 7.0 works under a CUDA 12 driver.
"""

import math
import sys

from numba import types

from numba_fem.runtime import cuda
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.device import cards, choice
from numba_fem.runtime.host.doubling import _on_gpu


def users_kernel(values):
    values[cuda.grid(1)] = math.tanh(values[0])


if __name__ == "__main__":
    driver, capability = int(sys.argv[1]), tuple(map(int, sys.argv[2].split(".")))
    cards.survey = lambda: cards.DriverInfo(cuda=(driver, 0), cards=(cards.GpuCard("a card", capability),))
    if problem := choice.why_no_gpu():
        sys.exit(problem)
    ptx = toolchain.to_ptx(_on_gpu(is_half=False).source, (types.float32[::1],) * 2, capability, (256,))
    assert toolchain.to_cubin(ptx, capability).startswith(b"\x7fELF")

    from numba.cuda import codegen, dispatcher

    codegen.CUDACodeLibrary._ensure_cc = lambda *_: capability  # which would ask the driver
    with toolchain._compiling_for(capability):  # as a launch of a @cuda.jit function links it
        kernel = dispatcher._Kernel(users_kernel, (types.float64[::1],), lto=True)
        assert bytes(kernel._codelibrary.get_cubin(capability).code).startswith(b"\x7fELF")
    writer = ptx.partition("release ")[2].partition(",")[0]
    print("NVVM {} and nvJitLink {}.{} work together".format(writer, *toolchain.versions()["nvJitLink"]))
