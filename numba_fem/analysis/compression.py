"""A compression test of an image between two rigid platens."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis.checks.locking import warn_of_locking
from numba_fem.analysis.conditions.at_nodes import Fixed
from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.solve import solve
from numba_fem.assembly.assignment import Materials, assign
from numba_fem.assembly.formulation import Formulation, numbered
from numba_fem.assembly.operators import require_model
from numba_fem.elements.catalogue import FULL
from numba_fem.materials.voigt import AXES
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.grid import Grid
from numba_fem.mesh.loose import find_loose
from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.runtime.device.choice import DeviceLike
from numba_fem.runtime.errors import InputError
from numba_fem.solvers.method import whole_box

PLATENS = "sliding", "bonded"


@dataclass(frozen=True, repr=False)
class Compression:
    """What `compress` gives: the `force` on a platen at a `strain` along `axis`, and the `result` with the fields.

    `height` and `area` are the image's, along and across the axis, voids included. A plane image is as thick as
    its cells are on average.
    """

    result: Result
    axis: str
    strain: float
    force: float
    area: float
    height: float

    @property
    def stiffness(self) -> float:
        """Force over shortening."""
        return self.force / (self.strain * self.height)

    @property
    def modulus(self) -> float:
        """The apparent Young's modulus: force over area and strain."""
        return self.force / (self.strain * self.area)

    def __repr__(self) -> str:
        return (
            f"Compression along {self.axis} by a strain of {self.strain:g}\n"
            f"  area {self.area:.6g}, height {self.height:.6g}, force {self.force:.6g}\n"
            f"  apparent stiffness {self.stiffness:.6g}\n"
            f"  apparent modulus {self.modulus:.6g}"
        )


def compress(
    mesh: Mesh,
    material: Materials,
    axis: str = "z",
    strain: float = 0.01,
    *,
    platens: str = "sliding",
    rtol: float = 1e-8,
    formulation: Formulation = "full",
    preconditioner: str = "auto",
    max_iterations: int | None = None,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
    progress: bool | None = None,
) -> Compression:
    """Shortens a `box` or a `voxels` image along an axis. It gives `.modulus`, `.stiffness`, `.force` and `.result`.

    `platens` is "sliding" (without friction) or "bonded". The other options are those of `solve`. A plane mesh takes
    `PlaneStress` or `PlaneStrain`, and the `axis` "x" or "y".

    >>> from numba_fem import Elastic, voxels
    >>> round(compress(voxels([[[1, 1]], [[0, 0]]]), Elastic(100, 0.3)).modulus, 6)
    50.0
    """
    require_mesh(mesh)
    _, grid = whole_box(mesh, "compress")
    axes = AXES[: grid.dimension]
    if not (isinstance(axis, str) and axis in axes):
        choices = '"x" or "y" for a plane mesh' if grid.dimension == 2 else '"x", "y" or "z"'
        raise InputError(f"axis must be {choices}, not {axis!r}")
    if not (isinstance(strain, Real) and 0 < abs(float(strain)) < 1):
        raise InputError(f"strain must be a share of the height, such as 0.01, not {strain!r}")
    if not (isinstance(platens, str) and platens in PLATENS):
        raise InputError(f'platens must be "sliding" or "bonded", not {platens!r}')
    thickness = _thickness(mesh, material) if grid.dimension == 2 else 1.0
    along = axes.index(axis)
    ends = f"{axis}min", f"{axis}max"
    solid = mesh.solid_voxels()
    if mesh.filling and (loose := find_loose(solid, ends)):
        raise InputError(
            f"the image has parts that do not join the platens: {loose}. Leave them out with "
            f"voxels(..., drop_loose=True, anchors={ends}), or with --drop-loose on the command line"
        )
    height = grid.size[along]
    across = dict.fromkeys(axes if platens == "bonded" else axis, 0.0)
    planes: list[dict[str, Any]] = [{axis: grid.origin[along] + end * height} for end in (0, 1)]
    low, high = (mesh.nodes(**plane) for plane in planes)
    supports = [Fixed(low, **across), Fixed(high, **across | {axis: -strain * height})]
    pins = _pins(mesh, grid, solid, along) if platens == "sliding" else []
    try:
        result = solve(
            mesh,
            material,
            [*supports, *pins],
            rtol,
            nlgeom=False,
            formulation=numbered(mesh, formulation, FULL),
            preconditioner=preconditioner,
            max_iterations=max_iterations,
            device=device,
            dtype=dtype,
            progress=progress,
        )
    except InputError as error:
        if pins and "is free to" in str(error):
            raise InputError(f"{str(error).partition(': add')[0]}, between sliding platens: use bonded ones") from None
        raise
    warn_of_locking(mesh, result._solution.stiffness, is_uneven=platens == "bonded")
    force = float(result._reaction()[low, along].sum())  # rounding loses nothing at the platen that is at rest
    area = thickness * float(np.prod(grid.size)) / height
    return Compression(result=result, axis=axis, strain=float(strain), force=force, area=area, height=height)


def _thickness(mesh: Mesh, material: Materials) -> float:
    require_model(mesh, material)
    depths = assign(mesh, material).depths
    depths.require_even("compress")
    return depths.mean_thickness


def _pins(mesh: Mesh, grid: Grid, solid: Mask, along: int) -> list[Condition]:
    """Supports that stop each separate column from sliding and turning on the lower platen, and carry no force."""
    from scipy import ndimage

    groups = ndimage.label(solid, np.ones((3,) * solid.ndim))[0] if mesh.filling else solid.view(np.uint8)
    across = [name for name in AXES[: grid.dimension] if name != AXES[along]]
    footing = groups.T.take(0, axis=along)
    places = np.argwhere(footing)  # in the order of the first axis across
    names = footing[footing > 0]
    firsts, lasts = (np.unique(listed, return_index=True)[1] for listed in (names, names[::-1]))
    corners = np.insert([places[firsts], places[::-1][lasts] + np.eye(len(across), dtype=int)[0]], along, 0, axis=2)
    nodes = np.ravel_multi_index(tuple(np.moveaxis(corners, 2, 0)), grid.node_shape, order="F")
    near, far = np.searchsorted(mesh.filling.nodes, nodes) if mesh.filling else np.asarray(nodes)
    against_turning = [Fixed(far, **{name: 0}) for name in across[1:]]  # a plane column cannot turn on the platen
    return [Fixed(near, **dict.fromkeys(across, 0)), *against_turning]
