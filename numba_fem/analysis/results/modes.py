"""The result of `modes`."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numba_fem.mesh.grid import read_only
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part
from numba_fem.runtime.errors import InputError
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats

_LISTED = 12


@dataclass(frozen=True, eq=False, repr=False)
class Modes:
    """`frequencies` (count,) are in cycles per time, lowest first. `shapes` is (count, nodes, 3), each with x'M x = 1.

    Both are read-only. On a plane mesh a shape has two components. A deck may ask for another scale.

    `history` has the largest error of a shape after each iteration. `at_rounding_level` says that the last one missed
    `rtol`, because float64 allows no smaller one for this model. `mesh`, `device`, `solver`, `setup_seconds` and
    `solve_seconds` are as for a `Result`.
    """

    mesh: Mesh
    frequencies: Floats
    shapes: Floats
    at_rounding_level: bool
    history: list[float]
    device: str
    solver: str
    setup_seconds: float
    solve_seconds: float
    _solved_nodes: int
    _raising: list[str]

    def __post_init__(self) -> None:
        read_only(self.frequencies)
        read_only(self.shapes)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Copying and pickling make arrays writeable."""
        self.__dict__.update(state)
        self.__post_init__()

    @property
    def iterations(self) -> int:
        """The number of iterations of the eigensolver."""
        return len(self.history)

    @property
    def residual(self) -> float:
        """The largest error of a shape, relative and in the energy norm."""
        return self.history[-1]

    def save(self, path: FileName) -> None:
        """As `Result.save`. The fields are named as "mode_1 (8.3856 Hz)"."""
        self.mesh.save_fields(path, self._fields, {})

    def to_meshio(self) -> Any:
        """As `Mesh.to_meshio`, with the shapes as point data, named as in `save`."""
        return self.mesh.to_meshio(self._fields)

    def plot(self, mode: int = 0, path: FileName | None = None, **options: Any) -> Any:
        """As `Result.plot`, for `shapes[mode]`."""
        count = len(self.frequencies)
        if not (isinstance(mode, numbers.Integral) and -count <= mode < count):
            raise InputError(f"mode must be an index from 0 to {count - 1}, not {mode!r}")
        title = f"Mode {mode % count + 1}: {self.frequencies[mode]:.6g} Hz"
        shape = self.shapes[mode]
        options = {"title": title, "label": "amplitude", "on": "nodes", "displacement": shape} | options
        return self.mesh.plot(np.linalg.norm(shape, axis=1), path=path, **options)

    def gather(self) -> Modes | None:
        """As `Result.gather`."""
        if not isinstance(self.mesh, Part):
            return self
        by_node = self.mesh.gather(self.shapes.transpose(1, 0, 2))
        if self.mesh.whole is None or by_node is None:
            return None
        return replace(self, mesh=self.mesh.whole, shapes=by_node.transpose(1, 0, 2).copy())

    @property
    def _fields(self) -> dict[str, Floats]:
        return {
            f"mode_{index + 1} ({self.frequencies[index]:.6g} Hz)": shape for index, shape in enumerate(self.shapes)
        }

    def __repr__(self) -> str:
        mesh = self.mesh
        rounding = " (rounding level)" if self.at_rounding_level else ""
        listed = ", ".join(f"{frequency:.6g}" for frequency in self.frequencies[:_LISTED])
        unknowns = mesh.dimension * self._solved_nodes
        lines = [
            f"Modes: {mesh.total_nodes:,} nodes, {mesh.total_cells:,} cells, {unknowns:,} unknowns, "
            f"on {self.device}{mesh.communicator.place}",
            *self._raising,
            f"{self.solver}: {self.iterations:,} iterations, error {self.residual:.1e}{rounding}",
            f"set-up {self.setup_seconds:.3g} s, solve {self.solve_seconds:.3g} s",
            f"Hz: {listed}{', ...' if len(self.frequencies) > _LISTED else ''}",
        ]
        return "\n  ".join(lines)
