"""Work that Numba's compilers are spared while they compile our own functions. The code that results is the same."""

import gc
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from numba.core.compiler_lock import global_compiler_lock
from numba.core.types.functions import BaseFunction

# The first fuses arithmetic on whole arrays. The second marks where variables die, for the sake of reference counts.
_UNUSED_PASSES = "NopythonRewrites", "IRLegalization"

_search: Any = BaseFunction.get_call_type
_found: dict[tuple[Any, ...], Any] = {}


@cache
def lean(base: Any) -> Any:
    """One of Numba's compilers, without the passes that a formula has no use for."""

    class Lean(base):
        def define_pipelines(self) -> Any:
            (pipeline,) = super().define_pipelines()
            has_inner = any(map(inspect.iscode, self.state.func_id.code.co_consts))
            unused = _UNUSED_PASSES if has_inner else (*_UNUSED_PASSES, "InlineClosureLikes")
            pipeline.passes = [step for step in pipeline.passes if step[0].__name__ not in unused]
            pipeline.finalize()
            return [pipeline]

        def compile_extra(self, function: Any) -> Any:
            with shortcuts():
                return super().compile_extra(function)

    return Lean


@contextmanager
def shortcuts() -> Iterator[None]:
    """Memoises Numba's type searches and pauses garbage collection. It holds the compiler's lock meanwhile."""
    functions: Any = BaseFunction
    with global_compiler_lock:
        before = functions.get_call_type
        collecting = gc.isenabled()
        try:
            functions.get_call_type = _remembered
            gc.disable()  # a compile makes millions of objects, which one collection afterwards can clear
            yield
        finally:
            functions.get_call_type = before
            if collecting:
                gc.collect(0)  # Numba's caught errors hold our callers' frames, and so their arrays
                gc.enable()


def with_room(work: Callable[[], Any]) -> Any:
    """Calls `work` with room for thousands of frames.

    Python keeps frames in blocks of 16 KB, and maps and unmaps one whenever a call crosses a block's end, which a
    compiler does all the time. A frame that is just too large for one block gets another that is half empty.
    """
    return work()


with_room.__code__ = with_room.__code__.replace(co_stacksize=1 << 16)


def _remembered(function: Any, context: Any, args: Any, keywords: Any) -> Any:
    """Numba tries dozens of templates for each `+` or `[]`, in every round of typing and again when it lowers."""
    if keywords:
        return _search(function, context, args, keywords)
    key = function, context, *args
    signature = _found.get(key)
    if signature:
        function._impl_keys[signature.args] = function.typing_key  # the other machine may have put its own there
        return signature
    signature = _search(function, context, args, keywords)
    if function.get_impl_key(signature) is function.typing_key:  # not an overload, whose code depends on its caller
        _found[key] = signature
    return signature
