"""The formats of textures and surfaces, by their numbers in the driver's `CUarray_format`."""

from typing import NamedTuple

from numba_fem.runtime.compiler.nvidia import api, why_absent
from numba_fem.runtime.errors import InputError

_PLAIN = {1: 1, 2: 2, 3: 4, 8: 1, 9: 2, 10: 4, 16: 2, 32: 4}  # the bytes of a channel
# The channels, and the bytes of a texel. From 192 on they are unsigned and then signed, each of 8 and then 16 bits.
_OF_ONE_SIGN = [(1, 1), (2, 2), (4, 4), (1, 2), (2, 4), (4, 8)]
_NORMALISED = {80: (4, 4)} | dict(enumerate(2 * _OF_ONE_SIGN, start=192))
_BLOCK_COMPRESSED = range(145, 159)
_YUV = {*range(81, 95), 159, *range(161, 170), *range(176, 182)}


class TexelLayout(NamedTuple):
    width: int
    height: int
    channels: int
    format: int
    texel_bytes: int

    @property
    def nbytes(self) -> int:
        return self.width * self.height * self.texel_bytes

    @property
    def can_be_filtered(self) -> bool:
        """32-bit integers are read as they are, and the others as reals."""
        return self.format not in (3, 10)


def texel_bytes(number: int, channels: int) -> int:
    if number in _PLAIN:
        if channels not in (1, 2, 4):
            raise InputError(f"format {number}{_named(number)} has 1, 2 or 4 channels, not {channels}")
        return channels * _PLAIN[number]
    if number in _NORMALISED:
        own_channels, nbytes = _NORMALISED[number]
        if channels != own_channels:
            raise InputError(f"format {number}{_named(number)} has {own_channels} channel(s), not {channels}")
        return nbytes
    if number in _BLOCK_COMPRESSED or number in _YUV:
        kind = "YUV" if number in _YUV else "block-compressed"
        raise InputError(f"format {number}{_named(number)} is {kind}, which is not supported")
    raise InputError(f"format {number} is unknown. Formats are decimal: HALF is 16, and FLOAT is 32")


def _named(number: int) -> str:
    if why_absent:
        return ""
    names = {int(member): member.name.removeprefix("CU_AD_FORMAT_") for member in api.CUarray_format}
    return f" ({names[number]})" if number in names else ""
