"""A kernel of ours that closes over a user's function never runs stale code, from memory or from disk."""

import shutil
import sys
from types import ModuleType
from typing import NamedTuple

import numpy as np
import pytest
from numba import types

from numba_fem.runtime import get_device
from numba_fem.runtime.compiler.for_gpu import machine_code
from numba_fem.runtime.compiler.identity import identity
from numba_fem.runtime.lang.jit import divide, jitable
from samples import ROOT, run_python

# As one of our factories: it is cached by its law, and reaches the law through a formula of its own.
FACTORY = """
from functools import cache
from numba_fem.runtime.lang.jit import jitable
from numba_fem.runtime.lang.kernel import ForEach

@cache
def kernel_for(law):
    @jitable
    def at_point(x):
        return law(x)

    def fill(item, out, *x):
        out[item] = at_point(x[0])

    return ForEach(fill)
"""
IMPORTS = """
import enum, math, numba, numpy as np
from typing import NamedTuple
from numba.extending import overload, register_jitable
from numba_fem.runtime.lang.functions import sqrt
from numba_fem.runtime.lang.jit import jitable
"""
# In each, law(1.0) is the number that stands for #. `settings` is a module, with K = # and helper(x) = K x.
LAWS = {
    "a constant": "def law(x): return # * x",
    "a default": "def law(x, k=#): return k * x",
    "a global": "def law(x): return K * sqrt(x) * math.cos(0) * np.float32(1)\nK = #",
    "a closure": "def make(k):\n def law(x): return k * x\n return law\nlaw = make(#)",
    "an inner function": "K = #\ndef law(x):\n def inner(y): return K * y\n return inner(x)",
    "a later helper": "def law(x): return helper(x)\njitable(law)\n@jitable\ndef helper(x): return # * x",
    "a dispatcher": "K = #\n@numba.njit\ndef helper(x): return K * x\ndef law(x): return helper(x)",
    "recursion": "@numba.njit\ndef f(n): return # if n < 1 else f(n - 1)\ndef law(x): return f(int(x))",
    "register_jitable": "@register_jitable\ndef helper(x): return # * x\ndef law(x): return helper(x)",
    "an overload": "def stub(x): pass\n@overload(stub)\ndef _(x): return lambda x: # * x\ndef law(x): return stub(x)",
    "a module's constant": "def law(x): return settings.K * x",
    "a module's function": "def law(x): return settings.helper(x)",
    "a module passed on": "@jitable\ndef read(m): return m.K\ndef law(x): return read(settings) * x",
    "a tuple": "K = (1, (2, #))\ndef law(x): return K[1][1] * x",
    "a named tuple": "class P(NamedTuple):\n k: int\nK = P(#)\ndef law(x): return K.k * x",
    "a named tuple's class": "P = NamedTuple('P', [(n, int) for n in np.roll(list('abcd'), #).tolist()])\n"
    "def law(x): return P(0, 1, 2, 3).a * x",
    "an enum": "class E(enum.IntEnum):\n K = #\ndef law(x): return E.K.value * x",
    "the middle of an array": "K = np.zeros(5000)\nK[2500] = #\ndef law(x): return K[2500] * x",
    "a set": "def law(x): return # * x if 'a' in {'a', 'b', 'c', 'd'} else x",
}
OPAQUE = "@numba.vectorize\ndef helper(x): return # * x\ndef law(x): return helper(x)"
SETTINGS = "K = #\n@jitable\ndef helper(x): return K * x"

PROGRAM = """
import re, struct, sys, zlib
import numpy as np
from numba import types
from numba.core import event
from numba_fem.probe import kernel_for
from numba_fem.runtime import get_device
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.compiler.for_gpu import machine_code
from laws import law

compiled = []
to_ptx = toolchain.to_ptx
toolchain.to_ptx = lambda *args: compiled.append(args) or to_ptx(*args)
with event.install_recorder("numba:run_pass") as passes:
    if sys.argv[1] == "PTX":
        signature = types.int64, types.Tuple([types.float64[::1], types.float64])
        ptx = zlib.decompress(machine_code(kernel_for(law), signature, (8, 0)).zipped_ptx).decode()
        (bits,) = re.findall("0d([0-9A-F]{16})", ptx)
        print(struct.unpack(">d", bytes.fromhex(bits))[0], end=" ")
    else:
        device = get_device(sys.argv[1])
        out = device.zeros(1, "float64")
        device.run(kernel_for(law), 1, out, np.float64(1))
        print(device.download(out)[0], end=" ")
print("compiled" if passes.buffer or compiled else "loaded")
"""


def module_from(source, number, name="laws", **members):
    module = ModuleType(name)
    vars(module).update(members)
    exec(IMPORTS + source.replace("#", str(number)), vars(module))
    return module


def laws_from(source, number):
    """As a notebook's cell that is run again."""
    laws = module_from(source, number, settings=module_from(SETTINGS, number, "settings"))
    if "jitable(law)" not in source:
        jitable(laws.law)
    return laws


