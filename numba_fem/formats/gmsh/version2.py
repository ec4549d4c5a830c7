"""Nodes and elements of MSH 2, where each element names its physical group."""

import numpy as np

from numba_fem.formats.contents import FileBlock
from numba_fem.formats.gmsh.sections import MshSection, element_type
from numba_fem.formats.numbers import cut_short, like_records
from numba_fem.formats.orders import GMSH
from numba_fem.runtime.host.arrays import Floats, Ints


def nodes(section: MshSection) -> tuple[Ints, Floats]:
    return section.labelled_reals(section.leading_count(), 3)


def parametric_nodes(section: MshSection) -> tuple[Ints, Floats]:
    rows = []
    for _ in range(section.leading_count()):
        rows.append(section.labelled_reals(1, 3))
        dimension = int(section.integers(2)[0])
        section.reals(dimension if dimension < 3 else 0)
    return np.concatenate([label for label, _ in rows]), np.concatenate([point for _, point in rows])


def elements(section: MshSection) -> dict[FileBlock, Ints]:
    """The runs of elements of one type, with the physical group of each element."""
    missing = section.leading_count()
    values = section.integers_ahead()
    start = 0
    runs = {}
    while missing > 0:
        if start + 3 > len(values):
            raise cut_short(section.name)
        head = values[start : start + 3].tolist()
        code, count, tags = head if section.is_binary else (head[1], 1, head[2])
        kind, width = element_type(code)
        if count < 1 or tags < 0:
            raise cut_short(section.name)
        if section.is_binary:  # Gmsh repeats the header for every element, and other programs for every type
            records = like_records(
                values, start, 3 + count * (1 + tags + width), [0, 1, 2], missing // count, section.name
            )
            rows = records[:, 3:].reshape(-1, 1 + tags + width)
        else:
            rows = records = like_records(values, start, 3 + tags + width, [1, 2], missing, section.name)
        groups = rows[:, -width - tags] if tags else np.zeros(len(rows), np.int64)
        block = FileBlock(kind=kind, nodes=GMSH.to_ours(kind, rows[:, -width:]), ids=rows[:, 0].astype(np.int64))
        runs[block] = groups
        missing -= len(rows)
        start += records.size
    section.integers(start)
    return runs
