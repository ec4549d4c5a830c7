"""What a solve gives."""

import math
import os
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from numba_fem.analysis.condition import Entries
from numba_fem.mesh.grid import Floats
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.part import Part


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Fields are float64 NumPy arrays with a row a node. A node in no cell has zeros, unless it is prescribed.

    `residual` is |f - K u| on the free unknowns, recomputed in float64, over its value before the first iteration.
    `at_rounding_level` says that this missed `rtol` because float64 allows no smaller one for this model.
    `history` has the solver's own estimate of it after each iteration.
    """

    mesh: Mesh
    residual: float
    at_rounding_level: bool
    history: list[float]
    device: str
    solver: str
    setup_seconds: float
    solve_seconds: float
    copy_seconds: float
    _solution: Floats
    _reactions: Entries

    @property
    def iterations(self) -> int:
        return len(self.history)

    @property
    def displacement(self) -> Floats:
        """(nodes, 3)."""
        return self._field("displacement")

    @property
    def temperature(self) -> Floats:
        """(nodes,)."""
        return self._field("temperature")

    @cached_property
    def reaction(self) -> Floats:
        """The force that the supports put on each node, or the heat that they feed in. Zero where nothing is held."""
        reaction = np.zeros_like(self._solution)
        reaction.reshape(-1)[self._reactions.indices] = self._reactions.values
        return reaction

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the mesh, the solution and the reaction as .vtu, .vtk or .xdmf. A failure leaves an old file whole.

        On a part, every rank must call it. Rank 0 writes those formats, and all ranks write a .pvtu side by side.
        """
        self.mesh.save_fields(path, {self._name: self._solution, "reaction": self.reaction}, {})

    def gather(self) -> "Result | None":
        """On rank 0, the result on the whole mesh, in its order. None on the other ranks, which must call it too."""
        mesh = self.mesh
        if not isinstance(mesh, Part):
            return self
        with mesh.calling("gather"):
            solution, reaction = mesh.gather(self._solution), mesh.gather(self.reaction.reshape(-1))
            if mesh.whole is None or solution is None or reaction is None:
                return None
            held = np.flatnonzero(reaction)
            return replace(self, mesh=mesh.whole, _solution=solution, _reactions=Entries(held, reaction[held]))

    @property
    def _name(self) -> str:
        return "temperature" if self._solution.ndim == 1 else "displacement"

    def _field(self, name: str) -> Floats:
        if name != self._name:
            raise AttributeError(f"this result has a {self._name}, not a {name}")
        return self._solution

    def __repr__(self) -> str:
        rounding = " (rounding level: float64 cannot meet rtol for this model)" if self.at_rounding_level else ""
        mesh = self.mesh
        return (
            f"Result: {mesh.total_nodes:,} nodes, {mesh.total_cells:,} cells, "
            f"{mesh.total_nodes * math.prod(self._solution.shape[1:]):,} unknowns, on {self.device}{mesh.team.place}\n"
            f"  {self.solver}: {self.iterations:,} iteration{'' if self.iterations == 1 else 's'}, "
            f"residual {self.residual:.1e}{rounding}\n"
            f"  set-up {self.setup_seconds:.3g} s, solve {self.solve_seconds:.3g} s, copy {self.copy_seconds:.3g} s"
        )
