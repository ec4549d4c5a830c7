"""Writing out the cards that a line makes from the one before it.

In it, = copies a field, == copies the rest, and *x or *(x) adds x. A line =n or =(n) does the same n more times.
"""

import re

from numba_fem.formats.nastran.cards import MESH_CARD, with_exponents
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.text import text_of

_REPEAT = re.compile(rb"=\(?(\d+)\)?")
_FIELDS = 9  # the name and eight of data
_BYTES_PER_CARD = 600  # at the peak of reading


def written_out(lines: list[bytes]) -> list[bytes]:
    """The lines with the mesh's replicated cards written out. Other replications stay, and nothing reads them."""
    made: list[bytes] = []
    recipe: list[bytes] = []  # the last line that replicated
    for line in lines:
        if b"=" not in line[:72]:
            made.append(line)
            recipe = []
            continue
        fields = _split(line)
        name = _last_name(made) if fields[0].startswith(b"=") else fields[0]
        if not MESH_CARD.fullmatch(name.rstrip(b"*")):
            made.append(line)
            continue
        count = 1
        repeat = _REPEAT.fullmatch(fields[0])
        if repeat:
            count = int(repeat[1])
            fields = [b"=", *fields[1:]] if any(fields[1:]) else recipe
        if not (made and fields) or name.endswith(b"*") or _split(made[-1])[0] != name:
            raise InputError(
                f"{text_of(line.strip())!r} must replicate a {text_of(name)} card of one line just before it; "
                "write the cards out"
            )
        CPU.require(_BYTES_PER_CARD * (len(made) + count), f"replicating {count:,} cards")
        recipe = fields
        for _ in range(count):
            made.append(b",".join(_replica(_split(made[-1]), recipe)))
    return made


def _split(line: bytes) -> list[bytes]:
    is_free = b"," in line[:72] or _REPEAT.fullmatch(line.strip())
    fields = line.split(b",") if is_free else [line[start : start + 8] for start in range(0, 72, 8)]
    return [field.strip() for field in fields] + [b""] * (_FIELDS - len(fields))


def _last_name(lines: list[bytes]) -> bytes:
    heads = (_split(line)[0] for line in reversed(lines))
    return next((head for head in heads if head and not head.startswith((b"+", b"*"))), b"")


def _replica(original: list[bytes], recipe: list[bytes]) -> list[bytes]:
    fields: list[bytes] = []
    for old, given in zip(original, recipe, strict=False):
        if given == b"==":
            return fields + original[len(fields) :]
        if given.startswith(b"*"):
            fields.append(_sum(old or b"0", given[1:].strip(b"()")))
        else:
            fields.append(old if given == b"=" else given)
    return fields


def _sum(value: bytes, step: bytes) -> bytes:
    try:
        if b"." in value + step:
            return b"%.15E" % sum(float(with_exponents(term).replace(b"D", b"E")) for term in (value, step))
        return b"%d" % (int(value) + int(step))
    except ValueError:
        raise InputError(f"replication cannot add {text_of(step)!r} to {text_of(value)!r}") from None
