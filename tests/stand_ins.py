"""Devices that take the GPU's side of every choice on a machine that has none."""

import os
import sys
from ctypes import string_at
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from emulator.hopper import tensor_map
from emulator.machine import Machine
from emulator.source import Source
from numba_fem.runtime.compiler import cache as disk
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.device.cpu import Cpu
from numba_fem.runtime.device.packing import Packed
from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, Placeholder, flattened, kinds_of, numba_type

# Kernels that no GPU runs: set-up on the host, and the CPU's side of an operation that has two forms.
# The modules whose kernels take long to compile, and whose results no set-up depends on.
_FORMULAS = "numba_nn", *(f"numba_fem.assembly.{name}" for name in ("kernels.rows", "kernels.internal", "recovery"))
# The most that a block may have, by compute capability.
SHARED_BYTES = {
    (6, 0): 48 << 10,
    (7, 0): 96 << 10,
    (7, 5): 64 << 10,
    (8, 0): 163 << 10,
    (8, 6): 99 << 10,
    (9, 0): 227 << 10,
    (12, 0): 99 << 10,
}


def name_of(kernel):
    return f"{kernel.source.__module__.rpartition('.')[2]}.{kernel.source.__name__}"


class StandIn(Cpu):
    tensor_map = staticmethod(tensor_map)

    def __init__(self):
        self.takes_cpu_forms = False  # then every kernel can run, and quickly, as a whole multigrid set-up needs

    def pick(self, cpu, gpu):
        is_batch = isinstance(gpu, int) and gpu > cpu
        return cpu if self.takes_cpu_forms or is_batch else gpu

    def empty(self, size, dtype):
        """Poisoned, so that an entry that no kernel writes shows."""
        return np.full(size, np.nan if np.dtype(dtype).kind == "f" else 77, dtype)


