"""Running the launch that a manifest describes."""

import os
import statistics
import warnings
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from numba_fem.runtime.device.choice import DeviceLike, get_device, why_no_gpu
from numba_fem.runtime.device.gpu import Gpu
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName, as_path
from numba_fem.runtime.replay.cuda_modules import Module, first_that_fits, function_for
from numba_fem.runtime.replay.differences import Difference, difference
from numba_fem.runtime.replay.manifest import MANIFEST, Manifest, read_manifest
from numba_fem.runtime.replay.manifest_files import Content, ManifestFiles
from numba_fem.runtime.replay.resources import Resources
from numba_fem.runtime.scalars import number, whole_number


@dataclass(repr=False)
class Replayed:
    """`outputs` has the bytes after the launch, by each OUTFILE and each name that an `expect` line gives.

    `summary` describes the launch, `differences` has the expectations that failed, and `seconds` each repeat's time.
    """

    summary: str
    outputs: dict[str, Content] = field(default_factory=dict)
    differences: list[Difference] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = [self.summary, *map(str, self.differences)]
        if self.seconds:
            times = [1e6 * seconds for seconds in self.seconds]
            median = statistics.median(times)
            lines.append(f"{len(times)} repeats: median {median:,.1f} us, from {min(times):,.1f} to {max(times):,.1f}")
        return "\n".join(lines)


def replay(
    module: FileName,
    kernel: str | None = None,
    manifest: FileName | None = None,
    *,
    check: bool = False,
    repeats: int = 0,
    rtol: float = 0,
    atol: float = 0,
    device: DeviceLike = None,
) -> Replayed:
    """Launches `kernel` of a PTX or cubin file as `manifest` says, or the launch in a folder that `capture` wrote.

    It runs that code and writes the files that the manifest names. `check` only validates, with or without a GPU.
    `repeats` times that many more launches. Results are compared with `expect` lines bit for bit, or within tolerances.

        assert not replay("bug").differences
        replay("blur.ptx", "blur", "launch.txt").outputs["blurred.bin"].view("float32")
    """
    repeats = whole_number(repeats, "repeats", 0)
    rtol = number(rtol, "rtol", 0)
    atol = number(atol, "atol", 0)
    launch, files, modules, kernel = _read(as_path(module), kernel, manifest)
    for given in modules:
        files.protect(given.path, "the module", "module")
    on = get_device(device)
    if not isinstance(on, Gpu):
        skipped = "the card's limits" if modules[0].assemble() else "the card's limits, or whether the PTX assembles"
        modules[0].check(kernel, launch, files.argument_bytes)
        for fallback in modules[1:]:
            try:
                fallback.assemble()
            except InputError as error:
                warnings.warn(f"another kind of card cannot replay this: {error}", stacklevel=2)
        if not check:
            raise InputError(f"a replay needs a GPU, though a check does not: {why_no_gpu() or 'the CPU was chosen'}")
        return Replayed(f"{launch.path} is valid. Not checked without a GPU: {skipped}.")

    with on.context, ExitStack() as releases:
        loaded, handle = first_that_fits(modules, on, releases)
        entry = loaded.check(kernel, launch, files.argument_bytes)
        function = function_for(on, handle, kernel, launch)
        on.require(sum(files.sizes.values()), str(launch.path))
        resources = Resources(on, launch, files, releases)
        if check:
            return Replayed(f"{launch.path} is valid for {on.model}.")
        resources.restore()
        resources.launch(function, entry.parameter_bytes)
        wanted = {*files.outputs.values(), *(files.named[expectation.name] for expectation in launch.expectations)}
        results = {source: resources.fetch(source) for source in wanted}
        seconds = []
        for _ in range(repeats):
            resources.restore()
            seconds.append(resources.launch(function, entry.parameter_bytes))

    outputs = {name: results[source] for name, source in files.named.items() if source in results}
    compared = [
        difference(name, outputs[name].view(dtype), files.read(file).view(dtype), rtol, atol)
        for _, name, file, dtype in launch.expectations
    ]
    files.write(results)
    differences = [found for found in compared if found]
    return Replayed(
        summary=_summary(kernel, launch, len(differences)), outputs=outputs, differences=differences, seconds=seconds
    )


def _read(
    path: Path, kernel: str | None, manifest: FileName | None
) -> tuple[Manifest, ManifestFiles, list[Module], str]:
    if (kernel is None) != (manifest is None) or not isinstance(kernel, str | None):
        raise InputError("replay takes a module, a kernel's name and a manifest, or else a capture's folder alone")
    if kernel is not None and manifest is not None:
        launch = read_manifest(as_path(manifest))
        return launch, ManifestFiles(launch), [Module(path)], kernel
    launch = read_manifest(path / MANIFEST if os.path.isdir(path) else path)
    if not (launch.modules and launch.kernel):
        raise InputError(f"{launch.path} has no module and kernel lines, so give the module and the kernel before it")
    files = ManifestFiles(launch)
    return launch, files, [Module(files.find(name, "module")) for name in launch.modules], launch.kernel


def _summary(kernel: str, manifest: Manifest, differing: int) -> str:
    done = "{} grid {},{},{} block {},{},{}: done".format(kernel, *manifest.grid, *manifest.block)
    count = len(manifest.expectations)
    if differing:
        return f"{done}\nFAIL: {differing} of {count} results differ"
    if count:
        return f"{done}\nPASS: {count} results match"
    if "capture" in manifest.lines:
        return f"{done}\nNo results were recorded, so none were compared"
    return done
