"""Entities, nodes and elements of MSH 4.0 and 4.1, where physical groups hold entities and entities hold elements."""

from collections.abc import Iterator

from numba_fem.formats.contents import FileBlock
from numba_fem.formats.gmsh.sections import MshSection, element_type
from numba_fem.formats.numbers import cut_short
from numba_fem.formats.orders import GMSH
from numba_fem.runtime.host.arrays import Floats, Ints

Entity = tuple[int, int]  # dimension and tag


def entities(section: MshSection) -> dict[Entity, list[int]]:
    """The physical groups of each entity."""
    groups = {}
    for dimension, count in enumerate(section.sizes(4).tolist()):
        for _ in range(count):
            tag = int(section.integers(1)[0])
            groups[dimension, tag] = _physical_groups(section, dimension)
    return groups


def partitioned_entities(section: MshSection) -> tuple[dict[Entity, list[int]], dict[Entity, int], int]:
    """The physical groups of each entity, the partition of each volume and surface, and the number of partitions."""
    partition_count = section.size()
    groups = {}
    owners = {}
    section.integers(2 * section.size())
    for dimension, count in enumerate(section.sizes(4).tolist()):
        for _ in range(count):
            tag, parent_dimension, _ = section.integers(3).tolist()
            partitions = section.integers(section.size()).tolist()
            if dimension >= 2 and partitions:
                owners[dimension, tag] = partitions[0]
            inherited = _physical_groups(section, dimension)
            # A surface between partitions lists the groups of the volume that it cuts.
            groups[dimension, tag] = inherited if parent_dimension == dimension else []
    return groups, owners, partition_count


def _physical_groups(section: MshSection, dimension: int) -> list[int]:
    section.reals(6 if dimension or section.version < 4.1 else 3)
    groups: list[int] = section.integers(section.size()).tolist()
    if dimension:
        section.integers(section.size())
    return groups


def nodes(section: MshSection) -> Iterator[tuple[Ints, Floats]]:
    for (dimension, _), is_parametric, count in _block_headers(section):
        width = 3 + (dimension if is_parametric else 0)
        if section.version < 4.1:
            labels, rows = section.labelled_reals(count, 3 if dimension == 3 else width)
        else:
            labels = section.sizes(count)
            rows = section.reals(count * width).reshape(count, width)
        yield labels, rows[:, :3]


def elements(section: MshSection) -> Iterator[tuple[Entity, FileBlock]]:
    take = section.integers if section.version < 4.1 else section.sizes
    for entity, code, count in _block_headers(section):
        kind, width = element_type(code)
        rows = take(count * (1 + width)).reshape(count, 1 + width)
        yield entity, FileBlock(kind=kind, nodes=GMSH.to_ours(kind, rows[:, 1:]), ids=rows[:, 0])


def _block_headers(section: MshSection) -> Iterator[tuple[Entity, int, int]]:
    blocks, missing, *_ = section.sizes(2 if section.version < 4.1 else 4).tolist()
    for _ in range(blocks):
        first, second, code = section.integers(3).tolist()
        count = section.size()
        missing -= count
        yield (second, first) if section.version < 4.1 else (first, second), code, count
    if missing:
        raise cut_short(section.name)
