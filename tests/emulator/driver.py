"""A CUDA driver whose card is the emulator, so that the runtime's launches, graphs and copies run without a GPU.

Work is put off until the host waits for it. A result that is read too soon, or memory freed too soon, then shows.
"""

import ctypes
import gc
import itertools
import threading
from collections import Counter, deque
from functools import partial, wraps
from types import SimpleNamespace

import numpy as np

from emulator.hopper import tensor_map
from emulator.machine import Machine
from emulator.source import Source
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.device import cards
from numba_fem.runtime.device.driver import api

_MEMORY = 1 << 32
_NATIVE = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_int64, ctypes.c_int64)
_ATTRIBUTES = {
    "MULTIPROCESSOR_COUNT": 4,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 227 << 10,
    "L2_CACHE_SIZE": 1 << 20,
    "MEMORY_POOLS_SUPPORTED": 0,
}
_ANSWERS = {
    **dict.fromkeys(["cuFuncSetAttribute", "cuStreamWaitEvent", "cuGraphAddDependencies"], ()),
    **dict.fromkeys(["cuDeviceGet", "cuStreamIsCapturing"], (0,)),
    **dict.fromkeys(["cuGraphAddDependencies_v2", "cuModuleUnload", "cuGraphKernelNodeSetAttribute"], ()),
    "cuEventElapsedTime": (1.0,),
    "cuDevicePrimaryCtxRetain": (1,),
    "cuGetErrorString": (b"as the test asked",),
    "cuMemGetInfo": (_MEMORY, _MEMORY),
}


def _at(pointer, nbytes):
    return np.frombuffer((ctypes.c_char * nbytes).from_address(pointer), np.uint8)


