"""Runs the PTX of a compiled kernel in NumPy, all threads at once.

Numba's simulator runs a kernel's Python, so it cannot check inline PTX, vector accesses or asynchronous copies. This
runs what the compiler made of them, by the rules of NVIDIA's PTX manual. It stops at an access that is misaligned or
outside the kernel's arrays, at a race in shared memory or with the earlier kernel, and at a barrier or a warp's
instruction that only some threads reach, and at a wait without end. It knows the instructions that our kernels need,
and names any other.
"""
