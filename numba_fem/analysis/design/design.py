"""The result of `optimize`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.design import files
from numba_fem.analysis.design.criteria import Densities
from numba_fem.analysis.design.options import Settings
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.voxels import image_mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, counted
from numba_fem.runtime.files.saving import FileName, as_path
from numba_fem.runtime.host.arrays import Floats
from numba_fem.runtime.public import Public
from numba_fem.solvers.method import whole_box


class Step(NamedTuple):
    """One step's `compliance`, `volume` and the projection's `sharpness`, and the `seconds` that it took.

    `change` is the largest change of a variable in the step. `iterations` of CG are summed over the load cases.
    """

    compliance: float
    volume: float
    change: float
    sharpness: float
    iterations: int
    seconds: float


class Design(Public):
    """The densities after some `steps`. `status` is "running", "converged", "out of steps", "stopped" or "interrupted".

    `density` has a value from 0 to 1 per cell. It stays on the device until it is asked for.
    `mesh` and `device` are as for a `Result`.
    """

    __all__ = (
        *("mesh", "device", "status", "steps", "history", "compliance", "volume", "density", "variables", "image"),
        *("to_mesh", "save", "plot"),
    )

    def __init__(self, mesh: Mesh, device: Device, layout: Densities, steps: list[Step], settings: Settings) -> None:
        self.mesh = mesh
        self.device = device.name
        self.steps = steps
        self.status = "running"
        self._on = device
        self._layout = layout
        self._settings = settings

    @property
    def history(self) -> list[float]:
        """The compliance at each step."""
        return [step.compliance for step in self.steps]

    @property
    def compliance(self) -> float:
        """f . u for these densities, summed over the load cases."""
        return self.steps[-1].compliance

    @property
    def volume(self) -> float:
        """The mean density."""
        return self.steps[-1].volume

    @cached_property
    def density(self) -> Floats:
        """(cells,), from 0 to 1."""
        return read_only(self._on.download(self._layout.density)[self.mesh.image_cells()])

    @cached_property
    def variables(self) -> Floats:
        """(cells,): the densities before the filter and the projection."""
        return read_only(self._on.download(self._layout.variables)[self.mesh.image_cells()])

    @property
    def image(self) -> Floats:
        """`density` indexed [x, y, z] or [x, y], with 0 outside the mesh."""
        return self._as_image(self._layout.density)

    def to_mesh(self, threshold: float = 0.5) -> Mesh:
        """A mesh of the cells whose density is at least `threshold`."""
        level = finite_numbers(threshold, "threshold")
        if level.ndim or not 0 < level <= self.density.max():
            raise InputError(f"threshold must be above 0 and at most the largest density, {self.density.max():g}")
        return image_mesh(self.image >= level, whole_box(self.mesh, "a design")[1])

    def save(self, path: FileName) -> None:
        """Writes .vtu, .vtk or .xdmf with the cell fields "density" and "variables", or .npz with the steps too."""
        if as_path(path).suffix.lower() == ".npz":
            files.write(path, self.variable_image, self.image, self.steps, self._settings)
        else:
            files.require_target(path)
            self.mesh.save_fields(path, {}, {"density": self.density, "variables": self.variables})

    def plot(self, path: FileName | None = None, *, threshold: float | None = None, **options: Any) -> Any:
        """A matplotlib figure of `to_mesh(threshold)`, coloured by density. The options are those of `Mesh.plot`.

        The default threshold is 0.5 or, while no cell is as dense as 0.6, the mean density.
        """
        if threshold is None:
            threshold = 0.5 if self.density.max() >= 0.6 else self.volume * (1 - 1e-9)
        defaults: dict[str, Any] = {"label": "density", "limits": (0, 1), "cmap": "Blues"}
        return self.to_mesh(threshold).plot(self.image, path, **defaults | options)

    @property
    def variable_image(self) -> Floats:
        return self._as_image(self._layout.variables)

    def ended(self, status: str) -> Design:
        """A copy that holds no memory on a GPU."""
        variables = self._on.download(self._layout.variables)
        density = self._on.download(self._layout.density)
        layout = self._layout._replace(variables=variables, density=density)
        copy = Design(self.mesh, CPU, layout, steps=self.steps, settings=self._settings)
        copy.device = self.device
        copy.status = status
        return copy

    def _as_image(self, values: Any) -> Floats:
        return read_only(self._on.download(values).reshape(self.mesh.image_shape or (), order="F"))

    def __getstate__(self) -> dict[str, Any]:
        return self.ended(self.status).__dict__

    def __repr__(self) -> str:
        count = len(self.steps)
        first = self.steps[0].compliance
        grey = 4 * np.mean(self.density * (1 - self.density))
        return (
            f"Design: {self.mesh.cell_count:,} cells, {counted(count, 'step')} on {self.device}, "
            f"{self.status}\n"
            f"  compliance {self.compliance:.6g} (at first {first:.6g}), volume {self.volume:.4g}, {grey:.0%} grey\n"
            f"  {sum(step.iterations for step in self.steps):,} iterations of CG, "
            f"{sum(step.seconds for step in self.steps):.3g} s"
        )
