"""A manifest's buffers, textures and surfaces on a GPU, and the launch that uses them. The context must be current."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np

from numba_fem.runtime.device.array import flat_array
from numba_fem.runtime.device.driver import DriverError, api, check
from numba_fem.runtime.device.gpu import Gpu
from numba_fem.runtime.device.launch import LaunchExtra, launch_config
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.replay.manifest import BufferArgument, Manifest, SurfaceArgument, TextureArgument
from numba_fem.runtime.replay.manifest_files import Content, ManifestFiles, Source
from numba_fem.runtime.replay.texture_formats import TexelLayout


class Resources:
    """What a launch reads and writes. Buffers are allocations of their own, so that a sanitizer sees their ends."""

    def __init__(self, device: Gpu, manifest: Manifest, files: ManifestFiles, releases: ExitStack) -> None:
        self._device = device
        self._manifest = manifest
        self._files = files
        self._releases = releases
        self._held: dict[Source, Any] = {}
        self._restorers: list[Callable[[], None]] = []
        self._arguments = files.read(manifest.args) if manifest.args else np.empty(0, np.uint8)
        for resource in manifest.resources:
            try:
                value = self._address(resource) if isinstance(resource, BufferArgument) else self._object(resource)
            except DriverError as error:
                raise manifest.error(resource.line, f"the driver could not make this ({error})") from None
            self._arguments[resource.offset :][:8] = list((value % 2**64).to_bytes(8, "little"))

    def restore(self) -> None:
        """Resets the buffers and surfaces to their content before the launch."""
        for restorer in self._restorers:
            restorer()

    def launch(self, function: Any, parameter_bytes: int | None) -> float:
        """Launches the kernel, waits for its end, and returns the seconds that it took."""
        nbytes = parameter_bytes or self._arguments.size
        config = _configuration(self._manifest)
        extra = LaunchExtra(self._arguments.ctypes.data, nbytes)
        with ExitStack() as events:
            start = check(api.cuEventCreate(0))
            events.callback(api.cuEventDestroy, start)
            end = check(api.cuEventCreate(0))
            events.callback(api.cuEventDestroy, end)

            check(api.cuEventRecord(start, 0))
            (status,) = api.cuLaunchKernelEx(config, function, 0, extra.address if nbytes else 0)
            if status:
                raise InputError(f"the driver refuses the launch ({DriverError(status)})")
            api.cuEventRecord(end, 0)
            (status,) = api.cuCtxSynchronize()
            if status:
                raise InputError(f"the kernel failed ({DriverError(status)}). This process cannot use the GPU again")
            return float(check(api.cuEventElapsedTime(start, end))) / 1e3

    def fetch(self, source: Source) -> Content:
        if isinstance(source, str):
            return self._device.download(self._held[source])
        content = np.empty(source.image.nbytes, np.uint8)
        _copy(self._held[source], source.image, content, is_upload=False)
        return content

    def _address(self, buffer: BufferArgument) -> int:
        if buffer.file not in self._held:
            content = self._files.read(buffer.file)
            pointer = int(check(api.cuMemAlloc(max(content.size, 1))))
            self._releases.callback(api.cuMemFree, pointer)
            array = flat_array(pointer, content.size, content.dtype, self._device.ordinal)
            self._held[buffer.file] = array
            self._restorers.append(partial(self._device.overwrite, array, content))
        return int(self._held[buffer.file].pointer + buffer.delta)

    def _object(self, resource: TextureArgument | SurfaceArgument) -> int:
        image = resource.image
        if image.format not in set(api.CUarray_format):
            raise self._manifest.error(resource.line, f"format {image.format} needs a later cuda-bindings")

        shape = api.CUDA_ARRAY3D_DESCRIPTOR()
        shape.Width = image.width
        shape.Height = image.height
        shape.NumChannels = image.channels
        shape.Format = api.CUarray_format(image.format)
        shape.Flags = api.CUDA_ARRAY3D_SURFACE_LDST if isinstance(resource, SurfaceArgument) else 0
        array = check(api.cuArray3DCreate(shape))
        self._releases.callback(api.cuArrayDestroy, array)

        view = api.CUDA_RESOURCE_DESC()
        view.resType = api.CUresourcetype.CU_RESOURCE_TYPE_ARRAY
        view.res.array.hArray = array
        if isinstance(resource, SurfaceArgument):
            self._held[resource] = array
            self._restorers.append(partial(_copy, array, image, np.zeros(image.nbytes, np.uint8), is_upload=True))
            handle = check(api.cuSurfObjectCreate(view))
            destroy = api.cuSurfObjectDestroy
        else:
            _copy(array, image, self._files.read(resource.file, image.nbytes), is_upload=True)
            handle = check(api.cuTexObjectCreate(view, _sampling(resource), None))
            destroy = api.cuTexObjectDestroy
        self._releases.callback(destroy, handle)
        return int(handle)


def _configuration(manifest: Manifest) -> Any:
    cooperative = "cooperative" in manifest.lines
    return launch_config(manifest.grid, manifest.block, manifest.shared_bytes, cooperative=cooperative)


def _sampling(texture: TextureArgument) -> Any:
    sampling = api.CUDA_TEXTURE_DESC()
    sampling.addressMode = [api.CUaddress_mode.CU_TR_ADDRESS_MODE_CLAMP] * 3
    sampling.filterMode = api.CUfilter_mode(int(texture.is_linear))
    sampling.flags = api.CU_TRSF_NORMALIZED_COORDINATES
    return sampling


def _copy(array: Any, image: TexelLayout, content: Content, is_upload: bool) -> None:
    copy = api.CUDA_MEMCPY2D()
    row = image.width * image.texel_bytes
    kinds = api.CUmemorytype
    copy.WidthInBytes = row
    copy.Height = image.height
    if is_upload:
        copy.srcMemoryType = kinds.CU_MEMORYTYPE_HOST
        copy.srcHost = content.ctypes.data
        copy.srcPitch = row
        copy.dstMemoryType = kinds.CU_MEMORYTYPE_ARRAY
        copy.dstArray = array
    else:
        copy.srcMemoryType = kinds.CU_MEMORYTYPE_ARRAY
        copy.srcArray = array
        copy.dstMemoryType = kinds.CU_MEMORYTYPE_HOST
        copy.dstHost = content.ctypes.data
        copy.dstPitch = row
    check(api.cuMemcpy2D(copy))
