"""Reading element blocks, sets and number maps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from numba_fem.formats.contents import Contents, FileBlock, highest_dimension, rows_by_value, united
from numba_fem.formats.exodus.netcdf import NetcdfVariables, read_variables
from numba_fem.formats.numbers import whole
from numba_fem.formats.orders import EXODUS
from numba_fem.formats.solids import unsupported
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.files.text import text_of
from numba_fem.runtime.host.arrays import Ints, in_space

# Our side for each of Exodus's, from its side 1 on.
SIDES = {
    **dict.fromkeys(("tetra", "tetra10"), np.array([0, 1, 2, 3])),
    **dict.fromkeys(("pyramid", "pyramid13", "pyramid14"), np.array([0, 1, 2, 3, 4])),
    **dict.fromkeys(("wedge", "wedge15", "wedge18"), np.array([0, 1, 2, 3, 4])),
    **dict.fromkeys(("hexahedron", "hexahedron20", "hexahedron27"), np.array([2, 1, 3, 0, 4, 5])),
    **dict.fromkeys(("triangle", "triangle6"), np.array([0, 1, 2])),
    **dict.fromkeys(("quad", "quad8", "quad9"), np.array([0, 1, 2, 3])),
}

# By the first letters of the element type: the shape, and its corners.
_SHAPES = {"HEX": ("hexahedron", 8), "TET": ("tetra", 4), "WED": ("wedge", 6), "PYR": ("pyramid", 5)}
_SHAPES |= {"QUA": ("quad", 4), "SHE": ("quad", 4), "TRI": ("triangle", 3), "SPH": ("vertex", 1), "CIR": ("vertex", 1)}
_SHAPES |= dict.fromkeys(("BAR", "BEA", "TRU", "EDG", "ROD"), ("line", 2))


def read_exodus(source: Path) -> Contents:
    variables = read_variables(source)
    arrays = variables.arrays
    if "coord" not in arrays and "coordx" not in arrays:
        raise InputError("it is not an Exodus file: it has no coordinates")
    axes = list(arrays["coord"]) if "coord" in arrays else [arrays[f"coord{a}"] for a in "xyz" if f"coord{a}" in arrays]
    if len(axes) not in (2, 3):
        raise InputError(f"it has no solid or plane cells: its nodes have {len(axes)} coordinates")
    types = dict(_blocks(variables))
    blocks = list(types)
    starts = np.cumsum([0] + [len(block.nodes) for block in blocks])
    if starts[-1] != variables.sizes.get("num_elem", 0):
        raise InputError(f"its blocks hold {starts[-1]:,} of its {variables.sizes.get('num_elem', 0):,} elements")
    ids = _labels(variables, "elem_num_map", int(starts[-1]))
    element_sets = united(_members(variables, "els", "elemset", "elem_els"))
    owners = united(_members(variables, "ss", "sideset", "elem_ss"))
    sides = united(_members(variables, "ss", "sideset", "side_ss"))
    for name, elements in [*element_sets.items(), *owners.items()]:
        if elements.min() < 1 or elements.max() > starts[-1]:
            raise InputError(f"set {name!r} refers to an element that the file does not define")
    dimension = highest_dimension(blocks)
    is_cell = np.repeat([block.dimension == dimension for block in blocks], np.diff(starts))
    is_shell = np.repeat([_is_shell(types[block], len(axes)) for block in blocks], np.diff(starts))
    for name, elements in list(owners.items()):
        if not is_cell[elements - 1].all() or (is_shell[elements - 1] & (sides[name] <= 2)).any():
            warn(f"{source}: side set {name!r} is left out, as it has sides of shells or beams")
            del owners[name]
        else:
            sides[name] = sides[name] - 2 * is_shell[elements - 1]
    for block, start, stop in zip(blocks, starts, starts[1:], strict=False):
        block.ids = ids[start:stop]

    def by_block(elements: Ints) -> Iterator[tuple[FileBlock, Ints, Ints]]:
        """Each block that has some of these elements, with their positions in `elements` and their rows in it."""
        for number, entries in rows_by_value(np.searchsorted(starts, elements) - 1).items():
            yield blocks[number], entries, elements[entries] - starts[number] - 1

    for name, elements in element_sets.items():
        for block, _, rows in by_block(elements):
            block.groups[name] = np.append(block.groups.get(name, rows[:0]), rows)
    for name, elements in owners.items():
        for block, entries, rows in by_block(elements):
            if block.kind not in SIDES:
                continue
            theirs = sides[name][entries]
            ours = SIDES[block.kind]
            if ((theirs < 1) | (theirs > len(ours))).any():
                raise InputError(f"side set {name!r} has a side of a {block.kind} that is not 1 to {len(ours)}")
            block.sides[name] = np.column_stack([rows, ours[theirs - 1]])
    node_sets = united(_members(variables, "ns", "nodeset", "node_ns"))
    return Contents(
        points=in_space(np.column_stack(axes)),
        blocks=blocks,
        node_ids=_labels(variables, "node_num_map", len(axes[0])),
        first_node=1,
        node_sets=node_sets,
    )


def _is_shell(element_type: str, coordinate_count: int) -> bool:
    """Whether its sides 1 and 2 are its front and its back, so that its edges start at 3."""
    return coordinate_count == 3 and element_type.upper().startswith(("SHE", "TRI"))


def _blocks(variables: NetcdfVariables) -> Iterator[tuple[FileBlock, str]]:
    """Each block, with the name of its element type."""
    for number, name in _names(variables, "eb", "block", "connect").items():
        nodes = variables.arrays[f"connect{number}"]
        given = variables.element_types[f"connect{number}"].strip()
        if given[:3].upper() not in _SHAPES:
            raise unsupported([given])
        shape, corners = _SHAPES[given[:3].upper()]
        kind = shape if nodes.shape[1] == corners else f"{shape}{nodes.shape[1]}"
        nodes = EXODUS.to_ours(kind, nodes)
        yield FileBlock(kind=kind, nodes=whole(nodes, name), groups={name: np.arange(len(nodes))}), given


def _members(variables: NetcdfVariables, family: str, unnamed: str, array: str) -> Iterator[tuple[str, Ints]]:
    for number, name in _names(variables, family, unnamed, array).items():
        yield name, whole(variables.arrays[f"{array}{number}"], name)


def _names(variables: NetcdfVariables, family: str, unnamed: str, array: str) -> dict[int, str]:
    """The name of each block or set that has members, by its position in the file. An unnamed one goes by its ID."""
    arrays = variables.arrays
    names = {}
    given = arrays.get(f"{family}_names", np.empty(0))
    ids = arrays.get(f"{family}_prop1", np.empty(0))
    suffixes = (name.removeprefix(array) for name in arrays if name.startswith(array))
    for number in sorted(int(suffix) for suffix in suffixes if suffix.isdigit()):
        name = text_of(given[number - 1].tobytes().partition(b"\0")[0]).strip() if number <= len(given) else ""
        names[number] = name or f"{unnamed}_{ids[number - 1] if number <= len(ids) else number}"
    return names


def _labels(variables: NetcdfVariables, name: str, count: int) -> Ints:
    labels = variables.arrays.get(name, np.arange(1, count + 1))
    if labels.shape != (count,):
        raise InputError(f"{name} has {labels.size:,} entries where {count:,} are needed")
    return whole(labels, name)
