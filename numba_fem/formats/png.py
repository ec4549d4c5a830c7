"""The grey values of a PNG file."""

import struct
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.limits import require_size

_HEADER = struct.Struct(">8s4x4sIIB")  # the signature; the first chunk's name, and its width, height and bits
_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_MOST_SAMPLES = 4  # of a pixel


def read_png(source: Path) -> NDArray[Any]:
    """Indexed [row, column]. A palette gives its greys, and fewer than 8 bits are scaled to run from 0 to 255."""
    import imagecodecs

    require_size(source.stat().st_size)
    content = source.read_bytes()
    signature, chunk, width, height, bits = _HEADER.unpack_from(content)
    if (signature, chunk) != (_SIGNATURE, b"IHDR"):
        raise InputError("it is not a PNG file")
    require_size(width * height * _MOST_SAMPLES * (2 if bits == 16 else 1), "the image")
    samples = np.atleast_3d(imagecodecs.png_decode(content))
    if samples.shape[2] % 2 == 0:
        if samples[:, :, -1].min() < np.iinfo(samples.dtype).max:
            raise InputError("it has transparent pixels, whose grey is not defined: save it with a solid background")
        samples = samples[:, :, :-1]
    if (samples != samples[:, :, :1]).any():
        raise InputError("it is stored in colour: save it as grey values")
    return np.ascontiguousarray(samples[:, :, 0])
