"""A user's PTX or cubin: loading it, and checking a manifest against its kernel."""

import math
import re
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numba_fem.runtime.compiler import toolchain
from numba_fem.runtime.device.cards import Capability, architecture_name
from numba_fem.runtime.device.driver import DriverError, api, check
from numba_fem.runtime.device.gpu import Gpu
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import bytes_in
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.replay.entry_points import ELF, Entry, entries_of
from numba_fem.runtime.replay.manifest import Manifest

_FATBIN = bytes.fromhex("50ed55ba")
_LOG_BYTES = 1 << 14
_PADDING = 16
_NAMES_SHOWN = 50


class Module:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.code = bytes_in(path, most=1 << 30)
            self.is_ptx = not self.code.startswith(ELF)
            if self.code.startswith(_FATBIN):
                raise InputError("it is a fatbin. Extract a cubin or PTX from it with cuobjdump")
            if self.is_ptx:
                self.code = text_of(self.code).encode()
                if b".version" not in self.code or b"\0" in self.code.rstrip(b"\0"):
                    raise InputError("it is neither PTX nor a cubin")
            self.entries = entries_of(self.code)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read the module {path}: {getattr(error, 'strerror', error)}") from None

    def assemble(self) -> bool:
        """Checks without a GPU that the PTX assembles. It returns False if there is no compiler to ask."""
        if not self.is_ptx:
            return True
        try:
            toolchain.versions()
            capabilities = toolchain.capabilities()
        except Exception:  # the loader's error type differs between versions of cuda-bindings
            return False
        target = re.search(rb"^\s*\.target\s+sm_(\d{2,3})", self.code, re.MULTILINE)
        least = divmod(int(target[1]), 10) if target else (0, 0)
        self._assembled(min((known for known in capabilities if known >= least), default=max(capabilities)))
        return True

    def _assembled(self, capability: Capability) -> bytes:
        try:
            return toolchain.to_cubin(self.code.rstrip(b"\0").decode(), capability)
        except toolchain.AssemblyError as error:
            raise InputError(f"{self.path} does not assemble:\n{error.log}") from None

    def load(self, device: Gpu, releases: ExitStack) -> Any:
        """Loads it into the current context, and returns its handle, or None if it is for another kind of card."""
        log = bytearray(_LOG_BYTES)
        options = api.CUjit_option
        names = [options.CU_JIT_ERROR_LOG_BUFFER, options.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        status, handle = api.cuModuleLoadDataEx(self.code + b"\0", 2, names, [log, _LOG_BYTES])
        if status == api.CUresult.CUDA_ERROR_UNSUPPORTED_PTX_VERSION:  # our compiler may be newer than the driver
            status, handle = api.cuModuleLoadData(self._assembled(device.capability))
        if status == api.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU and not self.is_ptx:
            return None
        if status:
            text = log.partition(b"\0")[0].decode(errors="replace")
            raise InputError(f"the driver refuses {self.path} ({DriverError(status)})\n{text}".strip())
        releases.callback(api.cuModuleUnload, handle)
        return handle

    def check(self, kernel: str, manifest: Manifest, argument_bytes: int) -> Entry:
        if kernel not in self.entries:
            names = "".join(f"\n  {name}" for name in [*self.entries][:_NAMES_SHOWN]) or " none"
            raise InputError(f"{self.path} has no kernel {kernel!r}. It has {len(self.entries)}:{names}")
        entry = self.entries[kernel]
        needed, most_threads, block = entry
        if needed is not None and not needed <= argument_bytes <= needed + -needed % _PADDING:
            given = f"{manifest.args} has {argument_bytes}" if manifest.args else "there is no args line"
            raise manifest.error("args", f"the kernel's parameters take {needed} bytes, but {given}")
        if most_threads and math.prod(manifest.block) > most_threads:
            raise manifest.error("block", f"the kernel was compiled for blocks of at most {most_threads} threads")
        if block and manifest.block != block:
            raise manifest.error("block", "the kernel was compiled for blocks of {} {} {}".format(*block))
        return entry


def first_that_fits(modules: Sequence[Module], device: Gpu, releases: ExitStack) -> tuple[Module, Any]:
    for module in modules:
        handle = module.load(device, releases)
        if handle is not None:
            return module, handle
    card = f"{device.model} ({architecture_name(device.capability)})"
    raise InputError(f"{modules[0].path} was compiled for another kind of card than {card}: replay its PTX")


def function_for(device: Gpu, handle: Any, kernel: str, manifest: Manifest) -> Any:
    """The kernel, once it is known that this card can launch it as the manifest says."""
    function = check(api.cuModuleGetFunction(handle, kernel.encode()))
    threads = math.prod(manifest.block)
    most = check(api.cuFuncGetAttribute(api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function))
    if threads > most:
        raise manifest.error("block", f"this card has registers for {most} threads of the kernel, not {threads}")
    room = device.allow_shared_memory(function)
    if manifest.shared_bytes > room:
        raise manifest.error("shared", f"this card leaves the kernel {room:,} bytes, not {manifest.shared_bytes:,}")
    if "cooperative" in manifest.lines:
        resident = check(api.cuOccupancyMaxActiveBlocksPerMultiprocessor(function, threads, manifest.shared_bytes))
        most = resident * device.multiprocessors
        if math.prod(manifest.grid) > most:
            raise manifest.error("grid", f"a cooperative launch may have {most:,} such blocks on this card")
    return function
