import ast

from samples import ROOT, run_python

FLOORS = {"runtime": 0, "elements": 1, "linalg": 2, "mesh": 2, "assembly": 3, "parallel": 3, "analysis": 4, "deck": 5}


def imports(folder):
    for file in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name.split(".")) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{file} has a relative import"
                yield from ((file, [*node.module.split("."), alias.name]) for alias in node.names)


def test_a_folder_imports_only_from_lower_floors():
    folders = [path.parent.name for path in (ROOT / "numba_fem").glob("*/__init__.py")]
    assert "runtime" in folders
    for folder in folders:
        for file, name in imports(f"numba_fem/{folder}"):
            if name[0] == "numba_fem" and name[1] != folder:
                assert FLOORS[name[1]] < FLOORS[folder], f"{file} imports {'.'.join(name)}"


def test_numba_nn_uses_only_the_runtime():
    assert [name for _, name in imports("numba_nn") if name[0] == "numba_fem" and name[1:2] != ["runtime"]] == []


def test_only_the_runtime_imports_cuda_or_llvm():
    for file, name in [*imports("numba_fem"), *imports("numba_nn")]:
        if name[0] in ("cuda", "llvmlite", "numba_cuda") or name[:2] == ["numba", "cuda"]:
            assert file.parent.name == "runtime", file


def test_only_parallel_imports_mpi():
    assert {file.parent.name for file, name in imports("numba_fem") if name[0] == "mpi4py"} == {"parallel"}


def test_references_use_only_numpy_and_scipy():
    assert {name[0] for _, name in imports("tests/reference")} <= {"numpy", "scipy", "itertools", "reference"}


def test_importing_starts_no_driver_and_loads_no_mpi_meshio_or_matplotlib():
    done = run_python(
        "-c",
        "import ctypes, sys, numba_fem, numba_nn\n"
        "print({'meshio', 'matplotlib', 'mpi4py', 'torch', 'cupy'} & set(sys.modules))\n"
        "from contextlib import suppress\n"
        "started = False\n"
        "with suppress(OSError):\n"
        "    started = ctypes.CDLL('libcuda.so.1').cuDeviceGetCount(ctypes.byref(ctypes.c_int())) == 0\n"
        "print(started)",
    )
    assert done.stdout.split() == ["set()", "False"], done.stderr
