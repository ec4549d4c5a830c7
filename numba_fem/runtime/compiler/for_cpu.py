"""Kernels to machine code for the CPU.

Each becomes a plain loop over a range of items, and one `prange` loop hands such ranges to the threads. Compiling a
`prange` loop for every kernel would add a third of a second to each.
"""

import ctypes
import hashlib
import pickle
from collections.abc import Callable, Hashable
from functools import cache
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import caching, compiler, serialize
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from numba_fem.runtime.compiler import cache as disk
from numba_fem.runtime.compiler.identity import CodeIdentity, identity, name_by_closure, signature_key
from numba_fem.runtime.compiler.shortcuts import lean, with_room
from numba_fem.runtime.lang.jit import emitted
from numba_fem.runtime.lang.kernel import ForEach, numba_type

# (first item, the item after the last, the address of a `Packed`)
Loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)

_RANGES = 512  # enough to share out evenly among any number of threads
_dispatchers: list[Any] = []  # each owns its machine code


def loop_address(kernel: ForEach, kinds: Hashable) -> int:
    """The address of a `Loop` over the kernel's items, for arguments of these kinds."""
    return _loop_address(kernel, kinds, identity(kernel.source))


@cache
def _loop_address(kernel: ForEach, kinds: Hashable, code: CodeIdentity) -> int:
    signature = numba_type(kinds)
    body = kernel.source
    unpacked = _unpacking(signature)

    def over_items(start: int, stop: int, packed: int) -> None:
        args = unpacked(packed)
        for item in range(start, stop):
            body(np.int64(item), *args)

    # Symbols come from the name, and those loaded from the cache must not meet those compiled here.
    digest = hashlib.sha256(signature_key(signature).encode()).hexdigest()[:16]
    over_items.__qualname__ = f"{body.__module__}.{code.name}.over_items_{digest}"
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": False, "_nrt": False, "error_model": "numpy"}
    result = _compiled(over_items, code.module, pipeline_class=lean(compiler.Compiler), **options)
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name))


@cache
def in_parallel() -> Callable[[int, int, int], None]:
    """A function of (the address of a `Loop`, the count of items, the address of a `Packed`)."""

    def share_out(loop: int, count: int, packed: int) -> None:
        ranges = min(count, _RANGES)
        for part in numba.prange(ranges):  # type: ignore[attr-defined, unused-ignore]
            start: Any = count * np.int64(part)
            _call(loop, start // ranges, (start + count) // ranges, packed)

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
    dispatcher._cache = _DiskCache(lambda: CodeIdentity(module, function.__qualname__))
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
def _call(loop: int, start: int, stop: int, packed: int) -> None:
    Loop(loop)(start, stop, packed)


def _unpacking(signature: Any) -> Callable[..., Any]:
    """A function from the address of a `Packed` to its arguments."""

    def emit(context: Any, builder: Any, packed: Any) -> Any:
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

    return emitted(lambda packed: (signature, emit))(lambda packed: None)


class _DiskCache(caching.NullCache):
    """Puts our cache behind a Numba dispatcher."""

    def __init__(self, identify: Callable[[], CodeIdentity]) -> None:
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