class Driver:
    """Its methods have the names and arguments of the driver's functions. All streams share one queue."""

    def __init__(self):
        self._memory = {}
        self._handles = {}
        self._numbers = itertools.count(1)
        self._queue = deque()
        self._done = 0
        self._depths = Counter()  # of contexts, by thread: a callback from compiled code loses a threading.local

    def _kept(self, thing):
        self._handles[handle := next(self._numbers)] = thing
        return handle

    def _later(self, work, *args):
        assert self._depths[threading.get_ident()], "no context is current"
        self._queue.append(partial(work, *args))

    def _bytes(self, pointer, nbytes):
        start = max(start for start in list(self._memory) if start <= pointer)
        assert pointer + nbytes <= start + self._memory[start].size, "a copy outside an allocation"
        return self._memory[start][pointer - start :][:nbytes]

    def _launch(self, function, blocks, threads, shared_bytes, extra, parameters=0):
        """The arguments are copied now."""
        source = self._handles[int(function)]
        if parameters:
            addresses = (ctypes.c_size_t * len(source.parameters)).from_address(parameters)
            assert [address - addresses[0] for address in addresses] == list(source.parameters.values())
            arguments = ctypes.string_at(addresses[0], source.argument_bytes)
        else:
            _, address, _, size, _ = (ctypes.c_size_t * 5).from_address(extra)
            arguments = ctypes.string_at(address, ctypes.c_size_t.from_address(size).value)
        return partial(self._run, source, blocks, threads, shared_bytes, arguments)

    def _run(self, *launch):
        Machine(*launch, list(self._memory.values()), []).run()

    def _node(self, node):
        return self._launch(
            node.func, node.gridDimX, node.blockDimX, node.sharedMemBytes, node.extra, node.kernelParams
        )

    def cuDeviceGetAttribute(self, attribute, card):
        return _ATTRIBUTES[attribute.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuCtxPushCurrent(self, context):
        self._depths[threading.get_ident()] += 1

    def cuCtxPopCurrent(self):
        self._depths[threading.get_ident()] -= 1

    def cuCtxGetCurrent(self):
        return min(self._depths[threading.get_ident()], 1)

    def cuCtxSynchronize(self, *stream):
        while self._queue:
            self._run_next()

    cuStreamSynchronize = cuCtxSynchronize

    def _run_next(self):
        self._done += 1
        gc.disable()  # a finaliser that synchronises would start the next kernel in the middle of this one
        try:
            self._queue.popleft()()
        finally:
            gc.enable()

    def cuEventCreate(self, flags):
        return self._kept(0)

    cuStreamCreate = cuEventCreate

    def cuEventDestroy(self, handle):
        assert self._depths[threading.get_ident()], "no context is current"
        del self._handles[handle]

    cuStreamDestroy = cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy

    def cuEventRecord(self, event, stream):
        self._handles[event] = self._done + len(self._queue)

    def cuEventSynchronize(self, event):
        while self._done < self._handles[event]:
            self._run_next()

    def cuMemAlloc(self, nbytes):
        room = np.full(nbytes + 256, 255, np.uint8)
        block = room[-room.ctypes.data % 256 :][:nbytes]
        self._memory[block.ctypes.data] = block
        return block.ctypes.data

    def cuMemFree(self, pointer):
        self._later(self._memory.pop, pointer)

    def cuMemHostRegister(self, pointer, nbytes, flags):
        self._memory[pointer] = _at(pointer, nbytes)

    def cuPointerGetAttribute(self, quantity, pointer):
        start = max((start for start in list(self._memory) if start <= pointer), default=0)
        return start if quantity.name.endswith("START_ADDR") else start and self._memory[start].size

    def cuMemHostGetDevicePointer(self, pointer, flags):
        return pointer

    def cuMemHostUnregister(self, pointer):
        del self._memory[pointer]

    def cuMemsetD8Async(self, pointer, value, nbytes, stream):
        self._later(self._bytes(pointer, nbytes).fill, value)

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        staged = np.frombuffer(ctypes.string_at(source, nbytes), np.uint8)
        self._later(np.copyto, self._bytes(target, nbytes), staged)

    def cuMemcpyAsync(self, target, source, nbytes, stream):
        self._later(np.copyto, self._bytes(target, nbytes), self._bytes(source, nbytes))

    def cuMemcpyHtoD(self, target, source, nbytes):
        self.cuMemcpyHtoDAsync(target, source, nbytes, 0)
        self.cuCtxSynchronize()

    def cuMemcpyDtoH(self, target, source, nbytes):
        self.cuCtxSynchronize()
        ctypes.memmove(target, self._bytes(source, nbytes).ctypes.data, nbytes)

    def cuModuleLoadData(self, ptx):
        return self._kept(Source(ptx.decode()))

    def cuModuleLoadDataEx(self, ptx, *options):
        return self.cuModuleLoadData(ptx.rstrip(b"\0"))

    def cuFuncGetAttribute(self, attribute, function):
        return 1024 if attribute.name.endswith("MAX_THREADS_PER_BLOCK") else 0

    def cuModuleGetFunction(self, module, name):
        return module

    def cuTensorMapEncodeTiled(self, kind, rank, address, sizes, strides, box, *options):
        itemsize = int(kind.name.rpartition("UINT")[2]) // 8
        shape, box = ([int(size) for size in reversed(axes)] for axes in (sizes, box))
        code = np.frombuffer(tensor_map(shape, itemsize, int(strides[0]), box), np.uint8)
        return SimpleNamespace(getPtr=lambda: code.ctypes.data)

    def cuLaunchKernel(self, function, blocks, _y, _z, threads, _j, _k, shared_bytes, stream, parameters, extra):
        self._later(self._launch(function, blocks, threads, shared_bytes, extra))

    def cuLaunchKernelEx(self, config, function, parameters, extra):
        self._later(self._launch(function, config.gridDimX, config.blockDimX, config.sharedMemBytes, extra, parameters))

    def cuGraphCreate(self, flags):
        return self._kept([])

    def cuGraphAddKernelNode(self, graph, earlier, count, node):
        self._handles[graph].append(self._node(node))
        return len(self._handles[graph]) - 1

    def cuGraphInstantiate(self, graph, flags):
        return self._kept(self._handles[graph].copy())

    def cuGraphExecKernelNodeSetParams(self, graph, index, node):
        self._handles[graph][index] = self._node(node)

    def cuGetProcAddress(self, name, version, flags):
        """For functions of at most two handles."""
        count = {b"cuCtxPopCurrent": 0, b"cuGraphLaunch": 2}.get(name, 1)
        function = _NATIVE(lambda *handles: int(getattr(api, name.decode())(*handles[:count])[0]))
        return ctypes.cast(self._handles[self._kept(function)], ctypes.c_void_p).value, 0

    def cuGraphLaunch(self, graph, stream):
        for launch in self._handles[graph]:
            self._later(launch)


def install():
    """For the rest of the process, before it looks for a GPU."""
    driver = Driver()
    lock = threading.RLock()
    success = api.CUresult.CUDA_SUCCESS

    def answering(method):
        @wraps(method)
        def call(*args):
            with lock:
                answer = method(*args)
            return (success, *(() if answer is None else answer if isinstance(answer, tuple) else [answer]))

        return call

    for name, answer in _ANSWERS.items():
        setattr(api, name, lambda *_, answer=answer: (success, *answer))
    api.cuStreamQuery = lambda stream: (api.CUresult.CUDA_ERROR_NOT_READY if driver._queue else success,)
    for name in vars(Driver):
        if name.startswith("cu"):
            setattr(api, name, answering(getattr(driver, name)))
    cards.survey = lambda: cards.DriverInfo(cuda=(13, 0), cards=(cards.GpuCard("emulator", (9, 0)),))
    versions = toolchain.versions() | {"emulator": (1,)}  # which keeps its kernels apart in the disk cache
    toolchain.versions = lambda: versions
    toolchain.to_cubin = lambda ptx, capability: ptx.encode()
