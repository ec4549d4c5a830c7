"""Kernels to machine code for the CPU.

Each becomes a plain loop over a range of items, written as IR, and one `prange` loop hands such ranges to the threads.
Compiling a `prange` loop for every kernel would add a third of a second to each.
"""

import ctypes
import pickle
from collections.abc import Callable, Hashable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import caching, cgutils, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from numba_fem.runtime.compiler import cache as disk
from numba_fem.runtime.compiler import jitables, linking
from numba_fem.runtime.compiler.cache import Compiled
from numba_fem.runtime.compiler.entries import CacheEntry, fetched
from numba_fem.runtime.compiler.identity import identity, name_by_closure, signature_key
from numba_fem.runtime.compiler.intrinsics import call_external
from numba_fem.runtime.compiler.shortcuts import shortcuts, with_room
from numba_fem.runtime.lang.jit import emitted
from numba_fem.runtime.lang.kernel import ForEach, Kernel, numba_type

# (first item, the item after the last, the address of a `Packed`)
Loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

_LOOP = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 3)
_REPORT = "numba_fem_report"
_RANGES = 512  # enough to share out evenly among any number of threads
_dispatchers: list[Any] = []  # each owns its machine code


def loop_address(kernel: ForEach, kinds: Hashable) -> int:
    """The address of a `Loop` over the kernel's items, for arguments of these kinds."""
    module, name = identity(kernel.source)
    return _loop_address(kernel, kinds, module, name)


@cache
def _loop_address(kernel: ForEach, kinds: Hashable, module: str, name: str) -> int:
    entry = entry_of(kernel, numba_type(kinds))
    with global_compiler_lock:
        return linking.load(fetched(entry), _symbol(kernel, entry.module, entry.key))


def entry_of(kernel: Kernel, signature: Any) -> CacheEntry:
    module, name = identity(kernel.source)
    key = name, signature_key(signature), cpu_target.target_context.codegen().magic_tuple()
    compile = partial(_compile, kernel, signature, _symbol(kernel, module, key))
    return CacheEntry(module=module, key=key, capability=None, compile=compile)


def _symbol(kernel: Kernel, module: str, key: object) -> str:
    return f"{kernel.source.__name__}_{disk.name_of(module, key)}"


def _compile(kernel: Kernel, signature: Any, symbol: str) -> Compiled:
    with shortcuts():
        return with_room(lambda: linking.object_code(_over_items(kernel.source, signature, symbol), symbol))


def _over_items(body: Callable[..., None], signature: Any, symbol: str) -> linking.Unlinked:
    """The IR of a `Loop`: for item in range(start, stop): body(item, *unpacked)."""
    context = cpu_target.target_context
    context.refresh()
    library = linking.Unlinked(context.codegen(), symbol)
    module = library.create_ir_module(symbol)
    loop = ir.Function(module, _LOOP, symbol)
    start, stop, packed = loop.args
    builder = ir.IRBuilder(loop.append_basic_block())

    args = cgutils.unpack_tuple(builder, _unpacked(context, builder, signature, packed))
    with context.push_code_library(library), cgutils.for_range(builder, stop, start) as items:
        status = jitables.emit_call(builder, body, (types.int64, *signature), [items.index, *args])
        with builder.if_then(status.is_error, likely=False):
            call_external(builder, _REPORT, ir.VoidType(), [status.excinfoptr])
            builder.ret_void()
    builder.ret_void()
    library.add_ir_module(module)
    return library


class _Raised(ctypes.Structure):
    """The start of Numba's record of an exception."""

    _fields_ = ("pickled", ctypes.c_void_p), ("nbytes", ctypes.c_int32)


@ctypes.CFUNCTYPE(None, ctypes.POINTER(_Raised))
def _report(raised: Any) -> None:
    """Python prints what a callback raises. A kernel has no caller that could catch it."""
    kind, args, _ = pickle.loads(ctypes.string_at(raised.contents.pickled, raised.contents.nbytes))
    raise kind(*args or ())


