"""The demonstration: a thick pipe under inner pressure, from a mesh file to a check against Lamé's solution."""

from pathlib import Path

import numpy as np

from numba_fem.analysis.conditions import Fixed
from numba_fem.analysis.face_conditions import Traction
from numba_fem.analysis.solve import solve
from numba_fem.elements.materials import Elastic
from numba_fem.mesh.box import box
from numba_fem.mesh.grid import Floats
from numba_fem.mesh.reading import read_mesh
from numba_fem.runtime.choice import DeviceLike

INNER, OUTER, LENGTH = 0.1, 0.2, 0.1  # m
YOUNG, POISSON, PRESSURE = 210e9, 0.3, 100e6  # Pa
TOLERANCE = 2e-3  # of the largest displacement; a little over what this mesh can resolve


def run_demo(folder: Path, device: DeviceLike = None) -> bool:
    """Prints each step, and returns whether the answer is within TOLERANCE."""
    folder.mkdir(parents=True, exist_ok=True)
    block = box((16, 48, 12), size=(OUTER - INNER, np.pi / 2, LENGTH), origin=(INNER, 0, 0))
    block.mapped(_bend).save(folder / "pipe.msh")
    mesh = read_mesh(folder / "pipe.msh")
    print(f"Wrote and read {folder / 'pipe.msh'}, a quarter of a thick steel pipe: {mesh}", flush=True)

    bore = mesh.faces(lambda points: _radius(points) < 1.001 * INNER)
    conditions = [
        Fixed(mesh.faces(x=0), x=0),
        Fixed(mesh.faces(y=0), y=0),
        Fixed(mesh.faces(z=0), z=0),
        Fixed(mesh.faces(z=LENGTH), z=0),
        Traction(bore, lambda points: PRESSURE * _outward(points)),
    ]
    result = solve(mesh, Elastic(YOUNG, POISSON), conditions, device=device)
    result.save(folder / "pipe.vtu")
    print(result, f"Wrote {folder / 'pipe.vtu'}", sep="\n")

    exact = _lame(_radius(mesh.points))[:, None] * _outward(mesh.points)
    error = np.abs(result.displacement - exact).max() / np.abs(exact).max()
    passed = bool(error < TOLERANCE)
    grown, expected = 1e6 * _radius(result.displacement[bore.nodes]).mean(), 1e6 * _lame(np.array(INNER))
    print(
        f"At {PRESSURE / 1e6:g} MPa the bore's radius grows by {grown:.2f} um; "
        f"Lame's closed form gives {expected:.2f} um.\n"
        f"Largest error at any node: {error:.3%} (allowed {TOLERANCE:.1%}): {'PASS' if passed else 'FAIL'}"
    )
    return passed


def _bend(points: Floats) -> Floats:
    radius, angle, z = points.T
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z])


def _radius(points: Floats) -> Floats:
    return np.hypot(points[:, 0], points[:, 1])


def _outward(points: Floats) -> Floats:
    return points * [1, 1, 0] / _radius(points)[:, None]


def _lame(radius: Floats) -> Floats:
    """The radial displacement in plane strain."""
    stress = PRESSURE * INNER**2 / (OUTER**2 - INNER**2)
    return (1 + POISSON) / YOUNG * stress * ((1 - 2 * POISSON) * radius + OUTER**2 / radius)
