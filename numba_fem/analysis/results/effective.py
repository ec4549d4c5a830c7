"""The result of `homogenize`."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.checks.rounding import lost_to_rounding
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.results.solution import Solution
from numba_fem.dofs.dof_map import Entries
from numba_fem.dofs.nodal_values import NodalValues
from numba_fem.linalg.refinement import Solved
from numba_fem.materials.voigt import AXES, PAIRS
from numba_fem.mesh.grid import read_only
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats


def strain_pairs(dimension: int) -> list[tuple[int, int]]:
    """The axes of each entry of a mean strain: the normal ones, and then the shears."""
    return [pair for pair in PAIRS if max(pair) < dimension]


def load_case_names(dimension: int, is_elastic: bool) -> list[str]:
    return [AXES[i] + AXES[j] for i, j in strain_pairs(dimension)] if is_elastic else list(AXES[:dimension])


class Effective:
    """A periodic cell's `stiffness` or `conductivity`, its engineering constants, and its `local` fields.

    `iterations` has a count per load case, and `residual` is the largest of theirs. A modulus is 0 where the cell
    carries no such load, and a Poisson's ratio that depends on it is NaN. `mesh`, `device`, `solver`, `setup_seconds`
    and `solve_seconds` are as for a `Result`. Units are those of the materials.

    A plane cell has only the entries for x, y and xy. In plane strain, its constants are those of a slice that is
    held along z: a uniform one has the Young's modulus E / (1 - nu^2).
    """

    def __init__(
        self,
        model: Model,
        tensor: Floats,
        fields: list[NodalValues],
        cases: list[Solved],
        solver: str,
        setup_seconds: float,
        solve_seconds: float,
    ) -> None:
        self.mesh = model.mesh
        self.device = model.device.name
        self.solver = solver
        self.setup_seconds = setup_seconds
        self.solve_seconds = solve_seconds
        self.iterations = [len(case.history) for case in cases]
        self.residual = max(case.residual for case in cases)
        self._tensor = read_only(tensor)
        self._solutions = [Solution.of(model, values) for values in fields]
        self._is_elastic = model.field.is_displacement
        self._names = load_case_names(self.mesh.dimension, self._is_elastic)

        strengths, directions = np.linalg.eigh(tensor)
        is_carried = strengths > max(1e-9 * float(np.min(model.stiffness.moduli)), 1e-13 * strengths[-1])
        self._inverse = directions[:, is_carried] / strengths[is_carried] @ directions[:, is_carried].T
        self._slack = directions[:, ~is_carried]
        if self._slack.size:
            names = [name for name, load in zip(self._names, np.eye(len(tensor)), strict=True) if self._yields(load)]
            warn(
                f"the cell carries no {'stress' if self._is_elastic else 'heat along'} {', '.join(names)}: as it "
                "repeats, its solid does not hold together in every direction. An empty margin has that effect too"
            )

    @property
    def stiffness(self) -> Floats:
        """(6, 6), from mean strain to mean stress: xx, yy, zz, xy, yz, xz, with engineering shear. Plane: (3, 3)."""
        return self._tensor_if("stiffness", "stiffness")

    @property
    def conductivity(self) -> Floats:
        """(3, 3) or (2, 2), from minus the mean gradient of the temperature to the mean heat flux."""
        return self._tensor_if("conductivity", "conductivity")

    @property
    def young(self) -> Floats:
        """(3,) or (2,): Young's moduli, under a uniaxial stress along x, y or z."""
        return self._moduli("young", np.eye(len(self._names))[: self.mesh.dimension])

    @property
    def shear(self) -> Floats:
        """(3,): the shear moduli for xy, yz and xz. In the plane (1,)."""
        return self._moduli("shear", np.eye(len(self._names))[self.mesh.dimension :])

    @property
    def bulk(self) -> float:
        """The bulk modulus: a pressure over the relative loss of volume that it causes, or in the plane of area."""
        pressure = [float(i == j) for i, j in strain_pairs(self.mesh.dimension)]
        return float(self._moduli("bulk", np.array([pressure]))[0])

    @property
    def poisson(self) -> Floats:
        """(3, 3) or (2, 2): [i, j] is the contraction along j over the stretch along i, under a stress along i."""
        young = np.where(self.young > 0, self.young, np.nan)
        ratios = -self._inverse[: len(young), : len(young)] * young[:, None]
        return np.where(np.eye(len(young)), 0, np.where(np.isnan(young), np.nan, ratios))

    @property
    def solid_fraction(self) -> float:
        """The share of the cell's volume that is not void."""
        return self.mesh.cell_count / (self.mesh.filling.box if self.mesh.filling else self.mesh).cell_count

    def local(self, mean: ArrayLike) -> Result:
        """The fields, as from `solve`, for a mean strain or temperature gradient, in the order of the tensor's columns.

        The displacement or temperature includes the uniform part, and is zero on average.
        """
        shares = finite_numbers(mean, "mean")
        names = self._names
        if shares.shape != (len(names),):
            what = "strain" if self._is_elastic else "gradient of the temperature"
            raise InputError(f"the mean {what} must be the numbers {', '.join(names)}, not of shape {shares.shape}")

        first = self._solutions[0]
        values = np.zeros((self.mesh.node_count, *first.field.row_shape))
        for case in np.flatnonzero(shares):
            values += shares[case] * self._solutions[case].values.on_host()
        values -= values.mean(axis=0)
        solution = first.with_values(values)
        no_reactions = Entries(indices=np.empty(0, np.int64), values=np.empty(0))
        return Result(
            mesh=self.mesh,
            residual=self.residual,
            at_rounding_level=False,
            history=[],
            device=self.device,
            solver="periodic load cases",
            setup_seconds=0,
            solve_seconds=0,
            _solved_mesh=self.mesh,
            _solution=solution,
            _reactions=no_reactions,
            _lost=lost_to_rounding(self.mesh, solution, no_reactions),
        )

    @property
    def _kind(self) -> str:
        return "stiffness" if self._is_elastic else "conductivity"

    def _tensor_if(self, kind: str, wanted: str) -> Floats:
        if kind != self._kind:
            raise AttributeError(f"this cell has a {self._kind}, and no {wanted}")
        return self._tensor

    def _moduli(self, name: str, loads: Floats) -> Floats:
        self._tensor_if("stiffness", name)
        return np.array([0.0 if self._yields(load) else 1 / (load @ self._inverse @ load) for load in loads])

    def _yields(self, load: Floats) -> bool:
        return bool(np.linalg.norm(load @ self._slack) > 1e-4)

    def __repr__(self) -> str:
        names = self._names
        shown = np.where(np.abs(self._tensor) > 1e-12 * np.abs(self._tensor).max(), self._tensor, 0)
        cells = " x ".join(map(str, self.mesh.image_shape or ()))
        lines = [
            f"Effective {self._kind} of {cells} cells, {self.solid_fraction:.1%} solid, on {self.device}",
            f"{self.solver}: {', '.join(map(str, self.iterations))} iterations, residual {self.residual:.1e}",
            f"set-up {self.setup_seconds:.3g} s, solves {self.solve_seconds:.3g} s",
            "  " + "".join(f"{name:>13}" for name in names),
            *(f"{name:2}" + "".join(f"{v:13.6g}" for v in row) for name, row in zip(names, shown, strict=True)),
        ]
        if self._is_elastic:
            dimension = self.mesh.dimension
            shears = ", ".join(names[dimension:])
            constants = {
                f"Young's moduli {', '.join(AXES[:dimension])}": self.young,
                f"shear moduli {shears}": self.shear,
                f"Poisson's ratios {shears}": np.array(
                    [self.poisson[pair] for pair in strain_pairs(dimension)[dimension:]]
                ),
                "bulk modulus": np.array([self.bulk]),
            }
            lines += [f"{name}: {', '.join(f'{v:.6g}' for v in values)}" for name, values in constants.items()]
        return "\n  ".join(lines)
