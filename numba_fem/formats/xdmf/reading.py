"""Reading the mesh of an XDMF file's first time step."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element

import numpy as np
from numpy.typing import NDArray

from numba_fem.formats.contents import Contents, FileBlock, by_kind, highest_dimension, stacked, tags_from
from numba_fem.formats.lattice import lattice_block, lattice_points
from numba_fem.formats.numbers import like_records, whole
from numba_fem.formats.solids import SUPPORTED, unsupported
from numba_fem.formats.xdmf.attributes import integer_attributes
from numba_fem.formats.xdmf.items import XdmfDocument, setting, shape_of
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints, in_space

# By the code in a mixed topology. Where the number of nodes is 0, it follows the code.
_MIXED = {1: ("vertex", 0), 2: ("line", 0), 3: ("polygon", 0), 4: ("triangle", 3), 5: ("quad", 4), 6: ("tetra", 4)}
_MIXED |= {7: ("pyramid", 5), 8: ("wedge", 6), 9: ("hexahedron", 8), 34: ("line3", 3), 35: ("quad9", 9)}
_MIXED |= {36: ("triangle6", 6), 37: ("quad8", 8), 38: ("tetra10", 10), 48: ("hexahedron20", 20)}
_MIXED |= {39: ("pyramid13", 13), 40: ("wedge15", 15), 41: ("wedge18", 18), 50: ("hexahedron27", 27)}
# The code for each name of a topology that has one type.
CODES = {"tetrahedron": 6, "wedge": 8, "wedge_15": 40, "hexahedron": 9, "tetrahedron_10": 38, "tet_10": 38}
CODES |= {"hexahedron_20": 48, "hex_20": 48, "hexahedron_27": 50, "hex_27": 50}
CODES |= {"pyramid": 7, "pyramid_13": 39, "wedge_18": 41}
CODES |= {"polyvertex": 1, "polyline": 2, "edge_3": 34, "triangle": 4, "triangle_6": 36, "tri_6": 36}
CODES |= {"quadrilateral": 5, "quadrilateral_8": 37, "quad_8": 37, "quadrilateral_9": 35, "quad_9": 35}
# By the dimension of the cells: how the names of the topologies that have fewer start.
_LOWER = {2: ("polyvertex", "polyline", "edge"), 3: ("polyvertex", "polyline", "edge", "polygon", "tri", "quad", "2d")}
_STRUCTURED = "3dsmesh", "3drectmesh", "3dcorectmesh", "2dsmesh", "2drectmesh", "2dcorectmesh"
_DEEPEST = 16


class _XdmfGrid(NamedTuple):
    element: Element
    topology: Element
    kind: str
    attributes: dict[str, NDArray[Any]]


def read_xdmf(source: Path) -> list[Contents]:
    """One piece for each distinct array of points that has solid cells or, if none does, plane cells."""
    document = XdmfDocument(source)
    grids = list(_grids_of_first_step(document, str(source)))
    for dimension in 3, 2:
        pieces = _GridsByPoints()
        for grid in grids:
            if not grid.kind.startswith(_LOWER[dimension]) or _may_give_sets(document, grid, dimension):
                geometry = _only(document, grid.element, "Geometry")
                pieces.add(document, grid.topology, geometry, grid.kind, grid.attributes)
        meshes = [_as_one(list(alike.values())) for alike in pieces.by_points.values()]
        found = [mesh for mesh in meshes if highest_dimension(mesh.blocks) == dimension]
        if found:
            return found
    kinds = sorted({grid.kind for grid in grids})
    raise InputError(f"it has no solid or plane cells (cell types: {', '.join(kinds) or 'none'})")


def _grids_of_first_step(document: XdmfDocument, source: str) -> Iterator[_XdmfGrid]:
    first_time = None
    domains = document.root.findall("Domain")
    seen = set[Element]()
    for grid in [grid for domain in domains for grid in _uniform_grids(document, domain, 0, seen)]:
        times = [float(time.attrib["Value"]) for time in grid.findall("Time[@Value]")]
        first_time = first_time or times
        if times and times != first_time:
            continue
        topology = _only(document, grid, "Topology")
        yield _XdmfGrid(
            element=grid,
            topology=topology,
            kind=setting(topology, "TopologyType", "Type"),
            attributes=integer_attributes(document, grid, source),
        )


def _may_give_sets(document: XdmfDocument, grid: _XdmfGrid, dimension: int) -> bool:
    """Whether a grid of fewer dimensions than the cells has attributes, and could lie on those cells."""
    if not grid.attributes or grid.kind not in CODES:
        return False
    geometry = setting(_only(document, grid.element, "Geometry"), "GeometryType", "Type", default="xyz")
    return geometry in ("xyz", "x_y_z") or (dimension == 2 and geometry in ("xy", "x_y"))


class _GridsByPoints:
    """The grids of a file, grouped by their points.

    Further grids on the same points hold fields or tags of the same cells, or further blocks of cells.
    """

    def __init__(self) -> None:
        self.by_points: dict[bytes, dict[object, Contents]] = {}  # and then by what their topology says
        self._known: dict[object, tuple[Floats, bytes]] = {}  # the points and their digest, by what a geometry says

    def add(
        self,
        document: XdmfDocument,
        topology: Element,
        geometry: Element,
        kind: str,
        attributes: dict[str, NDArray[Any]],
    ) -> None:
        if kind not in (*_STRUCTURED, "mixed", *CODES):
            raise unsupported([kind])
        shape = shape_of(topology, "Dimensions", "NumberOfElements")[::-1] if kind in _STRUCTURED else []
        lattice = lattice_block(shape) if kind in _STRUCTURED else None
        said = *geometry.items(), *shape, *map(id, document.arrays(geometry))
        if said not in self._known:
            points = in_space(_points(document, geometry, shape))
            self._known[said] = points, hashlib.sha256(np.add(points, 0.0, dtype=np.float64, order="C").data).digest()
        points, digest = self._known[said]
        grids = self.by_points.setdefault(digest, {})
        if lattice is not None:
            if len(points) != np.prod(shape):
                raise InputError(f"its Geometry has {len(points):,} points, and its Topology {np.prod(shape):,}")
            grid = grids.setdefault(tuple(shape), Contents(points=points, blocks=[lattice]))
        else:
            cells = *topology.items(), id(document.arrays(topology)[0])
            if cells not in grids:
                first = int(setting(topology, "BaseOffset", "Offset", default="0"))
                grids[cells] = Contents(points=points, blocks=_blocks(document, topology, kind), first_node=first)
            grid = grids[cells]
        _add_tags(grid.blocks, attributes)


def _add_tags(blocks: list[FileBlock], attributes: dict[str, NDArray[Any]]) -> None:
    """An attribute that comes again, as in time steps with no Time, keeps its first values."""
    bounds = np.cumsum([0, *(len(block.nodes) for block in blocks)])
    fitting = {name: values for name, values in attributes.items() if len(values) == bounds[-1]}
    for block, (start, stop) in zip(blocks, pairwise(bounds), strict=True):
        block.tags = tags_from({name: values[start:stop] for name, values in fitting.items()}) | block.tags


def _as_one(grids: list[Contents]) -> Contents:
    """Combine grids that have the same points."""
    if len(grids) == 1:
        return grids[0]
    blocks = (replace(block, nodes=block.nodes - (grid.first_node or 0)) for grid in grids for block in grid.blocks)
    return Contents(points=grids[0].points, blocks=[stacked(alike) for alike in by_kind(blocks)], has_copies=True)


def _uniform_grids(document: XdmfDocument, parent: Element, depth: int, seen: set[Element]) -> Iterator[Element]:
    """The uniform grids below `parent`, each once, however many references lead to it."""
    if depth > _DEEPEST:
        raise InputError(f"its grids lie more than {_DEEPEST} deep, or its references go round in a circle")
    grids = document.children(parent, "Grid")
    for grid in grids[:1] if setting(parent, "CollectionType") == "temporal" else grids:
        kind = setting(grid, "GridType", "Type", default="uniform")
        if grid not in seen and kind != "subset":
            if kind in ("collection", "tree"):
                yield from _uniform_grids(document, grid, depth + 1, seen)
            else:
                yield grid
        seen.add(grid)


def _only(document: XdmfDocument, grid: Element, tag: str) -> Element:
    found = [child for child in grid.findall(tag) if "Reference" not in child.attrib] or document.children(grid, tag)
    if len(found) != 1:
        raise InputError(f"grid {grid.get('Name', '')!r} must have one {tag}, but has {len(found)}")
    return found[0]


def _blocks(document: XdmfDocument, topology: Element, kind: str) -> list[FileBlock]:
    values = whole(document.arrays(topology)[0], "Topology")
    if kind == "mixed":
        blocks = list(_mixed(values))
    else:
        name, width = _MIXED[CODES[kind]]
        given = int(setting(topology, "NodesPerElement", default="0"))
        width = width or given or (1 if name == "vertex" else 2)
        if given not in (0, width):
            raise unsupported([f"{kind} with {given} nodes"])
        blocks = [FileBlock(kind=name, nodes=values.reshape(-1, width))]
    order = shape_of(topology, "Order")
    if order:
        raise InputError(f"its Topology has the Order {order}, which is not supported")
    declared = shape_of(topology, "NumberOfElements", "Dimensions")
    count = sum(len(block.nodes) for block in blocks)
    if declared and declared[0] not in (count, len(values)):
        raise InputError(f"its Topology has {count:,} cells where {declared[0]:,} are declared")
    return blocks


def _mixed(values: Ints) -> Iterator[FileBlock]:
    start = 0
    while start < len(values):
        if values[start] not in _MIXED:
            raise InputError(f"it has cells of XDMF type {values[start]}; {SUPPORTED}")
        kind, width = _MIXED[values[start]]
        head = [0] if width else [0, 1]
        node_count = width or int(values[start + 1])
        records = like_records(values, start, len(head) + node_count, head, len(values), "Topology")
        start += records.size
        yield FileBlock(kind=kind, nodes=records[:, len(head) :])


def _points(document: XdmfDocument, geometry: Element, shape: list[int]) -> Floats:
    kind = setting(geometry, "GeometryType", "Type", default="xyz")
    arrays = document.arrays(geometry)
    match kind, len(arrays):
        case "xyz" | "xy", 1:
            return arrays[0].reshape(-1, len(kind))
        case ("x_y_z", 3) | ("x_y", 2):
            return np.column_stack(arrays)
        case ("vxvyvz", 3) | ("vxvy", 2) if list(map(len, arrays)) == shape:
            return lattice_points(arrays)
        case "origin_dxdydz" | "origin_dxdy", 2 if shape:
            axes = zip(arrays[0][::-1], arrays[1][::-1], shape, strict=True)  # both are given z first
            return lattice_points([origin + step * np.arange(length) for origin, step, length in axes])
    raise InputError(f"its Geometry of type {kind} with {len(arrays)} arrays does not give the points of its Topology")
