"""Fields beyond those that a line takes. Often they are the rest of a number that was typed with a comma."""

import re
from collections.abc import Callable, Iterable

from numba_fem.formats.inp.cards import Card
from numba_fem.runtime.errors import counted, shown

_EXPONENT = r"(?:[ed][+-]?\d+|[+-]\d+)?"
_FLAGS = re.ASCII | re.IGNORECASE
_ZERO = re.compile(rf"\s*[+-]?0*\.?0*{_EXPONENT}\s*", _FLAGS)
# A blank after the comma shows that two fields are meant, unless the second makes no sense alone: 000, or 85e-9.
_THOUSANDS = re.compile(rf"[+-]?[1-9]\d{{0,2}},(?:\d|\s+0)\d\d(?:\.\d*)?{_EXPONENT}", _FLAGS)
_DECIMAL = re.compile(rf"[+-]?\d+,(?:\d+{_EXPONENT}|\s+\d+[ed]-\d+)", _FLAGS)
_DECIMAL_AFTER_POINTS = re.compile(r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+,\d+", _FLAGS)  # 7.850,00


def are_zero(fields: list[str]) -> bool:
    """Whether every field is zero or blank."""
    return all(map(_ZERO.fullmatch, fields))


def check_surplus(
    card: Card, rows: Iterable[int], width: int, labels: int, is_harmless: Callable[[list[str]], bool] = are_zero
) -> None:
    """Check the lines `rows`, which have more than `width` fields. The first `labels` fields are not real numbers.

    Even a surplus of zeros is refused if a comma inside a number may have pushed it there.
    """
    for row in rows:
        refuse_comma_in_number(card, row, labels)
        surplus = card.lines[row].split(",")[width:]
        if not is_harmless(surplus):
            raise card.error(
                f"this line of {card.title} takes {counted(width, 'field')}, so {shown(','.join(surplus).strip())} "
                "would be lost; remove it, and write numbers with a decimal point and no commas",
                row,
            )


def refuse_comma_in_number(card: Card, row: int, labels: int = 0) -> None:
    """Refuse a line that means something else if one of its commas is a decimal or a thousands comma."""
    line = card.lines[row]
    fields = line.split(",")
    for column in range(labels, len(fields) - 1):
        pair = f"{fields[column].lstrip()},{fields[column + 1].rstrip()}"
        head, _, tail = "".join(pair.split()).lower().replace("d", "e").partition(",")
        tail = re.sub(r"(?<=\d)(?=[+-])", "e", tail)  # Fortran may leave out the letter
        readings = []
        if _DECIMAL_AFTER_POINTS.fullmatch(pair):
            readings.append(f"{head.replace('.', '')}.{tail}")
        if _THOUSANDS.fullmatch(pair):
            readings.append(head + tail)
        if _DECIMAL.fullmatch(pair):
            # 1,0 is 1 either way. It moves the later fields, but stands out only among commas with blanks.
            moves_others = ", " in line and not are_zero(fields[column + 2 :])
            if moves_others or float(f"{head}.{tail}") != float(head):
                readings.append(f"{head}.{tail}")
        if readings:
            first = head if "." in head else f"{head}."
            raise card.error(
                f"{shown(pair)} is two fields of {card.title}, but may be meant as {' or '.join(readings)}; "
                f"write one number without a comma, or two as {shown(f'{first}, {tail}')}",
                row,
            )
