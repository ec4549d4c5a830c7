"""How Numba types and compiles a call of a `@jitable`.

As an `overload`, each would be compiled again for every kind of caller, and on the CPU always to machine code
that nothing runs. Here it is compiled once for each machine and tuple of types.
"""

import dis
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import codegen, compiler, errors
from numba.core.registry import cpu_target
from numba.core.typing import templates

from numba_fem.runtime.compiler.identity import identity
from numba_fem.runtime.compiler.shortcuts import lean


def register(function: Callable[..., Any]) -> None:
    for target, compile_for in ("cpu", _for_cpu), ("cuda", _for_gpu):
        members = {
            "key": staticmethod(function),
            "metadata": {"target": target},
            "compile": staticmethod(compile_for),
            "outcomes": {},
        }
        template = type("Formula", (_FormulaTemplate,), members)
        templates.infer_global(function, types.Function(template))


class _FormulaTemplate(templates.AbstractTemplate):
    outcomes: dict[object, Any]  # a signature or an error, by `_code_key`

    def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        parameters = inspect.signature(self.key)
        args = templates.fold_arguments(
            parameters,
            args,
            keywords,
            normal_handler=lambda _, __, kind: kind,
            default_handler=lambda _, __, default: types.Omitted(default),
            stararg_handler=lambda _, __, kinds: types.StarArgTuple(kinds),
        )
        key = self._code_key(args)
        if key not in self.outcomes:
            try:
                result = self.compile(self.key, args)
            except errors.NumbaError as error:  # Numba tries plain integers before constants, at every call
                self.outcomes[key] = error
            else:
                result.target_context.insert_user_function(key, result.fndesc, [result.library])
                self.outcomes[key] = templates.signature(result.signature.return_type, *args).replace(pysig=parameters)
        if isinstance(self.outcomes[key], Exception):
            raise self.outcomes[key]
        return self.outcomes[key]

    def get_impl_key(self, signature: Any) -> object:
        return self._code_key(signature.args)

    def _code_key(self, args: tuple[Any, ...]) -> object:
        """A user's formula compiles again once something that it reads has changed."""
        return self.key, identity(self.key), args


class _OnlyLinked(codegen.JITCodeLibrary):
    """IR that becomes machine code only inside its callers."""

    def _finalize_final_module(self) -> None:
        self._finalized = True


def _has_loop(function: Callable[..., Any]) -> bool:
    return any(step.opcode in dis.hasjrel and step.argval <= step.offset for step in dis.get_instructions(function))


def _inlined(flags: Any) -> Any:
    flags.forceinline = True
    flags.no_compile = True
    flags.no_cpython_wrapper = True
    flags.no_cfunc_wrapper = True
    flags.error_model = "numpy"
    return flags


def _for_cpu(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    typing = cpu_target.typing_context
    target = cpu_target.target_context
    # Generating code also rewrites the IR of loops, and without that some of them run a quarter slower.
    library = None if _has_loop(function) else _OnlyLinked(target.codegen(), function.__qualname__)
    flags = _inlined(compiler.Flags())
    return compiler.compile_extra(typing, target, function, args, None, flags, {}, library, lean(compiler.Compiler))


def _for_gpu(function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    from numba.cuda import compiler, dispatcher
    from numba.cuda.descriptor import cuda_target

    typing = cuda_target.typing_context
    target = cuda_target.target_context
    flags = _inlined(compiler.CUDAFlags())
    flags.compute_capability = dispatcher.get_current_device().compute_capability
    pipeline = lean(compiler.CUDACompiler)
    convention = compiler.CUDACallConv(target)
    result = compiler.compile_extra(typing, target, function, args, None, flags, {}, None, pipeline, convention, {})
    result.library.finalize()
    return result
