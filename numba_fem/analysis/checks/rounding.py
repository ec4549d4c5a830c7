"""The check for stress that is lost to rounding, in cells that are very stiff and move as a whole, such as a platen.

Their strain is a difference of nearly equal displacements. float64 leaves it an error of eps |u| / h, and the stress
one of M eps |u| / h, where M = lambda + 2 mu. The same holds for the flux in a very good conductor.
"""

from typing import Any, NamedTuple

import numpy as np

from numba_fem.analysis.results.solution import Solution
from numba_fem.dofs.dof_map import Entries
from numba_fem.materials.fields import TEMPERATURE
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.device.communicator import Communicator
from numba_fem.runtime.host.arrays import Floats

_EPS = 2.0**-52
_MOST_NOISE = 1e-3  # of the largest stress
_HARMLESS_CONTRAST = 1e6
_RIGID = 1e8  # times the modulus of what lies around it


class Lost(NamedTuple):
    """Why a result has no stress or heat flux."""

    cause: str
    at_supports: bool  # so the reactions are lost too


def lost_to_rounding(solved: Mesh, solution: Solution, reactions: Entries) -> Lost | None:
    """None if the stress can be trusted. Only a model with a high contrast needs its solution on the host for this."""
    if not solution.has_flux:
        return None
    communicator = solved.communicator
    mesh = solution.mesh
    is_solid = solution.field != TEMPERATURE
    shear = solution.stiffness.moduli
    factor = solution.stiffness.lam_over_mu + 2 if is_solid else 1.0
    stiffest = max(communicator.allgather(float(np.max(shear, initial=0) * np.max(factor, initial=0))))
    softest = min(communicator.allgather(float(np.min(shear, initial=np.inf) * np.min(factor, initial=np.inf))))
    if stiffest <= _HARMLESS_CONTRAST * softest:
        return None

    # The reactions give a lower bound on the largest stress.
    sizes = np.abs(solution.values.on_host())
    if is_solid:
        sizes = sizes.max(axis=1)
    largest = max(communicator.allgather(float(sizes.max(initial=0))))
    length = float(np.linalg.norm(np.ptp(solved.bounds, axis=0)))
    carried = sum(communicator.allgather(np.abs(reactions.values).sum()))
    if _EPS * stiffest * largest / solved.shortest_edge <= _MOST_NOISE * carried / length**2:
        return None

    noise = _EPS * shear * factor * sizes[mesh.cells].max(axis=1) / _cell_sizes(mesh)
    stress = np.abs(solution.gauss_values().in_cells()).max(axis=1)
    negligible = _MOST_NOISE * softest * largest / length
    trusted = max(communicator.allgather(float(stress.max(where=stress > 10 * noise, initial=negligible))))
    noisy = np.flatnonzero(noise > _MOST_NOISE * trusted)
    labels = [label for some in communicator.allgather(solved.cell_labels(noisy[:1]).tolist()) for label in some]
    if not labels:
        return None
    supported = reactions.indices // solution.field.components
    at_supports = any(communicator.allgather(bool(np.isin(supported, mesh.cells[noisy]).any())))
    return Lost(cause=_cause(min(labels), stiffest / softest, is_solid), at_supports=at_supports)


def softened_moduli(moduli: Any, communicator: Communicator) -> Any:
    """Scales down the moduli above the widest gap, as far as leaves them rigid. None if no gap is that wide.

    The stress in a rigid part does not depend on its modulus, and with these moduli float64 can resolve its strain.
    """
    decades = np.unique(np.concatenate(communicator.allgather(np.unique(np.floor(np.log10(np.ravel(moduli)))))))
    if len(decades) < 2:
        return None
    is_stiff = np.log10(moduli) >= decades[np.diff(decades).argmax() + 1]
    below = max(communicator.allgather(float(np.max(moduli, where=~is_stiff, initial=0))))
    above = min(communicator.allgather(float(np.min(moduli, where=is_stiff, initial=np.inf))))
    return np.where(is_stiff, moduli * (_RIGID * below / above), moduli) if above > _RIGID * below else None


def _cell_sizes(mesh: Mesh) -> Any:
    """The distance from each cell's first node to its nearest other one."""
    places: Floats = mesh.points[mesh.cells]
    distances = np.linalg.norm(places - places[:, :1], axis=2)
    return distances.min(axis=1, where=distances > 0, initial=np.inf)


def _cause(cell: int, contrast: float, is_solid: bool) -> str:
    if is_solid:
        return (
            f"cell {cell} is in a part so stiff that float64 cannot tell its strain from its motion (the moduli differ "
            f"by {contrast:.0e}). Make it at most a million times stiffer than the rest, which is as good as rigid, "
            "or leave it out and prescribe the motion of the faces that it touches"
        )
    return (
        f"cell {cell} is in a part that conducts so well that float64 cannot tell its temperatures apart (the "
        f"conductivities differ by {contrast:.0e}). Make it conduct at most a million times better than the rest, "
        "or leave it out and prescribe the temperature of the faces that it touches"
    )