class Simulator(StandIn):
    """Runs each `@cuda.jit` kernel in Numba's simulator. Needs NUMBA_ENABLE_CUDASIM=1 before Numba is imported."""

    name = "simulator"

    def __init__(self):
        from numba.cuda.simulator.kernelapi import FakeCUDAShared

        super().__init__()
        self.launched = set()  # the kernels' names
        dynamic = FakeCUDAShared.array

        def one_array_a_block(shared, shape, dtype):
            """The simulator's own lets two threads that ask at once each get an array of their own."""
            if shape == 0:
                return dynamic(shared, shape, dtype)
            return shared._allocations.setdefault(sys._getframe(1).f_lineno, self.empty(shape, dtype))

        FakeCUDAShared.array = one_array_a_block
        # Its threads take turns with the interpreter lock, and passing that between cores takes most of the time.
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})

    def bind(self, kernel, count, *args, shared_bytes=0):
        if isinstance(kernel, CpuForEach):
            return super().bind(kernel, count, *args)
        wanted = [arg for arg in args if isinstance(arg, Placeholder)]

        def launch(late=()):
            is_known = name_of(kernel) in self.launched
            self.launched.add(name_of(kernel))
            late = [late[n if one.which is None else one.which] for n, one in enumerate(wanted)]
            late = (x.reshape(-1)[one.start :] for x, one in zip(late, wanted, strict=True))
            given = tuple([next(late) if isinstance(arg, Placeholder) else arg for arg in args])
            # Starting the threads would take a hundred times as long as their work, and one launch tests the wrapper.
            if self.takes_cpu_forms or (is_known and not isinstance(kernel, Blocks)):
                for item in range(count):
                    kernel.source(item, *given)
                return
            # A Python thread stands for each GPU thread, so a ForEach gets blocks of at most 8.
            blocks, threads, arguments = kernel.configure(count, given, count // 28 + 1)
            kernel.on_gpu[blocks, threads, 0, shared_bytes](*arguments)

        return launch


class Planner(StandIn):
    """Notes the forms of kernels that a card is given. Those with a CPU form also run, so set-up gets its sizes."""

    name, multiprocessors = "planner", 4

    def __init__(self, capability):
        super().__init__()
        self.capability, self.shared_bytes = capability, SHARED_BYTES[capability]
        self.forms = {}  # by (kernel, signature): the most dynamic shared memory that it asks for
        self.runs_formulas = True  # else only the kernels that count and sort, which spares compiling the others

    def pick(self, cpu, gpu):
        return super().pick(cpu, gpu) if self.runs_formulas else gpu

    def bind(self, kernel, count, *args, shared_bytes=0):
        if not isinstance(kernel, CpuForEach):
            _, _, arguments = kernel.configure(count, args)
            form = kernel, tuple(numba_type(kinds_of(arg)) for arg in arguments)
            self.forms[form] = max(shared_bytes, self.forms.get(form, 0))
        runs = self.runs_formulas or not kernel.source.__module__.startswith(_FORMULAS)
        return super().bind(kernel, count, *args) if runs and not isinstance(kernel, Blocks) else lambda late=(): None


@cache
def compiled(kernel, kinds, capability):
    """PTX that assembles. The test processes share it through the disk cache."""
    signature, module = tuple(map(numba_type, kinds)), kernel.source.__module__
    key = "PTX", kernel.source.__qualname__, str(signature), kernel.bounds, capability, toolchain.versions()
    ptx = (disk.read(module, key) or b"").decode()
    if not ptx:
        ptx = toolchain.to_ptx(kernel.on_gpu.py_func, signature, capability, kernel.bounds)
        assert toolchain.to_cubin(ptx, capability).startswith(b"\x7fELF")
        disk.write(module, key, ptx.encode())
    return ptx, Source(ptx)


class Emulator(StandIn):
    """Compiles each kernel for a card, and runs its PTX. With few multiprocessors, small problems get large tiles."""

    name = "emulator"

    def __init__(self, capability=(8, 0), multiprocessors=4):
        super().__init__()
        self.capability, self.multiprocessors = capability, multiprocessors
        self.shared_bytes = (99 if capability >= (8, 0) else 64) << 10  # the least of any such card
        self.launched = []  # each launch's kernel and PTX
        self._allocated = WeakValueDictionary()  # a cooperative kernel finds its arrays in a table
        self._unsettled = []  # the arrays that kernels have written since the last graph began

    def pick(self, cpu, gpu):
        return gpu

    def upload(self, array):
        """Aligned, as a GPU's copy of a host array is."""
        return self._noted(super().upload(array if array.ctypes.data % 16 == 0 else array.copy()))

    def empty(self, size, dtype):
        return self._noted(super().empty(size, dtype))

    def _noted(self, array):
        self._allocated[id(array)] = array
        return array

    def bind(self, kernel, count, *args, shared_bytes=0):
        blocks, threads, args = kernel.configure(count, args, self.multiprocessors)
        (ptx, source), packed = compiled(kernel, tuple(map(kinds_of, args)), self.capability), Packed(args)
        assert shared_bytes <= self.shared_bytes and blocks > 0

        def launch(late=()):
            self.launched.append((kernel, ptx))
            packed.supply(late)
            arrays = [
                late[arg.which][arg.start :][: arg.size] if isinstance(arg, Placeholder) else arg
                for arg in flattened(args)
                if isinstance(arg, Placeholder | np.ndarray)
            ]
            arrays = [*self._allocated.values(), *arrays] if kernel.cooperative else arrays
            arguments = string_at(packed.address, packed.nbytes)
            machine = Machine(source, blocks, threads, shared_bytes, arguments, arrays, self._unsettled)
            machine.run()
            self._unsettled += machine.spaces["global"].written.values()

        return launch

    def capture(self, work):
        def replay():
            self._unsettled.clear()
            work()

        return replay


def emulated_hopper(multiprocessors=4):
    """With all its shared memory, which its own kernels need."""
    card = Emulator((9, 0), multiprocessors)
    card.shared_bytes = SHARED_BYTES[9, 0]
    return card
