"""Prints the CUDA version, 12 or 13, whose extra fits this machine, and nothing if it has no usable driver.

The Makefile runs it before anything is installed, so it needs only the standard library.
"""

import ctypes

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def fitting_major() -> int | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    version, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) or version.value < 12000:
        return None
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, 0)
        driver.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, 0)
        if (major.value, minor.value) < (7, 5):  # CUDA 13 dropped these cards
            return 12
    return min(version.value // 1000, 13)


if __name__ == "__main__":
    print(fitting_major() or "")
