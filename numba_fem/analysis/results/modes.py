"""The result of `modes`."""

from __future__ import annotations

from dataclasses import dataclass

from numba_fem.analysis.results.shapes import Shapes
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.host.arrays import Floats


@dataclass(frozen=True, eq=False, repr=False)
class Modes(Shapes):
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
    _remarks: list[str]

    @property
    def _eigenvalues(self) -> Floats:
        return self.frequencies

    def _labelled(self, text: str) -> str:
        return f"{text} Hz"

    def __repr__(self) -> str:
        return self._summary("Hz")
