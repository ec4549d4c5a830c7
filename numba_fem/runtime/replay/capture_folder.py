"""Writing a launch to a folder. The inputs are there before it runs, so one that crashes or hangs can be replayed."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.device.array import flat_array
from numba_fem.runtime.device.cards import architecture_name
from numba_fem.runtime.device.choice import gpu
from numba_fem.runtime.device.gpu import Gpu
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files import staging
from numba_fem.runtime.files.saving import naming_write_errors, replacing, require_place_for
from numba_fem.runtime.replay.launch_hook import Launched, Pointer
from numba_fem.runtime.replay.manifest import CAPTURE_FORMAT, COMPARABLE, MANIFEST

_ALIGNMENT = 256  # of the driver's allocations
_BYTE = np.dtype(np.uint8)
_BEFORE_THE_MANIFEST = re.compile(r"input-\d+\.bin|args\.bin|module\.(cubin|ptx)")


@dataclass
class _MemoryRegion:
    """Arrays that overlap. Its file starts with zeros that put them at the same alignment again."""

    low: int
    high: int
    pointers: list[Pointer]

    @property
    def start(self) -> int:
        return self.low - self.low % _ALIGNMENT

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type in which its results are compared: that of its arrays if they agree, and else bytes."""
        first = self.pointers[0].dtype
        dtype = np.finfo(first).dtype if first.kind == "c" else first
        if dtype.name not in COMPARABLE or any(pointer.dtype != first for pointer in self.pointers):
            return _BYTE
        is_aligned = self.low % dtype.itemsize == 0 and self.high % dtype.itemsize == 0
        return dtype if is_aligned else _BYTE

    def content(self, device: Gpu) -> NDArray[np.uint8]:
        size = self.high - self.low
        padding = np.zeros(self.low - self.start, _BYTE)
        held = device.download(flat_array(self.low, size, _BYTE, device.ordinal))
        return np.concatenate([padding, held]) if padding.size else held


def require_unused(folder: Path) -> None:
    if os.path.lexists(folder) and not (folder.is_dir() and _holds_nothing(os.listdir(folder))):
        raise InputError(f"cannot capture into {folder}: it exists and is not an empty folder")
    require_place_for(folder / MANIFEST if folder.is_dir() else folder)


def _holds_nothing(names: list[str]) -> bool:
    """Whether a folder is empty, or has only the files of a capture that was killed before it wrote its manifest."""
    others = [name for name in names if not name.startswith(staging.PREFIX)]
    return not others or (len(others) < len(names) and all(map(_BEFORE_THE_MANIFEST.fullmatch, others)))


def write_capture(folder: Path, launched: Launched, run: Callable[[], None]) -> None:
    device = gpu(launched.ordinal)
    regions = _regions(launched.pointers)
    arguments = bytearray(launched.arguments)
    lines = _head(launched, device)
    require_unused(folder)
    with naming_write_errors(folder):
        folder.mkdir(exist_ok=True)
    device.synchronize(every_stream=True)
    with replacing(folder / MANIFEST) as manifest:
        for index, region in enumerate(regions):
            manifest.with_name(f"input-{index}.bin").write_bytes(region.content(device).data)
            for pointer in region.pointers:
                delta = int.from_bytes(arguments[pointer.offset :][:8], "little") - region.start
                lines.append(f"buf {pointer.offset} input-{index}.bin {delta}")
        for pointer in launched.pointers:
            arguments[pointer.offset : pointer.offset + 8] = bytes(8)
        manifest.with_name("args.bin").write_bytes(arguments)
        manifest.with_name("module.cubin").write_bytes(launched.cubin)
        if launched.ptx:
            manifest.with_name("module.ptx").write_text(launched.ptx + "\n", encoding="utf-8")
        manifest.write_text("\n".join([*lines, ""]), encoding="utf-8")

    run()
    device.synchronize(every_stream=True)
    with replacing(folder / MANIFEST) as manifest:
        for index, region in enumerate(regions):
            after = region.content(device)
            expected = f"input-{index}.bin"
            if not np.array_equal(after, np.fromfile(folder / expected, _BYTE)):
                expected = f"output-{index}.bin"
                manifest.with_name(expected).write_bytes(after.data)
            lines.append(f"expect input-{index}.bin {expected} {region.dtype}")
        manifest.write_text("\n".join([*lines, ""]), encoding="utf-8")


def _head(launched: Launched, device: Gpu) -> list[str]:
    """The lines of the manifest that come before the buffers."""
    card = f"{device.model} ({architecture_name(device.capability)})"
    lines = [
        f"# Recorded on {card}. Run it with: numba-fem replay FOLDER",
        f"capture {CAPTURE_FORMAT}",
        "module module.cubin module.ptx" if launched.ptx else "module module.cubin",
        f"kernel {launched.entry}",
        "grid {} {} {}".format(*launched.grid),
        "block {} {} {}".format(*launched.block),
        f"shared {launched.shared_bytes}",
    ]
    if launched.is_cooperative:
        lines.append("cooperative")
    return [*lines, "args args.bin"]


def _regions(pointers: list[Pointer]) -> list[_MemoryRegion]:
    """Merges arrays that overlap, in the order of the arguments. An empty array has no region, and a null pointer."""
    regions: list[_MemoryRegion] = []
    for pointer in sorted((p for p in pointers if p.high > p.low), key=attrgetter("low")):
        if not regions or pointer.low >= regions[-1].high:
            regions.append(_MemoryRegion(low=pointer.low, high=pointer.high, pointers=[]))
        regions[-1].high = max(regions[-1].high, pointer.high)
        regions[-1].pointers.append(pointer)
    return sorted(regions, key=lambda region: min(pointer.offset for pointer in region.pointers))
