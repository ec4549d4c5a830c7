"""The result of `optimize`."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.design import files
from numba_fem.analysis.design.crumbs import without_crumbs
from numba_fem.analysis.design.filtering import Densities
from numba_fem.analysis.design.options import Settings
from numba_fem.analysis.design.regions import SOLID, VOID, Kinds
from numba_fem.assembly.depths import Depths
from numba_fem.formats.writing import naming_the_target
from numba_fem.mesh.excerpt import excerpt
from numba_fem.mesh.faces import Mask
from numba_fem.mesh.grid import read_only
from numba_fem.mesh.mesh import Mesh
from numba_fem.mesh.voxels import image_mesh
from numba_fem.runtime.device.base import Device
from numba_fem.runtime.device.cpu import CPU
from numba_fem.runtime.device.interop import finite_numbers
from numba_fem.runtime.errors import InputError, counted
from numba_fem.runtime.files.saving import FileName
from numba_fem.runtime.host.arrays import Floats, Ints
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


class Space(NamedTuple):
    """What is designed: a mesh, how deep its plane cells are, and the kind of each cell, laid out as in `regions`."""

    mesh: Mesh
    depths: Depths
    kinds: Kinds
    loaded: Ints | None  # nodes, if the mesh is no grid or image


class Record(NamedTuple):
    """The steps that led to a design, with the objective at each, and what the last one found for the limits."""

    steps: list[Step]
    objectives: list[float]
    settings: Settings
    peak_stress: float | None
    constraints: list[float]


class Design(Public):
    """The densities after some `steps`. `mesh` and `device` are as for a `Result`.

    `status` is "running", "converged", "out of steps", "infeasible", "stopped" or "interrupted".
    `density` has a value from 0 to 1 per cell. It stays on the device until it is asked for.
    """

    __all__ = (
        *("mesh", "device", "status", "steps", "history", "compliance", "volume", "density", "variables", "image"),
        *("objective", "peak_stress", "constraints", "to_mesh", "save", "plot"),
    )

    def __init__(self, space: Space, device: Device, layout: Densities, record: Record) -> None:
        self.mesh = space.mesh
        self.device = device.name
        self.steps = record.steps
        self.status = "running"
        self._space = space
        self._on = device
        self._layout = layout
        self._record = record

    @property
    def history(self) -> list[float]:
        """The objective at each step, which by default is the compliance."""
        return list(self._record.objectives)

    @property
    def objective(self) -> float:
        """The last of `history`."""
        return self._record.objectives[-1]

    @property
    def peak_stress(self) -> float | None:
        """The largest von Mises stress at an integration point that has a `stress_limit`, or None if none has."""
        return self._record.peak_stress

    @property
    def constraints(self) -> list[float]:
        """The value of each function that was given as `constraints`."""
        return list(self._record.constraints)

    @property
    def compliance(self) -> float:
        """f . u for these densities, summed over the load cases."""
        return self.steps[-1].compliance

    @property
    def volume(self) -> float:
        """The mean density, with each cell counted by its volume."""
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
        """`density` indexed [x, y, z] or [x, y], with 0 outside the mesh, which must be a grid or an image."""
        if not self.mesh.image_shape:
            raise InputError("only a design on a box, a rectangle or voxels has an image: use density")
        return self._as_image(self._layout.density)

    def to_mesh(self, threshold: float = 0.5) -> Mesh:
        """A mesh of the cells whose density is at least `threshold`.

        Unless the design is on a grid or an image, small loose pieces with no load and no `solid` cell are left out.
        """
        if self._space.loaded is None:
            return self._dense_part(threshold)
        cells = np.flatnonzero(self.density >= self._checked(threshold))
        return without_crumbs(self.mesh, cells, self._space.kinds == SOLID, self._space.loaded)

    def save(self, path: FileName, *, threshold: float | None = None) -> None:
        """Writes .vtu, .vtk or .xdmf with the cell fields "density" and "variables", or .npz with the steps too.

        An .stl has a smooth, watertight surface around the cells whose density is at least `threshold`, by default 0.5.
        """
        target = files.require_target(path)
        suffix = target.suffix.lower()
        if suffix == ".stl":
            from numba_fem.analysis.design.surface.saving import save_stl  # which loads much of SciPy

            with naming_the_target(target):
                level = self._checked(0.5 if threshold is None else threshold)
            kept = self._space.kinds[self.mesh.image_cells()] == SOLID
            save_stl(target, self.mesh, self.density, level, depths=self._space.depths, kept=kept)
        elif threshold is not None:
            raise InputError(f"threshold is for an .stl file, and a {suffix} has every cell: save to_mesh(threshold)")
        elif suffix == ".npz":
            files.write(path, self.as_saved())
        else:
            self.mesh.save_fields(path, {}, {"density": self.density, "variables": self.variables})

    def plot(self, path: FileName | None = None, *, threshold: float | None = None, **options: Any) -> Any:
        """A matplotlib figure of the cells as dense as `threshold`, by density. The options are those of `Mesh.plot`.

        The default threshold is 0.5 or, while no cell is as dense as 0.6, the mean density.
        """
        if threshold is None:
            threshold = 0.5 if self.density.max() >= 0.6 else self.volume * (1 - 1e-9)
        defaults: dict[str, Any] = {"on": "cells", "label": "density", "limits": (0, 1), "cmap": "Blues"}
        shown = self._dense_part(threshold)
        return shown.plot(self.density[self.density >= threshold], path, **defaults | options)

    def as_saved(self) -> files.Saved:
        asymptotes = self._layout.asymptotes
        return files.Saved(
            variables=self._as_image(self._layout.variables),
            steps=np.array(self.steps, np.float64),
            settings=self._record.settings,
            objectives=np.array(self.history),
            asymptotes=None if asymptotes is None else self._on.download(asymptotes).reshape(-1, 3),
            density=self._as_image(self._layout.density),
            solid=self._kept(SOLID),
            void=self._kept(VOID),
        )

    def ended(self, status: str) -> Design:
        """A copy that holds no memory on a GPU."""
        asymptotes = self._layout.asymptotes
        layout = self._layout._replace(
            variables=self._on.download(self._layout.variables),
            density=self._on.download(self._layout.density),
            asymptotes=None if asymptotes is None else self._on.download(asymptotes),
        )
        other = Design(self._space, CPU, layout, self._record)
        other.device = self.device
        other.status = status
        return other

    def _checked(self, threshold: float) -> float:
        level = finite_numbers(threshold, "threshold")
        if level.ndim or not 0 < level <= self.density.max():
            raise InputError(f"threshold must be above 0 and at most the largest density, {self.density.max():g}")
        return float(level)

    def _dense_part(self, threshold: float) -> Mesh:
        level = self._checked(threshold)
        if not self.mesh.image_shape:
            return excerpt(self.mesh, np.flatnonzero(self.density >= level))
        return image_mesh(self.image >= level, whole_box(self.mesh, "a design")[1])

    def _kept(self, kind: int) -> Mask | None:
        is_kept: Mask = self._space.kinds == kind
        return is_kept.reshape(self.mesh.image_shape or -1, order="F") if is_kept.any() else None

    def _as_image(self, values: Any) -> Floats:
        """They stay flat if the mesh lies on no grid."""
        return read_only(self._on.download(values).reshape(self.mesh.image_shape or -1, order="F"))

    def __getstate__(self) -> dict[str, Any]:
        return self.ended(self.status).__dict__

    def __repr__(self) -> str:
        grey = 4 * np.mean(self.density * (1 - self.density))
        figures = [f"compliance {self.compliance:.6g} (at first {self.steps[0].compliance:.6g})"]
        if self.objective not in (self.compliance, self.volume):
            figures.insert(0, f"objective {self.objective:.6g} (at first {self.history[0]:.6g})")
        figures.append(f"volume {self.volume:.4g}")
        if self.peak_stress is not None:
            figures.append(f"peak stress {self.peak_stress:.4g}")
        return (
            f"Design: {self.mesh.cell_count:,} cells, {counted(len(self.steps), 'step')} on {self.device}, "
            f"{self.status}\n"
            f"  {', '.join(figures)}, {grey:.0%} grey\n"
            f"  {sum(step.iterations for step in self.steps):,} iterations of CG, "
            f"{sum(step.seconds for step in self.steps):.3g} s"
        )
