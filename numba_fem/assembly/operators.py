"""The three ways to K x: `assemble`, `matrix_free`, and `assemble_matvec` for both steps in one call."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.assembly import general_cpu, general_gpu, rows
from numba_fem.assembly.assignment import Materials, require_materials
from numba_fem.assembly.distributed import Distributed, DistributedCsr
from numba_fem.assembly.films import FilmMatrix
from numba_fem.assembly.formulation import Formulation, derived, identity
from numba_fem.assembly.groups import groups_of, is_tuned
from numba_fem.assembly.image_checks import require_fit_for_image
from numba_fem.assembly.moduli import moduli_bytes
from numba_fem.assembly.sparsity import build_pattern
from numba_fem.assembly.unstored import General, Voxel
from numba_fem.elements.derived import Derived
from numba_fem.linalg.block_csr import BlockCsr
from numba_fem.linalg.operator import Operator, Product, StoredOperator
from numba_fem.linalg.sparse import BlockMatrix
from numba_fem.linalg.vectors import summed
from numba_fem.materials.material import Material
from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import DeviceLike, gpu
from numba_fem.runtime.device.interop import borrow, float_type

_PRODUCTS_KEPT = 4
# What a cell adds to the matrix in a large regular mesh. It adds more in any other, so this is no overestimate.
_LEAST_BLOCKS = {"tet4": 2, "wedge6": 10, "hex8": 27, "tet10": 36, "wedge15": 105, "hex20": 230}


def assemble(
    mesh: Mesh,
    material: Materials,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> StoredOperator:
    """The stored matrix, built on the device, with the same bits on every run. The mesh keeps its pattern.

    It offers `K @ x`, `K.apply(x, out)`, `K.diagonal()` and `K.to_scipy()`.

    >>> from numba_fem import Elastic, box
    >>> assemble(box((2, 2, 2)), Elastic(1000, 0.3)).to_scipy().shape
    (81, 81)
    """
    with checked_model(mesh, material, "assemble"):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        cells = derived(mesh, material, formulation)
        return (
            DistributedCsr(_stored, on, real, mesh, cells) if isinstance(mesh, Part) else _stored(on, real, mesh, cells)
        )


def _stored(on: Device, real: np.dtype[Any], mesh: Mesh, material: Derived) -> BlockCsr:
    return BlockCsr(stored_matrix(on, real, mesh, material))


def least_blocks(mesh: Mesh) -> int:
    return _LEAST_BLOCKS[mesh.types[0].name] * mesh.cell_count


def stored_matrix(on: Device, real: np.dtype[Any], mesh: Mesh, material: Derived) -> BlockMatrix:
    purpose = f"the matrix of {mesh.node_count:,} nodes"
    block_bytes = material.physics.components**2 * real.itemsize
    if not mesh.has_kept(("pattern", on)):
        for_adjacency = 8 * mesh.width * mesh.cell_count + 40 * mesh.node_count
        on.require(least_blocks(mesh) * (block_bytes + 4) + for_adjacency, purpose)
    pattern = mesh.kept(("pattern", on), lambda: build_pattern(on, mesh))
    terms = [(group, term) for group in groups_of(mesh, material) for term in group.material.terms()]
    width = material.physics.components
    on.require(min(len(terms), 2) * pattern.columns.size * block_bytes + moduli_bytes(mesh, material, real), purpose)
    each = (rows.block_values(on, real, group, term, pattern) for group, term in terms)
    values = summed(on, each) if terms else on.empty(0, real)
    matrix = BlockMatrix(on, pattern, values, width, width, mesh.node_count)
    if films := FilmMatrix.of(mesh, material):
        films.add_to(matrix)
    return matrix


def matrix_free(
    mesh: Mesh,
    material: Materials,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Operator:
    """K without its matrix. On a GPU, or on a uniform grid, it is several times faster than the stored one.

    It offers `K @ x`, `K.apply(x, out)` and `K.diagonal()`.

    >>> from numba_fem import Conductive, box
    >>> matrix_free(box((2, 2, 2)), Conductive(1), device="cpu")
    <voxel operator: 27 unknowns, float64, on cpu>
    """
    with checked_model(mesh, material, "matrix_free"):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        cells = derived(mesh, material, formulation)
        return (
            Distributed(_unstored, on, real, mesh, cells)
            if isinstance(mesh, Part)
            else _unstored(on, real, mesh, cells)
        )


def _unstored(on: Device, real: np.dtype[Any], mesh: Mesh, material: Derived) -> Operator:
    purpose = f"the product on {mesh.node_count:,} nodes"
    own_bytes = matrix_free_bytes(on, real, mesh, material)
    with_vectors = own_bytes + 2 * mesh.node_count * material.physics.components * real.itemsize
    on.require(own_bytes, purpose)
    on.require(with_vectors, purpose, may_exist=True)
    return (Voxel if mesh.grid and is_tuned(mesh, material) else General)(on, real, mesh, material)


def matrix_free_bytes(device: Device, dtype: np.dtype[Any], mesh: Mesh, material: Derived) -> int:
    """About what `matrix_free` allocates."""
    per_cell = 0 if mesh.grid else device.pick(cpu=general_cpu.BYTES_A_CELL, gpu=general_gpu.BYTES_A_CELL)
    if not is_tuned(mesh, material):
        per_cell = mesh.types[0].node_count * (8 + material.physics.components * dtype.itemsize)
    return moduli_bytes(mesh, material, dtype) + per_cell * mesh.cell_count


def assemble_matvec(
    mesh: Mesh,
    material: Materials,
    x: Any,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """K x without storing K. The mesh keeps the set-up, so only the first call pays for it.

    `x` is (nodes, components), or flat with a node's components together. The result has its shape and precision, and
    lives where it does. Lists and integers count as float64. A device array also chooses the device.

    >>> from numba_fem import Elastic, box
    >>> mesh = box((1, 1, 1))
    >>> forces = assemble_matvec(mesh, Elastic(young=1000, poisson=0), mesh.points * [0.1, 0, 0])
    >>> forces[mesh.nodes(x=1), 0].round(9).tolist()
    [25.0, 25.0, 25.0, 25.0]
    """
    if isinstance(mesh, Part):
        with checked_model(mesh, material, "assemble_matvec"):
            return _matvec(mesh, material, formulation, x, device, dtype)
    if not (isinstance(mesh, Mesh) and isinstance(material, Material)):  # a context would add a tenth to a small call
        require_model(mesh, material)
    return _matvec(mesh, material, formulation, x, device, dtype)


def _matvec(
    mesh: Mesh, material: Materials, formulation: Formulation, x: Any, device: DeviceLike, dtype: DTypeLike | None
) -> Any:
    view = borrow(x)
    on_device = type(view) is DeviceArray
    on = gpu(view.ordinal) if on_device and device is None else mesh.communicator.device(device)  # type: ignore[union-attr]
    if dtype is None:
        dtype = view.dtype if on_device else _host_precision(view.dtype)
    recent: OrderedDict[Any, Product] = mesh.kept("products", OrderedDict)
    key = identity(material, formulation), id(on), dtype
    product = recent.pop(key, None)
    if (
        mesh.communicator.size > 1 and len(set(mesh.communicator.allgather(product and product.serial))) > 1
    ) or not product:
        product = matrix_free(mesh, material, formulation=formulation, device=on, dtype=dtype).bare()
    recent[key] = product
    if len(recent) > _PRODUCTS_KEPT:
        recent.popitem(last=False)
    return product.times(x, view)


def _host_precision(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.kind in "iu" else dtype.newbyteorder("=")


@contextmanager
def checked_model(mesh: Mesh, material: object, call: str) -> Iterator[None]:
    """The start of a public call."""
    require_mesh(mesh)
    with mesh.calling(call):
        require_model(mesh, material)
        yield


def require_model(mesh: object, material: object) -> None:
    require_mesh(mesh)
    if not isinstance(material, Material):
        require_materials(material)
    require_fit_for_image(mesh, material)
