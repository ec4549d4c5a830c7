"""NVIDIA's Python packages, which the CUDA extras bring. If they are absent or broken, the CPU still works."""

from collections.abc import Callable
from importlib import import_module
from types import SimpleNamespace
from typing import Any, NoReturn

from numba_fem.runtime.compiler import wheels
from numba_fem.runtime.errors import InputError, first_line, how_to_install

__all__ = ["api", "cuda", "numba_cuda_version", "why_absent"]


class _Absent:
    """Stands for `numba.cuda` and for the driver's functions. Kernels can be defined, but not compiled."""

    def jit(self, kernel: Callable[..., None]) -> SimpleNamespace:
        return SimpleNamespace(py_func=kernel)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        raise InputError(f"this needs a CUDA extra, but {why_absent}; {how_to_install('cuda13')}")


why_absent: str | None = None
numba_cuda_version: str | None = None

try:
    numba_cuda_version = import_module("numba_cuda").__version__
    wheels.load_chosen()
    api: Any = import_module("cuda.bindings.driver")
    cuda: Any = import_module("numba.cuda")
except Exception as error:  # NVIDIA's loaders raise errors of many kinds
    state = f"did not load ({first_line(error)})" if numba_cuda_version else "is not installed"
    why_absent = f"numba-cuda {state}"
    api = _Absent()
    cuda = _Absent()
