"""Turns a public call of an operation into launches, which later calls with the same shapes reuse."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.runtime.device.array import DeviceArray, address_of
from numba_fem.runtime.device.array_protocols import is_array
from numba_fem.runtime.device.base import Device, Launch, Program
from numba_fem.runtime.device.call_cache import CheckedCall, facts_of, keep
from numba_fem.runtime.device.choice import DeviceLike, get_device, gpu
from numba_fem.runtime.device.interop import Borrowed, borrowed, mark_written, overlap
from numba_fem.runtime.device.program import GpuProgram
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.lang.chunks import CHUNK_BYTES
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import Placeholder
from numba_fem.runtime.lang.reals import computed_in
from numba_nn.ops.arguments import OPERATION_PRECISIONS, checked_out, precision, precision_of, reals, result_for
from numba_nn.ops.matrix import Matrix, as_row, padded, padded_stride, prepared, stored_in, unpadded

Shape = tuple[int, ...]

_PROGRAMS_KEPT = 256
_NOTHING = np.empty(0)  # it overlaps no array


class CallPlan:
    """Collects the launches for arrays of certain shapes, dtypes and alignments."""

    def __init__(self, device: Device, dtype: np.dtype[Any], views: dict[str, Borrowed]) -> None:
        self.device = device
        self.dtype = dtype
        self.has_scratch = False
        self.shapes: dict[str, Shape] = {name: tuple(view.shape) for name, view in views.items()}
        self.launches: list[Launch] = []
        self._views = views

    def late(self, name: str) -> Placeholder:
        """Returns the placeholder for an array, whose address comes with each call."""
        return Placeholder(self._views[name].size, self._views[name].dtype, list(self._views).index(name))

    def given(self, name: str) -> Matrix:
        """Returns an array as a matrix, with its last axis as the columns."""
        *leading, columns = self.shapes[name]
        return unpadded(self.late(name), math.prod(leading), columns, _is_aligned(self._views[name]))

    def operand(self, name: str, must_be_aligned: bool = False) -> Matrix:
        """Returns an array as a matrix in the call's precision. A launch copies it first, if that is needed."""
        return prepared(self.device, self.launches, self.given(name), self.dtype, must_be_aligned, self._scratch_like)

    def flat(self, name: str) -> Matrix:
        """Returns an operand as one row, which counts as aligned if its start is."""
        view = self._views[name]
        row = as_row(self.late(name), view.size, int(_is_aligned(view)))
        return prepared(self.device, self.launches, row, self.dtype, False, self._scratch_like)

    def _scratch_like(self, like: Matrix) -> Matrix:
        self.has_scratch = True
        values = self.device.empty(like.rows * padded_stride(self.device, like.columns, self.dtype), self.dtype)
        return padded(self.device, values, like.rows, like.columns)

    def run(self, *late: Array) -> None:
        for launch in self.launches:
            launch(late)


