"""Writes numba_fem/usual_kernels.jsonl, from which kernels are compiled ahead: `make usual-kernels`. It needs no GPU.

It runs each of usual_jobs.py, notes the kernels that are bound, and traces each back to the calls of cached functions
that made it. runtime/compiler/forecast.py describes the result.
"""

import dataclasses
import functools
import json
import math
import sys
import tempfile
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from unittest.mock import patch

import numpy as np

_PLAIN = type(None), bool, int, float, str
_calls = []  # of cached functions: (function, args, keywords, result)
_depth = 0  # of such calls


class Lanes(int):
    """A result of `lane_count`, which differs between machines. A recipe has the call in its place."""


class _Failed(BaseException):
    """Ends a job at its first failed solve, before it can try another method."""


def _tracing(function, cache=functools.cache):
    cached = cache(function)
    if not getattr(function, "__module__", "").startswith("numba_fem"):
        return cached
    seen = set()

    @functools.wraps(cached)
    def traced(*args, **keywords):
        global _depth
        _depth += 1
        try:
            result = cached(*(int(arg) if type(arg) is Lanes else arg for arg in args), **keywords)
        finally:
            _depth -= 1
        if id(result) not in seen:
            seen.add(id(result))
            _calls.append((function, args, keywords, result))
        return result

    traced.cache_info = cached.cache_info
    return traced


def _tracing_lanes(lane_count):
    def traced(dtype):
        lanes = Lanes(lane_count(dtype))
        lanes.recipe = {name_of(lane_count): [np.dtype(dtype).name]}
        return int(lanes) if _depth else lanes

    return traced


def name_of(named):
    return f"{named.__module__}:{named.__qualname__}"


def _is_plain(key):
    return all(map(_is_plain, key)) if type(key) is tuple else type(key) in _PLAIN


def _members(value):
    """Those that a recipe can reach, each with the function and the key that do so."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [("builtins:getattr", field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    items = enumerate(value) if isinstance(value, tuple) else value.items() if isinstance(value, dict) else ()
    return [("operator:getitem", key, item) for key, item in items if _is_plain(key)]


class Recipes:
    """For the library's globals, the results of its cached functions so far, and the members of both."""

    def __init__(self):
        self._known = {}  # by id
        modules = sorted((name, module) for name, module in sys.modules.items() if name.startswith("numba_fem."))
        for module_name, module in modules:
            for name, value in vars(module).items():
                is_elsewhere = isinstance(value, FunctionType | type) and "<" not in value.__qualname__
                self._add(value, {name_of(value) if is_elsewhere else f"{module_name}:{name}": None}, depth=0)
        for module_name, module in modules:
            for name, value in vars(module).items():
                if not name.startswith("__"):
                    self._add(value, {f"{module_name}:{name}": None})
        for function, args, keywords, result in _calls:
            with suppress(LookupError):
                self._add(result, self._call(function, args, keywords))

    def _add(self, value, recipe, depth=2):
        recipe = self._known.setdefault(id(value), recipe)
        for getter, key, member in _members(value) if depth else ():
            self._add(member, {getter: [recipe, key]}, depth - 1)

    def _call(self, function, args, keywords):
        return {name_of(function): [self.of(arg) for arg in args]} | {k: self.of(v) for k, v in keywords.items()}

    def of(self, value):
        if type(value) is Lanes:
            return value.recipe
        if type(value) in _PLAIN:
            return value
        if type(value) is tuple:
            return [self.of(item) for item in value]
        if isinstance(value, np.dtype):
            return {"numpy:dtype": [value.name]}
        if isinstance(value, np.generic):
            return {name_of(type(value)): [value.item()]}
        if isinstance(value, type):
            return {name_of(value): None}
        if isinstance(value, tuple):
            return self._call(type(value), value, {})
        if id(value) in self._known:
            return self._known[id(value)]
        if dataclasses.is_dataclass(value):
            return self._call(type(value), (), {name: member for _, name, member in _members(value)})
        raise LookupError(f"no global and no cached function gives {value!r}")


def written_kinds(kinds):
    if not isinstance(kinds, tuple):
        return np.dtype(kinds).name
    container, content = kinds
    if isinstance(content, np.dtype):
        return f"{content.name}[]"
    items = [written_kinds(item) for item in content]
    return items if container is tuple else {name_of(container): items}


