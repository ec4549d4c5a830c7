"""Devices, arrays, kernels, launches and graphs. Knows nothing of finite elements or neural networks."""

from numba_fem.runtime.compiler.nvidia import cuda as cuda
from numba_fem.runtime.device.choice import get_device as get_device
from numba_fem.runtime.errors import ConvergenceError, InputError
from numba_fem.runtime.host.buffer import HostBuffer
from numba_fem.runtime.host.doubling import double
from numba_fem.runtime.replay.capturing import capture
from numba_fem.runtime.replay.replaying import Replayed, replay

__all__ = ["ConvergenceError", "HostBuffer", "InputError", "Replayed", "capture", "double", "replay"]