@pytest.fixture
def kernel_for(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_FEM_CACHE", str(tmp_path / "cache"))
    return module_from(FACTORY, 0, "numba_fem.probe").kernel_for


def value_of(kernel, device="cpu", x=np.float64(1)):  # noqa: B008
    on = get_device(device)
    out = on.zeros(1, np.float64)
    on.run(kernel, 1, out, x)
    return on.download(out)[0]


def stored(tmp_path):
    return set(tmp_path.glob("cache/*/*.kernel"))


@pytest.mark.parametrize("case", LAWS)
def test_an_edit_changes_the_identity_and_nothing_else_does(case, kernel_for):
    first, moved, edited = (
        identity(kernel_for(laws_from(source, number).law).source)
        for source, number in [(LAWS[case], 2), ("\n\n" + LAWS[case], 2), (LAWS[case], 3)]
    )
    module, _ = first
    assert module == "numba_fem.probe"
    assert first == moved != edited


@pytest.mark.parametrize("case", [case for case in LAWS if case != "a set"])  # Numba cannot compile that
def test_an_edited_law_runs_in_the_same_process(case, kernel_for, monkeypatch):
    for number in 2, 3:
        laws = laws_from(LAWS[case], number)
        monkeypatch.setitem(sys.modules, "laws", laws)  # which Numba needs, to link a recursive function
        assert value_of(kernel_for(laws.law)) == number


def test_the_identity_is_the_same_in_every_process():
    program = (
        "from runtime.test_users_code import *\nprint([identity(laws_from(source, 2).law) for source in LAWS.values()])"
    )
    here = [identity(laws_from(source, 2).law) for source in LAWS.values()]
    done = run_python("-c", program, PYTHONHASHSEED="7")
    assert done.stdout.strip() == str(here), done.stderr


@pytest.mark.parametrize("case", ["a global", "a module's function", "the middle of an array"])
def test_the_next_bind_sees_a_changed_value(case, kernel_for, device):
    def change(laws, number):
        laws.settings.K = number
        if case == "a global":
            laws.K = number
        elif case == "the middle of an array":
            laws.K[2500] = number

    laws = laws_from(LAWS[case], 1)
    kernel = kernel_for(laws.law)
    for number in 2, 3, 2:
        change(laws, number)
        assert value_of(kernel, device) == number
    assert value_of(kernel_for(laws_from(LAWS[case], 1).law), device) == 1


def test_a_gpus_code_follows_a_global_that_changes(kernel_for, tmp_path):
    laws = laws_from("def law(x): return K * x", 0)
    kernel = kernel_for(laws.law)
    signature = types.int64, types.Tuple([types.float64[::1], types.float64])
    cubins = []
    for number in 3.0, 5.0, 3.0:
        laws.K = number
        cubins.append(machine_code(kernel, signature, (8, 0)).cubin)
    assert cubins[0] == cubins[2] != cubins[1]
    assert len(stored(tmp_path)) == 2


def test_a_helper_may_be_defined_after_the_kernel_is_made(kernel_for):
    @jitable
    def law(x):
        return helper(x)

    kernel = kernel_for(law)

    @jitable
    def helper(x):
        return 4 * x

    assert value_of(kernel) == 4


def test_the_field_order_of_an_argument_is_seen(kernel_for):
    kernel = kernel_for(laws_from("def law(p): return p.mu", 0).law)
    for fields, expected in (("mu", "lam"), 1), (("lam", "mu"), 2):
        moduli = NamedTuple("Moduli", [(name, int) for name in fields])
        assert value_of(kernel, x=moduli(1, 2)) == expected


def test_a_value_with_no_stable_digest_keeps_the_kernel_off_the_disk(kernel_for, tmp_path):
    kernels = [kernel_for(laws_from(OPAQUE, number).law) for number in (2, 3)]
    assert identity(kernels[0].source) == identity(kernels[0].source) != identity(kernels[1].source)
    assert [value_of(kernel) for kernel in kernels] == [2, 3]
    assert not stored(tmp_path)


@pytest.mark.parametrize("compiled_by", ["us", "the user"])
def test_a_dispatcher_that_froze_an_old_global_keeps_the_kernel_off_the_disk(compiled_by, kernel_for, tmp_path):
    laws = laws_from(LAWS["a dispatcher"], 2)
    assert (value_of(kernel_for(laws.law)) if compiled_by == "us" else laws.helper(1.0)) == 2
    before = stored(tmp_path)
    laws.K = 3
    assert value_of(kernel_for(laws.law)) == laws.helper(1.0)
    assert stored(tmp_path) == before


def test_our_closures_tell_large_arrays_apart(kernel_for):
    scaled = module_from("def scaled(K): return jitable(lambda x: K[2500] * x)", 0, "numba_fem.probe").scaled
    tables = np.zeros((2, 5000))
    tables[:, 2500] = 2, 3
    assert [value_of(kernel_for(scaled(table))) for table in tables] == [2, 3]


def test_a_closure_of_ours_that_the_cache_could_not_tell_apart_is_refused():
    factory = module_from("def giving(value): return jitable(lambda: value)", 0, "numba_fem.probe").giving
    with pytest.raises(TypeError, match="no stable name"):
        factory(object())


def test_our_own_functions_are_known_by_name():
    assert identity(divide) == ("numba_fem.runtime.lang.jit", "divide")


@pytest.mark.parametrize("target", ["cpu", "PTX"])
def test_across_processes(target, tmp_path):
    shutil.copytree(ROOT / "numba_fem", tmp_path / "numba_fem", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "numba_fem/probe.py").write_text(FACTORY)

    def run(number, head=""):
        (tmp_path / "settings.py").write_text(head + IMPORTS + SETTINGS.replace("#", str(number)))
        (tmp_path / "laws.py").write_text(f"{head}{IMPORTS}import settings\n@jitable\n" + LAWS["a module's function"])
        done = run_python("-B", "-c", PROGRAM, target, path=tmp_path, NUMBA_FEM_CACHE=str(tmp_path / "cache"))
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    assert [run(3), run(3, head="\n\n"), run(5)] == ["3.0 compiled", "3.0 loaded", "5.0 compiled"]
