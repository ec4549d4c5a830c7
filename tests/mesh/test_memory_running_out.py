"""An intact file is never called damaged, nor a library missing, because the memory ran out."""

import builtins
import errno
import sys
import zlib

import numpy as np
import pytest

import numba_fem as fem
from sample_files import PAIR, written
from samples import run_python

tifffile = pytest.importorskip("tifffile")
h5py = pytest.importorskip("h5py")


def raising(error):
    def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        OSError(errno.ENOMEM, "Nicht genug Speicher"),
        OSError("Can't synchronously read data (memory allocation failed for chunk)"),
        RuntimeError("can't start new thread"),
        zlib.error("Error -4 while decompressing data"),
    ],
    ids=repr,
)
def test_each_way_of_saying_it(tmp_path, monkeypatch, error):
    monkeypatch.setattr(tifffile, "TiffFile", raising(error))
    monkeypatch.setattr(h5py, "File", raising(error))
    for read, name in (fem.read_image, "a.tif"), (fem.read_mesh, "a.med"):
        with pytest.raises(fem.InputError, match=f"{name}: not enough memory"):
            read(written(tmp_path / name, "x"))


@pytest.mark.parametrize(
    ("cause", "message"),
    [("failed to map segment from shared object", "not enough memory"), ("undefined symbol", "does not load: libhdf5")],
)
def test_a_library_that_cannot_be_loaded_is_not_called_missing(tmp_path, monkeypatch, cause, message):
    real = builtins.__import__
    failing = raising(ImportError(f"libhdf5.so: {cause}"))
    monkeypatch.setattr(builtins, "__import__", lambda name, *rest: (failing if name == "h5py" else real)(name, *rest))
    for call in fem.read_mesh, PAIR.save:
        with pytest.raises(fem.InputError, match=message):
            call(written(tmp_path / "a.med", "x"))


UNDER_LIMITS = """
import resource, sys
import numba_fem as fem
from numba_fem.runtime.device.cpu import CPU

CPU.memory = lambda: (1 << 60, 1 << 60)  # or the guard would refuse it first
hard = resource.getrlimit(resource.RLIMIT_AS)[1]
for spare in map(int, sys.argv[2:]):
    with open("/proc/self/statm") as file:
        used = int(file.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + (spare << 20), hard))
    try:
        print(fem.read_image(sys.argv[1]).values.shape)
    except fem.InputError as error:
        print(str(error).split(": ")[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit of the address space")
def test_an_lzw_stack_under_a_real_limit(tmp_path):
    """Each process starts afresh, since imagecodecs never tries again to load a decoder that found no room."""
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((64, 1000, 1000), np.uint8), compression="lzw")
    done = run_python("-c", UNDER_LIMITS, tmp_path / "a.tif", 2)
    assert done.stdout.splitlines() == ["not enough memory"], done.stderr
    done = run_python("-c", "from imagecodecs import lzw_decode" + UNDER_LIMITS, tmp_path / "a.tif", 16, 4000)
    assert done.stdout.splitlines() == ["not enough memory", "(1000, 1000, 64)"], done.stderr
