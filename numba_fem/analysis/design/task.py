"""What is to be optimised, checked and laid out on the whole box: the cells, the supports and the load cases."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from numba_fem.analysis.conditions import problem
from numba_fem.analysis.conditions.condition import Condition, Entries
from numba_fem.analysis.conditions.constraints import Constraint
from numba_fem.analysis.conditions.in_cells import Gravity, Spin, ThermalStrain
from numba_fem.analysis.conditions.restraints import Restraints
from numba_fem.analysis.design.filtering import FREE, OUTSIDE, SOLID, VOID
from numba_fem.analysis.method import whole_box
from numba_fem.analysis.model import Model
from numba_fem.assembly.cell_values import cell_mask
from numba_fem.elements.derived import Derived
from numba_fem.materials.conductive import Conductive
from numba_fem.materials.elastic import Elastic
from numba_fem.mesh.faces import Faces, Mask
from numba_fem.mesh.grid import Grid
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.interop import to_host
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.host.arrays import Floats, Ints

_OneRegion = str | int | ArrayLike | Faces | Callable[[Floats], ArrayLike]
Region = _OneRegion | Sequence[_OneRegion] | None
Cases = Iterable[problem.Conditions] | None


class Task(NamedTuple):
    device: Device
    grid: Grid
    material: Derived
    held: Ints
    cases: list[Entries]
    kinds: NDArray[np.uint8]


def task_of(model: Model, conditions: problem.Conditions, cases: Cases, solid: Region, void: Region) -> Task:
    mesh = model.mesh
    box, grid = whole_box(model.mesh, "optimize")
    width = model.components
    if not isinstance(model.material, Elastic | Conductive) or np.ndim(model.stiffness.formulation):
        raise InputError("optimize needs isotropic Elastic or Conductive materials, and one formulation")
    supports, common = _split(model, conditions)
    restraints = Restraints(model, supports)
    held = restraints.prescribed
    for index in held.indices[held.values != 0][:1]:
        raise InputError(
            f"optimize needs supports that hold zero, and {problem.unknown(mesh, index, width)} is not"
            + (": measure temperatures from that of the sink" if width == 1 else ": drive the part by forces")
        )
    restraints.require_held(model, mesh, held.indices)
    kinds = _kinds(mesh, grid, solid, void)
    loads = _load_cases(model, common, cases, held.indices)
    task = Task(
        model.device,
        grid,
        model.stiffness.spread(mesh.filling.cells, box.cell_count) if mesh.filling else model.stiffness,
        _in_box(mesh, held.indices, width),
        [Entries(_in_box(mesh, indices, width), values) for indices, values in loads],
        kinds,
    )
    if void is not None:
        _require_load_paths(task, width)
    return task


def _in_box(mesh: Mesh, unknowns: Ints, width: int) -> Ints:
    return mesh.filling.nodes[unknowns // width] * width + unknowns % width if mesh.filling else unknowns


def _split(model: Model, conditions: problem.Conditions) -> tuple[list[Condition], list[Condition]]:
    supports, films, loads = problem.split(model.material, conditions)
    for condition in [*films, *(support for support in supports if isinstance(support, Constraint))]:
        raise InputError(f"optimize does not support {condition.name}: its supports are Fixed and Temperature")
    for load in loads:
        if isinstance(load, Gravity | Spin | ThermalStrain):
            raise InputError(f"optimize does not support {load.name}, which would change with the design")
    return supports, loads


def _load_cases(model: Model, common: list[Condition], cases: Cases, held: Ints) -> list[Entries]:
    if cases is not None and (isinstance(cases, Mapping | str) or not isinstance(cases, Iterable)):
        raise InputError(f"cases must be a list with a list of loads for each case, not a {type(cases).__name__}")
    found = []
    for number, case in enumerate([[]] if cases is None else cases):
        supports, loads = _split(model, case)
        for support in supports:
            raise InputError(f"{support.name} is in cases[{number}], but all cases share the supports in conditions")
        (indices, values), _ = problem.summed(model, [*common, *loads])
        acts = (values != 0) & ~np.isin(indices, held)
        if not acts.any():
            where = "conditions" if cases is None else f"cases[{number}]"
            raise InputError(f"there is nothing to optimise for: {where} has no load on a node that can move")
        found.append(Entries(indices[acts], values[acts]))
    if not found:
        raise InputError("cases is empty")
    return found


def _kinds(mesh: Mesh, grid: Grid, solid: Region, void: Region) -> NDArray[np.uint8]:
    mine = np.full(mesh.cell_count, FREE, np.uint8)
    for name, region, kind in ("solid", solid, SOLID), ("void", void, VOID):
        if region is not None:
            chosen = _mask(mesh, grid, region, name)
            if not chosen.any():
                raise InputError(f"{name}: empty selection")
            for cell in np.flatnonzero(chosen & (mine != FREE))[:1]:
                raise InputError(f"cell {cell} is in both solid and void")
            mine[chosen] = kind
    kinds = np.full(np.prod(grid.shape), OUTSIDE, np.uint8)
    kinds[mesh.image_cells()] = mine
    return kinds


def _mask(mesh: Mesh, grid: Grid, region: Region, name: str) -> Mask:
    mask = np.zeros(mesh.cell_count, np.bool_)
    if isinstance(region, str) and region not in mesh.cell_sets and region in mesh.face_sets:
        region = mesh.faces(region)
    if isinstance(region, Faces):
        mask[region.cells] = True
    elif isinstance(region, list | tuple) and any(isinstance(one, Faces | str) or callable(one) for one in region):
        for one in region:
            mask |= _mask(mesh, grid, one, name)
    elif callable(region):
        places = np.unravel_index(np.arange(np.prod(grid.shape))[mesh.image_cells()], grid.shape, order="F")
        mask = to_host(region((np.column_stack(places) + 0.5) * grid.spacing + grid.origin))
        if mask.dtype != np.bool_ or mask.shape != (mesh.cell_count,):
            raise InputError(f"{name}: the function must give a boolean a cell, not {mask.dtype} of shape {mask.shape}")
    else:
        mask = cell_mask(mesh, region, name)
    return mask


def _require_load_paths(task: Task, width: int) -> None:
    """Through cells that may fill. A source of heat acts in voids too."""
    from scipy import ndimage

    if width == 1:
        return
    may_fill = np.pad(np.isin(task.kinds, (FREE, SOLID)).reshape(task.grid.shape[::-1]), 1)
    groups = ndimage.label(may_fill, np.ones((3, 3, 3)))[0]

    def group_at(nodes: Ints) -> Ints:
        k, j, i = np.unravel_index(nodes, task.grid.node_shape[::-1])
        return np.asarray(np.max([groups[k + c, j + b, i + a] for a, b, c in np.ndindex(2, 2, 2)], axis=0))

    nodes = np.concatenate([loads.indices for loads in task.cases]) // width
    loaded = group_at(nodes)
    for point in task.grid.coordinates(nodes[loaded == 0][:1]):
        raise InputError("a load acts at ({:g}, {:g}, {:g}), where every cell is kept void".format(*point))
    for point in task.grid.coordinates(nodes[~np.isin(loaded, group_at(task.held // width))][:1]):
        raise InputError("void cuts the load at ({:g}, {:g}, {:g}) off from every support".format(*point))
