"""What the parts of a GPU device (its programs, pipeline and relay) know of the device that owns them."""

import ctypes

from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.driver import Context, api, check
from numba_fem.runtime.device.pool import Pool
from numba_fem.runtime.lang.box_copies import MAP_BYTES


class CudaDevice(Device):
    """A device with a CUDA context and a memory pool. `Gpu` implements it."""

    ordinal: int
    context: Context
    pool: Pool

    def tensor_map(self, shape: tuple[int, int], itemsize: int, row_bytes: int, box: tuple[int, int]) -> bytes:
        """The driver's code for a matrix at address 0 that is copied in swizzled boxes."""
        with self.context:
            answer = api.cuTensorMapEncodeTiled(
                getattr(api.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_UINT{8 * itemsize}"),
                len(shape),
                0,
                [api.cuuint64_t(size) for size in reversed(shape)],
                [api.cuuint64_t(row_bytes)],
                [api.cuuint32_t(size) for size in reversed(box)],
                [api.cuuint32_t(1) for _ in box],
                api.CUtensorMapInterleave.CU_TENSOR_MAP_INTERLEAVE_NONE,
                api.CUtensorMapSwizzle.CU_TENSOR_MAP_SWIZZLE_128B,
                api.CUtensorMapL2promotion.CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
                api.CUtensorMapFloatOOBfill.CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
        return ctypes.string_at(check(answer).getPtr(), MAP_BYTES)
