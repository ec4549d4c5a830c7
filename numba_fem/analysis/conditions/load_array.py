"""An array of nodal loads, which a `Solver` takes in the place of conditions."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.conditions.condition import Condition
from numba_fem.analysis.conditions.midside_loads import on_raised_cells
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.spread import Applied
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError


class LoadArray(Condition):
    """On the user's nodes, it is a `Force` or a `HeatFlow` at each. On those that are solved, it is f itself."""

    suits_any_material = True
    where = None

    def __init__(self, loads: ArrayLike) -> None:
        self._loads = finite_numbers(loads, "loads")

    def _arguments(self) -> dict[str, Any]:
        return {"loads": self._loads}

    def applied(self, model: Model) -> Applied:
        is_as_solved = self._fits(model, model.mesh)
        if not (is_as_solved or self._fits(model, model.given)):
            shapes = dict.fromkeys(shape for mesh in (model.given, model.mesh) for shape in _shapes(model, mesh)[:2])
            raise InputError(
                f"an array of loads must have shape {' or '.join(map(str, shapes))}{model.mesh.communicator.place}, "
                f"not {self._loads.shape}"
            )
        rows = self._loads.reshape(-1, model.components)
        if model.midsides and not is_as_solved:
            nodes, rows = on_raised_cells(model.midsides, np.arange(len(rows)), rows)
        else:
            nodes = np.flatnonzero(rows.any(axis=1))
            rows = rows[nodes]
        return Applied(loads=self._on_all_components(nodes, rows))

    def require_movable(self) -> None:
        """Its loads stay with their nodes."""

    def _fits(self, model: Model, mesh: Mesh) -> bool:
        return all(mesh.communicator.allgather(self._loads.shape in _shapes(model, mesh)))


def _shapes(model: Model, mesh: Mesh) -> list[tuple[int, ...]]:
    nodes = mesh.node_count
    return [(nodes, *model.field.row_shape), (nodes * model.components,), (nodes, model.components)]


def with_arrays(loads: Any) -> Any:
    """The conditions, with a `LoadArray` for an array of numbers: alone, or beside others in a list or a dict."""
    if _is_array(loads):
        return [LoadArray(loads)]
    if not isinstance(loads, list | tuple | Mapping):
        return loads
    given = list(loads.values() if isinstance(loads, Mapping) else loads)
    if given and _starts_with_a_number(given):
        return [LoadArray(given)]
    return [LoadArray(one) if _is_array(one) else one for one in given]


def _is_array(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.ndim > 0 and value.dtype != object
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def _starts_with_a_number(nested: Any) -> bool:
    if isinstance(nested, list | tuple):
        return bool(nested) and _starts_with_a_number(nested[0])
    return isinstance(nested, int | float | np.number)
