"""A long stream of bytes as one text in base64. Python's encoder holds the interpreter's lock, so it uses one core."""

import binascii
import string
from collections.abc import Iterable, Iterator

import numpy as np

from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.lang.jit import Array
from numba_fem.runtime.lang.kernel import CpuForEach

_ALPHABET = np.frombuffer(f"{string.ascii_uppercase}{string.ascii_lowercase}{string.digits}+/".encode(), np.uint8)
_BATCH = 3 << 20  # bytes. A shorter stream needs no kernel, and so waits for no compiler.


def base64_of(data: bytes | memoryview) -> bytes:
    return binascii.b2a_base64(data, newline=False)


def encoded(pieces: Iterable[bytes]) -> Iterator[bytes | memoryview]:
    """The pieces of the text. Each is overwritten by the next."""
    batch = np.empty(_BATCH, np.uint8)
    text = np.empty(_BATCH // 3 * 4, np.uint8)
    filled = 0
    for piece in pieces:
        rest = np.frombuffer(piece, np.uint8)
        while len(rest):
            taken = rest[: _BATCH - filled]
            batch[filled : filled + len(taken)] = taken
            filled += len(taken)
            rest = rest[len(taken) :]
            if filled == _BATCH:
                CPU.run(_encode_triples, _BATCH // 3, batch, _ALPHABET, text)
                yield text.data
                filled = 0
    yield base64_of(batch[:filled].data)


@CpuForEach
def _encode_triples(triple: int, data: Array, alphabet: Array, text: Array) -> None:
    bits = data[3 * triple] << 16 | data[3 * triple + 1] << 8 | data[3 * triple + 2]
    for place in range(4):
        text[4 * triple + place] = alphabet[bits >> 18 - 6 * place & 63]
