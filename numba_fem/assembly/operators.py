"""The three ways to K x: `assemble`, `matrix_free`, and `assemble_matvec` for both steps in one call."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.assembly.assignment import Materials, require_materials
from numba_fem.assembly.distributed import Distributed, DistributedCsr
from numba_fem.assembly.form import MatrixFree, WeakForm
from numba_fem.assembly.formulation import Formulation, identity, weak_form
from numba_fem.assembly.image_checks import require_fit_for_image
from numba_fem.linalg.block_csr import BlockCsr
from numba_fem.linalg.operator import DeviceOperator, Product
from numba_fem.materials.material import Material
from numba_fem.mesh.mesh import Mesh, require_mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.device.array import DeviceArray
from numba_fem.runtime.device.autograd import for_writing_out, through_autograd
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.choice import DeviceLike, gpu
from numba_fem.runtime.device.interop import borrow, float_type

if TYPE_CHECKING:
    from numba_fem.linalg.scipy_operator import Operator, StoredOperator

_PRODUCTS_KEPT = 4


def assemble(
    mesh: Mesh,
    material: Materials,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> StoredOperator:
    """The stored matrix, built on the device, with the same bits on every run. The mesh keeps its pattern.

    It is a SciPy `LinearOperator`, and gives its CSR to SciPy, CuPy and PyTorch.

    >>> from numba_fem import Elastic, box
    >>> assemble(box((2, 2, 2)), Elastic(1000, 0.3)).to_scipy().shape
    (81, 81)
    """
    with checked_model(mesh, material, "assemble"):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        return stored_for_users(weak_form(mesh, material, formulation), on, real)


def stored_for_users(form: WeakForm, device: Device, dtype: np.dtype[Any]) -> StoredOperator:
    from numba_fem.linalg.scipy_operator import StoredOperator

    def build(form: WeakForm) -> DeviceOperator:
        if isinstance(form.mesh, Part):
            return DistributedCsr(_block_csr, form, device, dtype)
        return _block_csr(form, device, dtype)

    return StoredOperator(build(form), None if form.is_symmetric else lambda: build(form.transposed()))


def _block_csr(form: WeakForm, device: Device, dtype: np.dtype[Any]) -> BlockCsr:
    return BlockCsr(form.assemble(device, dtype))


def matrix_free(
    mesh: Mesh,
    material: Materials,
    *,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Operator:
    """K without its matrix. On a GPU, or on a uniform grid, it is several times faster than the stored one.

    It is a SciPy `LinearOperator` that also takes device arrays.

    >>> from numba_fem import Conductive, box
    >>> matrix_free(box((2, 2, 2)), Conductive(1), device="cpu")
    <voxel operator: 27 unknowns, float64, on cpu>
    """
    with checked_model(mesh, material, "matrix_free"):
        on = mesh.communicator.device(device)
        real = float_type(dtype)
        return matrix_free_for_users(weak_form(mesh, material, formulation), on, real)


def matrix_free_for_users(form: WeakForm, device: Device, dtype: np.dtype[Any]) -> Operator:
    from numba_fem.linalg.scipy_operator import Operator

    transposed = None if form.is_symmetric else lambda: operator_of(form.transposed(), device, dtype)
    return Operator(operator_of(form, device, dtype), transposed)


def operator_of(form: WeakForm, device: Device, dtype: np.dtype[Any]) -> MatrixFree | Distributed:
    """The matrix-free K of a form, on a whole mesh or on a rank's part."""
    if isinstance(form.mesh, Part):
        return Distributed(WeakForm.matrix_free, form, device, dtype)
    return form.matrix_free(device, dtype)


