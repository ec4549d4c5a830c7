"""What identifies the compiled code of a function, in the caches in memory and on disk.

A function of our own packages is identified by its name, since the disk cache keeps a digest of their whole source.
`name_by_closure` makes that name unique for each specialisation of a nested function.

A user's function is identified by a digest of its code and of all that it reads. Numba compiles globals in as
constants, and they may be defined or changed long after the function was decorated. So `identity` takes the digest
anew each time that a kernel is bound or a formula is compiled.
"""

import builtins
import dataclasses
import dis
import enum
import hashlib
import itertools
import secrets
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np
from numba import types

OUR_PACKAGES = ("numba_fem", "numba_nn")

# The disk cache knows the source or the version of each of these, so a name identifies anything in them.
_KNOWN_PACKAGES = frozenset(
    [*OUR_PACKAGES, "builtins", "cmath", "math", "operator", "_operator", "llvmlite", "numba", "numba_cuda", "numpy"]
)
_PLAIN_TYPES = (type(None), type(...), bool, int, float, complex, str, bytes, range, slice)
_REGISTRIES = ("numba.core.typing.templates", "numba.cuda.typing.templates")
_LOADS_GLOBAL = ("LOAD_GLOBAL", "LOAD_NAME")
_LOADS_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_UNBOUND = "<unbound>"
_THIS_PROCESS = secrets.token_hex(16)

# Both are keyed by `id`, and keep the object alive so that no other gets its id.
_opaque_values: dict[int, object] = {}
_frozen_digests: dict[int, tuple[object, str | None]] = {}


class CodeIdentity(NamedTuple):
    module: str  # empty if the code must not be kept on disk
    name: str


def identity(function: Callable[..., Any]) -> CodeIdentity:
    """The identity of the code that a function from `name_by_closure` would compile to now."""
    if not getattr(function, "user_code", None):
        return CodeIdentity(function.__module__, function.__qualname__)
    digest = _CodeDigest(function)
    is_storable = digest.is_stable and not _is_users(function)
    return CodeIdentity(function.__module__ if is_storable else "", f"{function.__qualname__}_{digest.text}")


def signature_key(signature: Any) -> str:
    """Numba's types as text, with the field names of named tuples, which Numba's own text leaves out."""
    if not isinstance(signature, tuple | types.BaseTuple):
        return str(signature)
    container = getattr(signature, "instance_class", None)
    label = (container.__name__, container._fields) if container else ""
    return f"{label}({', '.join(map(signature_key, signature))})"


def name_by_closure(function: Callable[..., Any]) -> None:
    """Gives each specialisation of a nested function its own name, and notes the user's code that it reaches.

    Cache keys and linker symbols both come from the name, so two closures must never share one.
    """
    if _is_users(function):
        vars(function)["user_code"] = [function]
    elif function.__closure__:
        user_code: list[object] = []
        names = [_name_of(cell.cell_contents, user_code) for cell in function.__closure__]
        if any(" at 0x" in name for name in names):
            raise TypeError(f"{function.__qualname__} captures a value with no stable name: {names}")
        function.__qualname__ += "_" + _hashed(repr(names).encode())[:16]
        vars(function)["user_code"] = user_code


def _name_of(captured: Any, user_code: list[object]) -> str:
    """Names a value that one of our functions captures, and adds the user's code in it to `user_code`."""
    if type(captured) in _PLAIN_TYPES:
        return repr(captured)
    if isinstance(captured, tuple):
        parts = (type(captured), *captured)
        return f"({', '.join(_name_of(part, user_code) for part in parts)})"
    if _is_record(captured):
        return _name_of(_members_of(captured), user_code)
    if isinstance(captured, np.ndarray) and not captured.dtype.hasobject:
        return _name_of_array(captured)
    if _is_users(captured) or _is_dispatcher(captured):
        user_code.append(captured)
        return _CodeDigest(captured).text
    if callable(captured):
        if getattr(captured, "user_code", None):
            user_code.append(captured)
        return f"{captured.__module__}.{captured.__qualname__}"
    return repr(captured)


def _name_of_array(array: Any) -> str:
    """By its bytes, since a `repr` rounds the entries and leaves most of them out."""
    return f"{array.dtype!r}{array.shape}{array.strides}{_hashed(array.tobytes())}"