binding.add_symbol(_REPORT, ctypes.cast(_report, ctypes.c_void_p).value)


@cache
def in_parallel() -> Callable[[int, int, int], None]:
    """A function of (the address of a `Loop`, the count of items, the address of a `Packed`)."""

    def share_out(loop: int, count: int, packed: int) -> None:
        ranges = min(count, _RANGES)
        for part in numba.prange(ranges):  # type: ignore[attr-defined, unused-ignore]
            start: Any = count * np.int64(part)
            call_loop(loop, start // ranges, (start + count) // ranges, packed)

    return _compiled(share_out, __name__, parallel=True, nogil=True, no_cfunc_wrapper=True).entry_point


def on_this_thread(function: Callable[..., None]) -> Callable[..., None]:
    """`function` compiled for the arrays of each call, and cached on disk. For work that takes microseconds.

    A call takes no lock and frees the interpreter's, so threads run side by side.
    """
    name_by_closure(function)
    options = {"nogil": True, "no_cfunc_wrapper": True, "error_model": "numpy"}
    dispatcher: Any = numba.njit(function, **options)
    dispatcher._cache = _DiskCache(lambda: identity(function))
    return dispatcher


def _compiled(function: Callable[..., None], module: str, **options: Any) -> Any:
    """Compiles a function of three integers, or loads it from the disk cache."""
    dispatcher: Any = numba.njit(function, **options)
    dispatcher._cache = _DiskCache(lambda: (module, function.__qualname__))
    signature = (types.int64,) * 3
    # With the locks in this order, a process that holds an entry's lock waits for nothing else.
    with global_compiler_lock, disk.making(*dispatcher._cache.entry(signature, dispatcher.targetctx)):
        with_room(lambda: dispatcher.compile(signature))
    _dispatchers.append(dispatcher)
    (result,) = dispatcher.overloads.values()
    return result


def _calling(*_: Any) -> Any:
    def emit(context: Any, builder: Any, loop: Any, *args: Any) -> None:
        builder.call(builder.inttoptr(loop, ir.FunctionType(ir.VoidType(), [loop.type] * 3).as_pointer()), args)

    return types.void, emit


@emitted(_calling)
def call_loop(loop: int, start: int, stop: int, packed: int) -> None:
    Loop(loop)(start, stop, packed)


def _unpacked(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
    """The tuple of arguments in the `Packed` at this address."""
    offset = 0

    def read(kind: Any) -> Any:
        nonlocal offset
        if isinstance(kind, types.BaseTuple):
            return context.make_tuple(builder, kind, [read(item) for item in kind])
        stored = context.get_value_type(kind)
        size = context.get_abi_sizeof(stored)
        start = offset + -offset % min(size, 8)
        offset = start + size
        return builder.load(builder.inttoptr(builder.add(packed, packed.type(start)), stored.as_pointer()))

    return read(signature)


class _DiskCache(caching.NullCache):
    """Puts our cache behind a Numba dispatcher."""

    def __init__(self, identify: Callable[[], tuple[str, str]]) -> None:
        """`identify` gives the module and the name of the code, as `identity` does."""
        self._identify = identify

    def entry(self, signature: Any, context: Any) -> tuple[str, object]:
        """The module and the key that name an entry."""
        module, name = self._identify()
        return module, (name, signature_key(signature), context.codegen().magic_tuple())

    def load_overload(self, signature: Any, context: Any) -> Any:
        stored = disk.read(*self.entry(signature, context))
        if stored is None:
            return None
        rtsys.initialize(context)  # all that loading needs of `context.refresh`, whose imports take a second
        return compiler.CompileResult._rebuild(context, *pickle.loads(stored))

    def save_overload(self, signature: Any, result: Any) -> None:
        if not result.library.has_dynamic_globals:
            module, key = self.entry(signature, result.target_context)
            disk.write(module, key, serialize.dumps(result._reduce()))
