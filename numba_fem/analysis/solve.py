"""The linear static solve."""

import numbers
import time
from collections.abc import Iterable

import numpy as np
from numpy.typing import DTypeLike

from numba_fem.analysis.conditions import Condition, Entries
from numba_fem.analysis.problem import supports_and_loads
from numba_fem.analysis.result import Result
from numba_fem.assembly.operators import matrix_free, matrix_free_bytes, require_model
from numba_fem.elements.materials import Material
from numba_fem.linalg.cg import ConjugateGradients
from numba_fem.linalg.constrained import Constrained
from numba_fem.linalg.jacobi import Jacobi
from numba_fem.linalg.refinement import refine
from numba_fem.linalg.vectors import VectorSpace, put
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.choice import DeviceLike, get_device
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.interop import float_type
from numba_fem.runtime.jit import Array

_PRECONDITIONERS = {"auto": Jacobi, "jacobi": Jacobi}


def solve(
    mesh: Mesh,
    material: Material,
    conditions: Condition | Iterable[Condition],
    rtol: float = 1e-8,
    *,
    preconditioner: str = "auto",
    max_iterations: int | None = None,
    device: DeviceLike = None,
    dtype: DTypeLike | None = None,
) -> Result:
    """Solves K u = f by matrix-free conjugate gradients on the device, or raises a `ConvergenceError`.

    A result always meets `rtol` on the residual recomputed in float64. `dtype` is the precision of the iterations;
    with float32 they are repeated on the remaining error, and the result is float64 all the same.

    >>> from numba_fem import Elastic, Fixed, Traction, box
    >>> bar = box((4, 1, 1), size=(2, 1, 1))
    >>> result = solve(bar, Elastic(young=100, poisson=0), [Fixed("xmin"), Traction("xmax", (5, 0, 0))])
    >>> round(float(result.displacement[:, 0].max()), 6)
    0.1
    """
    started = time.perf_counter()
    require_model(mesh, material)
    _check_options(rtol, preconditioner, max_iterations)
    on, real, double = get_device(device), float_type(dtype), np.dtype(np.float64)
    components = material.physics.components
    size = mesh.node_count * components
    vector_bytes = size * (3 * double.itemsize + (ConjugateGradients.VECTORS + 1) * real.itemsize)
    on.require(vector_bytes + matrix_free_bytes(on, double, mesh, material), f"solving for {size:,} unknowns")
    supports, loads = supports_and_loads(mesh, material, conditions)

    held, space = on.upload(supports.indices), VectorSpace(on, size, double)
    exact = working = Constrained(matrix_free(mesh, material, device=on), held)
    if real != double:
        working = Constrained(matrix_free(mesh, material, device=on, dtype=real), held)
    inverse = _PRECONDITIONERS[preconditioner](working.whole)
    inner = ConjugateGradients(space if real == double else VectorSpace(on, size, real), working, inverse)
    forces, u = _vector(space, loads), _vector(space, supports)
    on.synchronize()

    limit = min(int(max_iterations), 2**53) if max_iterations else min(1000 + 10 * size, 200_000)
    ready = time.perf_counter()
    solved = refine(space, exact, inner, forces, u, float(rtol), limit)
    solution = on.download(u).reshape((-1, components) if components > 1 else -1)
    reactions = Entries(supports.indices, on.download(solved.reaction))
    method = f"{inverse.name}-CG on the {exact.whole.kind} operator in {real}"
    seconds = ready - started, time.perf_counter() - ready
    return Result(mesh, solved.residual, solved.history, on.name, method, *seconds, solution, reactions)


def _check_options(rtol: object, preconditioner: object, max_iterations: object) -> None:
    if not (isinstance(rtol, numbers.Real) and 0 < float(rtol) < 1):
        raise InputError(f"rtol must be a number between 0 and 1, not {rtol!r}")
    if not (isinstance(preconditioner, str) and preconditioner in _PRECONDITIONERS):
        raise InputError(f"preconditioner must be {' or '.join(map(repr, _PRECONDITIONERS))}, not {preconditioner!r}")
    if max_iterations is not None and not (isinstance(max_iterations, numbers.Integral) and int(max_iterations) > 0):
        raise InputError(f"max_iterations must be a positive integer, not {max_iterations!r}")


def _vector(space: VectorSpace, entries: Entries) -> Array:
    vector = space.zeros()
    put(space.device, vector, space.device.upload(entries.indices), space.device.upload(entries.values))
    return vector
