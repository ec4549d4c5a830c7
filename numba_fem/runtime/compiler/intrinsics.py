"""Functions whose calls emit LLVM IR in place, and the parts of Numba's code generator that their emitters use."""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, imputils
from numba.core.errors import TypingError as TypingError
from numba.core.typing import templates

# Takes the argument types. Gives the result's type and emit(context, builder, *values), or None if they do not fit.
Definition = Callable[..., tuple[Any, Callable[..., Any]] | None]


def register(function: Callable[..., Any], definition: Definition, patterns: Sequence[tuple[Any, ...]]) -> None:
    """Types and lowers the calls of `function` whose arguments match a pattern, on both machines."""

    def generic(self: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        found = None if keywords else definition(*args)
        return None if found is None else templates.signature(found[0], *args)

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found = definition(*signature.args)
        assert found is not None
        _, emit = found
        result = emit(context, builder, *values)
        return context.get_dummy_value() if result is None else result

    members = {"key": staticmethod(function), "generic": generic, "prefer_literal": True, "__module__": __name__}
    template = type("Emitted", (templates.AbstractTemplate,), members)
    templates.infer_global(function, types.Function(template))
    for pattern in patterns:
        extending.lower_builtin(function, *pattern)(lower)


def call_external(builder: Any, name: str, result: Any, args: Sequence[Any], is_pure: bool = False) -> Any:
    """Calls an intrinsic of LLVM, or a function of the machine's library, by its name."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    if is_pure:
        function.attributes.add("readonly")
        function.attributes.add("nounwind")
    return builder.call(function, args)


def call_formula(
    context: Any, builder: Any, function: Callable[..., Any], kinds: tuple[Any, ...], values: Sequence[Any]
) -> Any:
    """Calls a `@jitable`, which is compiled for this context's machine."""
    typing = context.typing_context
    callee = typing.resolve_value_type(function)
    signature = typing.resolve_function_type(callee, kinds, {})
    return context.get_function(callee, signature)(builder, values)


def stack_slot(builder: Any, kind: Any) -> Any:
    """A pointer to zeroed room for one value of an LLVM type."""
    return cgutils.alloca_once(builder, kind)


def copy_bytes(builder: Any, target: Any, source: Any, nbytes: Any) -> None:
    cgutils.raw_memcpy(builder, target, source, nbytes, 1)


def data_pointer(context: Any, builder: Any, array: Any, kind: Any) -> Any:
    """The address of the first item of an array, which may be a pointer already."""
    if isinstance(kind, types.CPointer):
        return array
    return context.make_array(kind)(context, builder, array).data


def with_data_pointer(context: Any, builder: Any, array: Any, kind: Any, pointer: Any) -> Any:
    """The same array, but starting at `pointer`. Its size is left as it was."""
    if isinstance(kind, types.CPointer):
        return pointer
    view = context.make_array(kind)(context, builder, array)
    view.data = pointer
    return imputils.impl_ret_borrowed(context, builder, kind, view._getvalue())
