"""Devices, arrays, kernels, launches and graphs. Knows nothing of finite elements or neural networks."""

from numba import cuda

from numba_fem.runtime.choice import get_device
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host_buffer import HostBuffer

__all__ = ["ConvergenceError", "HostBuffer", "InputError", "cuda", "get_device"]
