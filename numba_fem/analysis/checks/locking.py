"""The warning for volumetric locking of "full" hex8 cells, in the analyses that use those by default."""

import numpy as np

from numba_fem.assembly.terms.cell_term import CellTerm
from numba_fem.elements.catalogue import FULL
from numba_fem.mesh.mesh import Mesh
from numba_fem.runtime.errors import warn

INCOMPRESSIBLE = 49 * (1 - 1e-9)  # lambda / mu at Poisson's ratio 0.49


def warn_of_locking(mesh: Mesh, stiffness: CellTerm, is_uneven: bool = False) -> None:
    """No cell locks under a uniform strain. `is_uneven` says that the supports make the strain vary."""
    is_uneven = is_uneven or bool(mesh.filling) or bool(np.ptp(stiffness.moduli) or np.ptp(stiffness.lam_over_mu))
    if is_uneven and np.any((stiffness.lam_over_mu >= INCOMPRESSIBLE) & (stiffness.formulation == FULL)):
        warn('"full" cells lock as Poisson\'s ratio nears 0.5, which makes the model too stiff: use formulation="auto"')
