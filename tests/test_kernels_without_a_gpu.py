import re

import numpy as np
import pytest
from numba import types

import numba_fem as fem
from compile_for_cards import ptx_for, require_machine_code
from element_meshes import box_of
from every_form import plan_checks, plan_networks, scattered
from every_kernel import gpu_kernel_names
from numba_fem.materials.fourier import ANISOTROPIC_FOURIER, FOURIER
from numba_fem.materials.hooke import ANISOTROPIC_HOOKE, HOOKE
from numba_fem.materials.law import MaterialPoint
from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.lang.access import load, store
from numba_fem.runtime.lang.kernel import ForEach, kinds_of, numba_type
from samples import ROOT, run_python
from stand_ins import SHARED_BYTES, Planner, name_of

pytestmark = pytest.mark.slow

PRODUCTS = {
    "patch_product.patch_product",
    "panel_product.panel_product",
    "block_product.columns_product",
    "voxel_product.column_product",
    "voxel_product.node_product",
    "block_product.rows_product",
    "block_product.run_product",
}


def test_every_kernel_is_right_in_the_simulator():
    done = run_python(ROOT / "tests/every_kernel.py", "simulator", NUMBA_ENABLE_CUDASIM="1")
    assert done.returncode == 0, done.stderr[-3000:]
    assert "every kernel gave the right answer" in done.stdout


def test_every_kernel_compiles_and_products_stay_in_registers_and_in_their_precision():
    """For sm_80, and the products also for the oldest and the newest card that this compiler knows."""
    planner, single = Planner((8, 0)), set()
    known = sorted(set(SHARED_BYTES) & set(toolchain.capabilities()))
    plan_checks(planner)
    assert {name_of(kernel) for kernel, _ in planner.forms} == gpu_kernel_names()
    for (kernel, signature), dynamic_bytes in planner.forms.items():
        # A block lists the mesh's own float64 points, which a product does not read.
        inputs = str([kind for kind in signature if not str(kind).startswith("BlockArrays")])
        is_single = "float32" in inputs and "float64" not in inputs
        is_first = name_of(kernel) in PRODUCTS - single and is_single
        codes = ptx_for(kernel, signature, {(8, 0), known[0], known[-1]} if is_first else {(8, 0)})
        for capability, ptx in codes.items():
            require_machine_code(ptx, capability, dynamic_bytes)
        ptx = codes[8, 0]
        if name_of(kernel) in PRODUCTS:
            assert ".local" not in ptx, name_of(kernel)
            assert not re.search(r"\bcall\b", ptx), name_of(kernel)
            if is_single:
                single.add(name_of(kernel))
                assert not re.search(r"\w\.f64", ptx), name_of(kernel)
    assert single == PRODUCTS


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_law_compiles_in_its_precision(dtype):
    """The checks above reach each kernel, but not each law that can be put in it."""

    def with_law(law, entries):
        def respond(item, row, out):
            H = load(out, item, entries)
            material = law.parameters(load(row, 0, 7), row)
            point = MaterialPoint(X=load(row, 1, 3), thermal_strain=row[0])
            store(out, item, law.stress(H, material, point) + law.tangent(H, material, point))

        return ForEach(respond)

    values = numba_type(kinds_of(np.ones(1, dtype)))
    for law in HOOKE, ANISOTROPIC_HOOKE, FOURIER, ANISOTROPIC_FOURIER:
        codes = ptx_for(with_law(law, 3 * law.components), (types.int64, types.UniTuple(values, 2)), [(8, 0)])
        assert (".f64" in codes[8, 0]) == (dtype == "float64")


@pytest.mark.parametrize("capability", [(6, 0), (7, 5), (12, 0)])
def test_networks_fit_the_cards_with_the_least_shared_memory(capability):
    planner = Planner(capability)
    plan_networks(planner)
    assert {name_of(kernel) for (kernel, _), nbytes in planner.forms.items() if nbytes > planner.shared_bytes} == set()
    assert max(planner.forms.values()) > planner.shared_bytes / 2


@pytest.mark.parametrize("capability", [(6, 0), (7, 5)])
def test_cells_that_share_no_node_fit_those_cards_too(capability):
    planner = Planner(capability)
    planner.runs_formulas = False
    for kind in "hex8", "wedge15", "hex20", "hex27":
        fem.matrix_free(scattered(box_of(kind, (4, 4, 4))), fem.Elastic(7, 0.3), device=planner)
    assert planner.shared_bytes / 2 < max(planner.forms.values()) <= planner.shared_bytes


def test_compiling_works_on_a_numpy_without_row_stack():
    program = (
        "import numpy; vars(numpy).pop('row_stack', None)\n"
        "from numba_fem.runtime.compiler.toolchain import to_ptx\n"
        "print('.entry' in to_ptx(lambda: None, (), (8, 0), (32,)))"
    )
    done = run_python("-c", program)
    assert done.stdout == "True\n", done.stderr


def test_bad_ptx_shows_the_assemblers_log():
    ptx = ".version 8.0\n.target sm_80\n.address_size 64\n.visible .entry broken() { nonsense; }"
    with pytest.raises(RuntimeError, match=r"(?s)broken.*nonsense"):
        toolchain.to_cubin(ptx, (8, 0))
