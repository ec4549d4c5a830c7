"""Small problems that between them launch every GPU kernel, with their answers checked.

`python tests/every_kernel.py DEVICE` runs them: `simulator` with NUMBA_ENABLE_CUDASIM=1, or `cuda` under
compute-sanitizer.
"""

import ast
import sys
from functools import partial

import numpy as np

import numba_fem as fem
from numba_fem.runtime import get_device, strided
from samples import PHYSICS, ROOT, assert_close, assert_matches, fan, far_apart, loose_cells, model, scrambled
from stand_ins import Simulator

# Kernels that no GPU runs: set-up on the host, and the CPU's side of an operation that has two forms.
CPU_ONLY = {
    "faces._is_unshared",
    "locality._morton_key",
    "validity._survey_chunk",
    "block_csr.row_product",
    "general_cpu._colour_groups",
    "general_cpu.group_product",
    "rows.fill_node",
    "vectors._dots_on_cpu",
    "voxel.strip_product",
}


def name_of(kernel):
    return f"{kernel.source.__module__.rpartition('.')[2]}.{kernel.source.__name__}"


def gpu_kernel_names():
    """Found in the source, so that a new kernel cannot go untested."""
    names = set()
    for file in (ROOT / "numba_fem").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.FunctionDef) and "ForEach" in map(ast.unparse, node.decorator_list):
                names.add(f"{file.stem}.{node.name}")
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("ForEach", "Blocks"):
                names.add(f"{file.stem}.{ast.unparse(node.args[0])}")
    return names - CPU_ONLY


def check_operator(device, make, mesh, physics, dtype="float64"):
    material, reference = model(mesh, physics)
    assert_matches(make(mesh, material, device=device, dtype=dtype), reference)


def check_solve(device, dtype):
    cube = fem.box((1, 1, 1))
    conditions = [fem.Temperature("xmin", 1), fem.Flux("xmax", 6)]
    result = fem.solve(cube, fem.Conductive(2), conditions, 1e-3, device=device, dtype=dtype)
    assert_close(result.temperature, 1 + 3 * cube.points[:, 0], 1e-3)


def check_strided_copies(device):
    layout = (5, 2, -4, 2)
    span, flat = device.upload(np.arange(8.0)), device.empty(4, np.float64)
    device.run(strided._gather, 4, span, layout, flat)
    copy = device.zeros(8, np.float64)
    device.run(strided._scatter, 4, copy, layout, flat)
    assert device.download(flat).tolist() == [5, 7, 1, 3]
    assert device.download(copy).tolist() == [0, 1, 0, 3, 0, 5, 0, 7]


def checks(device):
    operator, grid, general = (
        partial(partial, check_operator, device),
        fem.box((2, 3, 2), (1, 2, 3)),
        scrambled((2, 2, 2)),
    )
    for physics in PHYSICS:
        for dtype in ("float64", "float32"):
            yield operator(fem.matrix_free, grid, physics, dtype)
            yield operator(fem.matrix_free, general, physics, dtype)
            yield operator(fem.assemble, general, physics, dtype)
    yield operator(fem.assemble, grid, "conductive")
    yield operator(fem.matrix_free, fem.box((17, 16, 1)), "conductive")  # several tiles
    yield operator(fem.matrix_free, scrambled((7, 7, 6)), "conductive")  # several patches a block
    yield operator(fem.matrix_free, loose_cells((5, 5, 2)), "elastic")  # more nodes than a block fetches ahead
    yield operator(fem.matrix_free, far_apart((2, 1, 1)), "elastic", "float32")  # float64 points
    yield operator(fem.assemble, fan(40), "elastic")  # rows longer than shared memory holds
    yield partial(check_solve, device, "float64")
    yield partial(check_solve, device, "float32")
    yield partial(check_strided_copies, device)


if __name__ == "__main__":
    chosen = Simulator() if sys.argv[1] == "simulator" else get_device(sys.argv[1])
    for check in checks(chosen):
        check()
    if isinstance(chosen, Simulator):
        assert {name_of(kernel) for kernel in chosen.kernels} == gpu_kernel_names()
    print("every kernel gave the right answer")