def _hashed(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def _is_users(value: Any) -> bool:
    if isinstance(value, FunctionType):
        module = value.__globals__.get("__name__")  # `functools.wraps` overwrites `__module__`
    elif isinstance(value, ModuleType):
        module = value.__name__
    else:
        module = getattr(value, "__module__", None) or type(value).__module__
    return str(module).partition(".")[0] not in _KNOWN_PACKAGES


def _is_record(value: Any) -> bool:
    """Whether it is a `Formulas`."""
    return isinstance(value, ModuleType) and dataclasses.is_dataclass(value)


def _members_of(record: Any) -> tuple[object, ...]:
    return type(record).__name__, *(getattr(record, field.name) for field in dataclasses.fields(record))


def _is_dispatcher(value: Any) -> bool:
    return not isinstance(value, ModuleType) and isinstance(getattr(value, "py_func", None), FunctionType)


class _CodeDigest:
    """A digest of a value and of all that it reaches. No line number, file path or address goes into it.

    If it meets a value that it cannot describe, it is not `is_stable`: it then holds only within this process.
    """

    def __init__(self, root: object, checks_frozen: bool = True) -> None:
        self.is_stable = True
        self._checks_frozen = checks_frozen
        self._parts: list[object] = []
        self._places: dict[int, int] = {}  # of the objects met so far, by id
        self._modules: list[ModuleType] = []
        self._attribute_names: set[str] = set()
        self.reads_variables = False  # whether it reads a global or a closure's cell that is the user's to change

        self._add(root)
        self._add_module_attributes()
        self.text = _hashed(repr(self._parts).encode())

    def _add(self, value: Any) -> None:
        if type(value) in _PLAIN_TYPES or isinstance(value, np.dtype | types.Type):
            self._parts.append(repr(value))
        elif isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
            self._parts.append((type(value).__name__, _name_of_array(value)))
        elif isinstance(value, tuple):
            self._add_all(type(value), *value)
        elif isinstance(value, frozenset):  # whose order differs between processes
            self._add_all(frozenset, *sorted(value, key=repr))
        elif isinstance(value, enum.Enum):
            self._add_all(type(value), value.name, value.value)
        elif isinstance(value, CodeType):
            self._add_code(value)
        elif id(value) in self._places:  # this ends any recursion
            self._parts.append(("again", self._places[id(value)]))
        else:
            self._places[id(value)] = len(self._places)
            self._add_object(value)

    def _add_all(self, *values: object) -> None:
        self._parts.append(len(values))
        for value in values:
            self._add(value)

    def _add_object(self, value: Any) -> None:
        if type(value) is list:
            self._add_all(list, *value)
        elif type(value) is dict:
            self._add_all(dict, *value.items())
        elif _is_record(value):
            self._add_all(*_members_of(value))
        elif _is_dispatcher(value):
            self._add_dispatcher(value)
        elif not _is_users(value):
            self._add_known(value)
        elif isinstance(value, FunctionType):
            self._add_function(value)
        elif isinstance(value, ModuleType):
            self._parts.append("module")
            self._modules.append(value)
        elif isinstance(value, enum.EnumType):
            self._add_all(value.__name__, issubclass(value, int), *value.__members__.items())
        elif isinstance(value, type) and issubclass(value, tuple) and hasattr(value, "_fields"):
            self._add_all(value.__name__, value._fields, *getattr(value, "_field_defaults", {}).items())
        else:
            self._add_opaque(value)

    def _add_known(self, value: Any) -> None:
        """Something from our packages, or from one whose version the cache knows."""
        if isinstance(value, ModuleType):
            self._parts.append(value.__name__)
        elif isinstance(value, FunctionType) and hasattr(value, "user_code"):
            self._parts.append((value.__module__, value.__qualname__))
            self._attribute_names |= _attributes_in(value.__code__)
            self._add_all(*value.user_code)
        elif name := _importable_name(value):
            self._parts.append(name)
        else:
            self._add_opaque(value)

    def _add_opaque(self, value: object) -> None:
        _opaque_values[id(value)] = value
        self._parts.append((_THIS_PROCESS, id(value)))
        self.is_stable = False

    def _add_code(self, code: CodeType) -> None:
        arguments = code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount, code.co_flags
        names = code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars
        self._parts.append((code.co_code, code.co_exceptiontable, arguments, names))
        self._add_all(*code.co_consts)

    def _add_function(self, function: FunctionType) -> None:
        self._attribute_names |= _attributes_in(function.__code__)
        keyword_defaults = tuple((function.__kwdefaults__ or {}).items())
        self._add_all(function.__code__, function.__defaults__, keyword_defaults)

        for value in _variables_of(function):
            self.reads_variables |= _is_users(value) or not (callable(value) or isinstance(value, ModuleType))
            self._add(value)
        if _names_in(function.__code__, ("IMPORT_NAME",)):
            self._add_opaque(function)
        if not hasattr(function, "user_code"):  # not a `@jitable`, so Numba may compile something else in its place
            self._add_overloads(function)

    def _add_overloads(self, function: FunctionType) -> None:
        templates = list(_templates_for(function))
        for template in templates:
            overload = getattr(template, "_overload_func", None)
            if overload is None:
                self._add_opaque(function)
            elif _is_users(overload):  # else it is `register_jitable`'s, which gives the function itself
                self._add(overload)
            self._add(getattr(template, "_jit_options", None))
        if templates:
            self._check_frozen(function, is_compiled=any(getattr(each, "_impl_cache", None) for each in templates))

    def _add_dispatcher(self, dispatcher: Any) -> None:
        options = tuple(sorted(getattr(dispatcher, "targetoptions", {}).items()))
        is_eager = not getattr(dispatcher, "_can_compile", True)
        signatures = str(list(dispatcher.overloads)) if is_eager else None
        self._add_all(dispatcher.py_func, options, getattr(dispatcher, "locals", None), signatures)

        has_own_cache = getattr(getattr(dispatcher, "_cache", None), "cache_path", None) is not None
        self._check_frozen(dispatcher, is_compiled=has_own_cache or bool(getattr(dispatcher, "overloads", None)))

    def _check_frozen(self, function: object, is_compiled: bool) -> None:
        """Numba compiles a dispatcher or an overload once, with its globals as they were then.

        If those may differ from today's, its code does not match our digest, and must not reach the disk.
        """
        if not self._checks_frozen:
            return
        now = _CodeDigest(function, checks_frozen=False)
        is_unknown = is_compiled and now.reads_variables
        _, at_first = _frozen_digests.setdefault(id(function), (function, None if is_unknown else now.text))
        if at_first != now.text:
            _frozen_digests[id(function)] = function, None
            self._add_opaque(function)

    def _add_module_attributes(self) -> None:
        """Adds each attribute of a user's module that any of the code names, since a module can be passed around."""
        done: set[tuple[int, str]] = set()
        while True:  # an attribute may bring in further modules and names
            pending = set(itertools.product(range(len(self._modules)), self._attribute_names)) - done
            if not pending:
                return
            done |= pending
            for index, name in sorted(pending):
                if hasattr(self._modules[index], name):
                    self.reads_variables = True
                    self._add_all(index, name, getattr(self._modules[index], name))


@lru_cache(maxsize=1024)
def _names_in(code: CodeType, opnames: tuple[str, ...]) -> frozenset[str]:
    """The names that these instructions use in a function, its inner functions included."""
    steps = dis.get_instructions(code)
    names = frozenset(step.argval for step in steps if step.opname in opnames and isinstance(step.argval, str))
    return names.union(*(_names_in(inner, opnames) for inner in code.co_consts if isinstance(inner, CodeType)))


def _attributes_in(code: CodeType) -> frozenset[str]:
    has_getattr = "getattr" in _names_in(code, _LOADS_GLOBAL)
    return _names_in(code, (*_LOADS_ATTRIBUTE, "LOAD_CONST") if has_getattr else _LOADS_ATTRIBUTE)


def _variables_of(function: FunctionType) -> Iterator[object]:
    """The values of the globals that it reads, then those of its closure."""
    for name in sorted(_names_in(function.__code__, _LOADS_GLOBAL)):
        yield function.__globals__.get(name, getattr(builtins, name, _UNBOUND))
    for cell in function.__closure__ or ():
        value: object = _UNBOUND
        with suppress(ValueError):  # the cell is still empty
            value = cell.cell_contents
        yield value


def _importable_name(value: Any) -> str | None:
    """The dotted name under which its module has this very object."""
    module = getattr(value, "__module__", None) or type(value).__module__
    name = getattr(value, "__name__", "")
    return f"{module}.{name}" if getattr(sys.modules.get(module), name, None) is value else None


def _templates_for(function: FunctionType) -> Iterator[Any]:
    """How Numba and numba-cuda type the calls of a function that has been registered with them."""
    for module in filter(None, map(sys.modules.get, _REGISTRIES)):
        for value, kind in module.builtin_registry.globals:
            if value is function:
                yield from getattr(kind, "templates", [kind])
