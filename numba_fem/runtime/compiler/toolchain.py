"""Python to PTX to machine code. Needs the CUDA compiler libraries, but no GPU."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from numba_fem.runtime.compiler.nvidia import cuda
from numba_fem.runtime.compiler.shortcuts import shortcuts, with_room
from numba_fem.runtime.device.cards import Capability, architecture_name
from numba_fem.runtime.lang import box_copies, clusters, early_start, warpgroups

# numba-cuda 0.30 refers to this name at its first compile, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

_ENTRY = re.compile(r"\.entry\s+([\w$]+)")
_PTX_VERSION = re.compile(r"^\s*\.version\s+(\d+)\.(\d+)", re.MULTILINE)


class AssemblyError(RuntimeError):
    def __init__(self, ptx: str, log: str) -> None:
        super().__init__(f"could not assemble {', '.join(_ENTRY.findall(ptx))}: {log}")
        self.log = log


@contextmanager
def _compiling_for(capability: Capability) -> Iterator[None]:
    """numba-cuda compiles a kernel's helpers for its own current device, which may be another card or none."""
    from numba.cuda import dispatcher

    with global_compiler_lock:
        original = dispatcher.get_current_device
        dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=capability)
        try:
            yield
        finally:
            dispatcher.get_current_device = original


def to_ptx(
    function: Callable[..., None], signature: tuple[Any, ...], capability: Capability, bounds: tuple[int, ...]
) -> str:
    """Compiles a kernel. `bounds` is CUDA's launch bounds: the threads per block and, optionally, the blocks per SM."""
    with _compiling_for(capability), shortcuts():
        ptx, _ = with_room(lambda: cuda.compile_ptx(function, signature, cc=capability, launch_bounds=bounds))
    return finished(str(ptx), capability)


def finished(ptx: str, capability: Capability) -> str:
    """Adds to NVVM's output what a kernel's inline PTX cannot say, and takes out what the card lacks."""
    ptx = early_start.for_card(ptx, capability)
    ptx = box_copies.with_first_argument(ptx, entry_name(ptx))
    return warpgroups.with_own_target(clusters.with_cluster_size(ptx))


def entry_name(ptx: str) -> str:
    (name,) = _ENTRY.findall(ptx)
    return str(name)


def to_cubin(ptx: str, capability: Capability) -> bytes:
    """Assembles here, since a driver older than the compiler refuses its PTX but runs its machine code."""
    architecture = architecture_name(capability)
    variant = re.search(rf"\.target\s+({architecture}[af])", ptx)
    return _assembled(for_assembler(ptx), variant[1] if variant else architecture)


def for_assembler(ptx: str) -> str:
    """NVVM marks PTX with its own version, whatever is in it, and an older assembler refuses that mark.

    Under the assembler's version the code is the same, and an instruction that is really too new is still an error.
    """
    stated = _PTX_VERSION.search(ptx)
    newest = _newest_ptx()
    if stated and newest and (int(stated[1]), int(stated[2])) > newest:
        major, minor = newest
        return f"{ptx[: stated.start(1)]}{major}.{minor}{ptx[stated.end() :]}"
    return ptx


@cache
def _newest_ptx() -> tuple[int, int] | None:
    """The assembler names its version when it refuses another."""
    try:
        _assembled(".version 99.0\n.target sm_80\n", "sm_80")
    except AssemblyError as error:
        if named := re.search(r"current version is '(\d+)\.(\d+)'", error.log):
            return int(named[1]), int(named[2])
    return None


def _assembled(ptx: str, architecture: str) -> bytes:
    from cuda.bindings import nvjitlink

    try:  # its own cache would start the driver, and keep a second copy of each kernel
        linker = nvjitlink.create(2, [f"-arch={architecture}", "-no-cache"])
    except nvjitlink.nvJitLinkError:  # CUDA 12.3 lacks that option
        linker = nvjitlink.create(1, [f"-arch={architecture}"])
    try:
        text = ptx.encode() + b"\0"
        nvjitlink.add_data(linker, nvjitlink.InputType.PTX, text, len(text), "module")
        nvjitlink.complete(linker)
        cubin = bytearray(nvjitlink.get_linked_cubin_size(linker))
        nvjitlink.get_linked_cubin(linker, cubin)
    except nvjitlink.nvJitLinkError as error:
        log = bytearray(nvjitlink.get_error_log_size(linker))
        nvjitlink.get_error_log(linker, log)
        raise AssemblyError(ptx, log.decode(errors="replace").strip("\0\n")) from error
    finally:
        nvjitlink.destroy(linker)
    return bytes(cubin)


@cache
def versions() -> dict[str, tuple[int, ...]]:
    """The versions of the compiler libraries. Raises whatever their loaders raise if one is missing."""
    from cuda.bindings import nvjitlink, nvrtc, nvvm

    nvvm.version()
    _, *nvrtc_version = nvrtc.nvrtcVersion()
    return {"NVRTC": tuple(nvrtc_version), "nvJitLink": tuple(nvjitlink.version())}


def capabilities() -> list[Capability]:
    from cuda.bindings import nvrtc

    _, architectures = nvrtc.nvrtcGetSupportedArchs()
    return [divmod(architecture, 10) for architecture in architectures]
