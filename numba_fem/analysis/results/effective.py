"""What `homogenize` gives."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from numba_fem.analysis.checks.rounding import lost_to_rounding
from numba_fem.analysis.conditions.condition import Entries
from numba_fem.analysis.model import Model
from numba_fem.analysis.results.result import Result
from numba_fem.analysis.results.state import State
from numba_fem.materials.voigt import AXES, PAIR_NAMES
from numba_fem.mesh.grid import read_only
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, warn
from numba_fem.runtime.host.arrays import Floats

_NAMES = {6: PAIR_NAMES, 3: AXES}


class Effort(NamedTuple):
    """Of one load case."""

    residual: float
    history: list[float]


class Effective:
    """A periodic cell's `stiffness` or `conductivity`, its engineering constants, and its `local` fields.

    `iterations` has a count for each load case, and `residual` is the largest of theirs. A modulus is 0 where the cell
    carries no such load, and a Poisson's ratio that depends on it is NaN. `mesh`, `device`, `solver`, `setup_seconds`
    and `solve_seconds` are as for a `Result`. Units are those of the materials.
    """

    def __init__(
        self,
        model: Model,
        tensor: Floats,
        fields: list[Floats],
        efforts: list[Effort],
        solver: str,
        seconds: tuple[float, float],
    ) -> None:
        self.mesh = model.mesh
        self.device = model.device.name
        self.solver = solver
        self.setup_seconds, self.solve_seconds = seconds
        self.iterations = [len(effort.history) for effort in efforts]
        self.residual = max(effort.residual for effort in efforts)
        self._tensor = read_only(tensor)
        self._states = [State.of(model, field, None) for field in fields]
        strengths, directions = np.linalg.eigh(tensor)
        is_carried = strengths > max(1e-9 * float(np.min(model.stiffness.modulus)), 1e-13 * strengths[-1])
        self._inverse = directions[:, is_carried] / strengths[is_carried] @ directions[:, is_carried].T
        self._slack = directions[:, ~is_carried]
        if self._slack.size:
            names = [
                name for name, load in zip(_NAMES[len(tensor)], np.eye(len(tensor)), strict=True) if self._yields(load)
            ]
            warn(
                f"the cell carries no {'stress' if len(tensor) == 6 else 'heat along'} {', '.join(names)}: as it "
                "repeats, its solid does not hold together in every direction. An empty margin has that effect too"
            )

    @property
    def stiffness(self) -> Floats:
        """(6, 6), from mean strain to mean stress: xx, yy, zz, xy, yz, xz, with engineering shear."""
        return self._of_size(6, "stiffness")

    @property
    def conductivity(self) -> Floats:
        """(3, 3), from minus the mean gradient of the temperature to the mean heat flux."""
        return self._of_size(3, "conductivity")

    @property
    def young(self) -> Floats:
        """(3,), under a stress along x, y or z alone."""
        return self._moduli("young", np.eye(6)[:3])

    @property
    def shear(self) -> Floats:
        """(3,), for xy, yz and xz."""
        return self._moduli("shear", np.eye(6)[3:])

    @property
    def bulk(self) -> float:
        """A pressure over the loss of volume that it causes."""
        return float(self._moduli("bulk", np.array([[1, 1, 1, 0, 0, 0]]))[0])

    @property
    def poisson(self) -> Floats:
        """(3, 3). Entry [i, j] is the contraction along j over the stretch along i, under a stress along i."""
        young = np.where(self.young > 0, self.young, np.nan)
        return np.where(np.eye(3), 0, np.where(np.isnan(young), np.nan, -self._inverse[:3, :3] * young[:, None]))

    @property
    def solid_fraction(self) -> float:
        """The share of the cell's volume that is not void."""
        return self.mesh.cell_count / (self.mesh.filling.box if self.mesh.filling else self.mesh).cell_count

    def local(self, mean: ArrayLike) -> Result:
        """The fields, as from `solve`, for a mean strain (6,; engineering shear) or temperature gradient (3,).

        The displacement or temperature includes the uniform part, and is zero on average.
        """
        shares = finite_numbers(mean, "mean")
        names = _NAMES[len(self._tensor)]
        if shares.shape != (len(names),):
            what = "strain" if len(names) == 6 else "gradient of the temperature"
            raise InputError(f"the mean {what} must be the numbers {', '.join(names)}, not of shape {shares.shape}")
        field = np.zeros_like(self._states[0].field)
        for case in np.flatnonzero(shares):
            field += shares[case] * self._states[case].field
        field -= field.mean(axis=0)
        state = self._states[0].with_field(field)
        none = np.empty(0, np.int64)
        return Result(
            mesh=self.mesh,
            residual=self.residual,
            at_rounding_level=False,
            history=[],
            device=self.device,
            solver="periodic load cases",
            setup_seconds=0,
            solve_seconds=0,
            copy_seconds=0,
            _solved_mesh=self.mesh,
            _state=state,
            _reactions=Entries(none, np.empty(0)),
            _lost=lost_to_rounding(self.mesh, state, none),
        )

    def _of_size(self, size: int, wanted: str) -> Floats:
        if len(self._tensor) != size:
            raise AttributeError(f"this cell has a {'conductivity' if size == 6 else 'stiffness'}, and no {wanted}")
        return self._tensor

    def _moduli(self, name: str, loads: Floats) -> Floats:
        self._of_size(6, name)
        return np.array([0.0 if self._yields(load) else 1 / (load @ self._inverse @ load) for load in loads])

    def _yields(self, load: Floats) -> bool:
        return bool(np.linalg.norm(load @ self._slack) > 1e-4)

    def __repr__(self) -> str:
        size = len(self._tensor)
        names = _NAMES[len(self._tensor)]
        shown = np.where(np.abs(self._tensor) > 1e-12 * np.abs(self._tensor).max(), self._tensor, 0)
        cells = " x ".join(map(str, self.mesh.image_shape or ()))
        lines = [
            f"Effective {'stiffness' if size == 6 else 'conductivity'} of {cells} cells, "
            f"{self.solid_fraction:.1%} solid, on {self.device}",
            f"{self.solver}: {', '.join(map(str, self.iterations))} iterations, residual {self.residual:.1e}",
            f"set-up {self.setup_seconds:.3g} s, solves {self.solve_seconds:.3g} s",
            "  " + "".join(f"{name:>13}" for name in names),
            *(f"{name:2}" + "".join(f"{v:13.6g}" for v in row) for name, row in zip(names, shown, strict=True)),
        ]
        if size == 6:
            constants = {
                "Young's moduli x, y, z": self.young,
                "shear moduli xy, yz, xz": self.shear,
                "Poisson's ratios xy, yz, xz": self.poisson[[0, 1, 0], [1, 2, 2]],
                "bulk modulus": np.array([self.bulk]),
            }
            lines += [f"{name}: {', '.join(f'{v:.6g}' for v in values)}" for name, values in constants.items()]
        return "\n  ".join(lines)
