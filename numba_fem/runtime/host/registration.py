"""Registering host memory with the driver."""

import gc
from typing import Any

from numpy.typing import NDArray

from numba_fem.runtime.device.driver import Context, DriverError, api, check
from numba_fem.runtime.errors import InputError

_CAUSES = {
    "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED": (
        "it overlaps memory that is registered already, by another library or by a HostBuffer that is open or whose "
        "device_array is still held"
    ),
    "CUDA_ERROR_OUT_OF_MEMORY": "there is not enough memory to lock it in place",
    "CUDA_ERROR_NOT_SUPPORTED": "this system cannot register host memory, or not memory of this kind",
}
_USUAL_CAUSE = "the driver refuses read-only pages, most mappings of files, and memory that it allocated itself"


class Registration:
    """Keeps an array alive, and in reach of kernels at `pointer`, for as long as it lives."""

    def __init__(self, context: Context, array: NDArray[Any]) -> None:
        self.pointer = 0
        if not array.size:
            return
        flags = api.CU_MEMHOSTREGISTER_PORTABLE | api.CU_MEMHOSTREGISTER_DEVICEMAP
        with context:
            try:
                answer = api.cuMemHostRegister(array.ctypes.data, array.nbytes, flags)
                if answer[0] == api.CUresult.CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED:
                    gc.collect()  # garbage, such as the frames that a compile leaves, may hold a closed buffer's view
                    answer = api.cuMemHostRegister(array.ctypes.data, array.nbytes, flags)
                check(answer)
            except DriverError as error:
                cause = _CAUSES.get(error.status.name, _USUAL_CAUSE)
                raise InputError(f"cannot register {array.nbytes:,} bytes of host memory: {cause} ({error})") from None
            context.release_with(self, _unregister, array)
            self.pointer = int(check(api.cuMemHostGetDevicePointer(array.ctypes.data, 0)))


def is_registered(context: Context, array: NDArray[Any]) -> bool:
    """Whether all of a contiguous array lies in one range that any library has registered or pinned."""
    asked = api.CUpointer_attribute
    with context:
        start_status, start = api.cuPointerGetAttribute(asked.CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, array.ctypes.data)
        size_status, nbytes = api.cuPointerGetAttribute(asked.CU_POINTER_ATTRIBUTE_RANGE_SIZE, array.ctypes.data)
    if start_status or size_status:
        return False
    return bool(int(start) <= array.ctypes.data <= int(start) + int(nbytes) - array.nbytes)


def _unregister(array: NDArray[Any]) -> None:
    api.cuCtxSynchronize()  # a kernel on any stream may still be using it
    api.cuMemHostUnregister(array.ctypes.data)
