"""Finding and checking the files that a manifest names, and writing its outputs."""

import os
import warnings
from itertools import pairwise
from operator import attrgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.authorship import named_by_user
from numba_fem.runtime.files.saving import naming_write_errors, require_place_for, write_whole
from numba_fem.runtime.replay.manifest import BufferArgument, Expectation, Manifest, SurfaceArgument, TextureArgument

Source = str | SurfaceArgument  # of a result: a buffer is known by its FILE, as that is written
Content = NDArray[np.uint8]

_POINTER_BYTES = 8
_MOST_ARGUMENT_BYTES = 32764


class ManifestFiles:
    """The files of a manifest. Making it checks their sizes and places, but reads none."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self.inputs: dict[str, Path] = {}
        # A capture's names are common, so the working folder may well hold another's files.
        self._folders = [manifest.path.parent] if "capture" in manifest.lines else [Path(), manifest.path.parent]
        self.argument_bytes = self._size(manifest.args, "args") if manifest.args else 0
        if self.argument_bytes > _MOST_ARGUMENT_BYTES:
            most = f"a kernel takes at most {_MOST_ARGUMENT_BYTES:,}"
            raise manifest.error("args", f"{manifest.args} has {self.argument_bytes:,} bytes, but {most}")
        self.sizes: dict[Source, int] = {}
        self.outputs: dict[Path, Source] = {}
        self.named: dict[str, Source] = {}
        self._check_offsets()
        for resource in manifest.resources:
            if isinstance(resource, TextureArgument):
                self._check_texture(resource)
            else:
                self._add(resource)
        self.named = {source: source for source in self.sizes if isinstance(source, str)} | self.named
        self.protect(manifest.path, "the manifest", 0)
        for expectation in manifest.expectations:
            self._check_expectation(expectation)

    def find(self, name: str, where: int | str) -> Path:
        if name not in self.inputs:
            tried = list(dict.fromkeys((folder / name).absolute() for folder in self._folders))
            path = next(filter(os.path.isfile, tried), None)
            if path is None:
                raise self._manifest.error(where, f"there is no regular file {' or '.join(map(str, tried))}")
            if not os.access(path, os.R_OK):
                raise self._manifest.error(where, f"there is no permission to read {path}")
            self.inputs[name] = path
        return self.inputs[name]

    def protect(self, path: Path, role: str, where: int | str) -> None:
        if Path(os.path.realpath(path)) in self.outputs:
            raise self._manifest.error(where, f"an OUTFILE would overwrite {path}, which is {role}")

    def read(self, name: str, count: int = -1) -> Content:
        return np.fromfile(self.inputs[name], np.uint8, count)

    def write(self, results: dict[Source, Content]) -> None:
        """Writes the outputs. No file is replaced until all are written."""
        contents = {path: results[source].data for path, source in self.outputs.items()}
        for special in [path for path in contents if path.exists() and not path.is_file()]:  # a pipe, or /dev/null
            with naming_write_errors(special):
                special.write_bytes(contents.pop(special))
        write_whole(contents)

    def _size(self, name: str, where: int | str) -> int:
        return self.find(name, where).stat().st_size

    def _check_offsets(self) -> None:
        manifest = self._manifest
        for resource in manifest.resources:
            if resource.offset + _POINTER_BYTES > self.argument_bytes:
                block = f"which has {self.argument_bytes} bytes" if manifest.args else "since there is no args line"
                message = f"the 8 bytes at offset {resource.offset} lie outside the argument block, {block}"
                raise manifest.error(resource.line, message)
        for first, second in pairwise(sorted(manifest.resources, key=attrgetter("offset"))):
            if first.offset == second.offset:
                self._warn(second.line, f"this replaces what line {first.line} put at offset {first.offset}")
            elif second.offset < first.offset + _POINTER_BYTES:
                raise manifest.error(second.line, f"offset {second.offset} overlaps the 8 bytes of line {first.line}")

    def _check_texture(self, texture: TextureArgument) -> None:
        size = self._size(texture.file, texture.line)
        image = texture.image
        texels = f"{image.width} x {image.height} texels of {image.texel_bytes} bytes"
        message = f"{texture.file} has {size:,} bytes, but {texels} take {image.nbytes:,}"
        if size < image.nbytes:
            raise self._manifest.error(texture.line, message)
        if size > image.nbytes:
            self._warn(texture.line, f"{message}. The rest is not used")

    def _add(self, resource: BufferArgument | SurfaceArgument) -> None:
        source: Source = resource.file if isinstance(resource, BufferArgument) else resource
        self.sizes[source] = self._size(source, resource.line) if isinstance(source, str) else source.image.nbytes
        if resource.out is None:
            return
        self.named[resource.out] = source
        try:
            places = [folder / resource.out for folder in self._folders]
            path = next((place for place in places if os.path.isdir(place.parent)), places[0])
            if not os.path.exists(path) or path.is_file() or path.is_dir():
                path = Path(os.path.realpath(path))
                named_by_user(path)
                require_place_for(path)
                if self.outputs.get(path, source) != source:
                    self._warn(resource.line, f"this replaces what an earlier line writes to {path}")
        except (InputError, OSError, UnicodeError) as error:
            raise self._manifest.error(resource.line, error) from None
        self.outputs[path] = source

    def _check_expectation(self, expectation: Expectation) -> None:
        line, name, file, dtype = expectation
        if name not in self.named:
            raise self._manifest.error(line, f"{name} is neither the FILE of a buf nor an OUTFILE")
        size = self._size(file, line)
        needed = self.sizes[self.named[name]]
        self.protect(self.inputs[file], "the expected result", line)
        if size != needed:
            raise self._manifest.error(line, f"{file} has {size:,} bytes, but {name} has {needed:,}")
        if size % np.dtype(dtype).itemsize:
            raise self._manifest.error(line, f"{size:,} bytes are not a whole number of {dtype}")

    def _warn(self, line: int, message: str) -> None:
        warnings.warn(f"{self._manifest.place(line)}: {message}", stacklevel=2)