@functools.cache
def size_of(function):
    """Its bytecode, with that of the formulas which it names. Those of an unrolled loop count for each turn."""
    code = function.__code__
    named = [cell.cell_contents for cell in function.__closure__ or ()]
    named += [function.__globals__.get(name) for name in code.co_names]
    for value in named:  # the list grows
        named += [member for _, key, member in _members(value) if key in code.co_names]
    formulas = [each for each in named if isinstance(each, FunctionType) and each is not function]
    return len(code.co_code) + sum(size_of(each) for each in formulas if each.__module__.startswith("numba_fem"))


def kernels_of(job):
    """For the job on a CPU and on a GPU: each kernel's machine, the kernel, and the kinds of its arguments."""
    from numba_fem.runtime.device.cpu import CPU, Cpu
    from numba_fem.runtime.errors import ConvergenceError
    from numba_fem.runtime.lang.kernel import Blocks, CpuForEach, kinds_of
    from stand_ins import SHARED_BYTES

    class Noting(Cpu):
        def bind(self, kernel, count, *args, shared_bytes=0):
            on_gpu = "gpu", kernel, kinds_of(kernel.configure(count, args)[2])
            on_cpu = "cpu", kernel, kinds_of(args)
            bound[on_cpu if self is host or isinstance(kernel, CpuForEach) else on_gpu] = on_cpu
            return (lambda late=(): None) if isinstance(kernel, Blocks) else super().bind(kernel, count, *args)

    class NotingGpu(Noting):
        """It takes a GPU's side of each choice, but cannot run cooperating threads, so its solves fail."""

        name, capability, multiprocessors, shared_bytes = "noting", (9, 0), 132, SHARED_BYTES[9, 0]

        def pick(self, cpu, gpu):
            return gpu

    class NotingResults(Noting):
        """It solves as a CPU does, and takes a GPU's side of the choices that a result makes afterwards."""

        def pick(self, cpu, gpu):
            return gpu if sys._getframe(1).f_globals["__name__"].endswith((".sorting", ".stress")) else cpu

    host = Noting()
    with tempfile.TemporaryDirectory() as folder, patch.object(CPU, "bind", host.bind):
        bound = {}
        job(Noting(), Path(folder))
        on_cpu, bound = bound, {}
        job(NotingResults(), Path(folder))
        whole, bound = bound, {}
        with suppress(Exception, _Failed), patch.object(ConvergenceError, "__init__", side_effect=_Failed):
            job(NotingGpu(), Path(folder))
    # What follows the failed solve is taken from the run that went to the end.
    reached = max(index for index, form in enumerate(whole) if form in bound)
    return {"cpu": list(on_cpu.values()), "gpu": [*bound, *list(whole)[reached:]]}


def main():
    functools.cache = _tracing
    from numba_fem.runtime.lang import lanes

    lanes.lane_count = _tracing_lanes(lanes.lane_count)
    from numba_fem.runtime.compiler.forecast import USUAL_KERNELS
    from usual_jobs import JOBS, WEIGHTS

    weights = {}
    jobs_of = defaultdict(set)
    for name, job in JOBS.items():
        with warnings.catch_warnings(action="ignore"):
            found = kernels_of(job)
        for machine, forms in found.items():
            print(f"{machine} {name}: {len(set(forms))} kernels", flush=True)
            weights[f"{machine} {name}"] = WEIGHTS[job]
            for form in forms:
                jobs_of[form].add(f"{machine} {name}")

    recipes = Recipes()
    rows = []
    for (machine, kernel, kinds), jobs in jobs_of.items():
        try:
            made = {"recipe": recipes.of(kernel), "kinds": written_kinds(kinds)}
        except LookupError as error:
            print(f"left out {name_of(kernel.source)}: {error}")
        else:
            rows.append({"machine": machine, **made, "size": math.isqrt(size_of(kernel.source)), "jobs": sorted(jobs)})
    lines = [json.dumps(weights), *sorted(json.dumps(row, separators=(",", ":")) for row in rows)]
    USUAL_KERNELS.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
