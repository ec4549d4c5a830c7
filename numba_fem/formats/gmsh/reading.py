"""Reading MSH 2 and 4, as text or binary."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from numba_fem.formats.contents import (
    SIDE_CORNERS,
    Contents,
    FileBlock,
    by_kind,
    highest_dimension,
    rows_by_value,
    stacked,
    united,
)
from numba_fem.formats.gmsh import version2, version4
from numba_fem.formats.gmsh.sections import MshEncoding, MshSection
from numba_fem.formats.gmsh.version4 import Entity
from numba_fem.formats.numbers import Cursor, cut_short, plain_text
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.files.limits import bytes_in
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Floats, Ints

_NUMERIC = ("$Entities", "$PartitionedEntities", "$Nodes", "$ParametricNodes", "$Elements")
# MSH 2.0 gives no dimension, so its names hold in all. Some programs put a remark after the quotes.
_NAME = re.compile(rb'(?:(?P<dimension>\d)\s+)?(?P<tag>-?\d+)(?:\s*"(?P<quoted>.*)".*|\s+"?(?P<bare>.*))')


def read_gmsh(source: Path) -> Contents:
    cursor = _opened(source)
    found = _MshSections()
    encoding = None
    while word := cursor.word():
        name = text_of(word)
        end = b"$End" + word[1:]
        if name == "$NOD":
            raise InputError("MSH version 1 is not supported; save it as version 4.1 or 2.2")
        cursor.line()
        if not re.fullmatch(r"\$\w+", name):
            continue  # as Gmsh does
        if name.startswith("$End"):
            raise InputError(f"{name} ends a section that has no start")
        if name == "$MeshFormat":
            if encoding:
                raise InputError("it has a second $MeshFormat, as when two files are joined")
            encoding = _encoding(cursor)
        elif name == "$PhysicalNames":
            found.names |= _names(cursor.until(end, name))
        elif name in _NUMERIC and encoding:
            section = MshSection(cursor, name, encoding)
            found.add(section)
            section.require_all_taken()
        else:
            cursor.until(end, name)
        if cursor.word() != end:
            raise cut_short(name)
    if encoding is None:
        raise InputError("it is not a Gmsh file: it has no $MeshFormat")
    contents = found.contents()
    if found.names and contents.blocks and not any(block.groups for block in contents.blocks):
        cause = "Mesh.SaveAll does that in version 2"
        warn(f"{source}: it names physical groups, but no element is in one ({cause})")
    return contents


def _opened(source: Path) -> Cursor:
    content = bytes_in(source)
    header = re.search(rb"\$MeshFormat\s+\S+\s+(\d)", content)
    return Cursor(content if header and header[1] != b"0" else plain_text(content))


def _encoding(cursor: Cursor) -> MshEncoding:
    version, is_binary, size_bytes = map(float, cursor.line().split())
    if not (2 <= version < 3 or version in (4.0, 4.1)):
        raise InputError(f"MSH version {version:g} is not supported; save it as version 4.1 or 2.2")
    if not is_binary:
        return MshEncoding(version=version, order=None, size_bytes=8)
    one = cursor.binary(1, "<i4", "$MeshFormat")[0]
    if one not in (1, 1 << 24) or size_bytes not in (4, 8):
        raise cut_short("$MeshFormat")
    return MshEncoding(version=version, order="<" if one == 1 else ">", size_bytes=int(size_bytes))


def _names(text: bytes) -> dict[Entity, str]:
    count, *lines = (line.strip() for line in text.splitlines() if line.strip())
    rows = [row for row in map(_NAME.fullmatch, lines) if row]
    if not int(count) == len(rows) == len(lines):
        raise cut_short("$PhysicalNames")
    return {
        (dimension, abs(int(row["tag"]))): text_of(row["quoted"] or row["bare"] or b"")
        for row in rows
        for dimension in ([int(row["dimension"])] if row["dimension"] else range(4))
    }


def unnamed_group(dimension: int, tag: int) -> str:
    return f"{('point', 'curve', 'surface', 'volume')[dimension]}_{abs(tag)}"


class _MshSections:
    """What the sections read so far hold. They may come in any order, and more than once."""

    def __init__(self) -> None:
        self.names: dict[Entity, str] = {}
        self._groups: dict[Entity, list[int]] = {}
        self._partitions: dict[Entity, int] = {}
        self._partition_count = 1
        self._nodes: list[tuple[Ints, Floats]] = []
        self._in_entities: list[tuple[Entity, FileBlock]] = []
        self._tags: dict[FileBlock, Ints] = {}

    def add(self, section: MshSection) -> None:
        is_old = section.version < 4
        if section.name == "$Entities":
            self._groups |= version4.entities(section)
        elif section.name == "$PartitionedEntities":
            groups, self._partitions, self._partition_count = version4.partitioned_entities(section)
            self._groups |= groups
        elif section.name == "$ParametricNodes":
            self._nodes.append(version2.parametric_nodes(section))
        elif section.name == "$Nodes":
            self._nodes += [version2.nodes(section)] if is_old else version4.nodes(section)
        elif is_old:
            self._tags |= version2.elements(section)
        else:
            self._in_entities += version4.elements(section)

    def contents(self) -> Contents:
        if not self._nodes:
            raise InputError("it has no $Nodes")
        dimension = highest_dimension([*self._tags, *(block for _, block in self._in_entities)])
        self._require_cells_of_its_model(dimension)
        with_cells = [entity for entity, block in self._in_entities if block.dimension == dimension]
        present = {self._partitions[entity] for entity in with_cells if entity in self._partitions}
        if len(present) == 1 < self._partition_count:
            raise InputError(f"it holds only one of {self._partition_count} partitions; save them all in one file")
        in_entities = (
            block for entity, listed in self._in_entities for block in self._from_entity(entity, listed, dimension)
        )
        blocks = [*map(self._from_tags, by_kind(self._tags)), *map(stacked, by_kind(in_entities))]
        return Contents(
            points=np.concatenate([points for _, points in self._nodes]),
            blocks=blocks,
            node_ids=np.concatenate([labels for labels, _ in self._nodes]),
            first_node=None,
            has_copies=bool(self._tags),  # version 2 lists a cell once for each of its groups
        )

    def _require_cells_of_its_model(self, dimension: int) -> None:
        """`dimension` is that of the elements. A flat face of a solid model must not pass for a plane mesh."""
        named = [group for group, name in self.names.items() if name != self.names.get((0, group[1]))]  # see _NAME
        modelled = max((entity[0] for entity in (*self._groups, *named)), default=0)
        if dimension < modelled and modelled >= 2:
            entities, cells = ("volumes", "solid") if modelled == 3 else ("surfaces", "solid or plane")
            raise InputError(
                f"its model has {entities}, but it has no {cells} cells. Mesh it in {modelled} dimensions, and put the "
                f"{entities} in a physical group: once there is a group, Gmsh saves only the elements in groups"
            )

    def _name(self, dimension: int, tag: int) -> str:
        return self.names.get((dimension, abs(tag))) or unnamed_group(dimension, tag)

    def _from_tags(self, runs: list[FileBlock]) -> FileBlock:
        block = stacked(runs)
        by_tag = rows_by_value(np.concatenate([self._tags[run] for run in runs]))
        block.groups = united((self._name(block.dimension, tag), members) for tag, members in by_tag.items() if tag)
        return block

    def _from_entity(self, entity: Entity, block: FileBlock, cell_dimension: int) -> list[FileBlock]:
        tags = self._groups.get(entity, [])
        rows = np.arange(len(block.nodes))
        # A negative tag means that the group holds the entity reversed, which matters only for the sides of cells.
        is_side = block.kind in SIDE_CORNERS and block.dimension == cell_dimension - 1
        backward = [tag for tag in tags if tag < 0 and is_side]
        block.groups = {self._name(block.dimension, tag): rows for tag in tags if tag and tag not in backward}
        if not backward:
            return [block]
        corners = SIDE_CORNERS[block.kind]  # only their order counts
        nodes = np.hstack([block.nodes[:, corners - 1 :: -1], block.nodes[:, corners:]])
        return [block, replace(block, nodes=nodes, groups={self._name(block.dimension, tag): rows for tag in backward})]