class Operation:
    """A public operation: it checks the arrays, picks the device and the precision, and caches its programs.

    `result_shape(shapes, *options)` checks the shapes, and `launch(plan, *options)` binds the last launch. The result
    may be one of the inputs named in `in_place`. Those in `optional` may be None, and those in `indices` are integers.
    With `widens`, halves give a float32 result.
    """

    def __init__(
        self,
        result_shape: Callable[..., Shape],
        launch: Callable[..., Launch],
        in_place: tuple[str, ...] = (),
        optional: tuple[str, ...] = (),
        indices: tuple[str, ...] = (),
        widens: bool = False,
    ) -> None:
        self._result_shape = result_shape
        self._launch = launch
        self._in_place = in_place
        self._widens = widens
        self._optional = optional
        self._indices = indices
        self._programs: dict[Hashable, Program] = {}
        self._programs_lock = threading.Lock()
        self._checked_calls: dict[Hashable, CheckedCall] = {}

    def __call__(
        self, given: dict[str, Any], out: Any, dtype: DTypeLike | None, device: DeviceLike, *options: Hashable
    ) -> Any:
        """`given` always has the same names. Its first array sets the precision and the kind of result."""
        arrays = [*given.values()]
        arrays.insert(1, out)
        facts = facts_of(arrays) if dtype is None and device is None else None
        if facts is None:
            return self._check_and_run(given, out, dtype, device, options, None)
        layouts, addresses = facts
        layouts.append(options)
        key = tuple(layouts)
        if call := self._checked_calls.get(key):
            result = call.into_new(arrays[0], addresses) if out is None else call.into(out, addresses)
            if result is not None:
                return result
        return self._check_and_run(given, out, dtype, device, options, key)

    def _check_and_run(
        self, given: dict[str, Any], out: Any, dtype: DTypeLike | None, device: DeviceLike, options: Any, key: Hashable
    ) -> Any:
        """With a `key`, later calls that have it may skip the checks."""
        first, x = next(iter(given.items()))
        views = {
            name: borrowed(array, name)
            for name, array in given.items()
            if array is not None or name not in self._optional
        }
        like = views[first]
        chosen = precision_of(like.dtype) if dtype is None and is_array(x) else None
        if chosen is None:
            chosen = precision(dtype, OPERATION_PRECISIONS)
        inputs = {name: view if name in self._indices else reals(view, name, chosen) for name, view in views.items()}
        shape = self._result_shape({name: tuple(view.shape) for name, view in views.items()}, *options)
        result_type = computed_in(chosen) if self._widens else chosen
        if out is None:
            out, target = result_for(x, like, None, shape, result_type)
        else:
            target = checked_out(out, shape, result_type, _NOTHING)
            self._refuse_overlaps(views, target)
            mark_written(out)
        on = _device_for(device, views | {"out": target})
        if math.prod(shape):
            arguments = {first: inputs[first], "out": target} | inputs  # in the order of a program's
            program = self._run(on, chosen, arguments, options)
            if key:
                self._keep_call(key, program, x, arguments)
        return out

    def _keep_call(self, key: Hashable, program: Program, x: Any, views: dict[str, Any]) -> None:
        if isinstance(program, GpuProgram) and program.takes_in_place(*views.values()):
            in_place = {index for index, name in enumerate(views) if name in self._in_place}
            keep(self._checked_calls, key, CheckedCall(program, x, list(views.values()), in_place))

    def _refuse_overlaps(self, views: dict[str, Borrowed], target: Borrowed) -> None:
        for name, view in views.items():
            if overlap(view, target) and not (name in self._in_place and _layout(view) == _layout(target)):
                raise InputError(f"out overlaps {name}: the result cannot be formed in place")

    def _run(self, on: Device, dtype: np.dtype[Any], views: dict[str, Any], options: Hashable) -> Program:
        """Returns the program that it has run."""
        stored = stored_in(on, dtype)
        if stored != dtype:
            kept = "out", *self._indices
            wide = {name: view if name in kept else view.astype(stored) for name, view in views.items()}
            wide["out"] = np.empty(views["out"].shape, stored)
            program = self._run(on, stored, wide, options)
            with np.errstate(over="ignore"):  # as on a GPU, an overflow gives infinity and no warning
                views["out"][...] = wide["out"]
            return program
        key = id(on), dtype, options, *[(name, v.shape, v.dtype, _is_aligned(v)) for name, v in views.items()]
        program = self._programs.get(key) or self._build_program(key, CallPlan(on, dtype, views), options)
        program(*views.values())
        return program

    def _build_program(self, key: Hashable, plan: CallPlan, options: Any) -> Program:
        """Builds a program. One that needs scratch is not cached, so its arrays return to the pool in stream order."""
        plan.launches.append(self._launch(plan, *options))
        if plan.has_scratch:
            return plan.device.adapted(plan.run)
        program = plan.device.program(plan.launches)
        with self._programs_lock:
            self._programs[key] = program
            if len(self._programs) > _PROGRAMS_KEPT:
                del self._programs[next(iter(self._programs))]
        return program


def _is_aligned(view: Borrowed) -> bool:
    """Tells whether an array is 16-byte aligned on the GPU. A host array has no pointer, but its copy will be."""
    return not getattr(view, "pointer", 0) % CHUNK_BYTES


def _layout(view: Borrowed) -> tuple[Any, ...]:
    return address_of(view), tuple(view.shape), view.strides, view.dtype


def _device_for(device: DeviceLike, views: dict[str, Borrowed]) -> Device:
    on = None if device is None else get_device(device)
    for name, view in views.items():
        if isinstance(view, DeviceArray):
            on = on or gpu(view.ordinal)
            if view.ordinal != getattr(on, "ordinal", None):
                raise on.elsewhere(name, view)
    return on or get_device()
