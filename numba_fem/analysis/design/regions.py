"""The cells of a design: their volumes, those that stay solid or void, and whether the rest can carry the loads.

Arrays have an entry for each cell of the mesh or, if that is an image with voids, of the whole box around it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.analysis.model import Model
from numba_fem.assembly.cell_values import cell_mask
from numba_fem.assembly.terms.mass import Mass
from numba_fem.mesh.faces import Faces, Mask, mask_of
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_OneRegion = str | int | ArrayLike | Faces | Callable[[Floats], ArrayLike]
Region = _OneRegion | Sequence[_OneRegion] | None
Kinds = NDArray[np.uint8]

OUTSIDE, FREE, SOLID, VOID = range(4)  # the kinds of cells


def laid_out(mesh: Mesh, values: NDArray[Any]) -> NDArray[Any]:
    """From a value for each cell of the mesh. The cells outside it get 0."""
    if not mesh.filling:
        return values
    spread = np.zeros(math.prod(mesh.image_shape or ()), values.dtype)
    spread[mesh.image_cells()] = values
    return spread


def volume_shares(model: Model) -> Floats:
    """Each cell's share of the whole volume. That of a plane cell has its thickness, or its way around the axis."""
    mesh = model.given
    device = model.device
    if mesh.has_plane_cells and (not model.stiffness.depths.is_even or np.ndim(model.stiffness.depths.thickness[0])):
        ones = device.upload(np.ones(model.mesh.node_count))
        volumes = replace(Mass.of(model.stiffness, 1.0), component_count=1).work(device, ones, ones)
    else:
        volumes = np.ones(mesh.cell_count) if mesh.image_shape else mesh.cell_volumes
    return laid_out(mesh, volumes / volumes.sum())


def kinds_of(mesh: Mesh, solid: Region, void: Region) -> Kinds:
    kinds = np.full(mesh.cell_count, FREE, np.uint8)
    for name, region, kind in ("solid", solid, SOLID), ("void", void, VOID):
        if region is not None:
            chosen = _mask(mesh, region, name)
            if not chosen.any():
                raise InputError(f"{name}: empty selection")
            twice = np.flatnonzero(chosen & (kinds != FREE))
            if len(twice):
                raise InputError(f"cell {mesh.cell_labels(twice[:1])[0]} is in both solid and void")
            kinds[chosen] = kind
    if not np.any(kinds == FREE):
        raise InputError("every cell is kept solid or void, so there is nothing to design")
    return laid_out(mesh, kinds)


def _mask(mesh: Mesh, region: Region, name: str) -> Mask:
    mask: Any = np.zeros(mesh.cell_count, np.bool_)
    if isinstance(region, str) and region not in mesh.cell_sets and region in mesh.face_sets:
        region = mesh.faces(region)
    if isinstance(region, Faces) and mesh.image_shape:
        mask[region.cells] = True
    elif isinstance(region, Faces) or (isinstance(region, str) and region not in mesh.cell_sets):
        # Not only the cells that own the faces: those of tetrahedra would hang together by their edges.
        mask = mask_of(mesh.nodes(region), mesh.node_count)[mesh.cells].any(axis=1)
    elif isinstance(region, list | tuple) and any(isinstance(one, Faces | str) or callable(one) for one in region):
        for one in region:
            mask |= _mask(mesh, one, name)
    elif callable(region):
        mask = to_host(region(mesh.cell_centers.copy()))
        if mask.dtype != np.bool_ or mask.shape != (mesh.cell_count,):
            raise InputError(
                f"{name}: the function must give a boolean per cell, not {mask.dtype} of shape {mask.shape}"
            )
    else:
        mask = cell_mask(mesh, region, name)
    return np.asarray(mask)


def require_load_paths(model: Model, kinds: Kinds, loaded: Ints, held: Ints) -> None:
    """Refuses a `loaded` node that no chain of cells which may fill joins to one that may be `held`."""
    mesh = model.mesh
    may_fill = np.isin(kinds, (FREE, SOLID))
    group_at = (
        _groups_in_image(mesh, may_fill) if mesh.image_shape else _groups(mesh, may_fill[model.given.image_cells()])
    )

    def place_of_first(nodes: Ints) -> str:
        return f"({', '.join(f'{along:g}' for along in mesh.coordinates(nodes[:1])[0])})"

    groups = group_at(loaded)
    in_voids = loaded[groups == 0]
    if len(in_voids):
        raise InputError(f"a load acts at {place_of_first(in_voids)}, where every cell is kept void")
    cut_off = loaded[~np.isin(groups, group_at(held))]
    if len(cut_off):
        raise InputError(f"void cuts the load at {place_of_first(cut_off)} off from every support")


def _groups(mesh: Mesh, may_fill: Mask) -> Callable[[Ints], Ints]:
    """A function that numbers the connected piece at each of some nodes. A node among voids alone has the number 0."""
    from scipy import sparse
    from scipy.sparse.csgraph import connected_components

    cells = mesh.cells[may_fill]
    ends = cells[:, 0].repeat(mesh.width), cells.ravel()
    links = sparse.coo_array((np.ones(cells.size, np.bool_), ends), shape=(mesh.node_count,) * 2)
    groups = 1 + connected_components(links, directed=False)[1]
    is_among_voids = mesh.used.copy()
    is_among_voids[cells] = False
    groups[is_among_voids] = 0
    return lambda nodes: groups[nodes]


def _groups_in_image(mesh: Mesh, may_fill: Mask) -> Callable[[Ints], Ints]:
    """As `_groups`, without listing the cells."""
    from scipy import ndimage

    shape = np.array(mesh.image_shape)[::-1]
    groups = ndimage.label(np.pad(may_fill.reshape(shape), 1), np.ones((3,) * len(shape)))[0]

    def group_at(nodes: Ints) -> Ints:
        places = np.column_stack(np.unravel_index(mesh.filling.nodes[nodes] if mesh.filling else nodes, shape + 1))
        around = [groups[tuple((places + corner).T)] for corner in np.ndindex((2,) * groups.ndim)]
        return np.asarray(np.max(around, axis=0))

    return group_at