def assemble_matvec(
    mesh: Mesh,
    material: Materials,
    x: Any,
    *,
    out: Any = None,
    formulation: Formulation = "full",
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """K x without storing K. The mesh keeps the set-up, so only the first call pays for it.

    `x` is (nodes, components), flat with a node's components together, or (unknowns, columns). The result has its shape
    and precision, and lives where it does, or goes into `out`. Lists and integers count as float64. A device array also
    chooses the device. For a PyTorch tensor that requires gradients, it passes those by x.

    >>> from numba_fem import Elastic, box
    >>> mesh = box((1, 1, 1))
    >>> forces = assemble_matvec(mesh, Elastic(young=1000, poisson=0), mesh.points * [0.1, 0, 0])
    >>> forces[mesh.nodes(x=1), 0].round(9).tolist()
    [25.0, 25.0, 25.0, 25.0]
    """
    if isinstance(mesh, Part):
        with checked_model(mesh, material, "assemble_matvec"):
            return _matvec(mesh, material, formulation, device, dtype, False, x, out)
    if not (isinstance(mesh, Mesh) and isinstance(material, Material)):  # a context would add a tenth to a small call
        require_model(mesh, material)
    return _matvec(mesh, material, formulation, device, dtype, False, x, out)


class _Kept(NamedTuple):
    product: Product
    is_symmetric: bool


def _matvec(
    mesh: Mesh,
    material: Materials,
    formulation: Formulation,
    device: DeviceLike,
    dtype: DTypeLike | None,
    is_transposed: bool,
    x: Any,
    out: Any = None,
) -> Any:
    if getattr(x, "requires_grad", False):
        if out is None:
            with_model = partial(_matvec, mesh, material, formulation, device, dtype)
            return through_autograd(partial(with_model, is_transposed), partial(with_model, not is_transposed), x)
        x = for_writing_out(x)
    view = borrow(x)
    on_device = type(view) is DeviceArray
    on = gpu(view.ordinal) if on_device and device is None else mesh.communicator.device(device)  # type: ignore[union-attr]
    if dtype is None:
        dtype = view.dtype if on_device else _host_precision(view.dtype)
    recent: OrderedDict[Any, _Kept] = mesh.kept("products", OrderedDict)
    key: tuple[Any, ...] = identity(material, formulation), id(on), dtype
    if is_transposed and not (key in recent and recent[key].is_symmetric):
        key += ("transposed",)
    kept = recent.pop(key, None)
    communicator = mesh.communicator
    if (communicator.size > 1 and len(set(communicator.allgather(kept and kept.product.serial))) > 1) or not kept:
        form = _checked_form(mesh, material, formulation, is_transposed)
        kept = _Kept(product=operator_of(form, on, float_type(dtype)).bare(), is_symmetric=form.is_symmetric)
    recent[key] = kept
    if len(recent) > _PRODUCTS_KEPT:
        recent.popitem(last=False)

    product = kept.product
    if product.has_columns(view.shape) and not isinstance(mesh, Part):
        columns = product.columns_of(x, view)
        if columns.width and columns not in product.column_programs:  # a bare product cannot bind new kernels
            whole = operator_of(_checked_form(mesh, material, formulation, is_transposed), on, product.dtype)
            product.column_programs[columns] = whole.column_program(columns)
    return product.times(x, view) if out is None else product.apply(x, out)


def _checked_form(mesh: Mesh, material: Materials, formulation: Formulation, is_transposed: bool) -> WeakForm:
    with checked_model(mesh, material, "matrix_free"):
        form = weak_form(mesh, material, formulation)
        return form.transposed() if is_transposed else form


def _host_precision(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.kind in "iu" else dtype.newbyteorder("=")


@contextmanager
def checked_model(mesh: Mesh, material: object, call: str, may_be_nonlinear: bool = False) -> Iterator[None]:
    """The start of a public call."""
    require_mesh(mesh)
    with mesh.calling(call):
        require_model(mesh, material, may_be_nonlinear)
        yield


def require_model(mesh: object, material: object, may_be_nonlinear: bool = False) -> None:
    require_mesh(mesh)
    require_materials(material, may_be_nonlinear)
    require_fit_for_image(mesh, material)
