"""Reading the mesh of an .inp file."""

from pathlib import Path

from numba_fem.mesh.inp.geometry import Geometry
from numba_fem.mesh.inp.lexer import read_cards
from numba_fem.mesh.mesh import Mesh


def read_inp(path: Path) -> Mesh:
    """The solids with their labels, sets and surfaces. Materials, steps and elements without volume are ignored."""
    return Geometry(read_cards(path)).mesh
