import re
from contextlib import suppress

import numpy as np
import pytest

import numba_fem as fem
from every_kernel import checks, gpu_kernel_names, multigrid_checks
from numba_fem.elements.laws import LAWS, ROW
from numba_fem.runtime import toolchain
from numba_fem.runtime.access import load, store
from numba_fem.runtime.kernel import ForEach
from samples import ROOT, run_python
from stand_ins import Compiler, name_of

PRODUCTS = {"general_gpu.patch_product", "voxel.column_product", "sparse.rows_product"}


def test_every_kernel_is_right_in_the_simulator():
    done = run_python(ROOT / "tests/every_kernel.py", "simulator", NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stderr[-3000:]
    assert "every kernel gave the right answer" in done.stdout


def test_every_kernel_compiles_and_products_stay_in_registers_and_in_their_precision():
    compiler = Compiler((8, 0))
    for check in checks(compiler):
        with suppress(AssertionError, fem.ConvergenceError):  # kernels with no CPU form are compiled but not run
            check()
    compiler.takes_cpu_forms = True
    for check in multigrid_checks(compiler):
        check()
    assert {name_of(kernel) for kernel in compiler.kernels} == gpu_kernel_names()
    single = set()
    for (kernel, signature), ptx in compiler.ptx.items():
        assert toolchain.to_cubin(ptx, compiler.capability).startswith(b"\x7fELF")
        if name_of(kernel) in PRODUCTS:
            assert ".local" not in ptx, name_of(kernel)
            assert not re.search(r"\bcall\b", ptx), name_of(kernel)
            if "float32" in str(signature) and "float64" not in str(signature):
                single.add(name_of(kernel))
                assert ".f64" not in ptx, name_of(kernel)
    assert single == PRODUCTS


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_law_compiles_in_its_precision(dtype):
    """The checks above reach each kernel, but not each law that can be put in it."""

    def with_law(law, entries):
        def respond(item, row, out):
            gradient = load(out, item, entries)
            store(out, item, law(gradient, row[0], (row[1], row[2], row), load(row, 1, 3)))

        return ForEach(respond)

    compiler, values = Compiler((8, 0)), np.ones(ROW, dtype)
    for (components, _), law in LAWS.items():
        compiler.bind(with_law(law, 3 * components), 1, values, values)
    assert len(compiler.ptx) == len(LAWS)
    assert all((".f64" in ptx) == (dtype == "float64") for ptx in compiler.ptx.values())


def test_compiling_works_on_a_numpy_without_row_stack():
    program = (
        "import numpy; vars(numpy).pop('row_stack', None)\n"
        "from stand_ins import Compiler\n"
        "from numba_fem.linalg.vectors import converted\n"
        "print(converted(Compiler((8, 0)), numpy.zeros(2), 'f4'))"
    )
    done = run_python("-c", program)
    assert done.stdout == "[0. 0.]\n", done.stderr


def test_bad_ptx_shows_the_assemblers_log():
    ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry broken() { nonsense; }"
    with pytest.raises(RuntimeError, match=r"(?s)broken.*nonsense"):
        toolchain.to_cubin(ptx, (8, 0))
