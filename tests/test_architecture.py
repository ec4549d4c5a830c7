import ast
import graphlib
from collections import Counter

import pytest

from samples import ROOT, run_python

FLOORS = {
    "runtime": 0,
    **dict.fromkeys(["elements", "materials", "formats", "plot"], 1),
    **dict.fromkeys(["mesh", "linalg"], 2),
    "dofs": 3,
    **dict.fromkeys(["assembly", "parallel"], 4),
    **dict.fromkeys(["solvers", "generators"], 5),
    "analysis": 6,
    **dict.fromkeys(["deck", "torch"], 7),
    "cli": 8,
}
PACKAGES = "numba_fem", "numba_nn"


def syntax(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            yield file, node


def imports(folder):
    """All of them: also those inside functions, and those for type checking."""
    for file, node in syntax(folder):
        if isinstance(node, ast.Import):
            yield from ((file, alias.name.split(".")) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{file} has a relative import"
            yield from ((file, [*node.module.split("."), alias.name]) for alias in node.names)


def file_of(name):
    """The file that has the module, or the member of a module, with this dotted name."""
    candidates = (ROOT.joinpath(*parts, *end) for parts in (name, name[:-1]) for end in ((), ("__init__",)))
    return next(file for path in candidates if (file := path.with_suffix(".py")).is_file())


def test_a_folder_imports_only_from_lower_floors():
    folders = [path.parent.name for path in (ROOT / "numba_fem").glob("*/__init__.py")]
    assert "runtime" in folders
    upwards = [
        f"{file.relative_to(ROOT)} imports {'.'.join(name)}"
        for folder in folders
        for file, name in imports(f"numba_fem/{folder}")
        if name[0] == "numba_fem" and name[1] != folder and FLOORS[name[1]] >= FLOORS[folder]
    ]
    assert upwards == []


def test_no_files_import_each_other_in_a_circle():
    order = graphlib.TopologicalSorter()
    for package in PACKAGES:
        for file, name in imports(package):
            if name[0] in PACKAGES:
                order.add(str(file.relative_to(ROOT)), str(file_of(name).relative_to(ROOT)))
    assert len(list(order.static_order())) > 300  # a circle raises CycleError, which lists it


def test_a_class_name_has_one_meaning():
    nodes = (node for package in PACKAGES for _, node in syntax(package))
    names = Counter(node.name.lstrip("_") for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_numba_nn_uses_only_the_runtime():
    assert [name for _, name in imports("numba_nn") if name[0] == "numba_fem" and name[1:2] != ["runtime"]] == []
    assert [name for _, name in imports("numba_fem") if name[0] == "numba_nn"] == []


def test_only_the_runtime_imports_cuda_or_llvm():
    for file, name in [*imports("numba_fem"), *imports("numba_nn")]:
        if name[0] in ("cuda", "llvmlite", "numba_cuda") or name[:2] == ["numba", "cuda"]:
            assert file.is_relative_to(ROOT / "numba_fem/runtime"), file


def test_only_parallel_imports_mpi():
    assert {file.parent.name for file, name in imports("numba_fem") if name[0] == "mpi4py"} == {"parallel"}


def test_references_use_only_numpy_and_scipy():
    assert {name[0] for _, name in imports("tests/reference")} <= {"numpy", "scipy", "itertools", "reference"}


def test_importing_starts_no_driver_and_loads_no_heavy_package_that_may_not_be_needed():
    done = run_python(
        "-c",
        "import ctypes, sys, numba_fem, numba_nn\n"
        "print({'numba.cuda', 'bs4', 'meshio', 'matplotlib', 'mpi4py', 'torch', 'cupy', 'pyvista', 'scipy.sparse'}"
        " & set(sys.modules))\n"
        "from contextlib import suppress\n"
        "started = False\n"
        "with suppress(OSError):\n"
        "    started = ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0\n"
        "print(started)",
    )
    assert done.stdout.split() == ["set()", "False"], done.stderr


@pytest.mark.parametrize("before", ["", "gc.disable()", "gc.freeze()"])
def test_importing_leaves_the_garbage_collector_as_it_was(before):
    state = "print(gc.isenabled(), gc.get_freeze_count() > 1000)"
    done = run_python("-c", f"import gc\n{before}\n{state}\nimport numba_fem\n{state}")
    was, now = done.stdout.splitlines()
    assert now == was
