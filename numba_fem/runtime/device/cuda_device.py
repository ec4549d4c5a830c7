"""What the parts of a GPU device (its programs, pipeline and relay) know of the device that owns them."""

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.driver import Context
from numba_fem.runtime.device.pool import Pool


class CudaDevice(Device):
    """A device with a CUDA context and a memory pool. `Gpu` implements it."""

    ordinal: int
    context: Context
    pool: Pool
